package upstream

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// Whatever a server writes, the link neither panics nor hangs, and writes only JSON.
func FuzzReceive(f *testing.F) {
	for _, seed := range []string{
		`{"jsonrpc":"2.0","id":"1","result":{"a":1}}`,
		`[{"jsonrpc":"2.0","id":1,"error":{"code":"x"}},[],7]`,
		`{"jsonrpc":"2.0","id":{},"method":"ping"}` + "\n" + `{"jsonrpc":"2.0","id":2,"method":"elicitation/create"}`,
		`{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1}}`,
		`{"jsonrpc":"2.0","method":"notifications/message"}` + "\n" + `{"jsonrpc":"2.0","method":"notifications/resources/updated"}`,
		`{"result":{"n":NaN},"jsonrpc":"2.0","id":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		s, w := scripted(t, Config{MaxBytes: 300})
		done, _ := w.call(t.Context(), s, by("ann"))
		c := w.conn
		c.readLines(bytes.NewReader(data), func() {})
		c.abort(io.EOF)
		<-done
	})
}

func TestUnreadableReplies(t *testing.T) {
	long := strings.Repeat("x", 3*maxErrorBody)
	for line, wanted := range map[string]string{
		`{"jsonrpc":"2.0","id":1,"result":{"a":"` + long + `"}}`:        "over the limit",
		`{"result":{"id":2,"a":"` + long + `"},"jsonrpc":"2.0","id":1}`: "over the limit",
		`{"jsonrpc": "2.0", "id": 1, "result": {"n": NaN}}`:             "not valid JSON",
		`{"jsonrpc":"2.0","id":1,"result":null}`:                        "neither",
		`[{"jsonrpc":"2.0","id":1,"result":{"in":"a batch"}}]`:          "a batch",
		`sent {"result":{},"jsonrpc":"2.0","id":1}`:                     "the real one",
		`{"level":"debug","id":1,"result":{}}`:                          "the real one",
		long:                                                            "the real one",
	} {
		s, w := scripted(t, Config{MaxBytes: 1000})
		done, _ := w.call(t.Context(), s, by("ann"))
		c := w.conn
		input := line + "\n" + `{"jsonrpc":"2.0","id":1,"result":{"this is":"the real one"}}`
		c.readLines(strings.NewReader(input), func() {})
		want(t, <-done, wanted)
	}
}

func TestStderrTail(t *testing.T) {
	tail := stderrTail{log: func(string, []byte) {}}
	for i := range 20 {
		fmt.Fprint(&tail, "line ")
		fmt.Fprint(&tail, i, "\r\n\n")
	}
	fmt.Fprint(&tail, strings.Repeat("x", 10_000), "\nlast")
	want(t, tail.lastLines(), "ends:\nline 11\n", "line 19\n[a long line]\nlast")
}

func TestParamHeaders(t *testing.T) {
	const plain = `{"type":"string","x-mcp-header":"A"}`
	for _, schema := range []string{
		plain,
		`{"properties":{"a":{"type":"number","x-mcp-header":"A"}}}`,
		`{"properties":{"a":{"type":"string","x-mcp-header":"A b"}}}`,
		`{"properties":{"a":` + plain + `,"b":{"type":"string","x-mcp-header":"a"}}}`,
		`{"properties":{"a":{"items":` + plain + `}}}`,
		`{"anyOf":[{"properties":{"a":` + plain + `}}]}`,
		`{"$defs":{"a":` + plain + `}}`,
		strings.Repeat(`{"properties":{"a":`, 100) + plain + strings.Repeat("}}", 100),
	} {
		if _, err := paramHeaders([]byte(schema)); err == nil {
			t.Errorf("no error for %.100s", schema)
		}
	}
	headers, err := paramHeaders([]byte(`{"default":` + plain + `,"properties":{"x-mcp-header":true,"a":` + plain + `,"in":{"properties":{
		"n":{"type":"integer","x-mcp-header":"N"},"b":{"type":"boolean","x-mcp-header":"B"},"none":{"type":"string","x-mcp-header":"None"}}}}}`))
	h := http.Header{}
	(&exchange{method: "tools/call", headers: headers, params: object(`{"name":"é","arguments":{"a":"x\ny","in":{"n":4.2e1,"b":false,"none":null}}}`)}).mirror(h)
	want(t, fmt.Sprint(err, h), "<nil> map[Mcp-Method:[tools/call] Mcp-Name:[=?base64?w6k=?=] Mcp-Param-A:[=?base64?eAp5?=] Mcp-Param-B:[false] Mcp-Param-N:[42]]")
}

// behind serves a real server, but gives each request to intercept first.
func behind(t *testing.T, o mcptest.Options, intercept func(w http.ResponseWriter, r *http.Request, body []byte) bool) Config {
	handler, endSessions := o.Handler()
	web := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Body = io.NopCloser(bytes.NewReader(body))
		if !intercept(w, r, body) {
			handler.ServeHTTP(w, r)
		}
	}))
	t.Cleanup(func() { web.Close(); endSessions() })
	return at(web.URL)
}

func TestAStreamIsResumed(t *testing.T) {
	t.Parallel()
	var id atomic.Value
	s := start(t, behind(t, mcptest.Options{Era: mcptest.Old}, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		w.Header().Set("Content-Type", "text/event-stream")
		switch {
		case bytes.Contains(body, []byte("tools/call")):
			id.Store(string(object(string(body)).Get("id")))
			fmt.Fprint(w, "id: first\nretry: 300\ndata:\n\n")
		case r.Header.Get("Last-Event-ID") == "first":
			fmt.Fprintf(w, ": comment\ndata: {\"jsonrpc\":\"2.0\",\ndata: \"id\":%s,\"result\":{\"the\":\"rest\"}}\n\n", id.Load())
		case r.Method == http.MethodGet:
			w.WriteHeader(http.StatusMethodNotAllowed)
		default:
			return false
		}
		return true
	}))
	began := time.Now()
	want(t, text(s.Do(t.Context(), toolCall("echo", `{}`))), "rest")
	if time.Since(began) < 300*time.Millisecond {
		t.Errorf("it came back after %v", time.Since(began))
	}
}

func TestHeadersFollowASilentChange(t *testing.T) {
	t.Parallel()
	var lists atomic.Int32
	s := start(t, behind(t, mcptest.Options{Era: mcptest.New}, func(w http.ResponseWriter, r *http.Request, body []byte) bool {
		first := r.Header.Get("Mcp-Method") == "tools/list" && lists.Add(1) == 1
		if first {
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,"result":{"tools":[{"name":"inspect"},{"name":"bad","inputSchema":{"x-mcp-header":""}}]}}`, object(string(body)).Get("id"))
		}
		return first
	}))
	want(t, text(s.Do(t.Context(), toolCall("bad", `{}`))), "no longer offers")
	want(t, text(s.Do(t.Context(), toolCall("inspect", `{"region":"north"}`))), "Mcp-Param-Region")
}

