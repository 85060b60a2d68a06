package main

import (
	"path/filepath"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestRulesAreCheckedAndHoldInEachCommand(t *testing.T) {
	t.Parallel()
	journal := filepath.Join(t.TempDir(), "journal")
	config := configFile(t, object{"mcpServers": object{"s": server(mcptest.Options{Journal: journal})}, "overrides": object{"s/sleep": object{"name": "nap"}}, "rules": []object{
		{"tools": []string{"s/p*"}, "action": "deny", "message": "not that"},
		{"tools": []string{"s/pid"}, "action": "allow"},
		{"tools": []string{"z/echo"}, "action": "deny"},
		{"tools": []string{"s/ehco"}, "action": "deny"},
		{"tools": []string{"s/env"}, "action": "ask"},
	}})
	p := command(t, "check", "-c", config).exits(0)
	wantText(t, p.stderr.String(), "rule 2 can never match: rule 1 comes first", "rule 3 can never match: no tool")
	wantText(t, p.stdout.String(), "2 warnings")
	check.Equal(t, len(mcptest.Journal(journal, "pid")), 0)

	wantText(t, command(t, "call", "-c", config, "nap", `{"text": "rested"}`).exits(0).stdout.String(), "rested")
	wantText(t, command(t, "call", "-c", config, "s_pid").exits(1).stdout.String(), "denied by rule 1: not that")
	wantText(t, command(t, "call", "-c", config, "s_env").exits(1).stdout.String(), "denied by rule 5", "nobody to ask")

	p = command(t, "serve", "--stdio", "--endpoint", "s", "-c", config)
	p.Stdout = nil
	client := connect(t, &mcp.CommandTransport{Command: p.Cmd})
	wantText(t, client.call("echo", object{"text": "by its own name"}), "by its own name")
	wantText(t, client.call("pid", nil), "denied by rule 1")
	p.says("(rule 4 can never match)")
	wantText(t, command(t, "serve", "--stdio", "--endpoint", "z", "-c", config).exits(1).stderr.String(), `no endpoint "z"`)
}
