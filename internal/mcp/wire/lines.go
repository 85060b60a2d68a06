package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/toolmux/toolmux/internal/sys/budget"
)

const chunkSize = 64 << 10

// EdgeSize is enough of a message's start or end to find its id.
const EdgeSize = 256

var (
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, chunkSize) }}

	byteOrderMark = []byte("\ufeff")
)

// Buffered returns r with a buffer from a pool. The reader must not be used after release.
func Buffered(r io.Reader) (br *bufio.Reader, release func()) {
	br = readers.Get().(*bufio.Reader)
	br.Reset(r)
	return br, func() {
		br.Reset(nil)
		readers.Put(br)
	}
}

// A LineReader splits a stream into lines.
type LineReader struct {
	// Fits reports whether a line may be kept at its size so far. It may wait.
	Fits func(size int) bool
	// Use gets each line that fits, without its line ending, in memory of its own.
	Use func(line []byte)
	// TooLong gets the start of any other line at once, and its end once that has been read.
	TooLong func(edge []byte, isStart bool)
	Pace    budget.Pace
}

// chunksPerStep is how many chunks of a long line are read or copied between two rests.
const chunksPerStep = budget.Step / chunkSize

// ReadAll reads r to its end. It returns the error that ends r, which is [io.EOF] at an orderly end.
func (l LineReader) ReadAll(r io.Reader) error {
	br, release := Buffered(r)
	defer func() { release() }()
	// The parts of a long line stay in the buffers that they were read into, so that it is copied only once.
	var parts [][]byte
	var releases []func()
	releaseParts := func() {
		for _, release := range releases {
			release()
		}
		parts, releases = nil, nil
	}
	defer releaseParts()
	var edge []byte // the last bytes of a line over the limit, and nil outside one
	for chunks := 1; ; chunks++ {
		part, err := br.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if more && chunks%chunksPerStep == 0 {
			l.Pace.Rest()
		}
		if edge == nil && !l.Fits(len(parts)*chunkSize+len(bytes.TrimRight(part, "\r\n"))) {
			start := part
			edge = []byte{}
			if len(parts) > 0 {
				start, edge = parts[0], append(edge, parts[len(parts)-1][chunkSize-EdgeSize:]...)
			}
			l.TooLong(start[:min(len(start), EdgeSize)], true)
			releaseParts()
		}
		switch {
		case edge != nil:
			edge = append(edge, part[max(0, len(part)-EdgeSize):]...)
			edge = edge[max(0, len(edge)-EdgeSize):]
			if !more {
				l.TooLong(edge, false)
				edge = nil
			}
		case more:
			parts, releases = append(parts, part), append(releases, release)
			br, release = Buffered(r)
		case len(parts) > 0:
			line := l.join(append(parts, part))
			releaseParts()
			l.Use(trimLine(line))
		case len(part) > 0:
			l.Use(trimLine(bytes.Clone(part)))
		}
		if err != nil && !more {
			return err
		}
	}
}

func (l LineReader) join(parts [][]byte) []byte {
	if len(parts) <= chunksPerStep || !l.Pace.Rest() {
		return bytes.Join(parts, nil) // which is faster, since it does not clear the memory first
	}
	line := make([]byte, 0, len(parts)*chunkSize)
	for step := range slices.Chunk(parts, chunksPerStep) {
		l.Pace.Rest()
		for _, part := range step {
			line = append(line, part...)
		}
	}
	return line
}

func trimLine(line []byte) []byte {
	return bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), byteOrderMark)
}
