package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/load"
	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

// A trial is one run of one contestant, in fresh processes.
type trial struct {
	row
	era        string // a protocol version
	contestant string
	callers    int
	bin        string
	profile    string // the file for a CPU profile, if one is wanted

	subject *process.Process
	stops   []func()
}

// A sample is what a trial measured.
type sample struct {
	cpu, p50, p99 time.Duration
	perSecond     float64
	peakMemory    int64
}

// A driver loads the contestant for a time.
type driver func(time.Duration) (work.Stats, error)

func (t *trial) run(d time.Duration) (s sample, err error) {
	defer func() {
		if t.subject != nil {
			err = t.subject.Explain(err)
		}
		for _, stop := range slices.Backward(t.stops) {
			stop()
		}
	}()
	drive, err := t.start()
	if err != nil {
		return s, err
	}
	if _, err := drive(d / 3); err != nil {
		return s, err
	}
	if t.profile != "" {
		if err := t.subject.ToggleProfile(); err != nil {
			return s, err
		}
		defer func() {
			if t.subject.ToggleProfile() == nil {
				_, _ = io.Copy(io.Discard, t.subject.Out) // until it has saved the profile and ended
			}
		}()
	}
	before, err := t.subject.Usage()
	if err != nil {
		return s, err
	}
	stats, err := drive(d)
	if err != nil {
		return s, err
	}
	after, err := t.subject.Usage()
	return sample{
		cpu: (after.CPU - before.CPU) / time.Duration(stats.Calls), p50: stats.P50, p99: stats.P99,
		perSecond: float64(stats.Calls) / stats.Elapsed.Seconds(), peakMemory: after.PeakMemory,
	}, err
}

func (t *trial) start() (driver, error) {
	era := cmp.Or(t.remote, t.era)
	if t.contestant == relay || t.contestant == floor { // neither translates
		era = t.era
	}
	upstream := []string{"upstream", "-era", era, "-tools", strconv.Itoa(t.tools)}
	settings := work.Settings{Mode: t.mode, Era: t.era}
	if t.tls {
		settings.Certificate = certificateIn(t.bin)
	}
	if t.remoteTLS && t.contestant != floor {
		upstream = append(upstream, "-certificate", certificateIn(t.bin))
	}
	var err error
	switch {
	case t.contestant == floor:
		url, err := t.serve(append(upstream, "-http", "-certificate", settings.Certificate)...)
		if err != nil {
			return nil, err
		}
		return t.overHTTP(url, "", "")
	case t.remote != "":
		settings.URL, err = t.serve(append(upstream, "-http")...)
		if err != nil {
			return nil, err
		}
	case !t.native:
		settings.Command = append([]string{filepath.Join(t.bin, upstream[0])}, upstream[1:]...)
	}
	if t.guarded && t.contestant == ours {
		return t.startCommand(settings.Command)
	}
	return t.startContestant(settings)
}

func (t *trial) startContestant(settings work.Settings) (driver, error) {
	argument, _ := json.Marshal(settings)
	if err := t.spawn(t.contestant, string(argument)); err != nil {
		return nil, err
	}
	switch t.mode {
	case work.Execute:
		return t.order, nil
	case work.Stdio:
		return t.overStdio()
	}
	url, err := t.subject.URL()
	if err != nil {
		return nil, err
	}
	if t.contestant == relay {
		return t.overHTTP(url, "", "")
	}
	if !t.native {
		return t.overHTTP(url, "", work.Prefix)
	}
	invalid := load.Request{Method: "tools/call", Tool: "echo", Args: map[string]any{"limit": 10}, Check: func(*load.Result, string) error { return nil }}
	if err := t.refuses(url, "", invalid); err != nil {
		return nil, fmt.Errorf("invalid arguments: %w", err)
	}
	return t.overHTTP(url, "", "")
}

// startCommand runs the real command, and makes sure that its guards are on.
func (t *trial) startCommand(upstream []string) (driver, error) {
	const token = "a-token-for-the-benchmark-only"
	type object = map[string]any
	gateway, err := process.StartGateway(t.env(), t.bin, object{
		"mcpServers": object{work.Server: object{"command": upstream}},
		"auth":       object{"callers": object{"bench": object{"token": token, "tools": []string{work.Server + "/ec*"}}}},
	})
	if err != nil {
		return nil, err
	}
	t.subject, t.stops = gateway.Process, append(t.stops, gateway.Stop)
	if err := t.refuses(gateway.URL, "", small(work.Prefix)); err != nil {
		return nil, fmt.Errorf("a call with no token: %w", err)
	}
	if err := t.refuses(gateway.URL, token, load.Image(work.Prefix+"image")); err != nil {
		return nil, fmt.Errorf("a call outside the policy: %w", err)
	}
	drive, err := t.overHTTP(gateway.URL, token, work.Prefix)
	if err == nil {
		_, err = drive(0)
	}
	if err != nil {
		return nil, err
	}
	metrics, err := gateway.Metrics()
	if err == nil && !strings.Contains(metrics, `"`+work.Prefix+`echo"`) {
		err = errors.New("the metrics don't count the calls")
	}
	return drive, err
}

func (t *trial) refuses(url, token string, request load.Request) error {
	conn, err := load.Dial(url, t.era, token)
	if err == nil {
		defer conn.Close()
		err = conn.Caller(request)()
	}
	if errors.Is(err, load.ErrRefused) {
		return nil
	}
	return cmp.Or(err, errors.New("not refused"))
}

func certificateIn(bin string) string { return filepath.Join(bin, "certificate.pem") }

func (t *trial) env() []string {
	return []string{"BENCH_PROFILE=" + t.profile, "SSL_CERT_FILE=" + certificateIn(t.bin)}
}

// spawn starts a program. The last one to start is the one that is measured.
func (t *trial) spawn(command ...string) error {
	p, err := process.Start(t.env(), filepath.Join(t.bin, command[0]), command[1:]...)
	if err == nil {
		t.subject, t.stops = p, append(t.stops, p.Stop)
	}
	return err
}

func (t *trial) serve(command ...string) (url string, err error) {
	if err := t.spawn(command...); err != nil {
		return "", err
	}
	return t.subject.URL()
}

func (t *trial) overHTTP(url, token, prefix string) (driver, error) {
	request := t.request(prefix)
	dial := load.DialPlain
	if t.apart {
		dial = load.Dial
	}
	var callers []func() error
	for range t.callers {
		conn, err := dial(url, t.era, token)
		if err != nil {
			return nil, err
		}
		t.stops = append(t.stops, func() { conn.Close() })
		callers = append(callers, conn.Caller(request))
	}
	return func(d time.Duration) (work.Stats, error) { return work.Loop(callers, d) }, nil
}

func (t *trial) overStdio() (driver, error) {
	pipe, err := load.Open(t.subject.Out, t.subject.In, t.era)
	if err != nil {
		return nil, err
	}
	var callers []func() error
	for range t.callers {
		callers = append(callers, pipe.Caller(t.request(work.Prefix)))
	}
	return func(d time.Duration) (work.Stats, error) { return work.Loop(callers, d) }, nil
}

// order has the contestant make the calls itself.
func (t *trial) order(d time.Duration) (stats work.Stats, err error) {
	if err := json.NewEncoder(t.subject.In).Encode(work.Order{Callers: t.callers, Duration: d}); err != nil {
		return stats, err
	}
	err = json.NewDecoder(t.subject.Out).Decode(&stats)
	return stats, err
}
