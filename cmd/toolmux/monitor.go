package main

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux"
)

// maxSeries bounds the tools that are counted apart, since a server can keep making
// up new names. The rest are counted as otherTools, which no tool can be called.
const (
	maxSeries  = 2000
	otherTools = "(other)"
)

var outcomes = [...]toolmux.Outcome{toolmux.OutcomeOK, toolmux.OutcomeError, toolmux.OutcomeDenied, toolmux.OutcomePending, toolmux.OutcomeCanceled}

// bounds are the upper ends of the latency buckets, in seconds.
var bounds = [...]float64{.001, .005, .025, .1, .25, 1, 2.5, 10, 30, 120}

// A monitor counts, logs and remembers calls. Its counts feed both Prometheus and the page.
type monitor struct {
	log      slog.Handler // nil logs no calls
	inFlight atomic.Int64
	history  history

	mu    sync.RWMutex
	tools map[string]*toolStats
}

type toolStats struct {
	server string

	mu sync.Mutex
	tally
}

type tally struct {
	outcomes       [len(outcomes)]uint64
	buckets        [len(bounds) + 1]uint64
	calls          uint64
	total, slowest time.Duration
}

func (t *tally) failures() (n uint64) {
	for i, outcome := range outcomes {
		if isFailure(outcome) {
			n += t.outcomes[i]
		}
	}
	return n
}

// countRunning is a toolmux.Middleware, since an event comes only at the end of a call.
func (m *monitor) countRunning(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		m.inFlight.Add(1)
		defer m.inFlight.Add(-1)
		return next(ctx, call)
	}
}

// onEvent is the toolkit's OnEvent.
func (m *monitor) onEvent(ctx context.Context, e toolmux.Event) {
	switch e.Method {
	case "tools/call", "resources/read", "prompts/get":
		m.history.add(&e)
	case "auth":
		if strings.HasPrefix(e.Target, "/mcp") { // a browser always comes to the page without a token first
			m.history.add(&e)
		}
	}
	if e.Method != "tools/call" || e.Call.Tool.Source == "" { // only a tool of the catalog may become a label
		return
	}
	m.statsOf(&e.Call.Tool).add(e.Outcome, e.Duration)
	if m.log != nil {
		// A record made by hand spares the logger's walk of the stack.
		record := slog.NewRecord(e.Time.Add(e.Duration), slog.LevelInfo, "call", 0)
		record.AddAttrs(slog.String("caller", callerName(e.Call.Caller.Name)), slog.String("tool", e.Call.Tool.Name),
			slog.Float64("ms", float64(e.Duration.Microseconds())/1000), slog.String("outcome", string(e.Outcome)))
		_ = m.log.Handle(ctx, record)
	}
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

func (s *toolStats) add(end toolmux.Outcome, took time.Duration) {
	bucket, _ := slices.BinarySearch(bounds[:], took.Seconds())
	s.mu.Lock()
	defer s.mu.Unlock()
	s.outcomes[slices.Index(outcomes[:], end)]++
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
