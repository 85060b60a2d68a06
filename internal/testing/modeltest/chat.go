package modeltest

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/toolmux/toolmux/internal/testing/modelrules"
)

// chat is Chat Completions, with the reasoning_content of DeepSeek, vLLM and llama.cpp.
type chat struct{}

func (chat) path() string { return "/chat/completions" }

func (chat) read(r *Request, body object) error {
	if body["stream_options"] != nil && body["stream"] != true {
		return errors.New("stream_options is allowed only with stream")
	}
	for i, o := range list(body, "messages") {
		m := Message{Role: text(o, "role"), callID: text(o, "tool_call_id"), reasoning: digest(o["reasoning_content"])}
		for _, part := range parts(o, "content", "text") {
			m.Text += text(part, "text")
			if text(part, "type") == "text" {
				continue
			}
			m.Images++
			if m.Role != "user" {
				return fmt.Errorf("messages[%d]: only a user's message can hold an image", i)
			}
			if err := checkDataURL(text(child(part, "image_url"), "url")); err != nil {
				return err
			}
		}
		for _, call := range list(o, "tool_calls") {
			function := child(call, "function")
			if id := text(call, "id"); id == "" || len(id) > 40 || text(call, "type") != "function" || text(function, "name") == "" || !isObject(text(function, "arguments")) {
				return fmt.Errorf("messages[%d]: a tool call is malformed", i)
			}
			m.calls = append(m.calls, text(call, "id"))
		}
		switch {
		case m.calls == nil && (o["content"] == nil || o["tool_calls"] != nil):
			return fmt.Errorf("messages[%d]: it needs content, or tool calls", i)
		case m.Role == "system":
			r.System += m.Text
		default:
			r.Messages = append(r.Messages, m)
		}
	}
	return readTools(r, body, modelrules.OpenAI)
}

func (chat) write(_ *Request, t *reply) (object, []object) {
	head := object{"id": "chatcmpl-" + t.id, "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
	var events []object
	send := func(delta object, finish any) {
		events = append(events, with(head, object{"choices": []object{{"index": 0, "delta": delta, "finish_reason": finish}}}))
	}
	message, finish, field := object{"role": "assistant", "content": nil, "refusal": nil}, "stop", "content"
	if t.Refused {
		field = "refusal"
	}
	send(with(message, nil), nil)
	for _, f := range [][2]string{{"reasoning_content", t.Reasoning}, {field, t.Text}} {
		for _, piece := range pieces(f[1]) {
			message[f[0]] = f[1]
			send(object{f[0]: piece}, nil)
		}
	}
	if t.Reasoning != "" {
		t.digest = digest(t.Reasoning)
	}
	var calls []object
	for i, c := range t.Calls {
		call := object{"id": t.callID(i), "type": "function", "function": object{"name": c.Name, "arguments": c.Args}}
		calls = append(calls, call)
		message["tool_calls"], finish = calls, "tool_calls"
		send(object{"tool_calls": []object{with(call, object{"index": i, "function": object{"name": c.Name, "arguments": ""}})}}, nil)
		for _, piece := range pieces(c.Args) {
			send(object{"tool_calls": []object{{"index": i, "function": object{"arguments": piece}}}}, nil)
		}
	}
	if t.CutOff {
		finish = "length"
	}
	head["usage"], events = nil, append(events, ending)
	send(object{}, finish)
	head["usage"] = object{
		"prompt_tokens": InputTokens, "completion_tokens": OutputTokens, "total_tokens": InputTokens + OutputTokens,
		"prompt_tokens_details": object{"cached_tokens": CachedTokens}, "completion_tokens_details": object{"reasoning_tokens": ReasoningTokens},
	}
	whole := with(head, object{"object": "chat.completion", "choices": []object{{"index": 0, "message": message, "finish_reason": finish}}})
	return whole, append(events, with(head, object{"choices": []object{}}))
}

func (chat) failure(status int, message string) object {
	kind := "server_error"
	if status != 0 && status < http.StatusInternalServerError {
		kind = "invalid_request_error"
	}
	return object{"error": object{"message": message, "type": kind, "param": nil, "code": nil}}
}
