package modelwire

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	firstBackoff  = 500 * time.Millisecond
	maxBackoff    = 8 * time.Second
	maxRetryAfter = 2 * time.Minute // a server that asks for more gets no retry
	maxErrorBytes = 2000
	maxClosed     = 3  // connections that one attempt may find closed
	maxPauses     = 10 // of one turn
)

// Send asks for the next turn. emit may be nil. A provider's failure is an [*Error].
//
// Anthropic may pause a long turn. Send then asks for the rest, and returns the parts as one reply.
func (e *Endpoint) Send(ctx context.Context, r Request, emit Emit) (*Reply, error) {
	reply, err := e.retrying(ctx, &r, emit)
	for pauses, before := 0, r.Messages; err == nil && reply.paused; pauses++ {
		if pauses == maxPauses {
			reply.CutOff = true
			break
		}
		r.Messages = slices.Clip(before)
		r.Messages.Add(reply.Raw)
		first := reply
		reply, err = e.retrying(ctx, &r, emit.after(first.Text))
		if err == nil {
			reply.prepend(first)
		}
	}
	return reply, err
}

// after returns f for the rest of a turn that began with text. A retry voids all of
// the turn's pieces, so that text is then given again.
func (f Emit) after(text string) Emit {
	if f == nil || text == "" {
		return f
	}
	return func(kind, piece string) {
		f(kind, piece)
		if kind == "retry" {
			f("text", text)
		}
	}
}

// prepend puts the earlier part of a paused turn before r.
func (r *Reply) prepend(first *Reply) {
	var raw Transcript
	raw.Add(first.Raw)
	raw.Add(r.Raw)
	r.Text, r.Raw, r.Pin = first.Text+r.Text, rawjson.Array(json.RawMessage(raw)), first.Pin || r.Pin
	r.Usage.Add(first.Usage)
}

func (e *Endpoint) retrying(ctx context.Context, r *Request, emit Emit) (*Reply, error) {
	for retries := 0; ; {
		refused, terse := e.refused.Load(), e.terse.Load()
		reply, header, err := e.attempt(ctx, e.body(r), emit)
		failure, reported := errors.AsType[*Error](err)
		switch {
		case err == nil:
			return reply, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case reported && failure.Status == http.StatusBadRequest && failure.param != "" && failure.param == e.optional && !refused:
			e.refused.Store(true)
			continue
		case reported && failure.Status == http.StatusBadRequest && failure.refusesDescription() && !terse:
			e.terse.Store(true)
			continue
		}
		delay := retryDelay(header, retries)
		again := retries < e.maxRetries && shouldRetry(header, err) && delay <= maxRetryAfter
		err = e.presentable(err)
		if !again {
			return nil, err
		}
		retries++
		if emit != nil {
			emit("retry", err.Error())
		}
		if !wait.AtMost(ctx, delay, nil) {
			return nil, ctx.Err()
		}
	}
}

// presentable returns err with no secret in it, and at a length that suits a log.
func (e *Endpoint) presentable(err error) error {
	text := textfile.Cut(cmp.Or(e.redactor.Replace(err.Error()), "it gave no reason"), maxErrorBytes)
	if failure, ok := errors.AsType[*Error](err); ok {
		return &Error{Status: failure.Status, Code: e.redactor.Replace(failure.Code), Message: text}
	}
	if text != err.Error() {
		return errors.New(text)
	}
	return err
}

