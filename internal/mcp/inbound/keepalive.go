package inbound

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// A livelyStream is the response to an old-era client's GET, with a comment after each silence so
// that proxies do not cut it. The SDK does that only on the responses to POSTs.
type livelyStream struct {
	http.ResponseWriter

	mu      sync.Mutex
	silence *time.Timer // nil until the stream has begun
	stopped bool
}

// Write takes whole events from the SDK, so a comment never lands inside one.
func (s *livelyStream) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ResponseWriter.Write(p)
}

// FlushError is what [http.ResponseController] calls to flush, which the SDK does only to a stream.
func (s *livelyStream) FlushError() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.flush()
}

func (s *livelyStream) flush() error {
	if s.silence == nil {
		s.silence = time.AfterFunc(keepAlive, s.comment)
	}
	s.silence.Reset(keepAlive)
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *livelyStream) comment() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.stopped {
		_, _ = io.WriteString(s.ResponseWriter, ":\n\n") // a failure ends the request's context
		_ = s.flush()
	}
}

// stop must be called before the handler returns.
func (s *livelyStream) stop() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stopped = true
	if s.silence != nil {
		s.silence.Stop()
	}
}
