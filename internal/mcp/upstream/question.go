package upstream

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An old server's request does not say which call it is for, unless it comes on that
// call's HTTP stream. Every call in flight is then a suspect. The question is put once
// all suspects have one owner, and a call that succeeds meanwhile is cleared. So that
// it comes to that, the calls of a tool that is known to ask take turns by owner.

const (
	maxQuestions = 1024
	holdWait     = 5 * time.Second        // how long a question waits for its suspects to narrow
	turnWait     = 30 * time.Second       // how long a call waits for its turn, before it goes anyway
	settleWait   = 250 * time.Millisecond // for a parked call to have asked all that it asks at once
	headStart    = 100 * time.Millisecond // for a tool's first call, to show whether it asks
)

var (
	errNoOwner = errors.New("toolmux refused the question: calls of several callers are in flight or were just cancelled, " +
		"and this protocol version does not say whose it is; try again")
	errNoCall = errors.New("toolmux refused the question: no call is in flight that it could belong to")
)

// A question is an open request of an old server. The conn's mutex guards it.
type question struct {
	id, params json.RawMessage
	method     string
	tied       bool // it came on the stream of its one suspect
	suspects   []*exchange
	holder     *exchange     // the call that puts it; nil while it is held
	deadline   time.Duration // of the hold

	open  context.Context
	close context.CancelFunc
}

// A habit is what is known of one tool or prompt, or of reading resources.
type habit struct {
	target     string
	asks       bool
	trialUntil time.Duration // the end of the first call's head start; 0 once a call has had its reply
}

func (c *conn) asked(id json.RawMessage, method string, params json.RawMessage, via *exchange) {
	if method == "ping" {
		c.postAsync(response(id, json.RawMessage("{}"), nil))
		return
	}
	if wire.CapabilityFor(method, params) == nil {
		c.postAsync(response(id, nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "toolmux does not offer " + method}))
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	q := &question{id: id, method: method, params: params, tied: via != nil, deadline: clock() + min(holdWait, c.cfg.CallTimeout)}
	q.open, q.close = context.WithCancel(c.ctx)
	for _, ex := range c.pending {
		if ex.habit != nil && (via == nil || via == ex) {
			q.suspects = append(q.suspects, ex)
		}
	}
	q.suspects = c.withoutDormant(q.suspects)
	c.questions = append(c.questions, q)
	if len(c.questions) > maxQuestions {
		c.answer(q, nil, fmt.Errorf("toolmux refused the question: %d are open already", maxQuestions))
		return
	}
	c.sweepBy(q.deadline)
	c.assign(q)
}

// dormantFrom returns when a call that is parked or cancelled has been so for long
// enough not to count among its own party, or 0 for any other call.
func (c *conn) dormantFrom(ex *exchange) time.Duration {
	switch {
	case ex.abandoned != 0 && ex.call.Party == "": // two callers with no name may be two people
	case ex.abandoned != 0:
		return ex.abandoned + windDown
	case ex.parkedAt != 0 && c.isAsking(ex):
		return ex.parkedAt + settleWait
	}
	return 0
}

// withoutDormant clears the dormant suspects, if there are others and all are of one party.
func (c *conn) withoutDormant(suspects []*exchange) []*exchange {
	var awake []*exchange
	for _, ex := range suspects {
		if ex.call.Party != suspects[0].call.Party {
			return suspects
		}
		if from := c.dormantFrom(ex); from == 0 || from > clock() {
			awake = append(awake, ex)
		}
	}
	if awake == nil {
		return suspects
	}
	return awake
}

// assign gives a held question to a call, or refuses it, if its suspects allow that yet.
func (c *conn) assign(q *question) {
	var best *exchange
	oneOwner, oneHabit := true, true
	for _, ex := range q.suspects {
		oneOwner = oneOwner && ex.owner == q.suspects[0].owner
		oneHabit = oneHabit && ex.habit == q.suspects[0].habit
		if !ex.done && (best == nil || c.likelier(ex, best)) {
			best = ex
		}
	}
	if best != nil && oneHabit && !q.tied {
		c.learn(best.habit)
	}
	switch {
	case best == nil:
		c.answer(q, nil, errNoCall)
	case oneOwner:
		q.holder = best
		best.push(event{question: q})
	case !slices.ContainsFunc(q.suspects, func(ex *exchange) bool { return !ex.done && c.couldRemain(q, ex.owner) }):
		c.refuse(q)
	}
}

// couldRemain reports whether the suspects can still narrow to an owner. One that has ended is there for good.
func (c *conn) couldRemain(q *question, owner any) bool {
	return !slices.ContainsFunc(q.suspects, func(ex *exchange) bool { return ex.done && ex.owner != owner })
}

// likelier orders the calls of one owner by how likely each is to be the one that asks.
func (c *conn) likelier(a, b *exchange) bool {
	holds := func(ex *exchange) bool {
		return slices.ContainsFunc(c.questions, func(q *question) bool { return q.holder == ex })
	}
	switch {
	case a.habit.asks != b.habit.asks:
		return a.habit.asks
	case holds(a) != holds(b):
		return holds(b)
	}
	return a.id < b.id == a.habit.asks
}

