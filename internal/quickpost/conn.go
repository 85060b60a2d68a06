package quickpost

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"sync"
	"time"
)

const (
	bufferSize = 4 << 10 // and so the longest head
	// watchAfter is the longest that a request runs before a lost connection is noticed.
	watchAfter = 50 * time.Millisecond
)

type conn struct {
	net.Conn
	listener *Listener
	cancel   context.CancelFunc
	request  *http.Request // of the latest head
	head     head
	body     body
	in       *bufio.Reader
	out      response
	extended time.Time // when the read deadline was last moved

	mu       sync.Mutex
	running  bool
	bodyRead bool
	timer    *time.Timer
	timerSet bool
	watching chan struct{} // closed when the watch has ended; nil if there is none
}

func (l *Listener) serve(base context.Context, raw net.Conn) {
	ctx, cancel := context.WithCancel(context.WithValue(context.WithValue(base, http.ServerContextKey, l.server), http.LocalAddrContextKey, raw.LocalAddr()))
	defer cancel()
	c := &conn{Conn: raw, listener: l, cancel: cancel, in: bufio.NewReaderSize(raw, bufferSize)}
	c.body.conn = c
	c.request = (&http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: l.path}, RequestURI: l.path, Proto: "HTTP/1.1", ProtoMajor: 1, ProtoMinor: 1,
		RemoteAddr: raw.RemoteAddr().String(), Body: &c.body,
	}).WithContext(ctx)
	c.out.w = bufio.NewWriterSize(raw, bufferSize)
	c.timer = time.AfterFunc(time.Hour, c.watch)
	defer c.timer.Stop()
	defer context.AfterFunc(base, func() { _ = raw.Close() })()
	keep := context.AfterFunc(l.open, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.running {
			_ = raw.Close()
		}
	})
	defer keep()
	_ = raw.SetReadDeadline(time.Now().Add(l.server.ReadHeaderTimeout))
	for l.open.Err() == nil {
		head, err := c.peekHead()
		if err != nil {
			break
		}
		if head == nil || !c.head.read(head[len(l.requestLine):], c.request) {
			unread, _ := c.in.Peek(c.in.Buffered())
			if _ = raw.SetReadDeadline(time.Time{}); keep() && l.hand(accepted{conn: &resumedConn{raw, unread}}) {
				return
			}
			break
		}
		_, _ = c.in.Discard(len(head))
		if !c.handle() {
			break
		}
	}
	_ = raw.Close()
}

// peekHead returns the next request's line and header, or nil if it is not one for us.
func (c *conn) peekHead() ([]byte, error) {
	line := c.listener.requestLine
	for want := 1; want <= bufferSize; want = c.in.Buffered() + 1 {
		if _, err := c.in.Peek(want); err != nil {
			return nil, err
		}
		text, _ := c.in.Peek(c.in.Buffered())
		if n := min(len(text), len(line)); !bytes.Equal(text[:n], line[:n]) {
			break
		}
		if end := bytes.Index(text, []byte("\n\r\n")); end >= 0 {
			return text[:end+3], nil
		}
		if bytes.Contains(text, []byte("\n\n")) {
			break
		}
		if !c.extended.IsZero() { // the rest of the head has less time than an idle connection
			c.extended = time.Time{}
			_ = c.SetReadDeadline(time.Now().Add(c.listener.server.ReadHeaderTimeout))
		}
	}
	return nil, nil
}

type body struct {
	conn *conn
	left int64
}

func (r *body) Read(p []byte) (int, error) {
	if r.left == 0 {
		return 0, io.EOF
	}
	n, err := r.conn.in.Read(p[:min(int64(len(p)), r.left)])
	if r.left -= int64(n); r.left == 0 {
		r.conn.mu.Lock()
		r.conn.bodyRead = true
		r.conn.mu.Unlock()
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (r *body) Close() error { return nil }

// handle runs one request, and reports whether the connection can take another.
func (c *conn) handle() (ok bool) {
	if !c.begin() {
		return false
	}
	defer func() {
		if v := recover(); v != nil {
			c.listener.server.ErrorLog.Printf("panic serving %s: %v\n%s", c.request.RemoteAddr, v, debug.Stack())
		}
		c.end()
	}()
	c.body.left = c.request.ContentLength
	c.out.reset(c.extend())
	c.listener.server.Handler.ServeHTTP(&c.out, c.request)
	ok = c.out.finish(c.listener.open.Err() != nil)
	if c.body.left > 0 { // closing on unread bytes could lose the response
		_, err := io.Copy(io.Discard, &c.body)
		ok = ok && err == nil
	}
	return ok
}

// extend keeps the read deadline about IdleTimeout away, and returns the time.
func (c *conn) extend() time.Time {
	now, idle := time.Now(), c.listener.server.IdleTimeout
	if now.Sub(c.extended) > idle/8 {
		c.extended = now
		_ = c.SetReadDeadline(now.Add(idle))
	}
	return now
}

func (c *conn) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listener.open.Err() != nil {
		return false
	}
	if c.running, c.bodyRead = true, false; !c.timerSet {
		c.timerSet = true
		c.timer.Reset(watchAfter)
	}
	return true
}

// watch cancels the running request, if there is one, when the client goes away.
func (c *conn) watch() {
	c.mu.Lock()
	if c.timerSet = c.running && !c.bodyRead; c.timerSet {
		c.timer.Reset(watchAfter)
	}
	if !c.running || !c.bodyRead {
		c.mu.Unlock()
		return
	}
	done := make(chan struct{})
	defer close(done)
	c.watching = done
	_ = c.SetReadDeadline(time.Time{})
	c.mu.Unlock()
	if _, err := c.in.Peek(1); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.cancel()
	}
}

func (c *conn) end() {
	c.mu.Lock()
	watching := c.watching
	c.running, c.watching = false, nil
	c.mu.Unlock()
	if watching != nil {
		_ = c.SetReadDeadline(time.Unix(1, 0))
		<-watching
		c.extended = time.Time{}
		c.extend()
	}
}
