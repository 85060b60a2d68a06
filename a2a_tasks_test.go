package toolmux_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// a2aFollow reads the first event of a stream, and returns a function that reads the rest.
func a2aFollow(t testing.TB, stream iter.Seq2[a2a.Event, error]) (first *a2a.Task, rest func() string) {
	t.Helper()
	next, stop := iter.Pull2(stream)
	t.Cleanup(stop)
	event, err, _ := next()
	if err != nil {
		t.Fatal(err)
	}
	return event.(*a2a.Task), func() string {
		var lines []string
		for event, err, ok := next(); ok; event, err, ok = next() {
			if err != nil {
				return err.Error()
			}
			lines = append(lines, a2aShow(event))
		}
		return strings.Join(lines, ", ")
	}
}

func TestA2ASendAndGet(t *testing.T) {
	t.Parallel()
	a, ctx := a2aServe(t, toolmux.A2AConfig{System: "Be brief."}, toolmux.Options{}), a2aAs(t.Context(), "ann")
	task := a.send(ctx, a2aSay("echo héllo <&>"), "completed|héllo <&>")
	e := a2aReceive(t, a.events)
	if e.Duration = 0; e != (toolmux.TaskEvent{ID: string(task.ID), ContextID: task.ContextID, Owner: "ann", State: "completed", Text: "héllo <&>", Usage: toolmux.Usage{OutputTokens: 2}}) {
		t.Errorf("OnTask got %+v", e)
	}
	for history, want := range map[*int]int{nil: 1, new(0): 0, new(5): 1} {
		got, err := a.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID, HistoryLength: history})
		if err != nil || a2aShow(got) != a2aShow(task) || len(got.History) != want {
			t.Errorf("GetTask: %+v, %v", got, err)
		}
	}
	a.send(ctx, a2aSay("system"), "completed|Be brief.")

	req := a2aSay("repeat")
	req.Message.Parts = append(req.Message.Parts, a2a.NewDataPart(map[string]any{"n": 1}), a2a.NewFileURLPart("https://example.com/a.pdf", ""),
		&a2a.Part{Content: a2a.Raw("a,b"), Filename: "t.csv", MediaType: "text/csv"}, a2a.NewRawPart([]byte("\x89PNG\r\n\x1a\n")))
	a.send(ctx, req, "completed|repeat\n\n{\"n\":1}\n\n[The user links to the file \"\": https://example.com/a.pdf]\n\n[The user attaches the file \"t.csv\":]\na,b [image]")
}

func TestA2AFailuresGiveNoSecrets(t *testing.T) {
	t.Parallel()
	a := a2aServe(t, toolmux.A2AConfig{MaxTurns: 3}, toolmux.Options{})
	for _, c := range []struct{ prompt, want, wantErr string }{
		{"error", "failed|The call to the model failed. The server's log has the reason.", "sk-hunter2"},
		{"panic", "failed|The agent failed. The server's log has the reason.", "goroutine"},
		{"again", "failed|The model had no answer after its limit of 3 turns.", "limit"},
		{"stop length", "failed|stop length|The model's answer was cut off by a token limit.", "cut off"},
		{"stop refused", "rejected|stop refused", "<nil>"},
	} {
		a2aEqual(t, a2aShow(a.send(t.Context(), a2aSay(c.prompt), "")), c.want)
		if e := a2aReceive(t, a.events); !strings.Contains(fmt.Sprint(e.Err), c.wantErr) {
			t.Errorf("%s: OnTask got %v", c.prompt, e.Err)
		}
	}
	a = a2aServe(t, toolmux.A2AConfig{OnTask: func(toolmux.TaskEvent) { panic("in OnTask") }}, toolmux.Options{})
	a.send(t.Context(), a2aSay("echo fine"), "completed|fine")
}

