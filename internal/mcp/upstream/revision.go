package upstream

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// plainVersion is the last revision whose client capabilities have no parts. It is offered to a
// server that refuses a later handshake, as those do whose parsers take no unknown field.
const plainVersion = "2025-06-18"

// mayNotUnderstand reports whether the error of an initialize may be about what we have offered.
func mayNotUnderstand(err error) bool {
	if status, ok := errors.AsType[*statusError](err); ok {
		return status.code == http.StatusBadRequest || status.code == http.StatusUnprocessableEntity || status.code == http.StatusInternalServerError
	}
	e := wire.PeerError(err)
	return e != nil && e.Code != jsonrpc.CodeMethodNotFound
}

// capabilitiesIn returns a client's capabilities as an old revision writes them, without those that it lacks.
func capabilitiesIn(version string, capabilities json.RawMessage) json.RawMessage {
	all, _ := rawjson.ParseObject(capabilities)
	empty := json.RawMessage("{}")
	if version > plainVersion {
		if elicitation := all.Object("elicitation"); len(elicitation) == 1 && string(elicitation.Get("form")) == "{}" {
			return all.With("elicitation", empty).JSON() // it means the same, and older servers can read it
		}
		return capabilities
	}
	kept := rawjson.Object{}
	for _, m := range all {
		switch m.Name {
		case "experimental", "roots":
			kept = append(kept, m)
		case "sampling":
			kept = kept.With(m.Name, empty)
		case "elicitation":
			if version == plainVersion && wire.CheckCapability(capabilities, wire.Elicit, nil) == nil {
				kept = kept.With(m.Name, empty)
			}
		}
	}
	return kept.JSON()
}
