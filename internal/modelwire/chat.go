package modelwire

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// UsualMaxTools is OpenAI's limit on Chat Completions, which many other servers have taken up.
const UsualMaxTools = 128

// chat is OpenAI's Chat Completions, and the many servers that follow it.
type chat struct{}

func (chat) api(config *Config, host string) api {
	a := api{baseURL: "https://api.openai.com/v1", path: "chat/completions", header: bearer, list: "messages", optional: "stream_options"}
	limit := "max_tokens" // OpenAI's reasoning models refuse this name, and other servers know no other
	if host == "" || host == "api.openai.com" || strings.HasSuffix(host, ".azure.com") {
		limit, a.maxTools = "max_completion_tokens", UsualMaxTools
	}
	a.members = members(limit, positive(config.MaxTokens), "stream_options", json.RawMessage(`{"include_usage":true}`))
	return a
}

func (chat) system(text string) (rawjson.Object, json.RawMessage) {
	return nil, rawjson.Array(object("role", "system", "content", text))
}

func (chat) User(text string, images [][]byte) json.RawMessage {
	if len(images) == 0 {
		return rawjson.Array(object("role", "user", "content", text))
	}
	return rawjson.Array(object("role", "user", "content", rawjson.Array(chatParts(text, images)...)))
}

func chatParts(text string, images [][]byte) (parts []json.RawMessage) {
	if text != "" {
		parts = append(parts, object("type", "text", "text", text))
	}
	for _, image := range images {
		parts = append(parts, object("type", "image_url", "image_url", object("url", dataURL(image))))
	}
	return parts
}

func (chat) Assistant(text string, calls []Call) json.RawMessage {
	var list []json.RawMessage
	for _, c := range calls {
		list = append(list, object("id", c.ID, "type", "function", "function", object("name", c.Name, "arguments", string(sendable(c.Args)))))
	}
	return chatTurn(members("role", "assistant", "content", text), list)
}

func chatTurn(message rawjson.Object, calls []json.RawMessage) json.RawMessage {
	if len(calls) > 0 {
		message = message.With("tool_calls", rawjson.Array(calls...))
	} else if message.Get("content") == nil {
		message = message.With("content", rawjson.Quote(""))
	}
	return rawjson.Array(message.JSON())
}

// Results puts images in a user's message after the last result: a tool's takes only text.
func (chat) Results(results []Result) json.RawMessage {
	var list, parts []json.RawMessage
	for _, r := range results {
		list = append(list, object("role", "tool", "tool_call_id", r.CallID, "content", r.flagged()))
		if len(r.Images) > 0 {
			parts = append(parts, chatParts("From the result of tool call "+r.CallID+":", r.Images)...)
		}
	}
	if parts != nil {
		list = append(list, object("role", "user", "content", rawjson.Array(parts...)))
	}
	return rawjson.Array(list...)
}

func (chat) newReader(emit Emit) reader {
	r := &chatReader{emit: emit, open: map[string]*chatCall{}}
	r.message.set("role", rawjson.Quote("assistant"))
	return r
}

type chatReader struct {
	emit    Emit
	message draft
	details []*draft // OpenRouter's reasoning_details
	calls   []*chatCall
	open    map[string]*chatCall // by index
	finish  string
	usage   rawjson.Object
}

type chatCall struct{ call, function draft }

func (r *chatReader) event(e rawjson.Object) (bool, error) { return false, r.read(e, "delta") }

func (r *chatReader) whole(body rawjson.Object) error { return r.read(body, "message") }

func (r *chatReader) read(e rawjson.Object, member string) error {
	if usage := e.Object("usage"); usage != nil {
		r.usage = usage
	}
	for _, choice := range objects(e.Get("choices")) {
		if count(choice, "index") != 0 {
			continue
		}
		r.finish = cmp.Or(choice.Text("finish_reason"), r.finish)
		if r.finish == "error" {
			return errorIn(choice)
		}
		r.add(choice.Object(member), member == "message")
	}
	return nil
}

