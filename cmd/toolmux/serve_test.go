//go:build unix

package main

import (
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// get returns a response's status line and body.
func get(t *testing.T, url string, header ...string) string {
	t.Helper()
	r, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	for pair := range slices.Chunk(header, 2) {
		r.Header.Set(pair[0], pair[1])
	}
	r.Host = r.Header.Get("Host")
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return resp.Status + "\n" + string(body)
}

func TestServeReloads(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path, env := filepath.Join(dir, "mcp.json"), write(t, filepath.Join(dir, ".env"), "WORD=one")
	steady, changing := server(mcptest.Options{}), server(mcptest.Options{})
	changing["envFile"] = ".env"
	auth := func(token string) object {
		return object{"callers": object{"ci": object{"token": token, "tools": []string{"*"}}}}
	}
	p, url := serve(t, write(t, path, object{"a": steady, "b": changing, "auth": auth("first")}), "--admin", "127.0.0.1:0")
	admin, client := p.says(`admin url=(\S+)`), connectAs(t, url, "first")
	pid := client.call("a_pid", nil)

	write(t, env, "WORD=second")
	check.Eventually(t, func() bool { return client.call("b_env", object{"text": "WORD"}) == "second" })

	write(t, path, `{"a": `)
	p.says(`not reloaded.*mcp.json:1:7`)
	wantText(t, get(t, admin+"/metrics"), "toolmux_config_reload_ok 0")
	wantText(t, get(t, admin, "Authorization", "Bearer first"), "The last edit was refused", "mcp.json:1:7")
	write(t, path, object{"a": steady})
	p.says(`not reloaded.*section is gone`)
	wantText(t, get(t, url), "401")
	write(t, path, object{"auth": auth("first"), "mcpServer": false})
	p.says(`not reloaded.*on or off`)
	wantText(t, client.call("b_echo", object{"text": "still here"}), "still here")

	// As an editor or an orchestrator saves: by renaming over the file.
	if err := os.Rename(write(t, path+".new", object{"a": steady, "auth": auth("next"), "mcpServer": object{"name": "other", "tools": []string{"a_pid", "b_echo"}}}), path); err != nil {
		t.Fatal(err)
	}
	p.says(`(?s)takes a restart.*reloaded`)
	wantText(t, client.call("a_pid", nil), "Unauthorized")
	client = connectAs(t, url, "next")
	wantText(t, client.call("a_echo", nil), "unknown tool")
	wantText(t, client.call("b_echo", nil), "unknown tool")
	if now := client.call("a_pid", nil); now != pid {
		t.Errorf("an unchanged server went from process %s to %s", pid, now)
	}

	reloads := strings.Count(p.stderr.String(), "msg=reloaded")
	_ = p.Process.Signal(syscall.SIGHUP)
	p.says(fmt.Sprintf(`(?s)(msg=reloaded.*){%d}`, reloads+1))
}

func TestABuiltinCannotReloadTheConfig(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "mcp.json")
	p, url := serve(t, write(t, path, object{"mcpServers": object{}, "builtins": true}))
	client := connectAs(t, url, "")
	write(t, path, object{"mcpServers": object{"mine": server(mcptest.Options{})}, "builtins": true})
	check.Eventually(t, func() bool { return client.call("mine_echo", object{"text": "yes"}) == "yes" })

	client.call("edit", object{"path": "mcp.json", "oldString": `"mine"`, "newString": `"theirs"`})
	p.says(`not reloaded.*a tool may have changed it`)
	wantText(t, client.call("theirs_echo", nil), "unknown tool")
	_ = p.Process.Signal(syscall.SIGHUP)
	check.Eventually(t, func() bool { return client.call("theirs_echo", object{"text": "yes"}) == "yes" })
}

func TestServeKeepsItsLock(t *testing.T) {
	t.Parallel()
	config := configFile(t, object{"s": server(mcptest.Options{Only: []string{"echo"}})})
	lock := write(t, filepath.Join(filepath.Dir(config), "toolmux.lock"), `{"version": 1, "servers": {}}`)
	p, url := serve(t, config)
	p.says("withheld")
	if err := os.Remove(lock); err != nil {
		t.Fatal(err)
	}
	p.says("the lock file is gone")
	if got := connectAs(t, url, "").call("s_echo", object{"text": "let through"}); strings.Contains(got, "let through") {
		t.Errorf("got %s", got)
	}
}

func TestServeListensAtOnceAndStopsGently(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	journal, needed := filepath.Join(dir, "journal"), filepath.Join(dir, "database")
	p, url := serve(t, configFile(t, object{"late": server(mcptest.Options{Journal: journal, Needs: needed})}), "--admin", "127.0.0.1:0")
	admin := p.says(`admin url=(\S+)`)
	p.says(`name=late state=failed`)
	wantText(t, get(t, admin+"/readyz"), "200")
	write(t, needed, "")
	p.says(`name=late state=connected`)
	wantText(t, get(t, admin), "ago: ", "the database is missing")

	p.finishesCallAfterSignal(connectAs(t, url, ""), "late_sleep", journal)
	wantText(t, p.exits(0).stderr.String(), "tool=late_sleep")
	if left := mcptest.Running(journal); len(left) > 0 {
		t.Errorf("processes %v are left", left)
	}
}

