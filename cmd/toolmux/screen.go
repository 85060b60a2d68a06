package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
	"golang.org/x/text/width"

	"github.com/toolmux/toolmux"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A screen is stdout or stderr. Text from a server, a model or a file goes through
// [clean] or [oneLine] on its way there.
type screen struct {
	io.Writer
	columns, rows int // 0 unless it is a terminal that takes escape sequences
	colors        bool
}

func newScreen(f *os.File) *screen {
	s := &screen{Writer: f}
	if term.IsTerminal(int(f.Fd())) && os.Getenv("TERM") != "dumb" && enableEscapes(f) {
		s.columns, s.rows, _ = term.GetSize(int(f.Fd()))
		if s.columns < 20 || s.rows < 3 {
			s.columns, s.rows = 80, 24
		}
		s.colors = os.Getenv("NO_COLOR") == ""
	}
	return s
}

func (s *screen) printf(format string, args ...any) { fmt.Fprintf(s, format, args...) }

// fault prints an error that does not end the command.
func (s *screen) fault(text string) { s.printf("%s %s\n", s.paint(red, "error:"), indent(text)) }

// A style is the parameter of a terminal's "select graphic rendition".
type style string

const (
	plain  style = ""
	bold   style = "1"
	dim    style = "2"
	red    style = "31"
	green  style = "32"
	yellow style = "33"
)

func (s *screen) paint(st style, text string) string {
	if !s.colors || st == plain {
		return text
	}
	return "\x1b[" + string(st) + "m" + text + "\x1b[0m"
}

func styleOf(state toolmux.ServerState) style {
	switch state {
	case toolmux.StateConnected, toolmux.StateIdle:
		return green
	case toolmux.StateFailed:
		return red
	case toolmux.StateDisabled:
		return dim
	}
	return yellow
}

// steers reports whether a terminal would act on r rather than show it.
func steers(r rune) bool {
	return unicode.IsControl(r) && r != '\n' && r != '\t' || '\u202a' <= r && r <= '\u202e' || '\u2066' <= r && r <= '\u2069'
}

// clean spells out the characters that a terminal would act on, as JSON would.
func clean(text string) string {
	var b strings.Builder
	for i, r := range text {
		if steers(r) && !strings.HasPrefix(text[i:], "\r\n") {
			fmt.Fprintf(&b, `\u%04x`, r)
		} else {
			b.WriteRune(r)
		}
	}
	return b.String()
}

func oneLine(text string) string { return clean(textfile.OneLine(text)) }

// json prints v. Numbers and key order in raw JSON stay as they are.
func (s *screen) json(v any) error {
	var b bytes.Buffer
	enc := json.NewEncoder(&b)
	enc.SetEscapeHTML(false)
	if s.columns > 0 {
		enc.SetIndent("", "  ")
	}
	if err := enc.Encode(v); err != nil {
		return err
	}
	_, err := io.WriteString(s, clean(b.String()))
	return err
}

// fit cuts text to at most columns, and returns how many it takes.
func fit(text string, columns int) (string, int) {
	used, cut, usedAtCut := 0, 0, 0
	for i, r := range text {
		if used < columns {
			cut, usedAtCut = i, used
		}
		if kind := width.LookupRune(r).Kind(); kind == width.EastAsianWide || kind == width.EastAsianFullwidth {
			used += 2
		} else if !unicode.Is(unicode.Mn, r) {
			used++
		}
		if used > columns {
			return text[:cut] + "…", usedAtCut + 1
		}
	}
	return text, used
}

type cell struct {
	text  string
	style style
}

func header(titles ...string) (row []cell) {
	for _, title := range titles {
		row = append(row, cell{title, dim})
	}
	return row
}

// table lays rows out in columns. It cuts the last column where a line would pass
// limit, if that is not 0.
func (s *screen) table(rows [][]cell, limit int) string {
	const unlimited = 1 << 30
	widths := map[int]int{}
	for _, row := range rows {
		for i, c := range row {
			_, used := fit(oneLine(c.text), unlimited)
			widths[i] = max(widths[i], used)
		}
	}
	var b strings.Builder
	for _, row := range rows {
		line, room := "", unlimited
		if limit > 0 {
			room = limit
		}
		for i, c := range row {
			if room < 2 {
				break
			}
			text, used := fit(oneLine(c.text), room)
			line += s.paint(c.style, text)
			if i < len(row)-1 {
				line += strings.Repeat(" ", widths[i]-used+2)
			}
			room -= widths[i] + 2
		}
		b.WriteString(strings.TrimRight(line, " ") + "\n")
	}
	return b.String()
}
