package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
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
	// true invalid arguments: required: missing properties: ["b"]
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
