package upstream

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// streamWait is how long the first list waits for the stream of changes. Some servers
// send nothing on it, not even headers, until the first change.
const streamWait = 250 * time.Millisecond

// followChanges opens the stream on which the server announces changes, where it needs one.
func (c *conn) followChanges(ctx context.Context) {
	var open stream
	if c.isNew() {
		var filter rawjson.Object
		for _, feature := range []string{"tools", "prompts", "resources"} {
			if c.hello.Load().capabilities.Object(feature).True("listChanged") {
				filter = filter.With(feature+"ListChanged", []byte("true"))
			}
		}
		if filter != nil {
			open = c.listener(filter, func(agreed rawjson.Object) bool {
				c.setAnnounced(true, agreed)
				return slices.ContainsFunc(filter, func(m rawjson.Member) bool { return agreed.True(m.Name) })
			})
		}
	} else if w, ok := c.transport.(*streamable); ok {
		listen := w.listener()
		open = func(ctx context.Context, opened func()) error {
			c.setAnnounced(true, nil) // some servers send not even headers until the first change
			return listen(ctx, opened)
		}
	} else {
		c.setAnnounced(true, nil)
	}
	if open != nil {
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithTimeout(ctx, min(streamWait, time.Until(deadline)/4))
		defer cancel()
		followed := func(ctx context.Context, opened func()) error {
			defer c.setAnnounced(false, nil)
			return open(ctx, opened)
		}
		_ = c.keepOpen(ctx, c.lost, followed, func() { c.refresh(toolList, promptList, resourceList, templateList) })
	}
}

// A stream receives notifications until it breaks. It calls opened once they flow.
type stream func(ctx context.Context, opened func()) error

// errNoStream says that a server does not offer a stream.
var errNoStream = errors.New("the server offers no stream of notifications")

// listener returns a new server's stream. The server may agree to less than the filter, and enough says whether that is of use.
func (c *conn) listener(filter rawjson.Object, enough func(agreed rawjson.Object) bool) stream {
	return func(ctx context.Context, opened func()) error {
		params := rawjson.Object{{Name: "notifications", Value: filter.JSON()}}
		ex := &exchange{method: "subscriptions/listen", version: wire.NewVersion, params: params}
		ex.opened = func(agreed rawjson.Object) {
			if agreed == nil {
				agreed = filter
			}
			if enough(agreed) {
				opened()
			} else {
				c.abandon(ex, &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "the server has declined the subscription"})
			}
		}
		_, err := c.roundTrip(ctx, ex)
		return err
	}
}

// keepOpen keeps a stream open for life, and waits until it first is or ctx ends. It
// calls missed whenever the stream opens later than that, as there has been a gap.
func (c *conn) keepOpen(ctx, life context.Context, open stream, missed func()) error {
	first := make(chan error, 1)
	var waited, everOpen atomic.Bool
	defer waited.Store(true)
	report := func(err error) {
		select {
		case first <- err:
		default:
		}
	}
	c.tasks.run(func() {
		for failures := 0; ; failures++ {
			began := clock()
			err := open(life, func() {
				if everOpen.Swap(true) || waited.Load() {
					missed()
				}
				report(nil)
			})
			if !everOpen.Load() {
				report(errors.Join(err, errNoStream))
				if wire.PeerError(err) != nil || errors.Is(err, errNoStream) {
					return
				}
			} else if err != nil && life.Err() == nil {
				c.refresh(toolList) // to see whether the server still works
			}
			if clock()-began > stableAfter {
				failures = 0
			}
			if !wait.AtMost(life, max(backoff(failures), c.server.heldOff()), nil) {
				return
			}
		}
	})
	select {
	case err := <-first:
		if e, ok := errors.AsType[*jsonrpc.Error](err); ok {
			return e
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
