package toolmux_test

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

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
			servers := map[string]toolmux.ServerConfig{"up": gatewayUpstream(mcptest.Options{})}
			if c.name == "remote" {
				servers["far"] = toolmux.ServerConfig{URL: mcptest.Options{Era: mcptest.Old, JSON: true}.Serve(b)}
			}
			tk := openToolkit(b, toolmux.Options{Tools: append(c.tools, echoTool), Config: &toolmux.Config{MCPServers: servers}})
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
