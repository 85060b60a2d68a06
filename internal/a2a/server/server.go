// Package server serves an agent over A2A: its card, and JSON-RPC over stored tasks. Its
// requests have passed the Origin, Host, size and auth checks.
package server

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/task"
)

// An Agent does the work of tasks. Each context names a caller.
type Agent interface {
	// Caller returns the name of the caller, who owns the tasks that it starts.
	Caller(ctx context.Context) string
	// Card returns the card of the agent, which the caller reaches at url.
	Card(ctx context.Context, url string) *a2a.AgentCard
	// Prepare returns the work that a message asks for. waiting is the [Outcome]'s of the
	// task that the message answers, or nil for a new task. The error may be [Unclear] or [ErrDamaged].
	Prepare(ctx context.Context, contextID string, m *a2a.Message, waiting json.RawMessage) (Work, error)
}

// Work does a task until it ends or needs an answer.
type Work func(ctx context.Context, progress func(text string)) Outcome

// Unclear is the error for a reply that does not answer the question, which is put again.
type Unclear struct{ Question *a2a.Message }

func (Unclear) Error() string { return "the reply does not answer the question" }

// ErrDamaged says that what a waiting task has stored can't be resumed.
var ErrDamaged = errors.New("its stored state is damaged")

// Options configures a server. The root package's A2AConfig says what the fields mean.
type Options struct {
	Versions    protocol.Versions
	Lease       time.Duration
	MaxRunning  int
	Budgets     budget.Set
	DirectReply func(context.Context, *a2a.Message) string // may be nil
	OnTask      func(Event)
	Log         *slog.Logger
}

// An Event is the root package's TaskEvent.
type Event struct {
	ID, ContextID, Owner, State, Text string
	Err                               error
	Duration                          time.Duration
	Usage                             any // the Outcome's
}

// A Server is the HTTP handler of an agent.
type Server struct{ methods *methods }

// New returns a server that holds a lease in store until [Server.Shutdown].
func New(ctx context.Context, agent Agent, store task.Store, opts Options) (*Server, error) {
	m := &methods{agent: agent, store: store, opts: opts}
	var err error
	m.runner, err = task.NewRunner(ctx, store, task.RunnerOptions[*a2a.Task]{Lease: opts.Lease, MaxRunning: opts.MaxRunning, Log: opts.Log, Fail: m.abandoned})
	if err != nil {
		return nil, err
	}
	return &Server{m}, nil
}

// Shutdown waits for running tasks until ctx ends, and then stops them. It leaves no
// goroutine or stream, and may be called again.
func (s *Server) Shutdown(ctx context.Context) error { return s.methods.runner.Shutdown(ctx) }

// run does the work, and makes a failure of a panic.
func (work Work) run(ctx context.Context, progress func(string)) (out Outcome) {
	defer func() {
		if v := recover(); v != nil {
			out = Failed("The agent failed. The server's log has the reason.", fmt.Errorf("panic: %v\n%s", v, debug.Stack()))
		}
	}()
	return work(ctx, progress)
}

// settled returns the change that gives t an outcome, and reports that once it is stored.
func (m *methods) settled(ctx context.Context, t *record, out Outcome) task.Change[*a2a.Task] {
	change := t.after(out).change(ctx)
	event := Event{ID: t.ID, ContextID: t.ContextID, Owner: t.Owner, State: change.Task.State, Text: parts.Text(out.Message), Err: out.Err, Usage: out.Usage}
	if out.Message == nil && out.Artifact != nil {
		event.Text = out.Artifact.Parts[0].Text()
	}
	change.Saved = func() {
		event.Duration = time.Since(t.Updated)
		m.report(event)
	}
	return change
}

// abandoned returns the change that fails a task which nobody will finish, even a damaged one.
func (m *methods) abandoned(stored *task.Stored, reason string) task.Change[*a2a.Task] {
	t, err := decode(stored)
	if err != nil {
		t = &record{*stored, recordData{Task: &a2a.Task{ID: a2a.TaskID(stored.ID), ContextID: stored.ContextID}}}
	}
	return m.settled(context.Background(), t, Failed(reason, nil))
}

func (m *methods) report(e Event) {
	defer func() {
		if v := recover(); v != nil {
			m.opts.Log.Error("panic in OnTask", "panic", v, "stack", string(debug.Stack()))
		}
	}()
	if e.Err != nil {
		m.opts.Log.Warn("task failed", "task", e.ID, "caller", e.Owner, "error", e.Err)
	}
	m.opts.OnTask(e)
}
