//go:build unix

package replicas

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// The browser must reach nothing but this test's servers, so the test runs itself again in a
// network of its own, with an empty environment. The database is outside, at a Unix socket.
func TestEachCallerSignsIn(t *testing.T) {
	if os.Getenv("SIGNIN_DATABASE") != "" {
		testEachCallerSignsIn(t)
		return
	}
	p := startPostgres(t)
	_, port, _ := net.SplitHostPort(p.addr)
	cmd := exec.Command("unshare", "-rn", "sh", "-c", `ip link set lo up && exec "$@"`, "sh", os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "SIGNIN_DATABASE=postgres://test@/postgres?host=" + p.sockets + "&port=" + port,
		"SIGNIN_COMMAND=" + support.Command(t), "SIGNIN_NODE=" + support.Node(t), "SIGNIN_BROWSER=" + program(t, "/usr/bin/chromium", "chromium"),
	}
	if output, err := cmd.CombinedOutput(); err != nil || !strings.Contains(string(output), "--- PASS") {
		t.Fatalf("%v:\n%s", err, output)
	}
}

type object = map[string]any

// startBrowser returns what opens a link as a person would, and returns the last page's heading.
func startBrowser(t *testing.T) func(link, token string, logins ...string) string {
	cmd := exec.Command(os.Getenv("SIGNIN_NODE"), filepath.Join("testdata", "browser.js"), os.Getenv("SIGNIN_BROWSER"))
	cmd.Stderr = os.Stderr
	in, out := check.Must(cmd.StdinPipe())(t), bufio.NewScanner(check.Must(cmd.StdoutPipe())(t))
	check.Must(0, cmd.Start())(t)
	t.Cleanup(func() {
		in.Close()
		_ = cmd.Wait()
	})
	return func(link, token string, logins ...string) string {
		check.Must(0, json.NewEncoder(in).Encode(object{"link": link, "token": token, "logins": logins}))(t)
		out.Scan()
		return out.Text()
	}
}

// callAs calls a tool at one replica, and returns the result's text.
func callAs(t *testing.T, token, addr, tool string) string {
	web := oauth2.NewClient(t.Context(), oauth2.StaticTokenSource(&oauth2.Token{AccessToken: token}))
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: "http://" + addr + "/mcp", HTTPClient: web}, nil)
	if err != nil {
		return err.Error()
	}
	defer session.Close()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
	if err != nil {
		return err.Error()
	}
	return result.Content[0].(*mcp.TextContent).Text
}

