//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A user has a home folder, a working folder, and a shell that finds toolmux.
type user struct {
	t          *testing.T
	home, work string
	env        []string
}

func newUser(t *testing.T, env ...string) *user {
	home, err := os.MkdirTemp("", "home") // the path of a socket must be short, and a test's own folder is not
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(home) })
	bin := t.TempDir()
	if err := os.Symlink(mcptest.Command(), filepath.Join(bin, "toolmux")); err != nil {
		t.Fatal(err)
	}
	return &user{t, home, t.TempDir(), append(env, "HOME="+home, "PATH="+bin+":/usr/bin:/bin", asCommand+"=1", "GORACE=atexit_sleep_ms=0")}
}

func (u *user) write(path string, content any) string {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		u.t.Fatal(err)
	}
	return write(u.t, path, content)
}

// types returns the process of a line that the user types.
func (u *user) types(line string) *process {
	p := command(u.t, "-c", "exec "+line)
	p.Path, p.Env, p.Dir = check.Must(exec.LookPath("sh"))(u.t), u.env, u.work
	return p
}

func codexServer(name string, opts mcptest.Options) string {
	args, _ := json.Marshal(opts.Args()) // an array of plain strings is the same in TOML
	return fmt.Sprintf("[mcp_servers.%s]\ncommand = %q\nargs = %s\n", name, mcptest.Command(), args)
}

func TestReadmeLeadsFromCodexToAGateway(t *testing.T) {
	t.Parallel()
	u := newUser(t, "TOOLMUX_ADDR=127.0.0.1:0", "NOTES_KEY=hunter2")
	u.write(filepath.Join(u.home, ".codex/config.toml"), "model = 'm'\n"+codexServer("notes", mcptest.Options{})+"env_vars = ['NOTES_KEY']\ndisabled_tools = ['pid']\n")
	readme := string(check.Must(os.ReadFile("../../README.md"))(t))
	lines := regexp.MustCompile(`(?m)^    (toolmux import.*)\n    (toolmux .*)\n    (toolmux serve.*)$`).FindStringSubmatch(readme)
	if lines == nil {
		t.Fatal("the README lacks the three commands")
	}
	wantText(t, u.types(lines[1]).exits(0).stdout.String(), "1 server added")
	wantText(t, u.types(lines[2]).exits(0).stdout.String(), "notes_echo")
	wantText(t, u.types("toolmux status").exits(1).stderr.String(), "no gateway is running")
	gateway := u.types(lines[3]).start()
	url := gateway.says(`serving url=(\S+)`)
	client := connectAs(t, url, "")
	check.Same(t, client.call("notes_env", object{"text": "NOTES_KEY"}), "hunter2")
	wantText(t, client.call("notes_pid", nil), "unknown tool")
	gateway.says(`name=notes state=connected`)
	wantText(t, strings.Join(strings.Fields(u.types("toolmux status").exits(0).stdout.String()), " "), url, "notes connected", "test anonymous")

	_ = gateway.Process.Kill() // which leaves its socket behind
	gateway.exits(-1)
	wantText(t, u.types("toolmux status").exits(1).stderr.String(), "no gateway is running")
}

