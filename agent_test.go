package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// An a2aPeer is an agent made with the SDK's own server, scripted by the task's text.
type a2aPeer struct {
	*httptest.Server
	tasks    atomic.Int32
	held     chan string
	signedIn chan struct{}
	down     atomic.Bool
	keyed    atomic.Int32 // requests that had the header X-Key
	dropping atomic.Bool  // streams break after their first event
}

func a2aStartPeer(t testing.TB, streaming bool, binding a2a.TransportProtocol) *a2aPeer {
	p := &a2aPeer{held: make(chan string, 10), signedIn: make(chan struct{})}
	handler := a2asrv.NewHandler(a2asrv.AgentExecutorFunc(p.execute), a2asrv.WithLogger(slog.New(slog.DiscardHandler)))
	rpc := a2asrv.NewJSONRPCHandler(handler)
	if binding == a2a.TransportProtocolHTTPJSON {
		rpc = a2asrv.NewRESTHandler(handler)
	}
	p.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("X-Key") != "" {
			p.keyed.Add(1)
		}
		switch {
		case p.down.Load():
			http.Error(w, "down", http.StatusServiceUnavailable)
		case r.URL.Path == a2aCardPath:
			_ = json.NewEncoder(w).Encode(a2a.AgentCard{
				SupportedInterfaces: []*a2a.AgentInterface{a2a.NewAgentInterface("grpc.example.com", a2a.TransportProtocolGRPC), a2a.NewAgentInterface("http://"+r.Host, binding)},
				Capabilities:        a2a.AgentCapabilities{Streaming: streaming},
				Skills:              []a2a.AgentSkill{{ID: "do.it", Name: "Do it", Description: "Does it.", Examples: []string{"parts"}}},
			})
		case p.dropping.Load():
			rpc.ServeHTTP(a2aDropper{w}, r)
		default:
			rpc.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(p.Close)
	return p
}

type a2aDropper struct{ http.ResponseWriter }

func (d a2aDropper) Flush() {
	d.ResponseWriter.(http.Flusher).Flush()
	panic(http.ErrAbortHandler)
}

func (p *a2aPeer) execute(ctx context.Context, c *a2asrv.ExecutorContext) iter.Seq2[a2a.Event, error] {
	return func(yield func(a2a.Event, error) bool) {
		status := func(state a2a.TaskState, text string) {
			yield(a2a.NewStatusUpdateEvent(c, state, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart(text))), nil)
		}
		text := c.Message.Parts[0].Text()
		switch {
		case c.StoredTask != nil:
			status(a2a.TaskStateCompleted, text)
			return
		case text == "message":
			yield(a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewTextPart("no task")), nil)
			return
		}
		p.tasks.Add(1)
		yield(a2a.NewSubmittedTask(c, c.Message), nil)
		status(a2a.TaskStateWorking, "on it")
		switch word, rest, _ := strings.Cut(text, " "); word {
		case "parts":
			first := a2a.NewArtifactEvent(c, a2a.NewTextPart("Hel"))
			yield(first, nil)
			yield(a2a.NewArtifactUpdateEvent(c, first.Artifact.ID, a2a.NewTextPart("lo")), nil)
			yield(a2a.NewArtifactEvent(c, a2a.NewDataPart(map[string]any{"n": 1.5, "s": "<"}),
				&a2a.Part{Content: a2a.Raw("png"), MediaType: "image/png"},
				&a2a.Part{Content: a2a.Raw("\x00\xff"), MediaType: "application/pdf", Filename: "a b.pdf"},
				&a2a.Part{Content: a2a.URL("https://example.com/c"), MediaType: "text/csv", Filename: "c.csv"}), nil)
		case "bytes":
			n, _ := strconv.Atoi(rest)
			yield(a2a.NewArtifactEvent(c, a2a.NewTextPart(strings.Repeat("x", n))), nil)
		case "fail":
			yield(a2a.NewArtifactEvent(c, a2a.NewTextPart("half")), nil)
			status(a2a.TaskStateFailed, "the key hunter2 is wrong")
			return
		case "question":
			status(a2a.TaskStateInputRequired, "Which city?")
			return
		case "login":
			yield(a2a.NewStatusUpdateEvent(c, a2a.TaskStateAuthRequired, a2a.NewMessage(a2a.MessageRoleAgent, a2a.NewDataPart("at the desk"))), nil)
			<-p.signedIn // it goes on by itself, and takes no message meanwhile
		case "hold":
			p.held <- "started"
			<-ctx.Done()
			p.held <- "stopped"
			return
		}
		status(a2a.TaskStateCompleted, "Done.")
	}
}

