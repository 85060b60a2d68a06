package upstream

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"sync"
)

const (
	chunkSize = 64 << 10
	edgeSize  = 256 // enough of a message's start or end to find its id
)

var (
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, chunkSize) }}
	chunks  = sync.Pool{New: func() any { return new([chunkSize]byte) }}

	byteOrderMark = []byte("\ufeff")
)

func buffered(r io.Reader) (br *bufio.Reader, release func()) {
	br = readers.Get().(*bufio.Reader)
	br.Reset(r)
	return br, func() {
		br.Reset(nil)
		readers.Put(br)
	}
}

// readLines gives each line of r to use, without its line ending, in memory of its
// own. Of a line over the limit, it gives the start to tooLong as soon as it knows, and
// later the end. It returns when r ends or fails.
func readLines(r io.Reader, limit int, use, tooLong func([]byte)) {
	br, done := buffered(r)
	defer done()
	var parts [][]byte // of a line longer than the buffer; pooled, so that it is allocated only once
	release := func() {
		for _, part := range parts {
			chunks.Put((*[chunkSize]byte)(part))
		}
		parts = nil
	}
	defer release()
	var edge []byte // not nil inside a line over the limit
	for {
		part, err := br.ReadSlice('\n')
		more := errors.Is(err, bufio.ErrBufferFull)
		if edge == nil && len(parts)*chunkSize+len(bytes.TrimRight(part, "\r\n")) > limit {
			start := part
			if edge = []byte{}; len(parts) > 0 {
				start, edge = parts[0], append(edge, parts[len(parts)-1][chunkSize-edgeSize:]...)
			}
			tooLong(start[:min(len(start), edgeSize)])
			release()
		}
		switch {
		case edge != nil:
			edge = append(edge, part[max(0, len(part)-edgeSize):]...)
			if edge = edge[max(0, len(edge)-edgeSize):]; !more {
				tooLong(edge)
				edge = nil
			}
		case more:
			chunk := chunks.Get().(*[chunkSize]byte)
			parts = append(parts, chunk[:copy(chunk[:], part)])
		case len(parts)+len(part) > 0:
			var line []byte
			if parts == nil {
				line = bytes.Clone(part)
			} else {
				line = bytes.Join(append(parts, part), nil)
				release()
			}
			use(bytes.TrimPrefix(bytes.TrimRight(line, "\r\n"), byteOrderMark))
		}
		if err != nil && !more {
			return
		}
	}
}

// replyID finds the id in the start or the end of a reply, where servers put it.
var replyID = sync.OnceValue(func() *regexp.Regexp {
	const version = `"jsonrpc"\s*:\s*"2\.0"\s*`
	return regexp.MustCompile(`^\s*\{\s*(?:` + version + `,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:` + version + `,\s*)?"(?:result|error)"` +
		`|\}\s*,\s*(?:` + version + `,\s*)?"id"\s*:\s*(\d+)\s*(?:,\s*` + version + `)?\}\s*$`)
})

// blame fails the request whose reply can't be read, if its start or end shows which that is.
func (c *conn) blame(edge []byte, err error) {
	m := replyID().FindSubmatch(edge)
	if m == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if ex := c.pending[max(idOf(m[1]), idOf(m[2]))]; ex != nil {
		c.finishLocked(ex, nil, err)
	}
}

func (c *conn) tooLarge() error {
	return limitError(fmt.Sprintf("its reply is over the limit of %d bytes", c.cfg.MaxBytes))
}
