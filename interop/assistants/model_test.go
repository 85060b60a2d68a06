package assistants

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
)

type object = map[string]any

// A call is of a tool, by its name at the gateway.
type call struct {
	tool string
	args object
}

// A turn is one request to the model.
type turn struct {
	tools   []string // the gateway's, by its names for them
	results []string // of the calls so far, as JSON
}

// A wire is a model's API, as far as an assistant needs it.
type wire struct {
	read  func(request) turn
	write func(id string, next *call) (events []object) // with no call, the model says "done"
}

// A request has the fields that the three wires use.
type request struct {
	Tools []struct {
		Name                        string
		Function                    named
		Tools, FunctionDeclarations []named
	}
	Input []struct {
		Type   string
		Output json.RawMessage
	}
	Messages []struct {
		Role    string
		Content json.RawMessage
	}
	Contents []struct {
		Parts []struct{ FunctionResponse json.RawMessage }
	}
}

type named struct{ Name string }

// A model passes each request to the test, and replies with the call that the test gives back.
type model struct {
	turns chan turn
	calls chan *call // nil says "done"
}

// serve returns the model's URL.
func (m model) serve(t *testing.T, api wire) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var body request
		if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		now := api.read(body)
		slices.Sort(now.tools)
		var next *call
		if len(body.Tools) > 0 { // otherwise it is a side request, as for a title
			next = m.ask(t.Context(), now)
		}
		w.Header().Set("Content-Type", "text/event-stream")
		for _, event := range api.write(fmt.Sprint("call_", len(now.results)), next) {
			fmt.Fprintf(w, "data: %s\n\n", encode(event))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (m model) ask(ctx context.Context, now turn) (next *call) {
	select {
	case m.turns <- now:
	case <-ctx.Done():
	}
	select {
	case next = <-m.calls:
	case <-ctx.Done():
	}
	return next
}

func encode(v any) string {
	data, _ := json.Marshal(v)
	return string(data)
}

func (t *turn) addTool(name, prefix string) {
	if own, ok := strings.CutPrefix(name, prefix); ok {
		t.tools = append(t.tools, own)
	}
}

// responses is OpenAI's Responses API, where Codex gives each server a namespace.
var responses = wire{
	read: func(r request) (t turn) {
		for _, namespace := range r.Tools {
			for _, tool := range namespace.Tools {
				t.addTool(namespace.Name+"/"+tool.Name, "mcp__toolmux/")
			}
		}
		for _, item := range r.Input {
			if item.Type == "function_call_output" {
				t.results = append(t.results, string(item.Output))
			}
		}
		return t
	},
	write: func(id string, next *call) []object {
		item := object{"type": "message", "role": "assistant", "content": []object{{"type": "output_text", "text": "done"}}}
		if next != nil {
			item = object{"type": "function_call", "call_id": id, "namespace": "mcp__toolmux", "name": next.tool, "arguments": encode(next.args)}
		}
		return []object{
			{"type": "response.created", "response": object{"id": id}},
			{"type": "response.output_item.done", "item": item},
			{"type": "response.completed", "response": object{"id": id}},
		}
	},
}

// generateContent is Gemini's API.
var generateContent = wire{
	read: func(r request) (t turn) {
		for _, group := range r.Tools {
			for _, tool := range group.FunctionDeclarations {
				t.addTool(tool.Name, "mcp_toolmux_")
			}
		}
		for _, content := range r.Contents {
			for _, part := range content.Parts {
				if part.FunctionResponse != nil {
					t.results = append(t.results, string(part.FunctionResponse))
				}
			}
		}
		return t
	},
	write: func(_ string, next *call) []object {
		part := object{"text": "done"}
		if next != nil {
			part = object{"functionCall": object{"name": "mcp_toolmux_" + next.tool, "args": next.args}}
		}
		return []object{{"candidates": []object{{"content": object{"role": "model", "parts": []object{part}}, "finishReason": "STOP"}}}}
	},
}

// chatCompletions is OpenAI's Chat Completions API, for an assistant that puts a prefix before a server's tools.
func chatCompletions(prefix string) wire {
	return wire{
		read: func(r request) (t turn) {
			for _, tool := range r.Tools {
				t.addTool(tool.Function.Name, prefix)
			}
			for _, message := range r.Messages {
				if message.Role == "tool" {
					t.results = append(t.results, string(message.Content))
				}
			}
			return t
		},
		write: func(id string, next *call) []object {
			delta, reason := object{"role": "assistant", "content": "done"}, "stop"
			if next != nil {
				function := object{"name": prefix + next.tool, "arguments": encode(next.args)}
				delta, reason = object{"role": "assistant", "tool_calls": []object{{"index": 0, "id": id, "type": "function", "function": function}}}, "tool_calls"
			}
			return []object{{"id": id, "choices": []object{{"index": 0, "delta": delta, "finish_reason": reason}}}}
		},
	}
}
