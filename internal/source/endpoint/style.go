package endpoint

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Style says how a value is written, in OpenAPI's terms. The zero Style writes an
// object as JSON, and an array as one query parameter or field for each element.
type Style struct {
	Name    string // one of OpenAPI's styles, or [AsJSON]
	Explode bool
}

// AsJSON is the style that writes any value as JSON text.
const AsJSON = "json"

// maxNesting is how deep the deepObject style goes before it writes JSON.
const maxNesting = 16

type pair struct{ key, value string }

func (p pair) String() string { return p.key + "=" + p.value }

// text returns a string's characters, and any other value's JSON.
func text(value json.RawMessage) string {
	if bytes.HasPrefix(value, []byte(`"`)) {
		return rawjson.Unquote(value)
	}
	return compact(value)
}

func compact(value json.RawMessage) string {
	var b bytes.Buffer
	_ = json.Compact(&b, value) // the arguments have been parsed
	return b.String()
}

// parts splits an array or an object, less its nulls. An element's name is its position.
// kind is the opening bracket, or 0 for any other value, which is its own one part.
func parts(value json.RawMessage) (all rawjson.Object, kind byte) {
	kind = value[0]
	if kind != '{' && kind != '[' {
		return rawjson.Object{{Value: value}}, 0
	}
	return slices.DeleteFunc(rawjson.Children(value), func(m rawjson.Member) bool { return rawjson.IsNull(m.Value) }), kind
}

func escapeAll(s string) string { return escape(s, "") }

func verbatim(s string) string { return s }

// pairs writes value for a query, a form or a cookie.
func (s Style) pairs(name string, value json.RawMessage, esc func(string) string) []pair {
	all, kind := parts(value)
	switch {
	case s.Name == AsJSON, s.Name == "" && kind == '{':
		return []pair{{esc(name), esc(compact(value))}}
	case s.Name == "deepObject":
		return deepPairs(nil, name, value, esc, 0)
	case len(all) == 0:
		return nil
	case s.Name != "" && !s.Explode:
		separator := s.separator(esc)
		return []pair{{esc(name), join(all, kind, separator, separator, esc)}}
	}
	pairs := make([]pair, len(all))
	for i, m := range all {
		if kind == '{' {
			name = m.Name
		}
		pairs[i] = pair{esc(name), esc(text(m.Value))}
	}
	return pairs
}

// separator returns what stands between the elements of a list that is not exploded.
func (s Style) separator(esc func(string) string) string {
	switch s.Name {
	case "spaceDelimited":
		return esc(" ")
	case "pipeDelimited":
		return esc("|")
	case "tabDelimited": // only Swagger 2.0 has it
		return esc("\t")
	}
	return ","
}

func deepPairs(pairs []pair, name string, value json.RawMessage, esc func(string) string, depth int) []pair {
	all, kind := parts(value)
	if kind == 0 || depth == maxNesting {
		return append(pairs, pair{esc(name), esc(text(value))})
	}
	for _, m := range all {
		pairs = deepPairs(pairs, name+"["+m.Name+"]", m.Value, esc, depth+1)
	}
	return pairs
}

// single writes value for a path or a header.
func (s Style) single(name string, value json.RawMessage, esc func(string) string) string {
	all, kind := parts(value)
	prefix, separator, equals := "", s.separator(esc), ","
	switch {
	case s.Name == AsJSON, s.Name == "" && kind == '{':
		return esc(compact(value))
	case s.Name == "matrix":
		var b strings.Builder
		for _, p := range s.pairs(name, value, esc) {
			b.WriteString(";" + strings.TrimSuffix(p.String(), "="))
		}
		return b.String()
	case s.Name == "label":
		prefix = "."
		if s.Explode {
			separator = "."
		}
	}
	if s.Explode {
		equals = "="
	}
	return prefix + join(all, kind, separator, equals, esc)
}

func join(all rawjson.Object, kind byte, separator, equals string, esc func(string) string) string {
	texts := make([]string, len(all))
	for i, m := range all {
		texts[i] = esc(text(m.Value))
		if kind == '{' {
			texts[i] = esc(m.Name) + equals + texts[i]
		}
	}
	return strings.Join(texts, separator)
}

func joinPairs(pairs []pair, separator string) string {
	texts := make([]string, len(pairs))
	for i, p := range pairs {
		texts[i] = p.String()
	}
	return strings.Join(texts, separator)
}
