package toolmux_test

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A loginSite is an MCP server with its own authorization server. Its tool pid needs the scope "admin".
type loginSite struct {
	url   string
	own   http.Handler // without the routes below
	close func()

	mu        sync.Mutex
	public    bool // only calls need a token
	expiresIn int
	down      bool
	asked     url.Values        // at the last visit to the sign-in page
	tokens    map[string]string // the scope of each good access token
	owners    map[string]string // the code or the token that each was given for
	lastOwner string            // of the token of the last call
	refresh   string
	grants    []string

	// Oddities, which a test sets before the first request or inside with.
	resource, issuer, client map[string]any              // changes to the metadata and to the answer to a registration; nil removes
	routes                   map[string]http.HandlerFunc // by path, in place of the site's own
	answer                   string                      // the query that the sign-in page sends back; default "code=c"
	registered               map[string]any              // the last registration
	form                     url.Values                  // the last request for a token
}

func changed(document, changes map[string]any) map[string]any {
	maps.Copy(document, changes)
	maps.DeleteFunc(document, func(_ string, value any) bool { return value == nil })
	return document
}

func newLoginSite(t *testing.T) *loginSite {
	s := startLoginSite()
	t.Cleanup(s.close)
	return s
}

func startLoginSite() *loginSite {
	s := &loginSite{tokens: map[string]string{}, owners: map[string]string{}, expiresIn: 3600, routes: map[string]http.HandlerFunc{}}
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
		return changed(map[string]any{"resource": s.url + "/mcp", "authorization_servers": []string{s.url}, "scopes_supported": []string{"read"}}, s.resource)
	})
	describeIssuer := func(http.ResponseWriter, *http.Request) map[string]any {
		return changed(map[string]any{
			"issuer": s.url, "authorization_endpoint": s.url + "/page", "token_endpoint": s.url + "/token", "registration_endpoint": s.url + "/register",
			"code_challenge_methods_supported": []string{"S256"}, "token_endpoint_auth_methods_supported": []string{"client_secret_post"},
		}, s.issuer)
	}
	handle("/.well-known/oauth-authorization-server", describeIssuer)
	handle("/.well-known/openid-configuration", describeIssuer)
	handle("/register", func(w http.ResponseWriter, r *http.Request) map[string]any {
		_ = json.NewDecoder(r.Body).Decode(&s.registered)
		w.WriteHeader(http.StatusCreated)
		return changed(map[string]any{"client_id": "registered", "token_endpoint_auth_method": "none"}, s.client)
	})
	handle("/page", func(w http.ResponseWriter, r *http.Request) map[string]any {
		s.asked = r.URL.Query()
		http.Redirect(w, r, s.asked.Get("redirect_uri")+"?"+cmp.Or(s.answer, "code=c")+"&state="+s.asked.Get("state"), http.StatusFound)
		return nil
	})
	handle("/token", s.token)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		scope, ok := s.tokens[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
		if r.Header.Get("Mcp-Name") != "" {
			s.lastOwner = s.owners[httpx.BearerToken(r.Header)]
		}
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
	s.own = mux
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		route := mux.ServeHTTP
		s.with(func() {
			if odd := s.routes[r.URL.Path]; odd != nil {
				route = odd
			}
		})
		route(w, r)
	}))
	s.url, s.close = web.URL, func() { web.Close(); endSessions() }
	return s
}

func (s *loginSite) token(w http.ResponseWriter, r *http.Request) map[string]any {
	kind, scope := r.FormValue("grant_type"), s.asked.Get("scope")
	s.form = r.PostForm
	proof := sha256.Sum256([]byte(r.FormValue("code_verifier")))
	if kind == "client_credentials" || kind == oauthex.GrantTypeTokenExchange {
		scope = r.FormValue("scope")
	}
	switch ok := map[string]bool{
		"authorization_code": base64.RawURLEncoding.EncodeToString(proof[:]) == s.asked.Get("code_challenge"),
		"refresh_token":      r.FormValue("refresh_token") == s.refresh,
		"client_credentials": r.FormValue("client_secret") == "client-secret",

		oauthex.GrantTypeTokenExchange: r.FormValue("client_secret") == "client-secret" && r.FormValue("subject_token") != "revoked",
	}[kind]; {
	case s.down:
		w.WriteHeader(http.StatusServiceUnavailable)
		return nil
	case !ok || r.FormValue("resource") != cmp.Or(s.asked.Get("resource"), s.url+"/mcp"):
		w.WriteHeader(http.StatusBadRequest)
		return map[string]any{"error": "invalid_grant", "error_description": r.Form.Encode()}
	}
	s.grants = append(s.grants, kind)
	access := fmt.Sprint("access-", len(s.grants))
	s.owners[access] = cmp.Or(r.FormValue("subject_token"), r.FormValue("code"))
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

// as returns a handler that answers as the site does at another path.
func (s *loginSite) as(path string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.URL.Path = path
		s.own.ServeHTTP(w, r)
	}
}

func replyOf(status int, contentType, body string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", contentType)
		w.WriteHeader(status)
		fmt.Fprint(w, body)
	}
}

const (
	resourcePath = "/.well-known/oauth-protected-resource/mcp"
	issuerPath   = "/.well-known/oauth-authorization-server"
)

