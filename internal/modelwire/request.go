package modelwire

import (
	"encoding/json"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Transcript is the encoded messages of a request. It only grows, so the turns of
// a conversation share one, and none is encoded or copied twice.
type Transcript []byte

// Add appends a list of messages.
func (t *Transcript) Add(list json.RawMessage) {
	messages := elements(list)
	if len(*t) > 0 && len(messages) > 0 {
		*t = append(*t, ',')
	}
	*t = append(*t, messages...)
}

// A Request is what a model is shown for one turn.
type Request struct {
	System     string
	Tools      json.RawMessage // the style's list of definitions
	ToolChoice string          // empty, [ChoiceNone], [ChoiceRequired] or the name of a tool
	Messages   Transcript
}

// body returns the pieces of a request.
func (e *Endpoint) body(r *Request) [][]byte {
	head, system, tools, messages := e.members, r.System, r.Tools, r.Messages
	if e.refused.Load() {
		head = head.Without(e.optional)
	}
	if e.terse.Load() {
		tools = shortenDescriptions(tools)
	}
	if len(elements(tools)) == 0 { // servers refuse these without tools
		head = head.Without("tool_choice", "parallel_tool_calls")
	} else if r.ToolChoice != "" {
		head = head.With("tool_choice", e.toolChoice(r.ToolChoice))
	}
	var first Transcript
	if system != "" {
		more, list := e.system(system)
		head = slices.Concat(head, more)
		first.Add(list)
		if len(first) > 0 && len(messages) > 0 {
			first = append(first, ',')
		}
	}
	start := head.With(e.list, json.RawMessage("[")).JSON()
	pieces := [][]byte{start[:len(start)-1], first, messages, []byte("]")}
	if len(elements(tools)) > 0 {
		pieces = append(pieces, []byte(`,"tools":`), tools)
	}
	return append(pieces, []byte("}"))
}

// maxDescription is the most characters of a tool's description that some of OpenAI's and Azure's models take.
const maxDescription = 1024

// shortenDescriptions cuts each description in a list of definitions to maxDescription.
func shortenDescriptions(tools json.RawMessage) json.RawMessage {
	shorten := func(o rawjson.Object) rawjson.Object {
		if text := []rune(o.Text("description")); len(text) > maxDescription {
			return o.With("description", rawjson.Quote(string(text[:maxDescription-1])+"…"))
		}
		return o
	}
	var list []json.RawMessage
	for _, tool := range rawjson.Objects(tools) {
		if function := tool.Object("function"); function != nil {
			tool = tool.With("function", shorten(function).JSON())
		}
		list = append(list, shorten(tool).JSON())
	}
	return rawjson.Array(list...)
}
