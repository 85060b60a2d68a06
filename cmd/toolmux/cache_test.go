package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestServeListsFromTheUsersCache(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("XDG_CACHE_HOME names the cache folder only on Linux")
	}
	t.Parallel()
	// The server reads its tools from a file. As a pipe that nobody writes, that file keeps it from ever listing them.
	cache, toolsFile := t.TempDir(), filepath.Join(t.TempDir(), "tools")
	config := configFile(t, object{"s": server(mcptest.Options{Only: []string{"echo"}, ToolsFile: toolsFile})})
	serve := func(flags ...string) (instructions string, tools int) {
		p := command(t, append([]string{"serve", "--stdio", "-c", config}, flags...)...)
		p.Env = append(slices.DeleteFunc(p.Env, func(v string) bool { return strings.HasPrefix(v, "TOOLMUX_CACHE_DIR=") }), "XDG_CACHE_HOME="+cache)
		p.Stdout = nil
		client := connect(t, &mcp.CommandTransport{Command: p.Cmd})
		defer client.Close()
		tools = len(check.Must(client.ListTools(t.Context(), nil))(t).Tools)
		return client.InitializeResult().Instructions, tools
	}
	check.Same(t, fmt.Sprintln(serve("--load-wait", "1m")), "Use test well. 1\n")
	check.Equal(t, len(check.Must(os.ReadDir(filepath.Join(cache, "toolmux", "lists")))(t)), 1)
	check.Same(t, exec.Command("mkfifo", toolsFile).Run(), "<nil>")
	check.Same(t, fmt.Sprintln(serve("--load-wait", "1m")), "Use test well. 1\n")
	check.Same(t, fmt.Sprintln(serve("--load-wait", "0", "--cache-dir", "")), " 0\n")
}
