// Package guard keeps web pages, oversized requests and stalled clients from
// harming an HTTP server.
package guard

import (
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// Rules says what a handler accepts besides requests to its own address.
type Rules struct {
	Hosts    []string // names, with or without a port; "*" for all
	Origins  []string // such as "https://app.example.com"; "*" for all
	MaxBytes int64
}

// Check returns an error for a rule that could never match.
func (rules Rules) Check() error {
	for _, host := range rules.Hosts {
		if host == "" || strings.Contains(host, "/") {
			return fmt.Errorf(`allowed host %q: want a name such as "mcp.example.com"`, host)
		}
	}
	for _, origin := range rules.Origins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || u.Path != "") {
			return fmt.Errorf(`allowed origin %q: want a scheme and a host, such as "https://app.example.com"`, origin)
		}
	}
	return nil
}

// Wrap returns next behind the rules. The Host check stops DNS rebinding, and the
// Origin check any other page.
func (rules Rules) Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !rules.allowsHost(r) {
			http.Error(w, fmt.Sprintf("host %q is not one of this server's allowed hosts (AllowedHosts, --allowed-host)", r.Host), http.StatusForbidden)
			return
		}
		if origins := r.Header["Origin"]; origins != nil && !rules.serveOrigin(w, r, origins[0]) {
			return
		}
		if r.ContentLength > rules.MaxBytes {
			w.Header().Set("Connection", "close")
			http.Error(w, fmt.Sprintf("the request is larger than the limit of %d bytes", rules.MaxBytes), http.StatusRequestEntityTooLarge)
			return
		}
		if r.ContentLength < 0 {
			r = r.Clone(r.Context())
			r.Body = http.MaxBytesReader(w, r.Body, rules.MaxBytes)
		}
		next.ServeHTTP(w, r)
	})
}

func (rules Rules) allowsHost(r *http.Request) bool {
	name := (&url.URL{Host: r.Host}).Hostname()
	if name == "127.0.0.1" || strings.EqualFold(name, "localhost") || listed(rules.Hosts, name) || listed(rules.Hosts, r.Host) {
		return true
	}
	ip, err := netip.ParseAddr(name)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (ip.IsLoopback() || local != nil && local.AddrPort().Addr().Unmap() == ip)
}

func listed(list []string, s string) bool {
	return slices.ContainsFunc(list, func(item string) bool { return item == "*" || strings.EqualFold(item, s) })
}

// serveOrigin deals with a request from a page, and reports whether it may go on.
func (rules Rules) serveOrigin(w http.ResponseWriter, r *http.Request, origin string) bool {
	if u, err := url.Parse(origin); err == nil && u.Host != "" && strings.EqualFold(u.Host, r.Host) {
		return true
	}
	if !listed(rules.Origins, origin) {
		http.Error(w, fmt.Sprintf("origin %q is not one of this server's allowed origins (AllowedOrigins, --allowed-origin)", origin), http.StatusForbidden)
		return false
	}
	h := w.Header()
	h.Add("Vary", "Origin")
	h.Set("Access-Control-Allow-Origin", origin)
	h.Set("Access-Control-Expose-Headers", "Mcp-Session-Id, WWW-Authenticate")
	if r.Method != http.MethodOptions {
		return true
	}
	h.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	h["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	w.WriteHeader(http.StatusNoContent)
	return false
}
