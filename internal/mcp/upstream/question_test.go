package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A script is a wire on which the test plays an old server, for orders of events that a real one can't be made to keep.
type script struct {
	conn *conn
	sent chan rawjson.Object
}

func scripted(t testing.TB, cfg Config) (*Server, *script) {
	cfg.Known = &Listing{Selection: Selection{Tools: []rawjson.Object{object(`{"name":"a"}`), object(`{"name":"b"}`)}}}
	s := New(withDefaults(t, cfg))
	w := &script{newConn(s), make(chan rawjson.Object, 2*maxPosts)}
	w.conn.transport = w
	w.conn.meetClient(t.Context())
	w.conn.setServerInfo(wire.OldVersion, nil)
	s.conn.Store(w.conn)
	t.Cleanup(func() { w.conn.close(0) })
	return s, w
}

func (w *script) send(ex *exchange) {
	msg := ex.request().Line()
	ex.claim()
	_ = w.post(context.Background(), msg)
}

func (w *script) post(_ context.Context, msg []byte) error {
	select {
	case w.sent <- object(string(msg)):
	default:
	}
	return nil
}

func (w *script) close(time.Duration, [][]byte) {}

func (w *script) say(format string, args ...any) {
	w.conn.receive(object(fmt.Sprintf(format, args...)).With("jsonrpc", []byte(`"2.0"`)).JSON(), nil)
}

func (w *script) reply(id string) { w.say(`{"id":%s,"result":{}}`, id) }
func (w *script) ask()            { w.say(`{"id":"q","method":"elicitation/create","params":{}}`) }
func (w *script) next() string    { return string((<-w.sent).JSON()) }

// call starts a call, and returns once it has been sent.
func (w *script) call(ctx context.Context, s *Server, call *Call) (done chan string, id string) {
	done = make(chan string, 1)
	go func() { done <- text(s.Do(ctx, call)) }()
	return done, string((<-w.sent).Get("id"))
}

// by returns a call that answers with a name.
func by(name string) *Call {
	call := toolCall("a", `{}`)
	call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
		return fmt.Appendf(nil, `{"by":%q}`, name), nil
	}
	return call
}

