package toolmux

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/remote"
)

// A taskRunner runs the tasks of one server. The store is the only truth: each change
// of state is one conditional write, so of an answer, a cancel and a result that race,
// on whichever replicas, one wins. A run stops when its task has been written by another.
type taskRunner struct {
	id         string
	store      TaskStore
	log        *slog.Logger
	lease      time.Duration
	maxRunning int
	onTask     func(TaskEvent)

	closing     chan struct{} // closed when no more work is taken
	idle        chan struct{} // closed when, after that, all work has returned
	stopLeasing func()

	mu      sync.Mutex
	closed  bool
	working int // goroutines, which may outlast their runs
	runs    map[runKey]*taskRun
}

// A runKey names a run by the write that started it.
type runKey struct {
	id       string
	revision int64
}

type taskRun struct {
	stop   context.CancelFunc
	stored bool
	last   *taskStep
}

// A taskStep is a task at one moment. The steps of a run form a list, which each
// stream reads at its own pace.
type taskStep struct {
	task     *a2a.Task // never changes
	revision int64
	moved    chan struct{} // closed when next is set or the run is lost; nil outside a run
	next     *taskStep
}

// taskWork does a task until it ends or needs an answer.
type taskWork func(ctx context.Context, progress func(text string)) taskOutcome

const (
	taskPoll  = 250 * time.Millisecond // between looks at a task that is not running here
	leaseTick = 500 * time.Millisecond // between renewals, so also the delay of a cancel from elsewhere
	stopGrace = 3 * time.Second        // for stopped work to return
)

var errShuttingDown = fmt.Errorf("%w: the server is shutting down", a2a.ErrServerError)

func newTaskRunner(ctx context.Context, store TaskStore, config *A2AConfig, log *slog.Logger) (*taskRunner, error) {
	r := &taskRunner{
		id: rand.Text(), store: store, log: log, onTask: config.OnTask,
		lease: cmp.Or(config.Lease, a2aLease), maxRunning: cmp.Or(config.MaxRunning, a2aMaxRunning),
		closing: make(chan struct{}), idle: make(chan struct{}), runs: map[runKey]*taskRun{},
	}
	abandoned, err := r.renew(ctx)
	if err != nil {
		return nil, fmt.Errorf("taking a lease: %w", err)
	}
	r.failAll(ctx, abandoned, "")
	life, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() { r.keepLease(life) })
	r.stopLeasing = func() { stop(); wg.Wait() }
	return r, nil
}

// start stores t as working, with its new message, and then runs work.
func (r *taskRunner) start(ctx context.Context, t *servedTask, message *a2a.Message, work taskWork) (*taskStep, error) {
	t = t.started(message, r.id)
	key := runKey{t.ID, t.Revision + 1}
	ctx = context.WithoutCancel(ctx) // a task outlives the request
	runCtx, stop := context.WithCancel(ctx)
	first := &taskStep{task: t.Task, revision: key.revision, moved: make(chan struct{})}
	run := &taskRun{stop: stop, last: first}
	if err := r.add(key, run); err != nil {
		stop()
		return nil, err
	}
	if err := r.save(ctx, t); err != nil {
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
		out := contained(runCtx, work, func(text string) { r.progress(key, text) })
		for wait := 100 * time.Millisecond; runCtx.Err() == nil && wait < a2aLease; wait *= 2 {
			_, err := r.settle(ctx, t, out)
			if err == nil || errors.Is(err, ErrTaskChanged) {
				return
			}
			r.log.Error("a task's outcome can't be stored", "task", t.ID, "error", err)
			select {
			case <-runCtx.Done():
			case <-time.After(wait):
			}
		}
	}()
	return first, nil
}

func contained(ctx context.Context, work taskWork, progress func(string)) (out taskOutcome) {
	defer func() {
		if v := recover(); v != nil {
			out = failedTask("The agent failed. The server's log has the reason.", fmt.Errorf("panic: %v\n%s", v, debug.Stack()))
		}
	}()
	return work(ctx, progress)
}

func (r *taskRunner) add(key runKey, run *taskRun) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.closed:
		return errShuttingDown
	case r.runs[key] != nil:
		return ErrTaskChanged
	case len(r.runs) >= r.maxRunning:
		return fmt.Errorf("%w: the agent is at its limit of %d running tasks; try again later", a2a.ErrServerError, r.maxRunning)
	}
	r.runs[key] = run
	r.working++
	return nil
}

func (r *taskRunner) done() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.working--; r.working == 0 && r.closed {
		close(r.idle)
	}
}

// progress tells the run's streams what it is doing. That is not stored.
func (r *taskRunner) progress(key runKey, text string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[key]; run != nil {
		task, last := *run.last.task, run.last
		task.Status = newStatus(&task, a2a.TaskStateWorking, agentMessage(text))
		run.last = &taskStep{task: &task, revision: key.revision, moved: make(chan struct{})}
		last.next = run.last
		close(last.moved)
	}
}

