// Package signin gets and keeps the OAuth tokens for remote MCP servers.
//
// An [Account] holds one caller's token for one server, and renews it. A [Store] keeps
// tokens between runs and shares them among processes. A person signs in either through a
// port on loopback, or through a link to the gateway, which a [Portal] serves.
package signin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

// An Account holds the token for a server. It is safe for concurrent use.
type Account struct {
	cfg       Config
	grant     atomic.Pointer[grant]
	subject   atomic.Pointer[string]    // the caller's own token, for an exchange
	nextCheck atomic.Pointer[time.Time] // when to read the store again; nil for now
	first     atomic.Pointer[string]    // the sign-in that the store had when it was first read
	opened    atomic.Bool               // a person has been sent to a page

	life, refreshLife context.Context // a refresh outlasts the account's life, by refreshGrace
	end, endRefresh   context.CancelFunc
	refreshing        atomic.Bool

	turn      chan struct{} // held while the grant is renewed; it guards the rest
	fresh     bool          // the stored token is set aside
	unsaved   *grant        // what the store still has, after a refresh that it could not take
	triedAt   time.Time     // when a renewal last failed
	refused   error         // why a person last failed to sign in
	refusedAt time.Time
}

const (
	earlyRefresh   = 10 * time.Second
	retryPause     = 5 * time.Second // after a refresh or a sign-in has failed
	refreshTimeout = time.Minute     // with the wait for another process's refresh
	refreshGrace   = 10 * time.Second
	closeWait      = 250 * time.Millisecond
	checkInterval  = time.Second      // for a sign-in or a sign-out elsewhere
	troublePause   = 30 * time.Second // in its place, while the store fails
	checkTimeout   = 2 * time.Second
	pollInterval   = 500 * time.Millisecond
)

var errClosed = errors.New("it has been closed")

// New returns an account. It reads the store when it is first asked for a token.
func New(cfg Config) *Account {
	a := &Account{cfg: cfg, fresh: cfg.Fresh, turn: make(chan struct{}, 1)}
	a.life, a.end = context.WithCancel(context.Background())
	a.refreshLife, a.endRefresh = context.WithCancel(context.Background())
	a.grant.Store(&grant{})
	return a
}

// Close ends a sign-in that is under way. It waits for a refresh, whose answer may hold
// the only good refresh token. A nil Account has neither.
func (a *Account) Close() {
	if a == nil {
		return
	}
	a.end()
	defer a.endRefresh()
	limit := closeWait // Open may ignore its context
	if a.refreshing.Load() {
		limit = refreshGrace
	}
	select {
	case a.turn <- struct{}{}:
		last, cancel := context.WithTimeout(context.Background(), checkTimeout)
		defer cancel()
		_ = a.save(last)
		<-a.turn
	case <-time.After(limit):
	}
}

// locked runs f in its turn. If ctx or the account ends first, f goes on alone: to stop a refresh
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
	case <-a.life.Done():
		return errClosed
	}
}

// reload takes up what another process has stored.
func (a *Account) reload() error {
	pause := troublePause
	defer func() { a.nextCheck.Store(new(time.Now().Add(pause))) }()
	if !a.cfg.needsPerson() { // its tokens are not stored
		return nil
	}
	ctx, cancel := context.WithTimeout(a.life, checkTimeout)
	defer cancel()
	if err := a.save(ctx); err != nil {
		pause = retryPause
		return nil //nolint:nilerr // the token in memory is the newer one
	}
	g, err := a.cfg.load(ctx)
	if err != nil {
		return err
	}
	pause = checkInterval
	if a.fresh {
		g.AccessToken, g.RefreshToken = "", ""
	}
	a.first.CompareAndSwap(nil, new(g.signIn()))
	a.grant.Store(g)
	return nil
}

// save tries again to store a refreshed token, unless the entry has been replaced meanwhile.
func (a *Account) save(ctx context.Context) error {
	if a.unsaved == nil {
		return nil
	}
	err := a.cfg.edit(ctx, func(g *grant) error {
		if newer := a.grant.Load(); g.AccessToken == a.unsaved.AccessToken {
			g.AccessToken, g.RefreshToken, g.RefreshAt = newer.AccessToken, newer.RefreshToken, newer.RefreshAt
		}
		return nil
	})
	if err == nil {
		a.unsaved = nil
	}
	return err
}

