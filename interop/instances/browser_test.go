//go:build linux

package instances

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

var twoCallers = object{"callers": object{
	"ann": object{"token": "ann-token", "tools": []string{"*"}},
	"bob": object{"token": "bob-token", "tools": []string{"*"}},
}}

func playwright(t *testing.T, flags ...string) object {
	// In the test's user namespace the browser runs as root, where its own sandbox does not start.
	args := []string{support.Script(t, "playwright-mcp"), "--headless", "--no-sandbox", "--executable-path", check.Must(exec.LookPath("chromium"))(t)}
	return object{"command": support.Node(t), "args": append(args, flags...)}
}

// browseApart signs each user in to a site, and checks that neither sees the other's page or cookie.
func browseApart(t *testing.T, ann, bob *user) {
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name := r.FormValue("as"); name != "" {
			http.SetCookie(w, &http.Cookie{Name: "user", Value: name, MaxAge: 3600})
		}
		w.Header().Set("Content-Type", "text/html")
		fmt.Fprintf(w, "<title>cookie (%s)</title><h1>Hello</h1>", r.Header.Get("Cookie"))
	}))
	defer site.Close()
	open := func(u *user, path string) string { return u.call("browser_navigate", object{"url": site.URL + path}) }

	check.Holds(t, open(ann, "/login?as=ann"), "cookie ()")
	check.Holds(t, open(ann, "/anns-page"), "cookie (user=ann)")
	if tabs := bob.call("browser_tabs", object{"action": "list"}); !strings.Contains(tabs, "about:blank") || strings.Contains(tabs, "anns-page") {
		t.Errorf("Bob's tabs are: %s", tabs)
	}
	check.Holds(t, open(bob, "/login?as=bob"), "cookie ()")
	check.Holds(t, open(bob, "/bobs-page"), "cookie (user=bob)")
	check.Holds(t, ann.call("browser_snapshot", nil), "/anns-page")
	check.Holds(t, open(ann, "/again"), "cookie (user=ann)")
}

func TestCallersHaveTheirOwnBrowsers(t *testing.T) {
	support.Offline(t, func(t *testing.T, command string) {
		// By default Playwright keeps its profile in the cache folder, so a process for each caller is not enough.
		inMemory, ownHome, sandboxed := playwright(t, "--isolated"), playwright(t), playwright(t)
		ownHome["env"] = object{"HOME": "${callerDir}"}
		sandboxed["sandbox"] = object{"read": []string{filepath.Join(support.Dir(), "node_modules")}, "write": []string{"."}}
		for name, server := range map[string]object{"default": playwright(t), "in memory": inMemory, "own home": ownHome, "sandboxed": sandboxed} {
			t.Run(name, func(t *testing.T) {
				if server["sandbox"] != nil {
					needsSandbox(t, command)
				}
				endpoint := serve(t, command, server, twoCallers)
				browseApart(t,
					user{name: "editor", era: oldEra, token: "ann-token"}.connect(t, endpoint),
					user{name: "editor", era: newEra, token: "bob-token"}.connect(t, endpoint))
			})
		}
	})
}

func TestLocalClientsHaveTheirOwnBrowsersAndFiles(t *testing.T) {
	support.Offline(t, func(t *testing.T, command string) {
		for _, era := range []string{oldEra, newEra} {
			t.Run(era, func(t *testing.T) {
				anns, bobs := project(t, "ann"), project(t, "bob")
				endpoint := serve(t, command, playwright(t), nil)
				ann := user{name: "editor", era: era, root: anns}.connect(t, endpoint)
				bob := user{name: "terminal", era: era, root: bobs}.connect(t, endpoint)
				browseApart(t, ann, bob)
				for _, u := range []*user{ann, bob} {
					u.call("browser_snapshot", object{"filename": "page.md"})
					check.Holds(t, string(check.Must(os.ReadFile(filepath.Join(u.root, "page.md")))(t)), "Hello")
					check.Must(os.Stat(filepath.Join(u.root, ".playwright-mcp")))(t) // where the files that it names itself go
				}
			})
		}
	})
}
