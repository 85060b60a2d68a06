package toolmux

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Pending is a call that has stopped for an answer. It can be stored as JSON and
// given to [Toolkit.Resume], in another process too. Its holder is trusted: State
// has the answers given so far.
type Pending struct {
	Tool    string          `json:"tool"`
	Args    json.RawMessage `json:"args"`
	Request Request         `json:"request"`
	State   json.RawMessage `json:"state"`

	resumed atomic.Bool
}

// Pending returns what the call waits for, or nil if it has finished.
func (r *Result) Pending() *Pending {
	if r.pause == nil {
		return nil
	}
	return r.pause.pending
}

// Resume answers a pending call and runs it again, for the same caller. A Pending resumes once.
func (tk *Toolkit) Resume(ctx context.Context, p *Pending, a Answer) (*Result, error) {
	if p == nil {
		return nil, errors.New("there is no pending call to resume")
	}
	var state pauseState
	if err := json.Unmarshal(p.State, &state); err != nil || state.Version != pauseVersion {
		return nil, fmt.Errorf("the state of the pending call of %q is damaged, or from a later version", p.Tool)
	}
	if state.Caller != routeFrom(ctx).caller.Name {
		return nil, fmt.Errorf("the pending call of %q belongs to the caller %q: resume it under WithCaller", p.Tool, state.Caller)
	}
	reply, err := a.reply()
	if err != nil {
		return nil, fmt.Errorf("the answer's content: %w", err)
	}
	if p.resumed.Swap(true) {
		return nil, fmt.Errorf("the pending call of %q has been resumed already", p.Tool)
	}
	key, _ := state.next()
	state.Responses = state.Responses.With(key, reply)
	if key, _ = state.next(); key != "" {
		return state.pendingIn(p.Tool), nil
	}
	ctx = withRoute(ctx, func(rt *route) { rt.resumes, rt.replay = true, state.resume(state.Responses) })
	return tk.Execute(ctx, p.Tool, state.Args)
}

const pauseVersion = 1

// A pauseState is all that a stopped call needs in order to go on.
type pauseState struct {
	Version   int            `json:"v"`
	Caller    string         `json:"caller,omitempty"`
	Charged   bool           `json:"charged,omitempty"`   // against the rate limit
	Args      []byte         `json:"args,omitempty"`      // of a Pending, byte for byte, since a request may quote them
	Requests  rawjson.Object `json:"requests,omitempty"`  // as MCP's inputRequests
	Responses rawjson.Object `json:"responses,omitempty"` // those that are in, as MCP's inputResponses
	Answers   rawjson.Object `json:"answers,omitempty"`   // to the earlier Asks of the call, and the results that they led to

	// If the requests come from an MCP server or an agent, these say which of its
	// tools, prompts or resources made them, and what it wants back with the responses.
	Origin      string          `json:"origin,omitempty"`
	OriginState json.RawMessage `json:"originState,omitempty"`

	relayed bool // the requests come from an MCP server, which knows what the client can answer
}

// next returns the first request that has no response.
func (s *pauseState) next() (key string, r Request) {
	for _, m := range s.Requests {
		if s.Responses.Get(m.Name) == nil {
			return m.Name, requestOf(s.Requests.Object(m.Name).Get("params"))
		}
	}
	return "", Request{}
}

// resume returns the replay that brings responses to whoever asked for them.
func (s *pauseState) resume(responses rawjson.Object) *replay {
	r := &replay{answers: s.Answers, charged: s.Charged}
	if s.Origin != "" {
		r.origin, r.originState, r.responses = s.Origin, s.OriginState, responses
		return r
	}
	for _, m := range s.Requests {
		r.answers = r.answers.With(m.Name, responses.Get(m.Name))
	}
	return r
}

// A pause is the error with which a call stops for an answer.
type pause struct {
	pauseState
	pending *Pending
}

func (p *pause) Error() string {
	_, r := p.next()
	return fmt.Sprintf("%v, and there is nobody to ask: %s", ErrPending, r.Message)
}

func (p *pause) Is(target error) bool { return errors.Is(ErrPending, target) }

func (p *pause) result() *Result {
	result := ErrorResult(p)
	result.pause = p
	return result
}

// pendingIn returns the result of the named call. Of nested calls, the outermost is
// the one to run again.
func (s pauseState) pendingIn(tool string) *Result {
	p := &pause{s, &Pending{Tool: tool, Args: s.Args}}
	_, p.pending.Request = p.next()
	p.pending.State, _ = json.Marshal(s) // its parts are valid JSON
	return p.result()
}
