package toolmux_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleAuthConfig() {
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{Auth: &toolmux.AuthConfig{
		Groups:  map[string]toolmux.GroupConfig{"readers": {Tools: []string{"files/read_*"}, RateLimit: 60}},
		Callers: map[string]toolmux.CallerConfig{"ci": {Token: "a long random token", Groups: []string{"readers"}}},
	}}})
	if err != nil {
		fmt.Println(err)
		return
	}
	defer tk.Close()
	handler, _ := tk.Guard(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Printf("%+v\n", toolmux.CallerFrom(r.Context()))
	}), toolmux.ServeOptions{})

	request := httptest.NewRequest(http.MethodPost, "http://localhost/", nil)
	request.Header.Set("Authorization", "Bearer a long random token")
	handler.ServeHTTP(httptest.NewRecorder(), request)
	// Output: {Name:ci Groups:[readers] Tools:[files/read_*] RateLimit:60 Vars:map[]}
}

// An authSite answers each request that passes the guards with its caller, and
// holds a GET of /stream open.
type authSite struct {
	*httptest.Server
	t  testing.TB
	tk *toolmux.Toolkit
}

func authConfig(t testing.TB, text string) *toolmux.Config {
	t.Helper()
	config, err := toolmux.ParseConfig([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return config
}

func newAuthSite(t testing.TB, opts toolmux.Options, auth toolmux.Auth) *authSite {
	t.Helper()
	tk, err := toolmux.New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	handler, err := tk.Guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = json.NewEncoder(w).Encode(toolmux.CallerFrom(r.Context()))
		if r.URL.Path == "/stream" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}), toolmux.ServeOptions{Auth: auth})
	if err != nil {
		t.Fatal(err)
	}
	site := &authSite{httptest.NewServer(handler), t, tk}
	t.Cleanup(site.Close)
	return site
}

func (s *authSite) open(path, authorization string) *http.Response {
	s.t.Helper()
	request, _ := http.NewRequestWithContext(s.t.Context(), http.MethodGet, s.URL+path, nil)
	request.Header.Set("Authorization", authorization)
	resp, err := s.Client().Do(request)
	if err != nil {
		s.t.Fatal(err)
	}
	return resp
}

// want checks the status that a request gets, and returns its caller and challenge.
func (s *authSite) want(status int, authorization string) (caller toolmux.Caller, challenge string) {
	s.t.Helper()
	resp := s.open("/mcp", authorization)
	defer resp.Body.Close()
	if resp.StatusCode != status {
		s.t.Errorf("%.30q: got status %d, want %d", authorization, resp.StatusCode, status)
	}
	_ = json.NewDecoder(resp.Body).Decode(&caller)
	return caller, resp.Header.Get("WWW-Authenticate")
}

func (s *authSite) wantCaller(authorization string, want toolmux.Caller) {
	s.t.Helper()
	if got, _ := s.want(http.StatusOK, authorization); !reflect.DeepEqual(got, want) {
		s.t.Errorf("got %#v, want %#v", got, want)
	}
}

const authTeam = `{"auth": {
	"groups": {"dev": {"tools": ["git/*"], "rateLimit": 10}, "ops": {"tools": ["db/*"], "rateLimit": 20}},
	"callers": {
		"ci": {"token": "one", "tools": ["files/read_*"], "groups": ["dev", "ops"]},
		"slow": {"token": "two\n", "groups": ["ops"], "rateLimit": 1},
		"none": {"token": "three", "tools": []}}}}`

func TestAuthTokens(t *testing.T) {
	site := newAuthSite(t, toolmux.Options{Config: authConfig(t, authTeam)}, nil)
	site.wantCaller("Bearer one", toolmux.Caller{Name: "ci", Groups: []string{"dev", "ops"}, Tools: []string{"files/read_*", "git/*", "db/*"}, RateLimit: 20})
	site.wantCaller("bearer  two", toolmux.Caller{Name: "slow", Groups: []string{"ops"}, Tools: []string{"db/*"}, RateLimit: 1})
	site.wantCaller("Bearer three", toolmux.Caller{Name: "none", Tools: []string{}})
	for _, wrong := range []string{"", "Bearer", "Bearer on", "Bearer ONE", "Bearer one two", "Basic one", "one"} {
		if _, challenge := site.want(http.StatusUnauthorized, wrong); !strings.HasPrefix(challenge, "Bearer ") || strings.Contains(challenge, "resource_metadata") {
			t.Errorf("%q: the challenge is %q", wrong, challenge)
		}
	}
}

