package modeltest

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image/png"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/testing/modelrules"
)

// anthropic is the Messages API. A thinking block's signature ties it to the system
// prompt, the tools and the messages before it.
type anthropic struct{}

func (anthropic) path() string { return "/v1/messages" }

var toolUseID = regexp.MustCompile(`^[a-zA-Z0-9_-]+$`)

func (a anthropic) read(r *Request, body object) error {
	if r.Header.Get("Anthropic-Version") == "" || body["max_tokens"] == nil {
		return errors.New("the anthropic-version header and max_tokens are required")
	}
	for _, block := range parts(body, "system", "text") {
		r.System += text(block, "text")
	}
	r.bound = digest(body["system"], body["tools"])
	for i, o := range list(body, "messages") {
		if err := a.readMessage(r, o); err != nil {
			return fmt.Errorf("messages.%d: %w", i, err)
		}
		r.bound = digest(r.bound, o)
	}
	images := 0
	for _, m := range r.Messages {
		images += m.Images
	}
	if images > 100 || images > 20 && r.large {
		return errors.New("too many images, or their dimensions exceed the size allowed for many-image requests")
	}
	return readTools(r, body, modelrules.Anthropic)
}

func (a anthropic) readMessage(r *Request, o object) error {
	m, blocks := Message{Role: text(o, "role")}, parts(o, "content", "text")
	if m.Role != "user" && m.Role != "assistant" || len(blocks) == 0 {
		return errors.New("a message is a user's or an assistant's, and has content")
	}
	results := 0
	for i, block := range blocks {
		switch text(block, "type") {
		case "thinking":
			m.reasoning = text(block, "signature")
			if m.reasoning != digest(r.bound, block["thinking"]) {
				return errors.New("invalid signature in a thinking block: it, or what came before it, has changed")
			}
			if i == len(blocks)-1 {
				return errors.New("the final block cannot be thinking")
			}
		case "tool_use":
			if !toolUseID.MatchString(text(block, "id")) || child(block, "input") == nil {
				return errors.New("a tool_use block has a bad id or input")
			}
			if slices.ContainsFunc(r.Messages, func(m Message) bool { return slices.Contains(m.calls, text(block, "id")) }) {
				return errors.New("tool_use ids must be unique")
			}
			m.calls = append(m.calls, text(block, "id"))
		case "tool_result":
			result, content := Message{Role: "tool", callID: text(block, "tool_use_id")}, parts(block, "content", "text")
			if i != results || block["is_error"] == true && content == nil {
				return errors.New("tool_result blocks come first, and an error has content")
			}
			for _, part := range content {
				if err := a.readPart(r, &result, part); err != nil {
					return err
				}
			}
			r.Messages, results = append(r.Messages, result), results+1
		default:
			if err := a.readPart(r, &m, block); err != nil {
				return err
			}
		}
	}
	if results < len(blocks) {
		r.Messages = append(r.Messages, m)
	}
	return nil
}

func (anthropic) readPart(r *Request, m *Message, block object) error {
	if source := child(block, "source"); text(block, "type") == "image" {
		m.Images++
		if len(text(source, "data")) > 5<<20 {
			return errors.New("the image exceeds 5 MB")
		}
		size, _ := png.DecodeConfig(base64.NewDecoder(base64.StdEncoding, strings.NewReader(text(source, "data"))))
		r.large = r.large || max(size.Width, size.Height) > 2000
		return checkImage(text(source, "media_type"), text(source, "data"))
	}
	m.Text += text(block, "text")
	if strings.TrimSpace(text(block, "text")) == "" {
		return errors.New("text content blocks must not be empty")
	}
	return nil
}

func (anthropic) write(r *Request, t *reply) (object, []object) {
	usage := object{"input_tokens": InputTokens - CachedTokens, "cache_read_input_tokens": CachedTokens, "cache_creation_input_tokens": 0, "output_tokens": 1}
	message := object{"id": "msg_" + t.id, "type": "message", "role": "assistant", "model": "scripted", "content": []object{}, "stop_reason": nil, "stop_sequence": nil, "usage": usage}
	events := []object{{"type": "message_start", "message": message}, {"type": "ping"}}
	content, stop := []object{}, "end_turn"
	add := func(block, blank object, delta, field, value string) {
		index := len(content)
		events = append(events, object{"type": "content_block_start", "index": index, "content_block": with(block, blank)})
		for _, piece := range pieces(value) {
			events = append(events, object{"type": "content_block_delta", "index": index, "delta": object{"type": delta, field: piece}})
		}
		if signature := block["signature"]; signature != nil {
			events = append(events, object{"type": "content_block_delta", "index": index, "delta": object{"type": "signature_delta", "signature": signature}})
		}
		events, content = append(events, object{"type": "content_block_stop", "index": index}), append(content, block)
	}
	if t.Reasoning != "" {
		t.digest = digest(r.bound, t.Reasoning)
		add(object{"type": "thinking", "thinking": t.Reasoning, "signature": t.digest}, object{"thinking": "", "signature": ""}, "thinking_delta", "thinking", t.Reasoning)
	}
	if t.Text != "" {
		add(object{"type": "text", "text": t.Text}, object{"text": ""}, "text_delta", "text", t.Text)
	}
	for i, c := range t.Calls {
		block := object{"type": "tool_use", "id": t.callID(i), "name": c.Name, "input": object{}}
		stop = "tool_use"
		if isObject(c.Args) {
			block["input"] = json.RawMessage(c.Args)
		}
		add(block, object{"input": object{}}, "input_json_delta", "partial_json", c.Args)
	}
	if t.CutOff {
		stop = "max_tokens"
	} else if t.Refused {
		stop = "refusal"
	}
	total := object{"output_tokens": OutputTokens, "output_tokens_details": object{"thinking_tokens": ReasoningTokens}}
	events = append(events, ending,
		object{"type": "message_delta", "delta": object{"stop_reason": stop, "stop_sequence": nil}, "usage": total}, object{"type": "message_stop"})
	return with(message, object{"content": content, "stop_reason": stop, "usage": with(usage, total)}), events
}

func (anthropic) failure(status int, message string) object {
	kinds := map[int]string{
		0: "overloaded_error", 529: "overloaded_error", http.StatusBadRequest: "invalid_request_error",
		http.StatusUnauthorized: "authentication_error", http.StatusTooManyRequests: "rate_limit_error",
	}
	return object{"type": "error", "error": object{"type": cmp.Or(kinds[status], "api_error"), "message": message}}
}
