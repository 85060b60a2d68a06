package signin

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/oauth2"

	"github.com/toolmux/toolmux/internal/sys/atomicfile"
)

const grantVersion = 1

// A grant is what one issuer has given for one server. It never changes once it is shared.
type grant struct {
	Version  int    `json:"version"`
	Issuer   string `json:"issuer"`
	Resource string `json:"resource"`

	TokenURL     string           `json:"tokenUrl"`
	AuthStyle    oauth2.AuthStyle `json:"authStyle"`
	ClientID     string           `json:"clientId"`
	ClientSecret string           `json:"clientSecret,omitempty"` // only one that the issuer gave at registration
	Scopes       []string         `json:"scopes,omitempty"`

	AccessToken  string    `json:"accessToken"`
	RefreshToken string    `json:"refreshToken,omitempty"`
	RefreshAt    time.Time `json:"refreshAt,omitzero"`

	renewable bool // with no refresh token
}

func (g *grant) take(token *oauth2.Token) {
	g.AccessToken, g.RefreshToken, g.RefreshAt = token.AccessToken, cmp.Or(token.RefreshToken, g.RefreshToken), time.Time{}
	if !token.Expiry.IsZero() {
		g.RefreshAt = token.Expiry.Add(-min(earlyRefresh, time.Until(token.Expiry)/4))
	}
}

func (g *grant) due() bool {
	return (g.RefreshToken != "" || g.renewable) && !g.RefreshAt.IsZero() && time.Now().After(g.RefreshAt)
}

// path returns the file for the server and client. A URL may hold a key, so the name shows only its hash.
func (c *Config) path() string {
	if c.Dir == "" || c.ClientCredentials {
		return ""
	}
	sum := sha256.Sum256([]byte(c.Server + "\x00" + c.URL.String() + "\x00" + c.ClientID))
	return filepath.Join(c.Dir, fmt.Sprintf("%x.json", sum[:16]))
}

// reload takes up a token that another process has stored.
func (a *Account) reload() {
	var g grant
	data, err := os.ReadFile(a.path)
	if err != nil || json.Unmarshal(data, &g) != nil || g.Version != grantVersion || g.AccessToken == a.stored {
		return
	}
	a.stored = g.AccessToken
	a.grant.Store(&g)
}

// keep puts a grant to use, and stores it where only this user can read it.
func (a *Account) keep(g *grant) error {
	g.Version = grantVersion
	a.grant.Store(g)
	if a.path == "" {
		return nil
	}
	data, err := json.MarshalIndent(g, "", "  ")
	if err == nil {
		err = os.MkdirAll(a.cfg.Dir, 0o700)
	}
	if err == nil {
		err = atomicfile.Write(a.path, data, 0o600)
	}
	if err != nil {
		return fmt.Errorf("storing its token: %w", err)
	}
	a.stored = g.AccessToken
	return nil
}