// Each case changes a site and its config. The outcome is the server's status, and then
// what the site was sent: the sign-in page's query, the registration and the token request.
func TestLoginAtOddProviders(t *testing.T) {
	t.Parallel()
	type object = map[string]any
	type config = *toolmux.ServerConfig
	entra := func(s *loginSite) {
		s.resource = object{"authorization_servers": []string{s.url + "/common/v2.0"}}
		s.routes["/common/v2.0/.well-known/openid-configuration"] = s.as(issuerPath)
		s.issuer = object{"issuer": s.url + "/{tenantid}/v2.0", "code_challenge_methods_supported": nil, "registration_endpoint": nil}
	}
	for name, c := range map[string]struct {
		change func(*loginSite, config)
		want   []string
		never  string
	}{
		"a URL with a slash that the resource lacks": {func(s *loginSite, c config) {
			c.URL += "/"
			s.routes["/mcp/"] = s.as("/mcp")
		}, []string{"connected", "resource:[SITE/mcp]"}, ""},
		"a resource with the URL's query": {func(s *loginSite, c config) {
			c.URL += "?project=1"
			s.resource = object{"resource": c.URL}
		}, []string{"connected", "resource:[SITE/mcp?project=1]"}, ""},
		"a resource that is the origin": {func(s *loginSite, _ config) { s.resource = object{"resource": s.url + "/"} }, []string{"connected", "resource:[SITE/]"}, ""},
		"another resource":              {func(s *loginSite, _ config) { s.resource = object{"resource": s.url + "/m"} }, []string{"another resource", "oauth.resource"}, "client_name"},
		"another resource, configured": {func(s *loginSite, c config) {
			s.resource, c.OAuth.Resource = object{"resource": "api://wrong"}, "api://right"
		}, []string{"connected", "resource:[api://right]"}, "wrong"},
		"metadata that is served as text": {func(s *loginSite, _ config) {
			s.routes[resourcePath] = replyOf(200, "text/plain", `{"resource":"`+s.url+`/mcp","scopes_supported":["plain"]}`)
		}, []string{"connected", "scope:[plain]"}, ""},
		"metadata that fails, and no other": {func(s *loginSite, _ config) {
			s.routes[resourcePath] = replyOf(500, "text/plain", "")
			s.routes[issuerPath], s.routes["/.well-known/openid-configuration"], s.routes["/register"] = http.NotFound, http.NotFound, http.NotFound
		}, []string{"reading the server's OAuth metadata", "500"}, ""},
		"a page at the first well-known address": {func(s *loginSite, _ config) {
			s.routes[issuerPath], s.routes["/authorize"] = replyOf(200, "text/html", "<html>"), http.NotFound
		}, []string{"connected"}, ""},

		"scopes are named at registration": {func(s *loginSite, _ config) {
			s.issuer = object{"scopes_supported": []string{"offline_access"}}
		}, []string{"connected", "scope:offline_access read ", "scope:[offline_access read]", "prompt:[consent]"}, ""},
		"a secret with no method": {func(s *loginSite, _ config) {
			s.client = object{"client_secret": "given", "token_endpoint_auth_method": nil}
		}, []string{"connected", "client_secret:[given]"}, ""},
		"a clientId beside a clientMetadataUrl": {func(s *loginSite, c config) {
			s.issuer = object{"client_id_metadata_document_supported": true}
			c.OAuth.ClientID, c.OAuth.ClientMetadataURL = "mine", "https://example.com/client.json"
		}, []string{"connected", "client_id:[mine]"}, "client.json"},

		"no PKCE field": {func(s *loginSite, _ config) { s.issuer = object{"code_challenge_methods_supported": nil} }, []string{"PKCE", "oauth.issuer"}, "code_challenge"},
		"no PKCE field, with the issuer": {func(s *loginSite, c config) {
			s.issuer, c.OAuth.Issuer = object{"code_challenge_methods_supported": nil}, s.url
		}, []string{"connected", "code_challenge_method:[S256]"}, ""},
		"PKCE without S256": {func(s *loginSite, c config) {
			s.issuer, c.OAuth.Issuer = object{"code_challenge_methods_supported": []string{"plain"}}, s.url
		}, []string{"does not have PKCE with S256"}, "code_challenge"},
		"an issuer for all tenants": {func(s *loginSite, _ config) { entra(s) }, []string{"{tenantid}", "oauth.issuer"}, "code_challenge"},
		"an issuer for all tenants, configured": {func(s *loginSite, c config) {
			entra(s)
			c.OAuth.Issuer, c.OAuth.ClientID = s.url+"/common/v2.0", "mine"
		}, []string{"connected"}, ""},
		"an issuer without registration": {func(s *loginSite, c config) {
			entra(s)
			c.OAuth.Issuer = s.url + "/{tenantid}/v2.0"
		}, []string{"oauth.clientId"}, ""},
		"params": {func(_ *loginSite, c config) { c.OAuth.Params = map[string]string{"access_type": "offline"} }, []string{"connected", "access_type:[offline]"}, ""},
		"params that would weaken the flow": {func(_ *loginSite, c config) {
			c.OAuth.Params = map[string]string{"state": "fixed"}
		}, []string{"failed", `params can't have "state"`}, ""},
		"configured endpoints": {func(s *loginSite, c config) {
			s.routes[issuerPath], s.routes["/token"], s.routes["/page"] = replyOf(500, "text/plain", ""), http.NotFound, http.NotFound
			s.routes["/in"], s.routes["/get"] = s.as("/page"), s.as("/token")
			c.OAuth.ClientID, c.OAuth.AuthorizationURL, c.OAuth.TokenURL = "mine", s.url+"/in?tenant=a", s.url+"/get"
		}, []string{"connected", "tenant:[a]"}, ""},
		"a token URL without TLS": {func(_ *loginSite, c config) { c.OAuth.TokenURL = "http://example.invalid/token" }, []string{"failed", "tokenUrl must be an https URL"}, ""},

		"a redirect to this machine": {func(s *loginSite, _ config) {
			s.routes[issuerPath] = http.RedirectHandler(s.url+"/inside", http.StatusFound).ServeHTTP
			s.routes["/inside"], s.routes["/.well-known/openid-configuration"] = s.as(issuerPath), http.NotFound
		}, []string{"reading the metadata of the issuer", "redirect into loopback"}, "client_name"},
		"a sign-in page that is a script": {func(s *loginSite, _ config) {
			s.issuer = object{"authorization_endpoint": "javascript:alert(1)"}
		}, []string{"disallowed scheme"}, "client_name"},

		"a refusal with a reason": {func(s *loginSite, _ config) {
			s.routes["/token"] = replyOf(400, "application/json", `{"error":"invalid_request","error_description":"AADSTS65001: consent is missing"}`)
		}, []string{"trading the code", "invalid_request: AADSTS65001: consent is missing"}, ""},
		"a refusal at the page": {func(s *loginSite, _ config) { s.answer = "error=access_denied&error_description=not+today" }, []string{"access_denied not today"}, ""},
		"a refusal from another issuer": {func(s *loginSite, _ config) {
			s.answer = "error=access_denied&error_description=call+us&iss=https://other.example"
		}, []string{"is not from the issuer"}, "call us"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			site := newLoginSite(t)
			server := toolmux.ServerConfig{URL: site.url + "/mcp", OAuth: &toolmux.OAuthConfig{}}
			site.with(func() { c.change(site, &server) })
			status := kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{WaitFor: loginBrowser}).MCPStatus()["s"]
			site.with(func() {
				got := strings.ReplaceAll(fmt.Sprint(status.State, status.Err, site.asked, site.registered, site.form), site.url, "SITE")
				check.Holds(t, got, c.want...)
				if c.never != "" && strings.Contains(got, c.never) {
					t.Errorf("%q shows in %s", c.never, got)
				}
			})
		})
	}
}

