// Package modelrules states, for tests, what each model provider refuses in a
// request's tools. It is written from the providers' documents and error messages,
// and shares no code with the exports that it checks.
package modelrules

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/santhosh-tekuri/jsonschema/v6"
)

// A Provider is one API's set of rules.
type Provider string

// The providers.
const (
	OpenAI          Provider = "openai"
	OpenAIResponses Provider = "openai-responses"
	Anthropic       Provider = "anthropic"
	Gemini          Provider = "gemini"
)

type object = map[string]any

var (
	toolName    = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_-]{0,63}$`)
	propertyKey = regexp.MustCompile(`^[a-zA-Z0-9_.-]{1,64}$`)
	badPattern  = regexp.MustCompile(`(^|[^\\])\(\?(=|!|<)|\\[pP]\{`)
)

// Check returns why p would refuse a request with these tools, or nil. For Gemini
// they are the function declarations.
func Check(p Provider, tools []json.RawMessage) error {
	if most := map[Provider]int{OpenAI: 128, Gemini: 512}[p]; most > 0 && len(tools) > most {
		return fmt.Errorf("%d tools are more than %d", len(tools), most)
	}
	seen := map[string]bool{}
	for i, data := range tools {
		name, schema, err := p.open(data)
		if err == nil && (seen[name] || !toolName.MatchString(name)) {
			err = errors.New("the name is invalid or repeated")
		}
		seen[name] = true
		if err == nil {
			err = p.checkSchema(schema)
		}
		if err != nil {
			return fmt.Errorf("tools[%d] %q: %w", i, name, err)
		}
	}
	return nil
}

// open checks the envelope of a definition.
func (p Provider) open(data []byte) (name string, schema object, err error) {
	value, err := jsonschema.UnmarshalJSON(bytes.NewReader(data))
	if err != nil {
		return "", nil, err
	}
	tool, _ := value.(object)
	key := map[Provider]string{OpenAI: "parameters", OpenAIResponses: "parameters", Anthropic: "input_schema", Gemini: "parametersJsonSchema"}[p]
	if key == "parameters" {
		if tool["type"] != "function" {
			return "", nil, errors.New(`the type is not "function"`)
		}
		if p == OpenAIResponses && tool["strict"] != false {
			return "", nil, errors.New("strict mode is on unless it is turned off")
		}
		delete(tool, "type")
		if p == OpenAI {
			tool, _ = tool["function"].(object)
		}
		delete(tool, "strict")
	}
	name, _ = tool["name"].(string)
	for field := range tool {
		if field != "name" && field != "description" && field != key && (p != Anthropic || field != "cache_control") {
			return name, nil, fmt.Errorf("unknown field %q", field)
		}
	}
	schema, _ = tool[key].(object)
	if schema["type"] != "object" {
		return name, nil, fmt.Errorf(`%s must have the type "object"`, key)
	}
	return name, schema, nil
}

func (p Provider) checkSchema(root object) error {
	openAI := p == OpenAI || p == OpenAIResponses
	for _, keyword := range []string{"oneOf", "anyOf", "allOf", "enum", "not"} {
		if root[keyword] != nil && (openAI || p == Anthropic && strings.HasSuffix(keyword, "Of")) {
			return fmt.Errorf("%s at the top level", keyword)
		}
	}
	if openAI && root["properties"] == nil {
		return errors.New("object schema missing properties")
	}
	if err := compile(root); err != nil {
		return err
	}
	return walk(root, func(s object) error {
		types, _ := s["type"].([]any)
		if _, ok := s["items"].(object); !ok && p != Anthropic && slices.Contains(append(types, s["type"]), "array") {
			return errors.New("array schema missing items")
		}
		if pattern, _ := s["pattern"].(string); openAI && badPattern.MatchString(pattern) {
			return fmt.Errorf("unsupported pattern %q", pattern)
		}
		properties, _ := s["properties"].(object)
		for key := range properties {
			if p == Anthropic && !propertyKey.MatchString(key) {
				return fmt.Errorf("property key %q should match %s", key, propertyKey)
			}
		}
		if p == Gemini {
			return checkGemini(root, s, properties)
		}
		return nil
	})
}

func checkGemini(root, s, properties object) error {
	if s["$schema"] != nil {
		return errors.New("unknown name $schema")
	}
	required, _ := s["required"].([]any)
	for _, name := range required {
		if properties[fmt.Sprint(name)] == nil {
			return fmt.Errorf("required property %q is not defined", name)
		}
	}
	ref, ok := s["$ref"].(string)
	if !ok {
		return nil
	}
	for keyword := range s {
		if !strings.HasPrefix(keyword, "$") {
			return fmt.Errorf("%s beside $ref", keyword)
		}
	}
	// Stricter than Gemini, which takes some loops.
	seen := map[string]bool{}
	var follow func(s object) error
	follow = func(s object) error {
		next, ok := s["$ref"].(string)
		if ok && next == ref && seen[ref] {
			return fmt.Errorf("a ref loop at %s", ref)
		}
		if !ok || seen[next] {
			return nil
		}
		seen[next] = true
		target := root
		for _, step := range strings.Split(next, "/")[1:] {
			target, _ = target[step].(object)
		}
		return walk(target, follow)
	}
	return follow(s)
}

// compile checks root against the 2020-12 metaschema, and that its references resolve.
func compile(root object) error {
	c := jsonschema.NewCompiler()
	c.DefaultDraft(jsonschema.Draft2020)
	c.UseLoader(jsonschema.SchemeURLLoader{})
	c.UseRegexpEngine(func(string) (jsonschema.Regexp, error) { return toolName, nil }) // any dialect will do here
	if err := c.AddResource("urn:tool", root); err != nil {
		return err
	}
	_, err := c.Compile("urn:tool")
	return err
}

// walk calls f with each schema in value.
func walk(value any, f func(object) error) error {
	s, ok := value.(object)
	if !ok {
		return nil
	}
	var inner []any
	for keyword, v := range s {
		switch keyword {
		case "properties", "patternProperties", "dependentSchemas", "$defs", "definitions":
			named, _ := v.(object)
			for _, child := range named {
				inner = append(inner, child)
			}
		case "allOf", "anyOf", "oneOf", "prefixItems", "items", "additionalProperties", "propertyNames", "contains", "not", "if", "then", "else":
			list, _ := v.([]any)
			inner = append(append(inner, v), list...)
		}
	}
	err := f(s)
	for _, child := range inner {
		if err == nil {
			err = walk(child, f)
		}
	}
	return err
}
