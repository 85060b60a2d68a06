// Package resources merges the resources of several MCP servers.
//
// A URI stays as its server wrote it, unless it would lead to another server. Then
// it gets the prefix "toolmux:SERVER:", which works before a template too. An app's page
// and a skill's file keep their schemes: "ui://" becomes "ui://toolmux/SERVER/", and "skill://" likewise.
package resources

import (
	"bytes"
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/yosida95/uritemplate/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

const scheme = "toolmux:"

// OwnStep is the first step of the path in a URI that has been wrapped and has kept its scheme.
const OwnStep = "toolmux"

var keptSchemes = []string{"ui://", "skill://"}

// wrap returns the URI that leads to a server's resource whatever other servers have.
func wrap(server, uri string) string {
	for _, kept := range keptSchemes {
		if rest, ok := strings.CutPrefix(uri, kept); ok {
			return kept + OwnStep + "/" + url.QueryEscape(server) + "/" + rest
		}
	}
	return scheme + url.QueryEscape(server) + ":" + uri
}

// unwrap undoes wrap, if that was done for this server.
func unwrap(server, uri string) (string, bool) {
	for _, kept := range keptSchemes {
		if rest, ok := strings.CutPrefix(uri, wrap(server, kept)); ok {
			return kept + rest, true
		}
	}
	return strings.CutPrefix(uri, wrap(server, ""))
}

// needsWrap reports whether no server may have a URI as it is: it looks wrapped, or is the gateway's own.
func (x *Index) needsWrap(uri string) bool {
	return strings.HasPrefix(uri, scheme) || x.reserved(uri) ||
		slices.ContainsFunc(keptSchemes, func(kept string) bool { return strings.HasPrefix(uri, kept+OwnStep+"/") })
}

// An Index says which server has which resource. It does not change after its last Add.
type Index struct {
	links                *Links
	reserved             func(uri string) bool
	servers              []string
	owners               map[string]string // of the listed URIs and templates
	patterns             []pattern
	resources, templates []json.RawMessage
}

type pattern struct {
	server string
	head   string // the template's text before its first variable
	match  *regexp.Regexp
}

// NewIndex returns an empty index that keeps unlisted URIs in links. reserved reports which URIs are the gateway's own.
func NewIndex(links *Links, reserved func(uri string) bool) *Index {
	return &Index{links: links, reserved: reserved, owners: map[string]string{}}
}

// Add adds a server's lists, and the URIs of its tools' pages, which need not be listed. Of
// two servers with one URI, the first keeps it.
func (x *Index) Add(server string, resources, templates []rawjson.Object, pages ...string) {
	x.servers = append(x.servers, server)
	for _, uri := range pages {
		if x.owner(uri) == "" {
			x.owners[uri] = server
		}
	}
	for _, o := range resources {
		x.resources = append(x.resources, x.claim(server, o, "uri"))
	}
	for _, o := range templates {
		template := o.Text("uriTemplate")
		head, _, _ := strings.Cut(template, "{")
		if x.overlaps(server, head) {
			x.templates = append(x.templates, o.With("uriTemplate", rawjson.Quote(wrap(server, template))).JSON())
			continue
		}
		x.templates = append(x.templates, x.claim(server, o, "uriTemplate"))
		if t, err := uritemplate.New(template); err == nil {
			x.patterns = append(x.patterns, pattern{server, head, t.Regexp()})
		}
	}
}

// overlaps reports whether a template with that head could make a URI that another server's matches.
func (x *Index) overlaps(server, head string) bool {
	return slices.ContainsFunc(x.patterns, func(p pattern) bool {
		return p.server != server && (strings.HasPrefix(head, p.head) || strings.HasPrefix(p.head, head))
	})
}

func (x *Index) claim(server string, o rawjson.Object, field string) json.RawMessage {
	uri := o.Text(field)
	if owner, taken := x.owners[uri]; taken && owner != server || x.needsWrap(uri) {
		return o.With(field, rawjson.Quote(wrap(server, uri))).JSON()
	}
	x.owners[uri] = server
	return o.JSON()
}

// Locate returns the URI that leads to a server's resource.
func (x *Index) Locate(server, uri string) string {
	if x.owner(uri) == server || !slices.Contains(x.servers, server) {
		return uri
	}
	return wrap(server, uri)
}

// Resources returns MCP's array of resources.
func (x *Index) Resources() json.RawMessage { return rawjson.Array(x.resources...) }

// Templates returns MCP's array of resource templates.
func (x *Index) Templates() json.RawMessage { return rawjson.Array(x.templates...) }

// A Place is a resource as its server knows it.
type Place struct {
	Server, URI string
	wrapped     bool
}

// Pinned returns the place of a server's resource, under a URI that does not depend on what
// other servers have. For a server that is served alone, that is its own URI if it can be.
func (x *Index) Pinned(server, uri string, alone bool) Place {
	return Place{server, uri, !alone || x.needsWrap(uri)}
}

// Find returns the place of a URI or a template. MCP lets a server have resources
// that it does not list, so for an unknown URI it returns one on each server.
func (x *Index) Find(uri string) []Place {
	if server := x.owner(uri); server != "" {
		return []Place{{Server: server, URI: uri}}
	}
	var places []Place
	for _, server := range x.servers {
		if !x.needsWrap(uri) {
			places = append(places, Place{Server: server, URI: uri})
		} else if rest, ok := unwrap(server, uri); ok {
			return []Place{{server, rest, true}}
		}
	}
	return places
}

func (x *Index) owner(uri string) string {
	if x.needsWrap(uri) {
		return ""
	}
	if server, ok := x.owners[uri]; ok {
		return server
	}
	for _, p := range x.patterns {
		if p.match.MatchString(uri) {
			return p.server
		}
	}
	if server := x.links.owner(uri); slices.Contains(x.servers, server) {
		return server
	}
	return ""
}

// Expose returns an object with a "uri" from the place's server as a client should see it.
func (p Place) Expose(o rawjson.Object) rawjson.Object {
	if !p.wrapped {
		return o
	}
	return o.With("uri", rawjson.Quote(wrap(p.Server, o.Text("uri"))))
}

// ExposeAll is Expose for an array.
func (p Place) ExposeAll(array json.RawMessage) json.RawMessage {
	if !p.wrapped {
		return array
	}
	return mapArray(array, p.Expose)
}

func mapArray(array json.RawMessage, f func(rawjson.Object) rawjson.Object) json.RawMessage {
	items, err := rawjson.ParseArray(array)
	if err != nil {
		return array
	}
	for i, item := range items {
		if o, err := rawjson.ParseObject(item); err == nil {
			items[i] = f(o).JSON()
		}
	}
	return rawjson.Array(items...)
}

// MayLink reports, quickly, whether text may hold a resource link.
func MayLink(text json.RawMessage) bool { return bytes.Contains(text, []byte("_link")) }

// Relink returns an array of content blocks or prompt messages from a server, with
// each resource link leading back to that server.
func (x *Index) Relink(server string, array json.RawMessage) json.RawMessage {
	if !slices.Contains(x.servers, server) {
		return array
	}
	changed := false
	relink := func(block rawjson.Object) rawjson.Object {
		if uri := block.Text("uri"); block.Text("type") == "resource_link" && !x.leadsTo(server, uri) {
			changed = true
			return Place{Server: server, wrapped: true}.Expose(block)
		}
		return block
	}
	relinked := mapArray(array, func(o rawjson.Object) rawjson.Object {
		if block := o.Object("content"); block != nil {
			return o.With("content", relink(block).JSON())
		}
		return relink(o)
	})
	if !changed {
		return array
	}
	return relinked
}

func (x *Index) leadsTo(server, uri string) bool {
	switch owner := x.owner(uri); {
	case owner != "":
		return owner == server
	case x.needsWrap(uri):
		return false
	}
	return len(x.servers) == 1 || x.links.claim(uri, server)
}
