// Package plainhttp makes small POSTs over plain HTTP/1.1 on the caller's own goroutine.
// [http.Transport] passes each request through two more, which is a third of the cost of
// a call to a nearby server. The messages are still written and read by net/http.
package plainhttp

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"time"
)

const (
	maxBody   = 8 << 10 // a socket takes this much at once, so no response can come before the request's end
	maxHeader = 1 << 20
)

// A Transport is a faster way to one host. It leaves all other requests to the embedded
// one, whose DialContext, MaxIdleConnsPerHost and IdleConnTimeout it uses too.
type Transport struct {
	*http.Transport
	host, addr string

	mu     sync.Mutex
	idle   []*conn // the latest last
	reaper *time.Timer
}

type conn struct {
	net.Conn
	isQuiet   func() bool
	source    io.LimitedReader
	in        *bufio.Reader
	out       *bufio.Writer
	idleSince time.Time
}

// Wrap returns the transport for the host of u: base itself, where it can do no better.
func Wrap(base *http.Transport, u *url.URL) http.RoundTripper {
	if proxy, err := base.Proxy(&http.Request{URL: u}); !canPeek || u.Scheme != "http" || proxy != nil || err != nil {
		return base
	}
	return &Transport{Transport: base, host: u.Host, addr: net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80"))}
}

// RoundTrip implements [http.RoundTripper]. It never sends a request twice.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Method != http.MethodPost || req.URL.Scheme != "http" || req.URL.Host != t.host || req.ContentLength <= 0 || req.ContentLength > maxBody {
		return t.Transport.RoundTrip(req)
	}
	ctx := req.Context()
	c, err := t.get(ctx)
	if err != nil {
		req.Body.Close()
		return nil, err
	}
	b := &body{ctx: ctx, transport: t, conn: c, unwatch: context.AfterFunc(ctx, func() { c.Close() })}
	resp, err := c.exchange(req)
	if err != nil {
		b.Close()
		return nil, cmp.Or(ctx.Err(), err)
	}
	b.content, b.reusable, resp.Body = resp.Body, !resp.Close, b
	return resp, nil
}

func (c *conn) exchange(req *http.Request) (*http.Response, error) {
	if err := cmp.Or(req.Write(c.out), c.out.Flush()); err != nil {
		return nil, err
	}
	for c.source.N = maxHeader; ; {
		resp, err := http.ReadResponse(c.in, req)
		if err != nil || resp.StatusCode >= http.StatusOK {
			c.source.N = math.MaxInt64
			return resp, err
		}
	}
}

// get returns an idle connection that the server has neither closed nor written to, or a new one.
func (t *Transport) get(ctx context.Context) (*conn, error) {
	for c := t.pop(); c != nil; c = t.pop() {
		if c.in.Buffered() == 0 && c.isQuiet() {
			return c, nil
		}
		c.Close()
	}
	socket, err := t.DialContext(ctx, "tcp", t.addr)
	if err != nil {
		return nil, err
	}
	c := &conn{Conn: socket, isQuiet: quietCheck(socket), source: io.LimitedReader{R: socket}, out: bufio.NewWriter(socket)}
	c.in = bufio.NewReader(&c.source)
	return c, nil
}

func (t *Transport) pop() (c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if last := len(t.idle) - 1; last >= 0 {
		c, t.idle[last], t.idle = t.idle[last], nil, t.idle[:last]
	}
	return c
}

func (t *Transport) put(c *conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.idle) >= t.MaxIdleConnsPerHost {
		c.Close()
		return
	}
	if c.idleSince, t.idle = time.Now(), append(t.idle, c); t.reaper == nil {
		t.reaper = time.AfterFunc(t.IdleConnTimeout, func() { t.reap(t.IdleConnTimeout) })
	}
}

// reap closes the connections that have been idle for that long.
func (t *Transport) reap(age time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for len(t.idle) > 0 && time.Since(t.idle[0].idleSince) >= age {
		t.idle[0].Close()
		t.idle = slices.Delete(t.idle, 0, 1)
	}
	if len(t.idle) > 0 {
		t.reaper.Reset(age - time.Since(t.idle[0].idleSince))
	} else if t.reaper != nil {
		t.reaper.Stop()
		t.reaper = nil
	}
}

// CloseIdleConnections closes those of both transports.
func (t *Transport) CloseIdleConnections() {
	t.reap(0)
	t.Transport.CloseIdleConnections()
}

// A body gives its connection back when it is closed at its end. One goroutine uses it.
type body struct {
	ctx       context.Context
	transport *Transport
	conn      *conn // nil once closed
	unwatch   func() bool
	content   io.Reader
	reusable  bool
	ended     bool
}

func (b *body) Read(p []byte) (int, error) {
	if b.conn == nil {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.content.Read(p)
	if b.ended = errors.Is(err, io.EOF); err != nil && !b.ended {
		err = cmp.Or(b.ctx.Err(), err)
	}
	return n, err
}

func (b *body) Close() error {
	c := b.conn
	if b.conn = nil; c == nil {
		return nil
	}
	if b.unwatch() && b.reusable && (b.ended || b.content == http.NoBody) {
		b.transport.put(c)
		return nil
	}
	return c.Close()
}
