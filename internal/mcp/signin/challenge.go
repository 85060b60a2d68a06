package signin

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

var (
	// ErrNeeded says that a person has to sign in.
	ErrNeeded = errors.New("sign-in is needed")
	// ErrRefused says that a server has refused the token that it was sent.
	ErrRefused = errors.New("the token was refused")
)

// A demand is what a server has said about the token that it wants.
type demand struct {
	MetadataURL string   `json:"metadataUrl,omitempty"`
	Scopes      []string `json:"scopes,omitempty"`     // for any token; the config's scopes replace them
	MoreScopes  []string `json:"moreScopes,omitempty"` // that a token has lacked
}

func (d demand) and(later demand) demand {
	return demand{cmp.Or(later.MetadataURL, d.MetadataURL), union(d.Scopes, later.Scopes), union(d.MoreScopes, later.MoreScopes)}
}

func union(a, b []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
}

// A Challenge is a server's refusal of a request for want of a good token.
type Challenge struct {
	Status int
	demand
	token  string
	reason string
}

func (c *Challenge) Error() string {
	if c.Status == 0 { // see Require
		return "there is no token"
	}
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", c.Status, http.StatusText(c.Status), c.reason), ": ")
}

// Is makes the refusal of a request that had a token match [ErrRefused].
func (c *Challenge) Is(target error) bool { return c.token != "" && errors.Is(ErrRefused, target) }

// Challenge returns nil unless signing in could help with a response to a request with
// that token. A server that gets keys in headers must ask for a bearer token by name.
func (a *Account) Challenge(resp *http.Response, token string, hasKeys bool) *Challenge {
	offered, _ := oauthex.ParseWWWAuthenticate(resp.Header.Values("WWW-Authenticate"))
	c := &Challenge{Status: resp.StatusCode, token: token}
	i := slices.IndexFunc(offered, func(c oauthex.Challenge) bool { return c.Scheme == "bearer" })
	if i < 0 {
		if c.Status == http.StatusUnauthorized && (token != "" || a.cfg.PerCaller || a.cfg.Exchange || !hasKeys && len(offered) == 0 && a.cfg.URL.User == nil) {
			return c
		}
		return nil
	}
	params := offered[i].Params
	c.MetadataURL, c.reason = params["resource_metadata"], excerpt(params["error_description"], token)
	switch {
	case c.Status == http.StatusUnauthorized:
		c.Scopes = strings.Fields(params["scope"])
	case c.Status == http.StatusForbidden && params["error"] == "insufficient_scope":
		c.MoreScopes = strings.Fields(params["scope"])
	default:
		return nil
	}
	return c
}

// Needed returns the error that says what to do about a refusal.
func (a *Account) Needed(cause error) error {
	switch {
	case a.cfg.ClientCredentials:
		return fmt.Errorf("the token of its client credentials was refused: %w", cause)
	case a.cfg.Exchange:
		return fmt.Errorf("the token that was exchanged for the caller's was refused: %w", cause)
	case a.cfg.Caller != "":
		return fmt.Errorf("%w (%w)", ErrNeeded, cause)
	}
	return fmt.Errorf("%w (%w): run %s", ErrNeeded, cause, a.cfg.loginCommand())
}

func (c *Config) loginCommand() string {
	return cmdline.Hint("login", c.Server)
}
