package toolmux_test

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A loginSite is an MCP server with its own authorization server. Its tool pid needs the scope "admin".
type loginSite struct {
	url   string
	close func()

	mu        sync.Mutex
	public    bool // only calls need a token
	expiresIn int
	down      bool
	asked     url.Values        // at the last visit to the sign-in page
	tokens    map[string]string // the scope of each good access token
	refresh   string
	grants    []string
}

func newLoginSite(t *testing.T) *loginSite {
	s := startLoginSite()
	t.Cleanup(s.close)
	return s
}

func startLoginSite() *loginSite {
	s := &loginSite{tokens: map[string]string{}, expiresIn: 3600}
	inner, endSessions := mcptest.Options{Era: mcptest.New}.Handler()
	mux := http.NewServeMux()
	handle := func(pattern string, f func(w http.ResponseWriter, r *http.Request) map[string]any) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			s.mu.Lock()
			defer s.mu.Unlock()
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(f(w, r))
		})
	}
	handle("/.well-known/oauth-protected-resource/mcp", func(http.ResponseWriter, *http.Request) map[string]any {
		return map[string]any{"resource": s.url + "/mcp", "authorization_servers": []string{s.url}, "scopes_supported": []string{"read"}}
	})
	handle("/.well-known/oauth-authorization-server", func(http.ResponseWriter, *http.Request) map[string]any {
		return map[string]any{
			"issuer": s.url, "authorization_endpoint": s.url + "/page", "token_endpoint": s.url + "/token", "registration_endpoint": s.url + "/register",
			"code_challenge_methods_supported": []string{"S256"}, "token_endpoint_auth_methods_supported": []string{"client_secret_post"},
		}
	})
	handle("/register", func(w http.ResponseWriter, _ *http.Request) map[string]any {
		w.WriteHeader(http.StatusCreated)
		return map[string]any{"client_id": "registered", "token_endpoint_auth_method": "none"}
	})
	handle("/page", func(w http.ResponseWriter, r *http.Request) map[string]any {
		s.asked = r.URL.Query()
		http.Redirect(w, r, s.asked.Get("redirect_uri")+"?code=c&state="+s.asked.Get("state"), http.StatusFound)
		return nil
	})
	handle("/token", s.token)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		scope, ok := s.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
		ok = ok || s.public && r.Header.Get("Mcp-Name") == ""
		s.mu.Unlock()
		switch {
		case !ok:
			w.Header().Set("WWW-Authenticate", "Bearer")
			w.WriteHeader(http.StatusUnauthorized)
		case r.Header.Get("Mcp-Name") == "pid" && !strings.Contains(scope, "admin"):
			w.Header().Set("WWW-Authenticate", `Bearer error="insufficient_scope", scope="admin"`)
			w.WriteHeader(http.StatusForbidden)
		default:
			inner.ServeHTTP(w, r)
		}
	})
	web := httptest.NewServer(mux)
	s.url, s.close = web.URL, func() { web.Close(); endSessions() }
	return s
}

func (s *loginSite) token(w http.ResponseWriter, r *http.Request) map[string]any {
	kind, scope := r.FormValue("grant_type"), s.asked.Get("scope")
	proof := sha256.Sum256([]byte(r.FormValue("code_verifier")))
	if kind == "client_credentials" {
		scope = r.FormValue("scope")
	}
	switch ok := map[string]bool{
		"authorization_code": base64.RawURLEncoding.EncodeToString(proof[:]) == s.asked.Get("code_challenge"),
		"refresh_token":      r.FormValue("refresh_token") == s.refresh,
		"client_credentials": r.FormValue("client_secret") == "client-secret",
	}[kind]; {
	case s.down:
		w.WriteHeader(http.StatusServiceUnavailable)
		return nil
	case !ok || r.FormValue("resource") != s.url+"/mcp":
		w.WriteHeader(http.StatusBadRequest)
		return map[string]any{"error": "invalid_grant", "error_description": r.Form.Encode()}
	}
	s.grants = append(s.grants, kind)
	access := fmt.Sprint("access-", len(s.grants))
	s.tokens[access], s.refresh = scope, fmt.Sprint("refresh-", len(s.grants))
	return map[string]any{"access_token": access, "refresh_token": s.refresh, "token_type": "Bearer", "expires_in": s.expiresIn}
}

