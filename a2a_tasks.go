package toolmux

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

	"github.com/toolmux/toolmux/internal/a2a/remote"
)

// taskMethods is A2A's methods over a store. It takes the place of the SDK's own
// request handler, which can't be stopped, and cancels only within one process.
type taskMethods struct {
	*taskRunner
	prepare func(context.Context, *servedTask, *a2a.Message) (taskWork, error)
	direct  func(context.Context, *a2a.Message) string // may be nil
}

// An unclearReply holds the question to put again.
type unclearReply struct{ question *a2a.Message }

func (unclearReply) Error() string { return "the reply does not answer the question" }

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
func (m *taskMethods) find(ctx context.Context, id a2a.TaskID) (*servedTask, error) {
	if id == "" {
		return nil, invalidParams("the task's id is missing")
	}
	if !validID(string(id)) {
		return nil, a2a.ErrTaskNotFound
	}
	stored, err := m.store.LoadTask(ctx, string(id))
	if err != nil {
		return nil, m.storeFailure(ctx, err)
	}
	if stored == nil || stored.Owner != routeFrom(ctx).caller.Name {
		return nil, a2a.ErrTaskNotFound
	}
	t, err := decodeTask(stored)
	return t, m.storeFailure(ctx, err)
}

// storeFailure logs err, which may name paths and hosts, and returns what a caller may know.
func (m *taskMethods) storeFailure(ctx context.Context, err error) error {
	if err == nil || errors.Is(err, a2a.ErrServerError) {
		return err
	}
	if ctx.Err() == nil {
		m.log.Error("the task store failed", "error", err)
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

func (m *taskMethods) GetTask(ctx context.Context, req *a2a.GetTaskRequest) (*a2a.Task, error) {
	t, err := m.find(ctx, req.ID)
	if err != nil {
		return nil, err
	}
	return withHistory(m.watch(t).task, req.HistoryLength), nil
}

func (m *taskMethods) ListTasks(ctx context.Context, req *a2a.ListTasksRequest) (*a2a.ListTasksResponse, error) {
	size := cmp.Or(req.PageSize, defaultPage)
	q := TaskQuery{Owner: routeFrom(ctx).caller.Name, ContextID: req.ContextID, Since: *cmp.Or(req.StatusTimestampAfter, &time.Time{}), Limit: size + 1}
	if req.Status != a2a.TaskStateUnspecified {
		q.State = stateName(req.Status)
	}
	switch q.After = parsePageToken(req.PageToken); {
	case size < 1 || size > largestPage:
		return nil, invalidParams("pageSize must be from 1 to %d", largestPage)
	case req.HistoryLength != nil && *req.HistoryLength < 0:
		return nil, invalidParams("historyLength must not be negative")
	case req.PageToken != "" && q.After == nil:
		return nil, invalidParams("the pageToken is not from this server")
	case !validID(req.ContextID):
		return nil, errContextID
	}
	page, total, err := m.store.ListTasks(ctx, q)
	if err != nil {
		return nil, m.storeFailure(ctx, err)
	}
	list := &a2a.ListTasksResponse{Tasks: []*a2a.Task{}, TotalSize: total, PageSize: size}
	if len(page) > size {
		page, list.NextPageToken = page[:size], pageToken(page[size-1])
	}
	for _, stored := range page {
		t, err := decodeTask(stored)
		if err != nil {
			m.log.Warn("a task is left out of a list", "error", err)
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

func pageToken(last *StoredTask) string {
	return base64.RawURLEncoding.EncodeToString(fmt.Appendf(nil, "%d %s", last.Updated.UnixNano(), last.ID))
}

func parsePageToken(token string) *StoredTask {
	data, decodeErr := base64.RawURLEncoding.DecodeString(token)
	updated, id, _ := strings.Cut(string(data), " ")
	nanoseconds, err := strconv.ParseInt(updated, 10, 64)
	if decodeErr != nil || err != nil || !validID(id) {
		return nil
	}
	return &StoredTask{ID: id, Updated: time.Unix(0, nanoseconds)}
}

func (m *taskMethods) CancelTask(ctx context.Context, req *a2a.CancelTaskRequest) (*a2a.Task, error) {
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
		if task, err := m.settle(ctx, t, taskOutcome{state: a2a.TaskStateCanceled}); !errors.Is(err, ErrTaskChanged) {
			return task, m.storeFailure(ctx, err)
		}
	}
}

// screen checks a message, and returns the reply to it if it needs no task.
func (m *taskMethods) screen(ctx context.Context, req *a2a.SendMessageRequest) (*a2a.Message, error) {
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
	case m.direct == nil || message.TaskID != "":
		return nil, nil
	}
	text := m.direct(ctx, message)
	if text == "" {
		return nil, nil
	}
	reply := agentMessage(text)
	reply.ContextID = cmp.Or(message.ContextID, a2a.NewContextID())
	return reply, nil
}

// accept stores the task that a message starts or continues, and sets it going.
func (m *taskMethods) accept(ctx context.Context, message *a2a.Message) (*taskStep, error) {
	t, err := m.taskFor(ctx, message)
	if err != nil {
		return nil, err
	}
	work, err := m.prepare(ctx, t, message)
	if unclear, ok := errors.AsType[unclearReply](err); ok {
		task := *t.Task // the stored task still waits, unchanged
		task.Status = newStatus(&task, a2a.TaskStateInputRequired, unclear.question)
		return &taskStep{task: &task}, nil
	} else if err != nil {
		return nil, err
	}
	step, err := m.start(ctx, t, message, work)
	if errors.Is(err, ErrTaskChanged) {
		return nil, fmt.Errorf("%w: the task has been answered or cancelled already", a2a.ErrUnsupportedOperation)
	}
	return step, m.storeFailure(ctx, err)
}

// taskFor returns the waiting task that a message answers, or a new one.
func (m *taskMethods) taskFor(ctx context.Context, message *a2a.Message) (*servedTask, error) {
	if message.TaskID == "" {
		task := &a2a.Task{ID: a2a.NewTaskID(), ContextID: cmp.Or(message.ContextID, a2a.NewContextID())}
		return &servedTask{StoredTask{Owner: routeFrom(ctx).caller.Name}, taskData{Task: task}}, nil
	}
	t, err := m.find(ctx, message.TaskID)
	switch {
	case err != nil:
		return nil, err
	case message.ContextID != "" && message.ContextID != t.ContextID:
		return nil, invalidParams("the task belongs to another context")
	case t.State != stateWaiting:
		return nil, fmt.Errorf("%w: the task is %s, and takes no message; send one with its contextId alone", a2a.ErrUnsupportedOperation, t.State)
	case slices.ContainsFunc(t.Task.History, func(old *a2a.Message) bool {
		return old.ID == message.ID && remote.Text(old) == remote.Text(message)
	}):
		// A reply that is sent twice must not answer the next question too.
		return nil, invalidParams("the task has had this message already; a new one needs a new messageId")
	}
	return t, nil
}

func (m *taskMethods) SendMessage(ctx context.Context, req *a2a.SendMessageRequest) (a2a.SendMessageResult, error) {
	if reply, err := m.screen(ctx, req); err != nil {
		return nil, err
	} else if reply != nil {
		return reply, nil
	}
	step, err := m.accept(ctx, req.Message)
	for err == nil && !req.Config.ReturnImmediately && !remote.Settled(step.task.Status.State) {
		step, err = m.next(ctx, step)
	}
	if err != nil {
		return nil, err
	}
	return withHistory(step.task, req.Config.HistoryLength), nil
}

func (m *taskMethods) SendStreamingMessage(ctx context.Context, req *a2a.SendMessageRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		if reply, err := m.screen(ctx, req); err != nil {
			yield(nil, err)
			return
		} else if reply != nil {
			yield(reply, nil)
			return
		}
		switch step, err := m.accept(ctx, req.Message); {
		case err != nil:
			yield(nil, err)
		case !yield(withHistory(step.task, req.Config.HistoryLength), nil):
		case remote.Waiting(step.task.Status.State): // a client looks for the outcome in an update
			yield(&a2a.TaskStatusUpdateEvent{TaskID: step.task.ID, ContextID: step.task.ContextID, Status: step.task.Status}, nil)
		default:
			m.stream(ctx, step, yield)
		}
	}
}

func (m *taskMethods) SubscribeToTask(ctx context.Context, req *a2a.SubscribeToTaskRequest) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		switch t, err := m.find(ctx, req.ID); {
		case err != nil:
			yield(nil, err)
		case t.Task.Status.State.Terminal():
			yield(nil, fmt.Errorf("%w: the task has ended as %s", a2a.ErrUnsupportedOperation, t.State))
		default:
			if step := m.watch(t); yield(step.task, nil) {
				m.stream(ctx, step, yield)
			}
		}
	}
}

