package search

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	// maxReply bounds a reply as a client gets it, once as text and once as structured
	// content. It leaves room below 16 KB for the message around them.
	maxReply = 15_500

	maxHit         = 2500 // bytes of one tool, however few there are
	maxDescription = 500
	minSchema      = 60 // with less room than this, a schema would say nothing
)

// A Hit is a tool as a search gives it.
type Hit struct {
	Name, Description string
	InputSchema       json.RawMessage
	ReadOnly          bool
	Shortened         bool // InputSchema is a short form already
}

// A Server is a named group of tools.
type Server struct {
	Name  string
	Tools int
}

// A Page is a part of a longer list.
type Page[T any] struct {
	Items  []T
	Offset int  // of the first item in that list
	More   bool // the list goes on after the last
}

// PageOf returns at most limit items of a list, from offset.
func PageOf[T any](list []T, offset, limit int) Page[T] {
	rest := list[min(offset, len(list)):]
	return Page[T]{rest[:min(limit, len(rest))], offset, len(rest) > limit}
}

// write returns an object with as many of the page's items as fit, and the offset of the rest.
func (p Page[T]) write(head rawjson.Object, name string, encode func([]T) []json.RawMessage) json.RawMessage {
	for n := len(p.Items); ; n = n * 9 / 10 {
		o := head.With(name, rawjson.Array(encode(p.Items[:n])...))
		if p.More || n < len(p.Items) {
			o = o.With("nextOffset", strconv.AppendInt(nil, int64(p.Offset+n), 10))
		}
		if reply := o.JSON(); n <= 1 || sentSize(reply) <= maxReply {
			return reply
		}
	}
}

func sentSize(value json.RawMessage) int { return len(value) + len(rawjson.AppendQuote(nil, value)) }

// Servers returns the reply that has no tool, and names the servers.
func Servers(p Page[Server]) json.RawMessage {
	return p.write(rawjson.Object{{Name: "tools", Value: rawjson.Array()}}, "servers", func(servers []Server) (all []json.RawMessage) {
		for _, s := range servers {
			all = append(all, rawjson.Object{
				{Name: "name", Value: rawjson.Quote(s.Name)},
				{Name: "tools", Value: strconv.AppendInt(nil, int64(s.Tools), 10)},
			}.JSON())
		}
		return all
	})
}

// Tools returns the reply that has the hits, each shortened to its share of the room.
func Tools(p Page[Hit]) json.RawMessage { return p.write(nil, "tools", share) }

// share writes the hits from the smallest to the largest, so that each leaves what it
// does not need to the others.
func share(hits []Hit) []json.RawMessage {
	order := make([]int, len(hits))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(hits[a].size(), hits[b].size()) })
	all, room, shares := make([]json.RawMessage, len(hits)), maxReply-200, len(hits)+1
	for _, i := range order {
		claim := 1
		if i == 0 { // the best is the likeliest to be called
			claim = 2
		}
		own := room * claim / shares
		shares -= claim
		// Each byte is sent twice, and some are escaped the second time.
		for limit := min(own*10/22, maxHit); all[i] == nil || sentSize(all[i]) > own && limit > minSchema; limit = limit * 3 / 4 {
			all[i] = hits[i].within(limit)
		}
		room -= sentSize(all[i])
	}
	return all
}

func (h Hit) size() int { return min(len(h.Description), maxDescription) + len(h.InputSchema) }

// within writes the hit in about limit bytes. It always has its name.
func (h Hit) within(limit int) json.RawMessage {
	const frame = len(`{"name":"","description":"","inputSchema":,"readOnly":true,"shortened":true}`)
	room := limit - frame - len(h.Name)
	description := textfile.Brief(h.Description, min(max(room-len(h.InputSchema), room/3, min(room, 80), 40), maxDescription))
	schema := h.InputSchema
	if room := room - len(description); len(schema) > max(room, minSchema) {
		schema = nil
		if room >= minSchema {
			schema = toolschema.Shorten(h.InputSchema, room)
		}
	}
	h.Shortened = h.Shortened || description != h.Description || len(schema) != len(h.InputSchema)
	h.Description, h.InputSchema = description, schema
	return h.object().JSON()
}

// Whole returns the reply that has one tool, with nothing left out.
func Whole(h Hit, outputSchema json.RawMessage) json.RawMessage {
	return rawjson.Object{{Name: "tools", Value: rawjson.Array(h.object().With("outputSchema", outputSchema).JSON())}}.JSON()
}

func (h Hit) object() rawjson.Object {
	o := rawjson.Object{{Name: "name", Value: rawjson.Quote(h.Name)}, {Name: "description", Value: rawjson.Quote(h.Description)}}
	o = o.With("inputSchema", h.InputSchema)
	if h.ReadOnly {
		o = o.With("readOnly", json.RawMessage("true"))
	}
	if h.Shortened {
		o = o.With("shortened", json.RawMessage("true"))
	}
	return o
}
