package upstream

import (
	"context"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
)

// NewClient returns the HTTP client for one server, and a function that closes its connections.
func NewClient(u *url.URL) (*http.Client, func()) {
	transport := httpx.NewTransport()
	// Node and uvicorn close an idle connection after 5 s, and the proxies that usually serve TLS after a minute or more.
	transport.IdleConnTimeout = 4 * time.Second
	if u.Scheme == "https" {
		transport.IdleConnTimeout = 50 * time.Second
	}
	life, cancel := context.WithCancel(context.Background())
	transport.DialContext = func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: 30 * time.Second}).DialContext(ctx, network, addr)
		if err != nil {
			return nil, err
		}
		return &ownedConn{conn.(*net.TCPConn), context.AfterFunc(life, func() { conn.Close() })}, nil
	}
	early := &closesFirst{}
	early.current.Store(transport)
	return httpx.Client(&http.Client{Transport: early}), func() {
		early.current.Load().CloseIdleConnections()
		cancel()
	}
}

type ownedConn struct {
	*net.TCPConn
	release func() bool
}

func (c *ownedConn) Close() error {
	c.release()
	return c.TCPConn.Close()
}

// closesFirst closes an idle connection before the server does, because a call that meets a
// connection as the server closes it has an unknown outcome. A transport's timeout can't be
// changed, so a server that announces a shorter one gets a new transport.
type closesFirst struct {
	current atomic.Pointer[http.Transport]
}

// userAgent is for requests that name none, such as those of a sign-in. Some firewalls refuse Go's own.
const userAgent = "toolmux"

func (t *closesFirst) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Header["User-Agent"] == nil {
		req = req.Clone(req.Context())
		req.Header.Set("User-Agent", userAgent)
	}
	transport := t.current.Load()
	resp, err := transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if limit := idleLimit(resp.Header); limit > 0 && limit < transport.IdleConnTimeout {
		shorter := transport.Clone()
		shorter.IdleConnTimeout = limit
		t.current.CompareAndSwap(transport, shorter)
	}
	if t.current.Load() != transport {
		transport.CloseIdleConnections() // and those that become idle later
	}
	return resp, nil
}

// idleLimit returns how long a connection may safely be idle by a Keep-Alive header, or 0 if that does not say.
func idleLimit(header http.Header) time.Duration {
	for _, line := range header["Keep-Alive"] {
		for parameter := range strings.SplitSeq(line, ",") {
			name, value, _ := strings.Cut(parameter, "=")
			if !strings.EqualFold(strings.TrimSpace(name), "timeout") {
				continue
			}
			if seconds, err := strconv.ParseUint(strings.Trim(value, ` "`), 10, 16); err == nil {
				timeout := time.Duration(seconds) * time.Second
				return max(timeout-time.Second, timeout/2, time.Millisecond)
			}
		}
	}
	return 0
}
