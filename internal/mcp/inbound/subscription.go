package inbound

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// maxSubscriptions bounds what one client can make the server hold.
const maxSubscriptions = 10_000

// A subscription carries the updates of one resource to one client. The SDK's own
// broadcast goes by URI alone, and one URI can mean two servers to two callers.
type subscription struct {
	backend atomic.Pointer[Subscription] // nil until the backend has agreed
	listens int                          // a new-era connection can listen to one resource several times
	updates latest
}

// subscribedKey marks the context of a listen whose subscriptions have been made.
type subscribedKey struct{}

// subscribeAhead makes the subscriptions of a listen, and takes those that fail out of it. The
// SDK would fail the whole listen for one. It acknowledges the rest, and ends them with the listen.
func (s *Server) subscribeAhead(ctx context.Context, listen *mcp.SubscriptionsListenRequest) context.Context {
	const atOnce = 32
	if listen.Params == nil || listen.Params.Notifications == nil || !listen.GetID().IsValid() {
		return ctx
	}
	wanted := listen.Params.Notifications
	uris := wanted.ResourceSubscriptions[:min(len(wanted.ResourceSubscriptions), maxSubscriptions)]
	failures := make([]error, len(uris))
	var all errgroup.Group
	all.SetLimit(atOnce)
	for i, uri := range uris {
		all.Go(func() error {
			failures[i] = s.subscribe(ctx, &mcp.SubscribeRequest{Session: listen.Session, Params: &mcp.SubscribeParams{URI: uri, Meta: listen.Params.GetMeta()}})
			return failures[i]
		})
	}
	if err := all.Wait(); err != nil {
		s.log.Debug("a listen leaves out a resource", "error", err)
	}
	wanted.ResourceSubscriptions = nil
	for i, uri := range uris {
		if failures[i] == nil {
			wanted.ResourceSubscriptions = append(wanted.ResourceSubscriptions, uri)
		}
	}
	return context.WithValue(ctx, subscribedKey{}, true)
}

func (s *Server) subscribe(ctx context.Context, req *mcp.SubscribeRequest) error {
	if ctx.Value(subscribedKey{}) != nil {
		return nil
	}
	ss, uri, sub := req.Session, req.Params.URI, &subscription{listens: 1}
	isNew := req.ProtocolVersion() >= wire.NewVersion && req.Params.Meta[mcp.MetaKeyProtocolVersion] != nil
	sess := s.sessionOf(ctx, ss)
	client := &Request{NewEra: isNew, session: sess}
	meta, _ := json.Marshal(req.Params.Meta) // it has just been decoded
	client.meta, _ = rawjson.ParseObject(meta)
	client.fill()
	backend, err := s.backend.Subscribe(ctx, client, uri, func(params rawjson.Object) {
		sub.updates.push(params, func(params rawjson.Object) {
			if backend := sub.backend.Load(); backend != nil && !backend.Allowed(sess.listener(ctx)) {
				return
			}
			if !isNew {
				sendNotification(sdkPeer{s.life, s, ss}, client.revision, "notifications/resources/updated", params)
				return
			}
			params, err := repair.Params("notifications/resources/updated", params, client.revision)
			var p mcp.ResourceUpdatedNotificationParams
			if err == nil && json.Unmarshal(params.JSON(), &p) == nil {
				p.URI = uri // the SDK finds the listens by it
				_ = ss.NotifyResourceUpdated(s.life, &p)
			}
		})
	})
	if err != nil {
		return repair.Error("resources/subscribe", wire.ToError(err), client.revision)
	}
	sub.backend.Store(&backend)
	kept, err := s.keep(ss, uri, sub, isNew)
	if !kept {
		sub.backend.Load().Stop()
	}
	return err
}

func (s *Server) keep(ss *mcp.ServerSession, uri string, sub *subscription, isNew bool) (bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	subs := s.subscriptions[ss]
	switch {
	case !isNew && s.sessions[ss] == nil:
		return false, fmt.Errorf("a subscription needs a session, or protocol version %s", wire.NewVersion)
	case subs[uri] != nil:
		if isNew {
			subs[uri].listens++
		}
		return false, nil
	case len(subs) >= maxSubscriptions:
		return false, fmt.Errorf("a client may subscribe to at most %d resources", maxSubscriptions)
	case subs == nil:
		subs = map[string]*subscription{}
		s.subscriptions[ss] = subs
	}
	subs[uri] = sub
	return true, nil
}

func (s *Server) unsubscribe(_ context.Context, req *mcp.UnsubscribeRequest) error {
	s.mu.Lock()
	subs := s.subscriptions[req.Session]
	sub := subs[req.Params.URI]
	last := sub != nil && sub.listens == 1
	if last {
		delete(subs, req.Params.URI)
	} else if sub != nil {
		sub.listens--
	}
	if len(subs) == 0 {
		delete(s.subscriptions, req.Session)
	}
	s.mu.Unlock()
	if last {
		sub.backend.Load().Stop()
	}
	return nil
}

// forget drops what was kept for a session that has ended.
func (s *Server) forget(ss *mcp.ServerSession) {
	s.mu.Lock()
	subs := s.subscriptions[ss]
	delete(s.subscriptions, ss)
	delete(s.sessions, ss)
	s.mu.Unlock()
	for _, sub := range subs {
		sub.backend.Load().Stop()
	}
}
