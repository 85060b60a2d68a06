// Package servers tests how a toolkit keeps up with its MCP servers' lists, and what it tells clients of them.
package servers

import (
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	m.Run()
}

// connect returns the official client's session with a toolkit, over HTTP.
func connect(t *testing.T, tk *toolmux.Toolkit, era string, opts *mcp.ClientOptions) *mcp.ClientSession {
	server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}))(t)
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp"}
	session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "c"}, opts).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t)
	t.Cleanup(func() { session.Close() })
	return session
}

func listed(t *testing.T, session *mcp.ClientSession) (names []string) {
	for _, tool := range check.Must(session.ListTools(t.Context(), nil))(t).Tools {
		names = append(names, tool.Name)
	}
	return names
}
