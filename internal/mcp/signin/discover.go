package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/toolmux/toolmux/internal/httpx"
)

const maxResponse = 1 << 20

// errNoMetadata says that a server shows no sign of having an authorization server.
var errNoMetadata = errors.New("the server publishes no OAuth metadata")

// A provider is an authorization server, as found for one MCP server. Its Issuer is the
// one that was looked up, or "" if the config gives only endpoints.
type provider struct {
	oauthex.AuthServerMeta
	publishedIssuer string // what its metadata calls it, or "" if it has none
	resource        string
	resourceScopes  []string
	guess           error // why the endpoints are only the default ones, or nil
}

// discover finds where to sign in. What the config says wins over what is published.
func (c *Config) discover(ctx context.Context, wanted demand) (*provider, error) {
	origin := (&url.URL{Scheme: c.URL.Scheme, Host: c.URL.Host}).String()
	p := &provider{resource: origin + c.URL.EscapedPath()} // the rest of the URL may hold a key
	named := origin
	described, trouble := c.findResource(ctx, origin, wanted.MetadataURL)
	switch {
	case described == nil:
	case c.Resource == "" && !covers(described.Resource, c.URL):
		return nil, fmt.Errorf("the server's OAuth metadata is about another resource, %q; if that is right, set oauth.resource", excerpt(described.Resource))
	default:
		p.resource, p.resourceScopes = described.Resource, described.ScopesSupported
		named = append(described.AuthorizationServers, origin)[0]
	}
	p.resource = cmp.Or(c.Resource, p.resource)

	complete := c.ClientID != "" && c.TokenURL != "" && (c.AuthorizationURL != "" || !c.needsPerson())
	if c.Exchange && c.Issuer == "" && !complete {
		// Whoever chooses the issuer gets the caller's token, so the server must not.
		callers := c.CallersIssuer()
		if callers == "" || described != nil && !sameIssuer(named, callers) {
			return nil, fmt.Errorf("the server names the issuer %q, which is not that of auth.oidc; to send callers' tokens there, set oauth.issuer", excerpt(named))
		}
		named = callers
	}
	p.Issuer = c.Issuer
	if !complete {
		if err := c.findIssuer(ctx, p, named); err != nil {
			return nil, err
		}
	}
	if !complete && p.publishedIssuer == "" { // the defaults of MCP 2025-03-26
		base := strings.TrimSuffix(p.Issuer, "/")
		p.AuthorizationEndpoint, p.TokenEndpoint, p.RegistrationEndpoint = base+"/authorize", base+"/token", base+"/register"
		p.guess = fmt.Errorf("the issuer %q publishes no metadata", p.Issuer)
		if described == nil && c.Issuer == "" {
			p.guess = cmp.Or(trouble, errNoMetadata)
		}
	}
	p.AuthorizationEndpoint, p.TokenEndpoint = cmp.Or(c.AuthorizationURL, p.AuthorizationEndpoint), cmp.Or(c.TokenURL, p.TokenEndpoint)
	return p, nil
}

// findResource returns the server's own metadata (RFC 9728): one that is about it if there
// is any. With none, the error is the first thing that went wrong, or nil.
func (c *Config) findResource(ctx context.Context, origin, announced string) (found *oauthex.ProtectedResourceMetadata, trouble error) {
	root, path := origin+"/.well-known/oauth-protected-resource", c.URL.EscapedPath()
	for _, address := range slices.Compact([]string{announced, root + path, root + strings.TrimSuffix(path, "/"), root}) {
		if address == "" {
			continue
		}
		f := &fetcher{cfg: c, field: "resource", expected: origin}
		metadata, err := oauthex.GetProtectedResourceMetadata(ctx, address, origin, f.client())
		if err != nil && !f.absent && trouble == nil {
			trouble = fmt.Errorf("reading the server's OAuth metadata: %w", httpx.Error(cmp.Or(errors.Unwrap(err), err)))
		}
		if err != nil || metadata == nil {
			continue
		}
		metadata.Resource = f.published
		if c.Resource != "" || covers(metadata.Resource, c.URL) {
			return metadata, nil
		}
		found = cmp.Or(found, metadata)
	}
	return found, trouble
}

// covers reports whether a token for resource is one for the server at u: they have one
// origin, and the resource's path leads to the server's.
func covers(resource string, u *url.URL) bool {
	r, err := httpx.ParseURL(resource)
	return err == nil && r.Scheme == u.Scheme && httpx.SameOrigin(r, u) && strings.HasPrefix(u.Path+"/", strings.TrimSuffix(r.Path, "/")+"/")
}

// findIssuer fills in the issuer's metadata (RFC 8414, or OpenID Connect's), if it has any.
func (c *Config) findIssuer(ctx context.Context, p *provider, named string) error {
	p.Issuer = cmp.Or(c.Issuer, named)
	addresses := metadataURLs(p.Issuer)
	if len(addresses) == 0 {
		return fmt.Errorf("the server names the issuer %q, which is no URL", excerpt(named))
	}
	if !sameIssuer(named, p.Issuer) && sameOrigin(named, p.Issuer) { // a provider's tenants may share one document
		addresses = append(addresses, metadataURLs(named)...)
	}
	var trouble error
	for _, address := range addresses {
		f := &fetcher{cfg: c, field: "issuer", expected: p.Issuer}
		metadata, err := oauthex.GetAuthServerMeta(ctx, address, p.Issuer, f.client())
		switch {
		case f.absent:
		case err != nil || metadata == nil:
			trouble = cmp.Or(trouble, err)
		case c.Issuer == "" && !sameIssuer(f.published, p.Issuer):
			return fmt.Errorf("the metadata of the issuer %q calls it %q, which OAuth does not allow; if you trust it, set oauth.issuer", p.Issuer, excerpt(f.published))
		default:
			p.AuthServerMeta, p.publishedIssuer = *metadata, f.published
			return nil
		}
	}
	if trouble != nil {
		return fmt.Errorf("reading the metadata of the issuer %q: %w", p.Issuer, trouble)
	}
	return nil
}

// metadataURLs returns where an issuer's metadata may be, in the order that MCP gives.
func metadataURLs(issuer string) []string {
	u, err := httpx.ParseURL(issuer)
	if err != nil {
		return nil
	}
	origin, path := u.Scheme+"://"+u.Host, strings.TrimSuffix(u.EscapedPath(), "/")
	return slices.Compact([]string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
	})
}

func sameIssuer(a, b string) bool { return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/") }

func sameOrigin(a, b string) bool {
	from, err := httpx.ParseURL(a)
	to, err2 := httpx.ParseURL(b)
	return err == nil && err2 == nil && httpx.SameOrigin(from, to)
}

// checkIssuer keeps a configured client, and so its secret, from going to a second issuer.
func (c *Config) checkIssuer(p *provider, last *grant) error {
	if c.ClientID == "" || p.Issuer == "" || last.Issuer == "" || sameIssuer(p.Issuer, last.Issuer) {
		return nil
	}
	return fmt.Errorf("the server now names the issuer %q, but the client %q belongs to %q; if the change is right, set oauth.issuer", p.Issuer, c.ClientID, last.Issuer)
}
