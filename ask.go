package toolmux

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Request is something that a call needs from a person.
type Request struct {
	Kind    RequestKind     `json:"kind"`
	Message string          `json:"message"`
	Schema  json.RawMessage `json:"schema,omitempty"` // a flat object schema for the answer's Content
	URL     string          `json:"url,omitempty"`    // the page to open, for RequestAuthorization
	Server  string          `json:"server,omitempty"` // the MCP server that asks, if one does; [Ask] ignores it
}

// A RequestKind says what a [Request] is for.
type RequestKind string

// The kinds of request.
const (
	RequestInput         RequestKind = "input"         // fill in a form; the default
	RequestApproval      RequestKind = "approval"      // accept or decline
	RequestAuthorization RequestKind = "authorization" // do something at a URL
	RequestQuestion      RequestKind = "question"      // without a Schema, the Content is {"answer": text}
)

// An Answer is a person's reply to a [Request].
type Answer struct {
	Action  Action          `json:"action"`
	Content json.RawMessage `json:"content,omitempty"` // fits the request's Schema
}

// An Action is what a person did with a [Request].
type Action string

// The actions. An answer with none of them counts as Cancel.
const (
	Accept  Action = "accept"
	Decline Action = "decline"
	Cancel  Action = "cancel"
)

// WaitFor answers a request in process. It may be called concurrently.
type WaitFor func(context.Context, Request) (Answer, error)

// ErrPending is in the error of [Ask] where the answer can't be waited for.
var ErrPending = ask.ErrPending

// Ask puts a request to the person behind a call, from a tool or a middleware.
//
// Where the answer can't be waited for, the error matches [ErrPending]. Return that
// error: the call's result is then [Pending]. When the answer comes, the call runs
// again from the top, and Ask returns the answer if the request is the same. So ask
// before you act, and keep the time of day out of the message.
//
// Nobody is asked about a call whose arguments the tool's schema refuses: Ask returns that error.
func Ask(ctx context.Context, r Request) (Answer, error) {
	rec := recordFrom(ctx)
	if rec.entry != nil {
		if err := rec.entry.tool.checkAhead(rec.call.Args); err != nil {
			return Answer{}, err
		}
	}
	answer, err := rec.client.Ask(ctx, r.internal())
	return publicAnswer(answer), err
}

// Pending is a call that has stopped for an answer. It can be stored as JSON and
// given to [Toolkit.Resume], in another process too. Its holder is trusted: State
// has the answers given so far.
type Pending struct {
	Tool    string          `json:"tool"`
	Args    json.RawMessage `json:"args"`
	Request Request         `json:"request"`
	State   json.RawMessage `json:"state"`
}

// Pending returns what the call waits for, or nil if it has finished. A middleware
// sees it too, and passes the question on by returning the result.
func (r *Result) Pending() *Pending {
	pause, ok := errors.AsType[*ask.Pause](r.err)
	if !ok || r.paused == nil {
		return nil
	}
	state, call := pause.State(), r.paused
	state.Caller, state.Args, state.Scope = call.owner, call.args, call.client.Scope
	_, request := state.Next()
	text, _ := json.Marshal(state) // its parts are valid JSON
	return &Pending{Tool: call.entry.info.Name, Args: call.args, Request: publicRequest(request), State: text}
}

// pendingLife is how long a ledger keeps the record of a resumed call. A Pending does not expire.
const pendingLife = 100 * 365 * 24 * time.Hour

// Resume answers a pending call and runs it again, for the same caller.
//
// A Pending resumes once, and so do all its copies: in this toolkit, and in all that
// share its [Options.Ledger]. If Resume returns an error before the call has started, as
// for an ended context, the Pending is still good.
func (tk *Toolkit) Resume(ctx context.Context, p *Pending, a Answer) (*Result, error) {
	return tk.resume(ctx, p, a, tk.ledger)
}

// resume takes a nil ledger from a caller that has made sure by itself of resuming once.
func (tk *Toolkit) resume(ctx context.Context, p *Pending, a Answer, ledger Ledger) (*Result, error) {
	if p == nil {
		return nil, errors.New("there is no pending call to resume")
	}
	state, err := ask.ParseState(p.State)
	if err != nil {
		return nil, fmt.Errorf("the state of the pending call of %q: %w", p.Tool, err)
	}
	from := recordFrom(ctx).derive(ctx)
	if state.Caller != from.call.Caller.Name {
		return nil, fmt.Errorf("the pending call of %q belongs to the caller %q: resume it under WithCaller", p.Tool, state.Caller)
	}
	reply, err := a.internal().Reply()
	if err != nil {
		return nil, fmt.Errorf("the answer's content: %w", err)
	}
	exposed := tk.exposureWithSearch(p.Tool) // a middleware may have asked about search_tools
	e, err := tk.find(ctx, &from.call.Caller, exposed, p.Tool)
	if err != nil {
		return nil, err
	}
	if ledger != nil {
		if err := spend(ctx, ledger, p.Tool, state); err != nil {
			return nil, err
		}
	}
	key, _ := state.Next()
	state.Responses = state.Responses.With(key, reply)
	from.nests, from.client.ComesBack, from.client.Scope = false, true, state.Scope
	if unanswered, _ := state.Next(); unanswered != "" {
		from.entry, from.args, from.owner = e, state.Args, state.Caller
		return from.outcome(ctx, nil, state.Again())
	}
	from.client.Journal = state.Resume()
	return tk.run(ctx, from, exposed, e, state.Args)
}

// spend uses a pending call up.
func spend(ctx context.Context, ledger Ledger, tool string, state *ask.State) error {
	id := state.ID
	if id == "" { // the first release stored none, so its content has to stand for it
		text, _ := json.Marshal(state)
		id = fmt.Sprintf("%s %x", tool, sha256.Sum256(text))
	}
	first, err := ledger.Spend(ctx, "pending "+id, time.Now().Add(pendingLife))
	if err != nil {
		return fmt.Errorf("the answer can't be recorded, so %q did not run: %w", tool, err)
	}
	if !first {
		return fmt.Errorf("the pending call of %q has been resumed already", tool)
	}
	return nil
}

// A Ledger records which answers have been used, for the processes that share it.
type Ledger interface {
	// Spend reports whether this is the first use of id. The record is needed until expires.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

// waiter returns f as a way to answer MCP's requests, or nil if f is.
func (f WaitFor) waiter() ask.WaitFunc {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
		if method != wire.Elicit {
			return nil, fmt.Errorf("only an MCP client can answer %s, and this call has none", method)
		}
		answer, err := f(ctx, publicRequest(ask.RequestOf(params)))
		if err != nil {
			return nil, err
		}
		return answer.internal().Reply()
	}
}

func publicRequest(r ask.Request) Request {
	return Request{RequestKind(r.Kind), r.Message, r.Schema, r.URL, r.Server}
}

func publicAnswer(a ask.Answer) Answer { return Answer{Action(a.Action), a.Content} }

func (r Request) internal() ask.Request {
	return ask.Request{Kind: string(r.Kind), Message: r.Message, Schema: r.Schema, URL: r.URL}
}

func (a Answer) internal() ask.Answer {
	return ask.Answer{Action: string(a.Action), Content: a.Content}
}
