package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func Example() {
	type sum struct {
		A int `json:"a"`
		B int `json:"b" jsonschema:"what to add to a"`
	}
	add := toolmux.NativeTool("add", "Add two numbers.", func(_ context.Context, in sum) (int, error) {
		return in.A + in.B, nil
	})

	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{add}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()

	for _, args := range []string{`{"a":2,"b":3}`, `{"a":2}`} {
		result, err := tk.Execute(ctx, "add", json.RawMessage(args))
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.IsError(), result.Text())
	}
	// Output:
	// false 5
	// true invalid arguments: "b" is required
}

func ExampleBuildMCPServer() {
	type input struct {
		Text string `json:"text"`
	}
	server := toolmux.BuildMCPServer([]toolmux.Tool{
		toolmux.NativeTool("echo", "Say it back.", func(_ context.Context, in input) (string, error) { return in.Text, nil }),
		toolmux.NativeTool("boom", "Panic.", func(context.Context, input) (string, error) { panic("it broke") }),
	}, &toolmux.MCPServeConfig{
		Name:   "demo",
		OnCall: func(e toolmux.CallEvent) { fmt.Println("OnCall:", e.Name, e.Source, e.IsError) },
	})

	ctx := context.Background()
	near, far := mcp.NewInMemoryTransports()
	if _, err := server.Connect(ctx, far, nil); err != nil {
		log.Fatal(err)
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "client"}, nil).Connect(ctx, near, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()

	fmt.Println("server:", session.InitializeResult().ServerInfo.Name)
	for tool, err := range session.Tools(ctx, nil) {
		if err != nil {
			log.Fatal(err)
		}
		result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool.Name, Arguments: input{"hello"}})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(result.Content[0].(*mcp.TextContent).Text)
	}
	// Output:
	// server: demo
	// OnCall: echo native false
	// hello
	// OnCall: boom native true
	// tool "boom" panicked: it broke
}

func ExampleToolkit_Serve() {
	say := func(context.Context, struct{}) (string, error) { return "hello", nil }
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("greet", "Say hello.", say),
		toolmux.NativeTool("internal", "Not for clients.", say),
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close() // stops the server too

	server, err := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Tools: []string{"greet"}}})
	if err != nil {
		log.Fatal(err)
	}

	client := mcp.NewClient(&mcp.Implementation{Name: "client"}, nil)
	session, err := client.Connect(ctx, &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp"}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer session.Close()
	for tool, err := range session.Tools(ctx, nil) {
		fmt.Println(tool.Name, err)
	}
	// Output: greet <nil>
}

// A middleware that asks before each call. Nobody can be waited for here, so the
// call is pending until Resume brings the answer.
func ExampleAsk() {
	approve := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Run " + call.Tool.Name + "?"})
			if err != nil {
				return nil, err
			}
			if answer.Action != toolmux.Accept {
				return nil, fmt.Errorf("%s was not approved", call.Tool.Name)
			}
			return next(ctx, call)
		}
	}
	deploy := toolmux.NativeTool("deploy", "Ship it.", func(context.Context, struct{}) (string, error) { return "deployed", nil })

	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{deploy}, Middleware: []toolmux.Middleware{approve}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()

	result, err := tk.Execute(ctx, "deploy", nil)
	for err == nil && result.Pending() != nil {
		fmt.Println(result.Pending().Request.Message)
		result, err = tk.Resume(ctx, result.Pending(), toolmux.Answer{Action: toolmux.Accept})
	}
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Text())
	// Output:
	// Run deploy?
	// deployed
}

func ExampleReportProgress() {
	build := toolmux.NativeTool("build", "Build it.", func(ctx context.Context, _ struct{}) (string, error) {
		for i, step := range []string{"compile", "link"} {
			toolmux.ReportProgress(ctx, toolmux.Progress{Progress: float64(i + 1), Total: 2, Message: step})
		}
		return "built", nil
	})

	ctx := toolmux.WithProgress(context.Background(), func(p toolmux.Progress) {
		fmt.Printf("%v/%v %s\n", p.Progress, p.Total, p.Message)
	})
	result, err := build.Execute(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Text())
	// Output:
	// 1/2 compile
	// 2/2 link
	// built
}

func ExampleClient() {
	// A scripted server stands in for the provider.
	provider := modeltest.New("anthropic", modeltest.Turns(
		modeltest.Turn{Calls: []modeltest.Call{{Name: "weather", Args: `{"city":"Oslo"}`}}},
		modeltest.Turn{Text: "Take an umbrella."},
	))
	defer provider.Close()

	ctx := context.Background()
	type place struct {
		City string `json:"city"`
	}
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("weather", "Today's weather.", func(_ context.Context, p place) (string, error) {
			return "rain in " + p.City, nil
		}),
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	model, err := toolmux.NewModel(toolmux.LLMConfig{Style: "anthropic", BaseURL: provider.URL, Model: "scripted"})
	if err != nil {
		log.Fatal(err)
	}

	client := &toolmux.Client{Toolkit: tk, Model: model, System: "Be brief."}
	result, err := client.Run(ctx, toolmux.Input{Prompt: "What do I need in Oslo?"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Calls[0].Result.Text())
	fmt.Println(result.Text, result.Stop, result.Turns)
	// Output:
	// rain in Oslo
	// Take an umbrella. done 2
}

func ExampleClient_Stream() {
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		for _, piece := range []string{"Hello, ", "world."} {
			if req.Emit != nil {
				req.Emit(toolmux.RunEvent{Kind: toolmux.EventText, Text: piece})
			}
		}
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "Hello, world."}}, nil
	})

	client := &toolmux.Client{Model: model}
	for event, err := range client.Stream(context.Background(), toolmux.Input{Prompt: "Greet me."}) {
		switch {
		case err != nil:
			log.Fatal(err)
		case event.Kind == toolmux.EventText:
			fmt.Printf("%q\n", event.Text)
		case event.Kind == toolmux.EventDone:
			fmt.Println(event.Run.Stop)
		}
	}
	// Output:
	// "Hello, "
	// "world."
	// done
}

