package toolmux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
)

// OAuthConfig says how to sign in to a remote server.
type OAuthConfig struct {
	Disabled          bool     `json:"disabled"`
	ClientID          string   `json:"clientId"` // default: register with the authorization server
	ClientSecret      string   `json:"clientSecret"`
	ClientMetadataURL string   `json:"clientMetadataUrl"` // of a client ID metadata document, for servers that take one
	ClientCredentials bool     `json:"clientCredentials"` // sign in as the client, with no person
	Scopes            []string `json:"scopes"`
	// RedirectURL is where the browser comes back to. It is on loopback, by default at
	// http://127.0.0.1:PORT/callback on a free port. With PerCaller it is the gateway's public
	// URL, by default the one that the caller has sent its request to.
	RedirectURL string `json:"redirectUri"`

	// PerCaller has each caller sign in to their own account, through a link to the gateway.
	PerCaller bool `json:"perCaller"`
	// Exchange trades each caller's own access token for one for this server (RFC 8693). It needs a ClientID.
	Exchange bool `json:"exchange"`

	// These are for a provider whose metadata is wrong or missing. Setting Issuer also says that
	// you trust it: its metadata may call it otherwise, leave PKCE out, and be on a private network.
	Issuer           string `json:"issuer"`
	AuthorizationURL string `json:"authorizationUrl"`
	TokenURL         string `json:"tokenUrl"`
	Resource         string `json:"resource"`
	// Params are added to the URL of the sign-in page or, where there is none, to the request for a token.
	Params map[string]string `json:"params"`
}

// isPersonal reports whether each caller has a token of their own. A nil config has one for all.
func (c *OAuthConfig) isPersonal() bool { return c != nil && (c.PerCaller || c.Exchange) }

func (c *ServerConfig) checkOAuth() error {
	if c.OAuth == nil {
		return nil
	}
	hasHeader := slices.ContainsFunc(slices.Collect(maps.Keys(c.Headers)), func(name string) bool { return strings.EqualFold(name, "Authorization") })
	switch {
	case !c.OAuth.isPersonal():
	case c.URL == "" || len(percaller.In(c.URL)) > 0:
		return errors.New("perCaller and exchange need a url that is the same for all callers")
	case hasHeader:
		return errors.New("perCaller and exchange can't go with an Authorization header, which would be sent instead")
	case c.Instance == "shared":
		return errors.New(`with perCaller or exchange, the server's "instance" can't be "shared"`)
	}
	return (*signin.Settings)(c.OAuth).Check()
}

// ErrSignInNeeded is in the error of a call, and of a server's status, when a person has to sign in.
var ErrSignInNeeded = signin.ErrNeeded

// ErrTokenRefused is in the error of a call, and of a server's status, when the server
// has refused its token, or its Authorization header, and no better one could be had.
var ErrTokenRefused = signin.ErrRefused

// Login signs in to a remote server anew, and stores the token in opts.Tokens or opts.TokenDir.
// A source in the state [StateNeedsAuth] that has the same store takes it up, in another process too.
//
// opts.WaitFor gets a [RequestAuthorization] with the URL to open in a browser. It may
// accept at once. If it waits, its context ends when the browser has come back.
// Login reports false, and no error, if the server has no sign-in for a person.
func Login(ctx context.Context, name string, server ServerConfig, opts *LoadOptions) (signedIn bool, err error) {
	once := *cmp.Or(opts, &LoadOptions{})
	once.freshSignIn, once.Background, once.Retry, once.LockFile, server.Disabled = true, false, false, "", false
	if server.OAuth != nil && server.OAuth.PerCaller { // this is the sign-in of the caller with no name, which has no link
		server.OAuth = new(*server.OAuth)
		server.OAuth.PerCaller, server.OAuth.RedirectURL = false, ""
	}
	switch {
	case server.Command != "":
		return false, fmt.Errorf("server %q is a local command, and only a remote server has a sign-in", name)
	case once.WaitFor == nil:
		return false, errors.New("signing in needs LoadOptions.WaitFor")
	case once.Tokens == nil && once.TokenDir == "":
		return false, errors.New("signing in needs a place for the token: set LoadOptions.Tokens or TokenDir")
	}
	source, err := LoadMCP(ctx, map[string]ServerConfig{name: server}, &once)
	if err != nil {
		return false, err
	}
	defer source.Close()
	if err := source.Status()[name].Err; err != nil {
		return false, err
	}
	if account := source.tk.snapshot().servers[0].Account; account != nil {
		return account.SignIn(ctx)
	}
	return false, nil
}

// Logout removes the token for a server from opts.Tokens or opts.TokenDir. With
// [OAuthConfig.PerCaller] it is that of the context's caller. Toolkits that have the
// same store stop using it within a second. The issuer is not told.
func Logout(ctx context.Context, name string, server ServerConfig, opts *LoadOptions) error {
	u, err := httpx.ParseURL(server.URL)
	switch {
	case err != nil:
		return fmt.Errorf("server %q: %w", name, err)
	case opts == nil || opts.Tokens == nil && opts.TokenDir == "":
		return errors.New("signing out needs the place of the token: set LoadOptions.Tokens or TokenDir")
	}
	account := &signin.Config{Settings: signin.Settings(*cmp.Or(server.OAuth, &OAuthConfig{})), Server: name, URL: u, Store: cmp.Or(opts.Tokens, FileTokenStore(opts.TokenDir))}
	if account.PerCaller {
		account.Caller = CallerFrom(ctx).Name
	}
	return account.SignOut(ctx)
}

