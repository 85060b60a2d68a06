package toolmux

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/modelwire"
	"github.com/toolmux/toolmux/internal/modelwire/window"
)

// A Client runs a model over a toolkit: it calls the model, runs the tools that the
// model asks for, feeds the results back, and repeats. It needs a Model, or a
// Toolkit whose config has one; every other field is optional. It is safe for
// concurrent use. A run sees and calls only the tools of the [Caller] of its context.
type Client struct {
	Toolkit *Toolkit
	Model   Model  // nil means the one in the toolkit's config
	System  string // the system prompt; the catalog of the toolkit's skills follows it

	MaxTurns       int // the most model calls in a run; 0 means 10
	MaxConcurrency int // the most tools that a run has running at once; 0 means 8
	MaxResultBytes int // the most text of one result that the model is shown; 0 means 100,000

	// ContextTokens is the model's window. The loop keeps each request inside it: old results go
	// first, and then old turns become a summary. With 0 it does so once the provider has refused one.
	ContextTokens int
	// TokenBudget is the input and output tokens that a run may use, with its sub-agents. Once they
	// are used, it calls the model no more and ends with [StopBudget]. 0 means no limit.
	TokenBudget int

	// Tools narrows the caller's tools, by patterns like those of [Caller]. Nil leaves them all.
	Tools []string

	// Search shows the model the search tools, the skill tool and the tools
	// named in AlwaysShow, in place of the whole list.
	Search     bool
	AlwaysShow []string

	// BeforeModel may set the fields of a request, and replace the elements of its
	// lists, for that turn alone. AfterModel may change a reply before it is acted
	// on. An error from either ends the run. Both also see each request for a Summary.
	BeforeModel func(context.Context, *ModelRequest) error
	AfterModel  func(context.Context, *ModelRequest, *ModelReply) error

	// WaitFor answers the tools' requests; nil means the toolkit's. With neither, a
	// request stops the run with [StopPending].
	WaitFor WaitFor

	// Store keeps the conversations that have an id. A run saves before it runs tools,
	// after them if the store is a [ConversationPatcher], and when it ends. It fails
	// with [ErrConversationChanged] if another run has saved in between.
	Store ConversationStore
}

// Input is what a run starts from. With no Prompt, Images or Answer, the run goes
// on from where the conversation stopped, as after [StopMaxTurns] or an error.
type Input struct {
	// Prompt and Images are the user's message. It drops any request that is pending.
	Prompt string
	Images []Image

	// Answer, in place of a message, answers the pending request of Conversation.
	Answer *Answer

	// Conversation is the one to continue. ConversationID loads one from the client's
	// Store instead, or starts it. With neither, the run starts one that is not stored.
	Conversation   *Conversation
	ConversationID string

	// ToolChoice makes the run's first turn call the tool of that name, or any tool for
	// [ToolChoiceRequired]. With [ToolChoiceNone] the model can call none in the whole run.
	ToolChoice string

	claimed  bool           // whoever gives the Answer has made sure that it is given once
	typed    *typedAnswer   // of [RunAs]
	subAgent *subAgentState // of [Client.AsTool]
}

// A RunResult is what a run has done.
type RunResult struct {
	Text         string        // of the model's last message
	Stop         StopReason    // empty if the run failed
	Conversation *Conversation // the whole transcript, to continue from
	Calls        []CallRecord  // this run's, in the model's order
	Usage        Usage         // this run's, with its summaries and its sub-agents
	Turns        int           // how many turns the model has had in this run
}

// A CallRecord is a tool call and its whole result.
type CallRecord struct {
	ToolCall
	Result *Result
}

// A StopReason says why a run ended.
type StopReason string

// The reasons for a run to end.
const (
	StopDone     StopReason = "done"      // the model has answered
	StopPending  StopReason = "pending"   // a call needs an answer: see [Conversation.Pending]
	StopMaxTurns StopReason = "max_turns" // the model has not read the last results yet
	StopBudget   StopReason = "budget"    // the TokenBudget is used up, and the model has not read the last results yet
	StopLength   StopReason = "length"    // the reply was cut off by a token limit
	StopRefused  StopReason = "refused"   // the model or the provider's filter refused
)

