// Package quickpost serves the plainest HTTP/1.1 requests, small POSTs to one path,
// for less than net/http does.
//
// For each request net/http starts a goroutine to watch the connection and moves
// several deadlines, which costs as much as the rest of a tool call. Here a
// connection is watched only once a request has run for a while. The handler is
// the same, and a connection goes to net/http for good, with its unread bytes, at
// the first request that is in any way unusual.
//
// A connection's requests share one [http.Request], which the handler must neither
// change nor keep. Its context ends with the connection, and its Header has no
// Content-Length.
package quickpost

import (
	"context"
	"net"
	"net/http"
	"sync"
)

// A Listener gives an [http.Server] the connections that it does not serve itself.
type Listener struct {
	inner       net.Listener
	server      *http.Server
	path        string
	requestLine []byte

	handoff chan accepted
	open    context.Context
	close   context.CancelFunc
	running sync.WaitGroup
}

type accepted struct {
	conn net.Conn
	err  error
}

// Listen starts to serve POSTs to path with the server's Handler, BaseContext,
// ErrorLog, ReadHeaderTimeout and IdleTimeout, all of which must be set. The last
// also bounds the reading of a request. The end of the base context drops every connection.
func Listen(inner net.Listener, server *http.Server, path string) *Listener {
	l := &Listener{inner: inner, server: server, path: path, requestLine: []byte("POST " + path + " HTTP/1.1\r\n"), handoff: make(chan accepted)}
	base := server.BaseContext(inner)
	l.open, l.close = context.WithCancel(base)
	l.running.Go(func() {
		for l.open.Err() == nil {
			if c, err := inner.Accept(); err != nil {
				l.hand(accepted{err: err}) // the server decides whether to go on, and when
			} else {
				l.running.Go(func() { l.serve(base, c) })
			}
		}
	})
	return l
}

func (l *Listener) hand(a accepted) bool {
	select {
	case l.handoff <- a:
		return true
	case <-l.open.Done():
		return false
	}
}

// Accept returns the next connection that needs net/http.
func (l *Listener) Accept() (net.Conn, error) {
	select {
	case a := <-l.handoff:
		return a.conn, a.err
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Addr returns the address that it listens on.
func (l *Listener) Addr() net.Addr { return l.inner.Addr() }

// Close stops listening, and closes each connection once it has no request running.
func (l *Listener) Close() error {
	l.close()
	return l.inner.Close()
}

// Wait returns when a closed listener's requests have finished, or when ctx ends.
func (l *Listener) Wait(ctx context.Context) error {
	done := make(chan struct{})
	go func() {
		defer close(done)
		l.running.Wait()
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A resumedConn is a connection with the bytes that have been read from it already.
type resumedConn struct {
	net.Conn
	unread []byte
}

func (c *resumedConn) Read(p []byte) (int, error) {
	if len(c.unread) == 0 {
		return c.Conn.Read(p)
	}
	n := copy(p, c.unread)
	c.unread = c.unread[n:]
	return n, nil
}

// CloseWrite lets net/http deliver a refusal before it drops an unread body.
func (c *resumedConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return nil
}
