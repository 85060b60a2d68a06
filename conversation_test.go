package toolmux_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

var loopYes = &toolmux.Answer{Action: toolmux.Accept}

// loopShop returns a toolkit in which "look" just runs and "pay" asks once for each
// of its questions. It counts how often each has acted.
func loopShop(t *testing.T, looks, payments *atomic.Int32) *toolmux.Toolkit {
	return loopToolkit(t,
		loopTool("look", func(context.Context) (string, error) { return fmt.Sprint("look ", looks.Add(1)), nil }),
		toolmux.NativeTool("pay", "", func(ctx context.Context, in struct{ Ask []string }) (string, error) {
			for _, message := range in.Ask {
				if a, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: message}); err != nil || a.Action != toolmux.Accept {
					return "not paid", err
				}
			}
			return fmt.Sprint("payment ", payments.Add(1)), nil
		}))
}

func TestConversationResumesFromJSONWithoutRunningFinishedCalls(t *testing.T) {
	for _, style := range modeltest.Styles {
		var looks, payments atomic.Int32
		model, server := llmModel(t, toolmux.LLMConfig{Style: style},
			llmTurn{Reasoning: "<Hmm>", Calls: llmCalls("pay", `{"Ask": ["A?", "Sure?"]}`, "look", "{}", "call_tool", `{"name":"pay","arguments":{"Ask":["B?"]}}`)},
			llmTurn{Text: "Done."})
		in := toolmux.Input{Prompt: "Shop."}
		for _, want := range []string{"A?", "Sure?", "B?", ""} {
			result := loopRun(t, &toolmux.Client{Toolkit: loopShop(t, &looks, &payments), Model: model, Search: true}, in)
			in = toolmux.Input{Conversation: loopReload(t, result.Conversation), Answer: loopYes}
			if p := in.Conversation.Pending(); want == "" && (p != nil || result.Text != "Done.") || want != "" && (result.Stop != toolmux.StopPending || p.Request.Message != want) {
				t.Fatalf("%s: got %+v, want the request %q", style, result, want)
			}
		}
		requests := server.Requests()
		if m := requests[1].Messages; len(requests) != 2 || looks.Load() != 1 || m[2].Text != "payment 1" || m[3].Text != "look 1" || m[4].Text != "payment 2" {
			t.Errorf("%s: %d looks, and the model read %+v", style, looks.Load(), m)
		}
	}
}

func TestConversationResumesAnMCPServersQuestion(t *testing.T) {
	for _, era := range []string{mcptest.Old, mcptest.New} {
		servers := map[string]toolmux.ServerConfig{"s": {Command: mcptest.Command(), Args: mcptest.Options{Era: era}.Args()}}
		tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}})
		client := &toolmux.Client{Toolkit: tk, Model: loopModel(`s_elicit {"text":"who"}`)}
		_, result, err := loopStream(t.Context(), client, toolmux.Input{Prompt: "Go."})
		if err != nil || result.Stop != toolmux.StopPending {
			t.Fatalf("%s: %+v, %v", era, result, err)
		}
		answer := &toolmux.Answer{Action: toolmux.Accept, Content: []byte(`{"answer":"me"}`)}
		if got := loopRun(t, client, toolmux.Input{Conversation: loopReload(t, result.Conversation), Answer: answer}).Text; got != "accept me" {
			t.Errorf("%s: the server said %q", era, got)
		}
	}
}

func TestConversationResumesWithTheSameArgumentBytes(t *testing.T) {
	quote := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			if _, err := toolmux.Ask(ctx, toolmux.Request{Message: "Run " + string(call.Args)}); err != nil {
				return nil, err
			}
			return next(ctx, call)
		}
	}
	tk := kittest.Open(t, toolmux.Options{Tools: loopMany(1), Middleware: []toolmux.Middleware{quote}})
	client := &toolmux.Client{Toolkit: tk, Model: loopModel(`tool0 {"command": "a && b > c"}`)}
	conv := loopReload(t, loopRun(t, client, toolmux.Input{Prompt: "Go."}).Conversation)
	if result := loopRun(t, client, toolmux.Input{Conversation: conv, Answer: loopYes}); result.Stop != toolmux.StopDone {
		t.Errorf("it asks again: %s", result.Conversation.Pending().Request.Message)
	}
}

