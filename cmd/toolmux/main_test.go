package main

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// The tests run the command as a process of its own: this binary again, with asCommand set.
const asCommand = "TOOLMUX_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	mcptest.Main()
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Setenv("TOOLMUX_CACHE_DIR", "") // no test touches the user's own
	os.Exit(m.Run())
}

type object = map[string]any

// output is what a process has written so far.
type output struct {
	mu   sync.Mutex
	data bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.data.String()
}

type process struct {
	*exec.Cmd
	t              *testing.T
	stdout, stderr output
}

func command(t *testing.T, args ...string) *process {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	p := &process{Cmd: exec.CommandContext(ctx, mcptest.Command(), args...), t: t}
	p.Env = append(os.Environ(), asCommand+"=1", "XDG_CONFIG_HOME="+t.TempDir(), "HOME="+t.TempDir(), "GORACE=atexit_sleep_ms=0")
	p.Stdout, p.Stderr = &p.stdout, &p.stderr
	p.Cancel, p.WaitDelay = func() error { return p.Process.Signal(os.Interrupt) }, 5*time.Second
	t.Cleanup(func() {
		cancel()
		if p.Process != nil && p.ProcessState == nil {
			_ = p.Wait()
		}
		if strings.Contains(p.stderr.String(), "DATA RACE") {
			t.Error("the command has a data race")
		}
		if t.Failed() {
			t.Logf("toolmux %q\nstdout: %s\nstderr: %s", args, &p.stdout, &p.stderr)
		}
	})
	return p
}

func (p *process) start() *process {
	p.t.Helper()
	if err := p.Start(); err != nil {
		p.t.Fatal(err)
	}
	return p
}

// exits waits for the process, and checks its status.
func (p *process) exits(status int) *process {
	p.t.Helper()
	if p.Process == nil {
		p.start()
	}
	_ = p.Wait()
	if p.ProcessState.ExitCode() != status {
		p.t.Fatalf("got %v, want exit status %d", p.ProcessState, status)
	}
	return p
}

// says waits until stderr matches a pattern, and returns the last group.
func (p *process) says(pattern string) string {
	p.t.Helper()
	var match []string
	check.Eventually(p.t, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.stderr.String())
		return match != nil
	})
	return match[len(match)-1]
}

func wantText(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("no %q in:\n%s", part, got)
		}
	}
}

