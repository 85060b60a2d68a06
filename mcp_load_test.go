package toolmux_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net"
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
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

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
			o.Era, o.JSON, o.SSE, o.Journal = mcptest.Old, strings.HasSuffix(wire, "json"), strings.HasSuffix(wire, "sse"), kittest.Journal(t)
			if strings.HasPrefix(wire, "new") {
				o.Era = mcptest.New
			}
			if strings.HasSuffix(wire, "stdio") {
				test(t, kittest.Stdio(o), o)
			} else {
				test(t, toolmux.ServerConfig{URL: o.Serve(t)}, o)
			}
		})
	}
}

func TestLoadMCPCarriesCalls(t *testing.T) {
	loadEachWire(t, mcptest.Options{PageSize: 4}, func(t *testing.T, config toolmux.ServerConfig, o mcptest.Options) {
		tk := kittest.Load(t, kittest.Servers{"s": config}, toolmux.LoadOptions{WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			if r.URL != "" {
				return toolmux.Answer{Action: toolmux.Decline}, nil
			}
			return toolmux.Answer{Action: toolmux.Accept, Content: fmt.Appendf(nil, "{\n\"answer\": %q}", r.Message+"!")}, nil
		}})
		ctx := t.Context()
		if status := tk.MCPStatus()["s"]; status.State != toolmux.StateConnected || status.Err != nil {
			t.Fatalf("status %v", status)
		}
		check.Holds(t, kittest.Names(tk.Tools()), "s_crash", "s_visited")
		check.Holds(t, kittest.Call(ctx, tk, "s_echo", "{\r\n \"text\": \"a\\nb é\"\n}"), "a\nb é")
		check.Holds(t, kittest.Call(ctx, tk, "s_elicit", `{"text":"who","count":2}`), "accept who!")
		check.Holds(t, kittest.Call(ctx, tk, "s_elicit", `{"text":"go","url":"http://127.0.0.1/page"}`), "decline")
		check.Holds(t, kittest.Call(ctx, tk, "s_inspect", `{"region":" é","n":9007199254740993}`), "9007199254740993")
		if o.Era == mcptest.Old {
			check.Holds(t, kittest.Call(ctx, tk, "s_ping", `{}`), "pong")
		}
		big := strings.Repeat("x", 200_000)
		if got := kittest.Call(ctx, tk, "s_echo", `{"text":"`+big+`"}`); got != big {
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
			kittest.Call(toolmux.WithProgress(ctx, func(p toolmux.Progress) { seen = append(seen, p.Progress) }), tk, "s_progress", `{"count":50}`)
			if len(seen) != 50 || !slices.IsSorted(seen) {
				t.Errorf("progress %v", seen)
			}
		}

		cancelled, cancel := context.WithCancel(ctx)
		done := make(chan string)
		go func() { done <- kittest.Call(cancelled, tk, "s_sleep", `{"id":"c","ms":60000}`) }()
		check.Eventually(t, func() bool { return len(mcptest.Journal(o.Journal, "call")) == 1 })
		cancel()
		check.Holds(t, <-done, "Go error: context canceled")
		check.Eventually(t, func() bool { return len(mcptest.Journal(o.Journal, "cancelled")) == 1 })

		kittest.Call(ctx, tk, "s_grow", `{"text":"fresh"}`)
		check.Eventually(t, func() bool { return kittest.Call(ctx, tk, "s_fresh", `{}`) == "fresh" })
	})
}

func TestLoadMCPLimitsAResult(t *testing.T) {
	loadEachWire(t, mcptest.Options{}, func(t *testing.T, config toolmux.ServerConfig, _ mcptest.Options) {
		tk := kittest.Load(t, kittest.Servers{"s": config}, toolmux.LoadOptions{MaxResultBytes: 100_000})
		check.Holds(t, kittest.Call(t.Context(), tk, "s_echo", `{"text":"x","count":300000}`), "error: ", "over the limit of 100000 bytes")
		if got := kittest.Call(t.Context(), tk, "s_echo", `{"text":"x","count":99000}`); len(got) != 99000 {
			t.Errorf("the next call gave %.200q", got)
		}
	})
}

