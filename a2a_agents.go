package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/remote"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/names"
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

const (
	agentTimeout     = 10 * time.Second
	agentCallTimeout = 30 * time.Minute
	agentRefresh     = 5 * time.Minute // between readings of a working agent's card

	agentFirstRetry, agentSlowestRetry = 250 * time.Millisecond, 30 * time.Second
)

// An AgentSource is a set of remote A2A agents, from [AgentTools]. The zero value
// has none. It is safe for concurrent use.
type AgentSource struct {
	agents    []*remoteAgent // sorted by name
	log       *slog.Logger
	changed   func()
	transport *http.Transport

	life  context.Context
	stop  context.CancelFunc
	wg    sync.WaitGroup
	first sync.WaitGroup // for each agent's first attempt
}

// AgentTools reads the agents' cards. Each skill becomes a tool agent_skill, with
// the one argument task. The context bounds the first reading alone. An agent that
// fails is no error: it has a status, and is tried again until the source is closed.
func AgentTools(ctx context.Context, agents map[string]AgentConfig) (*AgentSource, error) {
	return loadAgents(ctx, agents, slog.New(slog.DiscardHandler), func() {})
}

// loadAgents calls changed, with no lock held, after the tools change.
func loadAgents(ctx context.Context, agents map[string]AgentConfig, log *slog.Logger, changed func()) (*AgentSource, error) {
	s := startAgents(agents, log, changed)
	stop := context.AfterFunc(ctx, s.stop)
	if s.first.Wait(); !stop() || ctx.Err() != nil {
		return nil, errors.Join(ctx.Err(), s.Close())
	}
	return s, nil
}

// startAgents is loadAgents that returns at once. Agents join as their cards arrive.
func startAgents(agents map[string]AgentConfig, log *slog.Logger, changed func()) *AgentSource {
	s := &AgentSource{log: log, changed: changed, transport: httpx.NewTransport()}
	s.life, s.stop = context.WithCancel(context.Background())
	for _, name := range slices.Sorted(maps.Keys(agents)) {
		s.agents = append(s.agents, &remoteAgent{source: s, name: name, config: agents[name], recheck: make(chan struct{}, 1)})
	}
	for _, a := range s.agents {
		if a.status = a.prepare(); a.status.State != StateConnecting {
			continue
		}
		s.first.Add(1)
		s.wg.Go(func() {
			a.readCard(s.life)
			s.first.Done()
			a.keepUp(s.life)
		})
	}
	return s
}

// Tools returns a tool for each skill of each agent. An agent that has failed
// since it last gave its card keeps its tools.
func (s *AgentSource) Tools() []Tool {
	var tools []Tool
	for _, a := range s.agents {
		a.mu.Lock()
		tools = append(tools, a.tools...)
		a.mu.Unlock()
	}
	return tools
}

// Status returns the state of each agent.
func (s *AgentSource) Status() map[string]ServerStatus {
	status := make(map[string]ServerStatus, len(s.agents))
	for _, a := range s.agents {
		_, status[a.name] = a.current()
	}
	return status
}

// Close releases the agents. Calls in flight go on until their contexts end. It
// may be called again.
func (s *AgentSource) Close() error {
	if s.stop == nil {
		return nil
	}
	s.stop()
	s.wg.Wait()
	s.transport.CloseIdleConnections()
	return nil
}

// A remoteAgent is one agent of a source.
type remoteAgent struct {
	source  *AgentSource
	name    string
	config  AgentConfig
	cardURL *url.URL
	client  *http.Client
	recheck chan struct{} // a call has failed

	mu     sync.Mutex
	link   *remote.Agent // from the last card that could be read
	status ServerStatus
	tools  []Tool
}

