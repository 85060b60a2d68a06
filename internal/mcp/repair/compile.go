package repair

import (
	"encoding/json"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// maxSchemaDepth is well short of where a JavaScript compiler runs out of stack.
const maxSchemaDepth = 200

// compiles reports whether Ajv, the TypeScript client's validator, can compile a schema.
// Like Ajv it passes over unknown keywords, and definitions that nothing refers to.
func compiles(schema json.RawMessage) bool {
	c := compiler{named: map[string]any{}, followed: map[string]bool{}}
	return !deeperThan(maxSchemaDepth, schema) && json.Unmarshal(schema, &c.root) == nil && c.collectNames(c.root) && c.schema(c.root)
}

type compiler struct {
	root     any
	named    map[string]any  // the schemas that have an $id or an anchor, by the reference to them
	followed map[string]bool // the references that have been checked
}

var anchor = regexp.MustCompile(`^#[A-Za-z_][-A-Za-z0-9._]*$`)

// collectNames reports whether each $id and anchor is well formed and is there once.
func (c *compiler) collectNames(value any) bool {
	if items, ok := value.([]any); ok {
		return all(items, c.collectNames)
	}
	o, _ := value.(map[string]any)
	for keyword, member := range o {
		name, isText := member.(string)
		switch {
		case isText && (keyword == "$anchor" || keyword == "$dynamicAnchor"):
			name = "#" + name
			if !anchor.MatchString(name) {
				return false
			}
			fallthrough
		case isText && keyword == "$id":
			_, err := url.Parse(name)
			if err != nil || c.named[name] != nil {
				return false
			}
			c.named[name] = o
		case keyword == "default" || keyword == "const" || keyword == "enum" || keyword == "examples":
		case !c.collectNames(member):
			return false
		}
	}
	return true
}

func (c *compiler) schema(value any) bool {
	o, ok := value.(map[string]any)
	for keyword, member := range o {
		if !c.keyword(o, keyword, member) {
			return false
		}
	}
	return ok || is[bool](value)
}

func (c *compiler) keyword(o map[string]any, keyword string, value any) bool {
	items, isList := value.([]any)
	members, isMap := value.(map[string]any)
	switch keyword {
	case "maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum", "multipleOf", "maxLength", "minLength", "maxItems", "minItems", "maxProperties", "minProperties":
		return is[float64](value)
	case "format", "$id":
		return is[string](value)
	case "uniqueItems":
		return is[bool](value)
	case "required":
		return isList
	case "enum":
		return len(items) > 0
	case "type":
		return value == nil || isType(value) || isList && all(items, isType)
	case "nullable":
		types, _ := o["type"].([]any)
		allowsNull := o["type"] == "null" || slices.Contains(types, any("null"))
		return (len(types) > 0 || isType(o["type"])) && (value == true || value == false && !allowsNull)
	case "pattern":
		pattern, ok := value.(string)
		return ok && isJavaScriptPattern(pattern)
	case "$ref":
		ref, ok := value.(string)
		return ok && c.reference(ref)
	case "not", "if", "then", "else", "contains", "propertyNames", "additionalProperties", "additionalItems":
		return c.schema(value)
	case "items":
		return isList && all(items, c.schema) || c.schema(value)
	case "allOf", "anyOf", "oneOf":
		return isList && all(items, c.schema)
	case "properties", "patternProperties", "dependencies":
		for name, member := range members {
			if keyword == "patternProperties" && !isJavaScriptPattern(name) || !c.schema(member) && (keyword != "dependencies" || !is[[]any](member)) {
				return false
			}
		}
		return isMap
	case "formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum":
		return is[string](value) && (o["format"] == "date" || o["format"] == "time" || o["format"] == "date-time")
	case "id", "$async":
		return false
	}
	return true
}

func (c *compiler) reference(ref string) bool {
	if c.followed[ref] || strings.TrimSuffix(ref, "#") == "http://json-schema.org/draft-07/schema" {
		return true
	}
	c.followed[ref] = true
	// Ajv follows a chain of references without looking for a circle, until it runs out of stack.
	for next, more, links := ref, true, 0; more; links++ {
		if links > maxSchemaDepth {
			return false
		}
		target, _ := c.resolve(next).(map[string]any)
		next, more = target["$ref"].(string)
	}
	return c.schema(c.resolve(ref))
}

var pointerEscapes = strings.NewReplacer("~1", "/", "~0", "~")

// resolve returns what a reference leads to, or nil.
func (c *compiler) resolve(ref string) any {
	if target := c.named[ref]; target != nil {
		return target
	}
	base, pointer, _ := strings.Cut(ref, "#")
	target := c.root
	if base != "" {
		target = c.named[base]
	}
	steps := strings.Split(pointer, "/")
	if steps[0] != "" {
		return nil
	}
	for _, step := range steps[1:] {
		step, _ = url.PathUnescape(step)
		items, _ := target.([]any)
		members, _ := target.(map[string]any)
		target = members[pointerEscapes.Replace(step)]
		if i, err := strconv.Atoi(step); err == nil && 0 <= i && i < len(items) {
			target = items[i]
		}
	}
	return target
}

func is[T any](value any) bool {
	_, ok := value.(T)
	return ok
}

func all(items []any, passes func(any) bool) bool {
	return !slices.ContainsFunc(items, func(item any) bool { return !passes(item) })
}

func isType(value any) bool {
	name, _ := value.(string)
	return slices.Contains([]string{"object", "array", "string", "number", "integer", "boolean", "null"}, name)
}
