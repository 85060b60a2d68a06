package toolmux

import (
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// A route is the way back from a call to whoever made it. It travels in the
// context, so a tool that calls another passes it on. The zero route is a Go
// caller who listens to nothing.
type route struct {
	caller Caller
	meta   json.RawMessage

	remote  bool             // the caller is a client of ours, whose questions no WaitFor may answer
	request *inbound.Request // set for an MCP client

	progress func(params rawjson.Object)

	// ask puts an MCP request, such as elicitation/create, to the caller and waits.
	// It is nil if the caller can't be waited for.
	ask func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
	// resumes says that the caller will come back with an answer, so an MCP server's
	// call is worth holding open.
	resumes bool
	// replay is what the caller has come back with.
	replay *replay
}

type routeKey struct{}

// routeFrom returns the route of ctx, which the caller must not change.
func routeFrom(ctx context.Context) *route {
	if rt, ok := ctx.Value(routeKey{}).(*route); ok {
		return rt
	}
	return &noRoute
}

var noRoute route

// withRoute returns a context with an edited copy of the route of ctx.
func withRoute(ctx context.Context, edit func(*route)) context.Context {
	rt := *routeFrom(ctx)
	edit(&rt)
	return context.WithValue(ctx, routeKey{}, &rt)
}

// Progress says how far a call has come.
type Progress struct {
	Progress float64 `json:"progress"`        // grows with each report
	Total    float64 `json:"total,omitempty"` // 0 if unknown
	Message  string  `json:"message,omitempty"`
}

// ReportProgress tells the caller of a tool, if it listens, how far the tool has come.
func ReportProgress(ctx context.Context, p Progress) {
	report := routeFrom(ctx).progress
	if report == nil {
		return
	}
	if data, err := typeschema.Encode(p); err == nil {
		params, _ := rawjson.ParseObject(data)
		report(params)
	}
}

// WithProgress returns a context whose calls report their progress to f, in order
// and before they return.
func WithProgress(ctx context.Context, f func(Progress)) context.Context {
	return withRoute(ctx, func(rt *route) {
		if rt.progress = nil; f == nil {
			return
		}
		rt.progress = func(params rawjson.Object) {
			var p Progress
			if typeschema.Decode(params.JSON(), &p) == nil {
				f(p)
			}
		}
	})
}
