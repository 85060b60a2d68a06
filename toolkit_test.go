package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

type textArgs struct {
	Text string `json:"text"`
}

var (
	echoTool = toolmux.NativeTool("echo", "Say it back.", func(_ context.Context, in textArgs) (string, error) { return in.Text, nil })
	boomTool = toolmux.NativeTool("boom", "Panic.", func(context.Context, struct{}) (string, error) { panic("it broke") })
)

// toolNamed returns a tool with no arguments.
func toolNamed(name string, run func(context.Context) (string, error)) toolmux.Tool {
	return toolmux.NativeTool(name, "", func(ctx context.Context, _ struct{}) (string, error) { return run(ctx) })
}

func toolSaying(name, text string) toolmux.Tool {
	return toolNamed(name, func(context.Context) (string, error) { return text, nil })
}

func TestExecuteGivesAModelSomethingToRead(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{
		echoTool, boomTool, toolSaying("plain", "ok"),
		toolNamed("fails", func(context.Context) (string, error) { return "", errors.New("no luck") }),
		toolNamed("late", func(context.Context) (string, error) { return "", context.DeadlineExceeded }),
		toolmux.NativeTool("silent", "", func(context.Context, struct{}) (*toolmux.Result, error) { return nil, nil }),
	}})
	for _, c := range [][3]string{
		{"echo", `{"text":"hi"}`, "hi"},
		{"plain", "", "ok"},
		{"plain", " null\n", "ok"},
		{"silent", "{}", ""},
		{"boom", "{}", `error: tool "boom" panicked: it broke`},
		{"fails", "{}", "error: no luck"},
		{"late", "{}", "error: context deadline exceeded"},
		{"plain", "[]", "error: invalid arguments: the JSON value is not an object"},
		{"plain", "{}{}", "error: invalid arguments: more text follows the JSON value"},
		{"absent", "{}", `Go error: unknown tool: "absent"`},
	} {
		check.Same(t, kittest.Outcome(tk.Execute(t.Context(), c[0], json.RawMessage(c[1]))), c[2])
	}
}

func TestExecuteErrors(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("quits", func(context.Context) (string, error) {
		cancel()
		return "", errors.New("stopped")
	})}})
	check := func(ctx context.Context, name string, want error) {
		t.Helper()
		if result, err := tk.Execute(ctx, name, nil); result != nil || !errors.Is(err, want) {
			t.Errorf("got %v, %v; want %v", result, err, want)
		}
	}
	check(ctx, "absent", toolmux.ErrToolNotFound)
	check(ctx, "quits", context.Canceled) // during the call
	check(ctx, "quits", context.Canceled) // before it
	tk.Close()
	check(t.Context(), "quits", toolmux.ErrClosed)
	if !errors.Is(tk.Register(echoTool), toolmux.ErrClosed) || !errors.Is(tk.Reload(t.Context(), nil), toolmux.ErrClosed) {
		t.Error("a closed toolkit took a change")
	}
}

func TestMiddlewareIsOnEveryRoute(t *testing.T) {
	var trail []string
	note := func(name string) toolmux.Middleware {
		return func(next toolmux.CallFunc) toolmux.CallFunc {
			return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
				result, err := next(ctx, call)
				trail = append(trail, fmt.Sprintf("%s:%s:%v", name, call.Tool.Name, result.IsError()))
				return result, err
			}
		}
	}
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{boomTool}, Middleware: []toolmux.Middleware{note("outer"), note("inner")}})
	got, _ := tk.Get("boom")
	_, _ = tk.Execute(t.Context(), "boom", nil)
	_, _ = got.Execute(t.Context(), nil)
	_, _ = tk.Tools()[0].Execute(t.Context(), nil)
	check.Same(t, strings.Join(trail, " ")+" ", strings.Repeat("inner:boom:true outer:boom:true ", 3))
}

