package inbound

import (
	"context"
	"encoding/json"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A List is something whose changes clients hear of.
type List int

// The lists.
const (
	Tools List = iota
	Prompts
	Resources
	listCount
)

var listChanged = [listCount]string{"notifications/tools/list_changed", "notifications/prompts/list_changed", "notifications/resources/list_changed"}

// A listener hears of changes of lists: an old-era session, or a new-era client's subscriptions/listen.
type listener struct {
	session *session // may be nil
	peer    sdkPeer
	wants   [listCount]bool
	params  rawjson.Object // of each notification
	pending [listCount]latest
}

// listen adds one of a caller's listeners, until stop is called.
func (s *Server) listen(caller string, l *listener) (stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listeners[caller] == nil {
		s.listeners[caller] = map[*listener]bool{}
	}
	s.listeners[caller][l] = true
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.listeners[caller], l)
		if len(s.listeners[caller]) == 0 {
			delete(s.listeners, caller)
		}
	}
}

// listenFor adds the listener of a subscriptions/listen request.
func (s *Server) listenFor(ctx context.Context, req *mcp.SubscriptionsListenRequest) (stop func()) {
	l := &listener{session: s.sessionOf(ctx, req.Session), peer: sdkPeer{ctx, s, req.Session}}
	if req.Params != nil && req.Params.Notifications != nil {
		n := req.Params.Notifications
		l.wants = [listCount]bool{Tools: n.ToolsListChanged, Prompts: n.PromptsListChanged, Resources: n.ResourcesListChanged}
	}
	id, _ := json.Marshal(req.GetID().Raw()) // a string or a number
	l.params = rawjson.Object{{Name: "_meta", Value: rawjson.Object{{Name: mcp.MetaKeySubscriptionID, Value: id}}.JSON()}}
	leave, stopListening := noteSDK(ctx, s, req), s.listen(s.backend.Caller(ctx), l)
	return func() {
		stopListening()
		leave()
	}
}

// AnnounceTo tells the clients of one caller that a list has changed, or only one session
// of that caller's if it is not nil. It does not block.
func (s *Server) AnnounceTo(caller string, only ask.Session, list List) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for l := range s.listeners[caller] {
		if l.wants[list] && (only == nil || only == ask.Session(l.session)) {
			l.pending[list].push(l.params, func(params rawjson.Object) { l.peer.notify(listChanged[list], params) })
		}
	}
}

// Announce tells all clients that a list has changed. The SDK does that only for its
// own lists, which no client sees, so something goes in and out of those.
func (s *Server) Announce(list List) {
	const name = "toolmux:changed"
	switch list {
	case Tools:
		s.SDK.AddTool(&mcp.Tool{Name: "changed", InputSchema: json.RawMessage(`{"type":"object"}`)}, nil)
		s.SDK.RemoveTools("changed")
	case Prompts:
		s.SDK.AddPrompt(&mcp.Prompt{Name: name}, nil)
		s.SDK.RemovePrompts(name)
	case Resources:
		s.SDK.AddResource(&mcp.Resource{URI: name}, nil)
		s.SDK.RemoveResources(name)
	}
}

// A latest sends a series of notifications of which each says all that the earlier ones did.
type latest struct {
	params  atomic.Pointer[rawjson.Object] // of the one that has yet to be sent
	sending atomic.Bool
}

// push sends a notification without blocking. A slow client gets only the latest.
func (l *latest) push(params rawjson.Object, send func(rawjson.Object)) {
	l.params.Store(&params)
	if l.sending.Swap(true) {
		return
	}
	go func() {
		for more := true; more; more = l.params.Load() != nil && !l.sending.Swap(true) {
			if params := l.params.Swap(nil); params != nil {
				send(*params)
			}
			l.sending.Store(false)
		}
	}()
}
