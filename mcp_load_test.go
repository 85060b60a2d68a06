package toolmux_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

type loadServers = map[string]toolmux.ServerConfig

func loadStdio(o mcptest.Options) toolmux.ServerConfig {
	return toolmux.ServerConfig{Command: mcptest.Command(), Args: o.Args()}
}

func loadJournal(t testing.TB) string { return filepath.Join(t.TempDir(), "journal") }

func loadKit(t testing.TB, servers loadServers, opts toolmux.LoadOptions) *toolmux.Toolkit {
	t.Helper()
	if opts.TokenDir == "" {
		opts.TokenDir = t.TempDir()
	}
	tk, err := toolmux.New(t.Context(), toolmux.Options{Config: &toolmux.Config{MCPServers: servers}, Load: opts})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	return tk
}

// loadCall returns the text of a result, with "error: " before that of an error result.
func loadCall(ctx context.Context, tk *toolmux.Toolkit, name, args string) string {
	result, err := tk.Execute(ctx, name, json.RawMessage(args))
	switch {
	case err != nil:
		return "failed: " + err.Error()
	case result.IsError():
		return "error: " + result.Text()
	}
	return result.Text()
}

func loadWant(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if text := fmt.Sprint(got); !strings.Contains(text, part) {
			t.Errorf("got %.600q, want it to hold %q", text, part)
		}
	}
}

func loadNames(tools []toolmux.Tool) []string {
	var names []string
	for _, tool := range tools {
		names = append(names, tool.Info().Name)
	}
	return names
}

// loadLog is a log that a test can read.
type loadLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *loadLog) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *loadLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *loadLog) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

// loadEachWire runs a test against a server of each era on each transport.
func loadEachWire(t *testing.T, base mcptest.Options, test func(t *testing.T, config toolmux.ServerConfig, o mcptest.Options)) {
	t.Parallel()
	for _, wire := range []string{"new stdio", "old stdio", "new http", "old http", "new http json", "old http json", "old sse"} {
		t.Run(wire, func(t *testing.T) {
			o := base
			o.Era, o.JSON, o.SSE, o.Journal = mcptest.Old, strings.HasSuffix(wire, "json"), strings.HasSuffix(wire, "sse"), loadJournal(t)
			if strings.HasPrefix(wire, "new") {
				o.Era = mcptest.New
			}
			if strings.HasSuffix(wire, "stdio") {
				test(t, loadStdio(o), o)
			} else {
				test(t, toolmux.ServerConfig{URL: o.Serve(t)}, o)
			}
		})
	}
}

