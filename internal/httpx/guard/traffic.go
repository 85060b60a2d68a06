package guard

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Traffic counts the work in flight, so that a shutdown can wait for it. Until then it
// takes no lock. The zero value is ready for use.
type Traffic struct {
	running  atomic.Int64
	draining atomic.Bool

	mu   sync.Mutex
	idle chan struct{} // closed, and dropped, when the last work leaves; nil if nobody waits
}

// Enter counts one piece of work, and reports whether new work is still welcome.
// Call Leave either way.
func (t *Traffic) Enter() (open bool) {
	t.running.Add(1)
	return !t.draining.Load()
}

// Leave ends what Enter began.
func (t *Traffic) Leave() {
	if t.running.Add(-1) > 0 || !t.draining.Load() {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.idle != nil {
		close(t.idle)
		t.idle = nil
	}
}

// Stop makes new work unwelcome.
func (t *Traffic) Stop() { t.draining.Store(true) }

// Stopped reports whether Stop or Drain has been called.
func (t *Traffic) Stopped() bool { return t.draining.Load() }

// Drain is Stop, and then waits until no work is in flight or ctx ends.
func (t *Traffic) Drain(ctx context.Context) error {
	t.Stop()
	for {
		t.mu.Lock()
		if t.idle == nil {
			t.idle = make(chan struct{})
		}
		idle := t.idle
		t.mu.Unlock()
		if t.running.Load() == 0 {
			return nil
		}
		if err := wait.For(ctx, idle); err != nil {
			return err
		}
	}
}
