package bearer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/sync/singleflight"
	"golang.org/x/time/rate"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// keyLife is how long the issuer's keys are trusted before they are fetched again.
const keyLife = time.Hour

// errUnavailable says that a token could not be checked, and so may be good.
var errUnavailable = errors.New("the token's issuer cannot be reached")

// A verifier checks JWTs. It contacts the issuer when it first needs to, and holds nothing open.
type verifier struct {
	issuer, audience, jwksURL string

	fetches   *rate.Limiter // anyone can cause a fetch, with a token that names an unknown key
	discovery singleflight.Group
	keys      atomic.Pointer[keys]
}

type keys struct {
	*oidc.IDTokenVerifier
	expires time.Time
}

// A Token is what a valid token says.
type Token struct {
	Subject string
	Expiry  time.Time
	claims  rawjson.Object
}

// newVerifier returns a verifier. An empty jwksURL is discovered from the issuer.
func newVerifier(issuer, audience, jwksURL string) *verifier {
	return &verifier{issuer: issuer, audience: audience, jwksURL: jwksURL, fetches: rate.NewLimiter(1, 5)}
}

// Verify checks a token's signature, issuer, audience and expiry.
func (v *verifier) Verify(ctx context.Context, token string) (*Token, error) {
	if strings.Count(token, ".") != 2 {
		return nil, errors.New("the token is not a JWT")
	}
	keys, err := v.currentKeys()
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	}
	verified, err := keys.Verify(ctx, token)
	switch {
	case err != nil && strings.HasPrefix(err.Error(), "failed to verify signature: fetching keys"): // go-oidc has no type for it
		return nil, fmt.Errorf("%w: %w", errUnavailable, err)
	case err != nil:
		return nil, err
	case verified.Subject == "":
		return nil, errors.New("the token has no subject")
	}
	t := &Token{Subject: verified.Subject, Expiry: verified.Expiry}
	return t, verified.Claims(&t.claims)
}

func (v *verifier) currentKeys() (*keys, error) {
	if k := v.keys.Load(); k != nil && time.Now().Before(k.expires) {
		return k, nil
	}
	_, err, _ := v.discovery.Do("", func() (any, error) {
		ctx := oidc.ClientContext(context.Background(), &http.Client{Transport: v, Timeout: 10 * time.Second})
		provider := (&oidc.ProviderConfig{IssuerURL: v.issuer, JWKSURL: v.jwksURL}).NewProvider(ctx)
		if v.jwksURL == "" {
			var err error
			provider, err = oidc.NewProvider(ctx, v.issuer)
			if err != nil {
				return nil, err
			}
		}
		// An issuer's metadata lists the algorithms of its ID tokens, not of its access tokens.
		config := &oidc.Config{ClientID: v.audience, SupportedSigningAlgs: []string{
			oidc.RS256, oidc.RS384, oidc.RS512, oidc.ES256, oidc.ES384, oidc.ES512, oidc.PS256, oidc.PS384, oidc.PS512, oidc.EdDSA,
		}}
		v.keys.Store(&keys{provider.VerifierContext(ctx, config), time.Now().Add(keyLife)})
		return nil, nil
	})
	return v.keys.Load(), err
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

// Scopes returns the scopes that the token was granted.
func (t *Token) Scopes() []string {
	return strings.Fields(strings.Join(append(t.List("scope"), t.List("scp")...), " "))
}