func TestLoadMCPNeverContactsADisabledServer(t *testing.T) {
	var requests atomic.Int32
	remote := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { requests.Add(1) }))
	defer remote.Close()
	source, err := toolmux.LoadMCP(t.Context(), kittest.Servers{"off": {URL: remote.URL, Disabled: true}}, nil)
	if err != nil {
		t.Fatal(err)
	}
	status := source.Status()["off"]
	source.Close()
	if status.State != toolmux.StateDisabled || status.Err != nil || requests.Load() != 0 || len(source.Tools()) != 0 {
		t.Errorf("status %v after %d requests", status, requests.Load())
	}
}

// loadPromptly fails the test unless one of a few runs is back within 0.5 s of its bound.
// A busy machine can delay any one run.
func loadPromptly(t *testing.T, bound time.Duration, run func() time.Duration) {
	t.Helper()
	var took time.Duration
	for range 4 {
		took = run()
		if took < bound+500*time.Millisecond {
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
		journal := kittest.Journal(t)
		hung := kittest.Stdio(mcptest.Options{Hang: []string{"tools/list"}, Stubborn: true, Journal: journal})
		hung.Timeout = 400 * time.Millisecond
		began := time.Now()
		source, err := toolmux.LoadMCP(t.Context(), kittest.Servers{"hung": hung, "good": good}, nil)
		took := time.Since(began)
		if err != nil {
			t.Fatal(err)
		}
		defer source.Close()
		check.Holds(t, source.Status()["hung"], "failed", "timed out after 400ms", "milliseconds")
		check.Holds(t, source.Status()["good"], "connected")
		check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 0 })
		return took
	})
}

func TestLoadMCPStopsWithItsContext(t *testing.T) {
	t.Parallel()
	remote := mcptest.Options{Hang: []string{"tools/list"}}.Serve(t)
	loadPromptly(t, 150*time.Millisecond, func() time.Duration {
		journal := kittest.Journal(t)
		servers := kittest.Servers{"remote": {URL: remote}, "good": kittest.Stdio(mcptest.Options{Stubborn: true, Journal: journal})}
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
		check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 0 })
		return took
	})
}

func TestLoadMCPOutlivesItsContextUntilClose(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	stubborn := kittest.Stdio(mcptest.Options{Stubborn: true, Journal: journal, Only: []string{"echo"}})
	ctx, cancel := context.WithCancel(t.Context())
	source, err := toolmux.LoadMCP(ctx, kittest.Servers{"a": stubborn, "b": stubborn, "c": stubborn}, nil)
	cancel()
	if err != nil {
		t.Fatal(err)
	}
	echo := source.Tools()[0]
	if result, err := echo.Execute(t.Context(), json.RawMessage(`{"text":"hi"}`)); err != nil || result.Text() != "hi" {
		t.Errorf("got %v, %v", result, err)
	}
	check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "pid")) == 6 })
	began := time.Now()
	source.Close()
	if time.Since(began) > 3*time.Second {
		t.Errorf("Close took %v", time.Since(began))
	}
	check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 0 })
	_, err = echo.Execute(t.Context(), nil)
	check.Holds(t, err, "closed")
}