func TestLoadMCPCarriesCalls(t *testing.T) {
	loadEachWire(t, mcptest.Options{PageSize: 4}, func(t *testing.T, config toolmux.ServerConfig, o mcptest.Options) {
		tk := loadKit(t, loadServers{"s": config}, toolmux.LoadOptions{WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			if r.URL != "" {
				return toolmux.Answer{Action: toolmux.Decline}, nil
			}
			return toolmux.Answer{Action: toolmux.Accept, Content: fmt.Appendf(nil, "{\n\"answer\": %q}", r.Message+"!")}, nil
		}})
		ctx := t.Context()
		if status := tk.MCPStatus()["s"]; status.State != toolmux.StateConnected || status.Err != nil {
			t.Fatalf("status %v", status)
		}
		loadWant(t, loadNames(tk.Tools()), "s_crash", "s_visited")
		loadWant(t, loadCall(ctx, tk, "s_echo", "{\r\n \"text\": \"a\\nb é\"\n}"), "a\nb é")
		loadWant(t, loadCall(ctx, tk, "s_elicit", `{"text":"who","count":2}`), "accept who!")
		loadWant(t, loadCall(ctx, tk, "s_elicit", `{"text":"go","url":"http://127.0.0.1/page"}`), "decline")
		loadWant(t, loadCall(ctx, tk, "s_inspect", `{"region":" é","n":9007199254740993}`), "9007199254740993")
		if o.Era == mcptest.Old {
			loadWant(t, loadCall(ctx, tk, "s_ping", `{}`), "pong")
		}
		big := strings.Repeat("x", 200_000)
		if got := loadCall(ctx, tk, "s_echo", `{"text":"`+big+`"}`); got != big {
			t.Errorf("a long text came back as %.100q, of %d bytes", got, len(got))
		}

		const raw = `{"z":1.50,"content":[{"type":"hologram","n":9007199254740993}],"_meta":{"k":1},"a":null}`
		result, _ := tk.Execute(ctx, "s_raw", json.RawMessage(`{"data":`+raw+`}`))
		if got, _ := result.MarshalJSON(); string(got) != raw {
			t.Errorf("raw result %s", got)
		}
		result, _ = tk.Execute(ctx, "s_fail", json.RawMessage(`{"code":-32602,"text":"no","data":{"why":1}}`))
		if e, ok := errors.AsType[*jsonrpc.Error](result.Err()); !ok || e.Code != -32602 || string(e.Data) != `{"why":1}` {
			t.Errorf("protocol error %#v", result.Err())
		}

		if !o.JSON { // which has no stream for it
			var seen []float64
			loadCall(toolmux.WithProgress(ctx, func(p toolmux.Progress) { seen = append(seen, p.Progress) }), tk, "s_progress", `{"count":50}`)
			if len(seen) != 50 || !slices.IsSorted(seen) {
				t.Errorf("progress %v", seen)
			}
		}

		cancelled, cancel := context.WithCancel(ctx)
		done := make(chan string)
		go func() { done <- loadCall(cancelled, tk, "s_sleep", `{"id":"c","ms":60000}`) }()
		mcptest.Eventually(t, "the call runs", func() bool { return len(mcptest.Journal(o.Journal, "call")) == 1 })
		cancel()
		loadWant(t, <-done, "failed: context canceled")
		mcptest.Eventually(t, "the server hears of the cancel", func() bool { return len(mcptest.Journal(o.Journal, "cancelled")) == 1 })

		loadCall(ctx, tk, "s_grow", `{"text":"fresh"}`)
		mcptest.Eventually(t, "the new tool is listed", func() bool { return loadCall(ctx, tk, "s_fresh", `{}`) == "fresh" })
	})
}

func TestLoadMCPLimitsAResult(t *testing.T) {
	loadEachWire(t, mcptest.Options{}, func(t *testing.T, config toolmux.ServerConfig, _ mcptest.Options) {
		tk := loadKit(t, loadServers{"s": config}, toolmux.LoadOptions{MaxResultBytes: 100_000})
		loadWant(t, loadCall(t.Context(), tk, "s_echo", `{"text":"x","count":300000}`), "error: ", "over the limit of 100000 bytes")
		if got := loadCall(t.Context(), tk, "s_echo", `{"text":"x","count":99000}`); len(got) != 99000 {
			t.Errorf("the next call gave %.200q", got)
		}
	})
}

