package toolmux_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// serveConfigured serves a toolkit as its config says, so that a reload reaches it.
func serveConfigured(t *testing.T, opts toolmux.Options) (*toolmux.Toolkit, string) {
	tk := kittest.Open(t, opts)
	server, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return tk, server.URL()
}

func reloadTo(t *testing.T, tk *toolmux.Toolkit, config toolmux.Config) {
	t.Helper()
	if err := tk.Reload(t.Context(), &config); err != nil {
		t.Fatal(err)
	}
}

// silentServer never answers. The channel is closed at its first request.
func silentServer(t *testing.T) (url string, reached chan struct{}) {
	reached = make(chan struct{})
	once := sync.OnceFunc(func() { close(reached) })
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		once()
		<-t.Context().Done()
	}))
	t.Cleanup(server.Close)
	return server.URL, reached
}

func TestReloadNarrowsWhatIsServedAndNeverWidensByOmission(t *testing.T) {
	tk, url := serveConfigured(t, toolmux.Options{Tools: []toolmux.Tool{echoTool, boomTool}, Config: &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{}}})
	session := dialMCP(t, url, mcptest.Old, "", nil)
	check.Same(t, listMCP(t, session), "[echo boom]")
	for _, section := range []*toolmux.MCPServeConfig{{Tools: []string{"echo"}}, nil} {
		reloadTo(t, tk, toolmux.Config{MCPServer: section})
		check.Same(t, listMCP(t, session), "[echo]")
		check.Holds(t, callMCP(t.Context(), session, "boom", nil), "unknown tool")
	}
}

func TestReloadEndsUpdatesOfAHiddenServer(t *testing.T) {
	server := kittest.Stdio(mcptest.Options{})
	server.Instance = "caller" // so that Go can touch what the client sees
	servers := map[string]toolmux.ServerConfig{"a": server, "b": server}
	tk, url := serveConfigured(t, toolmux.Options{Config: &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{}, MCPServers: servers}})
	updated := make(chan string, 10)
	session := dialMCP(t, url, mcptest.Old, "", &mcp.ClientOptions{
		ResourceUpdatedHandler: func(_ context.Context, req *mcp.ResourceUpdatedNotificationRequest) { updated <- req.Params.URI },
	})
	if err := errors.Join(session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "test://readme"}),
		session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "toolmux:b:test://readme"})); err != nil {
		t.Fatal(err)
	}
	reloadTo(t, tk, toolmux.Config{MCPServer: &toolmux.MCPServeConfig{Tools: []string{"b_echo"}}, MCPServers: servers})
	for range 3 {
		for _, tool := range []string{"a_touch", "b_touch"} {
			check.Same(t, kittest.Outcome(tk.Execute(t.Context(), tool, []byte(`{"url":"test://readme"}`))), "ok")
		}
		check.Same(t, check.Receive(t, updated), "toolmux:b:test://readme")
	}
}

func TestReloadOfACallersToolsIsAnnounced(t *testing.T) {
	const token = "0123456789abcdef0123"
	granting := func(tools ...string) toolmux.Config {
		return toolmux.Config{Auth: &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": {Token: token, Tools: tools}}}}
	}
	tk := kittest.Open(t, toolmux.Options{Config: new(granting("echo")), Tools: []toolmux.Tool{echoTool, boomTool}})
	handler, err := tk.Handler(toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		t.Fatal(err)
	}
	host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Set("Authorization", "Bearer "+token)
		handler.ServeHTTP(w, r)
	}))
	t.Cleanup(host.Close)
	var heard atomic.Bool
	session := dialMCP(t, host.URL, mcptest.Old, "", &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Store(true) }})
	reloadTo(t, tk, granting("*"))
	check.Eventually(t, heard.Load)
	check.Same(t, listMCP(t, session), "[echo boom]")
}

func TestCloseDoesNotWaitForAReloadOrASubscription(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{
		"up": kittest.Stdio(mcptest.Options{Era: mcptest.Old, Hang: []string{"resources/subscribe"}}),
	}}})
	server := serveToolkit(t, tk, toolmux.ServeOptions{})
	session, done := dialMCP(t, server.URL(), mcptest.Old, "", nil), make(chan error, 3)
	go func() { done <- session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "test://readme"}) }()
	slow, reached := silentServer(t)
	go func() {
		done <- tk.Reload(t.Context(), &toolmux.Config{OpenAPI: map[string]toolmux.OpenAPIConfig{"api": {Spec: slow}}})
	}()
	<-reached
	listMCP(t, session) // by now the subscription has set out
	go func() {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		defer cancel()
		_ = server.Shutdown(ctx)
		done <- tk.Close()
	}()
	for range 3 {
		_ = check.Receive(t, done)
	}
}

