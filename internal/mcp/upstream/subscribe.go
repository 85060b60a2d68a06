package upstream

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// streamWait is how long the first list waits for the stream of changes. Some servers
// send nothing on it, not even headers, until the first change.
const streamWait = 250 * time.Millisecond

// subscriptions is who listens to which resource.
type subscriptions struct {
	mu    sync.Mutex
	byURI map[string][]*subscriber // a slice never changes once stored
}

type subscriber struct{ updated func(rawjson.Object) }

func newSubscriptions() *subscriptions {
	return &subscriptions{byURI: map[string][]*subscriber{}}
}

// Subscribe passes the params of the server's updates of a resource to updated,
// which must not block, until stop is called. It lasts across restarts.
func (s *Server) Subscribe(ctx context.Context, uri string, updated func(params rawjson.Object)) (stop func(), err error) {
	v, err := s.Visit()
	if err != nil {
		return nil, err
	}
	defer v.End()
	sub := &subscriber{updated}
	s.subs.edit(uri, func(subs []*subscriber) []*subscriber { return append(subs, sub) })
	stop = sync.OnceFunc(func() {
		s.subs.edit(uri, func(subs []*subscriber) []*subscriber {
			return slices.DeleteFunc(subs, func(other *subscriber) bool { return other == sub })
		})
		for s.next.Load() != nil {
			s = s.next.Load()
		}
		if c := s.conn.Load(); c != nil {
			c.tasks.run(func() { _ = c.reconcile(c.lost, uri) })
		}
	})
	for try := 1; ; try++ {
		c, err := v.connection(ctx, false)
		if err == nil {
			err = c.reconcile(ctx, uri)
			if err == nil {
				return stop, nil
			}
		}
		if c == nil || c.lost.Err() == nil || try == maxTries {
			stop()
			return nil, v.outward(ctx, err)
		}
	}
}

func (s *subscriptions) edit(uri string, edit func([]*subscriber) []*subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.byURI[uri] = edit(slices.Clone(s.byURI[uri]))
	if len(s.byURI[uri]) == 0 {
		delete(s.byURI, uri)
	}
}

func (s *subscriptions) of(uri string) []*subscriber {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.byURI[uri]
}

func (s *subscriptions) uris() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.byURI))
}

// Subscribed reports whether anyone listens to a resource of the instance.
func (s *Server) Subscribed() bool {
	s.subs.mu.Lock()
	defer s.subs.mu.Unlock()
	return len(s.subs.byURI) > 0
}

// updated tells the subscribers of a resource or, if it has none, of the nearest one that it is part of.
func (s *subscriptions) updated(params rawjson.Object) {
	uri := params.Text("uri")
	subs := s.of(uri)
	for len(subs) == 0 && uri != "" {
		if parent, ok := strings.CutSuffix(uri, "/"); ok {
			uri = parent
		} else {
			uri = uri[:strings.LastIndexByte(uri, '/')+1]
		}
		subs = s.of(uri)
	}
	params = params.With("_meta", withoutSubscriptionID(params.Object("_meta")))
	for _, sub := range subs {
		sub.updated(params)
	}
}

func withoutSubscriptionID(meta rawjson.Object) []byte {
	meta = meta.Without(mcp.MetaKeySubscriptionID)
	if len(meta) == 0 {
		return nil
	}
	return meta.JSON()
}

// resubscribe gives a new conn the subscriptions of the last, and waits for that until ctx ends.
func (c *conn) resubscribe(ctx context.Context) {
	const atOnce = 32
	done := make(chan struct{})
	c.tasks.run(func() {
		defer close(done)
		var all errgroup.Group
		all.SetLimit(atOnce)
		for _, uri := range c.server.subs.uris() {
			all.Go(func() error { return c.reconcile(c.lost, uri) })
		}
		if err := all.Wait(); err != nil {
			c.debug("could not subscribe again", []byte(err.Error()))
		}
	})
	wait.AtMost(ctx, wait.Forever, done)
}

// reconcile subscribes to a resource or unsubscribes, as its subscribers now need. Only
// changes to the same resource wait for each other.
func (c *conn) reconcile(ctx context.Context, uri string) (err error) {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	c.mu.Lock()
	for other := c.reconciling[uri]; other != nil; other = c.reconciling[uri] {
		c.mu.Unlock()
		if !wait.AtMost(ctx, wait.Forever, other) {
			return ctx.Err()
		}
		c.mu.Lock()
	}
	stop, done := c.watched[uri], make(chan struct{})
	c.reconciling[uri] = done
	c.mu.Unlock()

	if wanted := len(c.server.subs.of(uri)) > 0; wanted && stop == nil {
		stop, err = c.watch(ctx, uri)
	} else if !wanted && stop != nil {
		stop()
		stop = nil
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.watched[uri] = stop
	if stop == nil {
		delete(c.watched, uri)
	}
	delete(c.reconciling, uri)
	close(done)
	return err
}

// watch subscribes to a resource until stop is called.
func (c *conn) watch(ctx context.Context, uri string) (stop func(), err error) {
	if !c.isNew() {
		params := rawjson.Object{{Name: "uri", Value: rawjson.Quote(uri)}}
		ex := &exchange{method: "resources/subscribe", version: c.hello.Load().version, params: params}
		if _, err := c.roundTrip(ctx, ex); err != nil {
			return nil, c.checkSession(ctx, ex, err)
		}
		return func() {
			ctx, cancel := context.WithTimeout(c.lost, windDown)
			defer cancel()
			_, _ = c.request(ctx, "resources/unsubscribe", params)
		}, nil
	}
	if !c.hello.Load().capabilities.Object("resources").True("subscribe") {
		return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "the server does not support subscriptions to resources"}
	}
	const field = "resourceSubscriptions"
	open := c.listener(rawjson.Object{{Name: field, Value: rawjson.Array(rawjson.Quote(uri))}}, func(agreed rawjson.Object) bool {
		uris, _ := rawjson.ParseArray(agreed.Get(field))
		return len(uris) > 0
	})
	life, end := context.WithCancel(c.lost)
	if err := c.keepOpen(ctx, life, open, func() {}); err != nil {
		end()
		return nil, err
	}
	return end, nil
}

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
