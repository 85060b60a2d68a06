package toolmux

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// A view is what the callers with one set of tool patterns see of one catalog.
// Each part is encoded once, when it is first asked for.
type view struct {
	oldTools, newTools func() json.RawMessage
	servers            func() []*mcpServer
	prompts            func() []mcpItem
	resources          func() *resources.Index
}

// maxViews bounds the cache where each of many callers has its own patterns.
const maxViews = 256

// view returns the view of the caller of ctx. Early requests wait here for the first load.
func (g *gateway) view(ctx context.Context) *view {
	g.tk.awaitLoad(ctx)
	return g.viewFor(routeFrom(ctx).caller)
}

func (g *gateway) viewFor(caller Caller) *view {
	key := ""
	if caller.Tools != nil {
		key = fmt.Sprintf("%q", caller.Tools)
	}
	catalog := g.tk.catalog()
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.viewed != catalog || len(g.views) > maxViews {
		g.viewed, g.views = catalog, map[string]*view{}
	}
	if g.views[key] == nil {
		g.views[key] = g.newView(&caller)
	}
	return g.views[key]
}

func (g *gateway) newView(caller *Caller) *view {
	v := &view{
		oldTools: sync.OnceValue(func() json.RawMessage { return encodeTools(g.exposure().tools(caller), false) }),
		newTools: sync.OnceValue(func() json.RawMessage { return encodeTools(g.exposure().tools(caller), true) }),
		servers:  sync.OnceValue(func() []*mcpServer { return g.exposure().servers(caller) }),
	}
	v.prompts = sync.OnceValue(func() []mcpItem {
		return slices.DeleteFunc(slices.Clone(g.tk.mcp.prompts()), func(p mcpItem) bool { return v.server(p.server.name) == nil })
	})
	v.resources = sync.OnceValue(func() *resources.Index {
		index := resources.NewIndex(&g.links)
		for _, s := range v.servers() {
			if listing := s.link.Listing(); listing.Capabilities.Get("resources") != nil {
				index.Add(s.name, listing.Resources, listing.Templates)
			}
		}
		return index
	})
	return v
}

func (v *view) server(name string) *mcpServer {
	servers := v.servers()
	if i, ok := slices.BinarySearchFunc(servers, name, func(s *mcpServer, name string) int { return strings.Compare(s.name, name) }); ok {
		return servers[i]
	}
	return nil
}

func (v *view) encodePrompts() json.RawMessage {
	var list []json.RawMessage
	for _, p := range v.prompts() {
		list = append(list, p.definition.With("name", rawjson.Quote(p.name)).JSON())
	}
	return rawjson.Array(list...)
}

// instructions returns a lone server's as they are, and those of several under their names.
func (v *view) instructions() string {
	var parts []string
	for _, s := range v.servers() {
		text := s.link.Listing().Instructions
		if len(v.servers()) == 1 {
			return text
		}
		if text != "" {
			parts = append(parts, fmt.Sprintf("# Server %q\n\n%s", s.name, text))
		}
	}
	return strings.Join(parts, "\n\n")
}

// announceDelay gathers a burst of changes into one announcement.
const announceDelay = 5 * time.Millisecond

// follow announces the changes of the toolkit's lists until stop is called. Closing
// the toolkit calls onClose, at once if it is closed.
func (g *gateway) follow(onClose func()) (stop func()) {
	var (
		mu      sync.Mutex // guards timer and stopped
		timer   *time.Timer
		stopped bool
		running sync.Mutex // guards sums and auth
		auth    *AuthConfig
		sums    [3][sha256.Size]byte
	)
	compare := func(announce func(inbound.List)) {
		running.Lock()
		defer running.Unlock()
		v, before := g.viewFor(Caller{}), auth
		auth = g.tk.configured().config.Auth // another may change any caller's lists
		for list, text := range [][]byte{
			inbound.Tools:     v.newTools(),
			inbound.Prompts:   v.encodePrompts(),
			inbound.Resources: slices.Concat(v.resources().Resources(), v.resources().Templates()),
		} {
			if sum := sha256.Sum256(text); sum != sums[list] || auth != before {
				sums[list] = sum
				announce(inbound.List(list))
			}
		}
	}
	unwatch := g.tk.watch(&watcher{close: onClose, changed: func() {
		mu.Lock()
		defer mu.Unlock()
		if timer == nil && !stopped {
			timer = time.AfterFunc(announceDelay, func() {
				mu.Lock()
				timer = nil
				mu.Unlock()
				compare(g.server.Announce)
			})
		}
	}})
	compare(func(inbound.List) {})
	return func() {
		unwatch()
		mu.Lock()
		defer mu.Unlock()
		if stopped = true; timer != nil {
			timer.Stop()
		}
	}
}