func TestLoadMCPNeverContactsADisabledServer(t *testing.T) {
	var requests atomic.Int32
	remote := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer remote.Close()
	source, err := toolmux.LoadMCP(t.Context(), loadServers{"off": {URL: remote.URL, Disabled: true}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	status := source.Status()["off"]
	if source.Close(); status.State != toolmux.StateDisabled || status.Err != nil || requests.Load() != 0 || len(source.Tools()) != 0 {
		t.Errorf("status %v after %d requests", status, requests.Load())
	}
}

// loadPromptly fails the test unless one of a few runs is back within 0.5 s of its bound.
// A busy machine can delay any one run.
func loadPromptly(t *testing.T, bound time.Duration, run func() time.Duration) {
	t.Helper()
	var took time.Duration
	for range 4 {
		if took = run(); took < bound+500*time.Millisecond {
			t.Logf("back after %v", took)
			return
		}
	}
	t.Errorf("back after %v, with a bound of %v", took, bound)
}

func TestLoadMCPTimesOutOneServer(t *testing.T) {
	t.Parallel()
	good := toolmux.ServerConfig{URL: mcptest.Options{}.Serve(t)}
	loadPromptly(t, 400*time.Millisecond, func() time.Duration {
		journal := loadJournal(t)
		hung := loadStdio(mcptest.Options{Hang: []string{"tools/list"}, Stubborn: true, Journal: journal})
		hung.Timeout = 400 * time.Millisecond
		began := time.Now()
		source, err := toolmux.LoadMCP(t.Context(), loadServers{"hung": hung, "good": good}, nil)
		took := time.Since(began)
		if err != nil {
			t.Fatal(err)
		}
		defer source.Close()
		loadWant(t, source.Status()["hung"], "failed", "timed out after 400ms", "milliseconds")
		loadWant(t, source.Status()["good"], "connected")
		mcptest.Eventually(t, "no process is left", func() bool { return len(mcptest.Running(journal)) == 0 })
		return took
	})
}

func TestLoadMCPStopsWithItsContext(t *testing.T) {
	t.Parallel()
	remote := mcptest.Options{Hang: []string{"tools/list"}}.Serve(t)
	loadPromptly(t, 150*time.Millisecond, func() time.Duration {
		journal := loadJournal(t)
		servers := loadServers{"remote": {URL: remote}, "good": loadStdio(mcptest.Options{Stubborn: true, Journal: journal})}
		for name, o := range map[string]mcptest.Options{"list": {Hang: []string{"tools/list"}}, "connect": {StartDelay: time.Minute}} {
			o.Journal, o.Stubborn = journal, true
			servers[name] = toolmux.ServerConfig{Command: mcptest.Command(), Args: o.Args(), Timeout: time.Minute}
		}
		began := time.Now()
		ctx, cancel := context.WithTimeout(t.Context(), 150*time.Millisecond)
		defer cancel()
		source, err := toolmux.LoadMCP(ctx, servers, nil)
		took := time.Since(began)
		if source != nil || !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("got %v, %v", source, err)
		}
		mcptest.Eventually(t, "no process is left", func() bool { return len(mcptest.Running(journal)) == 0 })
		return took
	})
}

func TestLoadMCPOutlivesItsContextUntilClose(t *testing.T) {
	t.Parallel()
	journal := loadJournal(t)
	stubborn := loadStdio(mcptest.Options{Stubborn: true, Journal: journal, Only: []string{"echo"}})
	ctx, cancel := context.WithCancel(t.Context())
	source, err := toolmux.LoadMCP(ctx, loadServers{"a": stubborn, "b": stubborn, "c": stubborn}, nil)
	if cancel(); err != nil {
		t.Fatal(err)
	}
	echo := source.Tools()[0]
	if result, err := echo.Execute(t.Context(), json.RawMessage(`{"text":"hi"}`)); err != nil || result.Text() != "hi" {
		t.Errorf("got %v, %v", result, err)
	}
	mcptest.Eventually(t, "each has a child", func() bool { return len(mcptest.Journal(journal, "pid")) == 6 })
	began := time.Now()
	if source.Close(); time.Since(began) > 3*time.Second {
		t.Errorf("Close took %v", time.Since(began))
	}
	mcptest.Eventually(t, "no process is left", func() bool { return len(mcptest.Running(journal)) == 0 })
	_, err = echo.Execute(t.Context(), nil)
	loadWant(t, err, "closed")
}

func TestLoadMCPLeavesNothingWhenKilled(t *testing.T) {
	if journal := os.Getenv("TOOLMUX_TEST_HOST"); journal != "" {
		loadKit(t, loadServers{"s": loadStdio(mcptest.Options{Stubborn: true, Journal: journal})}, toolmux.LoadOptions{TokenDir: filepath.Dir(journal)})
		fmt.Println("loaded")
		time.Sleep(time.Minute)
	}
	if runtime.GOOS == "windows" {
		t.Skip("Running can't see processes here")
	}
	t.Parallel()
	journal := loadJournal(t)
	host := exec.Command(mcptest.Command(), "-test.run=^TestLoadMCPLeavesNothingWhenKilled$")
	host.Env = append(os.Environ(), "TOOLMUX_TEST_HOST="+journal)
	out, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(out).ReadString('\n')
	mcptest.Eventually(t, "the server and its child run", func() bool { return len(mcptest.Running(journal)) == 2 })
	_ = host.Process.Kill()
	_ = host.Wait()
	mcptest.Eventually(t, "no process is left", func() bool { return len(mcptest.Running(journal)) == 0 })
}

func TestLoadMCPBearsOddServers(t *testing.T) {
	t.Parallel()
	servers := loadServers{}
	for name, o := range map[string]mcptest.Options{
		"both":    {},
		"ignores": {Era: mcptest.Old, Probe: "ignore"},
		"exits":   {Era: mcptest.Old, Probe: "exit"},
		"slowNew": {Era: mcptest.New, StartDelay: 2100 * time.Millisecond},
		"slowOld": {Era: mcptest.Old, Probe: "exit", StartDelay: 200 * time.Millisecond},
		"slow":    {StartDelay: 2100 * time.Millisecond},
		"noisy":   {Banner: true, Flood: true},
		"refuses": {Refuse: []string{"prompts/list", "resources/list", "subscriptions/listen"}},
		"hangs":   {Hang: []string{"resources/list", "subscriptions/listen"}},
		"untidy":  {RawTools: []string{`{"name":"bare"}`, `null`, `{"name":7}`, `{"name":"bare","description":"again"}`}},
	} {
		o.Only = []string{"echo"}
		servers[name] = loadStdio(o)
	}
	tk := loadKit(t, servers, toolmux.LoadOptions{})
	for name := range servers {
		if got := loadCall(t.Context(), tk, name+"_echo", `{"text":"hi"}`); got != "hi" {
			t.Errorf("%s: %s; status %v", name, got, tk.MCPStatus()[name])
		}
	}
	if bare, ok := tk.Get("untidy_bare"); !ok || string(bare.Info().InputSchema) != `{"type":"object"}` || len(tk.Tools()) != len(servers)+1 {
		t.Errorf("tools %v", loadNames(tk.Tools()))
	}
}

func TestLoadMCPSaysWhyAServerFailed(t *testing.T) {
	t.Parallel()
	const secret = "hunter2-hunter2"
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("another host was contacted") }))
	defer other.Close()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/page":
			fmt.Fprint(w, "<html>")
		case "/key/path4key":
			http.Error(w, "bad key "+r.URL.Path+r.Header.Get("Authorization")+r.URL.RawQuery, http.StatusUnauthorized)
		case "/elsewhere":
			if w.Header().Set("Content-Type", "text/event-stream"); r.Method == http.MethodGet {
				fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", other.URL)
			}
		default:
			http.NotFound(w, r)
		}
	}))
	defer web.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	exits := loadStdio(mcptest.Options{Needs: filepath.Join(t.TempDir(), "absent")})
	exits.Env = map[string]string{"TOKEN": secret}
	pinned := loadStdio(mcptest.Options{Era: mcptest.Old})
	pinned.ProtocolVersion = mcptest.New
	cases := map[string]struct {
		config toolmux.ServerConfig
		want   []string
	}{
		"exits":     {exits, []string{"exit status 3", "the database is missing {{env TOKEN}}"}},
		"missing":   {toolmux.ServerConfig{Command: "no-such-program"}, []string{`"no-such-program" not found in PATH`}},
		"spaces":    {toolmux.ServerConfig{Command: "no-such-program -y"}, []string{"go in args"}},
		"unit":      {toolmux.ServerConfig{URL: web.URL, Timeout: 30}, []string{"time.Duration"}},
		"endless":   {loadStdio(mcptest.Options{EndlessCursor: true}), []string{"limit of 20 pages"}},
		"many":      {loadStdio(mcptest.Options{Many: 50}), []string{"limit of 40 tools"}},
		"refuses":   {loadStdio(mcptest.Options{Refuse: []string{"tools/list"}}), []string{"listing its tools: refused"}},
		"pinned":    {pinned, []string{"version"}},
		"gone":      {toolmux.ServerConfig{URL: strings.Replace(gone.URL, "//", "//me:"+secret+"@", 1) + "?k=" + secret}, []string{"refused"}},
		"404":       {toolmux.ServerConfig{URL: web.URL}, []string{"HTTP 404"}},
		"page":      {toolmux.ServerConfig{URL: web.URL + "/page"}, []string{"no MCP reply", "text/html"}},
		"key":       {toolmux.ServerConfig{URL: web.URL + "/key/path4key?k=" + secret, Headers: map[string]string{"Authorization": "Bearer " + secret}}, []string{"HTTP 401", "bad key"}},
		"elsewhere": {toolmux.ServerConfig{URL: web.URL + "/elsewhere", SSE: true}, []string{"another host"}},
		"empty":     {toolmux.ServerConfig{}, []string{"a command or a url"}},
		"two":       {toolmux.ServerConfig{Command: "x", URL: web.URL}, []string{"both"}},
		"scheme":    {toolmux.ServerConfig{URL: "ws://" + secret}, []string{"http://"}},
		"header":    {toolmux.ServerConfig{URL: web.URL, Headers: map[string]string{"K": secret + "\nx"}}, []string{`header "K"`}},
		"version":   {toolmux.ServerConfig{URL: web.URL, ProtocolVersion: "2"}, []string{"2025-11-25"}},
		"negative":  {toolmux.ServerConfig{URL: web.URL, Timeout: -1}, []string{"negative"}},
		"entry":     {toolmux.ServerConfig{Err: errors.New("unset variable")}, []string{"unset variable"}},
	}
	servers := loadServers{}
	for name, c := range cases {
		servers[name] = c.config
	}
	var log loadLog
	tk := loadKit(t, servers, toolmux.LoadOptions{MaxPages: 20, MaxTools: 40, Logger: log.logger()})
	for name, c := range cases {
		loadWant(t, tk.MCPStatus()[name], append(c.want, fmt.Sprintf("failed: server %q: ", name))...)
	}
	data, _ := json.Marshal(tk.MCPStatus())
	loadWant(t, string(data), `"entry":{"state":"failed","error":"server \"entry\": unset variable"}`)
	if all := fmt.Sprint(tk.MCPStatus(), &log); strings.Contains(all, secret) || strings.Contains(all, "path4key") {
		t.Errorf("a secret shows in %s", all)
	}
}