func TestConversationAnswerCountsOnce(t *testing.T) {
	var looks, payments, wins atomic.Int32
	client := &toolmux.Client{Toolkit: loopShop(t, &looks, &payments), Model: loopModel(`pay {"Ask":["A?"]}`, `pay {"Ask":["B?"]}`), Store: loopStore()}
	first := loopRun(t, client, toolmux.Input{Prompt: "Shop.", ConversationID: "c"}).Conversation
	var wg sync.WaitGroup
	for range 8 {
		conv := loopReload(t, first)
		wg.Go(func() {
			if _, err := client.Run(t.Context(), toolmux.Input{Conversation: conv, Answer: loopYes}); err == nil {
				wins.Add(1)
			} else if !errors.Is(err, toolmux.ErrConversationChanged) {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	conv, err := client.Conversation(t.Context(), "c")
	if err != nil || wins.Load() != 1 || payments.Load() != 1 || conv.Pending().Request.Message != "B?" {
		t.Fatalf("%d wins, %d payments, %v", wins.Load(), payments.Load(), err)
	}
	client.Store = nil // the value alone resumes once too
	loopRun(t, client, toolmux.Input{Conversation: conv, Answer: loopYes})
	if _, err := client.Run(t.Context(), toolmux.Input{Conversation: conv, Answer: loopYes}); err == nil || payments.Load() != 2 {
		t.Errorf("%d payments, %v", payments.Load(), err)
	}
}

func TestConversationOvertakenRunStopsBeforeItsTools(t *testing.T) {
	var looks atomic.Int32
	fast := toolmux.Client{Toolkit: loopShop(t, &looks, nil), Model: loopModel("look"), Store: loopStore()}
	slow := fast
	slow.BeforeModel = func(context.Context, *toolmux.ModelRequest) error {
		loopRun(t, &fast, toolmux.Input{Prompt: "fast", ConversationID: "c"})
		return nil
	}
	_, err := slow.Run(t.Context(), toolmux.Input{Prompt: "slow", ConversationID: "c"})
	conv, _ := fast.Conversation(t.Context(), "c")
	if !errors.Is(err, toolmux.ErrConversationChanged) || looks.Load() != 1 || conv.Messages[0].Text != "fast" || len(conv.Messages) != 4 {
		t.Errorf("%d looks, %v, %+v", looks.Load(), err, conv)
	}
}

func TestConversationKeepsResultsWhenTheRunFails(t *testing.T) {
	var looks atomic.Int32
	ctx, cancel := context.WithCancel(t.Context())
	client := &toolmux.Client{Toolkit: loopShop(t, &looks, nil), Model: loopModel("look"), Store: loopStore()}
	client.AfterModel = func(_ context.Context, req *toolmux.ModelRequest, reply *toolmux.ModelReply) error {
		reply.Message.Calls = []toolmux.ToolCall{{Name: "look"}}
		if len(req.Messages) > 1 {
			cancel() // the next save fails
		}
		return nil
	}
	_, err := client.Run(ctx, toolmux.Input{Prompt: "Go.", ConversationID: "c"})
	conv, _ := client.Conversation(t.Context(), "c")
	if !errors.Is(err, context.Canceled) || looks.Load() != 1 || conv.Messages[2].Text != "look 1" {
		t.Errorf("%d looks, %v, %+v", looks.Load(), err, conv)
	}
}

func TestConversationInTheStoreIsTheResultsJSON(t *testing.T) {
	var looks atomic.Int32
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "anthropic"},
		llmTurn{Reasoning: "<Hmm>", Calls: llmCalls("look", "")}, llmTurn{Calls: llmCalls("look", "", "pay", `{"Ask":["A?"]}`)})
	client := &toolmux.Client{Toolkit: loopShop(t, &looks, nil), Model: model, Store: loopStore()}
	want, _ := json.Marshal(loopRun(t, client, toolmux.Input{Prompt: "Go.", Images: []toolmux.Image{llmPNG(1)}, ConversationID: "c"}).Conversation)
	if got, _, err := client.Store.LoadConversation(t.Context(), "", "c"); err != nil || string(got) != string(want) {
		t.Errorf("stored %s, %v\nwant   %s", got, err, want)
	}
}

func TestConversationBelongsToItsCaller(t *testing.T) {
	client := &toolmux.Client{Model: loopModel(), Store: loopStore()}
	ci, web := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ci", Tools: []string{"*"}}), toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "web", Tools: []string{"*"}})
	for i, ctx := range []context.Context{ci, web, t.Context(), ci} {
		result, err := client.Run(ctx, toolmux.Input{Prompt: "Hi.", ConversationID: "c"})
		if want := 2 + i/3*2; err != nil || len(result.Conversation.Messages) != want {
			t.Fatalf("run %d: %+v, %v", i, result.Conversation, err)
		}
		_, err = client.Run(web, toolmux.Input{Prompt: "Hi.", Conversation: result.Conversation})
		if (err == nil) != (ctx == web) {
			t.Errorf("run %d, continued by web: %v", i, err)
		}
	}
}

func TestConversationWithARequestPending(t *testing.T) {
	tk := loopToolkit(t, loopTool("name", func(ctx context.Context) (string, error) {
		a, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestQuestion, Message: "Which file?"})
		return string(a.Content), err
	}))
	client := &toolmux.Client{Toolkit: tk, Model: loopModel("name")}
	conv := loopRun(t, client, toolmux.Input{Prompt: "Go."}).Conversation
	before, _ := json.Marshal(conv)

	if result, err := client.Run(t.Context(), toolmux.Input{Conversation: conv, Answer: loopYes}); !strings.Contains(fmt.Sprint(err), "does not fit") || result.Conversation.Pending() == nil {
		t.Errorf("an answer that does not fit: %v", err)
	}
	if result := loopRun(t, client, toolmux.Input{Conversation: conv}); result.Stop != toolmux.StopPending || result.Turns != 0 {
		t.Errorf("no input: %+v", result)
	}
	dropped := loopRun(t, &toolmux.Client{Model: loopModel()}, toolmux.Input{Conversation: conv, Prompt: "Never mind."}).Conversation
	if dropped.Pending() != nil || !strings.Contains(dropped.Messages[2].Text, "Which file?") {
		t.Errorf("a new prompt: %+v", dropped)
	}
	if after, _ := json.Marshal(conv); string(after) != string(before) {
		t.Errorf("the runs changed their input:\n%s\n%s", before, after)
	}
	answer := toolmux.Answer{Action: toolmux.Accept, Content: []byte(`{"answer":"a.go"}`)}
	if got := loopRun(t, client, toolmux.Input{Conversation: conv, Answer: &answer}).Text; got != string(answer.Content) {
		t.Errorf("the answer gave %q", got)
	}
	client.WaitFor = func(context.Context, toolmux.Request) (toolmux.Answer, error) { return answer, nil }
	if got := loopRun(t, client, toolmux.Input{Prompt: "Go."}).Text; got != string(answer.Content) {
		t.Errorf("WaitFor gave %q", got)
	}
}

