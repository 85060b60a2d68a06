package faults

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A crowded is a toolkit that is served as MCP and A2A, to callers whose tokens are their names.
// Its tool "hold" ignores its context, and returns once the gate is open.
type crowded struct {
	t        *testing.T
	url      string
	web      *http.Client
	held     atomic.Int64
	lastID   atomic.Int64
	openGate func()
}

func newCrowded(t *testing.T, config toolmux.Config, tools ...toolmux.Tool) *crowded {
	gate := make(chan struct{})
	c := &crowded{t: t, web: &http.Client{Transport: &http.Transport{}}, openGate: sync.OnceFunc(func() { close(gate) })}
	type repeated struct {
		Text  string `json:"text"`
		Count int    `json:"count,omitempty"`
	}
	tk := kittest.Open(t, toolmux.Options{Config: &config, Tools: append(tools,
		toolmux.NativeTool("echo", "", func(_ context.Context, in repeated) (string, error) {
			return strings.Repeat(in.Text, max(in.Count, 1)), nil
		}),
		toolmux.NativeTool("hold", "", func(context.Context, a2atest.Text) (string, error) {
			c.held.Add(1)
			<-gate
			return "released", nil
		}))})
	agent := cmp.Or(config.A2A, &toolmux.A2AConfig{})
	agent.Client = &toolmux.Client{Model: a2atest.Model}
	opts := toolmux.ServeOptions{MCP: cmp.Or(config.MCPServer, &toolmux.MCPServeConfig{}), A2A: agent, Auth: a2atest.Auth}
	c.url = check.Must(tk.Serve(context.Background(), "127.0.0.1:0", opts))(t).URL()
	t.Cleanup(c.web.CloseIdleConnections)
	t.Cleanup(c.openGate)
	return c
}

// A route is a way to call a tool.
type route struct {
	name                    string
	session, sdk, a2a, task bool
	chunked                 bool
	asks                    bool // its session declares elicitation, and so has instances of its own
}

var (
	lane      = route{name: "lane"}
	inSession = route{name: "session", session: true}
	routes    = []route{
		lane, inSession, {name: "chunked", chunked: true}, {name: "SDK", sdk: true},
		{name: "SDK in a session", sdk: true, session: true}, {name: "A2A", a2a: true},
	}
)

func (c *crowded) request(ctx context.Context, caller, session, method, params string) *http.Request {
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, c.lastID.Add(1), method, params)
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.url+"/mcp", strings.NewReader(body))
	r.Header = http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		"Authorization": {"Bearer " + caller}, "Mcp-Session-Id": {session},
	}
	return r
}

func (c *crowded) openSession(caller, capabilities string) string {
	params := `{"protocolVersion":"2025-11-25","capabilities":` + capabilities + `,"clientInfo":{"name":"c","version":"1"}}`
	resp, err := c.web.Do(c.request(c.t.Context(), caller, "", "initialize", params))
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	_, _ = io.Copy(io.Discard, resp.Body)
	return resp.Header.Get("Mcp-Session-Id")
}

