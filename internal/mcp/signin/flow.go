package signin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux/internal/httpx"
)

const (
	personWait  = 10 * time.Minute
	maxResponse = 1 << 20
)

// authorize runs one of the SDK's flows. The server's URL is its resource, less any key in it.
func (a *Account) authorize(ctx context.Context, flow auth.OAuthHandler, c *Challenge) error {
	resource := *a.cfg.URL
	resource.User, resource.RawQuery, resource.Fragment = nil, "", ""
	return plain(flow.Authorize(ctx, &http.Request{URL: &resource}, &http.Response{StatusCode: c.Status, Header: c.header, Body: http.NoBody}))
}

func (c *Config) credentials(issuer string) *oauthex.ClientCredentials {
	credentials := &oauthex.ClientCredentials{ClientID: c.ClientID, Issuer: issuer}
	if c.ClientSecret != "" {
		credentials.ClientSecretAuth = &oauthex.ClientSecretAuth{ClientSecret: c.ClientSecret}
	}
	return credentials
}

// signInAsClient gets a token for the client's own credentials. It is kept in memory alone.
func (a *Account) signInAsClient(ctx context.Context, c *Challenge) error {
	next := grant{Issuer: a.grant.Load().Issuer, Scopes: union(a.grant.Load().Scopes, c.scopes), renewable: true}
	// The SDK takes its scopes from the first challenge that names any.
	if scopes := union(a.cfg.Scopes, next.Scopes); len(scopes) > 0 {
		wanted := fmt.Sprintf("Bearer scope=%q", strings.Join(scopes, " "))
		c = &Challenge{Status: c.Status, header: http.Header{"Www-Authenticate": append([]string{wanted}, c.header["Www-Authenticate"]...)}}
	}
	flow, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: a.cfg.credentials(next.Issuer), HTTPClient: a.client(&next.Issuer)})
	if err == nil {
		err = a.authorize(ctx, flow, c)
	}
	if err != nil {
		return fmt.Errorf("signing in with its client credentials: %w", err)
	}
	a.machine, _ = flow.TokenSource(ctx)
	a.grant.Store(&next)
	return a.nextClientToken()
}

func (a *Account) nextClientToken() error {
	token, err := a.machine.Token()
	if err != nil {
		a.triedAt = time.Now()
		return fmt.Errorf("renewing its token: %w", plain(err))
	}
	next := *a.grant.Load()
	next.take(token)
	return a.keep(&next)
}

// signInAsPerson runs the authorization code flow, with the browser coming back to loopback.
func (a *Account) signInAsPerson(ctx context.Context, c *Challenge) error {
	ctx, cancel := context.WithTimeoutCause(ctx, personWait, fmt.Errorf("nobody signed in within %v", personWait))
	defer cancel()
	defer context.AfterFunc(a.life, cancel)()
	listener, redirect, err := listen(a.cfg.RedirectURL)
	if err != nil {
		return err
	}
	defer listener.Close()
	last, next := a.grant.Load(), &grant{}
	config := &auth.AuthorizationCodeHandlerConfig{
		RedirectURL: redirect.String(), Client: a.client(&next.Issuer), RequestRefreshToken: true, AcceptUnadvertisedIss: true,
		ScopeFilter: func(discovered []string) []string {
			if a.cfg.Scopes != nil && c.Status == http.StatusUnauthorized {
				discovered = a.cfg.Scopes
			}
			if next.Issuer != last.Issuer && last.Issuer != "" {
				return discovered
			}
			return union(last.Scopes, discovered)
		},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			page, err := httpx.ParseURL(args.URL)
			if err != nil {
				return nil, fmt.Errorf("the sign-in page: %w", err)
			}
			next.Resource = page.Query().Get("resource")
			return a.fetchCode(ctx, listener, page)
		},
		NewTokenSource: func(_ context.Context, client *oauth2.Config, token *oauth2.Token) (oauth2.TokenSource, error) {
			next.TokenURL, next.AuthStyle, next.ClientID, next.Scopes = client.Endpoint.TokenURL, client.Endpoint.AuthStyle, client.ClientID, client.Scopes
			next.take(token)
			if client.ClientID != a.cfg.ClientID {
				next.ClientSecret = client.ClientSecret
			}
			return oauth2.StaticTokenSource(token), nil
		},
	}
	if a.cfg.ClientMetadataURL != "" {
		config.ClientIDMetadataDocumentConfig = &auth.ClientIDMetadataDocumentConfig{URL: a.cfg.ClientMetadataURL}
	}
	if a.cfg.ClientID != "" {
		config.PreregisteredClient = a.cfg.credentials(last.Issuer) // its secret goes to no other issuer
	} else {
		config.DynamicClientRegistrationConfig = &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{
			ClientName: "toolmux", RedirectURIs: []string{config.RedirectURL}, TokenEndpointAuthMethod: "none",
			GrantTypes: []string{"authorization_code", "refresh_token"}, ResponseTypes: []string{"code"},
		}}
	}
	flow, err := auth.NewAuthorizationCodeHandler(config)
	if err == nil {
		err = a.authorize(ctx, flow, c)
	}
	if err == nil {
		err = a.keep(next)
	}
	return err
}

