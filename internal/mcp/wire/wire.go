// Package wire holds what both sides of the gateway know of MCP's wire: its
// revisions, JSON-RPC messages, lines, capabilities, log levels and content blocks.
package wire

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// The latest revision of each era. The new era has no handshake or session, and its
// servers ask for input by returning input_required. Revisions sort as text.
const (
	NewVersion = "2026-07-28"
	OldVersion = "2025-11-25"
)

var versions = []string{NewVersion, OldVersion, "2025-06-18", "2025-03-26", "2024-11-05", "2024-10-07"}

// CheckVersion returns an error unless toolmux can speak that revision to a server.
func CheckVersion(version string) error {
	if !slices.Contains(versions, version) {
		return fmt.Errorf("protocol version %q is not one of %s", version, strings.Join(versions, ", "))
	}
	return nil
}

// InputRequired is the resultType, as JSON, of a new-era result that asks for input.
const InputRequired = `"input_required"`

// NeedsInput returns the new-era result that asks for input. With nil requests, it only asks to be sent the state again.
func NeedsInput(requests rawjson.Object, state json.RawMessage) rawjson.Object {
	result := rawjson.Object{{Name: "resultType", Value: json.RawMessage(InputRequired)}}
	if requests != nil {
		result = result.With("inputRequests", requests.JSON())
	}
	return result.With("requestState", state)
}

// InputRequest returns one of the requests of such a result. params may be nil.
func InputRequest(key, method string, params json.RawMessage) rawjson.Member {
	request := rawjson.Object{{Name: "method", Value: rawjson.Quote(method)}}.With("params", params)
	return rawjson.Member{Name: key, Value: request.JSON()}
}

// LowestLogLevel is the level at which every log message is sent.
const LowestLogLevel = "debug"

var logLevels = []string{LowestLogLevel, "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// CheckLogLevel returns MCP's error for a level that it does not have.
func CheckLogLevel(level string) error {
	if !slices.Contains(logLevels, level) {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("the log level %.40q is not one of %s", level, strings.Join(logLevels, ", "))}
	}
	return nil
}

// LevelReaches reports whether a log level is least or higher. An unknown level is below all others.
func LevelReaches(level, least string) bool {
	return slices.Index(logLevels, level) >= slices.Index(logLevels, least)
}

// The methods with which a server asks a person, and asks which folders the client works in.
const (
	Elicit    = "elicitation/create"
	ListRoots = "roots/list"
)

// RootsChanged is the notification with which an old-era client says that its roots have changed.
const RootsChanged = "notifications/roots/list_changed"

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

// Subject returns the name of the param that says which tool, prompt or resource a request is about, or "".
// The header Mcp-Name repeats its value.
func Subject(method string) string {
	switch method {
	case "tools/call", "prompts/get":
		return "name"
	case "resources/read":
		return "uri"
	}
	return ""
}

// NoCompletions returns the result of a completion/complete that has nothing to suggest.
func NoCompletions() rawjson.Object {
	return rawjson.Object{{Name: "completion", Value: json.RawMessage(`{"values":[]}`)}}
}
