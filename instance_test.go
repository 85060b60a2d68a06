package toolmux_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func asCaller(t testing.TB, name string, vars ...string) context.Context {
	caller := toolmux.Caller{Name: name, Tools: []string{"*"}, Vars: map[string]string{}}
	for pair := range slices.Chunk(vars, 2) {
		caller.Vars[pair[0]] = pair[1]
	}
	return toolmux.WithCaller(t.Context(), caller)
}

// plainClient declares no capabilities. By default the SDK's client declares roots.
func plainClient() *mcp.ClientOptions {
	return &mcp.ClientOptions{Capabilities: &mcp.ClientCapabilities{}}
}

func oldServer(tools ...string) toolmux.ServerConfig {
	return kittest.Stdio(mcptest.Options{Era: mcptest.Old, Only: tools})
}

func loadOne(t testing.TB, server toolmux.ServerConfig) *toolmux.Toolkit {
	return kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{CallerDir: t.TempDir()})
}

func callersOf(tk *toolmux.Toolkit) (callers []string) {
	for _, in := range tk.Instances() {
		callers = append(callers, in.Caller)
	}
	return callers
}

func TestWhoSharesAnInstance(t *testing.T) {
	t.Parallel()
	// Each letter stands for one instance.
	for mode, want := range map[string]string{"auto": "abccdecfg", "session": "abcdefghi", "caller": "abbbbbbca", "shared": "aaaaaaaaa"} {
		t.Run(mode, func(t *testing.T) {
			sessions, server := sync.Map{}, mcp.NewServer(&mcp.Implementation{Name: "s"}, nil)
			var letters atomic.Int32
			mcp.AddTool(server, &mcp.Tool{Name: "which"}, func(_ context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
				if _, known := sessions.Load(req.Session); !known {
					sessions.Store(req.Session, string('a'-1+letters.Add(1)))
				}
				letter, _ := sessions.Load(req.Session)
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: letter.(string)}}}, nil, nil
			})
			tk := loadOne(t, toolmux.ServerConfig{Server: server, Instance: mode})
			named, local := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL(), serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
			which := func(url, era, user string, opts *mcp.ClientOptions) string {
				session := dialMCP(t, url, era, user, opts)
				first := callMCP(t.Context(), session, "s_which", nil)
				check.Same(t, callMCP(t.Context(), session, "s_which", nil), first)
				return first
			}
			got := kittest.Call(t.Context(), tk, "s_which", `{}`) +
				which(named, mcptest.Old, "ann", answering("")) +
				which(named, mcptest.Old, "ann", plainClient()) + which(named, mcptest.Old, "ann", plainClient()) +
				which(named, mcptest.Old, "ann", nil) + which(named, mcptest.New, "ann", answering("")) +
				kittest.Call(asCaller(t, "ann"), tk, "s_which", `{}`) +
				which(named, mcptest.New, "bob", answering("")) + which(local, mcptest.Old, "", nil)
			check.Same(t, got, want)
		})
	}
}

func TestAnInstanceIsToldItsClientsCapabilitiesAndRoots(t *testing.T) {
	t.Parallel()
	tk := loadOne(t, oldServer("roots", "capabilities"))
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	check.Same(t, callMCP(t.Context(), dialMCP(t, url, mcptest.Old, "ann", plainClient()), "s_capabilities", nil), "")
	for i, c := range []struct {
		era      string
		noStream bool
	}{{mcptest.Old, false}, {mcptest.Old, true}, {mcptest.New, false}} {
		name, transport := fmt.Sprint("project", i), &asUser{user: "ann"}
		t.Cleanup(transport.CloseIdleConnections)
		client := mcp.NewClient(&mcp.Implementation{Name: name}, nil)
		client.AddRoots(&mcp.Root{URI: "file:///" + name}) //nolint:staticcheck // still in use
		session := check.Must(client.Connect(t.Context(),
			&mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: &http.Client{Transport: transport}, DisableStandaloneSSE: c.noStream},
			&mcp.ClientSessionOptions{ProtocolVersion: c.era}))(t)
		defer session.Close()
		hasRoots := func(want string) func() bool {
			return func() bool { return callMCP(t.Context(), session, "s_roots", nil) == want }
		}
		check.Same(t, callMCP(t.Context(), session, "s_capabilities", nil), "roots")
		check.Eventually(t, hasRoots("file:///"+name))
		if c.era == mcptest.Old {
			client.AddRoots(&mcp.Root{URI: "file:///x"}) //nolint:staticcheck // likewise
			check.Eventually(t, hasRoots("file:///"+name+" file:///x"))
		}
	}
}

