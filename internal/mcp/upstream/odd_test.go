package upstream

import (
	"bytes"
	"cmp"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A handmade server speaks streamable HTTP with no SDK, as many real ones do. It has the tool "a".
type handmade struct {
	version      string // default: the latest old one
	capabilities string
	// odd answers a request in its own way, and reports whether it has.
	odd func(r *received) bool

	mu     sync.Mutex
	counts map[string]int
}

// A received is a request, with the number of those of its method so far. Without a body, its method is HTTP's.
type received struct {
	http.ResponseWriter
	http   *http.Request
	method string
	id     string
	params rawjson.Object
	n      int
}

func (r *received) send(status int, format string, args ...any) bool {
	if r.Header().Get("Content-Type") == "" {
		r.Header().Set("Content-Type", "application/json")
	}
	r.WriteHeader(status)
	fmt.Fprintf(r, format, args...)
	return true
}

func (r *received) result(result string) bool {
	return r.send(http.StatusOK, `{"jsonrpc":"2.0","id":%s,"result":%s}`, r.id, result)
}

func (r *received) fail(status, code int, message string) bool {
	return r.send(status, `{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":%q}}`, r.id, code, message)
}

func (r *received) stream(format string, args ...any) bool {
	r.Header().Set("Content-Type", "text/event-stream")
	r.send(http.StatusOK, format, args...)
	r.ResponseWriter.(http.Flusher).Flush()
	return true
}

func (h *handmade) count(method string) int {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.counts[method]
}

func (h *handmade) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	body, _ := io.ReadAll(req.Body)
	m, _ := rawjson.ParseObject(body)
	r := &received{ResponseWriter: w, http: req, method: cmp.Or(m.Text("method"), req.Method), id: string(m.Get("id")), params: m.Object("params")}
	h.mu.Lock()
	h.counts[r.method]++
	r.n = h.counts[r.method]
	h.mu.Unlock()
	capabilities := cmp.Or(h.capabilities, `{"tools":{}}`)
	switch {
	case h.odd != nil && h.odd(r):
	case req.Method == http.MethodGet:
		w.WriteHeader(http.StatusMethodNotAllowed)
	case r.id == "":
		w.WriteHeader(http.StatusAccepted)
	case r.method == "server/discover" && h.version == wire.NewVersion:
		r.result(fmt.Sprintf(`{"supportedVersions":[%q],"capabilities":%s}`, h.version, capabilities))
	case r.method == "initialize":
		w.Header().Set("Mcp-Session-Id", fmt.Sprint(r.n))
		r.result(fmt.Sprintf(`{"protocolVersion":%q,"capabilities":%s}`, cmp.Or(h.version, wire.OldVersion), capabilities))
	case r.method == "tools/list":
		r.result(`{"tools":[{"name":"a"}]}`)
	case r.method == "tools/call" || strings.HasSuffix(r.method, "subscribe"):
		r.result(`{"ran":true}`)
	default:
		r.fail(http.StatusOK, -32601, "Method not found")
	}
}

func (h *handmade) serve(t *testing.T) Config {
	h.counts = map[string]int{}
	web := httptest.NewServer(h)
	t.Cleanup(web.Close)
	return at(web.URL)
}

func callA(t *testing.T, s *Server) string { return text(s.Do(t.Context(), toolCall("a", `{}`))) }

func toolNames(s *Server) (names []string) {
	for _, tool := range s.Listing().Tools {
		names = append(names, tool.Text("name"))
	}
	return names
}

// attempt returns a server once it has tried to connect.
func attempt(t *testing.T, cfg Config) *Server {
	var release func()
	cfg.Client, release = NewClient(cfg.URL)
	t.Cleanup(release)
	s := New(withDefaults(t, cfg))
	s.Start()
	t.Cleanup(func() { s.Close(Quickly) })
	<-s.Loaded()
	return s
}

