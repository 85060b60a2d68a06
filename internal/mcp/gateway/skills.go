package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// MCP's skills extension describes each skill, with a digest of each of its files. The files are
// resources. A server is asked for its skills whenever a client is, so the digests are never stale.

// The bounds on reading one server's list of skills.
const (
	skillsWait    = 10 * time.Second
	maxSkillPages = 1000
)

func (s *Server) hasSkills() bool {
	return s.Listing.Capabilities.Object("extensions").Get(wire.Skills) != nil
}

// listSkills lists the toolkit's own skills, and then each server's. A server that fails loses only its own.
func (g *Gateway) listSkills(ctx context.Context, r *request) (rawjson.Object, error) {
	if r.Params.Text("cursor") != "" {
		return nil, errCursor
	}
	v := g.view(ctx, r.client.MCP)
	servers := v.contents().Servers
	lists := make([][]json.RawMessage, len(servers))
	var listing sync.WaitGroup
	for i, server := range servers {
		if !server.hasSkills() {
			continue
		}
		listing.Go(func() {
			entries, err := fetchSkills(ctx, r, server.Server)
			if err != nil && ctx.Err() == nil {
				g.opts.Log.Warn("MCP server: not all of its skills could be listed", "server", server.Name, "error", err)
			}
			lists[i] = g.exposeSkills(v, server.Name, entries)
		})
	}
	own := g.listOwnSkills(ctx, v)
	listing.Wait()
	all := append(own, slices.Concat(lists...)...)
	return cacheable(rawjson.Object{{Name: "skills", Value: rawjson.Array(all...)}}, r.NewEra), nil
}

// fetchSkills returns the entries of a server's skills or, with an error, those that it has got so far.
func fetchSkills(ctx context.Context, r *request, server *fleet.Server) (entries []json.RawMessage, err error) {
	ctx, cancel := context.WithTimeout(ctx, skillsWait)
	defer cancel()
	client := &ask.Client{Remote: true, MCP: r.Request, Journal: &ask.Journal{}}
	params, seen := rawjson.Object{}, map[string]bool{}
	for range maxSkillPages {
		result, err := server.Forward(ctx, client, fleet.Request{Method: r.Method, Params: params, Meta: r.Meta()})
		if err != nil {
			return entries, err
		}
		cursor := result.Text("nextCursor")
		if seen[cursor] {
			break
		}
		page, _ := rawjson.ParseArray(result.Get("skills")) // some servers write an empty list as null
		entries = append(entries, page...)
		if cursor == "" {
			return entries, nil
		}
		params, seen[cursor] = params.With("cursor", rawjson.Quote(cursor)), true
	}
	return entries, errors.New("its list has no end")
}

// exposeSkills returns a server's entries with URIs that lead back to it. A client binds its user's
// approval to those, so they must not change as other servers come and go.
func (g *Gateway) exposeSkills(v *view, server string, entries []json.RawMessage) (exposed []json.RawMessage) {
	for _, entry := range entries {
		o, _ := rawjson.ParseObject(entry)
		if !repair.IsSkill(entry) {
			g.opts.Log.Warn("leaving out a skill that would make clients reject the list", "server", server, "uri", o.Text("uri"))
			continue
		}
		exposed = append(exposed, exposeSkill(v.resources().Pinned(server, o.Text("uri"), v.contents().Alone), o))
	}
	return exposed
}

func exposeSkill(place resources.Place, entry rawjson.Object) json.RawMessage {
	return place.Expose(entry).With("resources", place.ExposeAll(entry.Get("resources"))).JSON()
}

// getSkill also takes the URI that a server gives a skill, which its instructions may name.
func (g *Gateway) getSkill(ctx context.Context, r *request) (result rawjson.Object, err error) {
	v, uri := g.view(ctx, r.client.MCP), r.Params.Text("uri")
	if v.inOwnSkill(uri) {
		return g.getOwnSkill(ctx, r, v, uri)
	}
	err = tryResource(v, uri, func(server *Server, place resources.Place) (err error) {
		if !server.hasSkills() {
			return mcp.ResourceNotFoundError(uri)
		}
		result, err = g.relay(ctx, r, server.Server, place.URI, "uri", rawjson.Quote(place.URI))
		if err != nil {
			return err
		}
		if !repair.IsSkill(result.Get("skill")) {
			return fmt.Errorf("server %q: its entry for the skill is malformed", server.Name)
		}
		result = result.With("skill", exposeSkill(place, result.Object("skill")))
		return nil
	})
	return g.scoped(ctx, r, v, result), err
}
