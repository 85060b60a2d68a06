package upstream

import (
	"bytes"
	"regexp"
	"strings"
	"sync"
)

const (
	maxStderrLines = 10
	maxStderrLine  = 4 << 10
	maxFrames      = 2   // that are kept of one stack trace
	maxCauseAge    = 500 // in lines; an older error is probably another story
)

// causeLine matches the line with which Node, Python, the JVM, .NET, Go, Rust and npm say why they stop.
var causeLine = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[\w.$]*(?:Error|Exception)(?: \[\w+\])?:|Exception in thread|Caused by:|Unhandled exception|panic:|fatal error:|error:|thread '.*panicked|npm (?:error|ERR!) code)`)
})

// stderrTail keeps the end of what a process writes to stderr, and the error that a long trace has pushed out of that.
type stderrTail struct {
	log func(what string, text []byte)

	mu       sync.Mutex
	line     []byte // the one being written
	skipped  bool   // line is too long to keep
	last     []string
	frames   int // the lines of a stack trace that have come in a row
	cause    string
	causeAge int // the lines that have been kept after cause
}

func (t *stderrTail) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for part := range bytes.Lines(p) {
		t.skipped = t.skipped || len(t.line)+len(part) > maxStderrLine
		if t.skipped {
			t.line = append(t.line[:0], "[a long line]"...) // a part of it could hold a part of a secret
		} else {
			t.line = append(t.line, part...)
		}
		if part[len(part)-1] != '\n' {
			continue
		}
		if line := bytes.TrimSpace(t.line); len(line) > 0 {
			t.log("stderr", line)
			t.keep(string(line), t.line[0] != line[0])
		}
		t.line, t.skipped = t.line[:0], false
	}
	return len(p), nil
}

func (t *stderrTail) keep(line string, indented bool) {
	t.frames++
	if !indented || !strings.HasPrefix(line, "at ") {
		t.frames = 0
	}
	if t.frames > maxFrames {
		return
	}
	t.causeAge++
	if !indented && causeLine().MatchString(line) {
		t.cause, t.causeAge = line, 0
	}
	t.last = append(t.last[max(0, len(t.last)+1-maxStderrLines):], line)
}

func (t *stderrTail) text() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	text := strings.Join(t.last, "\n") + "\n" + string(t.line)
	if t.cause != "" && t.causeAge >= maxStderrLines && t.causeAge <= maxCauseAge {
		text = t.cause + "\n...\n" + text
	}
	return strings.ToValidUTF8(strings.TrimSpace(text), "\ufffd")
}

// lastLines returns the end of an error message that quotes them, or "".
func (t *stderrTail) lastLines() string {
	if text := t.text(); text != "" {
		return "; its stderr ends:\n" + text
	}
	return ""
}
