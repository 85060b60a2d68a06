package inbound

import (
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
)

// What a server has written goes to a client through these, or through [Server.answer], and so through package repair.

// unstatedRevision is what MCP says to assume of a client that has no session and names no revision.
const unstatedRevision = "2025-03-26"

// sendNotification drops a notification that can't be repaired.
func sendNotification(to peer, revision, method string, params rawjson.Object) {
	if params, err := repair.Params(method, params, revision); err == nil {
		to.notify(method, params)
	}
}

func sendRequest(ctx context.Context, to peer, revision, method string, params json.RawMessage) (json.RawMessage, error) {
	o, _ := rawjson.ParseObject(params)
	o, err := repair.Params(method, o, revision)
	if err != nil {
		return nil, err
	}
	return to.request(ctx, method, o.JSON())
}
