package toolmux_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
)

// loopSink stands for a provider that costs nothing: it counts the bytes of each
// request, and calls a tool.
type loopSink struct{ bytes int64 }

func (s *loopSink) RoundTrip(req *http.Request) (*http.Response, error) {
	n, err := io.Copy(io.Discard, req.Body)
	s.bytes += n
	const reply = `data: {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"c","function":{"name":"read","arguments":"{}"}}]},"finish_reason":"tool_calls"}]}` + "\n\n"
	return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"text/event-stream"}}, Body: io.NopCloser(strings.NewReader(reply))}, err
}

// BenchmarkClientTurns runs 100 tools and 4 KB results. Its MB/s is of the bytes sent.
func BenchmarkClientTurns(b *testing.B) {
	page := strings.Repeat("a line of \"text\"\n", 240)
	tk := loopToolkit(b, append(loopMany(99), loopTool("read", func(context.Context) (string, error) { return page, nil }))...)
	for _, stored := range []bool{false, true} {
		for _, turns := range []int{2, 20, 200, 1000} {
			b.Run(fmt.Sprintf("stored=%v/turns=%d", stored, turns), func(b *testing.B) {
				sink := &loopSink{}
				model, _ := toolmux.NewModel(toolmux.LLMConfig{BaseURL: "https://models.example", Model: "m", HTTPClient: &http.Client{Transport: sink}})
				client := &toolmux.Client{Toolkit: tk, Model: model, MaxTurns: turns}
				in := toolmux.Input{Prompt: "Go."}
				b.ReportAllocs()
				for b.Loop() {
					if sink.bytes = 0; stored {
						client.Store, in.ConversationID = loopStore(), "c"
					}
					loopRun(b, client, in)
				}
				b.SetBytes(sink.bytes)
				b.ReportMetric(float64(sink.bytes), "sent-B/op")
			})
		}
	}
}