func a2aToolkit(t testing.TB, waitFor toolmux.WaitFor, agents map[string]toolmux.AgentConfig) *toolmux.Toolkit {
	t.Helper()
	tk, err := toolmux.New(t.Context(), toolmux.Options{WaitFor: waitFor, Config: &toolmux.Config{Agents: agents}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	return tk
}

func a2aCall(ctx context.Context, t testing.TB, tk *toolmux.Toolkit, tool, task string) *toolmux.Result {
	t.Helper()
	result, err := tk.Execute(ctx, tool, fmt.Appendf(nil, `{"task":%q}`, task))
	if err != nil {
		t.Fatal(err)
	}
	return result
}

func a2aToolNames(tk *toolmux.Toolkit) (names string) {
	for _, tool := range tk.Tools() {
		names += " " + tool.Info().Name
	}
	return strings.TrimSpace(names)
}

func TestAgentTools(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		streaming bool
		binding   a2a.TransportProtocol
	}{{true, a2a.TransportProtocolJSONRPC}, {false, a2a.TransportProtocolJSONRPC}, {true, a2a.TransportProtocolHTTPJSON}} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			t.Parallel()
			p, ctx := a2aStartPeer(t, c.streaming, c.binding), t.Context()
			tk := a2aToolkit(t, func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
				check.Equal(t, fmt.Sprint(r.Kind, " ", r.Message), "question Which city?")
				return toolmux.Answer{Action: toolmux.Accept, Content: json.RawMessage(`{"answer":"Oslo"}`)}, nil
			}, map[string]toolmux.AgentConfig{"my peer": {Card: p.URL, Headers: map[string]string{"X-Key": "Key hunter2"}}})
			const name = "my_peer_do_it"
			info := tk.Tools()[0].Info()
			check.Equal(t, fmt.Sprintf("%s|%s|%s|%s|%s", info.Name, info.Source, info.Server, info.OriginalName, info.Description),
				name+"|a2a|my peer|do.it|Does it.\nExamples of tasks:\n- parts")

			data, _ := a2aCall(ctx, t, tk, name, "parts").MarshalJSON()
			check.Equal(t, string(data), `{"content":[{"type":"text","text":"Hello"},{"type":"text","text":"{\"n\":1.5,\"s\":\"<\"}"},`+
				`{"type":"image","mimeType":"image/png","data":"cG5n"},`+
				`{"type":"resource","resource":{"uri":"a2a:part/4/a%20b.pdf","mimeType":"application/pdf","blob":"AP8="}},`+
				`{"type":"resource_link","uri":"https://example.com/c","name":"c.csv","mimeType":"text/csv"}],"structuredContent":{"n":1.5,"s":"<"}}`)
			for task, want := range map[string]string{
				"message":  "false no task",
				"nothing":  "false Done.",
				"question": "false Oslo",
				"fail":     "true agent \"my peer\": the task ended as failed: the key {{header X-Key}} is wrong\nhalf",
				" ":        "true invalid arguments: the task is empty",
			} {
				result := a2aCall(ctx, t, tk, name, task)
				check.Equal(t, fmt.Sprint(result.IsError(), " ", result.Text()), want)
			}
			check.Equal(t, p.tasks.Load(), 4)

			ctx, cancel := context.WithCancel(ctx)
			_, err := tk.Execute(toolmux.WithProgress(ctx, func(p toolmux.Progress) {
				check.Equal(t, p, toolmux.Progress{Progress: 1, Message: "on it"})
				cancel()
			}), name, json.RawMessage(`{"task":"hold"}`))
			check.Equal(t, fmt.Sprint(err, " ", check.Receive(t, p.held), " ", check.Receive(t, p.held)), "context canceled started stopped")
		})
	}
}

