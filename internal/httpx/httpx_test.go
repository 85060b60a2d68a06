package httpx_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/httpx"
)

// hopper redirects to its "to" parameter, and otherwise shows what it was sent.
func hopper(t *testing.T) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/loop" {
			http.Redirect(w, r, "/loop", http.StatusMovedPermanently)
		} else if to := r.URL.Query().Get("to"); to != "" {
			http.Redirect(w, r, to, http.StatusTemporaryRedirect)
		} else {
			fmt.Fprint(w, "key=", r.Header.Get("X-Key"), r.Referer())
		}
	}))
	t.Cleanup(s.Close)
	return s.URL
}

func TestRedirects(t *testing.T) {
	home, away := hopper(t), hopper(t)
	origin, _ := httpx.ParseURL(home)
	hop := func(from, to string) string { return from + "/?secret=1&to=" + url.QueryEscape(to) }
	for _, c := range []struct{ method, url, want string }{
		{"GET", home, "key=k"},
		{"POST", hop(home, home), "key=k"},
		{"GET", hop(home, away), "key="},
		{"GET", hop(home, hop(away, home)), "key="},
		{"POST", hop(home, away), "refused a redirect of a POST to another host, " + strings.TrimPrefix(away, "http://")},
		{"POST", home + "/loop", "the address has moved (HTTP 301), so the POST did not run; update the URL"},
		{"GET", home + "/loop", "stopped after 10 redirects"},
	} {
		for _, byTransport := range []bool{false, true} {
			req, _ := http.NewRequest(c.method, c.url, nil)
			client := httpx.WithHeaders(nil, origin, map[string]string{"X-Key": "k"})
			if !byTransport {
				client = httpx.Client(nil)
				req.Header.Set("X-Key", "k")
			}
			var got string
			if resp, err := client.Do(req); err != nil {
				got = httpx.Error(fmt.Errorf("%w", err)).Error()
			} else {
				body, _ := httpx.ReadAll(resp.Body, 100)
				resp.Body.Close()
				got = string(body)
			}
			client.CloseIdleConnections()
			if got != c.want {
				t.Errorf("%s %s: got %q, want %q", c.method, c.url, got, c.want)
			}
		}
	}
}

func TestSameOrigin(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"https://a.test", "https://A.test:443/x"}:    true,
		{"http://a.test", "https://a.test"}:           true,
		{"https://a.test", "http://a.test"}:           false,
		{"https://a.test", "https://sub.a.test"}:      false,
		{"http://a.test:8080", "https://a.test:8080"}: false,
	} {
		from, _ := url.Parse(pair[0])
		to, _ := url.Parse(pair[1])
		if httpx.SameOrigin(from, to) != want {
			t.Errorf("%v: want %v", pair, want)
		}
	}
}

func TestParseURLShowsNothing(t *testing.T) {
	for _, s := range []string{"http://user:secret/@a.test", "secret", "ftp://secret", "http:///secret"} {
		if _, err := httpx.ParseURL(s); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s: %v", s, err)
		}
	}
}

func TestReadAllLimit(t *testing.T) {
	if data, err := httpx.ReadAll(strings.NewReader("four"), 4); err != nil || string(data) != "four" {
		t.Errorf("at the limit: %q, %v", data, err)
	}
	if _, err := httpx.ReadAll(strings.NewReader("four"), 3); !errors.Is(err, httpx.ErrTooLarge) {
		t.Errorf("past the limit: %v", err)
	}
}
