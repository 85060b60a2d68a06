package gateway

import (
	"errors"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An old server can refuse a request until a person has visited a URL, and expects the
// client to send it again afterwards. The new era says the same with input_required.

// visitState is the requestState of such a result. It needs no seal, since the request
// that comes back with it starts afresh, as it would without.
const visitState = "visit"

// askToVisit returns the new era's form of a refusal that has visits.
func askToVisit(r *request, refusal *jsonrpc.Error, visits []rawjson.Object) (rawjson.Object, error) {
	if missing := wire.PeerError(r.CanAnswer(wire.Elicit, visits[0].JSON())); missing != nil {
		missing.Message = repair.WithURLs(refusal)
		return nil, missing
	}
	var requests rawjson.Object
	for i, params := range visits {
		requests = append(requests, wire.InputRequest("visit-"+strconv.Itoa(i+1), wire.Elicit, params.JSON()))
	}
	return wire.NeedsInput(requests, rawjson.Quote(visitState)), nil
}

// checkVisited returns an error unless the person has agreed to every visit. The server would only ask again.
func checkVisited(responses rawjson.Object) error {
	if slices.ContainsFunc(responses, func(m rawjson.Member) bool { return responses.Object(m.Name).Text("action") != ask.Accept }) {
		return errors.New("the server needs a person to open its URL first, and that was declined")
	}
	return nil
}