func TestMiddlewareCanRewriteRefuseAndPanic(t *testing.T) {
	seen := toolmux.NativeTool("seen", "", func(ctx context.Context, in textArgs) (string, error) {
		call := toolmux.CallFrom(ctx)
		return fmt.Sprintf("%s %s %s", in.Text, call.Args, call.Caller.Name), nil
	})
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{seen}, Middleware: []toolmux.Middleware{func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			switch call.Caller.Name {
			case "refused":
				return nil, errors.New("not you")
			case "fatal":
				panic("in the middle")
			}
			return next(ctx, &toolmux.Call{Tool: call.Tool, Caller: call.Caller, Args: json.RawMessage(`{"text":"new"}`)})
		}
	}}})
	for name, want := range map[string]string{"ann": `new {"text":"new"} ann`, "refused": "error: not you", "fatal": `error: tool "seen" panicked: in the middle`} {
		check.Same(t, kittest.Outcome(tk.Execute(toolmux.WithCaller(t.Context(), toolmux.Caller{Name: name, Tools: []string{"*"}}), "seen", nil)), want)
	}
	if toolmux.CallFrom(t.Context()) != nil {
		t.Error("there is a call outside any call")
	}
}

type bareTool toolmux.ToolInfo

func (b bareTool) Info() toolmux.ToolInfo { return toolmux.ToolInfo(b) }
func (b bareTool) Execute(context.Context, json.RawMessage) (*toolmux.Result, error) {
	return toolmux.TextResult(b.Server + "/" + b.OriginalName), nil
}

func TestRegisterTakesAllOrNone(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}})
	for want, bad := range map[string]toolmux.Tool{
		"registered already":    echoTool,
		"given twice":           boomTool,
		"is nil":                nil,
		`"a b": the name must`:  toolSaying("a b", ""),
		`"1st": the name must`:  toolSaying("1st", ""),
		`"": the name must`:     toolSaying("", ""),
		`xx": the name must`:    toolSaying(strings.Repeat("x", 65), ""),
		"OutputSchema is not v": bareTool{Name: "odd", OutputSchema: json.RawMessage("{")},
	} {
		check.Holds(t, tk.Register(boomTool, bad), want)
	}
	check.Same(t, kittest.Names(tk.Tools()), "[echo]")
}

func TestOwnToolReplacesABuiltinAndExcludeDrops(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{
		Config:  &toolmux.Config{Builtins: &toolmux.BuiltinOptions{Root: t.TempDir(), Tools: map[string]bool{"read": true, "write": true, "glob": true}}},
		Tools:   []toolmux.Tool{toolSaying("read", "mine"), echoTool},
		Exclude: []string{"write", "echo"},
	})
	check.Same(t, kittest.Names(tk.Tools()), "[read glob]")
	check.Same(t, kittest.Outcome(tk.Execute(t.Context(), "read", nil)), "mine")
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "write", nil)), "unknown tool")
}

func TestToolkitIsSafeForConcurrentUse(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{})
	var wg sync.WaitGroup
	for i := range 50 {
		wg.Go(func() {
			name := fmt.Sprint("t", i)
			if err := tk.Register(toolSaying(name, name)); err != nil || !slices.Contains(kittest.Names(tk.Tools()), name) {
				t.Errorf("%s is not listed: %v", name, err)
			}
			check.Same(t, kittest.Outcome(tk.Execute(t.Context(), name, nil)), name)
		})
	}
	wg.Wait()
}

func TestCallerPatternsMatchOriginalNames(t *testing.T) {
	tools := []toolmux.Tool{echoTool}
	for i, origin := range [][2]string{{"github", "read_file"}, {"github", "a/b"}, {"github_admin", "read_file"}, {"github/admin", "drop"}} {
		tools = append(tools, bareTool{Name: fmt.Sprint("t", i), Server: origin[0], OriginalName: origin[1]})
	}
	tk := kittest.Open(t, toolmux.Options{Tools: tools})
	for patterns, want := range map[string]string{
		"*": "echo t0 t1 t2 t3", "": "", "github/*": "t0 t1", "*/read_*": "t0 t2", "github/admin/*": "t3", "e*o t*": "echo", "github* read_file": "", "*/r*_*le": "t0 t2", "github/read": "",
	} {
		ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: append([]string{}, strings.Fields(patterns)...)})
		usable := slices.DeleteFunc(kittest.Names(tools), func(name string) bool {
			_, err := tk.Execute(ctx, name, nil)
			return errors.Is(err, toolmux.ErrToolNotFound)
		})
		if got := strings.Join(usable, " "); got != want {
			t.Errorf("%q reaches %q, want %q", patterns, got, want)
		}
	}
}

