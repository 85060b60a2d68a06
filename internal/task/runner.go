package task

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A Runner runs the tasks of one server. The store is the only truth: each change of
// state is one conditional write, so of an answer, a cancel and a result that race, on
// whichever replicas, one wins. A run stops when its task has been written by another.
//
// V is a task as the protocol shows it to those who watch it.
type Runner[V any] struct {
	id    string
	store Store
	opts  RunnerOptions[V]

	closing     chan struct{} // closed when no more work is taken
	idle        chan struct{} // closed when, after that, all work has returned
	stopLeasing func()

	mu      sync.Mutex
	closed  bool
	working int // goroutines, which may outlast their runs
	runs    map[runKey]*run[V]
	cutOff  bool     // the lease has run out
	stuck   []runKey // the abandoned tasks that could not be marked as failed at the last attempt
}

// RunnerOptions configures a [Runner]. Every field must be set.
type RunnerOptions[V any] struct {
	Lease      time.Duration // how long a runner may go unheard before the others fail its tasks
	MaxRunning int
	Log        *slog.Logger
	// Fail returns the change that fails a task which nobody will finish, with a reason for its caller.
	Fail func(t *Stored, reason string) Change[V]
}

// A Change is the next state of a task.
type Change[V any] struct {
	Task  Stored // its Revision is the one that it replaces; the runner sets Data and Runner
	Data  any    // is stored as JSON
	View  V
	Saved func() // is called once the change is stored, unless it is nil
}

// Work does a task until it ends or needs an answer. What it gives to progress is not stored.
type Work[V any] func(ctx context.Context, progress func(V)) Change[V]

// A Step is a task at one moment. The steps of a run form a list, which each watcher
// reads at its own pace.
type Step[V any] struct {
	View V

	key   runKey
	moved chan struct{} // closed when next is set or the run is lost; nil outside a run
	next  *Step[V]
}

// A runKey names a run by the write that started it.
type runKey struct {
	id       string
	revision int64
}

type run[V any] struct {
	owner  string
	stop   context.CancelFunc
	stored bool
	last   *Step[V]
}

// StoreTimeout bounds each read and write of a store, so that one that hangs holds nobody for long.
const StoreTimeout = 10 * time.Second

const (
	pollInterval = 250 * time.Millisecond // between looks at a task that is not running here
	stopGrace    = 3 * time.Second        // for stopped work to return
	longestRetry = 10 * time.Second       // between attempts to store an outcome; the runner then gives up
)

// A Refusal says why a runner takes no work now. A caller may read it.
type Refusal string

func (r Refusal) Error() string { return string(r) }

const (
	errShuttingDown = Refusal("the server is shutting down")
	errStoreStuck   = Refusal("the server can't write to its task store; read the task again later")
)

// NewRunner takes a lease, and fails the tasks of runners whose leases have run out.
func NewRunner[V any](ctx context.Context, store Store, opts RunnerOptions[V]) (*Runner[V], error) {
	r := &Runner[V]{id: rand.Text(), store: store, opts: opts, closing: make(chan struct{}), idle: make(chan struct{}), runs: map[runKey]*run[V]{}}
	abandoned, err := r.renew(ctx)
	if err != nil {
		return nil, fmt.Errorf("taking a lease: %w", err)
	}
	r.failAll(ctx, abandoned, "")
	life, stop := context.WithCancel(context.Background())
	var leasing sync.WaitGroup
	leasing.Go(func() { r.keepLease(life) })
	r.stopLeasing = func() {
		stop()
		leasing.Wait()
	}
	return r, nil
}

// Start stores a task as working, and then runs work, which outlives ctx.
func (r *Runner[V]) Start(ctx context.Context, working Change[V], work Work[V]) (*Step[V], error) {
	working.Task.Runner = r.id
	key := runKey{working.Task.ID, working.Task.Revision + 1}
	ctx = context.WithoutCancel(ctx)
	runCtx, stop := context.WithCancel(ctx)
	first := &Step[V]{View: working.View, key: key, moved: make(chan struct{})}
	run := &run[V]{owner: working.Task.Owner, stop: stop, last: first}
	if err := r.add(key, run); err != nil {
		stop()
		return nil, err
	}
	if err := r.save(ctx, working); err != nil {
		r.release(key, nil)
		r.done()
		return nil, err
	}
	r.mu.Lock()
	run.stored = true
	r.mu.Unlock()
	go func() {
		defer r.done()
		defer r.release(key, nil)
		outcome := work(runCtx, func(view V) { r.progress(key, view) })
		outcome.Task.Revision = key.revision
		for delay := 100 * time.Millisecond; runCtx.Err() == nil && delay < longestRetry; delay *= 2 {
			err := r.Settle(ctx, outcome)
			if err == nil || errors.Is(err, ErrChanged) {
				return
			}
			r.opts.Log.Error("a task's outcome can't be stored", "task", key.id, "error", err)
			wait.AtMost(runCtx, delay, nil)
		}
	}()
	return first, nil
}