func TestLoadMCPLeavesNothingWhenKilled(t *testing.T) {
	if journal := os.Getenv("TOOLMUX_TEST_HOST"); journal != "" {
		kittest.Load(t, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Stubborn: true, Journal: journal})}, toolmux.LoadOptions{TokenDir: filepath.Dir(journal)})
		fmt.Println("loaded")
		time.Sleep(time.Minute)
	}
	if runtime.GOOS == "windows" {
		t.Skip("Running can't see processes here")
	}
	t.Parallel()
	journal := kittest.Journal(t)
	host := exec.Command(mcptest.Command(), "-test.run=^TestLoadMCPLeavesNothingWhenKilled$")
	host.Env = append(os.Environ(), "TOOLMUX_TEST_HOST="+journal)
	out, _ := host.StdoutPipe()
	if err := host.Start(); err != nil {
		t.Fatal(err)
	}
	_, _ = bufio.NewReader(out).ReadString('\n')
	check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 2 })
	_ = host.Process.Kill()
	_ = host.Wait()
	check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 0 })
}

func TestLoadMCPBearsOddServers(t *testing.T) {
	t.Parallel()
	servers := kittest.Servers{}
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
		servers[name] = kittest.Stdio(o)
	}
	tk := kittest.Load(t, servers, toolmux.LoadOptions{})
	for name := range servers {
		if got := kittest.Call(t.Context(), tk, name+"_echo", `{"text":"hi"}`); got != "hi" {
			t.Errorf("%s: %s; status %v", name, got, tk.MCPStatus()[name])
		}
	}
	if bare, ok := tk.Get("untidy_bare"); !ok || string(bare.Info().InputSchema) != `{"type":"object"}` || len(tk.Tools()) != len(servers)+1 {
		t.Errorf("tools %v", kittest.Names(tk.Tools()))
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
			w.Header().Set("Content-Type", "text/event-stream")
			if r.Method == http.MethodGet {
				fmt.Fprintf(w, "event: endpoint\ndata: %s\n\n", other.URL)
			}
		default:
			http.NotFound(w, r)
		}
	}))
	defer web.Close()
	gone := httptest.NewServer(nil)
	gone.Close()
	exits := kittest.Stdio(mcptest.Options{Needs: filepath.Join(t.TempDir(), "absent")})
	exits.Env = map[string]string{"TOKEN": secret}
	pinned := kittest.Stdio(mcptest.Options{Era: mcptest.Old})
	pinned.ProtocolVersion = mcptest.New
	cases := map[string]struct {
		config toolmux.ServerConfig
		want   []string
	}{
		"exits":     {exits, []string{"exit status 3", "the database is missing {{env TOKEN}}"}},
		"missing":   {toolmux.ServerConfig{Command: "no-such-program"}, []string{`"no-such-program" not found in PATH`}},
		"spaces":    {toolmux.ServerConfig{Command: "no-such-program -y"}, []string{"go in args"}},
		"unit":      {toolmux.ServerConfig{URL: web.URL, Timeout: 30}, []string{"time.Duration"}},
		"endless":   {kittest.Stdio(mcptest.Options{EndlessCursor: true}), []string{"limit of 20 pages"}},
		"many":      {kittest.Stdio(mcptest.Options{Many: 50}), []string{"limit of 40 tools"}},
		"refuses":   {kittest.Stdio(mcptest.Options{Refuse: []string{"tools/list"}}), []string{"listing its tools: refused"}},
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
	servers := kittest.Servers{}
	for name, c := range cases {
		servers[name] = c.config
	}
	var log loadLog
	tk := kittest.Load(t, servers, toolmux.LoadOptions{MaxPages: 20, MaxTools: 40, Logger: log.logger()})
	for name, c := range cases {
		check.Holds(t, tk.MCPStatus()[name], append(c.want, fmt.Sprintf("failed: server %q: ", name))...)
	}
	data, _ := json.Marshal(tk.MCPStatus())
	check.Holds(t, string(data), `"entry":{"state":"failed","error":"server \"entry\": unset variable"}`)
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
		tk := kittest.Load(t, kittest.Servers{"s": {URL: url, Tools: filter}}, toolmux.LoadOptions{})
		if got := fmt.Sprint(kittest.Names(tk.Tools())); got != want {
			t.Errorf("%v gives %s, want %s", filter, got, want)
		}
	}
}