func TestAuthFollowsReload(t *testing.T) {
	t.Parallel()
	config := authConfig(t, authTeam)
	site := newAuthSite(t, toolmux.Options{Config: config}, nil)
	site.want(http.StatusOK, "Bearer one")
	stream := site.open("/stream", "Bearer one")
	defer stream.Body.Close()

	reload := func(config *toolmux.Config) {
		if err := site.tk.Reload(t.Context(), config); err != nil {
			t.Fatal(err)
		}
	}
	delete(config.Auth.Callers, "ci")
	reload(config)
	site.want(http.StatusUnauthorized, "Bearer one")
	site.want(http.StatusOK, "Bearer two")
	if _, err := io.ReadAll(stream.Body); err != nil {
		t.Errorf("the revoked token's stream: %v", err)
	}
	for _, without := range []string{`{}`, `{"skills": []}`, `{"mcpServers": {}, "theme": "x", "auth": {"method": "theirs"}}`} {
		reload(authConfig(t, without))
		site.want(http.StatusServiceUnavailable, "")
		site.want(http.StatusServiceUnavailable, "Bearer two")
	}
	if _, err := site.tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}); err == nil {
		t.Error("a config with another program's auth section was served")
	}
	reload(authConfig(t, `{"auth": false}`))
	site.wantCaller("", toolmux.Caller{})
	reload(authConfig(t, authTeam))
	site.want(http.StatusUnauthorized, "")
}

