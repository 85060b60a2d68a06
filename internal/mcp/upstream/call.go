package upstream

import (
	"encoding/json"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Call is one request to a server, with the way back to whoever made it. Its
// functions run on the goroutine of [Server.Do], in the order of the server's messages.
type Call struct {
	Caller string // whose budgets it uses
	Method string
	Params rawjson.Object // without _meta; may hold inputResponses and requestState
	Meta   rawjson.Object // without progressToken and the io.modelcontextprotocol/ keys

	// Session, which may be nil, gets what the server sends while no call is running.
	Session ask.Session
	// Capabilities is the caller's MCP client capabilities.
	Capabilities json.RawMessage

	Progress func(params rawjson.Object) // nil if the caller wants none
	Log      func(params rawjson.Object) // nil if the caller wants no log messages
	LogLevel string

	// Ask answers a request of the server: an elicitation, sampling or roots. If it
	// is nil, Do returns an input_required result for a server of either era, and the
	// call goes on when it is made again with inputResponses and requestState.
	Ask ask.WaitFunc
	// Unattended says that Ask only refuses, so a question should take any other way.
	Unattended bool

	// Patient lifts CallTimeout from a request that is silent by design. Its caller must watch the server.
	Patient bool

	// Completed gets the params of an old server's notifications/elicitation/complete
	// for a URL that this call was sent to. Unlike the others it may run after Do has
	// returned, on another goroutine, and must not block. It may be nil.
	Completed func(params rawjson.Object)
}
