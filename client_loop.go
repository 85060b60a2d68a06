package toolmux

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

const (
	defaultMaxTurns       = 10
	defaultMaxConcurrency = 8
	defaultMaxResultBytes = 100_000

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
	if l.conv, err = c.open(ctx, in); err != nil {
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
	if l.tk = l.Toolkit; l.tk == nil {
		l.tk = newToolkit(Options{})
	}
	if l.tk.closed() {
		return ErrClosed
	}
	s := l.tk.snapshot()
	if l.model = l.Model; l.model == nil {
		if s.config.LLM == nil {
			return errors.New(`there is no model: set the client's Model, or "llm" in the config`)
		}
		if l.model, err = NewModel(*s.config.LLM); err != nil {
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
	if err = cmp.Or(err, ctx.Err()); err != nil {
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
		if call.Args = rawjson.OrEmpty(call.Args); !json.Valid(call.Args) {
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
