package patch

import (
	"fmt"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/textfile"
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

// A span is where a hunk's old lines are, and the view in which they were found.
type span struct {
	start int
	old   []string
	view  *view
}

func place(lines []string, hunks []Hunk) ([]span, error) {
	exact, loose := newView(lines, "\r\n"), newView(lines, " \t\r\n")
	spans := make([]span, len(hunks))
	from := 0
	for i, h := range hunks {
		s := span{start: len(lines), view: exact}
		for _, line := range h.lines {
			if line[0] != '+' {
				s.old = append(s.old, line[1:])
			}
		}
		for _, anchor := range h.anchors {
			if from = findAnchor(lines, from, anchor); from < 0 {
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
			if s.start = exact.find(s.old, from, len(lines)); s.start < 0 {
				s.start, s.view = loose.find(s.old, from, len(lines)), loose
			}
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
			if other := s.view.find(s.old, s.start+1, until); other >= 0 {
				return nil, fmt.Errorf("hunk %d fits at line %d and at line %d; give more context, or a line above it after @@", i+1, s.start+1, other+1)
			}
		}
		until = s.start
	}
	return spans, nil
}

// findAnchor prefers a whole line to one that only starts with the anchor.
func findAnchor(lines []string, from int, anchor string) int {
	found := -1
	for i := from; i < len(lines); i++ {
		line := strings.TrimSpace(lines[i])
		if line == anchor {
			return i
		}
		if found < 0 && strings.HasPrefix(line, anchor) {
			found = i
		}
	}
	return found
}

// A view is a file's lines without some trailing characters, as one string, so that
// looking for a run of lines takes one pass.
type view struct {
	trailing string
	text     string
	offsets  []int // of the newline before each line, and of the last one
}

func newView(lines []string, trailing string) *view {
	v := &view{trailing: trailing}
	var b strings.Builder
	for _, line := range lines {
		v.offsets = append(v.offsets, b.Len())
		b.WriteByte('\n')
		b.WriteString(strings.TrimRight(line, trailing))
	}
	v.offsets = append(v.offsets, b.Len())
	v.text = b.String() + "\n"
	return v
}

// find returns the first line at which run lies within lines [from, until), or -1.
func (v *view) find(run []string, from, until int) int {
	start := v.offsets[from]
	i := strings.Index(v.text[start:v.offsets[until]+1], newView(run, v.trailing).text)
	if i < 0 {
		return -1
	}
	line, _ := slices.BinarySearch(v.offsets, start+i)
	return line
}