// SignIn has a person sign in, unless one has, and reports whether one has. It is for a
// server that lets a client connect without a token, and may want one for some calls.
func (a *Account) SignIn(ctx context.Context) (bool, error) {
	err := a.locked(ctx, func() error {
		if a.opened.Load() || !a.cfg.needsPerson() {
			return nil
		}
		if err := a.signInAsPerson(ctx, demand{}); !errors.Is(err, errNoMetadata) {
			return err
		}
		return nil
	})
	return err == nil && a.opened.Load(), err
}

// SetSubject gives the account the token that its caller has last shown the gateway.
func (a *Account) SetSubject(token string) {
	if token != "" {
		a.subject.Store(&token)
	}
}

// Outdated reports whether its caller has signed in or out since the account was first used.
func (a *Account) Outdated(ctx context.Context) bool {
	if a.cfg.Open != nil { // it signs in by itself, which may be under way
		return false
	}
	if a.grant.Load().AccessToken == "" {
		a.Recheck()
	}
	a.Token(ctx)
	first := a.first.Load()
	return first != nil && *first != a.grant.Load().signIn()
}

// Require returns an error if the account is a caller's own, and has no token. A server
// may take calls without one, but they would not be that caller's.
func (a *Account) Require(ctx context.Context) error {
	if a == nil || a.cfg.Open != nil && a.cfg.PerCaller || a.Token(ctx) != "" {
		return nil
	}
	return a.Meet(ctx, &Challenge{}, func() {})
}

// Recheck makes the next request read the store, where a token has just come or gone.
func (a *Account) Recheck() { a.nextCheck.Store(nil) }

// Token returns the access token, or "". It renews one that is about to expire.
func (a *Account) Token(ctx context.Context) string {
	g, next := a.grant.Load(), a.nextCheck.Load()
	// The routine look at the store is for a sign-out, and can be left out while another request has the turn.
	check := next == nil || g.AccessToken != "" && len(a.turn) == 0 && time.Now().After(*next)
	if !check && !a.due(g) && (g.AccessToken != "" || !a.cfg.Exchange) {
		return g.AccessToken
	}
	_ = a.locked(ctx, func() error { // if the old token is refused, Meet says why
		_ = a.reload()
		switch g := a.grant.Load(); {
		case time.Since(a.triedAt) < retryPause:
		case a.cfg.Exchange && g.AccessToken == "": // the server may take anonymous calls too, and so never ask
			return a.signInAsClient(demand{})
		case a.due(g):
			return a.renew()
		}
		return nil
	})
	return a.grant.Load().AccessToken
}

func (a *Account) due(g *grant) bool {
	return (g.RefreshToken != "" || !a.cfg.needsPerson()) && g.expiring()
}

// Meet gets a token for which the request is worth making again. Concurrent calls cause
// one refresh or sign-in. It calls asking before it turns to a person.
func (a *Account) Meet(ctx context.Context, c *Challenge, asking func()) error {
	return a.locked(ctx, func() error { return a.meet(ctx, c, asking) })
}

func (a *Account) meet(ctx context.Context, c *Challenge, asking func()) error {
	if err := a.reload(); err != nil {
		return err
	}
	switch g := a.grant.Load(); {
	case g.AccessToken != c.token && g.AccessToken != "":
		return nil
	case !a.cfg.needsPerson():
		return a.signInAsClient(c.demand)
	case c.Status == http.StatusUnauthorized && g.RefreshToken != "":
		err := a.renew()
		// An issuer that has forgotten the client costs no token, but a person who is at hand can start anew.
		forgotten := hasCode(err, "invalid_client", "unauthorized_client", "bad_refresh_token")
		switch {
		case a.grant.Load().RefreshToken == "" && (err != nil || a.grant.Load().AccessToken == ""):
		case !forgotten:
			return err
		case a.cfg.Open == nil && a.cfg.Caller == "":
			return fmt.Errorf("%w; if this lasts, run %s", err, a.cfg.loginCommand())
		}
	}
	if a.cfg.Open == nil {
		a.remember(c.demand)
		return a.Needed(c)
	}
	if time.Since(a.refusedAt) < retryPause { // one refusal goes for all the calls that were waiting
		return a.refused
	}
	asking()
	err := a.signInAsPerson(ctx, c.demand)
	if err != nil && ctx.Err() == nil {
		a.refused, a.refusedAt = a.Needed(err), time.Now()
		return a.refused
	}
	return err
}

