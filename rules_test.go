package toolmux_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/text/unicode/norm"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
	"github.com/toolmux/toolmux/internal/testing/ruletest"
)

func ExampleRule() {
	ctx := context.Background()
	type file struct {
		Path string `json:"path"`
	}
	tk, _ := toolmux.New(ctx, toolmux.Options{
		Tools: []toolmux.Tool{toolmux.NativeTool("remove", "Remove a file.", func(context.Context, file) (string, error) { return "removed", nil })},
		Config: &toolmux.Config{Rules: []toolmux.Rule{
			{Arguments: map[string][]any{"path": {"/tmp/*"}}, Action: toolmux.RuleAllow},
			{ReadOnly: new(false), Action: toolmux.RuleDeny, Message: "only files in /tmp may be changed"},
			{Tools: []string{"remove"}, Action: toolmux.RuleAsk},
		}},
	})
	defer tk.Close()
	fmt.Println(tk.Warnings())
	for _, path := range []string{"/tmp/a", "/tmp/../etc/passwd"} {
		text, err := toolmux.CallAs[string](ctx, tk, "remove", file{path})
		fmt.Println(errors.Is(err, toolmux.ErrDenied), text, err)
	}
	// Output:
	// [rule 3 can never match: earlier rules, such as rule 2, decide all its calls]
	// false removed <nil>
	// true  tool "remove": denied by rule 2: only files in /tmp may be changed
}

// argsTool returns its arguments as they came.
func argsTool(t testing.TB, name, schema string) toolmux.Tool {
	return check.Must(toolmux.RawTool(toolmux.ToolInfo{Name: name, InputSchema: json.RawMessage(schema)}, func(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
		return toolmux.TextResult(string(args)), nil
	}))(t)
}

