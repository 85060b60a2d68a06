package wire

import (
	"bytes"
	"slices"
	"testing"
	"testing/iotest"
)

func FuzzReadLines(f *testing.F) {
	f.Add([]byte("\ufeff{}\r\n\nbanner\n{\"a\":1}"), 100, 0)
	f.Add([]byte("a\nbb\r\nccc\n"), 2, 0)
	for _, n := range []int{-1, 0, 1} {
		f.Add([]byte("\r\nx\n"), 3*chunkSize, chunkSize+n)
		f.Add([]byte("end\nx\n"), chunkSize+1, 3*chunkSize+n)
	}
	f.Fuzz(func(t *testing.T, data []byte, limit, padding int) {
		if limit < 0 || limit > 1<<20 || padding < 0 || padding > 1<<18 {
			return
		}
		data = append(bytes.Repeat([]byte("p"), padding), data...)
		var got, wanted [][]byte
		edges, over := 0, 0
		for line := range bytes.Lines(data) {
			line = bytes.TrimRight(line, "\r\n")
			if len(line) > limit {
				over++
			} else {
				wanted = append(wanted, bytes.TrimPrefix(line, byteOrderMark))
			}
		}
		fits := func(size int) bool { return size <= limit }
		_ = LineReader{Fits: fits, Use: func(line []byte) { got = append(got, line) }, TooLong: func([]byte, bool) { edges++ }}.ReadAll(iotest.HalfReader(bytes.NewReader(data)))
		if !slices.EqualFunc(got, wanted, bytes.Equal) || edges != 2*over {
			t.Errorf("got %d lines and %d edges, want %d and %d", len(got), edges, len(wanted), 2*over)
		}
	})
}
