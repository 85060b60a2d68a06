package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func loopToolkit(t testing.TB, tools ...toolmux.Tool) *toolmux.Toolkit {
	t.Helper()
	return kittest.Open(t, toolmux.Options{Tools: tools})
}

func loopAdd() toolmux.Tool {
	type terms struct {
		A int `json:"a"`
		B int `json:"b"`
	}
	return toolmux.NativeTool("add", "Adds two numbers.", func(_ context.Context, in terms) (int, error) { return in.A + in.B, nil })
}

func loopTool(name string, fn func(context.Context) (string, error)) toolmux.Tool {
	return toolmux.NativeTool(name, "A tool of the tests.", func(ctx context.Context, _ map[string]any) (string, error) { return fn(ctx) })
}

func loopMany(n int) (tools []toolmux.Tool) {
	for i := range n {
		tools = append(tools, loopTool(fmt.Sprint("tool", i), func(context.Context) (string, error) { return "", nil }))
	}
	return tools
}

// loopModel answers a user by calling the tools, and their results by quoting them.
// A call is a name, and may have arguments after a space.
func loopModel(calls ...string) toolmux.Model {
	return toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		var m toolmux.Message
		var results []string
		for i := len(req.Messages) - 1; req.Messages[i].Role == toolmux.RoleTool; i-- {
			results = slices.Insert(results, 0, req.Messages[i].Text)
		}
		m.Text = strings.Join(results, "|")
		if results == nil {
			for _, call := range calls {
				name, args, _ := strings.Cut(call, " ")
				m.Calls = append(m.Calls, toolmux.ToolCall{Name: name, Args: []byte(args)})
			}
		}
		return &toolmux.ModelReply{Message: m}, nil
	})
}

func loopRun(t testing.TB, c *toolmux.Client, in toolmux.Input) *toolmux.RunResult {
	t.Helper()
	result, err := c.Run(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// loopStream returns the texts of a run's events by kind, and its end.
func loopStream(ctx context.Context, c *toolmux.Client, in toolmux.Input) (map[toolmux.EventKind][]string, *toolmux.RunResult, error) {
	texts := map[toolmux.EventKind][]string{}
	for e, err := range c.Stream(ctx, in) {
		texts[e.Kind] = append(texts[e.Kind], e.Text)
		if e.Kind == toolmux.EventDone {
			return texts, e.Run, err
		}
	}
	return texts, nil, errors.New("the stream had no end")
}

// loopReload returns a conversation as another process would read it.
func loopReload(t testing.TB, conv *toolmux.Conversation) (read *toolmux.Conversation) {
	t.Helper()
	data, err := json.Marshal(conv)
	if err == nil {
		err = json.Unmarshal(data, &read)
	}
	if err != nil {
		t.Fatal(err)
	}
	return read
}

func TestClientRunsCallsSideBySideUpToTheBound(t *testing.T) {
	var running, started atomic.Int32
	full := make(chan struct{})
	tool := toolmux.NativeTool("work", "", func(_ context.Context, in struct{ N int }) (int, error) {
		defer running.Add(-1)
		if running.Add(1) > 3 {
			t.Error("more than three are running")
		}
		if started.Add(1) == 3 {
			close(full)
		}
		<-full
		return in.N, nil
	})
	var calls []string
	for i := range 9 {
		calls = append(calls, fmt.Sprintf(`work {"N":%d}`, i))
	}
	result := loopRun(t, &toolmux.Client{Toolkit: loopToolkit(t, tool), Model: loopModel(calls...), MaxConcurrency: 3}, toolmux.Input{Prompt: "Go."})
	if result.Text != "0|1|2|3|4|5|6|7|8" || result.Turns != 2 || result.Calls[8].Result.Text() != "8" || len(result.Conversation.Messages) != 12 {
		t.Errorf("got %+v", result)
	}
}

func TestClientReportsMaxTurnsAndGoesOn(t *testing.T) {
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "anthropic"}, append(slices.Repeat([]llmTurn{{Calls: llmCalls("add", `{"a":1,"b":1}`)}}, 10), llmTurn{Text: "2"})...)
	client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model}
	result := loopRun(t, client, toolmux.Input{Prompt: "Go."})
	if result.Stop != toolmux.StopMaxTurns || result.Turns != 10 || len(result.Calls) != 10 {
		t.Fatalf("got %+v", result)
	}
	result = loopRun(t, client, toolmux.Input{Conversation: result.Conversation})
	if result.Text != "2" || len(result.Calls) != 0 {
		t.Errorf("then %+v", result)
	}
}

