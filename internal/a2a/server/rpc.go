package server

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"iter"
	"net/http"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A handler answers a request, unless it returns an error.
type handler func(*methods, *exchange) error

// handlers has the methods by the names that 1.0 gives them.
var handlers = map[string]handler{
	protocol.SendMessage:          unary((*methods).SendMessage),
	protocol.SendStreamingMessage: streaming((*methods).SendStreamingMessage),
	protocol.GetTask:              unary((*methods).GetTask),
	protocol.CancelTask:           unary((*methods).CancelTask),
	"ListTasks":                   unary((*methods).ListTasks),
	"SubscribeToTask":             streaming((*methods).SubscribeToTask),
	"GetExtendedAgentCard":        (*methods).extendedCard,

	"CreateTaskPushNotificationConfig": noPush,
	"GetTaskPushNotificationConfig":    noPush,
	"ListTaskPushNotificationConfigs":  noPush,
	"DeleteTaskPushNotificationConfig": noPush,
}

func noPush(*methods, *exchange) error { return a2a.ErrPushNotificationNotSupported }

func unary[In, Out any](method func(*methods, context.Context, *In) (*Out, error)) handler {
	return func(m *methods, x *exchange) error {
		var in In
		if err := x.readParams(&in); err != nil {
			return err
		}
		out, err := method(m, x.r.Context(), &in)
		if err != nil {
			return err
		}
		return x.reply(out)
	}
}

func streaming[In any](method func(*methods, context.Context, *In) iter.Seq2[a2a.Event, error]) handler {
	return func(m *methods, x *exchange) error {
		// An error that comes first is plain JSON, for a client that can read that.
		x.stream = !strings.Contains(x.r.Header.Get("Accept"), "application/json")
		var in In
		if err := x.readParams(&in); err != nil {
			return err
		}
		defer x.keepAlive()()
		for event, err := range method(m, x.r.Context(), &in) {
			if err != nil {
				return err
			}
			x.startStream()
			if err := x.reply(&a2a.StreamResponse{Event: event}); err != nil {
				return err
			}
		}
		return nil
	}
}

// An exchange is one JSON-RPC request and its response, which may be a stream.
type exchange struct {
	w       http.ResponseWriter
	r       *http.Request
	request rawjson.Object
	id      json.RawMessage
	version protocol.Version

	mu     sync.Mutex // a stream's keep-alive comments come from another goroutine
	stream bool
}

// serveRPC answers the request in body. If refusal is not nil, that is the answer.
func (m *methods) serveRPC(w http.ResponseWriter, r *http.Request, body []byte, refusal error) {
	r = r.WithContext(context.WithValue(r.Context(), encoderKey{}, &taskEncoder{}))
	x := &exchange{w: w, r: r, id: json.RawMessage("null"), version: protocol.Current}
	defer func() {
		if v := recover(); v == http.ErrAbortHandler { //nolint:errorlint // net/http compares it in the same way
			panic(v)
		} else if v != nil {
			m.opts.Log.Error("panic in an A2A request", "panic", v, "stack", string(debug.Stack()))
			x.fail(a2a.ErrInternalError)
		}
	}()
	var handle handler
	err := x.parse(body)
	err = cmp.Or(refusal, err)
	if err == nil {
		handle, err = x.route(m.opts.Versions)
	}
	if err == nil {
		err = handle(m, x)
	}
	if err != nil {
		x.fail(err)
	}
}

func (x *exchange) parse(body []byte) (err error) {
	x.request, err = rawjson.ParseObject(body)
	if err != nil && !rawjson.Valid(body) {
		return fmt.Errorf("%w: %w", a2a.ErrParseError, err)
	}
	if id := x.request.Get("id"); len(id) > 0 && strings.IndexByte("{[tf", id[0]) >= 0 {
		return fmt.Errorf("%w: its id must be a string or a number", a2a.ErrInvalidRequest)
	} else if len(id) > 0 {
		x.id = id
	}
	if x.request.Text("jsonrpc") != "2.0" || x.request.Text("method") == "" {
		return fmt.Errorf(`%w: it must be an object with "jsonrpc": "2.0" and a method`, a2a.ErrInvalidRequest)
	}
	return nil
}

