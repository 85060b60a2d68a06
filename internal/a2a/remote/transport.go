package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"mime"
	"net/http"
	"net/url"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// maxResponse is the most bytes of one response or stream.
const maxResponse = 64 << 20

// A request is one call of a method, in the terms of both bindings.
type request struct {
	method     string // in JSON-RPC
	verb, path string // in HTTP+JSON
	params     any
}

// sendMessage yields the events that a message causes. If the agent does not stream, there is one.
func (l *link) sendMessage(ctx context.Context, m *a2a.Message, config *a2a.SendMessageConfig) iter.Seq2[a2a.Event, error] {
	r := request{protocol.SendMessage, http.MethodPost, "message:send", &a2a.SendMessageRequest{Tenant: l.tenant, Message: m, Config: config}}
	if l.Card.Capabilities.Streaming {
		r.method, r.path = protocol.SendStreamingMessage, "message:stream"
	}
	return func(yield func(a2a.Event, error) bool) {
		if err := invoke(ctx, l, r, func(response *a2a.StreamResponse) bool { return yield(response.Event, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (l *link) getTask(ctx context.Context, id a2a.TaskID) (*a2a.Task, error) {
	return l.task(ctx, request{protocol.GetTask, http.MethodGet, "tasks/" + url.PathEscape(string(id)), &a2a.GetTaskRequest{Tenant: l.tenant, ID: id}})
}

func (l *link) cancelTask(ctx context.Context, id a2a.TaskID) (*a2a.Task, error) {
	return l.task(ctx, request{protocol.CancelTask, http.MethodPost, "tasks/" + url.PathEscape(string(id)) + ":cancel", &a2a.CancelTaskRequest{Tenant: l.tenant, ID: id}})
}

func (l *link) task(ctx context.Context, r request) (task *a2a.Task, err error) {
	err = invoke(ctx, l, r, func(t *a2a.Task) bool {
		task = t
		return false
	})
	if err == nil && task == nil {
		err = errors.New("the agent's response is empty")
	}
	return task, err
}

// invoke sends a request, and gives each result to use for as long as that returns true.
func invoke[Result any](ctx context.Context, l *link, r request, use func(*Result) bool) error {
	resp, err := l.post(ctx, r)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	for data, err := range messages(ctx, resp) {
		if err == nil {
			data, err = l.resultIn(data)
		}
		if err != nil {
			return err
		}
		var result Result
		if err := l.version.Unmarshal(data, &result); err != nil {
			return fmt.Errorf("the agent's result is not of A2A %s: %.500s", l.version.Number(), err.Error())
		}
		if !use(&result) {
			break
		}
	}
	return nil
}

func (l *link) post(ctx context.Context, r request) (*http.Response, error) {
	accept := "application/json, application/a2a+json"
	if r.method == protocol.SendStreamingMessage {
		accept = "text/event-stream, application/json"
	}
	body, err := l.version.Marshal(r.params)
	switch {
	case err != nil:
		return nil, err
	case !l.rest:
		params, _ := rawjson.ParseObject(body) // every request is an object
		return l.do(ctx, http.MethodPost, l.url, wire.Request(json.RawMessage("1"), l.version.Method(r.method), params).Line(), accept)
	case r.verb == http.MethodGet:
		body = nil
	}
	return l.do(ctx, r.verb, l.url.JoinPath(url.PathEscape(l.tenant), r.path), body, accept)
}

// do sends an HTTP request. Any status but 200 is a [*statusError].
func (l *link) do(ctx context.Context, verb string, to *url.URL, body []byte, accept string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, verb, to.String(), bytes.NewReader(body))
	if err != nil {
		return nil, httpx.Error(err)
	}
	req.Header.Set("Accept", accept)
	req.Header.Set(a2a.SvcParamVersion, string(l.version.Number()))
	if body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := httpx.Do(l.client, req)
	if err != nil {
		return nil, httpx.Error(err)
	}
	if resp.StatusCode == http.StatusOK {
		return resp, nil
	}
	defer resp.Body.Close()
	data, _ := httpx.ReadAll(resp.Body, 64<<10)
	reply, _ := rawjson.ParseObject(data)
	wait, asked := httpx.RetryAfter(resp.Header)
	busy := resp.StatusCode == http.StatusTooManyRequests || asked && resp.StatusCode == http.StatusServiceUnavailable
	return nil, &statusError{resp.StatusCode, reply.Object("error").Text("message"), busy, wait}
}

// messages yields the body of a response, or each of its events if it is a stream.
func messages(ctx context.Context, resp *http.Response) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if kind, _, _ := mime.ParseMediaType(resp.Header.Get("Content-Type")); kind != "text/event-stream" {
			yield(httpx.ReadResult(ctx, resp, maxResponse))
			return
		}
		room := budget.ForResult(ctx)
		defer room.Release()
		meter := room.Meter(ctx, http.MaxBytesReader(nil, resp.Body, maxResponse))
		events := sse.NewReader(&meter, maxResponse)
		for {
			event, err := events.Next()
			meter.Next()
			if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
				err = fmt.Errorf("%w: the limit is %d bytes", httpx.ErrTooLarge, maxResponse)
			}
			if err != nil {
				if !errors.Is(err, io.EOF) {
					yield(nil, httpx.Error(err))
				}
				return
			}
			if len(event.Data) > 0 && !yield(event.Data, nil) {
				return
			}
		}
	}
}

// resultIn returns the result in a message of the agent's, or its error.
func (l *link) resultIn(data []byte) ([]byte, error) {
	message, err := rawjson.ParseObject(data)
	switch failure := message.Object("error"); {
	case err != nil:
		return nil, fmt.Errorf("the agent's response is not JSON: %w", err)
	case failure != nil:
		return nil, wire.DecodeError(failure)
	case l.rest:
		return data, nil
	case rawjson.IsNull(message.Get("result")):
		return nil, errors.New("the agent's response has neither a result nor an error")
	}
	return message.Get("result"), nil
}

// A statusError is a response with a status other than 200.
type statusError struct {
	status     int
	message    string // the agent's own, if it gave one
	busy       bool   // the agent is there, and wants to be asked again later
	retryAfter time.Duration
}

func (e *statusError) Error() string {
	text := fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
	if e.message != "" {
		text += ": " + e.message
	}
	return text
}

// isGone reports whether err is the agent's word that it has no such task.
func isGone(err error) bool {
	if refusal, ok := errors.AsType[*statusError](err); ok {
		return refusal.status == http.StatusNotFound && refusal.message != "" // a proxy's 404 has none
	}
	return wire.ToError(err).Code == protocol.Code(a2a.ErrTaskNotFound)
}
