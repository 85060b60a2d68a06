package remote_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/a2a/remote"
	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/testing/check"
)

// A peer is an agent with no socket, so that a test can use a fake clock.
type peer struct {
	card   string
	answer func(w http.ResponseWriter, request string) // gets the JSON-RPC method, or the verb and path
}

func (p peer) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	body, _ := io.ReadAll(r.Body)
	switch request, _ := rawjson.ParseObject(body); {
	case r.URL.Path == protocol.CardPath:
		fmt.Fprint(w, p.card)
	case request.Text("method") != "":
		p.answer(w, request.Text("method"))
	default:
		p.answer(w, r.Method+" "+r.URL.EscapedPath())
	}
	return w.Result(), nil
}

func (p peer) call(t testing.TB, timeout time.Duration) string {
	config := remote.Config{Card: "http://agent.test", CallTimeout: timeout, HTTPClient: &http.Client{Transport: p}}
	agent := check.Must(remote.New("p", config, protocol.Spoken(nil)))(t)
	agent.OnFailure = func() {}
	check.Must(agent.ReadCard(t.Context()))(t)
	result, err := agent.Call(t.Context(), &ask.Client{}, &percaller.Values{}, "ask", "go")
	if err != nil {
		return err.Error()
	}
	return string(result.Get("content"))
}

func card(binding string, streaming bool) string {
	return fmt.Sprintf(`{"supportedInterfaces":[{"url":"http://agent.test/v1","protocolBinding":%q,"protocolVersion":"1.0","tenant":"acme"}],
		"capabilities":{"streaming":%t}}`, binding, streaming)
}

const (
	working   = `{"id":"a/b","status":{"state":"TASK_STATE_WORKING"}}`
	completed = `{"id":"a/b","status":{"state":"TASK_STATE_COMPLETED"},"artifacts":[{"parts":[{"text":"done"}]}]}`
)

func TestABusyAgentIsWaitedFor(t *testing.T) {
	for _, c := range []struct {
		status     int
		retryAfter string
		timeout    time.Duration
		want       string
	}{
		{429, "", 0, `"done"}] polls: 36, cancelled: false`},
		{429, "20", 0, `"done"}] polls: 4, cancelled: false`},
		{503, "20", 0, `"done"}] polls: 4, cancelled: false`},
		{503, "", 0, `HTTP 503 Service Unavailable polls: 8, cancelled: true`},
		{429, "3600", 30 * time.Second, `no change for 30s (callTimeout) polls: 1, cancelled: true`},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, polls, cancelled := time.Now(), 0, false
			got := peer{card("JSONRPC", false), func(w http.ResponseWriter, method string) {
				switch method {
				case "SendMessage":
					fmt.Fprintf(w, `{"result":{"task":%s}}`, working)
				case "CancelTask":
					cancelled = true
				case "GetTask":
					polls++
					if time.Since(start) >= time.Minute {
						fmt.Fprintf(w, `{"result":%s}`, completed)
						return
					}
					w.Header().Set("Retry-After", c.retryAfter)
					w.WriteHeader(c.status)
				}
			}}.call(t, c.timeout)
			check.Holds(t, fmt.Sprintf("%s polls: %d, cancelled: %t", got, polls, cancelled), c.want)
		})
	}
}

func TestTheSizeOfAnEvent(t *testing.T) {
	t.Parallel()
	for size, want := range map[int]string{12 << 20: `[{"type":"text","text":"xxx`, 64 << 20: `agent "p": the response is too large: the limit is 67108864 bytes`} {
		got := peer{card("JSONRPC", true), func(w http.ResponseWriter, _ string) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprintf(w, "data:\n\ndata: {\"result\":{\"message\":{\"parts\":[{\"text\":\"%s\"}]}}}\n\n", strings.Repeat("x", size))
		}}.call(t, 0)
		if !strings.HasPrefix(got, want) {
			t.Errorf("%d bytes: got %.200s", size, got)
		}
	}
}

func TestATaskThatIsGoneIsNotWaitedFor(t *testing.T) {
	var requests []string
	got := peer{card("HTTP+JSON", false), func(w http.ResponseWriter, request string) {
		requests = append(requests, request)
		if len(requests) == 1 {
			fmt.Fprintf(w, `{"task":%s}`, working)
			return
		}
		http.Error(w, `{"error":{"code":404,"message":"task not found"}}`, http.StatusNotFound)
	}}.call(t, 0)
	check.Equal(t, got, `agent "p": HTTP 404 Not Found: task not found`)
	check.Equal(t, fmt.Sprint(requests), "[POST /v1/acme/message:send GET /v1/acme/tasks/a%2Fb POST /v1/acme/tasks/a%2Fb:cancel]")
}

// streamOfArtifacts returns an agent that streams n artifacts, and then adds to the first.
func streamOfArtifacts(n int) peer {
	return peer{card("JSONRPC", true), func(w http.ResponseWriter, _ string) {
		const update = `data: {"result":{"artifactUpdate":{"taskId":"t","append":%t,"artifact":{"artifactId":"%06d","parts":[{"text":%q}]}}}}` + "\n\n"
		w.Header().Set("Content-Type", "text/event-stream")
		for i := range n {
			fmt.Fprintf(w, update, false, i, "a")
		}
		fmt.Fprintf(w, update, true, 0, "b")
		fmt.Fprint(w, `data: {"result":{"statusUpdate":{"taskId":"t","status":{"state":"TASK_STATE_COMPLETED"}}}}`+"\n\n")
	}}
}

func TestAChunkFindsItsArtifact(t *testing.T) {
	check.Equal(t, streamOfArtifacts(2).call(t, 0), `[{"type":"text","text":"ab"},{"type":"text","text":"a"}]`)
}

func BenchmarkManyArtifacts(b *testing.B) {
	for _, n := range []int{3000, 30_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			for b.Loop() {
				streamOfArtifacts(n).call(b, 0)
			}
		})
	}
}
