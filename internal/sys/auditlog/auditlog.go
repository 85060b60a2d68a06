// Package auditlog appends lines to a private file that may be rotated, and knows when it can't.
package auditlog

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"sync"
	"time"
)

const (
	// maxBacklog bounds the lines that are kept while the file can't be written.
	maxBacklog = 16 << 20
	// recheckAfter is how long a look at the path holds for a write. A quick call is then spared a second look.
	recheckAfter = time.Millisecond
)

// A Log is one file. Each line is handed to the system before Write returns, so none is
// lost when the process ends. It is safe for concurrent use.
type Log struct {
	path string

	mu      sync.Mutex
	file    *os.File // nil after a failure to open it, and after Close
	info    fs.FileInfo
	checked time.Time
	backlog []byte // what has yet to be written
	dropped int    // the lines that the backlog had no room for
	err     error  // of the last attempt
	closed  bool
}

// Open opens the file, or creates it.
func Open(path string) (*Log, error) {
	l := &Log{path: path}
	return l, l.follow()
}

// follow makes sure that the open file is the one at the path, which logrotate may have moved or removed.
func (l *Log) follow() error {
	l.checked = time.Now()
	if l.file != nil {
		if now, err := os.Stat(l.path); err == nil && os.SameFile(now, l.info) {
			return nil
		}
		_ = l.release() // nothing is buffered
	}
	file, err := os.OpenFile(l.path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	l.file = file
	l.info, err = file.Stat()
	if err == nil && l.info.Mode().IsRegular() && l.info.Mode().Perm()&0o007 != 0 {
		err = file.Chmod(0o600) // a group's access is the operator's choice, but not everyone's
	}
	if err != nil {
		return errors.Join(err, l.release())
	}
	_, l.err = file.Write(nil) // some files refuse every write, and say so at once
	return nil
}

func (l *Log) release() error {
	file := l.file
	l.file = nil
	if file == nil {
		return nil
	}
	return file.Close()
}

// Ready returns an error if a line could not be written now, as far as can be known. It
// first writes the lines that are left from a failure.
func (l *Log) Ready() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil // Write opens the file for each line
	}
	if err := l.follow(); err != nil {
		return err
	}
	if l.err != nil || len(l.backlog) > 0 {
		l.flush()
	}
	return l.err
}

// Write appends a line, which ends in a newline. If it can't, it keeps the line for later.
// It works after Close too, for the calls that were still running then.
func (l *Log) Write(line []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.backlog) > maxBacklog {
		l.dropped++
		return l.err
	}
	l.backlog = append(l.backlog, line...)
	if l.file == nil || time.Since(l.checked) > recheckAfter {
		if err := l.follow(); err != nil {
			l.err = err
			return err
		}
	}
	l.flush()
	if l.closed {
		return cmp.Or(l.err, l.release())
	}
	return l.err
}

// flush goes on where a short write stopped, so a line that a full disk has cut is completed.
func (l *Log) flush() {
	var n int
	n, l.err = l.file.Write(l.backlog)
	l.backlog = l.backlog[:copy(l.backlog, l.backlog[n:])]
	if l.err == nil && l.dropped > 0 {
		l.backlog = Start(nil, time.Now()).Text("method", "audit").Text("outcome", "error").Number("skipped", float64(l.dropped)).End()
		l.dropped = 0
		l.flush()
	}
}

// Close tries once more to write what is left, and closes the file.
func (l *Log) Close() error {
	err := l.Ready()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	if len(l.backlog) == 0 {
		err = nil
	}
	if l.file != nil && l.info.Mode().IsRegular() {
		err = cmp.Or(err, l.file.Sync())
	}
	return cmp.Or(err, l.release())
}
