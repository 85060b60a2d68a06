package upstream

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// piped returns a server whose input the test reads.
func piped(t *testing.T) (*Server, *io.PipeReader) {
	s, w := scripted(t, Config{})
	input, in := io.Pipe()
	stop := func(time.Duration) { w.conn.abort(io.EOF) }
	w.conn.transport = &stdio{conn: w.conn, in: in, out: input, stop: stop, writing: make(chan struct{}, 1)}
	return s, input
}

func TestALargeRequestThatIsAbandonedHalfWrittenArrivesWhole(t *testing.T) {
	s, input := piped(t)
	words := strings.Repeat("word ", largeRequest)
	call := toolCall("a", "{\r\n\"text\":\""+words+"\"\n}")
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan string)
	go func() { done <- text(s.Do(ctx, call)) }()
	lines := bufio.NewReader(input)
	check.Must(lines.Peek(1))(t)
	cancel()
	want(t, <-done, "canceled")
	clear(call.Params.Get("arguments")) // the caller may use its buffer again

	request := object(check.Must(lines.ReadString('\n'))(t))
	check.Equal(t, request.Object("params").Object("arguments").Text("text") == words, true)
	want(t, check.Must(lines.ReadString('\n'))(t), "notifications/cancelled")
}

func TestALargeRequestThatIsCutOffHasNotRun(t *testing.T) {
	s, input := piped(t)
	c := s.conn.Load()
	call := toolCall("a", `{"text":"`+strings.Repeat("x", 2*largeRequest)+`"}`)
	done := make(chan error)
	go func() {
		_, err := c.call(t.Context(), call, call.Params)
		done <- err
	}()
	check.Must(io.CopyN(io.Discard, input, largeRequest))(t)
	input.Close()
	check.Equal(t, errors.As(<-done, new(notRun)), true)
}
