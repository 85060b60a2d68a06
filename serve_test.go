package toolmux_test

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

var bothEras = []string{mcptest.Old, mcptest.New}

// serveToolkit serves MCP on loopback until the toolkit is closed.
func serveToolkit(t testing.TB, tk *toolmux.Toolkit, opts toolmux.ServeOptions) *toolmux.Server {
	t.Helper()
	if opts.MCP == nil {
		opts.MCP = &toolmux.MCPServeConfig{}
	}
	server, err := tk.Serve(context.Background(), "127.0.0.1:0", opts)
	if err != nil {
		t.Fatal(err)
	}
	return server
}

// userIs is an Auth that believes a header: the name, then any patterns.
func userIs(r *http.Request) (toolmux.Caller, error) {
	fields := strings.Fields(r.Header.Get("User"))
	switch len(fields) {
	case 0:
		return toolmux.Caller{}, errors.New("nobody")
	case 1:
		return toolmux.Caller{Name: fields[0], Tools: []string{"*"}}, nil
	}
	return toolmux.Caller{Name: fields[0], Tools: fields[1:]}, nil
}

type asUser struct {
	user string
	http.Transport
}

func (u *asUser) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("User", u.user)
	return u.Transport.RoundTrip(r)
}

// dialMCP connects the SDK's client to a base URL.
func dialMCP(t testing.TB, url, era, user string, opts *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	transport := &asUser{user: user}
	t.Cleanup(transport.CloseIdleConnections)
	return connectMCP(t, &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: &http.Client{Transport: transport}, MaxRetries: -1}, era, opts)
}

func connectMCP(t testing.TB, transport mcp.Transport, era string, opts *mcp.ClientOptions) *mcp.ClientSession {
	t.Helper()
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, opts).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: era})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { session.Close() })
	check.Same(t, session.InitializeResult().ProtocolVersion, era)
	return session
}

// callMCP is kittest.Outcome for a client.
func callMCP(ctx context.Context, session *mcp.ClientSession, name string, args any) string {
	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: args})
	if err != nil {
		return "protocol error: " + err.Error()
	}
	text := ""
	if result.IsError {
		text = "error: "
	}
	for _, block := range result.Content {
		switch block := block.(type) {
		case *mcp.TextContent:
			text += block.Text
		case *mcp.ResourceLink:
			text += block.URI
		}
	}
	return text
}

func listMCP(t testing.TB, session *mcp.ClientSession) (names []string) {
	t.Helper()
	for tool, err := range session.Tools(t.Context(), nil) {
		if err != nil {
			t.Fatal(err)
		}
		names = append(names, tool.Name)
	}
	return names
}

// sendHTTP returns the status and body of a request. Headers are "Name: value".
func sendHTTP(t testing.TB, method, url string, body io.Reader, headers ...string) (string, http.Header) {
	t.Helper()
	r, _ := http.NewRequestWithContext(t.Context(), method, url, body)
	r.Close = true
	r.Header.Set("Content-Type", "application/json")
	r.Header.Set("Accept", "application/json, text/event-stream")
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Set(name, value)
		if name == "Host" {
			r.Host = value
		}
	}
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	text, _ := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(text)), resp.Header
}

const initializeRequest = `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"raw","version":"1"}}}`

