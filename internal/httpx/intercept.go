package httpx

import (
	"context"
	"net/http"
)

// A Sender sends a request, as [http.Client.Do] does.
type Sender = func(*http.Request) (*http.Response, error)

// An Interceptor sends a request through next.
type Interceptor = func(req *http.Request, next Sender) (*http.Response, error)

type interceptorKey struct{}

// WithInterceptor returns a context whose requests [Do] gives to intercept, after any
// interceptor that ctx has already.
func WithInterceptor(ctx context.Context, intercept Interceptor) context.Context {
	outer, ok := ctx.Value(interceptorKey{}).(Interceptor)
	if !ok {
		return context.WithValue(ctx, interceptorKey{}, intercept)
	}
	return context.WithValue(ctx, interceptorKey{}, func(req *http.Request, next Sender) (*http.Response, error) {
		return outer(req, func(req *http.Request) (*http.Response, error) { return intercept(req, next) })
	})
}

// Intercepted reports whether ctx has an interceptor.
func Intercepted(ctx context.Context) bool { return ctx.Value(interceptorKey{}) != nil }

// Do sends a request for a tool's call, through the interceptor of its context if it has one.
func Do(client *http.Client, req *http.Request) (*http.Response, error) {
	if intercept, ok := req.Context().Value(interceptorKey{}).(Interceptor); ok {
		return intercept(req, client.Do)
	}
	return client.Do(req)
}