func TestA2AStreams(t *testing.T) {
	t.Parallel()
	a, ctx := a2aServe(t, toolmux.A2AConfig{}, toolmux.Options{}), t.Context()
	task, sender := a2aFollow(t, a.SendStreamingMessage(ctx, a2aSay("hold it")))
	a.await(task, "working|hold: holding")
	_, subscriber := a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
	leaving, leave := context.WithCancel(ctx)
	other, _ := a2aFollow(t, a.SendStreamingMessage(leaving, a2aSay("hold on")))
	leave()
	close(a.release)
	a2aEqual(t, sender(), "working|Calling hold, working|hold: holding, artifact|it, completed")
	a2aEqual(t, subscriber(), "artifact|it, completed")
	a.await(other, "completed|on")

	task, sender = a2aFollow(t, a.SendStreamingMessage(ctx, a2aSay("approve Pay")))
	a2aEqual(t, sender(), "working|Calling approve, input_required|Pay 1?|Reply yes or no.")
	_, subscriber = a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
	_, sender = a2aFollow(t, a.SendStreamingMessage(ctx, a2aSay("hm", task)))
	a2aEqual(t, sender(), "input_required|Pay 1?|Reply yes or no.|The reply was not understood: it is neither a plain yes nor a plain no")
	a.send(ctx, a2aSay("yes", task), "completed")
	if got := subscriber(); !strings.HasSuffix(got, "artifact|Pay accept, completed") {
		t.Errorf("the subscriber of a waiting task got %q", got)
	}
}

func TestA2AQuestions(t *testing.T) {
	t.Parallel()
	waitFor := func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		return toolmux.Answer{}, errors.New("the person at the server was asked")
	}
	a, ctx := a2aServe(t, toolmux.A2AConfig{Client: &toolmux.Client{Model: a2aModel, WaitFor: waitFor}}, toolmux.Options{WaitFor: waitFor}), t.Context()
	const again = "input_required"
	for _, talk := range [][]any{
		{"question Name", "input_required|Name 1?", " ", again, "no", `completed|Name accept{"answer":"no"}`},
		{"approve Pay", "input_required|Pay 1?|Reply yes or no.", "yes, but not today", again, "Yes!", "completed|Pay accept"},
		{"approve Pay", again, map[string]any{"ok": false}, again, "no", "completed|Pay decline"},
		{"twice Pay", "input_required|Pay 1?", "y", "input_required|Pay 2?", "n", "completed|Pay accept decline"},
		{"form Trip", again, "Oslo", again, "city: Oslo\nnights: two", again, "City: Oslo\r\nnights: 2", `completed|Trip accept{"city":"Oslo","nights":2}`},
		{"form Trip", again, map[string]any{"city": "Oslo"}, again, map[string]any{"city": "Oslo", "nights": 2}, `completed|Trip accept{"city":"Oslo","nights":2}`},
	} {
		var to a2a.TaskInfo
		for step := range slices.Chunk(talk, 2) {
			req := a2aSay(fmt.Sprint(step[0]), to)
			if data, ok := step[0].(map[string]any); ok {
				req.Message.Parts[0] = a2a.NewDataPart(data)
			}
			task := a.send(ctx, req, step[1].(string))
			if to.TaskID != "" && task.ID != to.TaskID {
				t.Fatalf("%v: the reply started another task", talk)
			}
			to.TaskID = task.ID
		}
	}

	task := a.send(ctx, a2aSay("twice Pay"), "input_required")
	reply := a2aSay("yes", task)
	if history := a.send(ctx, reply, "input_required|Pay 2?").History; len(history) != 3 || history[1].Role != a2a.MessageRoleAgent {
		t.Errorf("the history is %+v", history)
	}
	if _, err := a.SendMessage(ctx, reply); !errors.Is(err, a2a.ErrInvalidParams) {
		t.Errorf("a reply that was sent twice: %v", err)
	}
}

func TestA2AQuestionsOfMCPServers(t *testing.T) {
	t.Parallel()
	servers := map[string]toolmux.ServerConfig{
		"old": {Command: mcptest.Command(), Args: mcptest.Options{Era: mcptest.Old}.Args()},
		"new": {URL: mcptest.Options{Era: mcptest.New}.Serve(t)},
	}
	config, opts := toolmux.A2AConfig{TaskStore: toolmux.MemoryTaskStore(nil)}, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}}
	a, b, ctx := a2aServe(t, config, opts), a2aServe(t, config, opts), t.Context()
	for name := range servers {
		first, second := a.send(ctx, a2aSay(name+"_elicit Name?"), "input_required|Name?"), a.send(ctx, a2aSay(name+"_elicit City?"), "input_required|City?")
		a.send(ctx, a2aSay("Oslo", second), "completed|accept Oslo")
		a.send(ctx, a2aSay("Ada", first), "completed|accept Ada")
	}
	b.send(ctx, a2aSay("Ada", a.send(ctx, a2aSay("new_elicit Name?"), "input_required")), "completed|accept Ada")
	// An old server's call is parked where it was made.
	b.send(ctx, a2aSay("Ada", a.send(ctx, a2aSay("old_elicit Name?"), "input_required")), `completed|server "old": the call that this answer is for has expired`)
}

