package server

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aevent"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/task"
)

// methods is A2A's methods over a store. It takes the place of the SDK's own request
// handler, which can't be stopped, and cancels only within one process.
type methods struct {
	agent  Agent
	store  task.Store
	runner *task.Runner[*a2a.Task]
	opts   Options
}

type step = task.Step[*a2a.Task]

const (
	maxIDLength              = 256
	defaultPage, largestPage = 50, 100
)

// validID reports whether every store can hold id.
func validID(id string) bool {
	return len(id) <= maxIDLength && utf8.ValidString(id) && !strings.ContainsFunc(id, unicode.IsControl)
}

func invalidParams(format string, args ...any) error {
	return fmt.Errorf("%w: %s", a2a.ErrInvalidParams, fmt.Sprintf(format, args...))
}

// find returns a task of the caller of ctx. Another's looks as if it were not there.
func (m *methods) find(ctx context.Context, id a2a.TaskID) (*record, error) {
	if id == "" {
		return nil, invalidParams("the task's id is missing")
	}
	if !validID(string(id)) {
		return nil, a2a.ErrTaskNotFound
	}
	limited, cancel := context.WithTimeout(ctx, task.StoreTimeout)
	defer cancel()
	stored, err := m.store.LoadTask(limited, string(id))
	if err != nil {
		return nil, m.storeFailure(ctx, err)
	}
	if stored == nil || stored.Owner != m.agent.Caller(ctx) {
		return nil, a2a.ErrTaskNotFound
	}
	if err := makeRoom(ctx, stored); err != nil {
		return nil, err
	}
	t, err := decode(stored)
	return t, m.storeFailure(ctx, err)
}

// storeFailure logs err, which may name paths and hosts, and returns what a caller may know.
func (m *methods) storeFailure(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if refusal, ok := errors.AsType[task.Refusal](err); ok {
		return fmt.Errorf("%w: %w", a2a.ErrServerError, refusal)
	}
	if ctx.Err() == nil {
		m.opts.Log.Error("the task store failed", "error", err)
	}
	return fmt.Errorf("%w: the task store failed", a2a.ErrInternalError)
}

// withHistory returns task with no more than the last n messages, or all for nil.
func withHistory(task *a2a.Task, n *int) *a2a.Task {
	short := *task
	if n != nil {
		short.History = short.History[len(short.History)-min(max(*n, 0), len(short.History)):]
	}
	return &short
}

func (m *methods) GetTask(ctx context.Context, req *a2a.GetTaskRequest) (*a2a.Task, error) {
	t, err := m.find(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	return withHistory(m.watch(t).View, req.HistoryLength), nil
}

func (m *methods) ListTasks(ctx context.Context, req *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	size := cmp.Or(req.PageSize, defaultPage)
	q := task.Query{Owner: m.agent.Caller(ctx), ContextID: req.ContextID, Since: *cmp.Or(req.StatusTimestampAfter, &time.Time{}), Limit: size + 1}
	if req.Status != a2a.TaskStateUnspecified {
		q.State = parts.StateName(req.Status)
	}
	q.After = parsePageToken(req.PageToken)
	switch {
	case size < 1 || size > largestPage:
		return nil, invalidParams("pageSize must be from 1 to %d", largestPage)
	case req.HistoryLength != nil && *req.HistoryLength < 0:
		return nil, invalidParams("historyLength must not be negative")
	case req.PageToken != "" && q.After == nil:
		return nil, invalidParams("the pageToken is not from this server")
	case !validID(req.ContextID):
		return nil, errContextID
	}
	limited, cancel := context.WithTimeout(ctx, task.StoreTimeout)
	defer cancel()
	page, total, err := m.store.ListTasks(limited, q)
	if err != nil {
		return nil, m.storeFailure(ctx, err)
	}
	list := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, TotalSize: total, PageSize: size}
	if len(page) > size {
		page, list.NextPageToken = page[:size], pageToken(page[size-1])
	}
	if err := makeRoom(ctx, page...); err != nil {
		return nil, err
	}
	for _, stored := range page {
		t, err := decode(stored)
		if err != nil {
			m.opts.Log.Warn("a task is left out of a list", "error", err)
			continue
		}
		if !req.IncludeArtifacts {
			t.Task.Artifacts = nil
		}
		list.Tasks = append(list.Tasks, withHistory(t.Task, req.HistoryLength))
	}
	return list, nil
}

