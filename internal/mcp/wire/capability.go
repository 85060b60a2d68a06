package wire

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// CapabilityFor returns the path of the client capability that a server's request
// needs, or nil for a request that clients don't take.
func CapabilityFor(method string, params json.RawMessage) []string {
	switch method {
	case ListRoots:
		return []string{"roots"}
	case "sampling/createMessage":
		return []string{"sampling"}
	case Elicit:
		o, _ := rawjson.ParseObject(params)
		if o.Text("mode") == "url" {
			return []string{"elicitation", "url"}
		}
		return []string{"elicitation", "form"}
	}
	return nil
}

// CheckCapability returns MCP's error if a client with these capabilities does not take a server's request.
func CheckCapability(capabilities json.RawMessage, method string, params json.RawMessage) error {
	path := CapabilityFor(method, params)
	if path == nil {
		return &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "no client takes the request " + method}
	}
	all, _ := rawjson.ParseObject(capabilities)
	has := all.Object(path[0])
	if len(path) == 2 && path[1] == "form" && has.Get("url") == nil { // "elicitation": {} means forms
		path = path[:1]
	}
	if has != nil && (len(path) == 1 || has.Get(path[1]) != nil) {
		return nil
	}
	needed := json.RawMessage("{}")
	for _, name := range slices.Backward(path) {
		needed = rawjson.Object{{Name: name, Value: needed}}.JSON()
	}
	return &jsonrpc.Error{
		Code:    mcp.CodeMissingRequiredClientCapabilities,
		Message: "there is nobody to ask: the client does not support " + strings.Join(path, "."),
		Data:    rawjson.Object{{Name: "requiredCapabilities", Value: needed}}.JSON(),
	}
}
