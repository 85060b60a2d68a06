package toolmux

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/a2a/remote"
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
	return libraryTool(info, func(ctx context.Context, in agentArgs) (*Result, error) {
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
