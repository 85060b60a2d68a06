// Bench measures toolmux beside gateways made of the other Go libraries for MCP,
// and prints a table. README.md describes the method.
package main

import (
	"cmp"
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/process"
	"github.com/toolmux/toolmux/bench/internal/work"
)

// A plan says what to measure.
type plan struct {
	rows     []row
	eras     []string
	runs     int
	callers  int
	duration time.Duration
	profiles string

	bin string // the folder of the built programs
}

func main() {
	log.SetFlags(0)
	p := plan{rows: rows, eras: []string{"new", "old"}}
	flag.Func("rows", "the rows to run, of "+rowNames()+" (default all)", p.pickRows)
	flag.Func("era", "run only the clients of this era, old or new", p.pickEra)
	flag.IntVar(&p.runs, "runs", 5, "the runs to take the median of")
	flag.IntVar(&p.callers, "callers", 16, "concurrent callers; rows with large messages get a quarter")
	flag.DurationVar(&p.duration, "duration", 500*time.Millisecond, "the measured time of a run, after a third as long to warm up")
	flag.StringVar(&p.profiles, "profile", "", "write CPU profiles of toolmux to this `folder`")
	chart := flag.String("chart", "", "draw the ratios in this SVG `file`")
	flag.Parse()
	if p.runs < 1 || p.callers < 1 || flag.NArg() > 0 {
		log.Fatal("-runs and -callers must be at least 1, and there are no arguments besides flags")
	}
	lines, err := p.measure()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(p.conditions(), "\n\n", summary(lines), "\n", details(lines))
	if *chart != "" {
		if err := os.WriteFile(*chart, drawChart(lines), 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

func rowNames() string {
	var names []string
	for _, r := range rows {
		names = append(names, r.name)
	}
	return strings.Join(names, ",")
}

func (p *plan) pickRows(names string) error {
	p.rows = nil
	for name := range strings.SplitSeq(names, ",") {
		i := slices.IndexFunc(rows, func(r row) bool { return r.name == name })
		if i < 0 {
			return fmt.Errorf("there is no row %q", name)
		}
		p.rows = append(p.rows, rows[i])
	}
	return nil
}

func (p *plan) pickEra(era string) error {
	if eras[era] == "" {
		return fmt.Errorf("there is no era %q", era)
	}
	p.eras = []string{era}
	return nil
}

// A line holds each contestant's medians for one row and era.
type line struct {
	row
	era     string
	medians map[string]sample
}

func (p *plan) measure() ([]line, error) {
	programs := []string{ours, goSDK, mcpGo, relay, "upstream"}
	if slices.ContainsFunc(p.rows, func(r row) bool { return r.guarded }) {
		programs = append(programs, process.Command)
	}
	var err error
	p.bin, err = process.Build("bench", p.profiles != "", programs...)
	if err == nil {
		err = work.WriteCertificate(certificateIn(p.bin))
	}
	if err == nil && p.profiles != "" {
		err = os.MkdirAll(p.profiles, 0o755)
	}
	if err != nil {
		return nil, err
	}
	var lines []line
	for _, r := range p.rows {
		for _, era := range p.eras {
			l, err := p.measureLine(r, era)
			if err != nil {
				return nil, err
			}
			log.Printf("%s, %s era: %s", r.name, era, times(l.cpuRatio(), 2))
			lines = append(lines, l)
		}
	}
	return lines, nil
}

// measureLine has the contestants take turns, and another go first in each run,
// so that a change in the machine's speed falls on all of them.
func (p *plan) measureLine(r row, era string) (line, error) {
	contestants, samples := r.contestants(), map[string][]sample{}
	for run := range p.runs {
		for i := range contestants {
			t := trial{row: r, era: eras[era], contestant: contestants[(run+i)%len(contestants)], callers: p.callers, bin: p.bin}
			if r.large {
				t.callers = max(1, p.callers/4)
			}
			if p.profiles != "" && t.contestant == ours {
				t.profile = filepath.Join(p.profiles, fmt.Sprintf("%s-%s-%d.prof", r.name, era, run+1))
			}
			s, err := t.run(p.duration)
			if err != nil {
				return line{}, fmt.Errorf("%s, %s era, %s: %w", r.name, era, t.contestant, err)
			}
			samples[t.contestant] = append(samples[t.contestant], s)
		}
	}
	l := line{r, era, map[string]sample{}}
	for contestant, all := range samples {
		l.medians[contestant] = sample{
			cpu:        median(all, func(s sample) time.Duration { return s.cpu }),
			p50:        median(all, func(s sample) time.Duration { return s.p50 }),
			p99:        median(all, func(s sample) time.Duration { return s.p99 }),
			perSecond:  median(all, func(s sample) float64 { return s.perSecond }),
			peakMemory: median(all, func(s sample) int64 { return s.peakMemory }),
		}
	}
	return l, nil
}

func median[T cmp.Ordered](samples []sample, field func(sample) T) T {
	slices.SortFunc(samples, func(a, b sample) int { return cmp.Compare(field(a), field(b)) })
	return field(samples[len(samples)/2])
}