func TestImportKeepsMeaningAndCopiesNoSecret(t *testing.T) {
	t.Parallel()
	u, project := newUser(t, "KEY=hunter2", "API_KEY=hunter2"), t.TempDir()
	u.write(filepath.Join(project, ".env"), "A=hunter2")
	u.write(filepath.Join(u.home, ".config/opencode/key"), "hunter2")
	sources := map[string]string{
		".codex/config.toml": "[mcp_servers.codex]\nurl = 'http://127.0.0.1/'\nbearer_token_env_var = 'KEY'\nhttp_headers = {A = 'b'}\nenv_http_headers = {C = 'KEY'}\ntool_timeout_sec = 90\n" +
			"[mcp_servers.gateway]\ncommand = 'toolmux'\nargs = ['serve', '--stdio']\n",
		".gemini/settings.json": `{"mcp": {"excluded": ["off"]}, "tools": {"exclude": ["gemini__drop"]},
			"mcpServers": {"gemini": {"command": "x", "args": ["."], "env": {"A": "$KEY"}, "trust": true}, "off": {"command": "x"}, "mine": {"command": "other"}}}`,
		".config/opencode/opencode.json": `{"mcp": {"opencode": {"type": "local", "command": ["x", "{file:key}"], "environment": {"A": "{env:UNSET}"}},
			"unsafe": {"command": ["{env:UNSET}"], "blockedTools": ["a"]}}}`,
		".cline/data/settings/cline_mcp_settings.json": `{"mcpServers": {"cline": {"type": "streamableHttp", "url": "http://127.0.0.1/", "timeout": 60, "autoApprove": []}}}`,
		".continue/config.yaml":                        "mcpServers:\n  - name: continue\n    command: x\n    env: {A: '${{ secrets.KEY }}'}\n",
	}
	for path, text := range sources {
		u.write(filepath.Join(u.home, path), text)
	}
	editor := u.write(filepath.Join(project, ".vscode/mcp.json"),
		`{"servers": {"editor": {"command": "./x", "args": ["${workspaceFolder}", "${input:api-key}"], "envFile": ".env", "tools": []}}}`)
	own := u.write(filepath.Join(u.home, ".config/toolmux/config.jsonc"), "{\n  // A note with { in it.\n  \"mcpServers\": /* { */ {\n    \"mine\": {\"command\": \"x\"},\n  },\n}\n")

	found := u.types("toolmux import").exits(0)
	wantText(t, found.stdout.String(), "6 servers added", "it is toolmux itself", "another server of this name", "added, but env.A: the variable UNSET", "left out: blockedTools")
	named := u.types("toolmux import " + editor).exits(0)
	check.Same(t, found.stderr.String()+named.stderr.String(), "") // import warns of a server that reads differently
	text := string(check.Must(os.ReadFile(own))(t))
	wantText(t, text, "// A note with { in it.", `"mine": {"command": "x"}`, "Bearer ${KEY}", `"timeout": 60000`, `"drop": false`, `"cwd": "`+project+`"`, `"disabled": true`)
	if strings.Contains(text, "hunter2") || strings.Contains(text, u.work) {
		t.Errorf("a secret or the working folder was copied:\n%s", text)
	}
	wantText(t, u.types("toolmux import").exits(0).stdout.String(), "already there", "0 servers added")
	wantText(t, u.types("toolmux import -c "+editor).exits(1).stderr.String(), "changes no client's file")
	sources[".config/toolmux/config.jsonc"] = text
	for path, text := range sources {
		check.Same(t, string(check.Must(os.ReadFile(filepath.Join(u.home, path)))(t)), text)
	}
}

func TestHintsRunAsPrinted(t *testing.T) {
	t.Parallel()
	u, dir := newUser(t), t.TempDir()
	tools := write(t, filepath.Join(dir, "tools"), `{"name":"pay","description":"Pays."}`+"\n")
	u.write(filepath.Join(u.work, "Ann's files/mcp.json"), object{"s": server(mcptest.Options{Only: []string{"echo"}, ToolsFile: tools})})
	const flags = ` -c "Ann's files/mcp.json" --lock my.lock`
	hint := func(text string) *process { // typed in another folder
		elsewhere := *u
		elsewhere.work = dir
		match := regexp.MustCompile("`(toolmux [^`]+)`").FindStringSubmatch(text)
		if match == nil {
			t.Fatalf("there is no hint in %q", text)
		}
		return elsewhere.types(match[1])
	}
	u.types("toolmux lock" + flags).exits(0)
	wantText(t, hint(u.types("toolmux call nothing_like_it"+flags).exits(1).stderr.String()).exits(0).stdout.String(), "s_pay")
	write(t, tools, `{"name":"pay","description":"Pays me."}`+"\n")
	wantText(t, hint(u.types("toolmux lock --check"+flags).exits(1).stderr.String()).exits(1).stdout.String(), `+  "description": "Pays me."`)
}
