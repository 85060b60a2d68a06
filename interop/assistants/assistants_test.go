// Package assistants has Codex, Gemini CLI, opencode and a program on Vercel's AI SDK use real servers through
// toolmux. Only the model is scripted. Each runs in a network of its own, with a new home and a made-up key.
package assistants

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

const addr = "127.0.0.1:8080" // each test has a network of its own

var overHTTP = gateway{url: "http://" + addr + "/mcp"}

func filesServer(t *testing.T) []string {
	return []string{support.Node(t), support.Script(t, "mcp-server-filesystem"), "."}
}

// entry is a server's entry in a config, with time to start on a busy machine.
func entry(command []string) object { return object{"command": command, "timeout": 120_000} }

// serve starts the user's gateway on HTTP, and returns the function that stops it.
func (u *user) serve() (stop func()) {
	cmd := exec.Command(u.gateway[0], u.gateway[1:]...)
	cmd.Dir, cmd.Env = u.home, u.env
	support.StartAt(u.t, cmd, addr)
	return func() {
		check.Same(u.t, cmd.Process.Signal(syscall.SIGTERM), "<nil>")
		check.Eventually(u.t, func() bool { return errors.Is(cmd.Process.Signal(syscall.Signal(0)), os.ErrProcessDone) })
	}
}

// awaitCache waits until the user's gateway has cached the lists of that many servers.
func (u *user) awaitCache(servers int) {
	check.Eventually(u.t, func() bool {
		return len(check.Must(filepath.Glob(filepath.Join(u.home, ".cache/toolmux/lists/*.json")))(u.t)) >= servers
	})
}

// toolsOf lists a server directly, and gives its tools the gateway's names.
func toolsOf(t *testing.T, server string, command []string) (names []string) {
	transport := &mcp.CommandTransport{Command: exec.Command(command[0], command[1:]...)}
	session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil))(t)
	defer session.Close()
	for _, tool := range check.Must(session.ListTools(t.Context(), nil))(t).Tools {
		names = append(names, server+"_"+tool.Name)
	}
	return names
}

func TestASecondStartHasEveryTool(t *testing.T) {
	for _, a := range []assistant{codex, gemini, opencode, aiSDK} {
		for _, transport := range []string{"HTTP", "stdio"} {
			t.Run(a.name+" on "+transport, func(t *testing.T) {
				if a.name != codex.name { // it gives a server only a second, which a neighbour could take from it
					t.Parallel()
				}
				support.Offline(t, func(t *testing.T, toolmux string) { startTwice(t, toolmux, a, transport) })
			})
		}
	}
}

func startTwice(t *testing.T, toolmux string, a assistant, transport string) {
	files, memory := filesServer(t), []string{support.Node(t), support.Script(t, "mcp-server-memory")}
	all := slices.Sorted(slices.Values(append(toolsOf(t, "files", files), toolsOf(t, "slow", memory)...)))
	// The file "hold" keeps the slow server from starting for longer still, so that a slow assistant proves no less.
	slow := append([]string{"sh", "-c", `sleep 7; while [ -e hold ]; do sleep 0.1; done; exec "$@"`, "sh"}, memory...)
	u := newUser(t, toolmux, object{"files": entry(files), "slow": entry(slow)})
	to := overHTTP
	if transport == "stdio" {
		to = gateway{command: append(u.gateway, "--stdio")}
	}
	u.install(a, to)
	session := func(talk func(*chat)) {
		if transport == "HTTP" {
			defer u.serve()()
		}
		c := u.prompt()
		talk(c)
		c.finish()
	}

	session(func(*chat) { u.awaitCache(2) })
	u.write("hold", "")
	session(func(c *chat) {
		check.Same(t, c.tools, fmt.Sprint(all))
		check.Same(t, os.Remove(filepath.Join(u.home, "hold")), "<nil>")
		check.Holds(t, c.call("files_read_text_file", object{"path": "note"}), "Buy milk.")
		check.Holds(t, c.call("slow_read_graph", object{}), "entities", "relations")
	})
}

