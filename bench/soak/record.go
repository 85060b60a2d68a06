package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

const samples = 60

// A sample is what the gateway holds at one moment.
type sample struct{ megabytes, goroutines, files float64 }

// A record is what a soak has seen.
type record struct {
	before, after sample
	during        []sample
	latencies     []time.Duration // of the watched client
}

func take(gateway *process.Gateway) (sample, error) {
	metrics, err := gateway.Metrics()
	if err != nil {
		return sample{}, err
	}
	usage, err := gateway.Usage()
	if err != nil {
		return sample{}, err
	}
	s := sample{megabytes: float64(usage.Memory) / (1 << 20), files: float64(usage.Files)}
	_, value, _ := strings.Cut(metrics, "\ngo_goroutines ")
	if _, err := fmt.Sscan(value, &s.goroutines); err != nil {
		return s, fmt.Errorf("reading go_goroutines in the metrics: %w", err)
	}
	return s, nil
}

// watch is the well-behaved client, a hundred calls a second in one session. It takes the samples too.
func (p plan) watch(ctx context.Context, gateway *process.Gateway, r *record, out io.Writer) error {
	conn, err := load.Dial(gateway.URL, work.Old, token(0))
	if err != nil {
		return err
	}
	defer conn.Close()
	call, start := conn.Caller(echo("steady")), time.Now()
	fmt.Fprintf(out, "%8s %9s %11s %6s %13s\n", "time", "memory", "goroutines", "files", "slowest call")
	for i := time.Duration(1); i <= samples && ctx.Err() == nil; i++ {
		var slowest time.Duration
		for ; time.Since(start) < p.duration*i/samples && ctx.Err() == nil; sleep(ctx, 10*time.Millisecond) {
			sent := time.Now()
			if err := call(); err != nil {
				return fmt.Errorf("the watched client: %w", err)
			}
			took := time.Since(sent)
			r.latencies, slowest = append(r.latencies, took), max(slowest, took)
		}
		s, err := take(gateway)
		if err != nil {
			return err
		}
		r.during = append(r.during, s)
		fmt.Fprintf(out, "%8s %6.0f MB %11.0f %6.0f %13s\n", time.Since(start).Round(time.Second), s.megabytes, s.goroutines, s.files, slowest.Round(10*time.Microsecond))
	}
	return nil
}

// awaitRest waits until the gateway has closed the files that its clients made it open.
func (r *record) awaitRest(gateway *process.Gateway) error {
	return eventually(func() (err error) {
		r.after, err = take(gateway)
		if err == nil && r.after.files > r.before.files+10 {
			err = fmt.Errorf("%.0f files are open with no client left, and %.0f were at the start", r.after.files, r.before.files)
		}
		return err
	})
}

// judge takes the first third of the soak as warm-up. A measure has levelled off
// if its median in the last third is within a tenth of that in the middle one. A
// steady leak from nothing would be up by two thirds.
func (r *record) judge(out io.Writer, p99Bound time.Duration) (err error) {
	for _, m := range []struct {
		name string
		of   func(sample) float64
	}{
		{"memory (MB)", func(s sample) float64 { return s.megabytes }},
		{"goroutines", func(s sample) float64 { return s.goroutines }},
		{"files", func(s sample) float64 { return s.files }},
	} {
		third := len(r.during) / 3
		middle, last := median(r.during[third:2*third], m.of), median(r.during[2*third:], m.of)
		fmt.Fprintf(out, "%s: %.0f before, %.0f in the middle third, %.0f in the last, %.0f after\n", m.name, m.of(r.before), middle, last, m.of(r.after))
		if last > middle*1.1 {
			err = errors.Join(err, fmt.Errorf("%s did not level off", m.name))
		}
	}
	times := slices.Sorted(slices.Values(r.latencies))
	p99 := times[len(times)*99/100]
	fmt.Fprintf(out, "the watched client: %d calls, p50 %s, p99 %s, slowest %s\n", len(times), times[len(times)/2], p99, times[len(times)-1])
	if p99 > p99Bound {
		err = errors.Join(err, fmt.Errorf("the watched client's p99 is over %s", p99Bound))
	}
	return err
}

func median(samples []sample, of func(sample) float64) float64 {
	var values []float64
	for _, s := range samples {
		values = append(values, of(s))
	}
	slices.Sort(values)
	return values[len(values)/2]
}