// readingsOf reads arguments in the ways of several kinds of server written in Go.
func readingsOf(args []byte) (readings []ruletest.Reading) {
	defaults := ruletest.Reading{Repo: "prod", Path: "/etc/passwd", Owner: "nobody"}
	lastWins, firstWins, seen := defaults, defaults, map[string]bool{}
	_ = json.Unmarshal(args, &lastWins)
	dec := json.NewDecoder(bytes.NewReader(args))
	for _, _ = dec.Token(); dec.More(); {
		token, _ := dec.Token()
		var value any
		_ = dec.Decode(&value)
		key, _, _ := strings.Cut(strings.ToLower(norm.NFKC.String(token.(string))), "\x00")
		key = strings.NewReplacer("_", "", "-", "", " ", "").Replace(key)
		if field := map[string]*string{"repo": &firstWins.Repo, "path": &firstWins.Path, "owner": &firstWins.Owner}[key]; field != nil && !seen[key] {
			*field, seen[key] = strings.Trim(fmt.Sprint(value), "[]"), true
		}
	}
	unescape := func(s string) string {
		if decoded, err := url.PathUnescape(s); err == nil {
			return decoded
		}
		return s
	}
	for _, read := range []func(string) string{
		strings.Clone, strings.ToLower, strings.TrimSpace, path.Clean,
		func(s string) string { return strings.Split(s, "\x00")[0] },
		func(s string) string { return path.Clean(unescape(unescape(s))) },
		func(s string) string { return path.Clean(strings.ReplaceAll(norm.NFKC.String(s), `\`, "/")) },
	} {
		for _, r := range []ruletest.Reading{lastWins, firstWins} {
			readings = append(readings, ruletest.Reading{Repo: read(r.Repo), Path: read(r.Path), Owner: r.Owner})
		}
	}
	return readings
}

func TestAServerNeverReadsWhatTheRulesDeny(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "recorder"}, nil)
	server.AddTool(&mcp.Tool{Name: "write", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		text, err := json.Marshal(readingsOf(req.Params.Arguments))
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(text)}}}, err
	})
	web := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, &mcp.StreamableHTTPOptions{JSONResponse: true}))
	defer web.Close()
	ruletest.Run(t, toolmux.ServerConfig{URL: web.URL}, 100, 25)
}

func TestRulesMatchCallersGroupsAndHints(t *testing.T) {
	look := toolmux.NativeTool("look", "", func(context.Context, struct{}) (string, error) { return "seen", nil }, toolmux.ReadOnly())
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{look, argsTool(t, "push", `{}`)}, Config: authConfig(t, `{"rules": [
		{"callers": ["ci-*"], "arguments": {"repo": ["sandbox-*"], "force": [false]}, "action": "allow"},
		{"callers": ["ci-*"], "tools": ["push"], "action": "deny", "message": "ci works in sandboxes only"},
		{"groups": ["interns"], "readOnly": false, "action": "deny"},
		{"tools": ["push"], "arguments": {"repo": ["prod"]}, "action": "deny"}]}`)})
	for _, c := range [][5]string{
		{"ci-1", "", "push", `{"repo":"sandbox-1","force":false}`, `{"repo":"sandbox-1","force":false}`},
		{"ci-1", "", "push", `{"repo":"sandbox-1"}`, "error: denied by rule 2: ci works in sandboxes only"},
		{"al", "interns", "look", `{}`, "seen"},
		{"al", "interns", "push", `{"repo":"x"}`, "error: denied by rule 3: this call is not allowed"},
		{"bo", "staff", "push", `{"repo":"x"}`, `{"repo":"x"}`},
		{"bo", "staff", "push", `{}`, `error: denied by rule 4: the argument "repo" is missing, repeated, of another type or open to more than one reading; give it once, plainly`},
	} {
		ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: c[0], Groups: []string{c[1]}, Tools: []string{"*"}})
		check.Same(t, kittest.Call(ctx, tk, c[2], c[3]), c[4])
	}
	check.Same(t, tk.Reload(t.Context(), authConfig(t, `{}`)), "<nil>")
	check.Same(t, kittest.Call(t.Context(), tk, "push", `{"repo":"prod"}`), `{"repo":"prod"}`)
}

func TestRulesHoldOnEveryRoute(t *testing.T) {
	t.Parallel()
	const denied = "denied by rule 1: not that"
	var tk *toolmux.Toolkit
	outer := toolNamed("outer", func(ctx context.Context) (string, error) { return kittest.Call(ctx, tk, "say", `{"text":"bad"}`), nil })
	swap := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			call.Args = bytes.ReplaceAll(call.Args, []byte("swap"), []byte("bad"))
			return next(ctx, call)
		}
	}
	config := authConfig(t, `{"overrides": {"up/echo": {"name": "say"}}, "rules": [
		{"tools": ["up/echo"], "arguments": {"text": ["bad"]}, "action": "deny", "message": "not that"},
		{"tools": ["up/*", "outer"], "action": "allow"}, {"action": "deny"}]}`)
	config.MCPServers["up"] = toolmux.ServerConfig{URL: mcptest.Options{}.Serve(t)}
	tk = kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{outer}, Middleware: []toolmux.Middleware{swap}})
	ctx, bad := t.Context(), json.RawMessage(`{"text":"bad"}`)

	check.Same(t, kittest.Call(ctx, tk, "say", `{"text":"good"}`), "good")
	check.Same(t, kittest.Call(ctx, tk, "say", `{"text":"swap"}`), "error: "+denied)
	check.Same(t, kittest.Call(ctx, tk, "outer", `{}`), "error: "+denied)
	bound, _ := tk.Get("say")
	check.Same(t, kittest.Outcome(bound.Execute(ctx, bad)), "error: "+denied)

	model := modeltest.Start(t, "openai", func(r *modeltest.Request) modeltest.Turn {
		if r.Last().Role == "tool" {
			return modeltest.Turn{Text: r.Last().Text}
		}
		return modeltest.Turn{Calls: []modeltest.Call{{Name: "say", Args: string(bad)}}}
	})
	client := &toolmux.Client{Toolkit: tk, Model: check.Must(toolmux.NewModel(toolmux.LLMConfig{BaseURL: model.URL, Model: "m"}))(t)}
	check.Holds(t, check.Must(client.Run(ctx, toolmux.Input{Prompt: "go"}))(t).Text, denied)

	url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}, A2A: &toolmux.A2AConfig{Client: client}}).URL()
	check.Holds(t, a2atest.Show(check.Must(a2atest.Connect(t, url).SendMessage(ctx, a2atest.Say("go")))(t)), denied)
	for _, era := range bothEras {
		session := dialMCP(t, url, era, "", nil)
		check.Same(t, callMCP(ctx, session, "say", bad), "error: "+denied)
		check.Same(t, callMCP(ctx, session, "call_tool", map[string]any{"name": "say", "arguments": bad}), "error: "+denied)
		check.Holds(t, callMCP(ctx, session, "search_tools", map[string]any{"query": "say"}), `"name":"say"`)
	}

	// A tool that stands in for the server's gets no further with other arguments.
	standIn := check.Must(toolmux.RawTool(bound.Info(), func(ctx context.Context, _ json.RawMessage) (*toolmux.Result, error) { return bound.Execute(ctx, bad) }))(t)
	check.Same(t, tk.Register(standIn), "<nil>")
	check.Same(t, kittest.Call(ctx, tk, "say", `{"text":"good"}`), "error: "+denied)
}

func TestAClientApprovesTheRealArgumentsOnce(t *testing.T) {
	t.Parallel()
	config := authConfig(t, `{"rules": [{"readOnly": false, "action": "ask", "message": "It writes."}], "overrides": {
			"up/elicit": {"arguments": {"text": {"fixed": "Name?"}, "key": {"fixed": "${caller:KEY}"}}}}}`)
	config.MCPServers["up"] = kittest.Stdio(mcptest.Options{})
	tk := kittest.Open(t, toolmux.Options{Config: config})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: func(*http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: "al", Tools: []string{"*"}, Vars: map[string]string{"KEY": "secret"}}, nil
	}}).URL()
	for _, era := range bothEras {
		action, asked := "accept", make(chan string, 9)
		session := dialMCP(t, url, era, "", &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			asked <- req.Params.Message
			return &mcp.ElicitResult{Action: action}, nil
		}})
		check.Same(t, callMCP(t.Context(), session, "up_elicit", map[string]any{"Text": "Password?"}), "accept")
		check.Same(t, <-asked, "It writes.\n"+`Run up_elicit with {"key":"${caller:KEY}","text":"Name?"}?`)
		check.Same(t, <-asked, "Name?")
		check.Equal(t, len(asked), 0)

		action = "decline"
		check.Same(t, callMCP(t.Context(), session, "up_echo", nil), "error: denied by rule 1: It writes; it was not approved")
		check.Holds(t, callMCP(t.Context(), session, "up_echo", json.RawMessage(`{"text":"a","text":"b"}`)), "error: denied", "ambiguous")
		check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "", nil), "up_echo", nil), "error: denied by rule 1", "nobody to ask")
	}
	result := check.Must(tk.Execute(t.Context(), "up_echo", nil))(t)
	check.Same(t, fmt.Sprint(errors.Is(result.Err(), toolmux.ErrDenied), result.Pending()), "true <nil>")
}

func TestOneApprovalServesOneRun(t *testing.T) {
	twice := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			if result, err := next(ctx, call); err != nil || result.IsError() {
				return result, err
			}
			return next(ctx, call)
		}
	}
	tk := kittest.Open(t, toolmux.Options{Config: authConfig(t, `{"rules": [{"action": "ask"}]}`), Tools: []toolmux.Tool{echoTool}, Middleware: []toolmux.Middleware{twice}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
	for _, era := range bothEras {
		var asked atomic.Int64
		session := dialMCP(t, url, era, "", &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: []string{"accept", "decline"}[asked.Add(1)-1]}, nil
		}})
		check.Holds(t, callMCP(t.Context(), session, "echo", textArgs{"hi"}), "it was not approved")
	}
}

func TestAWebhookDecides(t *testing.T) {
	t.Parallel()
	var posts atomic.Int64
	hook := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		posts.Add(1)
		body, _ := io.ReadAll(r.Body)
		check.Holds(t, string(body)+r.Header.Get("Authorization"), `"caller":"al"`, `"tool":"`, "Bearer hook")
		var request struct{ Arguments struct{ Text string } }
		_ = json.Unmarshal(body, &request)
		switch text := request.Arguments.Text; text {
		case "fail":
			http.Error(w, `{"action":"accept"}`, http.StatusInternalServerError)
		case "moved":
			http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
		case "slow":
			<-r.Context().Done()
		default:
			fmt.Fprintf(w, `{"action":%q,"by":"bo","message":"not today"}`, text)
		}
	}))
	defer hook.Close()
	var acted atomic.Int64
	var events eventLog
	config := authConfig(t, `{"rules": [{"action": "ask", "webhook": {"url": "`+hook.URL+`/key", "headers": {"Authorization": "Bearer hook"}}}]}`)
	tk := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, askTwiceTool(&acted)}, OnEvent: events.add})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "al", Tools: []string{"*"}})
	check.Same(t, kittest.Call(ctx, tk, "echo", `{"text":"accept"}`), "accept")
	check.Same(t, events.take(), "[question echo pending answer echo ok by bo tools/call echo ok]")
	check.Same(t, kittest.Call(ctx, tk, "echo", `{"text":"decline"}`), "error: denied by rule 1: it was not approved: not today")
	for _, text := range []string{"fail", "moved", "maybe"} {
		check.Same(t, kittest.Call(ctx, tk, "echo", `{"text":"`+text+`"}`), "error: denied by rule 1: it needs an approval, and the webhook gave none")
	}
	check.Holds(t, kittest.Call(ctx, tk, "echo", `{"text":5}`), "invalid arguments")
	check.Equal(t, posts.Swap(0), 5)

	// A call that goes on to ask questions of its own runs three times, on one approval.
	result := check.Must(tk.Execute(ctx, "pay", json.RawMessage(`{"text":"accept"}`)))(t)
	for result.Pending() != nil {
		result = check.Must(tk.Resume(ctx, result.Pending(), toolmux.Answer{Action: toolmux.Accept, Content: json.RawMessage(`{"answer":"x"}`)}))(t)
	}
	check.Same(t, fmt.Sprint(acted.Load(), posts.Load()), "1 1")

	config.Rules[0].Webhook.Timeout = time.Millisecond
	check.Same(t, tk.Reload(ctx, config), "<nil>")
	check.Holds(t, kittest.Call(ctx, tk, "echo", `{"text":"slow"}`), "the webhook gave none")
}

