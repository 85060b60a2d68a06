package ask

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// ErrPending is what a [Pause] matches.
var ErrPending = errors.New("the call needs an answer from a person")

// A Pause says that a call is not finished, since it needs an answer. It is made once,
// where the question is asked, and travels outward as an error or inside a result.
type Pause struct {
	// Relayed says that the requests are an MCP server's, which knows what the client can answer.
	Relayed bool
	// Abandon tells a server that waits for the answer that none will come. It is nil if none waits.
	Abandon func(context.Context)

	state   State
	journal *Journal // may still grow, while nested calls that run side by side finish
	unheard bool     // the client is Nobody
}

func (p *Pause) Error() string {
	_, request := p.state.Next()
	if p.unheard {
		return fmt.Sprintf("%v, and there is nobody to ask: %s", ErrPending, request.Message)
	}
	return fmt.Sprintf("%v: %s", ErrPending, request.Message)
}

// Is makes a Pause match [ErrPending].
func (p *Pause) Is(target error) bool { return errors.Is(ErrPending, target) }

// Check returns an error if the call could not go on without repeating a nested call.
func (p *Pause) Check() error {
	if p.journal == nil {
		return nil
	}
	p.journal.mu.Lock()
	defer p.journal.mu.Unlock()
	if p.journal.overflow {
		return fmt.Errorf("the call can't stop for an answer: the results of the tools that it has called are over the limit of %d bytes", maxJournalBytes)
	}
	return nil
}

// State returns what the call needs in order to go on, with the journal as it is now.
func (p *Pause) State() State {
	state := p.state
	if j := p.journal; j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		state.CallID, state.Charged, state.Answers = j.CallID, j.Charged.Load(), maps.Clone(j.entries)
	}
	return state
}

const version = 1

// State is the stored form of a paused call.
type State struct {
	Version int    `json:"v"`
	ID      string `json:"id,omitempty"` // of this pause, for a ledger; the first release wrote none
	CallID  string `json:"call,omitempty"`
	Charged bool   `json:"charged,omitempty"`

	// These identify the call in a Pending. The gateway leaves them out, since its sealed state is bound to the request.
	Caller string `json:"caller,omitempty"`
	Args   []byte `json:"args,omitempty"` // byte for byte, since a request may quote them
	Scope  string `json:"scope,omitempty"`

	Requests  rawjson.Object             `json:"requests,omitempty"`  // as MCP's inputRequests
	Responses rawjson.Object             `json:"responses,omitempty"` // those given so far, as MCP's inputResponses
	Answers   map[string]json.RawMessage `json:"answers,omitempty"`   // the entries of the journal

	// See [Client.Pause].
	Origin      string          `json:"origin,omitempty"`
	OriginState json.RawMessage `json:"originState,omitempty"`
}

// ParseState reads a stored state.
func ParseState(data []byte) (*State, error) {
	var s State
	if err := json.Unmarshal(data, &s); err != nil || s.Version != version {
		return nil, errors.New("it is damaged, or from a later version")
	}
	return &s, nil
}

// Next returns the first request that has no response, or an empty key.
func (s *State) Next() (key string, r Request) {
	for _, m := range s.Requests {
		if s.Responses.Get(m.Name) == nil {
			return m.Name, RequestOf(s.Requests.Object(m.Name).Get("params"))
		}
	}
	return "", Request{}
}

// Again returns a new pause, for the requests that still have no response.
func (s *State) Again() *Pause {
	p := &Pause{state: *s}
	p.state.ID = rand.Text()
	return p
}

// Resume returns the journal that brings the responses to whoever asked for them.
func (s *State) Resume() *Journal {
	j := &Journal{CallID: s.CallID, resumed: true, entries: map[string]json.RawMessage{}}
	j.Charged.Store(s.Charged)
	for key, entry := range s.Answers {
		j.entries[key] = entry
		j.size += len(key) + len(entry)
	}
	if s.Origin != "" {
		j.origin, j.originState, j.responses = s.Origin, s.OriginState, s.Responses
		return j
	}
	for _, m := range s.Requests {
		if response := s.Responses.Get(m.Name); response != nil {
			j.entries[m.Name], j.answered = response, j.answered.With(m.Name, response)
		}
	}
	return j
}
