package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/a2a/remote"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/modelwire"
)

// AgentConfig says how to reach a remote A2A agent.
type AgentConfig struct {
	// Card is the URL of the agent's card. One with no path stands for /.well-known/agent-card.json.
	Card string `json:"card"`
	// Headers go to the host of Card alone, whatever host the card itself names.
	Headers map[string]string `json:"headers"`

	Disabled    bool          `json:"disabled"`
	Timeout     time.Duration `json:"timeout"`     // for reading the card; default 10 s
	CallTimeout time.Duration `json:"callTimeout"` // the longest that a task may show no change; default 30 minutes
	HTTPClient  *http.Client  `json:"-"`
}

// An AgentSource is a set of remote A2A agents, from [AgentTools]. The zero value
// has none. It is safe for concurrent use.
type AgentSource struct{ tk *Toolkit }

// AgentTools reads the agents' cards. Each skill becomes a tool agent_skill, with
// the one argument task. The context bounds the first reading alone. An agent that
// fails is no error: it has a status, and is tried again until the source is closed.
// For agents of A2A 0.3, use [New] with [Config.Agents] and [Options.A2ACompat].
func AgentTools(ctx context.Context, agents map[string]AgentConfig) (*AgentSource, error) {
	tk, err := New(ctx, Options{Config: &Config{Agents: agents}})
	if err != nil {
		return nil, err
	}
	return &AgentSource{tk}, nil
}

// Tools returns a tool for each skill of each agent. An agent that has failed
// since it last gave its card keeps its tools.
func (s *AgentSource) Tools() []Tool { return s.tk.unboundTools() }

// Status returns the state of each agent.
func (s *AgentSource) Status() map[string]ServerStatus {
	if s.tk == nil {
		return map[string]ServerStatus{}
	}
	return s.tk.AgentStatus()
}

// Close releases the agents. Calls in flight go on until their contexts end. It
// may be called again.
func (s *AgentSource) Close() error {
	if s.tk == nil {
		return nil
	}
	return s.tk.Close()
}

func (tk *Toolkit) agentSpecs(config *Config) (specs []sourceSpec, _ error) {
	for _, name := range slices.Sorted(maps.Keys(config.Agents)) {
		agent := config.Agents[name]
		specs = append(specs, sourceSpec{
			kind: kindAgents, name: name, prefix: name, settings: agent,
			open: func(source) source { return tk.openAgent(name, agent) },
		})
	}
	return specs, nil
}

// agentRefresh is the time between readings of a working agent's card.
const agentRefresh = 5 * time.Minute

func (tk *Toolkit) openAgent(name string, config AgentConfig) source {
	if config.Disabled {
		return &fixedSource{state: ServerStatus{State: StateDisabled}}
	}
	agent, err := remote.New(name, remote.Config(config), protocol.Spoken(tk.opts.A2ACompat))
	if err != nil {
		tk.log.Warn("a source of tools failed", "error", err)
		return &fixedSource{state: ServerStatus{State: StateFailed, Err: err}}
	}
	s := tk.newReadSource(false, agentRefresh, func(ctx context.Context) (tools []*funcTool, err error) {
		skills, err := agent.ReadCard(ctx)
		if skills == nil {
			return nil, cmp.Or(err, errUnchanged)
		}
		for _, skill := range skills {
			tools = append(tools, agentTool(name, agent, skill))
		}
		return tools, nil
	})
	agent.OnFailure, s.closed = s.poller.Recheck, agent.Close
	return s
}

type agentArgs struct {
	Task string `json:"task" jsonschema:"What the agent is to do, with all that it needs to know"`
}

// delegatingTool returns a tool that hands its one argument, a task, to an agent.
func delegatingTool(info ToolInfo, do func(ctx context.Context, task string) (*Result, error)) *funcTool {
	return nativeTool(info, func(ctx context.Context, in agentArgs) (*Result, error) {
		if strings.TrimSpace(in.Task) == "" {
			return nil, invalidArguments(errors.New("the task is empty"))
		}
		return do(ctx, in.Task)
	})
}

