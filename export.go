package toolmux

import (
	"cmp"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/names"
)

// ToOpenAI returns the "tools" of a request to OpenAI's Chat Completions API, which
// takes at most 128.
//
// Like the other exports, it gives one definition for each tool, in order, and
// repairs what the provider would refuse in a schema, so that one odd tool never
// fails a whole request. Of tools with one name, only the first is exported.
func ToOpenAI(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return openAIFunction().With("function", head.With("parameters", toolschema.ForOpenAI(schema)).JSON())
	})
}

// ToOpenAIResponses returns the "tools" of a request to OpenAI's Responses API.
// Strict mode is off, since it would make every optional argument required.
func ToOpenAIResponses(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return append(openAIFunction(), head...).With("parameters", toolschema.ForOpenAI(schema)).With("strict", json.RawMessage("false"))
	})
}

func openAIFunction() rawjson.Object {
	return rawjson.Object{{Name: "type", Value: json.RawMessage(`"function"`)}}
}

// ToAnthropic returns the "tools" of a request to Anthropic's Messages API. An
// argument whose name Anthropic refuses gets another, and [Toolkit.Execute] changes
// it back before any middleware or tool sees it.
func ToAnthropic(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("input_schema", toolschema.ForAnthropic(schema))
	})
}

// ToGemini returns the "functionDeclarations" of a tool in a request to Gemini,
// which takes at most 512.
func ToGemini(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("parametersJsonSchema", toolschema.ForGemini(schema))
	})
}

// exportTools calls define with each tool's name and description, and its schema.
func exportTools(tools []Tool, define func(head rawjson.Object, schema json.RawMessage) rawjson.Object) []json.RawMessage {
	definitions, seen := make([]json.RawMessage, 0, len(tools)), map[string]bool{}
	for _, tool := range tools {
		info := tool.Info()
		name := names.Derive("", info.Name, info.Name)
		if seen[name] {
			continue
		}
		seen[name] = true
		head := rawjson.Object{
			{Name: "name", Value: rawjson.Quote(name)},
			{Name: "description", Value: rawjson.Quote(cmp.Or(info.Description, info.Title, name))},
		}
		definitions = append(definitions, define(head, info.InputSchema).JSON())
	}
	return definitions
}
