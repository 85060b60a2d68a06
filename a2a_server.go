package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/parts"
	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/a2a/server"
	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx"
)

// A2AConfig configures the A2A agent that a toolkit serves.
type A2AConfig struct {
	Name        string `json:"name"` // default "toolmux"
	Description string `json:"description"`
	Version     string `json:"version"` // default: the library's
	// URL is where callers reach the agent. By default it is worked out from each
	// request for the card, and from the headers that a proxy adds.
	URL string `json:"url"`
	// Skills narrows the skills on the card. Nil means all.
	Skills []string `json:"skills"`

	// Client is the loop that does the tasks. Its Toolkit defaults to the one that is
	// served, and its Model to the config's llm section. Its WaitFor and Store are not used.
	Client *Client `json:"-"`
	// These set the Client's fields of the same names, where it leaves them empty.
	System        string   `json:"system"`
	MaxTurns      int      `json:"maxTurns"`
	Search        bool     `json:"search"`
	ContextTokens int      `json:"contextTokens"`
	TokenBudget   int      `json:"tokenBudget"`
	Tools         []string `json:"tools"`

	// Store and Retention are given to [OpenTaskStore], unless TaskStore is set. A
	// TaskStore stays open when the server stops.
	Store     string        `json:"store" config:"file"`
	Retention time.Duration `json:"retention"`
	TaskStore TaskStore     `json:"-"`

	// Lease is how long a replica may go unheard before the others fail its tasks; default 10 s.
	Lease time.Duration `json:"lease"`
	// MaxRunning is the most tasks that this server works on at once; default 1,000.
	MaxRunning int `json:"maxRunning"`

	// DirectReply may answer a message that would start a task, such as a greeting or
	// one that is out of scope. If it returns text, the caller gets that as a message:
	// no model is called and nothing is stored. It may be called concurrently.
	DirectReply func(context.Context, *a2a.Message) string `json:"-"`

	// OnTask is called each time that a task ends or stops for an answer, by the one
	// replica that has stored that. It may be called concurrently.
	OnTask func(TaskEvent) `json:"-"`
}

// An A2AVersion is an earlier version of A2A, for [Options.A2ACompat]. The package
// a2acompat has the only one, 0.3.
type A2AVersion interface{ protocol.Version }

// A TaskEvent describes the outcome of a task.
type TaskEvent struct {
	ID, ContextID string
	Owner         string // the name of its [Caller]
	State         string // "completed", "input-required", "failed", "rejected" or "canceled"
	Text          string // the answer, the question, or the reason that the caller is given

	Err      error         // what made the task fail, which may say more than Text
	Duration time.Duration // since the last message
	Usage    Usage         // since the last message, if the loop has ended
}

// BuildAgentCard returns the card of an agent whose JSON-RPC is at url, unless
// config, which may be nil, has a URL. It lists the skills that config lets through,
// and never tools. A2A wants at least one, so with none it lists the general skill "ask".
func BuildAgentCard(url string, skills []Skill, config *A2AConfig) *a2a.AgentCard {
	config = cmp.Or(config, &A2AConfig{})
	card := &a2a.AgentCard{
		Name:                cmp.Or(config.Name, "toolmux"),
		Description:         cmp.Or(config.Description, "An agent that does tasks with its tools."),
		Version:             cmp.Or(config.Version, libraryVersion()),
		SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface(cmp.Or(config.URL, url), a2a.TransportProtocolJSONRPC)},
		Capabilities:        a2a.AgentCapabilities{Streaming: true},
		DefaultInputModes:   []string{"text/plain", "application/json", "image/png", "image/jpeg", "image/gif", "image/webp"},
		DefaultOutputModes:  []string{"text/plain"},
	}
	add := func(name, description string) {
		card.Skills = append(card.Skills, a2a.AgentSkill{ID: name, Name: name, Description: description, Tags: []string{name}})
	}
	for _, skill := range skills {
		if config.Skills == nil || slices.Contains(config.Skills, skill.Name) {
			add(skill.Name, skill.Description)
		}
	}
	if card.Skills == nil {
		add(parts.GeneralSkill, card.Description)
	}
	return card
}

const (
	defaultLease      = 10 * time.Second
	defaultMaxRunning = 1000
	openTimeout       = time.Minute // for the store, which may have tables to upgrade
)

// An a2aServer is a served agent, whose tasks a [Client] does.
//
// A task starts from the conversation of its context, works on a copy, and adds its
// own turns when the model has finished. So tasks of one context can run and wait
// side by side, and all that a waiting one needs is in its own record.
type a2aServer struct {
	*server.Server
	config A2AConfig
	client Client
	store  TaskStore
}

