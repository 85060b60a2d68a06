package inbound

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// stdioDrain is how long the calls in flight get once the client has closed its end.
const stdioDrain = 5 * time.Second

// A pipe is a connection of newline-delimited messages.
type pipe struct {
	server     *Server
	session    *session
	caller     string
	ctx        context.Context
	fail       context.CancelCauseFunc
	toSDK      *io.PipeWriter // to the SDK's session; only the reader uses it
	handshaken bool           // it has had an initialize
	probed     bool           // it has had a new-era request
	meet       func(*Request) // nil once it has been called
	eof        chan struct{}
	values     context.Context // ctx without its end

	work          chan *pipeCall
	running, idle atomic.Int32 // of the workers

	writers atomic.Int32 // those that are about to write; the last flushes out
	mu      sync.Mutex
	out     *bufio.Writer
}

// ServePipe serves one client until in ends, which is no error, or until ctx ends
// or the server is closed. In those two cases a read of in may still be waiting.
//
// meet, which may be nil, gets the client's first request that has its capabilities, before that is answered.
func (s *Server) ServePipe(ctx context.Context, in io.Reader, out io.Writer, maxLine int, meet func(*Request)) error {
	p := &pipe{server: s, meet: meet, session: newSession(), out: bufio.NewWriterSize(out, 16<<10), eof: make(chan struct{}), work: make(chan *pipeCall), values: context.WithoutCancel(ctx)}
	p.caller = s.backend.Caller(ctx)
	p.ctx, p.fail = context.WithCancelCause(ctx)
	defer p.fail(nil)
	s.pipe.Store(p)
	defer context.AfterFunc(s.life, func() { p.fail(io.EOF) })()
	if err := p.connect(); err != nil {
		return err
	}
	go func() { p.fail(p.read(in, maxLine)) }()
	<-p.ctx.Done()
	p.session.end()
	err := context.Cause(p.ctx)
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}

// connect starts a session of the SDK, which gets its share of the messages from now on.
func (p *pipe) connect() error {
	fromLane, toSDK := io.Pipe()
	transport := &mcp.IOTransport{Reader: fromLane, Writer: sdkWriter{p}, MaxLineLength: -1}
	ss, err := p.server.SDK.Connect(context.WithValue(p.ctx, sessionKey{}, p.session), transport, nil)
	if err != nil {
		return err
	}
	p.toSDK = toSDK
	context.AfterFunc(p.ctx, func() { _ = toSDK.Close() })
	go func() { p.fail(cmp.Or(ss.Wait(), io.EOF)) }()
	return nil
}

// allowHandshake lets a client fall back to the old era, as some do when server/discover is slow.
// The SDK takes any new-era request for the handshake, so initialize needs a new session of its.
func (p *pipe) allowHandshake(m *rawjson.Message) {
	switch {
	case p.handshaken:
	case m.Meta.Get(mcp.MetaKeyProtocolVersion) != nil:
		p.probed = true
	case m.Members.Text("method") == "initialize":
		p.handshaken = true
		p.session.greet()
		if !p.probed {
			return
		}
		if err := p.connect(); err != nil {
			p.fail(err)
		}
	}
}

// read takes the client's messages until its input ends, and then lets its calls finish.
func (p *pipe) read(in io.Reader, maxLine int) error {
	receive := func(line []byte) {
		line = bytes.TrimSpace(line)
		if len(line) > 0 && p.ctx.Err() == nil {
			p.receive(line)
		}
	}
	tooLong := func(_ []byte, isStart bool) {
		if isStart {
			p.refuse(nil, jsonrpc.CodeInvalidRequest, fmt.Sprintf("the request is larger than the limit of %d bytes", maxLine))
		}
	}
	fits := func(size int) bool { return size <= maxLine }
	err := wire.LineReader{Fits: fits, Use: receive, TooLong: tooLong}.ReadAll(contextReader{p.ctx, in})
	close(p.eof)
	ctx, cancel := context.WithTimeout(context.Background(), stdioDrain)
	defer cancel()
	_ = p.awaitIdle(ctx)
	return err
}

