package server

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/task"
)

// A record is a stored task with its data decoded.
type record struct {
	task.Stored
	recordData
}

// recordData is the Data of a stored task.
type recordData struct {
	Version int             `json:"version"`
	Task    *a2a.Task       `json:"task"`
	Waiting json.RawMessage `json:"waiting,omitempty"` // the agent's state between a question and its answer
}

const taskVersion = 1

// encoded is a record's data as the runner takes it.
type encoded struct {
	recordData
	encoder *taskEncoder
}

func (e encoded) MarshalJSON() ([]byte, error) {
	pieces, err := e.encoder.encode(fmt.Sprintf(`{"version":%d,"task":`, e.Version), e.Task, "")
	if e.Waiting != nil {
		pieces = append(pieces, []byte(`,"waiting":`), e.Waiting)
	}
	return bytes.Join(append(pieces, []byte("}")), nil), err
}

// An Outcome is how a task ends, or what it waits for.
type Outcome struct {
	State    a2a.TaskState
	Message  *a2a.Message
	Artifact *a2a.Artifact
	Waiting  json.RawMessage // comes back to [Agent.Prepare] with the answer

	Usage any   // for the [Event]
	Err   error // for the log and the Event, never for the caller
}

// Failed returns the outcome of a task that has failed. The caller is told the reason, and not err.
func Failed(reason string, err error) Outcome {
	return Outcome{State: a2a.TaskStateFailed, Message: parts.AgentMessage(reason), Err: cmp.Or(err, errors.New(reason))}
}

func decode(stored *task.Stored) (*record, error) {
	t := &record{Stored: *stored}
	err := protocol.Current.Unmarshal(stored.Data, &t.recordData)
	t.Data = nil
	switch {
	case t.Version > taskVersion:
		return nil, fmt.Errorf("task %s has format version %d, and this program reads up to %d", t.ID, t.Version, taskVersion)
	case err != nil:
		return nil, fmt.Errorf("task %s is damaged: %w", t.ID, err)
	case t.Task == nil || t.State == task.Waiting && rawjson.IsNull(t.Waiting):
		return nil, fmt.Errorf("task %s is damaged: a part is missing", t.ID)
	}
	return t, nil
}

// started returns t as working on a message.
func (t *record) started(message *a2a.Message) *record {
	next := t.after(Outcome{State: a2a.TaskStateWorking})
	message.TaskID, message.ContextID = t.Task.ID, t.Task.ContextID
	next.Task.History = append(next.Task.History, message)
	return next
}

// after returns t with an outcome. The message of its old status joins the history.
func (t *record) after(out Outcome) *record {
	next := withStatus(t.Task, out.State, out.Message)
	next.History = slices.Clip(next.History)
	if old := t.Task.Status.Message; old != nil {
		next.History = append(next.History, old)
	}
	if out.Artifact != nil {
		next.Artifacts = []*a2a.Artifact{out.Artifact}
	}
	stored := task.Stored{
		ID: string(next.ID), Owner: t.Owner, ContextID: next.ContextID, State: parts.StateName(out.State),
		Updated: *next.Status.Timestamp, Revision: t.Revision,
	}
	return &record{stored, recordData{taskVersion, next, out.Waiting}}
}

// change returns the change that stores t.
func (t *record) change(ctx context.Context) task.Change[*a2a.Task] {
	return task.Change[*a2a.Task]{Task: t.Stored, Data: encoded{t.recordData, encoderFrom(ctx)}, View: t.Task}
}

// withStatus returns a copy of t with a new status. The message may be nil.
func withStatus(t *a2a.Task, state a2a.TaskState, message *a2a.Message) *a2a.Task {
	if message != nil {
		message.TaskID, message.ContextID = t.ID, t.ContextID
	}
	next := *t
	next.Status = a2a.TaskStatus{State: state, Message: message, Timestamp: new(time.Now().UTC().Truncate(time.Millisecond))}
	return &next
}
