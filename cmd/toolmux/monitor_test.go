package main

import (
	"context"
	"fmt"
	"io"
	"testing"

	"github.com/toolmux/toolmux"
)

func succeed(context.Context, *toolmux.Call) (*toolmux.Result, error) { return &toolmux.Result{}, nil }

func TestMonitorBoundsItsLabels(t *testing.T) {
	m := &monitor{tools: map[string]*toolStats{}}
	for i := range maxSeries + 50 {
		_, _ = m.middleware(succeed)(t.Context(), &toolmux.Call{Tool: toolmux.ToolInfo{Name: fmt.Sprint("tool", i)}})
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
			run, call := m.middleware(succeed), &toolmux.Call{Tool: toolmux.ToolInfo{Name: "files_read"}, Caller: toolmux.Caller{Name: "ci"}}
			for b.Loop() {
				_, _ = run(b.Context(), call)
			}
		})
	}
}