func (c *conn) learn(h *habit) {
	if !h.asks {
		h.asks = true
		c.server.askers.Store(h.target, true)
		c.changed.broadcast()
	}
}

func (c *conn) refuse(q *question) {
	for _, ex := range q.suspects {
		ex.refusal = cmp.Or(ex.refusal, errNoOwner)
	}
	c.answer(q, nil, errNoOwner)
}

// acquit updates the open questions for a call that has ended.
func (c *conn) acquit(ex *exchange) {
	if ex.err == nil || wire.PeerError(ex.err) != nil {
		ex.habit.trialUntil = 0
	}
	if len(c.questions) == 0 && ex.refusal == nil {
		return
	}
	failed := ex.err != nil || ex.result.True("isError")
	if errors.Is(ex.refusal, errNoOwner) && failed && (ex.err == nil || wire.PeerError(ex.err) != nil) {
		c.learn(ex.habit)
	}
	for _, q := range slices.Clone(c.questions) {
		i := slices.Index(q.suspects, ex)
		switch {
		case i < 0:
		case q.holder == nil:
			if !failed && !ex.habit.asks { // otherwise it may have given up on this very question
				q.suspects = slices.Delete(q.suspects, i, i+1)
			}
			c.assign(q)
		case !slices.ContainsFunc(q.suspects, func(ex *exchange) bool { return !ex.done }):
			c.answer(q, nil, errors.New("the call is over"))
		case q.holder == ex && errors.Is(ex.err, context.Canceled): // it may be for another call of that owner
			q.holder = nil
			c.assign(q)
		}
	}
}

func (c *conn) expireQuestions(now time.Duration) {
	for _, q := range slices.Clone(c.questions) {
		switch {
		case q.holder != nil:
		case q.deadline > now:
			c.sweepBy(q.deadline)
		default:
			c.refuse(q)
		}
	}
}

// isAsking reports whether a call may be waiting for an answer.
func (c *conn) isAsking(ex *exchange) bool {
	return slices.ContainsFunc(c.questions, func(q *question) bool { return slices.Contains(q.suspects, ex) })
}

func (c *conn) answer(q *question, result json.RawMessage, err error) {
	if c.forget(q) {
		c.postAsync(response(q.id, result, err))
	}
}

// retracted drops a question that the server has cancelled.
func (c *conn) retracted(id json.RawMessage) {
	if i := slices.IndexFunc(c.questions, func(q *question) bool { return bytes.Equal(q.id, id) }); i >= 0 {
		c.forget(c.questions[i])
	}
}

// forget closes a question, and reports whether it was open.
func (c *conn) forget(q *question) bool {
	i := slices.Index(c.questions, q)
	if i < 0 {
		return false
	}
	c.questions = slices.Delete(c.questions, i, i+1)
	q.close()
	for _, ex := range q.suspects {
		c.extend(ex)
	}
	return true
}

// logOwner returns the call that a log message can safely go to, or nil.
func (c *conn) logOwner(via *exchange) *exchange {
	var first, best *exchange
	for _, ex := range c.pending {
		wants := ex.call != nil && ex.call.Log != nil
		switch {
		case ex.call == nil || via != nil && via != ex:
			continue
		case ex.version == wire.NewVersion && (!wants || ex.call.LogLevel == ""): // such a server logs only when asked
			continue
		case first == nil:
			first = ex
		case first.owner != ex.owner:
			return nil
		}
		if wants && !ex.done && (best == nil || ex.id > best.id) {
			best = ex
		}
	}
	return best
}

// awaitTurn holds back a call to an old server while a question of its could not be told from another owner's.
func (c *conn) awaitTurn(ctx context.Context, ex *exchange) {
	name := ex.params.Get("name")
	h := c.habits[string(name)]
	if h == nil {
		h = &habit{target: string(name), trialUntil: clock() + headStart}
		_, h.asks = c.server.askers.Load(h.target)
		c.habits[h.target] = h
	}
	ex.habit = h
	if !h.asks && h.trialUntil == 0 {
		return
	}
	began := clock()
	for limit := began + min(turnWait, c.cfg.CallTimeout); (h.asks || h.trialUntil != 0) && ctx.Err() == nil && c.lost.Err() == nil; {
		var until time.Duration
		for _, other := range c.pending {
			switch {
			case other.habit == nil || other.owner == ex.owner:
			case h.asks && other.abandoned != 0:
				until = max(until, other.abandoned+windDown)
			case other.abandoned != 0:
				until = max(until, min(other.abandoned, began)+headStart)
			case !h.asks && other.habit == h:
				until = max(until, h.trialUntil)
			case c.dormantFrom(other) != 0 && other.call.Party == ex.call.Party:
				until = max(until, c.dormantFrom(other))
			case h.asks && other.habit.asks:
				until = limit
			}
		}
		wait := min(until, limit) - clock()
		if wait <= 0 {
			return
		}
		c.changed.wait(ctx, &c.mu, wait)
	}
}
