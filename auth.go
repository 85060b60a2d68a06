package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/bearer"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A Caller is who a call is made for. The zero Caller has no name and may use every tool.
type Caller struct {
	// Name identifies the caller. Sessions, tasks, conversations and pending
	// questions belong to it.
	Name   string
	Groups []string

	// Tools holds patterns for the tools that the caller may see and call, where *
	// stands for any text. "server/tool" matches by original names, a pattern with
	// no slash matches a tool with no server, and "*" matches all. An empty list allows
	// none. Nil allows every tool if the caller has no Name, and is an error if it has
	// one, because a query that finds no rows gives nil too.
	Tools []string

	// RateLimit is the most tool calls, resource reads and prompts a minute, or 0 for no limit.
	RateLimit int

	// Vars holds the caller's own values, such as its keys, for ${caller:NAME} in a config file.
	Vars map[string]string
}

// WithCaller returns a context whose calls are made for c. In a middleware, it also
// makes c the caller of the rest of that call.
func WithCaller(ctx context.Context, c Caller) context.Context {
	rec := recordFrom(ctx).derive(ctx)
	rec.call.Caller = c
	return rec
}

// CallerFrom returns the caller that the calls of ctx are made for.
func CallerFrom(ctx context.Context) Caller { return recordFrom(ctx).call.Caller }

func (c *Caller) isZero() bool {
	return c.Name == "" && c.Groups == nil && c.Tools == nil && c.RateLimit == 0 && c.Vars == nil
}

// check refuses a named caller whose Tools were never set. Such a caller may use nothing.
func (c *Caller) check() error {
	if c.Name != "" && c.Tools == nil {
		return fmt.Errorf(`the caller %q has nil Tools; give []string{"*"} to allow every tool, or an empty list to allow none`, c.Name)
	}
	return nil
}

func (c *Caller) unrestricted() bool { return c.Tools == nil && c.Name == "" }

// nameAfter names a caller that has no name after the credential of r, and leaves it its rights.
func (c *Caller) nameAfter(r *http.Request) {
	if c.Name != "" {
		return
	}
	c.Name = nameOfRequest(r)
	if c.Name != "" && c.Tools == nil {
		c.Tools = []string{"*"}
	}
}

func (c *Caller) mayUse(tool *ToolInfo) bool {
	return c.unrestricted() || slices.ContainsFunc(c.Tools, tool.matches)
}

// mayUseSome reports whether the caller may use any tool that the server could have.
func (c *Caller) mayUseSome(server string) bool {
	return c.unrestricted() || slices.ContainsFunc(c.Tools, func(pattern string) bool { return pattern == "*" || names.MatchServer(pattern, server) })
}

// matches reports whether one of a [Caller]'s patterns matches the tool.
func (t *ToolInfo) matches(pattern string) bool {
	if t.Server != "" {
		return pattern == "*" || names.MatchOn(pattern, t.Server, t.OriginalName)
	}
	return names.Match(pattern, t.Name)
}

// Auth says who made a request. An error refuses the request with 401, and its
// text is not sent. It is called once for each request.
//
// Give each user a Name, since sessions and tasks belong to it, and Tools: a Name with
// nil Tools is logged and refused with 500. A caller with no name is named by the UserID
// of the SDK's auth.TokenInfo, or else by a hash of its Authorization, X-Api-Key or Cookie
// header. Those with neither are all one caller.
type Auth func(*http.Request) (Caller, error)

// NoAuth says that the host does its own checks. The caller is the one that the
// host has put in the request's context with [WithCaller].
func NoAuth(r *http.Request) (Caller, error) { return CallerFrom(r.Context()), nil }

// authenticate returns next behind the auth function or, if that is nil, behind the
// auth section of the toolkit's current config. With neither, requests pass until a
// reload brings a section, so the caller must see to it that they come from loopback.
// Requests reach next with their caller in the context.
func (tk *Toolkit) authenticate(auth Auth, next http.Handler) (http.Handler, error) {
	var section *sectionAuth
	if auth != nil {
		auth = tk.named(auth)
	} else {
		section = &sectionAuth{tk: tk}
		if err := section.current().err; err != nil {
			return nil, err
		}
		auth = section.identify
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if section != nil && section.current().gate.ServeMetadata(w, r) {
			return
		}
		if _, served := next.(*routes); served && tk.ownSignIns.Load() && signin.ForPortal(r) {
			tk.portal(auth, section).ServeHTTP(w, r)
			return
		}
		caller, err := auth(r)
		if err != nil {
			tk.emit(r.Context(), &Event{Method: "auth", Outcome: OutcomeDenied, Err: err, Client: r.RemoteAddr, Target: r.URL.Path})
			if served, ok := next.(*routes); !ok || !served.servePublic(w, r, section) {
				bearer.Refuse(w, err)
			}
			return
		}
		if err := caller.check(); err != nil {
			tk.log.Error("refusing a request", "error", err)
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if section != nil && (r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen") {
			ctx, stop := whileAllowed(auth, r, caller)
			defer stop()
			r = r.WithContext(ctx)
		}
		ctx := percaller.WithHeader(r.Context(), r.Header)
		if tk.ownSignIns.Load() {
			ctx = tk.withOrigin(ctx, r, caller.Name, section)
		}
		if recordFrom(ctx) != &noRecord || !caller.isZero() { // a gateway with no auth is spared the record
			ctx = WithCaller(ctx, caller)
		}
		next.ServeHTTP(w, r.WithContext(ctx))
	}), nil
}

