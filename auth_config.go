package toolmux

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx/bearer"
)

// AuthConfig is the auth section of a config: who may call, and which tools.
type AuthConfig struct {
	Callers map[string]CallerConfig `json:"callers"`
	Groups  map[string]GroupConfig  `json:"groups"`
	OIDC    *OIDCConfig             `json:"oidc"`

	// Disabled is "auth": false, which acts as [NoAuth].
	Disabled bool `json:"-"`

	foreign bool // the file had an auth section that is not ours
}

// CallerConfig describes a named caller. It has a Token or a Subject, and Tools or Groups.
type CallerConfig struct {
	Token     string   `json:"token"`     // its bearer token
	Subject   string   `json:"subject"`   // the sub claim of its access tokens
	Tools     []string `json:"tools"`     // patterns as in [Caller], added to those of its groups
	Groups    []string `json:"groups"`    // names in AuthConfig.Groups
	RateLimit int      `json:"rateLimit"` // calls a minute; default: the highest that its groups set
}

// GroupConfig is what each member of a group may do.
type GroupConfig struct {
	Tools     []string `json:"tools"`
	RateLimit int      `json:"rateLimit"` // calls a minute, for each member
}

// OIDCConfig accepts the JWT access tokens of an OAuth or OpenID Connect issuer. A
// token's caller is named "issuer#subject", unless a [CallerConfig] has its subject.
type OIDCConfig struct {
	Issuer   string   `json:"issuer"`
	Audience string   `json:"audience"` // must be in a token's aud claim
	JWKSURL  string   `json:"jwksUrl"`  // default: from the issuer's discovery document
	Resource string   `json:"resource"` // the public URL of /mcp; default: from each request
	Scopes   []string `json:"scopes"`   // a token must have them all

	GroupsClaim string   `json:"groupsClaim"` // the claim that names groups; default "groups"
	Tools       []string `json:"tools"`       // what any valid token may use, besides its groups' tools
	RateLimit   int      `json:"rateLimit"`   // for a caller that gets none from elsewhere
}

var errForeignAuth = errors.New(`the "auth" section has none of toolmux's keys, so this config is not served over HTTP until a later file gives one that has`)

// check reports the first fault of the section. A nil one has none, nor has one
// that is another program's: that only stops Serve.
func (c *AuthConfig) check() error {
	switch {
	case c == nil || c.foreign:
		return nil
	case c.Disabled && (c.Callers != nil || c.OIDC != nil):
		return errors.New("auth: it is disabled, and yet has callers")
	case !c.Disabled && c.Callers == nil && c.OIDC == nil:
		return errors.New(`auth: it needs "callers" or "oidc"; for no checks at all, write "auth": false`)
	}
	for _, name := range slices.Sorted(maps.Keys(c.Groups)) {
		if group := c.Groups[name]; group.Tools == nil || group.RateLimit < 0 {
			return fmt.Errorf(`auth.groups.%s: it needs "tools", and no "rateLimit" below 0`, name)
		}
	}
	owners := map[[2]string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Callers)) {
		caller := c.Callers[name]
		if err := c.checkCaller(name, caller); err != nil {
			return fmt.Errorf("auth.callers.%s: %w", name, err)
		}
		credential := [2]string{strings.TrimSpace(caller.Token), caller.Subject}
		if other, taken := owners[credential]; taken {
			return fmt.Errorf("auth.callers.%s: it has the same token or subject as %q", name, other)
		}
		owners[credential] = name
	}
	if c.OIDC != nil {
		if err := c.checkOIDC(); err != nil {
			return fmt.Errorf("auth.oidc: %w", err)
		}
	}
	return nil
}