func newA2AServer(tk *Toolkit, config *A2AConfig) (*a2aServer, error) {
	s := &a2aServer{config: configfile.Clone(*config)}
	if err := s.start(tk); err != nil {
		return nil, fmt.Errorf("a2a: %w", err)
	}
	return s, nil
}

func (s *a2aServer) start(tk *Toolkit) (err error) {
	c := &s.config
	if err := cmp.Or(c.check(), s.setClient(tk)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), openTimeout)
	defer cancel()
	s.store = c.TaskStore
	if s.store == nil {
		s.store, err = OpenTaskStore(ctx, c.Store, &StoreOptions{Retention: c.Retention, Logger: tk.log})
		if err != nil {
			return err
		}
	}
	s.Server, err = server.New(ctx, s, runnerStore{s.store}, server.Options{
		Versions: protocol.Spoken(tk.opts.A2ACompat),
		Lease:    cmp.Or(c.Lease, defaultLease), MaxRunning: cmp.Or(c.MaxRunning, defaultMaxRunning),
		DirectReply: c.DirectReply, OnTask: s.report, Log: tk.log, Budgets: tk.budgets,
	})
	if err != nil {
		return errors.Join(err, s.closeStore())
	}
	return nil
}

func (c *A2AConfig) check() error {
	if min(c.Lease, c.Retention) < 0 || min(c.MaxRunning, c.MaxTurns, c.ContextTokens, c.TokenBudget) < 0 {
		return errors.New("lease, retention, maxRunning, maxTurns, contextTokens and tokenBudget must not be negative")
	}
	if c.Lease != 0 && c.Lease < 100*time.Millisecond {
		return errors.New("the lease must be at least 100 ms")
	}
	if _, err := httpx.ParseURL(c.URL); c.URL != "" && err != nil {
		return fmt.Errorf("url: %w", err)
	}
	return nil
}

func (s *a2aServer) setClient(tk *Toolkit) error {
	c := *cmp.Or(s.config.Client, &Client{})
	c.Toolkit, c.Store = cmp.Or(c.Toolkit, tk), nil
	c.System, c.MaxTurns, c.Search = cmp.Or(c.System, s.config.System), cmp.Or(c.MaxTurns, s.config.MaxTurns), c.Search || s.config.Search
	c.ContextTokens, c.TokenBudget = cmp.Or(c.ContextTokens, s.config.ContextTokens), cmp.Or(c.TokenBudget, s.config.TokenBudget)
	if c.Tools == nil {
		c.Tools = s.config.Tools
	}
	s.client = c
	if c.Model != nil {
		return nil
	}
	llm := c.Toolkit.state.Load().config.LLM
	if llm == nil {
		return errors.New(`an agent needs a model: add an "llm" section to the config, or set A2AConfig.Client with a Model`)
	}
	_, err := NewModel(*llm) // each run makes its own, and so follows a reload
	return err
}

func (s *a2aServer) report(e server.Event) {
	if s.config.OnTask != nil {
		usage, _ := e.Usage.(Usage)
		s.config.OnTask(TaskEvent{e.ID, e.ContextID, e.Owner, e.State, e.Text, e.Err, e.Duration, usage})
	}
}

// ledger returns the store's record of used answers, or nil if it keeps none.
func (s *a2aServer) ledger() Ledger {
	ledger, _ := s.store.(Ledger)
	return ledger
}

// shutdown waits for running tasks until ctx ends, and then stops them. It may be called again.
func (s *a2aServer) shutdown(ctx context.Context) error {
	return errors.Join(s.Shutdown(ctx), s.closeStore())
}

func (s *a2aServer) closeStore() error {
	if s.config.TaskStore != nil {
		return nil
	}
	return s.store.Close()
}

// Caller implements [server.Agent].
func (s *a2aServer) Caller(ctx context.Context) string { return CallerFrom(ctx).Name }

// Card implements [server.Agent].
func (s *a2aServer) Card(ctx context.Context, url string) *a2a.AgentCard {
	return BuildAgentCard(url, s.skills(ctx), &s.config)
}

// skills returns those that the caller of ctx may use.
func (s *a2aServer) skills(ctx context.Context) []Skill {
	tool, skills := s.client.Toolkit.snapshot().skillsFor(&recordFrom(ctx).call.Caller)
	if tool == nil || !tool.allows(&Caller{Tools: s.client.Tools}) {
		return nil
	}
	return skills.List()
}