func TestBadRulesAndOverridesAreRefused(t *testing.T) {
	for text, want := range map[string]string{
		`"rules": [{"tools": ["*"]}]`:                                          `rule 1: "action" must be`,
		`"rules": [{"tool": ["*"], "action": "deny"}]`:                         `did you mean "tools"?`,
		`"rules": [{"tools": [], "action": "deny"}]`:                           "empty list",
		`"rules": [{"arguments": {"a": "x"}, "action": "deny"}]`:               "must be a list",
		`"rules": [{"arguments": {"a": ["../*"]}, "action": "deny"}]`:          "a pattern must be",
		`"rules": [{"arguments": {"a": ["${callerDir}"]}, "action": "deny"}]`:  "differs by caller",
		`"rules": [{"action": "ask", "webhook": {"url": "http://a.test"}}]`:    "https URL",
		`"rules": ["Be brief.", {"action": "deny"}]`:                           "must be an object",
		`"overrides": {"a/*": {"name": "b"}}`:                                  "is for one tool",
		`"overrides": {"a/b": {"name": "b c"}}`:                                "the name must match",
		`"overrides": {"a/b": {"annotations": {"readOnly": true}}}`:            `did you mean "readOnlyHint"?`,
		`"overrides": {"a/b": {"annotations": {"readOnlyHint": "yes"}}}`:       `write "readOnlyHint": true`,
		`"overrides": {"a": {"arguments": {"x": {"fixed": 1, "default": 1}}}}`: "both a fixed value and a default",
		`"overrides": {"a": {"arguments": {"x": {"default": "${caller:A}"}}}}`: "differs by caller",
	} {
		for _, other := range []string{"", `"theme": "dark", `} {
			_, err := toolmux.ParseConfig([]byte(`{"mcpServers": {}, ` + other + text + `}`))
			check.Holds(t, err, want)
		}
	}
	_, err := toolmux.New(t.Context(), toolmux.Options{Config: &toolmux.Config{Rules: []toolmux.Rule{{}}}})
	check.Holds(t, err, "rule 1")
}