// postMCP sends one request as a client of that era would, and returns the status
// and body. Params are the members of the params; any _meta goes in meta.
func postMCP(t testing.TB, url, era, method, name, params, meta string, headers ...string) string {
	t.Helper()
	var members []string
	if name != "" {
		members = append(members, fmt.Sprintf(`"name":%q`, name))
	}
	if params != "" {
		members = append(members, params)
	}
	if era == mcptest.New {
		meta = strings.TrimSuffix(`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{}},`+meta, ",")
		headers = append(headers, "Mcp-Method: "+method, "Mcp-Name: "+name)
	} else {
		_, h := sendHTTP(t, "POST", url+"/mcp", strings.NewReader(initializeRequest), headers...)
		headers = append(headers, "Mcp-Session-Id: "+h.Get("Mcp-Session-Id"))
	}
	body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s}}`, method, strings.Join(append(members, `"_meta":{`+meta+`}`), ","))
	got, _ := sendHTTP(t, "POST", url+"/mcp", strings.NewReader(body), append(headers, "Mcp-Protocol-Version: "+era)...)
	return got
}

func TestServeWithAFilter(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool, boomTool, toolSaying("secret", "")}})
	server := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Name: "mine", Tools: []string{"echo", "boom", "unknown"}}})
	for _, era := range bothEras {
		session := dialMCP(t, server.URL(), era, "", nil)
		check.Same(t, session.InitializeResult().ServerInfo.Name, "mine")
		check.Same(t, listMCP(t, session), "[echo boom]")
		check.Same(t, callMCP(t.Context(), session, "echo", textArgs{"hi"}), "hi")
		check.Holds(t, callMCP(t.Context(), session, "boom", nil), "error: ", "it broke")
		check.Holds(t, callMCP(t.Context(), session, "echo", []int{1}), "error: invalid arguments")
		check.Holds(t, postMCP(t, server.URL(), era, "tools/call", "secret", "", ""), `"code":-32602`, `unknown tool \"secret\"`)
		check.Holds(t, postMCP(t, server.URL(), era, "tools/list", "", `"cursor":"x"`, ""), `"code":-32602`)
	}
	check.Holds(t, postMCP(t, server.URL(), mcptest.New, "tools/list", "", "", ""), `"cacheScope":"private"`, `"resultType":"complete"`)
	for _, path := range []string{"/", "/.well-known/agent-card.json", "/mcp/x"} {
		got, _ := sendHTTP(t, "POST", server.URL()+path, strings.NewReader(initializeRequest))
		check.Holds(t, got, "404 ")
	}
}

func TestZeroServeOptionsServeMCP(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}})
	server := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{}))(t)
	check.Same(t, listMCP(t, dialMCP(t, server.URL(), mcptest.New, "", nil)), "[echo]")

	tk = kittest.Open(t, toolmux.Options{Config: &toolmux.Config{NoMCPServer: true}})
	_, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{})
	check.Holds(t, err, "nothing to serve")
}