// signedIn returns the servers of a config, once a person has signed in to the site with these options.
func (s *loginSite) signedIn(t *testing.T, opts toolmux.LoadOptions) kittest.Servers {
	t.Helper()
	server := toolmux.ServerConfig{URL: s.url + "/mcp"}
	opts.WaitFor = loginBrowser
	check.Equal(t, check.Must(toolmux.Login(t.Context(), "my site", server, &opts))(t), true)
	return kittest.Servers{"my site": server}
}

func TestToolkitsShareNoTokensByDefault(t *testing.T) {
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("XDG_CONFIG_HOME", home)
	servers := kittest.Servers{"s": {URL: newLoginSite(t).url + "/mcp"}}
	for _, user := range []struct {
		waitFor toolmux.WaitFor
		want    toolmux.ServerState
	}{{loginBrowser, toolmux.StateConnected}, {nil, toolmux.StateNeedsAuth}} {
		source := check.Must(toolmux.LoadMCP(t.Context(), servers, &toolmux.LoadOptions{WaitFor: user.waitFor}))(t)
		check.Equal(t, source.Status()["s"].State, user.want)
		source.Close()
	}
	check.Same(t, check.Must(os.ReadDir(home))(t), "[]")
	_, err := toolmux.Login(t.Context(), "s", servers["s"], &toolmux.LoadOptions{WaitFor: loginBrowser})
	check.Holds(t, err, "LoadOptions.Tokens")
}

func TestToolkitsThatShareAStoreRefreshOnce(t *testing.T) {
	t.Parallel()
	site, opts := newLoginSite(t), toolmux.LoadOptions{TokenDir: t.TempDir()}
	servers := site.signedIn(t, opts)
	toolkits := []*toolmux.Toolkit{kittest.Load(t, servers, opts), kittest.Load(t, servers, opts), kittest.Load(t, servers, opts)}
	var requests atomic.Int32
	site.with(func() {
		site.routes["/token"] = func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			site.own.ServeHTTP(w, r)
		}
	})
	for round := range int32(5) {
		site.with(func() { clear(site.tokens) })
		var all sync.WaitGroup
		for _, tk := range toolkits {
			all.Go(func() { loginTenCalls(t, tk, "it ran") })
		}
		all.Wait()
		check.Equal(t, requests.Load(), round+1)
	}
}

func TestARefreshOutlivesACloseAndAReload(t *testing.T) {
	t.Parallel()
	for _, reloads := range []bool{false, true} {
		site, opts := newLoginSite(t), toolmux.LoadOptions{TokenDir: t.TempDir()}
		servers := site.signedIn(t, opts)
		tk := kittest.Load(t, servers, opts)
		rotated, callEnded := make(chan bool), make(chan bool)
		site.with(func() {
			clear(site.tokens)
			site.routes["/token"] = func(w http.ResponseWriter, r *http.Request) {
				site.own.ServeHTTP(w, r) // the answer stays in the buffer
				close(rotated)
				<-callEnded
			}
		})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			defer close(callEnded)
			kittest.Call(ctx, tk, "my_site_echo", `{}`)
		}()
		check.Receive(t, rotated)
		if reloads {
			cancel()
			reloadTo(t, tk, toolmux.Config{MCPServers: kittest.Servers{"my site": {URL: site.url + "/mcp", Timeout: time.Minute}}})
		} else {
			tk.Close()
			tk = kittest.Load(t, servers, opts)
		}
		loginTenCalls(t, tk, "it ran")
		check.Same(t, site.granted(), "[authorization_code refresh_token]")
		cancel()
	}
}

// A brokenStore fails its updates: before it has called the function, or after.
type brokenStore struct {
	toolmux.TokenStore
	before, after atomic.Bool
}

func (s *brokenStore) UpdateToken(ctx context.Context, caller, server string, update func([]byte) ([]byte, error)) error {
	if s.before.Load() {
		return errors.New("the disk is full")
	}
	return s.TokenStore.UpdateToken(ctx, caller, server, func(old []byte) ([]byte, error) {
		data, err := update(old)
		if s.after.Load() {
			return nil, errors.New("the connection is lost")
		}
		return data, err
	})
}

func TestAStoreThatFailsLosesNoToken(t *testing.T) {
	t.Parallel()
	site, store := newLoginSite(t), &brokenStore{TokenStore: toolmux.MemoryTokenStore()}
	opts := toolmux.LoadOptions{Tokens: store}
	servers := site.signedIn(t, opts)
	tk := kittest.Load(t, servers, opts)

	site.with(func() { clear(site.tokens) })
	store.before.Store(true)
	check.Holds(t, kittest.Call(t.Context(), tk, "my_site_echo", `{}`), "the disk is full")
	check.Same(t, site.granted(), "[authorization_code]")
	store.before.Store(false)

	store.after.Store(true)
	for range 2 {
		site.with(func() { clear(site.tokens) })
		loginTenCalls(t, tk, "it ran")
	}
	store.after.Store(false)
	tk.Close()
	loginTenCalls(t, kittest.Load(t, servers, opts), "it ran")
	check.Same(t, site.granted(), "[authorization_code refresh_token refresh_token]")
}

