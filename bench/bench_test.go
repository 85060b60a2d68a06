//go:build linux

package main

import (
	"encoding/xml"
	"strings"
	"testing"
	"time"
)

// TestEveryRow runs each contestant on each row for a moment. Measuring fails on
// any wrong reply. Timings are not judged.
func TestEveryRow(t *testing.T) {
	p := plan{rows: rows, eras: []string{"new", "old"}, runs: 1, callers: 4, duration: 20 * time.Millisecond}
	lines, err := p.measure()
	if err != nil {
		t.Fatal(err)
	}
	if len(lines) != 2*len(rows) {
		t.Fatalf("got %d lines for %d rows", len(lines), len(rows))
	}
	for _, l := range lines {
		for _, contestant := range l.contestants() {
			if s := l.medians[contestant]; s.cpu <= 0 || s.perSecond <= 0 || s.p50 > s.p99 || s.peakMemory <= 0 {
				t.Errorf("%s, %s era, %s: %+v", l.name, l.era, contestant, s)
			}
		}
	}
	if err := xml.Unmarshal(drawChart(lines), new(struct{})); err != nil {
		t.Errorf("the chart: %v", err)
	}
}

func TestRatiosAreAgainstTheBetterPeer(t *testing.T) {
	text := summary([]line{{rows[0], "new", map[string]sample{
		ours:  {cpu: 25 * time.Microsecond, peakMemory: 20 << 20},
		goSDK: {cpu: 100 * time.Microsecond, peakMemory: 40 << 20},
		mcpGo: {cpu: 200 * time.Microsecond, peakMemory: 10 << 20},
		floor: {cpu: 20 * time.Microsecond},
	}}})
	for _, want := range []string{"4.00x | 4x, met | 1.2x   | 7% ", "0.50x | 1x, missed"} {
		if !strings.Contains(text, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
}