func TestServeRefusesWhatIsUnsafeOrEmpty(t *testing.T) {
	tk, defaults := kittest.Open(t, toolmux.Options{}), &toolmux.MCPServeConfig{}
	for want, c := range map[string]struct {
		addr string
		opts toolmux.ServeOptions
	}{
		`anyone who can reach ":0"`:    {":0", toolmux.ServeOptions{MCP: defaults}},
		`reach "0.0.0.0:0" could call`: {"0.0.0.0:0", toolmux.ServeOptions{MCP: defaults}},
		"want an address such as":      {"8080", toolmux.ServeOptions{MCP: defaults}},
		"want a scheme and a host":     {"127.0.0.1:0", toolmux.ServeOptions{MCP: defaults, AllowedOrigins: []string{"example.com"}}},
		"want a name such as":          {"127.0.0.1:0", toolmux.ServeOptions{MCP: defaults, AllowedHosts: []string{"https://example.com"}}},
		"is negative":                  {"127.0.0.1:0", toolmux.ServeOptions{MCP: defaults, MaxRequestBytes: -1}},
		"shorter than 16":              {"127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{StateKey: "short"}}},
		"needs a ledger":               {"127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{StateKey: "0123456789abcdef"}}},
		"must be a postgres":           {"127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{LedgerURL: "memory"}}},
		"has no certificate":           {"127.0.0.1:0", toolmux.ServeOptions{MCP: defaults, TLS: &tls.Config{}}},
	} {
		_, err := tk.Serve(t.Context(), c.addr, c.opts)
		check.Holds(t, err, want)
	}
	_, err := tk.Handler(toolmux.ServeOptions{MCP: defaults})
	check.Holds(t, err, "NoAuth")
}

func TestServeGuards(t *testing.T) {
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{}), toolmux.ServeOptions{
		AllowedHosts: []string{"mcp.example.com"}, AllowedOrigins: []string{"https://app.example.com"}, MaxRequestBytes: 1000,
	}).URL()
	for header, want := range map[string]string{
		"Host: rebound.example.com": "403", "Host: localhost.example.com": "403", "Host: 192.0.2.1": "403", "Host: MCP.example.com:8443": "200", "Host: localhost:1": "200", "Host: [::1]:1": "200",
		"Origin: https://evil.example.com": "403", "Origin: null": "403", "Origin: http://127.0.0.1:1": "403", "Origin: " + url: "200", "Origin: https://app.example.com": "200",
	} {
		if got, _ := sendHTTP(t, "POST", url+"/mcp", strings.NewReader(initializeRequest), header); got[:3] != want {
			t.Errorf("%s: got %s, want %s", header, got, want)
		}
	}
	got, _ := sendHTTP(t, "GET", url+"/elsewhere", nil, "Origin: https://evil.example.com")
	check.Holds(t, got, "403 ")
	got, h := sendHTTP(t, "OPTIONS", url+"/mcp", nil, "Origin: https://app.example.com", "Access-Control-Request-Headers: mcp-name")
	check.Same(t, got+h.Get("Access-Control-Allow-Origin")+" "+h.Get("Access-Control-Allow-Headers"), "204 https://app.example.com mcp-name")

	for size, want := range map[int]string{1000: "200 ", 1001: "413 the request is larger than the limit of 1000 bytes"} {
		body := fmt.Sprintf("%*s", size, initializeRequest)
		for _, r := range []io.Reader{strings.NewReader(body), io.MultiReader(strings.NewReader(body))} { // with a length, and chunked
			got, _ := sendHTTP(t, "POST", url+"/mcp", r)
			check.Holds(t, got, want)
		}
	}
}

func TestHandlerInAHostsOwnServer(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("whoami", func(ctx context.Context) (string, error) {
		return toolmux.CallFrom(ctx).Caller.Name, nil
	})}})
	handler, err := tk.Handler(toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}, Auth: toolmux.NoAuth})
	if err != nil {
		t.Fatal(err)
	}
	host := httptest.NewServer(http.StripPrefix("/api", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller, _ := userIs(r)
		handler.ServeHTTP(w, r.WithContext(toolmux.WithCaller(r.Context(), caller)))
	})))
	defer host.Close()
	session := dialMCP(t, host.URL+"/api", mcptest.Old, "ann", nil)
	check.Same(t, callMCP(t.Context(), session, "whoami", nil), "ann")
	for _, method := range []string{"POST", "GET", "DELETE"} {
		got, _ := sendHTTP(t, method, host.URL+"/api/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`), "User: bob", "Mcp-Session-Id: "+session.ID())
		check.Holds(t, got, "404 ")
	}
	mux := http.NewServeMux()
	mux.Handle("/tools", handler)
	mux.Handle("/deep/", handler)
	for path, want := range map[string]int{"/tools": 200, "/deep/v2/mcp": 200, "/deep/other": 404} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://localhost"+path, strings.NewReader(initializeRequest))
		r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"*/*"}}
		mux.ServeHTTP(w, r)
		if w.Code != want {
			t.Errorf("%s: got %d, want %d", path, w.Code, want)
		}
	}
	tk.Close()
	got, _ := sendHTTP(t, "POST", host.URL+"/api/mcp", strings.NewReader(initializeRequest))
	check.Holds(t, got, "503 ")
}

func TestAuthMayChangeItsRequest(t *testing.T) {
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}}), toolmux.ServeOptions{Auth: func(r *http.Request) (toolmux.Caller, error) {
		defer r.Header.Del("User")
		body, _ := io.ReadAll(r.Body) // as a check of a signature would
		r.Body = io.NopCloser(strings.NewReader(string(body)))
		return userIs(r)
	}}).URL()
	session := dialMCP(t, url, mcptest.New, "ann", nil)
	for range 3 { // on one connection, with one header
		check.Same(t, callMCP(t.Context(), session, "echo", textArgs{"hi"}), "hi")
	}
}

func TestServeOverTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // of a certificate, and of a client that trusts it
	defer lender.Close()
	server := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}}), toolmux.ServeOptions{TLS: &tls.Config{Certificates: lender.TLS.Certificates}})
	check.Holds(t, server.URL(), "https://127.0.0.1:")
	session := connectMCP(t, &mcp.StreamableClientTransport{Endpoint: server.URL() + "/mcp", HTTPClient: lender.Client()}, mcptest.New, nil)
	check.Same(t, callMCP(t.Context(), session, "echo", textArgs{"hi"}), "hi")
}

