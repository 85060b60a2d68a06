package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// This file is the gateway's part in what MCP has besides tools: prompts, resources
// and completion. Each request goes to the server that it is about.

// relay forwards a request with one param changed.
func relay(ctx context.Context, r *inbound.Request, server *mcpServer, target, param string, value json.RawMessage) (rawjson.Object, error) {
	params := r.Params.Without("_meta", "requestState", "inputResponses").With(param, value)
	return forward(ctx, server, r.Method, target, params, routeFrom(ctx).meta)
}

// limited counts a request against its caller's rate limit, as the call path does a tool's.
func (g *gateway) limited(run answerFunc) answerFunc {
	return func(ctx context.Context, r *inbound.Request) (rawjson.Object, error) {
		if rt := routeFrom(ctx); rt.caller.RateLimit > 0 && !rt.replay.isCharged() {
			if err := g.tk.rates.take(&rt.caller); err != nil {
				return nil, err
			}
		}
		result, err := run(ctx, r)
		if p, ok := errors.AsType[*pause](err); ok {
			p.Charged = true
		}
		return result, err
	}
}

func (v *view) prompt(name string) (mcpItem, error) {
	i := slices.IndexFunc(v.prompts(), func(p mcpItem) bool { return p.name == name })
	if i < 0 {
		return mcpItem{}, badParams("unknown prompt %q", name)
	}
	return v.prompts()[i], nil
}

func (g *gateway) getPrompt(ctx context.Context, r *inbound.Request) (rawjson.Object, error) {
	p, err := g.view(ctx).prompt(r.Params.Text("name"))
	if err != nil {
		return nil, err
	}
	result, err := relay(ctx, r, p.server, p.name, "name", p.definition.Get("name"))
	return g.relink(ctx, p.server.name, result, "messages"), err
}

// relink makes the resource links under a result's field lead back to their server.
func (g *gateway) relink(ctx context.Context, server string, result rawjson.Object, field string) rawjson.Object {
	if server == "" || !resources.MayLink(result.Get(field)) {
		return result
	}
	return result.With(field, g.view(ctx).resources().Relink(server, result.Get(field)))
}

// tryResource calls try with each server that may have a resource, until one does.
func tryResource(v *view, uri string, try func(*mcpServer, resources.Place) error) error {
	var first error
	for _, place := range v.resources().Find(uri) {
		err := try(v.server(place.Server), place)
		if err == nil || errors.Is(err, ErrPending) {
			return err
		}
		first = cmp.Or(first, err)
	}
	return cmp.Or(first, mcp.ResourceNotFoundError(uri))
}

const codeOldResourceNotFound = -32002

func (g *gateway) readResource(ctx context.Context, r *inbound.Request) (result rawjson.Object, err error) {
	v, uri := g.view(ctx), r.Params.Text("uri")
	if !r.NewEra && v.resources().Find(uri) == nil {
		missing := *mcp.ResourceNotFoundError(uri).(*jsonrpc.Error) //nolint:errorlint // it is never wrapped
		missing.Code = codeOldResourceNotFound
		return nil, &missing
	}
	err = tryResource(v, uri, func(server *mcpServer, place resources.Place) (err error) {
		result, err = relay(ctx, r, server, place.URI, "uri", rawjson.Quote(place.URI))
		result = result.With("contents", place.ExposeAll(result.Get("contents")))
		return err
	})
	// A shared cache must not give one caller what another may not read.
	if caller := routeFrom(ctx).caller; (caller.Name != "" || caller.Tools != nil) && result.Get("cacheScope") != nil {
		result = result.With("cacheScope", json.RawMessage(`"private"`))
	}
	return cacheable(result, r.NewEra), err
}

// Subscribe implements [inbound.Backend].
func (g *gateway) Subscribe(ctx context.Context, uri string, updated func(rawjson.Object)) (sub inbound.Subscription, err error) {
	err = tryResource(g.view(ctx), uri, func(server *mcpServer, place resources.Place) (err error) {
		sub.Allowed = func(ctx context.Context) bool { return g.viewFor(routeFrom(ctx).caller).server(place.Server) != nil }
		sub.Stop, err = server.link.Subscribe(ctx, place.URI, func(params rawjson.Object) { updated(place.Expose(params)) })
		return err
	})
	return sub, err
}

func (g *gateway) complete(ctx context.Context, r *inbound.Request) (result rawjson.Object, err error) {
	v, ref := g.view(ctx), r.Params.Object("ref")
	ask := func(server *mcpServer, field string, value json.RawMessage) (err error) {
		if server.link.Listing().Capabilities.Get("completions") == nil { // we promised what it does not offer
			result = rawjson.Object{{Name: "completion", Value: json.RawMessage(`{"values":[]}`)}}
			return nil
		}
		result, err = relay(ctx, r, server, "", "ref", ref.With(field, value).JSON())
		return err
	}
	if ref.Text("type") == "ref/resource" {
		err = tryResource(v, ref.Text("uri"), func(server *mcpServer, place resources.Place) error {
			return ask(server, "uri", rawjson.Quote(place.URI))
		})
		return result, err
	}
	p, err := v.prompt(ref.Text("name"))
	if err == nil {
		err = ask(p.server, "name", p.definition.Get("name"))
	}
	return result, err
}
