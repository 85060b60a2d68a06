// Package startup tests that `toolmux serve --stdio` lists real Node servers from its cache, and times that.
package startup

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"

	"github.com/toolmux/toolmux/interop/internal/support"
)

// open starts a server, and returns its session and its tools.
func open(ctx context.Context, command []string, opts *mcp.ClientOptions) (*mcp.ClientSession, []string, error) {
	transport := &mcp.CommandTransport{Command: exec.Command(command[0], command[1:]...)}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "editor"}, opts).Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: "2025-11-25"})
	if err != nil {
		return nil, nil, err
	}
	list, err := session.ListTools(ctx, nil)
	if err != nil {
		session.Close()
		return nil, nil, err
	}
	var names []string
	for _, tool := range list.Tools {
		names = append(names, tool.Name)
	}
	return session, names, nil
}

// gateway returns the command of a gateway of these servers, with a cache of its own.
func gateway(t testing.TB, servers [][]string) []string {
	entries := map[string]any{}
	for i, command := range servers {
		entries[fmt.Sprint("s", i)] = map[string]any{"command": command, "timeout": 300_000}
	}
	config := support.Config(t, map[string]any{"mcpServers": entries})
	return []string{support.Command(t), "serve", "--stdio", "--config", config, "--load-wait", "5m", "--cache-dir", filepath.Join(t.TempDir(), "cache")}
}

// run returns the tools of one run's first list, and how long after its start they came.
func run(t testing.TB, command []string, opts *mcp.ClientOptions) ([]string, time.Duration) {
	began := time.Now()
	session, tools, err := open(t.Context(), command, opts)
	took := time.Since(began)
	if err != nil {
		t.Fatal(err)
	}
	session.Close()
	return tools, took
}

// server-everything has a tool that it lists only for a client that takes questions.
func TestEachKindOfClientGetsItsOwnCachedLists(t *testing.T) {
	const tool = "s0_trigger-elicitation-request"
	asks := &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return nil, nil }}
	command := gateway(t, [][]string{{support.Node(t), support.Script(t, "mcp-server-everything")}})
	for _, opts := range []*mcp.ClientOptions{asks, nil} {
		session, _, err := open(t.Context(), command, opts)
		if err != nil {
			t.Fatal(err)
		}
		// The second client is first shown the other's list, and then its own.
		for end := time.Now().Add(time.Minute); ; time.Sleep(20 * time.Millisecond) {
			list, err := session.ListTools(t.Context(), nil)
			if err != nil || time.Now().After(end) {
				t.Fatalf("the list never came right: %v", err)
			}
			if slices.ContainsFunc(list.Tools, func(t *mcp.Tool) bool { return t.Name == tool }) == (opts == asks) {
				break
			}
		}
		if _, err := session.ListPrompts(t.Context(), nil); err != nil {
			t.Error(err)
		}
		if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "s0_echo", Arguments: map[string]any{"message": "up"}}); err != nil {
			t.Error(err)
		}
		session.Close()
	}
	for _, opts := range []*mcp.ClientOptions{asks, nil} {
		tools, _ := run(t, append(command, "--load-wait", "0"), opts)
		if !slices.Contains(tools, "s0_echo") || slices.Contains(tools, tool) != (opts == asks) {
			t.Errorf("a client that takes questions: %v; its tools: %v", opts == asks, tools)
		}
	}
}

// BenchmarkSecondStart times a client until it has the tools of 20 servers: when it starts
// them all at once by itself, and when it starts a gateway that has run before.
func BenchmarkSecondStart(b *testing.B) {
	var servers [][]string
	for i := range 20 {
		name := []string{"everything", "memory", "filesystem"}[i%3]
		command := []string{support.Node(b), support.Script(b, "mcp-server-"+name)}
		if name == "filesystem" {
			command = append(command, b.TempDir())
		}
		servers = append(servers, command)
	}
	command := gateway(b, servers)
	all, _ := run(b, command, nil)
	var direct, through time.Duration
	for b.Loop() {
		direct += startDirectly(b, servers)
		tools, took := run(b, command, nil)
		if len(tools) < len(all) {
			b.Fatalf("the second run lists %d tools, and the first had %d", len(tools), len(all))
		}
		through += took
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(float64(len(all)), "tools")
	b.ReportMetric(direct.Seconds()*1000/float64(b.N), "ms-directly")
	b.ReportMetric(through.Seconds()*1000/float64(b.N), "ms-toolmux")
	b.ReportMetric(float64(direct)/float64(through), "times-sooner")
}

func startDirectly(b *testing.B, servers [][]string) time.Duration {
	sessions, began := make([]*mcp.ClientSession, len(servers)), time.Now()
	var all errgroup.Group
	for i, command := range servers {
		all.Go(func() (err error) {
			sessions[i], _, err = open(b.Context(), command, nil)
			return err
		})
	}
	err := all.Wait()
	took := time.Since(began)
	for _, session := range sessions {
		if session != nil {
			session.Close()
		}
	}
	if err != nil {
		b.Fatal(err)
	}
	return took
}
