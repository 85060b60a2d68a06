package inbound

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/rawjson"
)

// keepAlive is the longest silence on a response. Proxies commonly give up at 60 s.
const keepAlive = 25 * time.Second

// An exchange is one POST in the lane. Its response is plain JSON, unless something
// has to go before the result: then it is an event stream.
type exchange struct {
	Request
	w        http.ResponseWriter
	http     *http.Request
	draining context.Context
	done     func() // frees the request's id, if not nil

	mu        sync.Mutex
	silence   *time.Timer
	streaming bool
	finished  bool
}

func (x *exchange) run(ctx context.Context, s *Server, id json.RawMessage) {
	x.mu.Lock()
	x.silence = time.AfterFunc(keepAlive, func() {
		x.stream(func() { _, _ = io.WriteString(x.w, ":\n\n") })
	})
	x.mu.Unlock()
	result, failure := s.answer(ctx, &x.Request)
	x.mu.Lock()
	x.finished = true // from here on, nothing else writes
	x.silence.Stop()
	x.mu.Unlock()
	if x.done != nil {
		x.done()
	}
	x.respond(x.status(failure), response(id, result, failure))
}

// status returns the HTTP status that MCP gives to a response.
func (x *exchange) status(failure *jsonrpc.Error) int {
	switch {
	case failure == nil:
	case failure.Code == mcp.CodeUnsupportedProtocolVersion:
		return http.StatusBadRequest
	case !x.NewEra:
	case failure.Code == jsonrpc.CodeMethodNotFound:
		return http.StatusNotFound
	case failure.Code == jsonrpc.CodeInvalidParams, failure.Code == mcp.CodeMissingRequiredClientCapabilities:
		return http.StatusBadRequest
	}
	return http.StatusOK
}

var jsonType = []string{"application/json"}

func (x *exchange) respond(status int, e envelope) {
	if x.streaming {
		x.event(e)
		return
	}
	f, header := e.encode("", ""), x.w.Header()
	header["Content-Type"] = jsonType
	if size := f.size(); size > 2000 { // net/http counts a smaller body itself
		header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	x.w.WriteHeader(status)
	_ = f.writeTo(x.w) // the client may have left
}

func (x *exchange) event(e envelope) { _ = e.encode("event: message\ndata: ", "\n\n").writeTo(x.w) }

// stream lets write send something ahead of the result, unless that has gone.
func (x *exchange) stream(write func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.finished {
		return
	}
	if !x.streaming {
		x.streaming = true
		x.w.Header().Set("Content-Type", "text/event-stream")
		x.w.Header().Set("Cache-Control", "no-cache, no-transform")
		x.w.Header().Set("X-Accel-Buffering", "no")
	}
	write()
	_ = http.NewResponseController(x.w).Flush()
	x.silence.Reset(keepAlive)
}

func (x *exchange) write(e envelope) { x.stream(func() { x.event(e) }) }

func (x *exchange) notify(method string, params rawjson.Object) {
	x.write(notification(method, params))
}

func (x *exchange) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	present, cancel := context.WithCancel(x.http.Context())
	defer cancel()
	defer context.AfterFunc(x.draining, cancel)()
	return x.session.ask(ctx, method, params, x.write, present.Done())
}