func TestRateLimitIsPerCaller(t *testing.T) {
	var tk *toolmux.Toolkit
	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolSaying("inner", "ok"), toolNamed("outer", func(ctx context.Context) (string, error) {
		return kittest.Outcome(tk.Execute(ctx, "inner", nil)), nil
	})}})
	var got []string
	for _, name := range []string{"a", "a", "a", "b"} {
		got = append(got, kittest.Outcome(tk.Execute(toolmux.WithCaller(t.Context(), toolmux.Caller{Name: name, Tools: []string{"*"}, RateLimit: 2}), "outer", nil)))
	}
	check.Same(t, got, "[ok ok error: the limit of 2 calls a minute is reached; nothing ran; try again in 30s ok]")
}

func BenchmarkRegister(b *testing.B) {
	for _, n := range []int{1000, 10_000} {
		tools := make([]toolmux.Tool, n)
		for i := range tools {
			tools[i] = bareTool{Name: fmt.Sprint("t", i)}
		}
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				tk, _ := toolmux.New(b.Context(), toolmux.Options{})
				for _, tool := range tools {
					if err := tk.Register(tool); err != nil {
						b.Fatal(err)
					}
				}
				tk.Tools()
			}
		})
	}
}

func ExampleToolkit_Unregister() {
	ctx := context.Background()
	nothing := func(context.Context, struct{}) (string, error) { return "", nil }
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("read", "", nothing), toolmux.NativeTool("write", "", nothing)}})
	defer tk.Close()
	reader := toolmux.WithCaller(ctx, toolmux.Caller{Name: "reader", Tools: []string{"read"}})
	fmt.Println(len(tk.Tools()), len(tk.ToolsFor(reader)))
	_ = tk.Unregister("read")
	fmt.Println(len(tk.Tools()), len(tk.ToolsFor(reader)))
	// Output:
	// 2 1
	// 1 0
}

func ExampleToolkit_AddServer() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{})
	defer tk.Close()
	_ = tk.AddServer(ctx, "notes", toolmux.ServerConfig{Command: "no-such-server"})
	fmt.Println(tk.MCPStatus()["notes"].State)
	_ = tk.RemoveServer(ctx, "notes")
	fmt.Println(len(tk.MCPStatus()))
	// Output:
	// failed
	// 0
}

func ExampleToolkit_Shutdown() {
	tk, _ := toolmux.New(context.Background(), toolmux.Options{})
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	fmt.Println(tk.Shutdown(ctx))
	_, err := tk.Execute(ctx, "late", nil)
	fmt.Println(err)
	// Output:
	// <nil>
	// the toolkit is closed
}

func TestUnregisterIsAllOrNone(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool, boomTool}})
	bound, _ := tk.Get("echo")
	check.Holds(t, tk.Unregister("echo", "absent"), `"absent" was not registered`)
	check.Same(t, kittest.Names(tk.Tools()), "[echo boom]")
	check.Same(t, tk.Unregister("echo"), "<nil>")
	check.Holds(t, kittest.Outcome(bound.Execute(t.Context(), nil)), "unknown tool")
	check.Same(t, tk.Register(toolSaying("echo", "again")), "<nil>")
	check.Same(t, kittest.Call(t.Context(), tk, "echo", ""), "again")
}

func TestAddingAServerLeavesTheRestAlone(t *testing.T) {
	t.Parallel()
	server := kittest.Stdio(mcptest.Options{Only: []string{"pid"}})
	config := authConfig(t, `{"rules": [{"tools": ["b/*"], "action": "deny"}]}`)
	config.MCPServers["a"] = server
	tk := kittest.Open(t, toolmux.Options{Config: config})
	pid := kittest.Call(t.Context(), tk, "a_pid", "")
	check.Same(t, tk.AddServer(t.Context(), "b", server), "<nil>")
	check.Holds(t, tk.AddServer(t.Context(), "a", server), `there is a server "a" already`)
	check.Holds(t, kittest.Call(t.Context(), tk, "b_pid", ""), "denied by rule 1")
	check.Same(t, tk.RemoveServer(t.Context(), "b"), "<nil>")
	check.Holds(t, tk.RemoveServer(t.Context(), "b"), `there is no server "b"`)
	check.Same(t, fmt.Sprint(kittest.Names(tk.Tools()), kittest.Call(t.Context(), tk, "a_pid", "")), "[a_pid]"+pid)
}