func TestAServerThatGivesItsErrorsAnHTTPStatus(t *testing.T) {
	t.Parallel()
	for wanted, answer := range map[string]func(*received) bool{
		"no such row":      func(r *received) bool { return r.fail(404, -32004, "no such row") },
		"browser session":  func(r *received) bool { return r.fail(404, -32001, "browser session not found") },
		"shopping session": func(r *received) bool { return r.fail(400, -32000, "no shopping session") },
		"ran all the same": func(r *received) bool {
			return r.send(404, `{"jsonrpc":"2.0","id":%s,"result":{"a":"ran all the same"}}`, r.id)
		},
		"HTTP 404":       func(r *received) bool { return r.fail(404, -32004, strings.Repeat("long ", maxErrorBody)) },
		"without its id": func(r *received) bool { r.id = "null"; return r.fail(404, -32602, "without its id") },
		"in a stream": func(r *received) bool {
			r.Header().Set("Content-Type", "text/event-stream")
			return r.send(404, "data: {\"jsonrpc\":\"2.0\",\"id\":%s,\"error\":{\"code\":1,\"message\":\"in a stream\"}}\n\n", r.id)
		},
	} {
		h := &handmade{capabilities: `{"tools":{},"prompts":{},"resources":{}}`, odd: func(r *received) bool {
			return r.method == "tools/call" && answer(r) || r.method == "prompts/list" && r.fail(404, -32601, "Method not found") ||
				r.method == "resources/list" && r.send(404, "Not Found")
		}}
		want(t, callA(t, start(t, h.serve(t))), wanted)
		check.Same(t, []any{wanted, h.count("tools/call"), h.count("initialize")}, "["+wanted+" 1 1]")
	}
}

func TestAServerThatForgetsItsSessionInItsOwnWords(t *testing.T) {
	t.Parallel()
	for status, first := range map[int]string{200: "not initialized", 500: "not initialized", 400: "ran", 404: "ran"} {
		var forgot atomic.Bool
		h := &handmade{odd: func(r *received) bool {
			return forgot.Load() && r.id != "" && r.http.Header.Get("Mcp-Session-Id") == "1" && r.fail(status, -32000, "Server not initialized")
		}}
		s := start(t, h.serve(t))
		forgot.Store(true)
		want(t, callA(t, s), first)
		check.Eventually(t, func() bool { return h.count("initialize") == 2 })
		want(t, callA(t, s), "ran")
	}
}

func TestAServerThatNeverAnnouncesChanges(t *testing.T) {
	t.Parallel()
	look := func(s *Server, missed bool) string {
		if wait := s.Refresh("tools/list", missed); wait != nil {
			wait(t.Context())
		}
		return fmt.Sprint(toolNames(s))
	}
	changing := func(capabilities, more string) (*Server, *handmade, *atomic.Value) {
		var name atomic.Value
		name.Store("a")
		h := &handmade{capabilities: capabilities, odd: func(r *received) bool {
			return r.method == "tools/list" && r.result(fmt.Sprintf(`{"tools":[{"name":%q}]%s}`, name.Load(), more)) ||
				r.method == "tools/call" && r.result(`{"isError":true,"content":[{"type":"text","text":"Unknown tool: b"}]}`)
		}}
		return start(t, h.serve(t)), h, &name
	}
	// The second promises to announce them, but is stateless and has no stream to do it on.
	for _, capabilities := range []string{`{"tools":{}}`, `{"tools":{"listChanged":true}}`} {
		s, _, name := changing(capabilities, "")
		name.Store("b")
		check.Eventually(t, func() bool { return look(s, false) == "[b]" })
	}
	s, h, name := changing("", `,"ttlMs":3600000`)
	name.Store("b")
	s.conn.Load().mu.Lock()
	s.conn.Load().lists[toolList].readAt -= 2 * minFresh
	s.conn.Load().lists[toolList].began -= 2 * minFresh
	s.conn.Load().mu.Unlock()
	check.Same(t, []any{look(s, false), h.count("tools/list")}, "[[a] 1]")
	look(s, true)
	check.Eventually(t, func() bool { return look(s, false) == "[b]" })
	name.Store("c")
	_, _ = s.Do(t.Context(), toolCall("b", `{}`))
	check.Eventually(t, func() bool { return look(s, false) == "[c]" })

	if start(t, overStdio(mcptest.Options{Era: mcptest.Old})).Refresh("tools/list", true) != nil {
		t.Error("a server that announces its changes was asked again")
	}
}

func TestAServerThatRespellsIDs(t *testing.T) {
	t.Parallel()
	for _, format := range []string{`%s.0`, `"%s"`, `%s0e-1`} {
		h := &handmade{odd: func(r *received) bool {
			if r.id != "" {
				r.id = fmt.Sprintf(format, r.id)
			}
			return false
		}}
		want(t, callA(t, start(t, h.serve(t))), "ran")
	}
}

