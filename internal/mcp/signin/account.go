// Package signin gets and keeps the OAuth token for one remote MCP server.
package signin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
)

// ErrNeeded says that a person has to sign in.
var ErrNeeded = errors.New("sign-in is needed")

// A Config says how to sign in to a server.
type Config struct {
	Server string // its name, for messages
	URL    *url.URL
	Client *http.Client // for the authorization server; it has a timeout
	Dir    string       // where tokens are kept; "" keeps them in memory

	ClientID, ClientSecret string
	ClientMetadataURL      string
	ClientCredentials      bool
	Scopes                 []string
	RedirectURL            string

	// Open sends a person to a page. Its ctx ends when they have come back from it. It is nil if there is nobody.
	Open func(ctx context.Context, url string) error
	// Fresh sets the stored token aside, so that the server asks for a sign-in.
	Fresh bool
}

// An Account holds the token for a server. It is safe for concurrent use.
type Account struct {
	cfg    Config
	path   string
	grant  atomic.Pointer[grant]
	opened atomic.Bool // a person has been sent to a page
	life   context.Context
	end    context.CancelFunc

	turn      chan struct{} // held while the grant is renewed; it guards the rest
	stored    string        // the access token last seen in the file
	triedAt   time.Time     // when a refresh last failed for a transient reason
	machine   oauth2.TokenSource
	refused   error // why a person last failed to sign in
	refusedAt time.Time
}

const (
	earlyRefresh = 10 * time.Second
	retryPause   = 5 * time.Second // after a refresh or a sign-in has failed
	closeWait    = 250 * time.Millisecond
	pollInterval = 500 * time.Millisecond
)

// New returns the account, with the token that is stored for it.
func New(cfg Config) *Account {
	a := &Account{cfg: cfg, path: cfg.path(), turn: make(chan struct{}, 1)}
	a.life, a.end = context.WithCancel(context.Background())
	a.grant.Store(&grant{})
	a.reload()
	if cfg.Fresh {
		a.grant.Store(&grant{Scopes: a.grant.Load().Scopes})
	}
	return a
}

// Close ends a renewal that is under way. A nil Account has none.
func (a *Account) Close() {
	if a != nil {
		a.end()
		ctx, cancel := context.WithTimeout(context.Background(), closeWait) // Open may ignore its context
		defer cancel()
		_ = a.locked(ctx, func() error { return nil })
	}
}