func TestLateQuestionsAndLogsStayWithTheirClient(t *testing.T) {
	t.Parallel()
	url := serveToolkit(t, loadOne(t, oldServer("late", "note", "sleep")), toolmux.ServeOptions{Auth: userIs}).URL()
	logs, ann, bob := make(chan any, 1), answering("ann"), answering("bob")
	ann.LoggingMessageHandler = func(_ context.Context, req *mcp.LoggingMessageRequest) { logs <- req.Params.Data }             //nolint:staticcheck // still in use
	bob.LoggingMessageHandler = func(_ context.Context, req *mcp.LoggingMessageRequest) { t.Error("bob got", req.Params.Data) } //nolint:staticcheck // likewise
	annSession, bobSession := dialMCP(t, url, mcptest.Old, "ann", ann), dialMCP(t, url, mcptest.Old, "bob", bob)
	ctx, cancel := context.WithCancel(t.Context())
	var sleeping sync.WaitGroup
	sleeping.Go(func() { callMCP(ctx, bobSession, "s_sleep", map[string]any{"ms": 60_000}) })
	callMCP(t.Context(), annSession, "s_late", map[string]any{"text": "pay?", "everyMs": 50})
	check.Same(t, check.Receive(t, logs), "pay?")
	check.Eventually(t, func() bool { return callMCP(t.Context(), annSession, "s_note", nil) == "ann:pay?" })
	check.Same(t, callMCP(t.Context(), bobSession, "s_note", nil), "")
	cancel()
	sleeping.Wait()
}

func TestListsOfAnInstanceAreItsOwn(t *testing.T) {
	t.Parallel()
	tk := loadOne(t, oldServer("grow"))
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	check.Same(t, kittest.Call(t.Context(), tk, "s_grow", `{"text":"hosts"}`), "ok")
	check.Eventually(t, func() bool { return len(tk.Tools()) == 2 })
	for _, era := range bothEras {
		var heard atomic.Bool
		own := dialMCP(t, url, era, "ann", &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Store(true) }})
		other := dialMCP(t, url, era, "bob", nil)
		check.Same(t, listMCP(t, own), "[s_grow]")
		check.Eventually(t, func() bool { // the stream of changes opens in the background
			callMCP(t.Context(), own, "s_grow", textArgs{fmt.Sprint("anns", time.Now().UnixNano())})
			return heard.Load() && len(listMCP(t, own)) > 1 // the notice may be a late one of the change above
		})
		grown := slices.Min(listMCP(t, own))
		check.Same(t, "s_"+callMCP(t.Context(), own, grown, nil), grown)
		check.Eventually(t, func() bool { return strings.Contains(fmt.Sprint(featuresOfMCP(t, own)), "test://anns") })
		check.Same(t, listMCP(t, other), "[s_grow]")
		check.Holds(t, callMCP(t.Context(), other, grown, nil), "unknown tool")
		if features := fmt.Sprint(featuresOfMCP(t, other)); strings.Contains(features, "anns") || strings.Contains(features, "hosts") {
			t.Errorf("bob sees %s", features)
		}
	}
	check.Same(t, kittest.Names(tk.Tools()), "[s_grow s_hosts]")
	check.Same(t, callersOf(tk), "[ ann ann]") // listing has cost bob no process
}