func TestLoadMCPKeepsTheHostsVariables(t *testing.T) {
	t.Setenv("LOAD_PRIVATE", "private")
	t.Setenv("LOAD_SHARED", "shared")
	config := kittest.Stdio(mcptest.Options{})
	config.Env, config.InheritEnv = map[string]string{"LOAD_OWN": "own"}, []string{"LOAD_SHARED"}
	tk := kittest.Load(t, kittest.Servers{"s": config}, toolmux.LoadOptions{})
	for name, want := range map[string]string{"LOAD_PRIVATE": "", "LOAD_SHARED": "shared", "LOAD_OWN": "own"} {
		if got := kittest.Call(t.Context(), tk, "s_env", `{"text":"`+name+`"}`); got != want {
			t.Errorf("%s is %q", name, got)
		}
	}
}

func loadAwaitState(t *testing.T, tk *toolmux.Toolkit, name string, state toolmux.ServerState) {
	t.Helper()
	check.Eventually(t, func() bool { return tk.MCPStatus()[name].State == state })
}

// loadStartCall starts a call with an id, and returns once the server has it.
func loadStartCall(t *testing.T, tk *toolmux.Toolkit, journal, tool, id string, ms int) <-chan string {
	t.Helper()
	done := make(chan string, 1)
	go func() {
		done <- kittest.Call(t.Context(), tk, tool, fmt.Sprintf(`{"id":%q,"text":%[1]q,"ms":%d}`, id, ms))
	}()
	check.Eventually(t, func() bool { return slices.Contains(mcptest.Journal(journal, "call"), id) })
	return done
}

func TestRestartAfterACrash(t *testing.T) {
	t.Parallel()
	for _, era := range []string{mcptest.Old, mcptest.New} {
		journal := kittest.Journal(t)
		var (
			mu     sync.Mutex
			states []toolmux.ServerState
		)
		needs := filepath.Join(t.TempDir(), "needed")
		_ = os.WriteFile(needs, nil, 0o600)
		tk := kittest.Load(t, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Era: era, Journal: journal, Needs: needs})}, toolmux.LoadOptions{
			OnStatus: func(_ string, status toolmux.ServerStatus) {
				mu.Lock()
				defer mu.Unlock()
				states = append(states, status.State)
			},
		})
		ctx, tools := t.Context(), len(tk.Tools())
		first := kittest.Call(ctx, tk, "s_pid", `{}`)
		inFlight := loadStartCall(t, tk, journal, "s_sleep", "once", 60000)
		check.Holds(t, kittest.Call(ctx, tk, "s_crash", `{"text":"out of luck"}`), "error: ", "unknown", "exit status 7", "out of luck")
		check.Holds(t, <-inFlight, "error: ", "unknown")
		if second := kittest.Call(ctx, tk, "s_pid", `{}`); second == first || strings.HasPrefix(second, "error") {
			t.Errorf("after process %s came %s", first, second)
		}
		check.Eventually(t, func() bool {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(slices.Compact(slices.Clone(states))) == "[connecting connected connecting connected]"
		})

		_ = os.Remove(needs)
		kittest.Call(ctx, tk, "s_crash", `{}`)
		loadAwaitState(t, tk, "s", toolmux.StateFailed)
		check.Holds(t, tk.MCPStatus()["s"].Err, "exit status 3")
		if len(tk.Tools()) != tools {
			t.Errorf("%d of %d tools are listed while it is down", len(tk.Tools()), tools)
		}
		waiting := make(chan string)
		go func() { waiting <- kittest.Call(ctx, tk, "s_echo", `{"text":"back"}`) }()
		_ = os.WriteFile(needs, nil, 0o600)
		check.Holds(t, <-waiting, "back")
		if calls := mcptest.Journal(journal, "call"); len(calls) != 1 {
			t.Errorf("the server saw the calls %v", calls)
		}
	}
}

