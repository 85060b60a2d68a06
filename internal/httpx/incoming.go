package httpx

import (
	"net/http"
	"net/url"
	"strings"
)

// Forwarded returns what the first proxy on a request's way says of its "proto", "host" or "prefix",
// in an X-Forwarded header or else in Forwarded. A client can forge it.
func Forwarded(r *http.Request, name string) string {
	first := func(header string) string {
		value, _, _ := strings.Cut(r.Header.Get(header), ",")
		return strings.TrimSpace(value)
	}
	if value := first("X-Forwarded-" + name); value != "" {
		return value
	}
	for pair := range strings.SplitSeq(first("Forwarded"), ";") {
		if key, value, _ := strings.Cut(strings.TrimSpace(pair), "="); strings.EqualFold(key, name) {
			return strings.Trim(value, `"`)
		}
	}
	return ""
}

// RequestURL returns the URL that a client has sent a request to, without its query. It undoes
// what a proxy or [http.StripPrefix] has done to the scheme and the path. The host is the
// request's own, since only that is checked against the allowed hosts.
func RequestURL(r *http.Request) *url.URL {
	u := &url.URL{Scheme: "http", Host: r.Host, Path: r.URL.Path}
	if proto := Forwarded(r, "proto"); strings.EqualFold(proto, "https") || proto == "" && r.TLS != nil {
		u.Scheme = "https"
	}
	if asked, err := url.ParseRequestURI(r.RequestURI); err == nil {
		u.Path = asked.Path
	}
	if prefix := strings.Trim(Forwarded(r, "prefix"), "/"); prefix != "" {
		u.Path = "/" + prefix + u.Path
	}
	return u
}

// Endpoint returns NAME for a path that ends in /mcp/NAME, and "" for any other.
func Endpoint(path string) string {
	path = strings.TrimSuffix(path, "/")
	i := strings.LastIndexByte(path, '/') + 1
	if !strings.HasSuffix(path[:i], "/mcp/") {
		return ""
	}
	return path[i:]
}

// BearerToken returns the bearer token in a request's header, or "".
func BearerToken(header http.Header) string {
	scheme, token, _ := strings.Cut(header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(token)
}