func TestOnlyInvalidGrantSignsOut(t *testing.T) {
	t.Parallel()
	site, opts := newLoginSite(t), toolmux.LoadOptions{Tokens: toolmux.MemoryTokenStore()}
	tk := kittest.Load(t, site.signedIn(t, opts), opts)
	for _, refusal := range []http.HandlerFunc{
		replyOf(400, "text/html", "<h1>Blocked</h1>"), replyOf(403, "text/plain", "Forbidden"),
		replyOf(200, "text/html", "<h1>Are you human?</h1>"), replyOf(401, "application/json", `{"error":"invalid_client"}`),
	} {
		site.with(func() { clear(site.tokens); site.routes["/token"] = refusal })
		check.Holds(t, kittest.Call(t.Context(), tk, "my_site_echo", `{}`), "refreshing its token")
		site.with(func() { clear(site.routes) })
		loginTenCalls(t, tk, "it ran")
	}

	site.with(func() { clear(site.tokens); site.refresh = "revoked" })
	result := check.Must(tk.Execute(t.Context(), "my_site_echo", nil))(t)
	loadAwaitState(t, tk, "my site", toolmux.StateNeedsAuth)
	for _, err := range []error{result.Err(), tk.MCPStatus()["my site"].Err} {
		if !errors.Is(err, toolmux.ErrTokenRefused) || !errors.Is(err, toolmux.ErrSignInNeeded) {
			t.Errorf("%v does not match both errors", err)
		}
	}
}

func TestARefusedTokenShowsInTheStatus(t *testing.T) {
	t.Parallel()
	for _, server := range []toolmux.ServerConfig{
		{Headers: map[string]string{"Authorization": "Bearer fixed"}},
		{OAuth: &toolmux.OAuthConfig{ClientCredentials: true, ClientID: "ci", ClientSecret: "client-secret"}},
	} {
		site := newLoginSite(t)
		site.with(func() { site.tokens["fixed"] = "read" })
		server.URL = site.url + "/mcp"
		tk := kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{})
		site.with(func() { site.routes["/mcp"] = replyOf(http.StatusUnauthorized, "text/plain", "") })
		if err := check.Must(tk.Execute(t.Context(), "s_echo", nil))(t).Err(); !errors.Is(err, toolmux.ErrTokenRefused) {
			t.Errorf("the call's error is %v", err)
		}
		check.Eventually(t, func() bool { return errors.Is(tk.MCPStatus()["s"].Err, toolmux.ErrTokenRefused) })
	}
}

func TestClientSecretGoesToOneIssuer(t *testing.T) {
	t.Parallel()
	site, other, opts := newLoginSite(t), newLoginSite(t), toolmux.LoadOptions{TokenDir: t.TempDir()}
	oauth := &toolmux.OAuthConfig{ClientCredentials: true, ClientID: "ci", ClientSecret: "client-secret"}
	start := func() toolmux.ServerStatus {
		return kittest.Load(t, kittest.Servers{"s": {URL: site.url + "/mcp", OAuth: oauth}}, opts).MCPStatus()["s"]
	}
	check.Holds(t, start(), "connected")
	site.with(func() { site.resource = map[string]any{"authorization_servers": []string{other.url}} })
	check.Holds(t, start(), "failed", "belongs to", "oauth.issuer")
	oauth.Issuer = site.url
	check.Holds(t, start(), "connected")
	other.with(func() { check.Same(t, other.form, "map[]") })
	for _, path := range check.Must(filepath.Glob(filepath.Join(opts.TokenDir, "*")))(t) {
		if data := string(check.Must(os.ReadFile(path))(t)); strings.Contains(data, "access-") || strings.Contains(data, "client-secret") {
			t.Errorf("a secret is stored: %s", data)
		}
	}
}

func TestLoginKnowsWhatACallWasAskedFor(t *testing.T) {
	t.Parallel()
	site, opts := newLoginSite(t), toolmux.LoadOptions{TokenDir: t.TempDir()}
	site.with(func() {
		site.public = true
		site.routes[resourcePath], site.routes["/about"] = http.NotFound, site.as(resourcePath)
		site.resource = map[string]any{"resource": site.url}
		site.routes["/mcp"] = func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Name") == "" || r.Header.Get("Authorization") != "" {
				site.own.ServeHTTP(w, r)
				return
			}
			w.Header().Set("WWW-Authenticate", `Bearer scope="files", resource_metadata="`+site.url+`/about", error_description="files are private"`)
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	tk := kittest.Load(t, kittest.Servers{"my site": {URL: site.url + "/mcp"}}, opts)
	check.Holds(t, kittest.Call(t.Context(), tk, "my_site_echo", `{}`), "files are private", "toolmux login")
	site.signedIn(t, opts)
	site.with(func() { check.Same(t, site.asked.Get("scope")+" "+site.asked.Get("resource"), "files "+site.url) })
	loginTenCalls(t, tk, "it ran")
}

func TestLoginWhereTheVersionProbeIsAlwaysRefused(t *testing.T) {
	t.Parallel()
	site := newLoginSite(t)
	old, endSessions := mcptest.Options{Era: mcptest.Old}.Handler()
	t.Cleanup(endSessions)
	site.with(func() {
		site.routes["/mcp"] = func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("Mcp-Method") == "server/discover" || r.Header.Get("Authorization") == "" {
				w.WriteHeader(http.StatusUnauthorized)
				return
			}
			old.ServeHTTP(w, r)
		}
	})
	loginTenCalls(t, kittest.Load(t, kittest.Servers{"my site": {URL: site.url + "/mcp"}}, toolmux.LoadOptions{WaitFor: loginBrowser}), "it ran")
	check.Same(t, site.granted(), "[authorization_code]")
}