func TestAgentCallSurvivesABrokenStream(t *testing.T) {
	t.Parallel()
	p := a2aStartPeer(t, true, a2a.TransportProtocolJSONRPC)
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{"p": {Card: p.URL}})
	p.dropping.Store(true)
	check.Equal(t, fmt.Sprint(a2aCall(t.Context(), t, tk, "p_do_it", "bytes 3").Text(), p.tasks.Load()), "xxx1")
}

func TestAgentNeedsASignIn(t *testing.T) {
	t.Parallel()
	p := a2aStartPeer(t, true, a2a.TransportProtocolJSONRPC)
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{"p": {Card: p.URL}})
	pending := a2aCall(t.Context(), t, tk, "p_do_it", "login").Pending()
	close(p.signedIn)
	check.Equal(t, fmt.Sprint(pending.Request.Kind, " ", pending.Request.Message), `authorization "at the desk"`)
	result, _ := tk.Resume(t.Context(), pending, toolmux.Answer{Action: toolmux.Accept})
	check.Equal(t, fmt.Sprint(result.Text(), p.tasks.Load()), "Done.1")
}

func TestAgentCallTimeout(t *testing.T) {
	t.Parallel()
	p := a2aStartPeer(t, true, a2a.TransportProtocolJSONRPC)
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{"p": {Card: p.URL, CallTimeout: 200 * time.Millisecond}})
	check.Equal(t, a2aCall(t.Context(), t, tk, "p_do_it", "hold").Text(), `agent "p": the task showed no change for 200ms (callTimeout)`)
	check.Equal(t, check.Receive(t, p.held)+" "+check.Receive(t, p.held), "started stopped")
}

func TestAgentCancelBeforeTheTaskIsKnown(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	a := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{})
	transport := &http.Transport{DisableKeepAlives: true, Proxy: func(r *http.Request) (*url.URL, error) {
		if r.Method == http.MethodPost {
			cancel()
		}
		return nil, nil
	}}
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{"a": {Card: a.Server.URL(), HTTPClient: &http.Client{Transport: transport}}})
	if _, err := tk.Execute(ctx, "a_ask", json.RawMessage(`{"task":"hold"}`)); !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	check.Equal(t, check.Receive(t, a.Events).State, "canceled")
}