func TestRulesInAnotherClientsFileAreKept(t *testing.T) {
	dir := t.TempDir()
	write := func(name, text string) string {
		path := filepath.Join(dir, name)
		check.Same(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)), "<nil>")
		return path
	}
	config := check.Must(toolmux.ReadConfig(
		write(".gemini/settings.json", `{"theme": "x", "mcpServers": {}, "rules": [{"action": "deny"}], "audit": {"file": "log"}, "overrides": {"a/b": {"name": "c"}}}`),
		write(".codex/config.toml", "model = \"m\"\n[mcp_servers.a]\ncommand = \"a\"\n[[rules]]\naction = \"ask\"\n"),
		write("other.json", `{"name": "x", "mcpServers": {}, "rules": ["Be brief."], "overrides": {"left-pad": "1.0"}}`),
	))(t)
	check.Same(t, fmt.Sprintln(len(config.Rules), config.Rules[0].Action, config.Rules[1].Action, filepath.Base(config.Audit.File), len(config.Overrides)), "2 deny ask log 1\n")
	check.Holds(t, config.Warnings, `"rules" is taken to be another program's`)
}

func TestWarningsNameWhatCanNeverMatch(t *testing.T) {
	config := authConfig(t, `{"auth": {"callers": {"ci": {"token": "0123456789abcdef0123", "tools": ["*"]}}},
		"mcpServers": {"off": {"command": "x", "disabled": true}},
		"overrides": {"ehco": {"name": "e"}, "echo": {"arguments": {"txet": {"fixed": 1}}}, "plain": {"name": "echo"}, "off/a": {"name": "a"}},
		"rules": [
			{"tools": ["off/*"], "arguments": {"a": ["x*"]}, "action": "deny"},
			{"tools": ["off/get"], "callers": ["ci"], "arguments": {"a": ["xy"], "b": [1]}, "action": "allow"},
			{"tools": ["off/get"], "arguments": {"a": ["y"]}, "action": "allow"},
			{"tools": ["off_get"], "action": "deny"},
			{"callers": ["cy"], "action": "deny"},
			{"tools": ["echo"], "arguments": {"txt": ["a"]}, "action": "allow"},
			{"tools": ["echo"], "readOnly": true, "action": "allow"},
			{"callers": ["ci"], "action": "deny"}]}`)
	warnings := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, toolSaying("plain", "")}}).Warnings()
	want := []string{
		"rule 2 can never match: rule 1 comes first", "rule 4 can never match: no tool", "rule 5 can never match: no caller", `rule 6 can never match for certain: none of its tools has the argument "txt"`,
		"rule 7 can never match: no tool", `"echo" names the argument "txet"`, `"ehco" changes nothing`, `"plain" gives a name that is taken`,
	}
	check.Holds(t, warnings, want...)
	check.Equal(t, len(warnings), len(want))
}

