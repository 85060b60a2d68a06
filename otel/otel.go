// Package otel traces a toolkit with OpenTelemetry, by the semantic conventions for MCP and
// for generative AI:
//
//	opts := toolmux.Options{Config: config}
//	otel.Instrument(&opts, otel.Options{TracerProvider: provider})
//	tk, err := toolmux.New(ctx, opts)
//
// There is a span for each call, each request to an upstream server, each run of the model
// loop and each of its turns. A client's trace context is read from _meta or from its HTTP
// headers, and is passed on in both.
//
// The package links only OpenTelemetry's API. The program chooses the SDK and the exporter.
package otel

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	global "go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolmux/toolmux"
)

// Options configures [Instrument]. The zero value works.
type Options struct {
	// TracerProvider defaults to OpenTelemetry's global one.
	TracerProvider trace.TracerProvider
	// Propagator defaults to W3C Trace Context and Baggage, which MCP specifies.
	Propagator propagation.TextMapPropagator
	// Content adds each call's arguments and result, and the text of each failure, to the spans.
	// They may hold private data. Each is cut to 16 KiB.
	Content bool
}

// Instrument adds tracing to the options of a toolkit. It keeps their Middleware, OnEvent,
// WrapTool and WrapRun, so call it after those are set.
func Instrument(opts *toolmux.Options, o Options) {
	if o.TracerProvider == nil {
		o.TracerProvider = global.GetTracerProvider()
	}
	if o.Propagator == nil {
		o.Propagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})
	}
	t := &tracer{o.TracerProvider.Tracer("github.com/toolmux/toolmux/otel"), o.Propagator, o.Propagator.Fields(), o.Content}
	opts.Middleware = slices.Concat([]toolmux.Middleware{t.call}, opts.Middleware)

	wrapTool := opts.WrapTool
	opts.WrapTool = func(next toolmux.CallFunc) toolmux.CallFunc {
		if wrapTool != nil {
			return wrapTool(t.upstream(next))
		}
		return t.upstream(next)
	}

	onEvent := opts.OnEvent
	opts.OnEvent = func(ctx context.Context, e toolmux.Event) {
		t.event(ctx, &e)
		if onEvent != nil {
			onEvent(ctx, e)
		}
	}

	wrapRun := opts.WrapRun
	opts.WrapRun = func(ctx context.Context, model toolmux.Model, run func(context.Context, toolmux.Model) error) error {
		return t.run(ctx, model, func(ctx context.Context, model toolmux.Model) error {
			if wrapRun != nil {
				return wrapRun(ctx, model, run)
			}
			return run(ctx, model)
		})
	}
}

type tracer struct {
	trace.Tracer
	propagator propagation.TextMapPropagator
	fields     []string // the propagator's
	content    bool
}

// The attributes that several kinds of span have.
const (
	errorType     = attribute.Key("error.type")
	operationName = attribute.Key("gen_ai.operation.name")
	toolName      = attribute.Key("gen_ai.tool.name")
	methodName    = attribute.Key("mcp.method.name")
	serverName    = attribute.Key("toolmux.server")
	callerName    = attribute.Key("toolmux.caller")
)

// fail marks a span as failed. Unless err has a code, the type of the error is the fallback.
func (t *tracer) fail(span trace.Span, err error, fallback string) {
	kind, description := fallback, ""
	rpc, _ := errors.AsType[*jsonrpc.Error](err)
	provider, _ := errors.AsType[*toolmux.ModelError](err)
	switch {
	case rpc != nil:
		kind = strconv.FormatInt(rpc.Code, 10)
		span.SetAttributes(attribute.String("rpc.response.status_code", kind))
	case provider != nil && provider.StatusCode != 0:
		kind = strconv.Itoa(provider.StatusCode)
	case errors.Is(err, toolmux.ErrDenied):
		kind = "denied"
	case errors.Is(err, context.Canceled):
		kind = "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		kind = "timeout"
	}
	if t.content && err != nil {
		description = clip(err.Error())
	}
	span.SetAttributes(errorType.String(kind))
	span.SetStatus(codes.Error, description)
}

// otherError is the conventions' type for an error that has no better one.
const otherError = "_OTHER"