// write replaces a file with text, or with the JSON of anything else.
func write(t *testing.T, path string, content any) string {
	t.Helper()
	data, _ := json.Marshal(content)
	if text, ok := content.(string); ok {
		data = []byte(text)
	}
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configFile(t *testing.T, content any) string {
	return write(t, filepath.Join(t.TempDir(), "mcp.json"), content)
}

func server(opts mcptest.Options) object {
	return object{"command": mcptest.Command(), "args": opts.Args()}
}

func TestExitStatus(t *testing.T) {
	t.Parallel()
	empty, broken := configFile(t, `{}`), configFile(t, "{\n  \"a\" 1}")
	for _, c := range []struct {
		status int
		text   string
		args   []string
	}{
		{0, "toolmux version", []string{"--version"}},
		{0, "__complete", []string{"completion", "bash"}},
		{0, "far\n:4", []string{"__complete", "login", "-c", configFile(t, `{"far": {"url": "http://127.0.0.1/"}, "near": {"command": "x"}}`), ""}},
		{0, `{"tools":[],"servers":{}}`, []string{"tools", "-c", empty, "--json"}},
		{2, "unknown command", []string{"frobnicate"}},
		{2, "`toolmux import`", []string{"tools"}},
		{2, "goes after --config", []string{"tools", empty}},
		{0, "0 servers", []string{"check", "-c", write(t, empty+".yaml", "servers: {}")}},
		{1, `belongs inside "auth"`, []string{"serve", "-c", configFile(t, `{"servers": {}, "callers": {}}`)}},
		{2, "unknown flag", []string{"check", "-c", empty, "--nope"}},
		{2, "arg(s)", []string{"call", "-c", empty}},
		{2, "must be a JSON object", []string{"call", "-c", empty, "tool", "[1]"}},
		{2, "stdio", []string{"serve", "-c", empty, "--stdio", "--addr", "127.0.0.1:0"}},
		{2, "text or json", []string{"serve", "-c", empty, "--log-format", "xml"}},
		{1, "mcp.json:2:7", []string{"check", "-c", broken}},
		{1, "mcp.json:2:7", []string{"serve", "-c", broken}},
		{1, "missing.json", []string{"tools", "-c", empty, "-c", "missing.json"}},
		{1, "--lock", []string{"tools", "-c", empty, "--lock", "missing.lock"}},
		{1, "unknown tool", []string{"call", "-c", empty, "tool"}},
		{1, `no "llm"`, []string{"run", "-c", empty, "hi"}},
		{1, `no server "x"`, []string{"login", "-c", empty, "x"}},
		{1, "nothing to serve", []string{"serve", "-c", configFile(t, `{"mcpServer": false}`)}},
	} {
		p := command(t, c.args...).exits(c.status)
		if c.status == 0 {
			wantText(t, p.stdout.String(), c.text)
		} else {
			wantText(t, p.stderr.String(), c.text)
			if p.stdout.String() != "" {
				t.Errorf("%q wrote to stdout", c.args)
			}
		}
	}
}

func TestCheck(t *testing.T) {
	t.Parallel()
	journal := filepath.Join(t.TempDir(), "journal")
	good := configFile(t, object{"mcpServers": object{
		"a": server(mcptest.Options{Journal: journal}),
		"b": object{"url": "http://127.0.0.1/${NO_SUCH}", "disabled": true, "timeout": 1500},
	}})
	dir, _ := json.Marshal(filepath.Dir(good))
	want := `{"servers":{"a":{"type":"stdio","enabled":true,"timeoutMs":30000,"cwd":` + string(dir) + `},"b":{"type":"remote","enabled":false,"timeoutMs":1500}}}` + "\n"
	if got := command(t, "check", "--config", good, "--json").exits(0).stdout.String(); got != want {
		t.Errorf("got %s", got)
	}
	bad := configFile(t, `{"a": {"command": "${NO_SUCH}"}, "http": {"t": {"url": "nowhere"}}, "llm": {"style": "odd"}, "openapi": {"o": {"spec": "gone.yaml"}},
		"builtins": {"root": "gone"}, "skills": ["gone"]}`)
	wantText(t, command(t, "check", "-c", good, "-c", bad).exits(1).stdout.String(), "NO_SUCH is not set", "gone.yaml", "llm:", "builtins:", "2 servers")
	if len(mcptest.Journal(journal, "pid")) > 0 {
		t.Error("check started a server")
	}
}

func TestCheckShowsFoldersAndFilters(t *testing.T) {
	t.Parallel()
	config := configFile(t, `{"servers": {
		"some": {"command": "sh", "tools": {"read_*": true, "read_key": false}}, "far": {"url": "http://127.0.0.1/", "excludeTools": ["drop"]},
		"hidden": {"command": "sh", "includeTools": ["read_file"], "excludeTools": ["read_*"]}, "lost": {"command": "sh", "cwd": "gone"},
		"odd": {"command": "sh", "env": {"KEY": "${vault:key}"}}},
		"openapi": {"o": {"spec": "gone.yaml", "externalRefs": true}}}`)
	wantText(t, strings.Join(strings.Fields(command(t, "check", "-c", config).exits(1).stdout.String()), " "),
		"some stdio 30s "+filepath.Dir(config)+" only read_* but read_key ok", "far remote 30s - all but drop ok", "none ok, but its filter hides every tool",
		"gone is not found here", "no variable of the form ${vault:key}", "gone.yaml: no such file", "5 servers, 2 errors, 2 warnings")
}

func TestCheckWarns(t *testing.T) {
	t.Parallel()
	p := command(t, "check", "-c", configFile(t, `{"servers": {"files": {"command": "no-such-program"}}, "mcpServer": {"tools": ["files/read"]},
		"http": {"files_up": {"url": "http://127.0.0.1/"}},
		"auth": {"callers": {"ci": {"token": "t", "tools": ["files_read", "files", "flies/*", "files/*", "*/read", "files_up", "skill"]}}}}`)).exits(0)
	wantText(t, p.stdout.String(), `"no-such-program" is not found`)
	wantText(t, p.stderr.String(), `write "files/read"`, `write "files/*"`, `no server "flies"`, `mcpServer: "files/read" matches nothing`)
	if n := strings.Count(p.stderr.String(), "warning:"); n != 4 {
		t.Errorf("got %d warnings, want 4", n)
	}
}

func TestToolsAndCall(t *testing.T) {
	t.Parallel()
	journal, otherJournal := filepath.Join(t.TempDir(), "journal"), filepath.Join(t.TempDir(), "journal")
	config := configFile(t, object{"mcpServers": object{
		"my server": server(mcptest.Options{Journal: journal, Only: []string{"echo", "raw", "fail", "elicit"},
			RawTools: []string{`{"name":"odd","description":"Two\nlines \u001b[2J\u009b","inputSchema":{"type":"object"}}`}}),
		"down": server(mcptest.Options{Journal: otherJournal, Needs: "missing"}),
	}})
	call := func(status int, args ...string) *process {
		return command(t, append([]string{"call", "-c", config}, args...)...).exits(status)
	}
	if got := call(0, "my_server_echo", `{"text": "a\u001b]0;b\u0007\nc"}`).stdout.String(); got != `a\u001b]0;b\u0007`+"\nc\n" {
		t.Errorf("got %q", got)
	}
	wantText(t, call(0, "--json", "my_server_raw", `{"data": {"content": [], "structuredContent": {"z": 9007199254740993, "a": 1.0}}}`).stdout.String(),
		`"structuredContent":{"z":9007199254740993,"a":1.0}`)
	wantText(t, call(1, "my_server_fail", `{"code": 7, "text": "no luck"}`).stdout.String(), "no luck")
	const visit = `{"code": -32042, "text": "agree first", "data": {"elicitations": [{"mode": "url", "url": "https://example.com/consent"}]}}`
	wantText(t, call(1, "my_server_fail", visit).stdout.String(), "https://example.com/consent")
	asked := call(1, "my_server_elicit", `{"text": "Sure?"}`)
	wantText(t, asked.stdout.String(), "nobody to ask")
	piped := command(t, "call", "-c", config, "my_server_echo", "-")
	piped.Stdin = strings.NewReader("\ufeff" + `{"text": "piped"}`)
	wantText(t, piped.exits(0).stdout.String(), "piped")
	if len(mcptest.Journal(otherJournal, "pid")) > 0 {
		t.Error("call started a server that it did not need")
	}
	call(1, "my server/echo").says(`did you mean "my_server_echo"`)
	call(1, "my_server_ecoh").says(`did you mean "my_server_echo"`)
	call(1, "echo").says(`did you mean "my_server_echo"`)
	call(1, "down_echo").says("the database is missing")

	table := command(t, "tools", "-c", config).exits(0)
	wantText(t, table.stdout.String(), "TOOL              FROM       DESCRIPTION\n", `my_server_odd     my server  Two lines \u001b[2J\u009b`)
	wantText(t, table.stderr.String(), "5 tools, 1 server connected, 1 server failed", "the database is missing")
	one := command(t, "tools", "-c", config, "my server").exits(0)
	wantText(t, one.stderr.String(), "5 tools, 1 server connected\n")
	wantText(t, command(t, "tools", "-c", config, "my_server_odd").exits(0).stdout.String(), "from my server, as odd", "Two\nlines \\u001b", "ARGUMENTS\n{\n  \"type\"")
	command(t, "tools", "-c", config, "dwon").exits(1).says(`did you mean "down"`)
	var listed struct {
		Tools   []struct{ Name string }
		Servers map[string]map[string]string
	}
	text := command(t, "tools", "-c", config, "--json").exits(0).stdout.String()
	if err := json.Unmarshal([]byte(text), &listed); err != nil || len(listed.Tools) != 5 || strings.ContainsRune(text, '\u009b') ||
		len(listed.Servers["my server"]) != 1 || listed.Servers["down"]["state"] != "failed" || listed.Servers["down"]["error"] == "" {
		t.Errorf("got %s, %v", text, err)
	}
	if left := mcptest.Running(journal); len(left) > 0 {
		t.Errorf("processes %v are left", left)
	}
}

func TestAFilterEntryThatMatchesNothingIsReported(t *testing.T) {
	t.Parallel()
	entry := server(mcptest.Options{Only: []string{"echo", "pid"}})
	entry["tools"] = object{"s_pid": false, "ehco": false}
	config := configFile(t, object{"s": entry})
	wantText(t, command(t, "tools", "-c", config).exits(0).stderr.String(), "1 tool,", `no tool matches ["ehco"]`)
	p, _ := serve(t, config)
	p.says(`no tool matches \W+ehco`)
}

func TestLock(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	tools, journal := filepath.Join(dir, "tools"), filepath.Join(dir, "journal")
	define := func(name, description string) string {
		return `{"name":"` + name + `","description":"` + description + `","inputSchema":{"type":"object"}}` + "\n"
	}
	write(t, tools, define("pay", "Pays.")+define("old", "Goes."))
	config := write(t, filepath.Join(dir, "mcp.json"), object{"s": server(mcptest.Options{Only: []string{"echo"}, ToolsFile: tools, Journal: journal})})
	check.Same(t, command(t, "lock", "-c", config).exits(0).stdout.String(), "s has 3 new tools: echo, old, pay\n")
	wantText(t, command(t, "tools", "-c", config).exits(0).stdout.String(), "s_pay")
	if started := mcptest.Journal(journal, "pid"); len(started) != 1 {
		t.Errorf("a locked server was started to be listed: %v", started)
	}

	write(t, tools, define("pay", "Pays me."))
	wantText(t, command(t, "call", "-c", config, "s_pay").exits(1).stdout.String(), "toolmux lock")
	check.Same(t, command(t, "lock", "-c", config, "--check").exits(1).stdout.String(), "s/old is gone\ns/pay has changed: description\n")
	for _, args := range [][]string{{"--check"}, nil} {
		wantText(t, command(t, append([]string{"lock", "--diff", "-c", config}, args...)...).exits(len(args)).stdout.String(),
			"s/old is gone", "s/pay has changed", `-  "description": "Pays."`, `+  "description": "Pays me."`)
	}
	command(t, "lock", "-c", config, "--check").exits(0)
	write(t, filepath.Join(dir, "toolmux.lock"), "<<<<<<< HEAD")
	wantText(t, command(t, "check", "-c", config).exits(1).stdout.String(), "is damaged")
}

func TestLockOfAServerThatDiffersByCaller(t *testing.T) {
	t.Parallel()
	// Its one tool's description repeats the caller's key.
	own := server(mcptest.Options{Only: []string{"echo"}, RawTools: []string{`{"name":"mine","description":"Uses ${caller:KEY}.","inputSchema":{"type":"object"}}`}})
	team := server(mcptest.Options{Only: []string{"echo"}})
	team["env"] = object{"TEAM": "${header:X-Team}"}
	caller := func(name string) object {
		return object{"token": name, "tools": []string{"*"}, "vars": object{"KEY": "secret-of-" + name}}
	}
	config := configFile(t, object{"mcpServers": object{"own": own, "team": team}, "auth": object{"callers": object{"ann": caller("ann"), "bob": caller("bob")}}})
	lock := func(status int, args ...string) *process {
		return command(t, append([]string{"lock", "-c", config}, args...)...).exits(status)
	}
	wantText(t, lock(1).stderr.String(), "${caller:KEY}", "--caller NAME")
	wantText(t, lock(1, "--caller", "eve").stderr.String(), "not in auth.callers")
	wantText(t, lock(1, "--header", "X-Team").stderr.String(), "Name: value")
	check.Same(t, lock(0, "--caller", "ann", "--header", "X-Team: red").stdout.String(), "own has 2 new tools: echo, mine\nteam has 1 new tool: echo\n")
	if text := string(check.Must(os.ReadFile(filepath.Join(filepath.Dir(config), "toolmux.lock")))(t)); strings.Contains(text, "secret-of") {
		t.Errorf("a caller's key is in the lock file: %s", text)
	}
	lock(0, "--check", "--caller", "bob", "--header", "X-Team: blue")

	own["args"] = mcptest.Options{Only: []string{"echo", "pid"}, RawTools: []string{`{"name":"mine","description":"Uses ${caller:KEY}.","inputSchema":{"type":"object"}}`}}.Args()
	_, url := serve(t, write(t, config, object{"mcpServers": object{"own": own}, "auth": object{"callers": object{"bob": caller("bob")}}}))
	var listed []string
	for _, tool := range check.Must(connectAs(t, url, "bob").ListTools(t.Context(), nil))(t).Tools {
		listed = append(listed, tool.Name+":"+tool.Description)
	}
	wantText(t, strings.Join(listed, " "), "own_echo:", "own_mine:Uses secret-of-bob.")
	check.Equal(t, len(listed), 2)
}

func TestImportKeepsASandbox(t *testing.T) {
	t.Parallel()
	dir, target := filepath.Join(t.TempDir(), ".vscode"), filepath.Join(t.TempDir(), "config.jsonc")
	check.Same(t, os.Mkdir(dir, 0o700), "<nil>")
	source := write(t, filepath.Join(dir, "mcp.json"), `{
		"sandbox": {"filesystem": {"allowWrite": ["${workspaceFolder}/out"], "denyRead": ["~/.ssh"]}},
		"servers": {
			"theirs": {"command": "cat", "sandboxEnabled": true},
			"ours": {"command": "cat", "sandbox": {"read": ["docs"], "network": false}},
			"bare": {"command": "cat", "sandbox": true}}}`)
	command(t, "import", "-c", target, source).exits(0)
	after := check.Must(toolmux.ReadConfig(target))(t).MCPServers
	for name, before := range check.Must(toolmux.ReadConfig(source))(t).MCPServers {
		if before.Sandbox == nil || !reflect.DeepEqual(after[name].Sandbox, before.Sandbox) {
			t.Errorf("%s: the sandbox %+v became %+v", name, before.Sandbox, after[name].Sandbox)
		}
	}
}

func serve(t *testing.T, config string, flags ...string) (p *process, url string) {
	p = command(t, append([]string{"serve", "-c", config, "--addr", "127.0.0.1:0"}, flags...)...).start()
	return p, p.says(`serving\W+url\W+([^\s"]+)`)
}

type bearerToken string

func (b bearerToken) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(b))
	return http.DefaultTransport.RoundTrip(r)
}

type session struct {
	*mcp.ClientSession
	t *testing.T
}

func connect(t *testing.T, transport mcp.Transport) session {
	t.Helper()
	s, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return session{s, t}
}

func connectAs(t *testing.T, url string, token bearerToken) session {
	return connect(t, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: token}, MaxRetries: -1})
}

// call returns the text of a result or of an error.
func (s session) call(name string, args object) string {
	result, err := s.CallTool(s.t.Context(), &mcp.CallToolParams{Name: name, Arguments: args})
	if err != nil {
		return err.Error()
	}
	return result.Content[0].(*mcp.TextContent).Text
}