func TestA2AConversations(t *testing.T) {
	t.Parallel()
	store := toolmux.MemoryTaskStore(nil)
	a, ctx := a2aServe(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{}), t.Context()
	in := a2a.TaskInfo{ContextID: a.send(ctx, a2aSay("echo one"), "completed").ContextID}
	waiting := a.send(ctx, a2aSay("approve three", in), "input_required")
	a.send(ctx, a2aSay("error", in), "failed")
	a.send(ctx, a2aSay("echo two", in), "completed")
	a.send(ctx, a2aSay("yes", waiting), "completed")
	a2aEqual(t, a2aShow(a.send(ctx, a2aSay("recall", in), "")), "completed|recall one two three accept")
	a2aEqual(t, a2aShow(a.send(ctx, a2aSay("recall"), "")), "completed|recall")

	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { _, _ = a.SendMessage(ctx, a2aSay("repeat", a2a.TaskInfo{ContextID: "busy"})) })
	}
	wg.Wait()
	conv, _ := (&toolmux.Client{Store: store}).Conversation(ctx, "busy")
	a2aEqual(t, len(conv.Messages), 20)
}

func TestA2ATasksBelongToTheirCaller(t *testing.T) {
	t.Parallel()
	a := a2aServe(t, toolmux.A2AConfig{}, toolmux.Options{})
	ann := a2aAs(t.Context(), "ann")
	in := a2a.TaskInfo{ContextID: a.send(ann, a2aSay("echo secret"), "completed").ContextID}
	waiting, working := a.send(ann, a2aSay("approve Pay", in), "input_required"), a.send(ann, a2aAtOnce(a2aSay("hold it", in)), "working")
	for _, token := range []string{"bob", "Ann", ""} {
		ctx := a2aAs(t.Context(), token)
		for _, task := range []*a2a.Task{waiting, working} {
			errs := map[string]error{}
			_, errs["get"] = a.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID})
			_, errs["cancel"] = a.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID})
			_, errs["send"] = a.SendMessage(ctx, a2aSay("yes", task))
			for _, errs["stream"] = range a.SendStreamingMessage(ctx, a2aSay("yes", task)) {
				break
			}
			for _, errs["subscribe"] = range a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}) {
				break
			}
			for method, err := range errs {
				if !errors.Is(err, a2a.ErrTaskNotFound) {
					t.Errorf("%s by %q: %v", method, token, err)
				}
			}
		}
		if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{ContextID: in.ContextID}); err != nil || list.TotalSize+len(list.Tasks) != 0 {
			t.Errorf("list by %q: %+v, %v", token, list, err)
		}
		a2aEqual(t, a2aShow(a.send(ctx, a2aSay("recall", in), "")), "completed|recall")
	}
	a.send(ann, a2aSay("recall", in), "completed|recall secret")

	limited := a2aAs(t.Context(), "ann:echo")
	a2aEqual(t, a2aShow(a.send(limited, a2aSay("tools"), "")), "completed|tools echo")
	a.send(limited, a2aSay("hold it"), `completed|unknown tool: "hold"`)
	a.send(limited, a2aSay("yes", waiting), `completed|unknown tool: "approve"`) // the permissions of now count
}

func TestA2AList(t *testing.T) {
	t.Parallel()
	a, ctx := a2aServe(t, toolmux.A2AConfig{}, toolmux.Options{}), t.Context()
	for i := range 5 {
		a.send(ctx, a2aSay(fmt.Sprint("echo ", i), a2a.TaskInfo{ContextID: fmt.Sprint("c", i%2)}), "completed")
	}
	a.send(ctx, a2aSay("question q"), "input_required")
	for want, req := range map[string]a2a.ListTasksRequest{
		"6: input_required|q 1? completed|4; completed|3 completed|2; completed|1 completed|0;": {PageSize: 2, IncludeArtifacts: true},
		"2: completed completed;": {ContextID: "c1"},
		"1: input_required|q 1?;": {Status: a2a.TaskStateInputRequired},
		"0:;":                     {StatusTimestampAfter: new(time.Now().Add(time.Hour))},
	} {
		for got := ""; ; {
			list, err := a.ListTasks(ctx, &req)
			if err != nil {
				t.Fatal(err)
			}
			for _, task := range list.Tasks {
				got += " " + a2aShow(task)
			}
			if got, req.PageToken = got+";", list.NextPageToken; req.PageToken == "" {
				a2aEqual(t, fmt.Sprint(list.TotalSize, ":", got), want)
				break
			}
		}
	}
}

