package toolmux_test

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func loadAwaitState(t *testing.T, tk *toolmux.Toolkit, name string, state toolmux.ServerState) {
	t.Helper()
	mcptest.Eventually(t, name+" is "+string(state), func() bool { return tk.MCPStatus()[name].State == state })
}

// loadStartCall starts a call with an id, and returns once the server has it.
func loadStartCall(t *testing.T, tk *toolmux.Toolkit, journal, tool, id string, ms int) <-chan string {
	t.Helper()
	done := make(chan string, 1)
	go func() { done <- loadCall(t.Context(), tk, tool, fmt.Sprintf(`{"id":%q,"text":%[1]q,"ms":%d}`, id, ms)) }()
	mcptest.Eventually(t, "the call runs", func() bool { return slices.Contains(mcptest.Journal(journal, "call"), id) })
	return done
}

func TestRestartAfterACrash(t *testing.T) {
	t.Parallel()
	for _, era := range []string{mcptest.Old, mcptest.New} {
		journal := loadJournal(t)
		var (
			mu     sync.Mutex
			states []toolmux.ServerState
		)
		needs := filepath.Join(t.TempDir(), "needed")
		_ = os.WriteFile(needs, nil, 0o600)
		tk := loadKit(t, loadServers{"s": loadStdio(mcptest.Options{Era: era, Journal: journal, Needs: needs})}, toolmux.LoadOptions{
			OnStatus: func(_ string, status toolmux.ServerStatus) {
				mu.Lock()
				defer mu.Unlock()
				states = append(states, status.State)
			},
		})
		ctx, tools := t.Context(), len(tk.Tools())
		first := loadCall(ctx, tk, "s_pid", `{}`)
		inFlight := loadStartCall(t, tk, journal, "s_sleep", "once", 60000)
		loadWant(t, loadCall(ctx, tk, "s_crash", `{"text":"out of luck"}`), "error: ", "unknown", "exit status 7", "out of luck")
		loadWant(t, <-inFlight, "error: ", "unknown")
		if second := loadCall(ctx, tk, "s_pid", `{}`); second == first || strings.HasPrefix(second, "error") {
			t.Errorf("after process %s came %s", first, second)
		}
		mcptest.Eventually(t, "each state is reported", func() bool {
			mu.Lock()
			defer mu.Unlock()
			return fmt.Sprint(slices.Compact(slices.Clone(states))) == "[connecting connected connecting connected]"
		})

		_ = os.Remove(needs)
		loadCall(ctx, tk, "s_crash", `{}`)
		loadAwaitState(t, tk, "s", toolmux.StateFailed)
		if loadWant(t, tk.MCPStatus()["s"].Err, "exit status 3"); len(tk.Tools()) != tools {
			t.Errorf("%d of %d tools are listed while it is down", len(tk.Tools()), tools)
		}
		waiting := make(chan string)
		go func() { waiting <- loadCall(ctx, tk, "s_echo", `{"text":"back"}`) }()
		_ = os.WriteFile(needs, nil, 0o600)
		loadWant(t, <-waiting, "back")
		if calls := mcptest.Journal(journal, "call"); len(calls) != 1 {
			t.Errorf("the server saw the calls %v", calls)
		}
	}
}

func TestRestartOnlyWithRetry(t *testing.T) {
	t.Parallel()
	needs, journal := filepath.Join(t.TempDir(), "needed"), loadJournal(t)
	once := loadKit(t, loadServers{"s": loadStdio(mcptest.Options{Needs: needs})}, toolmux.LoadOptions{})
	began := time.Now()
	again := loadKit(t, loadServers{"s": loadStdio(mcptest.Options{Needs: needs, Journal: journal})}, toolmux.LoadOptions{Retry: true})
	// Each attempt is two starts, since the first might have died of the version probe.
	mcptest.Eventually(t, "it is tried four times", func() bool { return len(mcptest.Journal(journal, "pid")) >= 7 })
	if took := time.Since(began); took < 700*time.Millisecond {
		t.Errorf("four attempts within %v: there is no backoff", took)
	}
	_ = os.WriteFile(needs, nil, 0o600)
	mcptest.Eventually(t, "it joins", func() bool { return loadCall(t.Context(), again, "s_echo", `{"text":"hi"}`) == "hi" })
	loadWant(t, once.MCPStatus()["s"], "failed")
}

