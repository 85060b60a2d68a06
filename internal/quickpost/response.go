package quickpost

import (
	"bufio"
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"time"
)

// A response is the http.ResponseWriter of a connection's current request. A body
// that is small, or whose length the handler has set, goes whole; any other in chunks.
type response struct {
	w      *bufio.Writer
	header http.Header
	status int
	held   []byte // the body so far, until the head is sent
	sent   bool
	left   int64 // what remains of a declared length, or -1 for chunks

	date   []byte // the Date field, for the second in dateOf
	dateOf int64
}

func (r *response) reset(now time.Time) {
	if r.header == nil {
		r.header = http.Header{}
	}
	clear(r.header)
	r.status, r.held, r.sent = 0, r.held[:0], false
	if now.Unix() != r.dateOf {
		r.date, r.dateOf = now.UTC().AppendFormat(r.date[:0], "\r\nDate: "+http.TimeFormat+"\r\n"), now.Unix()
	}
}

func (r *response) Header() http.Header { return r.header }

func (r *response) WriteHeader(status int) {
	if r.status == 0 {
		r.status = status
	}
}

func (r *response) Write(p []byte) (int, error) {
	if r.WriteHeader(http.StatusOK); !r.sent && len(r.held)+len(p) <= bufferSize/2 {
		r.held = append(r.held, p...)
		return len(p), nil
	}
	r.sendHead(-1, false)
	return r.writeBody(p)
}

func (r *response) writeBody(p []byte) (int, error) {
	if r.left < 0 {
		return httputil.NewChunkedWriter(r.w).Write(p)
	}
	if int64(len(p)) > r.left {
		return 0, http.ErrContentLength
	}
	r.left -= int64(len(p))
	return r.w.Write(p)
}

// sendHead writes the head and the held body, unless it has. The length is -1 if
// more may follow. The writer keeps its first error, which Flush returns.
func (r *response) sendHead(length int64, last bool) {
	if r.sent {
		return
	}
	r.WriteHeader(http.StatusOK)
	r.sent, r.left = true, length
	head := append(r.w.AvailableBuffer(), "HTTP/1.1 "...)
	head = append(append(strconv.AppendInt(head, int64(r.status), 10), ' '), http.StatusText(r.status)...)
	head = append(head, r.date...)
	switch declared := r.header["Content-Length"]; {
	case declared != nil:
		r.left, _ = strconv.ParseInt(declared[0], 10, 64)
	case r.status == http.StatusNoContent:
		r.left = 0
	case length < 0:
		head = append(head, "Transfer-Encoding: chunked\r\n"...)
	default:
		head = append(strconv.AppendInt(append(head, "Content-Length: "...), length, 10), "\r\n"...)
	}
	if last {
		r.header.Set("Connection", "close")
	}
	if types := r.header["Content-Type"]; len(r.header) == 1 && len(types) == 1 && types[0] == "application/json" {
		_, _ = r.w.Write(append(head, "Content-Type: application/json\r\n"...))
	} else {
		_, _ = r.w.Write(head)
		_ = r.header.Write(r.w)
	}
	_, _ = r.w.WriteString("\r\n")
	_, _ = r.writeBody(r.held)
}

// Flush implements [http.Flusher].
func (r *response) Flush() {
	r.sendHead(-1, false)
	_ = r.w.Flush()
}

// finish ends the response, and reports whether the connection can take another.
func (r *response) finish(last bool) bool {
	if r.sendHead(int64(len(r.held)), last); r.left < 0 {
		_, _ = r.w.WriteString("0\r\n\r\n")
	}
	return r.w.Flush() == nil && r.left <= 0 && !slices.Contains(r.header["Connection"], "close")
}
