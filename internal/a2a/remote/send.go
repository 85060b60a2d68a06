package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	// grace bounds each of the two steps of giving up on a task: learning its id, and cancelling it.
	grace = 2 * time.Second

	firstPoll, slowestPoll = 25 * time.Millisecond, 2 * time.Second
	// pollFailures in a row, about six seconds of them, mean that the agent is gone.
	pollFailures = 8
)

// Send sends m, once, and returns its task when that is settled. A bare message
// in reply counts as a completed task. Where Send gives up, as it does when ctx
// ends or the task shows no change for the length of silence, it cancels the task.
func (a *link) Send(ctx context.Context, m *a2a.Message, silence time.Duration, progress func(text string)) (*a2a.Task, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timer := time.AfterFunc(silence, func() { cancel(fmt.Errorf("the task showed no change for %v (callTimeout)", silence)) })
	defer timer.Stop()
	x := &exchange{link: a, artifacts: map[a2a.ArtifactID]*a2a.Artifact{}, task: &a2a.Task{ID: m.TaskID, ContextID: m.ContextID}, changed: func(text string) {
		timer.Reset(silence)
		if text != "" && ctx.Err() == nil {
			progress(text)
		}
	}}
	err := x.send(ctx, m)
	switch {
	case parts.Settled(x.task.Status.State) && ctx.Err() == nil:
		return x.task, nil
	case x.task.ID == "" && err == nil:
		err = errors.New("the agent answered with neither a task nor a message")
	case x.task.ID != "":
		undelivered := x.task.Status.State == a2a.TaskStateUnspecified && err != nil
		// A question that is open after a failed reply is most likely the same one.
		if pollErr := x.poll(ctx); pollErr != nil || !undelivered || !parts.Waiting(x.task.Status.State) {
			err = pollErr
		}
	}
	if err == nil {
		return x.task, nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if x.task.ID != "" && !x.task.Status.State.Terminal() {
		a.Cancel(ctx, x.task.ID)
	}
	return nil, err
}

// Cancel asks the agent to stop a task, even if ctx has ended.
func (a *link) Cancel(ctx context.Context, id a2a.TaskID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), grace)
	defer cancel()
	_, _ = a.cancelTask(ctx, id)
}

// An exchange is one message and what is known of its task.
type exchange struct {
	*link
	task    *a2a.Task
	changed func(text string)

	artifacts map[a2a.ArtifactID]*a2a.Artifact // those of task
}

// send sends m and reads the reply, which is a stream if the card allows.
func (x *exchange) send(ctx context.Context, m *a2a.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// The request outlives ctx for a moment if the task's id has yet to arrive.
	// Otherwise a task might run with nobody able to cancel it.
	var known atomic.Bool
	known.Store(m.TaskID != "")
	sendCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if !known.Load() {
			wait.AtMost(sendCtx, grace, nil)
		}
		cancel()
	})()
	// A reply that returned at once might still show the question that it answers.
	config := &a2a.SendMessageConfig{ReturnImmediately: m.TaskID == ""}
	stale := m.TaskID != "" && x.Card.Capabilities.Streaming
	for event, err := range x.sendMessage(sendCtx, m, config) {
		if err != nil {
			return err
		}
		if t, ok := event.(*a2a.Task); ok && stale && parts.Waiting(t.Status.State) { // a stream may start with the question that m answers
			t.Status = a2a.TaskStatus{State: a2a.TaskStateWorking}
		}
		stale = false
		x.apply(event)
		known.Store(true)
		if parts.Settled(x.task.Status.State) || ctx.Err() != nil {
			break
		}
	}
	return nil
}

// apply brings the task up to date, in place: the SDK's way copies an artifact for each chunk.
func (x *exchange) apply(event a2a.Event) {
	t, text := x.task, ""
	if info := event.TaskInfo(); t.ID == "" {
		t.ID, t.ContextID = info.TaskID, info.ContextID
	}
	switch e := event.(type) {
	case *a2a.Message:
		t.Status = a2a.TaskStatus{State: a2a.TaskStateCompleted, Message: e}
	case *a2a.Task:
		t.Status, t.History, text = e.Status, e.History, parts.Text(e.Status.Message)
		t.Artifacts = slices.DeleteFunc(e.Artifacts, func(a *a2a.Artifact) bool { return a == nil })
		clear(x.artifacts)
		for _, artifact := range t.Artifacts {
			x.artifacts[artifact.ID] = cmp.Or(x.artifacts[artifact.ID], artifact)
		}
	case *a2a.TaskStatusUpdateEvent:
		t.Status, text = e.Status, parts.Text(e.Status.Message)
	case *a2a.TaskArtifactUpdateEvent:
		if e.Artifact == nil {
			return
		}
		switch known := x.artifacts[e.Artifact.ID]; {
		case known == nil:
			t.Artifacts, x.artifacts[e.Artifact.ID] = append(t.Artifacts, e.Artifact), e.Artifact
		case e.Append:
			known.Parts = append(known.Parts, e.Artifact.Parts...)
		default:
			*known = *e.Artifact
		}
	}
	if parts.Settled(t.Status.State) {
		text = ""
	}
	x.changed(text)
}

// poll reads the task until it is settled. It also takes over from a broken stream.
func (x *exchange) poll(ctx context.Context) error {
	seen, failures := mark(x.task), 0
	var asked time.Duration // how long the agent has asked us to wait
	for delay := firstPoll; ; delay = min(2*delay, slowestPoll) {
		if !wait.AtMost(ctx, max(delay, asked), nil) {
			return ctx.Err()
		}
		t, err := x.getTask(ctx, x.task.ID)
		asked = 0
		if refusal, ok := errors.AsType[*statusError](err); ok && refusal.busy {
			asked = refusal.retryAfter // the task goes on meanwhile, and callTimeout bounds the wait
			continue
		}
		if err != nil {
			failures++
			if failures == pollFailures || isGone(err) || errors.Is(err, httpx.ErrTooLarge) {
				return err
			}
			continue
		}
		failures = 0
		if mark(t) != seen || parts.Settled(t.Status.State) {
			seen = mark(t)
			x.apply(t)
		}
		if parts.Settled(t.Status.State) {
			return nil
		}
	}
}

// mark returns a value that differs when a task has moved on.
func mark(t *a2a.Task) string {
	count := 0
	for _, a := range t.Artifacts {
		if a != nil {
			count += len(a.Parts)
		}
	}
	return fmt.Sprint(t.Status.State, t.Status.Timestamp, count, parts.Text(t.Status.Message))
}
