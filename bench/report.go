package main

import (
	"debug/buildinfo"
	"fmt"
	"math"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/bench/internal/process"
)

// cpuRatio is the faster peer's CPU per call over ours.
func (l line) cpuRatio() float64 {
	return float64(min(l.medians[goSDK].cpu, l.medians[mcpGo].cpu)) / float64(l.medians[ours].cpu)
}

func (l line) cpuTarget() float64 {
	if l.era == "old" {
		return l.cpuTargets.old
	}
	return l.cpuTargets.new
}

// aboveFloor returns our CPU over the floor's, and what we add to the floor as a share of what the faster peer adds.
func (l line) aboveFloor() []string {
	least, our := l.medians[floor].cpu, l.medians[ours].cpu
	if least == 0 {
		return []string{"", ""}
	}
	share := float64(our-least) / float64(min(l.medians[goSDK].cpu, l.medians[mcpGo].cpu)-least)
	return []string{fmt.Sprintf("%.1fx", float64(our)/float64(least)), fmt.Sprintf("%.0f%%", math.Ceil(100*share))}
}

// memoryRatio is the smaller peer's peak memory over ours.
func (l line) memoryRatio() float64 {
	return float64(min(l.medians[goSDK].peakMemory, l.medians[mcpGo].peakMemory)) / float64(l.medians[ours].peakMemory)
}

// conditions says how, where and on what the figures were taken.
func (p *plan) conditions() string {
	return fmt.Sprintf("Medians of %d runs of %s, with %d callers. %s, %s/%s, %d cores of %s.\n%s, %s.",
		p.runs, p.duration, p.callers, runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), process.CPUModel(),
		libraryVersion(p.bin, goSDK), libraryVersion(p.bin, mcpGo))
}

func libraryVersion(bin, peer string) string {
	if info, err := buildinfo.ReadFile(filepath.Join(bin, peer)); err == nil {
		for _, module := range info.Deps {
			if path.Base(module.Path) == peer {
				return peer + " " + module.Version
			}
		}
	}
	return peer
}

// summary sets CPU per call and peak memory against their targets.
func summary(lines []line) string {
	var cpu, memory [][]string
	for _, l := range lines {
		cells := []string{l.title, l.era}
		for _, contestant := range []string{ours, goSDK, mcpGo, floor, relay} {
			cells = append(cells, duration(l.medians[contestant].cpu))
		}
		cpu = append(cpu, slices.Concat(cells, verdict(l.cpuRatio(), l.cpuTarget()), l.aboveFloor()))
		if l.memoryTarget > 0 {
			cells := []string{l.title, l.era}
			for _, contestant := range []string{ours, goSDK, mcpGo, floor} {
				cells = append(cells, megabytes(l.medians[contestant].peakMemory))
			}
			memory = append(memory, append(cells, verdict(l.memoryRatio(), l.memoryTarget)...))
		}
	}
	columns := []string{"Era", ours, goSDK, mcpGo, floor}
	text := table(slices.Concat([]string{"CPU per call"}, columns, []string{relay, "Ratio", "Target", "Floors", "Added"}), cpu)
	if memory != nil {
		text += "\n" + table(slices.Concat([]string{"Peak memory"}, columns, []string{"Ratio", "Target"}), memory)
	}
	return text
}

func verdict(ratio, target float64) []string {
	word := "met"
	if ratio < target {
		word = "missed"
	}
	return []string{times(ratio, 2), fmt.Sprintf("%gx, %s", target, word)}
}

// times rounds down, so that a target that is just missed does not look met.
func times(ratio float64, decimals int) string {
	scale := math.Pow10(decimals)
	return fmt.Sprintf("%.*fx", decimals, math.Floor(ratio*scale)/scale)
}

// details has every figure.
func details(lines []line) string {
	var body [][]string
	for _, l := range lines {
		title, era := l.title, l.era
		for _, contestant := range l.contestants() {
			s := l.medians[contestant]
			body = append(body, []string{
				title, era, contestant, duration(s.cpu), fmt.Sprintf("%.0f", s.perSecond), duration(s.p50), duration(s.p99), megabytes(s.peakMemory),
			})
			title, era = "", ""
		}
	}
	return table([]string{"Work", "Era", "Server", "CPU per call", "Calls/s", "p50", "p99", "Peak memory"}, body)
}

func duration(d time.Duration) string {
	switch {
	case d == 0:
		return ""
	case d < time.Millisecond:
		return fmt.Sprintf("%.1f µs", d.Seconds()*1e6)
	}
	return fmt.Sprintf("%.2f ms", d.Seconds()*1e3)
}

func megabytes(n int64) string { return fmt.Sprintf("%.1f MB", float64(n)/(1<<20)) }

// table writes Markdown whose columns line up in a terminal too.
func table(head []string, body [][]string) string {
	rule := make([]string, len(head))
	all := append([][]string{head, rule}, body...)
	for _, cells := range all {
		for i, cell := range cells {
			if width := len([]rune(cell)); width > len(rule[i]) {
				rule[i] = strings.Repeat("-", width)
			}
		}
	}
	var text strings.Builder
	for _, cells := range all {
		for i, cell := range cells {
			fmt.Fprintf(&text, "| %-*s ", len(rule[i]), cell)
		}
		text.WriteString("|\n")
	}
	return text.String()
}
