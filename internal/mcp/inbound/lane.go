package inbound

import (
	"bytes"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// maxDepth is the deepest nesting that the SDK reads.
const maxDepth = 1000

// readPlain reads m into r, and reports whether it is plain: a request that the SDK would
// surely pass to the backend with this same meaning.
func (s *Server) readPlain(m *rawjson.Message, r *Request) bool {
	members := 3
	if m.Params != nil {
		members++
	}
	r.Method, r.Params, r.meta = m.Members.Text("method"), m.Params, m.Meta
	if len(m.Members) != members || string(m.Members.Get("jsonrpc")) != `"2.0"` || !plainID(m.Members.Get("id")) ||
		m.Depth > maxDepth || !plainParams(r) {
		return false
	}
	version := m.Meta.Get(mcp.MetaKeyProtocolVersion)
	r.NewEra = version != nil
	if !r.NewEra {
		return true
	}
	info := m.Meta.Get(mcp.MetaKeyClientInfo)
	return string(version) == `"`+wire.NewVersion+`"` &&
		decodesCached[mcp.ClientCapabilities](&s.validTexts.capabilities, m.Meta.Get(mcp.MetaKeyClientCapabilities)) &&
		(info == nil || decodesCached[mcp.Implementation](&s.validTexts.infos, info))
}

func plainParams(r *Request) bool {
	subject := wire.Subject(r.Method)
	if subject == "" && r.Method != "tools/list" || subject != "" && r.Params.Get(subject) == nil || r.Params.HasDuplicates() {
		return false
	}
	for _, m := range r.Params {
		var ok bool
		switch {
		case m.Name == "_meta":
			ok = r.meta != nil && !r.meta.HasDuplicates()
		case subject == "":
		case m.Name == subject, m.Name == "requestState":
			ok = plainString(m.Value)
		case m.Name == "arguments":
			ok = r.Method == "tools/call" || r.Method == "prompts/get" && decodes[map[string]string](m.Value)
		case m.Name == "task": // the SDK would drop it
			ok = r.Method == "tools/call"
		case m.Name == "inputResponses":
			ok = decodes[mcp.InputResponseMap](m.Value)
		}
		if !ok {
			return false
		}
	}
	return true
}

// plainID reports whether id is one that the SDK would write back in the same way.
func plainID(id json.RawMessage) bool {
	digits := len(id) > 0 && len(id) <= 18
	for _, c := range id {
		digits = digits && '0' <= c && c <= '9'
	}
	return digits || plainString(id)
}

// plainString reports whether value is a string of printable ASCII, not empty, with no escapes.
func plainString(value json.RawMessage) bool {
	for _, c := range value {
		if c < ' ' || c > '~' || c == '\\' {
			return false
		}
	}
	return len(value) > 2 && value[0] == '"'
}

func decodes[T any](value json.RawMessage) bool {
	return rawjson.IsObject(value) && json.Unmarshal(value, new(T)) == nil
}

// validTexts remembers the capabilities and client infos that have decoded. A new-era client repeats them in each request.
type validTexts struct{ capabilities, infos textSet }

type textSet struct {
	mu    sync.RWMutex
	texts map[string]bool
}

// decodesCached is decodes, with a bounded memory of the values that passed.
func decodesCached[T any](set *textSet, value json.RawMessage) bool {
	set.mu.RLock()
	ok := set.texts[string(value)]
	set.mu.RUnlock()
	if ok || !decodes[T](value) {
		return ok
	}
	set.mu.Lock()
	defer set.mu.Unlock()
	if len(set.texts) == 0 || len(set.texts) >= 256 {
		set.texts = map[string]bool{}
	}
	if len(value) <= 4096 {
		set.texts[string(value)] = true
	}
	return true
}

// hasHeaderParams reports whether a tool's calls repeat arguments in HTTP headers,
// which the SDK checks.
func hasHeaderParams(schema json.RawMessage) bool {
	return bytes.Contains(schema, []byte("x-mcp-header"))
}

func duplicateID(id json.RawMessage) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInvalidRequest, Message: fmt.Sprintf("duplicate in-flight request ID %s", bytes.Trim(id, `"`))}
}
