package toolschema

import (
	"encoding/json"
	"regexp"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// ForOpenAI returns schema as OpenAI takes it outside strict mode.
func ForOpenAI(schema json.RawMessage) json.RawMessage {
	return rewrite(loosen(plainRoot(schema), func(s object) object { return keepPatterns(s, plainPattern) }), withItems)
}

// plainPattern reports whether pattern keeps to what regular expression engines
// share. OpenAI refuses lookaround, and what Python cannot compile.
func plainPattern(pattern string) bool {
	_, err := syntax.Parse(pattern, syntax.Perl)
	return err == nil && !slices.ContainsFunc([]string{`\p`, `\P`, `\z`, `\Q`, `\x{`, `(?<`}, func(s string) bool { return strings.Contains(pattern, s) })
}

// withItems gives an array the schema object for its items that OpenAI and Gemini ask for.
func withItems(s object) object {
	items := s.Get("items")
	if string(items) == "false" {
		s = s.With("maxItems", raw(strconv.Itoa(len(elements(s.Get("prefixItems"))))))
	} else if items != nil || !slices.Contains(texts(s.Get("type")), "array") {
		return s
	}
	return s.With("items", raw("{}"))
}

// ForAnthropic returns schema as Anthropic takes it. [Restore] undoes its renaming.
func ForAnthropic(schema json.RawMessage) json.RawMessage {
	aliases := aliasesIn(schema)
	schema = plainRoot(schema)
	if len(aliases) == 0 {
		return schema
	}
	return rewrite(schema, func(s object) object { return renamed(s, aliases) })
}

// ForGemini returns schema as Gemini takes it in parametersJsonSchema.
func ForGemini(schema json.RawMessage) json.RawMessage {
	return rewrite(withoutCycles(plainRoot(schema)), func(s object) object {
		if ref := s.Get("$ref"); ref != nil && len(s) > 1 { // a $ref must stand alone
			alone, keyword := object{{Name: "$ref", Value: ref}}.JSON(), "anyOf"
			if s.Get(keyword) != nil {
				keyword = "allOf"
			}
			s = s.Without("$ref").With(keyword, rawjson.Array(append(elements(s.Get(keyword)), alone)...))
		}
		return withItems(declareRequired(s))
	})
}

// declareRequired adds a property for each required name that has none.
func declareRequired(s object) object {
	required := texts(s.Get("required"))
	if required == nil {
		return s
	}
	properties := s.Object("properties")
	declared := byName(properties)
	for _, name := range required {
		if declared[name] == nil {
			properties = append(properties, rawjson.Member{Name: name, Value: raw("{}")})
		}
	}
	return s.With("properties", properties.JSON())
}

// withoutCycles replaces each reference that closes a cycle with a note. Gemini
// takes some cycles, but its documents and its errors disagree on which.
func withoutCycles(schema raw) raw {
	root := members(schema)
	defs := root.Object("$defs")
	if defs == nil {
		return schema
	}
	pending, open, done := byName(defs), map[string]bool{}, map[string]raw{}
	cut := false
	var visit func(s object) object
	visit = func(s object) object {
		name, ok := strings.CutPrefix(s.Text("$ref"), defsPrefix)
		switch {
		case ok && open[name]:
			cut = true
			return noted(s.Without("$ref"), "Has the same form as the enclosing "+name+".")
		case ok && done[name] == nil:
			open[name] = true
			done[name] = rewrite(pending[name], visit)
			open[name] = false
		}
		return s
	}
	for i, def := range defs {
		visit(object{{Name: "$ref", Value: rawjson.Quote(defsPrefix + def.Name)}})
		defs[i].Value = done[def.Name]
	}
	if !cut {
		return schema
	}
	return rewrite(root.With("$defs", defs.JSON()).JSON(), monotone)
}

// ForValidator returns schema less what jsonschema-go refuses or gets wrong, so
// that it never rejects valid arguments.
func ForValidator(schema json.RawMessage) json.RawMessage {
	schema = rewrite(Normalize(schema), func(s object) object {
		return s.Drop(func(m rawjson.Member) bool { return shapeOf(m.Name) == unknown })
	})
	schema = loosen(schema, func(s object) object {
		return keepPatterns(s, func(pattern string) bool {
			_, err := regexp.Compile(goPattern(pattern))
			return err == nil
		}).Drop(func(m rawjson.Member) bool {
			if shapeOf(m.Name) != count && m.Name != "multipleOf" {
				return false
			}
			// It divides in floating point, and keeps a count in 32 bits.
			_, err := strconv.ParseInt(string(m.Value), 10, 32)
			return err != nil
		})
	})
	return rewrite(schema, func(s object) object {
		if pattern := s.Text("pattern"); pattern != "" {
			s = s.With("pattern", rawjson.Quote(goPattern(pattern)))
		}
		if patterns := s.Object("patternProperties"); patterns != nil {
			for i := range patterns {
				patterns[i].Name = goPattern(patterns[i].Name)
			}
			s = s.With("patternProperties", patterns.JSON())
		}
		return s
	})
}

// goPattern respells the escapes that ECMAScript and Go write or read differently.
func goPattern(pattern string) string {
	const space = `\s\v\p{Z}\x{FEFF}`
	var out strings.Builder
	inClass := false
	for rest := pattern; rest != ""; {
		step := rest[:1]
		if step == `\` {
			step = rest[:min(2, len(rest))]
		}
		rest = rest[len(step):]
		switch {
		case step == `\u` && strings.HasPrefix(rest, "{"):
			step = `\x`
		case step == `\u` && len(rest) >= 4 && !isSurrogate(rest):
			step, rest = `\x{`+rest[:4]+`}`, rest[4:]
		case step == `\s` && inClass:
			step = space
		case step == `\s`:
			step = "[" + space + "]"
		case step == "[" || step == "]":
			inClass = step == "["
		}
		out.WriteString(step)
	}
	return out.String()
}

func isSurrogate(hex string) bool { return hex[0]|0x20 == 'd' && hex[1] >= '8' }
