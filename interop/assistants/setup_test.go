package assistants

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/toolmux/toolmux/interop/internal/support"
)

// A gateway is where an assistant finds toolmux: at a URL, or by a command.
type gateway struct {
	url     string
	command []string
}

// An assistant is a program that gives MCP tools to a model.
type assistant struct {
	name string
	api  wire
	// connect adds the gateway to the user's settings, and returns how to start one run on a model.
	connect func(u *user, to gateway) (start func(modelURL string) (env, command []string))
}

var (
	codex    = assistant{"Codex", responses, connectCodex}
	gemini   = assistant{"Gemini", generateContent, connectGemini}
	opencode = assistant{"opencode", chatCompletions("toolmux_"), connectOpencode}
	aiSDK    = assistant{"ai-sdk", chatCompletions(""), connectAISDK}
)

// A user has a new home, and an assistant that is connected to a gateway.
type user struct {
	t       *testing.T
	home    string
	env     []string
	gateway []string // the command that serves
	api     wire
	start   func(modelURL string) (env, command []string)
}

// newUser writes the gateway's config into a new home, which makes that its servers' folder.
func newUser(t *testing.T, toolmux string, config object) *user {
	u := &user{t: t, home: t.TempDir()}
	u.env = []string{"HOME=" + u.home, "PATH=" + os.Getenv("PATH")}
	u.gateway = []string{toolmux, "serve", "--config", filepath.Join(u.home, "toolmux.json")}
	u.write("toolmux.json", encode(config))
	u.write("note", "Buy milk.")
	return u
}

func (u *user) install(a assistant, to gateway) { u.api, u.start = a.api, a.connect(u, to) }

func (u *user) write(path, text string) {
	path = filepath.Join(u.home, path)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		u.t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

// launch starts a command in the user's home. The channel gets its outcome.
func (u *user) launch(env []string, command ...string) <-chan error {
	ctx, cancel := context.WithTimeout(u.t.Context(), 3*time.Minute)
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Dir, cmd.Env, cmd.WaitDelay = u.home, append(env, u.env...), 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // Codex's launcher passes that on
	ended := make(chan error, 1)
	var running sync.WaitGroup
	var output []byte
	running.Go(func() {
		defer cancel()
		var err error
		output, err = cmd.CombinedOutput()
		ended <- err
	})
	u.t.Cleanup(func() {
		running.Wait()
		if u.t.Failed() {
			u.t.Logf("%s printed:\n%s", cmd, output)
		}
	})
	return ended
}

func (u *user) run(command ...string) {
	u.t.Helper()
	if err := <-u.launch(nil, command...); err != nil {
		u.t.Fatalf("%s: %v", command, err)
	}
}

// A chat is one run of an assistant, in which the test speaks for the model.
type chat struct {
	turn // the request that waits for a reply

	t     *testing.T
	model model
	ended <-chan error
}

// prompt starts the assistant, and returns at its first request to the model.
func (u *user) prompt() *chat {
	u.t.Helper()
	c := &chat{t: u.t, model: model{make(chan turn), make(chan *call)}}
	env, command := u.start(c.model.serve(u.t, u.api))
	c.ended = u.launch(env, command...)
	c.awaitTurn()
	return c
}

func (c *chat) awaitTurn() {
	c.t.Helper()
	select {
	case c.turn = <-c.model.turns:
	case err := <-c.ended:
		c.t.Fatalf("the assistant ended without asking the model: %v", err)
	}
}

// call has the model call a tool, and returns what the assistant tells it of the result.
func (c *chat) call(tool string, args object) string {
	c.t.Helper()
	before := len(c.results)
	c.model.calls <- &call{tool, args}
	c.awaitTurn()
	return strings.Join(c.results[before:], "\n")
}

func (c *chat) finish() {
	c.t.Helper()
	c.model.calls <- nil
	if err := <-c.ended; err != nil {
		c.t.Fatalf("the assistant: %v", err)
	}
}

// add runs the line of the manual that connects Codex or opencode.
func (u *user) add(to gateway, program ...string) {
	where := []string{"--url", to.url}
	if to.url == "" {
		where = append([]string{"--"}, to.command...)
	}
	u.run(append(append(program, "mcp", "add", "toolmux"), where...)...)
}

func connectCodex(u *user, to gateway) func(string) (env, command []string) {
	node, script := support.Node(u.t), support.Script(u.t, "codex")
	u.write(".codex/config.toml", "check_for_update_on_startup = false\n[analytics]\nenabled = false\n[feedback]\nenabled = false\n")
	u.add(to, node, script)
	return func(modelURL string) (env, command []string) {
		provider := fmt.Sprintf("model_providers.s={name='s',base_url='%s/v1',env_key='OPENAI_API_KEY',wire_api='responses'}", modelURL)
		return []string{"OPENAI_API_KEY=made-up"},
			[]string{node, script, "exec", "--skip-git-repo-check", "-m", "m", "-c", "model_provider=s", "-c", provider, "go"}
	}
}

func connectGemini(u *user, to gateway) func(string) (env, command []string) {
	node, script := support.Node(u.t), support.Script(u.t, "gemini")
	u.env = append(u.env, "GEMINI_API_KEY=made-up", "GEMINI_CLI_TRUST_WORKSPACE=true", "GEMINI_CLI_NO_RELAUNCH=true")
	u.write(".gemini/settings.json", `{"privacy": {"usageStatisticsEnabled": false}, "telemetry": {"enabled": false},
		"general": {"enableAutoUpdate": false}, "security": {"auth": {"selectedType": "gemini-api-key"}}}`)
	where := []string{"-t", "http", "toolmux", to.url}
	if to.url == "" {
		where = append([]string{"toolmux", to.command[0], "--"}, to.command[1:]...)
	}
	u.run(append([]string{node, script, "mcp", "add", "-s", "user"}, where...)...)
	return func(modelURL string) (env, command []string) {
		return []string{"GOOGLE_GEMINI_BASE_URL=" + modelURL}, []string{node, script, "-m", "gemini-2.5-flash", "--yolo", "-p", "go"}
	}
}

func connectOpencode(u *user, to gateway) func(string) (env, command []string) {
	// The package's own command is put in place by an install script, and those are not run.
	build := "opencode-linux-" + strings.Replace(runtime.GOARCH, "amd64", "x64", 1)
	program := filepath.Join(support.Dir(), "node_modules", build, "bin", "opencode")
	for _, feature := range []string{"AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "SHARE"} {
		u.env = append(u.env, "OPENCODE_DISABLE_"+feature+"=1")
	}
	u.add(to, program)
	return func(modelURL string) (env, command []string) {
		// opencode takes a lock for each request over HTTP. If it exits during one, as when the list has just
		// changed, the lock stays, and for 60 seconds its next run can reach no server.
		if err := os.RemoveAll(filepath.Join(u.home, ".local/state/opencode/locks")); err != nil {
			u.t.Fatal(err)
		}
		provider := object{"npm": "@ai-sdk/openai-compatible", "options": object{"baseURL": modelURL + "/v1", "apiKey": "made-up"}, "models": object{"m": object{}}}
		return []string{"OPENCODE_CONFIG_CONTENT=" + encode(object{"provider": object{"s": provider}})},
			[]string{program, "run", "--pure", "-m", "s/m", "go"}
	}
}

func connectAISDK(u *user, to gateway) func(string) (env, command []string) {
	script := filepath.Join(support.Dir(), "assistants", "testdata", "ai-sdk.js")
	return func(modelURL string) (env, command []string) {
		return nil, append([]string{support.Node(u.t), script, modelURL, to.url}, to.command...)
	}
}