// call returns the request that calls a tool with count times the text.
func (c *crowded) call(ctx context.Context, by route, caller, tool, text string, count int) (r *http.Request) {
	params := fmt.Sprintf(`"name":%q,"arguments":{"text":%q,"count":%d}`, tool, text, count)
	if tool == "hold" {
		params = fmt.Sprintf(`"name":"hold","arguments":{"text":%q}`, text)
	}
	if by.task && !by.a2a {
		params += `,"task":{}`
	}
	switch {
	case by.a2a:
		const send = `{"message":{"messageId":"m","role":"ROLE_USER","parts":[{"text":"%s %s"}]},"configuration":{"returnImmediately":%t}}`
		r = c.request(ctx, caller, "", "SendMessage", fmt.Sprintf(send, tool, text, by.task))
		r.URL.Path, r.Header["A2a-Version"] = "/", []string{"1.0"}
	case by.asks:
		r = c.request(ctx, caller, c.openSession(caller, `{"elicitation":{}}`), "tools/call", "{"+params+"}")
	case by.session:
		r = c.request(ctx, caller, c.openSession(caller, "{}"), "tools/call", "{"+params+`,"_meta":{"progressToken":1}}`)
	default:
		const meta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"` + mcptest.New + `","io.modelcontextprotocol/clientCapabilities":{}}`
		r = c.request(ctx, caller, "", "tools/call", "{"+params+","+meta+"}")
		r.Header["Mcp-Protocol-Version"], r.Header["Mcp-Method"], r.Header["Mcp-Name"] = []string{mcptest.New}, []string{"tools/call"}, []string{tool}
	}
	if by.sdk { // the lane takes only the usual spellings
		r.Header.Set("Content-Type", "application/json; charset=Utf-8")
	}
	if by.chunked {
		r.ContentLength = -1
	}
	return r
}

// send returns the status, the Retry-After and the start of the response.
func (c *crowded) send(r *http.Request) string {
	resp, err := c.web.Do(r)
	if err != nil {
		return err.Error()
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	return fmt.Sprintf("%d after %q: %.600s", resp.StatusCode, resp.Header.Get("Retry-After"), body)
}

// sendWholeThenRead returns the status, as a client that does one thing at a time.
func (c *crowded) sendWholeThenRead(r *http.Request) string {
	conn := check.Must(net.Dial("tcp", r.URL.Host))(c.t)
	defer conn.Close()
	check.Same(c.t, r.Write(conn), "<nil>")
	return check.Must(bufio.NewReader(conn).ReadString('\n'))(c.t)
}

// leaveUnread returns once the response has begun.
func (c *crowded) leaveUnread(r *http.Request) (hangUp func()) {
	resp := check.Must(c.web.Do(r))(c.t) //nolint:bodyclose // hangUp does
	check.Equal(c.t, resp.StatusCode, http.StatusOK)
	hangUp = func() { resp.Body.Close() }
	c.t.Cleanup(hangUp)
	return hangUp
}

// abandon starts a call of "hold", and hangs up once that runs.
func (c *crowded) abandon(by route, caller, text string) {
	ctx, cancel := context.WithCancel(c.t.Context())
	defer cancel()
	before := c.held.Load()
	go c.send(c.call(ctx, by, caller, "hold", text, 1))
	check.Eventually(c.t, func() bool { return c.held.Load() > before })
}

// sideBySide runs subtests that mostly wait for a refusal, all at once.
func sideBySide[T any](t *testing.T, cases []T, name func(T) string, test func(*testing.T, T)) {
	var running sync.WaitGroup
	for _, c := range cases {
		running.Go(func() { t.Run(name(c), func(t *testing.T) { test(t, c) }) })
	}
	running.Wait()
}

func TestLargeRequestsInFlightAreBounded(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("large", 20_000)
	holders := append([]route{{name: "MCP task", session: true, task: true}, {name: "A2A task", a2a: true, task: true}}, routes...)
	sideBySide(t, holders, func(by route) string { return by.name }, func(t *testing.T, holder route) {
		c := newCrowded(t, toolmux.Config{Limits: &toolmux.LimitsConfig{Bytes: 90_000}})
		c.abandon(holder, "ann", large)
		for _, by := range routes {
			check.Holds(t, c.send(c.call(t.Context(), by, "ann", "echo", large, 1)), `429 after "1"`, "limits.bytes", "nothing ran")
			check.Holds(t, c.send(c.call(t.Context(), by, "ann", "echo", "small", 1)), "200 after", "small")
			check.Holds(t, c.send(c.call(t.Context(), by, "bob", "echo", large, 1)), "200 after", "largelarge")
		}
		if holder == lane {
			check.Holds(t, c.sendWholeThenRead(c.call(t.Context(), lane, "ann", "echo", strings.Repeat("x", beyondSockets), 1)), "429")
		}
		c.openGate()
		check.Eventually(t, func() bool {
			return strings.Contains(c.send(c.call(t.Context(), lane, "ann", "echo", large, 1)), "largelarge")
		})
	})
}

func TestCallsInFlightAreBounded(t *testing.T) {
	t.Parallel()
	c := newCrowded(t, toolmux.Config{Limits: &toolmux.LimitsConfig{Calls: int64(len(routes))}})
	var calls sync.WaitGroup
	for _, by := range routes {
		calls.Go(func() { check.Holds(t, c.send(c.call(t.Context(), by, "ann", "hold", "", 1)), "released") })
	}
	check.Eventually(t, func() bool { return c.held.Load() == int64(len(routes)) })
	for _, by := range routes {
		check.Holds(t, c.send(c.call(t.Context(), by, "ann", "echo", "hello", 1)), `429 after "1"`, "limits.calls")
		check.Holds(t, c.send(c.call(t.Context(), by, "bob", "echo", "hello", 1)), "200 after", "hello")
	}
	cancellation := c.request(t.Context(), "ann", c.openSession("ann", "{}"), "", "{}")
	cancellation.Body, cancellation.ContentLength = io.NopCloser(strings.NewReader(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)), -1
	check.Holds(t, c.send(cancellation), "202 after")
	c.openGate()
	calls.Wait()
	check.Holds(t, c.send(c.call(t.Context(), lane, "ann", "echo", "hello", 1)), "200 after", "hello")
}

func TestOrdinaryWorkIsNotRefused(t *testing.T) {
	t.Parallel()
	c := newCrowded(t, toolmux.Config{})
	var calls sync.WaitGroup
	for range 400 {
		calls.Go(func() { check.Holds(t, c.send(c.call(t.Context(), lane, "ann", "hold", "", 1)), "released") })
	}
	check.Eventually(t, func() bool { return c.held.Load() == 400 })
	check.Holds(t, c.send(c.call(t.Context(), lane, "bob", "echo", "hello", 1)), "hello")
	check.Holds(t, c.send(c.call(t.Context(), lane, "ann", "echo", "sixteen letters.", 60<<16)), "sixteen letters.")
	c.openGate()
	calls.Wait()
}

// beyondSockets is a size of reply that a connection's buffers do not take.
const beyondSockets = 12 << 20

func TestUnreadResultsAreBounded(t *testing.T) {
	t.Parallel()
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, strings.Repeat("word", beyondSockets/4))
	}))
	t.Cleanup(api.Close)
	config := toolmux.Config{
		Limits: &toolmux.LimitsConfig{Bytes: 1 << 20},
		HTTP:   map[string]toolmux.HTTPConfig{"api": {URL: api.URL}},
		MCPServers: kittest.Servers{
			"stdio":  kittest.Stdio(mcptest.Options{}),
			"json":   {URL: mcptest.Options{JSON: true}.Serve(t)},
			"events": {URL: mcptest.Options{}.Serve(t)},
		},
	}
	sideBySide(t, []route{lane, {name: "SDK", sdk: true}}, func(by route) string { return by.name }, func(t *testing.T, holder route) {
		c := newCrowded(t, config)
		hangUp := c.leaveUnread(c.call(t.Context(), holder, "ann", "echo", "word", beyondSockets/4))
		check.Holds(t, c.send(c.call(t.Context(), holder, "ann", "echo", "word", 50_000)), "its result was dropped", "limits.bytes")
		if holder == lane { // these wait for room before they read
			check.Holds(t, c.send(c.call(t.Context(), lane, "ann", "api", "", 1)), "reading the body failed", "limits.bytes")
			for server := range config.MCPServers {
				check.Holds(t, c.send(c.call(t.Context(), lane, "ann", server+"_echo", "word", 200_000)), `server \"`+server, "its result was dropped")
				check.Holds(t, c.send(c.call(t.Context(), lane, "ann", server+"_echo", "small", 1)), "small")
			}
		}
		check.Holds(t, c.send(c.call(t.Context(), lane, "bob", "echo", "word", 50_000)), "wordword")
		hangUp()
		check.Eventually(t, func() bool {
			return strings.Contains(c.send(c.call(t.Context(), lane, "ann", "json_echo", "word", 50_000)), "wordword")
		})
	})
}

