package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/auditlog"
)

// An Event is something that has happened in a toolkit: see [Options.OnEvent].
type Event struct {
	// Method says what has happened:
	//
	//	"tools/call"      a call has ended, has stopped for an answer, or was refused
	//	"resources/read"  likewise for the resource whose URI is Target
	//	"prompts/get"     likewise for the prompt named Target
	//	"question"        a call has put a request to its client or to a webhook
	//	"answer"          the reply has come, or has failed to
	//	"auth"            a request for the path Target was refused for its token
	//	"reload"          a new config has come into force, or was refused
	Method  string
	Outcome Outcome
	Err     error // the reason for an outcome, if a Go error gives one

	// Call is the call, read or prompt that the event belongs to, and its ID joins their
	// events. Of a tool that was not found, Call.Tool has only the name.
	Call Call
	// Client is the name that an MCP client gives itself. For "auth" it is the remote address.
	Client string
	// Target is as Method says. For a question or an answer it is MCP's method, such as
	// "elicitation/create" or "sampling/createMessage", where that is known.
	Target string

	Time     time.Time     // when it began
	Duration time.Duration // of a call, a read or a prompt
	Result   *Result       // of a call that has one

	// Request is what a person was asked, and Answer what they said. The answer to an MCP
	// server or an agent has no Request if the call had stopped for it.
	Request *Request
	Answer  *Answer
	By      string // who answered: the caller, or whoever a webhook names
}

// An Outcome says how an [Event] ended.
type Outcome string

// The outcomes.
const (
	OutcomeOK       Outcome = "ok"
	OutcomeError    Outcome = "error"
	OutcomeDenied   Outcome = "denied"   // refused before it ran; of an answer, declined
	OutcomePending  Outcome = "pending"  // waiting for an answer
	OutcomeCanceled Outcome = "canceled" // its context ended; of an answer, dismissed
)

const methodCall = "tools/call"

// A refusal is the error of a call that the toolkit has not let run. It names the call,
// since a tool that has run may fail with the refusal of a call that it made.
type refusal struct {
	error
	callID string
}

func (r *refusal) Unwrap() error { return r.error }

// observed reports whether anything takes events.
func (tk *Toolkit) observed() bool { return tk.opts.OnEvent != nil || tk.state.Load().audit != nil }

// emit hands an event to whatever takes them.
func (tk *Toolkit) emit(ctx context.Context, e *Event) {
	if e.Time.IsZero() {
		e.Time = time.Now()
	}
	if audit := tk.state.Load().audit; audit != nil {
		audit.Write(e.entry())
	}
	if tk.opts.OnEvent == nil {
		return
	}
	defer func() {
		if v := recover(); v != nil {
			tk.log.Error("panic in OnEvent", "method", e.Method, "panic", v)
		}
	}()
	tk.opts.OnEvent(ctx, *e)
}

// event returns the start of an event that belongs to the record's call.
func (r *record) event(method string) Event {
	return Event{Method: method, Call: r.call, Client: r.clientName(), Time: time.Now()}
}

func (r *record) clientName() string {
	if r.client.MCP == nil {
		return ""
	}
	return r.client.MCP.ClientName()
}

// finish completes the event of a call, a read or a prompt that has ended with err, and emits it.
func (tk *Toolkit) finish(ctx context.Context, e *Event, err error) {
	e.Duration, e.Err, e.Outcome = time.Since(e.Time), err, OutcomeOK
	refused, _ := errors.AsType[*refusal](err)
	switch {
	case refused != nil && refused.callID == e.Call.ID:
		e.Outcome = OutcomeDenied
	case errors.Is(err, ErrPending):
		e.Outcome = OutcomePending
	case err != nil && ctx.Err() != nil:
		e.Outcome = OutcomeCanceled
	case err != nil || e.Result != nil && e.Result.IsError():
		e.Outcome = OutcomeError
	}
	tk.emit(ctx, e)
}

// runChain takes a call through the middleware to its tool, and reports it.
func (tk *Toolkit) runChain(rec, from *record) (result *Result, err error) {
	if !tk.observed() {
		return tk.chain(rec, &rec.call)
	}
	rec.client.Observer = &questionObserver{tk, rec}
	if !from.nests {
		rec.client.ObserveRelayed()
	}
	e := rec.event(methodCall)
	if refused := tk.checkAudit(rec.call.ID); refused != nil {
		result = ErrorResult(refused)
	} else {
		result, err = tk.chain(rec, &rec.call)
	}
	cause := err
	if err == nil {
		e.Result, cause = result, result.err
	}
	tk.finish(rec, &e, cause)
	return result, err
}

