package signin

import (
	"cmp"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/toolmux/toolmux/internal/httpx"
)

const accessTokenType = "urn:ietf:params:oauth:token-type:access_token"

// nextClientToken renews a grant that needs no person, and puts it to use.
func (a *Account) nextClientToken(g grant) error {
	form := url.Values{"grant_type": {"client_credentials"}}
	if a.cfg.Exchange {
		subject := a.subject.Load()
		if subject == nil {
			return errors.New("the call has come with no access token from an issuer")
		}
		form = url.Values{
			"grant_type": {oauthex.GrantTypeTokenExchange}, "subject_token": {*subject},
			"subject_token_type": {accessTokenType}, "requested_token_type": {accessTokenType},
		}
	}
	if len(g.Scopes) > 0 {
		form.Set("scope", strings.Join(g.Scopes, " "))
	}
	a.cfg.addParams(form)
	token, err := a.cfg.requestToken(a.life, &g.client, form)
	if err == nil {
		g.take(token)
		a.grant.Store(&g)
	}
	return err
}

func (c *Config) addParams(to url.Values) {
	for name, value := range c.Params {
		to.Set(name, value)
	}
}

// addResource names the server that a token is for. An empty resource in the config's params leaves it out.
func (c *Config) addResource(to url.Values, resource string) {
	if configured, ok := c.Params["resource"]; ok {
		resource = configured
	}
	to.Del("resource")
	if resource != "" {
		to.Set("resource", resource)
	}
}

// requestToken posts a form to the token endpoint.
func (c *Config) requestToken(ctx context.Context, as *client, form url.Values) (*oauth2.Token, error) {
	secret := as.ClientSecret
	if as.ClientID == c.ClientID {
		secret = c.ClientSecret
	}
	c.addResource(form, as.Resource)
	// Unlike oauth2.Config, this can send any form, and MCP requires the resource in each.
	request := clientcredentials.Config{ClientID: as.ClientID, ClientSecret: secret, TokenURL: as.TokenURL, AuthStyle: as.AuthStyle, EndpointParams: form}
	web := *c.Client
	if form.Has("refresh_token") { // to give up early could lose the new one
		web.Timeout = max(web.Timeout, refreshTimeout/2)
	}
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, &web))
	refusal, ok := errors.AsType[*oauth2.RetrieveError](err)
	if !ok {
		return token, httpx.Error(err)
	}
	// The rest of the body is left out, and the description may repeat a secret.
	basic := base64.StdEncoding.EncodeToString([]byte(url.QueryEscape(as.ClientID) + ":" + url.QueryEscape(secret)))
	secrets := []string{secret, basic, form.Get("refresh_token"), form.Get("code"), form.Get("code_verifier"), form.Get("subject_token")}
	return nil, &tokenError{refusal.Response.StatusCode, excerpt(refusal.ErrorCode, secrets...), excerpt(refusal.ErrorDescription, secrets...)}
}

// A tokenError is a token endpoint's refusal.
type tokenError struct {
	status            int
	code, description string
}

func (e *tokenError) Error() string {
	text := strings.TrimSpace(fmt.Sprintf("the token endpoint answered %d %s %s", e.status, http.StatusText(e.status), e.code))
	return strings.TrimSuffix(text+": "+e.description, ": ")
}

// Is makes the refusal of a token that was traded match [ErrRefused].
func (e *tokenError) Is(target error) bool {
	return e.code == "invalid_grant" && errors.Is(ErrRefused, target)
}

func hasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[*tokenError](err)
	return ok && slices.Contains(codes, refusal.code)
}

// excerpt makes a peer's text fit for an error: one short line, without the secrets.
func excerpt(text string, secrets ...string) string {
	var hidden httpx.Secrets
	for _, secret := range secrets {
		hidden.Add("oauth", "secret", secret)
		hidden.Add("oauth", "secret", url.QueryEscape(secret))
	}
	line, _, _ := strings.Cut(hidden.Redactor().Replace(text), "\n")
	return fmt.Sprintf("%.300s", strings.TrimSpace(line))
}

// authStyle says how a client shows its secret: as it has registered, or else as the issuer lists.
func authStyle(secret, registered string, supported []string) oauth2.AuthStyle {
	const post, basic = "client_secret_post", "client_secret_basic"
	if registered != "" && (len(supported) == 0 || slices.Contains(supported, registered)) {
		supported = []string{registered}
	}
	switch {
	case secret == "" || slices.Contains(supported, post):
		return oauth2.AuthStyleInParams
	case slices.Contains(supported, basic):
		return oauth2.AuthStyleInHeader
	case registered == "none":
		return oauth2.AuthStyleInParams
	}
	return oauth2.AuthStyleAutoDetect
}

// configuredClient returns the client of the config, at a provider.
func (c *Config) configuredClient(p *provider) client {
	return client{
		Issuer: p.Issuer, Resource: p.resource, TokenURL: p.TokenEndpoint, ClientID: cmp.Or(c.ClientID, c.ClientMetadataURL),
		AuthStyle: authStyle(c.ClientSecret, "", p.TokenEndpointAuthMethodsSupported),
	}
}
