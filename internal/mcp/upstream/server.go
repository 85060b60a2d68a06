// Package upstream keeps the link to one instance of an MCP server, of either era, and
// passes its messages as raw JSON.
//
// A [Server] starts, restarts and stops connections. A conn is one process or
// session: it matches replies to exchanges, over one of four transports.
package upstream

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A State says how a server is doing.
type State string

// The states.
const (
	Connecting State = "connecting"
	Connected  State = "connected"
	Failed     State = "failed"
	NeedsAuth  State = "needs-auth"
)

// The times that a process gets to exit by itself.
const (
	Gently  = 2 * time.Second
	Quickly = 200 * time.Millisecond
)

const (
	stableAfter = 10 * time.Second // a connection that lasts this long resets the backoff
	maxHoldOff  = time.Hour        // the longest Retry-After that is obeyed
	maxHeldCall = 5 * time.Second  // a call does not wait for a connection that is held off for longer
	demandPause = time.Second      // a waiting call cuts the backoff down to this
)

// A Server is the link to one instance of an MCP server. It outlives restarts of that instance.
type Server struct {
	cfg    Config
	ctx    context.Context
	cancel context.CancelFunc
	grace  atomic.Int64 // a Duration, set by Close
	tasks  group
	loaded chan struct{}
	done   chan struct{}
	wanted chan struct{} // a request waits for a connection
	quiet  chan struct{} // busy has come down to 0 while retiring

	conn      atomic.Pointer[conn] // nil unless connected
	listing   atomic.Pointer[Listing]
	busy      atomic.Int64               // calls in flight or parked
	stderr    atomic.Pointer[stderrTail] // of the latest process
	retiring  atomic.Bool
	called    atomic.Bool            // a request has had a connection
	notBefore atomic.Int64           // a time of clock, before which the server wants no requests
	next      atomic.Pointer[Server] // its replacement
	parked    int                    // counts its parked calls; the parking's mutex guards it
	subs      *subscriptions

	// These belong to run.
	oldEra, useSSE bool

	mu         sync.Mutex
	state      State
	err        error
	attempts   int       // those that have failed
	wasUp      bool      // it has been connected, so the next attempt is a restart
	asking     bool      // a person is signing in
	final      bool      // it will not be tried again
	wantsRoots *conn     // has a question that only a call can carry; may be nil
	spoken     bool      // Listing is no longer the one that was known beforehand
	earlier    []*Server // those that it replaces, until they have closed
	changed    wait.Signal
}

// New returns a link that does nothing until [Server.Start].
func New(cfg Config) *Server {
	s := &Server{
		cfg: cfg, state: Connecting, subs: newSubscriptions(),
		loaded: make(chan struct{}), done: make(chan struct{}), wanted: make(chan struct{}, 1), quiet: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if old := cfg.Replaces; old != nil && (cfg.Shared || !old.cfg.Shared) { // everyone's subscriptions must not follow to one caller's instance
		s.subs = old.subs
	}
	s.listing.Store(cfg.Known)
	return s
}

// Start connects in the background. It must be called once, before Close.
func (s *Server) Start() {
	old := s.cfg.Replaces
	s.cfg.Replaces = nil
	if old != nil {
		s.replace(old)
	}
	go func() {
		defer close(s.done)
		s.run()
		s.stillRunning() // forgets the others
		s.tasks.wait()
		s.cfg.Pool.parked.drop(s)
	}()
}

// Loaded is closed once the first attempt to connect is over.
func (s *Server) Loaded() <-chan struct{} { return s.loaded }

// Done is closed once the instance has closed, and its process has ended.
func (s *Server) Done() <-chan struct{} { return s.done }

// Listing returns what the server last offered. It is never nil.
func (s *Server) Listing() *Listing { return s.listing.Load() }

// Status returns the state, and what went wrong last.
func (s *Server) Status() (State, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c := s.conn.Load(); c != nil && c.lost.Err() != nil { // run has yet to notice the loss
		return Connecting, s.failure(context.Cause(c.lost))
	}
	return s.state, s.failure(s.err)
}

// NeverStarted reports whether each attempt to connect has failed, and there has been one.
func (s *Server) NeverStarted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.attempts > 0 && !s.wasUp
}

// HasStarted reports whether the instance has ever been connected.
func (s *Server) HasStarted() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.wasUp
}

// Called reports whether a caller's request may have reached the instance.
func (s *Server) Called() bool { return s.called.Load() }

// holdOff keeps our own requests, such as handshakes and lists, from the server for a while.
func (s *Server) holdOff(d time.Duration) {
	if d > s.heldOff() {
		s.notBefore.Store(int64(clock() + min(d, maxHoldOff)))
	}
}

// heldOff returns how much of that while is left.
func (s *Server) heldOff() time.Duration { return max(time.Duration(s.notBefore.Load())-clock(), 0) }

// Busy reports whether a call is in flight or parked, or someone listens to a resource.
func (s *Server) Busy() bool { return s.busy.Load() > 0 || s.Subscribed() }

// Stderr returns the last lines that the instance's latest process has written there, without secrets.
func (s *Server) Stderr() string {
	if tail := s.stderr.Load(); tail != nil {
		return s.cfg.Secrets.Replace(tail.text())
	}
	return ""
}

// Connect waits for the connection as a call would, and makes another attempt if the last has failed.
func (s *Server) Connect(ctx context.Context) error {
	_, err := s.ready(ctx, clock(), false)
	return s.outward(ctx, err)
}

// TryAgain has another attempt made, if the last has failed. It does not wait.
func (s *Server) TryAgain() { wait.Nudge(s.wanted) }

