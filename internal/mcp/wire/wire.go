// Package wire holds what both sides of the gateway know of MCP's wire: its
// revisions, JSON-RPC messages, lines, capabilities, log levels and content blocks.
package wire

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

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

// The methods with which a server asks a person, and asks which folders the client works in.
const (
	Elicit    = "elicitation/create"
	ListRoots = "roots/list"
)

// RootsChanged is the notification with which an old-era client says that its roots have changed.
const RootsChanged = "notifications/roots/list_changed"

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
