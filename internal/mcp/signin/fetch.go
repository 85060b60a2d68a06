package signin

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A fetcher is the transport for one metadata document. The SDK checks its address, its
// redirects and the addresses in it. But it also wants an exact media type and an exact
// identifier, as other clients don't, so the fetcher gives it those and notes the real one.
type fetcher struct {
	cfg             *Config
	field, expected string

	published string // the field's value
	absent    bool   // the address has no such document
}

// client sets no rule for redirects, which leaves the SDK's in force.
func (f *fetcher) client() *http.Client {
	return &http.Client{Transport: f, Timeout: f.cfg.Client.Timeout}
}

func (f *fetcher) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Accept", "application/json")
	resp, err := f.cfg.transportTo(req).RoundTrip(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		f.absent = resp.StatusCode/100 == 4 && resp.StatusCode != http.StatusTooManyRequests
		return resp, nil
	}
	defer resp.Body.Close()
	data, err := httpx.ReadAll(resp.Body, maxResponse)
	if err != nil {
		return nil, err
	}
	document, _ := rawjson.ParseObject(bytes.TrimPrefix(data, []byte("\ufeff")))
	f.published = document.Text(f.field)
	if f.published == "" { // such as the page that a site shows at every address
		f.absent = true
		return nil, errors.New("it is no metadata")
	}
	read := *resp
	read.Header = http.Header{"Content-Type": {"application/json"}}
	read.Body = io.NopCloser(bytes.NewReader(document.With(f.field, rawjson.Quote(f.expected)).JSON()))
	return &read, nil
}

// transportTo returns the transport for a metadata request. A host that only the server has
// named must not be on a private network. The SDK checks that only in a transport of its own.
func (c *Config) transportTo(req *http.Request) http.RoundTripper {
	configured := slices.ContainsFunc([]string{c.URL.String(), c.Issuer, c.CallersIssuer()}, func(address string) bool {
		u, err := url.Parse(address)
		return err == nil && strings.EqualFold(u.Hostname(), req.URL.Hostname())
	})
	if proxy, _ := http.ProxyFromEnvironment(req); configured || c.HostsClient || proxy != nil {
		return cmp.Or(c.Client.Transport, http.DefaultTransport)
	}
	return namedHosts.Transport()
}

// namedHosts is the rule for those hosts. As the SDK's does, it allows loopback, and the
// range that some proxy programs give out in place of every real address.
var namedHosts = httpx.AddressRule{
	Allowed: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128"), netip.MustParsePrefix("198.18.0.0/15")},
	Refusal: func(addr netip.Addr) error {
		return fmt.Errorf("%s is not a public address; if the issuer is on your own network, set oauth.issuer", addr)
	},
}
