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

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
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
	key      any // of the call in its session

	mu        sync.Mutex
	silence   *time.Timer // writes a comment to a response that has been silent
	streaming bool
	finished  bool
}

func (x *exchange) run(ctx context.Context, s *Server, id json.RawMessage) {
	x.mu.Lock()
	x.silence = time.AfterFunc(keepAlive, func() { x.stream(func() { _, _ = io.WriteString(x.w, ":\n\n") }) })
	x.mu.Unlock()
	result, failure := s.answer(ctx, &x.Request)
	x.mu.Lock()
	x.finished = true // from here on, nothing else writes
	x.mu.Unlock()
	x.silence.Stop()
	if x.session != nil { // the id is free before the client sees the response
		x.session.finish(x.key)
	}
	x.respond(x.status(failure), wire.Response(id, result, failure))
}

// status returns the HTTP status that MCP gives to a response.
func (x *exchange) status(err error) int {
	switch failure := wire.PeerError(err); {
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

func (x *exchange) respond(status int, e wire.Message) {
	if x.streaming {
		x.event(e)
		return
	}
	f, header := e.Frame("", ""), x.w.Header()
	header["Content-Type"] = jsonType
	if size := f.Size(); size > 2000 { // net/http counts a smaller body itself
		header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	x.w.WriteHeader(status)
	_ = f.Send(x.w) // the client may have left
}

func (x *exchange) event(e wire.Message) { _ = e.Frame("event: message\ndata: ", "\n\n").Send(x.w) }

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

func (x *exchange) write(e wire.Message) { x.stream(func() { x.event(e) }) }

func (x *exchange) notify(method string, params rawjson.Object) {
	x.write(wire.Notification(method, params))
}

func (x *exchange) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	present, cancel := context.WithCancel(x.http.Context())
	defer cancel()
	defer context.AfterFunc(x.draining, cancel)()
	return x.session.ask(ctx, method, params, x.write, present.Done())
}
