package damage

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Serve serves s in the old era, on loopback, until the test ends, and returns its URL.
// It uses no SDK, which would refuse to send most of this.
func (s *Server) Serve(t testing.TB) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		m, err := rawjson.ParseMessage(body)
		switch id := m.Members.Get("id"); {
		case err != nil:
			w.WriteHeader(http.StatusMethodNotAllowed)
		case id == nil:
			w.WriteHeader(http.StatusAccepted)
		default:
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"jsonrpc":"2.0","id":%s,%s}`, id, s.answer(m.Members.Text("method"), m.Params))
		}
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func (s *Server) answer(method string, params rawjson.Object) string {
	list := func(field string, entries ...json.RawMessage) string {
		return fmt.Sprintf(`"result":{%q:%s}`, field, rawjson.Array(entries...))
	}
	switch method {
	case "initialize":
		return `"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"prompts":{},"resources":{}},"serverInfo":{"name":"odd","version":"1"}}`
	case "tools/list":
		return list("tools", append([]json.RawMessage{json.RawMessage(`{"name":"result","inputSchema":{"type":"object"}}`)}, s.Tools...)...)
	case "prompts/list":
		return list("prompts", s.Prompts...)
	case "resources/list":
		return list("resources", s.Resources...)
	case "resources/templates/list":
		return list("resourceTemplates", s.Templates...)
	case "tools/call":
		n, _ := strconv.Atoi(string(params.Object("arguments").Get("n")))
		return `"result":` + string(s.Results[n])
	case "resources/read":
		return `"error":{"code":-32002,"message":"no such resource"}`
	}
	return `"error":{"code":-32601,"message":"no such method"}`
}