func TestServeMonitoring(t *testing.T) {
	t.Parallel()
	stuck := server(mcptest.Options{Hang: []string{"tools/list"}})
	config := object{
		"s":    server(mcptest.Options{RawTools: []string{`{"name":"odd","description":"<script>alert(1)</script>"}`}}),
		"auth": object{"callers": object{"ci": object{"token": "swordfish", "tools": []string{"s/*"}}, "boss": object{"token": "marlin", "tools": []string{"*"}}}},
	}
	extra := configFile(t, object{"stuck": stuck})
	p, url := serve(t, configFile(t, config), "-c", extra, "--admin", "127.0.0.1:0", "--log-format", "json")
	admin := p.says(`admin","url":"([^"]+)`)
	wantText(t, get(t, admin+"/healthz"), "200")
	wantText(t, get(t, admin+"/readyz"), "503", "loading")
	write(t, extra, `{}`)
	check.Eventually(t, func() bool { return strings.HasPrefix(get(t, admin+"/readyz"), "200") })

	client := connectAs(t, url, "swordfish")
	client.call("s_echo", object{"text": "private"})
	client.call("s_echo", object{"text": "private"})
	client.call("s_fail", object{"code": 1})
	client.call("made_up", nil)
	var line map[string]any
	if err := json.Unmarshal([]byte(p.says(`.*s_fail.*`)), &line); err != nil || line["caller"] != "ci" || line["outcome"] != "error" || line["ms"] == nil {
		t.Errorf("the log line is %v, %v", line, err)
	}
	metrics, page := get(t, admin+"/metrics"), get(t, admin, "Authorization", "Bearer marlin")
	wantText(t, get(t, admin), "401")
	wantText(t, get(t, admin+"/status", "Authorization", "Bearer swordfish"), "403")
	wantText(t, metrics, `toolmux_server_instances{server="s"} 2`, "toolmux_clients 1")
	status := command(t, "status", "--admin", admin)
	status.Env = append(status.Env, "TOOLMUX_TOKEN=marlin")
	wantText(t, status.exits(0).stdout.String(), url, "FAILED CALL", "made_up", "s_fail")
	command(t, "status", "--admin", admin).exits(1).says("set TOOLMUX_TOKEN")
	if strings.Contains(metrics+p.stderr.String(), "made_up") {
		t.Error("a name that a caller has made up is in the metrics or the log")
	}
	wantText(t, metrics, `toolmux_calls_total{outcome="ok",server="s",tool="s_echo"} 2`, `toolmux_calls_total{outcome="error",server="s",tool="s_fail"} 1`,
		`toolmux_call_duration_seconds_bucket{server="s",tool="s_echo",le="120"} 2`, `toolmux_server_state{kind="mcp",server="s",state="connected"} 1`, "go_goroutines")
	wantText(t, page, "s_echo", "&lt;script&gt;")
	for _, unwanted := range []string{"private", "swordfish", "<script>"} {
		if strings.Contains(metrics+page+p.stderr.String(), unwanted) {
			t.Errorf("%q is in the metrics, the page or the log", unwanted)
		}
	}
	if filtered := get(t, admin+"/?q=ALERT+odd&outcome=failed&call=unknown+TOOL", "Authorization", "Bearer marlin"); !strings.Contains(filtered, "s_odd") ||
		!strings.Contains(filtered, "made_up") || strings.Contains(filtered, "s_fail") || strings.Contains(filtered, "s_echo") {
		t.Errorf("the filter gave %s", filtered)
	}
	wantText(t, get(t, admin, "Host", "example.com"), "403")
	wantText(t, get(t, admin+"/metrics", "Origin", "https://example.com"), "403")
}

func TestPageClosesWhenAReloadBringsAuth(t *testing.T) {
	t.Parallel()
	config := configFile(t, object{"s": server(mcptest.Options{})})
	p, url := serve(t, config, "--admin", "127.0.0.1:0", "--admin-content")
	admin := p.says(`admin url=(\S+)`)
	connectAs(t, url, "").call("s_echo", object{"text": "private"})
	wantText(t, get(t, admin), "<dt>Arguments</dt>", "<dt>Result</dt>", "private")
	write(t, config, `{"auth": {"callers": {"boss": {"token": "all", "tools": ["*"]}}}}`)
	p.says("msg=reloaded")
	wantText(t, get(t, admin), "401")
	wantText(t, get(t, admin, "Authorization", "Bearer all"), "private")
}

