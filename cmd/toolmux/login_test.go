//go:build unix

package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// protectedServer returns the URL of an MCP server that is its own authorization
// server, and approves everyone who visits.
func protectedServer(t *testing.T) string {
	mux := http.NewServeMux()
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)
	for path, reply := range map[string]object{
		"/.well-known/oauth-protected-resource/mcp": {"resource": site.URL + "/mcp", "authorization_servers": []string{site.URL}},
		"/.well-known/oauth-authorization-server": {
			"issuer": site.URL, "authorization_endpoint": site.URL + "/authorize", "token_endpoint": site.URL + "/token",
			"response_types_supported": []string{"code"}, "code_challenge_methods_supported": []string{"S256"},
		},
		"/token": {"access_token": "granted", "token_type": "Bearer", "expires_in": 3600},
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(reply)
		})
	}
	mux.HandleFunc("/authorize", func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, r.FormValue("redirect_uri")+"?code=c&state="+url.QueryEscape(r.FormValue("state")), http.StatusFound)
	})
	tools, endSessions := mcptest.Options{}.Handler()
	t.Cleanup(endSessions)
	mux.HandleFunc("/mcp", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") == "Bearer granted" {
			tools.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	})
	return site.URL + "/mcp"
}

func TestLogin(t *testing.T) {
	t.Parallel()
	home := t.TempDir()
	opened := filepath.Join(home, "opened")
	browser := write(t, filepath.Join(home, "browser"), `printf %s "$1" > "$HOME/new" && mv "$HOME/new" "$HOME/opened"`)
	config := configFile(t, object{"far": object{"url": protectedServer(t), "oauth": object{"clientId": "test"}}})
	run := func(args ...string) *process {
		p := command(t, append(args, "-c", config)...)
		p.Env = append(p.Env, "HOME="+home, "XDG_CONFIG_HOME="+home, "BROWSER=sh "+browser)
		return p.start()
	}
	run("tools").exits(0).says("(?s)needs-auth.*toolmux login")

	login := run("login", "far")
	var page []byte
	check.Eventually(t, func() bool {
		page, _ = os.ReadFile(opened)
		return page != nil
	})
	wantText(t, get(t, string(page)), "200")
	wantText(t, login.exits(0).stdout.String()+login.stderr.String(), "Signed in to far.", string(page))
	wantText(t, run("call", "far_echo", `{"text": "let in"}`).exits(0).stdout.String(), "let in")

	wantText(t, run("logout", "far").exits(0).stdout.String(), "Signed out of far.")
	run("tools").exits(0).says("needs-auth")
}
