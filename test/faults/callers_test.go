package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// Fifty clients of both eras, under ten callers, use servers that ask and log late, and cancel
// some of their calls. Whatever a client hears must be its own, and no call may fail.
func TestNothingCrossesCallers(t *testing.T) {
	const callers, clients, calls, seed = 10, 50, 16, 1
	tools := []string{"echo", "progress", "elicit", "log", "late", "grow", "touch", "sleep", "env"}
	local := kittest.Stdio(mcptest.Options{Era: mcptest.Old, Only: tools})
	local.MaxInstances = clients + 1
	local.ForCaller = func(_ context.Context, caller toolmux.Caller, c toolmux.ServerConfig) (toolmux.ServerConfig, error) {
		c.Env = map[string]string{"KEY": caller.Name}
		return c, nil
	}
	tk := kittest.Load(t, kittest.Servers{"local": local, "remote": {URL: serverPerSession(t, tools)}}, toolmux.LoadOptions{})
	server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{Auth: func(r *http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: r.URL.Query().Get("caller"), Tools: []string{"*"}}, nil
	}}))(t)

	var running sync.WaitGroup
	var heard faultCounts
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * clients}}
	defer web.CloseIdleConnections()
	for i := range clients {
		running.Go(func() {
			c := &watchfulClient{t: t, heard: &heard, caller: fmt.Sprint("caller", i%callers), name: fmt.Sprintf("client%d-", i)}
			era := []string{mcptest.Old, mcptest.New}[i/callers%2]
			if !c.connect(server.URL(), web, era) {
				return
			}
			defer c.session.Close()
			random := rand.New(rand.NewPCG(seed, uint64(i)))
			var pair sync.WaitGroup
			for n := range calls {
				upstream, tool, ms := []string{"local", "remote"}[random.IntN(2)], tools[random.IntN(len(tools))], random.IntN(20)
				if tool == "sleep" && era == mcptest.New { // a question that came back as this call's result would be cancelled with it
					pair.Wait()
					c.call(upstream, tool, fmt.Sprint(c.name, n), ms)
					continue
				}
				pair.Go(func() { c.call(upstream, tool, fmt.Sprint(c.name, n), ms) })
				if n%2 == 1 {
					pair.Wait()
				}
			}
			c.checkLists()
		})
	}
	running.Wait()
	t.Log(heard.counts)
	for _, what := range []string{"question", "log", "progress", "update", "list entry", "key", "cancellation"} {
		if heard.counts[what] < clients/5 {
			t.Errorf("few of the kind %q came", what)
		}
	}
}

// serverPerSession serves an old-era server that keeps each session's state apart, and answers in JSON, so that its questions name no call.
func serverPerSession(t *testing.T, tools []string) string {
	var servers sync.Map
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(r *http.Request) *mcp.Server {
		server := mcptest.Options{Era: mcptest.Old, Only: tools}.Server()
		if r.Header.Get("Mcp-Session-Id") == "" {
			servers.Store(server, true)
		}
		return server
	}, &mcp.StreamableHTTPOptions{JSONResponse: true}))
	t.Cleanup(func() {
		web.CloseClientConnections()
		for server := range servers.Range {
			for session := range server.(*mcp.Server).Sessions() {
				_ = session.Close()
			}
		}
		web.Close()
	})
	return web.URL
}

// A watchfulClient puts its name in all that it sends, and fails the test if it hears of another.
type watchfulClient struct {
	t            *testing.T
	heard        *faultCounts
	caller, name string
	session      *mcp.ClientSession
}

func (c *watchfulClient) hears(what string, text any) {
	c.heard.add(what)
	if !strings.Contains(fmt.Sprint(text), c.name) {
		c.t.Errorf("%s got the %s %q", c.name, what, text)
	}
}

func (c *watchfulClient) connect(url string, web *http.Client, era string) bool {
	client := mcp.NewClient(&mcp.Implementation{Name: c.name}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			c.hears("progress", req.Params.Message)
		},
		LoggingMessageHandler: func(_ context.Context, req *mcp.LoggingMessageRequest) { c.hears("log", req.Params.Data) }, //nolint:staticcheck // still in use
		ResourceUpdatedHandler: func(_ context.Context, req *mcp.ResourceUpdatedNotificationRequest) {
			c.hears("update", req.Params.URI)
		},
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			c.hears("question", req.Params.Message)
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": req.Params.Message}}, nil
		},
	})
	var err error
	c.session, err = client.Connect(c.t.Context(), &mcp.StreamableClientTransport{Endpoint: url + "/mcp?caller=" + c.caller, HTTPClient: web}, &mcp.ClientSessionOptions{ProtocolVersion: era})
	if err == nil && era == mcptest.Old {
		err = c.session.Subscribe(c.t.Context(), &mcp.SubscribeParams{URI: "toolmux:remote:test://items/" + c.name})
	}
	if err != nil {
		c.t.Error(err)
	}
	return err == nil
}

func (c *watchfulClient) call(server, tool, id string, ms int) {
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	args, want := map[string]any{"text": id, "ms": ms, "count": 1, "everyMs": ms}, id
	switch tool {
	case "sleep":
		args["ms"] = 1000
		time.AfterFunc(time.Duration(ms)*time.Millisecond, cancel)
	case "elicit":
		want = "accept " + id
	case "grow", "touch":
		args["url"], want = "test://items/"+c.name, "ok"
	case "env":
		server, args["text"], want = "local", "KEY", c.caller
		c.heard.add("key")
	}
	params := &mcp.CallToolParams{Name: server + "_" + tool, Arguments: args}
	params.SetProgressToken("the same for all")
	result, err := c.session.CallTool(ctx, params)
	switch {
	case tool == "sleep" && ctx.Err() != nil:
		c.heard.add("cancellation")
	case err != nil:
		c.t.Errorf("%s of %s: %v", id, params.Name, err)
	case result.Content[0].(*mcp.TextContent).Text != want:
		c.t.Errorf("%s of %s got %q", id, params.Name, result.Content[0].(*mcp.TextContent).Text)
	}
}

func (c *watchfulClient) checkLists() {
	entry := func(name string, err error) {
		if err != nil {
			c.t.Error(err)
		} else if strings.Contains(name, "client") {
			c.hears("list entry", name)
		}
	}
	for tool, err := range c.session.Tools(c.t.Context(), nil) {
		entry(cmp.Or(tool, &mcp.Tool{}).Name, err)
	}
	for prompt, err := range c.session.Prompts(c.t.Context(), nil) {
		entry(cmp.Or(prompt, &mcp.Prompt{}).Name, err)
	}
	for resource, err := range c.session.Resources(c.t.Context(), nil) {
		entry(cmp.Or(resource, &mcp.Resource{}).URI, err)
	}
}