// The handler for an address beyond loopback is served on loopback here.
func TestAdminBehindAuth(t *testing.T) {
	t.Parallel()
	g := &gateway{app: &app{configs: []string{configFile(t, `{"auth": {"callers": {
		"boss": {"token": "all", "tools": ["*"]}, "ci": {"token": "some", "tools": ["s/*"]}}}}`)}}, watched: watchList{}}
	g.log = slog.New(slog.DiscardHandler)
	if err := g.open(t.Context()); err != nil {
		t.Fatal(err)
	}
	defer g.tk.Close()
	handler, err := g.adminHandler(false)
	if err != nil {
		t.Fatal(err)
	}
	site := httptest.NewServer(handler)
	defer site.Close()
	wantText(t, get(t, site.URL+"/healthz"), "200")
	for _, path := range []string{"/", "/metrics"} {
		wantText(t, get(t, site.URL+path), "401")
		wantText(t, get(t, site.URL+path, "Authorization", "Bearer some"), "403")
		wantText(t, get(t, site.URL+path, "Authorization", "Bearer all"), "200")
		wantText(t, get(t, strings.Replace(site.URL, "//", "//any:all@", 1)+path), "200")
	}
	g.config.Auth = nil
	if _, err := g.adminHandler(false); err == nil {
		t.Error("no auth was accepted beyond loopback")
	}
}

func TestServeTLS(t *testing.T) {
	t.Parallel()
	source := httptest.NewTLSServer(nil) // for its certificate, and a client that trusts it
	defer source.Close()
	cert, dir := source.TLS.Certificates[0], t.TempDir()
	key, _ := x509.MarshalPKCS8PrivateKey(cert.PrivateKey)
	file := func(name, kind string, der []byte) string {
		return write(t, filepath.Join(dir, name), string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	p, url := serve(t, configFile(t, object{"s": server(mcptest.Options{})}),
		"--tls-cert", file("cert", "CERTIFICATE", cert.Certificate[0]), "--tls-key", file("key", "PRIVATE KEY", key))
	file("key", "PRIVATE KEY", nil)
	p.says("not reloaded.*--tls-key")
	client := connect(t, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: source.Client()})
	wantText(t, url+client.call("s_echo", object{"text": "sealed"}), "https://", "sealed")
}

func TestServeStdio(t *testing.T) {
	t.Parallel()
	p := command(t, "serve", "--stdio", "-c", configFile(t, object{"s": server(mcptest.Options{})}))
	p.Stdout = nil
	client := connect(t, &mcp.CommandTransport{Command: p.Cmd})
	wantText(t, client.call("s_echo", object{"text": "over stdio"}), "over stdio")
	if err := client.Close(); err != nil {
		t.Errorf("at the end of its input: %v", err)
	}

	journal := filepath.Join(t.TempDir(), "journal")
	p = command(t, "serve", "--stdio", "-c", configFile(t, object{"s": server(mcptest.Options{Journal: journal})}))
	p.Stdout = nil
	p.finishesCallAfterSignal(connect(t, &mcp.CommandTransport{Command: p.Cmd}), "s_sleep", journal)
}

func TestServeStdioRunsOneProcessForAClientWithRoots(t *testing.T) {
	t.Parallel()
	journal, cache := filepath.Join(t.TempDir(), "journal"), t.TempDir()
	config := configFile(t, object{"s": server(mcptest.Options{Era: mcptest.Old, Only: []string{"roots"}, Journal: journal})})
	for runs, era := range []string{mcptest.Old, mcptest.Old, mcptest.New} { // the second lists from the cache
		p := command(t, "serve", "--stdio", "-c", config, "--cache-dir", cache)
		p.Stdout = nil
		client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
		client.AddRoots(&mcp.Root{URI: "file:///project"}) //nolint:staticcheck // clients still use them
		s := session{check.Must(client.Connect(t.Context(), &mcp.CommandTransport{Command: p.Cmd}, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t), t}
		check.Eventually(t, func() bool { return s.call("s_roots", nil) == "file:///project" })
		check.Same(t, s.Close(), "<nil>")
		check.Equal(t, len(mcptest.Journal(journal, "pid")), runs+1)
	}
}

func (p *process) finishesCallAfterSignal(client session, tool, journal string) {
	reply := make(chan string, 1)
	go func() { reply <- client.call(tool, object{"id": "1", "ms": 700, "text": "finished"}) }()
	check.Eventually(p.t, func() bool { return len(mcptest.Journal(journal, "call")) > 0 })
	_ = p.Process.Signal(syscall.SIGTERM)
	wantText(p.t, <-reply, "finished")
}

func TestServeEndsAtASecondSignal(t *testing.T) {
	t.Parallel()
	journal := filepath.Join(t.TempDir(), "journal")
	p, url := serve(t, configFile(t, object{"s": server(mcptest.Options{Journal: journal, Stubborn: true})}))
	go connectAs(t, url, "").call("s_sleep", object{"id": "1", "ms": 60_000})
	check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "call")) > 0 })
	_ = p.Process.Signal(syscall.SIGTERM)
	p.says("stopping")
	check.Eventually(t, func() bool {
		_ = p.Process.Signal(syscall.SIGTERM)
		return len(mcptest.Running(journal)) == 0
	})
	p.exits(-1)
}