// slowResult gives the SDK a tool's result only after a pause, as on a busy machine.
func slowResult(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		if method == "tools/call" {
			defer time.Sleep(50 * time.Millisecond)
		}
		return next(ctx, method, req)
	}
}

func TestShutdownAnswersTheCallsOfEveryRoute(t *testing.T) {
	var tk *toolmux.Toolkit
	started, release := make(chan bool), make(chan bool)
	slow := toolNamed("slow", func(ctx context.Context) (string, error) {
		started <- true
		<-release
		return toolmux.CallAs[string](ctx, tk, "up_echo", textArgs{"done"})
	})
	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{slow, echoTool}, Config: &toolmux.Config{MCPServers: kittest.Servers{"up": {URL: mcptest.Options{}.Serve(t)}}}})
	ctx := t.Context()
	mounted := httptest.NewServer(check.Must(tk.Handler(toolmux.ServeOptions{Auth: toolmux.NoAuth}))(t))
	t.Cleanup(mounted.Close)
	served := serveToolkit(t, tk, toolmux.ServeOptions{})
	var sessions []*mcp.ClientSession
	web := &http.Client{Transport: &http.Transport{}}
	t.Cleanup(web.CloseIdleConnections)
	for _, era := range bothEras {
		for _, url := range []string{mounted.URL, served.URL()} { // unlike dialMCP's, this client outlives its standing stream
			sessions = append(sessions, connectMCP(t, &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: web}, era, nil))
		}
		near, far := mcp.NewInMemoryTransports()
		server := tk.MCPServer(nil)
		server.AddReceivingMiddleware(slowResult)
		check.Must(server.Connect(ctx, far, nil))(t)
		sessions = append(sessions, connectMCP(t, near, era, nil))
	}
	stdio, stdioEnded := dialStdio(t, func() error { return tk.ServeStdio(ctx, nil) })
	calls := []func() string{func() string { return kittest.Call(ctx, tk, "slow", "") }}
	for _, session := range append(sessions, stdio) {
		calls = append(calls, func() string { return callMCP(ctx, session, "slow", nil) })
	}
	outcomes, stopped := make(chan string, len(calls)), make(chan error, 1)
	for i, call := range calls {
		go func() { outcomes <- fmt.Sprint("route ", i, ": ", call()) }()
		check.Receive(t, started)
	}
	go func() { stopped <- tk.Shutdown(ctx) }()
	check.Eventually(t, func() bool {
		return kittest.Call(ctx, tk, "echo", `{"text":""}`) == "Go error: "+toolmux.ErrClosed.Error()
	})
	check.Holds(t, callMCP(ctx, stdio, "echo", nil), toolmux.ErrClosed.Error())
	close(release)
	for range calls {
		check.Holds(t, check.Receive(t, outcomes), ": done")
	}
	check.Same(t, fmt.Sprint(check.Receive(t, stopped), check.Receive(t, stdioEnded), served.Wait()), "<nil> <nil> <nil>")
}

// dialStdio connects a client to what serve runs on standard input and output. Its test must not be parallel.
func dialStdio(t *testing.T, serve func() error) (*mcp.ClientSession, <-chan error) {
	serverIn, clientOut, err := os.Pipe()
	clientIn, serverOut, err2 := os.Pipe()
	check.Same(t, errors.Join(err, err2), "<nil>")
	stdin, stdout, ended := os.Stdin, os.Stdout, make(chan error, 1)
	os.Stdin, os.Stdout = serverIn, serverOut
	defer func() { os.Stdin, os.Stdout = stdin, stdout }()
	go func() {
		defer serverIn.Close()
		defer serverOut.Close()
		ended <- serve()
	}()
	return connectMCP(t, &mcp.IOTransport{Reader: clientIn, Writer: clientOut}, mcptest.Old, nil), ended
}

