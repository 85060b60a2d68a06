package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
)

func callEvent(tool string, outcome toolmux.Outcome) toolmux.Event {
	return toolmux.Event{Method: "tools/call", Outcome: outcome, Time: time.Now(), Call: toolmux.Call{Tool: toolmux.ToolInfo{Name: tool, Source: toolmux.SourceMCP}}}
}

func TestHistoryIsBoundedAndKeepsFailures(t *testing.T) {
	h := &history{content: true}
	failure := callEvent("failed", toolmux.OutcomeError)
	failure.Err, failure.Call.Args = errors.New(strings.Repeat("é", 1<<20)), make([]byte, 1<<20)
	h.add(&failure)
	for i := range 3 * keptCalls {
		e := callEvent(fmt.Sprint(i), toolmux.OutcomeOK)
		e.Time = failure.Time.Add(time.Duration(i + 1))
		h.add(&e)
	}
	calls := h.newestFirst()
	last := calls[len(calls)-1]
	check.Same(t, []any{len(calls), calls[0].Name, calls[keptCalls-1].Name, last.Name, len(last.Error), len(last.Arguments)}, "[201 599 400 failed 8195 8195]")
}

func TestMonitorBoundsItsLabels(t *testing.T) {
	m := &monitor{tools: map[string]*toolStats{}}
	for i := range maxSeries + 50 {
		m.onEvent(t.Context(), callEvent(fmt.Sprint("tool", i), toolmux.OutcomeOK))
	}
	if len(m.tools) != maxSeries+1 || m.tools[otherTools].calls != 50 {
		t.Errorf("there are %d series", len(m.tools))
	}
}

func BenchmarkMonitor(b *testing.B) {
	for _, format := range []string{"none", "text", "json"} {
		b.Run(format, func(b *testing.B) {
			m := &monitor{tools: map[string]*toolStats{}}
			if format != "none" {
				m.log = logHandler(newLogBuffer(io.Discard), format, false)
			}
			e := callEvent("files_read", toolmux.OutcomeOK)
			for b.Loop() {
				m.onEvent(b.Context(), e)
			}
		})
	}
}

// A fullDisk refuses writes until it has room again.
type fullDisk struct {
	full    atomic.Bool
	written strings.Builder
}

func (d *fullDisk) Write(data []byte) (int, error) {
	if d.full.Load() {
		return 0, syscall.ENOSPC
	}
	return d.written.Write(data)
}

func TestTheLogGoesOnAfterAFailedWrite(t *testing.T) {
	var disk fullDisk
	log := eagerLog{newLogBuffer(&disk)}
	disk.full.Store(true)
	fmt.Fprintln(log, "lost")
	disk.full.Store(false)
	fmt.Fprintln(log, "kept")
	if got := disk.written.String(); got != "kept\n" {
		t.Errorf("the log has %q", got)
	}
}
