package upstream

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/sse"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/ctxvalues"
)

// remote is what the two HTTP transports share.
type remote struct{ conn *conn }

var (
	jsonType   = []string{"application/json"}
	eventsType = []string{"text/event-stream"}
	eitherType = []string{"application/json, text/event-stream"}
)

// do makes an HTTP request. It returns a response only for a status of success.
func (r remote) do(ctx context.Context, method string, u *url.URL, header http.Header, body []byte) (*http.Response, error) {
	cfg := r.conn.cfg
	if cfg.Values != nil && ctx.Value(hasValues{}) == nil {
		ctx = ctxvalues.From(ctx, cfg.Values)
	}
	req := (&http.Request{Method: method, URL: u, Header: header, Host: cfg.Header.Get("Host")}).WithContext(ctx)
	for name, values := range cfg.Header {
		if header[name] == nil {
			header[name] = values
		}
	}
	if header["User-Agent"] == nil {
		header["User-Agent"] = r.conn.userAgent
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
	resp, err := httpx.Do(cfg.Client, req)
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
	decompress(resp)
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
	status := r.conn.newStatusError(resp, data, token)
	r.conn.server.holdOff(status.retryAfter)
	return nil, status
}

// hasValues marks a context that has the values of a call, which take the place of [Config.Values].
type hasValues struct{}

// start runs a request on a goroutine of its own, since a parked call outlasts its caller.
// The function returns an error unless the reply has come, or will come another way.
func (r remote) start(ex *exchange, inSession bool, run func(ctx context.Context) error) {
	c := r.conn
	ctx, stop := context.WithCancel(c.ctx)
	c.mu.Lock()
	ex.stop = stop
	c.mu.Unlock()
	if ex.values != nil && (c.cfg.Values != nil || httpx.Intercepted(ex.values)) {
		ctx = context.WithValue(ctxvalues.From(ctx, ex.values), hasValues{}, true)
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
	case status != nil && inSession && status.sessionGone() && status.provesIt(ex):
		c.setLost(errExpired)
		c.finishLocked(ex, nil, notRun{errExpired})
	case status != nil && status.mismatch() && ex.method == "tools/call":
		c.finishLocked(ex, nil, notRun{err})
	case status != nil && status.result != nil && status.id == ex.id:
		c.finishLocked(ex, status.result, nil)
	case status != nil && status.rpc != nil && (status.id == ex.id && ex.method != "initialize" || ex.method == "server/discover"):
		ex.turnedAway = inSession && status.sessionGone()
		c.finishLocked(ex, nil, status.rpc)
	case didNotRun || errors.As(err, new(limitError)):
		c.finishLocked(ex, nil, err)
	case ex.call == nil:
		c.finishLocked(ex, nil, err)
		if status != nil && inSession && status.sessionGone() && ex.method != "tools/list" {
			c.refreshLocked(toolList) // to see whether the session is gone
		}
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
			return explainRefusal(err)
		case len(e.Data) > 0:
			use(cmp.Or(e.Name, "message"), e.Data)
		}
	}
}