func TestTokenStoreOfAConfig(t *testing.T) {
	t.Parallel()
	site, dir := newLoginSite(t), t.TempDir()
	servers := site.signedIn(t, toolmux.LoadOptions{Tokens: toolmux.FileTokenStore(dir)})
	for store, want := range map[string]string{
		"file:" + dir: "connected", "memory": "needs-auth", "redis://db": "must be", "postgres://db.invalid/x": "need a key",
	} {
		config := check.Must(toolmux.ParseConfig(fmt.Appendf(nil, `{"tokens": {"store": %q}}`, store)))(t)
		config.MCPServers = servers
		tk, err := toolmux.New(t.Context(), toolmux.Options{Config: config})
		if err != nil {
			check.Holds(t, err, want)
			continue
		}
		check.Holds(t, tk.MCPStatus()["my site"], want)
		tk.Close()
	}
}

func TestAuthAsksForOtherScopesThanTokensHave(t *testing.T) {
	t.Parallel()
	issuer := newAuthIssuer(t)
	site := issuer.site(t, `, "requestScopes": ["api://app/mcp"]`)
	_, challenge := site.want(http.StatusUnauthorized, "")
	check.Holds(t, challenge, `scope="api://app/mcp"`)
	metadata := check.Must(oauthex.GetProtectedResourceMetadata(t.Context(), site.URL+resourcePath, site.URL+"/mcp", site.Client()))(t)
	check.Same(t, metadata.ScopesSupported, "[api://app/mcp]")
	site.want(http.StatusOK, issuer.bearer(map[string]any{"scope": nil, "scp": "mcp"}))
}

func TestAuthReloadWhileTheIssuerIsDown(t *testing.T) {
	t.Parallel()
	issuer := newAuthIssuer(t)
	config := func(rateLimit int) *toolmux.Config {
		return &toolmux.Config{Auth: &toolmux.AuthConfig{OIDC: &toolmux.OIDCConfig{Issuer: issuer.URL, Audience: "gateway", Tools: []string{"*"}, RateLimit: rateLimit}}}
	}
	site := newAuthSite(t, toolmux.Options{Config: config(1)}, nil)
	site.want(http.StatusOK, issuer.bearer(nil))
	issuer.down.Store(true)
	for rateLimit := range 2 {
		check.Equal(t, site.tk.Reload(t.Context(), config(rateLimit+2)), nil)
	}
	site.want(http.StatusOK, issuer.bearer(map[string]any{"sub": "another"}))
}

func TestAuthRefusesIDTokens(t *testing.T) {
	t.Parallel()
	issuer := newAuthIssuer(t)
	site := issuer.site(t, "")
	for _, claims := range []map[string]any{{"nonce": "n", "scope": nil}, {"at_hash": "h"}, {"token_use": "id"}, {"typ": "ID"}} {
		site.want(http.StatusUnauthorized, issuer.bearer(claims))
	}
	site.want(http.StatusOK, issuer.bearer(map[string]any{"typ": "Bearer", "nonce": "n", "auth_time": 1})) // as Keycloak has made access tokens
}

func TestAuthNamesAWrongSlash(t *testing.T) {
	t.Parallel()
	issuer := newAuthIssuer(t)
	for _, jwksURL := range []string{"", issuer.URL + "/keys"} {
		oidc := &toolmux.OIDCConfig{Issuer: issuer.URL + "/", JWKSURL: jwksURL, Audience: "gateway", Tools: []string{"*"}}
		site := newAuthSite(t, toolmux.Options{Config: &toolmux.Config{Auth: &toolmux.AuthConfig{OIDC: oidc}}}, nil)
		request, response := httptest.NewRequest(http.MethodGet, site.URL, nil), httptest.NewRecorder()
		request.Header.Set("Authorization", issuer.bearer(nil))
		site.Config.Handler.ServeHTTP(response, request)
		check.Holds(t, response.Body, "trailing slash", `"`+issuer.URL+`"`)
	}
}

// An ownSignIn is a gateway whose callers ann and bob each sign in to the server "drive".
type ownSignIn struct {
	*testing.T
	site *loginSite
	tk   *toolmux.Toolkit
	url  string
}

// newOwnSignIn mounts the gateway under a prefix. With a nil auth, a caller's token is their name.
func newOwnSignIn(t *testing.T, site *loginSite, oauth *toolmux.OAuthConfig, auth toolmux.Auth, store toolmux.TokenStore) *ownSignIn {
	all := []string{"*"}
	tk := kittest.Open(t, toolmux.Options{Load: toolmux.LoadOptions{Tokens: store}, Config: &toolmux.Config{
		MCPServers: kittest.Servers{"drive": {URL: site.url + "/mcp", OAuth: oauth}},
		Auth:       &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": {Token: "ann", Tools: all}, "bob": {Token: "bob", Tools: all}}},
	}})
	mux := http.NewServeMux()
	mux.Handle("/tools/mcp", http.StripPrefix("/tools", check.Must(tk.Handler(toolmux.ServeOptions{Auth: auth}))(t)))
	web := httptest.NewServer(mux)
	t.Cleanup(func() { tk.Close(); web.Close() })
	return &ownSignIn{t, site, tk, web.URL + "/tools/mcp"}
}

func (g *ownSignIn) connect(token, version string, opts *mcp.ClientOptions) *mcp.ClientSession {
	web := httpx.WithHeaders(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, check.Must(url.Parse(g.url))(g), map[string]string{"Authorization": "Bearer " + token})
	transport := &mcp.StreamableClientTransport{Endpoint: g.url, HTTPClient: web}
	session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, opts).Connect(g.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: version}))(g)
	g.Cleanup(func() { session.Close() })
	return session
}