// A countingStore counts the bytes that it is given to write.
type countingStore struct {
	toolmux.ConversationStore
	written int
}

func (s *countingStore) SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error {
	s.written += len(data)
	return s.ConversationStore.SaveConversation(ctx, owner, id, data, revision)
}

func (s *countingStore) PatchConversation(ctx context.Context, owner, id string, p toolmux.ConversationPatch) error {
	s.written += len(p.Data)
	return s.ConversationStore.(toolmux.ConversationPatcher).PatchConversation(ctx, owner, id, p)
}

func TestConversationSavesOnlyWhatIsNew(t *testing.T) {
	t.Parallel()
	store := &countingStore{ConversationStore: toolmux.MemoryTaskStore(nil)}
	sink := &loopSink{}
	model := check.Must(toolmux.NewModel(toolmux.LLMConfig{BaseURL: "https://models.example", Model: "m", HTTPClient: &http.Client{Transport: sink}}))(t)
	client := &toolmux.Client{Toolkit: readerKit(t, 20_000), Model: model, Store: store, ContextTokens: 100_000, MaxTurns: 50}
	in := toolmux.Input{Prompt: "Go.", ConversationID: "c"}
	for range 4 {
		in.Conversation = loopRun(t, client, in).Conversation
	}
	want := check.Must(json.Marshal(in.Conversation))(t)
	if sink.longest > 4*100_000 || len(want) < 200*20_000 || store.written > len(want)*11/10 {
		t.Errorf("the longest request has %d bytes, and %d are written for %d", sink.longest, store.written, len(want))
	}
	got, _, _ := store.LoadConversation(t.Context(), "", "c")
	check.Equal(t, bytes.Equal(got, want), true)
}

