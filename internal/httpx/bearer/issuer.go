package bearer

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

const (
	keyLife    = time.Hour        // how long the issuer's keys are used before they are fetched again
	retryPause = 30 * time.Second // how long old keys serve before the next try, once that has failed
)

var (
	// errUnavailable says that a token could not be checked, and so may be good.
	errUnavailable = errors.New("the token's issuer cannot be reached")
	errSlash       = errors.New("auth.oidc.issuer differs from the issuer's own name by a trailing slash")
	errOtherName   = errors.New("auth.oidc.issuer is not the issuer's own name")
)

// A verifier checks JWTs. It contacts the issuer when it first needs to, and holds nothing open.
type verifier struct {
	issuer, jwksURL string

	fetches   *rate.Limiter // anyone can cause a fetch, with a token that names an unknown key
	discovery singleflight.Group
	keys      atomic.Pointer[keys]
	proven    atomic.Pointer[oidc.Provider] // the last to have verified a token, and so to hold keys
}

type keys struct {
	*oidc.Provider
	expires time.Time
}

// CallerName returns the name of the caller who is a subject at an issuer.
func CallerName(issuer, subject string) string { return issuer + "#" + subject }

// IsFrom reports whether a caller's name is that of a subject at the issuer.
func IsFrom(issuer, name string) bool { return strings.HasPrefix(name, CallerName(issuer, "")) }

// A Token is what a valid token says.
type Token struct {
	Subject string
	Expiry  time.Time
	header  rawjson.Object
	claims  rawjson.Object
}

// newVerifier returns a verifier. An empty jwksURL is discovered from the issuer.
func newVerifier(issuer, jwksURL string) *verifier {
	return &verifier{issuer: issuer, jwksURL: jwksURL, fetches: rate.NewLimiter(1, 5)}
}

// Verify checks a token's signature, issuer, audience and expiry. While the issuer is down, its last keys serve.
func (v *verifier) Verify(ctx context.Context, token, audience string) (*Token, error) {
	if strings.Count(token, ".") != 2 {
		return nil, errors.New("the token is not a JWT")
	}
	var verified *Token
	provider, err := v.currentKeys()
	if err == nil {
		verified, err = v.verifyWith(ctx, provider, token, audience)
	}
	if old := v.proven.Load(); errors.Is(err, errUnavailable) && old != nil && old != provider {
		v.keys.Store(&keys{old, time.Now().Add(retryPause)})
		return v.verifyWith(ctx, old, token, audience)
	}
	return verified, err
}

func (v *verifier) verifyWith(ctx context.Context, provider *oidc.Provider, token, audience string) (*Token, error) {
	// An issuer's metadata lists the algorithms of its ID tokens, not of its access tokens.
	verified, err := provider.Verifier(&oidc.Config{ClientID: audience, SupportedSigningAlgs: []string{
		oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.EdDSA,
	}}).Verify(ctx, token)
	switch { // go-oidc has no types for these errors
	case err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys"):
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	case err != nil && strings.HasSuffix(err.Error(), fmt.Sprintf("different provider, expected %q got %q", v.issuer, otherSlash(v.issuer))):
		return nil, fmt.Errorf("%w: write %q", errSlash, otherSlash(v.issuer))
	case err != nil:
		return nil, err
	case verified.Subject == "":
		return nil, errors.New("the token has no subject")
	}
	v.proven.Store(provider)
	t := &Token{Subject: verified.Subject, Expiry: verified.Expiry}
	header, _ := base64.RawURLEncoding.DecodeString(token[:strings.Index(token, ".")])
	t.header, _ = rawjson.ParseObject(header)
	return t, verified.Claims(&t.claims)
}

// otherSlash returns an issuer with a trailing slash if it has none, and without if it has.
func otherSlash(issuer string) string {
	if bare, ok := strings.CutSuffix(issuer, "/"); ok {
		return bare
	}
	return issuer + "/"
}

func (v *verifier) currentKeys() (*oidc.Provider, error) {
	if k := v.keys.Load(); k != nil && time.Now().Before(k.expires) {
		return k.Provider, nil
	}
	found, err, _ := v.discovery.Do("", func() (any, error) {
		ctx := v.withClient(context.Background())
		provider := (&oidc.ProviderConfig{IssuerURL: v.issuer, JWKSURL: v.jwksURL}).NewProvider(ctx)
		if v.jwksURL == "" {
			var err error
			provider, err = v.discover(ctx)
			if err != nil {
				return nil, err
			}
		}
		v.keys.Store(&keys{provider, time.Now().Add(keyLife)})
		return provider, nil
	})
	provider, _ := found.(*oidc.Provider)
	return provider, err
}

func (v *verifier) withClient(ctx context.Context) context.Context {
	return oidc.ClientContext(ctx, httpx.Client(&http.Client{Transport: v, Timeout: 10 * time.Second}))
}

func (v *verifier) discover(ctx context.Context) (*oidc.Provider, error) {
	provider, err := oidc.NewProvider(ctx, v.issuer)
	switch mismatch, ok := errors.AsType[*oidc.IssuerMismatchError](err); {
	case ok && mismatch.Discovered == otherSlash(v.issuer):
		return nil, fmt.Errorf("%w: write %q", errSlash, mismatch.Discovered)
	case ok:
		return nil, fmt.Errorf("%w, which is %q", errOtherName, mismatch.Discovered)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	return provider, nil
}

// RoundTrip makes a paced request to the issuer, on a connection that is not kept.
func (v *verifier) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := v.fetches.Wait(r.Context()); err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.Close = true
	resp, err := http.DefaultTransport.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, 1<<20)
	}
	return resp, err
}

// List returns a claim that is a list of strings, or one string. A name with dots
// may be a path into the claims, such as realm_access.roles.
func (t *Token) List(name string) []string {
	o := t.claims
	for o.Get(name) == nil && strings.Contains(name, ".") {
		outer, rest, _ := strings.Cut(name, ".")
		o, name = o.Object(outer), rest
	}
	if text := o.Text(name); text != "" {
		return []string{text}
	}
	var list []string
	_ = json.Unmarshal(o.Get(name), &list) // any other value grants nothing
	return list
}

// isIDToken reports whether the token only tells a client who has signed in. No rule marks
// one, so this goes by the claims that issuers put in those and not in access tokens.
func (t *Token) isIDToken(clientID string) bool {
	has := func(claim string) bool { return t.claims.Get(claim) != nil }
	marked := strings.HasSuffix(strings.ToLower(t.header.Text("typ")), "at+jwt") || t.claims.Text("typ") == "Bearer" || t.claims.Text("token_use") == "access"
	scoped := has("scope") || has("scp")
	switch {
	case t.claims.Text("token_use") == "id" || t.claims.Text("typ") == "ID" || has("at_hash") || has("c_hash"):
		return true
	case has("nonce"):
		return !marked || !scoped
	}
	return !marked && !scoped && !has("client_id") && (has("auth_time") || slices.Contains(t.List("aud"), clientID))
}

// Scopes returns the scopes that the token was granted.
func (t *Token) Scopes() []string {
	return strings.Fields(strings.Join(append(t.List("scope"), t.List("scp")...), " "))
}