func TestInstancesAreCapped(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	server := kittest.Stdio(mcptest.Options{Journal: journal, Only: []string{"sleep"}})
	server.MaxInstances = 2
	tk := loadOne(t, server)
	for _, name := range []string{"ann", "bob", "ann", "cy"} {
		check.Same(t, kittest.Call(asCaller(t, name), tk, "s_sleep", `{"text":"ok"}`), "ok")
		if running := mcptest.Running(journal); len(running) > 2 {
			t.Errorf("the processes are %v", running)
		}
	}
	check.Same(t, callersOf(tk), "[ann cy]")
	check.Same(t, tk.MCPStatus()["s"], "connected (2 instances)")
	var busy sync.WaitGroup
	for _, name := range []string{"ann", "cy"} {
		busy.Go(func() {
			check.Holds(t, kittest.Call(asCaller(t, name), tk, "s_sleep", `{"ms":60000,"id":"x"}`), "closed")
		})
	}
	check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "call")) == 2 })
	check.Holds(t, kittest.Call(asCaller(t, "bob"), tk, "s_sleep", `{}`), "did not run", "all of its 2 instances are busy", "maxInstances")
	tk.Revoke("ann")
	check.Same(t, kittest.Call(t.Context(), tk, "s_sleep", `{"text":"again"}`), "again")
	tk.Close()
	busy.Wait()
	check.Same(t, mcptest.Running(journal), "[]")
}

func TestACallerWithManySessionsEndsOnlyItsOwn(t *testing.T) {
	t.Parallel()
	tk := loadOne(t, toolmux.ServerConfig{Server: mcptest.Options{}.Server(), MaxInstances: 4})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	for _, user := range append([]string{"ann"}, slices.Repeat([]string{"bob"}, 10)...) {
		check.Same(t, callMCP(t.Context(), dialMCP(t, url, mcptest.Old, user, nil), "s_echo", textArgs{"hi"}), "hi")
	}
	check.Same(t, callersOf(tk), "[ ann bob bob]")
}

func TestWhenAnInstanceEnds(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123"
	journal := kittest.Journal(t)
	server := kittest.Stdio(mcptest.Options{Journal: journal, Only: []string{"pid", "crash"}})
	config := toolmux.Config{MCPServers: kittest.Servers{"s": server}, Auth: &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{
		"ann": {Token: token + "a", Tools: []string{"*"}}, "bob": {Token: token + "b", Tools: []string{"*"}}, "cy": {Token: token + "c", Tools: []string{"*"}},
	}}}
	tk := kittest.Open(t, toolmux.Options{Config: &config})
	running := func(n int) func() bool { return func() bool { return len(mcptest.Running(journal)) == n } }
	pid := func(name string) string { return kittest.Call(asCaller(t, name), tk, "s_pid", `{}`) }

	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL(), mcptest.Old, "ann", nil)
	callMCP(t.Context(), session, "s_pid", nil)
	check.Eventually(t, running(2))
	session.Close()
	check.Eventually(t, running(1))

	ann, bob, _ := pid("ann"), pid("bob"), pid("cy")
	check.Holds(t, kittest.Call(asCaller(t, "bob"), tk, "s_crash", `{"text":"bob's fault"}`), "bob's fault")
	if pid("bob") == bob || pid("ann") != ann || tk.MCPStatus()["s"].Err != nil {
		t.Error("a crash must restart its own instance alone")
	}

	delete(config.Auth.Callers, "bob")
	config.Auth.Callers["cy"] = toolmux.CallerConfig{Token: token + "c", Tools: []string{"other/*"}}
	reloadTo(t, tk, config)
	check.Same(t, callersOf(tk), "[ ann]")
	check.Eventually(t, running(2))

	server.IdleTimeout = 50 * time.Millisecond
	config.MCPServers["s"] = server
	reloadTo(t, tk, config)
	pid("ann")
	check.Eventually(t, running(0))
	check.Eventually(t, func() bool { return tk.MCPStatus()["s"].State == toolmux.StateIdle })
}

func TestAnInstanceThatCannotStartBesideAnother(t *testing.T) {
	t.Parallel()
	port := filepath.Join(t.TempDir(), "free port")
	check.Same(t, os.WriteFile(port, nil, 0o600), "<nil>")
	tk := loadOne(t, kittest.Stdio(mcptest.Options{Needs: port}))
	check.Same(t, os.Remove(port), "<nil>")
	check.Holds(t, kittest.Call(asCaller(t, "ann"), tk, "s_echo", `{}`), "exit status 3", `"instance": "shared"`)
	check.Same(t, tk.MCPStatus()["s"], "connected")
	check.Same(t, os.WriteFile(port, nil, 0o600), "<nil>")
	check.Same(t, kittest.Call(asCaller(t, "ann"), tk, "s_echo", `{"text":"up"}`), "up")
}

