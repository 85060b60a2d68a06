package upstream

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	goleak.VerifyTestMain(m)
}

func withDefaults(t testing.TB, cfg Config) Config {
	cfg.Pool = NewPool(nil)
	t.Cleanup(cfg.Pool.Close)
	cfg.Known = cfg.Pool.NewListing(*cmp.Or(cfg.Known, &Listing{}))
	if cfg.Meet == nil {
		cfg.Meet = func(context.Context) (json.RawMessage, ask.Session) { return []byte(AnyCapabilities), nil }
	}
	cfg.Name, cfg.Timeout, cfg.CallTimeout = "s", cmp.Or(cfg.Timeout, 30*time.Second), cmp.Or(cfg.CallTimeout, 30*time.Second)
	cfg.MaxBytes, cfg.MaxItems, cfg.MaxPages = cmp.Or(cfg.MaxBytes, 64<<20), 100, 10
	cfg.Select = func(tools []rawjson.Object) Selection { return Selection{Tools: tools} }
	cfg.Secrets, cfg.Logger, cfg.OnState, cfg.OnListing = strings.NewReplacer(), slog.New(slog.DiscardHandler), func() {}, func(_, _ *Listing) {}
	return cfg
}

func start(t testing.TB, cfg Config) *Server {
	t.Helper()
	if cfg.URL != nil {
		var release func()
		cfg.Client, release = NewClient(cfg.URL)
		t.Cleanup(release)
	}
	s := New(withDefaults(t, cfg))
	s.Start()
	t.Cleanup(func() { s.Close(Quickly) })
	<-s.Loaded()
	if state, err := s.Status(); state != Connected {
		t.Fatal(state, err)
	}
	return s
}

func overStdio(o mcptest.Options) Config {
	return Config{Process: &proc.Spec{Command: mcptest.Command(), Args: o.Args(), Env: os.Environ()}}
}

func at(address string) Config {
	u, _ := url.Parse(address)
	return Config{URL: u}
}

func eachServer(t *testing.T, test func(t *testing.T, s *Server, era string)) {
	t.Parallel()
	for _, era := range []string{mcptest.Old, mcptest.New} {
		o := mcptest.Options{Era: era}
		t.Run(era+" stdio", func(t *testing.T) { test(t, start(t, overStdio(o)), era) })
		t.Run(era+" http", func(t *testing.T) { test(t, start(t, at(o.Serve(t))), era) })
	}
}

func object(text string) rawjson.Object {
	o, err := rawjson.ParseObject([]byte(text))
	if err != nil {
		panic(err)
	}
	return o
}

func toolCall(name, args string) *Call {
	return &Call{Method: "tools/call", Params: object(fmt.Sprintf(`{"name":%q,"arguments":%s}`, name, args)), Capabilities: []byte(AnyCapabilities)}
}

// text returns a result or an error as text.
func text(result rawjson.Object, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	return string(result.JSON())
}

func want(t testing.TB, got any, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if s := fmt.Sprint(got); !strings.Contains(s, part) {
			t.Errorf("got %.500s, want it to hold %s", s, part)
		}
	}
}

// answering returns the call that goes on from an input_required result.
func answering(call *Call, result rawjson.Object, answer string) *Call {
	next := *call
	responses := rawjson.Object{}
	for _, m := range result.Object("inputRequests") {
		responses = responses.With(m.Name, []byte(answer))
	}
	next.Params = call.Params.With("inputResponses", responses.JSON()).With("requestState", result.Get("requestState"))
	return &next
}

func TestQuestionsComeBackAsResults(t *testing.T) {
	eachServer(t, func(t *testing.T, s *Server, era string) {
		ctx, call := t.Context(), toolCall("elicit", `{"text":"who?","count":2}`)
		first, err := s.Do(ctx, call)
		want(t, text(first, err), "input_required", "elicitation/create", "who?")
		if era == mcptest.Old { // with no answer, it asks again
			unanswered := answering(call, first, "null")
			first, err = s.Do(ctx, unanswered)
			want(t, text(first, err), "input_required", "who?")
		}
		second, err := s.Do(ctx, answering(call, first, `{"action":"decline"}`))
		want(t, text(second, err), "input_required")
		last := answering(call, second, `{"action":"accept","content":{"answer":"me"}}`)
		want(t, text(s.Do(ctx, last)), "accept me")

		call = toolCall("sample", `{"text":"hi"}`)
		first, err = s.Do(ctx, call)
		want(t, text(first, err), "sampling/createMessage")
		want(t, text(s.Do(ctx, answering(call, first, `{"role":"assistant","model":"m","content":{"type":"text","text":"hello"}}`))), "hello")
		if era == mcptest.New {
			return
		}
		want(t, text(s.Do(ctx, last)), "error: ", "nothing was run")
		last.Params = last.Params.With("requestState", []byte(`"made up"`))
		want(t, text(s.Do(ctx, last)), "error: ", "nothing was run")
		for tool, args := range map[string]string{"sample": `{}`, "elicit": `{"url":"http://127.0.0.1/"}`} {
			call = toolCall(tool, args)
			call.Capabilities = []byte(`{"elicitation":{}}`)
			want(t, text(s.Do(ctx, call)), "error: ", "does not support")
		}
		if s.busy.Load() != 0 {
			t.Errorf("%d calls are left", s.busy.Load())
		}
	})
}

