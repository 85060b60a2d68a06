package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/toolmux/toolmux/internal/httpx/bearer"
	"github.com/toolmux/toolmux/internal/names"
)

// A Caller is who a call is made for. The zero Caller has no name and may use every tool.
type Caller struct {
	// Name identifies the caller. Sessions, tasks, conversations and pending
	// questions belong to it.
	Name   string
	Groups []string

	// Tools holds patterns for the tools that the caller may see and call, where *
	// stands for any text. "server/tool" matches by original names, a pattern with
	// no slash matches a tool with no server, and "*" matches all. Nil allows every
	// tool, and an empty list none.
	Tools []string

	// RateLimit is the most tool calls, resource reads and prompts a minute, or 0 for no limit.
	RateLimit int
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
	return c.Name == "" && c.Groups == nil && c.Tools == nil && c.RateLimit == 0
}

func (c *Caller) mayUse(tool *ToolInfo) bool {
	if tool.Server != "" {
		return c.mayUseOn(tool.Server, tool.OriginalName)
	}
	return c.Tools == nil || slices.ContainsFunc(c.Tools, func(pattern string) bool { return names.Match(pattern, tool.Name) })
}

func (c *Caller) mayUseOn(server, tool string) bool {
	return c.Tools == nil || slices.ContainsFunc(c.Tools, func(pattern string) bool { return pattern == "*" || names.MatchOn(pattern, server, tool) })
}

// Auth says who made a request. An error refuses the request with 401, and its
// text is not sent. It is called once for each request.
//
// Give each user a Name, since sessions and tasks belong to it. A caller with none
// is named by the UserID of the SDK's auth.TokenInfo, or else by a hash of its
// Authorization, X-Api-Key or Cookie header. Those with neither are all one caller.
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
		caller, err := auth(r)
		if err != nil {
			bearer.Refuse(w, err)
			return
		}
		if section != nil && (r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen") {
			ctx, stop := whileAllowed(auth, r, caller)
			defer stop()
			r = r.WithContext(ctx)
		}
		// A gateway with no auth is spared the copy.
		if recordFrom(r.Context()) != &noRecord || !caller.isZero() {
			r = r.WithContext(WithCaller(r.Context(), caller))
		}
		next.ServeHTTP(w, r)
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
	if caller.Name == "" {
		caller.Name = nameOfRequest(r)
	}
	return caller, nil
}

// whileAllowed returns a context that ends once r no longer stands for the same
// caller, so that a stream does not outlive its token.
func whileAllowed(auth Auth, r *http.Request, caller Caller) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancel(r.Context())
	r = r.Clone(r.Context())
	var watching sync.WaitGroup
	watching.Go(func() {
		defer cancel()
		for ticks := time.Tick(time.Second); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
			now, err := auth(r)
			if err != nil || now.Name != caller.Name || !slices.Equal(now.Tools, caller.Tools) || (now.Tools == nil) != (caller.Tools == nil) {
				return
			}
		}
	})
	return ctx, func() { cancel(); watching.Wait() }
}

// named keeps the users of a host's auth apart where it gives them no names.
func (tk *Toolkit) named(auth Auth) Auth {
	warn := sync.OnceFunc(func() {
		tk.log.Warn("a request has no caller name and no credential; all such requests share their sessions and tasks")
	})
	return func(r *http.Request) (Caller, error) {
		caller, err := auth(r)
		if err == nil && caller.Name == "" {
			if caller.Name = nameOfRequest(r); caller.Name == "" {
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