func TestTheLockHoldsForEachInstance(t *testing.T) {
	t.Parallel()
	servers, path := kittest.Servers{"s": oldServer("grow")}, filepath.Join(t.TempDir(), "lock")
	lock, _, _, err := toolmux.RecordLock(t.Context(), servers, nil)
	check.Same(t, errors.Join(err, lock.Write(path)), "<nil>")
	tk, ann := kittest.Load(t, servers, toolmux.LoadOptions{LockFile: path}), asCaller(t, "ann")
	check.Same(t, kittest.Call(ann, tk, "s_grow", `{"text":"new"}`), "ok")
	check.Eventually(t, func() bool { return len(tk.Instances()[0].Status.Withheld) == 1 })
	check.Same(t, kittest.Names(tk.ToolsFor(ann)), "[s_grow]")
	check.Same(t, callersOf(tk), "[ann]")
}

func TestASubscriptionOfAnInstanceSurvivesAReload(t *testing.T) {
	t.Parallel()
	server := oldServer("touch")
	tk, updated := loadOne(t, server), make(chan string, 1000)
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	subscribe := func(user string) *mcp.ClientSession {
		session := dialMCP(t, url, mcptest.Old, user, &mcp.ClientOptions{ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { updated <- user }})
		check.Same(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "test://readme"}), "<nil>")
		return session
	}
	ann, _ := subscribe("ann"), subscribe("bob")
	server.Env = map[string]string{"CHANGED": "1"}
	reloadTo(t, tk, toolmux.Config{MCPServers: kittest.Servers{"s": server}})
	check.Eventually(t, func() bool {
		callMCP(t.Context(), ann, "s_touch", map[string]any{"url": "test://readme"})
		return len(updated) > 2
	})
	for len(updated) > 0 {
		check.Same(t, <-updated, "ann")
	}
}

func TestASubscriptionMovesToTheInstanceWithACallersNewValues(t *testing.T) {
	t.Parallel()
	const token = "0123456789abcdef0123"
	server := oldServer("touch")
	server.Env = serversOf(t, `{"s":{"command":"c","env":{"KEY":"${caller:KEY}"}}}`)["s"].Env
	configWith := func(key, other string) toolmux.Config {
		ann := toolmux.CallerConfig{Token: token, Tools: []string{"*"}, Vars: map[string]string{"KEY": key, "OTHER": other}}
		return toolmux.Config{MCPServers: kittest.Servers{"s": server}, Auth: &toolmux.AuthConfig{Callers: map[string]toolmux.CallerConfig{"ann": ann}}}
	}
	tk := kittest.Open(t, toolmux.Options{Config: new(configWith("first", "a"))})
	var lastUpdated atomic.Value
	opts := plainClient()
	opts.ResourceUpdatedHandler = func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { lastUpdated.Store(r.Params.URI) }
	endpoint := serveToolkit(t, tk, toolmux.ServeOptions{}).URL() + "/mcp"
	web := httpx.WithHeaders(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, check.Must(url.Parse(endpoint))(t), map[string]string{"Authorization": "Bearer " + token})
	session := connectMCP(t, &mcp.StreamableClientTransport{Endpoint: endpoint, HTTPClient: web, MaxRetries: -1}, mcptest.Old, opts)
	subscribeAndReload := func(uri string, config toolmux.Config) {
		check.Same(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}), "<nil>")
		reloadTo(t, tk, config)
		check.Eventually(t, func() bool {
			callMCP(t.Context(), session, "s_touch", map[string]any{"url": uri})
			return lastUpdated.Load() == uri
		})
		check.Same(t, callersOf(tk), "[ann]")
	}
	subscribeAndReload("test://a", configWith("second", "a"))
	subscribeAndReload("test://b", configWith("second", "b"))
	server.CallTimeout = time.Hour
	subscribeAndReload("test://c", configWith("third", "b"))

	dropped := configWith("third", "b")
	dropped.Auth.Callers = map[string]toolmux.CallerConfig{"bob": {Token: token + "b", Tools: []string{"*"}}}
	reloadTo(t, tk, dropped)
	check.Same(t, callersOf(tk), "[]")
}

