package main

import (
	"bytes"
	"io"
	"log/slog"
	"sync"
	"time"
)

// A logBuffer lets the lines of many calls share one write, which costs more than
// making a line does. A line waits a tenth of a second at most.
type logBuffer struct {
	w io.Writer

	mu      sync.Mutex
	lines   bytes.Buffer // a bufio.Writer would take no more after one failure, such as a disk that was full
	waiting bool
}

func newLogBuffer(w io.Writer) *logBuffer { return &logBuffer{w: w} }

func (b *logBuffer) Write(line []byte) (int, error) {
	const size = 32 << 10
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.waiting {
		b.waiting = true
		time.AfterFunc(100*time.Millisecond, b.flush)
	}
	if b.lines.Len()+len(line) > size { // others may write to stderr, so a line is not split
		b.writeLines()
	}
	return b.lines.Write(line)
}

func (b *logBuffer) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = false
	b.writeLines()
}

// writeLines drops the lines that it can't write, since there is nowhere to report that.
func (b *logBuffer) writeLines() {
	_, _ = b.lines.WriteTo(b.w)
	b.lines.Reset()
}

// An eagerLog writes a line at once, after those that wait.
type eagerLog struct{ *logBuffer }

func (e eagerLog) Write(line []byte) (int, error) {
	defer e.flush()
	return e.logBuffer.Write([]byte(clean(string(line))))
}

func logHandler(w io.Writer, format string, verbose bool) slog.Handler {
	opts := &slog.HandlerOptions{}
	if verbose {
		opts.Level = slog.LevelDebug
	}
	if format == "json" {
		return slog.NewJSONHandler(w, opts)
	}
	return slog.NewTextHandler(w, opts)
}
