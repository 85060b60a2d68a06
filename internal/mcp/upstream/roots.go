package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An old server asks for the roots as it starts, and after each change. A client that has
// started the server itself has answered long before its first call. Here that call is what
// starts the server, so it has to let the answer go first. If the client has no standing
// stream, the call also carries the question, on an exchange that is never sent: an errand.

const (
	rootsWait = 5 * time.Second // how long an open question for roots holds calls back
	// rootsGrace is for the server to ask after a change, and to take up an answer. MCP has no way for it to say that it has.
	rootsGrace = 100 * time.Millisecond
)

// errRootsGiven ends an errand. The call that ran it has yet to be sent.
var errRootsGiven = errors.New("the server has its roots")

func (ex *exchange) isRootsErrand() bool { return ex.id == 0 }

func (c *conn) rootsChanged() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.announceRoots()
}

// announceRoots has the server ask for the roots again.
func (c *conn) announceRoots() {
	if version := c.hello.Load().version; version != "" && version != wire.NewVersion {
		c.postAsync(wire.Notification(wire.RootsChanged, nil).Line())
		c.rootsSettled, c.rootsMissed = clock()+rootsGrace, false
	}
}

// keepForNextCall leaves a question for roots open. A call may be waiting for the server's start, which may hang on it.
func (c *conn) keepForNextCall(q *question) {
	q.waiting = true
	c.changed.Broadcast()
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	c.server.wantsRoots = c
	c.server.changed.Broadcast()
}

// giveRoots returns errRootsGiven once the server has the roots that it has asked for.
// Otherwise it returns what the call must: an error, or a result that asks for them.
func (c *conn) giveRoots(ctx context.Context, call *Call) (rawjson.Object, error) {
	for {
		errand := c.awaitRoots(ctx, call)
		if errand == nil {
			return nil, errRootsGiven
		}
		result, err := errand.follow(ctx, call)
		if !errors.Is(err, errRootsGiven) {
			return result, err
		}
	}
}

// awaitRoots waits until the roots have settled, or returns an errand for a question that nobody has.
func (c *conn) awaitRoots(ctx context.Context, call *Call) *exchange {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.rootsMissed {
		c.announceRoots()
	}
	for limit := clock() + rootsWait; ctx.Err() == nil && c.lost.Err() == nil; {
		until := c.rootsSettled
		if i := slices.IndexFunc(c.questions, func(q *question) bool { return q.method == wire.ListRoots }); i >= 0 {
			q := c.questions[i]
			if q.waiting && call.takes(q) {
				errand := &exchange{conn: c, call: call, wake: make(chan struct{}, 1)}
				errand.hold(q)
				return errand
			}
			until = max(until, q.came+rootsWait)
		}
		left := min(until, limit) - clock()
		if left <= 0 {
			break
		}
		c.changed.Wait(ctx, &c.mu, left)
	}
	return nil
}