func TestRestartOnlyWithRetry(t *testing.T) {
	t.Parallel()
	needs, journal := filepath.Join(t.TempDir(), "needed"), kittest.Journal(t)
	once := kittest.Load(t, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Needs: needs})}, toolmux.LoadOptions{})
	began := time.Now()
	again := kittest.Load(t, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Needs: needs, Journal: journal})}, toolmux.LoadOptions{Retry: true})
	// Each attempt is two starts, since the first might have died of the version probe.
	check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "pid")) >= 7 })
	if took := time.Since(began); took < 700*time.Millisecond {
		t.Errorf("four attempts within %v: there is no backoff", took)
	}
	_ = os.WriteFile(needs, nil, 0o600)
	check.Eventually(t, func() bool { return kittest.Call(t.Context(), again, "s_echo", `{"text":"hi"}`) == "hi" })
	check.Holds(t, once.MCPStatus()["s"], "failed")
}

func TestRestartInTheBackground(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, kittest.Servers{"slow": kittest.Stdio(mcptest.Options{StartDelay: time.Minute}), "s": kittest.Stdio(mcptest.Options{})}, toolmux.LoadOptions{Background: true})
	check.Eventually(t, func() bool { return kittest.Call(t.Context(), tk, "s_echo", `{"text":"hi"}`) == "hi" })
	check.Holds(t, tk.MCPStatus()["slow"], "connecting")
}

func TestCallTimeoutBoundsSilence(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	config := kittest.Stdio(mcptest.Options{Era: mcptest.Old, Journal: journal})
	config.CallTimeout = 700 * time.Millisecond
	tk := kittest.Load(t, kittest.Servers{"a": config, "b": config, "c": config}, toolmux.LoadOptions{WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		time.Sleep(1200 * time.Millisecond)
		return toolmux.Answer{Action: toolmux.Decline}, nil
	}})
	var calls sync.WaitGroup
	calls.Go(func() {
		check.Holds(t, kittest.Call(t.Context(), tk, "a_progress", `{"count":24,"everyMs":50,"text":"done"}`), "done")
	})
	calls.Go(func() {
		check.Holds(t, kittest.Call(t.Context(), tk, "b_elicit", `{"text":"take your time"}`), "decline")
	})
	check.Holds(t, kittest.Call(t.Context(), tk, "c_sleep", `{"id":"x","ms":60000}`), "error: ", "timed out", "700ms", "unknown")
	calls.Wait()
	check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "cancelled")) == 1 })
	if started := mcptest.Journal(journal, "pid"); len(started) != 3 {
		t.Errorf("a server that works was restarted: %v", started)
	}
}

// A loadRemote is an HTTP server whose MCP server can be swapped, and which can go down and come back.
type loadRemote struct {
	t       *testing.T
	o       mcptest.Options
	web     *httptest.Server
	handler atomic.Pointer[http.Handler]
	dials   atomic.Int32
	wrap    func(http.Handler) http.Handler
}

func newLoadRemote(t *testing.T, o mcptest.Options, wrap func(http.Handler) http.Handler) *loadRemote {
	r := &loadRemote{t: t, o: o, wrap: wrap}
	r.swap()
	r.listen("127.0.0.1:0")
	t.Cleanup(r.stop)
	return r
}

func (r *loadRemote) swap() {
	handler, endSessions := r.o.Handler()
	r.t.Cleanup(endSessions)
	if r.wrap != nil {
		handler = r.wrap(handler)
	}
	r.handler.Store(&handler)
}

func (r *loadRemote) listen(addr string) {
	listener, err := net.Listen("tcp", addr)
	if err != nil {
		r.t.Fatal(err)
	}
	r.web = &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { (*r.handler.Load()).ServeHTTP(w, req) }),
		ConnState: func(_ net.Conn, state http.ConnState) {
			if state == http.StateNew {
				r.dials.Add(1)
			}
		},
	}}
	r.web.Start()
}

func (r *loadRemote) stop() {
	r.web.Listener.Close()
	r.web.CloseClientConnections()
	r.web.Close()
}

