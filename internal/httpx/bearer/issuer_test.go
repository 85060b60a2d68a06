package bearer

import (
	"crypto/ed25519"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestOldKeysServeWhileTheIssuerIsDown(t *testing.T) {
	newKey := func(id string) *jose.JSONWebKey {
		_, key, _ := ed25519.GenerateKey(nil)
		return &jose.JSONWebKey{Key: key, KeyID: id, Algorithm: "EdDSA"}
	}
	var published atomic.Pointer[jose.JSONWebKey] // nil while it is down
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if key := published.Load(); key == nil {
			w.WriteHeader(http.StatusBadGateway)
		} else { // one document serves as both
			_ = json.NewEncoder(w).Encode(map[string]any{"issuer": "http://" + r.Host, "jwks_uri": "http://" + r.Host, "keys": []any{key.Public()}})
		}
	}))
	defer issuer.Close()

	for _, jwksURL := range []string{"", issuer.URL} {
		v, first, second := newVerifier(issuer.URL, jwksURL), newKey("1"), newKey("2")
		v.fetches.SetLimit(1000)
		verify := func(key *jose.JSONWebKey) error {
			signer := check.Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil))(t)
			signed := check.Must(signer.Sign(fmt.Appendf(nil, `{"iss":%q,"aud":"gateway","sub":"ann","exp":%d}`, issuer.URL, time.Now().Add(time.Hour).Unix())))(t)
			_, err := v.Verify(t.Context(), check.Must(signed.CompactSerialize())(t), "gateway")
			return err
		}
		anHourPasses := func() { v.keys.Store(&keys{Provider: v.keys.Load().Provider}) }

		published.Store(first)
		check.Equal(t, verify(first), nil)
		published.Store(nil)
		anHourPasses()
		check.Equal(t, verify(first), nil)
		// For an instant after a fetch has ended, go-oidc gives its keys in place of fetching again.
		check.Eventually(t, func() bool {
			err := verify(second)
			check.Equal(t, err != nil, true)
			return errors.Is(err, errUnavailable)
		})

		// Once it is back, a key that it has withdrawn serves no more.
		published.Store(second)
		anHourPasses()
		check.Holds(t, verify(first), "signature")
		check.Equal(t, verify(second), nil)
	}
}
