package inbound

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A mirror is a backend that answers with all that it can see of a request, so any
// difference between the lane and the SDK shows.
type mirror struct {
	byLane  atomic.Int64
	waiting chan struct{}
}

func (*mirror) Caller(context.Context) string { return "" }

func (*mirror) Describe(context.Context) Description { return Description{BeyondTools: true} }

func (*mirror) InputSchema(_ context.Context, _ *Request, tool string) json.RawMessage {
	if tool == "regional" {
		return json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	}
	return nil
}

func (*mirror) Subscribe(context.Context, *Request, string, func(rawjson.Object)) (Subscription, error) {
	return Subscription{Stop: func() {}}, nil
}

func (*mirror) Handles(method string) bool {
	return slices.Contains([]string{"tools/list", "tools/call", "prompts/list", "prompts/get", "completion/complete",
		"resources/list", "resources/templates/list", "resources/read"}, method)
}

func (b *mirror) Handle(ctx context.Context, r *Request) (rawjson.Object, error) {
	if _, bySDK := r.peer.(sdkPeer); !bySDK {
		b.byLane.Add(1)
	}
	var answer json.RawMessage
	var failure string
	switch name := r.Params.Text("name"); name {
	case "report":
		if r.WantsProgress() {
			r.Progress(rawjson.Object{{Name: "progress", Value: json.RawMessage("1")}})
		}
		r.Log(rawjson.Object{{Name: "level", Value: rawjson.Quote("warning")}, {Name: "data", Value: json.RawMessage("[\n1]")}})
	case "ask":
		var err error
		answer, err = r.Ask(ctx, "elicitation/create", json.RawMessage(`{"message":"sure?"}`))
		if err != nil {
			failure = err.Error()
		}
	case "wait":
		b.waiting <- struct{}{}
		<-ctx.Done()
		return nil, ctx.Err()
	case "panic":
		panic("boom")
	case "-32601", "-32602", "-32021", "-32022", "7":
		failure := &jsonrpc.Error{Message: "no", Data: json.RawMessage(`{"why":1}`)}
		_ = json.Unmarshal([]byte(name), &failure.Code)
		return nil, failure
	}
	seen, err := json.Marshal(map[string]any{
		"method": r.Method, "newEra": r.NewEra, "name": r.Params.Text("name"), "uri": r.Params.Text("uri"), "state": r.Params.Text("requestState"),
		"arguments": r.Params.Object("arguments"), "meta": r.Meta(), "capabilities": r.Capabilities(), "logLevel": r.LogLevel(),
		"answer": answer, "failure": failure, "caller": ctx.Value(callerKey{}),
	})
	return rawjson.Object{{Name: "seen", Value: seen}}, err
}

type callerKey struct{}

// A side is an endpoint with the lane on or off, and a client of it.
type side struct {
	t       testing.TB
	backend *mirror
	http    *HTTP
	session string
}

func newSide(t testing.TB, lane, stateless bool) *side {
	s := &side{t: t, backend: &mirror{waiting: make(chan struct{})}}
	server := NewServer(&mcp.Implementation{Name: "test", Version: "1"}, s.backend, slog.New(slog.DiscardHandler))
	t.Cleanup(server.Close)
	s.http = server.HTTP(HTTPOptions{
		Caller:    func(ctx context.Context) string { return ctx.Value(callerKey{}).(string)[:1] },
		Stateless: stateless, SessionTimeout: time.Hour, MaxIdleSessions: 3,
	})
	s.http.noLane = !lane
	s.session = s.open()
	return s
}

func (s *side) open() string {
	w := httptest.NewRecorder()
	s.http.ServeHTTP(w, s.request(context.Background(), "Mcp-Session-Id:",
		`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}}`))
	return w.Header().Get(sessionHeader)
}

// request returns an old-era POST. Each line of headers sets one, removes one if it
// has no value, or adds one if it starts with a plus.
func (s *side) request(ctx context.Context, headers, body string) *http.Request {
	h := http.Header{
		"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
		versionHeader: {"2025-11-25"}, sessionHeader: {s.session}, "Caller": {"alice"}, "Verb": {"POST"},
	}
	for line := range strings.Lines(headers) {
		name, value, _ := strings.Cut(line, ":")
		name, adds := strings.CutPrefix(name, "+")
		if !adds {
			h.Del(name)
		}
		value = strings.TrimSpace(value)
		if value != "" {
			h.Add(name, value)
		}
	}
	r := httptest.NewRequestWithContext(context.WithValue(ctx, callerKey{}, h.Get("Caller")+"."), http.MethodPost, "/mcp", strings.NewReader(body))
	r.Header, r.Method = h, h.Get("Verb")
	return r
}