// A sectionAuth is the Auth of one handler that follows the auth section of a toolkit's config.
type sectionAuth struct {
	tk         *Toolkit
	hadSection atomic.Bool
	logged     atomic.Pointer[Config] // the last config whose fault has been logged
}

var (
	noCallers   = &callers{open: true}
	lostCallers = &callers{err: errors.New("the config has lost its auth section; restore it, or restart to serve without one")}
)

// current returns who may call now. A handler that has had a section is never open again.
func (a *sectionAuth) current() *callers {
	switch c := a.tk.state.Load().callers; {
	case c != nil:
		a.hadSection.Store(true)
		return c
	case a.hadSection.Load():
		return lostCallers
	}
	return noCallers
}

func (a *sectionAuth) identify(r *http.Request) (Caller, error) {
	switch c := a.current(); {
	case c.err != nil:
		config := a.tk.state.Load().config
		if previous := a.logged.Swap(config); previous != config {
			a.tk.log.Error("refusing every request", "error", c.err)
		}
		return Caller{}, &bearer.Refusal{Status: http.StatusServiceUnavailable, Message: "the server's auth settings are broken; see its log"}
	case c.open:
		return Caller{}, nil
	case c.gate != nil:
		return c.gate.Identify(r)
	}
	caller := CallerFrom(r.Context()) // "auth": false
	caller.nameAfter(r)
	return caller, nil
}

// whileAllowed returns a context that ends once r no longer stands for the same
// caller, so that a stream does not outlive its token.
func whileAllowed(auth Auth, r *http.Request, caller Caller) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	r = r.Clone(r.Context())
	stopWatching := wait.Every(time.Second, func() {
		if ctx.Err() != nil {
			return
		}
		now, err := auth(r)
		if err != nil || now.Name != caller.Name || !slices.Equal(now.Tools, caller.Tools) || (now.Tools == nil) != (caller.Tools == nil) {
			cancel()
		}
	})
	return ctx, func() { cancel(); stopWatching() }
}

// named keeps the users of a host's auth apart where it gives them no names.
func (tk *Toolkit) named(auth Auth) Auth {
	warn := sync.OnceFunc(func() {
		tk.log.Warn("a request has no caller name and no credential; all such requests share their sessions and tasks")
	})
	return func(r *http.Request) (Caller, error) {
		caller, err := auth(r)
		if err == nil {
			caller.nameAfter(r)
			if caller.Name == "" {
				warn()
			}
		}
		return caller, err
	}
}

func nameOfRequest(r *http.Request) string {
	if info := sdkauth.TokenInfoFromContext(r.Context()); info != nil && info.UserID != "" {
		return info.UserID
	}
	credential := cmp.Or(r.Header.Get("Authorization"), r.Header.Get("X-Api-Key"), r.Header.Get("Cookie"))
	if credential == "" {
		return ""
	}
	sum := sha256.Sum256([]byte(credential))
	return "anonymous#" + hex.EncodeToString(sum[:16])
}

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

	Vars map[string]string `json:"vars"` // as in [Caller]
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

	// RequestScopes is what clients are told to ask for, where that is not how tokens spell Scopes.
	RequestScopes []string `json:"requestScopes"`
	// ClientID and ClientSecret are the gateway's own at the issuer. With them, a person who
	// opens a link of [OAuthConfig.PerCaller] shows who they are by signing in there.
	ClientID     string `json:"clientId"`
	ClientSecret string `json:"clientSecret"`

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
	case !httpx.IsSecure(o.Issuer) || strings.Contains(o.Issuer, "#"):
		return errors.New(`"issuer" must be an https URL, or an http one on loopback`)
	case o.JWKSURL != "" && !httpx.IsSecure(o.JWKSURL):
		return errors.New(`"jwksUrl" must be an https URL, or an http one on loopback`)
	case o.Resource != "" && !httpx.IsSecure(o.Resource):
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

// caller returns a caller with its own grants and those of its groups. Its Tools is never nil.
func (c *AuthConfig) caller(name string, own CallerConfig) Caller {
	caller := Caller{Name: name, Groups: slices.Clip(own.Groups), Tools: append([]string{}, own.Tools...), Vars: own.Vars}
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
		caller := c.caller(cmp.Or(name, bearer.CallerName(o.Issuer, token.Subject)), own)
		caller.RateLimit = cmp.Or(caller.RateLimit, o.RateLimit)
		return caller
	}
	oidc := &bearer.OIDC{
		Issuer: o.Issuer, Audience: o.Audience, JWKSURL: o.JWKSURL, Resource: o.Resource,
		Scopes: o.Scopes, RequestScopes: o.RequestScopes, ClientID: o.ClientID, ClientSecret: o.ClientSecret,
	}
	return &callers{gate: bearer.NewGate(tokens, oidc, callerOf, log)}
}