// A RunEvent is one step of a run.
type RunEvent struct {
	Kind     EventKind
	Text     string     // of EventText and EventReasoning; for EventRetry, the reason
	Call     ToolCall   // of EventCall, EventProgress and EventResult
	Progress Progress   // of EventProgress
	Result   *Result    // of EventResult
	Turn     int        // of EventTurn: 1 for the run's first
	Usage    Usage      // of EventTurn: that turn's own
	Run      *RunResult // of EventDone
}

// An EventKind says what a [RunEvent] is.
type EventKind string

// The kinds of event.
const (
	EventText      EventKind = "text"      // the next piece of the model's message
	EventReasoning EventKind = "reasoning" // the next piece of its reasoning
	EventRetry     EventKind = "retry"     // the turn starts again, and its pieces so far are void
	EventTurn      EventKind = "turn"      // the model's message is complete; its calls come next
	EventCompact   EventKind = "compact"   // what the model is shown has been shortened to fit its window
	EventCall      EventKind = "call"      // a tool is about to run
	EventProgress  EventKind = "progress"  // it reports progress
	EventResult    EventKind = "result"    // it has finished, or stopped for an answer
	EventDone      EventKind = "done"      // the last event; the only one that can come with an error
)

// Run runs the loop until the model answers or something else stops it: see
// [RunResult.Stop]. The result is never nil. Beside an error it holds what was done
// before, and a conversation that can be continued, if one was opened.
func (c *Client) Run(ctx context.Context, in Input) (*RunResult, error) {
	return c.run(ctx, &in, nil)
}