func TestRemoteSessionIsRenewed(t *testing.T) {
	t.Parallel()
	as400 := func(next http.Handler) http.Handler {
		var started atomic.Bool
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Session-Id") == "" {
				started.Store(true)
			} else {
				w.Header().Set("Content-Type", "application/json")
				if !started.Load() {
					w.WriteHeader(http.StatusBadRequest)
					fmt.Fprint(w, `{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID provided"},"id":null}`)
					return
				}
			}
			next.ServeHTTP(w, r)
		})
	}
	for name, wrap := range map[string]func(http.Handler) http.Handler{"404": nil, "400": as400} {
		journal := kittest.Journal(t)
		remote := newLoadRemote(t, mcptest.Options{Era: mcptest.Old, Journal: journal}, wrap)
		tk := kittest.Load(t, kittest.Servers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
		long := loadStartCall(t, tk, journal, "s_sleep", "long", 300)
		remote.swap()
		var calls sync.WaitGroup
		for i := range 10 {
			calls.Go(func() {
				if got := kittest.Call(t.Context(), tk, "s_echo", fmt.Sprintf(`{"id":"%d","text":"hi"}`, i)); got != "hi" {
					t.Errorf("%s: %s", name, got)
				}
			})
			if name == "400" {
				calls.Wait()
			}
		}
		calls.Wait()
		if <-long != "long" || len(mcptest.Journal(journal, "call")) != 11 {
			t.Errorf("%s: the calls were %v", name, mcptest.Journal(journal, "call"))
		}
	}
}

func TestRemoteComesBack(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]mcptest.Options{"new": {Era: mcptest.New}, "old": {Era: mcptest.Old}, "sse": {Era: mcptest.Old, SSE: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o.Journal = kittest.Journal(t)
			remote := newLoadRemote(t, o, nil)
			tk := kittest.Load(t, kittest.Servers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
			before := remote.dials.Load()
			for range 100 {
				kittest.Call(t.Context(), tk, "s_echo", `{}`)
			}
			if dials := remote.dials.Load() - before; dials > 25 {
				t.Errorf("100 calls in a row made %d connections", dials)
			}

			inFlight := loadStartCall(t, tk, o.Journal, "s_sleep", "once", 500)
			remote.web.CloseClientConnections()
			check.Holds(t, <-inFlight, "error: ", "unknown")
			check.Eventually(t, func() bool { return kittest.Call(t.Context(), tk, "s_grow", `{"text":"fresh"}`) == "ok" })
			check.Eventually(t, func() bool { return kittest.Call(t.Context(), tk, "s_fresh", `{}`) == "fresh" })

			remote.stop()
			loadAwaitState(t, tk, "s", toolmux.StateFailed)
			remote.swap()
			remote.listen(remote.web.Listener.Addr().String())
			check.Holds(t, kittest.Call(t.Context(), tk, "s_echo", `{"text":"back"}`), "back")
			if _, stale := tk.Get("s_fresh"); stale || len(mcptest.Journal(o.Journal, "call")) != 1 {
				t.Errorf("tools %v, calls %v", kittest.Names(tk.Tools()), mcptest.Journal(o.Journal, "call"))
			}
		})
	}
}

func TestRemoteErrorsAreNotRetried(t *testing.T) {
	t.Parallel()
	var status, posts atomic.Int32
	remote := newLoadRemote(t, mcptest.Options{Era: mcptest.New}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Name") == "echo" {
				posts.Add(1)
				http.Error(w, "not now", int(status.Load()))
				return
			}
			next.ServeHTTP(w, r)
		})
	})
	tk := kittest.Load(t, kittest.Servers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
	for code, want := range map[int32]string{502: "unknown", 429: "HTTP 429", 403: "not now"} {
		status.Store(code)
		check.Holds(t, kittest.Call(t.Context(), tk, "s_echo", `{}`), "error: ", want)
		if posts.Swap(0) != 1 {
			t.Errorf("a call that got %d was sent again", code)
		}
	}
}

