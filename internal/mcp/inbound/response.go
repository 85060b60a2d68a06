package inbound

import (
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// keepAlive is the longest silence on a response. Proxies commonly give up at 60 s.
const keepAlive = 25 * time.Second

// A response is that to a POST in the lane. It is plain JSON, unless something has to go
// before the result: then it is an event stream.
//
// It must not point to its request. The runtime may keep a stopped timer until it was due,
// and with it all that the timer's function can reach.
type response struct {
	w    http.ResponseWriter
	pace budget.Pace

	mu        sync.Mutex
	silence   *time.Timer // writes a comment to a response that has been silent
	streaming bool
	finished  bool
}

// keepAlive writes a comment after each silence, until endStream.
func (r *response) keepAlive() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.silence = time.AfterFunc(keepAlive, func() { r.stream(func() { _, _ = io.WriteString(r.w, ":\n\n") }) })
}

// endStream lets nothing more go ahead of the result.
func (r *response) endStream() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.finished = true
	r.silence.Stop()
}

var jsonType = []string{"application/json"}

func (r *response) respond(status int, e wire.Message) {
	if r.streaming {
		r.event(e)
		return
	}
	f, header := e.Frame("", ""), r.w.Header()
	header["Content-Type"] = jsonType
	if size := f.Size(); size > 2000 { // net/http counts a smaller body itself
		header["Content-Length"] = []string{strconv.Itoa(size)}
	}
	r.w.WriteHeader(status)
	_ = f.Send(r.w, r.pace) // the client may have left
}

func (r *response) event(e wire.Message) {
	_ = e.Frame("event: message\ndata: ", "\n\n").Send(r.w, r.pace)
}

// stream lets write send something ahead of the result, unless that has gone.
func (r *response) stream(write func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.finished {
		return
	}
	if !r.streaming {
		r.streaming = true
		sse.SetHeaders(r.w.Header())
	}
	write()
	_ = http.NewResponseController(r.w).Flush()
	r.silence.Reset(keepAlive)
}

func (r *response) write(e wire.Message) { r.stream(func() { r.event(e) }) }
