package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/sys/proc"
)

// stdio is the transport of lines over a pair of pipes: to a child process, or to a server in this process.
type stdio struct {
	conn    *conn
	in      io.Writer
	out     io.Closer
	stop    func(grace time.Duration) // ends the server; it may be called again
	writing chan struct{}             // holds a token while a message is being written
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
		c.readLines(p.Stdout)
	})
	c.tasks.run(func() {
		select {
		case <-p.Done(): // its last replies may be unread, but a daemon of its own may keep the pipe open
			pause(context.Background(), proc.Linger, ended)
		case <-ended:
			pause(context.Background(), Quickly, p.Done())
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
		pause(context.Background(), grace, ended)
	}
	c.transport = &stdio{conn: c, in: in, out: out, stop: stop, writing: make(chan struct{}, 1)}
	c.tasks.run(func() {
		c.readLines(out)
		c.abort(errors.New("it has ended its session"))
	})
	return nil
}

func (w *stdio) send(ctx context.Context, ex *exchange) {
	for ex.delivery.Load() != withdrawn {
		select {
		case w.writing <- struct{}{}:
			if !ex.claim() {
				<-w.writing
				return
			}
			w.write(ex.encode(), ex)
			return
		case <-ex.wake:
		case <-ctx.Done():
			return
		}
	}
}

func (w *stdio) post(ctx context.Context, msg []byte) error {
	select {
	case w.writing <- struct{}{}:
		w.write(msg, nil)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// write sends a line, which is the request of ex unless that is nil, and then gives the
// token back. It does not wait, so that a cancelled call never leaves half a message.
func (w *stdio) write(line []byte, ex *exchange) {
	started := w.conn.work(func() {
		defer func() { <-w.writing }()
		n, err := w.in.Write(line)
		if err == nil {
			return
		}
		if ex != nil && n < len(line)-1 { // a request that lacks more than its newline can't have run
			ex.delivery.Store(unsent)
		}
		if w.conn.ctx.Err() == nil {
			w.stop(Quickly)
		}
	})
	if !started {
		<-w.writing
	}
}

func (w *stdio) close(grace time.Duration, _ [][]byte) {
	if w.conn.broke() {
		grace = Quickly
	}
	w.stop(grace)
	w.out.Close()
}
