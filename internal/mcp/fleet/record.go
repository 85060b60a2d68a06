package fleet

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
)

// A Record is what a server offered, with labels in place of the config's secrets.
type Record struct {
	Instructions json.RawMessage  `json:"instructions,omitempty"`
	Capabilities rawjson.Object   `json:"capabilities,omitempty"`
	Tools        []rawjson.Object `json:"tools"`
	Prompts      []rawjson.Object `json:"prompts,omitempty"`
	Resources    []rawjson.Object `json:"resources,omitempty"` // only a cache has these
	Templates    []rawjson.Object `json:"resourceTemplates,omitempty"`
}

func sortByName(items []rawjson.Object) {
	slices.SortStableFunc(items, func(a, b rawjson.Object) int { return strings.Compare(a.Text("name"), b.Text("name")) })
}

// keepSpelling takes the old record of each tool that differs only in the order of its keys.
func (s *Record) keepSpelling(old *Record) {
	recorded := byName(old.Tools)
	for i, tool := range s.Tools {
		if then := recorded[tool.Text("name")]; sameRecord(then, tool) {
			s.Tools[i] = then
		}
	}
}

func (s *Record) listing(secrets *httpx.Secrets) *upstream.Listing {
	_, show := secrets.Reversible()
	restore := func(items []rawjson.Object) []rawjson.Object {
		items = slices.Clone(items)
		for i, item := range items {
			if slices.ContainsFunc(item, func(m rawjson.Member) bool { return bytes.Contains(m.Value, []byte("{{")) }) {
				items[i] = item.MapText(show.Replace)
			}
		}
		return items
	}
	return &upstream.Listing{
		Instructions: show.Replace(rawjson.Unquote(s.Instructions)), Capabilities: s.Capabilities,
		Selection: upstream.Selection{Tools: restore(s.Tools)}, Prompts: restore(s.Prompts), Resources: restore(s.Resources), Templates: restore(s.Templates),
	}
}

func byName(items []rawjson.Object) map[string]rawjson.Object {
	named := make(map[string]rawjson.Object, len(items))
	for _, item := range items {
		named[item.Text("name")] = item
	}
	return named
}

// sameRecord reports whether two objects are equal, but for the order of keys and the spelling of strings.
func sameRecord(a, b rawjson.Object) bool {
	x, y, sorted := a.JSON(), b.JSON(), jsontext.ReorderRawObjects(true)
	return bytes.Equal(x, y) || bytes.Equal(formatted(x, sorted), formatted(y, sorted))
}

// formatted returns valid JSON with its strings spelled one way, and its numbers as they are.
func formatted(data []byte, opts ...jsontext.Options) json.RawMessage {
	out, _ := jsontext.AppendFormat(nil, data, append(opts, rawjson.Lenient)...)
	return out
}

// Record returns what the server offers the caller of ctx now. old, which may be nil, is its earlier record.
func (s *Server) Record(ctx context.Context, old *Record) *Record {
	secrets := s.cfg.Secrets
	if in := s.listerFor(ctx, nil); in != nil {
		secrets = in.secrets
	}
	hide, _ := secrets.Reversible()
	sorted := func(items []rawjson.Object) []rawjson.Object {
		hidden := make([]rawjson.Object, len(items))
		for i, item := range items {
			hidden[i] = item.MapText(hide.Replace)
		}
		sortByName(hidden)
		return hidden
	}
	l := cmp.Or(s.OwnListing(ctx, nil), s.Listing())
	record := &Record{Capabilities: l.Capabilities.MapText(hide.Replace), Tools: sorted(l.Tools), Prompts: sorted(l.Prompts), Templates: sorted(l.Templates)}
	if l.Instructions != "" {
		record.Instructions = rawjson.Quote(hide.Replace(l.Instructions))
	}
	if old != nil {
		record.keepSpelling(old)
	}
	return record
}
