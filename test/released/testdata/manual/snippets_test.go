// Package manual holds the Go snippets of the first release's manual, which must keep building.
package manual

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"time"

	"github.com/toolmux/toolmux"
)

// README.md
func _() {
	ctx := context.Background()
	add := toolmux.NativeTool("add", "Add two numbers.",
		func(_ context.Context, in struct{ A, B int }) (int, error) { return in.A + in.B, nil })
	config := &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{ // or toolmux.ReadConfig("mcp.json")
		"memory": {Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-memory"}},
	}}
	tk, err := toolmux.New(ctx, toolmux.Options{Config: config, Tools: []toolmux.Tool{add}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	server, err := tk.Serve(ctx, "127.0.0.1:8080", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		log.Fatal(err)
	}
	log.Println("serving", len(tk.Tools()), "tools at", server.URL()+"/mcp", tk.MCPStatus())
	log.Println(server.Wait())
}

// docs/agents.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	server, err := tk.Serve(ctx, "127.0.0.1:8080", toolmux.ServeOptions{
		MCP: &toolmux.MCPServeConfig{},
		A2A: &toolmux.A2AConfig{
			Name:   "helper",
			Client: &toolmux.Client{System: "Be brief."}, // its Model defaults to the config's llm
			OnTask: func(e toolmux.TaskEvent) { log.Println(e.Owner, e.ID, e.State, e.Err) },
		},
	})
	if err != nil {
		return err
	}
	return server.Wait()
}

// docs/agents.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	agents, err := toolmux.AgentTools(ctx, map[string]toolmux.AgentConfig{"planner": {Card: "https://example.com"}})
	if err != nil {
		return err
	}
	defer agents.Close()
	for name, status := range agents.Status() { // tk.AgentStatus() for those of a config
		fmt.Println(name, status.State, status.Err)
	}
	return nil
}

// docs/builtins.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	tools, err := toolmux.Builtins(toolmux.BuiltinOptions{
		Root:  "./project",
		Tools: map[string]bool{"read": true, "grep": true, "glob": true},
	})
	if err != nil {
		return err
	}
	return tk.Register(tools...)
}

// docs/client.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	model, err := toolmux.NewModel(toolmux.LLMConfig{BaseURL: "http://127.0.0.1:11434/v1", Model: "qwen3"})
	if err != nil {
		return err
	}
	client := &toolmux.Client{Toolkit: tk, Model: model, System: "Be brief."}
	result, err := client.Run(ctx, toolmux.Input{Prompt: "Which files changed today?"})
	if err != nil {
		return err
	}
	fmt.Println(result.Text, result.Stop, result.Usage)
	return nil
}

// docs/client.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	client := &toolmux.Client{Toolkit: tk}
	for event, err := range client.Stream(ctx, toolmux.Input{Prompt: "Tidy the logs."}) {
		if err != nil {
			return err
		}
		switch event.Kind {
		case toolmux.EventText:
			fmt.Print(event.Text)
		case toolmux.EventCall:
			fmt.Printf("\n%s %s\n", event.Call.Name, event.Call.Args)
		case toolmux.EventDone:
			fmt.Println("\n", event.Run.Stop)
		}
	}
	return nil
}

// docs/client.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	client := &toolmux.Client{Toolkit: tk}
	result, err := client.Run(ctx, toolmux.Input{Prompt: "Deploy the site."})
	for err == nil && result.Stop == toolmux.StopPending {
		conv := result.Conversation // json.Marshal it to wait elsewhere
		fmt.Println(conv.Pending().Request.Message)
		result, err = client.Run(ctx, toolmux.Input{Conversation: conv, Answer: &toolmux.Answer{Action: toolmux.Decline}})
	}
	return err
}

// docs/client.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	client := &toolmux.Client{Toolkit: tk, Store: toolmux.MemoryTaskStore(nil)}
	if _, err := client.Run(ctx, toolmux.Input{ConversationID: "ticket-7", Prompt: "Find the fault."}); err != nil {
		return err
	}
	_, err := client.Run(ctx, toolmux.Input{ConversationID: "ticket-7", Prompt: "Now fix it."})
	return err
}

// docs/config.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	config, err := toolmux.ReadConfig(".vscode/mcp.json", "team.json")
	if err != nil {
		return err
	}
	return tk.Reload(ctx, config) // or toolmux.New(ctx, toolmux.Options{Config: config})
}

// docs/export.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	body, err := json.Marshal(map[string]any{"tools": toolmux.ToAnthropic(tk.Tools())})
	if err != nil {
		return err
	}
	fmt.Println(string(body))
	return nil
}

// docs/http.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	tool, err := toolmux.HTTPTool("add_note", toolmux.HTTPConfig{
		Method:  "POST",
		URL:     "https://example.com/users/{id}/notes",
		Headers: map[string]string{"Authorization": "Bearer ${API_TOKEN}"},
		Query:   []string{"notify"},
	})
	if err != nil {
		return err
	}
	return tk.Register(tool)
}

// docs/http.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	tools, err := toolmux.OpenAPITools(ctx, "pets", toolmux.OpenAPIConfig{Spec: "pets.yaml"})
	if err != nil {
		return err
	}
	return tk.Register(tools...)
}

// docs/operating.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	handler, err := tk.Handler(toolmux.ServeOptions{
		MCP: &toolmux.MCPServeConfig{},
		Auth: func(r *http.Request) (toolmux.Caller, error) {
			if r.TLS == nil || len(r.TLS.VerifiedChains) == 0 {
				return toolmux.Caller{}, errors.New("no client certificate")
			}
			return toolmux.Caller{Name: r.TLS.VerifiedChains[0][0].Subject.CommonName, Tools: []string{"files/*"}}, nil
		},
	})
	if err != nil {
		return err
	}
	http.Handle("/mcp", handler)
	return nil
}

