package workspace

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/toolmux/toolmux/internal/builtin/linematch"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	defaultResults = 100
	maxShownLine   = 500
	maxBraces      = 4 // in a glob: each pair multiplies the work
)

var errBinary = errors.New("a binary file")

func (b *batch) count(err error) {
	switch {
	case errors.Is(err, errBinary):
		b.binary++
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		b.unreadable++
	}
}

// Glob lists the text files whose paths from start match pattern.
func (w *Workspace) Glob(ctx context.Context, pattern, start string, limit int) (string, error) {
	if filepath.IsAbs(pattern) || strings.HasPrefix(pattern, "../") {
		base, rest := doublestar.SplitPattern(filepath.ToSlash(pattern))
		pattern = rest
		if filepath.IsAbs(base) {
			start = ""
		}
		start = filepath.Join(start, base)
	}
	pattern, err := checkGlob(pattern)
	if err != nil {
		return "", err
	}
	base, _ := doublestar.SplitPattern(pattern)
	anyDepth, depth := strings.Contains(pattern, "**"), strings.Count(pattern, "/")
	return w.report(ctx, start, limit, &search{
		enter: func(dir string) bool {
			onTheWay := base == "." || strings.HasPrefix(base+"/", dir+"/") || strings.HasPrefix(dir, base+"/")
			return onTheWay && (anyDepth || strings.Count(dir, "/") < depth)
		},
		want: func(name string) bool { return doublestar.MatchUnvalidated(pattern, name) },
		look: func(_ context.Context, f *os.File, name string, buffer []byte, add func(string) bool) error {
			_, _, err := startText(f, buffer[:textfile.Sniff])
			if err == nil {
				add(name)
			}
			return err
		},
	})
}

func checkGlob(pattern string) (string, error) {
	if !doublestar.ValidatePattern(pattern) || strings.Count(pattern, "{") > maxBraces || len(pattern) > maxPath {
		return "", fmt.Errorf("the glob %.200q is malformed or too long, or has more than %d pairs of braces", pattern, maxBraces)
	}
	return strings.TrimPrefix(pattern, "./"), nil
}

// Grep lists the lines that match pattern in the text files at or below start.
// include is a glob for their names or, if it has a slash, their paths from start.
func (w *Workspace) Grep(ctx context.Context, pattern, start, include string, limit int) (string, error) {
	matcher, err := linematch.Compile(pattern)
	if err != nil {
		return "", err
	}
	include, err = checkGlob(include)
	if err != nil {
		return "", err
	}
	return w.report(ctx, start, limit, &search{
		enter: func(string) bool { return true },
		want: func(name string) bool {
			if !strings.Contains(include, "/") {
				name = path.Base(name)
			}
			return include == "" || doublestar.MatchUnvalidated(include, name)
		},
		look: func(ctx context.Context, f *os.File, name string, buffer []byte, add func(string) bool) error {
			return grepFile(ctx, matcher, f, name, buffer, add)
		},
	})
}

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

func grepFile(ctx context.Context, m *linematch.Matcher, f *os.File, name string, buffer []byte, add func(string) bool) error {
	text, rest, err := startText(f, buffer)
	for number := 1; err == nil && ctx.Err() == nil; text, rest, err = fill(rest, text) {
		whole := text
		if rest != nil {
			whole = text[:bytes.LastIndexByte(text, '\n')+1]
		}
		counted := 0
		for at, line := range m.Lines(whole) {
			number, counted = number+bytes.Count(whole[counted:at], []byte{'\n'}), at
			if !add(fmt.Sprintf("%s:%d:%s", name, number, excerpt(m, line))) {
				return nil
			}
		}
		if rest == nil {
			break
		}
		number += bytes.Count(whole[counted:], []byte{'\n'})
		text = append(text[:0], text[len(whole):]...)
		if len(text) > maxFileSize {
			return errTooLarge
		}
		text = slices.Grow(text, len(text)) // for a line that is longer than the buffer
	}
	return err
}

// excerpt shortens a long line to the part around its first match.
func excerpt(m *linematch.Matcher, line []byte) string {
	if len(line) <= maxShownLine {
		return string(line)
	}
	start := len(textfile.Head(line, max(m.Index(line)-maxShownLine/5, 0)))
	return fmt.Sprintf("%s [from column %d of %d; read gives the whole line]", textfile.Head(line[start:], maxShownLine), start+1, len(line))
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