func TestAuthKeepsNamelessUsersApart(t *testing.T) {
	var log bytes.Buffer
	site := newAuthSite(t, toolmux.Options{Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(r *http.Request) (toolmux.Caller, error) {
		if r.Header.Get("Authorization") == "bad" {
			return toolmux.Caller{}, errors.New("the secret is swordfish")
		}
		return toolmux.Caller{}, nil
	})
	first, _ := site.want(http.StatusOK, "Bearer first")
	site.wantCaller("Bearer first", first)
	if second, _ := site.want(http.StatusOK, "Bearer second"); first.Name == second.Name || strings.Contains(first.Name, "first") {
		t.Errorf("two users are named %q and %q", first.Name, second.Name)
	}
	refused := site.open("/", "bad")
	defer refused.Body.Close()
	if body, _ := io.ReadAll(refused.Body); refused.StatusCode != http.StatusUnauthorized || strings.Contains(string(body), "swordfish") {
		t.Errorf("the refusal is %s %s", refused.Status, body)
	}
	site.wantCaller("", toolmux.Caller{})
	site.wantCaller("", toolmux.Caller{})
	site.Close()
	if strings.Count(log.String(), "share their sessions") != 1 {
		t.Errorf("the log is %q", &log)
	}

	behindSDK := sdkauth.RequireBearerToken(func(context.Context, string, *http.Request) (*sdkauth.TokenInfo, error) {
		return &sdkauth.TokenInfo{UserID: "user-7", Expiration: time.Now().Add(time.Hour)}, nil
	}, nil)(newAuthSite(t, toolmux.Options{}, toolmux.NoAuth).Config.Handler)
	host := &authSite{Server: httptest.NewServer(behindSDK), t: t}
	defer host.Close()
	host.wantCaller("Bearer any", toolmux.Caller{Name: "user-7", Tools: []string{"*"}})
}

func TestCallersValuesInRequests(t *testing.T) {
	t.Parallel()
	origin := webServer(t, func(w http.ResponseWriter, r *http.Request) {
		switch key := r.Header.Get("X-Key"); {
		case r.Method == http.MethodPost && strings.HasPrefix(key, "bad"):
			fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "refused %s"}}`, key)
		case r.Method == http.MethodPost:
			fmt.Fprintf(w, `{"jsonrpc": "2.0", "id": 1, "result": {"message": {"messageId": "1", "role": "ROLE_AGENT", "parts": [{"text": %q}]}}}`, key)
		case r.URL.Path == "/card" && key == "":
			fmt.Fprintf(w, `{"supportedInterfaces": [{"url": "http://%s", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}], "skills": [{"id": "ask"}]}`, r.Host)
		case r.URL.Path == "/spec" && key == "":
			fmt.Fprint(w, petsDocument(""))
		case r.Header.Get("Authorization") != "":
			fmt.Fprint(w, r.Header.Get("Authorization"))
		case strings.HasPrefix(key, "bad"):
			w.WriteHeader(http.StatusForbidden)
			fallthrough
		default:
			webEcho(w, r)
		}
	})
	config := check.Must(toolmux.ParseConfig([]byte(strings.ReplaceAll(`{
		"http": {
			"get": {"url": "ORIGIN/${caller:TEAM}/{id}?t=${caller:TEAM}", "headers": {"X-Key": "${caller:KEY}"}},
			"pass": {"url": "ORIGIN/", "headers": {"X-Key": "${header:X-Trace}"}},
			"home": {"url": "ORIGIN/", "headers": {"X-Key": "${callerDir}"}},
			"host": {"url": "http://${caller:TEAM}.localhost/"}},
		"openapi": {
			"keyed": {"spec": "ORIGIN/spec", "baseUrl": "ORIGIN", "token": "${caller:KEY}"},
			"api": {"spec": "ORIGIN/spec", "baseUrl": "ORIGIN/${caller:TEAM}", "headers": {"X-Key": "${caller:KEY}"}}},
		"agents": {"agent": {"card": "ORIGIN/card", "headers": {"X-Key": "${caller:KEY}"}}}}`, "ORIGIN", origin))))(t)
	dir := t.TempDir()
	tk := kittest.Open(t, toolmux.Options{Config: config, Load: toolmux.LoadOptions{CallerDir: dir}})
	for _, c := range []struct{ team, key, tool, want string }{
		{"red", "ann's", "get", "GET /red/1?t=red ann's"},
		{"a/b?c&d={id}#", "${caller:TEAM}", "get", "GET /a%2Fb%3Fc%26d%3D%7Bid%7D%23/1?t=a%2Fb%3Fc%26d%3D%7Bid%7D%23 ${caller:TEAM}"},
		{"red", "ann's", "api_list", "GET /red/pets ann's"},
		{"", "ann's", "keyed_list", "Bearer ann's"},
		{"", "bob's", "keyed_list", "Bearer bob's"},
		{"red", "ann's", "agent_ask", "ann's"},
		{"red", "bob's", "agent_ask", "bob's"},
		{"", "", "home", "GET / " + filepath.Join(dir, "ann-")},
		{"red", "", "get", "error: it needs ${caller:KEY}"},
		{"red", "", "agent_ask", `error: agent "agent": it needs ${caller:KEY}`},
		{"", "", "pass", "error: it needs ${header:X-Trace}"},
		{"..", "k", "get", "error: ${caller:TEAM} is part of a URL"},
		{"../x", "k", "api_list", "error: ${caller:TEAM} is part of the path"},
		{"localhost/", "k", "host", "error: ${caller:TEAM} is part of a host's name"},
		{"red", "k\r\nA: b", "get", "error: ${caller:KEY} is sent as X-Key"},
		{"red team", "bad-key", "get", "error: HTTP 403 Forbidden\nGET /{{caller TEAM}}/1?t={{caller TEAM}} {{caller KEY}}"},
		{"red", "bad-key", "agent_ask", "refused {{caller KEY}}"},
	} {
		ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}, Vars: map[string]string{"TEAM": c.team, "KEY": c.key}})
		check.Holds(t, kittest.Call(ctx, tk, c.tool, map[string]string{"get": `{"id": 1}`, "agent_ask": `{"task": "Hi."}`}[c.tool]), c.want)
	}
	url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}).URL()
	for _, trace := range []string{"one", "two"} {
		check.Holds(t, postMCP(t, url, mcptest.New, "tools/call", "pass", "", "", "X-Trace: "+trace), "GET / "+trace)
		check.Holds(t, postMCP(t, url, mcptest.Old, "tools/call", "pass", "", "", "X-Trace: "+trace), "GET / "+trace)
	}

	config = check.Must(toolmux.ParseConfig([]byte(`{"openapi": {"a": {"spec": "${caller:A}"}}, "agents": {"a": {"card": "http://127.0.0.1/${caller:A}"}}}`)))(t)
	tk = kittest.Open(t, toolmux.Options{Config: config})
	check.Holds(t, tk.SourceStatus(), "spec is the same for every caller")
	check.Holds(t, tk.AgentStatus(), "card is the same for every caller")
}

func TestNamedCallerWithNilToolsIsRefused(t *testing.T) {
	const want = `the caller "ann" has nil Tools; give []string{"*"}`
	ann := toolmux.Caller{Name: "ann"}
	site := newAuthSite(t, toolmux.Options{}, func(*http.Request) (toolmux.Caller, error) { return ann, nil })
	refused := site.open("/", "Bearer any")
	defer refused.Body.Close()
	body, _ := io.ReadAll(refused.Body)
	check.Holds(t, refused.Status, "500")
	check.Holds(t, string(body), want)

	tools := []toolmux.Tool{toolNamed("secret", func(context.Context) (string, error) { return "ran", nil })}
	tk, asAnn := kittest.Open(t, toolmux.Options{Tools: tools}), toolmux.WithCaller(t.Context(), ann)
	check.Holds(t, kittest.Outcome(tk.Execute(asAnn, "secret", nil)), want)
	check.Holds(t, kittest.Outcome(tk.Tools()[0].Execute(asAnn, nil)), want)
	_, err := (&toolmux.Client{Toolkit: tk}).Run(asAnn, toolmux.Input{Prompt: "Hi."})
	check.Holds(t, fmt.Sprint(err), want)

	tk = kittest.Open(t, toolmux.Options{Tools: tools, Middleware: []toolmux.Middleware{func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			return next(toolmux.WithCaller(ctx, ann), call)
		}
	}}})
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "secret", nil)), want)
}

// An authIssuer is an OpenID Connect issuer on loopback.
type authIssuer struct {
	*httptest.Server
	key     atomic.Pointer[jose.JSONWebKey]
	down    atomic.Bool
	fetches atomic.Int32
}

func newAuthIssuer(t testing.TB) *authIssuer {
	i := &authIssuer{}
	i.rotate()
	i.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case i.down.Load():
			http.Error(w, "down", http.StatusBadGateway)
		case r.URL.Path == "/keys":
			i.fetches.Add(1)
			_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{i.key.Load().Public()}})
		default:
			fmt.Fprintf(w, `{"issuer": %q, "jwks_uri": "%s/keys", "id_token_signing_alg_values_supported": ["RS256"]}`, i.URL, i.URL)
		}
	}))
	t.Cleanup(i.Close)
	return i
}

func (i *authIssuer) rotate() {
	key, _ := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: "ES256"})
}

// bearer returns the header for a good token with some claims changed.
func (i *authIssuer) bearer(changes map[string]any) string {
	claims := map[string]any{"iss": i.URL, "aud": "gateway", "sub": "ci", "scope": "openid mcp", "exp": time.Now().Add(time.Hour).Unix()}
	maps.Copy(claims, changes)
	maps.DeleteFunc(claims, func(_ string, value any) bool { return value == nil })
	payload, _ := json.Marshal(claims)
	signer, _ := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: i.key.Load()}, (&jose.SignerOptions{}).WithType("at+jwt"))
	signed, _ := signer.Sign(payload)
	token, _ := signed.CompactSerialize()
	return "Bearer " + token
}

func (i *authIssuer) site(t testing.TB, more string) *authSite {
	return newAuthSite(t, toolmux.Options{Config: authConfig(t, `{"auth": {
		"oidc": {"issuer": "`+i.URL+`", "audience": "gateway", "scopes": ["mcp"], "groupsClaim": "realm.roles", "rateLimit": 5`+more+`},
		"groups": {"dev": {"tools": ["git/*"], "rateLimit": 10}},
		"callers": {"ci": {"token": "one", "tools": ["*"]}, "lead": {"subject": "42", "tools": ["db/*"]}}}}`)}, nil)
}

func TestAuthAccessTokens(t *testing.T) {
	t.Parallel()
	type claims = map[string]any
	issuer := newAuthIssuer(t)
	site := issuer.site(t, "")
	site.wantCaller(issuer.bearer(nil), toolmux.Caller{Name: issuer.URL + "#ci", Tools: []string{}, RateLimit: 5})
	site.wantCaller(issuer.bearer(claims{"sub": "42", "aud": []string{"a", "gateway"}, "scope": nil, "scp": []string{"mcp"}, "realm": claims{"roles": []string{"dev", "x"}}}),
		toolmux.Caller{Name: "lead", Groups: []string{"dev", "x"}, Tools: []string{"db/*", "git/*"}, RateLimit: 10})
	site.wantCaller("Bearer one", toolmux.Caller{Name: "ci", Tools: []string{"*"}})
	if n := issuer.fetches.Load(); n != 1 {
		t.Errorf("the keys were fetched %d times", n)
	}

	unsigned := "Bearer " + base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(issuer.bearer(nil), ".")[1] + "."
	for name, token := range map[string]string{
		"wrong":          "Bearer nonsense",
		"unsigned":       unsigned,
		"another's key":  newAuthIssuer(t).bearer(claims{"iss": issuer.URL}),
		"expired":        issuer.bearer(claims{"exp": time.Now().Add(-time.Second).Unix()}),
		"no expiry":      issuer.bearer(claims{"exp": nil}),
		"not yet valid":  issuer.bearer(claims{"nbf": time.Now().Add(time.Hour).Unix()}),
		"other audience": issuer.bearer(claims{"aud": "other"}),
		"odd audience":   issuer.bearer(claims{"aud": "fetching keys"}),
		"no audience":    issuer.bearer(claims{"aud": nil}),
		"other issuer":   issuer.bearer(claims{"iss": issuer.URL + "/other"}),
		"no subject":     issuer.bearer(claims{"sub": nil}),
	} {
		if _, challenge := site.want(http.StatusUnauthorized, token); !strings.Contains(challenge, `error="invalid_token"`) {
			t.Errorf("%s: the challenge is %q", name, challenge)
		}
	}
	if _, challenge := site.want(http.StatusForbidden, issuer.bearer(claims{"scope": "openid"})); !strings.Contains(challenge, "insufficient_scope") {
		t.Errorf("the challenge is %q", challenge)
	}

	issuer.rotate()
	site.want(http.StatusOK, issuer.bearer(nil))
	expiry := time.Now().Add(3 * time.Second).Truncate(time.Second)
	brief := issuer.bearer(claims{"exp": expiry.Unix()})
	site.want(http.StatusOK, brief)
	time.Sleep(time.Until(expiry) + time.Millisecond)
	site.want(http.StatusUnauthorized, brief)
}

func TestAuthIssuerDown(t *testing.T) {
	issuer := newAuthIssuer(t)
	for _, more := range []string{"", `, "jwksUrl": "` + issuer.URL + `/keys"`} {
		site := issuer.site(t, more)
		issuer.down.Store(true)
		site.want(http.StatusServiceUnavailable, issuer.bearer(nil))
		site.want(http.StatusOK, "Bearer one")
		issuer.down.Store(false)
		site.want(http.StatusOK, issuer.bearer(nil))
	}
}

func TestAuthTellsClientsWhereToSignIn(t *testing.T) {
	issuer := newAuthIssuer(t)
	site := issuer.site(t, "")
	_, header := site.want(http.StatusUnauthorized, "")
	challenges, err := oauthex.ParseWWWAuthenticate([]string{header})
	if err != nil || challenges[0].Params["scope"] != "mcp" {
		t.Fatalf("%q: %v", header, err)
	}
	metadata, err := oauthex.GetProtectedResourceMetadata(t.Context(), challenges[0].Params["resource_metadata"], site.URL+"/mcp", site.Client())
	if err != nil || metadata.AuthorizationServers[0] != issuer.URL {
		t.Errorf("got %+v, %v", metadata, err)
	}
	_, header = issuer.site(t, `, "resource": "https://example.com/tools/mcp"`).want(http.StatusUnauthorized, "")
	if !strings.Contains(header, `"https://example.com/.well-known/oauth-protected-resource/tools/mcp"`) {
		t.Errorf("behind a proxy the challenge is %q", header)
	}
}

func BenchmarkAuth(b *testing.B) {
	issuer := newAuthIssuer(b)
	tk := issuer.site(b, "").tk
	handler, _ := tk.Guard(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}), toolmux.ServeOptions{})
	for name, header := range map[string]string{"token": "Bearer one", "jwt": issuer.bearer(nil)} {
		b.Run(name, func(b *testing.B) {
			w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://localhost/mcp", nil)
			r.Header.Set("Authorization", header)
			for b.Loop() {
				handler.ServeHTTP(w, r)
			}
			if w.Code != http.StatusOK {
				b.Fatal(w.Code)
			}
		})
	}
}
