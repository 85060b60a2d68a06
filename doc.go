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
// # Tools
//
// [NativeTool] makes a tool of a typed function. [ReadConfig] reads the MCP config
// of any common client, and the sections for the other sources. [New] loads them
// all into a [Toolkit]:
//
//	config, err := toolmux.ReadConfig("mcp.json")
//	...
//	tk, err := toolmux.New(ctx, toolmux.Options{
//		Config: config,
//		Tools:  []toolmux.Tool{toolmux.NativeTool("add", "Add two numbers.", add)},
//	})
//	...
//	defer tk.Close()
//	result, err := tk.Execute(ctx, "add", json.RawMessage(`{"a":2,"b":3}`))
//
// Each source also works alone: [LoadMCP], [LoadSkills], [HTTPTool], [OpenAPITools],
// [Builtins] and [AgentTools].
//
// A tool that fails gives a [Result] that a model can read, not a Go error. Arguments,
// schemas and an MCP server's results stay raw JSON, so they arrive as they were sent.
//
// # The call path
//
// Every call, by any route, is checked against its [Caller] and goes through the
// same [Middleware]. A tool or a middleware can read the call with [CallFrom], report
// with [ReportProgress], and put a question to the person behind it with [Ask].
//
// # Serving
//
// [Toolkit.Serve] listens, and [Toolkit.Handler] mounts the same routes in a server of
// your own. MCP is at /mcp, for clients of every revision from 2025-03-26 to 2026-07-28.
// [Toolkit.ServeStdio] serves one client on standard input and output, and
// [Toolkit.MCPServer] gives a server for any transport of the official SDK.
//
// Without [Auth], Serve takes only a loopback address and Handler returns an error.
// Behind a service's own checks, name the user with [WithCaller] and pass [NoAuth]:
//
//	handler, err := tk.Handler(toolmux.ServeOptions{
//		MCP:          &toolmux.MCPServeConfig{},
//		Auth:         toolmux.NoAuth,
//		AllowedHosts: []string{"api.example.com"},
//	})
//	...
//	mux.Handle("/mcp", requireUser(handler))
//
// # Models
//
// [Client] runs a model over a toolkit. For a loop of your own, [ToOpenAI],
// [ToAnthropic] and [ToGemini] export the definitions.
//
// # Lifetimes
//
// The context of [New] or [LoadMCP] bounds the load, not the servers. Close stops
// them, with all the processes that they started; so does the death of your program.
// The package has no global state, and logs only to the logger that it is given.
package toolmux