// prepare checks the config, and returns the status to start from.
func (a *remoteAgent) prepare() ServerStatus {
	if a.config.Disabled {
		return ServerStatus{State: StateDisabled}
	}
	origin, err := httpx.ParseURL(a.config.Card)
	if err != nil {
		err = a.failure(fmt.Errorf("card: %w", err))
		a.source.log.Warn("agent failed", "error", err)
		return ServerStatus{State: StateFailed, Err: err}
	}
	a.cardURL = origin
	a.client = httpx.WithHeaders(cmp.Or(a.config.HTTPClient, &http.Client{Transport: a.source.transport}), origin, a.config.Headers)
	return ServerStatus{State: StateConnecting}
}

func (a *remoteAgent) current() (*remote.Agent, ServerStatus) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.link, a.status
}

// keepUp reads the card again: soon while the agent fails, and now and then while it works.
func (a *remoteAgent) keepUp(ctx context.Context) {
	for retry := agentFirstRetry; ; a.readCard(ctx) {
		wait, recheck := agentRefresh, a.recheck
		if _, status := a.current(); status.State == StateFailed {
			wait, retry, recheck = retry, min(2*retry, agentSlowestRetry), nil
		} else {
			retry = agentFirstRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-recheck:
		case <-time.After(wait):
		}
	}
}

func (a *remoteAgent) readCard(ctx context.Context) {
	timeout := cmp.Or(a.config.Timeout, agentTimeout)
	dialCtx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer within %v", timeout))
	defer cancel()
	link, err := remote.Dial(dialCtx, a.client, a.config.Card)
	if ctx.Err() != nil {
		return
	}
	a.mu.Lock()
	old, was := a.link, a.status.State
	changed := err == nil && (old == nil || !reflect.DeepEqual(old.Card, link.Card))
	if err != nil {
		err = a.failure(err)
		a.status = ServerStatus{State: StateFailed, Err: err}
	} else {
		a.link, a.status = link, ServerStatus{State: StateConnected}
	}
	if changed {
		a.tools = a.toolsOf(link.Card)
	}
	a.mu.Unlock()
	if err != nil && was != StateFailed {
		a.source.log.Warn("agent failed", "error", err)
	}
	if changed {
		a.source.changed()
	}
}

func (a *remoteAgent) toolsOf(card *a2a.AgentCard) (tools []Tool) {
	skills := card.Skills
	if len(skills) == 0 {
		skills = []a2a.AgentSkill{{ID: generalSkill}}
	}
	ids, taken := map[string]bool{}, map[string]bool{}
	for _, skill := range skills {
		if ids[skill.ID] {
			continue
		}
		name := names.Derive(a.name, skill.ID, a.name, skill.ID)
		if taken[name] || a.mustYield(name) {
			name = names.Hashed(name, a.name, skill.ID)
		}
		ids[skill.ID], taken[name] = true, true
		description := cmp.Or(skill.Description, skill.Name, card.Description)
		if len(skill.Examples) > 0 {
			description += "\nExamples of tasks:\n- " + strings.Join(skill.Examples, "\n- ")
		}
		tools = append(tools, a.tool(ToolInfo{
			Name: name, Title: skill.Name, Description: description, Source: SourceA2A, Server: a.name, OriginalName: skill.ID,
		}))
	}
	return tools
}

// mustYield reports whether another agent has the better claim to a name. Only
// the configured names decide, so it does not matter which agent answers first.
func (a *remoteAgent) mustYield(name string) bool {
	own := names.Clean(a.name)
	return slices.ContainsFunc(a.source.agents, func(other *remoteAgent) bool {
		prefix := names.Clean(other.name)
		return strings.HasPrefix(name, prefix+"_") && (len(prefix) > len(own) || prefix == own && other.name < a.name)
	})
}

// failure names the agent in err, and hides any header that the agent has quoted.
func (a *remoteAgent) failure(err error) error {
	var secrets httpx.Secrets
	secrets.AddHeaders(a.config.Headers)
	return fmt.Errorf("agent %q: %s", a.name, secrets.Redactor().Replace(err.Error()))
}
