//go:build unix

package faults

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// Fifty clients of both eras call through the gateway while its servers are killed, stalled and reconfigured.
// They are one caller with one instance of each server, so that every fault hits calls of many.
func TestFaults(t *testing.T) {
	const clients, faults, seed = 50, 100, 1
	openFiles := func() (open []string) {
		files, _ := os.ReadDir("/dev/fd")
		for _, file := range files {
			target, _ := os.Readlink("/dev/fd/" + file.Name())
			open = append(open, file.Name()+" "+target)
		}
		return open
	}
	if r, w, err := os.Pipe(); err == nil { // the first pipe opens the runtime's poller, for good
		r.Close()
		w.Close()
	}
	goroutines, files, journal := goleak.IgnoreCurrent(), openFiles(), kittest.Journal(t)
	servers := kittest.Servers{}
	for name, era := range map[string]string{"old1": mcptest.Old, "old2": mcptest.Old, "new1": mcptest.New, "new2": mcptest.New} {
		config := kittest.Stdio(mcptest.Options{Era: era, Journal: journal, Only: []string{"echo", "progress", "elicit", "pid"}})
		config.CallTimeout, config.Instance = 2*time.Second, "caller"
		servers[name] = config
	}
	names := slices.Sorted(maps.Keys(servers))
	tk := kittest.Load(t, servers, toolmux.LoadOptions{Retry: true})
	server, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}})
	if err != nil {
		t.Fatal(err)
	}

	var (
		running  sync.WaitGroup
		over     atomic.Bool
		outcomes faultCounts
	)
	web := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 2 * clients}}
	for i := range clients {
		running.Go(func() {
			random, me := rand.New(rand.NewPCG(seed, uint64(i))), fmt.Sprintf("client%d-", i)
			session := faultClient(t, me, server.URL(), web, []string{mcptest.Old, mcptest.New}[i%2])
			if session == nil {
				return
			}
			defer session.Close()
			for n := 0; !over.Load(); n++ {
				tool := []string{"echo", "echo", "progress", "elicit"}[random.IntN(4)]
				outcomes.add(tool + " " + faultCall(t, session, names[random.IntN(len(names))]+"_"+tool, me+strconv.Itoa(n), random))
				time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
			}
		})
	}

	var faulting sync.WaitGroup
	var reloading sync.Mutex
	for i, name := range names {
		faulting.Go(func() {
			random := rand.New(rand.NewPCG(seed, uint64(clients+i)))
			for n := range faults / len(names) {
				time.Sleep(time.Duration(random.IntN(60)) * time.Millisecond)
				var pid int // of a child that has just answered, and that nothing else ends
				check.Eventually(t, func() bool {
					pid, _ = strconv.Atoi(kittest.Call(t.Context(), tk, name+"_pid", `{}`))
					return pid > 0
				})
				switch random.IntN(3) {
				case 0:
					_ = syscall.Kill(pid, syscall.SIGKILL)
				case 1:
					_ = syscall.Kill(pid, syscall.SIGSTOP)
					time.Sleep(time.Duration(random.IntN(100)) * time.Millisecond)
					_ = syscall.Kill(pid, syscall.SIGCONT)
				default:
					reloading.Lock()
					config := servers[name]
					config.Env = map[string]string{"N": strconv.Itoa(n)}
					servers[name] = config
					if err := tk.Reload(t.Context(), &toolmux.Config{MCPServers: servers}); err != nil {
						t.Error(err)
					}
					reloading.Unlock()
				}
			}
		})
	}
	faulting.Wait()
	over.Store(true)
	running.Wait()
	web.CloseIdleConnections()
	if err := server.Shutdown(t.Context()); err != nil {
		t.Error(err)
	}
	tk.Close()

	calls := mcptest.Journal(journal, "call")
	if unique := slices.Compact(slices.Sorted(slices.Values(calls))); len(unique) != len(calls) {
		t.Errorf("%d calls ran twice", len(calls)-len(unique))
	}
	t.Logf("%d processes ran %d calls: %v", len(mcptest.Journal(journal, "pid")), len(calls), outcomes.counts)
	for _, tool := range []string{"echo", "progress", "elicit"} {
		if outcomes.counts[tool+" ok"] < clients/2 {
			t.Errorf("few calls of %s worked", tool)
		}
	}
	if left := mcptest.Running(journal); len(left) > 0 {
		t.Errorf("the processes %v are left", left)
	}
	goleak.VerifyNone(t, goroutines)
	if now := openFiles(); len(now) > len(files) {
		t.Errorf("the open files were %q, and are %q", files, now)
	}
}

// faultClient returns a client that fails the test if it gets what is another's.
func faultClient(t *testing.T, me, url string, web *http.Client, era string) *mcp.ClientSession {
	mine := func(what, text string) {
		if !strings.HasPrefix(text, me) {
			t.Errorf("%s got the %s %q", me, what, text)
		}
	}
	client := mcp.NewClient(&mcp.Implementation{Name: me}, &mcp.ClientOptions{
		ProgressNotificationHandler: func(_ context.Context, req *mcp.ProgressNotificationClientRequest) {
			mine("progress", req.Params.Message)
		},
		// An old server's question may come on any call of its instance. The reply shows that the answer found its way.
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": req.Params.Message}}, nil
		},
	})
	session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: web}, &mcp.ClientSessionOptions{ProtocolVersion: era})
	if err != nil {
		t.Error(err)
	}
	return session
}

// faultCall makes one call, checks its reply, and says how it ended.
func faultCall(t *testing.T, session *mcp.ClientSession, tool, id string, random *rand.Rand) string {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	defer cancel()
	params := &mcp.CallToolParams{Name: tool, Arguments: map[string]any{"id": id, "text": id, "count": 1, "ms": random.IntN(10)}}
	if strings.HasSuffix(tool, "progress") {
		params.SetProgressToken("the same for all")
	}
	result, err := session.CallTool(ctx, params)
	text := fmt.Sprint(err)
	if err == nil {
		text = result.Content[0].(*mcp.TextContent).Text
	}
	if err == nil && !result.IsError {
		if strings.TrimPrefix(text, "accept ") != id {
			t.Errorf("%s got the reply %q", id, text)
		}
		return "ok"
	}
	for _, outcome := range []string{"unknown, and", "did not run", "nothing was run", "timed out"} {
		if strings.Contains(text, outcome) {
			return strings.TrimSuffix(outcome, ", and")
		}
	}
	t.Errorf("%s of %s: %s", id, tool, text)
	return "failed"
}