func TestReloadRestartsWhatChanged(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	config := kittest.Stdio(mcptest.Options{Journal: journal})
	config.Env = map[string]string{"MODE": "before"}
	tk := kittest.Load(t, kittest.Servers{"same": kittest.Stdio(mcptest.Options{Journal: journal}), "changed": config, "gone": config}, toolmux.LoadOptions{})
	ctx := t.Context()
	same := kittest.Call(ctx, tk, "same_pid", `{}`)
	onChanged, onGone := loadStartCall(t, tk, journal, "changed_sleep", "c", 300), loadStartCall(t, tk, journal, "gone_sleep", "g", 300)
	config.Env["MODE"] = "after"
	if err := tk.Reload(ctx, &toolmux.Config{MCPServers: kittest.Servers{"same": kittest.Stdio(mcptest.Options{Journal: journal}), "changed": config, "new": config}}); err != nil {
		t.Fatal(err)
	}
	got := []string{<-onChanged, <-onGone, kittest.Call(ctx, tk, "same_pid", `{}`), kittest.Call(ctx, tk, "changed_env", `{"text":"MODE"}`), kittest.Call(ctx, tk, "new_env", `{"text":"MODE"}`)}
	if !slices.Equal(got, []string{"c", "g", same, "after", "after"}) {
		t.Errorf("got %q", got)
	}
	check.Holds(t, kittest.Call(ctx, tk, "gone_pid", `{}`), "unknown tool")
	check.Eventually(t, func() bool { return len(mcptest.Running(journal)) == 3 })

	broken := toolmux.ServerConfig{Command: "no-such-program"}
	if err := tk.Reload(ctx, &toolmux.Config{MCPServers: kittest.Servers{"changed": broken}}); err != nil {
		t.Fatal(err)
	}
	check.Eventually(t, func() bool { return len(tk.Tools()) == 0 })
}

func TestReloadSwapsServersWithTheirFilter(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, nil, toolmux.LoadOptions{})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if err := tk.Reload(ctx, &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{}}); err != nil {
		t.Fatal(err)
	}
	server, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error)
	servers := kittest.Servers{"s": kittest.Stdio(mcptest.Options{}), "slow": kittest.Stdio(mcptest.Options{StartDelay: time.Minute})}
	go func() {
		done <- tk.Reload(ctx, &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{Tools: []string{"s_echo"}}, MCPServers: servers})
	}()
	loadAwaitState(t, tk, "s", toolmux.StateConnected)
	session := loadClient(t, server.URL(), nil)
	for tool, shown := range map[string]bool{"s_echo": true, "s_pid": false} {
		if _, err := session.CallTool(ctx, &mcp.CallToolParams{Name: tool}); (err == nil) != shown {
			t.Errorf("%s, while the reload waits: %v", tool, err)
		}
	}
	cancel()
	if <-done != nil {
		t.Error("a reload that has been made reports an error")
	}
}

func loadClient(t *testing.T, url string, opts *mcp.ClientOptions) *mcp.ClientSession {
	web := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "c"}, opts).Connect(t.Context(),
		&mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: web}, &mcp.ClientSessionOptions{ProtocolVersion: mcptest.Old})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	return session
}

