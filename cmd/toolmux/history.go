package main

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// The limits of the history. Callers and servers choose its texts, so each is cut.
const (
	keptCalls      = 200 // that have gone well, and as many that have not
	maxNameBytes   = 200
	maxDetailBytes = 8 << 10
)

// A history holds the latest calls. Those that have failed are kept apart, so that a flood of good ones does not push them out.
type history struct {
	content bool // keep arguments and results too

	mu        sync.Mutex
	good, bad ring
}

type ring struct {
	calls []pastCall
	next  int // the place of the oldest, once it is full
}

// A pastCall is a call, a read or a prompt that has ended, or a request whose token was refused.
type pastCall struct {
	Time      time.Time       `json:"time"`
	ID        string          `json:"id,omitempty"`
	Method    string          `json:"method"`
	Name      string          `json:"name"`
	Server    string          `json:"server,omitempty"`
	Caller    string          `json:"caller"`
	Client    string          `json:"client,omitempty"`
	Outcome   toolmux.Outcome `json:"outcome"`
	Took      time.Duration   `json:"-"`
	Error     string          `json:"error,omitempty"`
	Arguments string          `json:"-"`
	Result    string          `json:"-"`
}

// isFailure reports whether an outcome counts as a failure, in the history and in the counts.
func isFailure(o toolmux.Outcome) bool {
	return o == toolmux.OutcomeError || o == toolmux.OutcomeDenied
}

func (c *pastCall) Failed() bool { return isFailure(c.Outcome) }

func (h *history) add(e *toolmux.Event) {
	call := pastCall{
		Time: e.Time, ID: e.Call.ID, Method: e.Method, Outcome: e.Outcome, Took: e.Duration, Server: e.Call.Tool.Server,
		Name: excerpt(cmp.Or(e.Call.Tool.Name, e.Target), maxNameBytes), Caller: callerName(e.Call.Caller.Name), Client: excerpt(e.Client, maxNameBytes),
	}
	if e.Outcome != toolmux.OutcomeOK && e.Outcome != toolmux.OutcomePending {
		cause := errorText(e.Err)
		if cause == "" && e.Result != nil {
			cause = e.Result.Text()
		}
		call.Error = excerpt(cause, maxDetailBytes)
	}
	if h.content {
		call.Arguments = excerpt(e.Call.Args, maxDetailBytes)
		if e.Result != nil && e.Outcome != toolmux.OutcomePending {
			result, _ := e.Result.MarshalJSON()
			call.Result = excerpt(result, maxDetailBytes)
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r := &h.good
	if call.Failed() {
		r = &h.bad
	}
	if len(r.calls) < keptCalls {
		r.calls = append(r.calls, call)
	} else {
		r.calls[r.next], r.next = call, (r.next+1)%keptCalls
	}
}

// newestFirst returns the calls that are kept.
func (h *history) newestFirst() []pastCall {
	h.mu.Lock()
	calls := slices.Concat(h.good.calls, h.bad.calls)
	h.mu.Unlock()
	slices.SortFunc(calls, func(a, b pastCall) int { return b.Time.Compare(a.Time) })
	return calls
}

// excerpt returns a copy of the start of text, which may be a view of a whole message.
func excerpt[T ~string | ~[]byte](text T, limit int) string {
	return strings.Clone(textfile.Cut(text, limit))
}

// callerName returns a caller's name as it may be shown. What follows "anonymous#" derives from a credential.
func callerName(name string) string {
	if name == "" || strings.HasPrefix(name, "anonymous#") {
		return "anonymous"
	}
	return name
}
