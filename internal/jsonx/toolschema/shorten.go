package toolschema

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	maxShortDepth       = 8
	maxShortDescription = 160
	maxShortValue       = 300 // bytes of an enum, a default and the like
)

// Shorten returns an input schema if it has at most limit bytes, and otherwise a form that
// fits and that accepts all that the schema does. The form has the arguments to the greatest
// depth that fits, and then the starts of as many levels' descriptions as there is room for.
func Shorten(schema json.RawMessage, limit int) json.RawMessage {
	if len(schema) <= limit {
		return schema
	}
	w := &shortener{refs: normalizer{root: &jsontree.Node{JSON: bytes.TrimSpace(schema)}}, targets: map[*jsontree.Node]*outline{}}
	top, best := &outline{value: schema}, raw(`{"type":"object"}`)
	fits := func(depth, described int) bool {
		w.depth, w.described, w.room, w.cut = depth, described, limit, false
		short := AsObject(w.write(top, 0, 0).JSON())
		if w.room < 0 || len(short) > limit {
			return false
		}
		best = short
		return true
	}
	depth := 0
	for depth < maxShortDepth && fits(depth+1, 0) {
		depth++
		if !w.cut {
			break
		}
	}
	if depth == 0 {
		w.requiredOnly = true
		fits(1, 0)
	}
	for described := 1; described <= depth && fits(depth, described); {
		described++
	}
	return best
}

// An outline is a schema, split once however often it is written.
type outline struct {
	value raw

	split       bool
	plain       object // the keywords that hold no schema and are worth their room
	description string
	ref         string
	properties  []namedOutline
	closed      bool // it allows no other properties
	inner       []namedOutline
}

// A namedOutline is a property, or else what a keyword holds.
type namedOutline struct {
	name    string
	schemas []*outline
}

func (o *outline) open() {
	if o.split {
		return
	}
	o.split = true
	s := wellFormed(modernize(members(o.value)))
	for _, m := range s {
		switch m.Name {
		case "type", "required", "enum", "const", "default", "format", "minimum", "maximum":
			if len(m.Value) <= maxShortValue && string(m.Value) != "{}" {
				o.plain = append(o.plain, m)
			}
		case "properties":
			for _, p := range members(m.Value) {
				o.properties = append(o.properties, namedOutline{p.Name, []*outline{{value: p.Value}}})
			}
		case "items", "additionalProperties":
			// These apply to what prefixItems and patternProperties leave, which are not kept.
			if s.Get("prefixItems") == nil && s.Get("patternProperties") == nil {
				o.closed = o.closed || m.Name == "additionalProperties" && string(m.Value) == "false"
				if rawjson.IsObject(m.Value) {
					o.inner = append(o.inner, namedOutline{m.Name, []*outline{{value: m.Value}}})
				}
			}
		case "allOf", "anyOf", "oneOf":
			// Shortened alternatives may overlap, which oneOf would refuse.
			branches := namedOutline{name: strings.Replace(m.Name, "one", "any", 1)}
			for _, branch := range elements(m.Value) {
				branches.schemas = append(branches.schemas, &outline{value: branch})
			}
			o.inner = append(o.inner, branches)
		}
	}
	o.description, o.ref = textfile.Brief(s.Text("description"), maxShortDescription), s.Text("$ref")
}

// sameAs returns the schema that o only stands for, or nil.
func (w *shortener) sameAs(o *outline) *outline {
	if o.properties == nil && len(o.inner) == 1 && o.inner[0].name == "allOf" && len(o.inner[0].schemas) == 1 {
		return o.inner[0].schemas[0]
	}
	if o.ref == "" || o.properties != nil || o.inner != nil {
		return nil
	}
	target := w.refs.resolve(o.ref)
	if target != nil && w.targets[target] == nil {
		w.targets[target] = &outline{value: target.JSON}
	}
	return w.targets[target]
}

// A shortener writes one attempt at a short form.
type shortener struct {
	refs    normalizer // only to resolve them
	targets map[*jsontree.Node]*outline

	depth        int // the levels of properties to write
	described    int // and how many of those have descriptions
	requiredOnly bool

	room int  // counts down the schemas and names written, so that an attempt that can't fit ends early
	cut  bool // a greater depth would write more
}

// write shortens a schema that lies below level levels of properties. It has come there
// by hops references and keywords, which can lead in a circle.
func (w *shortener) write(o *outline, level, hops int) (s object) {
	w.room--
	if w.room < 0 || hops > maxShortDepth {
		return nil
	}
	o.open()
	same := w.sameAs(o)
	if same != nil {
		s = w.write(same, level, hops+1)
	}
	for _, m := range o.plain {
		if m.Name != "required" || level < w.depth {
			s = s.With(m.Name, m.Value)
		}
	}
	if o.description != "" && level > 0 && level <= w.described {
		s = s.With("description", rawjson.Quote(o.description))
	}
	if same != nil {
		return s
	}
	for _, keyword := range o.inner {
		s = s.With(keyword.name, w.writeInner(keyword, level, hops+1))
	}
	if o.properties != nil && level >= w.depth {
		w.cut = true
		return s.Without("additionalProperties")
	}
	var properties object
	required := texts(o.plain.Get("required"))
	for _, p := range o.properties {
		if !w.requiredOnly || slices.Contains(required, p.name) {
			w.room -= len(p.name)
			properties = append(properties, rawjson.Member{Name: p.name, Value: w.write(p.schemas[0], level+1, 0).JSON()})
		}
	}
	if properties != nil {
		s = s.With("properties", properties.JSON())
	}
	switch {
	case len(properties) < len(o.properties):
		return s.Without("additionalProperties")
	case o.closed:
		return s.With("additionalProperties", raw("false"))
	}
	return s
}

func (w *shortener) writeInner(keyword namedOutline, level, hops int) raw {
	var written []raw
	seen := map[string]bool{}
	for _, o := range keyword.schemas {
		if short := w.write(o, level, hops).JSON(); !seen[string(short)] {
			seen[string(short)], written = true, append(written, short)
		}
	}
	if shapeOf(keyword.name) == schemaList {
		return rawjson.Array(written...)
	}
	return written[0]
}
