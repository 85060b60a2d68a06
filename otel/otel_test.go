package otel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/otel"
)

const (
	traceID     = "4bf92f3577b34da6a3ce929d0e0e4736"
	clientSpan  = "00f067aa0ba902b7"
	traceparent = "00-" + traceID + "-" + clientSpan + "-01"
)

type recorder struct{ *tracetest.SpanRecorder }

func instrument(opts *toolmux.Options, content bool) recorder {
	r := recorder{tracetest.NewSpanRecorder()}
	otel.Instrument(opts, otel.Options{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r)), Content: content})
	return r
}

// tree returns the spans under a parent in the order of their start: each with its kind,
// any type of error, and its children in brackets.
func (r recorder) tree(parent string) string {
	var children []string
	for _, span := range r.Started() {
		if span.Parent().SpanID().String() != parent {
			continue
		}
		line := span.SpanKind().String() + " " + span.Name()
		if span.Status().Code == codes.Error {
			line += " !" + value(span, "error.type")
		}
		if below := r.tree(span.SpanContext().SpanID().String()); below != "" {
			line += " [" + below + "]"
		}
		children = append(children, line)
	}
	return strings.Join(children, ", ")
}

const noParent = "0000000000000000"

func (r recorder) named(t *testing.T, name string) sdktrace.ReadOnlySpan {
	t.Helper()
	i := slices.IndexFunc(r.Started(), func(s sdktrace.ReadWriteSpan) bool { return s.Name() == name })
	if i < 0 {
		t.Fatalf("no span is named %q", name)
	}
	return r.Started()[i]
}

func value(span sdktrace.ReadOnlySpan, keys ...attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	var values []string
	for _, key := range keys {
		v, _ := set.Value(key)
		values = append(values, fmt.Sprint(v.AsInterface()))
	}
	return strings.Join(values, " ")
}

func parentOf(span sdktrace.ReadOnlySpan) string {
	return fmt.Sprintf("00-%s-%s-01", span.SpanContext().TraceID(), span.SpanContext().SpanID())
}

// upstream serves the tool "show", whose result is the trace context that it was sent, a prompt and a resource.
func upstream(t testing.TB) *toolmux.Config {
	server := mcp.NewServer(&mcp.Implementation{Name: "up"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "show"}, func(_ context.Context, req *mcp.CallToolRequest, _ any) (*mcp.CallToolResult, any, error) {
		meta := req.Params.Meta
		text := fmt.Sprint(meta["traceparent"], " ", req.Extra.Header.Get("Traceparent"), " ", meta["baggage"], " ", meta["other"])
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	})
	server.AddPrompt(&mcp.Prompt{Name: "plan"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return &mcp.GetPromptResult{}, nil
	})
	host := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil))
	t.Cleanup(host.Close)
	return &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"up": {URL: host.URL}}}
}

// withHeader is a transport that adds a traceparent header to calls.
type withHeader string

func (h withHeader) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Traceparent", string(h))
	return http.DefaultTransport.RoundTrip(req)
}

func connect(t *testing.T, opts toolmux.Options, era, header string) *mcp.ClientSession {
	server := check.Must(kittest.Open(t, opts).Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}))(t)
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept"}, nil
		},
	})
	transport := &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp", HTTPClient: &http.Client{Transport: withHeader(header)}}
	session := check.Must(client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t)
	t.Cleanup(func() { session.Close() })
	return session
}

func TestATraceCrossesTheGateway(t *testing.T) {
	const otherParent = "00-11111111111111111111111111111111-2222222222222222-01"
	for _, era := range []string{mcptest.Old, mcptest.New} {
		for _, c := range []struct {
			meta         mcp.Meta
			header, rest string
			links        int
		}{
			{mcp.Meta{"traceparent": traceparent, "baggage": "user=ann", "other": 1}, "", "user=ann 1", 0},
			{mcp.Meta{"traceparent": traceparent}, otherParent, "<nil> <nil>", 1},
			{nil, traceparent, "<nil> <nil>", 0},
			{mcp.Meta{"traceparent": 7}, traceparent, "<nil> <nil>", 0},
		} {
			opts := toolmux.Options{Config: upstream(t)}
			spans := instrument(&opts, false)
			result := check.Must(connect(t, opts, era, c.header).CallTool(t.Context(), &mcp.CallToolParams{Name: "up_show", Meta: c.meta}))(t)
			check.Equal(t, spans.tree(clientSpan), "server tools/call up_show [client tools/call show]")
			served, sent := spans.named(t, "tools/call up_show"), spans.named(t, "tools/call show")
			check.Equal(t, result.Content[0].(*mcp.TextContent).Text, parentOf(sent)+" "+parentOf(sent)+" "+c.rest)
			check.Equal(t, value(served, "mcp.method.name", "gen_ai.tool.name", "mcp.protocol.version"), "tools/call up_show "+era)
			check.Equal(t, value(sent, "toolmux.server", "server.address"), "up 127.0.0.1")
			check.Equal(t, len(served.Links()), c.links)
		}
	}
}

