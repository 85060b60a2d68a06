package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// appServer has a tool with an unlisted page, for clients that show pages, and a tool for that page alone.
func appServer(name string) toolmux.ServerConfig {
	server := mcp.NewServer(&mcp.Implementation{Name: name}, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Resources: &mcp.ResourceCapabilities{}}})
	add := func(tool string, ui map[string]any) {
		server.AddTool(&mcp.Tool{Name: tool, Description: "Weather.", InputSchema: json.RawMessage(`{"type":"object"}`), Meta: mcp.Meta{"ui": ui}},
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name + " " + tool}}}, nil
			})
	}
	add("show", map[string]any{"resourceUri": "ui://weather/page.html"})
	add("poll", map[string]any{"visibility": []string{"app"}})
	add("only_"+name, map[string]any{"visibility": []string{"app"}})
	add("think_"+name, map[string]any{"visibility": []string{"model"}})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if read, ok := req.(*mcp.ReadResourceRequest); ok {
				return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: read.Params.URI, Text: name + "'s page"}}}, nil
			}
			if list, ok := req.(*mcp.ListToolsRequest); ok && list.ClientCapabilities().Extensions["io.modelcontextprotocol/ui"] == nil {
				return &mcp.ListToolsResult{Tools: []*mcp.Tool{}}, nil
			}
			return next(ctx, method, req)
		}
	})
	return toolmux.ServerConfig{Server: server}
}

func appHost() *mcp.ClientOptions {
	opts := plainClient()
	opts.Capabilities.AddExtension("io.modelcontextprotocol/ui", map[string]any{"mimeTypes": []string{"text/html;profile=mcp-app"}})
	return opts
}

func TestApps(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, kittest.Servers{"a": appServer("a"), "b c": appServer("b")}, toolmux.LoadOptions{})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	search := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}}).URL()
	const forModels = "[a_show a_think_a b_c_show b_c_think_b]"
	check.Same(t, kittest.Names(tk.Tools()), forModels)
	check.Holds(t, kittest.Call(t.Context(), tk, "a_poll", `{}`), "unknown tool")
	for _, era := range bothEras {
		plain, host := dialMCP(t, url, era, "ann", plainClient()), dialMCP(t, url, era, "ann", appHost())
		check.Holds(t, host.InitializeResult().Capabilities.Extensions, "io.modelcontextprotocol/ui")
		check.Same(t, listMCP(t, plain), forModels)
		check.Holds(t, callMCP(t.Context(), plain, "a_poll", nil), "unknown tool")
		check.Holds(t, listMCP(t, host), "a_poll", "b_c_poll")
		check.Same(t, callMCP(t.Context(), host, "b_c_poll", nil), "b poll")
		check.Same(t, callMCP(t.Context(), host, "only_b", nil), "b only_b")
		check.Holds(t, callMCP(t.Context(), host, "think_a", nil), "unknown tool")
		check.Holds(t, callMCP(t.Context(), host, "poll", nil), "a_poll, b_c_poll")
		check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "bob a/*", appHost()), "only_b", nil), "unknown tool")

		pages := map[string]string{}
		for _, tool := range check.Must(host.ListTools(t.Context(), nil))(t).Tools {
			pages[tool.Name], _ = tool.Meta["ui"].(map[string]any)["resourceUri"].(string)
		}
		check.Same(t, pages["a_show"]+" "+pages["b_c_show"], "ui://weather/page.html ui://toolmux/b+c/weather/page.html")
		check.Holds(t, readMCP(t, host, pages["b_c_show"]), "b's page")
		check.Same(t, callMCP(t.Context(), host, "poll", nil), "b poll")
		check.Holds(t, readMCP(t, host, pages["a_show"]), "a's page")
		check.Holds(t, callMCP(t.Context(), host, "poll", nil), "could be any of")

		searcher := dialMCP(t, search, era, "", appHost())
		if found := callMCP(t.Context(), searcher, "search_tools", map[string]any{"query": "weather poll"}); strings.Contains(found, "_poll") || !strings.Contains(found, "a_show") {
			t.Errorf("a search found %s", found)
		}
		check.Holds(t, callMCP(t.Context(), searcher, "call_tool", map[string]any{"name": "a_poll"}), "unknown tool")
		check.Same(t, callMCP(t.Context(), searcher, "only_a", nil), "a only_a")
	}
}

