// Package toolschema rewrites the input schemas that people really publish into
// ones that a model provider, or the validator, accepts. A repair may let more
// arguments through, never fewer. Members keep their order and numbers their spelling.
package toolschema

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

type (
	raw    = json.RawMessage
	object = rawjson.Object
)

// A shape is the form that a keyword's value has in draft 2020-12.
type shape int

const (
	unknown shape = iota
	oneSchema
	schemaList
	schemaMap
	text
	number
	count
	boolean
	list
	other
)

func shapeOf(keyword string) shape {
	switch keyword {
	case "items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames",
		"unevaluatedItems", "unevaluatedProperties", "contentSchema":
		return oneSchema
	case "allOf", "anyOf", "oneOf", "prefixItems":
		return schemaList
	case "properties", "patternProperties", "dependentSchemas", "$defs":
		return schemaMap
	case "$ref", "$comment", "title", "description", "format", "pattern", "contentEncoding", "contentMediaType":
		return text
	case "minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf":
		return number
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties", "minContains", "maxContains":
		return count
	case "uniqueItems", "deprecated", "readOnly", "writeOnly":
		return boolean
	case "enum", "examples", "required":
		return list
	case "type", "const", "default", "dependentRequired":
		return other
	}
	return unknown
}

// HoldsSchemas reports whether the value of keyword is a schema or holds some, and
// whether it holds them by name.
func HoldsSchemas(keyword string) (holds, named bool) {
	shape := shapeOf(keyword)
	return shape == oneSchema || shape == schemaList || shape == schemaMap, shape == schemaMap
}

// mapChildren returns s with f applied to each schema directly inside it.
func mapChildren(s object, f func(raw) raw) object {
	s = slices.Clone(s)
	for i, m := range s {
		switch shapeOf(m.Name) {
		case oneSchema:
			s[i].Value = f(m.Value)
		case schemaList:
			values := elements(m.Value)
			for j := range values {
				values[j] = f(values[j])
			}
			s[i].Value = rawjson.Array(values...)
		case schemaMap:
			o := members(m.Value)
			for j := range o {
				o[j].Value = f(o[j].Value)
			}
			s[i].Value = o.JSON()
		}
	}
	return s
}

// rewrite applies f to each schema in a normalized one, innermost first.
func rewrite(schema raw, f func(object) object) raw {
	if !rawjson.IsObject(schema) {
		return schema
	}
	return f(mapChildren(members(schema), func(child raw) raw { return rewrite(child, f) })).JSON()
}

// members splits an object. Of members with one name, the last counts.
func members(value raw) object {
	if !rawjson.IsObject(value) {
		return nil
	}
	all, err := rawjson.ParseObject(value)
	if err != nil {
		return nil
	}
	o, at := all[:0], make(map[string]int, len(all))
	for _, m := range all {
		if i, ok := at[m.Name]; ok {
			o[i] = m
		} else {
			at[m.Name], o = len(o), append(o, m)
		}
	}
	return o
}

func byName(o object) map[string]raw {
	index := make(map[string]raw, len(o))
	for _, m := range o {
		index[m.Name] = m.Value
	}
	return index
}

func elements(value raw) []raw {
	if !startsWith(value, "[") {
		return nil
	}
	values, _ := rawjson.ParseArray(value)
	return values
}

// texts returns the distinct strings in an array, or the one string that value is.
func texts(value raw) []string {
	var all []string
	for _, v := range append(elements(value), value) {
		if startsWith(v, `"`) {
			all = append(all, rawjson.Unquote(v))
		}
	}
	return distinct(all)
}

func distinct(all []string) []string {
	seen := make(map[string]bool, len(all))
	return slices.DeleteFunc(all, func(s string) bool {
		defer func() { seen[s] = true }()
		return seen[s]
	})
}

func quoteAll(all []string) raw {
	values := make([]raw, len(all))
	for i, s := range all {
		values[i] = rawjson.Quote(s)
	}
	return rawjson.Array(values...)
}

func startsWith(value raw, anyOf string) bool {
	return len(value) > 0 && strings.IndexByte(anyOf, value[0]) >= 0
}

// noted says in the description what a repair took out of the keywords.
func noted(s object, note string) object {
	return s.With("description", rawjson.Quote(strings.TrimSpace(s.Text("description")+" "+note)))
}

// keepPatterns removes the patterns that ok refuses.
func keepPatterns(s object, ok func(string) bool) object {
	if pattern := s.Text("pattern"); !ok(pattern) {
		s = noted(s.Without("pattern"), "Must match "+pattern)
	}
	if slices.ContainsFunc(s.Object("patternProperties"), func(m rawjson.Member) bool { return !ok(m.Name) }) {
		s = s.Without("patternProperties", "additionalProperties", "unevaluatedProperties")
	}
	return s
}

// monotone removes the keywords under which a looser part makes a stricter whole.
func monotone(s object) object {
	if oneOf := s.Get("oneOf"); oneOf != nil && s.Get("anyOf") == nil {
		s = s.With("anyOf", oneOf)
	}
	return s.Without("oneOf", "not", "if", "then", "else", "maxContains", "unevaluatedProperties", "unevaluatedItems")
}

// loosen is rewrite for an f that drops constraints.
func loosen(schema raw, f func(object) object) raw {
	if loose := rewrite(schema, f); string(loose) != string(schema) {
		return rewrite(loose, monotone)
	}
	return schema
}