func TestRegisterReachesClients(t *testing.T) {
	for _, era := range bothEras {
		tk, changed := kittest.Open(t, toolmux.Options{}), make(chan bool, 100)
		session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), era, "", &mcp.ClientOptions{
			ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { changed <- true },
		})
		// The client opens its stream in the background, so it may miss the first changes.
		for i := 0; len(changed) == 0; i++ {
			if err := tk.Register(toolSaying(fmt.Sprint("t", i), "new")); err != nil || i > 400 {
				t.Fatalf("%s: no notification: %v", era, err)
			}
			time.Sleep(50 * time.Millisecond)
		}
		check.Holds(t, listMCP(t, session), "t0")
		check.Same(t, callMCP(t.Context(), session, "t0", nil), "new")
	}
}

func TestShutdownDrainsCalls(t *testing.T) {
	for _, era := range bothEras {
		started, finish, replies := make(chan bool), make(chan bool), make(chan string)
		server := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("slow", func(ctx context.Context) (string, error) {
			started <- true
			<-finish
			return "finished", ctx.Err()
		})}}), toolmux.ServeOptions{})
		// Neither a standing stream nor a connection that was never used may hold it up.
		dialMCP(t, server.URL(), era, "", &mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {}})
		addr := strings.TrimPrefix(server.URL(), "http://")
		unused, _ := net.Dial("tcp", addr)
		defer unused.Close()
		go func() { replies <- postMCP(t, server.URL(), era, "tools/call", "slow", "", "") }()
		<-started
		stopped := make(chan error)
		go func() { stopped <- server.Shutdown(t.Context()) }()
		_, _ = unused.Read(make([]byte, 1)) // it is closed when the shutdown has begun
		close(finish)
		check.Holds(t, check.Receive(t, replies), "200 ", "finished")
		if err := errors.Join(check.Receive(t, stopped), server.Wait()); err != nil {
			t.Error(err)
		}
	}
}

func TestStoppingCancelsCalls(t *testing.T) {
	for _, era := range bothEras {
		for _, how := range []string{"Shutdown", "Close", "Close under Handler"} {
			events := make(chan string, 3)
			tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("stuck", func(ctx context.Context) (string, error) {
				events <- "started"
				<-ctx.Done()
				events <- "cancelled"
				return "", ctx.Err()
			})}})
			server := serveToolkit(t, tk, toolmux.ServeOptions{})
			url := server.URL()
			if how == "Close under Handler" {
				handler, _ := tk.Handler(toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}, Auth: toolmux.NoAuth})
				host := httptest.NewServer(handler)
				t.Cleanup(host.Close)
				url = host.URL
			}
			go callMCP(t.Context(), dialMCP(t, url, era, "", nil), "stuck", nil)
			<-events
			ctx, cancel := context.WithCancel(t.Context())
			cancel()
			if how != "Shutdown" {
				tk.Close()
			} else if !errors.Is(server.Shutdown(ctx), context.Canceled) {
				t.Error("Shutdown did not say that it cut a call short")
			}
			check.Same(t, check.Receive(t, events), "cancelled")
		}
	}
}

func TestServeStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServer: &toolmux.MCPServeConfig{}}})
	server, err := tk.Serve(ctx, "localhost:0", toolmux.ServeOptions{})
	cancel()
	if err != nil || server.Wait() != nil {
		t.Fatal(err)
	}
	l, err := net.Listen("tcp", strings.TrimPrefix(server.URL(), "http://"))
	if err != nil {
		t.Fatalf("the port is still taken: %v", err)
	}
	l.Close()
}

func TestStatelessServesOldClientsWithoutSessions(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}})
	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Stateless: true}}).URL(), mcptest.Old, "", nil)
	check.Same(t, session.ID()+callMCP(t.Context(), session, "echo", textArgs{"hi"}), "hi")
}

