// Package bearer says whom a request's bearer token stands for: a caller with a fixed
// token, or the subject of an access token from an OAuth or OpenID Connect issuer.
package bearer

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/toolmux/toolmux/internal/httpx"
)

const (
	resourceMetadataPath = "/.well-known/oauth-protected-resource"
	maxVerifiedTokens    = 10_000
	verifiedTokenLife    = 5 * time.Minute
)

// OIDC is the part of the root package's OIDCConfig that says which tokens are good.
type OIDC struct {
	Issuer, Audience, JWKSURL, Resource string
	Scopes, RequestScopes               []string
	ClientID, ClientSecret              string
}

// A Gate identifies callers, of type C. Tokens are looked up by their hashes, so the
// time that a look-up takes says nothing of a token.
type Gate[C any] struct {
	log      *slog.Logger
	tokens   map[[sha256.Size]byte]C
	oidc     *OIDC
	issuer   *verifier
	callerOf func(*Token) C

	mu       sync.RWMutex
	verified map[[sha256.Size]byte]verifiedToken[C]
}

type verifiedToken[C any] struct {
	caller C
	until  time.Time
}

// NewGate returns a gate for the callers of fixed tokens. Unless oidc is nil, it also
// takes that issuer's tokens, for the callers that callerOf gives.
func NewGate[C any](tokens map[string]C, oidc *OIDC, callerOf func(*Token) C, log *slog.Logger) *Gate[C] {
	g := &Gate[C]{log: log, tokens: map[[sha256.Size]byte]C{}, oidc: oidc, callerOf: callerOf, verified: map[[sha256.Size]byte]verifiedToken[C]{}}
	for token, caller := range tokens {
		g.tokens[sha256.Sum256([]byte(token))] = caller
	}
	if oidc != nil {
		g.issuer = newVerifier(oidc.Issuer, oidc.JWKSURL)
	}
	return g
}

// KeepKeys gives a new gate the issuer's keys that an earlier one has fetched, so that a
// reload does not depend on the issuer being up. Either may be nil.
func (g *Gate[C]) KeepKeys(old *Gate[C]) {
	if g != nil && old != nil && g.oidc != nil && old.oidc != nil && g.oidc.Issuer == old.oidc.Issuer && g.oidc.JWKSURL == old.oidc.JWKSURL {
		g.issuer.proven.Store(old.issuer.proven.Load())
	}
}

// requested returns the scopes that clients are told to ask for.
func (o *OIDC) requested() []string {
	if o.RequestScopes != nil {
		return o.RequestScopes
	}
	return o.Scopes
}

// A Refusal is an error that says how to answer a request.
type Refusal struct {
	Status    int
	Challenge string // the WWW-Authenticate header
	Message   string
}

func (r *Refusal) Error() string { return r.Message }

// Refuse answers a request whose caller is not known. Unless err is a [*Refusal], its text is not sent.
func Refuse(w http.ResponseWriter, err error) {
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		refusal = &Refusal{http.StatusUnauthorized, "Bearer", "unauthorized"}
	}
	if refusal.Challenge != "" {
		w.Header().Set("WWW-Authenticate", refusal.Challenge)
	}
	http.Error(w, refusal.Message, refusal.Status)
}

// IsFixed reports whether a token is a caller's fixed one. A nil gate has none.
func (g *Gate[C]) IsFixed(token string) bool {
	if g == nil {
		return false
	}
	_, ok := g.tokens[sha256.Sum256([]byte(token))]
	return ok
}