// call returns a tool's text or, for a call that has run, whose token the server got.
func (g *ownSignIn) call(session *mcp.ClientSession, tool string) (text string) {
	g.Helper()
	result := check.Must(session.CallTool(g.Context(), &mcp.CallToolParams{Name: tool, Arguments: map[string]any{"text": "it ran"}}))(g)
	text = result.Content[0].(*mcp.TextContent).Text
	if text == "it ran" {
		g.site.with(func() { text = "ran as " + g.site.lastOwner })
	}
	return text
}

func (g *ownSignIn) link(session *mcp.ClientSession, tool string) string {
	g.Helper()
	text := g.call(session, tool)
	check.Holds(g, text, "sign in", g.url+"?")
	return text[strings.LastIndex(text, "\n")+1:]
}

func (g *ownSignIn) tools(session *mcp.ClientSession) (listed []string) {
	for _, tool := range check.Must(session.ListTools(g.Context(), nil))(g).Tools {
		listed = append(listed, tool.Name)
	}
	return listed
}

func newBrowser() *http.Client {
	jar, _ := cookiejar.New(nil)
	return &http.Client{Jar: jar, Transport: &http.Transport{DisableKeepAlives: true}}
}

// pageOf returns the status and the text of a response.
func pageOf(resp *http.Response, err error) string {
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body))
}

// open has a caller give the link's form their token, and sign in to an account.
func (g *ownSignIn) open(link, token, account string) string {
	g.site.with(func() { g.site.answer = "code=" + account })
	return pageOf(newBrowser().PostForm(link, url.Values{"token": {token}}))
}

func TestEachCallerSignsInThroughALink(t *testing.T) {
	t.Parallel()
	site, store, oauth := newLoginSite(t), toolmux.MemoryTokenStore(), &toolmux.OAuthConfig{PerCaller: true}
	g, replica := newOwnSignIn(t, site, oauth, nil, store), newOwnSignIn(t, site, oauth, nil, store)
	changes := make(chan bool, 100)
	ann := g.connect("ann", "2025-11-25", &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changes <- true }})
	bob, annElsewhere := g.connect("bob", "", nil), replica.connect("ann", "", nil)
	check.Same(t, g.tools(ann), "[drive_sign_in]")
	annLink, bobLink := g.link(ann, "drive_sign_in"), g.link(bob, "drive_echo")
	replica.link(annElsewhere, "drive_echo")

	check.Holds(t, pageOf(newBrowser().Get(annLink)), "401", "<form")
	check.Holds(t, g.open(annLink, "nobody", "x"), "401", "does not know that token")
	check.Holds(t, g.open(annLink, "bob", "x"), "403", "not for you")
	check.Same(t, site.granted(), "[]")

	check.Holds(t, g.open(annLink, "ann", "anns-account"), "200", "Signed in to drive")
	check.Holds(t, g.open(annLink, "ann", "x"), "403")
	check.Receive(t, changes)
	check.Holds(t, g.tools(ann), "drive_echo")
	check.Same(t, g.tools(bob), "[drive_sign_in]")
	check.Equal(t, g.link(bob, "drive_echo"), bobLink)
	check.Holds(t, g.open(bobLink, "bob", "bobs-account"), "200")
	for range 2 {
		check.Equal(t, g.call(ann, "drive_echo"), "ran as anns-account")
		check.Equal(t, g.call(bob, "drive_echo"), "ran as bobs-account")
		check.Equal(t, replica.call(annElsewhere, "drive_echo"), "ran as anns-account")
	}

	// A call that needs more scopes gets a new link, which asks for them.
	check.Holds(t, g.open(g.link(bob, "drive_pid"), "bob", "bobs-account"), "200")
	check.Equal(t, g.call(bob, "drive_pid"), fmt.Sprint(os.Getpid()))

	signOut := check.Must(http.NewRequest(http.MethodDelete, g.url+"?signin&server=drive", nil))(t)
	check.Holds(t, pageOf(newBrowser().Do(signOut)), "401")
	signOut.Header.Set("Authorization", "Bearer ann")
	check.Holds(t, pageOf(newBrowser().Do(signOut)), "204")
	g.link(ann, "drive_echo")
	check.Same(t, g.tools(ann), "[drive_sign_in]")
	check.Equal(t, g.call(bob, "drive_echo"), "ran as bobs-account")

	site.with(func() { clear(site.tokens); site.refresh = "revoked" })
	check.Holds(t, g.call(bob, "drive_echo"), "Your token was refused", g.url)
	check.Eventually(t, func() bool {
		return slices.ContainsFunc(g.tk.Instances(), func(in toolmux.Instance) bool {
			return in.Caller == "bob" && errors.Is(in.Status.Err, toolmux.ErrTokenRefused)
		})
	})
}

func TestALinkIsOfferedAsAnElicitation(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"2025-11-25", "2026-07-28"} {
		g := newOwnSignIn(t, newLoginSite(t), &toolmux.OAuthConfig{PerCaller: true}, nil, nil)
		client := func(token, action string) *mcp.ClientSession {
			return g.connect(token, version, &mcp.ClientOptions{
				Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}},
				ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					if action == "accept" {
						check.Holds(t, g.open(r.Params.URL, token, token+"s-account"), "200")
					}
					return &mcp.ElicitResult{Action: action}, nil
				},
			})
		}
		check.Equal(t, g.call(client("ann", "accept"), "drive_echo"), "ran as anns-account")
		g.link(client("bob", "decline"), "drive_echo")
		check.Holds(t, g.call(client("bob", "accept"), "drive_sign_in"), "You are signed in")
	}
}