func TestNestedCallsQuestionsAndRefusals(t *testing.T) {
	var tk *toolmux.Toolkit
	opts := toolmux.Options{Config: upstream(t), Tools: []toolmux.Tool{
		toolmux.NativeTool("outer", "", func(ctx context.Context, _ struct{}) (string, error) {
			if _, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Sure?"}); err != nil {
				return "", err
			}
			return toolmux.CallAs[string](ctx, tk, "up_show", struct{}{})
		}),
	}}
	spans := instrument(&opts, false)
	tk = kittest.Open(t, opts)
	session, ctx := connect(t, opts, mcptest.New, traceparent), t.Context()
	check.Must(session.CallTool(ctx, &mcp.CallToolParams{Name: "outer", Meta: mcp.Meta{"traceparent": traceparent}}))(t)
	check.Must(session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "up_plan"}))(t)
	_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "absent"})
	check.Holds(t, err, "absent")
	check.Equal(t, spans.tree(clientSpan), "server tools/call outer, "+
		"server tools/call outer [internal execute_tool up_show [client tools/call show]], server prompts/get up_plan, server tools/call !denied")
	check.Equal(t, value(spans.named(t, "tools/call outer"), "toolmux.pending"), "true")
}

func TestACallThatARuleDeniesMakesNoRequest(t *testing.T) {
	opts := toolmux.Options{Config: upstream(t)}
	opts.Config.Rules = []toolmux.Rule{{Tools: []string{"*"}, Action: "deny"}}
	spans := instrument(&opts, false)
	kittest.Call(t.Context(), kittest.Open(t, opts), "up_show", `{}`)
	check.Equal(t, spans.tree(noParent), "internal execute_tool up_show !denied")
}

func TestContentIsOptIn(t *testing.T) {
	for _, content := range []bool{false, true} {
		opts := toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("check", "", func(_ context.Context, in a2atest.Text) (string, error) {
			if in.Text == "hunter2" {
				return "", fmt.Errorf("%s is wrong \xff", in.Text)
			}
			return in.Text, nil
		})}}
		spans := instrument(&opts, content)
		tk := kittest.Open(t, opts)
		kittest.Call(t.Context(), tk, "check", `{"text":"hunter2"}`)
		kittest.Call(t.Context(), tk, "check", `{"text":"hunter2`+strings.Repeat("é", 1<<20)+`"}`)
		check.Equal(t, spans.tree(noParent), "internal execute_tool check !tool_error, internal execute_tool check")
		failed, large := spans.Ended()[0], spans.Ended()[1]
		all := fmt.Sprint(failed.Status(), value(failed, "gen_ai.tool.call.arguments"), value(large, "gen_ai.tool.call.arguments", "gen_ai.tool.call.result"))
		if got := strings.Count(all, "hunter2"); got != map[bool]int{true: 4}[content] || len(all) > 33<<10 || strings.ToValidUTF8(all, "") != all {
			t.Errorf("with Content %v, the spans have %d bytes, and the text %d times", content, len(all), got)
		}
	}
}

// One agent hands a task to another, whose model calls an HTTP endpoint.
func TestATraceCrossesAgents(t *testing.T) {
	endpoint := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, r.Header.Get("Traceparent"), http.StatusTeapot)
	}))
	defer endpoint.Close()
	config := check.Must(toolmux.ParseConfig(fmt.Appendf(nil, `{"http": {"brew": {"url": %q, "description": "Brews.",
		"inputSchema": {"type": "object", "properties": {"text": {"type": "string"}}}}}}`, endpoint.URL+"/?key=hunter2")))(t)
	opts := toolmux.Options{Config: config}
	spans := instrument(&opts, false)
	agent := a2atest.Serve(t, toolmux.A2AConfig{}, opts)
	const task = "internal invoke_agent [client chat, internal execute_tool brew !tool_error [client GET !418], client chat]"
	ctx := a2aclient.AttachServiceParams(t.Context(), a2aclient.ServiceParams{"Traceparent": {traceparent}})
	answer := a2atest.Show(agent.Send(ctx, a2atest.Say("brew tea"), "completed"))
	check.Equal(t, spans.tree(clientSpan), task)
	check.Holds(t, answer, parentOf(spans.named(t, "GET")))
	if attributes := fmt.Sprint(spans.named(t, "GET").Attributes()); strings.Contains(attributes, "hunter2") {
		t.Errorf("the span has the URL's key: %s", attributes)
	}

	opts.Config = &toolmux.Config{Agents: map[string]toolmux.AgentConfig{"barista": {Card: agent.Server.URL()}}}
	kittest.Call(t.Context(), kittest.Open(t, opts), "barista_ask", `{"task":"brew tea"}`)
	check.Equal(t, spans.tree(noParent), "internal execute_tool barista_ask [client POST ["+task+"]]")
}

