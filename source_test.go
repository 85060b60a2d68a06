package toolmux_test

import (
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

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
	wantPart(t, call(), "200 ", `"hi"`)
	delete(config.Auth.Callers, "ann")
	reloadTo(t, tk, config)
	wantPart(t, call(), "401 ")
	for source, cause := range map[string]string{"openapi.down": "503", "openapi.file": missing, "skills": missing, "builtins": missing} {
		wantPart(t, tk.SourceStatus()[source], "failed", cause)
	}

	site.down.Store(false)
	waitUntil(t, func() bool { return len(tk.Tools()) == 2 })
	wantSame(t, namesOfTools(tk.Tools()), "[echo down_list]")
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
	wantPart(t, postMCP(t, url, mcptest.New, "tools/list", "", "", "", "Authorization: Bearer "+token), "401 ")
	tk.Close()
	receiveSoon(t, done)
}

func TestAConfigThatIsChangedInPlaceCountsFromItsReload(t *testing.T) {
	config := &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{Tools: []string{"echo", "boom"}}}
	tk, url := serveConfigured(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, boomTool}})
	session := dialMCP(t, url, mcptest.Old, "", nil)
	config.MCPServer.Tools[1] = "none"
	wantSame(t, listMCP(t, session), "[echo boom]")
	if err := tk.Reload(t.Context(), config); err != nil {
		t.Fatal(err)
	}
	wantSame(t, listMCP(t, session), "[echo]")
	wantPart(t, callMCP(t.Context(), session, "boom", nil), "unknown tool")
}

func TestALateAgentTakesNoLiveName(t *testing.T) {
	site := serveFlaky(t, echoCard)
	site.down.Store(true)
	tk := openToolkit(t, toolmux.Options{Config: &toolmux.Config{
		MCPServers: map[string]toolmux.ServerConfig{"x": gatewayUpstream(mcptest.Options{Only: []string{"echo"}})},
		Agents:     map[string]toolmux.AgentConfig{"x": {Card: site.url}},
	}})
	wantSame(t, namesOfTools(tk.Tools()), "[x_echo]")
	site.down.Store(false)
	waitUntil(t, func() bool { return len(tk.Tools()) == 2 })
	wantSame(t, outcomeOf(tk.Execute(t.Context(), "x_echo", []byte(`{"text":"from the server"}`))), "from the server")
	wantPart(t, tk.Tools()[0].Info().Name+" "+string(tk.Tools()[0].Info().Source), "x_echo_", " a2a")
}

func TestUnchangedSourcesThatAreBrieflyDownKeepTheirTools(t *testing.T) {
	agent, document := serveFlaky(t, echoCard), serveFlaky(t, petsDocument)
	config := toolmux.Config{
		Agents:  map[string]toolmux.AgentConfig{"agent": {Card: agent.url}},
		OpenAPI: map[string]toolmux.OpenAPIConfig{"api": {Spec: document.url, BaseURL: document.url}},
	}
	tk := openToolkit(t, toolmux.Options{Config: &config})
	agent.down.Store(true)
	document.down.Store(true)
	reloadTo(t, tk, config)
	wantSame(t, namesOfTools(tk.Tools()), "[api_list agent_echo]")
	wantPart(t, tk.AgentStatus()["agent"], "failed", "503")
	wantPart(t, tk.SourceStatus()["openapi.api"], "failed", "503")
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
	tk := openToolkit(t, toolmux.Options{Config: configFor(0), Load: toolmux.LoadOptions{Background: true}})
	waitUntil(t, func() bool { return len(tk.Tools()) == 2 })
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
				got := outcomeOf(call())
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
	tk := openToolkit(t, toolmux.Options{Config: &toolmux.Config{HTTP: map[string]toolmux.HTTPConfig{"get": {URL: url}}}})
	bound, _ := tk.Get("get")
	reloadTo(t, tk, toolmux.Config{})
	if err := tk.Register(toolSaying("get", "another tool")); err != nil {
		t.Fatal(err)
	}
	wantSame(t, outcomeOf(bound.Execute(t.Context(), nil)), `Go error: unknown tool: "get"`)
}

func TestDroppedSDKServersAreCollected(t *testing.T) {
	tk := openToolkit(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}})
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
	waitUntil(t, func() bool {
		runtime.GC()
		return collected.Load() == 100
	})
	if err := tk.Register(boomTool); err != nil {
		t.Fatal(err)
	}
	waitUntil(t, heard.Load)
}
