package toolmux

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/modelwire"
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

// OpenAISchema returns the tool's input schema as [ToOpenAI] repairs it, for an SDK or
// a framework that builds the rest of the definition itself.
func (t ToolInfo) OpenAISchema() json.RawMessage { return toolschema.ForOpenAI(t.InputSchema) }

// AnthropicSchema returns the tool's input schema as [ToAnthropic] repairs it.
func (t ToolInfo) AnthropicSchema() json.RawMessage { return toolschema.ForAnthropic(t.InputSchema) }

// GeminiSchema returns the tool's input schema as [ToGemini] repairs it.
func (t ToolInfo) GeminiSchema() json.RawMessage { return toolschema.ForGemini(t.InputSchema) }

// ExecuteForModel runs a call that a model has made in a loop of your own, and returns its
// result as [Result.ForModel] does. Whatever goes wrong, a tool that does not exist too,
// becomes text that the model can act on. Questions and approvals go to [Options.WaitFor].
func (tk *Toolkit) ExecuteForModel(ctx context.Context, name string, args json.RawMessage) (text string, images []Image, failed bool) {
	result, err := tk.execute(ctx, &exposure{search: tk.snapshot().byName[name] == nil}, name, args) // the loop may offer the search tools
	if err != nil {
		result = ErrorResult(err)
	}
	text, images = result.ForModel(0)
	return text, images, result.IsError()
}

const defaultMaxResultBytes = 100_000

// ForModel returns the result as a model should read it, and as [Client] shows it.
//
// The text is [Result.Text], with its middle left out if it has more than maxBytes; 0
// means 100,000. The images are those that every provider accepts, and the text says
// how many others there were.
func (r *Result) ForModel(maxBytes int) (text string, images []Image) {
	if maxBytes <= 0 {
		maxBytes = defaultMaxResultBytes
	}
	if only := wire.OnlyText(r.fields.Get("content")); only != "" { // the usual result needs no second pass for images
		return modelwire.Clip(only, maxBytes), nil
	}
	text = modelwire.Clip(r.Text(), maxBytes)
	room, left := maxImageBytes, 0
	for _, block := range r.Content() {
		switch image := Image(block.Data); {
		case block.Type != "image" && !strings.HasPrefix(block.MIMEType, "image/") || len(image) == 0:
		case len(image) > room || len(images) == maxResultImages || image.check() != nil || image.tooLong():
			left++
		default:
			images, room = append(images, image), room-len(image)
		}
	}
	if left > 0 {
		text += fmt.Sprintf("\n[Images not shown, for their size, number or format: %d]", left)
	}
	return text, images
}

// MIMEType returns the image's type, such as "image/png", from its first bytes.
func (image Image) MIMEType() string { return http.DetectContentType(image) }

// Base64 returns the image in the encoding that providers take.
func (image Image) Base64() string { return base64.StdEncoding.EncodeToString(image) }

// An image that a provider refuses would fail every later turn of its conversation,
// so these are the limits of the strictest.
const (
	maxImageBytes   = (5 << 20) / 4 * 3 // 5 MiB in base64; also for those of one result together
	maxImageSide    = 8000
	maxResultImages = 20
)
