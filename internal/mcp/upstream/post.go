package upstream

import (
	"context"

	"github.com/toolmux/toolmux/internal/mcp/wire"
)

const (
	maxPosts = 1024
	// A cancellation waits as a number, so that a great many fit. Only a remote server
	// that takes requests and no notifications can come near the limit.
	maxToCancel   = 1 << 18
	maxCancellers = 16
)

func cancellation(id int64) []byte { return wire.Cancellation(number(id)).Line() }

// postAsync posts a message in the background. A server that does not take them loses the surplus.
func (c *conn) postAsync(msg []byte) {
	select {
	case c.posts <- struct{}{}:
	default:
		return
	}
	c.tasks.run(func() {
		defer func() { <-c.posts }()
		c.post(msg)
	})
}

// post sends a message that nobody waits for. A local server gets it whenever it reads again.
func (c *conn) post(msg []byte) {
	ctx := c.ctx
	if c.cfg.URL != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.cfg.CallTimeout)
		defer cancel()
	}
	if err := c.transport.post(ctx, msg); err != nil {
		c.debug("could not send a message", []byte(err.Error()))
	}
}

// cancelAsync tells the server in the background to stop work on a request. The conn's mutex must be held.
func (c *conn) cancelAsync(id int64) {
	if len(c.toCancel) < maxToCancel {
		c.toCancel = append(c.toCancel, id)
	}
	if c.cancellers < maxCancellers && c.tasks.run(c.sendCancellations) {
		c.cancellers++
	}
}

func (c *conn) sendCancellations() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.toCancel) > 0 && c.ctx.Err() == nil {
		id := c.toCancel[0]
		c.toCancel = c.toCancel[1:]
		c.mu.Unlock()
		c.post(cancellation(id))
		c.mu.Lock()
	}
	c.toCancel = nil
	c.cancellers--
}
