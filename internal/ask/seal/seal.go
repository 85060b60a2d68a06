// Package seal lets a client hold state that it can neither read nor forge, and
// can use only once, for a limited time, and for the purpose that it was given for.
package seal

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"time"
)

// Lifetime is how long a token can be opened.
const Lifetime = 10 * time.Minute

// A token is this version, then AES-GCM (nonce, text, tag) over the expiry in Unix
// seconds and the state, all in base64url.
const version = 1

// Spend reports whether this is the first use of id, and remembers it until expires.
type Spend func(ctx context.Context, id string, expires time.Time) (first bool, err error)

// A Box seals and opens tokens.
type Box struct {
	aead  cipher.AEAD
	spend Spend
}

// New returns a box. An empty secret means a random one, and a nil spend one in memory.
func New(secret string, spend Spend) *Box {
	if secret == "" {
		secret = rand.Text()
	}
	if spend == nil {
		spend = new(Memory).Spend
	}
	return &Box{Cipher("toolmux state", secret), spend}
}

// MinSecret is the least length of a secret that an operator gives, and HowToMakeSecret the advice for a shorter one.
const (
	MinSecret       = 16
	HowToMakeSecret = "make one with `openssl rand -hex 32`"
)

// Cipher returns AES-GCM with random nonces, under a key that is derived from a secret for one use.
func Cipher(use, secret string) cipher.AEAD {
	key := sha256.Sum256([]byte(use + "\x00" + secret))
	block, _ := aes.NewCipher(key[:]) // neither fails on a 32-byte key
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// Seal returns a token that holds state, for purpose alone.
func (b *Box) Seal(state, purpose []byte) string {
	text := binary.BigEndian.AppendUint64(nil, uint64(time.Now().Add(Lifetime).Unix()))
	return base64.RawURLEncoding.EncodeToString(b.aead.Seal([]byte{version}, nil, append(text, state...), purpose))
}

// ErrInvalid is in the error for a token that is refused.
var ErrInvalid = errors.New("invalid requestState")

// Open returns the state in a token, the first time that it is asked to.
func (b *Box) Open(ctx context.Context, token string, purpose []byte) ([]byte, error) {
	sealed, err := base64.RawURLEncoding.DecodeString(token)
	if err != nil || len(sealed) == 0 || sealed[0] != version {
		return nil, fmt.Errorf("%w: it does not come from this server", ErrInvalid)
	}
	text, err := b.aead.Open(nil, nil, sealed[1:], purpose)
	if err != nil {
		return nil, fmt.Errorf("%w: it has been changed, or belongs to another call, caller or server", ErrInvalid)
	}
	expires := time.Unix(int64(binary.BigEndian.Uint64(text)), 0)
	if time.Now().After(expires) {
		return nil, fmt.Errorf("%w: it has expired; make the call again", ErrInvalid)
	}
	// The id is the nonce, not the token, which has more than one spelling. The
	// record outlasts the token, for replicas whose clocks differ.
	first, err := b.spend(ctx, fmt.Sprintf("%x", sealed[1:13]), expires.Add(Lifetime))
	if err != nil {
		return nil, fmt.Errorf("recording the use of the requestState: %w", err)
	}
	if !first {
		return nil, fmt.Errorf("%w: it has been used already", ErrInvalid)
	}
	return text[8:], nil
}
