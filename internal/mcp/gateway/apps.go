package gateway

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An app's page has the original names of its server's tools built in, and its host calls
// those. A call does not say which page it is from, so the name has to be unique: among the
// servers that have pages or, failing that, among those whose pages the client has read.

// An AppTool is a tool that a page may call, of a server that has pages.
type AppTool struct{ Name, Server, OriginalName string }

// Pages returns the URIs of the pages that the server's tools name.
func (s *Server) Pages() (uris []string) {
	for _, tool := range s.Listing.Tools {
		if uri := wire.PageOf(tool.Object("_meta")); uri != "" {
			uris = append(uris, uri)
		}
	}
	return uris
}

// maxViewers bounds the memory of who has read which pages. Past it, all is forgotten.
const maxViewers = 10_000

// A viewer is a client that shows pages.
type viewer struct {
	caller, name string
	session      ask.Session
}

type viewers struct {
	mu      sync.Mutex
	servers map[viewer][]string
}

func (g *Gateway) viewerOf(ctx context.Context, r *request) viewer {
	return viewer{g.host.Caller(ctx), r.ClientName(), r.Session()}
}

// notePage remembers that a client has read a resource of a server, if that is a page.
func (g *Gateway) notePage(ctx context.Context, r *request, server, uri string) {
	if r.fromGo || !strings.HasPrefix(uri, "ui://") {
		return
	}
	who, v := g.viewerOf(ctx, r), &g.viewers
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.servers == nil || len(v.servers) >= maxViewers {
		v.servers = map[viewer][]string{}
	}
	if !slices.Contains(v.servers[who], server) {
		v.servers[who] = append(slices.Clip(v.servers[who]), server)
	}
}

// exposedName returns the name of the tool that a call is for. That is the name that it gives, unless it is a page's.
func (g *Gateway) exposedName(ctx context.Context, r *request) (string, error) {
	name := r.Params.Text("name")
	if !r.HasExtension(wire.Apps) || g.host.InputSchema(ctx, r.Request, name) != nil {
		return name, nil
	}
	who := g.viewerOf(ctx, r)
	g.viewers.mu.Lock()
	opened := g.viewers.servers[who]
	g.viewers.mu.Unlock()
	var all, ofOpened []string
	for _, tool := range g.currentView(ctx, r.Request).contents().AppTools {
		if tool.OriginalName == name {
			all = append(all, tool.Name)
			if slices.Contains(opened, tool.Server) {
				ofOpened = append(ofOpened, tool.Name)
			}
		}
	}
	switch {
	case len(all) == 0:
		return name, nil
	case len(all) == 1:
		return all[0], nil
	case len(ofOpened) == 1:
		return ofOpened[0], nil
	}
	return "", badParams("the tool %q could be any of %s; call it by one of those names, or connect to its server's own endpoint", name, strings.Join(all, ", "))
}

// withOwnPage returns a server's tool with the URI under which its page is found here.
func (v *view) withOwnPage(server string, tool rawjson.Object) rawjson.Object {
	meta := tool.Object("_meta")
	page := wire.PageOf(meta)
	if page == "" {
		return tool
	}
	if here := v.resources().Locate(server, page); here != page {
		return tool.With("_meta", wire.WithPage(meta, here).JSON())
	}
	return tool
}
