package toolmux

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/toolmux/toolmux/internal/httpx/bearer"
)

const (
	resourceMetadataPath = "/.well-known/oauth-protected-resource"
	maxVerifiedTokens    = 10_000
	verifiedTokenLife    = 5 * time.Minute
)

// An authGate identifies requests by the auth section of a toolkit's current config.
type authGate struct {
	tk      *Toolkit
	rules   atomic.Pointer[authRules]
	reading sync.Mutex
}

// authRules is one auth section, ready for use. Tokens are looked up by their
// hashes, so the time that a look-up takes says nothing of a token.
type authRules struct {
	sources  *sources // new at each reload, also of a Config that was changed in place
	config   *AuthConfig
	err      error // refuses every request
	tokens   map[[sha256.Size]byte]Caller
	subjects map[string]string // the names of callers
	issuer   *bearer.Verifier

	mu       sync.RWMutex
	verified map[[sha256.Size]byte]verifiedToken
}

type verifiedToken struct {
	caller Caller
	until  time.Time
}

func (g *authGate) current() *authRules {
	if rules := g.rules.Load(); rules != nil && rules.sources == g.tk.configured() {
		return rules
	}
	g.reading.Lock()
	defer g.reading.Unlock()
	old, sources := g.rules.Load(), g.tk.configured()
	if old != nil && old.sources == sources {
		return old
	}
	rules := newAuthRules(sources.config.Auth)
	rules.sources = sources
	if old != nil && rules.config == nil && (old.config != nil || old.err != nil) {
		rules.err = errors.New("the config has lost its auth section; restore it, or restart to serve without one")
	}
	if old != nil && rules.err != nil {
		g.tk.log.Error("refusing every request", "error", rules.err)
	}
	g.rules.Store(rules)
	return rules
}

func newAuthRules(config *AuthConfig) *authRules {
	rules := &authRules{config: config, err: config.check()}
	if config == nil {
		return rules
	}
	if config.foreign {
		rules.err = errForeignAuth
	}
	rules.tokens, rules.subjects = map[[sha256.Size]byte]Caller{}, map[string]string{}
	for name, caller := range config.Callers {
		if caller.Subject != "" {
			rules.subjects[caller.Subject] = name
		} else {
			rules.tokens[sha256.Sum256([]byte(strings.TrimSpace(caller.Token)))] = config.caller(name, caller)
		}
	}
	if o := config.OIDC; o != nil {
		rules.issuer, rules.verified = bearer.New(o.Issuer, o.Audience, o.JWKSURL), map[[sha256.Size]byte]verifiedToken{}
	}
	return rules
}

// identify is the gate's Auth.
func (g *authGate) identify(r *http.Request) (Caller, error) {
	rules := g.current()
	switch {
	case rules.err != nil:
		return Caller{}, &refusal{status: http.StatusServiceUnavailable, message: "the server's auth settings are broken; see its log"}
	case rules.config == nil:
		return Caller{}, nil
	case rules.config.Disabled:
		caller := CallerFrom(r.Context())
		if caller.Name == "" {
			caller.Name = nameOfRequest(r)
		}
		return caller, nil
	}
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if token = strings.TrimSpace(token); token == "" || !strings.EqualFold(scheme, "Bearer") {
		return Caller{}, rules.refuse(r, http.StatusUnauthorized, "", "a bearer token is required")
	}
	hash := sha256.Sum256([]byte(token))
	if caller, ok := rules.tokens[hash]; ok {
		return caller, nil
	}
	if rules.issuer == nil {
		return Caller{}, rules.refuse(r, http.StatusUnauthorized, "invalid_token", "the token is not valid")
	}
	if caller, ok := rules.recall(hash); ok {
		return caller, nil
	}
	verified, err := rules.issuer.Verify(r.Context(), token)
	switch {
	case errors.Is(err, bearer.ErrUnavailable):
		g.tk.log.Error("checking a token", "error", err)
		return Caller{}, &refusal{status: http.StatusServiceUnavailable, message: bearer.ErrUnavailable.Error()}
	case err != nil:
		g.tk.log.Debug("refused a token", "error", err)
		return Caller{}, rules.refuse(r, http.StatusUnauthorized, "invalid_token", "the token is not valid")
	}
	granted := verified.Scopes()
	if slices.ContainsFunc(rules.config.OIDC.Scopes, func(scope string) bool { return !slices.Contains(granted, scope) }) {
		return Caller{}, rules.refuse(r, http.StatusForbidden, "insufficient_scope", "the token lacks a required scope")
	}
	caller := rules.callerOf(verified)
	rules.remember(hash, caller, verified.Expiry)
	return caller, nil
}

