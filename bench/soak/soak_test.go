//go:build linux

package main

import (
	"io"
	"strings"
	"testing"
	"time"
)

// A short soak is too short to level off, but every reply is checked, the
// upstreams must recover, and the files must be closed.
func TestShortSoak(t *testing.T) {
	var out strings.Builder
	r, err := plan{duration: 3 * time.Second, connections: 50, sessions: 50}.run(&out)
	if err != nil {
		t.Fatalf("%v\n%s", err, &out)
	}
	if len(r.during) != samples || len(r.latencies) == 0 {
		t.Errorf("got %d samples and %d latencies", len(r.during), len(r.latencies))
	}
}

func TestJudge(t *testing.T) {
	level := func(i float64) sample { return sample{min(10*i, 100), 2000, 1000} }
	for _, tt := range []struct {
		at      func(i float64) sample
		latency time.Duration
		want    string
	}{
		{level, time.Millisecond, ""},
		{level, time.Minute, "p99"},
		{func(i float64) sample { return sample{100 + i, 2000, 1000} }, time.Millisecond, "memory"},
		{func(i float64) sample { return sample{100, 2000 + 20*i, 1000} }, time.Millisecond, "goroutines"},
		{func(i float64) sample { return sample{100, 2000, 1000 + 10*i} }, time.Millisecond, "files"},
	} {
		r := record{latencies: []time.Duration{tt.latency}}
		for i := range samples {
			r.during = append(r.during, tt.at(float64(i)))
		}
		if err := r.judge(io.Discard, time.Second); (err == nil) != (tt.want == "") || err != nil && !strings.Contains(err.Error(), tt.want) {
			t.Errorf("got %v, want %q", err, tt.want)
		}
	}
}
