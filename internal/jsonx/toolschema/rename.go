package toolschema

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/names"
)

// Renames reports whether [ForAnthropic] may rename a property of schema.
func Renames(schema json.RawMessage) bool { return len(aliasesIn(schema)) > 0 }

// Restore returns args with the names that [ForAnthropic] gave to the properties
// of schema changed back. No other byte changes.
func Restore(schema, args json.RawMessage) json.RawMessage {
	originals := map[string]string{}
	for name, alias := range aliasesIn(schema) {
		originals[alias] = name
	}
	return renameKeys(args, originals)
}

// aliasesIn gives an alias to each property name that Anthropic refuses. An alias
// ends in a hash, so that it is never mistaken for a key in free-form data.
func aliasesIn(schema raw) map[string]string {
	aliases := map[string]string{}
	eachKey(schema, func(parent, key string, _, _ int) {
		if parent != "properties" || 0 < len(key) && len(key) <= 64 && !strings.ContainsFunc(key, refusedInKey) {
			return
		}
		key = strings.ToValidUTF8(key, "\uFFFD")
		aliases[key] = names.Hashed(strings.Join(strings.FieldsFunc(key, refusedInKey), "_"), key)
	})
	return aliases
}

func refusedInKey(r rune) bool {
	return r != '_' && r != '.' && r != '-' && (r < '0' || r > '9') && (r < 'a' || r > 'z') && (r < 'A' || r > 'Z')
}

// renamed applies aliases to the keywords of s that hold property names.
func renamed(s object, aliases map[string]string) object {
	alias := func(name string) string {
		if alias, ok := aliases[name]; ok {
			return alias
		}
		return name
	}
	aliasAll := func(list raw) raw {
		all := texts(list)
		for i := range all {
			all[i] = alias(all[i])
		}
		return quoteAll(distinct(all))
	}
	s = slices.Clone(s)
	for i, m := range s {
		switch m.Name {
		case "required":
			s[i].Value = aliasAll(m.Value)
		case "default", "examples", "const", "enum":
			s[i].Value = renameKeys(m.Value, aliases)
		case "properties", "dependentSchemas", "dependentRequired":
			o := members(m.Value)
			for j := range o {
				o[j].Name = alias(o[j].Name)
				if m.Name == "dependentRequired" {
					o[j].Value = aliasAll(o[j].Value)
				}
			}
			s[i].Value = o.JSON()
		}
	}
	return s
}

func renameKeys(data raw, to map[string]string) raw {
	var out raw
	copied := 0
	eachKey(data, func(_, key string, start, end int) {
		if name, ok := to[key]; ok {
			out, copied = rawjson.AppendQuote(append(out, data[copied:start]...), name), end
		}
	})
	if out == nil {
		return data
	}
	return append(out, data[copied:]...)
}

// eachKey calls f with each key at any depth of data, the key that its object is
// under, and where its quoted form lies.
func eachKey(data raw, f func(parent, key string, start, end int)) {
	dec := jsontext.NewDecoder(bytes.NewBuffer(data), rawjson.Lenient)
	path := []string{""} // the latest key at each depth
	for {
		depth := dec.StackDepth()
		if kind, n := dec.StackIndex(depth); kind != '{' || n%2 == 1 || dec.PeekKind() != '"' {
			if _, err := dec.ReadToken(); err != nil {
				return
			}
			path = append(path, "")[:dec.StackDepth()+1]
			continue
		}
		quoted, err := dec.ReadValue()
		if err != nil {
			return
		}
		end := int(dec.InputOffset())
		path[depth] = rawjson.Unquote(raw(quoted))
		f(path[depth-1], path[depth], end-len(quoted), end)
	}
}