// locked runs f in its turn. If ctx ends first, f goes on alone: to stop a refresh
// halfway could lose a token that has been rotated.
func (a *Account) locked(ctx context.Context, f func() error) error {
	select {
	case a.turn <- struct{}{}:
	case <-ctx.Done():
		return ctx.Err()
	}
	done := make(chan error, 1)
	go func() {
		defer func() { <-a.turn }()
		done <- f()
	}()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// SignIn has a person sign in, unless one has, and reports whether one has. It is for a
// server that lets a client connect without a token, and may want one for some calls.
func (a *Account) SignIn(ctx context.Context) (bool, error) {
	err := a.locked(ctx, func() error {
		if a.opened.Load() || a.cfg.ClientCredentials {
			return nil
		}
		if err := a.signInAsPerson(ctx, &Challenge{Status: http.StatusUnauthorized}); a.opened.Load() {
			return err
		}
		return nil // it has no authorization server
	})
	return err == nil && a.opened.Load(), err
}

// Token returns the access token, or "". It refreshes one that is about to expire.
func (a *Account) Token(ctx context.Context) string {
	g := a.grant.Load()
	if !g.due() {
		return g.AccessToken
	}
	_ = a.locked(ctx, func() error { // if the old token is refused, Meet says why
		a.reload()
		if a.grant.Load().due() && time.Since(a.triedAt) > retryPause {
			return a.refresh()
		}
		return nil
	})
	return a.grant.Load().AccessToken
}

// A Challenge is a server's refusal of a request for want of a good token.
type Challenge struct {
	Status int
	header http.Header
	token  string
	scopes []string
}

func (c *Challenge) Error() string {
	return fmt.Sprintf("HTTP %d %s", c.Status, http.StatusText(c.Status))
}

// Challenge returns nil unless signing in could help with a response to a request with
// that token. A server that gets keys in headers must ask for a bearer token by name.
func (a *Account) Challenge(resp *http.Response, token string, hasKeys bool) *Challenge {
	values := resp.Header.Values("WWW-Authenticate")
	offered, _ := oauthex.ParseWWWAuthenticate(values)
	c := &Challenge{Status: resp.StatusCode, header: http.Header{"Www-Authenticate": values}, token: token}
	if i := slices.IndexFunc(offered, func(c oauthex.Challenge) bool { return c.Scheme == "bearer" }); i >= 0 {
		c.scopes = strings.Fields(offered[i].Params["scope"])
		if c.Status == http.StatusUnauthorized || c.Status == http.StatusForbidden && offered[i].Params["error"] == "insufficient_scope" {
			return c
		}
	} else if c.Status == http.StatusUnauthorized && (token != "" || !hasKeys && len(offered) == 0 && a.cfg.URL.User == nil) {
		return c
	}
	return nil
}

// Needed returns the error that says what to run.
func (a *Account) Needed(cause error) error {
	if a.cfg.ClientCredentials {
		return fmt.Errorf("the token of its client credentials was refused: %w", cause)
	}
	name := a.cfg.Server
	if strings.ContainsFunc(name, func(r rune) bool { return r > '~' || r <= ' ' || strings.ContainsRune("!\"#$&'()*;<>?[\\]^`{|}~", r) }) {
		name = "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
	}
	return fmt.Errorf("%w (%w): run `toolmux login %s`", ErrNeeded, cause, name)
}

// Meet gets a token for which the request is worth making again. Concurrent calls cause
// one refresh or sign-in. It calls asking before it turns to a person.
func (a *Account) Meet(ctx context.Context, c *Challenge, asking func()) error {
	return a.locked(ctx, func() error { return a.meet(ctx, c, asking) })
}

func (a *Account) meet(ctx context.Context, c *Challenge, asking func()) error {
	a.reload()
	g := a.grant.Load()
	switch {
	case g.AccessToken != c.token && g.AccessToken != "":
		return nil
	case a.cfg.ClientCredentials:
		return a.signInAsClient(ctx, c)
	case c.Status == http.StatusUnauthorized && g.RefreshToken != "":
		if err := a.refresh(); err == nil || a.grant.Load().RefreshToken != "" {
			return err
		}
	}
	if a.cfg.Open == nil {
		if more := union(g.Scopes, c.scopes); c.Status == http.StatusForbidden && g.AccessToken != "" && len(more) > len(g.Scopes) {
			next := *g
			next.Scopes = more // for the next sign-in to ask for
			_ = a.keep(&next)
		}
		return a.Needed(c)
	}
	if time.Since(a.refusedAt) < retryPause { // one refusal goes for all the calls that were waiting
		return a.refused
	}
	asking()
	err := a.signInAsPerson(ctx, c)
	if err != nil && ctx.Err() == nil {
		a.refused, a.refusedAt = a.Needed(err), time.Now()
		return a.refused
	}
	return err
}

// refresh trades the refresh token, at the issuer that gave it. One that is refused is dropped.
func (a *Account) refresh() error {
	next := *a.grant.Load()
	if a.machine != nil {
		return a.nextClientToken()
	}
	// Unlike oauth2.Config, this can send the resource, which MCP requires.
	request := clientcredentials.Config{
		ClientID: next.ClientID, ClientSecret: a.secretFor(&next), TokenURL: next.TokenURL, AuthStyle: next.AuthStyle,
		EndpointParams: url.Values{"grant_type": {"refresh_token"}, "refresh_token": {next.RefreshToken}, "resource": {next.Resource}},
	}
	token, err := request.Token(context.WithValue(a.life, oauth2.HTTPClient, a.client(new(string))))
	if err == nil {
		next.take(token)
		return a.keep(&next)
	}
	if refusal, ok := errors.AsType[*oauth2.RetrieveError](err); ok && slices.Contains([]int{http.StatusOK, http.StatusBadRequest, http.StatusUnauthorized, http.StatusForbidden}, refusal.Response.StatusCode) {
		next.RefreshToken = ""
		a.grant.Store(&next)
	} else {
		a.triedAt = time.Now()
	}
	return fmt.Errorf("refreshing its token: %w", plain(err))
}

func (a *Account) secretFor(g *grant) string {
	if g.ClientID == a.cfg.ClientID {
		return a.cfg.ClientSecret
	}
	return g.ClientSecret
}

// AwaitSignIn returns when another process has stored a new token, or ctx ends.
func (a *Account) AwaitSignIn(ctx context.Context) {
	refused := a.grant.Load().AccessToken
	check := func() error {
		a.reload()
		if a.grant.Load().AccessToken == refused {
			return ErrNeeded
		}
		return nil
	}
	for ticks := time.Tick(pollInterval); ; {
		if !errors.Is(a.locked(ctx, check), ErrNeeded) {
			return
		}
		select {
		case <-ticks:
		case <-ctx.Done():
			return
		}
	}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}
