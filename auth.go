package toolmux

import (
	"errors"
	"net/http"
)

// Auth says who made a request. An error refuses the request with 401.
type Auth func(*http.Request) (Caller, error)

// NoAuth says that the host does its own checks. The caller is the one that the
// host has put in the request's context with [WithCaller].
func NoAuth(r *http.Request) (Caller, error) { return routeFrom(r.Context()).caller, nil }

// AuthConfig is the auth section of a config.
type AuthConfig struct {
	Disabled bool `json:"-"` // "auth": false
}

// authenticate returns next behind the auth function or, if that is nil, behind the
// auth section of the toolkit's current config. Requests reach next with their
// caller on the route.
func (tk *Toolkit) authenticate(auth Auth, next http.Handler) (http.Handler, error) {
	if auth == nil {
		return nil, errors.ErrUnsupported
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, err := auth(r)
		if err != nil {
			http.Error(w, "unauthorized", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r.WithContext(WithCaller(r.Context(), caller)))
	}), nil
}
