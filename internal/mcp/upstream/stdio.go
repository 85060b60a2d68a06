package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// stdio is the transport of lines over a pair of pipes: to a child process, or to a server in this process.
type stdio struct {
	conn    *conn
	in      io.Writer
	out     io.Closer
	stop    func(grace time.Duration) // ends the server; it may be called again
	writing chan struct{}             // holds a token while something is being written

	// The conn's mutex guards these. Its pending requests, in the order of their ids, are the queue.
	flushing bool
	taken    int64 // the id of the last request that flush has looked at
}

func (c *conn) openStdio() error {
	spec := *c.cfg.Process
	spec.Stderr = c.stderr
	p, err := proc.Start(spec)
	if err != nil && len(spec.Args) == 0 && strings.Contains(spec.Command, " ") {
		return fmt.Errorf("%w; a command's arguments go in args", err)
	}
	if err != nil {
		return err
	}
	c.server.stderr.Store(c.stderr)
	c.transport = &stdio{conn: c, in: p.Stdin, out: p.Stdout, stop: p.Stop, writing: make(chan struct{}, 1)}
	ended := make(chan struct{})
	c.tasks.run(func() {
		defer close(ended)
		c.readLines(p.Stdout, sync.OnceFunc(p.Widen))
	})
	c.tasks.run(func() {
		select {
		case <-p.Done(): // its last replies may be unread, but a daemon of its own may keep the pipe open
			wait.AtMost(context.Background(), proc.Linger, ended)
		case <-ended:
			wait.AtMost(context.Background(), Quickly, p.Done())
			if c.ctx.Err() == nil {
				p.Stop(Quickly)
			}
			<-p.Done()
		}
		p.Stdout.Close()
		err := p.Err()
		if err == nil {
			err = errors.New("exit status 0")
		}
		c.abort(fmt.Errorf("its process ended: %w%s", err, c.stderr.lastLines()))
	})
	return nil
}

// openInProcess opens a session with an SDK server.
func (c *conn) openInProcess() error {
	serverIn, in := io.Pipe()
	out, serverOut := io.Pipe()
	session, err := c.cfg.InProcess.Connect(cmp.Or(c.cfg.Values, context.Background()), &mcp.IOTransport{Reader: serverIn, Writer: serverOut, MaxLineLength: -1}, nil)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() { // a handler that ignores its context can't be killed, so Close waits only for the grace
		defer close(ended)
		_ = session.Wait()
	}()
	stop := func(grace time.Duration) {
		in.Close()
		wait.AtMost(context.Background(), grace, ended)
	}
	c.transport = &stdio{conn: c, in: in, out: out, stop: stop, writing: make(chan struct{}, 1)}
	c.tasks.run(func() {
		c.readLines(out, func() {})
		c.abort(errors.New("it has ended its session"))
	})
	return nil
}

// send has another goroutine write the request, so that a cancelled call never leaves half a message.
func (w *stdio) send(*exchange) {
	w.conn.mu.Lock()
	idle := !w.flushing
	w.flushing = true
	w.conn.mu.Unlock()
	if idle {
		w.conn.work(w.flush) // if the conn has closed, it has failed the request
	}
}

// A batch is requests that go out in one write, since a write costs more than all else that a small call needs.
type batch struct {
	text      []byte
	exchanges []*exchange
	ends      []int     // of each one's line in text
	large     *exchange // follows them in steps, or is nil
}

// A batch takes no more once it has batchSize bytes. A request of over largeRequest is not copied whole.
const batchSize, largeRequest = 16 << 10, 2 * budget.Step

var batches = sync.Pool{New: func() any { return new(batch) }}

// flush writes requests until none is waiting.
func (w *stdio) flush() {
	for more := true; more; {
		if w.conn.server.busy.Load() > 1 { // other calls that are ready to run may join the batch
			runtime.Gosched()
		}
		w.writing <- struct{}{}
		b := batches.Get().(*batch)
		w.fill(b)
		written := w.write(b.text)
		for i, ex := range b.exchanges {
			if written < b.ends[i]-1 { // a request that lacks more than its newline can't have run
				ex.delivery.Store(unsent)
			}
		}
		whole := written == len(b.text)
		if b.large != nil {
			whole = w.writeLarge(b) && whole
		}
		w.finishWrite(whole)
		clear(b.exchanges)
		*b = batch{text: b.text[:0], exchanges: b.exchanges[:0], ends: b.ends[:0]}
		batches.Put(b)
		w.conn.mu.Lock()
		more = w.taken < w.conn.lastID
		w.flushing = more
		w.conn.mu.Unlock()
	}
}

// fill claims the next requests. It encodes them under the mutex, because a call that
// is abandoned returns at once, and its arguments may then change.
func (w *stdio) fill(b *batch) {
	c := w.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	for w.taken < c.lastID && len(b.text) < batchSize && b.large == nil {
		w.taken++
		ex := c.pending[w.taken]
		claimed := ex != nil && ex.claim()
		switch {
		case !claimed:
		case ex.params.Size() > largeRequest:
			b.large, ex.unwritten = ex, ex.request().Frame("", "").Pieces()
		default:
			b.text = ex.request().AppendLine(b.text)
			b.exchanges, b.ends = append(b.exchanges, ex), append(b.ends, len(b.text))
		}
	}
}

// writeLarge writes the batch's large request through its text, a step at a time, and reports whether all went.
func (w *stdio) writeLarge(b *batch) bool {
	c, ex := w.conn, b.large
	b.text = slices.Grow(b.text[:0], budget.Step)[:budget.Step]
	for {
		c.mu.Lock()
		n, _ := ex.unwritten.Read(b.text)
		last := len(ex.unwritten) == 0
		c.mu.Unlock()
		if w.write(wire.OneLine(b.text[:n])) < n {
			ex.delivery.Store(unsent)
			return false
		}
		if last {
			return w.write([]byte("\n")) == 1
		}
		c.pace().Rest()
	}
}

func (w *stdio) post(ctx context.Context, msg []byte) error {
	select {
	case w.writing <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	started := w.conn.work(func() { w.finishWrite(w.write(msg) == len(msg)) })
	if !started {
		<-w.writing
	}
	return nil
}

func (w *stdio) write(text []byte) (written int) {
	if len(text) > 0 {
		written, _ = w.in.Write(text) // the server's exit will say why it failed
	}
	return written
}

// finishWrite gives the token back. It stops a server that has not taken all.
func (w *stdio) finishWrite(whole bool) {
	if !whole && w.conn.ctx.Err() == nil {
		w.stop(Quickly)
	}
	<-w.writing
}

func (w *stdio) close(grace time.Duration, _ [][]byte) {
	if w.conn.broke() {
		grace = Quickly
	}
	w.stop(grace)
	w.out.Close()
}