func (c *AuthConfig) checkCaller(name string, caller CallerConfig) error {
	switch {
	case name == "" || strings.Contains(name, "#"):
		return errors.New("a name must not be empty or hold #")
	case (strings.TrimSpace(caller.Token) == "") == (caller.Subject == ""):
		return errors.New(`it needs either a "token" that is not empty or a "subject"`)
	case caller.Subject != "" && c.OIDC == nil:
		return errors.New(`a "subject" needs the "oidc" section`)
	case caller.Tools == nil && len(caller.Groups) == 0:
		return errors.New(`it needs "tools" or "groups"; "tools": ["*"] allows every tool`)
	case caller.RateLimit < 0:
		return errors.New(`"rateLimit" must not be below 0`)
	}
	for _, group := range caller.Groups {
		if _, ok := c.Groups[group]; !ok {
			return fmt.Errorf("there is no group %q in auth.groups", group)
		}
	}
	return nil
}

func (c *AuthConfig) checkOIDC() error {
	o := c.OIDC
	switch {
	case !isSecureURL(o.Issuer) || strings.Contains(o.Issuer, "#"):
		return errors.New(`"issuer" must be an https URL, or an http one on loopback`)
	case o.JWKSURL != "" && !isSecureURL(o.JWKSURL):
		return errors.New(`"jwksUrl" must be an https URL, or an http one on loopback`)
	case o.Resource != "" && !isSecureURL(o.Resource):
		return errors.New(`"resource" must be an https URL, or an http one on loopback`)
	case o.Audience == "":
		return errors.New(`it needs an "audience"`)
	case o.RateLimit < 0:
		return errors.New(`"rateLimit" must not be below 0`)
	case o.Tools == nil && len(c.Groups) == 0:
		return errors.New(`it needs "tools", or auth needs "groups"; "tools": [] gives tools to named callers alone`)
	}
	return nil
}

func isSecureURL(s string) bool {
	u, err := url.Parse(s)
	return err == nil && u.Host != "" &&
		(u.Scheme == "https" || u.Scheme == "http" && (u.Hostname() == "localhost" || net.ParseIP(u.Hostname()).IsLoopback()))
}

// caller returns a caller with its own grants and those of its groups. Its Tools is never nil.
func (c *AuthConfig) caller(name string, own CallerConfig) Caller {
	caller := Caller{Name: name, Groups: slices.Clip(own.Groups), Tools: append([]string{}, own.Tools...)}
	for _, name := range own.Groups {
		group := c.Groups[name]
		caller.Tools = append(caller.Tools, group.Tools...)
		caller.RateLimit = max(caller.RateLimit, group.RateLimit)
	}
	caller.Tools, caller.RateLimit = slices.Clip(caller.Tools), cmp.Or(own.RateLimit, caller.RateLimit)
	return caller
}

// callers is an auth section, ready for use.
type callers struct {
	err  error                // refuses every request
	open bool                 // there is no section, so requests pass with no name
	gate *bearer.Gate[Caller] // nil for "auth": false
}

// newCallers returns nil for no section.
func newCallers(c *AuthConfig, log *slog.Logger) *callers {
	switch {
	case c == nil:
		return nil
	case c.foreign:
		return &callers{err: errForeignAuth}
	case c.Disabled:
		return &callers{}
	}
	tokens, bySubject := map[string]Caller{}, map[string]string{}
	for name, caller := range c.Callers {
		if caller.Subject != "" {
			bySubject[caller.Subject] = name
		} else {
			tokens[strings.TrimSpace(caller.Token)] = c.caller(name, caller)
		}
	}
	o := c.OIDC
	if o == nil {
		return &callers{gate: bearer.NewGate(tokens, nil, nil, log)}
	}
	callerOf := func(token *bearer.Token) Caller {
		name := bySubject[token.Subject]
		own := c.Callers[name]
		own.Tools, own.Groups = slices.Concat(own.Tools, o.Tools), slices.Concat(own.Groups, token.List(cmp.Or(o.GroupsClaim, "groups")))
		caller := c.caller(cmp.Or(name, o.Issuer+"#"+token.Subject), own)
		caller.RateLimit = cmp.Or(caller.RateLimit, o.RateLimit)
		return caller
	}
	oidc := &bearer.OIDC{Issuer: o.Issuer, Audience: o.Audience, JWKSURL: o.JWKSURL, Resource: o.Resource, Scopes: o.Scopes}
	return &callers{gate: bearer.NewGate(tokens, oidc, callerOf, log)}
}
