package upstream

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/rawjson"
)

const (
	parkedLife    = 10 * time.Minute
	maxParked     = 1000
	statePrefix   = "toolmux-parked-"
	questionKey   = "question"
	inputRequired = `"input_required"`
)

var errUnknownState = errors.New("the call that this answer is for has expired or has been answered already; nothing was run")

// A parking holds the calls to an old server that wait for their callers to come back with an answer.
type parking struct {
	mu    sync.Mutex
	calls map[string]*parkedCall
}

type parkedCall struct {
	ex       *exchange
	question *question
	expiry   *time.Timer
}

func isParkedState(state string) bool { return strings.HasPrefix(state, statePrefix) }

// park returns the input_required result that a new server would have sent.
func (p *parking) park(ex *exchange, q *question) (rawjson.Object, error) {
	state := statePrefix + rand.Text()
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.calls) >= maxParked {
		ex.conn.abandon(ex, context.Canceled)
		return nil, fmt.Errorf("the call was cancelled at its question, since %d others wait for answers", maxParked)
	}
	if p.calls == nil {
		p.calls = map[string]*parkedCall{}
	}
	ex.conn.server.busy.Add(1)
	p.calls[state] = &parkedCall{ex, q, time.AfterFunc(parkedLife, func() {
		if p.take(state) != nil {
			ex.conn.abandon(ex, context.Canceled)
			ex.conn.server.leave()
		}
	})}
	request := rawjson.Object{{Name: "method", Value: rawjson.Quote(q.method)}}.With("params", q.params)
	return rawjson.Object{
		{Name: "resultType", Value: []byte(inputRequired)},
		{Name: "inputRequests", Value: rawjson.Object{{Name: questionKey, Value: request.JSON()}}.JSON()},
		{Name: "requestState", Value: rawjson.Quote(state)},
	}, nil
}

func (p *parking) take(state string) *parkedCall {
	p.mu.Lock()
	defer p.mu.Unlock()
	parked := p.calls[state]
	if parked != nil {
		delete(p.calls, state)
		parked.expiry.Stop()
	}
	return parked
}

// resume answers the question of a parked call, and follows that call for its new caller.
func (p *parking) resume(ctx context.Context, state string, call *Call) (rawjson.Object, error) {
	parked := p.take(state)
	if parked == nil {
		return nil, errUnknownState
	}
	ex, c, q := parked.ex, parked.ex.conn, parked.question
	defer c.server.leave()
	c.mu.Lock()
	ex.owner, ex.call = call.Owner, call
	c.mu.Unlock()
	if answer := call.Params.Object("inputResponses").Get(questionKey); rawjson.IsObject(answer) {
		c.answer(q, answer, nil)
	} else {
		c.mu.Lock()
		again := event{question: q}
		ex.events, ex.queued = append([]event{again}, ex.events...), ex.queued+again.weight()
		c.mu.Unlock()
	}
	return ex.follow(ctx, call)
}

// drop forgets the calls of a server that has closed.
func (p *parking) drop(s *Server) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for state, parked := range p.calls {
		if parked.ex.conn.server == s {
			delete(p.calls, state)
			parked.expiry.Stop()
		}
	}
}