// silent returns a call that never answers, and a channel that says when it is asked.
func silent() (*Call, chan struct{}) {
	call, asked := toolCall("a", `{}`), make(chan struct{}, 10)
	call.Ask = func(ctx context.Context, _ string, _ json.RawMessage) (json.RawMessage, error) {
		asked <- struct{}{}
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return call, asked
}

// A standing is a client's session that answers on its standing stream.
type standing struct {
	deaf    bool
	logs    chan string
	changed func()
}

func (*standing) Life() context.Context       { return context.Background() }
func (s *standing) Listening() bool           { return !s.deaf }
func (s *standing) Log(params rawjson.Object) { s.logs <- params.Text("data") }

func (*standing) Ask(context.Context, string, json.RawMessage) (json.RawMessage, error) {
	return []byte(`{"by":"session"}`), nil
}

func (s *standing) WatchRoots(changed func()) func() {
	s.changed = changed
	return func() {}
}

const withRoots = `{"elicitation":{},"roots":{}}`

func (s *standing) config() Config {
	return Config{Meet: func(context.Context) (json.RawMessage, ask.Session) { return []byte(withRoots), s }}
}

func TestWhoCarriesAQuestion(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]func(t *testing.T, s *Server, w *script){
		"with no call": func(t *testing.T, _ *Server, w *script) {
			w.ask()
			want(t, w.next(), "no call is running")
			w.say(`{"id":1,"method":"tasks/get"}`)
			want(t, w.next(), "-32601")
		},
		"the newest that can be asked": func(t *testing.T, s *Server, w *script) {
			unable, unattended := by("unable"), by("unattended")
			unable.Capabilities, unattended.Unattended = []byte(`{}`), true
			for _, call := range []*Call{by("first"), by("second"), unable, unattended} {
				w.call(t.Context(), s, call)
			}
			w.ask()
			want(t, w.next(), `"by":"second"`)
		},
		"a cancelled call changes nothing": func(t *testing.T, s *Server, w *script) {
			ctx, cancel := context.WithCancel(t.Context())
			w.call(t.Context(), s, by("first"))
			w.call(ctx, s, by("cancelled"))
			cancel()
			want(t, w.next(), "notifications/cancelled")
			w.ask()
			want(t, w.next(), `"by":"first"`)
		},
		"it moves off a finished call that is then cancelled": func(t *testing.T, s *Server, w *script) {
			ctx, cancel := context.WithCancel(t.Context())
			sibling, asked := silent()
			w.call(t.Context(), s, by("owner"))
			_, id := w.call(ctx, s, sibling)
			w.ask()
			<-asked
			w.reply(id)
			cancel()
			want(t, w.next(), `"by":"owner"`)
		},
		"beside a parked call": func(t *testing.T, s *Server, w *script) {
			defer s.cfg.Pool.parked.drop(s)
			w.call(t.Context(), s, by("running"))
			done, _ := w.call(t.Context(), s, toolCall("a", `{}`))
			w.ask()
			want(t, <-done, "input_required")
			w.say(`{"id":"q2","method":"elicitation/create","params":{}}`)
			want(t, w.next(), `"id":"q2"`, `"by":"running"`)
		},
		"several at once": func(t *testing.T, s *Server, w *script) {
			call, resumed := toolCall("a", `{}`), make(chan struct{})
			call.Capabilities, call.Progress = []byte(withRoots), func(rawjson.Object) { <-resumed }
			done, id := w.call(t.Context(), s, call)
			w.say(`{"method":"notifications/progress","params":{"progressToken":%s}}`, id)
			w.ask()
			w.say(`{"id":"r","method":"roots/list"}`)
			w.say(`{"id":"s","method":"sampling/createMessage","params":{}}`)
			close(resumed)
			result := <-done
			want(t, result, `"question1":{"method":"elicitation/create"`, `"question2":{"method":"roots/list"}}`)
			want(t, w.next(), `"id":"s"`, `"requiredCapabilities":{"sampling":{}}`)
			go func() { done <- text(s.Do(t.Context(), answering(call, object(result), `{"the":"answer"}`))) }()
			want(t, w.next()+w.next(), `"id":"q","result"`, `"id":"r","result"`)
			w.say(`{"id":%s,"error":{"code":-32601,"message":"misleading"}}`, id)
			want(t, <-done, "does not support sampling")
		},
		"taken back": func(t *testing.T, s *Server, w *script) {
			call, asked := silent()
			done, _ := w.call(t.Context(), s, call)
			w.ask()
			<-asked
			w.say(`{"method":"notifications/cancelled","params":{"requestId":"q"}}`)
			w.ask()
			<-asked
			w.conn.abort(errClosed)
			want(t, <-done, "unknown")
		},
		"its caller panics": func(t *testing.T, s *Server, w *script) {
			call := toolCall("a", `{}`)
			call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) { panic("oops") }
			go func() {
				defer func() { _ = recover() }()
				_, _ = s.Do(t.Context(), call)
			}()
			w.next()
			w.ask()
			want(t, w.next()+w.next(), "the call is over", "notifications/cancelled")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, w := scripted(t, Config{})
			test(t, s, w)
		})
	}
}

func TestALaterCallTimesOutBesideAQuestion(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{CallTimeout: 300 * time.Millisecond})
	w.conn.mu.Lock()
	w.conn.sweepAt = 1 // no timer runs until the question is open
	w.conn.mu.Unlock()
	asking, asked := silent()
	waits, _ := w.call(t.Context(), s, asking)
	w.ask()
	<-asked
	hangs, _ := w.call(t.Context(), s, by("later"))
	w.conn.sweep()
	want(t, <-hangs, "timed out")
	if len(waits) > 0 {
		t.Errorf("the call that waits for a person got %s", <-waits)
	}
}

func TestWhatComesLateGoesToTheSession(t *testing.T) {
	t.Parallel()
	session := &standing{logs: make(chan string, 1)}
	s, w := scripted(t, session.config())
	w.ask()
	want(t, w.next(), `"by":"session"`)
	w.say(`{"method":"notifications/message","params":{"data":"late"}}`)
	want(t, <-session.logs, "late")

	call, asked := silent()
	done, id := w.call(t.Context(), s, call)
	w.ask()
	<-asked
	w.reply(id)
	want(t, <-done, "{}")
	want(t, w.next(), `"by":"session"`)
}

