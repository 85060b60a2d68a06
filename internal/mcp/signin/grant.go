package signin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/oauth2"
)

const grantVersion = 1

// A grant is an entry of a store: what one issuer has given one caller for one server, and
// what their next sign-in needs to know. It never changes once it is shared.
type grant struct {
	Version int `json:"version"`
	client
	Scopes []string `json:"scopes,omitempty"`

	ID           string    `json:"id,omitempty"` // of the sign-in; a refresh keeps it
	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	RefreshAt    time.Time `json:"refreshAt,omitzero"`

	Wanted demand `json:"wanted,omitzero"` // by the server's refusals since the last sign-in
	Link   *link  `json:"link,omitempty"`
}

// A client is toolmux as one issuer knows it.
type client struct {
	Issuer       string           `json:"issuer"`
	Resource     string           `json:"resource"`
	TokenURL     string           `json:"tokenUrl"`
	AuthStyle    oauth2.AuthStyle `json:"authStyle"`
	ClientID     string           `json:"clientId"`
	ClientSecret string           `json:"clientSecret,omitempty"` // only one that the issuer gave at registration
}

func (g *grant) take(token *oauth2.Token) {
	g.AccessToken, g.RefreshToken, g.RefreshAt = token.AccessToken, cmp.Or(token.RefreshToken, g.RefreshToken), time.Time{}
	if !token.Expiry.IsZero() {
		g.RefreshAt = token.Expiry.Add(-min(earlyRefresh, time.Until(token.Expiry)/4))
	}
}

// replace makes g the grant of a new sign-in, which has met the server's demands for scopes.
func (g *grant) replace(next *grant) {
	metadataURL := g.Wanted.MetadataURL
	*g = *next
	g.Wanted.MetadataURL = metadataURL
}

// signIn returns a text that differs for each sign-in, and is "" without one. The first release stored no ID.
func (g *grant) signIn() string {
	if g.AccessToken == "" {
		return ""
	}
	return cmp.Or(g.ID, "released")
}

func (g *grant) expiring() bool { return !g.RefreshAt.IsZero() && time.Now().After(g.RefreshAt) }

// parse reads an entry. One that is damaged, or from another issuer than the configured one, counts as none.
func (c *Config) parse(data []byte) *grant {
	var g grant
	if json.Unmarshal(data, &g) != nil || g.Version != grantVersion || c.Issuer != "" && g.Issuer != "" && !sameIssuer(g.Issuer, c.Issuer) {
		return &grant{}
	}
	return &g
}

func (g *grant) encode() []byte {
	stored := *g
	stored.Version = grantVersion
	data, _ := json.MarshalIndent(stored, "", "  ") // it has nothing that could fail
	return data
}

// load returns the entry as the store has it now.
func (c *Config) load(ctx context.Context) (*grant, error) {
	data, err := c.Store.LoadToken(ctx, c.Caller, c.key())
	if err != nil {
		return nil, fmt.Errorf("reading the token store: %w", err)
	}
	return c.parse(data), nil
}

// errUnchanged ends an update of the store that has nothing to write.
var errUnchanged = errors.New("unchanged")

// edit changes the entry, while no other process can.
func (c *Config) edit(ctx context.Context, change func(*grant) error) error {
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	var refused error
	err := c.Store.UpdateToken(ctx, c.Caller, c.key(), func(old []byte) ([]byte, error) {
		g := c.parse(old)
		before := g.encode()
		refused = change(g)
		if after := g.encode(); refused == nil && !bytes.Equal(before, after) {
			return after, nil
		}
		return nil, errUnchanged
	})
	if err != nil && !errors.Is(err, errUnchanged) {
		return fmt.Errorf("writing to the token store: %w", err)
	}
	return refused
}

// SignOut removes the caller's tokens from the store. Their accounts notice within a second.
func (c *Config) SignOut(ctx context.Context) error {
	return c.Store.UpdateToken(ctx, c.Caller, c.key(), func(old []byte) ([]byte, error) {
		if g := c.parse(old); c.ClientSecret != "" && g.Issuer != "" {
			return (&grant{client: client{Issuer: g.Issuer}}).encode(), nil // the secret stays bound to its issuer
		}
		return nil, nil
	})
}