func TestAServerWithOddCursors(t *testing.T) {
	t.Parallel()
	const a, b = `{"tools":[{"name":"a"}]`, `{"tools":[{"name":"b"}]`
	for name, test := range map[string]struct {
		version, tools string
		pages          map[string]string // by cursor; any other is an error
	}{
		"repeats":           {wire.OldVersion, "[a b]", map[string]string{``: a + `,"nextCursor":"x"}`, `"x"`: b + `,"nextCursor":"x"}`}},
		"circles":           {wire.OldVersion, "[a b]", map[string]string{``: a + `,"nextCursor":"x"}`, `"x"`: b + `,"nextCursor":"y"}`, `"y"`: a + `,"nextCursor":"x"}`}},
		"empty, old":        {wire.OldVersion, "[a]", map[string]string{``: a + `,"nextCursor":""}`, `""`: b + `}`}},
		"empty, new":        {wire.NewVersion, "[a b]", map[string]string{``: a + `,"nextCursor":""}`, `""`: b + `}`}},
		"empty for the end": {wire.NewVersion, "[a]", map[string]string{``: a + `,"nextCursor":""}`, `""`: a + `,"nextCursor":""}`}},
		"empty and refused": {wire.NewVersion, "[a]", map[string]string{``: a + `,"nextCursor":""}`}},
	} {
		h := &handmade{version: test.version, odd: func(r *received) bool {
			page, ok := test.pages[string(r.params.Get("cursor"))]
			return r.method == "tools/list" && (ok && r.result(page) || r.fail(200, -32602, "bad cursor"))
		}}
		check.Same(t, fmt.Sprint(name, toolNames(start(t, h.serve(t)))), name+test.tools)
	}
}

func TestAServerBehindAFussyProxy(t *testing.T) {
	t.Parallel()
	for name, compress := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":        func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"deflate":     func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
		"deflate raw": func(w io.Writer) io.WriteCloser { z, _ := flate.NewWriter(w, 1); return z },
	} {
		cfg := (&handmade{odd: func(r *received) bool {
			if !strings.HasPrefix(r.http.UserAgent(), "toolmux/") {
				return r.send(403, "no robots")
			}
			if r.method != "tools/call" {
				return false
			}
			r.Header().Set("Content-Encoding", strings.Fields(name)[0])
			z := compress(r)
			fmt.Fprintf(z, "\ufeff"+`{"jsonrpc":"2.0","id":%s,"result":{"a":"unpacked"}}`, r.id)
			return z.Close() == nil
		}}).serve(t)
		cfg.Header = http.Header{"Accept-Encoding": {"identity"}}
		want(t, callA(t, start(t, cfg)), "unpacked")
	}
}

func TestAServerThatRefusesTheHandshakeWithAReason(t *testing.T) {
	t.Parallel()
	h := &handmade{odd: func(r *received) bool { return r.method != "GET" && r.send(400, "the header X-Tenant is missing") }}
	_, err := attempt(t, h.serve(t)).Status()
	want(t, err, "HTTP 400", "X-Tenant is missing", "HTTP 405")
}

func TestAServerThatTakesNoUnknownField(t *testing.T) {
	t.Parallel()
	const client = `{"elicitation":{"form":{},"url":{}},"sampling":{"tools":{}},"extensions":{"x":{}}}`
	for version, wanted := range map[string]string{"": `{"elicitation":{},"sampling":{}}`, "2025-06-18": `{"elicitation":{},"sampling":{}}`, "2025-03-26": `{"sampling":{}}`} {
		cfg := (&handmade{version: cmp.Or(version, "2025-06-18"), odd: func(r *received) bool {
			return r.method == "initialize" && string(r.params.Get("capabilities")) != wanted && r.fail(500, -32603, "Unrecognized field")
		}}).serve(t)
		cfg.Version, cfg.Meet = version, func(context.Context) (json.RawMessage, ask.Session) { return []byte(client), nil }
		want(t, callA(t, start(t, cfg)), "ran")
	}
	check.Same(t, string(capabilitiesIn(wire.OldVersion, []byte(`{"elicitation":{"form":{}}}`))), `{"elicitation":{}}`)
	check.Same(t, string(capabilitiesIn(plainVersion, []byte(`{"elicitation":{"url":{}}}`))), `{}`)
}