func TestAgentQuestionsContinueOneTask(t *testing.T) {
	t.Parallel()
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{}), t.Context()
	agents := map[string]toolmux.AgentConfig{"a": {Card: a.Server.URL()}}
	tasks := 0
	lastTask := func(want string) {
		t.Helper()
		list, _ := a.ListTasks(ctx, &a2a.ListTasksRequest{IncludeArtifacts: true})
		tasks++
		check.Equal(t, fmt.Sprint(list.TotalSize, " ", a2atest.Show(list.Tasks[0])), fmt.Sprint(tasks, " ", want))
	}
	// resume answers in another toolkit, as another process would.
	resume := func(result *toolmux.Result, question string, answer toolmux.Answer) *toolmux.Result {
		t.Helper()
		var pending toolmux.Pending
		data, _ := json.Marshal(result.Pending())
		_ = json.Unmarshal(data, &pending)
		check.Equal(t, fmt.Sprint(pending.Request.Kind, " ", pending.Request.Message), question)
		result, err := a2aToolkit(t, nil, agents).Resume(ctx, &pending, answer)
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	tk, yes := a2aToolkit(t, nil, agents), toolmux.Answer{Action: toolmux.Accept}
	result := resume(a2aCall(ctx, t, tk, "a_ask", "twice Pay"), "approval Pay 1?", yes)
	check.Equal(t, resume(result, "approval Pay 2?", toolmux.Answer{Action: toolmux.Decline}).Text(), "Pay accept decline")
	lastTask("completed|Pay accept decline")

	yes.Content = json.RawMessage(`{"city":"Oslo","nights":9007199254740993}`)
	resume(a2aCall(ctx, t, tk, "a_ask", "form Trip"), "input Trip 1?", yes)
	lastTask("completed|Trip accept" + string(yes.Content))

	result = resume(a2aCall(ctx, t, tk, "a_ask", "approve Pay"), "approval Pay 1?", toolmux.Answer{Action: toolmux.Cancel})
	check.Equal(t, result.Text(), `agent "a": the task is cancelled: its question was dismissed`)
	lastTask("canceled")

	// A question crosses a gateway to an MCP client of either era, and a second agent.
	relay := a2atest.Serve(t, toolmux.A2AConfig{Client: &toolmux.Client{Model: toolmux.ModelFunc(a2aRelay)}}, toolmux.Options{Config: &toolmux.Config{Agents: agents}})
	relay.Send(ctx, a2atest.Say("Ada", relay.Send(ctx, a2atest.Say("question Name"), "input_required|Name 1?")), `completed|Name accept{"answer":"Ada"}`)
	lastTask(`completed|Name accept{"answer":"Ada"}`)
	gateway, err := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		t.Fatal(err)
	}
	for _, era := range []string{mcptest.Old, mcptest.New} {
		client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "accept"}, nil
			},
		})
		session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: gateway.URL() + "/mcp"}, &mcp.ClientSessionOptions{ProtocolVersion: era})
		if err != nil {
			t.Fatal(err)
		}
		if _, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "a_ask", Arguments: map[string]any{"task": "twice Pay"}}); err != nil {
			t.Error(err)
		}
		session.Close()
		lastTask("completed|Pay accept accept")
	}
}

// a2aRelay is a model that hands each task to the agent a.
func a2aRelay(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
	last := req.Messages[len(req.Messages)-1]
	if last.Role == toolmux.RoleTool {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: last.Text}}, nil
	}
	return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "a_ask", Args: fmt.Appendf(nil, `{"task":%q}`, last.Text)}}}}, nil
}

func TestAgentToolNamesItsSkill(t *testing.T) {
	t.Parallel()
	a := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{Skills: a2aSkills(t, "plan", "write")})
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{"a": {Card: a.Server.URL() + a2aCardPath}})
	check.Equal(t, a2aToolNames(tk), "a_plan a_write")
	if system := a2aCall(t.Context(), t, tk, "a_write", "system").Text(); !strings.Contains(system, `chosen the skill "write"`) || !strings.Contains(system, "About plan.") {
		t.Errorf("the system prompt is %q", system)
	}
}

// a2aServeCard serves a card, or hangs for an empty one.
func a2aServeCard(t *testing.T, card string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, card)
		if card == "" {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(server.Close)
	return server.URL + "/card?key=hunter2"
}

func a2aCardFor(url, skills string) string {
	return fmt.Sprintf(`{"supportedInterfaces":[{"url":%q,"protocolBinding":"JSONRPC","protocolVersion":"1.0"}],
		"securitySchemes":{"old":{"type":"http","scheme":"bearer"}},"skills":[%s]}`, url, skills)
}