// A run that stops for an answer is one JSON value, which another process can resume.
func ExampleConversation() {
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("deploy", "Deploys the site.", func(ctx context.Context, _ struct{}) (string, error) {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Deploy now?"})
			if err != nil || answer.Action != toolmux.Accept {
				return "not deployed", err
			}
			return "deployed", nil
		}),
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		if last := req.Messages[len(req.Messages)-1]; last.Role == toolmux.RoleTool {
			return &toolmux.ModelReply{Message: toolmux.Message{Text: "The site is " + last.Text + "."}}, nil
		}
		return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "deploy"}}}}, nil
	})
	client := &toolmux.Client{Toolkit: tk, Model: model}

	result, err := client.Run(ctx, toolmux.Input{Prompt: "Ship it."})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Stop, result.Conversation.Pending().Request.Message)
	saved, err := json.Marshal(result.Conversation)
	if err != nil {
		log.Fatal(err)
	}

	var conv toolmux.Conversation
	if err := json.Unmarshal(saved, &conv); err != nil {
		log.Fatal(err)
	}
	result, err = client.Run(ctx, toolmux.Input{Conversation: &conv, Answer: &toolmux.Answer{Action: toolmux.Accept}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Stop, result.Text)
	// Output:
	// pending Deploy now?
	// done The site is deployed.
}

func ExampleLoadMCP() {
	ctx := context.Background()
	source, err := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{
		// Any stdio server would do, such as {Command: "npx", Args: []string{"-y", "some-server"}}.
		"demo":   {Command: mcptest.Command(), Args: mcptest.Options{}.Args(), Tools: map[string]bool{"echo": true}},
		"broken": {Command: "no-such-program"},
		"search": {URL: "https://example.com/mcp", Disabled: true},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	status := source.Status()
	fmt.Println(status["demo"].State, status["search"].State, status["broken"].State)
	fmt.Println(status["broken"].Err)
	for _, tool := range source.Tools() {
		result, err := tool.Execute(ctx, json.RawMessage(`{"text": "hello"}`))
		fmt.Println(tool.Info().Name, result.Text(), err)
	}
	// Output:
	// connected disabled failed
	// server "broken": command "no-such-program" not found in PATH
	// demo_echo hello <nil>
}

func ExampleLoadOptions_cacheDir() {
	dir, err := os.MkdirTemp("", "lists") // a real program would use a folder in os.UserCacheDir
	if err != nil {
		log.Fatal(err)
	}
	defer os.RemoveAll(dir)
	servers := map[string]toolmux.ServerConfig{"demo": {Command: mcptest.Command(), Args: mcptest.Options{Only: []string{"echo"}}.Args()}}
	for range 2 { // the second load does not wait for the server
		source, err := toolmux.LoadMCP(context.Background(), servers, &toolmux.LoadOptions{CacheDir: dir})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(source.Tools()[0].Info().Name)
		source.Close()
	}
	// Output:
	// demo_echo
	// demo_echo
}

func ExampleRecordLock() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	servers := map[string]toolmux.ServerConfig{"demo": {Command: mcptest.Command(), Args: mcptest.Options{Only: []string{"echo"}}.Args()}}
	opts := &toolmux.LoadOptions{LockFile: filepath.Join(dir, "toolmux.lock")}

	lock, changes, _, err := toolmux.RecordLock(ctx, servers, opts)
	if err == nil {
		err = lock.Write(opts.LockFile)
	}
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range changes {
		fmt.Println("to review:", change.Server, change.Tool)
	}

	source, err := toolmux.LoadMCP(ctx, servers, opts)
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	fmt.Println(source.Tools()[0].Info().Name, "is listed, and its server is", source.Status()["demo"].State)
	// Output:
	// to review: demo echo
	// demo_echo is listed, and its server is idle
}

func ExampleLogin() {
	site := startLoginSite() // an MCP server on loopback that wants a token
	defer site.close()
	tokens, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(tokens)

	signedIn, err := toolmux.Login(context.Background(), "docs", toolmux.ServerConfig{URL: site.url + "/mcp"}, &toolmux.LoadOptions{
		TokenDir: tokens,
		WaitFor: func(ctx context.Context, r toolmux.Request) (toolmux.Answer, error) {
			fmt.Println(r.Message)
			return loginBrowser(ctx, r) // a program would open r.URL in a browser, and accept
		},
	})
	fmt.Println(signedIn, err)
	// Output:
	// Sign in to the MCP server "docs".
	// true <nil>
}