// Stream is [Client.Run], step by step. The run waits for the body of the loop.
// Breaking out cancels the model and the tools, and waits for them to return.
func (c *Client) Stream(ctx context.Context, in Input) iter.Seq2[RunEvent, error] {
	return func(yield func(RunEvent, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		listening := true
		result, err := c.run(ctx, &in, func(e RunEvent) {
			listening = listening && yield(e, nil)
			if !listening {
				cancel()
			}
		})
		if listening {
			yield(RunEvent{Kind: EventDone, Run: result}, err)
		}
	}
}

// RunAs is [Client.Run] for an answer of the type Out, which has a schema as the input of a
// [NativeTool] has. The model gives its answer by calling a tool, final_answer, or as JSON text.
// It is told of an answer that does not fit, and tries again within MaxTurns.
//
// A run that stops with no answer is an error, and its result says why. For [StopPending]
// the error matches [ErrPending]: call RunAs again with the Answer.
func RunAs[Out any](ctx context.Context, c *Client, in Input) (Out, *RunResult, error) {
	var out Out
	var err error
	in.typed, err = newTypedAnswer(&out)
	if err != nil {
		return out, &RunResult{}, fmt.Errorf("the type of the answer: %w", err)
	}
	result, err := c.run(ctx, &in, nil)
	switch {
	case err == nil && result.Stop == StopDone:
		return out, result, nil
	case err == nil && result.Stop == StopPending:
		err = fmt.Errorf("%w: %s", ErrPending, result.Conversation.Pending().Request.Message)
	case err == nil:
		err = fmt.Errorf("the run stopped with no answer: %s", result.Stop)
	}
	return *new(Out), result, err
}

// A typedAnswer is how a run gets the answer that [RunAs] is to return.
type typedAnswer struct {
	tool    ToolInfo
	shown   bool // the model is shown the tool, and may call it
	offered bool // with this answer's schema, which a pinned conversation may not have
	wrapped bool // the answer is not an object, and so is the tool's argument "answer"

	// read returns an error unless args fit the tool. If keep is set, they become the answer.
	read func(args json.RawMessage, keep bool) error
}

func newTypedAnswer[Out any](out *Out) (*typedAnswer, error) {
	type wrapper struct {
		Answer Out `json:"answer"`
	}
	a := &typedAnswer{tool: ToolInfo{Name: "final_answer", Description: "Gives your final answer. Call it once, when the work is done, in place of answering in text."}}
	reader, err := typeschema.NewReader(reflect.TypeFor[Out]())
	if err != nil {
		a.wrapped = true
		reader, err = typeschema.NewReader(reflect.TypeFor[wrapper]())
	}
	if err != nil {
		return nil, err
	}
	a.tool.InputSchema = reader.Schema
	a.read = func(args json.RawMessage, keep bool) error {
		var w wrapper
		var into any = &w.Answer
		if a.wrapped {
			into = &w
		}
		err := reader.Read(toolschema.Restore(reader.Schema, args), into)
		if err == nil && keep {
			*out = w.Answer
		}
		return err
	}
	return a, nil
}

// offer adds the tool to a request, under a free name. A pinned request can take no more tools.
func (a *typedAnswer) offer(req *ModelRequest, pinned bool) {
	if pinned {
		i := slices.IndexFunc(req.Tools, func(t ToolInfo) bool { return t.Description == a.tool.Description })
		if i >= 0 {
			a.tool.Name, a.shown = req.Tools[i].Name, true
		}
		a.offered = i >= 0 && bytes.Equal(req.Tools[i].InputSchema, a.tool.InputSchema)
		return
	}
	for slices.ContainsFunc(req.Tools, func(t ToolInfo) bool { return t.Name == a.tool.Name }) {
		a.tool.Name += "_"
	}
	req.Tools, a.shown, a.offered = append(req.Tools, a.tool), true, true
}

// instruction tells the model how to answer.
func (a *typedAnswer) instruction() string {
	if a.offered {
		return "Give your final answer by calling the tool " + a.tool.Name + "."
	}
	return "Give your final answer as nothing but JSON text that fits this schema: " + string(a.tool.InputSchema)
}

// readText takes the answer from a reply, in which models like to put a fence around JSON.
func (a *typedAnswer) readText(text string) error {
	text = strings.TrimSpace(text)
	if fenced, ok := strings.CutPrefix(text, "```"); ok {
		text = strings.TrimSuffix(strings.TrimPrefix(fenced, "json"), "```")
	}
	if !json.Valid([]byte(text)) {
		return errors.New("it is not JSON")
	}
	if a.wrapped && a.read(json.RawMessage(`{"answer":`+text+`}`), true) == nil {
		return nil
	}
	return a.read(json.RawMessage(text), true)
}

func (c *Client) run(ctx context.Context, in *Input, listen func(RunEvent)) (*RunResult, error) {
	l := &modelLoop{Client: c, in: in, listen: listen, saver: conversationSaver{store: c.Store}, meter: tokenMeter{budget: c.TokenBudget}}
	var err error
	l.conv, err = c.open(ctx, in)
	if err != nil {
		return &l.result, err
	}
	// Until the run has something to keep, its result is the conversation as it was.
	before := l.conv
	before.Messages = slices.Clone(before.Messages)
	l.result.Conversation = &before

	// Each of the model's calls is an outermost one, also in a run inside a tool: the conversation keeps what has finished.
	rec := recordFrom(ctx).derive(context.WithValue(ctx, meterKey{}, &l.meter))
	rec.nests, rec.client.ComesBack, rec.client.Journal, rec.client.Scope = false, true, nil, ""
	if rec.client.Wait == nil && !rec.client.Remote {
		rec.client.Wait = c.WaitFor.waiter()
	}
	if in.subAgent != nil {
		l.meter.parent, _ = ctx.Value(meterKey{}).(*tokenMeter)
		l.meter.earlier = in.subAgent.Usage
	}
	stop, err := l.run(rec)
	l.result.Usage = l.meter.total()
	if l.unsaved {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSaveTimeout)
		defer cancel()
		if saveErr := l.keep(ctx); saveErr != nil {
			err = errors.Join(err, saveErr)
		}
	}
	if err == nil {
		l.result.Stop = stop
	}
	return &l.result, err
}

