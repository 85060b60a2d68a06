package gateway

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// relay forwards a request to a server, with one param changed.
func (g *Gateway) relay(ctx context.Context, r *request, server *fleet.Server, target, param string, value json.RawMessage) (rawjson.Object, error) {
	params := r.Params.Without("_meta", "requestState", "inputResponses").With(param, value)
	return server.Forward(ctx, &r.client, fleet.Request{Method: r.Method, Target: target, Params: params, Meta: r.client.Meta})
}

func (v *view) prompt(name string) (Prompt, error) {
	i := slices.IndexFunc(v.contents().Prompts, func(p Prompt) bool { return p.Name == name })
	if i < 0 {
		return Prompt{}, badParams("unknown prompt %q", name)
	}
	return v.contents().Prompts[i], nil
}

func (g *Gateway) getPrompt(ctx context.Context, r *request) (rawjson.Object, error) {
	p, err := g.view(ctx, r.client.MCP).prompt(r.Params.Text("name"))
	if err != nil {
		p, err = g.freshView(ctx, r.client.MCP, "prompts/list").prompt(r.Params.Text("name"))
	}
	if err != nil {
		return nil, err
	}
	result, err := g.relay(ctx, r, p.Server, p.Name, "name", p.Definition.Get("name"))
	return g.relink(ctx, r, p.Server.Name, result, "messages"), err
}

// relink makes the resource links under a result's field lead back to their server.
func (g *Gateway) relink(ctx context.Context, r *request, server string, result rawjson.Object, field string) rawjson.Object {
	if server == "" || !resources.MayLink(result.Get(field)) {
		return result
	}
	return result.With(field, g.currentView(ctx, r.client.MCP).resources().Relink(server, result.Get(field)))
}

// tryResource calls try with each server that may have a resource, until one does.
func tryResource(v *view, uri string, try func(*Server, resources.Place) error) error {
	var first error
	for _, place := range v.resources().Find(uri) {
		err := try(v.server(place.Server), place)
		if err == nil || errors.Is(err, ask.ErrPending) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return cmp.Or(first, mcp.ResourceNotFoundError(uri))
}

func (g *Gateway) readResource(ctx context.Context, r *request) (result rawjson.Object, err error) {
	v, uri := g.view(ctx, r.client.MCP), r.Params.Text("uri")
	if v.inOwnSkill(uri) {
		return g.readOwnSkill(ctx, r, v, uri)
	}
	if v.resources().Find(uri) == nil {
		v = g.freshView(ctx, r.client.MCP, "resources/list")
	}
	err = tryResource(v, uri, func(server *Server, place resources.Place) (err error) {
		result, err = g.relay(ctx, r, server.Server, place.URI, "uri", rawjson.Quote(place.URI))
		if err == nil {
			g.notePage(ctx, r, place.Server, place.URI)
		}
		result = result.With("contents", place.ExposeAll(result.Get("contents")))
		return err
	})
	return g.scoped(ctx, r, v, result), err
}

// scoped gives a server's result its cache hints. A shared cache must not give one caller what another may not read.
func (g *Gateway) scoped(ctx context.Context, r *request, v *view, result rawjson.Object) rawjson.Object {
	if (g.host.Caller(ctx) != "" || v.private) && result.Get("cacheScope") != nil {
		result = result.With("cacheScope", json.RawMessage(`"private"`))
	}
	return cacheable(result, r.NewEra)
}

// Subscribe implements [inbound.Backend].
func (g *Gateway) Subscribe(ctx context.Context, client *inbound.Request, uri string, updated func(rawjson.Object)) (sub inbound.Subscription, err error) {
	err = tryResource(g.view(ctx, client), uri, func(server *Server, place resources.Place) (err error) {
		sub.Allowed = func(ctx context.Context) bool { return g.currentView(ctx, client).server(place.Server) != nil }
		sub.Stop, err = server.Subscribe(ctx, client, place.URI, func(params rawjson.Object) { updated(place.Expose(params)) })
		return err
	})
	return sub, err
}

func (g *Gateway) complete(ctx context.Context, r *request) (result rawjson.Object, err error) {
	v, ref := g.view(ctx, r.client.MCP), r.Params.Object("ref")
	completeOn := func(server *Server, field string, value json.RawMessage) (err error) {
		if server.Listing.Capabilities.Get("completions") == nil { // the gateway has declared completions, and this server has none
			result = wire.NoCompletions()
			return nil
		}
		result, err = g.relay(ctx, r, server.Server, "", "ref", ref.With(field, value).JSON())
		return err
	}
	if ref.Text("type") == "ref/resource" {
		err = tryResource(v, ref.Text("uri"), func(server *Server, place resources.Place) error {
			return completeOn(server, "uri", rawjson.Quote(place.URI))
		})
		return result, err
	}
	p, err := v.prompt(ref.Text("name"))
	if err == nil {
		err = completeOn(v.server(p.Server.Name), "name", p.Definition.Get("name"))
	}
	return result, err
}
