package workspace

import (
	"bufio"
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
	defaultLines = 2000
	maxImageSize = 5 << 20
)

// A Range is the part of a file to read. Its zero values are the defaults.
type Range struct {
	Line   int // the first, from 1
	Lines  int
	Column int // the byte of the first line at which to start, from 1
}

// Read returns lines of a text file or of a folder's listing, with LF for their
// ends, or else the whole of an image.
func (w *Workspace) Read(ctx context.Context, path string, r Range) (text string, image []byte, err error) {
	if min(r.Line, r.Lines, r.Column) < 0 {
		return "", nil, errors.New("offset, limit and column can't be negative")
	}
	name, err := w.resolve(path)
	if err != nil {
		return "", nil, err
	}
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return "", nil, err
	}
	defer root.Close()
	f, info, err := open(root, name)
	if err != nil {
		return "", nil, err
	}
	defer f.Close()

	var content io.Reader = f
	if info.IsDir() {
		content, err = listing(f)
		if err != nil {
			return "", nil, plain(name, err)
		}
	}
	lines := bufio.NewReaderSize(textfile.NewReader(content), 64<<10)
	switch head, _ := lines.Peek(textfile.Sniff); {
	case !textfile.IsBinary(head):
		text, err = readLines(ctx, lines, r)
	case textfile.ImageType(head) == "":
		err = fmt.Errorf("%s is a binary file of %d bytes", path, info.Size())
	case info.Size() > maxImageSize:
		err = fmt.Errorf("%s is an image of more than %d MiB", path, maxImageSize>>20)
	default:
		image, err = io.ReadAll(io.LimitReader(lines, maxImageSize))
	}
	return text, image, err
}

func listing(dir *os.File) (io.Reader, error) {
	entries, err := dir.ReadDir(-1)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name() + "\n"
		if entry.IsDir() {
			names[i] = entry.Name() + "/\n"
		}
	}
	slices.Sort(names)
	return strings.NewReader(strings.Join(names, "")), err
}

func readLines(ctx context.Context, in *bufio.Reader, r Range) (string, error) {
	first, limit := max(r.Line, 1), cmp.Or(r.Lines, defaultLines)
	var out []byte
	for n := 1; ; n++ {
		skip, keep := 0, 0
		if n >= first {
			keep = textfile.MaxOutput + len("\r\n") + 1 // enough to tell that a line does not fit
		}
		if n == first {
			skip = max(r.Column-1, 0)
		}
		line, err := readLine(ctx, in, skip, keep)
		if content, ok := bytes.CutSuffix(line, []byte("\r\n")); ok {
			line = append(content, '\n')
		}
		switch {
		case errors.Is(err, io.EOF) && n <= first && first > 1:
			return "", fmt.Errorf("offset %d is past the end: there are %d lines", first, n-1)
		case errors.Is(err, io.EOF):
			return string(out), nil
		case err != nil:
			return "", err
		case n == first && len(line) > textfile.MaxOutput:
			line = textfile.Head(line, textfile.MaxOutput)
			return fmt.Sprintf("%s\n\n[Cut inside line %d. Call again with offset=%[2]d and column=%d for the rest.]", line, n, skip+len(line)+1), nil
		case n-first == limit || len(out)+len(line) > textfile.MaxOutput:
			return fmt.Sprintf("%s\n[Cut after line %d. Call again with offset=%d for the rest.]", out, n-1, n), nil
		}
		out = append(out, line...)
	}
}

// readLine consumes a line of any length, and returns at most keep bytes of it after
// the first skip. Its error is io.EOF only if there was no line.
func readLine(ctx context.Context, in *bufio.Reader, skip, keep int) (line []byte, err error) {
	for begun := false; ctx.Err() == nil; begun = true {
		part, err := in.ReadSlice('\n')
		if errors.Is(err, io.EOF) && (begun || len(part) > 0) {
			err = nil
		}
		dropped := min(skip, len(part))
		part, skip = part[dropped:], skip-dropped
		line = append(line, part[:min(len(part), keep-len(line))]...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return line, err
		}
	}
	return nil, ctx.Err()
}
