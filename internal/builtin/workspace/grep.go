package workspace

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/toolmux/toolmux/internal/builtin/linematch"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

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