// A reply is a response as a client understands it: JSON and a stream of one event are the same.
type reply struct {
	Status   int
	Messages []any
	Text     string
}

func (s *side) post(headers, body string) reply {
	w := httptest.NewRecorder()
	s.http.ServeHTTP(w, s.request(context.Background(), headers, body))
	got := reply{Status: w.Code}
	switch w.Header().Get("Content-Type") {
	case "application/json":
		got.Messages = append(got.Messages, s.decode(w.Body.String()))
	case "text/event-stream":
		for line := range strings.Lines(w.Body.String()) {
			if data, ok := strings.CutPrefix(line, "data: "); ok {
				got.Messages = append(got.Messages, s.decode(data))
			}
		}
	default:
		got.Text = w.Body.String()
	}
	return got
}

func (s *side) decode(text string) (v any) {
	if err := json.Unmarshal([]byte(text), &v); err != nil {
		s.t.Fatalf("%v in %q", err, text)
	}
	return v
}

// stream posts a request and returns a function that waits for its next message.
func (s *side) stream(ctx context.Context, headers, body string) (next func() map[string]any) {
	r, w := io.Pipe()
	go func() {
		defer w.Close()
		s.http.ServeHTTP(pipeWriter{w, http.Header{}}, s.request(ctx, headers, body))
	}()
	messages := make(chan map[string]any, 10)
	go func() {
		defer close(messages)
		for lines := bufio.NewScanner(r); lines.Scan(); {
			var m map[string]any
			if json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &m) == nil {
				messages <- m
			}
		}
	}()
	return func() map[string]any { return <-messages }
}

type pipeWriter struct {
	io.Writer
	header http.Header
}

func (w pipeWriter) Header() http.Header { return w.header }
func (pipeWriter) WriteHeader(int)       {}

const (
	newHeaders = "Mcp-Session-Id:\nMcp-Protocol-Version: 2026-07-28\n"
	newMeta    = `"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"sampling":{}}`
)

// randomRequest returns a sound request with, now and then, something odd about it.
func randomRequest(rng *rand.Rand) (headers, body string) {
	oneOf := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
	usually := func(usual string, odd ...string) string {
		if rng.IntN(14) > 0 {
			return usual
		}
		return oneOf(odd...)
	}
	method := usually(oneOf("tools/call", "tools/call", "tools/call", "tools/list", "resources/read", "prompts/get"), "ping", "prompts/list", "Tools/call", "nothing", "logging/setLevel")
	name := usually(oneOf("echo", "echo", "report", "report", "regional", "panic", "-32602", "-32021", "-32022", "7"), "", `\u0065cho`, "é", "\xff", "=?base64?ZWNobw==?=", " echo")
	meta := []string{oneOf(`"traceparent":"00-1"`, `"progressToken":7`, `"progressToken":"t"`, `"progressToken":null`, `"io.modelcontextprotocol/logLevel":"info"`, `"io.modelcontextprotocol/logLevel":3`)}
	if rng.IntN(2) == 0 {
		headers = newHeaders + "Mcp-Method: " + method + "\nMcp-Name: " + name + "\n"
		meta = append(meta, usually(newMeta, newMeta+`,"io.modelcontextprotocol/clientInfo":{"name":1}`, newMeta+`,"io.modelcontextprotocol/clientInfo":null`,
			newMeta+`,"io.modelcontextprotocol/clientInfo":{"name":"c"}`, newMeta+`,"io.modelcontextprotocol/clientCapabilities":{"elicitation":[]}`,
			strings.Replace(newMeta, "2026-07-28", "2027-01-01", 1), strings.Replace(newMeta, `{"sampling":{}}`, `{"roots":1}`, 1), `"x":1`))
	} else {
		meta = append(meta, usually(`"x":[1]`, newMeta, `"io.modelcontextprotocol/protocolVersion":"2025-11-25"`, `"io.modelcontextprotocol/protocolVersion":1`))
	}
	headers += usually("", "Content-Type: text/plain", "Content-Type: application/json; charset=utf-8", "Accept: application/json", "Accept: */*", "Accept:", "Last-Event-ID: 1",
		"Mcp-Protocol-Version:", "Mcp-Protocol-Version: 2025-03-26", "Mcp-Protocol-Version: 2020-01-01", "+Mcp-Protocol-Version: 2025-11-25", "Mcp-Session-Id: unknown", "Caller: bob", "Caller: alice2",
		"Mcp-Method:", "Mcp-Method: tools/list", "+Mcp-Method: "+method, "Mcp-Name:", "Mcp-Name: other", "+Mcp-Name: "+name, "Mcp-Param-Region: eu", "Mcp-Param-Region: us", "Verb: PUT")
	params := []string{usually(`"_meta":{`+strings.Join(meta, ",")+`}`, `"_meta":null`, `"_meta":[]`, `"_Meta":{}`)}
	if subject := wire.Subject(method); subject != "" {
		params = append(params, usually(`"`+subject+`":"`+name+`"`, `"`+subject+`":1`, `"Name":"echo"`, `"n\u0061me":"`+name+`"`))
		params = append(params, oneOf(`"arguments":{"region":"eu"}`, "\"arguments\": {\n\"a\": \"b\"\r\n}", usually(`"arguments":{}`, `"arguments":null`, `"arguments":[1]`, `"arguments":{"a":1,"a":2}`,
			`"arguments":{"a":`+strings.Repeat("[", 997)+strings.Repeat("]", 997)+`}`, `"arguments":{"a":`+strings.Repeat("[", 998)+strings.Repeat("]", 998)+`}`)))
	}
	if odd := usually("", `"name":"twice"`, `"cursor":"c"`, `"cursor":1`, `"requestState":"s"`, `"requestState":1`, `"inputResponses":{"q":{"action":"accept"}}`, `"inputResponses":{"q":{}}`, `"level":"error"`); odd != "" {
		params = append(params, odd)
	}
	rng.Shuffle(len(params), reflect.Swapper(params))
	members := []string{
		usually(`"jsonrpc":"2.0"`, `"jsonrpc":"1.0"`, `"jsonrpc":2`, `"JSONRPC":"2.0"`),
		usually(oneOf(`"id":1`, `"id":"a"`), `"id":null`, `"id":1.5`, `"id":1e2`, `"id":-1`, `"id":""`, `"id":"\u0061"`, `"id":99999999999999999999`, `"id":{}`, `"id":1,"id":2`, `"other":1`),
		usually(`"method":"`+method+`"`, `"method":1`, `"method":"ping","method":"`+method+`"`, `"method":"`+method+`","result":{}`),
		usually(`"params":{`+strings.Join(params, ",")+`}`, `"params":null`, `"params":[]`, `"params":{}`, `"x":1`),
	}
	rng.Shuffle(len(members), reflect.Swapper(members))
	return headers, fmt.Sprintf(usually("{%s}", "[{%s}]", "{%s} x", "{%s", " {%s}\n", "\ufeff{%s}"), strings.Join(members, ","))
}

