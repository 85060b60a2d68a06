package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/modelwire/window"
)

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
	in        *Input
	tk        *Toolkit
	model     Model
	request   ModelRequest // the parts that every turn shares
	exposure  *exposure
	generator Model          // model, as Options.WrapRun has wrapped it
	listen    func(RunEvent) // nil if nobody does
	conv      Conversation
	view      conversationView
	saver     conversationSaver
	meter     tokenMeter
	unsaved   bool
	result    RunResult
}

func (l *modelLoop) run(ctx context.Context) (stop StopReason, err error) {
	if err := l.prepare(ctx); err != nil {
		return "", err
	}
	if remote, ok := l.model.(*remoteModel); ok && l.Model == nil { // made for this run
		closeAll := remote.endpoint.OwnConnections()
		defer closeAll()
	}
	do := func(ctx context.Context, model Model) (err error) {
		l.generator = model
		stop, err = l.takeTurns(ctx)
		return err
	}
	if wrap := l.tk.opts.WrapRun; wrap != nil {
		err = wrap(ctx, l.model, do)
	} else {
		err = do(ctx, l.model)
	}
	return stop, err
}

func (l *modelLoop) takeTurns(ctx context.Context) (StopReason, error) {
	if err := l.start(ctx, l.in); err != nil {
		return "", err
	}
	if l.conv.Pending() != nil {
		return StopPending, nil
	}
	maxTurns := cmp.Or(l.MaxTurns, defaultMaxTurns)
	if l.in.subAgent != nil { // its limit is for the whole task, however often that stops for an answer
		maxTurns -= l.in.subAgent.Turns
	}
	for {
		switch {
		case l.meter.spent():
			return StopBudget, nil
		case l.result.Turns >= maxTurns:
			return StopMaxTurns, nil
		}
		reply, err := l.turn(ctx)
		if err != nil {
			return "", err
		}
		if stop, err := l.act(ctx, reply); stop != "" || err != nil {
			return stop, err
		}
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
		m := Message{Role: RoleUser, Text: in.Prompt, Images: in.Images}
		if in.typed != nil && !in.typed.offered {
			m.Text += "\n\n" + in.typed.instruction()
		}
		l.conv.Messages = append(messages, m)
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
	return l.runCalls(ctx, []ToolCall{call}, i, func(ctx context.Context, _ ToolCall) (*Result, error) {
		if only := l.exposure.only; only != nil && !only[pending.Tool] && l.tk.listedFor(ctx).byName[pending.Tool] != nil {
			return nil, fmt.Errorf("%w: %q", ErrToolNotFound, pending.Tool)
		}
		return l.tk.resume(ctx, pending, *in.Answer, ledger)
	})
}

// turn gets the model's next message. If the request is too long for it, it tries once more with a shorter one.
func (l *modelLoop) turn(ctx context.Context) (*ModelReply, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	// Where a save is cheap, results do not wait for the model's reply, so that a crash meanwhile loses none.
	if _, ok := l.Store.(ConversationPatcher); ok && l.unsaved {
		if err := l.keep(ctx); err != nil {
			return nil, err
		}
	}
	l.view.follow(&l.conv)
	if _, err := l.compact(ctx); err != nil {
		return nil, err
	}
	if need := l.view.limit.Fixed + l.view.window.Tokens(); l.ContextTokens > 0 && need > l.ContextTokens {
		return nil, fmt.Errorf("%w: it needs about %d tokens even when shortened, %d of them for the system prompt and the tools, and ContextTokens is %d",
			ErrContextLength, need, l.view.limit.Fixed, l.ContextTokens)
	}
	reply, err := l.generate(ctx)
	if !errors.Is(err, ErrContextLength) {
		return reply, err
	}
	l.view.limit.Refused(l.view.window.Tokens(), err.Error())
	if shorter, compactErr := l.compact(ctx); !shorter {
		return nil, errors.Join(err, compactErr)
	}
	l.emit(RunEvent{Kind: EventRetry, Text: err.Error()})
	return l.generate(ctx)
}

// A conversationView is a conversation as the model is shown it.
type conversationView struct {
	window   window.Window
	limit    window.Limit
	messages []Message
}

// follow takes in the messages that the conversation has gained. They must not change afterwards.
func (v *conversationView) follow(conv *Conversation) {
	planned := false
	for _, m := range conv.Messages[v.window.Len():] {
		mirror := window.Message{Role: string(m.Role), Text: m.Text, Images: convertImages[[]byte](m.Images), CallID: m.CallID, IsError: m.IsError, Raw: len(m.Raw)}
		for _, call := range m.Calls {
			mirror.Calls = append(mirror.Calls, window.Call(call))
		}
		planned = v.window.Add(mirror, m.Compaction) || planned
		v.messages = append(v.messages, m)
	}
	if planned {
		v.rebuild(conv)
	}
}

// rebuild makes the messages anew, after a change of the window's plan.
func (v *conversationView) rebuild(conv *Conversation) {
	v.messages = make([]Message, 0, cap(v.messages))
	for shown := range v.window.Shown() {
		m := Message{Role: RoleUser}
		if shown.Source >= 0 {
			m = conv.Messages[shown.Source]
		}
		m.Text, m.Images = shown.Text, convertImages[Image](shown.Images)
		v.messages = append(v.messages, m)
	}
}

// compact shortens what the model is shown if that does not fit, and reports whether it has.
func (l *modelLoop) compact(ctx context.Context) (bool, error) {
	plan, err := l.view.window.Fit(window.Options{
		Tokens: l.view.limit.Room(), LimitImages: l.style() == "anthropic", Pinned: l.conv.Pinned,
		Summarize: func(system, message string) (string, error) {
			reply, err := l.callModel(ctx, &ModelRequest{Summary: true, System: system, Messages: []Message{{Role: RoleUser, Text: message}}})
			if err != nil {
				return "", fmt.Errorf("summarizing old turns: %w", err)
			}
			if reply.Stop == StopRefused {
				return "", nil
			}
			return reply.Message.Text, nil
		},
	})
	if plan == nil || err != nil {
		return false, err
	}
	last := len(l.conv.Messages) - 1
	l.conv.Messages[last].Compaction, l.unsaved = plan, l.result.Conversation == &l.conv
	l.saver.changed(last)
	l.view.rebuild(&l.conv)
	l.emit(RunEvent{Kind: EventCompact})
	return true, nil
}

// style returns the API that the model speaks, if that is known. Of a model that wraps another, its last turn tells.
func (l *modelLoop) style() string {
	if remote, ok := l.model.(*remoteModel); ok {
		return remote.style
	}
	for _, m := range slices.Backward(l.conv.Messages) {
		if m.Role == RoleAssistant {
			return m.Style
		}
	}
	return ""
}

// generate asks for a turn with the messages as they are shown now.
func (l *modelLoop) generate(ctx context.Context) (*ModelReply, error) {
	req, streamed := l.request, false
	req.Messages = slices.Clip(l.view.messages)
	if l.result.Turns > 0 && req.ToolChoice != ToolChoiceNone { // a model that must always call a tool can never answer
		req.ToolChoice = ""
	}
	if l.listen != nil {
		req.Emit = func(e RunEvent) {
			streamed = e.Kind == EventText || streamed && e.Kind != EventRetry
			l.listen(e)
		}
	}
	reply, err := l.callModel(ctx, &req)
	if err != nil {
		return nil, err
	}
	l.view.limit.Accepted(l.view.window.Tokens(), reply.Usage.InputTokens)
	if !streamed && reply.Message.Text != "" {
		l.emit(RunEvent{Kind: EventText, Text: reply.Message.Text})
	}
	l.emit(RunEvent{Kind: EventTurn, Turn: l.result.Turns, Usage: reply.Usage})
	return reply, nil
}

// callModel calls the model between the hooks, and counts the call.
func (l *modelLoop) callModel(ctx context.Context, req *ModelRequest) (*ModelReply, error) {
	if l.BeforeModel != nil {
		req.Messages, req.Tools = slices.Clone(req.Messages), slices.Clone(req.Tools)
		if err := l.BeforeModel(ctx, req); err != nil {
			return nil, err
		}
	}
	reply, err := l.generator.Generate(ctx, req)
	if err != nil {
		return nil, err
	}
	if reply == nil {
		return nil, errors.New("the model returned no reply and no error")
	}
	if !req.Summary {
		l.result.Turns++
	}
	l.meter.add(reply.Usage)
	if l.AfterModel != nil {
		if err := l.AfterModel(ctx, req, reply); err != nil {
			return nil, err
		}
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
		l.saver.changed(0)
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
		if typed := l.in.typed; typed != nil && !broken {
			if err := typed.readText(m.Text); err != nil {
				l.conv.Messages = append(l.conv.Messages, Message{Role: RoleUser, Text: fmt.Sprintf("I can't take that answer: %v. %s", err, typed.instruction())})
				return "", nil
			}
		}
		return cmp.Or(reply.Stop, StopDone), nil
	}
	if err := l.keep(ctx); err != nil {
		return "", err
	}
	if err := l.runCalls(ctx, m.Calls, first, l.execute); err != nil {
		return "", err
	}
	if slices.ContainsFunc(l.conv.Messages[first:], func(m Message) bool { return m.Pending != nil }) {
		return StopPending, nil
	}
	for _, call := range m.Calls {
		if l.isAnswer(call) && l.in.typed.read(call.Args, true) == nil {
			l.result.Text = string(call.Args)
			l.conv.Messages = append(l.conv.Messages, Message{Role: RoleAssistant, Text: l.result.Text})
			return StopDone, nil
		}
	}
	return "", nil
}

// isAnswer reports whether a call is of the tool that takes a typed answer.
func (l *modelLoop) isAnswer(call ToolCall) bool {
	return l.in.typed != nil && l.in.typed.shown && call.Name == l.in.typed.tool.Name
}

// keep saves the conversation, and makes it the run's.
func (l *modelLoop) keep(ctx context.Context) error {
	if err := l.saver.save(ctx, &l.conv); err != nil {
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

func (l *modelLoop) execute(ctx context.Context, call ToolCall) (*Result, error) {
	if l.in.ToolChoice == ToolChoiceNone { // not every server keeps to that
		return ErrorResult(errors.New("no tool can be called now; answer in text")), nil
	}
	if l.isAnswer(call) {
		if err := l.in.typed.read(call.Args, false); err != nil {
			return ErrorResult(invalidArguments(err)), nil
		}
		return TextResult("The answer is accepted."), nil
	}
	return l.tk.execute(ctx, l.exposure, call.Name, call.Args)
}

// runCalls runs calls side by side, and puts their results in the messages from
// first on. Events reach the listener from this goroutine alone.
func (l *modelLoop) runCalls(ctx context.Context, calls []ToolCall, first int, execute func(context.Context, ToolCall) (*Result, error)) (failure error) {
	type outcome struct {
		index  int
		result *Result
		err    error
	}
	var (
		wg       sync.WaitGroup
		out      = l.conv.Messages[first:]
		outcomes = make(chan outcome, len(calls))
		progress = make(chan RunEvent)
		results  = make([]*Result, len(calls))
	)
	ctx, cancel := context.WithCancel(ctx)
	defer wg.Wait() // the listener may panic
	defer cancel()
	l.unsaved = true
	l.saver.changed(first)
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
