package servers

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestAServerWithoutListChanged(t *testing.T) {
	t.Parallel()
	for _, era := range []string{mcptest.Old, mcptest.New} {
		server := mcp.NewServer(&mcp.Implementation{Name: "s"}, &mcp.ServerOptions{
			SupportedProtocolVersions: []string{era},
			Capabilities:              &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{}, Resources: &mcp.ResourceCapabilities{}},
		})
		add := func(name string) {
			server.AddTool(&mcp.Tool{Name: name, InputSchema: json.RawMessage(`{"type":"object"}`)}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name}}}, nil
			})
			server.AddResource(&mcp.Resource{Name: name, URI: "test://" + name}, nil)
		}
		tk := kittest.Load(t, kittest.Servers{"s": {Server: server}}, toolmux.LoadOptions{})
		session := connect(t, tk, mcptest.Old, nil)
		add("a")
		check.Eventually(t, func() bool { return kittest.Call(t.Context(), tk, "s_a", `{}`) == "a" })
		add("b")
		check.Eventually(t, func() bool { return slices.Contains(listed(t, session), "s_b") })
		check.Eventually(t, func() bool { return len(check.Must(session.ListResources(t.Context(), nil))(t).Resources) == 2 })
		add("c")
		check.Eventually(t, func() bool { return len(tk.Tools()) == 3 })
	}
}

func TestAQuestionNamesItsServer(t *testing.T) {
	t.Parallel()
	for _, serverEra := range []string{mcptest.Old, mcptest.New} {
		tk := kittest.Load(t, kittest.Servers{"bank": {URL: mcptest.Options{Era: serverEra}.Serve(t)}}, toolmux.LoadOptions{
			WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
				return toolmux.Answer{Action: toolmux.Accept, Content: fmt.Appendf(nil, `{"answer":%q}`, r.Server)}, nil
			},
		})
		check.Same(t, kittest.Call(t.Context(), tk, "bank_elicit", `{"text":"PIN?"}`), "accept bank")
		for _, clientEra := range []string{mcptest.Old, mcptest.New} {
			session := connect(t, tk, clientEra, &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": fmt.Sprint(r.Params.Meta["toolmux/server"], ": ", r.Params.Message)}}, nil
			}})
			result := check.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "bank_elicit", Arguments: map[string]any{"text": "PIN?"}}))(t)
			check.Same(t, result.Content[0].(*mcp.TextContent).Text, "accept bank: PIN?")
		}
	}
}

func TestAnUnknownLogLevelIsRefused(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, kittest.Servers{"s": {Server: mcptest.Options{}.Server()}}, toolmux.LoadOptions{})
	oldErr := connect(t, tk, mcptest.Old, nil).SetLoggingLevel(t.Context(), &mcp.SetLoggingLevelParams{Level: "loud"}) //nolint:staticcheck // clients still use it
	_, newErr := connect(t, tk, mcptest.New, nil).CallTool(t.Context(), &mcp.CallToolParams{Name: "s_log", Meta: mcp.Meta{"io.modelcontextprotocol/logLevel": "loud"}})
	for _, err := range []error{oldErr, newErr} {
		if e, ok := errors.AsType[*jsonrpc.Error](err); !ok || e.Code != jsonrpc.CodeInvalidParams {
			t.Errorf("got %v", err)
		}
	}
}

func TestAListenLeavesOutWhatAServerRefuses(t *testing.T) {
	t.Parallel()
	refusing := mcptest.Options{Era: mcptest.Old, Refuse: []string{"resources/subscribe"}}.Server()
	refusing.AddResource(&mcp.Resource{Name: "static", URI: "test://static"}, nil)
	tk := kittest.Load(t, kittest.Servers{"a": {Server: mcptest.Options{}.Server()}, "b": {Server: refusing}}, toolmux.LoadOptions{})
	server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}))(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	req := check.Must(http.NewRequestWithContext(ctx, http.MethodPost, server.URL()+"/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"subscriptions/listen","params":{
		"notifications":{"toolsListChanged":true,"resourceSubscriptions":["test://static","test://items/1"]},
		"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`)))(t)
	req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Protocol-Version": {mcptest.New}, "Mcp-Method": {"subscriptions/listen"}}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	lines := bufio.NewScanner(resp.Body)
	next := func() string {
		for lines.Scan() {
			if strings.Contains(lines.Text(), "jsonrpc") {
				break
			}
		}
		return lines.Text()
	}
	check.Holds(t, next(), "acknowledged", `"toolsListChanged":true`, `"resourceSubscriptions":["test://items/1"]`)
	kittest.Call(ctx, tk, "a_touch", `{"url":"test://items/1"}`)
	check.Holds(t, next(), "resources/updated", "test://items/1")
}

func TestMaxCallTimeInAConfig(t *testing.T) {
	t.Parallel()
	config := check.Must(toolmux.ParseConfig(fmt.Appendf(nil, `{"mcpServers":{"s":{"url":%q,"maxCallTime":150}}}`, mcptest.Options{}.Serve(t))))(t)
	tk := kittest.Open(t, toolmux.Options{Config: config})
	check.Holds(t, kittest.Call(t.Context(), tk, "s_progress", `{"count":1000000,"everyMs":5}`), "error: ", "150ms (maxCallTime)")
}
