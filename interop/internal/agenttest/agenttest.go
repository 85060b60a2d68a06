// Package agenttest gives the config of an agent that has a real MCP server's tools
// and a scripted model.
package agenttest

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// Config starts the servers, and returns a config that lacks only an a2a section, and
// the MCP server's journal. A task is a tool's name and its arguments, and the answer
// is the tool's result.
func Config(t testing.TB) (config map[string]any, journal string) {
	t.Helper()
	model := modeltest.Start(t, "openai", func(r *modeltest.Request) modeltest.Turn {
		if r.Last().Role == "tool" {
			return modeltest.Turn{Text: r.Last().Text}
		}
		name, args, _ := strings.Cut(r.Last().Text, " ")
		return modeltest.Turn{Calls: []modeltest.Call{{Name: name, Args: args}}}
	})
	journal = filepath.Join(t.TempDir(), "journal")
	return map[string]any{
		"llm":        map[string]any{"baseUrl": model.URL, "model": "scripted"},
		"mcpServers": map[string]any{"test": map[string]any{"url": mcptest.Options{Era: mcptest.New, Journal: journal}.Serve(t), "prefix": ""}},
	}, journal
}
