// Package linematch finds the lines of a text that match a regular expression, at
// many times the speed of package regexp alone.
//
// It skips to where there is some text that every match holds, if the pattern has
// any. From there a small automaton picks out the lines that may match. It never
// misses one, and regexp has the last word on each.
package linematch

import (
	"bytes"
	"iter"
	"regexp"
	"regexp/syntax"
)

// A Matcher is a compiled pattern. It is safe for concurrent use.
type Matcher struct {
	re     *regexp.Regexp
	table  *table
	needle []byte // in every match; may be empty
}

// Compile reads a pattern in the syntax of package regexp.
func Compile(pattern string) (*Matcher, error) {
	re, err := regexp.Compile(pattern)
	if err != nil {
		return nil, err
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return nil, err
	}
	prog, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return nil, err
	}
	return &Matcher{re, build(prog), []byte(fromRarest(required(parsed)))}, nil
}

// Lines yields each matching line, without its LF or CRLF, and its offset in text.
func (m *Matcher) Lines(text []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for at := 0; at < len(text); {
			next := bytes.Index(text[at:], m.needle)
			if next < 0 {
				return
			}
			at += bytes.LastIndexByte(text[at:at+next], '\n') + 1
			var lanes [laneCount][]byte
			size := min(laneSize, (len(text)-at)/laneCount)
			rest := text[at:]
			for i := range lanes {
				lanes[i], rest = cutLines(rest, size)
			}
			for i, s := range m.table.runLanes(&lanes) {
				lane := lanes[i]
				unended := len(lane) > 0 && lane[len(lane)-1] != '\n'
				if (s == candidate || unended && m.table[s|'\n'] == candidate) && !m.scan(lane, at, yield) {
					return
				}
				at += len(lane)
			}
		}
	}
}

// Index returns where the first match in a line starts, or -1.
func (m *Matcher) Index(line []byte) int {
	if match := m.re.FindIndex(line); match != nil {
		return match[0]
	}
	return -1
}

// scan yields the matches in whole lines that start at offset base.
func (m *Matcher) scan(text []byte, base int, yield func(int, []byte) bool) bool {
	for line := range bytes.Lines(text) {
		content := bytes.TrimSuffix(bytes.TrimSuffix(line, []byte{'\n'}), []byte{'\r'})
		if m.table[m.table.run(lineStart, content)|'\n'] == candidate && m.re.Match(content) && !yield(base, content) {
			return false
		}
		base += len(line)
	}
	return true
}

// cutLines splits text at the first line end at or after offset n.
func cutLines(text []byte, n int) (lines, rest []byte) {
	if n < len(text) {
		if i := bytes.IndexByte(text[n:], '\n'); i >= 0 {
			return text[:n+i+1], text[n+i+1:]
		}
	}
	return text, nil
}

// Each step of the automaton waits for the one before it. Lines are independent, so
// several runs of them are read side by side, and the processor overlaps the waits.
const (
	laneCount = 4
	laneSize  = 4096
)

// runLanes returns the state at the end of each lane.
func (t *table) runLanes(lanes *[laneCount][]byte) [laneCount]state {
	n := min(len(lanes[0]), len(lanes[1]), len(lanes[2]), len(lanes[3]))
	states := t.runTogether(lanes[0][:n], lanes[1][:n], lanes[2][:n], lanes[3][:n])
	for i, lane := range lanes {
		states[i] = t.run(states[i], lane[n:])
	}
	return states
}

//go:noinline
func (t *table) runTogether(a, b, c, d []byte) [laneCount]state {
	b, c, d = b[:len(a)], c[:len(a)], d[:len(a)]
	sa, sb, sc, sd := lineStart, lineStart, lineStart, lineStart
	for i := range a {
		sa = t[sa|state(a[i])]
		sb = t[sb|state(b[i])]
		sc = t[sc|state(c[i])]
		sd = t[sd|state(d[i])]
	}
	return [...]state{sa, sb, sc, sd}
}

func (t *table) run(s state, text []byte) state {
	for _, c := range text {
		s = t[s|state(c)]
	}
	return s
}
