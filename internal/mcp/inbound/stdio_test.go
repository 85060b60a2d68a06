package inbound

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/testing/check"
)

const initialize = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-03-26","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}}`

func newPipeServer() (*Server, *mirror) {
	backend := &mirror{waiting: make(chan struct{}, 100)}
	return NewServer(&mcp.Implementation{Name: "test"}, backend, slog.New(slog.DiscardHandler)), backend
}

func TestPipeConversation(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, backend := newPipeServer()
		in, send := io.Pipe()
		replies, out := io.Pipe()
		done := make(chan error)
		go func() { done <- server.ServePipe(t.Context(), in, out, 200_000, nil) }()
		lines := bufio.NewReader(replies)
		for _, step := range [][]string{ // a message, then what each reply holds
			{call(1, "echo"), "invalid during session initialization"},
			{initialize + "\r", `"protocolVersion":"2025-03-26"`},
			{""},
			{"hello", `"id":null,"error":{"code":-32700`},
			{`{"jsonrpc":"1.0"}`, `"code":-32600`},
			{strings.Repeat("x", 200_001), "larger than the limit of 200000 bytes"},
			{`{"jsonrpc":"2.0","id":2,"method":"tools/call","params":{"name":"report","_meta":{"progressToken":"p"}}}`, `"progressToken":"p"`, `"data":[ 1]`, `"id":2,"result"`},
			{call(3, "ask"), `"id":"toolmux-1","method":"elicitation/create"`},
			{`{"jsonrpc":"2.0","id":"toolmux-1","result":{"action":"accept","content":{"n":9007199254740993}}}`, `"n":9007199254740993`},
			{call(4, "wait")},
			{call(4, "echo"), "duplicate in-flight"},
			{`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":4}}`},
			{"[" + call(5, "echo") + "]", `[{"jsonrpc":"2.0","id":5,"result"`},
			{"[]", "the batch is empty"},
			{"[1]", `"code":-32600`},
			{"[" + call(7, "echo") + "," + call(7, "echo") + "]", "repeats an id"},
			{`{"jsonrpc":"2.0","id":8,"method":"tools/call","params":{"name":"echo","arguments":` + strings.Repeat("[", 999) + strings.Repeat("]", 999) + "}}", `"id":8,"error"`},
			{`{"jsonrpc":"2.0","id":6,"method":"ping"}`, `"id":6,"result":{}`},
		} {
			go func() { _, _ = io.WriteString(send, step[0]+"\n") }()
			for _, want := range step[1:] {
				if got, _ := lines.ReadString('\n'); !strings.Contains(got, want) {
					t.Fatalf("after %.80s: got %.300s, want %s", step[0], got, want)
				}
			}
			synctest.Wait()
		}
		send.Close()
		if err := <-done; err != nil || backend.byLane.Load() != 3 {
			t.Errorf("got %v, with %d calls by the lane", err, backend.byLane.Load())
		}
	})
}

// A script that writes its requests and closes its end still gets every response.
func TestPipeAnswersAfterItsInputEnds(t *testing.T) {
	server, _ := newPipeServer()
	var out strings.Builder
	script := initialize + "\n" + call(1, "echo") + "\n" + `{"jsonrpc":"2.0","id":2,"method":"prompts/list"}`
	if err := server.ServePipe(t.Context(), strings.NewReader(script), &out, 1000, nil); err != nil || strings.Count(out.String(), `"result"`) != 3 {
		t.Errorf("got %v and\n%s", err, &out)
	}
}

// Whatever comes in, only whole messages go out, and the server stops.
func FuzzPipe(f *testing.F) {
	for _, seed := range []string{call(1, "report"), call(1, "ask") + "\n" + call(1, "wait"), "[]\n[1]", "{\n}", "\xff\x00", `{"jsonrpc":"2.0","id":"toolmux-1"}`, initialize} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input string) {
		synctest.Test(t, func(t *testing.T) {
			server, _ := newPipeServer()
			var out strings.Builder
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			_ = server.ServePipe(ctx, strings.NewReader(initialize+"\n"+input), &out, 4096, nil)
			synctest.Wait()
			for line := range strings.Lines(out.String()) {
				if !json.Valid([]byte(line)) {
					t.Fatalf("wrote %q", line)
				}
			}
		})
	})
}

// @ai-sdk/mcp gives server/discover a second, and then falls back to the old era.
func TestPipeTakesAHandshakeAfterADiscovery(t *testing.T) {
	const discover = `{"jsonrpc":"2.0","id":"d","method":"server/discover","params":{"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
	for _, pause := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server, _ := newPipeServer()
			in, send := io.Pipe()
			go func() {
				defer send.Close()
				for i, line := range []string{discover, initialize, call(1, "echo"), strings.Replace(initialize, `"id":0`, `"id":2`, 1)} {
					_, _ = io.WriteString(send, line+"\n")
					if pause || i > 0 {
						synctest.Wait()
					}
				}
			}()
			var out strings.Builder
			check.Equal(t, server.ServePipe(t.Context(), in, &out, 1000, nil), nil)
			check.Holds(t, &out, `"id":"d","result"`, `"id":0,"result"`, `"protocolVersion":"2025-03-26"`, `"capabilities":{"elicitation":{}}`, `"id":2,"error"`)
		})
	}
}

func TestPipeBoundsItsCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, _ := newPipeServer()
		server.Budgets = budget.NewSet()
		server.Budgets.SetLimits(2, 50_000)
		in, send := io.Pipe()
		replies, out := io.Pipe()
		defer send.Close()
		go func() { _ = server.ServePipe(t.Context(), in, out, 200_000, nil) }()
		large := func(id int, tool string) string {
			return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":"tools/call","params":{"name":%q,"arguments":{"a":%q}}}`, id, tool, strings.Repeat("x", 30_000))
		}
		lines := bufio.NewReader(replies)
		for _, step := range [][]string{ // a message, then what its reply holds
			{initialize, `"protocolVersion"`},
			{large(1, "wait")},
			{large(2, "echo"), `"id":2,"error"`, "limits.bytes"},
			{call(3, "wait")},
			{call(4, "echo"), `"id":4,"error"`, "limits.calls"},
			{"[" + call(5, "echo") + "]", `"id":5,"error"`, "limits.calls"},
			{`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":1}}`},
			{large(6, "echo"), `"id":6,"result"`},
			{large(7, "echo"), `"id":7,"result"`},
			{`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}`},
		} {
			_, _ = io.WriteString(send, step[0]+"\n")
			if len(step) > 1 {
				check.Holds(t, check.Must(lines.ReadString('\n'))(t), step[1:]...)
			}
			synctest.Wait()
		}
	})
}
