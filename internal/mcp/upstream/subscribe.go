package upstream

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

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
