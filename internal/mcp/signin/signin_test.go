package signin

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// Nothing is dialed here: the rule and the choice of transport are tested apart.
func TestOnlyConfiguredHostsMayBePrivate(t *testing.T) {
	for address, public := range map[string]bool{
		"203.0.113.7:443": true, "[2001:db8::1]:443": true, "127.0.0.1:80": true, "[::1]:80": true,
		"10.0.0.1:443": false, "[::ffff:192.168.0.1]:443": false, "169.254.0.1:80": false, "100.64.0.1:443": false, "[fd00::1]:443": false, "0.0.0.0:80": false,
	} {
		if err := checkPublic(address); (err == nil) != public {
			t.Errorf("%s: %v", address, err)
		}
	}
	c := &Config{
		Settings: Settings{Issuer: "http://127.0.0.2"}, URL: &url.URL{Scheme: "http", Host: "127.0.0.1:8080"},
		Client: &http.Client{Transport: &http.Transport{}}, CallersIssuer: func() string { return "" },
	}
	for host, checked := range map[string]bool{"127.0.0.1:9090": false, "127.0.0.2": false, "127.0.0.3": true} {
		check.Equal(t, c.transportTo(&http.Request{URL: &url.URL{Scheme: "http", Host: host}}) != c.Client.Transport, checked)
	}
}

func TestCovers(t *testing.T) {
	server := check.Must(url.Parse("https://example.com/team/mcp/?key=1"))(t)
	for resource, want := range map[string]bool{
		"https://example.com/team/mcp": true, "https://EXAMPLE.com:443/team/": true, "https://example.com": true, "https://example.com/team/mcp/?key=1": true,
		"https://example.com/te": false, "https://example.com/team/mcp/more": false, "http://example.com/team/mcp": false,
		"https://example.com:8443/team/mcp": false, "https://example.org/team/mcp": false, "api://example.com": false, "": false,
	} {
		if covers(resource, server) != want {
			t.Errorf("%q: want %v", resource, want)
		}
	}
}
