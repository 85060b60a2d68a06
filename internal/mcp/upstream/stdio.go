package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/sys/proc"
)

// stdio is the transport to a child process.
type stdio struct {
	conn     *conn
	process  *proc.Process
	turn     chan struct{}            // held while a message is being written
	writeNow func(msg []byte) (n int) // writes what the pipe takes without waiting

	// The holder of the turn may take other requests along, since a write costs more than all else.
	mu      sync.Mutex
	joining bool
	batch   []byte
	riders  []*exchange
}

const maxBatch = 32 << 10

func (c *conn) openStdio() error {
	spec := *c.cfg.Process
	spec.Stderr = &c.stderr
	p, err := proc.Start(spec)
	if err != nil && len(spec.Args) == 0 && strings.Contains(spec.Command, " ") {
		return fmt.Errorf("%w; a command's arguments go in args", err)
	}
	if err != nil {
		return err
	}
	w := &stdio{conn: c, process: p, turn: make(chan struct{}, 1), writeNow: eagerWriter(p.Stdin)}
	c.transport = w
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
			if pause(context.Background(), Quickly, p.Done()); c.ctx.Err() == nil {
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

func (w *stdio) send(ctx context.Context, ex *exchange) {
	size := ex.params.Size()
	if ex.call != nil {
		size += ex.call.Meta.Size() + len(ex.call.Capabilities)
	}
	select {
	case w.turn <- struct{}{}:
	default:
		if w.join(ex, size) || !w.awaitTurn(ctx, ex) {
			return
		}
	}
	if !ex.claim() {
		<-w.turn
		return
	}
	if w.riders = append(w.riders, ex); size >= maxBatch {
		w.write(ex.encode())
		return
	}
	w.batch = append(w.batch[:0], ex.encode()...)
	if w.conn.server.busy.Load() > 2 { // let the goroutines that are ready add their requests
		w.setJoining(true)
		runtime.Gosched()
		w.setJoining(false)
	}
	w.write(w.batch)
}

func (w *stdio) setJoining(joining bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.joining = joining
}

// join reports whether a request has joined the batch that is being collected.
func (w *stdio) join(ex *exchange, size int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.joining || len(w.batch)+size > maxBatch || !ex.claim() {
		return false
	}
	w.batch, w.riders = append(w.batch, ex.encode()...), append(w.riders, ex)
	return true
}

// awaitTurn reports whether the turn came before the exchange or ctx ended.
func (w *stdio) awaitTurn(ctx context.Context, ex *exchange) bool {
	for ex.fate.Load() != withdrawn {
		select {
		case w.turn <- struct{}{}:
			return true
		case <-ex.wake:
		case <-ctx.Done():
			return false
		}
	}
	return false
}

func (w *stdio) post(ctx context.Context, msg []byte) error {
	select {
	case w.turn <- struct{}{}:
		w.write(msg)
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// write sends lines, and gives up the turn. It never waits: a goroutine writes what
// the pipe has no room for, so that half a message is never left behind.
func (w *stdio) write(lines []byte) {
	if n := w.writeNow(lines); n == len(lines) || !w.conn.tasks.run(func() { w.writeRest(lines, n) }) {
		w.endTurn()
	}
}

func (w *stdio) writeRest(lines []byte, written int) {
	defer w.endTurn()
	n, err := w.process.Stdin.Write(lines[written:])
	if err == nil {
		return
	}
	// A request that lacks more than its newline can't have run.
	if len(w.riders) > 0 {
		for _, ex := range w.riders[bytes.Count(lines[:min(written+n+1, len(lines))], []byte("\n")):] {
			ex.fate.Store(0)
		}
	}
	if w.conn.ctx.Err() == nil {
		w.process.Stop(Quickly)
	}
}

func (w *stdio) endTurn() {
	clear(w.riders)
	w.riders = w.riders[:0]
	<-w.turn
}

func (w *stdio) close(grace time.Duration, _ [][]byte) {
	if w.conn.broke() {
		grace = Quickly
	}
	w.process.Stop(grace)
	w.process.Stdout.Close()
}

// stderrTail keeps the end of what a process writes to stderr.
type stderrTail struct {
	log func(what string, text []byte)

	mu      sync.Mutex
	line    []byte // the one being written
	last    []string
	skipped bool // line is too long to keep
}

func (t *stderrTail) Write(p []byte) (int, error) {
	const maxLines, maxLine = 10, 4 << 10
	t.mu.Lock()
	defer t.mu.Unlock()
	for part := range bytes.Lines(p) {
		if t.skipped = t.skipped || len(t.line)+len(part) > maxLine; t.skipped {
			t.line = append(t.line[:0], "[a long line]"...) // a part of it could hold a part of a secret
		} else {
			t.line = append(t.line, part...)
		}
		if part[len(part)-1] != '\n' {
			continue
		}
		if line := bytes.TrimSpace(t.line); len(line) > 0 {
			t.log("stderr", line)
			t.last = append(t.last[max(0, len(t.last)+1-maxLines):], string(line))
		}
		t.line, t.skipped = t.line[:0], false
	}
	return len(p), nil
}

// lastLines returns the end of an error message that quotes them, or "".
func (t *stderrTail) lastLines() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.TrimSpace(strings.Join(t.last, "\n") + "\n" + string(t.line))
	if text == "" {
		return ""
	}
	return "; its stderr ends:\n" + strings.ToValidUTF8(text, "\ufffd")
}