// remember stores what the server wants. The next sign-in may be another process's, and meet no refusal itself.
func (a *Account) remember(wanted demand) {
	known := a.grant.Load().Wanted
	if all := known.and(wanted); all.MetadataURL == known.MetadataURL && slices.Equal(all.Scopes, known.Scopes) && slices.Equal(all.MoreScopes, known.MoreScopes) {
		return
	}
	_ = a.cfg.edit(a.life, func(g *grant) error { // without it, the sign-in goes by the server's metadata
		g.Wanted = g.Wanted.and(wanted)
		return nil
	})
}

// renew gets a new access token with no person's help.
func (a *Account) renew() error {
	var err error
	if a.cfg.needsPerson() {
		err = a.refresh()
	} else {
		err = a.nextClientToken(*a.grant.Load())
	}
	if err != nil {
		a.triedAt = time.Now()
		return fmt.Errorf("refreshing its token: %w", err)
	}
	return nil
}

// refresh trades the refresh token, at the issuer that gave it. It holds the store's entry
// meanwhile, since an issuer revokes the whole grant if it sees one refresh token twice.
func (a *Account) refresh() error {
	a.refreshing.Store(true)
	defer a.refreshing.Store(false)
	if err := a.life.Err(); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(a.refreshLife, refreshTimeout)
	defer cancel()
	stale := a.grant.Load()
	var stored, renewed *grant
	var refusal error
	err := a.cfg.edit(ctx, func(g *grant) error {
		stored = new(*g)
		if a.unsaved != nil && a.unsaved.AccessToken == g.AccessToken {
			*g = *stale
		}
		if g.AccessToken == stale.AccessToken && g.RefreshToken == stale.RefreshToken { // or else another process was first
			token, err := a.cfg.requestToken(ctx, &g.client, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {g.RefreshToken}})
			switch {
			case err == nil:
				g.take(token)
			case hasCode(err, "invalid_grant"):
				g.RefreshToken, refusal = "", err
			default:
				return err
			}
		}
		renewed = g
		return nil
	})
	if renewed == nil {
		return err
	}
	a.grant.Store(renewed)
	a.unsaved = nil
	if err != nil {
		a.unsaved = stored
	}
	return refusal
}

// signInAsClient gets a token for the client's own credentials, or in exchange for the
// caller's token. It is kept in memory alone.
func (a *Account) signInAsClient(wanted demand) error {
	last := a.grant.Load()
	next := grant{Wanted: last.Wanted.and(wanted)}
	p, err := a.cfg.discover(a.life, next.Wanted)
	if err == nil {
		err = a.cfg.edit(a.life, func(g *grant) error { // so that the secret goes to this issuer alone, after a restart too
			err := a.cfg.checkIssuer(p, g)
			g.Issuer = cmp.Or(p.Issuer, g.Issuer)
			return err
		})
	}
	if err == nil {
		next.client, next.Scopes = a.cfg.configuredClient(p), a.cfg.scopes(p, next.Wanted, last)
		err = a.nextClientToken(next)
	}
	switch {
	case err == nil:
		return nil
	case a.cfg.Exchange:
		a.triedAt = time.Now()
		return fmt.Errorf("exchanging the caller's token: %w", err)
	}
	return fmt.Errorf("signing in with its client credentials: %w", err)
}

// AwaitSignIn returns when another process has stored a new token, or ctx ends.
func (a *Account) AwaitSignIn(ctx context.Context) {
	if a.cfg.PerCaller && a.cfg.Open == nil { // thousands may wait, so their callers' next requests look instead
		<-ctx.Done()
		return
	}
	refused := a.grant.Load().AccessToken
	for {
		_ = a.locked(ctx, a.reload)
		if token := a.grant.Load().AccessToken; token != refused && token != "" {
			return
		}
		if !wait.AtMost(ctx, pollInterval, nil) {
			return
		}
	}
}
