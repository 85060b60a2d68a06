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
	"time"

	sdkauth "github.com/modelcontextprotocol/go-sdk/auth"
)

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

// CallerFrom returns the caller that the calls of ctx are made for.
func CallerFrom(ctx context.Context) Caller { return routeFrom(ctx).caller }

// A refusal is an Auth's error that says how to answer.
type refusal struct {
	status    int
	challenge string // the WWW-Authenticate header
	message   string
}

func (r *refusal) Error() string { return r.message }

// authenticate returns next behind the auth function or, if that is nil, behind the
// auth section of the toolkit's current config. With neither, requests pass until a
// reload brings a section, so the caller must see to it that they come from loopback.
// Requests reach next with their caller on the route.
func (tk *Toolkit) authenticate(auth Auth, next http.Handler) (http.Handler, error) {
	var gate *authGate
	if auth != nil {
		auth = tk.named(auth)
	} else {
		gate = &authGate{tk: tk}
		if err := gate.current().err; err != nil {
			return nil, err
		}
		auth = gate.identify
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if gate != nil && gate.serveMetadata(w, r) {
			return
		}
		caller, err := auth(r)
		if err != nil {
			refuseCaller(w, err)
			return
		}
		if gate != nil && (r.Method == http.MethodGet || r.Header.Get("Mcp-Method") == "subscriptions/listen") {
			ctx, stop := whileAllowed(auth, r, caller)
			defer stop()
			r = r.WithContext(ctx)
		}
		// A gateway with no auth is spared the copy.
		if routeFrom(r.Context()) != &noRoute || !caller.isZero() {
			r = r.WithContext(WithCaller(r.Context(), caller))
		}
		next.ServeHTTP(w, r)
	}), nil
}

func refuseCaller(w http.ResponseWriter, err error) {
	no, ok := errors.AsType[*refusal](err)
	if !ok {
		no = &refusal{http.StatusUnauthorized, "Bearer", "unauthorized"}
	}
	if no.challenge != "" {
		w.Header().Set("WWW-Authenticate", no.challenge)
	}
	http.Error(w, no.message, no.status)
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
