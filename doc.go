// Package toolmux puts MCP servers, agent skills, Go functions, HTTP endpoints,
// builtin tools and remote A2A agents behind one [Tool] interface, and serves the
// union as one MCP gateway, beside an A2A agent.
//
//	MCP servers ─┐                                     ┌─ Execute, schema export
//	skills ──────┤                                     ├─ Client (the model loop) ── A2A
//	Go functions ┼─ Tool ── Toolkit: a catalog and ────┤
//	HTTP/OpenAPI ┤          one call path through      ├─ MCP: /mcp, stdio, SDK transports
//	builtins ────┤          the middleware             └─ the toolmux command
//	A2A agents ──┘
//
// # A first tool
//
// [NativeTool] makes a tool of a function. The input type gives the schema, and
// arguments are checked against it before the function runs:
//
//	type terms struct {
//		A int `json:"a" jsonschema:"the first number"`
//		B int `json:"b" jsonschema:"the second number"`
//	}
//	add := toolmux.NativeTool("add", "Add two numbers.",
//		func(ctx context.Context, in terms) (int, error) { return in.A + in.B, nil })
//
// A [Toolkit] holds tools and calls them by name:
//
//	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{add}})
//	if err != nil {
//		return err
//	}
//	defer tk.Close()
//	result, err := tk.Execute(ctx, "add", json.RawMessage(`{"a":2,"b":3}`))
//	if err != nil {
//		return err // there is no such tool, or ctx has ended
//	}
//	fmt.Println(result.Text()) // 5
//
// A tool that fails, panics or gets bad arguments gives a [Result] whose IsError is
// true, with a message that a model can act on. That is not a Go error. Arguments,
// schemas and an MCP server's results stay raw JSON, so they arrive as they were sent.
//
// # More sources of tools
//
// A [Config] names MCP servers and the other sources. Write it in Go, or let
// [ReadConfig] read the MCP config file of any common client:
//
//	config, err := toolmux.ReadConfig("mcp.json")
//	...
//	tk, err := toolmux.New(ctx, toolmux.Options{Config: config, Tools: []toolmux.Tool{add}})
//
// The tool "read" of the server "files" is then called "files_read". A source that fails
// harms no other and is no error of New, so look at [Toolkit.MCPStatus],
// [Toolkit.AgentStatus] and [Toolkit.SourceStatus]. [Toolkit.Reload] takes another
// config, and keeps whatever has not changed.
//
// Each source also works without a toolkit: see [LoadMCP], [LoadSkills], [HTTPTool],
// [OpenAPITools], [Builtins] and [AgentTools].
//
// # Middleware and callers
//
// Every call goes through the same [Middleware], whether it comes from Go, from an MCP
// client, from a model or from another tool:
//
//	logged := func(next toolmux.CallFunc) toolmux.CallFunc {
//		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
//			slog.Info("call", "tool", call.Tool.Name, "caller", call.Caller.Name)
//			return next(ctx, call)
//		}
//	}
//
// A call is made for a [Caller], who sees and may call only some tools. [WithCaller]
// sets the caller from Go, and [Auth] finds the caller of an HTTP request:
//
//	ctx = toolmux.WithCaller(ctx, toolmux.Caller{Name: "ann", Tools: []string{"add", "files/read*"}})
//
// Each caller gets its own process or session of each MCP server. A config's [Rule] list
// allows, denies or asks about calls, and [Options.OnEvent] reports them.
//
// # Asking a person
//
// A tool or a middleware can put a question to the person behind a call with [Ask]:
//
//	answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Pay 30 euros?"})
//	if err != nil {
//		return nil, err
//	}
//	if answer.Action != toolmux.Accept {
//		return nil, errors.New("not approved")
//	}
//
// An MCP client gets the question as an elicitation. For a call from Go, [Options.WaitFor]
// answers it. With no WaitFor the call pauses, and its result has a [Pending]:
//
//	if pending := result.Pending(); pending != nil {
//		fmt.Println(pending.Request.Message)
//		result, err = tk.Resume(ctx, pending, toolmux.Answer{Action: toolmux.Accept})
//	}
//
// Resume runs the call again from the top, and this time Ask returns the answer. Tools
// that it had called already are not run again, but its own code is, so ask before you act.
//
// # Serving
//
// [Toolkit.Serve] serves the toolkit at /mcp, to clients of every revision of MCP from
// 2025-03-26 to 2026-07-28:
//
//	server, err := tk.Serve(ctx, "127.0.0.1:8080", toolmux.ServeOptions{})
//	...
//	return server.Wait()
//
// [Toolkit.ServeStdio] serves one client on standard input and output, and
// [Toolkit.MCPServer] gives a server for any transport of the official SDK.
// [Toolkit.Handler] gives the routes of Serve, for a server of your own.
//
// Without [Auth], Serve takes only a loopback address and Handler returns an error.
// Behind a service's own checks, name the user with [WithCaller] and pass [NoAuth]:
//
//	handler, err := tk.Handler(toolmux.ServeOptions{
//		Auth:         toolmux.NoAuth,
//		AllowedHosts: []string{"api.example.com"},
//	})
//	...
//	mux.Handle("/mcp", requireUser(handler))
//
// # Models
//
// A [Client] runs a model over a toolkit, until the model answers:
//
//	model, err := toolmux.NewModel(toolmux.LLMConfig{Style: "anthropic", Model: name})
//	...
//	client := &toolmux.Client{Toolkit: tk, Model: model}
//	run, err := client.Run(ctx, toolmux.Input{Prompt: "What is 2 + 3?"})
//	...
//	fmt.Println(run.Text)
//
// [A2AConfig] serves that loop as an agent. For a loop of your own, [ToOpenAI],
// [ToAnthropic] and [ToGemini] give the tools in each provider's form.
//
// Two packages are opt-in, for their size: a2acompat adds A2A 0.3, and otel adds tracing.
//
// # Lifetimes
//
// The context of [New] or [LoadMCP] bounds only the load. The servers run until Close, which
// stops them and every process that they started. They also stop if your program dies.
// The package has no global state, and logs only to the logger that it is given.
package toolmux