func TestTheRequestThatAuthGetsEndsWithItsResponse(t *testing.T) {
	ended := make(chan bool, 1)
	server := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}}), toolmux.ServeOptions{
		Auth: func(r *http.Request) (toolmux.Caller, error) {
			context.AfterFunc(r.Context(), func() { ended <- true })
			return toolmux.Caller{}, nil
		},
	})
	// The connection stays open, so its end can't be what ends the context.
	transport := &http.Transport{}
	defer transport.CloseIdleConnections()
	resp, err := (&http.Client{Transport: transport}).Post(server.URL()+"/mcp", "application/json", strings.NewReader(initializeRequest))
	if err != nil {
		t.Fatal(err)
	}
	_, _ = io.Copy(io.Discard, resp.Body)
	resp.Body.Close()
	check.Receive(t, ended)
}

// BenchmarkServe times requests to /mcp, most at two sizes ten times apart. The
// client allocates next to nothing, so the allocations are the gateway's.
func BenchmarkServe(b *testing.B) {
	many := func(n int) (tools []toolmux.Tool) {
		for i := range n {
			tools = append(tools, bareTool{Name: fmt.Sprint("t", i), Description: strings.Repeat("Does a thing. ", 10)})
		}
		return tools
	}
	call := func(tool, args string) string { return fmt.Sprintf(`"name":%q,"arguments":%s`, tool, args) }
	deep := func(n int) string { return strings.Repeat(`{"a":`, n) + "1" + strings.Repeat("}", n) }
	for _, c := range []struct {
		name, method, params, user string
		tools                      []toolmux.Tool
	}{
		{name: "native", params: call("echo", `{"text":"hello"}`)},
		{name: "proxied", params: call("up_echo", `{"text":"hello"}`)},
		{name: "remote", params: call("far_echo", `{"text":"hello"}`)},
		{name: "progress 10", params: call("up_progress", `{"count":10}`) + `,"_meta":{"progressToken":1}`},
		{name: "progress 100", params: call("up_progress", `{"count":100}`) + `,"_meta":{"progressToken":1}`},
		{name: "depth 90", params: call("up_echo", deep(90))},
		{name: "depth 900", params: call("up_echo", deep(900))},
		{name: "non-ASCII 100 KB", params: call("echo", `{"text":"`+strings.Repeat("日本語é", 9_000)+`"}`)},
		{name: "non-ASCII 1 MB", params: call("echo", `{"text":"`+strings.Repeat("日本語é", 90_000)+`"}`)},
		{name: "read", method: "resources/read", params: `"uri":"test://items/1"`},
		{name: "prompt", method: "prompts/get", params: `"name":"up_greet"`},
		{name: "caller's list 1000", method: "tools/list", user: "ann t*1 t*2", tools: many(1000)},
		{name: "caller's list 10000", method: "tools/list", user: "ann t*1 t*2", tools: many(10_000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			servers := map[string]toolmux.ServerConfig{"up": kittest.Stdio(mcptest.Options{})}
			if c.name == "remote" {
				servers["far"] = toolmux.ServerConfig{URL: mcptest.Options{Era: mcptest.Old, JSON: true}.Serve(b)}
			}
			tk := kittest.Open(b, toolmux.Options{Tools: append(c.tools, echoTool), Config: &toolmux.Config{MCPServers: servers}})
			var opts toolmux.ServeOptions
			if c.user != "" {
				opts.Auth = userIs
			}
			url := serveToolkit(b, tk, opts).URL()
			_, h := sendHTTP(b, "POST", url+"/mcp", strings.NewReader(initializeRequest), "User: "+c.user)
			body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":%q,"params":{%s}}`, cmp.Or(c.method, "tools/call"), c.params)
			request := fmt.Appendf(nil, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\n"+
				"Mcp-Protocol-Version: 2025-11-25\r\nMcp-Session-Id: %s\r\nUser: %s\r\nContent-Length: %d\r\n\r\n%s", h.Get("Mcp-Session-Id"), c.user, len(body), body)
			conn, err := net.Dial("tcp", strings.TrimPrefix(url, "http://"))
			if err != nil {
				b.Fatal(err)
			}
			defer conn.Close()
			b.ReportAllocs()
			for replies := bufio.NewReaderSize(conn, 2<<20); b.Loop(); {
				_, _ = conn.Write(request)
				if reply := nextReply(replies); !bytes.Contains(reply, []byte(`"result"`)) || bytes.Contains(reply, []byte(`"isError"`)) {
					b.Fatalf("%.500s", reply)
				}
			}
		})
	}
}