func TestA2ACancel(t *testing.T) {
	t.Parallel()
	store := toolmux.MemoryTaskStore(nil)
	a, b := a2aServe(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{}), a2aServe(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{})
	ctx := t.Context()
	for _, through := range []*a2aAgent{a, b} {
		task, stream := a2aFollow(t, a.SendStreamingMessage(ctx, a2aSay("hold it")))
		a2aEqual(t, a2aReceive(t, a.held), "started")
		_, elsewhere := a2aFollow(t, b.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
		for range 2 {
			if got, err := through.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}); err != nil || a2aShow(got) != "canceled" {
				t.Fatalf("CancelTask: %v, %v", got, err)
			}
		}
		a2aEqual(t, a2aReceive(t, a.held), "stopped")
		a2aEqual(t, elsewhere(), "canceled")
		if got := stream(); !strings.HasSuffix(got, ", canceled") {
			t.Errorf("the stream had %q", got)
		}
		a2aEqual(t, a2aReceive(t, through.events).State, "canceled")
		a2aEqual(t, len(a.events)+len(b.events), 0)
	}
	task := a.send(ctx, a2aSay("approve Pay"), "input_required")
	_, _ = b.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID})
	if _, err := a.SendMessage(ctx, a2aSay("yes", task)); !errors.Is(err, a2a.ErrUnsupportedOperation) {
		t.Errorf("answering a cancelled task: %v", err)
	}
	if _, err := a.CancelTask(ctx, &a2a.CancelTaskRequest{ID: a.send(ctx, a2aSay("echo"), "completed").ID}); !errors.Is(err, a2a.ErrTaskNotCancelable) {
		t.Errorf("cancelling a completed task: %v", err)
	}
}

func TestA2AAnApprovalWorksOnce(t *testing.T) {
	t.Parallel()
	var payments atomic.Int32
	config := toolmux.A2AConfig{TaskStore: storeOpen(t, t.TempDir(), nil)}
	opts := toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("pay", "", func(ctx context.Context, _ a2aText) (int32, error) {
		if _, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval}); err != nil {
			return 0, err
		}
		return payments.Add(1), nil
	})}}
	replicas := []*a2aAgent{a2aServe(t, config, opts), a2aServe(t, config, opts)}
	task := replicas[0].send(t.Context(), a2aSay("pay"), "input_required")
	var wg sync.WaitGroup
	var refused atomic.Int32
	for i := range 8 {
		wg.Go(func() {
			if _, err := replicas[i%2].SendMessage(t.Context(), a2aSay("yes", task)); errors.Is(err, a2a.ErrUnsupportedOperation) {
				refused.Add(1)
			}
		})
	}
	wg.Wait()
	a2aEqual(t, fmt.Sprint(payments.Load(), refused.Load()), "1 7")
}

// An a2aFlakyStore fails while it is told to.
type a2aFlakyStore struct {
	toolmux.TaskStore
	leaseFails atomic.Bool
	badSaves   atomic.Int32
}

var errA2AStore = errors.New("no route to db.internal")

func (s *a2aFlakyStore) Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error) {
	if s.leaseFails.Load() {
		return nil, errA2AStore
	}
	return s.TaskStore.Lease(ctx, runner, d)
}

func (s *a2aFlakyStore) SaveTask(ctx context.Context, task *toolmux.StoredTask) error {
	if s.badSaves.Add(-1) >= 0 {
		return errA2AStore
	}
	return s.TaskStore.SaveTask(ctx, task)
}

