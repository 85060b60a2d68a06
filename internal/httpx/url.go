package httpx

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strings"
)

// SameOrigin reports whether a key set for from may go to to: they have one
// scheme, host and port, or to is the same host's move from port 80 to HTTPS.
func SameOrigin(from, to *url.URL) bool {
	a, b := from.Scheme+":"+Port(from), to.Scheme+":"+Port(to)
	return strings.EqualFold(from.Hostname(), to.Hostname()) && (a == b || a == "http:80" && b == "https:443")
}

// Port returns the port of an http or https URL, which may be its scheme's.
func Port(u *url.URL) string {
	if u.Scheme == "https" {
		return cmp.Or(u.Port(), "443")
	}
	return cmp.Or(u.Port(), "80")
}

// ParseURL parses an absolute http or https URL. Its error shows no part of it.
func ParseURL(s string) (*url.URL, error) {
	u, err := url.Parse(s)
	switch scheme, _, _ := strings.Cut(strings.ToLower(s), "://"); {
	case scheme != "http" && scheme != "https" || err == nil && u.Hostname() == "":
		return nil, errors.New("the URL must start with http:// or https:// and a host")
	case err != nil:
		return nil, errors.New("the URL is malformed; check its port, and percent-encode special characters")
	}
	return u, nil
}

// IsLoopback reports whether a URL leads to this machine.
func IsLoopback(u *url.URL) bool {
	return strings.EqualFold(u.Hostname(), "localhost") || net.ParseIP(u.Hostname()).IsLoopback()
}

// IsSecure reports whether s is an https URL, or an http one on loopback.
func IsSecure(s string) bool {
	u, err := ParseURL(s)
	return err == nil && (u.Scheme == "https" || IsLoopback(u))
}