func testEachCallerSignsIn(t *testing.T) {
	database, replicas := os.Getenv("SIGNIN_DATABASE"), []string{support.FreeAddr(t), support.FreeAddr(t)}
	var turn atomic.Int32 // each request of the browser goes to the other replica
	front := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		r.Out.URL.Scheme, r.Out.URL.Host = "http", replicas[turn.Add(1)%2]
	}})
	defer front.Close()
	issuerAddr, driveAddr := support.FreeAddr(t), support.FreeAddr(t)
	port := func(addr string) string { return strings.TrimPrefix(addr, "127.0.0.1:") }
	issuer := support.StartAt(t, exec.Command(os.Getenv("SIGNIN_NODE"), filepath.Join("testdata", "issuer.js"), port(issuerAddr), port(driveAddr), front.URL+"/mcp"), issuerAddr)

	// Ann has a fixed token, and Bob one from the issuer.
	const ann = "ann-0123456789abcdef"
	bob := check.Must((&clientcredentials.Config{
		ClientID: "bob", ClientSecret: "made-up", TokenURL: issuer + "/token", EndpointParams: url.Values{"resource": {"urn:gateway"}},
	}).Token(t.Context()))(t).AccessToken
	config := support.Config(t, object{
		"mcpServers": object{"drive": object{"url": "http://" + driveAddr + "/mcp", "oauth": object{"perCaller": true, "redirectUri": front.URL + "/mcp"}}},
		"tokens":     object{"store": database, "key": "the key of both replicas"},
		"auth": object{
			"callers": object{"ann": object{"token": ann, "tools": []string{"*"}}},
			"oidc":    object{"issuer": issuer, "audience": "urn:gateway", "tools": []string{"*"}, "clientId": "gateway", "clientSecret": "made-up"},
		},
	})
	start := func() (processes []*exec.Cmd) {
		for _, addr := range replicas {
			cmd := exec.Command(os.Getenv("SIGNIN_COMMAND"), "serve", "--config", config, "--addr", addr)
			support.StartAt(t, cmd, addr)
			processes = append(processes, cmd)
		}
		return processes
	}
	processes, browse := start(), startBrowser(t)
	linkOf := func(token string) string {
		t.Helper()
		text := callAs(t, token, replicas[0], "drive_whoami")
		check.Holds(t, text, front.URL)
		return regexp.MustCompile(`http://\S+`).FindString(text)
	}
	db := connect(t, database)
	stored := func() (all string) {
		check.Must(0, db.QueryRow(`SELECT string_agg(encode(data, 'escape'), '' ORDER BY key) FROM toolmux_tokens`).Scan(&all))(t)
		return all
	}

	annLink, bobLink := linkOf(ann), linkOf(bob)
	before := stored()
	check.Equal(t, browse(annLink, bob), "This link is not for you")
	check.Equal(t, browse(bobLink, "", "eve"), "This link is not for you")
	check.Equal(t, browse(bobLink+"&form", ann), "This link is not for you")
	check.Equal(t, stored(), before)

	check.Equal(t, browse(annLink, ann, "ann-at-drive"), "Signed in to drive")
	check.Equal(t, linkOf(bob), bobLink)
	check.Equal(t, browse(bobLink, "", "bob"), "Signed in to drive")
	check.Equal(t, browse(annLink, ann), "This link is not for you")
	if strings.Contains(stored(), "accessToken") {
		t.Error("the tokens are stored in the clear")
	}

	eachHasTheirOwn := func() {
		t.Helper()
		var calls sync.WaitGroup
		for i := range 8 {
			calls.Go(func() { check.Equal(t, callAs(t, ann, replicas[i%2], "drive_whoami"), "ann-at-drive") })
			calls.Go(func() { check.Equal(t, callAs(t, bob, replicas[i%2], "drive_whoami"), "bob") })
		}
		calls.Wait()
	}
	eachHasTheirOwn()
	for range 3 { // if both replicas refreshed, the issuer would revoke the grant
		resp, err := http.Get("http://" + driveAddr + "/expire")
		if err != nil {
			t.Fatal(err)
		}
		resp.Body.Close()
		eachHasTheirOwn()
	}

	for i, cmd := range processes {
		check.Must(0, cmd.Process.Signal(syscall.SIGKILL))(t)
		check.Eventually(t, func() bool {
			return strings.Contains(callAs(t, ann, replicas[i], "drive_whoami"), "connection refused")
		})
	}
	start()
	eachHasTheirOwn()

	check.Holds(t, string(check.Must(exec.Command(os.Getenv("SIGNIN_COMMAND"), "logout", "drive", "--caller", "ann", "--config", config).CombinedOutput())(t)), "Signed out")
	for _, addr := range replicas {
		check.Eventually(t, func() bool { return strings.Contains(callAs(t, ann, addr, "drive_whoami"), front.URL) })
		check.Equal(t, callAs(t, bob, addr, "drive_whoami"), "bob")
	}
}

func TestTokenStore(t *testing.T) {
	ctx, db := t.Context(), connect(t, startPostgres(t).url("postgres"))
	var updates sync.WaitGroup
	for range 8 {
		updates.Go(func() {
			store, err := toolmux.SQLTokenStore(ctx, db, "the key of all replicas")
			if err == nil {
				err = store.UpdateToken(ctx, "ann", "drive", func(old []byte) ([]byte, error) { return append(old, '+'), nil })
			}
			check.Equal(t, err, nil)
		})
	}
	updates.Wait()
	store := check.Must(toolmux.SQLTokenStore(ctx, db, "the key of all replicas"))(t)
	load := func(store toolmux.TokenStore, caller string) string {
		data, err := store.LoadToken(ctx, caller, "drive")
		return fmt.Sprintf("%s %v", data, err)
	}
	check.Equal(t, load(store, "ann"), "++++++++ <nil>")
	check.Equal(t, load(store, "bob"), " <nil>")
	check.Holds(t, load(check.Must(toolmux.SQLTokenStore(ctx, db, "a key that is mistyped"))(t), "ann"), "another key")
	check.Equal(t, store.UpdateToken(ctx, "ann", "drive", func([]byte) ([]byte, error) { return nil, nil }), nil)
	check.Equal(t, load(store, "ann"), " <nil>")
}