// attempt sends a request once. The header is the response's, if there was one.
func (e *Endpoint) attempt(ctx context.Context, body [][]byte, emit Emit) (_ *Reply, _ http.Header, err error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(e.timeout, func() {
		cancel(fmt.Errorf("%s was silent for %v; a slow model needs a longer timeout", e.url.Host, e.timeout))
	})
	defer silence.Stop()
	defer func() {
		if _, reported := errors.AsType[*Error](err); err != nil && !reported {
			err = cmp.Or(context.Cause(ctx), httpx.Error(err))
		}
	}()

	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url.String(), nil)
	if err != nil {
		return nil, nil, err
	}
	req.Header = e.header.Clone()
	req.GetBody = func() (io.ReadCloser, error) {
		pieces := net.Buffers(slices.Clone(body))
		return io.NopCloser(&pieces), nil
	}
	for _, piece := range body {
		req.ContentLength += int64(len(piece))
	}
	resp, err := e.do(req)
	if err != nil {
		if resp != nil { // a refused redirect
			err = &Error{Status: resp.StatusCode, Message: httpx.Error(err).Error()}
		}
		return nil, nil, err
	}
	defer resp.Body.Close()

	in := http.MaxBytesReader(nil, &watched{resp.Body, silence, e.timeout}, maxReplyBytes)
	if resp.StatusCode/100 != 2 {
		return nil, resp.Header, statusError(resp.StatusCode, in)
	}
	reply, err := read(e.newReader(emit), in, resp.Header.Get("Content-Type"))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		err = malformed(fmt.Sprintf("it is over the limit of %d bytes", maxReplyBytes))
	}
	if err == nil { // a connection is used again only if its body was read to the end
		silence.Reset(100 * time.Millisecond)
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
	}
	return reply, resp.Header, err
}

// do sends a request, and again at once if a connection that was kept alive turns out to be closed.
// llama-server closes its own after a stream, just as the next turn takes it up.
func (e *Endpoint) do(req *http.Request) (*http.Response, error) {
	for closed := 0; ; closed++ {
		var reused atomic.Bool
		trace := &httptrace.ClientTrace{GotConn: func(info httptrace.GotConnInfo) { reused.Store(info.Reused) }}
		traced := req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
		traced.Body, _ = req.GetBody()
		resp, err := e.client.Do(traced)
		if resp != nil || !reused.Load() || req.Context().Err() != nil || os.IsTimeout(err) || closed == maxClosed {
			return resp, err
		}
	}
}

// watched is a body whose timer runs while a read waits, and not while a listener does.
type watched struct {
	io.ReadCloser
	timer   *time.Timer
	timeout time.Duration
}

func (w *watched) Read(p []byte) (int, error) {
	w.timer.Reset(w.timeout)
	defer w.timer.Stop()
	return w.ReadCloser.Read(p)
}

func statusError(status int, body io.Reader) *Error {
	data, _ := io.ReadAll(io.LimitReader(body, 64<<10))
	o, _ := rawjson.ParseObject(unwrap(data))
	e := errorIn(o)
	if e.Code == strconv.Itoa(status) {
		e.Code = ""
	}
	e.Status, e.Message = status, cmp.Or(e.Message, textfile.OneLine(string(data)))
	return e
}

// shouldRetry follows the providers' SDKs, and extends their rule to a stream that
// fails once it has started.
func shouldRetry(header http.Header, err error) bool {
	_, isMalformed := errors.AsType[malformed](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	failure, reported := errors.AsType[*Error](err)
	switch advice := header.Get("X-Should-Retry"); {
	case advice == "true" || advice == "false":
		return advice == "true"
	case !reported:
		return !isMalformed && !untrusted
	case Overflows(failure.Status, failure.Code, failure.Message):
		return false
	case failure.Status == 0:
		return failure.passing()
	}
	return retriesStatus(failure.Status)
}

func retriesStatus(status int) bool {
	return status == http.StatusRequestTimeout || status == http.StatusConflict || status == http.StatusTooManyRequests || status/100 == 5
}

// retryDelay returns the wait that the server asks for, or else a growing one with jitter.
func retryDelay(header http.Header, retries int) time.Duration {
	if delay, asked := httpx.RetryAfter(header); asked {
		return delay
	}
	delay := min(firstBackoff<<min(retries, 10), maxBackoff)
	return delay - rand.N(delay/4)
}