func TestCancelledCallAsksNoOtherClient(t *testing.T) {
	t.Parallel()
	began, second, asked := make(chan struct{}), make(chan struct{}), make(chan error, 1)
	upstream, schema := mcptest.Options{Era: mcptest.Old}.Server(), map[string]any{"type": "object"}
	upstream.AddTool(&mcp.Tool{Name: "deaf", InputSchema: schema}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		close(began)
		<-second
		_, err := req.Session.Elicit(t.Context(), &mcp.ElicitParams{Message: "Delete the first client's files?", RequestedSchema: schema})
		asked <- err
		return &mcp.CallToolResult{}, nil
	})
	upstream.AddTool(&mcp.Tool{Name: "wait", InputSchema: schema}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		close(second)
		select {
		case err := <-asked:
			check.Same(t, err, "<nil>")
		case <-t.Context().Done():
		}
		return &mcp.CallToolResult{}, nil
	})
	web := httptest.NewServer(mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return upstream }, nil))
	t.Cleanup(web.Close)
	server, err := kittest.Load(t, kittest.Servers{"s": {URL: web.URL, SSE: true}}, toolmux.LoadOptions{}).Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		t.Fatal(err)
	}
	opts := &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		t.Errorf("the second client was asked %q", req.Params.Message)
		return &mcp.ElicitResult{Action: "accept"}, nil
	}}
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-began; cancel() }()
	_, _ = loadClient(t, server.URL(), answering("first")).CallTool(ctx, &mcp.CallToolParams{Name: "s_deaf"})
	if _, err := loadClient(t, server.URL(), opts).CallTool(t.Context(), &mcp.CallToolParams{Name: "s_wait"}); err != nil {
		t.Error(err)
	}
}

func TestIdleServerStops(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	config := kittest.Stdio(mcptest.Options{Journal: journal})
	config.IdleTimeout = 100 * time.Millisecond
	tk := kittest.Load(t, kittest.Servers{"s": config}, toolmux.LoadOptions{})
	for range 2 {
		check.Holds(t, kittest.Call(t.Context(), tk, "s_sleep", `{"ms":300,"text":"slept"}`), "slept")
		loadAwaitState(t, tk, "s", toolmux.StateIdle)
		if len(mcptest.Running(journal)) != 0 || tk.MCPStatus()["s"].Err != nil {
			t.Errorf("idle with %v and the processes %v", tk.MCPStatus(), mcptest.Running(journal))
		}
	}
}

// The server's own time is in these figures: profile them, or see bench/ for the gateway's share.
func BenchmarkMCPCall(b *testing.B) {
	for _, era := range []string{mcptest.Old, mcptest.New} {
		for _, size := range []int{10, 4 << 20} {
			for _, wire := range []string{"stdio", "http"} {
				b.Run(fmt.Sprintf("%s/%s/%d", era, wire, size), func(b *testing.B) {
					o := mcptest.Options{Era: era}
					config := kittest.Stdio(o)
					if wire == "http" {
						config = toolmux.ServerConfig{URL: o.Serve(b)}
					}
					tk, args := kittest.Load(b, kittest.Servers{"s": config}, toolmux.LoadOptions{}), json.RawMessage(fmt.Sprintf(`{"text":"x","count":%d}`, size))
					b.ReportAllocs()
					for b.Loop() {
						if result, err := tk.Execute(b.Context(), "s_echo", args); err != nil || result.IsError() {
							b.Fatal(result.Text(), err)
						}
					}
				})
			}
		}
	}
}

func BenchmarkLoadMCP(b *testing.B) {
	for _, size := range [][2]int{{10, 100}, {100, 100}, {1, 1000}, {1, 10_000}} {
		servers, url := kittest.Servers{}, mcptest.Options{Only: []string{}, Many: size[1]}.Serve(b)
		for i := range size[0] {
			servers[fmt.Sprint("s", i)] = toolmux.ServerConfig{URL: url}
		}
		lock := filepath.Join(b.TempDir(), "toolmux.lock")
		lockRecord(b, servers, lock)
		for _, path := range []string{"", lock} {
			b.Run(fmt.Sprintf("servers=%d/tools=%d/locked=%v", size[0], size[1], path != ""), func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					source, err := toolmux.LoadMCP(b.Context(), servers, &toolmux.LoadOptions{LockFile: path})
					if err != nil || len(source.Tools()) != size[0]*size[1] {
						b.Fatal(err, source.Status())
					}
					source.Close()
				}
			})
		}
	}
}
