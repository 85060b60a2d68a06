package fleet

import (
	"context"
	"sync"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A subscriber is who has subscribed through an instance, and so whom its replacement is for.
type subscriber struct {
	values context.Context
	peer   ask.MCPClient
}

// A subscription is one client's to one resource. An instance hands its subscriptions to the next with
// the same key by itself. This record is for a caller whose values change, and so their key.
type subscription struct {
	caller, uri string
	updated     func(params rawjson.Object)

	mu         sync.Mutex
	subscriber *subscriber // nil once it has ended
	detach     func()      // takes it from the instance that has it
}

// Subscribe passes the params of the updates of a resource in a client's instance to
// updated, which must not block, until stop is called. It lasts across restarts and reloads.
func (s *Server) Subscribe(ctx context.Context, peer ask.MCPClient, uri string, updated func(params rawjson.Object)) (stop func(), err error) {
	who := &subscriber{context.WithoutCancel(ctx), peer}
	sub := &subscription{caller: s.cfg.Caller(ctx), uri: uri, updated: updated, subscriber: who, detach: func() {}}
	if err := s.attach(ctx, sub, who); err != nil {
		return nil, err
	}
	s.subscriptions.Store(sub, nil)
	return func() { s.unsubscribe(sub) }, nil
}

// attach moves a subscription to the instance of who, unless it has ended or has another subscriber by then.
func (s *Server) attach(ctx context.Context, sub *subscription, who *subscriber) error {
	in, err := s.acquireFor(ctx, who)
	if err != nil {
		return err
	}
	defer in.release()
	detach, err := in.Subscribe(ctx, sub.uri, sub.updated)
	if err != nil {
		return in.explain(err)
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.subscriber == who {
		detach, sub.detach = sub.detach, detach
	}
	detach()
	return nil
}

func (s *Server) unsubscribe(sub *subscription) {
	s.subscriptions.Delete(sub)
	sub.mu.Lock()
	defer sub.mu.Unlock()
	sub.subscriber = nil
	sub.detach()
}

// subscriptionsOf returns those of the named callers that match.
func (s *Server) subscriptionsOf(matches func(caller string) bool) (all []*subscription) {
	for stored := range s.subscriptions.Range {
		if sub := stored.(*subscription); sub.caller != "" && matches(sub.caller) {
			all = append(all, sub)
		}
	}
	return all
}

// Resubscribe moves the subscriptions that [Server.Renew] has left without an instance, here or at the server
// that s replaces, in the background. renew gives a subscriber's context its caller's new values.
func (s *Server) Resubscribe(matches func(caller string) bool, renew func(context.Context) context.Context) {
	for _, sub := range s.subscriptionsOf(matches) {
		who := sub.renew(renew)
		s.mu.Lock()
		if who != nil && s.life.Err() == nil {
			s.tasks.Go(func() {
				s.onBehalfOf(who, func(ctx context.Context) error { return s.attach(ctx, sub, who) })
			})
		}
		s.mu.Unlock()
	}
}

// renew returns the subscriber with new values, or nil if the subscription has ended.
func (sub *subscription) renew(renew func(context.Context) context.Context) *subscriber {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if old := sub.subscriber; old != nil {
		sub.subscriber = &subscriber{renew(old.values), old.peer}
	}
	return sub.subscriber
}

func (s *Server) acquireFor(ctx context.Context, who *subscriber) (*instance, error) {
	in, err := s.acquire(ctx, who.peer)
	if err == nil {
		in.owner.mu.Lock()
		defer in.owner.mu.Unlock()
		in.subscriber = who
	}
	return in, err
}

// startFor starts the instance that takes over a subscriber's subscriptions.
func (s *Server) startFor(who *subscriber) {
	s.onBehalfOf(who, func(ctx context.Context) error {
		in, err := s.acquireFor(ctx, who)
		if err == nil {
			in.release()
		}
		return err
	})
}

// onBehalfOf runs a step that keeps a subscriber's subscriptions going, and logs its failure.
func (s *Server) onBehalfOf(who *subscriber, step func(context.Context) error) {
	ctx, cancel := context.WithCancel(who.values)
	defer cancel()
	defer context.AfterFunc(s.life, cancel)()
	if err := step(ctx); err != nil && s.life.Err() == nil {
		s.cfg.Logger.Warn("MCP server: a client's subscriptions have ended", "server", s.Name, "error", err)
	}
}