func TestShutdownWaitsForATaskAndGivesUpWithItsContext(t *testing.T) {
	t.Parallel()
	started, release := make(chan bool), make(chan bool)
	slow := toolNamed("slow", func(context.Context) (string, error) { started <- true; <-release; return "", nil })
	model := modeltest.Start(t, "openai", modeltest.Turns(
		modeltest.Turn{Calls: []modeltest.Call{{Name: "slow", Args: "{}"}}}, modeltest.Turn{Calls: []modeltest.Call{{Name: "echo", Args: `{"text":"more"}`}}}, modeltest.Turn{Text: "done"}))
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{slow, echoTool}, Config: &toolmux.Config{LLM: &toolmux.LLMConfig{BaseURL: model.URL, Model: "m"}}})
	tasks, stopped := make(chan toolmux.TaskEvent, 1), make(chan error, 1)
	url := serveToolkit(t, tk, toolmux.ServeOptions{A2A: &toolmux.A2AConfig{OnTask: func(e toolmux.TaskEvent) { tasks <- e }}}).URL()
	check.Must(a2atest.Connect(t, url).SendMessage(t.Context(), a2atest.AtOnce(a2atest.Say("go"))))(t)
	check.Receive(t, started)
	go func() { stopped <- tk.Shutdown(t.Context()) }()
	check.Eventually(t, func() bool { return strings.HasPrefix(kittest.Call(t.Context(), tk, "echo", ""), "Go error") })
	release <- true
	check.Same(t, fmt.Sprintln(check.Receive(t, stopped), check.Receive(t, tasks).State, model.Requests()[2].Last().Text), "<nil> completed more\n")

	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{slow}})
	go kittest.Call(t.Context(), tk, "slow", "")
	check.Receive(t, started)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	check.Same(t, tk.Shutdown(ended), "context canceled")
	release <- true
}

func TestResourcesAndPromptsFromGo(t *testing.T) {
	t.Parallel()
	var events []string
	tk := kittest.Open(t, toolmux.Options{
		Config:  &toolmux.Config{MCPServers: kittest.Servers{"a": {Server: mcptest.Options{Name: "A"}.Server()}, "b": {Server: mcptest.Options{Name: "B"}.Server()}}},
		OnEvent: func(_ context.Context, e toolmux.Event) { events = append(events, e.Method) },
	})
	ctx := t.Context()
	resources := check.Must(tk.Resources(ctx))(t)
	check.Same(t, resources[0].URI+" "+resources[1].URI, "test://readme toolmux:b:test://readme")
	check.Same(t, check.Must(tk.ReadResource(ctx, resources[1].URI))(t)[0].Text, "B test://readme")
	check.Same(t, check.Must(tk.ResourceTemplates(ctx))(t)[0].URITemplate, "test://items/{id}")
	check.Same(t, check.Must(tk.Prompts(ctx))(t)[1].Name, "b_greet")
	check.Same(t, check.Must(tk.GetPrompt(ctx, "b_greet", map[string]string{"who": "you"}))(t)[0].Content.(*mcp.TextContent).Text, "B greets you")
	check.Same(t, events, "[resources/read prompts/get]")

	narrow := toolmux.WithCaller(ctx, toolmux.Caller{Name: "ann", Tools: []string{"a/*"}})
	_, readErr := tk.ReadResource(narrow, resources[1].URI)
	_, promptErr := tk.GetPrompt(narrow, "b_greet", nil)
	check.Holds(t, fmt.Sprint(readErr, promptErr), "not found", "unknown prompt")
}

func ExampleToolkit_ReadResource() {
	server := mcp.NewServer(&mcp.Implementation{Name: "docs"}, nil)
	server.AddResource(&mcp.Resource{Name: "motto", URI: "docs://motto"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "Keep it small."}}}, nil
	})
	server.AddPrompt(&mcp.Prompt{Name: "review"}, func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		text := &mcp.TextContent{Text: "Review " + req.Params.Arguments["file"]}
		return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: text}}}, nil
	})
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"docs": {Server: server}}}})
	defer tk.Close()

	resources, _ := tk.Resources(ctx)
	contents, _ := tk.ReadResource(ctx, resources[0].URI)
	fmt.Println(contents[0].Text)
	prompts, _ := tk.Prompts(ctx)
	messages, _ := tk.GetPrompt(ctx, prompts[0].Name, map[string]string{"file": "main.go"})
	fmt.Println(prompts[0].Name, messages[0].Content.(*mcp.TextContent).Text)
	// Output:
	// Keep it small.
	// docs_review Review main.go
}