// A taskClient speaks tasks, for which the SDK has no client.
type taskClient struct {
	t                 *testing.T
	url, era, headers string
	session           string
}

func newTaskClient(t *testing.T, url, era, user string) *taskClient {
	c := &taskClient{t: t, url: url, era: era, headers: "User: " + user}
	if era == mcptest.Old {
		reply, header := c.post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}}`)
		check.Holds(t, reply, `"tasks":{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}`)
		c.session = header.Get("Mcp-Session-Id")
	}
	return c
}

func (c *taskClient) post(body string, headers ...string) (string, http.Header) {
	if c.session != "" {
		headers = append(headers, "Mcp-Session-Id: "+c.session)
	}
	headers = append(headers, c.headers, "Content-Type: application/json", "Accept: application/json, text/event-stream", "Mcp-Protocol-Version: "+c.era)
	return sendHTTP(c.t, http.MethodPost, c.url+"/mcp", strings.NewReader(body), headers...)
}

// send sends a request about a tool or a task. more is further params.
func (c *taskClient) send(method, name, more string) string {
	params := fmt.Sprintf(`%q:%q%s`, map[bool]string{true: "name", false: "taskId"}[method == "tools/call"], name, more)
	if c.era == mcptest.New {
		params += `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
			`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}`
	}
	reply, _ := c.post(fmt.Sprintf(`{"jsonrpc":"2.0","id":"%s","method":%[1]q,"params":{%s}}`, method, params), "Mcp-Method: "+method, "Mcp-Name: "+name)
	return reply
}

func (c *taskClient) start(tool, args string) (id string) {
	if c.era == mcptest.Old {
		args += `,"task":{"ttl":1000}`
	}
	reply := c.send("tools/call", tool, `,"arguments":`+args)
	m := regexp.MustCompile(`"taskId":"(\w+)"`).FindStringSubmatch(reply)
	if m == nil {
		c.t.Fatalf("no task came: %s", reply)
	}
	return m[1]
}

func (c *taskClient) await(id, want string) (status string) {
	check.Eventually(c.t, func() bool {
		status = c.send("tasks/get", id, "")
		return strings.Contains(status, want)
	})
	return status
}

// A job is a long tool that a test steers.
type job struct{ release, cancelled chan struct{} }

func (j job) tool() toolmux.Tool {
	return toolmux.NativeTool("job", "Takes long.", func(ctx context.Context, in struct {
		Ask bool `json:"ask,omitempty"`
	}) (string, error) {
		if in.Ask {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestQuestion, Message: "Which?"})
			return string(answer.Content), err
		}
		toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "half way"})
		select {
		case <-j.release:
		case <-ctx.Done():
			j.cancelled <- struct{}{}
		}
		return "done", nil
	}, toolmux.AsTask())
}

// eachTaskRoute serves a job by itself, and from behind a second gateway that is a server of either era.
func eachTaskRoute(t *testing.T, test func(t *testing.T, tk *toolmux.Toolkit, j job)) {
	t.Parallel()
	for _, behind := range []string{"", mcptest.Old, mcptest.New} {
		t.Run("behind "+behind, func(t *testing.T) {
			t.Parallel()
			j := job{make(chan struct{}, 1), make(chan struct{}, 1)}
			tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool(), echoTool}})
			if behind != "" {
				server := toolmux.ServerConfig{URL: serveToolkit(t, tk, toolmux.ServeOptions{}).URL() + "/mcp", ProtocolVersion: behind, Prefix: new("")}
				tk = kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{})
			}
			test(t, tk, j)
		})
	}
}