// docs/replicas.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	db, err := sql.Open("pgx", os.Getenv("DATABASE_URL")) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		return err
	}
	defer db.Close()
	store, err := toolmux.SQLTaskStore(ctx, db, nil)
	if err != nil {
		return err
	}
	server, err := tk.Serve(ctx, "10.0.0.1:8080", toolmux.ServeOptions{
		MCP:    &toolmux.MCPServeConfig{StateKey: os.Getenv("STATE_KEY")},
		A2A:    &toolmux.A2AConfig{TaskStore: store},
		Ledger: store, // needed only where there is no A2A
	})
	if err != nil {
		return err
	}
	return server.Wait()
}

// docs/search.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	search := tk.SearchTools()[0]
	result, err := search.Execute(ctx, json.RawMessage(`{"query": "open a pull request"}`))
	if err != nil {
		return err
	}
	fmt.Println(result.Text())
	return nil
}

// docs/servers.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	source, err := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{
		"files":  {Command: "npx", Args: []string{"-y", "@modelcontextprotocol/server-filesystem", "."}},
		"search": {URL: "https://example.com/mcp", Tools: map[string]bool{"delete_*": false}},
	}, nil)
	if err != nil {
		return err // ctx ended, or the lock file is damaged
	}
	defer source.Close()
	for name, status := range source.Status() {
		fmt.Println(name, status.State, status.Err)
	}
	return nil
}

// docs/servers.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	config, err := toolmux.ReadConfig("mcp.json")
	if err != nil {
		return err
	}
	lock, changes, _, err := toolmux.RecordLock(ctx, config.MCPServers, &toolmux.LoadOptions{LockFile: "toolmux.lock"})
	if err != nil {
		return err
	}
	for _, change := range changes {
		fmt.Printf("%s/%s was\n%s\nand is\n%s\n", change.Server, change.Tool, change.Old, change.New)
	}
	return lock.Write("toolmux.lock")
}

// docs/serving.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	server, err := tk.Serve(ctx, "127.0.0.1:8080", toolmux.ServeOptions{
		MCP: &toolmux.MCPServeConfig{Name: "shop", Tools: []string{"order", "files_read_file"}},
	})
	if err != nil {
		return err
	}
	fmt.Println(server.URL() + "/mcp")
	return server.Wait()
}

// docs/serving.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	handler, err := tk.Handler(toolmux.ServeOptions{
		MCP:          &toolmux.MCPServeConfig{},
		AllowedHosts: []string{"api.example.com"},
		Auth: func(r *http.Request) (toolmux.Caller, error) {
			return toolmux.Caller{Name: r.Header.Get("X-Verified-User")}, nil // set by the proxy in front
		},
	})
	if err != nil {
		return err
	}
	http.Handle("/mcp", handler)
	return nil
}

// docs/skills.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	skills, err := toolmux.LoadSkills(toolmux.SkillOptions{
		Dirs:   []string{"./skills"},
		Filter: map[string]bool{"deploy": false}, // any true makes it an allow-list
	})
	if err != nil {
		return err
	}
	for _, problem := range skills.Problems() {
		fmt.Println(problem)
	}
	withSkills, err := toolmux.New(ctx, toolmux.Options{Skills: skills})
	if err != nil {
		return err
	}
	defer withSkills.Close()
	return nil
}

// docs/tools.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	type order struct {
		Item  string     `json:"item" jsonschema:"what to order"`
		Count int        `json:"count,omitempty"`
		By    *time.Time `json:"by"`
	}
	type receipt struct {
		ID int64 `json:"id"`
	}
	return tk.Register(toolmux.NativeTool("order", "Place an order.", func(ctx context.Context, o order) (receipt, error) {
		return receipt{ID: 1}, nil
	}))
	return nil
}

// docs/tools.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	tool, err := toolmux.RawTool(toolmux.ToolInfo{
		Name:        "light",
		InputSchema: json.RawMessage(`{"properties":{"state":{"enum":["on","off"]}},"required":["state"]}`),
		Annotations: json.RawMessage(`{"idempotentHint":true}`),
	}, func(ctx context.Context, args json.RawMessage) (*toolmux.Result, error) {
		return toolmux.TextResult("done"), nil
	})
	if err != nil {
		return err
	}
	return tk.Register(tool)
}

// docs/tools.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	result, err := tk.Execute(ctx, "order", json.RawMessage(`{"item":"tea"}`))
	if err != nil {
		return err // ErrToolNotFound, ErrClosed, or the context's error
	}
	fmt.Println(result.IsError(), result.Text())
	return nil
}

// docs/tools.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	timed := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			start := time.Now()
			defer func() {
				slog.Info("call", "tool", call.Tool.Name, "caller", call.Caller.Name, "took", time.Since(start))
			}()
			return next(ctx, call)
		}
	}
	tk, err := toolmux.New(ctx, toolmux.Options{Middleware: []toolmux.Middleware{timed}})
	if err != nil {
		return err
	}
	defer tk.Close()
	return nil
}

// docs/tools.md
func _(ctx context.Context, tk *toolmux.Toolkit) error {
	answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Delete 3 files?"})
	if err != nil {
		return err
	}
	if answer.Action != toolmux.Accept {
		return errors.New("not approved")
	}
	return nil
}
