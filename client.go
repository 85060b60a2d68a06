package toolmux

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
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

	// Search shows the model search_tools, call_tool, the skill tool and the tools
	// named in AlwaysShow, in place of the whole list.
	Search     bool
	AlwaysShow []string

	// BeforeModel may set the fields of a request, and replace the elements of its
	// lists, for that turn alone. AfterModel may change a reply before it is acted
	// on. An error from either ends the run.
	BeforeModel func(context.Context, *ModelRequest) error
	AfterModel  func(context.Context, *ModelRequest, *ModelReply) error

	// WaitFor answers the tools' requests; nil means the toolkit's. With neither, a
	// request stops the run with [StopPending].
	WaitFor WaitFor

	// Store keeps the conversations that have an id. A run saves before it runs tools
	// and when it ends, and fails with [ErrConversationChanged] if another run has
	// saved in between.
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

	claimed bool // whoever gives the Answer has made sure that it is given once
}

// A RunResult is what a run has done.
type RunResult struct {
	Text         string        // of the model's last message
	Stop         StopReason    // empty if the run failed
	Conversation *Conversation // the whole transcript, to continue from
	Calls        []CallRecord  // this run's, in the model's order
	Usage        Usage         // this run's
	Turns        int           // how often this run called the model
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
	Run      *RunResult // of EventDone
}

// An EventKind says what a [RunEvent] is.
type EventKind string