// route settles the request's version, and returns the handler of its method.
func (x *exchange) route(versions protocol.Versions) (handler, error) {
	number, method := askedVersion(x.r), x.request.Text("method")
	version := find(versions, number)
	if version != nil {
		x.version = version
		for name, handle := range handlers {
			if version.Method(name) == method {
				return handle, nil
			}
		}
		if handlers[method] == nil { // or else it is from a 1.0 client that has left the header out
			return nil, a2a.ErrMethodNotFound
		}
	}
	return nil, a2a.NewError(a2a.ErrVersionNotSupported, fmt.Sprintf(
		"this agent speaks A2A %s, and the request is for %.20s; a %[3]s client sends the header %[4]s: %[3]s", versions, number, a2a.Version, a2a.SvcParamVersion))
}

func askedVersion(r *http.Request) string {
	return cmp.Or(r.Header.Get(a2a.SvcParamVersion), r.URL.Query().Get(a2a.SvcParamVersion), protocol.Unversioned)
}

// find returns the version with that number, whatever its patch, or nil.
func find(versions protocol.Versions, number string) protocol.Version {
	for _, v := range versions {
		if strings.HasPrefix(number+".", string(v.Number())+".") {
			return v
		}
	}
	return nil
}

func (x *exchange) readParams(v any) error {
	if err := x.version.Unmarshal(rawjson.OrEmpty(x.request.Get("params")), v); err != nil {
		return invalidParams("%.500v", err)
	}
	return nil
}

func (x *exchange) reply(v any) error {
	before, after := wire.AroundResult(x.id)
	if response, ok := v.(*a2a.StreamResponse); ok && x.version == protocol.Current {
		if t, ok := response.Event.(*a2a.Task); ok {
			pieces, err := encoderFrom(x.r.Context()).encode(before+`{"task":`, t, "}"+after)
			if err != nil {
				return err
			}
			return x.send(pieces...)
		}
	}
	result, err := x.version.Marshal(v)
	if err != nil {
		return err
	}
	return x.send([]byte(before), result, []byte(after))
}

func (x *exchange) fail(err error) {
	failure := &jsonrpc.Error{Code: protocol.Code(err), Message: err.Error()}
	if x.version == protocol.Current { // clients of earlier versions may want an object here
		failure.Data, _ = json.Marshal([]any{a2a.NewError(err, failure.Message).ErrorInfo()}) // it holds only strings
	}
	_ = x.send(wire.Response(x.id, nil, failure).Line()) // it fails only if the client has gone
}

func (x *exchange) startStream() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.stream = true
}

// send writes the pieces of one line: as the whole response, or as an event of the stream.
func (x *exchange) send(pieces ...[]byte) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.stream {
		return x.sendEvent(append([][]byte{[]byte("data: ")}, pieces...)...)
	}
	x.w.Header().Set("Content-Type", "application/json")
	return writeAll(x.w, pieces)
}

func (x *exchange) sendEvent(pieces ...[]byte) error {
	sse.SetHeaders(x.w.Header())
	if err := writeAll(x.w, append(pieces, []byte("\n"))); err != nil {
		return err
	}
	return http.NewResponseController(x.w).Flush()
}

func writeAll(w io.Writer, pieces [][]byte) error {
	for _, piece := range pieces {
		if _, err := w.Write(piece); err != nil {
			return err
		}
	}
	return nil
}

// keepAliveInterval is within the read timeout of a usual proxy.
const keepAliveInterval = 15 * time.Second

// keepAlive sends a comment now and then, until stop has returned.
func (x *exchange) keepAlive() (stop func()) {
	return wait.Every(keepAliveInterval, func() {
		x.mu.Lock()
		defer x.mu.Unlock()
		x.stream = true
		_ = x.sendEvent([]byte(": keep-alive\n")) // a client that has gone ends the request's context
	})
}
