// Package kittest opens toolkits for tests, and calls them. Only tests import it, so it may import the root package.
package kittest

import (
	"context"
	"encoding/json"
	"path/filepath"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// Open returns a toolkit that lasts until the test ends. None of its MCP servers may fail.
func Open(t testing.TB, opts toolmux.Options) *toolmux.Toolkit {
	t.Helper()
	tk, err := toolmux.New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	for name, status := range tk.MCPStatus() {
		if status.State == toolmux.StateFailed {
			t.Fatalf("server %s: %v", name, status.Err)
		}
	}
	return tk
}

// Load returns a toolkit of MCP servers, which may fail, that lasts until the test ends.
func Load(t testing.TB, servers Servers, opts toolmux.LoadOptions) *toolmux.Toolkit {
	t.Helper()
	if opts.TokenDir == "" {
		opts.TokenDir = t.TempDir()
	}
	tk, err := toolmux.New(t.Context(), toolmux.Options{Config: &toolmux.Config{MCPServers: servers}, Load: opts})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	return tk
}

// Servers is the MCP servers of a config.
type Servers = map[string]toolmux.ServerConfig

// Stdio returns the config of a test server that runs as a child process.
func Stdio(o mcptest.Options) toolmux.ServerConfig {
	return toolmux.ServerConfig{Command: mcptest.Command(), Args: o.Args()}
}

// Journal returns a path for [mcptest.Options.Journal].
func Journal(t testing.TB) string { return filepath.Join(t.TempDir(), "journal") }

// Outcome is the text of a result, after "error: " if it is an error.
func Outcome(result *toolmux.Result, err error) string {
	switch {
	case err != nil:
		return "Go error: " + err.Error()
	case result.IsError():
		return "error: " + result.Text()
	}
	return result.Text()
}

// Call returns the [Outcome] of a call.
func Call(ctx context.Context, tk *toolmux.Toolkit, name, args string) string {
	return Outcome(tk.Execute(ctx, name, json.RawMessage(args)))
}

// Names returns the names of tools.
func Names(tools []toolmux.Tool) (names []string) {
	for _, tool := range tools {
		names = append(names, tool.Info().Name)
	}
	return names
}
