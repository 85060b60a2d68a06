package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"sync"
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

// ReadLines gives each line of r to use, without its line ending, in memory of its own.
// It returns the error that ends r, which is [io.EOF] at an orderly end.
//
// A line is kept only while fits, which may wait, accepts its size so far. Otherwise tooLong
// gets its start at once, and its end once that has been read.
func ReadLines(r io.Reader, fits func(size int) bool, use func(line []byte), tooLong func(edge []byte, isStart bool)) error {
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
	for {
		part, err := br.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if edge == nil && !fits(len(parts)*chunkSize+len(bytes.TrimRight(part, "\r\n"))) {
			start := part
			edge = []byte{}
			if len(parts) > 0 {
				start, edge = parts[0], append(edge, parts[len(parts)-1][chunkSize-EdgeSize:]...)
			}
			tooLong(start[:min(len(start), EdgeSize)], true)
			releaseParts()
		}
		switch {
		case edge != nil:
			edge = append(edge, part[max(0, len(part)-EdgeSize):]...)
			edge = edge[max(0, len(edge)-EdgeSize):]
			if !more {
				tooLong(edge, false)
				edge = nil
			}
		case more:
			parts, releases = append(parts, part), append(releases, release)
			br, release = Buffered(r)
		case len(parts) > 0:
			line := bytes.Join(append(parts, part), nil)
			releaseParts()
			use(trimLine(line))
		case len(part) > 0:
			use(trimLine(bytes.Clone(part)))
		}
		if err != nil && !more {
			return err
		}
	}
}

func trimLine(line []byte) []byte {
	return bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), byteOrderMark)
}
