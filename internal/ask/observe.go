package ask

import (
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// An Observer hears of each request that a call puts to its client, and of the reply.
type Observer interface {
	Asked(method string, params json.RawMessage)
	// Answered gets nil params, and maybe no method, if the request was relayed in an
	// earlier run of the call, since those are not kept.
	Answered(method string, params, reply json.RawMessage, err error)
}

// observed returns wait, with the observer told of its requests and replies.
func observed(wait WaitFunc, observer Observer) WaitFunc {
	return func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
		observer.Asked(method, params)
		reply, err := wait(ctx, method, params)
		observer.Answered(method, params, reply, err)
		return reply, err
	}
}

func (c *Client) observeRequests(requests rawjson.Object) {
	if c.Observer == nil {
		return
	}
	for _, m := range requests {
		request := requests.Object(m.Name)
		c.Observer.Asked(request.Text("method"), request.Get("params"))
	}
}

// ObserveRelayed tells the observer of the responses that this run of a call brings
// for an MCP server or an agent. Call it once, before the call runs.
func (c *Client) ObserveRelayed() {
	j := c.Journal
	if c.Observer == nil || !j.Resumed() || j.origin == "" {
		return
	}
	for _, m := range j.responses {
		method := ""
		if j.responses.Object(m.Name).Get("action") != nil {
			method = wire.Elicit
		}
		c.Observer.Answered(method, nil, m.Value, nil)
	}
}