func TestResultsThatAreReadWaitForEachOther(t *testing.T) {
	t.Parallel()
	servers := kittest.Servers{"stdio": kittest.Stdio(mcptest.Options{}), "json": {URL: mcptest.Options{JSON: true}.Serve(t)}, "events": {URL: mcptest.Options{}.Serve(t)}}
	c := newCrowded(t, toolmux.Config{Limits: &toolmux.LimitsConfig{Bytes: 1 << 20}, MCPServers: servers})
	var calls sync.WaitGroup
	for server := range servers {
		for range 10 {
			calls.Go(func() {
				check.Holds(t, c.send(c.call(t.Context(), lane, "ann", server+"_echo", "word", 100_000)), "wordword")
			})
		}
	}
	calls.Wait()
}

func TestACallersSessionsAndStreamsCostOnlyItself(t *testing.T) {
	t.Parallel()
	c := newCrowded(t, toolmux.Config{Limits: &toolmux.LimitsConfig{Calls: 2}, MCPServer: &toolmux.MCPServeConfig{MaxIdleSessions: 10}})
	ping := func(caller, session string) string {
		return c.send(c.request(t.Context(), caller, session, "ping", "{}"))
	}
	bobs, annsFirst := c.openSession("bob", "{}"), c.openSession("ann", "{}")
	for range 20 {
		c.openSession("ann", "{}")
	}
	check.Holds(t, ping("bob", bobs), "200 after")
	check.Holds(t, ping("ann", annsFirst), "404 after")

	listen := func(caller string) *http.Request {
		r := c.request(t.Context(), caller, c.openSession(caller, "{}"), "", "{}")
		r.Method, r.Body, r.ContentLength = http.MethodGet, nil, 0
		return r
	}
	c.leaveUnread(listen("ann"))
	c.leaveUnread(listen("ann"))
	check.Holds(t, c.send(listen("ann")), `429 after "1"`, "open streams")
	c.leaveUnread(listen("bob"))

	huge := `{"experimental":{"x":{"y":"` + strings.Repeat("x", 256<<10) + `"}}}`
	check.Holds(t, c.send(c.request(t.Context(), "ann", "", "initialize", `{"capabilities":`+huge+`}`)), "413 after", "256 KiB")
}

