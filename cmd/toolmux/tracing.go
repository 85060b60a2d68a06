package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/otel"
)

// flushTimeout is how long the last spans may hold up the end of the command.
const flushTimeout = 3 * time.Second

// setting returns a variable of OpenTelemetry's whose case does not matter.
func setting(name string) string { return strings.ToLower(strings.TrimSpace(os.Getenv(name))) }

func tracingWanted() bool {
	asked := cmp.Or(setting("OTEL_TRACES_EXPORTER"), setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"), setting("OTEL_EXPORTER_OTLP_ENDPOINT"))
	return asked != "" && asked != "none" && setting("OTEL_SDK_DISABLED") != "true"
}

func (a *app) instrument(ctx context.Context, opts *toolmux.Options) error {
	propagator, err := newPropagator()
	if err != nil {
		return err
	}
	if a.tracing == nil {
		exporter, err := newExporter(ctx)
		if err != nil {
			return err
		}
		defaults := resource.WithAttributes(attribute.String("service.name", "toolmux"), attribute.String("service.version", buildVersion()))
		service, _ := resource.New(ctx, defaults, resource.WithTelemetrySDK(), resource.WithFromEnv()) // a malformed attribute is left out
		a.tracing = sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter), sdktrace.WithResource(service))
	}
	content := setting("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT") == "true"
	otel.Instrument(opts, otel.Options{TracerProvider: a.tracing, Propagator: propagator, Content: content})
	return nil
}

// newExporter picks the exporter, which reads the other OTEL_EXPORTER_OTLP_ variables itself.
func newExporter(ctx context.Context) (sdktrace.SpanExporter, error) {
	if name := setting("OTEL_TRACES_EXPORTER"); name != "" && name != "otlp" {
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q, and must be otlp or none", name)
	}
	switch protocol := cmp.Or(setting("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), setting("OTEL_EXPORTER_OTLP_PROTOCOL")); protocol {
	case "", "http/protobuf":
		return otlptracehttp.New(ctx)
	case "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL is %q, and must be http/protobuf or grpc", protocol)
	}
}

func newPropagator() (propagation.TextMapPropagator, error) {
	var all []propagation.TextMapPropagator
	for name := range strings.SplitSeq(cmp.Or(setting("OTEL_PROPAGATORS"), "tracecontext,baggage"), ",") {
		switch strings.TrimSpace(name) {
		case "tracecontext":
			all = append(all, propagation.TraceContext{})
		case "baggage":
			all = append(all, propagation.Baggage{})
		case "none":
		default:
			return nil, fmt.Errorf("OTEL_PROPAGATORS has %q, and may have only tracecontext, baggage and none", name)
		}
	}
	return propagation.NewCompositeTextMapPropagator(all...), nil
}

// flushSpans sends the spans that are left.
func (a *app) flushSpans() {
	if a.tracing == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), flushTimeout)
	defer cancel()
	if err := a.tracing.Shutdown(ctx); err != nil {
		a.warn("tracing: the last spans were not sent: " + err.Error())
	}
}