func TestAParkedCallExpires(t *testing.T) {
	t.Parallel()
	s, call := start(t, overStdio(mcptest.Options{Era: mcptest.Old})), toolCall("elicit", `{}`)
	result, _ := s.Do(t.Context(), call)
	s.cfg.Pool.parked.mu.Lock()
	s.cfg.Pool.parked.calls[result.Text("requestState")].expiry.Reset(0)
	s.cfg.Pool.parked.mu.Unlock()
	check.Eventually(t, func() bool { return s.busy.Load() == 0 })
	want(t, text(s.Do(t.Context(), answering(call, result, `{"action":"accept"}`))), "expired")
	want(t, text(s.Do(t.Context(), toolCall("elicit", `{}`))), "input_required")
}

func TestCloseFreesARemoteServer(t *testing.T) {
	t.Parallel()
	o := mcptest.Options{Era: mcptest.Old, Journal: t.TempDir() + "/journal"}
	s, done := start(t, at(o.Serve(t))), make(chan string) // the server's cleanup waits for its handlers
	want(t, text(s.Do(t.Context(), toolCall("elicit", `{}`))), "input_required")
	go func() { done <- text(s.Do(t.Context(), toolCall("sleep", `{"id":"x","ms":60000}`))) }()
	check.Eventually(t, func() bool { return len(mcptest.Journal(o.Journal, "call")) == 1 })
	s.Close(Gently)
	want(t, <-done, "unknown", "closed")
	check.Eventually(t, func() bool { return len(mcptest.Journal(o.Journal, "cancelled")) == 1 })
}

func TestEndlessQuestionsAreCutOff(t *testing.T) {
	t.Parallel()
	s, call := start(t, at(mcptest.Options{}.Serve(t))), toolCall("elicit", `{"count":1000}`)
	call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
		return []byte(`{"action":"decline"}`), nil
	}
	want(t, text(s.Do(t.Context(), call)), "32 rounds")
	call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
		return []byte(`{"a":1}}`), nil
	}
	want(t, text(s.Do(t.Context(), call)), "got no answer")
}

func TestLogsAndMeta(t *testing.T) {
	eachServer(t, func(t *testing.T, s *Server, _ string) {
		var levels []string
		call := toolCall("log", `{"text":"x"}`)
		call.LogLevel, call.Log = "info", func(params rawjson.Object) { levels = append(levels, params.Text("level")) }
		if _, err := s.Do(t.Context(), call); err != nil || fmt.Sprint(levels) != "[info error]" {
			t.Error(levels, err)
		}
		call = toolCall("inspect", `{}`)
		call.Meta = object(`{"traceparent":"00-1","progressToken":"theirs"}`)
		if got := text(s.Do(t.Context(), call)); !strings.Contains(got, "00-1") || strings.Contains(got, "theirs") {
			t.Error(got)
		}
	})
}

func TestAVisitIsReportedComplete(t *testing.T) {
	t.Parallel()
	s, completed := start(t, overStdio(mcptest.Options{Era: mcptest.Old})), make(chan string, 1)
	call := toolCall("fail", `{"code":-32042,"data":{"elicitations":[{"mode":"url","elicitationId":"visit"}]}}`)
	call.Completed = func(params rawjson.Object) { completed <- params.Text("elicitationId") }
	_, _ = s.Do(t.Context(), call)
	_, _ = s.Do(t.Context(), toolCall("visited", `{}`))
	check.Eventually(t, func() bool { return len(completed) == 1 })
}

