package task

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// leaseTick is the time between renewals, and so also the delay of a cancel from another replica.
const leaseTick = 500 * time.Millisecond

// running returns the runs whose tasks are stored.
func (r *Runner[V]) running() []runKey {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.runs)), func(key runKey) bool { return !r.runs[key].stored })
}

// renew renews the lease, stops the runs that have lost their tasks, and returns the
// working tasks that nobody runs.
func (r *Runner[V]) renew(ctx context.Context) (abandoned []runKey, err error) {
	before := r.running()
	tasks, err := r.store.Lease(ctx, r.id, r.opts.Lease)
	if err != nil {
		return nil, err
	}
	for _, key := range before {
		if tasks[key.id] != key.revision {
			r.release(key, nil)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, revision := range tasks {
		if key := (runKey{id, revision}); r.runs[key] == nil {
			abandoned = append(abandoned, key)
		}
	}
	return abandoned, nil
}

func (r *Runner[V]) keepLease(life context.Context) {
	ticker := time.NewTicker(min(leaseTick, r.opts.Lease/4))
	defer ticker.Stop()
	for renewed, failing := time.Now(), false; ; {
		select {
		case <-life.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		ctx, cancel := context.WithTimeout(life, r.opts.Lease/2) // leaves time for the next renewal
		abandoned, err := r.renew(ctx)
		stuck := r.failAll(ctx, abandoned, "")
		cancel()
		if err != nil && !failing && life.Err() == nil {
			r.opts.Log.Error("the lease on running tasks can't be renewed", "error", err)
		}
		failing = err != nil
		if !failing {
			renewed = now
		}
		cutOff := failing && time.Since(renewed) > r.opts.Lease
		r.mu.Lock()
		r.cutOff, r.stuck = cutOff, stuck
		r.mu.Unlock()
		if cutOff { // the others may have failed these tasks by now
			for _, key := range r.running() {
				r.release(key, nil)
			}
		}
	}
}

// cannotSettle reports whether a task can't be expected to change, since the store takes no writes.
func (r *Runner[V]) cannotSettle(key runKey) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.cutOff || slices.Contains(r.stuck, key)
}

// failAll fails the tasks that are still at these revisions, and returns those whose failure
// the store did not take. None is run again: its tools may have acted.
func (r *Runner[V]) failAll(ctx context.Context, keys []runKey, reason string) (stuck []runKey) {
	for _, key := range keys {
		if ctx.Err() != nil {
			break
		}
		stored, err := r.store.LoadTask(ctx, key.id)
		if err == nil && stored != nil && stored.Revision == key.revision {
			cause := "The server that ran the task stopped before it finished."
			if stored.Runner == r.id {
				cause = "The server could not reach its task store, and gave the task up."
			}
			err = r.Settle(ctx, r.opts.Fail(stored, cmp.Or(reason, cause)))
		}
		if err == nil || errors.Is(err, ErrChanged) {
			continue
		}
		stuck = append(stuck, key)
		if ctx.Err() == nil && !r.cannotSettle(key) {
			r.opts.Log.Error("a task can't be marked as failed", "task", key.id, "error", err)
		}
	}
	return stuck
}