func (r *Runner[V]) add(key runKey, run *run[V]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch ownLimit := budget.PlacesFor(run.owner, r.opts.MaxRunning); {
	case r.closed:
		return errShuttingDown
	case r.runs[key] != nil:
		return ErrChanged
	case len(r.runs) >= r.opts.MaxRunning:
		return Refusal(fmt.Sprintf("the server is at its limit of %d running tasks; try again later", r.opts.MaxRunning))
	case len(r.runs) >= ownLimit && r.runsOf(run.owner) >= ownLimit:
		return Refusal(fmt.Sprintf("this caller is at its limit of %d running tasks; try again later", ownLimit))
	}
	r.runs[key] = run
	r.working++
	return nil
}

func (r *Runner[V]) runsOf(owner string) (n int) {
	for _, run := range r.runs {
		if run.owner == owner {
			n++
		}
	}
	return n
}

func (r *Runner[V]) done() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.working--
	if r.working == 0 && r.closed {
		close(r.idle)
	}
}

func (r *Runner[V]) progress(key runKey, view V) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[key]; run != nil {
		last := run.last
		run.last = &Step[V]{View: view, key: key, moved: make(chan struct{})}
		last.next = run.last
		close(last.moved)
	}
}

// release stops a run, if it is here, and ends its steps. Without a final one, its
// watchers turn to the store.
func (r *Runner[V]) release(key runKey, final *Step[V]) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[key]; run != nil {
		delete(r.runs, key)
		run.stop()
		run.last.next = final
		close(run.last.moved)
	}
}

// Watch returns the latest step of a stored task, which has that view.
func (r *Runner[V]) Watch(t *Stored, view V) *Step[V] {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[runKey{t.ID, t.Revision}]; run != nil && t.Runner == r.id {
		return run.last
	}
	return &Step[V]{View: view, key: runKey{t.ID, t.Revision}}
}

// Next waits for the step after this one: from its run, if that is in this process, and
// otherwise by calling reload now and then. It gives up on a store that takes no writes.
func (r *Runner[V]) Next(ctx context.Context, step *Step[V], reload func() (*Step[V], error)) (*Step[V], error) {
	if step.moved != nil {
		if err := wait.For(ctx, step.moved); err != nil {
			return nil, err
		}
		if step.next != nil {
			return step.next, nil
		}
	}
	for {
		latest, err := reload()
		if err != nil || latest.key != step.key {
			return latest, err
		}
		if r.cannotSettle(step.key) {
			return nil, errStoreStuck
		}
		select {
		case <-time.After(pollInterval):
		case <-r.closing:
			return nil, errShuttingDown
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Runner[V]) save(ctx context.Context, c Change[V]) (err error) {
	ctx, cancel := context.WithTimeout(ctx, StoreTimeout)
	defer cancel()
	if m, ok := c.Data.(json.Marshaler); ok { // json.Marshal would scan and copy what it returns
		c.Task.Data, err = m.MarshalJSON()
	} else {
		c.Task.Data, err = json.Marshal(c.Data)
	}
	if err != nil {
		return err
	}
	return r.store.SaveTask(ctx, &c.Task)
}

// Settle stores how a task has ended or what it waits for, and stops its run if that is here.
func (r *Runner[V]) Settle(ctx context.Context, c Change[V]) error {
	c.Task.Runner = ""
	if err := r.save(ctx, c); err != nil {
		return err
	}
	defer r.release(runKey{c.Task.ID, c.Task.Revision}, &Step[V]{View: c.View, key: runKey{c.Task.ID, c.Task.Revision + 1}})
	if c.Saved != nil {
		c.Saved()
	}
	return nil
}

// Shutdown takes no more work, waits for the rest until ctx ends, and then fails it.
func (r *Runner[V]) Shutdown(ctx context.Context) error {
	defer r.stopLeasing()
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		close(r.closing)
		if r.working == 0 {
			close(r.idle)
		}
	}
	r.mu.Unlock()
	if wait.For(ctx, r.idle) == nil {
		return nil
	}
	var cut error
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopGrace)
	defer cancel()
	for { // a task that is being stored now turns up in a later round
		keys := r.running()
		r.failAll(grace, keys, "The server shut down before the task finished.")
		for _, key := range keys {
			r.release(key, nil)
			cut = ctx.Err()
		}
		select {
		case <-r.idle:
			return cut
		case <-grace.Done():
			return ctx.Err()
		case <-time.After(10 * time.Millisecond):
		}
	}
}
