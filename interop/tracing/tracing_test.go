//go:build unix

// Package tracing tests the command's traces with a receiver made of OTLP's official types.
package tracing

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/agenttest"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// A receiver takes OTLP over HTTP and over gRPC.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	urls map[string]string // by protocol

	mu    sync.Mutex
	spans []span
}

type span struct {
	*tracepb.Span
	service string
}

func startReceiver(t *testing.T) *receiver {
	r := &receiver{}
	overHTTP := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var export collector.ExportTraceServiceRequest
		body, _ := io.ReadAll(req.Body)
		if err := proto.Unmarshal(body, &export); err != nil || req.URL.Path != "/v1/traces" {
			t.Errorf("%s: %v", req.URL.Path, err)
		}
		_, _ = r.Export(req.Context(), &export)
		w.Header().Set("Content-Type", "application/x-protobuf")
	}))
	t.Cleanup(overHTTP.Close)
	listener, overGRPC := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t), grpc.NewServer()
	collector.RegisterTraceServiceServer(overGRPC, r)
	go overGRPC.Serve(listener) //nolint:errcheck // it ends at Stop
	t.Cleanup(overGRPC.Stop)
	r.urls = map[string]string{"http/protobuf": overHTTP.URL, "grpc": "http://" + listener.Addr().String()}
	return r
}

func (r *receiver) Export(_ context.Context, export *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, from := range export.ResourceSpans {
		service := ""
		for _, a := range from.Resource.Attributes {
			if a.Key == "service.name" {
				service = a.Value.GetStringValue()
			}
		}
		for _, scope := range from.ScopeSpans {
			for _, s := range scope.Spans {
				r.spans = append(r.spans, span{s, service})
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

// traces returns each trace as an indented tree, and the number of spans that it has received.
func (r *receiver) traces() (string, int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var tree strings.Builder
	var write func(parent *tracepb.Span, indent string)
	write = func(parent *tracepb.Span, indent string) {
		for _, s := range r.spans {
			if string(s.ParentSpanId) == string(parent.GetSpanId()) && (parent == nil || string(s.TraceId) == string(parent.TraceId)) {
				fmt.Fprintf(&tree, "%s%s: %s %s\n", indent, s.service, strings.TrimPrefix(s.Kind.String(), "SPAN_KIND_"), s.Name)
				write(s.Span, indent+"  ")
			}
		}
	}
	write(nil, "")
	return tree.String(), len(r.spans)
}

// tracer returns that of another service, which sends each span to r as it ends.
func (r *receiver) tracer(t *testing.T, service string) trace.Tracer {
	exporter := check.Must(otlptracehttp.New(t.Context(), otlptracehttp.WithEndpointURL(r.urls["http/protobuf"]+"/v1/traces")))(t)
	return sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter), sdktrace.WithResource(resource.NewSchemaless(attribute.String("service.name", service)))).Tracer("test")
}

// callThrough makes one traced call through a gateway with that environment, to a traced
// upstream, and stops the gateway.
func (r *receiver) callThrough(t *testing.T, env ...string) {
	server, tracer := mcp.NewServer(&mcp.Implementation{Name: "weather"}, nil), r.tracer(t, "upstream")
	mcp.AddTool(server, &mcp.Tool{Name: "forecast"}, func(ctx context.Context, req *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		ctx = propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier{"traceparent": fmt.Sprint(req.Params.Meta["traceparent"])})
		_, span := tracer.Start(ctx, "tools/call forecast", trace.WithSpanKind(trace.SpanKindServer))
		span.End()
		return &mcp.CallToolResult{}, nil, nil
	})
	upstream := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(upstream.Close)
	config, addr := support.Config(t, map[string]any{"mcpServers": map[string]any{"weather": map[string]any{"url": upstream.URL}}}), support.FreeAddr(t)
	gateway := exec.Command(support.Command(t), "serve", "--config", config, "--addr", addr)
	gateway.Env = append(env, "HOME="+t.TempDir())
	url := support.StartAt(t, gateway, addr)

	session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: url + "/mcp"}, nil))(t)
	check.Eventually(t, func() bool { return len(check.Must(session.ListTools(t.Context(), nil))(t).Tools) == 1 })
	ctx, span := r.tracer(t, "client").Start(t.Context(), "tools/call weather_forecast", trace.WithSpanKind(trace.SpanKindClient))
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	result := check.Must(session.CallTool(ctx, &mcp.CallToolParams{Name: "weather_forecast", Meta: mcp.Meta{"traceparent": carrier["traceparent"]}}))(t)
	check.Equal(t, result.IsError, false)
	span.End()
	session.Close()
	check.Must(0, gateway.Process.Signal(syscall.SIGTERM))(t)
	check.Eventually(t, func() bool { return gateway.Process.Signal(syscall.Signal(0)) != nil })
}

func TestOneTraceFromTheClientToTheUpstream(t *testing.T) {
	for _, protocol := range []string{"http/protobuf", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			r := startReceiver(t)
			r.callThrough(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+r.urls[protocol], "OTEL_EXPORTER_OTLP_PROTOCOL="+protocol, "OTEL_SERVICE_NAME=gateway")
			tree, spans := r.traces()
			check.Equal(t, fmt.Sprint(tree, spans), `client: CLIENT tools/call weather_forecast
  gateway: SERVER tools/call weather_forecast
    gateway: CLIENT tools/call forecast
      upstream: SERVER tools/call forecast
4`)
		})
	}
}

func TestWithTracingOffTheContextPassesThrough(t *testing.T) {
	for _, setting := range []string{"OTEL_SDK_DISABLED=TRUE", "OTEL_TRACES_EXPORTER=none", "OTEL_TRACES_EXPORTER=zipkin", "OTEL_EXPORTER_OTLP_ENDPOINT="} {
		t.Run(setting, func(t *testing.T) {
			r := startReceiver(t)
			r.callThrough(t, "OTEL_EXPORTER_OTLP_ENDPOINT="+r.urls["http/protobuf"], setting)
			tree, spans := r.traces()
			check.Equal(t, fmt.Sprint(tree, spans), "client: CLIENT tools/call weather_forecast\n  upstream: SERVER tools/call forecast\n2")
		})
	}
}

func TestACollectorThatHangsHoldsUpNoCallAndNoStop(t *testing.T) {
	silent := check.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	defer silent.Close()
	startReceiver(t).callThrough(t, "OTEL_EXPORTER_OTLP_ENDPOINT=http://"+silent.Addr().String(), "OTEL_BSP_SCHEDULE_DELAY=1")
}

func TestTheRunCommandIsTraced(t *testing.T) {
	r := startReceiver(t)
	config, _ := agenttest.Config(t)
	run := exec.Command(support.Command(t), "run", "--config", support.Config(t, config), `echo {"text":"hi"}`)
	run.Env = append(os.Environ(), "OTEL_EXPORTER_OTLP_ENDPOINT="+r.urls["http/protobuf"])
	if out, err := run.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	tree, _ := r.traces()
	check.Equal(t, tree, `toolmux: INTERNAL invoke_agent
  toolmux: CLIENT chat scripted
  toolmux: INTERNAL execute_tool echo
    toolmux: CLIENT tools/call echo
  toolmux: CLIENT chat scripted
`)
}