// Close stops the server, and fails its calls in flight. A process has grace to exit.
func (s *Server) Close(grace time.Duration) {
	s.grace.CompareAndSwap(0, int64(grace))
	s.cancel()
	<-s.done
}

// Retire takes no more calls, waits for those in flight, and closes the server.
func (s *Server) Retire() {
	s.retiring.Store(true)
	for s.busy.Load() > 0 && s.ctx.Err() == nil {
		select {
		case <-s.quiet:
		case <-s.ctx.Done():
		}
	}
	s.Close(Gently)
}

func (s *Server) leave() {
	if s.busy.Add(-1) == 0 && s.retiring.Load() {
		wait.Nudge(s.quiet)
	}
}

// run keeps the server connected until Close.
func (s *Server) run() {
	loaded := sync.OnceFunc(func() { close(s.loaded) })
	defer loaded()
	defer s.set(func() { s.state, s.err, s.final = Failed, errClosed, true })
	s.cfg.OnState()
	wait.AtMost(s.ctx, s.cfg.Delay, s.wanted)
	s.awaitHandover()
	for failures := 0; wait.AtMost(s.ctx, s.heldOff(), nil); failures++ {
		s.set(func() { s.state = Connecting })
		// A server may be unable to start while the one that it replaces holds a port or a file.
		overlaps := len(s.stillRunning()) > 0
		c, err := s.connect()
		if err == nil {
			began := clock()
			s.set(func() { s.state, s.err, s.wasUp = Connected, nil, true; s.conn.Store(c) })
			loaded()
			err = s.serve(c)
			if c.served.Load() || clock()-began > stableAfter {
				failures = 0
			}
			if failures == 0 {
				continue
			}
		} else if !s.wasUp && !s.cfg.OnDemand && !overlaps && s.ctx.Err() == nil {
			s.publish(nil, func(l *Listing) { *l, s.spoken = Listing{}, true })
		}
		if s.ctx.Err() != nil {
			return
		}
		persist := s.wasUp || s.cfg.Retry || overlaps
		s.set(func() {
			s.state, s.err, s.asking, s.final = Failed, err, false, !persist && !s.cfg.OnDemand
			s.attempts++
			if errors.Is(err, signin.ErrNeeded) {
				s.state, s.final = NeedsAuth, false
			}
		})
		loaded()
		s.rest(backoff(failures), persist)
	}
}

// rest waits until the next attempt is due.
func (s *Server) rest(delay time.Duration, persist bool) {
	switch {
	case s.state == NeedsAuth:
		s.cfg.Account.AwaitSignIn(s.ctx)
	case s.final:
		<-s.ctx.Done()
	case !persist:
		wait.AtMost(s.ctx, wait.Forever, s.wanted)
	default:
		wait.AtMost(s.ctx, min(delay, demandPause), nil)
		wait.AtMost(s.ctx, delay-demandPause, s.wanted)
	}
}

// serve waits for the end of a connection, and returns its cause.
func (s *Server) serve(c *conn) error {
	wait.AtMost(s.ctx, wait.Forever, c.lost.Done())
	if s.ctx.Err() != nil {
		c.close(time.Duration(s.grace.Load()))
		return errClosed
	}
	// Calls that are still in flight have streams of their own, and may yet finish.
	s.tasks.run(func() {
		c.drain(s.ctx)
		c.close(Gently)
	})
	cause := context.Cause(c.lost)
	s.set(func() { s.state, s.err = Connecting, cause; s.conn.Store(nil) })
	return cause
}

// set changes the state, and tells those who wait for that.
func (s *Server) set(edit func()) {
	s.mu.Lock()
	before, errBefore := s.state, fmt.Sprint(s.err)
	if !errors.Is(s.err, errClosed) { // a closed server never changes state
		edit()
	}
	select {
	case <-s.wanted: // a request that still waits will signal again
	default:
	}
	s.changed.Broadcast()
	state, err := s.state, s.err
	s.mu.Unlock()
	if s.ctx.Err() != nil || state == before && fmt.Sprint(err) == errBefore {
		return
	}
	if err != nil && (state != Connecting || before == Connected) {
		s.cfg.Logger.Log(s.ctx, s.cfg.StateLevel, "MCP server", "state", state, "error", s.failure(err))
	}
	s.cfg.OnState()
}

// ready returns the connection. It waits for a start or a restart, within the bound of a call that began then.
// With forRoots, it also returns a conn that is still starting and has asked for roots.
func (s *Server) ready(ctx context.Context, began time.Duration, forRoots bool) (*conn, error) {
	if c := s.conn.Load(); c != nil && c.lost.Err() == nil {
		return c, nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	bound := s.cfg.CallTimeout
	for attempts := s.attempts; ; {
		if c := s.conn.Load(); c != nil && c.lost.Err() == nil {
			return c, nil
		}
		if c := s.wantsRoots; c != nil && forRoots && c.hasRoots {
			s.wantsRoots = nil
			return c, nil
		}
		waited := clock() - began
		triedInVain := s.attempts > attempts && s.state == Failed && (!s.wasUp || waited >= s.cfg.Timeout || errors.Is(s.err, signin.ErrRefused))
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case s.next.Load() != nil:
			return nil, errReplaced
		case s.final || s.state == NeedsAuth && !s.asking || triedInVain || s.err != nil && (waited >= bound || s.heldOff() > maxHeldCall):
			return nil, undelivered{s.err}
		case waited >= bound:
			return nil, undelivered{fmt.Errorf("still connecting after %v", bound)}
		}
		wait.Nudge(s.wanted)
		s.changed.Wait(ctx, &s.mu, bound-waited)
	}
}
