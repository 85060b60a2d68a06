package modelwire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// UsualMaxTools is OpenAI's limit on Chat Completions, which many other servers have taken up.
const UsualMaxTools = 128

// chat is OpenAI's Chat Completions, and the many servers that follow it.
type chat struct {
	several bool // the request asks for more than one choice
}

func (chat) api(config *Config, host string) api {
	a := api{baseURL: "https://api.openai.com/v1", path: "chat/completions", header: openAIHeader(host), list: "messages", optional: "stream_options"}
	limit := "max_tokens" // OpenAI's reasoning models refuse this name, and other servers know no other
	if host == "" || isOpenAI(host) || azureOpenAI.MatchString(host) {
		limit, a.maxTools = "max_completion_tokens", UsualMaxTools
	}
	a.members = members(limit, positive(config.MaxTokens), "stream_options", json.RawMessage(`{"include_usage":true}`))
	return a
}

func (chat) system(text string) (rawjson.Object, json.RawMessage) {
	return nil, rawjson.Array(object("role", "system", "content", text))
}

func (chat) toolChoice(choice string) json.RawMessage {
	if choice == ChoiceNone || choice == ChoiceRequired {
		return rawjson.Quote(choice)
	}
	return object("type", "function", "function", object("name", choice))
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

func (c chat) newReader(emit Emit) reader {
	r := &chatReader{emit: emit, several: c.several, open: map[string]*chatCall{}}
	r.message.set("role", rawjson.Quote("assistant"))
	return r
}

type chatReader struct {
	emit    Emit
	several bool
	started bool // a choice has come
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
	for _, choice := range rawjson.Objects(e.Get("choices")) {
		// Where only one choice was asked for, its index means nothing: some servers count their chunks in it.
		if r.several && count(choice, "index") != 0 || r.started && member == "message" {
			continue
		}
		r.started, r.finish = true, cmp.Or(strings.ToLower(choice.Text("finish_reason")), r.finish)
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
				m.Value = rawjson.Quote(textOf(rawjson.Objects(m.Value), "text", "text"))
			}
			r.emit.piece("text", m.Value)
			r.message.extend(m.Name, m.Value)
		case "tool_calls":
			for _, call := range rawjson.Objects(m.Value) {
				r.addCall(call, whole)
			}
		case "reasoning_details":
			for _, detail := range rawjson.Objects(m.Value) {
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
	if c == nil && id != "" && function.Text("name") == "" { // more of a call, under another index
		for _, earlier := range r.calls {
			if earlier.call.text("id") == id {
				c = earlier
			}
		}
	}
	if c == nil || whole || c.endsBefore(index, id, function.Text("name")) {
		c = &chatCall{}
		r.calls = append(r.calls, c)
	}
	r.open[index] = c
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

// endsBefore reports whether a piece under c's index starts another call. Some servers
// give every call the same index, or none, and no id; others repeat the name in each piece.
func (c *chatCall) endsBefore(index, id, name string) bool {
	switch own := c.function.text("name"); {
	case name == "":
		return false
	case id != "" && id != c.call.text("id"), id == "" && index == "", own != "" && own != name:
		return true
	}
	return bytes.HasSuffix(c.function.get("arguments"), []byte(`}"`)) && json.Valid([]byte(c.function.text("arguments")))
}

// distinct returns the calls without those that a server has sent again: under the same
// id and name, with the same arguments or with none.
func (r *chatReader) distinct() (calls []*chatCall) {
	last := map[[2]string]*chatCall{}
	for _, c := range r.calls {
		id, args := c.call.text("id"), c.function.text("arguments")
		key := [2]string{id, c.function.text("name")}
		if earlier := last[key]; earlier != nil {
			switch had := earlier.function.text("arguments"); {
			case args == "" && had != "", id != "" && sameJSON(had, args):
				continue
			case id != "" && had == "":
				*earlier = *c
				continue
			}
		}
		calls, last[key] = append(calls, c), c
	}
	return calls
}

func sameJSON(a, b string) bool {
	x, y := jsontext.Value(a), jsontext.Value(b)
	return a == b || x.Format(jsontext.ReorderRawObjects(true)) == nil && y.Format(jsontext.ReorderRawObjects(true)) == nil && bytes.Equal(x, y)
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
	if !r.started {
		return nil, errors.New("the reply has no message: its list of choices is empty")
	}
	refusal := r.message.text("refusal")
	reply := &Reply{Text: r.message.text("content") + refusal, Refused: refusal != "", Usage: openAIUsage(r.usage, "prompt_tokens", "completion_tokens")}
	switch r.finish { // OpenAI's words, and those of other servers for the same
	case "", "stop", "tool_calls", "function_call", "tool_call", "tool_use", "eos", "eos_token", "end_turn", "stop_sequence":
	case "length", "max_tokens", "model_length":
		reply.CutOff = true
	case "content_filter", "safety", "refusal":
		reply.Refused = true
	default:
		return nil, stoppedEarly(r.finish)
	}
	var calls, details []json.RawMessage
	ids := map[string]bool{"": true}
	for _, c := range r.distinct() {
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
			call.ID = NewCallID()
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