func compare(t *testing.T, lane, sdk *side, headers, body string) {
	t.Helper()
	if got, want := lane.post(headers, body), sdk.post(headers, body); !reflect.DeepEqual(got, want) {
		t.Fatalf("%s\n%.1500s\nwith the lane: %.1500v\nthe SDK alone: %.1500v", headers, body, fmt.Sprint(got), fmt.Sprint(want))
	}
}

func TestLaneAnswersAsTheSDKDoes(t *testing.T) {
	for _, stateless := range []bool{false, true} {
		const requests = 1500
		lane, sdk, rng := newSide(t, true, stateless), newSide(t, false, stateless), rand.New(rand.NewPCG(1, 2))
		for range requests {
			headers, body := randomRequest(rng)
			compare(t, lane, sdk, headers, body)
		}
		if n := lane.backend.byLane.Load(); n < requests/4 || sdk.backend.byLane.Load() > 0 {
			t.Errorf("the lane took %d of %d requests, and %d when it was off", n, requests, sdk.backend.byLane.Load())
		}
	}
}

func FuzzLane(f *testing.F) {
	for rng, i := rand.New(rand.NewPCG(3, 4)), 0; i < 60; i++ {
		headers, body := randomRequest(rng)
		f.Add(headers, body)
	}
	f.Fuzz(func(t *testing.T, headers, body string) {
		// These wait for the client, or have a test of their own. And the SDK refuses a number beyond float64, which the lane passes on.
		if text := headers + body; strings.Contains(text, "wait") || strings.Contains(text, "ask") || strings.Contains(text, "listen") || strings.Contains(text, "GET") || strings.Contains(text, "32601") ||
			json.Valid([]byte(body)) && json.Unmarshal([]byte(body), new(any)) != nil {
			t.Skip()
		}
		lane, sdk := newSide(t, true, false), newSide(t, false, false)
		if got := lane.post(headers, body); lane.backend.byLane.Load() > 0 {
			if want := sdk.post(headers, body); !reflect.DeepEqual(got, want) {
				t.Fatalf("with the lane: %v\nthe SDK alone: %v", got, want)
			}
		}
	})
}

