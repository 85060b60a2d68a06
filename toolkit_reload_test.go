package toolmux_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// serveConfigured serves a toolkit as its config says, so that a reload reaches it.
func serveConfigured(t *testing.T, opts toolmux.Options) (*toolmux.Toolkit, string) {
	tk := openToolkit(t, opts)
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
	wantSame(t, listMCP(t, session), "[echo boom]")
	for _, section := range []*toolmux.MCPServeConfig{{Tools: []string{"echo"}}, nil} {
		reloadTo(t, tk, toolmux.Config{MCPServer: section})
		wantSame(t, listMCP(t, session), "[echo]")
		wantPart(t, callMCP(t.Context(), session, "boom", nil), "unknown tool")
	}
}

func TestReloadEndsUpdatesOfAHiddenServer(t *testing.T) {
	servers := map[string]toolmux.ServerConfig{"a": gatewayUpstream(mcptest.Options{}), "b": gatewayUpstream(mcptest.Options{})}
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
			wantSame(t, outcomeOf(tk.Execute(t.Context(), tool, []byte(`{"url":"test://readme"}`))), "ok")
		}
		wantSame(t, receiveSoon(t, updated), "toolmux:b:test://readme")
	}
}

func TestReloadOfACallersToolsIsAnnounced(t *testing.T) {
	const token = "0123456789abcdef0123"
	granting := func(tools ...string) toolmux.Config {
		return toolmux.Config{Auth: &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": {Token: token, Tools: tools}}}}
	}
	tk := openToolkit(t, toolmux.Options{Config: new(granting("echo")), Tools: []toolmux.Tool{echoTool, boomTool}})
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
	waitUntil(t, heard.Load)
	wantSame(t, listMCP(t, session), "[echo boom]")
}

func TestCloseDoesNotWaitForAReloadOrASubscription(t *testing.T) {
	tk := openToolkit(t, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{
		"up": gatewayUpstream(mcptest.Options{Era: mcptest.Old, Hang: []string{"resources/subscribe"}}),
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
		_ = receiveSoon(t, done)
	}
}

func TestServeThatOverlapsCloseStops(t *testing.T) {
	for round := range 100 {
		tk := openToolkit(t, toolmux.Options{})
		var closing sync.WaitGroup
		closing.Go(func() {
			for range round * 5 {
				runtime.Gosched()
			}
			tk.Close()
		})
		server, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
		if closing.Wait(); errors.Is(err, toolmux.ErrClosed) {
			continue
		}
		stopped := make(chan error, 1)
		go func() { stopped <- server.Wait() }()
		if err := receiveSoon(t, stopped); err != nil {
			t.Fatal(err)
		}
	}
}