func TestACallerLeavesInstancesAndTasksToTheOthers(t *testing.T) {
	t.Parallel()
	journal := kittest.Journal(t)
	server := kittest.Stdio(mcptest.Options{Journal: journal})
	server.MaxInstances = 4
	c := newCrowded(t, toolmux.Config{MCPServers: kittest.Servers{"s": server}, A2A: &toolmux.A2AConfig{MaxRunning: 4}})
	task := route{a2a: true, task: true}
	for i := range 3 {
		c.abandon(task, "ann", "")
		go c.send(c.request(t.Context(), "ann", c.openSession("ann", `{"elicitation":{}}`), "tools/call", `{"name":"s_sleep","arguments":{"id":"x","ms":600000}}`))
		check.Eventually(t, func() bool { return len(mcptest.Journal(journal, "call")) > i })
	}
	check.Holds(t, c.send(c.call(t.Context(), task, "ann", "hold", "", 1)), "its limit of 3 running tasks")
	check.Holds(t, c.send(c.call(t.Context(), route{asks: true}, "ann", "s_echo", "hello", 1)), "the 3 instances that one caller may have")
	c.abandon(task, "bob", "")
	check.Holds(t, c.send(c.call(t.Context(), route{asks: true}, "bob", "s_echo", "hello", 1)), "hello")
}

// It measures the heap, so it runs alone.
func TestListsOfManyCallersAreBounded(t *testing.T) {
	const tools, callers, most = 100, 40, 48 << 20
	description := strings.Repeat("x", 30_000) // a list has 3 MB
	var many []toolmux.Tool
	for i := range tools {
		many = append(many, toolmux.NativeTool(fmt.Sprint("tool", i), description, func(context.Context, struct{}) (string, error) { return "", nil }))
	}
	c := newCrowded(t, toolmux.Config{}, many...)
	before := liveMemory()
	for i := range callers {
		caller := fmt.Sprintf("caller%d:tool*,own%[1]d", i)
		check.Holds(t, c.send(c.request(t.Context(), caller, c.openSession(caller, "{}"), "tools/list", "{}")), `"name":"tool0"`)
	}
	if added := liveMemory() - before; added > most {
		t.Errorf("the lists keep %.0f MB", added/1e6)
	}
}

// liveMemory returns the bytes of heap and stack that are in use after a collection.
func liveMemory() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapInuse + stats.StackInuse)
}

// The runtime may keep a stopped timer that is among running ones, and all that its function can
// reach. So the tool starts timers that outlast its call. This test measures the heap, so it runs alone.
func TestFinishedCallsLeaveNoRequestInMemory(t *testing.T) {
	const calls, size = 24, 400_000
	tool := toolmux.NativeTool("timers", "", func(context.Context, map[string]any) (string, error) {
		for range 20 {
			timer := time.AfterFunc(20*time.Second, func() {})
			t.Cleanup(func() { timer.Stop() })
		}
		return "started", nil
	})
	c, text := newCrowded(t, toolmux.Config{}, tool), strings.Repeat("x", size)
	for _, by := range []route{lane, inSession, {name: "SDK in a session", sdk: true, session: true}} {
		before := liveMemory()
		for range calls {
			check.Holds(t, c.send(c.call(t.Context(), by, "ann", "timers", text, 1)), "started")
		}
		if kept := liveMemory() - before; kept > calls*size/2 {
			t.Errorf("%s: %.1f MB are kept", by.name, kept/1e6)
		}
	}
}

func TestASessionKeepsNoLargeNotification(t *testing.T) {
	t.Parallel()
	c := newCrowded(t, toolmux.Config{})
	params := fmt.Sprintf(`{"progressToken":1,"progress":1,"message":%q}`, strings.Repeat("x", 256<<10))
	check.Holds(t, c.send(c.request(t.Context(), "ann", c.openSession("ann", "{}"), "notifications/progress", params)), "413", "256 KiB")
}