// agentTool returns the tool that hands a task to one of an agent's skills.
func agentTool(name string, agent *remote.Agent, skill remote.Skill) *funcTool {
	info := ToolInfo{Name: skill.ID, Title: skill.Title, Description: skill.Description, Source: SourceA2A, Server: name, OriginalName: skill.ID}
	return delegatingTool(info, func(ctx context.Context, task string) (*Result, error) {
		fields, err := agent.Call(ctx, &recordFrom(ctx).client, valuesOfCall(ctx), skill.ID, task)
		if fields == nil {
			return nil, err
		}
		return &Result{fields: fields, err: err}, nil
	})
}

// AsTool returns a tool that hands a task to the client, as a sub-agent. Each call starts a
// new conversation, for the call's own [Caller], and its result is the model's last message.
//
// A question from one of the sub-agent's tools goes to whoever made the call. If the call stops for
// the answer, resuming it goes on from there and repeats nothing. When a run makes the call, the
// sub-agent's tokens count in that run's Usage and TokenBudget. A sub-agent is not shown its own tool.
func (c *Client) AsTool(name, description string) Tool {
	return delegatingTool(ToolInfo{Name: name, Description: description}, func(ctx context.Context, task string) (*Result, error) {
		return c.delegate(ctx, name, task)
	})
}

// A subAgentState is how far a sub-agent has come. It is an entry of the call's journal,
// so a call that runs several sub-agents side by side keeps the place of each.
type subAgentState struct {
	Conversation *Conversation `json:"conversation,omitempty"` // while it waits
	Result       *Result       `json:"result,omitempty"`       // once it has ended

	Questions int   `json:"questions,omitempty"`
	Turns     int   `json:"turns,omitempty"`
	Usage     Usage `json:"usage,omitzero"`
}

func (c *Client) delegate(ctx context.Context, name, task string) (*Result, error) {
	asker := recordFrom(ctx).client
	key := asker.Journal.Key(fmt.Appendf(nil, "%s %q sub-agent %s %s", asker.Scope, CallerFrom(ctx).Name, name, task))
	var state subAgentState
	if recorded := asker.Journal.Lookup(key); recorded != nil {
		if err := json.Unmarshal(recorded, &state); err != nil {
			return nil, fmt.Errorf("the stored state of %q: %w", name, err)
		}
	}
	for state.Result == nil {
		in := Input{Prompt: task, subAgent: &state}
		if pending := state.Conversation.Pending(); pending != nil {
			asker.Scope = fmt.Sprint(key, " ", state.Questions) // so that an earlier answer never serves a later question
			answer, err := asker.Ask(ctx, pending.Request.internal())
			if err != nil {
				return nil, err
			}
			in.Prompt, in.Conversation, in.Answer, in.claimed = "", state.Conversation, new(publicAnswer(answer)), true
		}
		run, err := c.run(ctx, &in, progressOfCalls(ctx))
		state.advance(run, err)
		var entry rawjson.Object
		data, recordErr := json.Marshal(state)
		if err := cmp.Or(recordErr, entry.UnmarshalJSON(data)); err != nil {
			return nil, fmt.Errorf("storing the state of %q: %w", name, err)
		}
		asker.Journal.Record(key, entry)
		if err != nil {
			return nil, err
		}
	}
	return state.Result, nil
}

// advance takes in the outcome of a run.
func (s *subAgentState) advance(run *RunResult, err error) {
	s.Conversation, s.Turns = nil, s.Turns+run.Turns
	(*modelwire.Usage)(&s.Usage).Add(modelwire.Usage(run.Usage))
	switch {
	case err != nil:
		s.Result = ErrorResult(err)
	case run.Stop == StopPending:
		s.Conversation, s.Questions = run.Conversation, s.Questions+1
	case run.Stop == StopDone:
		s.Result = TextResult(run.Text)
	default:
		s.Result = ErrorResult(fmt.Errorf("the agent stopped before it had finished (%s). Its last words: %s", run.Stop, cmp.Or(run.Text, "none")))
	}
}

// progressOfCalls returns a listener that reports a run's calls as the progress of the call of ctx, or nil if nobody wants that.
func progressOfCalls(ctx context.Context) func(RunEvent) {
	if recordFrom(ctx).client.Progress == nil {
		return nil
	}
	calls := 0.0
	return func(e RunEvent) {
		if e.Kind == EventCall {
			calls++
			ReportProgress(ctx, Progress{Progress: calls, Message: "Calling " + e.Call.Name})
		}
	}
}
