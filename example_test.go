package toolmux_test

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"time"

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
	for _, refresh := range []bool{false, false, true} { // only the second load does not wait for the server
		source, err := toolmux.LoadMCP(context.Background(), servers, &toolmux.LoadOptions{CacheDir: dir, RefreshCache: refresh})
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(source.Tools()[0].Info().Name)
		source.Close()
	}
	// Output:
	// demo_echo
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

func ExampleOverride() {
	type query struct {
		Table string `json:"table"`
	}
	drop := toolmux.NativeTool("drop", "Drop a table.", func(_ context.Context, q query) (string, error) { return "dropped " + q.Table, nil }, toolmux.Destructive())
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{drop}, Config: &toolmux.Config{Overrides: map[string]toolmux.Override{
		"drop": {Annotations: json.RawMessage(`{"openWorldHint": false}`), Arguments: map[string]toolmux.ArgumentOverride{"table": {Default: "scratch"}}},
	}}})
	defer tk.Close()
	hints := tk.Tools()[0].Info().Hints()
	fmt.Println(hints == toolmux.Hints{Destructive: true})
	fmt.Println(tk.Execute(ctx, "drop", nil))
	// Output:
	// true
	// dropped scratch <nil>
}

func ExampleWebhook() {
	approver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"action": "accept", "by": "on-call"}`)
	}))
	defer approver.Close()
	webhook := &toolmux.Webhook{URL: approver.URL, Headers: map[string]string{"X-Team": "ops"}, Timeout: time.Minute}
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{
		Tools:  []toolmux.Tool{toolmux.NativeTool("deploy", "Deploy.", func(context.Context, struct{}) (string, error) { return "live", nil })},
		Config: &toolmux.Config{Rules: []toolmux.Rule{{Action: toolmux.RuleAsk, Webhook: webhook}}},
		OnEvent: func(_ context.Context, e toolmux.Event) {
			if e.Method == "answer" {
				fmt.Println("approved by", e.By)
			}
		},
	})
	defer tk.Close()
	fmt.Println(tk.Execute(ctx, "deploy", nil))
	// Output:
	// approved by on-call
	// live <nil>
}

func ExampleOutcome() {
	onEvent := func(_ context.Context, e toolmux.Event) {
		switch what := cmp.Or(e.Call.Tool.Name, e.Target); e.Outcome {
		case toolmux.OutcomeOK, toolmux.OutcomePending, toolmux.OutcomeCanceled:
			slog.Debug(what, "began", e.Time, "took", e.Duration)
		case toolmux.OutcomeDenied, toolmux.OutcomeError:
			fmt.Println(e.Method, what, e.Outcome)
		}
	}
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{OnEvent: onEvent})
	defer tk.Close()
	_, _ = tk.ReadResource(ctx, "docs://missing")
	// Output: resources/read docs://missing error
}

// A host can watch who is connected, how a call has come, and the tool's own part of it.
func ExampleOriginFrom() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{
		Tools: []toolmux.Tool{toolmux.NativeTool("ping", "", func(context.Context, struct{}) (string, error) { return "pong", nil })},
		WrapTool: func(next toolmux.CallFunc) toolmux.CallFunc {
			return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
				origin := toolmux.OriginFrom(ctx)
				fmt.Println(call.Tool.Name, "by MCP", origin.MCPVersion, "as", origin.Header.Get("Content-Type"))
				return next(ctx, call)
			}
		},
	})
	defer tk.Close()
	server, _ := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{})
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp"}
	session, _ := mcp.NewClient(&mcp.Implementation{Name: "editor"}, nil).Connect(ctx, transport, nil)
	defer session.Close()
	_, _ = session.CallTool(ctx, &mcp.CallToolParams{Name: "ping"})
	for _, client := range tk.Clients() {
		fmt.Println(client.Name, client.ProtocolVersion, client.Session, time.Since(client.Since) < time.Hour)
	}
	// Output:
	// ping by MCP 2026-07-28 as application/json
	// editor 2026-07-28 false true
}

func ExampleOptions_wrapRun() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{WrapRun: func(ctx context.Context, model toolmux.Model, run func(context.Context, toolmux.Model) error) error {
		return run(ctx, toolmux.ModelFunc(func(ctx context.Context, request *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
			reply, err := model.Generate(ctx, request)
			if err == nil && !request.Summary {
				fmt.Println("a turn wrote", reply.Usage.CacheWriteTokens, "tokens to the cache")
			}
			return reply, err
		}))
	}})
	defer tk.Close()
	model := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "Hello."}, Usage: toolmux.Usage{InputTokens: 900, CacheWriteTokens: 800}}, nil
	})
	_, _ = (&toolmux.Client{Toolkit: tk, Model: model}).Run(ctx, toolmux.Input{Prompt: "Hi.", ToolChoice: toolmux.ToolChoiceNone})
	// Output: a turn wrote 800 tokens to the cache
}

func ExampleConversationLister() {
	ctx, store := context.Background(), toolmux.MemoryTaskStore(nil)
	_ = store.SaveConversation(ctx, "ann", "chat", []byte(`{}`), 0)
	if lister, ok := store.(toolmux.ConversationLister); ok {
		list, _ := lister.ListConversations(ctx, "ann")
		for _, info := range list {
			fmt.Println(info.ID, "is stale:", time.Since(info.Updated) > 24*time.Hour)
		}
	}
	// Output: chat is stale: false
}

func ExampleTokenStore() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "tokens")
	defer os.RemoveAll(dir)
	opened, err := toolmux.OpenTokenStore(ctx, toolmux.TokenConfig{Store: "file:" + dir})
	if err != nil {
		log.Fatal(err)
	}
	defer opened.Close()
	_ = opened.UpdateToken(ctx, "ann", "5e", func([]byte) ([]byte, error) { return []byte("an entry"), nil })

	entry, _ := toolmux.FileTokenStore(dir).LoadToken(ctx, "ann", "5e") // as another process would
	fmt.Println(string(entry))
	// Output: an entry
}

// Replicas share each caller's sign-ins, and the record of which answers have been used.
func ExampleSQLTokenStore() {
	ctx := context.Background()
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import github.com/jackc/pgx/v5/stdlib
	if err != nil {
		log.Fatal(err)
	}
	tokens, err := toolmux.SQLTokenStore(ctx, db, os.Getenv("TOKEN_KEY"))
	if err != nil {
		log.Fatal(err)
	}
	ledger, err := toolmux.SQLTaskStore(ctx, db, nil)
	if err != nil {
		log.Fatal(err)
	}
	const issuer = "https://login.example.com"
	tk, err := toolmux.New(ctx, toolmux.Options{Ledger: ledger, Load: toolmux.LoadOptions{Tokens: tokens}, Config: &toolmux.Config{
		Auth: &toolmux.AuthConfig{OIDC: &toolmux.OIDCConfig{
			Issuer: issuer, Audience: "gateway", Tools: []string{"*"}, RequestScopes: []string{"api://gateway/mcp"},
			ClientID: "gateway", ClientSecret: os.Getenv("CLIENT_SECRET"),
		}},
		MCPServers: map[string]toolmux.ServerConfig{
			"drive": {URL: "https://drive.example.com/mcp", OAuth: &toolmux.OAuthConfig{
				PerCaller: true, ClientID: "gateway", AuthorizationURL: issuer + "/authorize", TokenURL: issuer + "/token",
			}},
			"crm": {URL: "https://crm.example.com/mcp", HTTPClient: &http.Client{Transport: http.DefaultTransport}, OAuth: &toolmux.OAuthConfig{Exchange: true, ClientID: "gateway", Issuer: issuer}},
		},
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
}

func ExampleLogout() {
	site := startLoginSite() // an MCP server on loopback that wants a token
	defer site.close()
	ctx, server := context.Background(), toolmux.ServerConfig{URL: site.url + "/mcp"}
	tokens := toolmux.MemoryTokenStore()
	_, _ = toolmux.Login(ctx, "docs", server, &toolmux.LoadOptions{Tokens: tokens, WaitFor: loginBrowser})
	opts := &toolmux.LoadOptions{Tokens: tokens}
	if err := toolmux.Logout(ctx, "docs", server, opts); err != nil {
		log.Fatal(err)
	}

	source, _ := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{"docs": server}, opts)
	defer source.Close()
	err := source.Status()["docs"].Err
	fmt.Println(errors.Is(err, toolmux.ErrSignInNeeded), errors.Is(err, toolmux.ErrTokenRefused))
	// Output: true false
}

func ExampleInstance() {
	ctx := context.Background()
	demo := toolmux.ServerConfig{
		Command: mcptest.Command(), Args: mcptest.Options{Only: []string{"echo"}}.Args(),
		Instance: "caller", MaxInstances: 8, MaxCallTime: time.Hour, Tools: map[string]bool{"ehco": false},
	}
	tk, _ := toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"demo": demo}, Skills: []string{"no-such-folder"}}})
	defer tk.Close()
	_, _ = tk.Execute(toolmux.WithCaller(ctx, toolmux.Caller{Name: "ann", Tools: []string{"*"}}), "demo_echo", nil)

	for _, in := range tk.Instances() {
		fmt.Printf("%s for %q is %s%s\n", in.Server, in.Caller, in.Status.State, in.Stderr)
	}
	fmt.Println(tk.MCPStatus()["demo"].Unmatched, tk.SourceStatus()["skills"].State)
	templates, _ := tk.ResourceTemplates(ctx)
	fmt.Println(templates[0].URITemplate)
	// Output:
	// demo for "" is connected
	// demo for "ann" is connected
	// [ehco] failed
	// test://items/{id}
}

func ExampleToolkit_ServeStdioEndpoint() {
	ctx := context.Background()
	config, err := toolmux.ReadConfig("mcp.json")
	if err != nil {
		log.Fatal(err)
	}
	config.Audit = &toolmux.AuditConfig{File: "audit.jsonl", Results: true, MaxBytes: 1024}
	config.Limits = &toolmux.LimitsConfig{Bytes: 64 << 20}
	config.MCPServer = &toolmux.MCPServeConfig{MaxNameLength: 48, Endpoints: map[string]toolmux.EndpointConfig{
		"dev": {Tools: []string{"github/*", "files/*"}, Search: true, AlwaysShow: []string{"files_read_file"}},
	}}
	load := toolmux.LoadOptions{Background: true, AwaitClient: true, LoadWait: 10 * time.Second, CallerDir: "callers"}
	tk, err := toolmux.New(ctx, toolmux.Options{Config: config, Load: load})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	log.Print(tk.ServeStdioEndpoint(ctx, "dev"))
}

func ExampleOpenAPIConfig() {
	const document = `{"swagger": "2.0", "host": "pets.example.com", "paths": {"/pets": {
		"get": {"operationId": "list"}, "post": {"operationId": "add", "tags": ["admin"]}, "delete": {"operationId": "clear"}}},
		"securityDefinitions": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}}}`
	tools, err := toolmux.OpenAPITools(context.Background(), "pets", toolmux.OpenAPIConfig{
		Data: []byte(document), Security: map[string]string{"key": "made-up"},
		Servers:     map[string]string{"https://pets.example.com": "https://pets.staging.example.com"},
		ExcludeTags: []string{"admin"}, ExcludeOperations: []string{"DELETE /*"}, SkipValidation: true, MaxSchemaBytes: 4096,
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, tool := range tools {
		fmt.Println(tool.Info().Name)
	}
	// Output: pets_list
}

// A config, and each of its sections, can be part of a program's own JSON. It is read as in a file.
func ExampleConfig_UnmarshalJSON() {
	var settings struct {
		Gateway toolmux.Config
		Search  toolmux.ServerConfig
	}
	err := json.Unmarshal([]byte(`{
		"gateway": {"http": {"status": {"url": "https://example.com/status", "timeout": 2000}}},
		"search": {"url": "https://example.com/mcp", "timeout": 1500}}`), &settings)
	fmt.Println(settings.Gateway.HTTP["status"].Timeout, settings.Search.Timeout, err)
	// Output: 2s 1.5s <nil>
}