func TestClientCapsAResultForTheModelAlone(t *testing.T) {
	text := "start" + strings.Repeat("é", 200_000) + "the end"
	tk := loopToolkit(t, loopTool("big", func(context.Context) (string, error) { return text, nil }))
	for limit, most := range map[int]int{0: 100_100, 50: 150, 1: 100} {
		result := loopRun(t, &toolmux.Client{Toolkit: tk, Model: loopModel("big"), MaxResultBytes: limit}, toolmux.Input{Prompt: "Go."})
		if seen := result.Text; len(seen) > most || !utf8.ValidString(seen) || !strings.Contains(seen, "of 400012 bytes are left out") ||
			limit != 1 && (!strings.HasPrefix(seen, "start") || !strings.HasSuffix(seen, "the end")) {
			t.Errorf("limit %d: the model read %d bytes: %.200s", limit, len(seen), seen)
		}
		if result.Calls[0].Result.Text() != text {
			t.Error("the record is not whole")
		}
	}
}

func TestClientHooks(t *testing.T) {
	model, server := llmModel(t, toolmux.LLMConfig{Style: "openai"}, llmTurn{Calls: llmCalls("add", `{"a":1,"b":1}`)})
	enough, turn := errors.New("enough"), 0
	client := &toolmux.Client{
		Toolkit: loopToolkit(t, loopAdd()), Model: model,
		BeforeModel: func(_ context.Context, r *toolmux.ModelRequest) error {
			turn++
			switch turn {
			case 2:
				r.Messages[0].Text, r.Tools[0].Name = "edited", "renamed"
			case 4:
				return enough
			}
			return nil
		},
		AfterModel: func(_ context.Context, _ *toolmux.ModelRequest, reply *toolmux.ModelReply) error {
			reply.Message.Calls[0].Args = []byte(`{"a":5,"b":5}`)
			return nil
		},
	}
	result, err := client.Run(t.Context(), toolmux.Input{Prompt: "Go."})
	if !errors.Is(err, enough) || result.Stop != "" || len(result.Calls) != 3 || result.Calls[0].Result.Text() != "10" {
		t.Fatalf("got %+v, %v", result, err)
	}
	var seen []string
	for _, r := range server.Requests() {
		seen = append(seen, r.Messages[0].Text+" "+r.Tools[0])
	}
	if want := []string{"Go. add", "edited renamed", "Go. add"}; !slices.Equal(seen, want) {
		t.Errorf("the model saw %q", seen)
	}
	client.BeforeModel, client.AfterModel = nil, func(context.Context, *toolmux.ModelRequest, *toolmux.ModelReply) error { return enough }
	result, err = client.Run(t.Context(), toolmux.Input{Prompt: "Go."})
	if !errors.Is(err, enough) || len(result.Calls) > 0 || len(result.Conversation.Messages) > 0 {
		t.Errorf("after a veto: %+v, %v", result, err)
	}
}