func TestASubscriptionToASharedServerReachesNoOnesOwnInstance(t *testing.T) {
	t.Parallel()
	server := oldServer("touch")
	server.Instance = "shared"
	tk, updated := loadOne(t, server), make(chan string, 1000)
	subscribe := func(opts toolmux.ServeOptions, user string) {
		session := dialMCP(t, serveToolkit(t, tk, opts).URL(), mcptest.Old, user, &mcp.ClientOptions{
			Capabilities: &mcp.ClientCapabilities{}, ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { updated <- user },
		})
		check.Same(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "test://readme"}), "<nil>")
	}
	subscribe(toolmux.ServeOptions{Auth: userIs}, "ann")
	server.Instance = "caller"
	reloadTo(t, tk, toolmux.Config{MCPServers: kittest.Servers{"s": server}})
	subscribe(toolmux.ServeOptions{}, "unnamed")
	check.Eventually(t, func() bool {
		kittest.Call(t.Context(), tk, "s_touch", `{"url":"test://readme"}`)
		return len(updated) > 4
	})
	for len(updated) > 0 {
		check.Same(t, <-updated, "unnamed")
	}
}

// serversOf reads the servers of a config file's text.
func serversOf(t testing.TB, format string, args ...any) kittest.Servers {
	path := filepath.Join(t.TempDir(), "mcp.json")
	check.Same(t, os.WriteFile(path, fmt.Appendf(nil, `{"mcpServers":`+format+`}`, args...), 0o600), "<nil>")
	return check.Must(toolmux.ReadConfig(path))(t).MCPServers
}

func TestEachCallerHasItsOwnCredentials(t *testing.T) {
	t.Parallel()
	for _, era := range bothEras {
		handler, endSessions := mcptest.Options{Era: era, Only: []string{"inspect"}}.Handler()
		remote := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if key := r.Header.Get("Authorization"); key != "Bearer key of "+r.URL.Query().Get("user") {
				t.Errorf("%s came with %q", r.URL, key)
			}
			handler.ServeHTTP(w, r)
		}))
		t.Cleanup(func() { remote.CloseClientConnections(); endSessions(); remote.Close() })
		tk := loadOne(t, serversOf(t, `{"s":{"url":"%s?user=${caller:USER}","headers":{"Authorization":"Bearer ${caller:KEY}","X-Team":"${header:X-Team}"}}}`, remote.URL)["s"])
		check.Same(t, tk.MCPStatus()["s"], "idle")
		url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: func(r *http.Request) (toolmux.Caller, error) {
			caller, err := userIs(r)
			if caller.Name != "guest" {
				caller.Vars = map[string]string{"USER": caller.Name, "KEY": "key of " + caller.Name}
			}
			return caller, err
		}}).URL()
		inspect := func(headers ...string) string {
			return postMCP(t, url, mcptest.New, "tools/call", "s_inspect", "", "", headers...)
		}
		check.Holds(t, inspect("User: ann&user=bob", "X-Team: red"), "key of ann", "red")
		check.Holds(t, postMCP(t, url, mcptest.New, "tools/list", "", "", "", "User: bob", "X-Team: red"), "s_inspect")
		check.Holds(t, inspect("User: bob", "X-Team: ${caller:KEY}"), "key of bob", "${caller:KEY}")
		check.Holds(t, inspect("User: bob"), `"isError":true`, "no header X-Team")
		check.Holds(t, inspect("User: guest", "X-Team: red"), `"isError":true`, "${caller:KEY}")
		check.Holds(t, postMCP(t, url, mcptest.New, "tools/list", "", "", "", "User: guest", "X-Team: red"), `"tools":[]`)
		check.Holds(t, inspect("User: cy other/*", "X-Team: red"), "unknown tool")
		check.Same(t, callersOf(tk), "[ann&user=bob bob bob]")
		check.Same(t, tk.Tools(), "[]")
	}
}

