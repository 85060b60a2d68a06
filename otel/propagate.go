package otel

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// extract returns ctx with the client's trace context. That of an MCP request's _meta comes
// first, then a span that the host has started, and then the HTTP headers. Where _meta takes
// the place of one of the others, link is that one.
func (t *tracer) extract(ctx context.Context, origin toolmux.Origin, meta json.RawMessage) (_ context.Context, link trace.SpanContext) {
	if origin.Header != nil && !trace.SpanContextFromContext(ctx).IsValid() {
		ctx = t.propagator.Extract(ctx, propagation.HeaderCarrier(origin.Header))
	}
	if origin.MCPVersion == "" || meta == nil {
		return ctx, link
	}
	transport := trace.SpanContextFromContext(ctx)
	ctx = t.propagator.Extract(ctx, carrierOf(meta))
	if parent := trace.SpanContextFromContext(ctx); parent.SpanID() != transport.SpanID() {
		link = transport
	}
	return ctx, link
}

// upstream traces the requests of a tool that is elsewhere, and gives them the trace context.
func (t *tracer) upstream(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		switch call.Tool.Source {
		case toolmux.SourceMCP:
			return t.callServer(ctx, *call, next)
		case toolmux.SourceHTTP, toolmux.SourceA2A:
			ctx = httpx.WithInterceptor(ctx, t.sendTraced)
		}
		return next(ctx, call)
	}
}

func (t *tracer) callServer(ctx context.Context, call toolmux.Call, next toolmux.CallFunc) (*toolmux.Result, error) {
	name := call.Tool.OriginalName
	ctx, span := t.Start(ctx, methodCall+" "+name, clientSpan, trace.WithAttributes(
		methodName.String(methodCall), operationName.String(executeTool), toolName.String(name), serverName.String(call.Tool.Server)))
	defer span.End()
	meta := carrierOf(call.Meta)
	meta.members = meta.members.Without(t.fields...)
	t.propagator.Inject(ctx, meta)
	call.Meta = nil
	if len(meta.members) > 0 {
		call.Meta = meta.members.JSON()
	}
	result, err := next(httpx.WithInterceptor(ctx, func(req *http.Request, next httpx.Sender) (*http.Response, error) {
		span.SetAttributes(addressOf(req)...)
		return next(t.inject(ctx, req))
	}), &call)
	t.finish(span, result, err)
	return result, err
}

// sendTraced sends a request in a span, which ends when the response's headers have come.
// It leaves out url.full, since a path or a query may hold a key.
func (t *tracer) sendTraced(req *http.Request, next httpx.Sender) (*http.Response, error) {
	ctx, span := t.Start(req.Context(), req.Method, clientSpan, trace.WithAttributes(append(addressOf(req), attribute.String("http.request.method", req.Method))...))
	defer span.End()
	resp, err := next(t.inject(ctx, req))
	if err != nil {
		t.fail(span, httpx.Error(err), otherError)
		return nil, err
	}
	span.SetAttributes(attribute.Int("http.response.status_code", resp.StatusCode))
	if resp.StatusCode >= http.StatusBadRequest {
		t.fail(span, nil, strconv.Itoa(resp.StatusCode))
	}
	return resp, nil
}

// inject returns a request with the trace context of ctx.
func (t *tracer) inject(ctx context.Context, req *http.Request) *http.Request {
	traced := *req
	traced.Header = req.Header.Clone()
	t.propagator.Inject(ctx, propagation.HeaderCarrier(traced.Header))
	return &traced
}

func addressOf(req *http.Request) []attribute.KeyValue {
	port, _ := strconv.Atoi(httpx.Port(req.URL))
	return []attribute.KeyValue{attribute.String("server.address", req.URL.Hostname()), attribute.Int("server.port", port)}
}

// A metaCarrier is a request's _meta as a propagator reads and writes it.
type metaCarrier struct{ members rawjson.Object }

func carrierOf(meta json.RawMessage) *metaCarrier {
	var c metaCarrier
	if meta != nil {
		c.members, _ = rawjson.ParseObject(meta)
	}
	return &c
}

func (c *metaCarrier) Get(key string) string { return c.members.Text(key) }

func (c *metaCarrier) Set(key, value string) { c.members = c.members.With(key, rawjson.Quote(value)) }

func (c *metaCarrier) Keys() (keys []string) {
	for _, m := range c.members {
		keys = append(keys, m.Name)
	}
	return keys
}
