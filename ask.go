package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

// A Request is something that a call needs from a person.
type Request struct {
	Kind    RequestKind     `json:"kind"`
	Message string          `json:"message"`
	Schema  json.RawMessage `json:"schema,omitempty"` // a flat object schema for the answer's Content
	URL     string          `json:"url,omitempty"`    // the page to open, for RequestAuthorization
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
var ErrPending = errors.New("the call needs an answer from a person")

// Ask puts a request to the person behind a call, from a tool or a middleware.
//
// Where the answer can't be waited for, the error matches [ErrPending]. Return that
// error: the call's result is then [Pending]. When the answer comes, the call runs
// again from the top, and Ask returns the answer if the request is the same. So ask
// before you act, and keep the time of day out of the message.
func Ask(ctx context.Context, r Request) (Answer, error) {
	rt, params := routeFrom(ctx), r.params()
	key := rt.replay.key(append([]byte(scopeOf(ctx)), params...))
	reply, _ := rt.replay.answer(key)
	switch {
	case reply != nil:
	case rt.ask != nil:
		var err error
		if reply, err = rt.ask(ctx, methodElicit, params); err != nil {
			return Answer{}, err
		}
	default:
		request := rawjson.Object{{Name: "method", Value: rawjson.Quote(methodElicit)}, {Name: "params", Value: params}}
		return Answer{}, rt.replay.pause(pauseState{Requests: rawjson.Object{{Name: key, Value: request.JSON()}}})
	}
	return checkAnswer(requestOf(params), reply)
}

func checkAnswer(r Request, reply json.RawMessage) (Answer, error) {
	var a Answer
	if err := json.Unmarshal(reply, &a); err != nil {
		return Answer{}, fmt.Errorf("the answer is malformed: %w", err)
	}
	if a.Action != Accept && a.Action != Decline {
		a.Action = Cancel
	}
	if a.Action != Accept || r.Schema == nil {
		return a, nil
	}
	checker, err := typeschema.NewChecker(r.Schema)
	if err == nil {
		err = checker.Check(orEmpty(a.Content))
	}
	if err != nil {
		return Answer{}, fmt.Errorf("the answer does not fit the request: %w", err)
	}
	return a, nil
}

const (
	methodElicit = "elicitation/create"
	metaKind     = "toolmux/kind" // carries a request's kind in an elicitation's _meta
)

// params returns r as the params of an MCP elicitation.
func (r Request) params() json.RawMessage {
	o := rawjson.Object{{Name: "mode", Value: rawjson.Quote("form")}, {Name: "message", Value: rawjson.Quote(r.Message)}}
	switch {
	case r.URL != "":
		sum := sha256.Sum256([]byte(r.URL))
		o = o.With("mode", rawjson.Quote("url")).With("url", rawjson.Quote(r.URL)).With("elicitationId", rawjson.Quote(hex.EncodeToString(sum[:8])))
	case r.Schema != nil:
		o = o.With("requestedSchema", objectSchema(r.Schema))
	case r.Kind == RequestQuestion:
		o = o.With("requestedSchema", json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"]}`))
	default:
		o = o.With("requestedSchema", json.RawMessage(`{"type":"object","properties":{}}`))
	}
	if r.Kind != "" {
		o = o.With("_meta", rawjson.Object{{Name: metaKind, Value: rawjson.Quote(string(r.Kind))}}.JSON())
	}
	return o.JSON()
}

// requestOf reads the params of an MCP elicitation.
func requestOf(params json.RawMessage) Request {
	o, _ := rawjson.ParseObject(params)
	r := Request{Kind: RequestInput, Message: o.Text("message"), Schema: o.Get("requestedSchema"), URL: o.Text("url")}
	if r.URL != "" {
		r.Kind = RequestAuthorization
	}
	r.Kind = cmp.Or(RequestKind(o.Object("_meta").Text(metaKind)), r.Kind)
	return r
}

// reply returns a as the result of an MCP elicitation.
func (a Answer) reply() (json.RawMessage, error) {
	a.Action = cmp.Or(a.Action, Cancel)
	return json.Marshal(a)
}

// withWaitFor lets f answer for a Go caller that has no other way to.
func withWaitFor(ctx context.Context, f WaitFor) context.Context {
	if rt := routeFrom(ctx); f == nil || rt.ask != nil || rt.remote {
		return ctx
	}
	return withRoute(ctx, func(rt *route) {
		rt.ask = func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			if method != methodElicit {
				return nil, fmt.Errorf("only an MCP client can answer %s, and this call has none", method)
			}
			answer, err := f(ctx, requestOf(params))
			if err != nil {
				return nil, err
			}
			return answer.reply()
		}
	})
}
