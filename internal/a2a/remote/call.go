package remote

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A call is one task that is handed to an agent.
type call struct {
	*Agent
	link    *link
	asker   *ask.Client
	origin  string // tells this call's questions from those of others in the same outer call
	reports int
	hide    *strings.Replacer // of the caller's values; nil if there are none
}

// A question is a remote task that waits for an answer. A paused call stores it.
type question struct {
	TaskID    a2a.TaskID  `json:"taskId"`
	ContextID string      `json:"contextId"`
	Request   ask.Request `json:"request"`
}

const questionKey = "agent"

// Call hands a task to one of the agent's skills, and returns MCP's result object. A
// task that fails gives an error, and also a result if it has artifacts.
func (a *Agent) Call(ctx context.Context, client *ask.Client, values *percaller.Values, skill, task string) (rawjson.Object, error) {
	if a.closed.Load() {
		return nil, a.failure(errors.New("it has been closed"))
	}
	defer func() {
		if a.closed.Load() {
			a.transport.CloseIdleConnections()
		}
	}()
	c := &call{Agent: a, link: a.link.Load(), asker: client, origin: fmt.Sprintf("agent %q %q %x", a.name, skill, sha256.Sum256([]byte(task)))}
	if err := c.actAs(values); err != nil {
		return nil, err
	}
	message, err := c.opening(ctx, skill, task)
	for err == nil {
		var task *a2a.Task
		task, err = c.send(ctx, message)
		if err != nil {
			break
		}
		if !parts.Waiting(task.Status.State) {
			return c.outcome(task)
		}
		message, err = c.answer(ctx, &question{task.ID, task.ContextID, parts.RequestIn(task.Status)})
	}
	return nil, err
}

// opening returns the task as a message or, if an earlier run of this call stopped at
// a question, the answer that the client has come back with.
func (c *call) opening(ctx context.Context, skill, task string) (*a2a.Message, error) {
	var q question
	responses, state := c.asker.Journal.Responses(c.origin)
	if json.Unmarshal(state, &q) == nil { // responses that a client sends unasked have no state, and so choose no task
		answer, err := q.Request.Check(responses.Get(questionKey))
		return c.reply(ctx, &q, answer, err)
	}
	message := a2a.NewMessage(a2a.MessageRoleUser, a2a.NewTextPart(task))
	message.SetMeta(parts.MetaSkill, skill)
	return message, nil
}

// answer puts a question to the client, and returns the message that answers it.
func (c *call) answer(ctx context.Context, q *question) (*a2a.Message, error) {
	if c.asker.Kind() != ask.Waits { // Ask would pause too, but the next run would then start a second task
		state, _ := json.Marshal(q) // its schema has been parsed
		return nil, c.asker.Pause(ask.Elicitation(questionKey, q.Request), c.origin, state)
	}
	answer, err := c.asker.Ask(ctx, q.Request)
	return c.reply(ctx, q, answer, err)
}

// reply returns the message that answers q. Without an answer it cancels the task.
func (c *call) reply(ctx context.Context, q *question, answer ask.Answer, err error) (*a2a.Message, error) {
	if err == nil && answer.Action == ask.Cancel {
		err = errors.New("its question was dismissed")
	}
	if err != nil {
		c.link.Cancel(ctx, q.TaskID)
		return nil, fmt.Errorf("agent %q: the task is cancelled: %w", c.name, err)
	}
	message := parts.AnswerMessage(q.Request, answer)
	message.TaskID, message.ContextID = q.TaskID, q.ContextID
	return message, nil
}

func (c *call) send(ctx context.Context, message *a2a.Message) (*a2a.Task, error) {
	task, err := c.link.Send(ctx, message, cmp.Or(c.config.CallTimeout, defaultCallTimeout), func(text string) {
		c.reports++
		if c.asker.Progress != nil {
			c.asker.Progress(rawjson.Object{{Name: "progress", Value: fmt.Append(nil, c.reports)}, {Name: "message", Value: rawjson.Quote(text)}})
		}
	})
	switch {
	case err == nil:
		return task, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	c.OnFailure()
	if at := c.link.url; len(c.config.Headers) > 0 && !httpx.SameOrigin(c.cardURL, at) {
		err = fmt.Errorf("%w; its card points at %s://%s, which is not sent the headers that are set for the card's own host", err, at.Scheme, at.Host)
	}
	return nil, c.failure(err)
}

// outcome returns the result of a task that has ended.
func (c *call) outcome(task *a2a.Task) (rawjson.Object, error) {
	if task.Status.State == a2a.TaskStateCompleted {
		blocks, structured := parts.Output(task)
		return wire.ResultOf(blocks...).With("structuredContent", structured), nil
	}
	reason := "the task ended as " + parts.StateName(task.Status.State)
	if text := parts.Text(task.Status.Message); text != "" {
		reason += ": " + text
	}
	err := c.failure(errors.New(reason))
	if len(task.Artifacts) == 0 {
		return nil, err
	}
	task.Status.Message = nil // the reason has it
	blocks, _ := parts.Output(task)
	return wire.ResultOf(slices.Insert(blocks, 0, wire.Content{Text: err.Error()})...).With("isError", json.RawMessage("true")), err
}