func TestA2AStoreTrouble(t *testing.T) {
	t.Parallel()
	store, ctx := &a2aFlakyStore{TaskStore: toolmux.MemoryTaskStore(nil)}, t.Context()
	a := a2aServe(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{})
	store.badSaves.Store(1)
	if _, err := a.SendMessage(ctx, a2aSay("hold it")); !errors.Is(err, a2a.ErrInternalError) || strings.Contains(err.Error(), "db.internal") || len(a.held) > 0 {
		t.Errorf("a task that was not stored: %v", err)
	}
	task := a.send(ctx, a2aAtOnce(a2aSay("hold it")), "working")
	store.badSaves.Store(2)
	close(a.release)
	a.await(task, "completed|it")

	// A server that is cut off stops its tool, and another fails the task.
	cutOff := &a2aFlakyStore{TaskStore: store.TaskStore}
	b := a2aServe(t, toolmux.A2AConfig{TaskStore: cutOff, Lease: 300 * time.Millisecond}, toolmux.Options{})
	task = b.send(ctx, a2aAtOnce(a2aSay("hold it")), "working")
	a2aEqual(t, a2aReceive(t, b.held), "started")
	cutOff.leaseFails.Store(true)
	a2aEqual(t, a2aReceive(t, b.held), "stopped")
	a.await(task, "failed|The server that ran the task stopped")

	for id, data := range map[string]string{"later": `{"version":2}`, "noise": `[]`, "hollow": `{"version":1,"task":{}}`} {
		storePut(t, store, id, "input-required", data)
		if _, err := a.SendMessage(ctx, a2aSay("yes", a2a.TaskInfo{TaskID: a2a.TaskID(id)})); !errors.Is(err, a2a.ErrInternalError) {
			t.Errorf("%s: %v", id, err)
		}
	}
	storePut(t, store, "broken", "working", `[]`)
	a.await(&a2a.Task{ID: "broken"}, "failed")
	if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{}); err != nil || len(list.Tasks) != 3 {
		t.Errorf("ListTasks beside damaged tasks: %+v, %v", list, err)
	}
}

func TestA2AShutdown(t *testing.T) {
	t.Parallel()
	config, ctx := toolmux.A2AConfig{Store: "file:" + t.TempDir(), MaxRunning: 1}, t.Context()
	a := a2aServe(t, config, toolmux.Options{})
	waiting := a.send(ctx, a2aSay("question Name"), "input_required")
	_, subscriber := a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: waiting.ID}))
	drained := a.send(ctx, a2aAtOnce(a2aSay("hold it")), "working")
	if _, err := a.SendMessage(ctx, a2aSay("echo")); !strings.Contains(fmt.Sprint(err), "limit of 1 running") {
		t.Errorf("a task past the limit: %v", err)
	}
	stopped := make(chan error)
	go func() { stopped <- a.server.Shutdown(ctx) }()
	a2aEqual(t, subscriber(), "server error: the server is shutting down")
	close(a.release)
	a2aEqual(t, a2aReceive(t, stopped), nil)

	a = a2aServe(t, config, toolmux.Options{})
	cut := a.send(ctx, a2aAtOnce(a2aSay("hold it")), "working")
	a2aEqual(t, a2aReceive(t, a.held), "started")
	ended, end := context.WithCancel(ctx)
	end()
	if err := a.server.Shutdown(ended); !errors.Is(err, context.Canceled) || len(a.held) != 1 {
		t.Errorf("Shutdown: %v, with %d tools stopped", err, len(a.held))
	}

	a = a2aServe(t, config, toolmux.Options{})
	a.await(drained, "completed|it")
	a.await(cut, "failed|The server shut down before the task finished.")
	a.send(ctx, a2aSay("Ada", waiting), `completed|Name accept{"answer":"Ada"}`)
}

func BenchmarkA2ASend(b *testing.B) {
	for _, size := range []int{10, 100_000, 4_000_000} {
		for _, store := range []string{"memory", "file:" + b.TempDir()} {
			b.Run(fmt.Sprint(store[:4], size), func(b *testing.B) {
				a, text := a2aServe(b, toolmux.A2AConfig{Store: store}, toolmux.Options{}), "echo "+strings.Repeat("x", size)
				for b.Loop() {
					a.send(b.Context(), a2aSay(text), "completed")
				}
			})
		}
	}
}

func TestA2ADirectReplyStartsNoTask(t *testing.T) {
	t.Parallel()
	a, ctx := a2aServe(t, toolmux.A2AConfig{DirectReply: func(ctx context.Context, m *a2a.Message) string {
		if m.Parts[0].Text() == "hello" {
			return "hello, " + toolmux.CallerFrom(ctx).Name
		}
		return ""
	}}, toolmux.Options{}), a2aAs(t.Context(), "ann")
	check := func(event a2a.Event, err error) {
		t.Helper()
		if m, ok := event.(*a2a.Message); !ok || m.Parts[0].Text() != "hello, ann" || m.ContextID == "" || err != nil {
			t.Errorf("got %+v, %v", event, err)
		}
	}
	check(a.SendMessage(ctx, a2aSay("hello")))
	events := 0
	for event, err := range a.SendStreamingMessage(ctx, a2aSay("hello")) {
		events++
		check(event, err)
	}
	a.send(ctx, a2aSay("echo hi"), "completed|hi")
	if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{}); err != nil || len(list.Tasks) != 1 || events != 1 {
		t.Errorf("got %+v, %v, and %d events", list, err, events)
	}
}