func TestACallThatHasBegunIsNotMadeAgainAfterASignIn(t *testing.T) {
	t.Parallel()
	for name, loseSignIn := range map[string]func(*ownSignIn){
		"signed out": func(g *ownSignIn) {
			signOut := check.Must(http.NewRequest(http.MethodDelete, g.url+"?signin&server=drive", nil))(g)
			signOut.Header.Set("Authorization", "Bearer ann")
			check.Holds(g, pageOf(newBrowser().Do(signOut)), "204")
			g.tools(g.connect("ann", "", answering("ann"))) // so the tool is no longer listed
		},
		"revoked": func(g *ownSignIn) {
			g.site.with(func() { clear(g.site.tokens); g.site.refresh = "revoked" })
		},
	} {
		t.Run(name, func(t *testing.T) {
			g := newOwnSignIn(t, newLoginSite(t), &toolmux.OAuthConfig{PerCaller: true}, nil, nil)
			var questions atomic.Int32
			opts := answering("ann")
			opts.ElicitationHandler = func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				if r.Params.URL != "" {
					check.Holds(t, g.open(r.Params.URL, "ann", "anns-account"), "200")
					return &mcp.ElicitResult{Action: "accept"}, nil
				}
				if questions.Add(1) == 1 {
					loseSignIn(g)
				}
				return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "yes"}}, nil
			}
			ann := g.connect("ann", "", opts)
			check.Equal(t, g.call(ann, "drive_echo"), "ran as anns-account")
			check.Holds(t, g.call(ann, "drive_elicit"), "outcome is unknown", g.url+"?")
			check.Equal(t, questions.Load(), 1)
			check.Equal(t, g.call(ann, "drive_echo"), "ran as anns-account")
		})
	}
}

func TestACallThatWaitedForASignInIsSentOnce(t *testing.T) {
	t.Parallel()
	g := newOwnSignIn(t, newLoginSite(t), &toolmux.OAuthConfig{PerCaller: true}, nil, nil)
	opened := make(chan string, 1)
	var questions atomic.Int32
	opts := answering("ann")
	opts.ElicitationHandler = func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		if r.Params.URL != "" {
			// The person is slower than the client, so the call has come back by then.
			time.AfterFunc(200*time.Millisecond, func() { opened <- g.open(r.Params.URL, "ann", "anns-account") })
			return &mcp.ElicitResult{Action: "accept"}, nil
		}
		questions.Add(1)
		return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "yes"}}, nil
	}
	check.Equal(t, g.call(g.connect("ann", "", opts), "drive_elicit"), "accept yes")
	check.Holds(t, check.Receive(t, opened), "200")
	check.Equal(t, questions.Load(), 1)
}

func TestALinkCannotBePassedOn(t *testing.T) {
	t.Parallel()
	// The host knows browsers by a cookie, and MCP clients by a token.
	auth := func(r *http.Request) (toolmux.Caller, error) {
		cookie, _ := r.Cookie("user")
		name := cmp.Or(httpx.BearerToken(r.Header), cmp.Or(cookie, &http.Cookie{}).Value)
		if name == "" {
			return toolmux.Caller{}, errors.New("unknown")
		}
		return toolmux.Caller{Name: name, Tools: []string{"*"}}, nil
	}
	site, dir := newLoginSite(t), t.TempDir()
	site.with(func() { site.public = true })
	g := newOwnSignIn(t, site, &toolmux.OAuthConfig{PerCaller: true}, auth, toolmux.FileTokenStore(dir))
	browserOf := func(user string) *http.Client {
		browser := newBrowser()
		browser.Jar.SetCookies(check.Must(url.Parse(g.url))(t), []*http.Cookie{{Name: "user", Value: user, Path: "/"}})
		return browser
	}
	ann := g.connect("ann", "", nil)
	link := g.link(ann, "drive_echo")
	check.Holds(t, pageOf(browserOf("bob").Get(link)), "403")

	// Ann goes as far as the issuer's page, and gives Bob that.
	halfway := browserOf("ann")
	halfway.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	resp := check.Must(halfway.Get(link))(t) //nolint:bodyclose // the next line does
	resp.Body.Close()
	check.Holds(t, pageOf(browserOf("bob").Get(resp.Header.Get("Location"))), "403")
	check.Holds(t, pageOf(newBrowser().Get(resp.Header.Get("Location"))), "403")

	// Her page has Bob's browser post her token.
	post := check.Must(http.NewRequest(http.MethodPost, link, strings.NewReader("token=ann")))(t)
	post.Header = http.Header{"Content-Type": {"application/x-www-form-urlencoded"}, "Sec-Fetch-Site": {"cross-site"}}
	check.Holds(t, pageOf(browserOf("bob").Do(post)), "403", "another site")

	entries := check.Must(filepath.Glob(filepath.Join(dir, "*.json")))(t)
	check.Equal(t, len(entries), 1)
	expired := regexp.MustCompile(`"expires": "\d+`).ReplaceAll(check.Must(os.ReadFile(entries[0]))(t), []byte(`"expires": "2000`))
	check.Equal(t, os.WriteFile(entries[0], expired, 0o600), nil)
	check.Holds(t, pageOf(browserOf("ann").Get(link)), "403")
	check.Same(t, site.granted(), "[]")

	check.Holds(t, pageOf(browserOf("ann").Get(g.link(ann, "drive_echo"))), "200")
	check.Equal(t, g.call(ann, "drive_echo"), "ran as c")
}

func TestACallerInGoSignsIn(t *testing.T) {
	t.Parallel()
	site, opts := newLoginSite(t), toolmux.LoadOptions{Tokens: toolmux.MemoryTokenStore()}
	oauth := &toolmux.OAuthConfig{PerCaller: true}
	g := newOwnSignIn(t, site, oauth, nil, opts.Tokens)
	ann := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}})
	check.Holds(t, kittest.Call(ann, g.tk, "drive_echo", `{}`), "oauth.redirectUri")
	check.Must(g.tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t)
	err := check.Must(g.tk.Execute(ann, "drive_echo", nil))(t).Err()
	check.Equal(t, errors.Is(err, toolmux.ErrSignInNeeded), true)
	check.Holds(t, g.open(strings.Split(err.Error(), "\n")[1], "ann", "c"), "200")
	check.Equal(t, kittest.Call(ann, g.tk, "drive_echo", `{"text":"it ran"}`), "it ran")

	// The caller with no name signs in with Login, and never lends that to another.
	server := toolmux.ServerConfig{URL: site.url + "/mcp", OAuth: oauth}
	check.Holds(t, kittest.Call(t.Context(), g.tk, "drive_echo", `{}`), "toolmux login drive")
	opts.WaitFor = loginBrowser
	check.Must(toolmux.Login(t.Context(), "drive", server, &opts))(t)
	check.Equal(t, toolmux.Logout(ann, "drive", server, &opts), nil)
	check.Eventually(t, func() bool {
		return strings.Contains(kittest.Call(ann, g.tk, "drive_echo", `{"ms":50}`), "open this link")
	})
	check.Equal(t, kittest.Call(t.Context(), g.tk, "drive_echo", `{"text":"it ran"}`), "it ran")
}

