package budget

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// Small is the size up to which a message is not counted, since its connection costs as much.
const Small = 16 << 10

// The default limits. With the copies that are made of them, a caller's bytes fit in 1 GiB.
const (
	defaultCalls = 2000
	defaultBytes = 64 << 20
)

// A Set is the budgets of one toolkit. The zero value has no limits.
//
// They are apart so that nothing waits for room that only its own end would free: a result
// does not wait for the requests of calls, nor a call for the streams that listen for it.
type Set struct {
	Calls, Streams              *Budget
	Requests, Results, Progress *Budget // in bytes
	Pacer                       *Pacer
}

// NewSet returns budgets with the default limits.
func NewSet() Set {
	open := func(what string, patience time.Duration) *Budget {
		return &Budget{what: what, patience: patience, accounts: map[string]account{}}
	}
	s := Set{
		Calls:    open("calls in flight (limits.calls)", 0),
		Streams:  open("open streams (limits.calls)", 0),
		Requests: open("bytes of requests in flight (limits.bytes)", 5*time.Second),
		Results:  open("bytes of unread results (limits.bytes)", 10*time.Second),
		Progress: open("bytes of unread progress (limits.bytes)", 0),
	}
	s.Pacer = newPacer(s.Requests, s.Results)
	s.SetLimits(0, 0)
	return s
}

// SetLimits changes the limits of a set from [NewSet]. 0 means the default.
func (s Set) SetLimits(calls, bytes int64) {
	calls, bytes = cmp.Or(calls, defaultCalls), cmp.Or(bytes, defaultBytes)
	s.Calls.setLimit(calls)
	s.Streams.setLimit(calls)
	s.Requests.setLimit(bytes)
	s.Results.setLimit(bytes)
	s.Progress.setLimit(bytes / 4)
}

// Outlast counts a request of that size for work that goes on after it has been answered.
func (s Set) Outlast(caller string, size int) Hold {
	hold := s.Requests.For(caller)
	if size > Small {
		hold.Force(int64(size))
	}
	return hold
}

// PlacesFor returns how many of a fixed number of places one caller may take. A named one
// leaves a quarter to the others. The caller with no name is usually the only one.
func PlacesFor(caller string, places int) int {
	if caller == "" {
		return places
	}
	return places - places/4
}

// NotRun returns the error for a request that has been refused room.
func NotRun(refusal error) error {
	return fmt.Errorf("%w; nothing ran; try again shortly", refusal)
}

// Dropped returns the error for a result that has been refused room.
func Dropped(refusal error) error {
	return fmt.Errorf("the request ran, but its result was dropped: %w", refusal)
}

// ResultKey is the key under which a call's context has an empty [Hold] of its caller's results.
type ResultKey struct{}

// ForResult returns an empty hold for the result of the call of ctx. Outside a call it has no limit.
func ForResult(ctx context.Context) Hold {
	hold, _ := ctx.Value(ResultKey{}).(Hold)
	return hold
}