func TestAServerOfTheFirstRevisionCompletes(t *testing.T) {
	t.Parallel()
	s := start(t, (&handmade{version: "2024-11-05", capabilities: `{"prompts":{}}`, odd: func(r *received) bool {
		return r.method == "completion/complete" && r.n == 1 && r.result(string(r.params.JSON()))
	}}).serve(t))
	want(t, string(s.Listing().Capabilities.JSON()), "completions")
	call := &Call{Method: "completion/complete", Params: object(`{"ref":{},"context":{}}`)}
	check.Same(t, text(s.Do(t.Context(), call)), `{"ref":{}}`)
	want(t, text(s.Do(t.Context(), call)), `"values":[]`)
}

func TestAServerThatAgreesToLessThanItIsAsked(t *testing.T) {
	t.Parallel()
	h := &handmade{version: wire.NewVersion, capabilities: `{"tools":{"listChanged":true},"resources":{"subscribe":true}}`, odd: func(r *received) bool {
		if r.method != "subscriptions/listen" {
			return false
		}
		agreed := r.params.Get("notifications")
		if !bytes.Contains(agreed, []byte("good")) {
			agreed = []byte("{}")
		}
		r.stream("data: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/subscriptions/acknowledged\",\"params\":{\"notifications\":%s}}\n\n", agreed)
		<-r.http.Context().Done()
		return true
	}}
	s := start(t, h.serve(t))
	_, err := s.Subscribe(t.Context(), "test://bad", func(rawjson.Object) {})
	want(t, err, "declined")
	check.Must(s.Subscribe(t.Context(), "test://good", func(rawjson.Object) {}))(t)
	check.Eventually(t, func() bool { return s.Refresh("tools/list", true) != nil })
}

func TestAServerThatCancelsAListenOnStdio(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{})
	w.conn.setServerInfo(wire.NewVersion, object(`{"capabilities":{"resources":{"subscribe":true}}}`))
	done := make(chan error)
	go func() {
		_, err := s.Subscribe(t.Context(), "test://x", func(rawjson.Object) {})
		done <- err
	}()
	id := check.Receive(t, w.sent).Get("id")
	w.say(`{"method":"notifications/subscriptions/acknowledged","params":{"_meta":{"io.modelcontextprotocol/subscriptionId":%s}}}`, id)
	check.Same(t, <-done, "<nil>")
	w.say(`{"method":"notifications/cancelled","params":{"requestId":%s}}`, id)
	want(t, string(check.Receive(t, w.sent).JSON()), "subscriptions/listen", "test://x")
}

func TestAServerThatAsksForAPause(t *testing.T) {
	t.Parallel()
	busy := func(r *received) bool {
		r.Header().Set("Retry-After", "60")
		return r.send(429, "slow down")
	}
	h := &handmade{odd: busy}
	cfg := h.serve(t)
	cfg.Retry = true
	s := attempt(t, cfg)
	want(t, callA(t, s), "did not run", "429", "try again in 1m")
	check.Same(t, []int{h.count("server/discover"), h.count("initialize")}, "[1 0]")

	h = &handmade{odd: func(r *received) bool { return r.method == "tools/call" && r.n == 1 && busy(r) }}
	s = start(t, h.serve(t))
	want(t, callA(t, s), "429")
	check.Same(t, s.Refresh("tools/list", true) == nil, "true")
	want(t, callA(t, s), "ran") // whether to call again is up to the caller
}

func TestAServerWhoseProxyDropsAResumingRequest(t *testing.T) {
	t.Parallel()
	var id atomic.Value
	var resumes atomic.Int32
	h := &handmade{odd: func(r *received) bool {
		switch {
		case r.method == "tools/call":
			id.Store(r.id)
			r.stream("id: first\nretry: 20\ndata:\n\n")
			panic(http.ErrAbortHandler)
		case r.http.Header.Get("Last-Event-ID") != "first":
			return false
		case resumes.Add(1) == 1:
			return r.send(503, "no upstream")
		}
		return r.stream("data: {\"jsonrpc\":\"2.0\",\"id\":%s,\"result\":{\"the\":\"rest\"}}\n\n", id.Load())
	}}
	want(t, callA(t, start(t, h.serve(t))), "rest")
	check.Equal(t, h.count("tools/call"), 1)
}