// AwaitPipe waits until [Server.ServePipe] has answered the requests in flight, or ctx ends.
func (s *Server) AwaitPipe(ctx context.Context) error {
	if p := s.pipe.Load(); p != nil {
		return p.awaitIdle(ctx)
	}
	return nil
}

func (p *pipe) awaitIdle(ctx context.Context) error {
	for (p.session.busy() || p.running.Load() > 0 || p.writers.Load() > 0) && p.ctx.Err() == nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		time.Sleep(5 * time.Millisecond)
	}
	return nil
}

// A contextReader starts no read once its context has ended.
type contextReader struct {
	ctx context.Context
	in  io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.in.Read(p)
}

func (p *pipe) receive(line []byte) {
	m, err := rawjson.ParseMessage(line)
	if err == nil {
		p.greet(&m)
	}
	room := p.server.Budgets.Requests.For(p.caller)
	defer room.Release()
	if len(line) > budget.Small && m.Members.Get("method") != nil && m.Members.Get("id") != nil {
		if err := room.Take(p.ctx, int64(len(line))); err != nil { // while this waits, the client can't write more
			p.refuse(m.Members.Get("id"), jsonrpc.CodeInternalError, budget.NotRun(err).Error())
			return
		}
	}
	call := &pipeCall{pipe: p}
	call.session, call.peer = p.session, call
	switch {
	case err != nil && line[0] == '[' && p.session.negotiated() == "2025-03-26": // the one revision with batches
		if err := checkBatch(line); err != nil {
			p.refuse(nil, jsonrpc.CodeInvalidRequest, err.Error())
			return
		}
		interceptAll(p.session, &rawjson.Message{}, line)
	case err != nil:
		p.refuse(nil, jsonrpc.CodeParseError, err.Error())
		return
	case p.server.readPlain(&m, &call.Request) && (call.NewEra || p.session.negotiated() != ""):
		call.size, room = room, budget.Hold{}
		call.start(m.Members.Get("id"))
		return
	case p.session.intercept(&m):
		return
	default:
		// The SDK would end the session on a message that it can't read.
		if _, err := jsonrpc.DecodeMessage(line); err != nil {
			p.refuse(m.Members.Get("id"), jsonrpc.CodeInvalidRequest, err.Error())
			return
		}
		p.allowHandshake(&m)
		p.expect(&m)
	}
	_, _ = p.toSDK.Write(append(line, '\n')) // if the SDK has stopped, so has the connection
}

// greet notes what the client can do as early as it can be known, since servers may be waiting for that to start.
func (p *pipe) greet(m *rawjson.Message) {
	if p.meet == nil {
		return
	}
	r := &Request{session: p.session, capabilities: m.Meta.Get(mcp.MetaKeyClientCapabilities)}
	if m.Members.Text("method") == "initialize" {
		r.capabilities = m.Params.Get("capabilities")
		p.session.greet()
	}
	if rawjson.IsObject(r.capabilities) {
		p.meet(r)
		p.meet = nil
	}
}

// An sdkCall is the key of a request that the SDK has yet to answer.
type sdkCall string

// expect keeps the connection open for the SDK's answer to m, should the client close its end.
func (p *pipe) expect(m *rawjson.Message) {
	switch id, method := m.Members.Get("id"), m.Members.Text("method"); {
	case method == "notifications/cancelled":
		p.session.finish(sdkCall(idKey(m.Params.Get("requestId"))))
	case plainID(id) && method != "" && method != "subscriptions/listen":
		p.session.start(sdkCall(idKey(id)), func() {})
	}
}

// checkBatch returns an error for a batch on which the SDK would end the session.
func checkBatch(line []byte) error {
	items, err := rawjson.ParseArray(line)
	if err == nil && len(items) == 0 {
		return errors.New("the batch is empty")
	}
	ids := map[jsonrpc.ID]bool{}
	for i := 0; err == nil && i < len(items); i++ {
		var m jsonrpc.Message
		m, err = jsonrpc.DecodeMessage(items[i])
		if r, ok := m.(*jsonrpc.Request); ok && r.IsCall() {
			if ids[r.ID] {
				return errors.New("the batch repeats an id")
			}
			ids[r.ID] = true
		}
	}
	return err
}