func (a *authRules) callerOf(token *bearer.Token) Caller {
	o, name := a.config.OIDC, a.subjects[token.Subject]
	own := a.config.Callers[name]
	own.Tools, own.Groups = slices.Concat(own.Tools, o.Tools), slices.Concat(own.Groups, token.List(cmp.Or(o.GroupsClaim, "groups")))
	caller := a.config.caller(cmp.Or(name, o.Issuer+"#"+token.Subject), own)
	caller.RateLimit = cmp.Or(caller.RateLimit, o.RateLimit)
	return caller
}

func (a *authRules) recall(hash [sha256.Size]byte) (Caller, bool) {
	a.mu.RLock()
	defer a.mu.RUnlock()
	known := a.verified[hash]
	return known.caller, time.Now().Before(known.until)
}

func (a *authRules) remember(hash [sha256.Size]byte, caller Caller, expiry time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.verified) >= maxVerifiedTokens {
		for victim := range a.verified { // a random one
			delete(a.verified, victim)
			break
		}
	}
	a.verified[hash] = verifiedToken{caller, time.Now().Add(min(time.Until(expiry), verifiedTokenLife))}
}

// refuse returns a refusal with the challenge of RFC 6750, and of RFC 9728 if there is an issuer.
func (a *authRules) refuse(r *http.Request, status int, code, message string) error {
	params := []string{`realm="toolmux"`}
	if code != "" {
		params = append(params, fmt.Sprintf("error=%q", code))
	}
	if o := a.config.OIDC; o != nil {
		at := a.resource(r, r.URL.Path)
		at.Path = resourceMetadataPath + strings.TrimSuffix(at.Path, "/")
		params = append(params, fmt.Sprintf("resource_metadata=%q", at))
		if len(o.Scopes) > 0 {
			params = append(params, fmt.Sprintf("scope=%q", strings.Join(o.Scopes, " ")))
		}
	}
	return &refusal{status, "Bearer " + strings.Join(params, ", "), message}
}

// resource returns the URL that clients know this server by.
func (a *authRules) resource(r *http.Request, path string) *url.URL {
	if u, err := url.Parse(a.config.OIDC.Resource); err == nil && u.Host != "" {
		return u
	}
	u := &url.URL{Scheme: "http", Host: r.Host, Path: path}
	if r.TLS != nil || r.Header.Get("X-Forwarded-Proto") == "https" {
		u.Scheme = "https"
	}
	return u
}

// serveMetadata answers r if it asks where to sign in, and reports whether it did.
func (g *authGate) serveMetadata(w http.ResponseWriter, r *http.Request) bool {
	path, ok := strings.CutPrefix(r.URL.Path, resourceMetadataPath)
	if !ok || r.Method != http.MethodGet || path != "" && path[0] != '/' {
		return false
	}
	rules := g.current()
	if rules.issuer == nil || rules.err != nil {
		http.NotFound(w, r)
		return true
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(oauthex.ProtectedResourceMetadata{
		Resource:               rules.resource(r, path).String(),
		AuthorizationServers:   []string{rules.config.OIDC.Issuer},
		ScopesSupported:        rules.config.OIDC.Scopes,
		BearerMethodsSupported: []string{"header"},
	})
	return true
}
