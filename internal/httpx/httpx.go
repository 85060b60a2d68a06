// Package httpx holds the rules that every outgoing HTTP request follows: a key
// goes only to the origin that it was set for, no error shows a URL or a secret, and a
// response has a size limit.
package httpx

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const maxRedirects = 10

// Client returns a copy of base, which may be nil, with a rule for redirects. One
// that leaves the first request's origin is followed only for GET and HEAD, and
// with none of that request's headers but Accept and User-Agent.
func Client(base *http.Client) *http.Client {
	c := *cmp.Or(base, &http.Client{})
	next := c.CheckRedirect
	c.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		if len(via) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		if method := via[len(via)-1].Method; method != req.Method && req.Response.StatusCode == http.StatusMovedPermanently {
			// net/http would send a GET, whose success would pass for that of the request.
			return fmt.Errorf("the address has moved (HTTP 301), so the %s did not run; update the URL", method)
		}
		req.Header.Del("Referer") // it would hold the query
		for _, hop := range via {
			if SameOrigin(hop.URL, req.URL) {
				continue
			}
			if req.Method != http.MethodGet && req.Method != http.MethodHead {
				return fmt.Errorf("refused a redirect of a %s to another host, %s", req.Method, req.URL.Host)
			}
			for name := range req.Header {
				if name != "Accept" && name != "User-Agent" {
					delete(req.Header, name)
				}
			}
		}
		if next != nil {
			return next(req, via)
		}
		return nil
	}
	return &c
}

// WithHeaders is [Client] for requests that a library builds. It sets the headers
// on each request to origin, and on no other.
func WithHeaders(base *http.Client, origin *url.URL, headers map[string]string) *http.Client {
	c := Client(base)
	c.Transport = &keyed{cmp.Or(c.Transport, http.DefaultTransport), origin, headers}
	return c
}

type keyed struct {
	next    http.RoundTripper
	origin  *url.URL
	headers map[string]string
}

func (k *keyed) RoundTrip(req *http.Request) (*http.Response, error) {
	// Another host must not aim the key, by redirecting back, at a path of its choice.
	for hop := req; SameOrigin(k.origin, hop.URL); hop = hop.Response.Request {
		if hop.Response == nil || hop.Response.Request == nil {
			req = req.Clone(req.Context())
			for name, value := range k.headers {
				req.Header.Set(name, value)
			}
			break
		}
	}
	return k.next.RoundTrip(req)
}

func (k *keyed) CloseIdleConnections() { (&http.Client{Transport: k.next}).CloseIdleConnections() }

// Error returns err without the URL that net/http puts in it, since a path or a
// query may hold a key. The result unwraps to err.
func Error(err error) error {
	u, ok := errors.AsType[*url.Error](err)
	if !ok {
		return err
	}
	return &cleaned{strings.ReplaceAll(err.Error(), u.Error(), Error(u.Err).Error()), err}
}

type cleaned struct {
	text  string
	cause error
}

func (e *cleaned) Error() string { return e.text }
func (e *cleaned) Unwrap() error { return e.cause }

// NewTransport returns a transport with connections of its own, for its owner to close.
func NewTransport() *http.Transport {
	return &http.Transport{
		Proxy:               http.ProxyFromEnvironment,
		ForceAttemptHTTP2:   true,
		HTTP2:               &http.HTTP2Config{SendPingTimeout: time.Minute},
		TLSHandshakeTimeout: 10 * time.Second,
		MaxIdleConnsPerHost: 256,
		IdleConnTimeout:     90 * time.Second,
	}
}

// IsHeaderName reports whether HTTP allows a header to have that name.
func IsHeaderName(name string) bool {
	return name != "" && strings.Trim(name, "!#$%&'*+-.^_`|~0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz") == ""
}