func TestCallersValuesInAProcess(t *testing.T) {
	t.Parallel()
	server := serversOf(t, `{"s":{"command":"x","args":["${caller:ARG}"],"env":{"FILE":"${callerDir}/${caller:NAME}"}}}`)["s"]
	args := mcptest.Options{}.Args()
	server.Command, server.Args = mcptest.Command(), []string{args[0], server.Args[0]}
	tk := loadOne(t, server)
	file := func(caller, arg, name string) string {
		return kittest.Call(asCaller(t, caller, "ARG", arg, "NAME", name), tk, "s_env", `{"text":"FILE"}`)
	}
	check.Holds(t, file("ann", "--all", "notes"), "must not begin with a dash")
	check.Holds(t, file("ann", args[1], "../bob"), "must be one name")
	ann, other := file("ann", args[1], "notes"), file("../ann", args[1], "notes")
	if ann == other || filepath.Base(ann) != "notes" || filepath.Dir(filepath.Dir(ann)) != filepath.Dir(filepath.Dir(other)) {
		t.Errorf("the files are %s and %s", ann, other)
	}

	for entry, want := range map[string]string{
		`{"command":"${header:X}"}`:                                     "choose the program",
		`{"command":"x","args":["${caller:A}"],"instance":"shared"}`:    "differ by caller",
		`{"command":"x","instance":"each"}`:                             `"each" is not one of`,
		`{"url":"http://x/","headers":{"A":"${header:authorization}"}}`: "never passed on",
	} {
		check.Holds(t, serversOf(t, `{"s":%s}`, entry)["s"].Check(), want)
	}
}

type tenantKey struct{}

// tenantHeader is a transport that takes a header from the request's context.
type tenantHeader struct{ http.Transport }

func (h *tenantHeader) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("X-Tenant", fmt.Sprint(toolmux.CallerFrom(r.Context()).Name, "/", r.Context().Value(tenantKey{})))
	return h.Transport.RoundTrip(r)
}

func TestForCallerAndHTTPClient(t *testing.T) {
	t.Parallel()
	var starts atomic.Int32
	transport, url := &tenantHeader{}, mcptest.Options{Era: mcptest.Old}.Serve(t)
	t.Cleanup(transport.CloseIdleConnections)
	server := toolmux.ServerConfig{HTTPClient: &http.Client{Transport: transport}}
	server.ForCaller = func(_ context.Context, caller toolmux.Caller, c toolmux.ServerConfig) (toolmux.ServerConfig, error) {
		if caller.Name == "guest" {
			return c, errors.New("guests have no account")
		}
		starts.Add(1)
		c.URL, c.Headers = url, map[string]string{"X-Key": "key-" + caller.Name}
		return c, nil
	}
	tk := loadOne(t, server)
	var calls sync.WaitGroup
	for i := range 10 {
		calls.Go(func() {
			name := []string{"ann", "bob"}[i%2]
			ctx := context.WithValue(asCaller(t, name), tenantKey{}, i)
			check.Holds(t, kittest.Call(ctx, tk, "s_inspect", `{}`), "key-"+name, fmt.Sprintf(`"%s/%d"`, name, i))
		})
	}
	calls.Wait()
	check.Holds(t, kittest.Call(asCaller(t, "guest"), tk, "s_inspect", `{}`), "guests have no account")
	reloadTo(t, tk, toolmux.Config{MCPServers: kittest.Servers{"s": server}})
	check.Holds(t, kittest.Names(tk.ToolsFor(asCaller(t, "ann"))), "s_inspect")
	check.Same(t, starts.Load(), "2")
}

func TestAnInProcessServerKnowsItsCaller(t *testing.T) {
	t.Parallel()
	server := mcp.NewServer(&mcp.Implementation{Name: "s"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "who"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: toolmux.CallerFrom(ctx).Name}}}, nil, nil
	})
	tk := loadOne(t, toolmux.ServerConfig{Server: server})
	check.Same(t, kittest.Call(asCaller(t, "ann"), tk, "s_who", `{}`), "ann")
	check.Same(t, kittest.Call(t.Context(), tk, "s_who", `{}`), "")
	tk.Close()
	check.Eventually(t, func() bool { return len(slices.Collect(server.Sessions())) == 0 })
}