var errContextID = invalidParams("a contextId has at most %d bytes, and no control characters", maxIDLength)

func pageToken(last *task.Stored) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", last.Updated.UnixNano(), last.ID))
}

func parsePageToken(token string) *task.Stored {
	data, decodeErr := base64.RawURLEncoding.DecodeString(token)
	updated, id, _ := strings.Cut(string(data), " ")
	nanoseconds, err := strconv.ParseInt(updated, 10, 64)
	if decodeErr != nil || err != nil || !validID(id) {
		return nil
	}
	return &task.Stored{ID: id, Updated: time.Unix(0, nanoseconds)}
}

func (m *methods) CancelTask(ctx context.Context, req *a2a.CancelTaskRequest) (*a2a.Task, error) {
	for {
		t, err := m.find(ctx, req.ID)
		switch {
		case err != nil:
			return nil, err
		case t.Task.Status.State == a2a.TaskStateCanceled:
			return t.Task, nil
		case t.Task.Status.State.Terminal():
			return nil, fmt.Errorf("%w: it has ended as %s", a2a.ErrTaskNotCancelable, t.State)
		}
		canceled := m.settled(ctx, t, Outcome{State: a2a.TaskStateCanceled})
		switch err := m.runner.Settle(ctx, canceled); {
		case err == nil:
			return canceled.View, nil
		case !errors.Is(err, task.ErrChanged):
			return nil, m.storeFailure(ctx, err)
		}
	}
}

// screen checks a message, and returns the reply to it if it needs no task.
func (m *methods) screen(ctx context.Context, req *a2a.SendMessageRequest) (*a2a.Message, error) {
	req.Config = cmp.Or(req.Config, &a2a.SendMessageConfig{})
	message := req.Message
	switch {
	case message == nil || message.ID == "":
		return nil, invalidParams("a message with a messageId is required")
	case message.Role != a2a.MessageRoleUser:
		return nil, invalidParams("the message's role must be %s", a2a.MessageRoleUser)
	case len(message.Parts) == 0 || slices.Contains(message.Parts, nil):
		return nil, invalidParams("the message needs parts, none of them null")
	case !validID(message.ContextID):
		return nil, errContextID
	case req.Config.PushConfig != nil:
		return nil, a2a.ErrPushNotificationNotSupported
	case m.opts.DirectReply == nil || message.TaskID != "":
		return nil, nil
	}
	text := m.opts.DirectReply(ctx, message)
	if text == "" {
		return nil, nil
	}
	reply := parts.AgentMessage(text)
	reply.ContextID = cmp.Or(message.ContextID, a2a.NewContextID())
	return reply, nil
}

// accept stores the task that a message starts or continues, and sets it going.
func (m *methods) accept(ctx context.Context, message *a2a.Message) (*step, error) {
	t, err := m.taskFor(ctx, message)
	if err != nil {
		return nil, err
	}
	work, err := m.agent.Prepare(ctx, t.Task.ContextID, message, t.Waiting)
	if unclear, ok := errors.AsType[Unclear](err); ok { // the stored task still waits, unchanged
		return &step{View: withStatus(t.Task, a2a.TaskStateInputRequired, unclear.Question)}, nil
	}
	if errors.Is(err, ErrDamaged) {
		return nil, m.storeFailure(ctx, fmt.Errorf("task %s: %w", t.ID, err))
	}
	if err != nil {
		return nil, err
	}
	t = t.started(message)
	request := m.opts.Budgets.Outlast(t.Owner, usageOf(ctx).requestSize)
	first, err := m.runner.Start(ctx, t.change(ctx), func(ctx context.Context, progress func(*a2a.Task)) task.Change[*a2a.Task] {
		defer request.Release()
		report := func(text string) { progress(withStatus(t.Task, a2a.TaskStateWorking, parts.AgentMessage(text))) }
		return m.settled(ctx, t, work.run(ctx, report))
	})
	if err != nil {
		request.Release()
	}
	if errors.Is(err, task.ErrChanged) {
		return nil, fmt.Errorf("%w: the task has been answered or cancelled already", a2a.ErrUnsupportedOperation)
	}
	return first, m.storeFailure(ctx, err)
}