func TestConversationThatItsHolderHasEditedIsSavedAsEdited(t *testing.T) {
	store := toolmux.MemoryTaskStore(nil)
	client := &toolmux.Client{Toolkit: readerKit(t, 3000), Model: loopModel("read"), Store: store, ContextTokens: 8000}
	in := toolmux.Input{Prompt: "Go.", ConversationID: "c"}
	for round := range 12 {
		conv := loopRun(t, client, in).Conversation
		got, _, _ := store.LoadConversation(t.Context(), "", "c")
		if !bytes.Equal(got, check.Must(json.Marshal(conv))(t)) {
			t.Fatalf("round %d: the store has another conversation than the run", round)
		}
		conv.Messages[len(conv.Messages)-2].Text = "edited"
		if round%4 == 3 {
			conv.Messages = conv.Messages[4:]
		}
		in.Conversation = conv
	}
}

func TestConversationDeletedDuringARunStaysDeleted(t *testing.T) {
	client := &toolmux.Client{Model: loopModel("forget"), Store: toolmux.MemoryTaskStore(nil)}
	client.Toolkit = loopToolkit(t, loopTool("forget", func(ctx context.Context) (string, error) { return "", client.DeleteConversation(ctx, "c") }))
	_, err := client.Run(t.Context(), toolmux.Input{Prompt: "Go.", ConversationID: "c"})
	if list := check.Must(client.Conversations(t.Context()))(t); !errors.Is(err, toolmux.ErrConversationChanged) || len(list) > 0 {
		t.Errorf("%v, and the store has %v", err, list)
	}
	client.Store = loopStore()
	check.Holds(t, client.DeleteConversation(t.Context(), "c"), "ConversationLister")
}

func ExampleClient_Conversations() {
	ctx := context.Background()
	model := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "Noted."}}, nil
	})
	client := &toolmux.Client{Model: model, Store: toolmux.MemoryTaskStore(nil)}
	for _, id := range []string{"ticket-7", "ticket-8"} {
		_, _ = client.Run(ctx, toolmux.Input{ConversationID: id, Prompt: "Hello."})
	}
	_ = client.DeleteConversation(ctx, "ticket-7")
	list, _ := client.Conversations(ctx)
	for _, info := range list {
		fmt.Println(info.ID)
	}
	// Output: ticket-8
}

func ExampleConversationPatcher() {
	ctx, store := context.Background(), toolmux.MemoryTaskStore(nil)
	_ = store.SaveConversation(ctx, "ann", "chat", []byte(`["hi"]`), 0)
	if patcher, ok := store.(toolmux.ConversationPatcher); ok {
		_ = patcher.PatchConversation(ctx, "ann", "chat", toolmux.ConversationPatch{Revision: 1, Size: 6, Keep: 5, Data: []byte(`,"bye"]`)})
	}
	data, revision, _ := store.LoadConversation(ctx, "ann", "chat")
	fmt.Println(string(data), revision)
	// Output: ["hi","bye"] 2
}