func (r *chatReader) add(delta rawjson.Object, whole bool) {
	// Some servers send the same reasoning under both names.
	if delta.Text("reasoning_content") != "" {
		r.emit.piece("reasoning", delta.Get("reasoning_content"))
	} else {
		r.emit.piece("reasoning", delta.Get("reasoning"))
	}
	for _, m := range delta {
		switch m.Name {
		case "role", "index", "channel", "annotations": // no part of what is sent back
		case "content", "refusal":
			if m.Value[0] == '[' {
				m.Value = rawjson.Quote(textOf(objects(m.Value), "text", "text"))
			}
			r.emit.piece("text", m.Value)
			r.message.extend(m.Name, m.Value)
		case "tool_calls":
			for _, call := range objects(m.Value) {
				r.addCall(call, whole)
			}
		case "reasoning_details":
			for _, detail := range objects(m.Value) {
				r.addDetail(detail, whole)
			}
		default:
			if strings.HasPrefix(m.Name, "reasoning") || m.Value[0] == '[' {
				r.message.extend(m.Name, m.Value)
			} else {
				r.message.update(m.Name, m.Value)
			}
		}
	}
}

// textOf joins one member of the parts of a type.
func textOf(parts []rawjson.Object, kind, member string) string {
	var b strings.Builder
	for _, part := range parts {
		if part.Text("type") == kind {
			b.WriteString(part.Text(member))
		}
	}
	return b.String()
}

func (r *chatReader) addCall(delta rawjson.Object, whole bool) {
	index, id, function := string(delta.Get("index")), delta.Text("id"), delta.Object("function")
	c := r.open[index]
	// Some servers give every call the same index, or none.
	if c == nil || whole || function.Text("name") != "" && (id != "" && id != c.call.text("id") || id == "" && index == "") {
		c = &chatCall{}
		r.calls, r.open[index] = append(r.calls, c), c
	}
	for _, m := range delta.Without("index", "function") {
		c.call.update(m.Name, m.Value)
	}
	c.function.update("name", function.Get("name"))
	args := function.Get("arguments")
	if !rawjson.IsNull(args) && args[0] != '"' {
		args = rawjson.Quote(string(args))
	}
	c.function.extend("arguments", args)
}

// addDetail joins the pieces of a block of reasoning, whose signature covers the whole.
func (r *chatReader) addDetail(delta rawjson.Object, whole bool) {
	continues := false
	if n := len(r.details); n > 0 && !whole && delta.Get("data") == nil {
		last := r.details[n-1]
		continues = last.text("type") == delta.Text("type") && slices.Equal(last.get("index"), delta.Get("index")) && last.text("signature") == ""
	}
	if !continues {
		r.details = append(r.details, &draft{})
	}
	for _, m := range delta {
		if d := r.details[len(r.details)-1]; m.Name == "text" || m.Name == "summary" {
			d.extend(m.Name, m.Value)
		} else {
			d.update(m.Name, m.Value)
		}
	}
}

func (r *chatReader) reply(done bool) (*Reply, error) {
	if r.finish == "" && !done {
		return nil, errBrokeOff
	}
	refusal := r.message.text("refusal")
	reply := &Reply{
		Text:            r.message.text("content") + refusal,
		CutOff:          r.finish == "length",
		Refused:         r.finish == "content_filter" || refusal != "",
		InputTokens:     count(r.usage, "prompt_tokens"),
		OutputTokens:    count(r.usage, "completion_tokens"),
		CachedTokens:    count(r.usage.Object("prompt_tokens_details"), "cached_tokens"),
		ReasoningTokens: count(r.usage.Object("completion_tokens_details"), "reasoning_tokens"),
	}
	var calls, details []json.RawMessage
	ids := map[string]bool{"": true}
	for _, c := range r.calls {
		call := Call{c.call.text("id"), c.function.text("name"), json.RawMessage(c.function.text("arguments"))}
		if r.finish == "" && !json.Valid(call.Args) {
			return nil, errBrokeOff // a proxy has closed the stream in the model's place
		}
		if call.Name == "" && reply.CutOff {
			continue // it can't be sent back
		} else if call.Name == "" {
			return nil, malformed("a tool call has no name")
		}
		if ids[call.ID] {
			call.ID = "call_" + rand.Text()
		}
		ids[call.ID], reply.Calls = true, append(reply.Calls, call)
		c.call.set("id", rawjson.Quote(call.ID))
		c.call.set("type", rawjson.Quote("function"))
		c.call.set("function", object("name", call.Name, "arguments", string(sendable(call.Args))))
		calls = append(calls, c.call.members.JSON())
	}
	for _, d := range r.details {
		details = append(details, d.members.JSON())
	}
	if details != nil {
		r.message.set("reasoning_details", rawjson.Array(details...))
	}
	reply.Raw = chatTurn(r.message.members, calls)
	return reply, nil
}