func TestASharedInstanceGuessesNothing(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{Shared: true})
	call := by("anyone")
	call.Session, call.Log = &standing{}, func(params rawjson.Object) { t.Errorf("got the log message %s", params.JSON()) }
	done, id := w.call(t.Context(), s, call)
	w.say(`{"method":"notifications/message","params":{"data":"whose?"}}`)
	w.ask()
	want(t, w.next(), "all callers share this server")
	w.reply(id)
	<-done
	want(t, string(w.conn.offered), "{}")
}

func TestRootsGoBeforeACall(t *testing.T) {
	t.Parallel()
	session := &standing{deaf: true}
	s, w := scripted(t, session.config())
	call, done := toolCall("a", `{}`), make(chan string, 1)
	call.Capabilities = []byte(withRoots)
	w.say(`{"id":"r","method":"roots/list"}`)
	paused, err := s.Do(t.Context(), call)
	want(t, text(paused, err), "input_required", "roots/list")
	go func() { done <- text(s.Do(t.Context(), answering(call, paused, `{"roots":[]}`))) }()
	want(t, w.next(), `"id":"r","result":{"roots":[]}`)
	sent := <-w.sent
	if sent.Text("method") != "tools/call" || sent.Object("params").Get("requestState") != nil {
		t.Errorf("then came %s", sent.JSON())
	}
	w.reply(string(sent.Get("id")))
	want(t, <-done, "{}")

	session.changed()
	want(t, w.next(), "roots/list_changed")
	w.say(`{"id":"r2","method":"roots/list"}`)
	w.say(`{"method":"notifications/cancelled","params":{"requestId":"r2"}}`)
	go func() { done <- text(s.Do(t.Context(), call)) }()
	want(t, w.next()+w.next(), "roots/list_changed", "tools/call") // it had given up asking
}

func TestManyCallsAskAtOnce(t *testing.T) {
	t.Parallel()
	s := start(t, overStdio(mcptest.Options{Era: mcptest.Old}))
	var calls sync.WaitGroup
	for i := range 30 {
		calls.Go(func() {
			call := toolCall("elicit", fmt.Sprintf(`{"text":"for %d.","count":2}`, i))
			call.Ask = func(_ context.Context, _ string, params json.RawMessage) (json.RawMessage, error) {
				return fmt.Appendf(nil, `{"action":"accept","content":{"answer":%s}}`, object(string(params)).Get("message")), nil
			}
			want(t, text(s.Do(t.Context(), call)), fmt.Sprintf("accept for %d.", i))
		})
		calls.Go(func() {
			call := toolCall("sleep", `{"ms":5,"text":"slept"}`)
			call.Capabilities = []byte("{}")
			want(t, text(s.Do(t.Context(), call)), "slept")
		})
	}
	calls.Wait()
}

// A call may still be in the queue when it is given another's question to carry.
func TestAParkedCallThatWasNeverSentIsSentAfterARestart(t *testing.T) {
	t.Parallel()
	s, w := scripted(t, Config{})
	call := toolCall("a", `{}`)
	call.Ask, call.Capabilities = nil, []byte(withRoots)
	paused := make(chan rawjson.Object, 1)
	go func() {
		result, _ := s.Do(t.Context(), call)
		paused <- result
	}()
	w.next()
	w.conn.mu.Lock()
	w.conn.pending[w.conn.lastID].delivery.Store(unsent)
	w.conn.mu.Unlock()
	w.ask()
	again := *call
	again.Params = call.Params.With("requestState", (<-paused).Get("requestState"))
	w.conn.abort(errors.New("its process ended"))

	_, restarted := scripted(t, Config{})
	s.conn.Store(restarted.conn)
	done := make(chan string, 1)
	go func() { done <- text(s.Do(t.Context(), &again)) }()
	select {
	case request := <-restarted.sent:
		restarted.say(`{"id":%s,"result":{"content":[{"type":"text","text":"ran"}]}}`, request.Get("id"))
		want(t, <-done, "ran")
	case outcome := <-done:
		t.Errorf("it ended with %s", outcome)
	}
}