func TestAgentsFailAlone(t *testing.T) {
	t.Parallel()
	p, gone := a2aStartPeer(t, true, a2a.TransportProtocolJSONRPC), httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	defer gone.Close()
	agents := map[string]toolmux.AgentConfig{ // each is named for its status
		"connected":                      {Card: a2aServeCard(t, a2aCardFor(p.URL, "")), Headers: map[string]string{"X-Key": "hunter2"}},
		"disabled":                       {Card: p.URL, Disabled: true},
		"failed EOF":                     {Card: gone.URL + "/card?key=hunter2"},
		"failed within 50ms":             {Card: a2aServeCard(t, ""), Timeout: 50 * time.Millisecond},
		"failed must start with http":    {Card: "file:///card.json"},
		"failed interface: the URL":      {Card: a2aServeCard(t, a2aCardFor("/", ""))},
		"failed not an agent card":       {Card: a2aServeCard(t, "<html>")},
		"failed no supportedInterfaces":  {Card: a2aServeCard(t, "{}")},
		"failed 0.3.0 toolmux A2ACompat": {Card: a2aServeCard(t, `{"protocolVersion":"0.3.0","url":"https://example.com"}`)},
		"failed speaks 0.3 over JSONRPC": {Card: a2aServeCard(t, strings.Replace(a2aCardFor(p.URL, ""), "1.0", "0.3", 1))},
	}
	tk := a2aToolkit(t, nil, agents)
	for want, status := range tk.AgentStatus() {
		got := strings.ReplaceAll(fmt.Sprint(status.State, " ", status.Err), want+`"`, "")
		for _, word := range strings.Fields(want) {
			if !strings.Contains(got, word) || strings.Contains(got, "hunter2") {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
	check.Equal(t, a2aToolNames(tk), "connected_ask")
	check.Equal(t, a2aCall(t.Context(), t, tk, "connected_ask", "nothing").Text(), "Done.")
	check.Equal(t, p.keyed.Load(), 0) // the card named another host
	p.down.Store(true)
	if text := a2aCall(t.Context(), t, tk, "connected_ask", "nothing").Text(); !strings.Contains(text, "points at "+p.URL) {
		t.Errorf("the failure does not say that the headers were kept back: %s", text)
	}

	var none toolmux.AgentSource
	check.Equal(t, fmt.Sprint(none.Tools(), none.Status(), none.Close()), "[] map[] <nil>")
	ended, end := context.WithCancel(t.Context())
	end()
	if _, err := toolmux.AgentTools(ended, agents); !errors.Is(err, context.Canceled) {
		t.Errorf("with an ended context: %v", err)
	}
}

func TestAgentIsTriedAgain(t *testing.T) {
	t.Parallel()
	late := a2aStartPeer(t, true, a2a.TransportProtocolJSONRPC)
	late.down.Store(true)
	tk := a2aToolkit(t, nil, map[string]toolmux.AgentConfig{
		"p_do": {Card: late.URL, Headers: map[string]string{"X-Key": "k"}},
		"p":    {Card: a2aServeCard(t, a2aCardFor(late.URL, `{"id":"do_do_it"},{"id":"a.b"},{"id":"a/b"},{"id":"a.b"}`))},
	})
	state := func() string { return string(tk.AgentStatus()["p_do"].State) }
	before := a2aToolNames(tk)
	check.Equal(t, fmt.Sprint(state(), len(tk.Tools())), "failed3")
	late.down.Store(false)
	a2atest.Eventually(t, before+" p_do_do_it", func() string { return a2aToolNames(tk) }) // and no live tool is renamed

	late.down.Store(true)
	if result := a2aCall(t.Context(), t, tk, "p_do_do_it", "nothing"); !result.IsError() || !strings.Contains(result.Text(), "503") {
		t.Errorf("calling a dead agent: %s", result.Text())
	}
	a2atest.Eventually(t, "failed", state)
	late.down.Store(false)
	a2atest.Eventually(t, "connected", state)
	a2aCall(t.Context(), t, tk, "p_do_do_it", "nothing")
	if late.keyed.Load() < 5 || late.tasks.Load() != 1 {
		t.Errorf("%d requests had the key, and %d tasks ran", late.keyed.Load(), late.tasks.Load())
	}
}

func BenchmarkAgentCall(b *testing.B) {
	for _, size := range []int{10, 100_000, 4_000_000, 12_000_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			tk := a2aToolkit(b, nil, map[string]toolmux.AgentConfig{"p": {Card: a2aStartPeer(b, true, a2a.TransportProtocolJSONRPC).URL}})
			for b.Loop() {
				check.Equal(b, len(a2aCall(b.Context(), b, tk, "p_do_it", fmt.Sprint("bytes ", size)).Text()), size)
			}
		})
	}
}

func TestSubAgentsQuestionsReachThePerson(t *testing.T) {
	const call, args = `buy {"task":"tea"}`, `{"task":"tea"}`
	overMCP := func(era string) func(*testing.T, *toolmux.Toolkit, toolmux.WaitFor) string {
		return func(t *testing.T, tk *toolmux.Toolkit, person toolmux.WaitFor) string {
			server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}))(t)
			client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				answer, err := person(ctx, toolmux.Request{Message: r.Params.Message})
				return &mcp.ElicitResult{Action: string(answer.Action)}, err
			}})
			session := check.Must(client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp"}, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t)
			defer session.Close()
			return check.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "buy", Arguments: json.RawMessage(args)}))(t).Content[0].(*mcp.TextContent).Text
		}
	}
	paused := func(call string) func(*testing.T, *toolmux.Toolkit, toolmux.WaitFor) string {
		return func(t *testing.T, tk *toolmux.Toolkit, person toolmux.WaitFor) string {
			client := &toolmux.Client{Toolkit: tk, Model: loopModel(call)}
			result := loopRun(t, client, toolmux.Input{Prompt: "Go."})
			tokens := result.Usage.OutputTokens
			for result.Stop == toolmux.StopPending {
				answer, _ := person(t.Context(), result.Conversation.Pending().Request)
				result = loopRun(t, client, toolmux.Input{Conversation: loopReload(t, result.Conversation), Answer: &answer})
				tokens += result.Usage.OutputTokens
			}
			check.Equal(t, tokens, 30)
			return result.Text
		}
	}
	for name, route := range map[string]func(*testing.T, *toolmux.Toolkit, toolmux.WaitFor) string{
		"the parent's WaitFor": func(t *testing.T, tk *toolmux.Toolkit, person toolmux.WaitFor) string {
			result := loopRun(t, &toolmux.Client{Toolkit: tk, Model: loopModel(call), WaitFor: person}, toolmux.Input{Prompt: "Go."})
			check.Equal(t, result.Usage.OutputTokens, 30)
			return result.Text
		},
		"a paused run":                paused(call),
		"a paused run, two levels up": paused(`manage {"task":"Get tea."}`),
		"a pending call": func(t *testing.T, tk *toolmux.Toolkit, person toolmux.WaitFor) string {
			result := check.Must(tk.Execute(t.Context(), "buy", []byte(args)))(t)
			for result.Pending() != nil {
				answer, _ := person(t.Context(), result.Pending().Request)
				result = check.Must(tk.Resume(t.Context(), result.Pending(), answer))(t)
			}
			return result.Text()
		},
		"an MCP client that waits":      overMCP("2025-11-25"),
		"an MCP client that comes back": overMCP("2026-07-28"),
		"an A2A caller": func(t *testing.T, tk *toolmux.Toolkit, person toolmux.WaitFor) string {
			server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: loopModel(call)}}}))(t)
			caller := kittest.Open(t, toolmux.Options{WaitFor: person, Config: &toolmux.Config{Agents: map[string]toolmux.AgentConfig{"shop": {Card: server.URL()}}}})
			return kittest.Call(t.Context(), caller, "shop_ask", args)
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBuyer(t)
			manager := &toolmux.Client{Toolkit: loopToolkit(t, b.AsTool("buy", "")), Model: loopModel(call)}
			asked := make(chan string, 10)
			got := route(t, loopToolkit(t, b.AsTool("buy", ""), manager.AsTool("manage", "")), func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
				asked <- r.Message
				return *loopYes, nil
			})
			check.Same(t, fmt.Sprint(got, ": ", b), "payment 2: 1 looks, 2 payments, 3 turns")
			check.Same(t, fmt.Sprint(len(asked), " ", check.Receive(t, asked)), "2 Buy tea?")
		})
	}
}

