// Package install_test follows the README's and CONTRIBUTING.md's own lines for getting
// toolmux, on a clone of the checkout's HEAD, and serves a real server with each result.
package install_test

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestInstall(t *testing.T) {
	node, memory := support.Node(t), support.Script(t, "mcp-server-memory")
	home, app := t.TempDir(), t.TempDir()
	clone, bin := filepath.Join(home, "toolmux"), filepath.Join(home, "bin")
	shell(t, filepath.Dir(support.Dir()), fmt.Sprintf("git clone -q --no-tags . %q", clone))
	head := shell(t, clone, "git rev-parse HEAD")[:12]
	readme := read(t, clone, "README.md")

	// The machine's settings and module cache stay as they are. Dependencies come from
	// that cache, where they have been verified, and -trimpath lets the three builds share their work.
	t.Setenv("GOPROXY", shell(t, app, `echo "file://$(go env GOMODCACHE)/cache/download,$(go env GOPROXY)"`))
	t.Setenv("GOMODCACHE", filepath.Join(home, "mod"))
	t.Setenv("GOSUMDB", "off")
	t.Setenv("GOFLAGS", "-trimpath -modcacherw")
	t.Setenv("CGO_ENABLED", "0")
	t.Setenv("GOBIN", bin)
	t.Setenv("GIT_CONFIG_GLOBAL", filepath.Join(home, "gitconfig"))
	shell(t, app, replace(t, commands(t, readme, "insteadOf"), "/path/to/toolmux", clone))

	command := func(t *testing.T, program, version string) {
		if got := shell(t, app, fmt.Sprintf("%q --version", program)); !strings.HasSuffix(got, version) {
			t.Errorf("got %q, want the version %s", got, version)
		}
		if got := shell(t, app, fmt.Sprintf("source <(%q completion bash); complete -p toolmux; %[1]q __complete ser", program)); !strings.Contains(got, "\nserve") {
			t.Errorf("completion gives %q", got)
		}
		config := support.Config(t, map[string]any{"memory": map[string]any{"command": node, "args": []string{memory}}})
		url := support.Start(t, exec.Command(program, "serve", "--config", config, "--addr", "127.0.0.1:0"))
		call(t, url, "memory_search_nodes", `{"query": "tea"}`, `"entities"`)
	}
	t.Run("go install", func(t *testing.T) { command(t, filepath.Join(bin, "toolmux"), head) })
	t.Run("release", func(t *testing.T) {
		line := commands(t, read(t, clone, "CONTRIBUTING.md"), "main.version=")
		shell(t, clone, line)
		command(t, filepath.Join(clone, "dist", "toolmux"), between(t, line, "main.version=", "'"))
	})
	t.Run("go get", func(t *testing.T) {
		program := replace(t, between(t, readme, "```go\n", "```"), "127.0.0.1:8080", "127.0.0.1:0")
		program = replace(t, replace(t, program, `"npx"`, fmt.Sprintf("%q", node)), `"-y", "@modelcontextprotocol/server-memory"`, fmt.Sprintf("%q", memory))
		if err := os.WriteFile(filepath.Join(app, "main.go"), []byte(program), 0o600); err != nil {
			t.Fatal(err)
		}
		shell(t, app, "go build -o app")
		url := support.Start(t, exec.Command(filepath.Join(app, "app")))
		call(t, url, "add", `{"A": 40, "B": 2}`, "42")
		call(t, url, "memory_search_nodes", `{"query": "tea"}`, `"entities"`)
	})
}

// A replace would have no effect on go get, and makes go install refuse the module.
func TestNoReplace(t *testing.T) {
	var module struct{ Replace []any }
	if err := json.Unmarshal([]byte(shell(t, filepath.Dir(support.Dir()), "go mod edit -json")), &module); err != nil || len(module.Replace) > 0 {
		t.Errorf("go.mod replaces %v: %v", module.Replace, err)
	}
}

func call(t *testing.T, url, tool, args, want string) {
	t.Helper()
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url + "/mcp"}, nil)
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(args)})
	if err != nil {
		t.Fatal(err)
	}
	if got, _ := json.Marshal(result); result.IsError || !strings.Contains(string(got), want) {
		t.Errorf("%s: got %s, want %s in it", tool, got, want)
	}
}

// shell runs lines in dir, and returns what they print.
func shell(t *testing.T, dir, lines string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", lines)
	cmd.Dir, cmd.Stderr = dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", lines, err, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

// commands returns the indented block of a page that holds word.
func commands(t *testing.T, page, word string) string {
	t.Helper()
	for block := range strings.SplitSeq(page, "\n\n") {
		if strings.HasPrefix(block, "    ") && strings.Contains(block, word) {
			return block
		}
	}
	t.Fatalf("no block of commands has %q", word)
	return ""
}

func between(t *testing.T, text, start, end string) string {
	t.Helper()
	_, text, _ = strings.Cut(text, start)
	text, _, ok := strings.Cut(text, end)
	if !ok {
		t.Fatalf("nothing is between %q and %q", start, end)
	}
	return text
}

func replace(t *testing.T, text, from, to string) string {
	t.Helper()
	if !strings.Contains(text, from) {
		t.Fatalf("no %q in:\n%s", from, text)
	}
	return strings.ReplaceAll(text, from, to)
}
