package upstream

import (
	"context"
	"encoding/json"
	"fmt"
	"sync"
	"testing"
	"time"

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
	cfg.Known = &Listing{Tools: []rawjson.Object{object(`{"name":"a"}`), object(`{"name":"b"}`)}}
	s := New(withDefaults(cfg))
	w := &script{newConn(s), make(chan rawjson.Object, 2*maxPosts)}
	w.conn.transport = w
	w.conn.setServerInfo(wire.OldVersion, nil)
	s.conn.Store(w.conn)
	t.Cleanup(func() { w.conn.close(0) })
	return s, w
}

func (w *script) send(ctx context.Context, ex *exchange) {
	msg := ex.encode()
	ex.claim()
	_ = w.post(ctx, msg)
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

// by returns a call whose owner answers with its own name.
func by(owner, tool string) *Call {
	call := toolCall(owner, tool, `{}`)
	call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
		return fmt.Appendf(nil, `{"by":%q}`, owner), nil
	}
	return call
}

func TestWhoseQuestion(t *testing.T) {
	t.Parallel()
	const refused = "does not say whose it is"
	for name, test := range map[string]func(t *testing.T, s *Server, w *script){
		"with no call": func(t *testing.T, _ *Server, w *script) {
			w.ask()
			want(t, w.next(), "no call is in flight")
			w.say(`{"id":1,"method":"tasks/get"}`)
			want(t, w.next(), "-32601")
		},
		"two calls of one owner": func(t *testing.T, s *Server, w *script) {
			w.call(t.Context(), s, by("ann", "a"))
			w.call(t.Context(), s, by("ann", "b"))
			w.ask()
			want(t, w.next(), `"by":"ann"`)
		},
		"the other succeeds": func(t *testing.T, s *Server, w *script) {
			_, ann := w.call(t.Context(), s, by("ann", "a"))
			w.call(t.Context(), s, by("bob", "b"))
			w.ask()
			w.call(t.Context(), s, by("too late to be a suspect", "a"))
			w.reply(ann)
			want(t, w.next(), `"by":"bob"`)
		},
		"the other fails, as if it had given up asking": func(t *testing.T, s *Server, w *script) {
			_, ann := w.call(t.Context(), s, by("ann", "a"))
			w.call(t.Context(), s, by("bob", "b"))
			w.ask()
			w.say(`{"id":%s,"result":{"isError":true}}`, ann)
			want(t, w.next(), refused)
		},
		"neither ends": func(t *testing.T, s *Server, w *script) {
			w.call(t.Context(), s, by("ann", "a"))
			w.call(t.Context(), s, by("bob", "b"))
			w.ask()
			w.conn.mu.Lock()
			w.conn.expireQuestions(clock() + holdWait)
			w.conn.mu.Unlock()
			want(t, w.next(), refused)
		},
		"after a cancel": func(t *testing.T, s *Server, w *script) {
			ctx, cancel := context.WithCancel(t.Context())
			_, ann := w.call(ctx, s, by("ann", "a"))
			bob := by("bob", "b")
			bob.Log = func(params rawjson.Object) { want(t, params.Text("data"), "for bob") }
			done, id := w.call(t.Context(), s, bob)
			cancel()
			want(t, w.next(), "notifications/cancelled")
			w.say(`{"method":"notifications/message","params":{"data":"for ann"}}`)
			w.ask()
			want(t, w.next(), refused)
			w.reply(ann)
			w.say(`{"method":"notifications/message","params":{"data":"for bob"}}`)
			w.ask()
			want(t, w.next(), `"by":"bob"`)
			w.reply(id)
			<-done
		},
		"beside a parked call": func(t *testing.T, s *Server, w *script) {
			ann := toolCall("ann", "a", `{}`)
			ann.Party = "ann"
			done, _ := w.call(t.Context(), s, ann)
			w.ask()
			want(t, <-done, "input_required")
			defer s.parked.drop(s)
			_, bob := w.call(t.Context(), s, by("bob", "b"))
			w.say(`{"id":"q2","method":"elicitation/create","params":{}}`)
			w.reply(bob)
			if len(w.sent) > 0 {
				t.Errorf("the parked call's second question got %s", w.next())
			}
		},
		"beside a parked call of one party": func(t *testing.T, s *Server, w *script) {
			defer s.parked.drop(s)
			first, second, stranger := toolCall("ann", "a", `{}`), by("ann again", "a"), by("bob", "b")
			first.Party, second.Party, stranger.Party = "ann", "ann", "bob"
			done, _ := w.call(t.Context(), s, first)
			w.ask()
			<-done
			done, id := w.call(t.Context(), s, second)
			w.say(`{"id":"q2","method":"elicitation/create","params":{}}`)
			want(t, w.next(), `"by":"ann again"`)
			w.reply(id)
			<-done
			_, id = w.call(t.Context(), s, stranger)
			w.say(`{"id":"q3","method":"elicitation/create","params":{}}`)
			w.say(`{"id":%s,"error":{"code":1}}`, id)
			want(t, w.next(), refused)
		},
		"long after a cancel": func(t *testing.T, s *Server, w *script) {
			for _, c := range [][2]string{{"ann", `"by":"second"`}, {"", refused}} {
				ctx, cancel := context.WithCancel(t.Context())
				first, second := by("first", "a"), by("second", "b")
				first.Party, second.Party = c[0], c[0]
				_, cancelled := w.call(ctx, s, first)
				cancel()
				w.next()
				w.conn.mu.Lock()
				w.conn.pending[idOf([]byte(cancelled))].abandoned -= windDown + time.Minute
				w.conn.mu.Unlock()
				_, id := w.call(t.Context(), s, second)
				w.ask()
				want(t, w.next(), c[1])
				w.reply(id)
				w.reply(cancelled)
			}
		},
		"several at once": func(t *testing.T, s *Server, w *script) {
			call, resumed := toolCall("ann", "a", `{}`), make(chan struct{})
			call.Capabilities, call.Progress = []byte(`{"elicitation":{},"roots":{}}`), func(rawjson.Object) { <-resumed }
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
			call, asked := toolCall("ann", "a", `{}`), make(chan struct{})
			call.Ask = func(ctx context.Context, _ string, _ json.RawMessage) (json.RawMessage, error) {
				asked <- struct{}{}
				<-ctx.Done()
				return nil, ctx.Err()
			}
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
			call := toolCall("ann", "a", `{}`)
			call.Ask = func(context.Context, string, json.RawMessage) (json.RawMessage, error) { panic("oops") }
			go func() {
				defer func() { _ = recover() }()
				_, _ = s.Do(t.Context(), call)
			}()
			w.next()
			w.ask()
			want(t, w.next(), "the call is over")
			want(t, w.next(), "notifications/cancelled")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, w := scripted(t, Config{})
			test(t, s, w)
		})
	}
}

func TestCallersWhoAskTakeTurns(t *testing.T) {
	t.Parallel()
	s := start(t, overStdio(mcptest.Options{Era: mcptest.Old}))
	ask := func(owner int) {
		call := toolCall(owner, "elicit", fmt.Sprintf(`{"text":"for %d.","count":2}`, owner))
		call.Ask = func(_ context.Context, _ string, params json.RawMessage) (json.RawMessage, error) {
			want(t, string(params), fmt.Sprintf("for %d.", owner))
			return fmt.Appendf(nil, `{"action":"accept","content":{"answer":"%d."}}`, owner), nil
		}
		want(t, text(s.Do(t.Context(), call)), fmt.Sprintf("accept %d.", owner))
	}
	ask(0)
	var calls sync.WaitGroup
	for owner := range 30 {
		calls.Go(func() { ask(owner) })
		calls.Go(func() {
			want(t, text(s.Do(t.Context(), toolCall(100+owner, "sleep", `{"ms":5,"text":"slept"}`))), "slept")
		})
	}
	calls.Wait()
}