func TestAServerThatSoonClosesIdleConnections(t *testing.T) {
	t.Parallel()
	for header, limit := range map[string]string{"timeout=5, max=100": "4s", "max=9,Timeout=2": "1s", "timeout=1": "500ms", "max=5": "0s", "timeout=x": "0s"} {
		check.Same(t, idleLimit(http.Header{"Keep-Alive": {header}}), limit)
	}
	// This one never closes them in fact, so each that ends has been closed by the client.
	var open atomic.Int32
	web := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Keep-Alive", "timeout=1") }))
	web.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		open.Add(map[http.ConnState]int32{http.StateNew: 1, http.StateClosed: -1}[state])
	}
	web.Start()
	defer web.Close()
	client, release := NewClient(at("https://example.com").URL) // its default would outlast the wait below
	defer release()
	for range 3 {
		check.Must(client.Get(web.URL))(t).Body.Close() //nolint:bodyclose // it is closed here
	}
	check.Eventually(t, func() bool { return open.Load() == 0 })
}

func TestAServerThatDiesWithALongTrace(t *testing.T) {
	for cause, rest := range map[string]string{
		"Error: Cannot find module 'zod'":              "Require stack:\n- /a.js\n" + strings.Repeat("    at Module._load (node:internal)\n", 12) + "  code: 'MODULE_NOT_FOUND',\n}\n",
		"Error [ERR_MODULE_NOT_FOUND]: no package 'x'": strings.Repeat("- /a.js\n", 30),
		"panic: no database":                           strings.Repeat("main.main()\n\t/main.go:3\n", 20),
		"Caused by: java.io.IOException: no disk":      strings.Repeat("\tat a.B.c(B.java:1)\n", 1000),
	} {
		tail := stderrTail{log: func(string, []byte) {}}
		fmt.Fprint(&tail, "starting\n", cause, "\n", rest)
		want(t, tail.lastLines(), cause)
	}
}

func TestAServerThatReportsProgressWithoutEnd(t *testing.T) {
	t.Parallel()
	journal := t.TempDir() + "/journal"
	cfg := overStdio(mcptest.Options{Journal: journal})
	cfg.MaxCallTime = 200 * time.Millisecond
	want(t, text(start(t, cfg).Do(t.Context(), toolCall("progress", `{"count":1000000,"everyMs":5}`))), "200ms (maxCallTime)", "cancelled")
}

func TestAServerThatNeverAnswersOneSubscription(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{Timeout: time.Hour})
	subscribe := func(uri string) (done chan error, id string) {
		done = make(chan error, 1)
		go func() {
			_, err := s.Subscribe(t.Context(), uri, func(rawjson.Object) {})
			done <- err
		}()
		return done, string(check.Receive(t, w.sent).Get("id"))
	}
	subscribe("test://stuck")
	done, id := subscribe("test://other")
	w.reply(id)
	check.Same(t, check.Receive(t, done), "<nil>")
}

// A busyScript takes requests, and no notification until it is released.
type busyScript struct {
	*script
	release   chan struct{}
	cancelled atomic.Int32
}

func (w *busyScript) post(context.Context, []byte) error {
	<-w.release
	w.cancelled.Add(1)
	return nil
}

func TestABusyServerGetsEveryCancellation(t *testing.T) {
	t.Parallel()
	const calls = 5000
	s, w := scripted(t, Config{})
	busy := &busyScript{script: w, release: make(chan struct{})}
	w.conn.transport = busy
	for range calls {
		ctx, cancel := context.WithCancel(t.Context())
		done, _ := w.call(ctx, s, toolCall("a", `{}`))
		cancel()
		<-done
	}
	close(busy.release)
	check.Eventually(t, func() bool { return busy.cancelled.Load() == calls })
}

func TestABurstOfReplacements(t *testing.T) {
	t.Parallel()
	o := mcptest.Options{Journal: t.TempDir() + "/journal", StartDelay: time.Hour}
	cfg := overStdio(o)
	cfg.CallTimeout = 300 * time.Millisecond
	cfg = withDefaults(t, cfg)
	s, done := New(cfg), make(chan string, 1)
	s.Start()
	go func(s *Server) { done <- callA(t, s) }(s)
	var retiring sync.WaitGroup
	defer retiring.Wait()
	defer func() { s.Close(Quickly) }()
	// The replacements go on until the call has ended, so it must end by its own bound.
	check.Eventually(t, func() bool {
		cfg.Replaces = s
		s = New(cfg)
		s.Start()
		retiring.Go(cfg.Replaces.Retire)
		if running := mcptest.Running(o.Journal); len(running) > 2 {
			t.Errorf("%d processes run at once", len(running))
		}
		return len(done) > 0
	})
	want(t, <-done, "did not run", "300ms")
}
