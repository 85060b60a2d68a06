package toolmux_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// readerKit has the tool "read", whose result has so many bytes and starts with its number.
func readerKit(t testing.TB, size int) *toolmux.Toolkit {
	var n atomic.Int32
	return loopToolkit(t, loopTool("read", func(context.Context) (string, error) {
		return fmt.Sprintf("page %d. %s", n.Add(1), strings.Repeat("word ", size/5)), nil
	}))
}

// readerScript reads so many pages, one a turn, and says each time what turn has. It fails the
// test if the model is not shown the task and the last page. A request with no tools is for a summary.
func readerScript(t *testing.T, pages int, turn llmTurn) modeltest.Script {
	var n atomic.Int32
	turn.Calls = llmCalls("read", "{}")
	return func(r *modeltest.Request) llmTurn {
		if len(r.Tools) == 0 {
			return llmTurn{Text: "SUMMARY"}
		}
		read := int(n.Add(1)) - 1
		if !bytes.Contains(r.Body, []byte("Read it all.")) || read > 0 && !strings.Contains(r.Last().Text, fmt.Sprintf("page %d. ", min(read, pages))) {
			t.Errorf("after page %d the model is shown %.300s", read, r.Body)
		}
		if read >= pages {
			return llmTurn{Text: "Done."}
		}
		return turn
	}
}

func scripted(t *testing.T, style string, script modeltest.Script) (toolmux.Model, *modeltest.Server) {
	server := modeltest.Start(t, style, script)
	return check.Must(toolmux.NewModel(toolmux.LLMConfig{Style: style, BaseURL: server.URL, Model: "m", MaxTokens: 100}))(t), server
}

func countSummaries(server *modeltest.Server) (n int) {
	for _, r := range server.Requests() {
		if len(r.Tools) == 0 {
			n++
		}
	}
	return n
}

func TestRunStaysInsideTheWindow(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		size      int
		turn      llmTurn
		summaries bool
	}{
		"old results go first":        {size: 3000},
		"and with reasoning":          {size: 3000, turn: llmTurn{Reasoning: "Hmm."}},
		"then turns become a summary": {size: 1000, turn: llmTurn{Reasoning: "Hmm.", Text: strings.Repeat("chatter ", 200)}, summaries: true},
		"a result is over the window": {size: 50_000},
	} {
		for _, style := range modeltest.Styles {
			t.Run(name+"/"+style, func(t *testing.T) {
				const window, pages = 5000, 14
				model, server := scripted(t, style, readerScript(t, pages, test.turn))
				client := &toolmux.Client{Toolkit: readerKit(t, test.size), Model: model, ContextTokens: window, MaxTurns: pages / 2, Store: toolmux.MemoryTaskStore(nil)}
				first := loopRun(t, client, toolmux.Input{Prompt: "Read it all.", ConversationID: "c"})
				// The next run shows the model the same, which Anthropic's server checks by the reasoning.
				client.MaxTurns = pages
				events, result, err := loopStream(t.Context(), client, toolmux.Input{ConversationID: "c"})
				if err != nil || result.Text != "Done." || events[toolmux.EventCompact] == nil || len(events[toolmux.EventTurn]) != result.Turns {
					t.Fatalf("%q, %v, with %d compactions", result.Text, err, len(events[toolmux.EventCompact]))
				}
				requests := server.Requests()
				for _, r := range requests {
					if len(r.Body)/4 > window {
						t.Errorf("a request has %d bytes", len(r.Body))
					}
				}
				check.Equal(t, countSummaries(server) > 0, test.summaries)
				check.Equal(t, bytes.Contains(requests[len(requests)-1].Body, []byte("SUMMARY")), test.summaries)
				check.Equal(t, first.Turns+result.Turns, pages+1)
				check.Equal(t, first.Usage.OutputTokens+result.Usage.OutputTokens, len(requests)*modeltest.OutputTokens)
				stored := check.Must(client.Conversation(t.Context(), "c"))(t)
				check.Equal(t, len(stored.Messages), 2*pages+2)
				for _, m := range stored.Messages {
					if m.Role == toolmux.RoleTool && len(m.Text) < test.size {
						t.Errorf("a stored result is %q", m.Text)
					}
				}
			})
		}
	}
}

