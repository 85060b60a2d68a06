//go:build linux

// Package instances shows with real servers that each client has its own: Playwright's browser on
// Debian's chromium, and server-filesystem's folders. It also runs servers in the sandbox, one by npx.
package instances

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

const oldEra, newEra = "2025-11-25", "2026-07-28"

type object = map[string]any

// serve runs the gateway on one server, whose tools keep their names, and returns its MCP endpoint.
func serve(t *testing.T, command string, server, auth object) string {
	server["prefix"], server["timeout"] = "", 120_000
	config := object{"mcpServers": object{"s": server}}
	if auth != nil {
		config["auth"] = auth
	}
	addr := support.FreeAddr(t)
	return support.StartAt(t, exec.Command(command, "serve", "--config", support.Config(t, config), "--addr", addr), addr) + "/mcp"
}

// A user is a client of the gateway.
type user struct {
	name, era string
	token     string // empty for a local client
	root      string // the folder that it has open, if any

	t       *testing.T
	client  *mcp.Client
	session *mcp.ClientSession
}

func (u user) connect(t *testing.T, endpoint string) *user {
	transport := &mcp.StreamableClientTransport{Endpoint: endpoint}
	if u.token != "" {
		transport.HTTPClient = oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: u.token}))
	}
	return u.connectBy(t, transport)
}

//nolint:staticcheck // Roots are deprecated, and servers still use them.
func (u user) connectBy(t *testing.T, transport mcp.Transport) *user {
	options := &mcp.ClientOptions{}
	if u.root == "" {
		options.Capabilities = &mcp.ClientCapabilities{} // by default the SDK declares roots
	}
	u.t, u.client = t, mcp.NewClient(&mcp.Implementation{Name: u.name, Version: "1"}, options)
	if u.root != "" {
		u.client.AddRoots(rootAt(u.root))
	}
	u.session = check.Must(u.client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: u.era}))(t)
	t.Cleanup(func() { u.session.Close() })
	check.Eventually(t, func() bool { return len(check.Must(u.session.ListTools(t.Context(), nil))(t).Tools) > 0 })
	return &u
}

//nolint:staticcheck // Roots are deprecated, and servers still use them.
func rootAt(dir string) *mcp.Root {
	return &mcp.Root{URI: (&url.URL{Scheme: "file", Path: dir}).String()}
}

// call returns the text of a tool's result, after "error: " if it failed.
func (u *user) call(tool string, args object) string {
	result, err := u.session.CallTool(u.t.Context(), &mcp.CallToolParams{Name: tool, Arguments: args})
	if err != nil {
		return fmt.Sprint("error: ", err)
	}
	var text strings.Builder
	if result.IsError {
		text.WriteString("error: ")
	}
	for _, content := range result.Content {
		if block, ok := content.(*mcp.TextContent); ok {
			text.WriteString(block.Text)
		}
	}
	return text.String()
}

// project returns a folder whose file "owner" holds the name.
func project(t *testing.T, name string) string {
	dir := t.TempDir()
	check.Same(t, os.WriteFile(filepath.Join(dir, "owner"), []byte(name), 0o600), "<nil>")
	return dir
}
