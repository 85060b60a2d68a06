package modeltest

import (
	"cmp"
	"fmt"

	"github.com/toolmux/toolmux/internal/testing/modelrules"
)

// responses is OpenAI's Responses API, with nothing stored.
type responses struct{}

func (responses) path() string { return "/responses" }

func (responses) read(r *Request, body object) error {
	r.System = text(body, "instructions")
	items := list(body, "input")
	for i, item := range items {
		kind, role := cmp.Or(text(item, "type"), "message"), cmp.Or(text(item, "role"), "assistant")
		if kind == "function_call_output" {
			role = "tool"
		}
		if role != "assistant" || len(r.Messages) == 0 || r.Last().Role != role { // a turn is several items
			r.Messages = append(r.Messages, Message{Role: role})
		}
		m, content := &r.Messages[len(r.Messages)-1], "content"
		switch kind {
		case "reasoning":
			if text(item, "encrypted_content") != digest(item["id"]) {
				return fmt.Errorf("input[%d]: the reasoning item is not stored, and its encrypted content could not be verified", i)
			}
			if i+1 == len(items) || text(items[i+1], "role") == "user" {
				return fmt.Errorf("input[%d]: the reasoning item lacks its required following item", i)
			}
			m.reasoning = digest(item["id"], item["summary"])
		case "function_call":
			if id := text(item, "call_id"); id == "" || len(id) > 64 || item["arguments"] == nil {
				return fmt.Errorf("input[%d]: the function call is malformed", i)
			}
			m.calls = append(m.calls, text(item, "call_id"))
		case "function_call_output":
			m.callID, content = text(item, "call_id"), "output"
		}
		for _, part := range parts(item, content, "string") {
			switch kind := text(part, "type"); {
			case kind == "input_image" && role != "assistant":
				m.Images++
				if err := checkDataURL(text(part, "image_url")); err != nil {
					return err
				}
			case kind == "string", kind == "input_text" && role != "assistant", (kind == "output_text" || kind == "refusal") && role == "assistant":
				m.Text += text(part, "text") + text(part, "refusal")
			default:
				return fmt.Errorf("input[%d]: a part of type %q is not allowed here", i, kind)
			}
		}
	}
	return readTools(r, body, modelrules.OpenAIResponses)
}

func (responses) write(_ *Request, t *reply) (object, []object) {
	response := object{"id": "resp_" + t.id, "object": "response", "created_at": 1, "model": "scripted", "status": "in_progress", "error": nil, "output": []object{}}
	var events []object
	send := func(kind string, event object) {
		events = append(events, with(event, object{"type": "response." + kind, "sequence_number": len(events)}))
	}
	output := []object{}
	add := func(item, blank object, delta, content string) {
		at := object{"output_index": len(output)}
		send("output_item.added", with(at, object{"item": with(item, blank)}))
		for _, piece := range pieces(content) {
			send(delta+".delta", with(at, object{"item_id": item["id"], "delta": piece}))
		}
		send("output_item.done", with(at, object{"item": item}))
		output = append(output, item)
	}
	send("created", object{"response": response})
	if t.Reasoning != "" {
		id, summary := "rs_"+t.id, []object{{"type": "summary_text", "text": t.Reasoning}}
		t.digest = digest(id, summary)
		add(object{"id": id, "type": "reasoning", "summary": summary, "encrypted_content": digest(id)},
			object{"summary": []object{}, "encrypted_content": "unfinished"}, "reasoning_summary_text", t.Reasoning)
	}
	if t.Text != "" {
		part := object{"type": "output_text", "text": t.Text, "annotations": []object{}}
		if t.Refused {
			part = object{"type": "refusal", "refusal": t.Text}
		}
		add(object{"id": "msg_" + t.id, "type": "message", "role": "assistant", "status": "completed", "content": []object{part}},
			object{"status": "in_progress", "content": []object{}}, text(part, "type"), t.Text)
	}
	for i, c := range t.Calls {
		item := object{"id": "fc_" + t.callID(i), "type": "function_call", "status": "completed", "call_id": t.callID(i), "name": c.Name, "arguments": c.Args}
		if t.CutOff && i == len(t.Calls)-1 {
			item["status"] = "incomplete"
		}
		add(item, object{"status": "in_progress", "arguments": ""}, "function_call_arguments", c.Args)
	}
	response = with(response, object{"status": "completed", "output": output, "usage": object{
		"input_tokens": InputTokens, "output_tokens": OutputTokens, "total_tokens": InputTokens + OutputTokens,
		"input_tokens_details": object{"cached_tokens": CachedTokens}, "output_tokens_details": object{"reasoning_tokens": ReasoningTokens},
	}})
	if t.CutOff {
		response["status"], response["incomplete_details"] = "incomplete", object{"reason": "max_output_tokens"}
	}
	events = append(events, ending)
	send(text(response, "status"), object{"response": response})
	return response, events
}

func (responses) failure(status int, message string) object {
	if status == 0 {
		return object{"type": "response.failed", "response": object{"status": "failed", "error": object{"code": "server_error", "message": message}}}
	}
	return chat{}.failure(status, message)
}