func TestClientStreamsEventsInOrder(t *testing.T) {
	tk := loopToolkit(t, loopTool("work", func(ctx context.Context) (string, error) {
		toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "half"})
		return "made", nil
	}))
	var got []string
	for e, err := range (&toolmux.Client{Toolkit: tk, Model: loopModel("work")}).Stream(t.Context(), toolmux.Input{Prompt: "Go."}) {
		got = append(got, fmt.Sprintf("%s %s%s%s %v", e.Kind, e.Call.Name, e.Progress.Message, e.Text, err))
	}
	if want := []string{"turn  <nil>", "call work <nil>", "progress workhalf <nil>", "result work <nil>", "text made <nil>", "turn  <nil>", "done  <nil>"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestClientLeavingAStreamStopsEverything(t *testing.T) {
	for _, leave := range []string{"break", "panic"} {
		var returned atomic.Bool
		started := make(chan struct{})
		tk := loopToolkit(t,
			loopTool("slow", func(ctx context.Context) (string, error) {
				defer returned.Store(true)
				close(started)
				toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1})
				<-ctx.Done()
				return "", ctx.Err()
			}),
			loopTool("late", func(context.Context) (string, error) { t.Error("a tool ran after the break"); return "", nil }))
		client := &toolmux.Client{Toolkit: tk, Model: loopModel("slow", "late"), Store: loopStore()}
		func() {
			defer func() { _ = recover() }()
			for e, err := range client.Stream(t.Context(), toolmux.Input{Prompt: "Go.", ConversationID: "c"}) {
				if err != nil {
					t.Error(err)
				}
				if e.Call.Name == "late" {
					<-started
					if leave == "panic" {
						panic("in the body")
					}
					break
				}
			}
		}()
		if !returned.Load() {
			t.Errorf("%s: a tool outlived the stream", leave)
		}
		// What was saved can be continued, and says what is known of each call.
		text := loopRun(t, client, toolmux.Input{ConversationID: "c"}).Text
		if first, second, _ := strings.Cut(text, "|"); !strings.Contains(first, "may or may not have run") || leave == "break" && !strings.Contains(second, "did not run") {
			t.Errorf("%s: the model read %q", leave, text)
		}
	}
}

func TestClientTakesModelAndSkillsFromTheConfig(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "brew")
	if err := errors.Join(os.Mkdir(dir, 0o700), os.WriteFile(filepath.Join(dir, "SKILL.md"), []byte("---\nname: brew\ndescription: Makes tea.\n---\nBoil."), 0o600)); err != nil {
		t.Fatal(err)
	}
	server := modeltest.Start(t, "openai", modeltest.Turns(llmTurn{Text: "Hi."}))
	config := &toolmux.Config{Skills: []string{filepath.Dir(dir)}, LLM: &toolmux.LLMConfig{BaseURL: server.URL, Model: "m"}}
	client := &toolmux.Client{Toolkit: kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{loopAdd()}}), System: "Be brief."}
	for _, client.Search = range []bool{false, true} {
		loopRun(t, client, toolmux.Input{Prompt: "Hi."})
		if r := server.Requests()[len(server.Requests())-1]; !strings.HasPrefix(r.System, "Be brief.\n\n") || !strings.Contains(r.System, "Makes tea.") || !slices.Contains(r.Tools, "skill") {
			t.Errorf("search %v: the model saw %q and %q", client.Search, r.System, r.Tools)
		}
	}
	client.Search = false
	if _, err := client.Run(toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"add"}}), toolmux.Input{Prompt: "Hi."}); err != nil {
		t.Fatal(err)
	}
	if r := server.Requests()[2]; r.System != "Be brief." || !slices.Equal(r.Tools, []string{"add"}) {
		t.Errorf("a caller without the skill tool saw %q and %q", r.System, r.Tools)
	}
}

func TestClientClosesTheConnectionsOfTheConfigsModel(t *testing.T) {
	var opened, closed atomic.Int32
	scripted := modeltest.Start(t, "anthropic", modeltest.Turns(llmTurn{Calls: llmCalls("add", `{"a":1,"b":1}`)}, llmTurn{Text: "2"}))
	server := httptest.NewUnstartedServer(scripted.Config.Handler)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if count := map[http.ConnState]*atomic.Int32{http.StateNew: &opened, http.StateClosed: &closed}[state]; count != nil {
			count.Add(1)
		}
	}
	server.Start()
	defer server.Close()
	config := &toolmux.Config{LLM: &toolmux.LLMConfig{Style: "anthropic", BaseURL: server.URL, Model: "m"}}
	loopRun(t, &toolmux.Client{Toolkit: kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{loopAdd()}})}, toolmux.Input{Prompt: "Add."})
	check.Eventually(t, func() bool { return closed.Load() == opened.Load() })
}