func TestModelTurns(t *testing.T) {
	provider := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "refuse") {
			http.Error(w, `{"error":{"message":"no"}}`, http.StatusForbidden)
			return
		}
		fmt.Fprint(w, `{"choices":[{"message":{"role":"assistant","content":"Hi"},"finish_reason":"stop"}],
			"usage":{"prompt_tokens":12,"completion_tokens":3,"prompt_tokens_details":{"cached_tokens":8}}}`)
	}))
	defer provider.Close()
	opts := toolmux.Options{Config: &toolmux.Config{LLM: &toolmux.LLMConfig{BaseURL: provider.URL, Model: "qwen3"}}}
	spans := instrument(&opts, false)
	client := &toolmux.Client{Toolkit: kittest.Open(t, opts)}
	check.Must(client.Run(t.Context(), toolmux.Input{Prompt: "Hello"}))(t)
	_, err := client.Run(t.Context(), toolmux.Input{Prompt: "refuse"})
	check.Holds(t, err, "403")
	check.Equal(t, spans.tree(noParent), "internal invoke_agent [client chat qwen3], internal invoke_agent !403 [client chat qwen3 !403]")
	check.Equal(t, value(spans.named(t, "chat qwen3"), "gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.finish_reasons",
		"gen_ai.usage.input_tokens", "gen_ai.usage.output_tokens", "gen_ai.usage.cache_read.input_tokens"), "chat openai qwen3 [stop] 12 3 8")
}

func ExampleInstrument() {
	ctx := context.Background()
	exporter := tracetest.NewInMemoryExporter() // a real program uses otlptracehttp, with sdktrace.WithBatcher
	provider := sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))

	opts := toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("greet", "Says hello.", func(context.Context, struct{}) (string, error) { return "Hello!", nil }),
	}}
	otel.Instrument(&opts, otel.Options{TracerProvider: provider})
	tk, _ := toolmux.New(ctx, opts)
	defer tk.Close()

	_, _ = tk.Execute(ctx, "greet", json.RawMessage(`{}`))
	fmt.Println(exporter.GetSpans()[0].Name)
	// Output: execute_tool greet
}

// BenchmarkSmallCall times a call over HTTP, with its client and the export of its span in the same
// process. The span goes by OTLP to a server that discards it. Run it with -cpu 1 to compare CPU time.
func BenchmarkSmallCall(b *testing.B) {
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }))
	defer collector.Close()
	for _, tracing := range []string{"off", "on"} {
		b.Run(tracing, func(b *testing.B) {
			opts := toolmux.Options{Tools: (&a2atest.Agent{}).Tools()}
			if tracing == "on" {
				exporter := check.Must(otlptracehttp.New(b.Context(), otlptracehttp.WithEndpointURL(collector.URL)))(b)
				provider := sdktrace.NewTracerProvider(sdktrace.WithBatcher(exporter, sdktrace.WithBlocking()))
				defer provider.Shutdown(b.Context()) //nolint:errcheck // the spans are discarded anyway
				otel.Instrument(&opts, otel.Options{TracerProvider: provider})
			}
			url := check.Must(kittest.Open(b, opts).Serve(b.Context(), "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}))(b).URL()
			const body = `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"echo","arguments":{"text":"hi"},"_meta":{"traceparent":"` + traceparent +
				`","io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}`
			header := http.Header{
				"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"},
				"Mcp-Protocol-Version": {"2026-07-28"}, "Mcp-Method": {"tools/call"}, "Mcp-Name": {"echo"},
			}
			b.ReportAllocs()
			for b.Loop() {
				req, _ := http.NewRequest(http.MethodPost, url+"/mcp", strings.NewReader(body))
				req.Header = header
				resp, err := http.DefaultClient.Do(req)
				if err != nil {
					b.Fatal(err)
				}
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
				check.Equal(b, resp.StatusCode, http.StatusOK)
			}
		})
	}
}