func TestAnOldServerOverHTTPIgnoresTheProbe(t *testing.T) {
	t.Parallel()
	start(t, behind(t, mcptest.Options{Era: mcptest.Old}, func(_ http.ResponseWriter, r *http.Request, _ []byte) bool {
		probe := r.Header.Get("Mcp-Method") == "server/discover"
		if probe {
			<-r.Context().Done()
		}
		return probe
	}))
}

func TestASlowServerOverHTTPStaysNew(t *testing.T) {
	t.Parallel()
	// It is stuck until the client has given up on the probe, and then answers in order.
	gaveUp, answered := make(chan struct{}), make(chan struct{})
	s := start(t, behind(t, mcptest.Options{}, func(w http.ResponseWriter, _ *http.Request, body []byte) bool {
		if bytes.Contains(body, []byte(`"initialize"`)) {
			close(gaveUp)
			<-answered
		} else if !wait.IsOver(gaveUp) {
			<-gaveUp
			defer close(answered)
			fmt.Fprintf(w, `{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":[%q]}}`, wire.NewVersion)
			return true
		}
		return false
	}))
	if !s.conn.Load().isNew() {
		t.Error("it is spoken to as an old server")
	}
}

func TestAServerThatStopsReading(t *testing.T) {
	t.Parallel()
	cfg := overStdio(mcptest.Options{Deaf: "stop reading"})
	cfg.CallTimeout, cfg.Timeout = 400*time.Millisecond, 2*time.Second
	s := New(withDefaults(t, cfg))
	s.cfg.Retry = true // a busy machine may miss that timeout
	s.Start()
	defer s.Close(Quickly)
	check.Eventually(t, func() bool { return s.conn.Load() != nil })
	want(t, text(s.Do(t.Context(), toolCall("echo", `{"text":"stop reading"}`))), "timed out", "unknown")
	big := `{"text":"` + strings.Repeat("x", 1<<20) + `"}`
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	want(t, text(s.Do(ctx, toolCall("echo", big))), "deadline exceeded")
	want(t, text(s.Do(t.Context(), toolCall("echo", big))), "timed out")
	check.Eventually(t, func() bool {
		return strings.Contains(text(s.Do(t.Context(), toolCall("echo", `{"text":"awake"}`))), "awake")
	})
}