// listen listens at the redirect URL. With no port in it, any free one is taken.
func listen(redirectURL string) (net.Listener, *url.URL, error) {
	u, err := httpx.ParseURL(cmp.Or(redirectURL, "http://127.0.0.1/callback"))
	if err != nil {
		return nil, nil, fmt.Errorf("redirectUri: %w", err)
	}
	ip := net.ParseIP(strings.Replace(u.Hostname(), "localhost", "127.0.0.1", 1))
	if u.Scheme != "http" || !ip.IsLoopback() {
		return nil, nil, errors.New("redirectUri must be an http:// URL on localhost or a loopback address")
	}
	listener, err := net.Listen("tcp", net.JoinHostPort(ip.String(), cmp.Or(u.Port(), "0")))
	if err != nil {
		return nil, nil, err
	}
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	u.Host = net.JoinHostPort(u.Hostname(), port)
	return listener, u, nil
}

// fetchCode sends a person to the page, and waits for their browser to come back.
func (a *Account) fetchCode(ctx context.Context, listener net.Listener, page *url.URL) (*auth.AuthorizationResult, error) {
	away, back := context.WithCancel(ctx)
	defer back()
	replies := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: 10 * time.Second, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		reply := r.URL.Query()
		if reply.Get("state") != page.Query().Get("state") {
			http.Error(w, "This is not the sign-in that toolmux is waiting for.", http.StatusBadRequest)
			return
		}
		select {
		case replies <- reply:
		default:
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		fmt.Fprintln(w, "toolmux has the answer to its sign-in. You can close this page.")
		back()
	})}
	go server.Serve(listener) //nolint:errcheck // it ends with the listener
	defer func() {
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond) // for the page to be sent
		defer cancel()
		_ = server.Shutdown(ctx)
		server.Close()
	}()
	a.opened.Store(true)
	if err := a.cfg.Open(away, page.String()); err != nil && away.Err() == nil {
		return nil, err
	}
	<-away.Done()
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	reply := <-replies
	if reply.Has("error") {
		return nil, fmt.Errorf("the authorization server said %q", strings.TrimSpace(reply.Get("error")+" "+reply.Get("error_description")))
	}
	return &auth.AuthorizationResult{Code: reply.Get("code"), State: reply.Get("state"), Iss: reply.Get("iss")}, nil
}

// client returns a client whose requests end at Close. It notes the issuer in the
// metadata that it fetches, which the SDK checks but does not hand out.
func (a *Account) client(issuer *string) *http.Client {
	client := *a.cfg.Client
	client.Transport = roundTripper(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithCancel(req.Context())
		defer cancel()
		defer context.AfterFunc(a.life, cancel)()
		resp, err := a.cfg.Client.Transport.RoundTrip(req.WithContext(ctx))
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		data, err := httpx.ReadAll(resp.Body, maxResponse)
		if err != nil {
			return nil, err
		}
		var metadata struct{ Issuer string }
		if req.Method == http.MethodGet && resp.StatusCode == http.StatusOK && json.Unmarshal(data, &metadata) == nil && metadata.Issuer != "" {
			*issuer = metadata.Issuer
		}
		read := *resp
		read.Body = io.NopCloser(bytes.NewReader(data))
		return &read, nil
	})
	return &client
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// plain keeps the body of a token endpoint's response, which may repeat a secret, out of an error.
func plain(err error) error {
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok {
		return fmt.Errorf("the token endpoint answered %s", strings.TrimSpace(refusal.Response.Status+" "+refusal.ErrorCode))
	}
	err = httpx.Error(err)
	if err != nil && strings.Contains(err.Error(), "\n") { // the SDK quotes whole pages
		line, _, _ := strings.Cut(err.Error(), "\n")
		return errors.New(line)
	}
	return err
}