// stream yields the changes after step, until the task next ends or waits.
func (m *taskMethods) stream(ctx context.Context, step *taskStep, yield func(a2a.Event, error) bool) {
	for {
		next, err := m.next(ctx, step)
		if err != nil {
			yield(nil, err)
			return
		}
		for _, event := range a2aevent.Recover(step.task, next.task) {
			if artifact, ok := event.(*a2a.TaskArtifactUpdateEvent); ok {
				artifact.LastChunk = true
			}
			if !yield(event, nil) {
				return
			}
		}
		if step = next; remote.Settled(step.task.Status.State) {
			return
		}
	}
}

// next waits for the step after this one: from its run, if that is in this process,
// and otherwise from the store.
func (m *taskMethods) next(ctx context.Context, step *taskStep) (*taskStep, error) {
	if step.moved != nil {
		select {
		case <-step.moved:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		if step.next != nil {
			return step.next, nil
		}
	}
	for {
		t, err := m.find(ctx, step.task.ID)
		if err != nil {
			return nil, err
		}
		if t.Revision != step.revision {
			return m.watch(t), nil
		}
		select {
		case <-time.After(taskPoll):
		case <-m.closing:
			return nil, errShuttingDown
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (*taskMethods) GetTaskPushConfig(context.Context, *a2a.GetTaskPushConfigRequest) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*taskMethods) ListTaskPushConfigs(context.Context, *a2a.ListTaskPushConfigRequest) (*a2a.ListTaskPushConfigResponse, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*taskMethods) CreateTaskPushConfig(context.Context, *a2a.PushConfig) (*a2a.PushConfig, error) {
	return nil, a2a.ErrPushNotificationNotSupported
}

func (*taskMethods) DeleteTaskPushConfig(context.Context, *a2a.DeleteTaskPushConfigRequest) error {
	return a2a.ErrPushNotificationNotSupported
}

func (*taskMethods) GetExtendedAgentCard(context.Context, *a2a.GetExtendedAgentCardRequest) (*a2a.AgentCard, error) {
	return nil, fmt.Errorf("%w: this agent has no extended card", a2a.ErrUnsupportedOperation)
}
