package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/damage"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// A tap keeps the body of the latest response to a POST.
type tap struct{ last atomic.Pointer[[]byte] }

func (tap *tap) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err != nil || r.Method != http.MethodPost {
		return response, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	tap.last.Store(&body)
	copied := *response
	copied.Body = io.NopCloser(bytes.NewReader(body))
	return &copied, err
}

func (tap *tap) text() string { return string(*tap.last.Load()) }

func gatewayTo(t *testing.T, servers kittest.Servers, log *slog.Logger) (url string) {
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}, Logger: log})
	return check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t).URL() + "/mcp"
}

func tappedClient(t *testing.T, url, revision string, opts *mcp.ClientOptions) (*mcp.ClientSession, *tap) {
	wire := &tap{}
	transport := &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: wire}, DisableStandaloneSSE: true}
	client := mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1"}, opts)
	session := check.Must(client.Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: revision}))(t)
	t.Cleanup(func() { session.Close() })
	return session, wire
}

func TestOneServersDamageHarmsNoOther(t *testing.T) {
	t.Parallel()
	const count = 300
	sound := damage.Sound("sound", 2)
	url := gatewayTo(t, kittest.Servers{"odd": {URL: damage.Damaged(1, count).Serve(t)}, "sound": {URL: sound.Serve(t), Prefix: new("")}}, slog.New(slog.DiscardHandler))
	for _, era := range []string{mcptest.Old, mcptest.New} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		session, wire := tappedClient(t, url, era, nil)
		checkList := func(listed int, unchanged []json.RawMessage) {
			t.Helper()
			if listed < count*3/4 || !utf8.ValidString(wire.text()) {
				t.Errorf("%s: %d entries are listed; is it UTF-8: %v", era, listed, utf8.ValidString(wire.text()))
			}
			for _, entry := range unchanged {
				if !strings.Contains(wire.text(), string(entry)) {
					t.Errorf("%s: the list lacks %s", era, entry)
				}
			}
		}
		checkList(len(check.Must(session.ListTools(ctx, nil))(t).Tools), sound.Tools)
		checkList(len(check.Must(session.ListPrompts(ctx, nil))(t).Prompts), sound.Prompts)
		checkList(len(check.Must(session.ListResources(ctx, nil))(t).Resources), sound.Resources)
		checkList(len(check.Must(session.ListResourceTemplates(ctx, nil))(t).ResourceTemplates), sound.Templates)
		for n := range count {
			// The call may fail, as it would directly. It must end, and leave the session whole.
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "odd_result", Arguments: map[string]int{"n": n}})
			if ctx.Err() != nil || errors.Is(err, mcp.ErrConnectionClosed) || !utf8.ValidString(wire.text()) {
				t.Fatalf("%s: result %d: %v, from %.300q", era, n, err, wire.text())
			}
		}
		check.Must(session.CallTool(ctx, &mcp.CallToolParams{Name: "result"}))(t)
	}
}

func TestAnEntryThatIsLeftOutIsLogged(t *testing.T) {
	t.Parallel()
	deep := fmt.Appendf(nil, `{"name":"deep","inputSchema":{"default":%s%s}}`, strings.Repeat("[", 999), strings.Repeat("]", 999))
	lines, log := io.Pipe()
	logged := make(chan []byte)
	go func() { text, _ := io.ReadAll(lines); logged <- text }()
	url := gatewayTo(t, kittest.Servers{"odd": {URL: (&damage.Server{Tools: []json.RawMessage{deep}}).Serve(t)}}, slog.New(slog.NewTextHandler(log, nil)))
	session, _ := tappedClient(t, url, mcptest.Old, nil)
	check.Equal(t, len(check.Must(session.ListTools(t.Context(), nil))(t).Tools), 1)
	log.Close()
	check.Holds(t, string(<-logged), "leaving out a tool", "name=odd_deep", "nested more deeply")
}

func TestEachRevisionGetsContentThatItKnows(t *testing.T) {
	t.Parallel()
	server := &damage.Server{Results: []json.RawMessage{
		json.RawMessage(`{"content":[{"type":"audio","data":"AAAA","mimeType":"audio/wav"},{"type":"resource_link","uri":"a:b","name":"notes"}]}`),
	}}
	url := gatewayTo(t, kittest.Servers{"s": {URL: server.Serve(t)}}, nil)
	for revision, want := range map[string]string{
		"2024-11-05": "*mcp.EmbeddedResource *mcp.TextContent",
		"2025-03-26": "*mcp.AudioContent *mcp.TextContent",
		"2025-06-18": "*mcp.AudioContent *mcp.ResourceLink",
		mcptest.New:  "*mcp.AudioContent *mcp.ResourceLink",
	} {
		session, wire := tappedClient(t, url, revision, nil)
		content := check.Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "s_result"}))(t).Content
		check.Equal(t, fmt.Sprintf("%T %T", content[0], content[1]), want)
		check.Holds(t, wire.text(), "AAAA", "a:b")
	}
}

func TestAMissingResourceHasTheCodeOfTheClientsEra(t *testing.T) {
	t.Parallel()
	for _, server := range []string{(&damage.Server{}).Serve(t), mcptest.Options{Era: mcptest.New}.Serve(t)} {
		url := gatewayTo(t, kittest.Servers{"s": {URL: server}}, nil)
		for era, code := range map[string]string{mcptest.Old: "-32002", mcptest.New: "-32602"} {
			session, wire := tappedClient(t, url, era, nil)
			_, _ = session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "no:such"})
			check.Holds(t, wire.text(), `"code":`+code)
		}
	}
}

func TestARequiredVisitReachesEveryClient(t *testing.T) {
	t.Parallel()
	const link = "https://example.com/consent"
	var visited atomic.Bool
	old := mcp.NewServer(&mcp.Implementation{Name: "old"}, nil)
	old.AddTool(&mcp.Tool{Name: "pay", InputSchema: json.RawMessage(`{"type":"object"}`)}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if visited.Swap(false) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "paid"}}}, nil
		}
		data := `{"elicitations":[{"mode":"url","elicitationId":"e1","message":"Agree first","url":"` + link + `"}]}`
		return nil, &jsonrpc.Error{Code: mcp.CodeURLElicitationRequired, Message: "consent is needed", Data: json.RawMessage(data)}
	})
	servers := kittest.Servers{"s": {Server: old}}
	url := gatewayTo(t, servers, nil)
	pay := func(revision, action string) string {
		opts := &mcp.ClientOptions{
			Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{URL: &mcp.URLElicitationCapabilities{}}},
			ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				visited.Store(action == "accept" && req.Params.URL == link && req.Params.ElicitationID == "")
				return &mcp.ElicitResult{Action: action}, nil
			},
		}
		if action == "" {
			opts = nil
		}
		session, wire := tappedClient(t, url, revision, opts)
		_, _ = session.CallTool(t.Context(), &mcp.CallToolParams{Name: "s_pay"})
		return wire.text()
	}
	check.Holds(t, pay(mcptest.New, "accept"), `"text":"paid"`)
	check.Holds(t, pay(mcptest.New, "decline"), `"error"`, "declined")
	check.Holds(t, pay(mcptest.New, ""), `"code":-32021`, link)
	check.Holds(t, pay(mcptest.Old, ""), `"code":-32042,"message":"consent is needed"`, `"elicitationId":"e1"`)
	check.Holds(t, pay("2025-06-18", ""), `consent is needed\nAgree first `+link)
	check.Holds(t, kittest.Call(t.Context(), kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}}), "s_pay", "{}"), "error: ", link)
}