func (p *pipe) refuse(id json.RawMessage, code int64, message string) {
	if !plainID(id) {
		id = json.RawMessage("null")
	}
	p.write(wire.Response(id, nil, &jsonrpc.Error{Code: code, Message: message}))
}

func (p *pipe) write(e wire.Message) {
	f := e.Frame("", "\n")
	_ = p.send(func(w io.Writer) error { return f.Send(w, budget.Pace{}) })
}

// send lets write add to the output. Messages that are ready together go out in one
// write, which costs more than all else that a small call needs.
func (p *pipe) send(write func(io.Writer) error) error {
	p.writers.Add(1)
	if p.running.Load() > 1 {
		runtime.Gosched()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.writers.Add(-1)
	err := write(p.out)
	if err == nil && p.writers.Load() == 1 {
		err = p.out.Flush()
	}
	if err != nil {
		p.fail(err)
	}
	return err
}

// An sdkWriter takes the SDK's messages, each of which is one Write.
type sdkWriter struct{ *pipe }

func (w sdkWriter) Write(line []byte) (int, error) {
	if m, _ := rawjson.ParseObject(line); m.Get("method") == nil {
		defer w.session.finish(sdkCall(idKey(m.Get("id"))))
	}
	return len(line), w.send(func(out io.Writer) error {
		_, err := out.Write(line)
		return err
	})
}

func (sdkWriter) Close() error { return nil }

// A pipeCall is one request in the lane.
type pipeCall struct {
	Request
	pipe   *pipe
	ctx    context.Context
	cancel context.CancelFunc
	id     json.RawMessage
	key    any

	count, size budget.Hold

	mu       sync.Mutex
	finished bool
}

func (c *pipeCall) start(id json.RawMessage) {
	c.count = c.pipe.server.Budgets.Calls.For(c.pipe.caller)
	if err := c.count.Try(1); err != nil {
		c.release()
		c.pipe.refuse(id, jsonrpc.CodeInternalError, budget.NotRun(err).Error())
		return
	}
	c.ctx, c.cancel = context.WithCancel(c.pipe.values) // the session's end cancels it
	c.id, c.key = id, idKey(id)
	if !c.session.start(c.key, c.cancel) {
		c.release()
		c.pipe.write(wire.Response(id, nil, duplicateID(id)))
		return
	}
	c.pipe.running.Add(1)
	select {
	case c.pipe.work <- c:
	default:
		go c.pipe.worker(c)
	}
}

// worker runs calls. It is kept for the next, since growing a new goroutine's stack
// costs a tenth of a call.
func (p *pipe) worker(c *pipeCall) {
	const maxIdle = 32
	for c != nil {
		c.run()
		c = nil
		if p.idle.Add(1) <= maxIdle {
			select {
			case c = <-p.work:
			case <-p.ctx.Done():
			}
		}
		p.idle.Add(-1)
	}
}

func (c *pipeCall) run() {
	defer c.pipe.running.Add(-1)
	defer c.cancel()
	defer c.release()
	result, failure := c.pipe.server.answer(c.ctx, &c.Request)
	c.mu.Lock()
	c.finished = true
	c.mu.Unlock()
	c.session.finish(c.key)
	if c.ctx.Err() == nil { // a cancelled request gets no response
		c.pipe.write(wire.Response(c.id, result, failure))
	}
}

func (c *pipeCall) release() {
	c.count.Release()
	c.size.Release()
	c.unread.Release()
}

func (c *pipeCall) notify(method string, params rawjson.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.finished {
		c.pipe.write(wire.Notification(method, params))
	}
}

func (c *pipeCall) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	return c.session.ask(ctx, method, params, c.pipe.write, c.pipe.eof)
}