func TestRestartInTheBackground(t *testing.T) {
	t.Parallel()
	tk := loadKit(t, loadServers{"slow": loadStdio(mcptest.Options{StartDelay: time.Minute}), "s": loadStdio(mcptest.Options{})}, toolmux.LoadOptions{Background: true})
	mcptest.Eventually(t, "the quick one joins", func() bool { return loadCall(t.Context(), tk, "s_echo", `{"text":"hi"}`) == "hi" })
	loadWant(t, tk.MCPStatus()["slow"], "connecting")
}

func TestCallTimeoutBoundsSilence(t *testing.T) {
	t.Parallel()
	journal := loadJournal(t)
	config := loadStdio(mcptest.Options{Era: mcptest.Old, Journal: journal})
	config.CallTimeout = 700 * time.Millisecond
	tk := loadKit(t, loadServers{"a": config, "b": config, "c": config}, toolmux.LoadOptions{WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		time.Sleep(1200 * time.Millisecond)
		return toolmux.Answer{Action: toolmux.Decline}, nil
	}})
	var calls sync.WaitGroup
	calls.Go(func() {
		loadWant(t, loadCall(t.Context(), tk, "a_progress", `{"count":24,"everyMs":50,"text":"done"}`), "done")
	})
	calls.Go(func() { loadWant(t, loadCall(t.Context(), tk, "b_elicit", `{"text":"take your time"}`), "decline") })
	loadWant(t, loadCall(t.Context(), tk, "c_sleep", `{"id":"x","ms":60000}`), "error: ", "timed out", "700ms", "unknown")
	calls.Wait()
	mcptest.Eventually(t, "the server hears of it", func() bool { return len(mcptest.Journal(journal, "cancelled")) == 1 })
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
	if r.t.Cleanup(endSessions); r.wrap != nil {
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
			} else if w.Header().Set("Content-Type", "application/json"); !started.Load() {
				w.WriteHeader(http.StatusBadRequest)
				fmt.Fprint(w, `{"jsonrpc":"2.0","error":{"code":-32000,"message":"Bad Request: No valid session ID provided"},"id":null}`)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
	for name, wrap := range map[string]func(http.Handler) http.Handler{"404": nil, "400": as400} {
		journal := loadJournal(t)
		remote := newLoadRemote(t, mcptest.Options{Era: mcptest.Old, Journal: journal}, wrap)
		tk := loadKit(t, loadServers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
		long := loadStartCall(t, tk, journal, "s_sleep", "long", 300)
		remote.swap()
		var calls sync.WaitGroup
		for i := range 10 {
			if calls.Go(func() {
				if got := loadCall(t.Context(), tk, "s_echo", fmt.Sprintf(`{"id":"%d","text":"hi"}`, i)); got != "hi" {
					t.Errorf("%s: %s", name, got)
				}
			}); name == "400" {
				calls.Wait()
			}
		}
		if calls.Wait(); <-long != "long" || len(mcptest.Journal(journal, "call")) != 11 {
			t.Errorf("%s: the calls were %v", name, mcptest.Journal(journal, "call"))
		}
	}
}

func TestRemoteComesBack(t *testing.T) {
	t.Parallel()
	for name, o := range map[string]mcptest.Options{"new": {Era: mcptest.New}, "old": {Era: mcptest.Old}, "sse": {Era: mcptest.Old, SSE: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			o.Journal = loadJournal(t)
			remote := newLoadRemote(t, o, nil)
			tk := loadKit(t, loadServers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
			before := remote.dials.Load()
			for range 100 {
				loadCall(t.Context(), tk, "s_echo", `{}`)
			}
			if dials := remote.dials.Load() - before; dials > 25 {
				t.Errorf("100 calls in a row made %d connections", dials)
			}

			inFlight := loadStartCall(t, tk, o.Journal, "s_sleep", "once", 500)
			remote.web.CloseClientConnections()
			loadWant(t, <-inFlight, "error: ", "unknown")
			mcptest.Eventually(t, "a call works", func() bool { return loadCall(t.Context(), tk, "s_grow", `{"text":"fresh"}`) == "ok" })
			mcptest.Eventually(t, "the change is seen", func() bool { return loadCall(t.Context(), tk, "s_fresh", `{}`) == "fresh" })

			remote.stop()
			loadAwaitState(t, tk, "s", toolmux.StateFailed)
			remote.swap()
			remote.listen(remote.web.Listener.Addr().String())
			loadWant(t, loadCall(t.Context(), tk, "s_echo", `{"text":"back"}`), "back")
			if _, stale := tk.Get("s_fresh"); stale || len(mcptest.Journal(o.Journal, "call")) != 1 {
				t.Errorf("tools %v, calls %v", loadNames(tk.Tools()), mcptest.Journal(o.Journal, "call"))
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
	tk := loadKit(t, loadServers{"s": {URL: remote.web.URL}}, toolmux.LoadOptions{})
	for code, want := range map[int32]string{502: "unknown", 429: "HTTP 429", 403: "not now"} {
		status.Store(code)
		if loadWant(t, loadCall(t.Context(), tk, "s_echo", `{}`), "error: ", want); posts.Swap(0) != 1 {
			t.Errorf("a call that got %d was sent again", code)
		}
	}
}

func TestReloadRestartsWhatChanged(t *testing.T) {
	t.Parallel()
	journal := loadJournal(t)
	config := loadStdio(mcptest.Options{Journal: journal})
	config.Env = map[string]string{"MODE": "before"}
	tk := loadKit(t, loadServers{"same": loadStdio(mcptest.Options{Journal: journal}), "changed": config, "gone": config}, toolmux.LoadOptions{})
	ctx := t.Context()
	same := loadCall(ctx, tk, "same_pid", `{}`)
	onChanged, onGone := loadStartCall(t, tk, journal, "changed_sleep", "c", 300), loadStartCall(t, tk, journal, "gone_sleep", "g", 300)
	config.Env["MODE"] = "after"
	if err := tk.Reload(ctx, &toolmux.Config{MCPServers: loadServers{"same": loadStdio(mcptest.Options{Journal: journal}), "changed": config, "new": config}}); err != nil {
		t.Fatal(err)
	}
	got := []string{<-onChanged, <-onGone, loadCall(ctx, tk, "same_pid", `{}`), loadCall(ctx, tk, "changed_env", `{"text":"MODE"}`), loadCall(ctx, tk, "new_env", `{"text":"MODE"}`)}
	if !slices.Equal(got, []string{"c", "g", same, "after", "after"}) {
		t.Errorf("got %q", got)
	}
	loadWant(t, loadCall(ctx, tk, "gone_pid", `{}`), "unknown tool")
	mcptest.Eventually(t, "the old processes are gone", func() bool { return len(mcptest.Running(journal)) == 3 })

	broken := toolmux.ServerConfig{Command: "no-such-program"}
	if err := tk.Reload(ctx, &toolmux.Config{MCPServers: loadServers{"changed": broken}}); err != nil {
		t.Fatal(err)
	}
	mcptest.Eventually(t, "the tools of a server that can't start are gone", func() bool { return len(tk.Tools()) == 0 })
}

func TestReloadSwapsServersWithTheirFilter(t *testing.T) {
	t.Parallel()
	tk := loadKit(t, nil, toolmux.LoadOptions{})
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
	servers := loadServers{"s": loadStdio(mcptest.Options{}), "slow": loadStdio(mcptest.Options{StartDelay: time.Minute})}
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
	if cancel(); <-done != nil {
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
			loadWant(t, err, "does not say whose it is")
		case <-t.Context().Done():
		}
		return &mcp.CallToolResult{}, nil
	})
	web := httptest.NewServer(mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return upstream }, nil))
	t.Cleanup(web.Close)
	server, err := loadKit(t, loadServers{"s": {URL: web.URL, SSE: true}}, toolmux.LoadOptions{}).Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		t.Fatal(err)
	}
	opts := &mcp.ClientOptions{ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		t.Errorf("a client was asked %q", req.Params.Message)
		return &mcp.ElicitResult{Action: "accept"}, nil
	}}
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-began; cancel() }()
	_, _ = loadClient(t, server.URL(), opts).CallTool(ctx, &mcp.CallToolParams{Name: "s_deaf"})
	time.Sleep(1200 * time.Millisecond) // longer than a named caller's cancelled call counts
	if _, err := loadClient(t, server.URL(), opts).CallTool(t.Context(), &mcp.CallToolParams{Name: "s_wait"}); err != nil {
		t.Error(err)
	}
}

func TestIdleServerStops(t *testing.T) {
	t.Parallel()
	journal := loadJournal(t)
	config := loadStdio(mcptest.Options{Journal: journal})
	config.IdleTimeout = 100 * time.Millisecond
	tk := loadKit(t, loadServers{"s": config}, toolmux.LoadOptions{})
	for range 2 {
		loadWant(t, loadCall(t.Context(), tk, "s_sleep", `{"ms":300,"text":"slept"}`), "slept")
		if loadAwaitState(t, tk, "s", toolmux.StateIdle); len(mcptest.Running(journal)) != 0 || tk.MCPStatus()["s"].Err != nil {
			t.Errorf("idle with %v and the processes %v", tk.MCPStatus(), mcptest.Running(journal))
		}
	}
}
