package upstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	parkedLife  = 10 * time.Minute
	maxParked   = 1000 // of one instance
	statePrefix = "toolmux-parked-"
	visitPrefix = "toolmux-visit-"
	gatherWait  = 20 * time.Millisecond
)

var errUnknownState = errors.New("the call that this answer is for has expired or has been answered already; nothing was run")

// A parking holds what waits for its caller to come back with an answer: the calls to an old
// server, and the visits of a new server's tasks. Each counts as a call in flight.
type parking struct {
	mu    sync.Mutex
	calls map[string]*parkedCall
}

type parkedCall struct {
	server    *Server
	ex        *exchange // nil for a visit
	questions []*question
	request   budget.Hold
	expiry    *time.Timer
}

func questionKey(i int) string { return fmt.Sprint("question", i+1) }

func isParkedState(state string) bool { return strings.HasPrefix(state, statePrefix) }

// gather returns first, and the questions that follow it at once, so that one round trip answers them all.
func (ex *exchange) gather(ctx context.Context, first *question, call *Call) []*question {
	questions := []*question{first}
	for found := true; found && wait.AtMost(ctx, gatherWait, nil); {
		var more []*question
		ex.conn.mu.Lock()
		ex.events = slices.DeleteFunc(ex.events, func(e event) bool {
			if e.question != nil {
				more, ex.queued = append(more, e.question), ex.queued-e.weight()
			}
			return e.question != nil
		})
		ex.conn.mu.Unlock()
		found = false
		for _, q := range more {
			if ex.put(ctx, q, call) {
				questions, found = append(questions, q), len(questions) < maxQuestions
			}
		}
	}
	return slices.DeleteFunc(questions, func(q *question) bool { return q.open.Err() != nil })
}

// park returns the input_required result that a new server would have sent.
func (p *parking) park(ctx context.Context, ex *exchange, first *question, call *Call) (rawjson.Object, error) {
	questions := ex.gather(ctx, first, call)
	if len(questions) == 0 || ctx.Err() != nil {
		return ex.follow(ctx, call)
	}
	state := statePrefix + rand.Text()
	parked := &parkedCall{server: ex.conn.server, ex: ex, questions: questions, request: ex.conn.cfg.Budgets.Outlast(call.Caller, call.Params.Size())}
	if !p.add(state, parked) {
		parked.request.Release()
		parked.cancel(context.Canceled)
		return nil, fmt.Errorf("the call was cancelled at its question, since %d others wait for answers", maxParked)
	}
	requests := make(rawjson.Object, len(questions))
	for i, q := range questions {
		requests[i] = wire.InputRequest(questionKey(i), q.method, q.params)
	}
	return wire.NeedsInput(requests, rawjson.Quote(state)), nil
}

// Park keeps the server of the visit from being idle or retiring, for a while after the visit
// has ended. It returns the ticket for [Pool.Revisit].
func (v *Visit) Park() (ticket string) {
	ticket = visitPrefix + rand.Text()
	v.cfg.Pool.parked.add(ticket, &parkedCall{server: v.Server}) // with no room, the ticket is like one that has expired
	return ticket
}

// Revisit goes on with the visit of a ticket, unless that has expired. Then it begins a visit of otherwise.
func (p *Pool) Revisit(ticket string, otherwise *Server) (Visit, error) {
	if strings.HasPrefix(ticket, visitPrefix) {
		if parked := p.parked.take(ticket); parked != nil {
			return Visit{parked.server}, nil
		}
	}
	return otherwise.Visit()
}

// add parks something under a state, and reports whether its server had room.
func (p *parking) add(state string, parked *parkedCall) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if parked.server.parked >= maxParked {
		return false
	}
	if p.calls == nil {
		p.calls = map[string]*parkedCall{}
	}
	parked.server.busy.Add(1)
	parked.server.parked++
	parked.expiry = time.AfterFunc(parkedLife, func() { p.abandon(state) })
	p.calls[state] = parked
	return true
}

func (parked *parkedCall) cancel(err error) {
	if parked.ex != nil {
		parked.ex.conn.abandon(parked.ex, err)
	}
}

func (p *parking) take(state string) *parkedCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	parked := p.calls[state]
	if parked != nil {
		p.remove(state, parked)
	}
	return parked
}

func (p *parking) remove(state string, parked *parkedCall) {
	delete(p.calls, state)
	parked.expiry.Stop()
	parked.request.Release()
	parked.server.parked--
}

// Abandon cancels the call that an old server holds open at a question, if state is the requestState of one.
func (p *Pool) Abandon(state string) { p.parked.abandon(state) }

func (p *parking) abandon(state string) {
	if parked := p.take(state); parked != nil {
		parked.cancel(context.Canceled)
		parked.server.leave()
	}
}

// resume answers the questions of a parked call, and follows that call for its new caller.
func (p *parking) resume(ctx context.Context, state string, call *Call) (rawjson.Object, error) {
	parked := p.take(state)
	if parked == nil {
		return nil, errUnknownState
	}
	ex, c, responses := parked.ex, parked.ex.conn, call.Params.Object("inputResponses")
	defer c.server.leave()
	c.mu.Lock()
	ex.call = call
	for i, q := range parked.questions {
		if answer := responses.Get(questionKey(i)); rawjson.IsObject(answer) {
			c.answer(q, answer, nil)
		} else {
			ex.push(event{question: q})
		}
	}
	c.mu.Unlock()
	return ex.follow(ctx, call)
}

// drop forgets the calls of a server that has closed.
func (p *parking) drop(s *Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for state, parked := range p.calls {
		if parked.server == s {
			p.remove(state, parked)
			parked.cancel(errClosed)
		}
	}
}