func TestServeThatOverlapsCloseStops(t *testing.T) {
	for round := range 100 {
		tk := kittest.Open(t, toolmux.Options{})
		var closing sync.WaitGroup
		closing.Go(func() {
			for range round * 5 {
				runtime.Gosched()
			}
			tk.Close()
		})
		server, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
		closing.Wait()
		if errors.Is(err, toolmux.ErrClosed) {
			continue
		}
		stopped := make(chan error, 1)
		go func() { stopped <- server.Wait() }()
		if err := check.Receive(t, stopped); err != nil {
			t.Fatal(err)
		}
	}
}

// A flakySite serves a document until it is taken down.
type flakySite struct {
	url  string
	down atomic.Bool
}

func serveFlaky(t *testing.T, document func(url string) string) *flakySite {
	s := &flakySite{}
	s.url = webServer(t, func(w http.ResponseWriter, r *http.Request) {
		if s.down.Load() {
			http.Error(w, "down", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprint(w, document("http://"+r.Host))
	})
	return s
}

func petsDocument(string) string {
	return string(openAPIDoc(`"/pets": {"get": {"operationId": "list"}}`))
}
func echoCard(url string) string { return a2aCardFor(url, `{"id": "echo"}`) }

func TestACallerIsRevokedWhileOtherSourcesFail(t *testing.T) {
	const token = "0123456789abcdef0123"
	site, missing := serveFlaky(t, petsDocument), filepath.Join(t.TempDir(), "missing")
	site.down.Store(true)
	config := toolmux.Config{
		MCPServer: &toolmux.MCPServeConfig{}, Skills: []string{missing}, Builtins: &toolmux.BuiltinOptions{Root: missing},
		OpenAPI: map[string]toolmux.OpenAPIConfig{"down": {Spec: site.url, BaseURL: site.url}, "file": {Spec: missing}},
		Auth:    &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": {Token: token, Tools: []string{"*"}}}},
	}
	tk, url := serveConfigured(t, toolmux.Options{Config: &config, Tools: []toolmux.Tool{echoTool}})
	call := func() string {
		return postMCP(t, url, mcptest.New, "tools/call", "echo", `"arguments":{"text":"hi"}`, "", "Authorization: Bearer "+token)
	}
	check.Holds(t, call(), "200 ", `"hi"`)
	delete(config.Auth.Callers, "ann")
	reloadTo(t, tk, config)
	check.Holds(t, call(), "401 ")
	for source, cause := range map[string]string{"openapi.down": "503", "openapi.file": missing, "skills": missing, "builtins": missing} {
		check.Holds(t, tk.SourceStatus()[source], "failed", cause)
	}

	site.down.Store(false)
	check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
	check.Same(t, kittest.Names(tk.Tools()), "[echo down_list]")
}

func TestARevocationDoesNotWaitForASilentDocument(t *testing.T) {
	const token = "0123456789abcdef0123"
	auth := &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": {Token: token, Tools: []string{"*"}}}}
	tk, url := serveConfigured(t, toolmux.Options{Config: &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{}, Auth: auth}})
	silent, reached := silentServer(t)
	clear(auth.Callers)
	done := make(chan error)
	go func() {
		done <- tk.Reload(t.Context(), &toolmux.Config{Auth: auth, OpenAPI: map[string]toolmux.OpenAPIConfig{"api": {Spec: silent}}})
	}()
	<-reached
	check.Holds(t, postMCP(t, url, mcptest.New, "tools/list", "", "", "", "Authorization: Bearer "+token), "401 ")
	tk.Close()
	_ = check.Receive(t, done)
}

func TestAConfigThatIsChangedInPlaceCountsFromItsReload(t *testing.T) {
	config := &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{Tools: []string{"echo", "boom"}}}
	tk, url := serveConfigured(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, boomTool}})
	session := dialMCP(t, url, mcptest.Old, "", nil)
	config.MCPServer.Tools[1] = "none"
	check.Same(t, listMCP(t, session), "[echo boom]")
	if err := tk.Reload(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	check.Same(t, listMCP(t, session), "[echo]")
	check.Holds(t, callMCP(t.Context(), session, "boom", nil), "unknown tool")
}

