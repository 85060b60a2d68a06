package upstream

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/rawjson"
)

// An old server's request does not say which call it is for, unless it comes on that
// call's HTTP stream. Every call in flight is then a suspect. The question is put once
// all suspects have one owner, and a call that succeeds meanwhile is cleared. So that
// it comes to that, the calls of a tool that is known to ask take turns by owner.

const (
	maxQuestions = 1024
	holdWait     = 5 * time.Second        // how long a question waits for its suspects to narrow
	turnWait     = 30 * time.Second       // how long a call waits for its turn, before it goes anyway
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
		c.tell(response(id, json.RawMessage("{}"), nil))
		return
	}
	if method != "elicitation/create" && method != "sampling/createMessage" {
		c.tell(response(id, nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "toolmux does not offer " + method}))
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
	if c.questions = append(c.questions, q); len(c.questions) > maxQuestions {
		c.answerLocked(q, nil, fmt.Errorf("toolmux refused the question: %d are open already", maxQuestions))
		return
	}
	c.sweepBy(q.deadline)
	c.assign(q)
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
		c.answerLocked(q, nil, errNoCall)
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
		ex.refused = true
	}
	c.answerLocked(q, nil, errNoOwner)
}

// acquit updates the open questions for a call that has ended.
func (c *conn) acquit(ex *exchange) {
	if ex.err == nil || rpcError(ex.err) != nil {
		ex.habit.trialUntil = 0
	}
	if len(c.questions) == 0 && !ex.refused {
		return
	}
	failed := ex.err != nil || ex.result.True("isError")
	if ex.refused && failed && (ex.err == nil || rpcError(ex.err) != nil) {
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
			c.answerLocked(q, nil, errors.New("the call is over"))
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

// put puts a question to a caller. It reports whether the call must be parked for it.
func (c *conn) put(ctx context.Context, q *question, call *Call) (park bool) {
	if q.open.Err() != nil {
		return false
	}
	if call.Ask == nil && !canAnswer(call.Capabilities, q) {
		c.answer(q, nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "the client that made the call does not support this kind of " + q.method})
		return false
	}
	if c.expectVisit(q.params, call); call.Ask == nil {
		return true
	}
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(q.open, cancel)()
	if answer, err := call.ask(asking, q.method, q.params); ctx.Err() == nil {
		c.answer(q, answer, err)
	}
	return false
}

func canAnswer(capabilities json.RawMessage, q *question) bool {
	offered, _ := rawjson.ParseObject(capabilities)
	if q.method != "elicitation/create" {
		return offered.Object("sampling") != nil
	}
	modes := offered.Object("elicitation")
	if params, _ := rawjson.ParseObject(q.params); params.Text("mode") == "url" {
		return modes.Get("url") != nil
	}
	return modes != nil && (modes.Get("form") != nil || modes.Get("url") == nil) // {} means forms
}

// expectVisit notes who is to hear that an elicitation by URL is complete.
func (c *conn) expectVisit(params json.RawMessage, call *Call) {
	if call.Completed == nil {
		return
	}
	o, _ := rawjson.ParseObject(params)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.visits) >= maxQuestions { // the notice is optional, and many never come
		clear(c.visits)
	}
	if id := o.Text("elicitationId"); id != "" {
		c.visits[id] = call.Completed
	}
}

func (c *conn) answer(q *question, result json.RawMessage, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.answerLocked(q, result, err)
}

func (c *conn) answerLocked(q *question, result json.RawMessage, err error) {
	if c.forget(q) {
		c.tell(response(q.id, result, err))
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
		case ex.version == newVersion && (!wants || ex.call.LogLevel == ""): // such a server logs only when asked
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
	if ex.habit = h; !h.asks && h.trialUntil == 0 {
		return
	}
	began := clock()
	for limit := began + min(turnWait, c.cfg.CallTimeout); (h.asks || h.trialUntil != 0) && ctx.Err() == nil && c.lost.Err() == nil; {
		var until time.Duration
		for _, other := range c.pending {
			switch {
			case other.habit == nil || other.owner == ex.owner:
			case h.asks && other.abandoned != 0:
				until = max(until, other.abandoned+lastWords)
			case other.abandoned != 0:
				until = max(until, min(other.abandoned, began)+headStart)
			case !h.asks && other.habit == h:
				until = max(until, h.trialUntil)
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
