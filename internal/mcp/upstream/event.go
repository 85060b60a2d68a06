package upstream

import (
	"context"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// An event is a message for the caller, ahead of the result.
type event struct {
	params   rawjson.Object // of progress, or of a log message
	log      bool
	question *question
}

// push queues an event. Past the limits, the oldest notifications make room.
func (ex *exchange) push(e event) {
	if ex.done && e.question == nil {
		return
	}
	ex.events, ex.queued = append(ex.events, e), ex.queued+e.weight()
	for i := 0; !ex.done && i < len(ex.events) && (ex.queued > maxQueued && i < len(ex.events)-1 || !ex.countBacklog()); {
		if ex.events[i].question != nil {
			i++
			continue
		}
		ex.queued -= ex.events[i].weight()
		copy(ex.events[1:], ex.events[:i])
		ex.events[0], ex.events = event{}, ex.events[1:]
	}
	wait.Nudge(ex.wake)
}

// countBacklog reports whether the caller has room for the queued events, and takes it.
func (ex *exchange) countBacklog() bool {
	if ex.queued <= budget.Small {
		ex.backlog.Release()
		return true
	}
	return ex.backlog.Resize(int64(ex.queued)) == nil
}

func (e *event) weight() int { return eventWeight + e.params.Size() }

// await passes events to call until the exchange ends, or a question comes that only a later call can answer.
func (ex *exchange) await(ctx context.Context, call *Call) (rawjson.Object, *question, error) {
	c, ended := ex.conn, false
	defer func() {
		if !ended { // ctx is over, or a function of call has panicked
			c.abandon(ex, context.Canceled)
		}
	}()
	for passed := 0; ; {
		c.mu.Lock()
		ex.queued, passed = ex.queued-passed, 0
		ex.countBacklog()
		e, done := event{}, ex.done
		found := len(ex.events) > 0
		if found {
			e, ex.events[0], ex.events = ex.events[0], event{}, ex.events[1:]
			passed = e.weight()
		}
		if e.question != nil { // the loop may end at it
			ex.queued, passed = ex.queued-passed, 0
		}
		c.mu.Unlock()
		switch {
		case !found && done:
			ended = ctx.Err() == nil // otherwise it may have left a question unanswered
			return ex.result, nil, ex.err
		case ctx.Err() != nil:
			return nil, nil, ctx.Err()
		case !found:
			select {
			case <-ex.wake:
			case <-ctx.Done():
			}
		case e.question != nil:
			ended = ex.put(ctx, e.question, call)
			if ended {
				return nil, e.question, nil
			}
		case !e.log && call.Progress != nil:
			call.Progress(e.params)
		case e.log && call.Log != nil && wire.LevelReaches(e.params.Text("level"), call.LogLevel):
			call.Log(e.params)
		}
	}
}