// taskFor returns the waiting task that a message answers, or a new one.
func (m *methods) taskFor(ctx context.Context, message *a2a.Message) (*record, error) {
	if message.TaskID == "" {
		fresh := &a2a.Task{ID: a2a.NewTaskID(), ContextID: cmp.Or(message.ContextID, a2a.NewContextID())}
		return &record{task.Stored{Owner: m.agent.Caller(ctx)}, recordData{Task: fresh}}, nil
	}
	t, err := m.find(ctx, message.TaskID)
	switch {
	case err != nil:
		return nil, err
	case message.ContextID != "" && message.ContextID != t.ContextID:
		return nil, invalidParams("the task belongs to another context")
	case t.State != task.Waiting:
		return nil, fmt.Errorf("%w: the task is %s, and takes no message; send one with its contextId alone", a2a.ErrUnsupportedOperation, t.State)
	case slices.ContainsFunc(t.Task.History, func(old *a2a.Message) bool {
		return old.ID == message.ID && parts.Text(old) == parts.Text(message)
	}):
		// A reply that is sent twice must not answer the next question too.
		return nil, invalidParams("the task has had this message already; a new one needs a new messageId")
	}
	return t, nil
}

func (m *methods) SendMessage(ctx context.Context, req *a2a.SendMessageRequest) (*a2a.StreamResponse, error) {
	if reply, err := m.screen(ctx, req); err != nil {
		return nil, err
	} else if reply != nil {
		return &a2a.StreamResponse{Event: reply}, nil
	}
	at, err := m.accept(ctx, req.Message)
	for err == nil && !req.Config.ReturnImmediately && !parts.Settled(at.View.Status.State) {
		at, err = m.next(ctx, at)
	}
	if err != nil {
		return nil, err
	}
	return &a2a.StreamResponse{Event: withHistory(at.View, req.Config.HistoryLength)}, nil
}

func (m *methods) SendStreamingMessage(ctx context.Context, req *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if reply, err := m.screen(ctx, req); err != nil {
			yield(nil, err)
			return
		} else if reply != nil {
			yield(reply, nil)
			return
		}
		switch at, err := m.accept(ctx, req.Message); {
		case err != nil:
			yield(nil, err)
		case !yield(withHistory(at.View, req.Config.HistoryLength), nil):
		case parts.Waiting(at.View.Status.State): // a client looks for the outcome in an update
			yield(&a2a.TaskStatusUpdateEvent{TaskID: at.View.ID, ContextID: at.View.ContextID, Status: at.View.Status}, nil)
		default:
			m.stream(ctx, at, yield)
		}
	}
}

func (m *methods) SubscribeToTask(ctx context.Context, req *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		switch t, err := m.find(ctx, req.ID); {
		case err != nil:
			yield(nil, err)
		case t.Task.Status.State.Terminal():
			yield(nil, fmt.Errorf("%w: the task has ended as %s", a2a.ErrUnsupportedOperation, t.State))
		default:
			if at := m.watch(t); yield(at.View, nil) {
				m.stream(ctx, at, yield)
			}
		}
	}
}

// stream yields the changes after a step, until the task next ends or waits.
func (m *methods) stream(ctx context.Context, at *step, yield func(a2a.Event, error) bool) {
	for {
		next, err := m.next(ctx, at)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, event := range a2aevent.Recover(at.View, next.View) {
			if artifact, ok := event.(*a2a.TaskArtifactUpdateEvent); ok {
				artifact.LastChunk = true
			}
			if !yield(event, nil) {
				return
			}
		}
		at = next
		if parts.Settled(at.View.Status.State) {
			return
		}
	}
}

// next waits for the step after this one.
func (m *methods) next(ctx context.Context, from *step) (*step, error) {
	next, err := m.runner.Next(ctx, from, func() (*step, error) {
		t, err := m.find(ctx, from.View.ID)
		if err != nil {
			return nil, err
		}
		return m.watch(t), nil
	})
	if refusal, ok := errors.AsType[task.Refusal](err); ok {
		return nil, m.storeFailure(ctx, refusal)
	}
	return next, err
}

func (m *methods) watch(t *record) *step { return m.runner.Watch(&t.Stored, t.Task) }