func TestListsAndSubscriptions(t *testing.T) {
	eachServer(t, func(t *testing.T, s *Server, _ string) {
		ctx := t.Context()
		_, _ = s.Do(ctx, toolCall("grow", `{"text":"more"}`))
		check.Eventually(t, func() bool {
			l := s.Listing()
			return len(l.Prompts) == 2 && len(l.Resources) == 2 && len(l.Templates) == 1 && l.Instructions == "Use test well."
		})
		want(t, text(s.Do(ctx, &Call{Method: "resources/read", Params: object(`{"uri":"test://items/7"}`)})), "test test://items/7")
		want(t, text(s.Do(ctx, &Call{Method: "prompts/get", Params: object(`{"name":"greet"}`)})), "test greets")

		updates := make(chan string, 1000)
		stop, err := s.Subscribe(ctx, "test://readme", func(params rawjson.Object) { updates <- string(params.JSON()) })
		if err != nil {
			t.Fatal(err)
		}
		stopOther, _ := s.Subscribe(ctx, "test://readme", func(rawjson.Object) {})
		stopOther()
		hears := func(when string) {
			t.Helper()
			t.Log("listening", when)
			for len(updates) > 0 {
				<-updates
			}
			check.Eventually(t, func() bool {
				_, _ = s.Do(ctx, toolCall("touch", `{"url":"test://readme"}`))
				return len(updates) > 0
			})
			want(t, <-updates, `{"uri":"test://readme"}`)
		}
		hears("at first")
		s.conn.Load().abort(os.ErrClosed)
		hears("after a restart")
		cfg := s.cfg
		cfg.Replaces = s
		next := New(cfg)
		next.Start()
		defer next.Close(Quickly)
		s.Retire()
		hears("after a replacement")
		stop()
		check.Eventually(t, func() bool {
			c := next.conn.Load()
			c.mu.Lock()
			defer c.mu.Unlock()
			return len(c.watched) == 0
		})
	})
}

func TestUpdatesOfParts(t *testing.T) {
	subs, heard := newSubscriptions(), 0
	subs.byURI["file:///a"] = []*subscriber{{func(rawjson.Object) { heard++ }}}
	for _, uri := range []string{"file:///a", "file:///a/b/c", "file:///ab", "file:///", ""} {
		subs.updated(rawjson.Object{{Name: "uri", Value: rawjson.Quote(uri)}})
	}
	if heard != 2 {
		t.Errorf("heard %d updates", heard)
	}
}

func TestASlowCallerHoldsUpNobody(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{})
	release, last, seen := make(chan struct{}), "", 0
	slow := toolCall("a", `{}`)
	slow.Progress = func(params rawjson.Object) {
		<-release
		last, seen = string(params.Get("progress")), seen+1
	}
	done, id := w.call(t.Context(), s, slow)
	for i := range 1000 {
		w.say(`{"method":"notifications/progress","params":{"progressToken":%s,"progress":%d,"message":%q}}`, id, i, strings.Repeat("x", 20_000))
	}
	w.reply(id)
	other, otherID := w.call(t.Context(), s, toolCall("a", `{}`))
	w.reply(otherID)
	<-other
	close(release)
	<-done
	if last != "999" || seen > 500 {
		t.Errorf("the slow caller saw %d reports, and %s last", seen, last)
	}
}

func TestUnreadProgressIsBoundedAcrossCalls(t *testing.T) {
	t.Parallel()
	const calls, size, limit = 10, 20_000, 200_000
	budgets := budget.NewSet()
	budgets.SetLimits(0, 4*limit)
	s, w := scripted(t, Config{Budgets: budgets})
	var seen atomic.Int64
	var results []<-chan string
	release := make(chan struct{})
	for range calls {
		slow := toolCall("a", `{}`)
		slow.Progress = func(rawjson.Object) {
			<-release
			seen.Add(size)
		}
		done, id := w.call(t.Context(), s, slow)
		for i := range 20 {
			w.say(`{"method":"notifications/progress","params":{"progressToken":%s,"progress":%d,"message":%q}}`, id, i, strings.Repeat("x", size))
		}
		w.reply(id)
		results = append(results, done)
	}
	last, id := w.call(t.Context(), s, toolCall("a", `{}`)) // so all before it has been read
	w.reply(id)
	<-last
	close(release)
	for _, done := range results {
		<-done
	}
	if seen.Load() == 0 || seen.Load() > limit {
		t.Errorf("%d bytes of progress were kept", seen.Load())
	}
	whole := budgets.Progress.For("")
	whole.Force(1)
	check.Same(t, whole.Try(limit-1), "<nil>")
}
