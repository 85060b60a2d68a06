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

	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An old server's request does not say which call it is for, unless it comes on that
// call's HTTP stream. That does no harm, because an instance serves one caller: any way
// to that caller will do. A shared instance takes only the requests that do say.

const maxQuestions = 1024

var (
	errShared = errors.New(`toolmux refused the question: it names no call, and all callers share this server; ` +
		`remove "instance": "shared" to let it ask`)
	errNobody   = errors.New("toolmux refused the question: no call is running, and the client is not listening")
	errCallOver = errors.New("the call is over")
)

// A question is an open request of an old server. The conn's mutex guards it.
type question struct {
	id, params json.RawMessage
	method     string
	came       time.Duration
	via        *exchange // the call on whose stream it came, or nil
	lastID     int64     // of the newest request when it came

	holder  *exchange // the call that puts it to the client, or nil
	waiting bool      // nobody has it yet; see roots.go
	open    context.Context
	close   context.CancelFunc
}

// mayBeOf reports whether a call could be waiting for the answer.
func (q *question) mayBeOf(ex *exchange) bool {
	return ex.call != nil && (q.via == ex || q.via == nil && ex.id <= q.lastID)
}

// asked takes a request of the server.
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
	q := question{id: id, method: method, params: params, came: clock(), lastID: c.lastID}
	if via != nil && via.call != nil && !via.done {
		q.via = via
	}
	switch {
	case len(c.questions) >= maxQuestions:
		c.postAsync(response(id, nil, fmt.Errorf("toolmux refused the question: %d are open already", maxQuestions)))
	case q.via == nil && c.cfg.Shared:
		c.postAsync(response(id, nil, errShared))
	default:
		c.assign(q)
	}
}

// assign opens a question, and finds it a way to the client.
func (c *conn) assign(from question) {
	q := &from
	q.holder, q.waiting = nil, false
	q.open, q.close = context.WithCancel(c.ctx)
	c.questions = append(c.questions, q)
	var best *exchange
	for _, ex := range c.pending {
		if q.mayBeOf(ex) && !ex.cutOff && (best == nil || c.carriesBetter(q, ex, best)) {
			best = ex
		}
	}
	listening := q.via == nil && c.session != nil && c.session.Listening()
	switch {
	case listening && (best == nil || !best.call.takes(q) || q.method == wire.ListRoots): // roots are the session's, and no call's
		go c.askSession(c.session, q)
	case best != nil:
		best.hold(q)
	case q.method == wire.ListRoots && c.hasRoots:
		c.keepForNextCall(q)
	default:
		c.answer(q, nil, errNobody)
	}
}

// carriesBetter orders the calls that could carry a question: first those whose client can
// answer it, then those that are not busy with another, and then the newest.
func (c *conn) carriesBetter(q *question, a, b *exchange) bool {
	holdsOne := func(ex *exchange) bool {
		return slices.ContainsFunc(c.questions, func(other *question) bool { return other.holder == ex })
	}
	switch {
	case a.call.takes(q) != b.call.takes(q):
		return a.call.takes(q)
	case holdsOne(a) != holdsOne(b):
		return holdsOne(b)
	}
	return a.id > b.id
}

func (ex *exchange) hold(q *question) {
	q.holder, q.waiting = ex, false
	ex.push(event{question: q})
}

// release settles the open questions once a call has ended, which is no longer pending.
func (c *conn) release(ex *exchange, abandoned bool) {
	for _, q := range slices.Clone(c.questions) {
		if q.holder == nil || !q.holder.done {
			continue
		}
		wanted := false
		for _, other := range c.pending {
			wanted = wanted || q.mayBeOf(other)
		}
		switch {
		case wanted && (!abandoned || q.holder != ex): // its holder goes on asking, for another call
		case wanted || q.via == nil && (q.method == wire.ListRoots || !abandoned):
			c.forget(q)
			c.assign(*q)
		default:
			c.answer(q, nil, errCallOver)
		}
	}
}

// isAsking reports whether a call may be waiting for an answer.
func (c *conn) isAsking(ex *exchange) bool {
	return slices.ContainsFunc(c.questions, func(q *question) bool { return q.mayBeOf(ex) })
}

func (c *conn) answer(q *question, result json.RawMessage, err error) {
	if !c.forget(q) {
		return
	}
	c.postAsync(response(q.id, result, err))
	if q.method == wire.ListRoots {
		c.rootsSettled = clock() + rootsGrace
	}
}

// retracted drops a question that the server has cancelled.
func (c *conn) retracted(id json.RawMessage) {
	if i := slices.IndexFunc(c.questions, func(q *question) bool { return bytes.Equal(q.id, id) }); i >= 0 {
		c.rootsMissed = c.rootsMissed || c.questions[i].waiting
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
	c.changed.Broadcast()
	for _, ex := range c.pending {
		if q.mayBeOf(ex) {
			c.extend(ex)
		}
	}
	if q.holder != nil && q.holder.isRootsErrand() && !q.holder.done {
		c.finishLocked(q.holder, nil, errRootsGiven)
	}
	return true
}

// logOwner returns the call that carries a log message to the client: the one on whose
// stream it came, or else the newest that wants it. It may return nil.
func (c *conn) logOwner(via *exchange) (owner *exchange) {
	if via != nil && via.call != nil && !via.done {
		return via
	}
	if c.cfg.Shared {
		return nil
	}
	for _, ex := range c.pending {
		if ex.call != nil && ex.call.Log != nil && (owner == nil || ex.id > owner.id) {
			owner = ex
		}
	}
	return owner
}