func TestClientSearch(t *testing.T) {
	model, server := llmModel(t, toolmux.LLMConfig{Style: "anthropic"},
		llmTurn{Reasoning: "Hmm.", Calls: llmCalls("search_tools", `{"query":"adding numbers"}`)},
		llmTurn{Calls: llmCalls("call_tool", `{"name":"add","arguments":{"a":1,"b":2}}`, "call_tool", `{"name":"tool1"}`, "tool1", "")},
		llmTurn{Text: "3"},
		llmTurn{Calls: llmCalls("call_tool", `{"name":"add","arguments":{"a":2,"b":2}}`)},
		llmTurn{Text: "4"})
	client := &toolmux.Client{Toolkit: loopToolkit(t, append(loopMany(3), loopAdd())...), Model: model, Search: true, AlwaysShow: []string{"tool0", "tool1"}}
	result, err := client.Run(toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"add", "tool0"}}), toolmux.Input{Prompt: "Add."})
	if err != nil {
		t.Fatal(err)
	}
	if shown := server.Requests()[0].Tools; !slices.Equal(shown, []string{"search_tools", "call_tool", "call_read_only_tool", "tool0"}) {
		t.Errorf("the model was shown %q", shown)
	}
	for i, want := range []string{`"name":"add"`, "3", "unknown tool", "unknown tool"} {
		if got := result.Calls[i].Result.Text(); !strings.Contains(got, want) {
			t.Errorf("call %d gave %q, want %q", i, got, want)
		}
	}
	client.Search = false // but the conversation is pinned
	result = loopRun(t, client, toolmux.Input{Prompt: "More.", Conversation: result.Conversation})
	if result.Calls[0].Result.Text() != "4" {
		t.Errorf("then %q", result.Calls[0].Result.Text())
	}
}

func TestClientGivesAToolItsOwnArgumentNames(t *testing.T) {
	tool, err := toolmux.RawTool(toolmux.ToolInfo{Name: "odd", InputSchema: []byte(`{"properties":{"$top":{"type":"integer"},"ids":{"type":"array"}},"anyOf":[{"required":["$top"]}]}`)},
		func(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
			return toolmux.TextResult(string(args)), nil
		})
	if err != nil {
		t.Fatal(err)
	}
	for _, style := range modeltest.Styles {
		server := modeltest.Start(t, style, func(r *modeltest.Request) llmTurn {
			if r.Last().Role == "tool" {
				return llmTurn{Text: r.Last().Text}
			}
			name := regexp.MustCompile(`"properties":\{("[^"]*")`).FindSubmatch(r.Body)[1]
			return llmTurn{Calls: llmCalls("odd", fmt.Sprintf(`{%s:12345678901234567890}`, name))}
		})
		tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{tool}, Config: &toolmux.Config{LLM: &toolmux.LLMConfig{Style: style, BaseURL: server.URL, Model: "m"}}})
		if got := loopRun(t, &toolmux.Client{Toolkit: tk}, toolmux.Input{Prompt: "Go."}).Text; got != `{"$top":12345678901234567890}` {
			t.Errorf("%s: the tool got %s", style, got)
		}
	}
}

