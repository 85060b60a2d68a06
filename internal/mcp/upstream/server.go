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
	stableAfter  = 10 * time.Second // a connection that lasts this long resets the backoff
	handoverWait = time.Second      // how long a server waits for the one that it replaces
	demandPause  = time.Second      // a waiting call cuts the backoff down to this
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

	conn     atomic.Pointer[conn] // nil unless connected
	listing  atomic.Pointer[Listing]
	busy     atomic.Int64               // calls in flight or parked
	stderr   atomic.Pointer[stderrTail] // of the latest process
	retiring atomic.Bool
	next     atomic.Pointer[Server] // its replacement
	parked   int                    // counts its parked calls; the parking's mutex guards it
	subs     *subscriptions

	// These belong to run.
	oldEra, useSSE bool

	mu         sync.Mutex
	state      State
	err        error
	attempts   int   // those that have failed
	wasUp      bool  // it has been connected, so the next attempt is a restart
	asking     bool  // a person is signing in
	final      bool  // it will not be tried again
	wantsRoots *conn // has a question that only a call can carry; may be nil
	changed    signal
}

// New returns a link that does nothing until [Server.Start].
func New(cfg Config) *Server {
	s := &Server{
		cfg: cfg, state: Connecting, subs: newSubscriptions(),
		loaded: make(chan struct{}), done: make(chan struct{}), wanted: make(chan struct{}, 1), quiet: make(chan struct{}, 1),
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	if old := cfg.Replaces; old != nil {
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
		old.mu.Lock()
		old.next.Store(s)
		old.changed.broadcast()
		old.mu.Unlock()
	}
	go func() {
		defer close(s.done)
		s.run(old)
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
	_, err := s.ready(ctx, false)
	return s.outward(ctx, err)
}

// TryAgain has another attempt made, if the last has failed. It does not wait.
func (s *Server) TryAgain() { nudge(s.wanted) }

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

// enter counts a request in, on s or on what has replaced it.
func (s *Server) enter() (*Server, error) {
	for {
		s.busy.Add(1)
		// A replacement is set before its predecessor retires, so it is read after.
		retiring := s.retiring.Load()
		next := s.next.Load()
		if next == nil && !retiring {
			return s, nil
		}
		s.leave()
		if next == nil {
			return nil, s.failure(errClosed)
		}
		s = next
	}
}

func (s *Server) leave() {
	if s.busy.Add(-1) == 0 && s.retiring.Load() {
		nudge(s.quiet)
	}
}

// run keeps the server connected until Close.
func (s *Server) run(replaced *Server) {
	loaded := sync.OnceFunc(func() { close(s.loaded) })
	defer loaded()
	defer s.set(func() { s.state, s.err, s.final = Failed, errClosed, true })
	s.cfg.OnState()
	if replaced != nil {
		pause(s.ctx, handoverWait, replaced.done)
	}
	for failures := 0; s.ctx.Err() == nil; failures++ {
		s.set(func() { s.state = Connecting })
		// A server may be unable to start while the one that it replaces holds a port or a file.
		overlaps := replaced != nil && !isClosed(replaced.done)
		if !overlaps {
			replaced = nil
		}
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
		} else if !s.wasUp && !s.cfg.OnDemand && !overlaps {
			s.publish(nil, func(l *Listing) { *l = Listing{} })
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
		pause(s.ctx, forever, s.wanted)
	default:
		pause(s.ctx, min(delay, demandPause), nil)
		pause(s.ctx, delay-demandPause, s.wanted)
	}
}

// serve waits for the end of a connection, and returns its cause.
func (s *Server) serve(c *conn) error {
	pause(s.ctx, forever, c.lost.Done())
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
	s.changed.broadcast()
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

// ready returns the connection. It waits for a start or a restart, within the call's bound.
// With forRoots, it also returns a conn that is still starting and has asked for roots.
func (s *Server) ready(ctx context.Context, forRoots bool) (*conn, error) {
	if c := s.conn.Load(); c != nil && c.lost.Err() == nil {
		return c, nil
	}
	began := clock()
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
		triedInVain := s.attempts > attempts && s.state == Failed && (!s.wasUp || waited >= s.cfg.Timeout)
		switch {
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case s.next.Load() != nil:
			return nil, errReplaced
		case s.final || s.state == NeedsAuth && !s.asking || triedInVain || waited >= bound && s.err != nil:
			return nil, fmt.Errorf("the call did not run: %w", s.err)
		case waited >= bound:
			return nil, fmt.Errorf("the call did not run: still connecting after %v", bound)
		}
		nudge(s.wanted)
		s.changed.wait(ctx, &s.mu, bound-waited)
	}
}
