//go:build linux

package replicas

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
)

const (
	longTurns   = 500
	resultBytes = 20_000
	window      = 100_000
)

// A reader stands in for the network and a provider, so that all that its process writes goes to
// the store. It refuses a request that is over the window, and otherwise asks for the next page.
type reader struct{ page int }

func (r *reader) RoundTrip(req *http.Request) (*http.Response, error) {
	size, err := io.Copy(io.Discard, req.Body)
	if err != nil || size > 4*window {
		return nil, fmt.Errorf("a request has %d bytes: %w", size, err)
	}
	r.page++
	message := fmt.Sprintf(`{"tool_calls":[{"id":"call_%d","function":{"name":"read","arguments":"{\"Page\":%[1]d}"}}]}`, r.page)
	if r.page > longTurns {
		message = `{"content":"Done."}`
	}
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(`{"choices":[{"message":` + message + `}]}`))}, nil
}

// pageText is random, so that PostgreSQL can't compress it.
func pageText(page int) string {
	data := make([]byte, resultBytes*3/4)
	_, _ = rand.NewChaCha8([32]byte{byte(page), byte(page >> 8)}).Read(data)
	return base64.StdEncoding.EncodeToString(data)
}

// readOn starts the long conversation in a store, or goes on with it. It calls onPage inside each call of the tool.
func readOn(t testing.TB, store toolmux.ConversationStore, onPage func(int)) {
	read := toolmux.NativeTool("read", "Reads a page.", func(_ context.Context, in struct{ Page int }) (string, error) {
		onPage(in.Page)
		return pageText(in.Page), nil
	})
	client := &toolmux.Client{Toolkit: kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{read}}), Store: store, ContextTokens: window, MaxTurns: longTurns + 1}
	in := toolmux.Input{Conversation: check.Must(client.Conversation(t.Context(), "long"))(t)}
	if len(in.Conversation.Messages) == 0 {
		in.Prompt = "Read it all."
	}
	provider := &http.Client{Transport: &reader{page: len(in.Conversation.Messages) / 2}}
	client.Model = check.Must(toolmux.NewModel(toolmux.LLMConfig{BaseURL: "https://models.example", Model: "m", HTTPClient: provider}))(t)
	check.Same(t, check.Must(client.Run(t.Context(), in))(t).Text, "Done.")
}

const storeVariable = "TOOLMUX_TEST_LONG_RUN_STORE"

// runProcess is the process that is killed. It prints each page, and the bytes that it has written by then.
func runProcess(t *testing.T, location string) {
	report := func(page int) {
		_, counts, _ := strings.Cut(string(check.Must(os.ReadFile("/proc/self/io"))(t)), "wchar: ")
		fmt.Println("page", page, strings.Fields(counts)[0])
		if page == longTurns/2 {
			time.Sleep(time.Minute) // the kill comes during this call
		}
	}
	store := check.Must(toolmux.OpenTaskStore(t.Context(), location, nil))(t)
	defer store.Close()
	readOn(t, store, report)
	report(longTurns + 1)
}

// runAndKill runs the conversation in one process, kills that half way, and finishes it in another.
// It returns the size of the transcript, and the bytes that both have passed to the system's write calls.
func runAndKill(t *testing.T, location string) (size, written int) {
	next := 1
	for _, killed := range []bool{true, false} {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestLongRun$")
		cmd.Env = append(os.Environ(), storeVariable+"="+location)
		lines := bufio.NewScanner(check.Must(cmd.StdoutPipe())(t))
		check.Must(0, cmd.Start())(t)
		var page, bytes int
		for lines.Scan() {
			if _, err := fmt.Sscanf(lines.Text(), "page %d %d", &page, &bytes); err != nil {
				t.Log(lines.Text())
				continue
			}
			check.Equal(t, page, next) // no call runs twice
			next++
			if page == longTurns/2 {
				check.Must(0, cmd.Process.Kill())(t)
			}
		}
		if err := cmd.Wait(); (err != nil) != killed {
			t.Fatalf("the process ended with %v", err)
		}
		written += bytes
	}
	store := check.Must(toolmux.OpenTaskStore(t.Context(), location, nil))(t)
	defer store.Close()
	conv := check.Must((&toolmux.Client{Store: store}).Conversation(t.Context(), "long"))(t)
	if len(conv.Messages) != 2*longTurns+2 {
		t.Fatalf("%d messages are stored", len(conv.Messages))
	}
	for page := 1; page <= longTurns; page++ {
		if text := conv.Messages[2*page].Text; page == longTurns/2 {
			check.Holds(t, text, "may or may not have run")
		} else if text != pageText(page) {
			t.Fatalf("page %d is stored as %.100q", page, text)
		}
	}
	return len(check.Must(json.Marshal(conv))(t)), written
}

func TestLongRun(t *testing.T) {
	if location := os.Getenv(storeVariable); location != "" {
		runProcess(t, location)
		return
	}
	atMostThrice := func(t *testing.T, what string, written, size int) {
		t.Logf("%s: %d bytes for a transcript of %d, or %.2f times", what, written, size, float64(written)/float64(size))
		if written < size || written > 3*size {
			t.Fail()
		}
	}
	t.Run("files", func(t *testing.T) {
		size, written := runAndKill(t, "file:"+t.TempDir())
		atMostThrice(t, "written", written, size)
	})
	t.Run("PostgreSQL", func(t *testing.T) {
		url := startPostgres(t).newDatabase(t)
		db := connect(t, url)
		position := func() (bytes int) {
			check.Must(0, db.QueryRow(`SELECT (pg_current_wal_insert_lsn() - '0/0')::bigint`).Scan(&bytes))(t)
			return bytes
		}
		before := position()
		size, written := runAndKill(t, url)
		atMostThrice(t, "sent", written, size)
		atMostThrice(t, "in the write-ahead log", position()-before, size)
	})
}

// BenchmarkLongRun reports the process's CPU time for a turn: the mean of turns 26 to 75, and that of the last 50.
func BenchmarkLongRun(b *testing.B) {
	p := startPostgres(b)
	for name, location := range map[string]func() string{
		"memory":     func() string { return "memory" },
		"files":      func() string { return "file:" + b.TempDir() },
		"PostgreSQL": func() string { return p.newDatabase(b) },
	} {
		b.Run(name, func(b *testing.B) {
			var cpu [longTurns + 1]int64
			for b.Loop() {
				store := check.Must(toolmux.OpenTaskStore(b.Context(), location(), nil))(b)
				readOn(b, store, func(page int) {
					var usage syscall.Rusage
					_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
					cpu[page] += usage.Utime.Nano() + usage.Stime.Nano()
				})
				store.Close()
			}
			perTurn := func(from, to int) float64 { return float64(cpu[to]-cpu[from]) / float64((to-from)*b.N) / 1000 }
			b.ReportMetric(perTurn(25, 75), "µs/turn-50")
			b.ReportMetric(perTurn(longTurns-50, longTurns), "µs/turn-last")
		})
	}
}