// openTokens settles where a new toolkit keeps its sign-ins.
func (tk *Toolkit) openTokens(ctx context.Context, config *Config) error {
	switch load := &tk.opts.Load; {
	case load.Tokens != nil:
	case config != nil && config.Tokens != nil:
		store, err := OpenTokenStore(ctx, *config.Tokens)
		if err != nil {
			return err
		}
		load.Tokens = store
		tk.watch(&watcher{close: func() { _ = store.Close() }}) // watchers close after the servers have
	case load.TokenDir != "":
		load.Tokens = FileTokenStore(load.TokenDir)
	default:
		load.Tokens = MemoryTokenStore()
	}
	return nil
}

// signIn returns nil for a server that has its own Authorization header, or must not sign in.
func (tk *Toolkit) signIn(link *upstream.Config, oauth *OAuthConfig) *signin.Config {
	o := &tk.opts.Load
	oauth = cmp.Or(oauth, &OAuthConfig{})
	if oauth.Disabled || link.Header.Get("Authorization") != "" {
		return nil
	}
	config := &signin.Config{Settings: signin.Settings(*oauth), Store: o.Tokens, Fresh: o.freshSignIn, CallersIssuer: tk.callersIssuer}
	if oauth.isPersonal() {
		tk.ownSignIns.Store(true)
	}
	if o.WaitFor != nil {
		config.Open = func(ctx context.Context, url string) (err error) {
			defer func() { // it runs on a goroutine of the link's, where a panic would end the program
				if v := recover(); v != nil {
					err = fmt.Errorf("WaitFor panicked: %v", v)
				}
			}()
			answer, err := o.WaitFor(ctx, Request{Kind: RequestAuthorization, Message: fmt.Sprintf("Sign in to the MCP server %q.", link.Name), URL: url})
			if err == nil && answer.Action != Accept {
				err = errors.New("the sign-in was declined")
			}
			return err
		}
	}
	return config
}

func (tk *Toolkit) callersIssuer() string {
	if auth := tk.state.Load().config.Auth; auth != nil && auth.OIDC != nil {
		return auth.OIDC.Issuer
	}
	return ""
}

// A callOrigin is the request that a call has come by, and whose it is.
type callOrigin struct {
	signin.Origin
	caller string
}

type callOriginKey struct{}

// withOrigin keeps what a caller's own sign-ins need of a request. section is nil under a host's Auth.
func (tk *Toolkit) withOrigin(ctx context.Context, r *http.Request, caller string, section *sectionAuth) context.Context {
	origin := signin.Origin{Address: signin.Address(r), Token: httpx.BearerToken(r.Header)}
	if section != nil && section.current().gate.IsFixed(origin.Token) { // it is our secret, and means nothing to an issuer
		origin.Token, origin.Fixed = "", true
	}
	return context.WithValue(ctx, callOriginKey{}, callOrigin{origin, caller})
}

func (tk *Toolkit) originOf(ctx context.Context) signin.Origin {
	origin, _ := ctx.Value(callOriginKey{}).(callOrigin)
	caller := recordFrom(ctx).call.Caller.Name
	if origin.caller != caller { // a middleware has changed the caller, and the token is the first one's
		origin.Token = ""
	}
	origin.Token = cmp.Or(origin.Token, signin.SubjectToken(ctx))
	if served := tk.servedAt.Load(); origin.Address == "" && caller != "" && served != nil {
		origin.Address = *served
	}
	return origin.Origin
}

// portal returns what serves the links of a handler's callers. section is nil under a host's Auth.
func (tk *Toolkit) portal(auth Auth, section *sectionAuth) http.Handler {
	servers := map[string]*fleet.Server{}
	for _, server := range tk.state.Load().servers() {
		servers[server.Name] = server
	}
	p := &signin.Portal{
		Log:     tk.log,
		Changed: func(caller, server string) { servers[server].SignInChanged(caller) },
		Identify: func(r *http.Request) (string, error) {
			caller, err := auth(r)
			return caller.Name, err
		},
		Accounts: func(caller string) map[string]*signin.Config {
			accounts := map[string]*signin.Config{}
			for name, server := range servers {
				if account := server.SignInFor(caller); account != nil {
					accounts[name] = account
				}
			}
			return accounts
		},
	}
	if section == nil {
		return p
	}
	if gate := section.current().gate; gate.SignsInBrowsers() {
		p.Issuer = &signin.Issuer{Page: gate.SignInPage, Identify: func(ctx context.Context, redirect, code, verifier string) (string, error) {
			caller, err := gate.IdentifyCode(ctx, redirect, code, verifier)
			return caller.Name, err
		}}
	}
	return p
}