func TestTokenExchange(t *testing.T) {
	t.Parallel()
	site := newLoginSite(t)
	oauth := toolmux.OAuthConfig{Exchange: true, ClientID: "gateway", ClientSecret: "client-secret", Params: map[string]string{"audience": "drive"}}
	auth := func(r *http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: httpx.BearerToken(r.Header)[:3], Tools: []string{"*"}}, nil
	}
	g := newOwnSignIn(t, site, new(oauth), auth, nil)
	check.Holds(t, g.call(g.connect("ann-1", "", nil), "drive_echo"), "set oauth.issuer")
	oauth.Issuer = site.url
	g = newOwnSignIn(t, site, &oauth, nil, nil)
	check.Holds(t, g.call(g.connect("ann", "", nil), "drive_echo"), "no access token from an issuer")
	site.with(func() { check.Same(t, site.form, "map[]") })

	g = newOwnSignIn(t, site, &oauth, auth, nil)
	ann, bob := g.connect("ann-1", "2025-11-25", nil), g.connect("bob-1", "", nil)
	for range 2 {
		check.Equal(t, g.call(ann, "drive_echo"), "ran as ann-1")
		check.Equal(t, g.call(bob, "drive_echo"), "ran as bob-1")
	}
	site.with(func() {
		check.Equal(t, len(site.grants), 2)
		check.Holds(t, site.form, "audience:[drive]", "scope:[read]", "subject_token_type:[urn:ietf:params:oauth:token-type:access_token]")
		clear(site.tokens)
	})
	check.Equal(t, g.call(g.connect("ann-2", "", nil), "drive_echo"), "ran as ann-2")
	ctx := signin.WithSubjectToken(asCaller(t, "eve"), "eve-1") // as the lock command does
	_, changes, _, err := toolmux.RecordLock(ctx, kittest.Servers{"drive": {URL: site.url + "/mcp", OAuth: &oauth}}, nil)
	check.Same(t, fmt.Sprint(len(changes) > 0, err), "true <nil>")
	site.with(func() { site.public = true })
	check.Holds(t, g.call(g.connect("revoked", "", nil), "drive_echo"), "exchanging the caller's token", "invalid_grant")
}

func TestTokenExchangeAtTheCallersIssuer(t *testing.T) {
	t.Parallel()
	site, issuer := newLoginSite(t), newAuthIssuer(t)
	token := strings.TrimPrefix(issuer.bearer(nil), "Bearer ")
	site.with(func() {
		site.routes["/keys"], site.issuer = issuer.Config.Handler.ServeHTTP, map[string]any{"jwks_uri": site.url + "/keys"}
	})
	for _, c := range []struct{ issuer, token, want string }{
		{issuer.URL, token, "not that of auth.oidc"},
		{site.url, strings.TrimPrefix(issuer.bearer(map[string]any{"iss": site.url}), "Bearer "), "ran as ey"},
	} {
		tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{
			MCPServers: kittest.Servers{"drive": {URL: site.url + "/mcp", OAuth: &toolmux.OAuthConfig{Exchange: true, ClientID: "gateway", ClientSecret: "client-secret"}}},
			Auth:       &toolmux.AuthConfig{OIDC: &toolmux.OIDCConfig{Issuer: c.issuer, Audience: "gateway", Tools: []string{"*"}}},
		}})
		g := &ownSignIn{t, site, tk, check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t).URL() + "/mcp"}
		check.Holds(t, g.call(g.connect(c.token, "", nil), "drive_echo"), c.want)
	}
}

func TestOwnSignInsAreChecked(t *testing.T) {
	for entry, want := range map[string]string{
		`{"url": "https://example.com", "oauth": {"perCaller": true}, "instance": "shared"}`:                "shared",
		`{"url": "https://example.com", "oauth": {"perCaller": true}, "headers": {"authorization": "key"}}`: "Authorization header",
		`{"url": "https://example.com/${caller:TEAM}", "oauth": {"perCaller": true}}`:                       "the same for all callers",
		`{"url": "https://example.com", "oauth": {"exchange": true}}`:                                       "needs a clientId",
		`{"url": "https://example.com", "oauth": {"exchange": true, "perCaller": true, "clientId": "a"}}`:   "only one of",
	} {
		config := check.Must(toolmux.ParseConfig([]byte(`{"mcpServers": {"s": ` + entry + `}}`)))(t)
		check.Holds(t, config.MCPServers["s"].Check(), want)
	}
}

func ExampleMemoryTokenStore() {
	site := startLoginSite() // an MCP server on loopback that wants a token
	defer site.close()
	ctx, server := context.Background(), toolmux.ServerConfig{URL: site.url + "/mcp"}
	tokens := toolmux.MemoryTokenStore()
	if _, err := toolmux.Login(ctx, "docs", server, &toolmux.LoadOptions{Tokens: tokens, WaitFor: loginBrowser}); err != nil {
		log.Fatal(err)
	}

	// Only a load that has the same store has the sign-in.
	for _, opts := range []*toolmux.LoadOptions{{Tokens: tokens}, nil} {
		source, err := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{"docs": server}, opts)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(source.Status()["docs"].State)
		source.Close()
	}
	// Output:
	// connected
	// needs-auth
}
