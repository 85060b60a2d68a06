package signin

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux/internal/httpx"
)

// A flow is a sign-in by authorization code, between its two halves. It is plain data, so
// one process can begin it and another finish it, which the SDK's handler does not allow.
type flow struct {
	client
	Scopes      []string `json:"scopes,omitempty"`
	RedirectURL string   `json:"redirectUri"`
	State       string   `json:"state"`
	Verifier    string   `json:"verifier"`

	// PublishedIssuer is what the answer must name as its iss, if it names any. NamesIssuer says that it must.
	PublishedIssuer string `json:"publishedIssuer,omitempty"`
	NamesIssuer     bool   `json:"namesIssuer,omitempty"`
}

// begin returns a new flow, and the page to send a person to. last is the entry that it is to replace.
func (c *Config) begin(ctx context.Context, wanted demand, last *grant, redirect *url.URL) (*flow, string, error) {
	wanted = last.Wanted.and(wanted)
	p, err := c.discover(ctx, wanted)
	if err == nil {
		err = cmp.Or(c.checkIssuer(p, last), c.checkPKCE(p))
	}
	if err != nil {
		return nil, "", err
	}
	page, err := httpx.ParseURL(p.AuthorizationEndpoint)
	if err != nil {
		return nil, "", fmt.Errorf("the issuer's sign-in page (set oauth.authorizationUrl): %w", err)
	}
	f := &flow{
		client: c.configuredClient(p), Scopes: c.scopes(p, wanted, last), RedirectURL: redirect.String(),
		State: rand.Text(), Verifier: oauth2.GenerateVerifier(),
		PublishedIssuer: cmp.Or(p.publishedIssuer, p.Issuer), NamesIssuer: p.AuthorizationResponseIssParameterSupported,
	}
	if len(f.Scopes) > 0 && slices.Contains(p.ScopesSupported, "offline_access") {
		f.Scopes = union(f.Scopes, []string{"offline_access"})
	}
	if c.ClientID == "" && (c.ClientMetadataURL == "" || !p.ClientIDMetadataDocumentSupported) {
		if err := c.register(ctx, p, f, redirect); err != nil {
			return nil, "", err
		}
	}

	query := page.Query()
	for name, value := range map[string]string{
		"response_type": "code", "client_id": f.ClientID, "redirect_uri": f.RedirectURL, "state": f.State, "scope": strings.Join(f.Scopes, " "),
		"code_challenge": oauth2.S256ChallengeFromVerifier(f.Verifier), "code_challenge_method": "S256",
	} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if slices.Contains(f.Scopes, "offline_access") { // OpenID Connect ignores that scope without this
		query.Set("prompt", "consent")
	}
	c.addParams(query)
	c.addResource(query, f.Resource)
	page.RawQuery = query.Encode()
	return f, page.String(), nil
}

// checkPKCE refuses an issuer that does not say that it has PKCE, as MCP requires, unless the config vouches for it.
func (c *Config) checkPKCE(p *provider) error {
	switch methods := p.CodeChallengeMethodsSupported; {
	case slices.Contains(methods, "S256") || p.publishedIssuer == "":
	case len(methods) > 0:
		return fmt.Errorf("the issuer %q does not have PKCE with S256", p.Issuer)
	case c.Issuer == "":
		return fmt.Errorf("the issuer %q does not say that it has PKCE; if you know that it does, set oauth.issuer", p.Issuer)
	}
	return nil
}

// scopes returns those to ask for. A new token must not lack any that the last one from its issuer had.
func (c *Config) scopes(p *provider, wanted demand, last *grant) []string {
	scopes := wanted.Scopes
	if len(scopes) == 0 && len(wanted.MoreScopes) == 0 {
		scopes = p.resourceScopes
	}
	if c.Scopes != nil {
		scopes = c.Scopes
	}
	if last.Issuer == "" || sameIssuer(last.Issuer, p.Issuer) {
		scopes = union(scopes, last.Scopes)
	}
	return union(scopes, wanted.MoreScopes)
}

// register makes a client for one flow (RFC 7591). Some issuers allow it only the scopes that it names here.
func (c *Config) register(ctx context.Context, p *provider, f *flow, redirect *url.URL) error {
	if p.RegistrationEndpoint == "" {
		return fmt.Errorf("the issuer %q does not let clients register themselves; register one there, and set oauth.clientId", p.Issuer)
	}
	metadata := &oauthex.ClientRegistrationMetadata{
		ClientName: "toolmux", RedirectURIs: []string{f.RedirectURL}, Scope: strings.Join(f.Scopes, " "), ApplicationType: "web",
		GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"}, TokenEndpointAuthMethod: "none",
	}
	if httpx.IsLoopback(redirect) {
		metadata.ApplicationType = "native"
	}
	for _, method := range []string{"client_secret_basic", "client_secret_post", "none"} { // the last is the best
		if slices.Contains(p.TokenEndpointAuthMethodsSupported, method) {
			metadata.TokenEndpointAuthMethod = method
		}
	}
	registered, err := oauthex.RegisterClient(ctx, p.RegistrationEndpoint, metadata, c.Client)
	if err != nil {
		reason := excerpt(httpx.Error(err).Error()) // the SDK quotes whole pages
		if p.guess != nil {
			return fmt.Errorf("%w, and at the default address: %s; set oauth.issuer", p.guess, reason)
		}
		return fmt.Errorf("registering with the issuer %q: %s", p.Issuer, reason)
	}
	f.ClientID, f.ClientSecret = registered.ClientID, registered.ClientSecret
	f.AuthStyle = authStyle(f.ClientSecret, registered.TokenEndpointAuthMethod, p.TokenEndpointAuthMethodsSupported)
	return nil
}

// finish trades the answer that the browser has brought back for a grant.
func (c *Config) finish(ctx context.Context, f *flow, answer url.Values) (*grant, error) {
	// An answer from another issuer is not to be believed, not even its error (RFC 9207).
	switch iss := answer.Get("iss"); {
	case iss == "" && f.NamesIssuer:
		return nil, errors.New("the answer to the sign-in does not name its issuer, as that issuer's answers do")
	case iss != "" && f.PublishedIssuer != "" && iss != f.PublishedIssuer && iss != c.Issuer:
		return nil, fmt.Errorf("the answer to the sign-in is not from the issuer %q", f.Issuer)
	case answer.Has("error"):
		return nil, fmt.Errorf("the authorization server said %q", excerpt(answer.Get("error")+" "+answer.Get("error_description")))
	}
	token, err := c.requestToken(ctx, &f.client, url.Values{
		"grant_type": {"authorization_code"}, "code": {answer.Get("code")}, "code_verifier": {f.Verifier}, "redirect_uri": {f.RedirectURL},
	})
	if err != nil {
		return nil, fmt.Errorf("trading the code for a token: %w", err)
	}
	g := &grant{client: f.client, Scopes: f.Scopes, ID: rand.Text()}
	g.take(token)
	return g, nil
}
