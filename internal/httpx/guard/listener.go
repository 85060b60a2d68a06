package guard

import (
	"context"
	"io"
	"net"
	"sync/atomic"
	"time"
)

// Listener returns a listener whose connections fail when the client stops reading
// for stall. Unlike http.Server's WriteTimeout, that sets no limit on the
// length of a stream.
//
// When draining ends, the connections that have sent nothing are closed:
// http.Server's Shutdown would wait 5 s for them.
func Listener(draining context.Context, l *net.TCPListener, stall time.Duration) net.Listener {
	return &listener{l, draining, stall}
}

type listener struct {
	*net.TCPListener
	draining context.Context
	stall    time.Duration
}

func (l *listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	return &conn{Conn: tcp, stall: l.stall, spare: context.AfterFunc(l.draining, func() { _ = tcp.Close() })}, nil
}

type conn struct {
	net.Conn
	stall time.Duration
	spare func() bool // keeps draining from closing the connection
	used  atomic.Bool
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if !c.used.Load() {
		c.used.Store(true)
		c.spare()
	}
	return n, err
}

func (c *conn) Write(p []byte) (int, error) {
	return writeInSteps(c.Conn, p, c.stall, func(t time.Time) { _ = c.SetWriteDeadline(t) })
}

// writeInSteps gives each MiB of p its own deadline.
func writeInSteps(w io.Writer, p []byte, stall time.Duration, setDeadline func(time.Time)) (written int, err error) {
	for err == nil && written < len(p) {
		setDeadline(time.Now().Add(stall))
		var n int
		n, err = w.Write(p[written:min(len(p), written+1<<20)])
		written += n
	}
	return written, err
}

// CloseWrite lets net/http deliver a refusal before it drops an unread body.
func (c *conn) CloseWrite() error { return c.Conn.(*net.TCPConn).CloseWrite() }

func (c *conn) Close() error {
	c.spare()
	return c.Conn.Close()
}
