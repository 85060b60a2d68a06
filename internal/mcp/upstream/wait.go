package upstream

import (
	"context"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

const forever = time.Duration(math.MaxInt64)

var epoch = time.Now()

// clock returns a monotonic time that fits an integer. It is never 0.
func clock() time.Duration { return time.Since(epoch) + 1 }

// pause waits for d or for until, and reports whether ctx is still live.
func pause(ctx context.Context, d time.Duration, until <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-until:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// backoff returns how long to wait after that many failures in a row: from 0.1 s to 30 s.
func backoff(failures int) time.Duration {
	d := min(125*time.Millisecond<<min(failures, 10), 30*time.Second)
	return d - rand.N(d/5)
}

// nudge leaves a token in a channel of capacity 1.
func nudge(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// A signal is a condition variable whose wait has bounds. Its owner's mutex guards it.
type signal struct{ ch chan struct{} }

func (s *signal) wait(ctx context.Context, mu *sync.Mutex, d time.Duration) {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	ch := s.ch
	mu.Unlock()
	defer mu.Lock()
	pause(ctx, d, ch)
}

func (s *signal) broadcast() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}

// A group owns goroutines. Once it is waited for, it starts no more.
type group struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// add counts a task in, unless the group is closed. The task must call done.
func (g *group) add() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.running.Add(1)
	}
	return !g.closed
}

func (g *group) done() { g.running.Done() }

func (g *group) run(f func()) (started bool) {
	if !g.add() {
		return false
	}
	go func() {
		defer g.done()
		f()
	}()
	return true
}

func (g *group) wait() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}