func (s *loginSite) with(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *loginSite) granted() (text string) {
	s.with(func() { text = fmt.Sprint(s.grants) })
	return text
}

// loginBrowser is a person who signs in, after a stray request to the redirect URL.
func loginBrowser(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
	page, _ := url.Parse(r.URL)
	for _, target := range []string{page.Query().Get("redirect_uri") + "?code=stray", r.URL} {
		resp, err := http.Get(target)
		if err != nil || r.Kind != toolmux.RequestAuthorization {
			return toolmux.Answer{}, fmt.Errorf("%s: %w", r.Kind, err)
		}
		resp.Body.Close()
	}
	http.DefaultClient.CloseIdleConnections()
	return toolmux.Answer{Action: toolmux.Accept}, nil
}

func loginTenCalls(t *testing.T, tk *toolmux.Toolkit, want string) {
	t.Helper()
	var calls sync.WaitGroup
	for range 10 {
		calls.Go(func() { check.Holds(t, kittest.Call(t.Context(), tk, "my_site_echo", `{"text":"it ran"}`), want) })
	}
	calls.Wait()
}

func TestLogin(t *testing.T) {
	t.Parallel()
	site, dir, ctx := newLoginSite(t), filepath.Join(t.TempDir(), "tokens"), t.Context()
	config := toolmux.ServerConfig{URL: site.url + "/mcp"}
	login := func() {
		t.Helper()
		if ok, err := toolmux.Login(ctx, "my site", config, &toolmux.LoadOptions{WaitFor: loginBrowser, TokenDir: dir}); !ok || err != nil {
			t.Fatal(ok, err)
		}
	}
	var log loadLog
	tk := kittest.Load(t, kittest.Servers{"my site": config}, toolmux.LoadOptions{TokenDir: dir, Logger: log.logger()})
	check.Holds(t, tk.MCPStatus()["my site"], "needs-auth", "`toolmux login 'my site'`")
	login()
	loadAwaitState(t, tk, "my site", toolmux.StateConnected)

	files, _ := filepath.Glob(filepath.Join(dir, "*"))
	data, _ := os.ReadFile(files[0])
	check.Holds(t, string(data), `"version": 1`, `"issuer": "`+site.url)
	for _, path := range append(files, dir) {
		if info, _ := os.Stat(path); info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
	}

	site.with(func() { clear(site.tokens) })
	loginTenCalls(t, tk, "it ran")
	check.Holds(t, site.granted(), "[authorization_code refresh_token]")
	later := kittest.Load(t, kittest.Servers{"my site": config}, toolmux.LoadOptions{TokenDir: dir})
	check.Holds(t, later.MCPStatus()["my site"], "connected")

	// An authorization server that is down costs no token.
	site.with(func() { clear(site.tokens); site.down = true })
	check.Holds(t, kittest.Call(ctx, tk, "my_site_echo", `{}`), "did not run", "503")
	site.with(func() { site.down = false })
	loginTenCalls(t, tk, "it ran")
	loginTenCalls(t, later, "it ran")
	check.Holds(t, site.granted(), "[authorization_code refresh_token refresh_token]")

	check.Holds(t, kittest.Call(ctx, tk, "my_site_pid", `{}`), "403", "toolmux login")
	check.Holds(t, tk.MCPStatus()["my site"], "connected")
	login()
	check.Holds(t, kittest.Call(ctx, tk, "my_site_pid", `{}`), fmt.Sprint(os.Getpid()))

	site.with(func() { clear(site.tokens); site.refresh = "revoked" })
	loginTenCalls(t, tk, "toolmux login")
	loadAwaitState(t, tk, "my site", toolmux.StateNeedsAuth)
	if all := fmt.Sprint(&log, tk.MCPStatus()); strings.Contains(all, "access-") || strings.Contains(all, "refresh-") {
		t.Errorf("a token shows in %s", all)
	}
}