func TestRunCompactsOnceWhenAProviderRefuses(t *testing.T) {
	t.Parallel()
	for _, style := range modeltest.Styles {
		for _, size := range []int{3000, 50_000} {
			model, server := scripted(t, style, modeltest.Within(4000, readerScript(t, 12, llmTurn{Reasoning: "Hmm."})))
			events, result, err := loopStream(t.Context(), &toolmux.Client{Toolkit: readerKit(t, size), Model: model, MaxTurns: 20}, toolmux.Input{Prompt: "Read it all."})
			if refused := len(server.Requests()) - countSummaries(server) - 13; err != nil || result.Text != "Done." || refused != 1 || len(events[toolmux.EventRetry]) != 1 {
				t.Errorf("%s, %d bytes: %q after %d refusals, %v", style, size, result.Text, refused, err)
			}
		}
	}
}

func TestRunThatCannotFitIsErrContextLength(t *testing.T) {
	model, server := scripted(t, "openai", modeltest.Within(10, nil))
	client := &toolmux.Client{Model: model}
	long := strings.Repeat("word ", 2000)
	for i, test := range []struct {
		window, requests int
		earlier          []toolmux.Message
	}{
		{0, 1, nil}, // nothing can be left out
		{1000, 0, nil},
		{0, 2, []toolmux.Message{{Role: toolmux.RoleUser, Text: long}, {Role: toolmux.RoleAssistant, Text: "Yes."}}},
	} {
		before := len(server.Requests())
		client.ContextTokens = test.window
		_, err := client.Run(t.Context(), toolmux.Input{Prompt: long, Conversation: &toolmux.Conversation{Messages: test.earlier}})
		if n := len(server.Requests()) - before; !errors.Is(err, toolmux.ErrContextLength) || n != test.requests {
			t.Errorf("case %d: %d requests, %v", i, n, err)
		}
	}
}

func TestRunLearnsFromTheProvidersCount(t *testing.T) {
	const window = 20_000
	dense := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		tokens := 0 // one for each byte
		for _, m := range req.Messages {
			tokens += len(m.Text)
		}
		if tokens > window {
			t.Errorf("a request has %d tokens", tokens)
		}
		return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "read"}}}, Usage: toolmux.Usage{InputTokens: tokens}}, nil
	})
	loopRun(t, &toolmux.Client{Toolkit: readerKit(t, 3000), Model: dense, ContextTokens: window, MaxTurns: 40}, toolmux.Input{Prompt: "Go."})
}

func TestRunKeepsToAnthropicsLimitOnImages(t *testing.T) {
	t.Parallel()
	for _, test := range []struct{ height, each, turns, most int }{{2001, 1, 25, 20}, {2001, 15, 3, 15}, {2000, 1, 25, 25}, {1, 20, 7, 100}} {
		block := toolmux.Content{Type: "image", Data: llmPNG(test.height)}
		tk := loopToolkit(t, toolmux.NativeTool("shot", "", func(context.Context, struct{}) (*toolmux.Result, error) {
			return toolmux.NewResult(slices.Repeat([]toolmux.Content{block}, test.each)...), nil
		}))
		model, server := llmModel(t, toolmux.LLMConfig{Style: "anthropic"}, llmTurn{Reasoning: "Hmm.", Text: "\n\n", Calls: llmCalls("shot", "{}")})
		loopRun(t, &toolmux.Client{Toolkit: tk, Model: model, MaxTurns: test.turns + 1}, toolmux.Input{Prompt: "Look."})
		most := 0
		for _, r := range server.Requests()[1:] {
			most = max(most, bytes.Count(r.Body, []byte(`"base64"`)))
			if r.Last().Images < test.each {
				t.Errorf("%+v: the model is shown %d of the newest images", test, r.Last().Images)
			}
		}
		check.Equal(t, most, test.most)
	}
}

func TestRunToolChoice(t *testing.T) {
	for style, wants := range map[string][3]string{
		"openai":           {`"none"`, `"required"`, `{"type":"function","function":{"name":"add"}}`},
		"openai-responses": {`"none"`, `"required"`, `{"type":"function","name":"add"}`},
		"anthropic":        {`{"type":"none"}`, `{"type":"any"}`, `{"type":"tool","name":"add"}`},
	} {
		for i, choice := range []string{toolmux.ToolChoiceNone, toolmux.ToolChoiceRequired, "add"} {
			model, server := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Calls: llmCalls("add", `{"a":1,"b":2}`)}, llmTurn{Text: "3"})
			result := loopRun(t, &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model}, toolmux.Input{Prompt: "Add.", ToolChoice: choice})
			check.Holds(t, string(server.Requests()[0].Body), `"tool_choice":`+wants[i])
			check.Equal(t, bytes.Contains(server.Requests()[1].Body, []byte("tool_choice")), i == 0)
			check.Equal(t, result.Calls[0].Result.IsError(), i == 0)
		}
	}
	_, err := (&toolmux.Client{Model: loopModel()}).Run(t.Context(), toolmux.Input{Prompt: "Add.", ToolChoice: "add"})
	check.Holds(t, err, "no such tool")
}

