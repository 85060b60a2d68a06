package upstream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A transport carries a conn's messages. It gives what arrives to [conn.receive].
type transport interface {
	// send starts a pending request, and does not wait. It reports a failure through the exchange.
	send(ex *exchange)
	// post sends a notification or a response.
	post(ctx context.Context, msg []byte) error
	// close ends the transport. It posts cancellations if the server would otherwise work on.
	close(grace time.Duration, cancellations [][]byte)
}

// A serverInfo is the outcome of the handshake.
type serverInfo struct {
	version      string
	instructions string
	capabilities rawjson.Object
}

// A conn is one process of a server, or one session with it.
type conn struct {
	server     *Server
	cfg        *Config
	transport  transport
	clientInfo json.RawMessage
	offered    json.RawMessage // the client capabilities that the server is told
	hasRoots   bool            // they include roots
	userAgent  []string
	stderr     *stderrTail
	tasks      group
	posts      chan struct{} // holds a token for each message that postAsync is sending

	// lost ends when the conn takes no more requests, and ctx when those in flight are ended too.
	ctx, lost context.Context
	cancel    context.CancelFunc
	setLost   context.CancelCauseFunc

	hello   atomic.Pointer[serverInfo]
	served  atomic.Bool            // it has answered a call
	logging atomic.Bool            // an old server has been asked for its log
	changes atomic.Int64           // counts notices that the tools have changed
	warned  [listKinds]atomic.Bool // the log has been told of a bad entry in that list

	mu           sync.Mutex
	changed      wait.Signal // an exchange has ended, or a list has been read
	lastID       int64
	pending      map[int64]*exchange
	heard        time.Duration // when the last reply or progress came
	sweeper      *time.Timer
	sweepAt      time.Duration // 0 if the sweeper is not set
	questions    []*question
	session      ask.Session                     // of the last call that had one; may be nil
	rootsSettled time.Duration                   // when the server will have taken up its roots
	rootsMissed  bool                            // it gave up asking for them before any call came
	completions  map[string]func(rawjson.Object) // by elicitationId
	lists        [listKinds]listState
	toCancel     []int64                  // the requests whose cancellations have yet to be sent
	cancellers   int                      // the goroutines that send them
	watched      map[string]func()        // ends each resource subscription, by URI
	reconciling  map[string]chan struct{} // by URI; closed when the server has been told of a change
}

// An exchange is one request and its reply.
type exchange struct {
	method  string
	version string
	params  rawjson.Object
	call    *Call         // nil for the link's own requests
	headers []paramHeader // of the tool
	// opened is called when a subscription is acknowledged, with the part that the server has agreed to.
	opened func(agreed rawjson.Object)

	conn     *conn
	values   context.Context // of the call, for its HTTP requests; may be nil
	room     budget.Hold     // for its reply over HTTP, which one goroutine reads
	meter    budget.Meter
	id       int64
	wake     chan struct{}
	delivery atomic.Int32 // unsent, sent or withdrawn

	// The conn's mutex guards the rest.
	deadline  time.Duration // 0 for none
	stop      func()        // closes its HTTP stream
	unwritten net.Buffers   // the part of a large request that has yet to go to a pipe
	events    []event
	queued    int         // the bytes of events, with the one that is being passed on
	backlog   budget.Hold // of those
	refusal   error       // why a question that it carried was refused
	cutOff    bool        // its client can no longer be asked through it
	// turnedAway says that its reply came with the HTTP status for a lost session.
	turnedAway bool
	done       bool
	result     rawjson.Object
	err        error
}

// The states of delivery. A request leaves unsent once: it is claimed for sending, or withdrawn before that.
const (
	unsent = iota
	sent
	withdrawn
)

func (ex *exchange) claim() bool    { return ex.delivery.CompareAndSwap(unsent, sent) }
func (ex *exchange) withdraw() bool { return ex.delivery.CompareAndSwap(unsent, withdrawn) }

const (
	sweepStep = 10 * time.Millisecond
	// windDown is how long a server gets to stop work on a request that has been answered or cancelled.
	windDown = time.Second
)