func TestLoginThroughWaitFor(t *testing.T) {
	t.Parallel()
	site := newLoginSite(t)
	site.expiresIn = 2
	config := toolmux.ServerConfig{URL: site.url + "/mcp", OAuth: &toolmux.OAuthConfig{ClientID: "mine", RedirectURL: "http://localhost/back"}}
	tk := kittest.Load(t, kittest.Servers{"my site": config}, toolmux.LoadOptions{WaitFor: loginBrowser})
	check.Holds(t, tk.MCPStatus()["my site"], "connected")
	site.with(func() { site.expiresIn = 3600 })
	time.Sleep(1600 * time.Millisecond) // the token is about to expire
	loginTenCalls(t, tk, "it ran")
	check.Holds(t, site.granted(), "[authorization_code refresh_token]")
	check.Holds(t, kittest.Call(t.Context(), tk, "my_site_pid", `{}`), fmt.Sprint(os.Getpid()))
	site.with(func() {
		check.Holds(t, site.asked.Get("client_id")+" "+site.asked.Get("scope"), "mine ", "admin", "read")
	})
}

func TestLoginForCallsAlone(t *testing.T) {
	t.Parallel()
	site, dir := newLoginSite(t), t.TempDir()
	site.public = true
	config := toolmux.ServerConfig{URL: site.url + "/mcp"}
	tk := kittest.Load(t, kittest.Servers{"my site": config}, toolmux.LoadOptions{TokenDir: dir})
	loginTenCalls(t, tk, "toolmux login")
	if ok, err := toolmux.Login(t.Context(), "my site", config, &toolmux.LoadOptions{WaitFor: loginBrowser, TokenDir: dir}); !ok || err != nil {
		t.Fatal(ok, err)
	}
	loginTenCalls(t, tk, "it ran")
}

func TestLoginWithClientCredentials(t *testing.T) {
	t.Parallel()
	site := newLoginSite(t)
	as := func(secret string) toolmux.ServerConfig {
		return toolmux.ServerConfig{URL: site.url + "/mcp", OAuth: &toolmux.OAuthConfig{ClientCredentials: true, ClientID: "ci", ClientSecret: secret, Scopes: []string{"admin"}}}
	}
	tk := kittest.Load(t, kittest.Servers{"my site": as("client-secret"), "wrong": as("wrong-secret"), "none": as("")}, toolmux.LoadOptions{})
	check.Holds(t, tk.MCPStatus()["wrong"], "failed", "400 Bad Request invalid_grant")
	check.Holds(t, tk.MCPStatus()["none"], "failed", "clientSecret")
	check.Holds(t, kittest.Call(t.Context(), tk, "my_site_pid", `{}`), fmt.Sprint(os.Getpid()))
	site.with(func() { clear(site.tokens) })
	loginTenCalls(t, tk, "it ran")
	check.Holds(t, site.granted(), "[client_credentials client_credentials]")
	site.with(func() { clear(site.tokens); site.expiresIn = 1 })
	loginTenCalls(t, tk, "it ran")
	before := site.granted()
	check.Eventually(t, func() bool {
		return kittest.Call(t.Context(), tk, "my_site_echo", `{"ms":100}`) == "" && site.granted() != before
	})
}

func TestLoginFails(t *testing.T) {
	t.Parallel()
	remote := toolmux.ServerConfig{URL: newLoginSite(t).url + "/mcp"}
	with := func(oauth toolmux.OAuthConfig) toolmux.ServerConfig {
		return toolmux.ServerConfig{URL: remote.URL, OAuth: &oauth}
	}
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, c := range []struct {
		want    string
		config  toolmux.ServerConfig
		waitFor toolmux.WaitFor
	}{
		{"local command", toolmux.ServerConfig{Command: "x"}, loginBrowser},
		{"WaitFor", remote, nil},
		{"false <nil>", toolmux.ServerConfig{URL: mcptest.Options{}.Serve(t)}, loginBrowser},
		{"HTTP 401", with(toolmux.OAuthConfig{Disabled: true}), loginBrowser},
		{"loopback", with(toolmux.OAuthConfig{RedirectURL: "https://localhost/"}), loginBrowser},
		{"declined", remote, func(context.Context, toolmux.Request) (toolmux.Answer, error) { return toolmux.Answer{}, nil }},
		{"panicked", remote, func(context.Context, toolmux.Request) (toolmux.Answer, error) { panic("oops") }},
		{"context canceled", remote, func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			cancel()
			return toolmux.Answer{Action: toolmux.Accept}, nil
		}},
	} {
		ok, err := toolmux.Login(ctx, "s", c.config, &toolmux.LoadOptions{WaitFor: c.waitFor, TokenDir: t.TempDir()})
		check.Holds(t, fmt.Sprint(ok, err), "false", c.want)
	}
}