func TestSubAgentsThatWaitInOneCallKeepTheirPlaces(t *testing.T) {
	b := newBuyer(t)
	tk := loopToolkit(t, b.AsTool("buy", ""))
	check.Must(0, tk.Register(toolmux.NativeTool("both", "", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
		tea, _ := tk.Execute(ctx, "buy", []byte(`{"task":"tea"}`))
		milk, err := tk.Execute(ctx, "buy", []byte(`{"task":"milk"}`))
		if tea.IsError() {
			return tea, nil
		}
		return milk, err
	})))(t)
	var asked []string
	for result := check.Must(tk.Execute(t.Context(), "both", nil))(t); result.Pending() != nil; {
		asked = append(asked, result.Pending().Request.Message)
		result = check.Must(tk.Resume(t.Context(), result.Pending(), *loopYes))(t)
	}
	check.Same(t, fmt.Sprint(asked, b), "[Buy tea? Buy tea? Buy milk? Buy milk?] 2 looks, 4 payments, 6 turns")
}

func TestSubAgentPassesOnAnMCPServersQuestion(t *testing.T) {
	for _, era := range []string{mcptest.Old, mcptest.New} {
		servers := kittest.Load(t, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Era: era})}, toolmux.LoadOptions{})
		child := &toolmux.Client{Toolkit: servers, Model: loopModel(`s_elicit {"text":"who"}`)}
		parent := &toolmux.Client{Toolkit: loopToolkit(t, child.AsTool("helper", "")), Model: loopModel(`helper {"task":"Go."}`)}
		conv := loopReload(t, loopRun(t, parent, toolmux.Input{Prompt: "Go."}).Conversation)
		answer := &toolmux.Answer{Action: toolmux.Accept, Content: []byte(`{"answer":"me"}`)}
		check.Same(t, loopRun(t, parent, toolmux.Input{Conversation: conv, Answer: answer}).Text, "accept me")
	}
}