// nextReply returns the body of a response, or the last event of a stream.
func nextReply(r *bufio.Reader) (reply json.RawMessage) {
	for length := -1; ; {
		line, err := r.ReadSlice('\n')
		if text, ok := bytes.CutPrefix(line, []byte("Content-Length: ")); ok {
			length, _ = strconv.Atoi(string(bytes.TrimSpace(text)))
		}
		switch {
		case err != nil, string(line) == "0\r\n":
			_, _ = r.Discard(2)
			return reply
		case bytes.HasPrefix(line, []byte("data: ")):
			reply = append(reply[:0], line...)
		case len(line) == 2 && length >= 0:
			reply, _ = r.Peek(length)
			_, _ = r.Discard(length)
			return reply
		}
	}
}

func ExampleEndpointConfig() {
	ctx := context.Background()
	nothing := func(context.Context, struct{}) (string, error) { return "", nil }
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("read", "", nothing), toolmux.NativeTool("write", "", nothing)}})
	defer tk.Close()
	server, _ := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{
		Endpoints: map[string]toolmux.EndpointConfig{"safe": {Tools: []string{"read"}}},
	}})

	client, _ := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{"safe": {URL: server.URL() + "/mcp/safe"}}, nil)
	defer client.Close()
	for _, tool := range client.Tools() {
		fmt.Println(tool.Info().OriginalName)
	}
	// Output: read
}

func dialEndpoint(t *testing.T, url, era, user string) *mcp.ClientSession {
	t.Helper()
	transport := &asUser{user: user}
	t.Cleanup(transport.CloseIdleConnections)
	return connectMCP(t, &mcp.StreamableClientTransport{Endpoint: url, HTTPClient: &http.Client{Transport: transport}, MaxRetries: -1}, era, nil)
}

func TestEndpointsOnlyNarrow(t *testing.T) {
	t.Parallel()
	config := authConfig(t, `{"overrides": {"a/pid": {"name": "which"}}, "rules": [{"tools": ["a/echo"], "arguments": {"text": ["bad"]}, "action": "deny"}],
		"mcpServer": {"tools": ["own", "a_echo", "which", "a_get_x", "b_echo", "b_pid"],
			"endpoints": {"dev": {"tools": ["own", "*/echo", "a/env"]}, "find": {"tools": ["b/pid"], "search": true}}}}`)
	config.MCPServers["a"] = toolmux.ServerConfig{URL: mcptest.Options{Name: "a", Only: []string{"echo", "env", "pid"}, Extra: []string{"get.x"}}.Serve(t)}
	config.MCPServers["b"] = toolmux.ServerConfig{URL: mcptest.Options{Name: "b", Only: []string{"echo", "pid"}}.Serve(t)}
	tk, ctx := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{toolSaying("own", "")}}), t.Context()
	url := check.Must(tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{Auth: userIs}))(t).URL()
	for _, era := range bothEras {
		dev := dialEndpoint(t, url+"/mcp/dev", era, "al")
		check.Same(t, listMCP(t, dev), "[own a_echo b_echo]")
		check.Holds(t, callMCP(ctx, dev, "b_pid", nil), "unknown tool")
		check.Same(t, listMCP(t, dialEndpoint(t, url+"/mcp/dev/", era, "bo b/*")), "[b_echo]")

		a := dialEndpoint(t, url+"/mcp/a", era, "al")
		check.Same(t, listMCP(t, a), "[echo get.x which]")
		check.Same(t, callMCP(ctx, a, "get.x", nil), "get.x")
		check.Holds(t, callMCP(ctx, a, "echo", textArgs{"bad"}), "denied by rule 1")
		for _, name := range []string{"env", "pid", "b_echo", "own"} {
			check.Holds(t, callMCP(ctx, a, name, nil), "unknown tool")
		}
		check.Same(t, a.InitializeResult().Instructions, "Use a well.")
		check.Same(t, check.Must(a.GetPrompt(ctx, &mcp.GetPromptParams{Name: "greet"}))(t).Messages[0].Content.(*mcp.TextContent).Text, "a greets ")
		check.Same(t, check.Must(a.ReadResource(ctx, &mcp.ReadResourceParams{URI: "test://readme"}))(t).Contents[0].Text, "a test://readme")

		find := dialEndpoint(t, url+"/mcp/find", era, "al")
		check.Holds(t, listMCP(t, find), "[search_tools call_")
		check.Holds(t, callMCP(ctx, find, "search_tools", map[string]any{"query": "pid"}), "b_pid")
		check.Holds(t, callMCP(ctx, find, "call_tool", map[string]any{"name": "b_echo"}), "unknown tool")
	}

	post := func(path, user, body string, headers ...string) (string, http.Header) {
		return sendHTTP(t, "POST", url+path, strings.NewReader(body), append(headers, "User: "+user)...)
	}
	_, header := post("/mcp/dev", "al", initializeRequest)
	for path, want := range map[string]string{"/mcp/dev": "200 ", "/mcp": "404 session not found", "/mcp/a": "404 session not found"} {
		got, _ := post(path, "al", `{"jsonrpc":"2.0","id":2,"method":"tools/list"}`, "Mcp-Session-Id: "+header.Get("Mcp-Session-Id"))
		check.Holds(t, got, want)
	}
	delete(config.MCPServer.Endpoints, "dev")
	check.Same(t, tk.Reload(ctx, config), "<nil>")
	for _, path := range []string{"/mcp/dev", "/mcp/nothing", "/mcp/a", "/mcp/b/more", "/x/mcp/b"} {
		got, _ := post(path, "bo b/*", initializeRequest)
		check.Holds(t, got, "404 ")
	}
	config.MCPServer.Endpoints["c"] = toolmux.EndpointConfig{Search: true}
	check.Holds(t, tk.Reload(ctx, config), `endpoints.c: it needs "tools"`)
}