// withFiles runs a test with an assistant whose gateway has server-filesystem, and the rest of a config.
// restart stops that gateway and starts another.
func withFiles(t *testing.T, a assistant, config object, test func(t *testing.T, u *user, restart func())) {
	support.Offline(t, func(t *testing.T, toolmux string) {
		config["mcpServers"] = object{"files": entry(filesServer(t))}
		u := newUser(t, toolmux, config)
		u.install(a, overHTTP)
		stop := u.serve()
		u.awaitCache(1)
		test(t, u, func() {
			stop()
			stop = u.serve()
		})
	})
}

func TestTheModelReadsWhyARuleRefused(t *testing.T) {
	rules := []object{{"tools": []string{"files/*"}, "arguments": object{"path": []string{"*secret*"}}, "action": "deny", "message": "ask Ann for that file"}}
	for _, a := range []assistant{codex, opencode} {
		t.Run(a.name, func(t *testing.T) {
			withFiles(t, a, object{"rules": rules}, func(t *testing.T, u *user, _ func()) {
				u.write("secret", "1234")
				c := u.prompt()
				check.Holds(t, c.call("files_read_text_file", object{"path": "secret"}), "denied by rule 1: ask Ann for that file")
				check.Holds(t, c.call("files_read_text_file", object{"path": "note"}), "Buy milk.")
				c.finish()
			})
		})
	}
}

// `codex exec` has nobody to ask, so it runs only tools that are marked read-only.
func TestCodexReadsThroughSearch(t *testing.T) {
	withFiles(t, codex, object{"mcpServer": object{"search": true}}, func(t *testing.T, u *user, _ func()) {
		read := object{"name": "files_read_text_file", "arguments": object{"path": "note"}}
		write := object{"name": "files_write_file", "arguments": object{"path": "note", "content": "Sell milk."}}
		c := u.prompt()
		check.Same(t, c.tools, "[call_read_only_tool call_tool search_tools]")
		check.Holds(t, c.call("search_tools", object{"query": "read a text file"}), "files_read_text_file")
		check.Holds(t, c.call("call_tool", write), "approval")
		check.Holds(t, c.call("call_read_only_tool", write), "read-only")
		check.Holds(t, c.call("call_read_only_tool", read), "Buy milk.")
		c.finish()
	})
}

// Gemini CLI never begins a new session, so the new gateway has to take up the old one.
func TestGeminiOutlivesItsGateway(t *testing.T) {
	withFiles(t, gemini, object{}, func(t *testing.T, u *user, restart func()) {
		c := u.prompt()
		check.Holds(t, c.call("files_read_text_file", object{"path": "note"}), "Buy milk.")
		restart()
		check.Holds(t, c.call("files_read_text_file", object{"path": "note"}), "Buy milk.")
		c.finish()
	})
}

// Codex gives a server a second, and a run of `codex exec` may be over before a slow one has started.
func TestCodexHasEveryToolAtItsFirstStartAfterTools(t *testing.T) {
	support.Offline(t, func(t *testing.T, toolmux string) {
		u := newUser(t, toolmux, object{"files": entry(append([]string{"sh", "-c", `sleep 2; exec "$@"`, "sh"}, filesServer(t)...))})
		u.install(codex, gateway{command: append(u.gateway, "--stdio")})
		u.run(toolmux, "tools", "--config", "toolmux.json")
		c := u.prompt()
		check.Holds(t, c.tools, "files_read_text_file")
		c.finish()
	})
}

func TestAServerThatHangsCostsCodexOneRun(t *testing.T) {
	support.Offline(t, func(t *testing.T, toolmux string) {
		u := newUser(t, toolmux, object{"files": entry(filesServer(t)), "hangs": entry([]string{"sleep", "600"})})
		u.install(codex, gateway{command: append(u.gateway, "--stdio")})
		c := u.prompt()
		u.awaitCache(1)
		time.Sleep(6 * time.Second) // the model thinks for longer than the gateway waits
		c.finish()
		c = u.prompt()
		check.Holds(t, c.tools, "files_read_text_file")
		c.finish()
	})
}