func newConn(s *Server) *conn {
	c := &conn{
		server: s, cfg: &s.cfg, posts: make(chan struct{}, maxPosts), heard: clock(),
		pending: map[int64]*exchange{}, completions: map[string]func(rawjson.Object){},
		watched: map[string]func(){}, reconciling: map[string]chan struct{}{},
		userAgent:  []string{userAgent + "/" + strings.Trim(s.cfg.ClientVersion, "()")},
		clientInfo: rawjson.Object{{Name: "name", Value: rawjson.Quote("toolmux")}, {Name: "version", Value: rawjson.Quote(s.cfg.ClientVersion)}}.JSON(),
	}
	c.stderr = &stderrTail{log: c.debug}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	c.lost, c.setLost = context.WithCancelCause(context.Background())
	c.sweeper = time.AfterFunc(wait.Forever, c.sweep)
	c.hello.Store(&serverInfo{})
	return c
}

func (c *conn) isNew() bool { return c.hello.Load().version == wire.NewVersion }

// pace returns the pace of a pipe. One that callers share has none, since all would wait for one.
func (c *conn) pace() budget.Pace {
	if c.cfg.Shared {
		return budget.Pace{}
	}
	return c.cfg.Budgets.Pacer.For(c.cfg.Owner)
}

// request makes a request of the link's own, which only ctx bounds.
func (c *conn) request(ctx context.Context, method string, params rawjson.Object) (rawjson.Object, error) {
	return c.roundTrip(ctx, &exchange{method: method, version: c.hello.Load().version, params: params})
}

func (c *conn) roundTrip(ctx context.Context, ex *exchange) (rawjson.Object, error) {
	if err := c.begin(ctx, ex); err != nil {
		return nil, err
	}
	result, _, err := ex.await(ctx, nil)
	return result, err
}

// begin sends a request, when it is its turn.
func (c *conn) begin(ctx context.Context, ex *exchange) error {
	ex.conn, ex.wake = c, make(chan struct{}, 1)
	c.mu.Lock()
	if ex.call != nil {
		ex.values = ctx
		ex.room, ex.backlog = c.cfg.Budgets.Results.For(ex.call.Caller), c.cfg.Budgets.Progress.For(ex.call.Caller)
		if ex.call.Session != nil && !c.cfg.Shared {
			c.session = ex.call.Session
		}
		c.extend(ex)
	}
	err := ctx.Err()
	if err == nil && c.lost.Err() != nil {
		err = notRun{context.Cause(c.lost)}
	}
	if err == nil {
		c.lastID++
		ex.id = c.lastID
		c.pending[ex.id] = ex
	}
	c.mu.Unlock()
	if err == nil {
		c.transport.send(ex)
	}
	return err
}

// finishLocked ends an exchange that the server is done with, or never had.
func (c *conn) finishLocked(ex *exchange, result rawjson.Object, err error) {
	if !ex.done {
		c.end(ex, result, err)
		c.release(ex, false)
	}
}

func (c *conn) end(ex *exchange, result rawjson.Object, err error) {
	delete(c.pending, ex.id)
	if len(ex.unwritten) > 0 { // the call returns now, and its arguments may then change
		ex.unwritten = net.Buffers{bytes.Join(ex.unwritten, nil)}
	}
	ex.done, ex.result, ex.err = true, result, err
	c.changed.Broadcast()
	wait.Nudge(ex.wake)
}

// abandon ends an exchange that the server may still be working on, and tells it to stop.
func (c *conn) abandon(ex *exchange, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.abandonLocked(ex, err)
}

func (c *conn) abandonLocked(ex *exchange, err error) {
	running := !ex.done
	if running {
		c.end(ex, nil, err)
	}
	ex.backlog.Release()
	c.release(ex, true) // even a call that has finished may hold another's question
	switch {
	case !running || ex.withdraw():
	case ex.version == wire.NewVersion && ex.stop != nil: // in the new era, closing a request's stream cancels it
		ex.stop()
	case ex.method == "initialize" || ex.method == "server/discover":
	default:
		c.cancelAsync(ex.id)
		if ex.stop != nil && ex.params.Size() > budget.Small { // an open stream keeps its request in memory
			ex.stop()
		} else if ex.stop != nil {
			time.AfterFunc(2*windDown, ex.stop)
		}
	}
}