func TestEndpointsOfAMountedHandler(t *testing.T) {
	t.Parallel()
	config := authConfig(t, `{"mcpServer": {"endpoints": {"dev": {"tools": ["echo"]}}}}`)
	tk := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, boomTool}})
	handler, mux := check.Must(tk.Handler(toolmux.ServeOptions{Auth: toolmux.NoAuth}))(t), http.NewServeMux()
	for _, pattern := range []string{"/tools/", "/mcp/v1", "/mcp/dev", "/any/mcp/{name}"} {
		mux.Handle(pattern, handler)
	}
	site := httptest.NewServer(mux)
	t.Cleanup(site.Close)
	for path, want := range map[string]string{"/tools/mcp": "[echo boom]", "/mcp/v1": "[echo boom]", "/tools/mcp/dev": "[echo]", "/mcp/dev": "[echo]", "/any/mcp/dev": "[echo]"} {
		check.Same(t, listMCP(t, dialEndpoint(t, site.URL+path, mcptest.New, "")), want)
	}
	config.MCPServer.Endpoints = nil
	check.Same(t, tk.Reload(t.Context(), config), "<nil>")
	for _, path := range []string{"/mcp/dev", "/any/mcp/other"} {
		got, _ := sendHTTP(t, "POST", site.URL+path, strings.NewReader(initializeRequest))
		check.Holds(t, got, "404 ")
	}
}

func TestEachEndpointIsAnOAuthResource(t *testing.T) {
	issuer := newAuthIssuer(t)
	site := issuer.site(t, `, "resource": "https://example.com/tools/mcp"`)
	get := func(path, authorization string) string {
		response := site.open(path, authorization)
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return fmt.Sprint(response.StatusCode, " ", response.Header.Get("WWW-Authenticate"), string(body))
	}
	check.Holds(t, get("/mcp/dev", ""), "401 ", `"https://example.com/.well-known/oauth-protected-resource/tools/mcp/dev"`)
	check.Holds(t, get("/.well-known/oauth-protected-resource/tools/mcp/dev", ""), `"resource":"https://example.com/tools/mcp/dev"`)
	check.Holds(t, get("/mcp/dev", issuer.bearer(nil)), "200 ")
	bound := issuer.bearer(map[string]any{"aud": "gateway/dev"})
	for _, c := range [][2]string{{"/mcp/dev", "200 "}, {"/mcp/ops", "401 "}, {"/mcp", "401 "}} {
		check.Holds(t, get(c[0], bound), c[1])
	}
}
