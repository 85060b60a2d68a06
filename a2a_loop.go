package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"
)

// A taskLoop does the work of tasks with a [Client].
//
// A task starts from the conversation of its context, works on a copy, and adds its
// own turns when the model has finished. So tasks of one context can run and wait
// side by side, and all that a waiting one needs is in its own record.
type taskLoop struct {
	client Client
	store  TaskStore
}

// loopState is what a task keeps between a question and its answer.
type loopState struct {
	Conversation *Conversation `json:"conversation"`
	Inherited    int           `json:"inherited"` // how many of its messages are from earlier tasks
	Skill        string        `json:"skill,omitempty"`
}

// whole reports whether a stored state, which may be nil, can be resumed.
func (s *loopState) whole() bool {
	return s != nil && s.Conversation != nil && s.Conversation.Pending() != nil && s.Inherited >= 0 && s.Inherited < len(s.Conversation.Messages)
}

func newTaskLoop(tk *Toolkit, config *A2AConfig) (*taskLoop, error) {
	c := *cmp.Or(config.Client, &Client{})
	c.Toolkit, c.Store = cmp.Or(c.Toolkit, tk), nil
	c.System, c.MaxTurns, c.Search = cmp.Or(c.System, config.System), cmp.Or(c.MaxTurns, config.MaxTurns), c.Search || config.Search
	if c.Model == nil {
		llm := c.Toolkit.configured().config.LLM
		if llm == nil {
			return nil, errors.New(`an agent needs a model: add an "llm" section to the config, or set A2AConfig.Client with a Model`)
		}
		if _, err := NewModel(*llm); err != nil { // each run makes its own, and so follows a reload
			return nil, err
		}
	}
	return &taskLoop{client: c}, nil
}

// skills returns those that the caller of ctx may use.
func (l *taskLoop) skills(ctx context.Context) []Skill {
	tk := l.client.Toolkit
	skills := tk.configured().skills
	if skills == nil || !slices.ContainsFunc(tk.catalog().toolsFor(&routeFrom(ctx).caller), func(t Tool) bool { return t.Info().Source == SourceSkill }) {
		return nil
	}
	return skills.List()
}

// prepare returns the work that m asks of t. For a waiting task, an error that is
// an unclearReply says to ask again.
func (l *taskLoop) prepare(ctx context.Context, t *servedTask, m *a2a.Message) (taskWork, error) {
	var in Input
	state := *cmp.Or(t.Waiting, &loopState{})
	if t.State == stateWaiting {
		request := state.Conversation.Pending().Request
		answer, err := answerIn(m, request)
		if err != nil {
			return nil, unclearReply{requestMessage(request, err)}
		}
		in.Answer = &answer
	} else {
		var err error
		if in, err = messageInput(m); err != nil {
			return nil, err
		}
		if name, _ := m.Metadata[metaSkill].(string); name != "" && slices.ContainsFunc(l.skills(ctx), func(s Skill) bool { return s.Name == name }) {
			state.Skill = name
		}
	}
	contextID := t.Task.ContextID
	return func(ctx context.Context, progress func(string)) taskOutcome {
		// On a remote route no WaitFor is asked, and a question stops the run.
		ctx = withRoute(ctx, func(rt *route) {
			*rt = route{caller: rt.caller, remote: true}
		})
		return l.run(ctx, contextID, in, state, progress)
	}, nil
}

func (l *taskLoop) run(ctx context.Context, contextID string, in Input, state loopState, progress func(string)) taskOutcome {
	client, keeper := l.client, &Client{Store: l.store}
	if in.Conversation = state.Conversation; in.Conversation == nil {
		var err error
		if in.Conversation, err = keeper.Conversation(ctx, contextID); err != nil {
			return failedTask("The conversation could not be loaded.", err)
		}
		state.Inherited = len(in.Conversation.Messages)
	}
	if state.Skill != "" {
		client.System = strings.TrimSpace(fmt.Sprintf("%s\n\nThe user has chosen the skill %q for this task.", client.System, state.Skill))
	}
	var result *RunResult
	var err error
	for e, runErr := range client.Stream(ctx, in) {
		switch e.Kind {
		case EventDone:
			result, err = e.Run, runErr
		case EventCall:
			progress("Calling " + e.Call.Name)
		case EventProgress:
			progress(e.Call.Name + ": " + cmp.Or(e.Progress.Message, fmt.Sprint(e.Progress.Progress)))
		}
	}
	state.Conversation = result.Conversation
	out := outcomeOf(result, err, &state)
	if err == nil && result.Stop != StopPending && result.Stop != StopRefused {
		if err := addTurns(ctx, keeper, &state); err != nil {
			answer := out.artifact
			out = failedTask("The conversation could not be saved.", err)
			out.artifact = answer
		}
	}
	out.usage = result.Usage
	return out
}

func outcomeOf(result *RunResult, err error, state *loopState) (out taskOutcome) {
	answer := &a2a.Artifact{ID: a2a.NewArtifactID(), Name: "answer", Parts: a2a.ContentParts{a2a.NewTextPart(result.Text)}}
	switch refusal, ok := errors.AsType[*ModelError](err); {
	case ok && refusal.StatusCode != 0:
		return failedTask(fmt.Sprintf("The model's provider answered with HTTP %d. The server's log has the reason.", refusal.StatusCode), err)
	case err != nil: // its text may name hosts, or hold a key
		return failedTask("The call to the model failed. The server's log has the reason.", err)
	case result.Stop == StopPending:
		return taskOutcome{state: a2a.TaskStateInputRequired, message: requestMessage(result.Conversation.Pending().Request, nil), waiting: state}
	case result.Stop == StopRefused:
		return taskOutcome{state: a2a.TaskStateRejected, message: agentMessage(cmp.Or(result.Text, "The model refused the task."))}
	case result.Stop == StopMaxTurns:
		return failedTask(fmt.Sprintf("The model had no answer after its limit of %d turns.", result.Turns), nil)
	case result.Stop == StopLength:
		out = failedTask("The model's answer was cut off by a token limit.", nil)
		out.artifact = answer
		return out
	}
	return taskOutcome{state: a2a.TaskStateCompleted, artifact: answer}
}

// addTurns saves a task's turns. If another task has finished meanwhile, it adds only
// the message and the answer: providers want tool calls back with their reasoning,
// and refuse reasoning that follows other messages than it did at first.
func addTurns(ctx context.Context, keeper *Client, state *loopState) error {
	conv, own := state.Conversation, state.Conversation.Messages[state.Inherited:]
	for {
		err := keeper.save(ctx, conv)
		if !errors.Is(err, ErrConversationChanged) {
			return err
		}
		if conv, err = keeper.Conversation(ctx, conv.ID); err != nil {
			return err
		}
		conv.Messages = append(conv.Messages, own[0])
		if last := own[len(own)-1]; last.Role == RoleAssistant && last.Text != "" {
			conv.Messages = append(conv.Messages, Message{Role: RoleAssistant, Text: last.Text})
		}
	}
}