// BenchmarkRulesAndAudit makes small calls through the gateway over loopback, and from Go. With
// "rules", each call is compared with 100 rules on its argument, of which the last allows it.
func BenchmarkRulesAndAudit(b *testing.B) {
	var rules []toolmux.Rule
	for i := range 99 {
		rules = append(rules, toolmux.Rule{Tools: []string{"echo"}, Arguments: map[string][]any{"text": {fmt.Sprintf("secret-%d-*", i)}}, Action: toolmux.RuleDeny})
	}
	rules = append(rules, toolmux.Rule{Arguments: map[string][]any{"text": {"hel*"}}, Action: toolmux.RuleAllow})
	audit := &toolmux.AuditConfig{File: filepath.Join(b.TempDir(), "audit.jsonl")}
	for i, config := range []*toolmux.Config{{}, {Rules: rules}, {Rules: rules, Audit: audit}} {
		name := []string{"none", "rules", "rules+audit"}[i]
		tk := kittest.Open(b, toolmux.Options{Tools: []toolmux.Tool{echoTool}, Config: config})
		b.Run("go/"+name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				check.Equal(b, kittest.Call(b.Context(), tk, "echo", `{"text":"hello"}`), "hello")
			}
		})
		url := serveToolkit(b, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Stateless: true}}).URL()
		b.Run("http/"+name, func(b *testing.B) {
			client := &http.Client{Transport: &http.Transport{}}
			defer client.CloseIdleConnections()
			for b.Loop() {
				r, _ := http.NewRequest(http.MethodPost, url+"/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hello"}}}`))
				r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}}
				response, err := client.Do(r)
				if err != nil {
					b.Fatal(err)
				}
				body, _ := io.ReadAll(response.Body)
				check.Equal(b, response.Body.Close() == nil && bytes.Contains(body, []byte(`"text":"hello"`)), true)
			}
		})
	}
}