func TestTasks(t *testing.T) {
	for _, era := range bothEras {
		t.Run(era, func(t *testing.T) {
			eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, j job) {
				url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
				ann, bob := newTaskClient(t, url, era, "ann"), newTaskClient(t, url, era, "bob")
				check.Holds(t, ann.send("tools/call", "echo", `,"arguments":{"text":"at once"}`), "at once")
				id := ann.start("job", `{}`)
				ann.await(id, `"statusMessage":"half way"`)
				for _, method := range []string{"tasks/get", "tasks/cancel"} {
					check.Holds(t, bob.send(method, id, ""), "-32602", "unknown task")
				}
				j.release <- struct{}{}
				if status := ann.await(id, `"status":"completed"`); era == mcptest.New {
					check.Holds(t, status, `"text":"done"`)
				} else {
					check.Holds(t, ann.send("tasks/result", id, ""), `"text":"done"`, `related-task":{"taskId":"`+id)
					check.Holds(t, ann.send("tasks/list", "", ""), id)
					check.Holds(t, bob.send("tasks/list", "", ""), `"tasks":[]`)
					check.Holds(t, ann.send("tasks/cancel", id, ""), "has ended")
				}

				id = ann.start("job", `{}`)
				ann.await(id, "half way")
				ann.send("tasks/cancel", id, "")
				check.Receive(t, j.cancelled)
				check.Holds(t, ann.send("tasks/get", id, ""), `"status":"cancelled"`)
			})
		})
	}
}

func TestATaskAsks(t *testing.T) {
	eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, _ job) {
		url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
		c := newTaskClient(t, url, mcptest.New, "")
		id := c.start("job", `{"ask":true}`)
		key := regexp.MustCompile(`"inputRequests":\{("[^"]+")`).FindStringSubmatch(c.await(id, "Which?"))[1]
		c.send("tasks/update", id, `,"inputResponses":{"other":{"action":"decline"},`+key+`:{"action":"accept","content":{"answer":"red"}}}`)
		check.Holds(t, c.await(id, `"status":"completed"`), "red")

		for _, era := range bothEras { // a client without tasks gets an ordinary call
			check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "", answering("ann")), "job", map[string]any{"ask": true}), "ann:", "Which?")
		}
	})
}

// waitingServer asks a question in the old way, and reports when its call is cancelled.
func waitingServer(cancelled chan<- struct{}) toolmux.ServerConfig {
	server := mcp.NewServer(&mcp.Implementation{Name: "waits"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "job"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		_, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Which?", RequestedSchema: json.RawMessage(`{"type":"object","properties":{}}`)})
		cancelled <- struct{}{}
		return nil, nil, err
	})
	return toolmux.ServerConfig{Server: server, ProtocolVersion: mcptest.Old, Prefix: new("")}
}

func TestCancellingATaskAtItsQuestionFreesTheServer(t *testing.T) {
	t.Parallel()
	for _, behind := range []string{"", mcptest.Old, mcptest.New} {
		cancelled := make(chan struct{}, 1)
		tk := kittest.Load(t, kittest.Servers{"s": waitingServer(cancelled)}, toolmux.LoadOptions{})
		if behind != "" { // a second gateway is a server that makes a task of the call
			job := toolmux.NativeTool("job", "Asks.", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
				return tk.Execute(ctx, "job", nil)
			}, toolmux.AsTask())
			url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{job}}), toolmux.ServeOptions{}).URL()
			cancelAtQuestion(t, kittest.Load(t, kittest.Servers{"s": {URL: url + "/mcp", ProtocolVersion: behind, Prefix: new("")}}, toolmux.LoadOptions{}))
		} else {
			cancelAtQuestion(t, tk)
		}
		check.Receive(t, cancelled)
	}
}

