package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	defaultResults = 100
	maxShownLine   = 500
	maxBraces      = 4 // in a glob: each pair multiplies the work
)

// startText fills buffer with the start of a file's text, and returns a reader of
// the rest, or nil if there is none.
func startText(f *os.File, buffer []byte) (text []byte, rest io.Reader, err error) {
	text, rest, err = fill(f, buffer[:0:len(buffer)])
	if err == nil && textfile.FormatOf(text) != (textfile.Format{}) {
		text, rest, err = fill(textfile.NewReader(io.MultiReader(bytes.NewReader(slices.Clone(text)), f)), text[:0])
	}
	if err == nil && textfile.IsBinary(text) {
		err = errBinary
	}
	return text, rest, err
}

// fill appends from r to the capacity of text. It returns r, or nil at its end.
func fill(r io.Reader, text []byte) ([]byte, io.Reader, error) {
	n, err := io.ReadFull(r, text[len(text):cap(text)])
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		r, err = nil, nil
	}
	return text[:len(text)+n], r, err
}

// report runs a search and words its outcome.
func (w *Workspace) report(ctx context.Context, start string, limit int, s *search) (string, error) {
	if limit < 0 {
		return "", errors.New("limit can't be negative")
	}
	s.limit = cmp.Or(limit, defaultResults)
	var lines, notes []string
	var size, binary, unreadable int
	err := s.run(ctx, w, start, func(b *batch) bool {
		binary, unreadable = binary+b.binary, unreadable+b.unreadable
		for _, line := range b.lines {
			size += len(line) + 1
			if size > textfile.MaxOutput {
				notes = append(notes, fmt.Sprintf("[Cut after %d results, at the size limit. Narrow the pattern or the path for the rest.]", len(lines)))
				return false
			}
			if len(lines) == s.limit {
				notes = append(notes, fmt.Sprintf("[Cut after %d results. Raise limit, or narrow the pattern or the path, for the rest.]", len(lines)))
				return false
			}
			lines = append(lines, line)
		}
		return true
	})
	if err != nil {
		return "", err
	}
	if lines == nil {
		lines = []string{"No matches."}
		if binary > 0 {
			notes = append(notes, fmt.Sprintf("[Binary files passed over: %d. Reading a folder lists all its files.]", binary))
		}
	}
	if unreadable > 0 {
		notes = append(notes, fmt.Sprintf("[Files or folders that could not be read: %d.]", unreadable))
	}
	return strings.Join(append(lines, notes...), "\n"), nil
}
