package guard

import (
	"net/http"
	"time"
)

// Streams does for the streams of HTTP/2 what [Listener] does for connections: a response
// fails when its client stops reading it for stall. The connection shows nothing of that.
func Streams(next http.Handler, stall time.Duration) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 2 {
			w = &stream{ResponseWriter: w, stall: stall}
		}
		next.ServeHTTP(w, r)
	})
}

type stream struct {
	http.ResponseWriter
	stall   time.Duration
	written int
}

func (s *stream) Unwrap() http.ResponseWriter { return s.ResponseWriter }

func (s *stream) Write(p []byte) (int, error) {
	const buffered = 2 << 10 // net/http takes so much without waiting, which spares a small response the timer
	s.written += len(p)
	if s.written <= buffered {
		return s.ResponseWriter.Write(p)
	}
	defer s.setDeadline(time.Time{})
	return writeInSteps(s.ResponseWriter, p, s.stall, s.setDeadline)
}

func (s *stream) Flush() { _ = s.FlushError() }

func (s *stream) FlushError() error {
	s.setDeadline(time.Now().Add(s.stall))
	defer s.setDeadline(time.Time{})
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *stream) setDeadline(t time.Time) {
	_ = http.NewResponseController(s.ResponseWriter).SetWriteDeadline(t) // HTTP/2 has it
}
