package endpoint

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"mime"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
)

const (
	defaultTimeout = 30 * time.Second
	defaultLimit   = 64 << 20
	maxErrorBody   = 16 << 10
)

// A Client calls endpoints with one set of headers and limits.
type Client struct {
	http    *http.Client
	own     *http.Transport // nil if the user brought a client
	header  http.Header
	timeout time.Duration
	limit   int64
	hide    *strings.Replacer // of a caller's values; nil if there are none
}

// NewClient returns a client. A nil base, and a zero timeout or limit, mean the default.
func NewClient(base *http.Client, headers map[string]string, timeout time.Duration, limit int64) (*Client, error) {
	if timeout < 0 || limit < 0 {
		return nil, errors.New("the timeout and the response size limit can't be negative")
	}
	c := &Client{header: http.Header{}, timeout: cmp.Or(timeout, defaultTimeout), limit: cmp.Or(limit, defaultLimit)}
	for name, value := range headers {
		if !httpx.IsHeaderName(name) {
			return nil, errors.New("a header's name is empty, or has a space, a colon or the like in it")
		}
		value = strings.TrimSpace(value)
		if strings.ContainsFunc(value, isControl) {
			return nil, fmt.Errorf("header %s: the value holds a line break or another control character", name)
		}
		c.header.Set(name, value)
	}
	if base == nil {
		c.own = httpx.NewTransport()
		base = &http.Client{Transport: c.own}
	}
	c.http = httpx.Client(base)
	return c, nil
}

// CloseIdleConnections ends the connections that the client keeps. It stays usable.
func (c *Client) CloseIdleConnections() {
	if c.own != nil {
		c.own.CloseIdleConnections()
	}
}

// HasHeader reports whether the client sets the named header.
func (c *Client) HasHeader(name string) bool { return c.header.Values(name) != nil }

// HasHeaders reports whether the client sets any header.
func (c *Client) HasHeaders() bool { return len(c.header) > 0 }

// ForDocuments returns a client with another size limit, and with the headers only if keyed.
// A document is read for everyone, so a header that holds a caller's value is left out.
func (c *Client) ForDocuments(keyed bool, limit int64) *Client {
	other := *c
	other.limit, other.header = limit, maps.Clone(c.header)
	maps.DeleteFunc(other.header, func(_ string, lines []string) bool { return !keyed || percaller.In(lines...) != nil })
	return &other
}

// A Response is an answer with a status of 2xx.
type Response struct {
	Status    string // such as "HTTP 204 No Content"
	MediaType string
	Body      []byte
	charset   string
}

// Text returns the body as UTF-8, or false if it is not text.
func (r *Response) Text() (string, bool) {
	charset, err := htmlindex.Get(r.charset)
	if err != nil {
		charset = encoding.Nop
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(charset.NewDecoder()), r.Body)
	text := string(data)
	return text, err == nil && utf8.ValidString(text) && !strings.Contains(text, "\x00")
}

// Call sends the request for args. A status outside 2xx is an error that holds the
// status and the body.
func (c *Client) Call(ctx context.Context, e *Endpoint, args json.RawMessage) (*Response, error) {
	timed, stop := context.WithTimeout(ctx, c.timeout)
	defer stop()
	once, cancel := sendOnce(timed)
	defer cancel()
	req, err := e.request(once, args, c.header)
	if err != nil {
		return nil, fmt.Errorf("invalid arguments: %w", err)
	}
	resp, err := c.do(req, e)
	switch {
	case err == nil || ctx.Err() != nil:
		return resp, err
	case timed.Err() != nil:
		return nil, fmt.Errorf("timed out after %v; the request may have run: %w", c.timeout, timed.Err())
	}
	return nil, cmp.Or(context.Cause(once), err)
}

func (c *Client) do(req *http.Request, e *Endpoint) (*Response, error) {
	resp, err := httpx.Do(c.http, req)
	if err != nil {
		return nil, httpx.Error(err)
	}
	defer resp.Body.Close()
	r := &Response{Status: strings.TrimSpace(fmt.Sprintf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))}
	mediaType, params, _ := mime.ParseMediaType(resp.Header.Get("Content-Type"))
	r.MediaType, r.charset = mediaType, params["charset"]
	if resp.StatusCode/100 != 2 {
		r.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 4*maxErrorBody))
		return nil, c.refusal(r, e, resp.Header.Get("Retry-After"))
	}
	r.Body, err = httpx.ReadResult(req.Context(), resp, c.limit)
	if err != nil {
		return nil, fmt.Errorf("%s, but reading the body failed: %w", r.Status, err)
	}
	return r, nil
}

var errLost = errors.New("the connection closed before an answer came; the request may have run")

// sendOnce returns a context that ends if net/http tries a request again, as it does
// with a GET whose connection breaks. HTTP/2 does so only where the server says
// that it has not run the request.
func sendOnce(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var unanswered, http2 atomic.Bool
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) {
			if unanswered.Swap(true) && !http2.Load() {
				cancel(errLost)
				_ = info.Conn.Close() // or the write could win the race with the cancellation
			}
			conn, ok := info.Conn.(*tls.Conn)
			http2.Store(ok && conn.ConnectionState().NegotiatedProtocol == "h2")
		},
		GotFirstResponseByte: func() { unanswered.Store(false) },
	}), func() { cancel(nil) }
}
