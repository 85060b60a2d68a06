package patch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// Apply returns text with the hunks applied, in order. The lines that stay keep
// their bytes, and new ones get the text's usual line end.
func Apply(text string, hunks []Hunk) (string, error) {
	end := textfile.LineEnd(text)
	unended := text != "" && !strings.HasSuffix(text, "\n")
	if unended {
		text += end
	}
	lines := slices.Collect(strings.Lines(text))
	places, err := place(lines, hunks)
	if err != nil {
		return "", err
	}
	var out []string
	at := 0
	for i, h := range hunks {
		out, at = append(out, lines[at:places[i].start]...), places[i].start
		for _, line := range h.lines {
			switch line[0] {
			case '+':
				out = append(out, line[1:]+end)
				continue
			case ' ':
				out = append(out, lines[at])
			}
			at++
		}
	}
	text = strings.Join(append(out, lines[at:]...), "")
	if unended {
		text = strings.TrimSuffix(strings.TrimSuffix(text, "\n"), "\r")
	}
	return text, nil
}

// A span is where a hunk's old lines are.
type span struct {
	start int
	old   []string
}

func place(lines []string, hunks []Hunk) ([]span, error) {
	file, anchors := newView(lines), anchorFinder(lines)
	spans := make([]span, len(hunks))
	from := 0
	for i, h := range hunks {
		s := span{start: len(lines)}
		for _, line := range h.lines {
			if line[0] != '+' {
				s.old = append(s.old, line[1:])
			}
		}
		for _, anchor := range h.anchors {
			from = anchors(anchor, from)
			if from < 0 {
				return nil, fmt.Errorf("hunk %d: no line after the hunks before it is %q", i+1, anchor)
			}
			if !h.atEnd {
				s.start = from + 1 // where a hunk that only adds goes
			}
		}
		if h.atEnd {
			from = max(from, len(lines)-len(s.old))
		}
		if s.old != nil {
			s.start = file.find(s.old, from, len(lines))
		}
		if s.start < 0 {
			return nil, fmt.Errorf("hunk %d: these lines are not in the file, or not in the order of the hunks:\n%.2000s", i+1, strings.Join(s.old, "\n"))
		}
		spans[i], from = s, s.start+len(s.old)
	}
	// Each hunk took its first place. If it has another before the next hunk, that was a guess.
	until := len(lines)
	for i, s := range slices.Backward(spans) {
		if s.old != nil && hunks[i].anchors == nil {
			if other := file.find(s.old, s.start+1, until); other >= 0 {
				return nil, fmt.Errorf("hunk %d fits at line %d and at line %d; give more context, or a line above it after @@", i+1, s.start+1, other+1)
			}
		}
		until = s.start
	}
	return spans, nil
}

// anchorFinder returns a function that finds the next line that is an anchor or, if
// there is none, that starts with it. It gives -1 for neither.
func anchorFinder(lines []string) func(anchor string, from int) int {
	last := make(map[string]int, len(lines)) // counted from 1
	for i, line := range lines {
		last[strings.TrimSpace(line)] = i + 1
	}
	return func(anchor string, from int) int {
		whole := last[anchor] > from
		for i := from; i < len(lines); i++ {
			if rest, ok := strings.CutPrefix(strings.TrimSpace(lines[i]), anchor); ok && (rest == "" || !whole) {
				return i
			}
		}
		return -1
	}
}

// A view is lines without their trailing spaces, as one string, so that looking for
// a run of lines takes one pass.
type view struct {
	text    string
	offsets []int // of the newline before each line, and of the last one
}

func newView(lines []string) view {
	var offsets []int
	var b strings.Builder
	for _, line := range lines {
		offsets = append(offsets, b.Len())
		b.WriteByte('\n')
		b.WriteString(strings.TrimRight(line, " \t\r\n"))
	}
	return view{b.String() + "\n", append(offsets, b.Len())}
}

// find returns the first line at which run lies within lines [from, until), or -1.
func (v view) find(run []string, from, until int) int {
	start := v.offsets[from]
	i := strings.Index(v.text[start:v.offsets[until]+1], newView(run).text)
	if i < 0 {
		return -1
	}
	line, _ := slices.BinarySearch(v.offsets, start+i)
	return line
}