// awaitLocked waits at most d until ok, and returns its last answer.
func (c *conn) awaitLocked(ctx context.Context, d time.Duration, ok func() bool) bool {
	for began := clock(); !ok(); {
		left := d - (clock() - began)
		if left <= 0 || ctx.Err() != nil {
			return false
		}
		c.changed.Wait(ctx, &c.mu, left)
	}
	return true
}

// extend gives a call another CallTimeout of silence.
func (c *conn) extend(ex *exchange) {
	if ex.call.Patient {
		return
	}
	ex.deadline = clock() + min(c.cfg.CallTimeout, wait.Forever/2)
	c.sweepBy(ex.deadline)
}

// sweepBy sets the one timer that serves all deadlines, which spares each call its own.
func (c *conn) sweepBy(t time.Duration) {
	if (c.sweepAt == 0 || t < c.sweepAt) && c.ctx.Err() == nil {
		c.sweepAt = t
		c.sweeper.Reset(max(t-clock(), sweepStep))
	}
}

func (c *conn) sweep() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := clock()
	c.sweepAt = 0
	var silent []*exchange
	for _, ex := range c.pending {
		switch {
		case ex.deadline == 0:
		case ex.deadline > now:
			c.sweepBy(ex.deadline)
		case !c.isAsking(ex): // the end of its question sets a new deadline
			silent = append(silent, ex)
		}
	}
	for _, ex := range silent {
		err := fmt.Errorf("timed out: no reply or progress for %v (callTimeout)", c.cfg.CallTimeout)
		if ex.delivery.Load() == sent {
			err = fmt.Errorf("%w; the call was cancelled, and its outcome is unknown", err)
		}
		c.abandonLocked(ex, err)
		c.refreshLocked(toolList) // to see whether it answers at all
	}
}

// lose takes the conn out of use.
func (c *conn) lose(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setLost(cause)
	c.changed.Broadcast()
}

// abort loses the conn, and fails all that is in flight.
func (c *conn) abort(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.setLost(cause)
	c.changed.Broadcast()
	for _, q := range slices.Clone(c.questions) {
		c.forget(q)
	}
	for _, ex := range c.pending {
		switch {
		case ex.withdraw():
			c.finishLocked(ex, nil, notRun{cause})
		case ex.call != nil:
			c.finishLocked(ex, nil, outcomeUnknown(cause))
		default:
			c.finishLocked(ex, nil, cause)
		}
	}
}

// drain waits until a lost conn has no call in flight.
func (c *conn) drain(ctx context.Context) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.awaitLocked(ctx, wait.Forever, func() bool {
		for _, ex := range c.pending {
			if ex.call != nil {
				return false
			}
		}
		return true
	})
}

// cancellations returns the messages that cancel our open requests and refuse the server's.
func (c *conn) cancellations() (messages [][]byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range slices.Clone(c.questions) {
		c.forget(q)
		messages = append(messages, response(q.id, nil, errors.New("toolmux is closing the session")))
	}
	for _, ex := range c.pending {
		if ex.delivery.Load() == sent {
			messages = append(messages, cancellation(ex.id))
		}
	}
	for _, id := range c.toCancel {
		messages = append(messages, cancellation(id))
	}
	c.toCancel = nil
	return messages
}

func (c *conn) close(grace time.Duration) {
	cancellations := c.cancellations()
	c.abort(errClosed)
	c.mu.Lock()
	c.cancel()
	c.sweeper.Stop()
	c.mu.Unlock()
	if c.transport != nil {
		c.transport.close(grace, cancellations)
	}
	c.tasks.wait()
}

// broke reports whether the conn was lost to a fault, and not by our choice.
func (c *conn) broke() bool {
	return !errors.Is(context.Cause(c.lost), errClosed)
}