func call(id int, tool string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q}}`, id, tool)
}

// Each story runs with the lane and without, on a fake clock, and must go the same way.
func TestLaneKeepsSessionsAsTheSDKDoes(t *testing.T) {
	answer := func(response string) func(*side) any {
		return func(s *side) any {
			next := s.stream(s.t.Context(), "", call(1, "ask"))
			question := next()
			id, _ := json.Marshal(question["id"])
			delete(question, "id")
			body := fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,%s}`, id, response)
			return []any{question, s.post("Caller: bob", body).Status, s.post("", body).Status, next()}
		}
	}
	for name, story := range map[string]struct {
		run  func(*side) any
		want string
	}{
		"an answer": {answer(`"result":{"action":"accept","content":{"a":"b"}}`), "404 202 map[id:1 jsonrpc:2.0 result:map[seen:map[answer:map[action:accept content:map[a:b]]"},
		"a refusal": {answer(`"error":{"code":-1,"message":"no way"}`), "the client gave no answer: no way"},
		"a log level": {func(s *side) any {
			before := len(s.post("", call(1, "report")).Messages)
			s.post("", `{"jsonrpc":"2.0","id":2,"method":"logging/setLevel","params":{"level":"error"}}`)
			return []int{before, len(s.post("", call(3, "report")).Messages)}
		}, "[2 1]"},
		"a cancellation": {func(s *side) any {
			next := s.stream(s.t.Context(), "", call(1, "wait"))
			<-s.backend.waiting
			s.post("", `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":"1"}}`)
			synctest.Wait()
			again := s.post("", call(1, "echo"))
			s.post("", `{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`)
			return []any{again, next(), s.post("", call(1, "echo")).Status}
		}, "duplicate in-flight request ID 1] id:1 jsonrpc:2.0]] } map[error:map[code:-32603 message:context canceled] id:1 jsonrpc:2.0] 200"},
		"a lost connection cancels nothing, and the end of the session does": {func(s *side) any {
			ctx, disconnect := context.WithCancel(s.t.Context())
			s.stream(ctx, "", call(1, "wait"))
			<-s.backend.waiting
			disconnect()
			time.Sleep(time.Minute)
			return []int{s.post("", call(1, "echo")).Status, s.post("Verb: DELETE", "").Status, s.post("", call(2, "echo")).Status}
		}, "[400 204 404]"},
		"a lost connection cancels a new-era call": {func(s *side) any {
			ctx, disconnect := context.WithCancel(s.t.Context())
			s.stream(ctx, newHeaders+"Mcp-Method: tools/call\nMcp-Name: wait", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"wait","_meta":{`+newMeta+`}}}`)
			<-s.backend.waiting
			disconnect()
			return "ended" // or synctest reports the goroutine
		}, "ended"},
		"expiry": {func(s *side) any {
			var statuses []int
			for _, idle := range []time.Duration{59, 59, 61} {
				time.Sleep(idle * time.Minute)
				statuses = append(statuses, s.post("", call(1, "echo")).Status)
			}
			return statuses
		}, "[200 200 404]"},
		"an open stream keeps a session": {func(s *side) any {
			s.stream(s.t.Context(), "Verb: GET", "")
			time.Sleep(5 * time.Hour)
			for range 10 {
				s.open()
			}
			return s.post("", call(1, "echo")).Status
		}, "200"},
		"too many idle sessions": {func(s *side) any {
			second := s.open()
			s.open()
			s.post("", call(1, "echo"))
			s.open()
			return []int{s.post("", call(1, "echo")).Status, s.post("Mcp-Session-Id: "+second, call(1, "echo")).Status}
		}, "[200 404]"},
	} {
		t.Run(name, func(t *testing.T) {
			var got [2]string
			for i, lane := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) { got[i] = fmt.Sprint(story.run(newSide(t, lane, false))) })
			}
			if got[0] != got[1] || !strings.Contains(got[0], story.want) {
				t.Errorf("with the lane: %s\nthe SDK alone: %s\nwant both to hold: %s", got[0], got[1], story.want)
			}
		})
	}
}

func TestLongCallKeepsItsResponseAlive(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, w := newSide(t, true, false), httptest.NewRecorder()
		go func() {
			<-s.backend.waiting
			time.Sleep(time.Minute)
			s.post("Verb: DELETE", "")
		}()
		s.http.ServeHTTP(w, s.request(t.Context(), "", call(1, "wait")))
		if got := w.Body.String(); !strings.HasPrefix(got, ":\n\n:\n\nevent: message\n") {
			t.Errorf("got %q, want two comments and then the response", got)
		}
	})
}

// The one known difference: the SDK rewords this error, and drops its data.
func TestLaneKeepsAMethodNotFoundError(t *testing.T) {
	got := newSide(t, true, false).post(newHeaders+"Mcp-Method: tools/call\nMcp-Name: -32601",
		`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"-32601","_meta":{`+newMeta+`}}}`)
	if want := "{404 [map[error:map[code:-32601 data:map[why:1] message:no] id:1 jsonrpc:2.0]] }"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}