// Identify returns the caller of a request, or a [*Refusal].
func (g *Gate[C]) Identify(r *http.Request) (C, error) {
	var nobody C
	token := httpx.BearerToken(r.Header)
	if token == "" {
		return nobody, g.refuse(r, http.StatusUnauthorized, "", "a bearer token is required")
	}
	hash := sha256.Sum256([]byte(token))
	if caller, ok := g.tokens[hash]; ok {
		return caller, nil
	}
	if g.oidc == nil {
		return nobody, g.refuse(r, http.StatusUnauthorized, "invalid_token", "the token is not valid")
	}
	// An issuer may bind a token to the URL of one endpoint. It is then good there alone.
	endpoint := httpx.Endpoint(r.URL.Path)
	if endpoint != "" {
		hash = sha256.Sum256([]byte(token + "\n" + endpoint))
	}
	if caller, ok := g.recall(hash); ok {
		return caller, nil
	}
	verified, err := g.issuer.Verify(r.Context(), token, g.oidc.Audience)
	if err != nil && endpoint != "" && !errors.Is(err, errUnavailable) {
		verified, err = g.issuer.Verify(r.Context(), token, strings.TrimSuffix(g.oidc.Audience, "/")+"/"+url.PathEscape(endpoint))
	}
	switch {
	case errors.Is(err, errSlash) || errors.Is(err, errOtherName):
		g.log.Error("checking a token", "error", err)
		return nobody, &Refusal{Status: http.StatusServiceUnavailable, Message: err.Error()}
	case errors.Is(err, errUnavailable):
		g.log.Error("checking a token", "error", err)
		return nobody, &Refusal{Status: http.StatusServiceUnavailable, Message: errUnavailable.Error()}
	case err != nil:
		g.log.Debug("refused a token", "error", err)
		return nobody, g.refuse(r, http.StatusUnauthorized, "invalid_token", "the token is not valid")
	case verified.isIDToken(g.oidc.ClientID):
		return nobody, g.refuse(r, http.StatusUnauthorized, "invalid_token", "the token is an ID token; send an access token")
	}
	granted := verified.Scopes()
	if slices.ContainsFunc(g.oidc.Scopes, func(scope string) bool { return !slices.Contains(granted, scope) }) {
		return nobody, g.refuse(r, http.StatusForbidden, "insufficient_scope", "the token lacks a required scope")
	}
	caller := g.callerOf(verified)
	g.remember(hash, caller, verified.Expiry)
	return caller, nil
}

func (g *Gate[C]) recall(hash [sha256.Size]byte) (C, bool) {
	g.mu.RLock()
	defer g.mu.RUnlock()
	known := g.verified[hash]
	return known.caller, time.Now().Before(known.until)
}

func (g *Gate[C]) remember(hash [sha256.Size]byte, caller C, expiry time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.verified) >= maxVerifiedTokens {
		for victim := range g.verified { // a random one
			delete(g.verified, victim)
			break
		}
	}
	g.verified[hash] = verifiedToken[C]{caller, time.Now().Add(min(time.Until(expiry), verifiedTokenLife))}
}

// refuse returns a refusal with the challenge of RFC 6750, and of RFC 9728 if there is an issuer.
func (g *Gate[C]) refuse(r *http.Request, status int, code, message string) error {
	params := []string{`realm="toolmux"`}
	if code != "" {
		params = append(params, fmt.Sprintf("error=%q", code))
	}
	if o := g.oidc; o != nil {
		at := g.resource(r, r.URL.Path)
		at.Path = resourceMetadataPath + strings.TrimSuffix(at.Path, "/")
		params = append(params, fmt.Sprintf("resource_metadata=%q", at))
		if scopes := o.requested(); len(scopes) > 0 {
			params = append(params, fmt.Sprintf("scope=%q", strings.Join(scopes, " ")))
		}
	}
	return &Refusal{status, "Bearer " + strings.Join(params, ", "), message}
}

// resource returns the URL that clients know this server by.
func (g *Gate[C]) resource(r *http.Request, path string) *url.URL {
	if u, err := url.Parse(g.oidc.Resource); err == nil && u.Host != "" {
		// The resource itself may look like an endpoint, if a host has mounted it at such a path.
		if endpoint := httpx.Endpoint(path); endpoint != "" && endpoint != httpx.Endpoint(u.Path) {
			u.Path, u.RawPath = strings.TrimSuffix(u.Path, "/")+"/"+endpoint, ""
		}
		return u
	}
	return &url.URL{Scheme: httpx.RequestURL(r).Scheme, Host: r.Host, Path: path}
}

// ServeMetadata answers r if it asks where to sign in, and reports whether it did. A nil gate has no issuer.
func (g *Gate[C]) ServeMetadata(w http.ResponseWriter, r *http.Request) bool {
	path, ok := strings.CutPrefix(r.URL.Path, resourceMetadataPath)
	if !ok || r.Method != http.MethodGet || path != "" && path[0] != '/' {
		return false
	}
	if g == nil || g.oidc == nil {
		http.NotFound(w, r)
		return true
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(oauthex.ProtectedResourceMetadata{
		Resource:               g.resource(r, path).String(),
		AuthorizationServers:   []string{g.oidc.Issuer},
		ScopesSupported:        g.oidc.requested(),
		BearerMethodsSupported: []string{"header"},
	})
	return true
}
