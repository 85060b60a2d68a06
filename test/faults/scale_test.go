//go:build unix

package faults

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

const remoteEra = "TOOLMUX_TEST_REMOTE_ERA"

// spawnRemote runs an MCP server with 100 tools in another process, so that its cost is not counted.
func spawnRemote(b *testing.B, era string) string {
	cmd := exec.Command(os.Args[0], "-test.run=^$", "-test.bench=^BenchmarkThousandCallers$")
	cmd.Env, cmd.Stderr = append(os.Environ(), remoteEra+"="+era), os.Stderr
	_, _ = cmd.StdinPipe() // it closes if this process dies
	stdout, _ := cmd.StdoutPipe()
	check.Same(b, cmd.Start(), "<nil>")
	b.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	for lines := bufio.NewScanner(stdout); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), "http://") {
			return lines.Text()
		}
	}
	b.Fatal("the server did not start")
	return ""
}

// BenchmarkThousandCallers compares 1,000 callers who have their own keys to a remote server with
// the same callers on one shared session. The calls are made from Go, so no front dilutes the ratio.
func BenchmarkThousandCallers(b *testing.B) {
	if era := os.Getenv(remoteEra); era != "" {
		handler, _ := mcptest.Options{Era: era, Many: 100}.Handler()
		fmt.Println("\n" + httptest.NewServer(handler).URL)
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(0)
	}
	for _, era := range []string{mcptest.New, mcptest.Old} {
		b.Run(era, func(b *testing.B) {
			config := check.Must(toolmux.ParseConfig(fmt.Appendf(nil, `{"mcpServers": {
				"own": {"url": %q, "headers": {"Authorization": "Bearer ${caller:KEY}"}},
				"shared": {"url": %[1]q, "headers": {"Authorization": "Bearer one for all"}, "instance": "shared"}}}`, spawnRemote(b, era))))(b)
			tk := kittest.Open(b, toolmux.Options{Config: config})
			callers := make([]context.Context, 1000)
			for i := range callers {
				name := fmt.Sprint("caller", i)
				callers[i] = toolmux.WithCaller(b.Context(), toolmux.Caller{Name: name, Tools: []string{"*"}, Vars: map[string]string{"KEY": "key of " + name}})
			}
			cpuOf := func(tool string, calls int) float64 {
				began := cpuTime()
				inParallel(calls, func(i int) { check.Same(b, kittest.Call(callers[i%len(callers)], tk, tool, `{"text":"hi"}`), "hi") })
				return float64((cpuTime() - began).Microseconds()) / float64(calls)
			}
			cpuOf("shared_echo", len(callers))
			before := liveMemory()
			cpuOf("own_echo", len(callers))
			added := liveMemory() - before
			check.Equal(b, tk.MCPStatus()["own"].Instances, len(callers))
			var shared, ratios []float64
			for b.Loop() {
				shared = append(shared, cpuOf("shared_echo", 4000))
				ratios = append(ratios, cpuOf("own_echo", 4000)/shared[len(shared)-1])
			}
			b.ReportMetric(added/1e6, "MB-added")
			b.ReportMetric(median(shared), "shared-µs/call")
			b.ReportMetric(median(ratios), "own/shared")
		})
	}
}

// BenchmarkAbandonedSessions opens 10,000 sessions that each make one call and never end.
func BenchmarkAbandonedSessions(b *testing.B) {
	const sessions, limit = 10_000, 32
	if runtime.GOOS != "linux" {
		b.Skip("it counts processes in /proc")
	}
	journal := kittest.Journal(b)
	tk := kittest.Load(b, kittest.Servers{"s": kittest.Stdio(mcptest.Options{Journal: journal, Only: []string{"echo"}})}, toolmux.LoadOptions{})
	url := check.Must(tk.Serve(b.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(b).URL() + "/mcp"
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 16}}
	defer web.CloseIdleConnections()
	post := func(session, body string) (reply, id string) {
		req, _ := http.NewRequestWithContext(b.Context(), http.MethodPost, url, strings.NewReader(`{"jsonrpc":"2.0","id":1,`+body+`}`))
		req.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}, "Mcp-Session-Id": {session}}
		resp, err := web.Do(req)
		if err != nil {
			return err.Error(), ""
		}
		defer resp.Body.Close()
		text, _ := io.ReadAll(resp.Body)
		return string(text), resp.Header.Get("Mcp-Session-Id")
	}
	var counting sync.Mutex
	most := 0
	for b.Loop() {
		inParallel(sessions, func(i int) {
			_, id := post("", `"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}`)
			reply, _ := post(id, `"method":"tools/call","params":{"name":"s_echo","arguments":{"text":"hello"}}`)
			check.Holds(b, reply, "hello")
			if i%20 == 0 {
				counting.Lock()
				defer counting.Unlock()
				most = max(most, processesWith(journal))
			}
		})
	}
	if most > limit || most == 0 {
		b.Errorf("%d processes ran at once", most)
	}
	b.ReportMetric(float64(most), "most-processes")
}

// processesWith counts the processes that have the text in their arguments. A list of
// process ids would not do: the system uses them again before so many have run.
func processesWith(text string) (n int) {
	paths, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, path := range paths {
		if args, _ := os.ReadFile(path); strings.Contains(string(args), text) {
			n++
		}
	}
	return n
}

// inParallel calls f with each number below n, on 16 goroutines.
func inParallel(n int, f func(int)) {
	var next atomic.Int64
	var running sync.WaitGroup
	for range 16 {
		running.Go(func() {
			for i := int(next.Add(1)) - 1; i < n; i = int(next.Add(1)) - 1 {
				f(i)
			}
		})
	}
	running.Wait()
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
