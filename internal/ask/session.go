package ask

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// ErrCutOff is the error of a question whose way to the client has closed.
var ErrCutOff = errors.New("there is nobody to ask: the client has left")

// A Session is an MCP client between its requests: an old-era session, or a stdio
// connection of either era. Two values are equal if they are the same session.
type Session interface {
	// Life returns a context that ends with the session.
	Life() context.Context
	// Listening reports whether the client has a standing stream, on which it can be asked.
	Listening() bool
	// Ask sends a request on the standing stream, and waits for its result.
	Ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
	// Log sends a log message on the standing stream, if the client wants it. It does not block.
	Log(params rawjson.Object)
	// WatchRoots calls changed, which must not block, whenever the client says that its roots have changed.
	WatchRoots(changed func()) (stop func())
}
