// Package patch reads and applies patches in the "*** Begin Patch" grammar.
package patch

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Kind is what a patch does to a file.
type Kind string

// The kinds, as a patch spells them.
const (
	Add    Kind = "Add"
	Delete Kind = "Delete"
	Update Kind = "Update"
)

// A Change is one file's part of a patch.
type Change struct {
	Kind    Kind
	Path    string
	Content string // for Add
	MoveTo  string // for Update, or ""
	Hunks   []Hunk // for Update
}

// A Hunk changes one run of lines.
type Hunk struct {
	anchors []string // lines that come before it, in order
	lines   []string // each starts with ' ', '-' or '+'
	atEnd   bool
}

const (
	beginPatch = "*** Begin Patch"
	endPatch   = "*** End Patch"
	endOfFile  = "*** End of File"
	moveTo     = "*** Move to:"
)

type parser struct {
	lines []string
	at    int
	// ranges matches what a unified diff has after @@, which models write out of habit.
	ranges *regexp.Regexp
}

// Parse reads a patch.
func Parse(text string) ([]Change, error) {
	p := parser{
		lines:  strings.Split(strings.TrimSpace(textfile.LF(text)), "\n"),
		ranges: regexp.MustCompile(`^-\d+(,\d+)? \+\d+(,\d+)? @@.*`),
	}
	last := len(p.lines) - 1
	if strings.TrimSpace(p.lines[0]) != beginPatch || strings.TrimSpace(p.lines[last]) != endPatch {
		return nil, fmt.Errorf("a patch starts with the line %q and ends with the line %q", beginPatch, endPatch)
	}
	p.lines, p.at = p.lines[:last], 1
	var changes []Change
	for p.skipBlank(); p.at < len(p.lines); p.skipBlank() {
		change, err := p.change()
		if err != nil {
			return nil, fmt.Errorf("line %d of the patch: %w", p.at+1, err)
		}
		changes = append(changes, change)
	}
	if len(changes) == 0 {
		return nil, errors.New("the patch changes no file")
	}
	return changes, nil
}

func (p *parser) skipBlank() {
	for p.at < len(p.lines) && p.lines[p.at] == "" {
		p.at++
	}
}

// take consumes the next line if it has the prefix, and returns the rest of it.
func (p *parser) take(prefix string) (rest string, ok bool) {
	if p.at < len(p.lines) {
		rest, ok = strings.CutPrefix(p.lines[p.at], prefix)
		if ok {
			p.at++
			return strings.TrimSpace(rest), true
		}
	}
	return "", false
}

// body consumes the lines that start with one of marks. An empty line between them
// is one that has lost its mark, the first of marks.
func (p *parser) body(marks string) (lines []string) {
	for {
		start := p.at
		p.skipBlank()
		if p.at == len(p.lines) || !strings.Contains(marks, p.lines[p.at][:1]) {
			return lines
		}
		for range p.at - start {
			lines = append(lines, marks[:1])
		}
		lines = append(lines, p.lines[p.at])
		p.at++
	}
}

func (p *parser) change() (Change, error) {
	for _, kind := range []Kind{Add, Delete, Update} {
		path, ok := p.take("*** " + string(kind) + " File:")
		if !ok {
			continue
		}
		c := Change{Kind: kind, Path: path}
		if kind == Add {
			var content strings.Builder
			for _, line := range p.body("+") {
				content.WriteString(line[1:] + "\n")
			}
			c.Content = content.String()
		}
		if kind == Update {
			c.MoveTo, _ = p.take(moveTo)
			c.Hunks = p.hunks()
		}
		if path == "" || kind == Update && c.MoveTo == "" && c.Hunks == nil {
			return c, fmt.Errorf("%q needs a path, and an update needs lines that start with a space, - or +", "*** "+kind+" File:")
		}
		return c, nil
	}
	return Change{}, fmt.Errorf(`%.80q is not "*** Add File: PATH", "*** Update File: PATH" or "*** Delete File: PATH"; `+
		"each line of a new file starts with +, and each of a hunk with a space, - or +", p.lines[p.at])
}

func (p *parser) hunks() (hunks []Hunk) {
	for {
		var h Hunk
		p.skipBlank()
		for anchor, ok := p.take("@@"); ok; anchor, ok = p.take("@@") {
			anchor = strings.TrimSuffix(p.ranges.ReplaceAllString(anchor, ""), " @@")
			if anchor != "" && anchor != "@@" {
				h.anchors = append(h.anchors, anchor)
			}
		}
		h.lines = p.body(" -+")
		if h.lines == nil {
			return hunks
		}
		_, h.atEnd = p.take(endOfFile)
		hunks = append(hunks, h)
	}
}
