package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/remote"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

type agentArgs struct {
	Task string `json:"task" jsonschema:"What the agent is to do, with all that it needs to know"`
}

// tool returns the tool that hands a task to one of the agent's skills.
func (a *remoteAgent) tool(info ToolInfo) Tool {
	tool, _ := nativeTool(info, func(ctx context.Context, in agentArgs) (*Result, error) { // the types have schemas
		if strings.TrimSpace(in.Task) == "" {
			return nil, errors.New("invalid arguments: the task is empty")
		}
		if a.source.life.Err() != nil {
			return nil, a.failure(errors.New("it has been closed"))
		}
		defer func() {
			if a.source.life.Err() != nil {
				a.source.transport.CloseIdleConnections()
			}
		}()
		link, _ := a.current()
		call := &agentCall{remoteAgent: a, remote: link, origin: fmt.Sprintf("agent %q %q %x", a.name, info.OriginalName, sha256.Sum256([]byte(in.Task)))}
		message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(in.Task))
		message.SetMeta(metaSkill, info.OriginalName)
		return call.run(ctx, message)
	})
	return tool
}

// An agentCall is one run of an agent's tool.
type agentCall struct {
	*remoteAgent
	remote  *remote.Agent
	origin  string // tells this call's questions from those of others in the same outer call
	reports float64
}

// A remoteQuestion is a remote task that waits. It is the OriginState of a pause.
type remoteQuestion struct {
	TaskID    a2a.TaskID `json:"taskId"`
	ContextID string     `json:"contextId"`
	Request   Request    `json:"request"`
}

const remoteQuestionKey = "agent"

// run sends message, or else the answer that the caller has come back with, and
// then an answer to each further question.
func (c *agentCall) run(ctx context.Context, message *a2a.Message) (*Result, error) {
	rt := routeFrom(ctx)
	if q, reply := c.resumed(rt.replay); q != nil {
		answer, err := checkAnswer(q.Request, reply)
		if message, err = c.reply(ctx, q, answer, err); err != nil {
			return nil, err
		}
	}
	for {
		task, err := c.send(ctx, message)
		if err != nil {
			return nil, err
		}
		if !remote.Waiting(task.Status.State) {
			return c.outcome(task)
		}
		q := &remoteQuestion{task.ID, task.ContextID, requestIn(task.Status)}
		if rt.ask == nil { // Ask would pause too, but the next run would then start a second task
			state, _ := json.Marshal(q) // its schema has been parsed
			request := rawjson.Object{{Name: "method", Value: rawjson.Quote(methodElicit)}, {Name: "params", Value: q.Request.params()}}
			return nil, rt.replay.pause(pauseState{Requests: rawjson.Object{{Name: remoteQuestionKey, Value: request.JSON()}}, Origin: c.origin, OriginState: state})
		}
		answer, err := Ask(ctx, q.Request)
		if message, err = c.reply(ctx, q, answer, err); err != nil {
			return nil, err
		}
	}
}

// resumed returns the question that an earlier run of this call stopped at, if
// any, and the reply to it.
func (c *agentCall) resumed(r *replay) (*remoteQuestion, json.RawMessage) {
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	own := r.origin == c.origin // what a client sends unasked must not choose the task
	r.mu.Unlock()
	if !own {
		return nil, nil
	}
	responses, state := r.take(c.origin)
	var q remoteQuestion
	if json.Unmarshal(state, &q) != nil {
		return nil, nil
	}
	return &q, responses.Get(remoteQuestionKey)
}

// reply returns the message that answers q. Without an answer it cancels the task.
func (c *agentCall) reply(ctx context.Context, q *remoteQuestion, answer Answer, err error) (*a2a.Message, error) {
	if err == nil && answer.Action == Cancel {
		err = errors.New("its question was dismissed")
	}
	if err != nil {
		c.remote.Cancel(ctx, q.TaskID)
		return nil, fmt.Errorf("agent %q: the task is cancelled: %w", c.name, err)
	}
	message := answerMessage(q.Request, answer)
	message.TaskID, message.ContextID = q.TaskID, q.ContextID
	return message, nil
}

func (c *agentCall) send(ctx context.Context, message *a2a.Message) (*a2a.Task, error) {
	task, err := c.remote.Send(ctx, message, cmp.Or(c.config.CallTimeout, agentCallTimeout), func(text string) {
		c.reports++
		ReportProgress(ctx, Progress{Progress: c.reports, Message: text})
	})
	switch {
	case err == nil:
		return task, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	select {
	case c.recheck <- struct{}{}:
	default:
	}
	if at, _ := url.Parse(c.remote.Card.SupportedInterfaces[0].URL); len(c.config.Headers) > 0 && !httpx.SameOrigin(c.cardURL, at) {
		err = fmt.Errorf("%w; its card points at %s://%s, which is not sent the headers that are set for the card's own host", err, at.Scheme, at.Host)
	}
	return nil, c.failure(err)
}

// outcome returns the result of a task that has ended.
func (c *agentCall) outcome(task *a2a.Task) (*Result, error) {
	if task.Status.State == a2a.TaskStateCompleted {
		return taskResult(task), nil
	}
	reason := "the task ended as " + stateName(task.Status.State)
	if text := remote.Text(task.Status.Message); text != "" {
		reason += ": " + text
	}
	failed := ErrorResult(c.failure(errors.New(reason)))
	if task.Status.Message = nil; len(task.Artifacts) > 0 {
		blocks := NewResult(append(failed.Content(), taskResult(task).Content()...)...)
		failed.fields = failed.fields.With("content", blocks.fields.Get("content"))
	}
	return failed, nil
}