func TestRunToolsNarrowTheCallers(t *testing.T) {
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"tool0", "add"}})
	var shown []string
	client := &toolmux.Client{Toolkit: loopToolkit(t, append(loopMany(2), loopAdd())...), Tools: []string{"tool*"}, Model: loopModel("tool0", "tool1", "add")}
	client.BeforeModel = func(_ context.Context, req *toolmux.ModelRequest) error {
		shown = nil
		for _, tool := range req.Tools {
			shown = append(shown, tool.Name)
		}
		return nil
	}
	check.Same(t, check.Must(client.Run(ctx, toolmux.Input{Prompt: "Go."}))(t).Text, `|unknown tool: "tool1"|unknown tool: "add"`)
	check.Same(t, shown, "[tool0]")

	client.Search, client.Model = true, loopModel(`search_tools {"query":"adds numbers"}`, `call_tool {"name":"add","arguments":{"a":1,"b":1}}`)
	calls := check.Must(client.Run(ctx, toolmux.Input{Prompt: "Go."}))(t).Calls
	if strings.Contains(calls[0].Result.Text(), "Adds two") || !calls[1].Result.IsError() {
		t.Errorf("through search: %v", calls)
	}
}

func TestRunStopsAtItsBudgetAndGoesOn(t *testing.T) {
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "openai"}, append(slices.Repeat([]llmTurn{{Calls: llmCalls("add", `{"a":1,"b":1}`)}}, 3), llmTurn{Text: "2"})...)
	client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model, TokenBudget: 2 * (modeltest.InputTokens + modeltest.OutputTokens)}
	var turns []string
	var result *toolmux.RunResult
	for e, err := range client.Stream(t.Context(), toolmux.Input{Prompt: "Go."}) {
		check.Equal(t, err, nil)
		if e.Kind == toolmux.EventTurn {
			turns = append(turns, fmt.Sprint(e.Turn, e.Usage.InputTokens))
		}
		result = e.Run
	}
	check.Same(t, fmt.Sprint(result.Stop, len(result.Calls), turns), "budget2 [1 100 2 100]")
	check.Equal(t, loopRun(t, client, toolmux.Input{Conversation: result.Conversation}).Stop, toolmux.StopDone)
}

func ExampleClient_contextTokens() {
	tk, _ := toolmux.New(context.Background(), toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("read", "Reads a page.", func(context.Context, struct{}) (string, error) { return strings.Repeat("word ", 1000), nil }),
	}})
	defer tk.Close()
	reader := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "read"}}}, Usage: toolmux.Usage{InputTokens: 1000}}, nil
	})
	client := &toolmux.Client{Toolkit: tk, Model: reader, ContextTokens: 8000, TokenBudget: 5000}
	for e, err := range client.Stream(context.Background(), toolmux.Input{Prompt: "Read on.", ToolChoice: toolmux.ToolChoiceRequired}) {
		if err != nil {
			panic(err)
		}
		switch e.Kind {
		case toolmux.EventTurn:
			fmt.Println("turn", e.Turn)
		case toolmux.EventCompact:
			fmt.Println("old results are left out")
		case toolmux.EventDone:
			stored := e.Run.Conversation.Messages // whole, with a mark where the model's view was shortened
			fmt.Println(e.Run.Stop == toolmux.StopBudget, len(stored[2].Text), slices.ContainsFunc(stored, func(m toolmux.Message) bool { return m.Compaction != nil }))
		}
	}
	// Output:
	// turn 1
	// turn 2
	// turn 3
	// turn 4
	// old results are left out
	// turn 5
	// true 5000 true
}

func TestAClientsPatternsMatchOriginalNames(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{
		Tools:  []toolmux.Tool{toolSaying("read", ""), toolSaying("wipe", "")},
		Config: &toolmux.Config{Overrides: map[string]toolmux.Override{"read": {Name: "look"}, "wipe": {Name: "read_and_wipe"}}},
	})
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		reply := &toolmux.ModelReply{}
		for _, tool := range req.Tools {
			reply.Message.Text += tool.Name
		}
		return reply, nil
	})
	client := &toolmux.Client{Toolkit: tk, Model: model, Tools: []string{"read*"}}
	check.Same(t, check.Must(client.Run(t.Context(), toolmux.Input{Prompt: "Which tools?"}))(t).Text, "look")
}