func TestALateAgentTakesNoLiveName(t *testing.T) {
	site := serveFlaky(t, echoCard)
	site.down.Store(true)
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{
		MCPServers: map[string]toolmux.ServerConfig{"x": kittest.Stdio(mcptest.Options{Only: []string{"echo"}})},
		Agents:     map[string]toolmux.AgentConfig{"x": {Card: site.url}},
	}})
	check.Same(t, kittest.Names(tk.Tools()), "[x_echo]")
	site.down.Store(false)
	check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
	check.Same(t, kittest.Outcome(tk.Execute(t.Context(), "x_echo", []byte(`{"text":"from the server"}`))), "from the server")
	check.Holds(t, tk.Tools()[0].Info().Name+" "+string(tk.Tools()[0].Info().Source), "x_echo_", " a2a")
}

func TestUnchangedSourcesThatAreBrieflyDownKeepTheirTools(t *testing.T) {
	agent, document := serveFlaky(t, echoCard), serveFlaky(t, petsDocument)
	config := toolmux.Config{
		Agents:  map[string]toolmux.AgentConfig{"agent": {Card: agent.url}},
		OpenAPI: map[string]toolmux.OpenAPIConfig{"api": {Spec: document.url, BaseURL: document.url}},
	}
	tk := kittest.Open(t, toolmux.Options{Config: &config})
	agent.down.Store(true)
	document.down.Store(true)
	reloadTo(t, tk, config)
	check.Same(t, kittest.Names(tk.Tools()), "[api_list agent_echo]")
	check.Holds(t, tk.AgentStatus()["agent"], "failed", "503")
	check.Holds(t, tk.SourceStatus()["openapi.api"], "failed", "503")
}

func TestNoCallFailsDuringReloads(t *testing.T) {
	t.Parallel()
	remote, document := mcptest.Options{Era: mcptest.New, Only: []string{"echo"}}.Serve(t), serveFlaky(t, petsDocument)
	configFor := func(round int) *toolmux.Config {
		timeout := time.Minute + time.Duration(round)
		return &toolmux.Config{
			MCPServers: map[string]toolmux.ServerConfig{"s": {URL: remote, CallTimeout: timeout}},
			OpenAPI:    map[string]toolmux.OpenAPIConfig{"api": {Spec: document.url, BaseURL: document.url, Timeout: time.Minute + time.Duration(round/100)}},
		}
	}
	tk := kittest.Open(t, toolmux.Options{Config: configFor(0), Load: toolmux.LoadOptions{Background: true}})
	check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
	bound, _ := tk.Get("s_echo")
	var over atomic.Bool
	var calling sync.WaitGroup
	for want, call := range map[string]func() (*toolmux.Result, error){
		"by name": func() (*toolmux.Result, error) {
			return tk.Execute(t.Context(), "s_echo", []byte(`{"text":"by name"}`))
		},
		"bound":   func() (*toolmux.Result, error) { return bound.Execute(t.Context(), []byte(`{"text":"bound"}`)) },
		"openapi": func() (*toolmux.Result, error) { return tk.Execute(t.Context(), "api_list", nil) },
	} {
		calling.Go(func() {
			for !over.Load() && !t.Failed() {
				got := kittest.Outcome(call())
				if strings.Contains(got, "error: ") || !strings.Contains(got, want) {
					t.Errorf("%s: %s", want, got)
				}
			}
		})
	}
	for round := 1; round <= 2000 && !t.Failed(); round++ {
		reloadTo(t, tk, *configFor(round))
	}
	over.Store(true)
	calling.Wait()
}

func TestABoundToolEndsWithItsSource(t *testing.T) {
	url := webServer(t, webEcho)
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{HTTP: map[string]toolmux.HTTPConfig{"get": {URL: url}}}})
	bound, _ := tk.Get("get")
	reloadTo(t, tk, toolmux.Config{})
	if err := tk.Register(toolSaying("get", "another tool")); err != nil {
		t.Fatal(err)
	}
	check.Same(t, kittest.Outcome(bound.Execute(t.Context(), nil)), `Go error: unknown tool: "get"`)
}

func TestDroppedSDKServersAreCollected(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}})
	var collected atomic.Int32
	for range 100 {
		runtime.AddCleanup(tk.MCPServer(nil), func(int32) { collected.Add(1) }, 0)
	}
	// One that only a session refers to goes on following the toolkit.
	clientEnd, serverEnd := mcp.NewInMemoryTransports()
	if _, err := tk.MCPServer(nil).Connect(t.Context(), serverEnd, nil); err != nil {
		t.Fatal(err)
	}
	var heard atomic.Bool
	connectMCP(t, clientEnd, mcptest.Old, &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Store(true) }})
	check.Eventually(t, func() bool {
		runtime.GC()
		return collected.Load() == 100
	})
	if err := tk.Register(boomTool); err != nil {
		t.Fatal(err)
	}
	check.Eventually(t, heard.Load)
}
