//go:build linux

// Package oversight measures what rules, the audit log and tracing add to a small call of the real command.
package oversight

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
	"github.com/toolmux/toolmux/internal/testing/check"
)

type object = map[string]any

const (
	tool  = work.Prefix + "echo"
	round = 500 * time.Millisecond
)

// A gateway is `toolmux serve` in front of a stdio server, and what its calls have cost it.
type gateway struct {
	*process.Process
	callers []func() error
	calls   int
	cpu     time.Duration
}

func start(b *testing.B, bin, era string, callers int, config object, env ...string) *gateway {
	config["mcpServers"] = object{work.Server: object{"command": []string{filepath.Join(bin, "upstream"), "-era", era}}}
	path := filepath.Join(b.TempDir(), "config.json")
	check.Same(b, os.WriteFile(path, check.Must(json.Marshal(config))(b), 0o600), "<nil>")
	free := check.Must(net.Listen("tcp", "127.0.0.1:0"))(b)
	free.Close()
	addr := free.Addr().String()
	g := &gateway{Process: check.Must(process.Start(env, filepath.Join(bin, process.Command), "serve", "--config", path, "--addr", addr))(b)}
	b.Cleanup(g.Stop)
	check.Eventually(b, func() bool {
		if conn, err := load.Dial("http://"+addr, era, ""); err == nil {
			b.Cleanup(func() { conn.Close() })
			g.callers = append(g.callers, conn.Caller(load.Echo(tool, work.SmallText)))
		}
		return len(g.callers) == callers
	})
	return g
}

// run loads the gateway for a round. Any wrong reply ends the benchmark.
func (g *gateway) run(b *testing.B) {
	before := check.Must(g.Usage())(b)
	stats := check.Must(work.Loop(g.callers, round))(b)
	g.calls, g.cpu = g.calls+stats.Calls, g.cpu+check.Must(g.Usage())(b).CPU-before.CPU
}

func (g *gateway) perCall() float64 { return float64(g.cpu.Microseconds()) / float64(g.calls) }

// hundredRules are all about the call's tool and argument, and only the last matches.
func hundredRules() (rules []object) {
	for i := range 99 {
		rules = append(rules, object{"tools": []string{work.Server + "/echo"}, "arguments": object{"text": []string{fmt.Sprintf("secret-%d-*", i)}}, "action": "deny"})
	}
	return append(rules, object{"arguments": object{"limit": []int{10}}, "action": "allow"})
}

// BenchmarkOversight loads two gateways in turns, one with nothing on. A step is one round of each,
// so give it -benchtime 10x. Spans are exported by OTLP over HTTP, for every call unless OTEL_TRACES_SAMPLER is set.
func BenchmarkOversight(b *testing.B) {
	bin := check.Must(process.Build("oversight", false, process.Command, "upstream"))(b)
	for _, era := range []string{work.Old, work.New} {
		for _, callers := range []int{1, 16} {
			for _, part := range []string{"rules", "audit", "tracing", "all"} {
				b.Run(fmt.Sprintf("%s/callers=%d/%s", era, callers, part), func(b *testing.B) { compare(b, bin, era, part, callers) })
			}
		}
	}
}

func compare(b *testing.B, bin, era, part string, callers int) {
	var spans atomic.Int64
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		spans.Add(int64(bytes.Count(body, []byte("tools/call ")))) // in a span's name
	}))
	b.Cleanup(collector.Close)
	config, audit := object{}, filepath.Join(b.TempDir(), "audit.jsonl")
	var env []string
	if part == "rules" || part == "all" {
		config["rules"] = hundredRules()
	}
	if part == "audit" || part == "all" {
		config["audit"] = object{"file": audit}
	}
	if part == "tracing" || part == "all" {
		env = []string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + collector.URL}
	}
	plain, overseen := start(b, bin, era, callers, object{}), start(b, bin, era, callers, config, env...)
	for b.Loop() {
		plain.run(b)
		overseen.run(b)
	}
	overseen.Stop()
	lines, _ := os.ReadFile(audit) // there may be none
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(plain.perCall(), "µs-off")
	b.ReportMetric(overseen.perCall(), "µs-on")
	b.ReportMetric(overseen.perCall()/plain.perCall(), "times")
	b.ReportMetric(float64(spans.Load())/float64(overseen.calls), "spans/call")
	b.ReportMetric(float64(bytes.Count(lines, []byte("\n")))/float64(overseen.calls), "lines/call")
}