func TestClientBadInput(t *testing.T) {
	closed, model, yes := loopToolkit(t), loopModel(), &toolmux.Answer{Action: toolmux.Accept}
	closed.Close()
	silent := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) { return nil, nil })
	for want, test := range map[string]struct {
		client toolmux.Client
		in     toolmux.Input
	}{
		"there is no model":      {toolmux.Client{}, toolmux.Input{Prompt: "Hi."}},
		"no reply":               {toolmux.Client{Model: silent}, toolmux.Input{Prompt: "Hi."}},
		"negative":               {toolmux.Client{Model: model, MaxConcurrency: -1}, toolmux.Input{Prompt: "Hi."}},
		"closed":                 {toolmux.Client{Model: model, Toolkit: closed}, toolmux.Input{Prompt: "Hi."}},
		"the prompt is empty":    {toolmux.Client{Model: model}, toolmux.Input{Prompt: " \n"}},
		"image 1: it is text":    {toolmux.Client{Model: model}, toolmux.Input{Images: []toolmux.Image{[]byte("cat.png")}}},
		"no Store":               {toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi.", ConversationID: "c"}},
		"needs the Conversation": {toolmux.Client{Model: model}, toolmux.Input{Answer: yes, ConversationID: "c"}},
		"not waiting":            {toolmux.Client{Model: model}, toolmux.Input{Answer: yes, Conversation: &toolmux.Conversation{}}},
		"both":                   {toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi.", Answer: yes, Conversation: &toolmux.Conversation{}}},
		"format version 2":       {toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi.", Conversation: &toolmux.Conversation{Version: 2}}},
		`ConversationID "b"`:     {toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi.", Conversation: &toolmux.Conversation{ID: "a"}, ConversationID: "b"}},
	} {
		if result, err := test.client.Run(t.Context(), test.in); result == nil || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

type verdict struct {
	Sum  int    `json:"sum"`
	Note string `json:"note,omitempty"`
}

func TestRunAsCorrectsAnAnswerThatDoesNotFit(t *testing.T) {
	for _, style := range modeltest.Styles {
		model, server := llmModel(t, toolmux.LLMConfig{Style: style},
			llmTurn{Reasoning: "Hmm.", Calls: llmCalls("add", `{"a":1,"b":2}`)}, llmTurn{Text: "It is 3."},
			llmTurn{Calls: llmCalls("final_answer", `{"sum":"3","note":"left over"}`)}, llmTurn{Calls: llmCalls("final_answer", `{"sum":3}`)},
			llmTurn{Text: "```json\n[4, 5]\n```"}, llmTurn{Text: "No.", Refused: true})
		client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model}
		got, result, err := toolmux.RunAs[verdict](t.Context(), client, toolmux.Input{Prompt: "Add."})
		if err != nil || got != (verdict{Sum: 3}) || result.Turns != 4 || result.Text != `{"sum":3}` {
			t.Fatalf("%s: %+v, %+v, %v", style, got, result, err)
		}
		check.Holds(t, server.Requests()[2].Last().Text, "calling the tool final_answer")
		check.Holds(t, server.Requests()[3].Last().Text, "invalid arguments")

		// Anthropic's conversation is pinned to the first type's tool, so the prompt has the schema.
		list, result, err := toolmux.RunAs[[]int](t.Context(), client, toolmux.Input{Prompt: "More.", Conversation: loopReload(t, result.Conversation)})
		check.Same(t, fmt.Sprint(list, err), "[4 5] <nil>")
		check.Holds(t, string(server.Requests()[4].Body), "array")
		_, _, err = toolmux.RunAs[int](t.Context(), client, toolmux.Input{Prompt: "More.", Conversation: result.Conversation})
		check.Holds(t, err, "no answer: refused")
	}
	_, _, err := toolmux.RunAs[chan int](t.Context(), &toolmux.Client{}, toolmux.Input{})
	check.Holds(t, err, "the type of the answer")
}

func TestRunAsStopsForAQuestion(t *testing.T) {
	var payments atomic.Int32
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "anthropic"},
		llmTurn{Reasoning: "Hmm.", Calls: llmCalls("pay", `{"Ask":["A?"]}`)}, llmTurn{Calls: llmCalls("final_answer", `{"answer":true}`)})
	client := &toolmux.Client{Toolkit: loopShop(t, nil, &payments), Model: model}
	_, result, err := toolmux.RunAs[bool](t.Context(), client, toolmux.Input{Prompt: "Pay."})
	if !errors.Is(err, toolmux.ErrPending) {
		t.Fatal(err)
	}
	paid, _, err := toolmux.RunAs[bool](t.Context(), client, toolmux.Input{Conversation: loopReload(t, result.Conversation), Answer: loopYes})
	check.Same(t, fmt.Sprint(paid, err, payments.Load()), "true <nil> 1")
}

// A buyer is a sub-agent that looks, pays twice after the same question, and quotes its last results. Each turn costs 10 tokens.
type buyer struct {
	toolmux.Client
	looks, payments, turns atomic.Int32
}

func newBuyer(t *testing.T) *buyer {
	b := &buyer{}
	b.Toolkit = loopShop(t, &b.looks, &b.payments)
	b.Model = toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		b.turns.Add(1)
		pay := toolmux.ToolCall{Name: "pay", Args: fmt.Appendf(nil, `{"Ask":["Buy %s?"]}`, req.Messages[0].Text)}
		calls := map[int][]toolmux.ToolCall{1: {{Name: "look"}, pay}, 4: {pay}}[len(req.Messages)]
		return &toolmux.ModelReply{Message: toolmux.Message{Text: req.Messages[len(req.Messages)-1].Text, Calls: calls}, Usage: toolmux.Usage{OutputTokens: 10}}, nil
	})
	return b
}