func TestLoadMCPFiltersTools(t *testing.T) {
	t.Parallel()
	url := mcptest.Options{Only: []string{}, Extra: []string{"drop_db", "drop_row", "get", "put"}}.Serve(t)
	for want, filter := range map[string]map[string]bool{
		"[s_drop_db s_drop_row s_get]": {"put": false},
		"[s_get]":                      {"get": true, "unknown": true},
		"[s_get s_put]":                {"drop*": false},
		"[s_drop_row]":                 {"drop*": true, "drop_db": false},
		"[]":                           {"": true},
	} {
		tk := loadKit(t, loadServers{"s": {URL: url, Tools: filter}}, toolmux.LoadOptions{})
		if got := fmt.Sprint(loadNames(tk.Tools())); got != want {
			t.Errorf("%v gives %s, want %s", filter, got, want)
		}
	}
}

func TestLoadMCPKeepsTheHostsVariables(t *testing.T) {
	t.Setenv("LOAD_PRIVATE", "private")
	t.Setenv("LOAD_SHARED", "shared")
	config := loadStdio(mcptest.Options{})
	config.Env, config.InheritEnv = map[string]string{"LOAD_OWN": "own"}, []string{"LOAD_SHARED"}
	tk := loadKit(t, loadServers{"s": config}, toolmux.LoadOptions{})
	for name, want := range map[string]string{"LOAD_PRIVATE": "", "LOAD_SHARED": "shared", "LOAD_OWN": "own"} {
		if got := loadCall(t.Context(), tk, "s_env", `{"text":"`+name+`"}`); got != want {
			t.Errorf("%s is %q", name, got)
		}
	}
}
