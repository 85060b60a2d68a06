package main

import (
	"fmt"
	"html"
	"math"
)

// The chart's measures, in pixels.
const (
	chartWidth = 780
	plotLeft   = 300
	plotRight  = 720
	plotTop    = 64
	barPitch   = 18
	rowGap     = 8
)

var eraColors = map[string]string{"new": "#0b62a4", "old": "#7ab4dd"}

// drawChart draws each line's ratio as a bar on a logarithmic axis. A bar starts
// at 1x, so one that points left is a loss.
func drawChart(lines []line) []byte {
	low, high := 1.0, 2.0
	for _, l := range lines {
		low, high = min(low, l.cpuRatio()), max(high, l.cpuRatio(), l.cpuTarget())
	}
	x := func(ratio float64) float64 {
		return plotLeft + (plotRight-plotLeft)*math.Log(ratio/low)/math.Log(high/low)
	}
	var bars, grid []byte
	y := plotTop
	for i, l := range lines {
		if i == 0 || lines[i-1].name != l.name {
			y += rowGap
			bars = fmt.Appendf(bars, `<text x="12" y="%d">%s</text>`+"\n", y+12, html.EscapeString(l.title))
		}
		from, to, target := x(min(1, l.cpuRatio())), x(max(1, l.cpuRatio())), x(l.cpuTarget())
		bars = fmt.Appendf(bars, `<text x="%d" y="%d" text-anchor="end" fill="#666">%s</text>`, plotLeft-8, y+12, l.era)
		bars = fmt.Appendf(bars, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="%s"/>`, from, y+1, to-from, barPitch-4, eraColors[l.era])
		bars = fmt.Appendf(bars, `<path d="M%.1f %dv%d" stroke="#d9480f" stroke-width="2"/>`, target, y-1, barPitch)
		bars = fmt.Appendf(bars, `<text x="%.1f" y="%d">%s</text>`+"\n", max(to, target)+6, y+12, times(l.cpuRatio(), 1))
		y += barPitch
	}
	for _, ratio := range []float64{0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50, 100, 200, 500} {
		if low <= ratio && ratio <= high {
			grid = fmt.Appendf(grid, `<path d="M%.1f %dV%d" stroke="#ddd"/>`, x(ratio), plotTop, y+4)
			grid = fmt.Appendf(grid, `<text x="%.1f" y="%d" text-anchor="middle" fill="#666">%gx</text>`+"\n", x(ratio), y+20, ratio)
		}
	}
	return fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="12" fill="#222">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="26" font-size="15" font-weight="bold">CPU per call: the faster of go-sdk and mcp-go, divided by toolmux</text>
<text x="12" y="46" fill="#666">Longer is better. Old and new are the client's protocol era. The orange mark is the target.</text>
%s%s</svg>
`, chartWidth, y+32, grid, bars)
}
