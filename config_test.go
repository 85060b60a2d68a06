package toolmux_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func ExampleParseConfig() {
	config, err := toolmux.ParseConfig([]byte(`{
		// As VS Code writes it.
		"servers": {
			"files": {"command": "npx", "args": ["server-filesystem", "${FILES_ROOT:-/srv}"]},
			"search": {"url": "https://example.com/mcp", "headers": {"X-Key": "${input:search-key}"}},
		},
	}`))
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(config.MCPServers["files"].Args)
	fmt.Println(config.MCPServers["search"].Err)
	// Output:
	// [server-filesystem /srv]
	// headers.X-Key: the input search-key has no value; set the variable SEARCH_KEY
}

func configWrite(t testing.TB, dir, name, content string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func configRead(t *testing.T, paths ...string) *toolmux.Config {
	t.Helper()
	config, err := toolmux.ReadConfig(paths...)
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func TestConfigDialects(t *testing.T) {
	dir, home := t.TempDir(), t.TempDir()
	for name, value := range map[string]string{"HOME": home, "USERPROFILE": home, "V": "val", "TWICE": "${V}", "EMPTY": "", "MY_KEY": "key"} {
		t.Setenv(name, value)
	}
	configWrite(t, dir, ".env", "\ufeff# note\r\nexport A=file\r\nB=\"pa$SWORD\"\r\nC=gone\r\n")
	configWrite(t, dir, "key.txt", "from-file\n")
	type (
		server = toolmux.ServerConfig
		pairs  = map[string]string
		tools  = map[string]bool
	)
	const link = "https://example.com/mcp"
	for _, c := range []struct {
		path, text string
		want       server
	}{
		{"own.json", `{"mcpServers":{"s":{"args":["b"],"type":"local","command":["x","a"],"timeout":1500,"callTimeout":2e3,"idleTimeout":"3000","prefix":"",
			"protocolVersion":"2025-11-25","inheritEnv":["A"],"tools":{"drop":false},"cwd":"."}}}`,
			server{
				Command: "x", Args: []string{"a", "b"}, Timeout: 1500 * time.Millisecond, CallTimeout: 2 * time.Second, IdleTimeout: 3 * time.Second,
				Prefix: new(""), ProtocolVersion: "2025-11-25", InheritEnv: []string{"A"}, Tools: tools{"drop": false},
			}},
		{"own.json", `{"s":{"command":"./bin/x","cwd":"sub","inheritEnv":true},"skills":[]}`, server{Command: filepath.Join(dir, "sub/bin/x"), Dir: filepath.Join(dir, "sub"), InheritAllEnv: true}},
		{"own.json", `{"s":{"command":" x ","maxTools":10.0,"maxPages":"20"}}`, server{Command: "x", MaxTools: 10, MaxPages: 20}},
		{"own.json", `{"s":{"command":"npx -y ${V}"}}`, server{Command: "npx", Args: []string{"-y", "val"}}},
		{"own.json", `{"s":{"command":"~/My Apps/x","args":["$HOME/a","~b",8080]}}`, server{Command: home + "/My Apps/x", Args: []string{home + "/a", "~b", "8080"}}},
		{".mcp.json", `{"s":{"command":"x","args":["${V}${env:V}{env:V}","${NONE:-${V}}","${EMPTY:-d}","${NONE:-}","${TWICE}","$V ${1} ${f%.c} $${V}","{file:key.txt}"]}}`,
			server{Command: "x", Args: []string{"valvalval", "val", "d", "", "${V}", "$V ${1} ${f%.c} ${V}", "from-file"}}},
		{".mcp.json", `{"s":{"type":"sse","url":"` + link + `","oauth":false}}`, server{URL: link, SSE: true, OAuth: &toolmux.OAuthConfig{Disabled: true}}},
		{".mcp.json", `{"s":{"command":"x","enabled":false,"args":["${NONE}"]}}`, server{Command: "x", Args: []string{"${NONE}"}, Disabled: true}},
		{".vscode/mcp.json", `{"inputs":[{"id":"d","default":"dflt"}],"servers":{"s":{"command":"x","tools":["*"],"dev":{},"envFile":"${workspaceFolder}/.env",
			"args":["${input:my-key}","${input:d}","${userHome}${/}","${workspaceFolderBasename}"],"env":{"A":1,"C":null},/* c */},},}`,
			server{Command: "x", Args: []string{"key", "dflt", home + string(filepath.Separator), filepath.Base(dir)}, Env: pairs{"A": "1", "B": "pa$SWORD"}}},
		{".vscode/settings.json", `{"http":{"proxy":"x"},"mcp":{"inputs":[],"servers":{"s":{"command":"x","tools":[]}}}}`, server{Command: "x", Tools: tools{"": true}}},
		{".cursor/mcp.json", `{"mcpServers":{"s":{"url":"` + link + `","auth":{"CLIENT_ID":"${V}","scopes":["a"]}}}}`,
			server{URL: link, OAuth: &toolmux.OAuthConfig{ClientID: "val", Scopes: []string{"a"}}}},
		{"mcp_config.json", `{"mcpServers":{"s":{"serverUrl":"` + link + `","disabledTools":["a"]}}}`, server{URL: link, Tools: tools{"a": false}}},
		{".gemini/settings.json", `{"skills":{"enabled":true},"mcp":{"allowed":["s"]},"tools":{"exclude":["s__c"]},
			"mcpServers":{"s":{"httpUrl":"` + link + `","headers":{"K":"$V"},"timeout":60,"includeTools":["a","b"],"excludeTools":["b"]}}}`,
			server{URL: link, Headers: pairs{"K": "val"}, Timeout: 60 * time.Millisecond, Tools: tools{"a": true, "b": false, "c": false}}},
		{".gemini/settings.json", `{"mcp":{"excluded":["s"]},"mcpServers":{"s":{"command":"x","includeTools":["a"],"excludeTools":["a"]}}}`,
			server{Command: "x", Disabled: true, Tools: tools{"": true, "a": false}}},
		{"cline_mcp_settings.json", `{"mcpServers":{"s":{"command":"x","timeout":60}}}`, server{Command: "x", Timeout: time.Minute}},
		{"copy.json", `{"mcpServers":{"s":{"transport":{"type":"streamableHttp","url":"` + link + `"},"timeout":60}}}`, server{URL: link, Timeout: time.Minute}},
		{"copy.json", `{"mcpServers":{"s":{"command":"x","timeout":60,"alwaysAllow":["a"]}}}`, server{Command: "x", Timeout: time.Minute}},
		{".zed/settings.json", `{"context_servers":{"s":{"command":{"path":"x","args":["a"],"env":{"A":"b"}},"timeout":5,"settings":{}}}}`,
			server{Command: "x", Args: []string{"a"}, Env: pairs{"A": "b"}, Timeout: 5 * time.Second}},
		{"opencode.jsonc", `{"mcp":{"s":{"type":"local","command":["x"],"environment":{"A":"{env:V}"}}},"tools":{"s_del*":false,"s_get":true,"bash":false},"permission":{"s_put":"deny","*":{}}}`,
			server{Command: "x", Env: pairs{"A": "val"}, Tools: tools{"del*": false, "put": false}}},
		{"opencode.json", `{"tools":{"s*":false,"s_get":true},"mcp":{"servers":{"s":{"type":"remote","url":"` + link + `","timeout":{"startup":1000,"execution":2000},"oauth":{"scope":"a b"}}}}}`,
			server{URL: link, Timeout: time.Second, CallTimeout: 2 * time.Second, Tools: tools{"get": true}, OAuth: &toolmux.OAuthConfig{Scopes: []string{"a", "b"}}}},
		{".codex/config.toml", "[agents]\nmax_threads = 2\n[mcp_servers.s]\ncommand = 'x'\nenv_vars = ['A', {name = 'B'}]\nstartup_timeout_sec = 1.5\ntool_timeout_sec = 90\n" +
			"enabled_tools = ['a']\n[mcp_servers.s.tools.a]\napproval_mode = 'approve'\n",
			server{Command: "x", InheritEnv: []string{"A", "B"}, Timeout: 1500 * time.Millisecond, CallTimeout: 90 * time.Second, Tools: tools{"a": true}}},
		{"codex", "[mcp_servers.s]\nurl = '" + link + "'\nbearer_token_env_var = 'V'\nhttp_headers = {A = 'b'}\nenv_http_headers = {C = 'V', D = 'NONE'}\n",
			server{URL: link, Headers: pairs{"Authorization": "Bearer val", "A": "b", "C": "val"}}},
		{"own.json", `{"s":{"command":"x","tools":["read_*","a"],"includeTools":["read_file","b"]}}`, server{Command: "x", Tools: tools{"read_file": true}}},
		{"crush.json", `{"lsp":{"go":{"command":"gopls"}},"mcp":{"s":{"type":"http","url":"` + link + `","timeout":120,"disabled_tools":["a"],
			"headers":{"A":"Bearer $V","B":"$(echo $V)"},"oauth":true,"oauth_client_id":"$V"}}}`,
			server{URL: link, Timeout: 2 * time.Minute, Headers: pairs{"A": "Bearer val", "B": "val"}, Tools: tools{"a": false}, OAuth: &toolmux.OAuthConfig{ClientID: "val"}}},
		{".amazonq/mcp.json", `{"mcpServers":{"s":{"command":"x","timeout":60000,"autoApprove":[]}}}`, server{Command: "x", Timeout: time.Minute}},
		{"copy.json", `{"mcpServers":{"s":{"command":"x","timeout":60000,"autoApprove":[]}}}`, server{Command: "x", Timeout: time.Minute}},
		{".amazonq/cli-agents/dev.json", `{"name":"dev","tools":["fs_read","@s/get","@other"],"allowedTools":["@s"],"mcpServers":{"s":{"command":"x"}}}`,
			server{Command: "x", Tools: tools{"get": true}}},
		{".kiro/agents/dev.json", `{"tools":["read"],"mcpServers":{"s":{"command":"x"}}}`, server{Command: "x", Tools: tools{"": true}}},
		{".kiro/settings/mcp.json", `{"mcpServers":{"s":{"command":"./x","timeout":2000,"autoApprove":["*"]}}}`, server{Command: filepath.Join(dir, "x"), Timeout: 2 * time.Second}},
		{".amp/settings.json", `{"amp.mcpServers":{"s":{"command":"x","includeTools":["a*"]}},"amp.tools.disable":["mcp__s__ab"]}`,
			server{Command: "x", Tools: tools{"a*": true, "ab": false}}},
		{".amp/settings.json", `{"amp.mcpServers":{"s":{"command":"x","args":["b"]}},"amp.mcpPermissions":[{"matches":{"url":"*"},"action":"allow"},
			{"matches":{"command":"x","args":"a*"},"action":"allow"},{"matches":{"command":"*"},"action":"reject"}]}`, server{Command: "x", Args: []string{"b"}, Disabled: true}},
		{".kilocode/mcp.json", `{"mcpServers":{"s":{"command":"x","timeout":60}}}`, server{Command: "x", Timeout: time.Minute}},
		{".kilo/kilo.jsonc", `{"mcp":{"s":{"type":"local","command":["x"],"timeout":10000}},"permission":{"s_put":"deny"}}`,
			server{Command: "x", Timeout: 10 * time.Second, Tools: tools{"put": false}}},
		{".copilot/mcp-config.json", `{"mcpServers":{"s":{"type":"local","command":"x","tools":["*"],"env":{"A":"$V"},"timeout":5000}}}`,
			server{Command: "x", Env: pairs{"A": "val"}, Timeout: 5 * time.Second}},
		{".continue/mcpServers/s.yaml", "name: Mine\nschema: v1\nrules:\n  - Be brief\nmcpServers:\n  - name: s\n    command: x\n    args: [1.10, 0123, no, 2027-01-02]\n" +
			"    env:\n      A: ${{ secrets.V }}\n    connectionTimeout: 5000\n",
			server{Command: "x", Args: []string{"1.10", "0123", "no", "2027-01-02"}, Env: pairs{"A": "val"}, Timeout: 5 * time.Second}},
		{"continue", "# mine\nmcpServers:\n- name: s\n  type: streamable-http\n  url: " + link + "\n  requestOptions: {headers: {A: b}}\n", server{URL: link, Headers: pairs{"A": "b"}}},
		{"goose.yaml", "extensions:\n  developer: {type: builtin, enabled: true}\n  s:\n    type: stdio\n    cmd: x\n    args: [$V]\n    envs: {A: b}\n    env_keys: [K]\n" +
			"    timeout: 300\n    available_tools: []\n    enabled: True\n",
			server{Command: "x", Args: []string{"$V"}, Env: pairs{"A": "b"}, InheritEnv: []string{"K"}, Timeout: 5 * time.Minute}},
		{"goose.yaml", "base: &base {type: streamable_http, available_tools: [a]}\nextensions:\n  s:\n    <<: *base\n    available_tools: [b]\n    uri: " + link +
			"\n    envs: {T: own}\n    headers: {A: $T $V}\n", server{URL: link, Env: pairs{"T": "own"}, Headers: pairs{"A": "own val"}, Tools: tools{"b": true}}},
	} {
		if c.want.Command != "" && c.want.Dir == "" {
			c.want.Dir = dir
		}
		utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(c.text)
		for _, text := range []string{c.text, "\ufeff" + strings.ReplaceAll(c.text, "\n", "\r\n"), strings.ReplaceAll(c.text, "\n", "\r"), utf16} {
			servers := configRead(t, configWrite(t, dir, c.path, text)).MCPServers
			if got := servers["s"]; len(servers) != 1 || !reflect.DeepEqual(got, c.want) {
				t.Errorf("%s %s\n got %+v\nwant %+v", c.path, c.text, servers, c.want)
				break
			}
		}
	}
}

func TestConfigForEveryProjectUsesTheWorkingFolder(t *testing.T) {
	home, work := t.TempDir(), t.TempDir()
	for _, name := range []string{"HOME", "USERPROFILE", "AppData"} {
		t.Setenv(name, home)
	}
	t.Setenv("XDG_CONFIG_HOME", "")
	t.Chdir(work)
	settings, _ := os.UserConfigDir()
	const entry = `{"s": {"command": "x", "args": ["${workspaceFolder}"], "cwd": "sub"}}`
	for path, text := range map[string]string{
		filepath.Join(home, ".codex/config.toml"):             "[mcp_servers.s]\ncommand = 'x'\nargs = ['${workspaceFolder}']\ncwd = 'sub'",
		filepath.Join(home, ".gemini/settings.json"):          `{"mcpServers":` + entry + `}`,
		filepath.Join(home, ".kiro/agents/dev.json"):          `{"mcpServers":` + entry + `}`,
		filepath.Join(home, ".config/opencode/opencode.json"): `{"mcp":` + entry + `}`,
		filepath.Join(settings, "toolmux/config.jsonc"):       entry,
	} {
		s := configRead(t, configWrite(t, "", path, text)).MCPServers["s"]
		check.Same(t, []string{s.Dir, s.Args[0]}, fmt.Sprint([]string{filepath.Join(work, "sub"), work}))
	}

	// What the config itself reads never comes from the working folder.
	own := filepath.Join(settings, "toolmux")
	configWrite(t, own, "key", "own")
	configWrite(t, own, ".env", "B=own")
	c := configRead(t, configWrite(t, own, "config.jsonc", `{"s": {"command": "x", "env": {"A": "${file:key}"}, "envFile": ".env"}, "skills": ["skills"], "builtins": true}`))
	check.Same(t, []any{c.MCPServers["s"].Env, c.MCPServers["s"].Dir, c.Builtins.Root, c.Skills[0]},
		fmt.Sprint([]any{"map[A:own B:own]", work, work, filepath.Join(own, "skills")}))
}

func TestConfigClaudeProjects(t *testing.T) {
	project := t.TempDir()
	t.Chdir(filepath.Dir(configWrite(t, project, "src/main.go", "")))
	configWrite(t, project, ".git/HEAD", "")
	c := configRead(t, configWrite(t, t.TempDir(), ".claude.json", fmt.Sprintf(`{
		"mcpServers": {"both": {"command": "user"}, "off": {"command": "x"}},
		"projects": {
			%q: {"mcpServers": {"both": {"command": "project"}, "local": {"command": "x"}}, "disabledMcpServers": ["off"]},
			"/elsewhere": {"mcpServers": {"far": {"command": "x"}}}, "/empty": {"mcpServers": {}}}}`, project)))
	check.Same(t, []any{len(c.MCPServers), c.MCPServers["both"].Command, c.MCPServers["off"].Disabled, len(c.Warnings)}, "[3 project true 1]")
	check.Holds(t, c.Warnings, `/elsewhere are left out`, `"far"`)
}

func TestConfigSaysWhatIsInDoubt(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct{ path, text, want string }{
		{"a.json", `{"s":{"command":"x","timeout":120}}`, "timeout 120 is read as milliseconds"},
		{"a.json", `{"s":{"command":"x","timeout":60000,"autoApprove":[]}}`, "read as milliseconds, which makes 1m0s"},
		{"cline_mcp_settings.json", `{"s":{"command":"x","timeout":60000}}`, "read as seconds, as Cline does"},
		{"a.json", `{"s":{"command":"x","requestTimeoutMs":1}}`, `does not know "requestTimeoutMs"`},
		{"a.json", `{"s":{"url":"http://a","headers":{"A":"Bearer $HUNTER2"}}}`, "headers has text that looks like a variable"},
		{"a.json", `{"s":{"command":"x","args":["${env.HUNTER2}"]}}`, "args has text that looks like a variable"},
		{"a.json", `{"s":{"command":"x","args":["%HUNTER2%/a"]}}`, "args has text that looks like a variable"},
		{"a.json", `{"servers":{},"customizations":{"vscode":{"mcp":{"servers":{"s":{"command":"x"}}}}}}`, `"customizations.vscode.mcp" seems to hold servers`},
		{"goose/config.yaml", "extensions:\n  developer: {type: builtin, enabled: true}", `run inside Goose, and are left out: "developer"`},
		{"a.json", `{"s":{"command":"x","timeout":1000,"args":["$${1}","$HOME","50%"]},"off":{"timeout":5,"enabled":false}}`, ""},
	} {
		got := strings.Join(configRead(t, configWrite(t, dir, c.path, c.text)).Warnings, "\n")
		if !strings.Contains(got, c.want) || (got == "") != (c.want == "") || strings.Contains(got, "HUNTER2") {
			t.Errorf("%s: got %q, want %q", c.text, got, c.want)
		}
	}
	crush := configRead(t, configWrite(t, dir, "crush.json", `{"mcp":{"s":{"command":"x","env":{"A":"$(op read key)"}}}}`))
	check.Holds(t, crush.MCPServers["s"].Err, "runs no $(command)")
}

func TestConfigEnvFileIsLiteral(t *testing.T) {
	dir := t.TempDir()
	read := func(text string) toolmux.ServerConfig {
		configWrite(t, dir, ".env", text)
		return configRead(t, configWrite(t, dir, "a.json", `{"s":{"command":"x","envFile":".env"}}`)).MCPServers["s"]
	}
	for line, want := range map[string]string{
		`A="C:\new\tools"`: `C:\new\tools`, `A="C:\tools\"`: `C:\tools\`, `A=C:\new`: `C:\new`, `A='$B ${B}' # note`: "$B ${B}", `A=`: "", `A= # note`: "", `A=#fff`: "#fff",
		`  export A = b c#d  # note`: "b c#d", `A="{"k": "v"}"`: `{"k": "v"}`, `A=it's`: "it's", "A=\"one\n# two\"": "one\n# two", `A=""`: "", `A=b==`: "b==", `A=" #b "`: " #b ",
	} {
		for _, end := range []string{"\n", "\r\n", "\r"} {
			s := read(strings.ReplaceAll("# note\n\n"+line+"\nZ=\"last\"", "\n", end))
			if !reflect.DeepEqual(s.Env, map[string]string{"A": want, "Z": "last"}) {
				t.Errorf("%q with %q gave %q, %v", line, end, s.Env, s.Err)
			}
		}
	}
	for _, line := range []string{"hunter2", "A: hunter2", `A="hunter2`, `A="hunter2" more`, "=hunter2"} {
		if got := fmt.Sprint(read("Y=1\n" + line + "\nZ=\"last\"\n").Err); !strings.Contains(got, ".env:2: ") || strings.Contains(got, "hunter2") {
			t.Errorf("%q gave %s", line, got)
		}
	}
}

func TestConfigBadServerFailsAlone(t *testing.T) {
	for entry, want := range map[string]string{
		`7`:                                               "must be an object",
		`{"source":"extension"}`:                          `needs a "command" or a "url"`,
		`{"comand":"x"}`:                                  `did you mean "command"`,
		`{"command":"x","tool":{}}`:                       `did you mean "tools"`,
		`{"command":"x","blockedTools":["a"]}`:            "tool filter",
		`{"command":"x","tools":{"a":"no"}}`:              "true or false",
		`{"command":"x","tools":"a"}`:                     "tools: must be an object",
		`{"command":"x","disabled":"yes"}`:                "disabled: must be true or false",
		`{"command":"x","args":"a"}`:                      "args: must be a list",
		`{"command":"x","args":[null]}`:                   "args[0]",
		`{"command":"x","env":["A=hunter2"]}`:             "env: must be an object",
		`{"command":"x","env":{"A":{}}}`:                  "env.A: must be a string",
		`{"command":"x","env":{"A":"hunter2${NO_SUCH}"}}`: "env.A: the variable NO_SUCH is not set",
		`{"command":"${config:python}"}`:                  "only an editor",
		`{"command":"x","envFile":"missing.env"}`:         "missing.env",
		`{"command":"x","timeout":-1}`:                    "milliseconds",
		`{"command":"x","url":"http://a"}`:                "both",
		`{"type":"ws","url":"ws://a"}`:                    "not supported",
		`{"command":"x","args":["${vault:db/key}"]}`:      "no variable of the form ${vault:db/key}",
		`{"command":"x","args":["${{ inputs.key }}"]}`:    "no variable of the form ${{ inputs.key }}",
		`{"command":"x","maxTool":1}`:                     `did you mean "maxTools"`,
		`{"uses":"owner/block"}`:                          "only Continue",
		`{"type":"stdio"}`:                                `needs a "command"`,
		`{"url":"u:hunter2@a/mcp"}`:                       "http://",
		`{"url":"http://a","oauth":{"clientI":1}}`:        `did you mean "clientId"`,
	} {
		config, err := toolmux.ParseConfig([]byte(`{"mcpServers":{"bad":` + entry + `,"good":{"command":"x"}}}`))
		if err != nil {
			t.Fatal(err)
		}
		got := fmt.Sprint(config.MCPServers["bad"].Err)
		if !strings.Contains(got, want) || strings.Contains(got, "hunter2") || config.MCPServers["good"].Err != nil {
			t.Errorf("%s: got %q, want %q", entry, got, want)
		}
	}
}

var configFaults = []struct{ path, text, want string }{
	{"a.json", "{\n  \"é\": 1 \"b\": 2}", "a.json:2:10: "},
	{"a.json", "{\"a\": {\n", "a.json:2:1: "},
	{"a.json", "{} {}", "a.json:1:4: "},
	{"a.json", "{\"a\": \"\xe9\"}", "a.json:1:8: this is not UTF-8"},
	{"a.toml", "a = 1\nb = \n", "a.toml:2:5: "},
	{"a.yaml", "a: 1\n b: 2\n", "line 2"},
	{"a.yaml", "a: 1\na: 2\n", "already defined"},
	{"a.yaml", "a: 1\n---\nb: 2\n", "more than one"},
	{"a.yaml", "a: &a [*a]\n", "contains itself"},
	{"a.yaml", "- a\n", "mapping"},
	{"a.yaml", "mcpServers:\n  s:\n    command: x\n\u00a0\u00a0\u00a0\u00a0disabled: true\n", "line 4 has a no-break"},
	{"a.yaml", "s: {command: x, tools: {write\u3000: false}}\n", "line 1 has a no-break"},
	{"a.yaml", "# nothing\n", "empty"},
	{"a.json", "// nothing\n", "empty"},
	{"a.json", "[]", "must be a JSON object"},
	{"a.json", `{"mcpServers":[]}`, "mcpServers: must be an object"},
	{"a.json", `{"mcpservers":{"a":{"command":"x"}}}`, `did you mean "mcpServers"`},
	{"a.json", `{"mcpServers":{},"skils":[]}`, `did you mean "skills"`},
	{"a.json", `{"skills":"dir"}`, "skills: must be a list"},
	{"a.json", `{"llm":{"baseURL":"x"}}`, `llm: unknown key "baseURL"; did you mean "baseUrl"`},
	{"a.json", `{"llm":{"apiKey":"${NO_SUCH}"}}`, "llm.apiKey: the variable NO_SUCH"},
	{"a.json", `{"llm":{},"llm":{}}`, "twice"},
	{"a.json", `{"http":{"t":{"timeout":"soon"}}}`, "http.t.timeout: must be a number of milliseconds"},
	{"a.json", `{"mcpServer":{"tools":[],"tools":null}}`, "twice"},
	{"a.json", `{"mcpServers":{},"theme":"x","llm":{"model":"m","zzz":1}}`, `unknown key "zzz"`},
	{".gemini/settings.json", `{"mcpServer":{"toolz":[]}}`, `unknown key "toolz"`},
	{".gemini/settings.json", `{"auth":{"caller":{}}}`, `did you mean "callers"`},
	{".gemini/settings.json", `{"authentication":{"callers":{}}}`, `did you mean "auth"`},
	{"a.json", `{"auth":true}`, "auth: must be an object or false"},
	{"a.json", `{"auth":null}`, "auth: must be an object or false"},
	{"a.json", `{"auth":{}}`, `needs "callers" or "oidc"`},
	{"a.json", `{"auth":{"token":"x"}}`, `unknown key "token"`},
	{"a.json", `{"auth":{"url":"x","callers":{}}}`, `unknown key "url"`},
	{"a.json", `{"auth":{"callers":{"a":{"token":"t"}}}}`, `auth.callers.a: it needs "tools"`},
	{"a.json", `{"auth":{"callers":{"a":{"token":"t","tools":null}}}}`, `it needs "tools"`},
	{"a.json", `{"auth":{"callers":{"a":{"token":"${NO_SUCH:-}","tools":[]}}}}`, "not empty"},
	{"a.json", `{"auth":{"callers":{"a":{"token":"t","groups":["g"]}}}}`, `no group "g"`},
	{"a.json", `{"auth":{"callers":{"a":{"token":"t","tools":[],"rateLimit":0.5}}}}`, "a whole number"},
	{"a.json", `{"auth":{"callers":{"a#b":{"token":"t","tools":[]}}}}`, "hold #"},
	{"a.json", `{"auth":{"callers":{"a":{"subject":"s","tools":[]}}}}`, `needs the "oidc"`},
	{"a.json", `{"auth":{"callers":{"a":{"token":"t","tools":[]},"b":{"token":"t","tools":[]}}}}`, `same token or subject as "a"`},
	{"a.json", `{"auth":{"callers":{},"groups":{"g":{}}}}`, `auth.groups.g: it needs "tools"`},
	{"a.json", `{"auth":{"oidc":{"issuer":"http://example.com","audience":"a","tools":[]}}}`, "https"},
	{"a.json", `{"auth":{"oidc":{"issuer":"https://example.com","tools":[]}}}`, "audience"},
	{"a.json", `{"auth":{"oidc":{"issuer":"https://example.com","audience":"a"}}}`, `needs "tools"`},
}

func TestConfigFaults(t *testing.T) {
	dir := t.TempDir()
	for _, c := range configFaults {
		if _, err := toolmux.ReadConfig(configWrite(t, dir, c.path, c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.text, err, c.want)
		}
	}
	for _, text := range []string{strings.Repeat(" ", 16<<20+1), `{"a":` + strings.Repeat("[", 1<<20), "a = " + strings.Repeat("[", 1<<20)} {
		if _, err := toolmux.ParseConfig([]byte(text)); err == nil {
			t.Errorf("no error for %.20q", text)
		}
	}
}

func TestConfigSectionsAndLayers(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("V", "val")
	first := configWrite(t, dir, ".vscode/mcp.json", `{
		"servers": {"a": {"command": "old", "args": ["x"]}, "b": {"command": "b", "envFile": ".env"}},
		"skills": ["one"], "builtins": true, "auth": false, "mcpServer": {"tools": []}, "llm": {"model": "${V}"},
		"http": {"t": {"description": "${V}", "timeout": 250, "inputSchema": {"default": "${V}"}}},
		"openapi": {"near": {"spec": "a.yaml"}, "far": {"spec": "https://example.com/a.yaml"}}}`)
	c := configRead(t, first)
	for name, pair := range map[string][2]any{
		"skills":   {c.Skills, []string{filepath.Join(dir, "one")}},
		"builtins": {c.Builtins.Root, dir},
		"auth":     {c.Auth.Disabled, true},
		"tools":    {c.MCPServer.Tools, []string{}},
		"model":    {c.LLM.Model, "val"},
		"literal":  {c.HTTP["t"].Description, "${V}"},
		"schema":   {c.HTTP["t"].InputSchema, json.RawMessage(`{"default": "${V}"}`)},
		"timeout":  {c.HTTP["t"].Timeout, 250 * time.Millisecond},
		"specs":    {c.OpenAPI["near"].Spec + " " + c.OpenAPI["far"].Spec, filepath.Join(dir, "a.yaml") + " https://example.com/a.yaml"},
		"files":    {c.Files, []string{first, filepath.Join(dir, ".env")}},
	} {
		if !reflect.DeepEqual(pair[0], pair[1]) {
			t.Errorf("%s: got %v, want %v", name, pair[0], pair[1])
		}
	}
	c = configRead(t, first, configWrite(t, dir, "b/more.json",
		`{"a": {"command": "new"}, "agents": {"url": "https://example.com"}, "mcp": {"command": "x", "env": {}}, "skills": ["two"], "builtins": false, "mcpServer": false, "http": {"u": {}}}`))
	if a := c.MCPServers["a"]; a.Command != "new" || a.Args != nil || len(c.MCPServers) != 4 || len(c.HTTP) != 2 || c.Builtins != nil || c.LLM == nil ||
		c.MCPServer != nil || !c.NoMCPServer || !reflect.DeepEqual(c.Skills, []string{filepath.Join(dir, "one"), filepath.Join(dir, "b", "two")}) {
		t.Errorf("two files gave %+v", c)
	}
}

func TestConfigHeadersStartFromTheProject(t *testing.T) {
	dir, base := t.TempDir(), webServer(t, webEcho)
	key := configWrite(t, dir, "api.key", "{env:HOME}\n")
	const headers = `"headers": {"X-Key": "{file:api.key} ${workspaceFolderBasename} ${input:zone}"}`
	configWrite(t, dir, "a.yaml", `{"openapi": "3.0.0", "paths": {"/": {"get": {"operationId": "get"}}}}`)
	config := configRead(t, configWrite(t, dir, ".vscode/mcp.json", `{"inputs": [{"id": "zone", "default": "eu"}], "servers": {},
		"http": {"t": {"url": "`+base+`", `+headers+`}}, "openapi": {"o": {"spec": "a.yaml", "baseUrl": "`+base+`", `+headers+`}}}`))
	if !slices.Contains(config.Files, key) {
		t.Errorf("a new key would not reload: the files are %q", config.Files)
	}
	tk, _, _ := searchKit(t, toolmux.Options{Config: config})
	for _, name := range []string{"t", "o_get"} {
		tool, _ := tk.Get(name)
		webWant(t, name, webCall(t, tool, `{}`), "GET / {env:HOME} "+filepath.Base(dir)+" eu")
	}
}

func TestConfigPassesOverOthersSections(t *testing.T) {
	dir := t.TempDir()
	for path, text := range map[string]string{
		"opencode.json":         `{"mcp":{"s":{"command":["x"]}},"skills":["theirs"],"builtins":true,"agent":{},"server":{"port":1}}`,
		".gemini/settings.json": `{"mcpServers":{"s":{"command":"x"}},"auth":false}`,
		"unknown.json":          `{"mcpServers":{"s":{"command":"x"}},"theme":"dark","skills":{"enabled":true},"agents":{"a":{"prompt":"p"}}}`,
	} {
		c := configRead(t, configWrite(t, dir, path, text))
		if len(c.MCPServers) != 1 || c.Skills != nil || c.Builtins != nil || c.Agents != nil || c.Auth != nil && c.Auth.Disabled || c.Warnings == nil {
			t.Errorf("%s gave %+v", path, c)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	for _, c := range configFaults {
		f.Add([]byte(c.text))
	}
	f.Add([]byte(`{"tools":{"s*":false},"mcp":{"s":{"command":{"path":"x"},"args":["${A:-${B}}"],"env_vars":[{}],"oauth":{"scope":""},"timeout":{"a":1},"tools":{"a":{}}}}}`))
	f.Add([]byte("[mcp_servers.s]\nurl = 'http://a'\nenv_http_headers = {A = 'B'}\nenabled_tools = []"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if text := strings.ToLower(string(data)); strings.ContainsAny(text, "\\\x00") || strings.Contains(text, "file") {
			t.Skip("it could name a file to read")
		}
		config, err := toolmux.ParseConfig(data)
		if err != nil {
			return
		}
		for name, s := range config.MCPServers {
			if s.Err == nil && !s.Disabled && (s.Command == "") == (s.URL == "") {
				t.Errorf("server %q has no one way to reach it: %+v", name, s)
			}
		}
	})
}

func BenchmarkParseConfig(b *testing.B) {
	for _, n := range []int{10, 1000, 10_000} {
		var text strings.Builder
		for i := range n {
			fmt.Fprintf(&text, `"s%d": {"command": "npx", "args": ["-y", "${HOME}"], "env": {"A": "b"}, "tools": {"x": false}}, // note`+"\n", i)
		}
		data := []byte(`{"mcpServers": {` + text.String() + "}}")
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				if _, err := toolmux.ParseConfig(data); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func TestUnmarshalReadsAsParseConfigDoes(t *testing.T) {
	t.Setenv("TOOL", "db")
	const entry = `{"command": "${TOOL}", "timeout": 30000}`
	var host struct {
		Config toolmux.Config
		Server toolmux.ServerConfig
		Agent  toolmux.AgentConfig
		HTTP   toolmux.HTTPConfig
		LLM    *toolmux.LLMConfig
	}
	if err := json.Unmarshal([]byte(`{"config": {"mcpServers": {"s": `+entry+`}}, "server": `+entry+`,
		"agent": {"timeout": 30000}, "http": {"url": "${TOOL}", "timeout": 30000}, "llm": {"timeout": 30000}}`), &host); err != nil {
		t.Fatal(err)
	}
	inConfig := host.Config.MCPServers["s"]
	check.Same(t, []string{inConfig.Command, host.Server.Command, host.HTTP.URL}, "[db db ${TOOL}]")
	check.Same(t, []time.Duration{inConfig.Timeout, host.Server.Timeout, host.Agent.Timeout, host.HTTP.Timeout, host.LLM.Timeout}, "[30s 30s 30s 30s 30s]")
	check.Holds(t, json.Unmarshal([]byte(`{"comand": "db"}`), &host.Server), `did you mean "command"`)
}