func TestSubAgentKeepsToTheLimits(t *testing.T) {
	for want, limit := range map[string]func(parent, child *toolmux.Client){
		"budget: the agent stopped before it had finished (budget)":  func(parent, _ *toolmux.Client) { parent.TokenBudget, parent.WaitFor = 20, acceptAll },
		"done: the agent stopped before it had finished (budget)":    func(_, child *toolmux.Client) { child.TokenBudget = 20 },
		"done: the agent stopped before it had finished (max_turns)": func(_, child *toolmux.Client) { child.MaxTurns = 2 },
	} {
		b := newBuyer(t)
		parent := &toolmux.Client{Toolkit: loopToolkit(t, b.AsTool("buy", "")), Model: loopModel(`buy {"task":"tea"}`)}
		limit(parent, &b.Client)
		result := loopRun(t, parent, toolmux.Input{Prompt: "Go."})
		for result.Stop == toolmux.StopPending {
			result = loopRun(t, parent, toolmux.Input{Conversation: result.Conversation, Answer: loopYes})
		}
		check.Holds(t, fmt.Sprint(result.Stop, ": ", result.Calls[0].Result), want)
		check.Equal(t, b.turns.Load(), 2)
	}
}

func TestSubAgentHasItsCallersToolsButNotItself(t *testing.T) {
	tk := loopToolkit(t, loopAdd())
	check.Must(0, tk.Register((&toolmux.Client{Toolkit: tk, Model: loopModel(`helper {"task":"again"}`, "add")}).AsTool("helper", "")))(t)
	var reports []string
	ctx := toolmux.WithProgress(toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"helper"}}), func(p toolmux.Progress) { reports = append(reports, p.Message) })
	check.Same(t, kittest.Call(ctx, tk, "helper", `{"task":"Go."}`), `unknown tool: "helper"|unknown tool: "add"`)
	check.Same(t, reports, "[Calling helper Calling add]")
}

func ExampleClient_AsTool() {
	shouter := &toolmux.Client{Model: toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: strings.ToUpper(req.Messages[0].Text)}}, nil
	})}
	tk, _ := toolmux.New(context.Background(), toolmux.Options{Tools: []toolmux.Tool{shouter.AsTool("shout", "Says a thing loudly.")}})
	defer tk.Close()
	result, _ := tk.Execute(context.Background(), "shout", []byte(`{"task": "hello"}`))
	fmt.Println(result.Text())
	// Output: HELLO
}
