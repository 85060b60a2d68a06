package modelwire

import (
	"encoding/json"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// responses is OpenAI's Responses API, used without state on the server.
type responses struct{}

func (responses) api(config *Config, host string) api {
	return api{
		baseURL: "https://api.openai.com/v1", path: "responses", header: openAIHeader(host), list: "input", optional: "include",
		members: members("max_output_tokens", positive(config.MaxTokens), "store", json.RawMessage("false"),
			"include", json.RawMessage(`["reasoning.encrypted_content"]`)),
	}
}

func (responses) system(text string) (rawjson.Object, json.RawMessage) {
	return members("instructions", text), nil
}

func (responses) toolChoice(choice string) json.RawMessage {
	if choice == ChoiceNone || choice == ChoiceRequired {
		return rawjson.Quote(choice)
	}
	return object("type", "function", "name", choice)
}

func (responses) User(text string, images [][]byte) json.RawMessage {
	return rawjson.Array(object("role", "user", "content", responsesContent(text, images)))
}

func responsesContent(text string, images [][]byte) json.RawMessage {
	if len(images) == 0 {
		return rawjson.Quote(text)
	}
	var parts []json.RawMessage
	if text != "" {
		parts = append(parts, object("type", "input_text", "text", text))
	}
	for _, image := range images {
		parts = append(parts, object("type", "input_image", "image_url", dataURL(image), "detail", "auto"))
	}
	return rawjson.Array(parts...)
}

func (responses) Assistant(text string, calls []Call) json.RawMessage {
	var items []json.RawMessage
	if text != "" {
		// OpenAI also takes plain text here, but llama-server only the form in which models write it.
		items = append(items, object("type", "message", "role", "assistant", "content", rawjson.Array(object("type", "output_text", "text", text))))
	}
	for _, c := range calls {
		items = append(items, object("type", "function_call", "call_id", c.ID, "name", c.Name, "arguments", string(sendable(c.Args))))
	}
	return rawjson.Array(items...)
}

func (responses) Results(results []Result) json.RawMessage {
	items := make([]json.RawMessage, len(results))
	for i, r := range results {
		items[i] = object("type", "function_call_output", "call_id", r.CallID, "output", responsesContent(r.flagged(), r.Images))
	}
	return rawjson.Array(items...)
}

func (responses) newReader(emit Emit) reader { return &responsesReader{emit: emit} }

type responsesReader struct {
	emit     Emit
	items    []rawjson.Object
	response rawjson.Object // nil until the end
}

func (r *responsesReader) event(e rawjson.Object) (bool, error) {
	switch e.Text("type") {
	case "response.output_text.delta", "response.refusal.delta":
		r.emit.piece("text", e.Get("delta"))
	case "response.reasoning_summary_text.delta", "response.reasoning_text.delta":
		r.emit.piece("reasoning", e.Get("delta"))
	case "response.output_item.done":
		r.items = append(r.items, e.Object("item"))
	case "response.failed":
		return true, errorIn(e.Object("response"))
	case "response.completed", "response.incomplete":
		return true, r.whole(e.Object("response"))
	}
	return false, nil
}

func (r *responsesReader) whole(response rawjson.Object) error {
	switch status := response.Text("status"); status {
	case "", "completed", "incomplete":
	case "failed":
		return errorIn(response)
	default:
		return stoppedEarly(status)
	}
	if output := rawjson.Objects(response.Get("output")); len(output) > len(r.items) {
		r.items = output
	}
	r.response = response
	return nil
}

func (r *responsesReader) reply(bool) (*Reply, error) {
	if r.response == nil {
		return nil, errBrokeOff
	}
	reply := &Reply{
		CutOff:  r.response.Text("status") == "incomplete",
		Refused: r.response.Object("incomplete_details").Text("reason") == "content_filter",
		Usage:   openAIUsage(r.response.Object("usage"), "input_tokens", "output_tokens"),
	}
	var text strings.Builder
	var items []json.RawMessage
	keep := 0 // reasoning is refused without the item that it led to
	for _, item := range r.items {
		switch item.Text("type") {
		case "":
			continue
		case "message":
			parts := rawjson.Objects(item.Get("content"))
			refusal := textOf(parts, "refusal", "refusal")
			text.WriteString(textOf(parts, "output_text", "text") + refusal)
			reply.Refused = reply.Refused || refusal != ""
		case "function_call":
			call := Call{item.Text("call_id"), item.Text("name"), json.RawMessage(item.Text("arguments"))}
			if call.ID == "" {
				return nil, malformed("a function call has no call_id")
			}
			reply.Calls, reply.CutOff = append(reply.Calls, call), reply.CutOff || item.Text("status") == "incomplete"
			item = item.With("arguments", rawjson.Quote(string(sendable(call.Args))))
		}
		items = append(items, item.JSON())
		if item.Text("type") != "reasoning" {
			keep = len(items)
		}
	}
	reply.Text, reply.Raw = text.String(), rawjson.Array(items[:keep]...)
	return reply, nil
}
