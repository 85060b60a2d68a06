package signin

import (
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/testing/check"
)

// Nothing is dialed here: the rule and the choice of transport are tested apart.
func TestOnlyConfiguredHostsMayBePrivate(t *testing.T) {
	for address, public := range map[string]bool{
		"203.0.113.7:443": true, "[2001:db8::1]:443": true, "127.0.0.1:80": true, "[::1]:80": true,
		"10.0.0.1:443": false, "[::ffff:192.168.0.1]:443": false, "169.254.0.1:80": false, "100.64.0.1:443": false, "[fd00::1]:443": false, "0.0.0.0:80": false,
		"198.18.0.1:443": true, "168.63.129.16:80": false, "[64:ff9b::a00:1]:443": false,
	} {
		if err := namedHosts.Check(netip.MustParseAddrPort(address).Addr()); (err == nil) != public {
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

func TestTheAddressBehindProxies(t *testing.T) {
	for _, header := range []http.Header{
		{"X-Forwarded-Proto": {"https"}, "X-Forwarded-Prefix": {"/team/"}, "X-Forwarded-Host": {"unchecked.test"}},
		{"X-Forwarded-Proto": {"HTTPS, http"}, "X-Forwarded-Prefix": {"/team, /inner"}},
		{"Forwarded": {"for=192.0.2.1;proto=https"}, "X-Forwarded-Prefix": {"team"}},
	} {
		r := httptest.NewRequest(http.MethodGet, "http://gateway.test/mcp?signin=1", nil)
		r.Header = header
		check.Equal(t, visitCookie(r, "state").Secure, true)
		check.Equal(t, Address(r), "https://gateway.test/team/mcp")
	}
}

// Whatever a server's challenge says, its error is one short line that does not repeat the token.
func FuzzChallenge(f *testing.F) {
	const token = "s3cr3t/t0ken"
	f.Add(`Bearer error="invalid_token", error_description="`+token+` has expired", resource_metadata="https://a.test/m"`, false)
	f.Add(`Basic realm="a,b", Bearer error=insufficient_scope, scope="a  b", error_description="a\"b"`, true)
	account := &Account{cfg: Config{URL: &url.URL{}}}
	f.Fuzz(func(t *testing.T, header string, forbidden bool) {
		resp := &http.Response{StatusCode: http.StatusUnauthorized, Header: http.Header{"Www-Authenticate": {header}}}
		if forbidden {
			resp.StatusCode = http.StatusForbidden
		}
		c := account.Challenge(resp, token, false)
		if c == nil {
			check.Equal(t, forbidden, true) // a token that got a 401 is always worth renewing
			return
		}
		if text := c.Error(); strings.Contains(text, token) || strings.Contains(text, "\n") || utf8.RuneCountInString(text) > 400 {
			t.Errorf("the error is %q", text)
		}
	})
}