// reportRefusal reports a call that has not reached the middleware, and returns err.
func (tk *Toolkit) reportRefusal(ctx context.Context, from *record, tool ToolInfo, args json.RawMessage, err error) error {
	if !tk.observed() {
		return err
	}
	e, cause := from.event(methodCall), err
	e.Call = Call{ID: tk.newCallID(), Tool: tool, Args: args, Meta: from.client.Meta, Caller: from.call.Caller}
	if ctx.Err() == nil {
		cause = &refusal{err, e.Call.ID}
	}
	at := from.derive(ctx) // it stands for the call, so that OriginFrom can tell where that came from
	at.depth++
	tk.finish(at, &e, cause)
	return err
}

// track is for a read or a prompt what [Toolkit.run] is for a call: it counts the request
// against its caller's rate limit, holds up a shutdown for it, and reports it. client is
// the one that send uses, and must have a journal.
func (tk *Toolkit) track(ctx context.Context, client *ask.Client, method, target string, args json.RawMessage, send func() (rawjson.Object, error)) (result rawjson.Object, err error) {
	open := tk.traffic.Enter()
	defer tk.traffic.Leave()
	from, journal := recordFrom(ctx), client.Journal
	journal.CallID = cmp.Or(journal.CallID, tk.newCallID())
	if tk.observed() {
		rec := &record{Context: ctx, client: *client, depth: from.depth + 1, call: Call{ID: journal.CallID, Args: args, Meta: client.Meta, Caller: from.call.Caller}}
		client.Observer = &questionObserver{tk, rec}
		client.ObserveRelayed()
		e := rec.event(method)
		e.Target = target
		defer func() { tk.finish(rec, &e, err) }()
	}
	if !open && !from.underWay() {
		return nil, &refusal{ErrClosed, journal.CallID}
	}
	if err := tk.checkAudit(journal.CallID); err != nil {
		return nil, err
	}
	if err := tk.charge(&from.call.Caller, &journal.Charged); err != nil {
		return nil, &refusal{err, journal.CallID}
	}
	return send()
}

// A questionObserver makes events of the questions of one call, and of their answers.
type questionObserver struct {
	tk  *Toolkit
	rec *record
}

func (o *questionObserver) event(method, mcpMethod string, params json.RawMessage) *Event {
	e := o.rec.event(method)
	e.Target = mcpMethod
	if mcpMethod == wire.Elicit && params != nil {
		e.Request = new(publicRequest(ask.RequestOf(params)))
	}
	return &e
}

func (o *questionObserver) Asked(method string, params json.RawMessage) {
	e := o.event("question", method, params)
	e.Outcome = OutcomePending
	o.tk.emit(o.rec, e)
}

func (o *questionObserver) Answered(method string, params, reply json.RawMessage, err error) {
	o.answeredBy(o.rec.call.Caller.Name, method, params, reply, err)
}

func (o *questionObserver) answeredBy(by, method string, params, reply json.RawMessage, err error) {
	e := o.event("answer", method, params)
	e.Outcome, e.Err, e.By = OutcomeOK, err, by
	switch {
	case err != nil:
		e.Outcome, e.By = OutcomeError, ""
	case method == wire.Elicit:
		answer, _ := ask.Request{}.Check(reply) // a malformed one has no action
		e.Answer = new(publicAnswer(answer))
		e.Outcome = cmp.Or(outcomeOfAction[e.Answer.Action], OutcomeError)
	}
	o.tk.emit(o.rec, e)
}

var outcomeOfAction = map[Action]Outcome{Accept: OutcomeOK, Decline: OutcomeDenied, Cancel: OutcomeCanceled}

// entry returns the event as the audit log takes it.
func (e *Event) entry() *auditlog.Entry {
	entry := &auditlog.Entry{
		Time: e.Time, Duration: e.Duration, Method: e.Method, Target: e.Target, Outcome: string(e.Outcome), Err: e.Err,
		ID: e.Call.ID, Caller: e.Call.Caller.Name, Client: e.Client, By: e.By, Args: e.Call.Args,
		Tool: e.Call.Tool.Name, Server: e.Call.Tool.Server, OriginalName: e.Call.Tool.OriginalName,
	}
	if e.Request != nil {
		entry.Kind, entry.Message = string(e.Request.Kind), e.Request.Message
	}
	if e.Result != nil {
		entry.Result = e.Result.object()
	}
	return entry
}

// checkAudit returns the refusal of a call whose event could not be recorded, or nil.
func (tk *Toolkit) checkAudit(callID string) error {
	if audit := tk.state.Load().audit; audit != nil && !audit.Ready() {
		return &refusal{fmt.Errorf("%w: the audit log can't be written, so nothing ran; see the server's log", ErrDenied), callID}
	}
	return nil
}
