package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/source/skill"
)

// Contents is what one caller sees of a toolkit at one moment.
type Contents struct {
	Tools    iter.Seq2[string, rawjson.Object] // MCP's tool objects, each after the name of its MCP server or ""
	Servers  []Server                          // those whose resources and instructions it sees, sorted by name
	Prompts  []Prompt                          // of those servers
	AppTools []AppTool                         // empty for a client that shows no pages
	Skills   *skill.Catalog                    // the toolkit's own, or nil

	Alone      bool // the endpoint serves one server by itself
	HasServers bool // the toolkit has MCP servers, seen or not
	Callers    any  // differs whenever any caller's rights may have changed
}

// A Server is an MCP server, with the lists that it has for one client.
type Server struct {
	*fleet.Server
	Listing *upstream.Listing
}

// A Sight is a client's Contents, not yet worked out.
type Sight struct {
	Version  any    // differs whenever any client's contents may, but for those of its own instances
	Key      string // within a version, the same for clients that see the same, and "" for one that sees all and nothing of its own
	Contents func() Contents
}

// A Prompt is a server's prompt under its exposed name.
type Prompt struct {
	Name       string
	Server     *fleet.Server
	Definition rawjson.Object
}

// A view is Contents in the forms that requests need. Each is made once, when it is first asked for.
type view struct {
	private            bool // not every caller sees this
	size               int  // of the forms that have been made; the cache's mutex guards it
	contents           func() Contents
	oldTools, newTools func() json.RawMessage
	promptList         func() json.RawMessage
	resources          func() *resources.Index
}

// A viewCache holds the views of one version of the host, by their keys.
type viewCache struct {
	mu      sync.Mutex
	version any
	byKey   map[string]*view

	making sync.Mutex // held while a list is made, so that many new callers at once don't multiply its cost
}

// These bound the cache where each of many callers has its own rights or lists.
const (
	maxViews     = 256
	maxViewBytes = 32 << 20
)

// grow counts a new form of a view, and drops other views, at random, while the cache is too large.
func (c *viewCache) grow(v *view, size int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	v.size += size
	total := v.size
	maps.DeleteFunc(c.byKey, func(_ string, other *view) bool {
		drop := other != v && total+other.size > maxViewBytes
		if other != v && !drop {
			total += other.size
		}
		return drop
	})
}

// listOnce returns a function that gives a list of a view, which it encodes the first time.
func (g *Gateway) listOnce(v *view, list repair.List, entries iter.Seq[rawjson.Object]) func() json.RawMessage {
	return sync.OnceValue(func() json.RawMessage {
		g.views.making.Lock()
		defer g.views.making.Unlock()
		text := g.encodeList(list, entries)
		g.views.grow(v, cap(text))
		return text
	})
}

// view returns the view of a client. Early requests wait here for the first load.
func (g *Gateway) view(ctx context.Context, client ask.MCPClient) *view {
	g.host.AwaitLoad(ctx)
	g.host.ListOwn(ctx, client)
	return g.currentView(ctx, client)
}

// freshView is view, with the list of a method read again from the servers that don't announce its changes.
func (g *Gateway) freshView(ctx context.Context, client ask.MCPClient, method string) *view {
	shown := g.view(ctx, client).contents().Servers
	servers := make([]*fleet.Server, len(shown))
	for i := range shown {
		servers[i] = shown[i].Server
	}
	fleet.Refresh(ctx, client, method, false, servers...)()
	return g.currentView(ctx, client)
}

func (g *Gateway) currentView(ctx context.Context, client ask.MCPClient) *view {
	sight, cache := g.host.Look(ctx, client), &g.views
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if cache.version != sight.Version || len(cache.byKey) > maxViews {
		cache.version, cache.byKey = sight.Version, map[string]*view{}
	}
	if cache.byKey[sight.Key] == nil {
		cache.byKey[sight.Key] = g.newView(sight)
	}
	return cache.byKey[sight.Key]
}

func (g *Gateway) newView(sight Sight) *view {
	v := &view{private: sight.Key != "", contents: sync.OnceValue(sight.Contents)}
	tools := func(yield func(rawjson.Object) bool) {
		for server, tool := range v.contents().Tools {
			if !yield(g.withTaskSupport(v.withOwnPage(server, tool))) {
				return
			}
		}
	}
	v.oldTools = g.listOnce(v, repair.OldTools, tools)
	v.newTools = g.listOnce(v, repair.NewTools, tools)
	v.promptList = g.listOnce(v, repair.Prompts, v.promptObjects)
	v.resources = sync.OnceValue(func() *resources.Index {
		index := resources.NewIndex(&g.links, v.inOwnSkill)
		for _, server := range v.contents().Servers {
			if listing := server.Listing; listing.Capabilities.Get("resources") != nil || server.hasSkills() {
				index.Add(server.Name, g.readableSlice(repair.Resources, listing.Resources), g.readableSlice(repair.Templates, listing.Templates), server.Pages()...)
			}
		}
		g.views.grow(v, len(index.Resources())+len(index.Templates()))
		return index
	})
	return v
}

func (v *view) tools(newEra bool) json.RawMessage {
	if newEra {
		return v.newTools()
	}
	return v.oldTools()
}

func (v *view) prompts(bool) json.RawMessage { return v.promptList() }

// server returns the server of that name, or nil if the caller does not see it.
func (v *view) server(name string) *Server {
	servers := v.contents().Servers
	i, found := slices.BinarySearchFunc(servers, name, func(s Server, name string) int { return strings.Compare(s.Name, name) })
	if !found {
		return nil
	}
	return &servers[i]
}

// instructions returns a lone server's as they are, and those of several under their names.
func (v *view) instructions() string {
	var parts []string
	for _, s := range v.contents().Servers {
		text := s.Listing.Instructions
		if len(v.contents().Servers) == 1 {
			return text
		}
		if text != "" {
			parts = append(parts, fmt.Sprintf("# Server %q\n\n%s", s.Name, text))
		}
	}
	return strings.Join(parts, "\n\n")
}