// The kinds of event.
const (
	EventText      EventKind = "text"      // the next piece of the model's message
	EventReasoning EventKind = "reasoning" // the next piece of its reasoning
	EventRetry     EventKind = "retry"     // the turn starts again, and its pieces so far are void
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

const (
	defaultMaxTurns       = 10
	defaultMaxConcurrency = 8

	// lastSaveTimeout bounds the save at the end of a run, which outlives its context.
	lastSaveTimeout = 30 * time.Second
)

// A modelLoop is one run. Its conversation is at every moment one that a provider
// accepts: a call that has no result yet has a message that says so.
type modelLoop struct {
	*Client
	tk       *Toolkit
	model    Model
	request  ModelRequest // the parts that every turn shares
	exposure *exposure
	listen   func(RunEvent) // nil if nobody does
	conv     Conversation
	encoder  conversationEncoder
	unsaved  bool
	result   RunResult
}

func (c *Client) run(ctx context.Context, in *Input, listen func(RunEvent)) (*RunResult, error) {
	l := &modelLoop{Client: c, listen: listen}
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
	rec := recordFrom(ctx).derive(ctx)
	rec.nests, rec.client.ComesBack, rec.client.Journal, rec.client.Scope = false, true, nil, ""
	if rec.client.Wait == nil && !rec.client.Remote {
		rec.client.Wait = c.WaitFor.waiter()
	}
	stop, err := l.run(rec, in)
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

func (l *modelLoop) run(ctx context.Context, in *Input) (StopReason, error) {
	if err := l.prepare(ctx); err != nil {
		return "", err
	}
	if remote, ok := l.model.(*remoteModel); ok && l.Model == nil { // made for this run
		closeAll := remote.endpoint.OwnConnections()
		defer closeAll()
	}
	if err := l.start(ctx, in); err != nil {
		return "", err
	}
	for {
		switch {
		case l.conv.Pending() != nil:
			return StopPending, nil
		case l.result.Turns >= cmp.Or(l.MaxTurns, defaultMaxTurns):
			return StopMaxTurns, nil
		}
		reply, err := l.generate(ctx)
		if err != nil {
			return "", err
		}
		if stop, err := l.act(ctx, reply); stop != "" || err != nil {
			return stop, err
		}
	}
}

// prepare settles the model, the system prompt and the tools.
func (l *modelLoop) prepare(ctx context.Context) (err error) {
	if min(l.MaxTurns, l.MaxConcurrency, l.MaxResultBytes) < 0 {
		return errors.New("the client's MaxTurns, MaxConcurrency and MaxResultBytes must not be negative")
	}
	l.tk = l.Toolkit
	if l.tk == nil {
		l.tk = newToolkit(Options{})
	}
	if l.tk.closed() {
		return ErrClosed
	}
	s := l.tk.snapshot()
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
	l.show(s, &recordFrom(ctx).call.Caller)
	return nil
}

// show settles what the model is shown on every turn of the run.
func (l *modelLoop) show(s *snapshot, caller *Caller) {
	l.request = ModelRequest{System: l.System, encoded: &encodedRequest{}}
	l.exposure = &exposure{search: l.Search, always: setOf(l.AlwaysShow)}
	if skillTool, skills := s.skillsFor(caller); skillTool != nil {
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
}

// start brings the input into the conversation.
func (l *modelLoop) start(ctx context.Context, in *Input) error {
	messages, speaks := l.conv.Messages, strings.TrimSpace(in.Prompt) != "" || len(in.Images) > 0
	switch {
	case speaks && in.Answer != nil:
		return errors.New("the input has both a message and an Answer")
	case in.Answer != nil:
		return l.resume(ctx, in)
	case speaks:
		for i, image := range in.Images {
			if err := image.check(); err != nil {
				return fmt.Errorf("image %d: %w", i+1, err)
			}
		}
		for i := range messages {
			messages[i].Pending = nil
		}
		l.conv.Messages = append(messages, Message{Role: RoleUser, Text: in.Prompt, Images: in.Images})
	case len(messages) == 0 || messages[len(messages)-1].Role == RoleAssistant:
		return errors.New("the prompt is empty")
	}
	return nil
}

// resume runs the first waiting call again with its answer. Of two runs with one request
// only one gets further: the one whose save comes first or, with no store, the one that the ledger lets through.
func (l *modelLoop) resume(ctx context.Context, in *Input) error {
	i := l.conv.waiting()
	if i < 0 {
		return errors.New("the conversation is not waiting for an answer")
	}
	call, pending := l.conv.callOf(i), l.conv.Messages[i].Pending
	reply, err := in.Answer.internal().Reply()
	if err == nil {
		_, err = pending.Request.internal().Check(reply)
	}
	err = cmp.Or(err, ctx.Err())
	if err != nil {
		return err
	}
	l.conv.Messages[i] = failedCall(call, noteInterrupted)
	if err := l.keep(ctx); err != nil {
		return err
	}
	ledger := l.tk.ledger
	if in.claimed || l.Store != nil && l.conv.ID != "" {
		ledger = nil
	}
	return l.runCalls(ctx, []ToolCall{call}, l.conv.Messages[i:], func(ctx context.Context, _ ToolCall) (*Result, error) {
		return l.tk.resume(ctx, pending, *in.Answer, ledger)
	})
}

// generate calls the model between the hooks.
func (l *modelLoop) generate(ctx context.Context) (*ModelReply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	req, streamed := l.request, false
	req.Messages = slices.Clip(l.conv.Messages)
	if l.listen != nil {
		req.Emit = func(e RunEvent) {
			streamed = e.Kind == EventText || streamed && e.Kind != EventRetry
			l.listen(e)
		}
	}
	if l.BeforeModel != nil {
		req.Messages, req.Tools = slices.Clone(req.Messages), slices.Clone(req.Tools)
		if err := l.BeforeModel(ctx, &req); err != nil {
			return nil, err
		}
	}
	reply, err := l.model.Generate(ctx, &req)
	if err != nil {
		return nil, err
	}
	if reply == nil {
		return nil, errors.New("the model returned no reply and no error")
	}
	l.result.Turns++
	l.result.Usage.add(reply.Usage)
	if l.AfterModel != nil {
		if err := l.AfterModel(ctx, &req, reply); err != nil {
			return nil, err
		}
	}
	if !streamed && reply.Message.Text != "" {
		l.emit(RunEvent{Kind: EventText, Text: reply.Message.Text})
	}
	return reply, nil
}

// act adds a reply to the conversation and runs its calls. It returns no reason if
// the run goes on.
func (l *modelLoop) act(ctx context.Context, reply *ModelReply) (StopReason, error) {
	m := reply.Message
	m.Role, m.Calls = RoleAssistant, wellFormedCalls(m.Calls)
	l.conv.Messages, l.result.Text = append(l.conv.Messages, m), m.Text
	if reply.Pin && !l.conv.Pinned {
		l.conv.Pinned, l.conv.System, l.conv.Tools = true, l.request.System, make([]ToolInfo, len(l.request.Tools))
		for i, t := range l.request.Tools {
			l.conv.Tools[i] = ToolInfo{Name: t.Name, Title: t.Title, Description: t.Description, InputSchema: t.InputSchema}
		}
	}
	broken, note := reply.Stop == StopLength || reply.Stop == StopRefused, noteInterrupted
	if broken {
		note = noteCutOff
	}
	first := len(l.conv.Messages)
	for _, call := range m.Calls {
		l.conv.Messages = append(l.conv.Messages, failedCall(call, note))
	}
	if broken || len(m.Calls) == 0 {
		l.unsaved, l.result.Conversation = true, &l.conv
		return cmp.Or(reply.Stop, StopDone), nil
	}
	if err := l.keep(ctx); err != nil {
		return "", err
	}
	return "", l.runCalls(ctx, m.Calls, l.conv.Messages[first:], l.execute)
}

// wellFormedCalls gives each call an id, and arguments that can be stored as JSON.
func wellFormedCalls(calls []ToolCall) []ToolCall {
	calls = slices.Clone(calls)
	for i := range calls {
		call := &calls[i]
		if call.ID == "" {
			call.ID = "call_" + rand.Text()
		}
		call.Args = rawjson.OrEmpty(call.Args)
		if !json.Valid(call.Args) {
			call.Args = rawjson.Quote(string(call.Args))
		}
	}
	return calls
}

// keep saves the conversation, and makes it the run's.
func (l *modelLoop) keep(ctx context.Context) error {
	if err := l.saveWith(ctx, &l.conv, &l.encoder); err != nil {
		// Results that are in get one more try, at the end of the run.
		l.unsaved = l.unsaved && !errors.Is(err, ErrConversationChanged)
		return err
	}
	l.unsaved, l.result.Conversation = false, &l.conv
	return nil
}

func (l *modelLoop) emit(e RunEvent) {
	if l.listen != nil {
		l.listen(e)
	}
}

// What a model reads in place of a result.
const (
	noteInterrupted = "The run was interrupted during this call. The tool may or may not have run."
	noteNotStarted  = "The run was stopped before this call. The tool did not run."
	noteCutOff      = "The message with this call was cut off. The tool did not run."
	noteUnanswered  = "The call stopped for an answer from the user, who gave none. It asked: "
)

func failedCall(call ToolCall, note string) Message {
	return Message{Role: RoleTool, CallID: call.ID, Text: note, IsError: true}
}

func (l *modelLoop) execute(ctx context.Context, call ToolCall) (*Result, error) {
	return l.tk.execute(ctx, l.exposure, call.Name, call.Args)
}

// runCalls runs calls side by side, and puts their results in the first messages of
// out. Events reach the listener from this goroutine alone.
func (l *modelLoop) runCalls(ctx context.Context, calls []ToolCall, out []Message, execute func(context.Context, ToolCall) (*Result, error)) (failure error) {
	type outcome struct {
		index  int
		result *Result
		err    error
	}
	var (
		wg       sync.WaitGroup
		outcomes = make(chan outcome, len(calls))
		progress = make(chan RunEvent)
		results  = make([]*Result, len(calls))
	)
	ctx, cancel := context.WithCancel(ctx)
	defer wg.Wait() // the listener may panic
	defer cancel()
	l.unsaved = true
	for next, running := 0, 0; next < len(calls) || running > 0; {
		if next < len(calls) && running < cmp.Or(l.MaxConcurrency, defaultMaxConcurrency) {
			i, call := next, calls[next]
			next++
			if ctx.Err() == nil {
				l.emit(RunEvent{Kind: EventCall, Call: call})
			}
			if ctx.Err() != nil {
				out[i], failure = failedCall(call, noteNotStarted), cmp.Or(failure, ctx.Err())
				continue
			}
			running++
			wg.Go(func() {
				result, err := execute(l.reporting(ctx, call, progress), call)
				outcomes <- outcome{i, result, err}
			})
			continue
		}
		select {
		case e := <-progress:
			l.emit(e)
		case o := <-outcomes:
			running--
			if errors.Is(o.err, ErrToolNotFound) {
				o.result = ErrorResult(o.err)
			} else if o.err != nil {
				failure = cmp.Or(failure, o.err)
				cancel()
				continue
			}
			results[o.index], out[o.index] = o.result, l.resultMessage(calls[o.index], o.result)
			l.emit(RunEvent{Kind: EventResult, Call: calls[o.index], Result: o.result})
		}
	}
	for i, result := range results {
		if result != nil {
			l.result.Calls = append(l.result.Calls, CallRecord{calls[i], result})
		}
	}
	return failure
}

// reporting returns a context whose progress goes to events, if anybody listens.
func (l *modelLoop) reporting(ctx context.Context, call ToolCall, events chan<- RunEvent) context.Context {
	if l.listen == nil {
		return ctx
	}
	return WithProgress(ctx, func(p Progress) {
		select {
		case events <- RunEvent{Kind: EventProgress, Call: call, Progress: p}:
		case <-ctx.Done():
		}
	})
}

// resultMessage returns what the model is shown of a result.
func (l *modelLoop) resultMessage(call ToolCall, result *Result) Message {
	if p := result.Pending(); p != nil {
		m := failedCall(call, noteUnanswered+p.Request.Message)
		m.Pending = p
		return m
	}
	m := Message{Role: RoleTool, CallID: call.ID, IsError: result.IsError()}
	m.Text, m.Images = result.ForModel(l.MaxResultBytes)
	return m
}
