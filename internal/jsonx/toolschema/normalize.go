package toolschema

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxDepth bounds the work on one schema. What lies deeper accepts anything.
const maxDepth = 48

const defsPrefix = "#/$defs/"

// Normalize returns schema as valid draft 2020-12, whichever draft or OpenAPI
// dialect it is in. Each $ref of the result names an entry of the root's $defs.
// A malformed keyword, or a reference that leads outside the schema, is dropped.
func Normalize(schema json.RawMessage) json.RawMessage {
	schema = bytes.TrimSpace(bytes.ToValidUTF8(schema, []byte("\uFFFD")))
	n := &normalizer{root: &jsontree.Node{JSON: schema}, names: map[*jsontree.Node]string{}, taken: map[string]bool{}}
	root := members(n.schema(schema, 0))
	for i := 0; i < len(n.defs); i++ { // a definition may add others
		value := n.schema(n.defs[i].Value, 0)
		n.defs[i].Value = value
	}
	if n.defs != nil {
		root = root.With("$defs", n.defs.JSON())
	}
	if n.lossy {
		return rewrite(root.JSON(), monotone)
	}
	return root.JSON()
}

type normalizer struct {
	root    *jsontree.Node
	anchors map[string]*jsontree.Node
	defs    object
	names   map[*jsontree.Node]string
	taken   map[string]bool
	lossy   bool // part of the schema is out of reach
}

func (n *normalizer) schema(value raw, depth int) raw {
	switch {
	case string(value) == "false":
		return value
	case startsWith(value, `"`): // a type's name where its schema belongs
		value = object{{Name: "type", Value: value}}.JSON()
	case depth > maxDepth:
		n.lossy, value = true, nil
	}
	s := wellFormed(modernize(members(value)))
	if s.Get("$ref") != nil {
		s = s.With("$ref", n.define(s.Text("$ref")))
	}
	open := s.True("additionalProperties")
	s = mapChildren(s, func(child raw) raw { return n.schema(child, depth+1) })
	if open {
		s = s.With("additionalProperties", raw("true"))
	}
	return s.JSON()
}

// modernize rewrites the keywords of older drafts and of OpenAPI 3.0.
func modernize(s object) object {
	for _, pair := range [][2]string{{"exclusiveMinimum", "minimum"}, {"exclusiveMaximum", "maximum"}} {
		if s.True(pair[0]) {
			s = s.With(pair[0], s.Get(pair[1])).Without(pair[1])
		}
	}
	if items := s.Get("items"); startsWith(items, "[") {
		s = s.With("prefixItems", items).With("items", s.Get("additionalItems"))
	}
	if dependencies := members(s.Get("dependencies")); dependencies != nil {
		schemas := dependencies.Drop(func(m rawjson.Member) bool { return !rawjson.IsObject(m.Value) })
		s = s.With("dependentRequired", dependencies.JSON()).With("dependentSchemas", schemas.JSON())
	}
	required := texts(s.Get("required"))
	if properties := s.Get("properties"); bytes.Contains(properties, []byte(`"required"`)) {
		for _, m := range members(properties) {
			if members(m.Value).True("required") {
				required = append(required, m.Name)
			}
		}
	}
	if required != nil {
		s = s.With("required", quoteAll(distinct(required)))
	}
	if s.True("nullable") {
		s = orNull(s.Without("nullable"))
	}
	return s.Drop(func(m rawjson.Member) bool {
		switch m.Name {
		case "$defs", "definitions", "dependencies", "additionalItems", "nullable":
			return true
		}
		return shapeOf(m.Name) == unknown && (strings.HasPrefix(m.Name, "$") || bytes.Contains(m.Value, []byte(`"$ref"`)))
	})
}

func orNull(s object) object {
	if slices.ContainsFunc(s, func(m rawjson.Member) bool {
		return m.Name == "$ref" || strings.HasSuffix(m.Name, "Of") && shapeOf(m.Name) == schemaList
	}) {
		either := rawjson.Array(s.Without("description").JSON(), raw(`{"type":"null"}`))
		return object{{Name: "anyOf", Value: either}}.With("description", s.Get("description"))
	}
	if types := texts(s.Get("type")); types != nil {
		s = s.With("type", quoteAll(append(types, "null")))
	}
	if values := elements(s.Get("enum")); values != nil && !slices.ContainsFunc(values, rawjson.IsNull) {
		s = s.With("enum", rawjson.Array(append(values, raw("null"))...))
	}
	return s
}

// wellFormed keeps the keywords whose values have the right shape.
func wellFormed(s object) object {
	s = s.With("type", knownTypes(s.Get("type")))
	if dependent := members(s.Get("dependentRequired")); s.Get("dependentRequired") != nil {
		for i, m := range dependent {
			dependent[i].Value = quoteAll(texts(m.Value))
		}
		s = s.With("dependentRequired", dependent.JSON())
	}
	for _, m := range s {
		if shape := shapeOf(m.Name); (shape == number || shape == count) && startsWith(m.Value, `"`) {
			if unquoted := raw(rawjson.Unquote(m.Value)); json.Valid(unquoted) {
				s = s.With(m.Name, unquoted)
			}
		}
	}
	return s.Drop(func(m rawjson.Member) bool { return !fits(m.Name, m.Value) })
}

func fits(keyword string, value raw) bool {
	switch shapeOf(keyword) {
	case oneSchema:
		return startsWith(value, `{"tf`)
	case schemaList:
		return len(elements(value)) > 0
	case schemaMap:
		return startsWith(value, "{")
	case text:
		return startsWith(value, `"`)
	case boolean:
		return startsWith(value, "tf")
	case list:
		if keyword == "required" {
			return startsWith(value, "[") && len(texts(value)) == len(elements(value))
		}
		return len(elements(value)) > 0
	case number:
		f, err := strconv.ParseFloat(string(value), 64)
		return err == nil && (f > 0 || keyword != "multipleOf")
	case count:
		f, err := strconv.ParseFloat(string(value), 64)
		return err == nil && f >= 0 && f == math.Trunc(f)
	}
	return true
}

// knownTypes returns the value of "type" in JSON Schema's words, or nil if it has none.
func knownTypes(value raw) raw {
	types := texts(value)
	for i, name := range types {
		name = strings.ToLower(name)
		switch name {
		case "string", "number", "integer", "boolean", "array", "object", "null":
			types[i] = name
		case "str", "int", "bool":
			types[i] = map[string]string{"str": "string", "int": "integer", "bool": "boolean"}[name]
		case "float", "double":
			types[i] = "number"
		case "list":
			types[i] = "array"
		case "dict":
			types[i] = "object"
		default:
			return nil
		}
	}
	switch {
	case types == nil:
		return nil
	case startsWith(value, `"`):
		return rawjson.Quote(types[0])
	case slices.ContainsFunc(elements(value), rawjson.IsNull): // YAML's unquoted null
		types = append(types, "null")
	}
	return quoteAll(distinct(types))
}
