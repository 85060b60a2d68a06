// Package sse has server-sent events, as the HTML standard defines them.
package sse

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// SetHeaders marks a response as a stream of events, which no proxy may hold back.
func SetHeaders(header http.Header) {
	header.Set("Content-Type", "text/event-stream")
	header.Set("Cache-Control", "no-cache, no-transform")
	header.Set("X-Accel-Buffering", "no")
}

// ErrTooLarge says that an event is past the reader's limit.
var ErrTooLarge = errors.New("an event is too large")

// An Event is one message of a stream.
type Event struct {
	Name string // empty for the default, "message"
	Data []byte // the caller's to keep; it may be empty
}

// A Reader splits a stream into events. Data goes from the read buffer straight
// into its event.
type Reader struct {
	// LastID is the id to resume from. An event's id counts once the event is whole.
	LastID string
	// Retry is how long the server wants a client to wait before it reconnects, or 0.
	Retry time.Duration

	in      *bufio.Reader
	limit   int
	started bool
	afterCR bool
}

// NewReader returns a reader that refuses an event of more than limit bytes.
func NewReader(r io.Reader, limit int) *Reader {
	return &Reader{in: bufio.NewReaderSize(r, 16<<10), limit: limit}
}

// Next returns the next event that has a data field. At the end of the stream the
// error is io.EOF, or io.ErrUnexpectedEOF if that drops part of an event.
func (r *Reader) Next() (Event, error) {
	var (
		name    string
		id      = r.LastID
		data    []byte // the data so far; each line is read onto its end, and cut off again unless it is data
		hasData bool
	)
	for {
		field, more, err := r.field()
		kept := len(data)
		if field == "data" && hasData {
			data = append(data, '\n')
		}
		if more {
			data, err = r.value(data)
		}
		switch {
		case errors.Is(err, io.EOF) && (hasData || field != ""):
			return Event{}, io.ErrUnexpectedEOF
		case err != nil:
			return Event{}, err
		case len(data) > r.limit:
			return Event{}, r.tooLarge()
		}
		value := data[kept:]
		switch field {
		case "data":
			hasData = true
			continue
		case "event":
			name = string(value)
		case "id":
			if bytes.IndexByte(value, 0) < 0 {
				id = string(value)
			}
		case "retry":
			if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
				r.Retry = time.Duration(ms) * time.Millisecond
			}
		}
		data = data[:kept]
		if field == "" && !more { // a blank line
			r.LastID = id
			if hasData {
				return Event{name, data}, nil
			}
			name = ""
		}
	}
}

// field reads a line up to its colon. It reports whether there is one, and so a value.
func (r *Reader) field() (name string, more bool, err error) {
	const bom = "\ufeff"
	start := make([]byte, 0, len(bom+"event")+1) // enough to tell the known names from any other
	for {
		c, err := r.in.ReadByte()
		if r.afterCR && c == '\n' {
			r.afterCR = false
			continue
		}
		r.afterCR = c == '\r'
		if err == nil && c != ':' && c != '\r' && c != '\n' {
			start = append(start, c)
			if len(start) == cap(start) {
				return "?", true, nil
			}
			continue
		}
		if !r.started {
			r.started, start = true, bytes.TrimPrefix(start, []byte(bom))
		}
		return string(start), c == ':', err
	}
}

// value appends the rest of the line to dst, less one leading space.
func (r *Reader) value(dst []byte) ([]byte, error) {
	r.started = true
	if next, _ := r.in.Peek(1); string(next) == " " {
		_, _ = r.in.Discard(1)
	}
	for {
		if _, err := r.in.Peek(1); err != nil {
			return dst, err
		}
		chunk, _ := r.in.Peek(r.in.Buffered())
		end := lineEnd(chunk)
		if len(dst)+end > r.limit {
			return dst, r.tooLarge()
		}
		if end > cap(dst)-len(dst) {
			dst = slices.Grow(dst, max(end, min(len(dst), r.limit-len(dst)))) // append grows too slowly for megabytes
		}
		dst = append(dst, chunk[:end]...)
		if end < len(chunk) {
			r.afterCR = chunk[end] == '\r'
			_, _ = r.in.Discard(end + 1)
			return dst, nil
		}
		_, _ = r.in.Discard(end)
	}
}

// lineEnd returns the index of the first CR or LF, or len(b).
func lineEnd(b []byte) int {
	for _, c := range []byte("\n\r") {
		if i := bytes.IndexByte(b, c); i >= 0 {
			b = b[:i]
		}
	}
	return len(b)
}

func (r *Reader) tooLarge() error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrTooLarge, r.limit)
}
