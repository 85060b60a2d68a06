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

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// streamWait is how long the first list waits for the stream of changes. Some servers
// send nothing on it, not even headers, until the first change.
const streamWait = 250 * time.Millisecond

// subscriptions is who listens to which resource.
type subscriptions struct {
	turn chan struct{} // held while the server is told of a change

	mu    sync.Mutex
	byURI map[string][]*subscriber // a slice never changes once stored
}

type subscriber struct{ updated func(rawjson.Object) }

func newSubscriptions() *subscriptions {
	return &subscriptions{turn: make(chan struct{}, 1), byURI: map[string][]*subscriber{}}
}

// Subscribe passes the params of the server's updates of a resource to updated,
// which must not block, until stop is called. It lasts across restarts.
func (s *Server) Subscribe(ctx context.Context, uri string, updated func(params rawjson.Object)) (stop func(), err error) {
	s, err = s.enter()
	if err != nil {
		return nil, err
	}
	defer s.leave()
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
		c, err := s.ready(ctx, false)
		if errors.Is(err, errReplaced) {
			s = s.next.Load()
			continue
		}
		if err == nil {
			err = c.reconcile(ctx, uri)
			if err == nil {
				return stop, nil
			}
		}
		if c == nil || c.lost.Err() == nil || try == maxTries {
			stop()
			return nil, s.outward(ctx, err)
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
	done := make(chan struct{})
	c.tasks.run(func() {
		defer close(done)
		for _, uri := range c.server.subs.uris() {
			if err := c.reconcile(c.lost, uri); err != nil {
				c.debug("could not subscribe again", []byte(err.Error()))
			}
		}
	})
	pause(ctx, forever, done)
}

// reconcile subscribes to a resource or unsubscribes, as its subscribers now need.
func (c *conn) reconcile(ctx context.Context, uri string) error {
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout)
	defer cancel()
	subs := c.server.subs
	select {
	case subs.turn <- struct{}{}:
		defer func() { <-subs.turn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	stop, wanted := c.watched[uri], len(subs.of(uri)) > 0
	params := rawjson.Object{{Name: "uri", Value: rawjson.Quote(uri)}}
	var err error
	switch {
	case wanted == (stop != nil):
		return nil
	case !wanted:
		stop()
		delete(c.watched, uri)
		return nil
	case !c.isNew():
		_, err = c.request(ctx, "resources/subscribe", params)
		stop = func() {
			ctx, cancel := context.WithTimeout(c.lost, windDown)
			defer cancel()
			_, _ = c.request(ctx, "resources/unsubscribe", params)
		}
	case !c.hello.Load().capabilities.Object("resources").True("subscribe"):
		err = &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "the server does not support subscriptions to resources"}
	default:
		life, end := context.WithCancel(c.lost)
		stop = end
		filter := rawjson.Object{{Name: "resourceSubscriptions", Value: rawjson.Array(rawjson.Quote(uri))}}
		err = c.keepOpen(ctx, life, c.listener(filter), func() {})
		if err != nil {
			stop()
		}
	}
	if err == nil {
		c.watched[uri] = stop
	}
	return err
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
			open = c.listener(filter)
		}
	} else if w, ok := c.transport.(*streamable); ok {
		open = w.listener()
	}
	if open != nil {
		deadline, _ := ctx.Deadline()
		ctx, cancel := context.WithTimeout(ctx, min(streamWait, time.Until(deadline)/4))
		defer cancel()
		_ = c.keepOpen(ctx, c.lost, open, func() { c.refresh(toolList, promptList, resourceList, templateList) })
	}
}

// A stream receives notifications until it breaks. It calls opened once they flow.
type stream func(ctx context.Context, opened func()) error

// errNoStream says that a server does not offer a stream.
var errNoStream = errors.New("the server offers no stream of notifications")

func (c *conn) listener(filter rawjson.Object) stream {
	return func(ctx context.Context, opened func()) error {
		params := rawjson.Object{{Name: "notifications", Value: filter.JSON()}}
		_, err := c.roundTrip(ctx, &exchange{method: "subscriptions/listen", version: wire.NewVersion, params: params, opened: opened})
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
			if !pause(life, backoff(failures), nil) {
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
