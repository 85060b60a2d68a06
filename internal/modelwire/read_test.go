package modelwire

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func stream(events ...string) string { return "data: " + strings.Join(events, "\n\ndata: ") + "\n\n" }

func deltas(finish string, list ...string) string {
	for i, delta := range list {
		list[i] = `{"choices":[{"delta":` + delta + `}]}`
	}
	return stream(append(list, `{"choices":[{"delta":{},"finish_reason":"`+finish+`"}]}`, "[DONE]")...)
}

func blocks(events ...string) string {
	return stream(append(events, `{"type":"message_delta","delta":{"stop_reason":"end_turn"}}`)...)
}

func start(block string) string {
	return `{"type":"content_block_start","content_block":` + block + `}`
}

func more(index int, delta string) string {
	return fmt.Sprintf(`{"type":"content_block_delta","index":%d,"delta":%s}`, index, delta)
}

// dialects holds streams as servers other than the scripted ones write them, each
// with what is to be sent back, or with an error.
var dialects = []struct{ name, style, stream, want string }{
	{"a character split between its escapes", "openai",
		deltas("stop", `{"content":"\ud83d"}`, `{"content":"\ude00"}`),
		`[{"role":"assistant","content":"\ud83d\ude00"}]`},
	{"a signature on a call, and no indexes", "openai",
		deltas("stop", `{"tool_calls":[{"id":"1","function":{"name":"a","arguments":"{}"},"extra_content":{"google":{"thought_signature":"s"}}}]}`,
			`{"tool_calls":[{"id":"","function":{"name":"b","arguments":{"n":1.0}}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"1","extra_content":{"google":{"thought_signature":"s"}},"type":"function","function":{"name":"a","arguments":"{}"}},` +
			`{"id":"NEW","type":"function","function":{"name":"b","arguments":"{\"n\":1.0}"}}]}]`},
	{"one index for all calls, and a name that repeats", "openai",
		deltas("tool_calls", `{"tool_calls":[{"index":0,"id":"1","function":{"name":"a","arguments":"{"}}]}`,
			`{"tool_calls":[{"index":0,"id":"","function":{"name":"a","arguments":"}"}}]}`, `{"tool_calls":[{"index":0,"id":"2","function":{"name":"b"}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"a","arguments":"{}"}},{"id":"2","type":"function","function":{"name":"b","arguments":"{}"}}]}]`},
	{"calls that interleave under one id", "openai",
		deltas("tool_calls", `{"tool_calls":[{"index":0,"id":"1","function":{"name":"a","arguments":"{"}},{"index":1,"id":"1","function":{"name":"b","arguments":"{ "}}]}`,
			`{"tool_calls":[{"index":1,"function":{"arguments":"}"}},{"index":0,"function":{"arguments":"}"}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"a","arguments":"{}"}},{"id":"NEW","type":"function","function":{"name":"b","arguments":"{ }"}}]}]`},
	{"reasoning_details in pieces", "openai",
		deltas("stop", `{"reasoning":"a","name":"n","reasoning_details":[{"type":"reasoning.text","text":"a","signature":"","index":0}]}`,
			`{"reasoning":"b","name":"n","reasoning_details":[{"type":"reasoning.text","text":"b","index":0},{"type":"reasoning.text","signature":"s","index":0}]}`,
			`{"content":[{"type":"text","text":"c"}],"reasoning_details":[{"type":"reasoning.encrypted","data":"x","index":0},{"type":"reasoning.encrypted","data":"y","index":0}]}`),
		`[{"role":"assistant","reasoning":"ab","name":"n","content":"c","reasoning_details":[{"type":"reasoning.text","text":"ab","signature":"s","index":0},` +
			`{"type":"reasoning.encrypted","data":"x","index":0},{"type":"reasoning.encrypted","data":"y","index":0}]}]`},
	{"a call cut off before its name", "openai", deltas("length", `{"tool_calls":[{"id":"1"}]}`), `[{"role":"assistant","content":""}]`},
	{"a call with no name", "openai", deltas("stop", `{"tool_calls":[{"id":"1"}]}`), "has no name"},
	{"an end before the arguments", "openai", deltas("", `{"tool_calls":[{"id":"1","function":{"name":"a"}}]}`), "broke off"},
	{"no end", "openai", stream(`{"choices":[{"delta":{"content":"a"}}]}`), "broke off"},
	{"an error in a choice", "openai", stream(`{"choices":[{"finish_reason":"error","error":{"code":502,"message":"down"}}]}`), "down"},
	{"an error as a string", "openai", stream(`{"error":"no memory"}`), "no memory"},
	{"an aborted reply", "openai", deltas("abort", `{"content":"Do"}`), `the reason "abort"`},
	{"a reason that nobody knows", "openai", deltas("insufficient_system_resource", `{"content":"Do"}`), "broke off"},
	{"another word for stop", "openai", deltas("EOS", `{"content":"a"}`), `[{"role":"assistant","content":"a"}]`},
	{"no choice", "openai", stream(`{"choices":[]}`, "[DONE]"), "has no message"},
	{"no choice in a whole reply", "openai", `{"choices":[]}`, "has no message"},
	{"chunks counted in the index of the choice", "openai",
		stream(`{"choices":[{"index":0,"delta":{"content":"Do"}}]}`, `{"choices":[{"index":1,"delta":{"content":" not"}}]}`, `{"choices":[{"index":2,"finish_reason":"stop"}]}`),
		`[{"role":"assistant","content":"Do not"}]`},
	{"one call under two indexes", "openai",
		deltas("tool_calls", `{"tool_calls":[{"index":0,"id":"1","function":{"name":"a","arguments":""}}]}`, `{"tool_calls":[{"index":1,"id":"1","function":{"name":"a","arguments":"{\"m\":0,\"n\":1}"}}]}`,
			`{"tool_calls":[{"index":2,"id":"1","function":{"name":"a","arguments":"{\"n\": 1, \"m\": 0}"}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"a","arguments":"{\"m\":0,\"n\":1}"}}]}]`},
	{"arguments under another index than their call", "openai",
		deltas("tool_calls", `{"tool_calls":[{"index":0,"id":"1","function":{"name":"a","arguments":"{"}}]}`, `{"tool_calls":[{"index":1,"id":"1","function":{"arguments":" }"}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"1","type":"function","function":{"name":"a","arguments":"{ }"}}]}]`},
	{"calls with one index and no ids", "openai",
		deltas("tool_calls", `{"tool_calls":[{"index":0,"function":{"name":"a","arguments":"{}"}}]}`, `{"tool_calls":[{"index":0,"function":{"name":"a"}}]}`,
			`{"tool_calls":[{"index":0,"function":{"arguments":"{ }"}}]}`, `{"tool_calls":[{"index":0,"function":{"name":"b","arguments":"{}"}}]}`, `{"tool_calls":[{"index":0,"function":{"name":"b"}}]}`),
		`[{"role":"assistant","tool_calls":[{"id":"NEW","type":"function","function":{"name":"a","arguments":"{}"}},{"id":"NEW","type":"function","function":{"name":"a","arguments":"{ }"}},` +
			`{"id":"NEW","type":"function","function":{"name":"b","arguments":"{}"}}]}]`},
	{"no blank line after the last event", "openai", `data: {"choices":[{"delta":{"content":"a"},"finish_reason":"stop"}]}`, `[{"role":"assistant","content":"a"}]`},
	{"half of a last event", "openai", `data: {"choices":[{"delta":{"content":"a"},"fin`, "broke off"},
	{"an error in an array", "openai", `[{"error":{"code":400,"message":"no such model"}}]`, "no such model"},
	{"not JSON", "openai", stream(`{"choices":`), "malformed"},

	{"items only in their events", "openai-responses",
		stream(`{"type":"response.output_item.done","item":{"type":"message","phase":"final_answer","content":[]}}`, `{"type":"response.completed","response":{"output":[]}}`),
		`[{"type":"message","phase":"final_answer","content":[]}]`},
	{"an error event", "openai-responses", stream(`{"type":"error","code":"server_error","message":"down"}`), "down"},
	{"a call with no id", "openai-responses", stream(`{"type":"response.completed","response":{"output":[{"type":"function_call"}]}}`), "no call_id"},
	{"a cancelled response", "openai-responses", `{"status":"cancelled","output":[]}`, `the reason "cancelled"`},
	{"no last event", "openai-responses", stream(`{"type":"response.created"}`, "[DONE]"), "broke off"},

	{"redacted thinking, empty text, citations and a block of a new kind", "anthropic",
		blocks(start(`{"type":"redacted_thinking","data":"x"}`), start(`{"type":"text","text":""}`), start(`{"type":"new","n":1.0}`), start(`{"type":"text","text":"","citations":[]}`),
			more(3, `{"type":"citations_delta","citation":{"n":1}}`), more(3, `{"type":"citations_delta","citation":{"n":2}}`), more(3, `{"type":"text_delta","text":"a"}`)),
		`[{"role":"assistant","content":[{"type":"redacted_thinking","data":"x"},{"type":"new","n":1.0},{"type":"text","text":"a","citations":[{"n":1},{"n":2}]}]}]`},
	{"blank text before a call", "anthropic", blocks(start(`{"type":"text","text":"\n\n"}`), start(`{"type":"tool_use","id":"1","name":"a","input":{}}`)),
		`[{"role":"assistant","content":[{"type":"tool_use","id":"1","name":"a","input":{}}]}]`},
	{"an error that only its event's name marks", "anthropic", "event: error\n" + stream(`{"code":500,"message":"no memory","type":"server_error"}`), "no memory"},
	{"a stop reason that nobody knows", "anthropic", `{"content":[],"stop_reason":"tired"}`, `the reason "tired"`},
	{"a delta for no block", "anthropic", blocks(more(0, `{"text":"a"}`)), "has not started"},
	{"a use with no id", "anthropic", blocks(start(`{"type":"tool_use"}`)), "no id"},
}

func TestDialects(t *testing.T) {
	madeUp := regexp.MustCompile(`call_[A-Z2-7]{26}`)
	for _, test := range dialects {
		reply, err := read(styles[test.style].newReader(nil), strings.NewReader(test.stream), "text/plain")
		if err != nil {
			if !strings.Contains(err.Error(), test.want) {
				t.Errorf("%s: %v", test.name, err)
			}
		} else if got := madeUp.ReplaceAllString(string(reply.Raw), "NEW"); got != test.want {
			t.Errorf("%s:\n got %s\nwant %s", test.name, got, test.want)
		}
	}
}

func TestOverflows(t *testing.T) {
	for message, window := range map[string]int{
		"prompt is too long: 213462 tokens > 200000 maximum":                                           200000,
		"input length and `max_tokens` exceed context limit: 190000 + 16384 > 200000":                  200000,
		"This model's maximum context length is 8192 tokens. However, your messages resulted in 8545.": 8192,
		"Your input exceeds the context window of this model.":                                         0,
		"The input token count (1196265) exceeds the maximum number of tokens allowed (1048575).":      1048575,
		"request (5000 tokens) exceeds the available context size (4096 tokens), try increasing it":    4096,
		"context_length_exceeded": 0,
	} {
		if !Overflows(400, "", message) || Overflows(429, "", message) || StatedWindow(message) != window {
			t.Errorf("%q: overflow %v, window %d", message, Overflows(400, "", message), StatedWindow(message))
		}
	}
	for _, message := range []string{"context deadline exceeded", "Invalid 'tools[2].function.description': string too long.", "max_tokens is too large"} {
		if Overflows(400, "", message) {
			t.Errorf("%q counts as an overflow", message)
		}
	}
}

// FuzzRead checks that whatever a server writes, what is sent back is JSON, and each call can be answered.
func FuzzRead(f *testing.F) {
	for _, test := range dialects {
		f.Add(test.stream)
	}
	f.Add(`{"stop_reason":"x","content":[{"type":"text","text":"a"}],"output":[{"type":"reasoning"}],"choices":[{"message":{"content":"a"}}]}`)
	f.Fuzz(func(t *testing.T, body string) {
		for name, style := range styles {
			reply, err := read(style.newReader(func(_, _ string) {}), strings.NewReader(body), "text/event-stream")
			if err != nil {
				continue
			}
			if !json.Valid(reply.Raw) || reply.Raw[0] != '[' {
				t.Errorf("%s would send back %s", name, reply.Raw)
			}
			for _, call := range reply.Calls {
				if call.ID == "" {
					t.Errorf("%s: a call has no id", name)
				}
			}
		}
	})
}

func BenchmarkRead(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		for style, body := range map[string]string{
			"openai":           strings.Repeat(stream(`{"id":"chatcmpl-1","object":"chat.completion.chunk","model":"m","choices":[{"index":0,"delta":{"content":"word "},"finish_reason":null}]}`), n) + deltas("stop"),
			"openai-responses": strings.Repeat(stream(`{"type":"response.output_text.delta","item_id":"msg_1","output_index":0,"delta":"word "}`), n) + stream(`{"type":"response.completed","response":{}}`),
			"anthropic":        stream(start(`{"type":"text"}`)) + strings.Repeat(stream(more(0, `{"type":"text_delta","text":"word "}`)), n) + blocks(),
		} {
			b.Run(fmt.Sprintf("%s/%d", style, n), func(b *testing.B) {
				b.SetBytes(int64(len(body)))
				for b.Loop() {
					if _, err := readStream(styles[style].newReader(func(_, _ string) {}), strings.NewReader(body)); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
