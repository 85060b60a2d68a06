package otel

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	methodCall  = "tools/call"
	executeTool = "execute_tool"
)

// Options that every call would otherwise make anew.
var (
	serverSpan = trace.WithSpanKind(trace.SpanKindServer)
	clientSpan = trace.WithSpanKind(trace.SpanKindClient)
)

// call is the outermost middleware, so its span covers rules, approvals and all other middleware.
func (t *tracer) call(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		ctx, span := t.start(ctx, methodCall, call.Tool.Name, call)
		defer span.End()
		result, err := next(ctx, call)
		t.finish(span, result, err)
		if t.content && span.IsRecording() {
			span.SetAttributes(attribute.String("gen_ai.tool.call.arguments", clip(string(call.Args))))
			if err == nil && !result.IsError() && result.Pending() == nil {
				data, _ := result.MarshalJSON()
				span.SetAttributes(attribute.String("gen_ai.tool.call.result", clip(string(data))))
			}
		}
		return result, err
	}
}

// start begins the span of a call, a read or a prompt. The target is the name of the tool
// or the prompt, and is empty where a client could make up any number of them.
func (t *tracer) start(ctx context.Context, method, target string, call *toolmux.Call, opts ...trace.SpanStartOption) (context.Context, trace.Span) {
	origin, name := toolmux.OriginFrom(ctx), method
	attributes := append(make([]attribute.KeyValue, 0, 8), attribute.String("toolmux.call.id", call.ID))
	add := func(key attribute.Key, value string) {
		if value != "" {
			attributes = append(attributes, key.String(value))
		}
	}
	add(callerName, call.Caller.Name)
	if method == methodCall {
		add(operationName, executeTool)
		add(toolName, target)
	}
	if origin.MCPVersion != "" {
		add(methodName, method)
		add("mcp.protocol.version", origin.MCPVersion)
		if origin.Header != nil {
			add("network.transport", "tcp")
		}
		opts = append(opts, serverSpan)
	} else if method == methodCall {
		name = executeTool
	}
	ctx, link := t.extract(ctx, origin, call.Meta)
	if link.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: link}))
	}
	if target != "" {
		name += " " + target
	}
	return t.Start(ctx, name, append(opts, trace.WithAttributes(attributes...))...)
}

// finish records how a call has ended.
func (t *tracer) finish(span trace.Span, result *toolmux.Result, err error) {
	switch {
	case !span.IsRecording():
	case err != nil:
		t.fail(span, err, otherError)
	case errors.Is(result.Err(), toolmux.ErrPending): // it is no failure, and the next round has a span of its own
		span.SetAttributes(attribute.Bool("toolmux.pending", true))
	case result.IsError() && t.content:
		t.fail(span, cmp.Or(result.Err(), errors.New(result.Text())), "tool_error")
	case result.IsError():
		t.fail(span, result.Err(), "tool_error")
	}
}

// event traces what middleware does not see. A read, a prompt and a refused call get their
// spans when they are over.
func (t *tracer) event(ctx context.Context, e *toolmux.Event) {
	var span trace.Span
	switch {
	case e.Method == "resources/read":
		_, span = t.start(ctx, e.Method, "", &e.Call, trace.WithTimestamp(e.Time))
		span.SetAttributes(attribute.String("mcp.resource.uri", clip(e.Target)))
	case e.Method == "prompts/get":
		known := e.Target
		if e.Err != nil {
			known = ""
		}
		_, span = t.start(ctx, e.Method, known, &e.Call, trace.WithTimestamp(e.Time))
		span.SetAttributes(attribute.String("gen_ai.prompt.name", clip(e.Target)))
	case e.Method == methodCall && e.Outcome == toolmux.OutcomeDenied && e.Result == nil:
		_, span = t.start(ctx, e.Method, "", &e.Call, trace.WithTimestamp(e.Time))
		span.SetAttributes(toolName.String(clip(e.Call.Tool.Name)))
	default:
		return
	}
	switch e.Outcome {
	case toolmux.OutcomeOK, toolmux.OutcomePending:
	case toolmux.OutcomeDenied:
		t.fail(span, e.Err, "denied")
	default:
		t.fail(span, e.Err, otherError)
	}
	span.End()
}

// maxText bounds an attribute whose size a peer decides.
const maxText = 16 << 10

// clip returns a copy of the start of a text. It is valid UTF-8, without which an exporter drops the whole batch.
func clip(text string) string {
	return strings.ToValidUTF8(strings.Clone(textfile.Head(text, maxText)), "")
}
