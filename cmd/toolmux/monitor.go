package main

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/toolmux/toolmux"
)

// maxSeries bounds the tools that are counted apart, since a server can keep making
// up new names. The rest are counted as otherTools, which no tool can be called.
const (
	maxSeries  = 2000
	otherTools = "(other)"
)

type outcome int

const (
	succeeded outcome = iota
	failed
	pending
	canceled
)

var outcomeNames = [...]string{"ok", "error", "pending", "canceled"}

// bounds are the upper ends of the latency buckets, in seconds.
var bounds = [...]float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120}

// A monitor counts and logs calls. Its counts feed both Prometheus and the page.
type monitor struct {
	log      slog.Handler // nil logs no calls
	inFlight atomic.Int64

	mu    sync.RWMutex
	tools map[string]*toolStats
}

type toolStats struct {
	server string

	mu sync.Mutex
	tally
}

type tally struct {
	outcomes       [len(outcomeNames)]uint64
	buckets        [len(bounds) + 1]uint64
	calls          uint64
	total, slowest time.Duration
}

// middleware is the monitor as a toolmux.Middleware.
func (m *monitor) middleware(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		start := time.Now()
		m.inFlight.Add(1)
		result, err := next(ctx, call)
		m.inFlight.Add(-1)
		took, end := time.Since(start), outcomeOf(ctx, result, err)
		m.statsOf(&call.Tool).add(end, took)
		if m.log != nil {
			caller := call.Caller.Name
			if strings.HasPrefix(caller, "anonymous#") { // the rest derives from a credential
				caller = "anonymous"
			}
			// A record made by hand spares the logger's walk of the stack.
			record := slog.NewRecord(start.Add(took), slog.LevelInfo, "call", 0)
			record.AddAttrs(slog.String("caller", caller), slog.String("tool", call.Tool.Name),
				slog.Float64("ms", float64(took.Microseconds())/1000), slog.String("outcome", outcomeNames[end]))
			_ = m.log.Handle(ctx, record)
		}
		return result, err
	}
}

// awaitIdle returns once no call has run for a moment, which lets the last reply go out.
func (m *monitor) awaitIdle(ctx context.Context) error {
	for ticks := time.Tick(50 * time.Millisecond); ; {
		idle := m.inFlight.Load() == 0
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticks:
		}
		if idle && m.inFlight.Load() == 0 {
			return nil
		}
	}
}

func outcomeOf(ctx context.Context, result *toolmux.Result, err error) outcome {
	switch {
	case err == nil && !result.IsError():
		return succeeded
	case ctx.Err() != nil:
		return canceled
	case errors.Is(err, toolmux.ErrPending) || err == nil && errors.Is(result.Err(), toolmux.ErrPending):
		return pending
	}
	return failed
}

func (m *monitor) statsOf(tool *toolmux.ToolInfo) *toolStats {
	m.mu.RLock()
	stats := m.tools[tool.Name]
	m.mu.RUnlock()
	if stats != nil {
		return stats
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	name, server := tool.Name, origin(tool)
	if m.tools[name] == nil && len(m.tools) >= maxSeries {
		name, server = otherTools, otherTools
	}
	if m.tools[name] == nil {
		m.tools[strings.Clone(name)] = &toolStats{server: strings.ToValidUTF8(server, "?")}
	}
	return m.tools[name]
}

func (s *toolStats) add(end outcome, took time.Duration) {
	bucket, _ := slices.BinarySearch(bounds[:], took.Seconds())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[end]++
	s.buckets[bucket]++
	s.calls++
	s.total += took
	s.slowest = max(s.slowest, took)
}

// each calls f with the counts of each tool that has been called.
func (m *monitor) each(f func(tool, server string, t tally)) {
	m.mu.RLock()
	tools := maps.Clone(m.tools)
	m.mu.RUnlock()
	for name, stats := range tools {
		stats.mu.Lock()
		t := stats.tally
		stats.mu.Unlock()
		f(name, stats.server, t)
	}
}

// collect is a prometheus.CollectorFunc, with the gateway's state beside the calls.
func (g *gateway) collect(out chan<- prometheus.Metric) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("toolmux_"+name, help, labels, nil)
	}
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	calls := describe("calls_total", "Finished tool calls.", "tool", "server", "outcome")
	durations := describe("call_duration_seconds", "How long tool calls took.", "tool", "server")
	g.monitor.each(func(tool, server string, t tally) {
		for end, n := range t.outcomes {
			out <- prometheus.MustNewConstMetric(calls, prometheus.CounterValue, float64(n), tool, server, outcomeNames[end])
		}
		buckets, below := make(map[float64]uint64, len(bounds)), uint64(0)
		for i, bound := range bounds {
			below += t.buckets[i]
			buckets[bound] = below
		}
		out <- prometheus.MustNewConstHistogram(durations, t.calls, t.total.Seconds(), buckets, tool, server)
	})
	gauge(describe("calls_in_flight", "Tool calls that are running."), g.monitor.inFlight.Load())
	gauge(describe("tools", "Tools in the catalog."), int64(len(g.tk.Tools())))
	states := describe("server_state", "1 for the state that a server is in.", "server", "kind", "state")
	withheld := describe("tools_withheld", "Tools that differ from the lock file.", "server")
	for kind, statuses := range g.statuses() {
		for name, status := range statuses {
			gauge(states, 1, name, kind, string(status.State))
			if kind == "mcp" {
				gauge(withheld, int64(len(status.Withheld)), name)
			}
		}
	}
	reloaded := int64(1)
	if g.reloadError() != "" {
		reloaded = 0
	}
	gauge(describe("config_reload_ok", "0 while the config files hold an edit that was refused."), reloaded)
}