// release stops a run, if it is here, and ends its steps. Without a final one, its
// streams turn to the store.
func (r *taskRunner) release(key runKey, final *taskStep) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[key]; run != nil {
		delete(r.runs, key)
		run.stop()
		run.last.next = final
		close(run.last.moved)
	}
}

// watch returns the latest step of t.
func (r *taskRunner) watch(t *servedTask) *taskStep {
	r.mu.Lock()
	defer r.mu.Unlock()
	if run := r.runs[runKey{t.ID, t.Revision}]; run != nil && t.Runner == r.id {
		return run.last
	}
	return &taskStep{task: t.Task, revision: t.Revision}
}

// save writes t, and gives it its new revision.
func (r *taskRunner) save(ctx context.Context, t *servedTask) (err error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	stored := t.StoredTask
	if stored.Data, err = json.Marshal(t.taskData); err != nil {
		return err
	}
	if err = r.store.SaveTask(ctx, &stored); err == nil {
		t.Revision++
	}
	return err
}

// settle stores an outcome of t, stops its run if that is here, and reports it.
func (r *taskRunner) settle(ctx context.Context, t *servedTask, out taskOutcome) (*a2a.Task, error) {
	next := t.settled(out)
	if err := r.save(ctx, next); err != nil {
		return nil, err
	}
	defer r.release(runKey{t.ID, t.Revision}, &taskStep{task: next.Task, revision: next.Revision})
	event := TaskEvent{
		ID: t.ID, ContextID: t.ContextID, Owner: t.Owner, State: next.State, Text: remote.Text(out.message),
		Err: out.err, Duration: time.Since(t.Updated), Usage: out.usage,
	}
	if out.message == nil && out.artifact != nil {
		event.Text = out.artifact.Parts[0].Text()
	}
	r.report(event)
	return next.Task, nil
}

func (r *taskRunner) report(e TaskEvent) {
	defer func() {
		if v := recover(); v != nil {
			r.log.Error("panic in OnTask", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	if e.Err != nil {
		r.log.Warn("task failed", "task", e.ID, "caller", e.Owner, "error", e.Err)
	}
	if r.onTask != nil {
		r.onTask(e)
	}
}

// running returns the runs whose tasks are stored.
func (r *taskRunner) running() []runKey {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(r.runs)), func(key runKey) bool { return !r.runs[key].stored })
}

// renew renews the lease, stops the runs that have lost their tasks, and returns the
// working tasks that nobody runs.
func (r *taskRunner) renew(ctx context.Context) (abandoned []runKey, err error) {
	before := r.running()
	tasks, err := r.store.Lease(ctx, r.id, r.lease)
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

func (r *taskRunner) keepLease(life context.Context) {
	ticker := time.NewTicker(min(leaseTick, r.lease/4))
	defer ticker.Stop()
	for renewed, failing := time.Now(), false; ; {
		select {
		case <-life.Done():
			return
		case <-ticker.C:
		}
		now := time.Now()
		ctx, cancel := context.WithTimeout(life, r.lease/2) // leaves time for the next renewal
		abandoned, err := r.renew(ctx)
		r.failAll(ctx, abandoned, "")
		cancel()
		if err != nil && !failing && life.Err() == nil {
			r.log.Error("the lease on running tasks can't be renewed", "error", err)
		}
		if failing = err != nil; !failing {
			renewed = now
		} else if time.Since(renewed) > r.lease { // the others may have failed these tasks by now
			for _, key := range r.running() {
				r.release(key, nil)
			}
		}
	}
}

// failAll fails the tasks that are still at these revisions. None is run again: its tools may have acted.
func (r *taskRunner) failAll(ctx context.Context, keys []runKey, reason string) {
	for _, key := range keys {
		if ctx.Err() != nil {
			return
		}
		stored, err := r.store.LoadTask(ctx, key.id)
		if err == nil && stored != nil && stored.Revision == key.revision {
			t, damage := decodeTask(stored)
			if damage != nil {
				t = &servedTask{*stored, taskData{Task: &a2a.Task{ID: a2a.TaskID(stored.ID), ContextID: stored.ContextID}}}
			}
			cause := "The server that ran the task stopped before it finished."
			if t.Runner == r.id {
				cause = "The server could not reach its task store, and gave the task up."
			}
			_, err = r.settle(ctx, t, failedTask(cmp.Or(reason, cause), nil))
		}
		if err != nil && !errors.Is(err, ErrTaskChanged) && ctx.Err() == nil {
			r.log.Error("a task can't be marked as failed", "task", key.id, "error", err)
		}
	}
}

// shutdown takes no more work, waits for the rest until ctx ends, and then fails it.
func (r *taskRunner) shutdown(ctx context.Context) error {
	defer r.stopLeasing()
	r.mu.Lock()
	if !r.closed {
		r.closed = true
		if close(r.closing); r.working == 0 {
			close(r.idle)
		}
	}
	r.mu.Unlock()
	var cut error
	select {
	case <-r.idle:
		return nil
	case <-ctx.Done():
	}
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