func TestAFilterTakesExposedNames(t *testing.T) {
	t.Parallel()
	for want, filter := range map[string]map[string]bool{
		"[s_echo s_pid] connected": {"s_env": false},
		"[s_echo s_env] connected": {"s_e*": true},
		"[s_echo] connected":       {"s_echo": true, "pid": true, "s_pid": false},
		`[s_echo s_env s_pid] connected (in the tool filter, no tool matches ["ecoh"])`: {"ecoh": false},
	} {
		tk := loadOne(t, toolmux.ServerConfig{Server: mcptest.Options{Only: []string{"echo", "env", "pid"}}.Server(), Tools: filter})
		check.Same(t, fmt.Sprint(kittest.Names(tk.Tools()), tk.MCPStatus()["s"]), want)
	}
}

func ExampleServerConfig_forCaller() {
	notes := mcp.NewServer(&mcp.Implementation{Name: "notes"}, nil)
	mcp.AddTool(notes, &mcp.Tool{Name: "owner"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: toolmux.CallerFrom(ctx).Name}}}, nil, nil
	})
	server := toolmux.ServerConfig{ForCaller: func(_ context.Context, caller toolmux.Caller, c toolmux.ServerConfig) (toolmux.ServerConfig, error) {
		if !slices.Contains(caller.Groups, "staff") {
			return c, errors.New("only staff have notes")
		}
		c.Server = notes // or a URL, with this caller's key in Headers
		return c, nil
	}}
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"notes": server}}})
	defer tk.Close()

	for _, caller := range []toolmux.Caller{{Name: "user1", Groups: []string{"staff"}}, {Name: "user2"}} {
		caller.Tools = []string{"*"}
		result, _ := tk.Execute(toolmux.WithCaller(ctx, caller), "notes_owner", nil)
		fmt.Println(result.Text())
	}
	fmt.Println(len(tk.Instances()))
	tk.Revoke("user1")
	fmt.Println(len(tk.Instances()))
	// Output:
	// user1
	// server "notes": only staff have notes
	// 1
	// 0
}

func TestOnlyARouteToAServerSaysWhyItCannotStart(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, serversOf(t, `{"s": {"url": "http://127.0.0.1:1/mcp", "headers": {"X-Key": "${caller:KEY}"}}}`), toolmux.LoadOptions{})
	call := func(config *toolmux.MCPServeConfig, path, tool string) string {
		url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: config}).URL()
		reply, _ := sendHTTP(t, http.MethodPost, url+path, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+tool+`"}}`),
			"Content-Type: application/json", "Accept: application/json, text/event-stream")
		return reply
	}
	config := &toolmux.MCPServeConfig{Stateless: true, Endpoints: map[string]toolmux.EndpointConfig{"other": {Tools: []string{"other/*"}}}}
	check.Holds(t, call(config, "/mcp", "s_echo"), "KEY")
	check.Holds(t, call(config, "/mcp/s", "echo"), "KEY")
	check.Holds(t, call(config, "/mcp/other", "s_echo"), "unknown tool")
	check.Holds(t, call(&toolmux.MCPServeConfig{Stateless: true, Tools: []string{}}, "/mcp", "s_echo"), "unknown tool")
}

func TestANamedCallerHasACacheOfItsOwn(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a variable for the cache")
	}
	shared := t.TempDir()
	t.Setenv("XDG_CACHE_HOME", shared)
	read := func(ctx context.Context, tk *toolmux.Toolkit, name string) string {
		return kittest.Call(ctx, tk, "s_env", `{"text":"`+name+`"}`)
	}
	tk := loadOne(t, oldServer("env"))
	check.Same(t, read(t.Context(), tk, "XDG_CACHE_HOME"), shared)
	check.Holds(t, read(asCaller(t, "ann"), tk, "XDG_CACHE_HOME"), filepath.Join(shared, "toolmux", "callers", "ann-"))
	check.Holds(t, read(asCaller(t, "bob"), tk, "XDG_CACHE_HOME"), filepath.Join(shared, "toolmux", "callers", "bob-"))
	check.Same(t, read(asCaller(t, "bob"), tk, "UV_CACHE_DIR"), filepath.Join(shared, "uv"))
	check.Same(t, read(asCaller(t, "bob"), tk, "GOCACHE"), filepath.Join(shared, "go-build"))

	chosen := oldServer("env")
	chosen.Env = map[string]string{"XDG_CACHE_HOME": "/chosen"}
	check.Same(t, read(asCaller(t, "ann"), loadOne(t, chosen), "XDG_CACHE_HOME"), "/chosen")
}
