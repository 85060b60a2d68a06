package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// NewClient returns the HTTP client for one server, and a function that closes its connections.
func NewClient(u *url.URL) (*http.Client, func()) {
	transport := httpx.NewTransport()
	// A call that meets a connection as the server closes it has an unknown outcome, so we close
	// first. Node and uvicorn wait 5 s, and the proxies that usually serve TLS a minute or more.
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
	return httpx.Client(&http.Client{Transport: transport}), func() {
		transport.CloseIdleConnections()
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

// remote is what the two HTTP transports share.
type remote struct{ conn *conn }

var (
	jsonType   = []string{"application/json"}
	eventsType = []string{"text/event-stream"}
	eitherType = []string{"application/json, text/event-stream"}
	errExpired = errors.New("its session has expired")
)

// do makes an HTTP request. It returns a response only for a status of success.
func (r remote) do(ctx context.Context, method string, u *url.URL, header http.Header, body []byte) (*http.Response, error) {
	cfg := r.conn.cfg
	if cfg.Values != nil && ctx.Value(hasValues{}) == nil {
		ctx = withValues{ctx, cfg.Values}
	}
	req := (&http.Request{Method: method, URL: u, Header: header, Host: cfg.Header.Get("Host")}).WithContext(ctx)
	for name, values := range cfg.Header {
		if header[name] == nil {
			header[name] = values
		}
	}
	if body != nil {
		header["Content-Type"], req.ContentLength = jsonType, int64(len(body))
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
		req.Body, _ = req.GetBody()
	}
	var token string
	if cfg.Account != nil {
		token = cfg.Account.Token(ctx)
		if token != "" {
			header["Authorization"] = []string{"Bearer " + token}
		}
	}
	resp, err := cfg.Client.Do(req)
	if err != nil {
		op, _ := errors.AsType[*net.OpError](err)
		unreached := op != nil && (op.Op == "dial" || op.Op == "proxyconnect") || errors.As(err, new(*tls.CertificateVerificationError))
		err = httpx.Error(err)
		if unreached && ctx.Err() == nil {
			r.conn.lose(err)
			return nil, notRun{err}
		}
		return nil, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody))
	if cfg.Account != nil {
		if challenge := cfg.Account.Challenge(resp, token, len(cfg.Header) > 0); challenge != nil {
			return nil, notRun{challenge}
		}
	}
	status := &statusError{code: resp.StatusCode}
	if m, _ := rawjson.ParseObject(data); m.Object("error") != nil {
		status.id, status.rpc = idOf(m.Get("id")), wire.DecodeError(m.Object("error"))
		data = []byte(status.rpc.Message)
	}
	var secrets httpx.Secrets
	secrets.Add("oauth", "accessToken", token)
	data = []byte(secrets.Redactor().Replace(string(data)))
	// An error page often repeats the path, which may hold a key.
	if !strings.Contains(resp.Header.Get("Content-Type"), "html") {
		status.text = r.conn.excerpt(data)
	}
	return nil, status
}

// withValues is a context that also has the values of another, which never ends.
type withValues struct {
	context.Context
	values context.Context
}

type hasValues struct{}

func (c withValues) Value(key any) any {
	if key == (hasValues{}) {
		return true
	}
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

// A statusError is an HTTP response that is no success.
type statusError struct {
	code int
	text string
	rpc  *jsonrpc.Error // its body, if that is one
	id   int64
}

func (e *statusError) Error() string {
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", e.code, http.StatusText(e.code), e.text), ": ")
}

func (e *statusError) mismatch() bool {
	return e.code == http.StatusBadRequest && e.rpc != nil && e.rpc.Code == mcp.CodeHeaderMismatch
}

// sessionGone reports whether a request with a session id was refused for that id. The
// specification says 404, and servers made from the TypeScript SDK's examples say 400.
func (e *statusError) sessionGone() bool {
	const serverError = -32000
	text := strings.ToLower(e.text)
	return e.code == http.StatusNotFound || e.code == http.StatusBadRequest && (e.rpc == nil || e.id == 0 || e.rpc.Code == serverError) &&
		(strings.Contains(text, "session") || strings.Contains(text, "not initialized"))
}

// start runs a request on a goroutine of its own, since a parked call outlasts its caller.
// The function returns an error unless the reply has come, or will come another way.
func (r remote) start(ex *exchange, inSession bool, run func(ctx context.Context) error) {
	c := r.conn
	ctx, stop := context.WithCancel(c.ctx)
	c.mu.Lock()
	ex.stop = stop
	c.mu.Unlock()
	if c.cfg.Values != nil && ex.values != nil {
		ctx = withValues{ctx, context.WithoutCancel(ex.values)}
	}
	started := ex.claim() && c.work(func() {
		defer stop()
		if err := run(ctx); err != nil {
			r.fail(ex, inSession, err)
		}
	})
	if !started {
		stop()
	}
}

func (r remote) fail(ex *exchange, inSession bool, err error) {
	c := r.conn
	status, _ := err.(*statusError) //nolint:errorlint // a wrapped one is that of a later request for the stream
	_, didNotRun := err.(notRun)    //nolint:errorlint // as above
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case ex.done:
	case status != nil && inSession && status.sessionGone():
		c.setLost(errExpired)
		c.finishLocked(ex, nil, notRun{errExpired})
	case status != nil && status.mismatch() && ex.method == "tools/call":
		c.finishLocked(ex, nil, notRun{err})
	case status != nil && status.rpc != nil && (status.id == ex.id && ex.method != "initialize" || ex.method == "server/discover"):
		c.finishLocked(ex, nil, status.rpc)
	case didNotRun || errors.As(err, new(limitError)):
		c.finishLocked(ex, nil, err)
	case ex.call == nil:
		c.finishLocked(ex, nil, err)
	case status != nil && status.code < http.StatusInternalServerError:
		c.finishLocked(ex, nil, err)
		if status.code != http.StatusTooManyRequests {
			c.refreshLocked(toolList) // to see whether the server still works
		}
	default:
		c.abandonLocked(ex, outcomeUnknown(err))
		c.refreshLocked(toolList)
	}
}

// discard reads the rest of a short body, so that its connection is used again.
func discard(resp *http.Response) {
	_, _ = io.CopyN(io.Discard, resp.Body, maxErrorBody)
	resp.Body.Close()
}

func isEventStream(resp *http.Response) bool {
	return strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), eventsType[0])
}

// A cursor is a place in a stream of server-sent events.
type cursor struct {
	lastID string
	retry  time.Duration
}

// readEvents gives the events of a stream to use, and returns nil at its orderly end.
func (r remote) readEvents(body io.Reader, at *cursor, use func(name string, data []byte)) error {
	buffer, release := wire.Buffered(body)
	defer release()
	events := sse.NewReader(buffer, r.conn.cfg.MaxBytes)
	events.LastID, events.Retry = at.lastID, at.retry
	for {
		e, err := events.Next()
		*at = (cursor{events.LastID, events.Retry})
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, sse.ErrTooLarge):
			return r.conn.tooLarge()
		case err != nil:
			return err
		case len(e.Data) > 0:
			use(cmp.Or(e.Name, "message"), e.Data)
		}
	}
}
