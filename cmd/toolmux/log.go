package main

import (
	"bufio"
	"io"
	"log/slog"
	"sync"
	"time"
)

// A logBuffer lets the lines of many calls share one write, which costs more than
// making a line does. A line waits a tenth of a second at most.
type logBuffer struct {
	mu      sync.Mutex
	w       *bufio.Writer
	waiting bool
}

func newLogBuffer(w io.Writer) *logBuffer { return &logBuffer{w: bufio.NewWriterSize(w, 32<<10)} }

func (b *logBuffer) Write(line []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.waiting {
		b.waiting = true
		time.AfterFunc(100*time.Millisecond, b.flush)
	}
	if len(line) > b.w.Available() { // others may write to stderr, so a line is not split
		_ = b.w.Flush()
	}
	return b.w.Write(line)
}

func (b *logBuffer) flush() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting = false
	_ = b.w.Flush()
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