func (b *buyer) String() string {
	return fmt.Sprintf("%d looks, %d payments, %d turns", b.looks.Load(), b.payments.Load(), b.turns.Load())
}

func acceptAll(context.Context, toolmux.Request) (toolmux.Answer, error) { return *loopYes, nil }

func ExampleRunAs() {
	model := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		call := toolmux.ToolCall{Name: "final_answer", Args: []byte(`{"urgent": true, "team": "billing"}`)}
		return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{call}}}, nil
	})
	type triage struct {
		Urgent bool   `json:"urgent"`
		Team   string `json:"team"`
	}
	answer, _, err := toolmux.RunAs[triage](context.Background(), &toolmux.Client{Model: model}, toolmux.Input{Prompt: "I was charged twice."})
	fmt.Printf("%+v %v\n", answer, err)
	// Output: {Urgent:true Team:billing} <nil>
}

// loopStrictStore refuses to save under an ended context, as a database would.
type loopStrictStore struct{ toolmux.ConversationStore }

func loopStore() toolmux.ConversationStore { return loopStrictStore{toolmux.MemoryTaskStore(nil)} }

func (s loopStrictStore) SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.ConversationStore.SaveConversation(ctx, owner, id, data, revision)
}

// loopSink stands for a provider that costs nothing: it counts the bytes of each
// request, and calls a tool.
type loopSink struct{ bytes, longest int64 }

func (s *loopSink) RoundTrip(req *http.Request) (*http.Response, error) {
	n, err := io.Copy(io.Discard, req.Body)
	s.bytes, s.longest = s.bytes+n, max(s.longest, n)
	const reply = `data: {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"read","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}` + "\n\n"
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(strings.NewReader(reply))}, err
}

// BenchmarkClientTurns runs 100 tools and 4 KB results. Its MB/s is of the bytes sent.
func BenchmarkClientTurns(b *testing.B) {
	page := strings.Repeat("a line of \"text\"\n", 240)
	tk := loopToolkit(b, append(loopMany(99), loopTool("read", func(context.Context) (string, error) { return page, nil }))...)
	for _, stored := range []bool{false, true} {
		for _, turns := range []int{2, 20, 200, 1000} {
			b.Run(fmt.Sprintf("stored=%v/turns=%d", stored, turns), func(b *testing.B) {
				sink := &loopSink{}
				model, _ := toolmux.NewModel(toolmux.LLMConfig{BaseURL: "https://models.example", Model: "m", HTTPClient: &http.Client{Transport: sink}})
				client := &toolmux.Client{Toolkit: tk, Model: model, MaxTurns: turns}
				in := toolmux.Input{Prompt: "Go."}
				b.ReportAllocs()
				for b.Loop() {
					sink.bytes = 0
					if stored {
						client.Store, in.ConversationID = loopStore(), "c"
					}
					loopRun(b, client, in)
				}
				b.SetBytes(sink.bytes)
				b.ReportMetric(float64(sink.bytes), "sent-B/op")
			})
		}
	}
}
