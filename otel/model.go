package otel

import (
	"cmp"
	"context"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/trace"

	"github.com/toolmux/toolmux"
)

// run traces a run of the model loop, and each of its turns.
func (t *tracer) run(ctx context.Context, model toolmux.Model, run func(context.Context, toolmux.Model) error) error {
	traced := &tracedModel{tracer: t, next: model, provider: "unknown"}
	if named, ok := model.(interface {
		Name() (provider, model string)
	}); ok {
		traced.provider, traced.name = named.Name()
	}
	ctx, _ = t.extract(ctx, toolmux.OriginFrom(ctx), nil)
	ctx, span := t.Start(ctx, "invoke_agent", trace.WithAttributes(traced.attributes("invoke_agent")...))
	defer span.End()
	if caller := toolmux.CallerFrom(ctx).Name; caller != "" {
		span.SetAttributes(callerName.String(caller))
	}
	err := run(ctx, traced)
	if err != nil {
		t.fail(span, err, otherError)
	}
	return err
}

type tracedModel struct {
	*tracer
	next           toolmux.Model
	provider, name string
}

// Name is for a wrapper around this one.
func (m *tracedModel) Name() (provider, model string) { return m.provider, m.name }

func (m *tracedModel) attributes(operation string) []attribute.KeyValue {
	attributes := []attribute.KeyValue{operationName.String(operation), attribute.String("gen_ai.provider.name", m.provider)}
	if m.name != "" {
		attributes = append(attributes, attribute.String("gen_ai.request.model", m.name))
	}
	return attributes
}

func (m *tracedModel) Generate(ctx context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
	ctx, span := m.Start(ctx, strings.TrimSpace("chat "+m.name), clientSpan, trace.WithAttributes(m.attributes("chat")...))
	defer span.End()
	reply, err := m.next.Generate(ctx, req)
	if err != nil || reply == nil {
		m.fail(span, err, otherError)
		return reply, err
	}
	span.SetAttributes(
		attribute.StringSlice("gen_ai.response.finish_reasons", []string{finishReason(reply)}),
		attribute.Int("gen_ai.usage.input_tokens", reply.Usage.InputTokens),
		attribute.Int("gen_ai.usage.output_tokens", reply.Usage.OutputTokens),
	)
	for key, count := range map[string]int{
		"gen_ai.usage.cache_read.input_tokens":     reply.Usage.CachedTokens,
		"gen_ai.usage.cache_creation.input_tokens": reply.Usage.CacheWriteTokens,
		"gen_ai.usage.reasoning.output_tokens":     reply.Usage.ReasoningTokens,
	} {
		if count > 0 {
			span.SetAttributes(attribute.Int(key, count))
		}
	}
	return reply, nil
}

func finishReason(reply *toolmux.ModelReply) string {
	switch {
	case reply.Stop == toolmux.StopRefused:
		return "content_filter"
	case reply.Stop == "" && len(reply.Message.Calls) > 0:
		return "tool_call"
	}
	return cmp.Or(string(reply.Stop), "stop")
}
