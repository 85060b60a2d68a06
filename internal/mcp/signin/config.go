package signin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/toolmux/toolmux/internal/httpx"
)

// Settings is the root package's OAuthConfig, which says what the fields mean.
type Settings struct {
	Disabled          bool
	ClientID          string
	ClientSecret      string
	ClientMetadataURL string
	ClientCredentials bool
	Scopes            []string
	RedirectURL       string

	PerCaller bool
	Exchange  bool

	Issuer           string
	AuthorizationURL string
	TokenURL         string
	Resource         string
	Params           map[string]string
}

// Check returns the first fault of the settings.
func (s *Settings) Check() error {
	switch {
	case s.ClientCredentials && (s.ClientID == "" || s.ClientSecret == ""):
		return errors.New("clientCredentials needs a clientId and a clientSecret")
	case s.Exchange && s.ClientID == "":
		return errors.New("exchange needs a clientId")
	case s.PerCaller && s.Exchange || s.ClientCredentials && (s.PerCaller || s.Exchange):
		return errors.New("it can have only one of perCaller, exchange and clientCredentials")
	case s.Disabled && (s.PerCaller || s.Exchange):
		return errors.New("it is disabled, and yet has perCaller or exchange")
	}
	addresses := [][2]string{{"issuer", s.Issuer}, {"authorizationUrl", s.AuthorizationURL}, {"tokenUrl", s.TokenURL}}
	if s.PerCaller {
		addresses = append(addresses, [2]string{"redirectUri", s.RedirectURL})
	}
	for _, address := range addresses {
		if address[1] != "" && !httpx.IsSecure(address[1]) {
			return fmt.Errorf("%s must be an https URL, or an http one on loopback", address[0])
		}
	}
	for _, name := range []string{"client_id", "client_secret", "redirect_uri", "response_type", "state", "code_challenge", "code_challenge_method", "grant_type", "subject_token", "scope"} {
		if _, ok := s.Params[name]; ok {
			return fmt.Errorf("params can't have %q, which toolmux sets itself", name)
		}
	}
	return nil
}

// needsPerson reports whether a sign-in takes a browser.
func (s *Settings) needsPerson() bool { return !s.ClientCredentials && !s.Exchange }

// A Config says how to sign in to a server.
type Config struct {
	Settings
	Server string // its name
	URL    *url.URL
	Caller string // whose account it is; "" for the one that callers share
	Store  Store

	Client *http.Client // for the authorization server; it has a timeout
	// HostsClient says that Client is the host program's, which decides by itself what it may connect to.
	HostsClient bool

	// CallersIssuer returns the issuer of the tokens that callers show the gateway, or "".
	CallersIssuer func() string
	// Open sends a person to a page. Its ctx ends when they have come back from it. It is nil if there is nobody.
	Open func(ctx context.Context, url string) error
	// Fresh sets the stored token aside, so that the server asks for a sign-in.
	Fresh bool
}

// An Origin is what a caller's own sign-in needs of the HTTP request that a call has come by.
type Origin struct {
	Address string // the URL that it was sent to, which reaches a [Portal]
	Token   string // its access token, if it has one that can be exchanged
	Fixed   bool   // its token is a fixed one, so the caller has no account at the gateway's issuer
}

type subjectKey struct{}

// WithSubjectToken gives a call that comes by no HTTP request its caller's token, for an exchange.
func WithSubjectToken(ctx context.Context, token string) context.Context {
	return context.WithValue(ctx, subjectKey{}, token)
}

// SubjectToken returns what [WithSubjectToken] was given, or "".
func SubjectToken(ctx context.Context) string {
	token, _ := ctx.Value(subjectKey{}).(string)
	return token
}

// key identifies the server and client in a store. A URL may hold a secret, so it is a hash.
func (c *Config) key() string {
	text := c.Server + "\x00" + c.URL.String() + "\x00" + c.ClientID
	if !c.needsPerson() {
		text += "\x00client"
	}
	sum := sha256.Sum256([]byte(text))
	return fmt.Sprintf("%x", sum[:16])
}