func cancelAtQuestion(t *testing.T, tk *toolmux.Toolkit) {
	c := newTaskClient(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.Old, "")
	id := c.start("job", `{}`)
	c.await(id, `"status":"input_required"`)
	check.Holds(t, c.send("tasks/cancel", id, ""), `"status":"cancelled"`)
}

func TestReplicasOfferNoTasks(t *testing.T) {
	j := job{release: make(chan struct{})}
	close(j.release)
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Stateless: true}}).URL()
	check.Holds(t, newTaskClient(t, url, mcptest.New, "").send("tools/call", "job", ""), `"text":"done"`)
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

func ExampleAsTask() {
	build := toolmux.NativeTool("build", "Builds the project.", func(ctx context.Context, _ struct{}) (string, error) {
		toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "compiling"})
		return "built", nil
	}, toolmux.AsTask())
	result, _ := build.Execute(context.Background(), nil) // from Go it is an ordinary call
	fmt.Println(result.Text())
	// Output: built
}

func TestARetiringServerFinishesItsTasks(t *testing.T) {
	eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, j job) {
		c := newTaskClient(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.Old, "")
		id := c.start("job", `{}`)
		c.await(id, "half way")
		check.Same(t, tk.Reload(t.Context(), nil), "<nil>")
		j.release <- struct{}{}
		check.Holds(t, c.send("tasks/result", id, ""), `"text":"done"`)
	})
}

// A call that did not run may be made again, as it is after a caller's sign-in.
func TestALostTaskIsNoCallThatDidNotRun(t *testing.T) {
	t.Parallel()
	j := job{make(chan struct{}), make(chan struct{}, 1)}
	expiring := func(r *http.Request) (toolmux.Caller, error) {
		if r.Header.Get("Mcp-Method") == "tasks/get" {
			return toolmux.Caller{}, errors.New("the token has expired")
		}
		return toolmux.Caller{}, nil
	}
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{Auth: expiring}).URL()
	result := check.Must(loadOne(t, toolmux.ServerConfig{URL: url + "/mcp"}).Execute(t.Context(), "s_job", nil))(t)
	check.Holds(t, result.Text(), "outcome is unknown")
	check.Equal(t, strings.Contains(result.Text(), "did not run"), false)
	check.Equal(t, errors.Is(result.Err(), toolmux.ErrSignInNeeded), false)

	url = serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{}).URL()
	check.Receive(t, j.cancelled)
	limited := loadOne(t, toolmux.ServerConfig{URL: url + "/mcp", MaxCallTime: 300 * time.Millisecond})
	check.Holds(t, kittest.Call(t.Context(), limited, "s_job", `{}`), "maxCallTime", "outcome is unknown")
}

func TestATaskFindsItsToolAsACallDoes(t *testing.T) {
	t.Parallel()
	refused := make(chan string, 1)
	tk := kittest.Open(t, toolmux.Options{
		Config: &toolmux.Config{MCPServers: kittest.Servers{"a": appServer("a")}},
		Tools:  []toolmux.Tool{bareTool{Name: "schemaless"}},
		OnEvent: func(_ context.Context, e toolmux.Event) {
			if e.Outcome == toolmux.OutcomeDenied {
				refused <- e.Call.Tool.Name
			}
		},
	})
	c := &taskClient{t: t, url: serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), era: mcptest.Old, headers: "User: "}
	_, header := c.post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25",` +
		`"capabilities":{"extensions":{"io.modelcontextprotocol/ui":{}}},"clientInfo":{"name":"c","version":"1"}}}`)
	c.session = header.Get("Mcp-Session-Id")
	check.Holds(t, c.send("tasks/result", c.start("poll", `{}`), ""), "a poll")
	c.await(c.start("schemaless", `{}`), `"status":"completed"`)
	check.Holds(t, c.send("tools/call", "missing", `,"task":{}`), "-32602", "unknown tool")
	check.Same(t, check.Receive(t, refused), "missing")
}