// loopState is what a task keeps between a question and its answer.
type loopState struct {
	Conversation *Conversation `json:"conversation"`
	Inherited    int           `json:"inherited"` // how many of its messages are from earlier tasks
	Skill        string        `json:"skill,omitempty"`
}

// whole reports whether a stored state can be resumed.
func (s *loopState) whole() bool {
	return s.Conversation != nil && s.Conversation.Pending() != nil && s.Inherited >= 0 && s.Inherited < len(s.Conversation.Messages)
}

// Prepare implements [server.Agent].
func (s *a2aServer) Prepare(ctx context.Context, contextID string, m *a2a.Message, waiting json.RawMessage) (server.Work, error) {
	var state loopState
	in := Input{claimed: true} // by the write that sets the task working
	if waiting != nil {
		if err := json.Unmarshal(waiting, &state); err != nil || !state.whole() {
			return nil, server.ErrDamaged
		}
		request := state.Conversation.Pending().Request.internal()
		answer, err := parts.AnswerIn(m, request)
		if err != nil {
			return nil, server.Unclear{Question: parts.RequestMessage(request, err)}
		}
		in.Answer = new(publicAnswer(answer))
	} else {
		prompt, images, err := parts.Input(m)
		if err != nil {
			return nil, err
		}
		in.Prompt = prompt
		for _, image := range images {
			in.Images = append(in.Images, image)
		}
		if name, _ := m.Metadata[parts.MetaSkill].(string); name != "" && slices.ContainsFunc(s.skills(ctx), func(s Skill) bool { return s.Name == name }) {
			state.Skill = name
		}
	}
	return func(ctx context.Context, progress func(string)) server.Outcome {
		rec := &record{Context: ctx, call: Call{Caller: CallerFrom(ctx)}, client: ask.Client{Remote: true}}
		return s.run(rec, contextID, in, state, progress)
	}, nil
}

func (s *a2aServer) run(ctx context.Context, contextID string, in Input, state loopState, progress func(string)) server.Outcome {
	client, keeper := s.client, &Client{Store: s.store}
	in.Conversation = state.Conversation
	if in.Conversation == nil {
		var err error
		in.Conversation, err = keeper.Conversation(ctx, contextID)
		if err != nil {
			return server.Failed("The conversation could not be loaded.", err)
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
			answer := out.Artifact
			out = server.Failed("The conversation could not be saved.", err)
			out.Artifact = answer
		}
	}
	out.Usage = result.Usage
	return out
}

func outcomeOf(result *RunResult, err error, state *loopState) (out server.Outcome) {
	answer := &a2a.Artifact{ID: a2a.NewArtifactID(), Name: "answer", Parts: a2a.ContentParts{a2a.NewTextPart(result.Text)}}
	switch refusal, ok := errors.AsType[*ModelError](err); {
	case errors.Is(err, ErrContextLength):
		return server.Failed("The message is too long for the model.", err)
	case ok && refusal.StatusCode != 0:
		return server.Failed(fmt.Sprintf("The model's provider answered with HTTP %d. The server's log has the reason.", refusal.StatusCode), err)
	case err != nil: // its text may name hosts, or hold a key
		return server.Failed("The call to the model failed. The server's log has the reason.", err)
	case result.Stop == StopPending:
		waiting, err := json.Marshal(state)
		if err != nil {
			return server.Failed("The conversation could not be saved.", err)
		}
		question := parts.RequestMessage(result.Conversation.Pending().Request.internal(), nil)
		return server.Outcome{State: a2a.TaskStateInputRequired, Message: question, Waiting: waiting}
	case result.Stop == StopRefused:
		return server.Outcome{State: a2a.TaskStateRejected, Message: parts.AgentMessage(cmp.Or(result.Text, "The model refused the task."))}
	case result.Stop == StopMaxTurns:
		return server.Failed(fmt.Sprintf("The model had no answer after its limit of %d turns.", result.Turns), nil)
	case result.Stop == StopBudget:
		return server.Failed("The model had no answer when its budget of tokens was used up.", nil)
	case result.Stop == StopLength:
		out = server.Failed("The model's answer was cut off by a token limit.", nil)
		out.Artifact = answer
		return out
	}
	return server.Outcome{State: a2a.TaskStateCompleted, Artifact: answer}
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
		conv, err = keeper.Conversation(ctx, conv.ID)
		if err != nil {
			return err
		}
		conv.Messages = append(conv.Messages, own[0])
		if last := own[len(own)-1]; last.Role == RoleAssistant && last.Text != "" {
			conv.Messages = append(conv.Messages, Message{Role: RoleAssistant, Text: last.Text})
		}
	}
}