// prepare settles the model, the system prompt and the tools.
func (l *modelLoop) prepare(ctx context.Context) (err error) {
	if min(l.MaxTurns, l.MaxConcurrency, l.MaxResultBytes, l.ContextTokens, l.TokenBudget) < 0 {
		return errors.New("the client's MaxTurns, MaxConcurrency, MaxResultBytes, ContextTokens and TokenBudget must not be negative")
	}
	l.tk = l.Toolkit
	if l.tk == nil {
		l.tk = newToolkit(Options{})
	}
	if l.tk.closed() {
		return ErrClosed
	}
	s := l.tk.listedFor(ctx)
	l.model = l.Model
	if l.model == nil {
		if s.config.LLM == nil {
			return errors.New(`there is no model: set the client's Model, or "llm" in the config`)
		}
		l.model, err = NewModel(*s.config.LLM)
		if err != nil {
			return err
		}
	}
	l.show(s, recordFrom(ctx))
	l.view.limit = window.Limit{Window: l.ContextTokens, Fixed: window.Tokens(len(l.request.System))}
	for _, t := range l.request.Tools {
		l.view.limit.Fixed += window.Cautious.Tool(t.Name, t.Description, t.InputSchema)
	}
	if remote, ok := l.model.(*remoteModel); ok {
		l.view.limit.Reply = remote.endpoint.MaxTokens
	}
	return l.checkToolChoice()
}

func (l *modelLoop) checkToolChoice() error {
	choice := l.in.ToolChoice
	chosen := func(t ToolInfo) bool { return t.Name == choice || choice == ToolChoiceRequired }
	if choice != "" && choice != ToolChoiceNone && !slices.ContainsFunc(l.request.Tools, chosen) {
		return fmt.Errorf("the ToolChoice is %q, and the model is shown no such tool", choice)
	}
	return nil
}

// reachable returns the names of the tools that the client leaves to the run, or nil for all.
func (l *modelLoop) reachable(s *snapshot, rec *record) map[string]bool {
	own := "" // a sub-agent that could hand its task to itself might do so without end
	if l.in.subAgent != nil && rec.entry != nil && rec.entry.tk == l.tk {
		own = rec.entry.info.Name
	}
	if l.Tools == nil && own == "" {
		return nil
	}
	only, narrowed := map[string]bool{}, &Caller{Tools: l.Tools}
	for _, e := range s.entries {
		if e.info.Name != own && narrowed.mayUse(e.original) {
			only[e.info.Name] = true
		}
	}
	return only
}

// show settles what the model is shown on every turn of the run.
func (l *modelLoop) show(s *snapshot, rec *record) {
	caller := &rec.call.Caller
	l.request = ModelRequest{System: l.System, ToolChoice: l.in.ToolChoice, encoded: &encodedRequest{}}
	l.exposure = &exposure{only: l.reachable(s, rec), search: l.Search, always: setOf(l.AlwaysShow)}
	if skillTool, skills := s.skillsFor(caller); l.exposure.reaches(caller, skillTool) {
		l.exposure.always[skillTool.info.Name] = true
		l.request.System = strings.TrimSpace(l.System + "\n\n" + SkillsPrompt(skills))
	}
	for _, e := range s.listed(caller, l.exposure) {
		l.request.Tools = append(l.request.Tools, e.info)
	}
	if l.conv.Pinned {
		l.request.System, l.request.Tools = l.conv.System, l.conv.Tools
		// It may go on showing the search tools after Search is turned off.
		l.exposure.search = l.Search || !slices.ContainsFunc(s.search, func(e *entry) bool { return s.byName[e.info.Name] != nil })
	}
	if l.in.typed != nil && l.in.ToolChoice != ToolChoiceNone {
		l.in.typed.offer(&l.request, l.conv.Pinned)
	}
}

// A tokenMeter counts the tokens of a run, and of the sub-agents that it has running.
type tokenMeter struct {
	parent  *tokenMeter // of the run that this one is a sub-agent of, or nil
	budget  int
	earlier Usage // what a sub-agent had used before it stopped for an answer, which counts in its budget

	mu    sync.Mutex
	usage modelwire.Usage
}

type meterKey struct{}

func (m *tokenMeter) add(u Usage) {
	for ; m != nil; m = m.parent {
		m.mu.Lock()
		m.usage.Add(modelwire.Usage(u))
		m.mu.Unlock()
	}
}

func (m *tokenMeter) total() Usage {
	m.mu.Lock()
	defer m.mu.Unlock()
	return Usage(m.usage)
}

// spent reports whether the run's budget is used up, or that of a run around it.
func (m *tokenMeter) spent() bool {
	u := m.total()
	return m.budget > 0 && u.InputTokens+u.OutputTokens+m.earlier.InputTokens+m.earlier.OutputTokens >= m.budget || m.parent != nil && m.parent.spent()
}
