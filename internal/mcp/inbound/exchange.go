package inbound

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An exchange is one POST in the lane.
type exchange struct {
	Request
	*response
	http     *http.Request
	draining context.Context
	key      any // of the call in its session
}

func (x *exchange) run(ctx context.Context, s *Server, id json.RawMessage) {
	x.keepAlive()
	result, failure := s.answer(ctx, &x.Request)
	x.endStream()
	if x.session != nil { // the id is free before the client sees the response
		x.session.finish(x.key)
	}
	x.respond(x.status(failure), wire.Response(id, result, failure))
}

// status returns the HTTP status that MCP gives to a response.
func (x *exchange) status(err error) int {
	switch failure := wire.PeerError(err); {
	case failure == nil:
	case failure.Code == mcp.CodeUnsupportedProtocolVersion:
		return http.StatusBadRequest
	case !x.NewEra:
	case failure.Code == jsonrpc.CodeMethodNotFound:
		return http.StatusNotFound
	case failure.Code == jsonrpc.CodeInvalidParams, failure.Code == mcp.CodeMissingRequiredClientCapabilities:
		return http.StatusBadRequest
	}
	return http.StatusOK
}

func (x *exchange) notify(method string, params rawjson.Object) {
	x.write(wire.Notification(method, params))
}

func (x *exchange) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	present, cancel := context.WithCancel(x.http.Context())
	defer cancel()
	defer context.AfterFunc(x.draining, cancel)()
	return x.session.ask(ctx, method, params, x.write, present.Done())
}
