package servers

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
)

func TestAClientThatAddsAPrefixToLongNames(t *testing.T) {
	t.Parallel()
	long := strings.Repeat("x", 59)
	server := mcp.NewServer(&mcp.Implementation{Name: "s"}, nil)
	for _, name := range []string{"short", long + "_a", long + "_b"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "ran " + name}}}, nil, nil
		})
	}
	config := check.Must(toolmux.ParseConfig(fmt.Appendf(nil, `{"mcpServer": {"maxNameLength": 50}, "rules": [{"tools": ["s/%s_b"], "action": "deny"}]}`, long)))(t)
	config.MCPServers["s"] = toolmux.ServerConfig{Server: server}
	url := check.Must(kittest.Open(t, toolmux.Options{Config: config}).Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t).URL()
	for _, path := range []string{"/mcp", "/mcp/s"} {
		session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "c"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url + path}, nil))(t)
		defer session.Close()
		var results []string
		for _, name := range listed(t, session) {
			check.Equal(t, len(name) == 50, !strings.HasSuffix(name, "short"))
			results = append(results, check.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: name}))(t).Content[0].(*mcp.TextContent).Text)
		}
		check.Holds(t, results, "ran short", "ran "+long+"_a", "denied by rule 1")
	}

	_, err := toolmux.New(t.Context(), toolmux.Options{Config: &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{MaxNameLength: 8}}})
	check.Holds(t, err, "maxNameLength: it is 8, and must be from 24 to 64")
}
