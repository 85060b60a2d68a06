package toolmux

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A servedTask is a stored task with its data decoded.
type servedTask struct {
	StoredTask
	taskData
}

// taskData is the Data of a [StoredTask].
type taskData struct {
	Version int        `json:"version"`
	Task    *a2a.Task  `json:"task"`
	Waiting *loopState `json:"waiting,omitempty"`
}

const taskVersion = 1

// A taskOutcome is how a task ends, or what it waits for.
type taskOutcome struct {
	state    a2a.TaskState
	message  *a2a.Message
	artifact *a2a.Artifact
	waiting  *loopState

	usage Usage
	err   error // for the log, never for the caller
}

func failedTask(reason string, err error) taskOutcome {
	return taskOutcome{state: a2a.TaskStateFailed, message: agentMessage(reason), err: cmp.Or(err, errors.New(reason))}
}

func agentMessage(text string) *a2a.Message {
	return a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(text))
}

func decodeTask(stored *StoredTask) (*servedTask, error) {
	t := &servedTask{StoredTask: *stored}
	err := json.Unmarshal(stored.Data, &t.taskData)
	switch t.Data = nil; {
	case t.Version > taskVersion:
		return nil, fmt.Errorf("task %s has format version %d, and this program reads up to %d", t.ID, t.Version, taskVersion)
	case err != nil:
		return nil, fmt.Errorf("task %s is damaged: %w", t.ID, err)
	case t.Task == nil || t.State == stateWaiting && !t.Waiting.whole():
		return nil, fmt.Errorf("task %s is damaged: a part is missing", t.ID)
	}
	return t, nil
}

// started returns t as working on a message.
func (t *servedTask) started(message *a2a.Message, runner string) *servedTask {
	next := t.settled(taskOutcome{state: a2a.TaskStateWorking})
	message.TaskID, message.ContextID = t.Task.ID, t.Task.ContextID
	next.Task.History, next.Runner = append(next.Task.History, message), runner
	return next
}

// settled returns t with an outcome. The message of its old status joins the history.
func (t *servedTask) settled(out taskOutcome) *servedTask {
	task := *t.Task
	if task.History = slices.Clip(task.History); task.Status.Message != nil {
		task.History = append(task.History, task.Status.Message)
	}
	if out.artifact != nil {
		task.Artifacts = []*a2a.Artifact{out.artifact}
	}
	task.Status = newStatus(&task, out.state, out.message)
	return &servedTask{
		StoredTask{ID: string(task.ID), Owner: t.Owner, ContextID: task.ContextID, State: stateName(out.state), Updated: *task.Status.Timestamp, Revision: t.Revision},
		taskData{taskVersion, &task, out.waiting},
	}
}

func newStatus(task *a2a.Task, state a2a.TaskState, message *a2a.Message) a2a.TaskStatus {
	if message != nil {
		message.TaskID, message.ContextID = task.ID, task.ContextID
	}
	return a2a.TaskStatus{State: state, Message: message, Timestamp: new(time.Now().UTC().Truncate(time.Millisecond))}
}
