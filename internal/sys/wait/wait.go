// Package wait has the waits on channels and conditions that a context bounds.
package wait

import (
	"context"
	"math"
	"sync"
	"time"
)

// Forever is the duration of a wait that has no limit in time.
const Forever = time.Duration(math.MaxInt64)

// For waits until done is closed, or returns the context's error.
func For(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// AtMost waits for d, or until it can receive from until, which may be nil. It reports whether ctx is still live.
func AtMost(ctx context.Context, d time.Duration, until <-chan struct{}) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-until:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Every calls f at each interval, on a goroutine of its own, until stop has returned.
func Every(interval time.Duration, f func()) (stop func()) {
	done := make(chan struct{})
	var ticking sync.WaitGroup
	ticking.Go(func() {
		for ticks := time.Tick(interval); ; {
			select {
			case <-done:
				return
			case <-ticks:
				f()
			}
		}
	})
	return func() {
		close(done)
		ticking.Wait()
	}
}

// IsOver reports whether done is closed.
func IsOver(done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// Nudge leaves a token in a channel of capacity 1, unless it has one.
func Nudge(ch chan<- struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// A Signal is a condition variable whose wait has bounds. Its owner's mutex guards it.
type Signal struct{ ch chan struct{} }

// Wait gives up mu until the next Broadcast, for at most d, and no longer than ctx lasts.
func (s *Signal) Wait(ctx context.Context, mu *sync.Mutex, d time.Duration) {
	if s.ch == nil {
		s.ch = make(chan struct{})
	}
	ch := s.ch
	mu.Unlock()
	defer mu.Lock()
	AtMost(ctx, d, ch)
}

// Broadcast wakes all who wait.
func (s *Signal) Broadcast() {
	if s.ch != nil {
		close(s.ch)
		s.ch = nil
	}
}
