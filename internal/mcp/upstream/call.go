package upstream

import (
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Call is one request to a server, with the way back to whoever made it. Its
// functions run on the goroutine of [Server.Do], in the order of the server's messages.
type Call struct {
	Method string
	Params rawjson.Object // without _meta; may hold inputResponses and requestState
	Meta   rawjson.Object // without progressToken and the io.modelcontextprotocol/ keys

	// Owner is comparable. A question or log message that the server does not tie to
	// a call may go to any call in flight, if all of them have the same Owner.
	Owner any
	// Party names the caller, or is "". Among the Owners of one Party, a parked call does
	// not stand in the way of another's question, and if the Party has a name, nor does a
	// cancelled one. Should such a call ask after all, the other may get the question.
	Party string
	// Capabilities is the caller's MCP client capabilities, for a new-era server.
	Capabilities json.RawMessage

	Progress func(params rawjson.Object) // nil if the caller wants none
	Log      func(params rawjson.Object) // nil if the caller wants no log messages
	LogLevel string

	// Ask answers a request of the server: an elicitation, sampling or roots. If it
	// is nil, Do returns an input_required result for a server of either era, and the
	// call goes on when it is made again with inputResponses and requestState.
	Ask func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)

	// Completed gets the params of an old server's notifications/elicitation/complete
	// for a URL that this call was sent to. Unlike the others it may run after Do has
	// returned, on another goroutine, and must not block. It may be nil.
	Completed func(params rawjson.Object)
}

// A Listing is what a server offers at one moment. It never changes.
type Listing struct {
	Instructions string
	Capabilities rawjson.Object

	Tools, Prompts, Resources, Templates []rawjson.Object

	// Withheld names the tools that [Config.Select] has held back.
	Withheld []string

	callable map[string][]paramHeader // has each of Tools, by name
}
