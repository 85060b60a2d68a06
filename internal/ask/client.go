// Package ask is the way back from a call to whoever made it: progress, and questions
// that are either waited for or pause the call until it is made again with the answer.
package ask

import (
	"context"
	"crypto/rand"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Kind says how a client can be asked.
type Kind int

const (
	// Nobody is a Go caller with no way to answer. A question of our own pauses the call,
	// in case the caller resumes it, but an MCP server's call is not held open for that.
	Nobody Kind = iota
	// Waits is a client that answers while the call waits.
	Waits
	// ComesBack is a client that takes a question as the call's result, and makes the call again with the answer.
	ComesBack
)

// A WaitFunc puts an MCP request, such as elicitation/create, to a client and returns its result.
type WaitFunc func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)

// A Client is whoever made a call, as the call can reach it. The zero Client is a Go
// caller that listens to nothing.
type Client struct {
	Wait      WaitFunc // the client's own way to answer while the call waits, or nil
	Fallback  WaitFunc // the host's, for a client that is not Remote and has none
	ComesBack bool     // it makes a paused call again
	Remote    bool     // it is an MCP client or an A2A caller, for which the host never answers

	Meta     json.RawMessage             // the _meta of its request, or nil
	Progress func(params rawjson.Object) // nil if it wants none
	MCP      MCPClient                   // nil unless it is an MCP client
	Observer Observer                    // may be nil

	// BecomeTask says that the call will take long, so that a client that takes tasks gets one
	// in place of the result. The call itself goes on as before. It is nil for other clients.
	BecomeTask func()

	// Journal is that of the outermost call, and Scope is this call's place in it: "" for
	// the outermost, and a key of the journal for a nested one.
	Journal *Journal
	Scope   string
}

// An MCPClient is what an MCP client has besides answers and progress.
type MCPClient interface {
	// Session returns nil for a request that stands alone.
	Session() Session
	// ClientName returns the name that the client gives itself, or "".
	ClientName() string
	// ProtocolVersion returns the revision of MCP that the request is in.
	ProtocolVersion() string
	Capabilities() json.RawMessage
	// LogLevel returns the lowest level of message that the client wants, or "" for none.
	LogLevel() string
	Log(params rawjson.Object)
	// Completed says that an elicitation by URL is over.
	Completed(params rawjson.Object)
}

// Waiter returns the function that answers while the call waits, or nil.
func (c *Client) Waiter() WaitFunc {
	wait := c.waiter()
	if wait == nil || c.Observer == nil {
		return wait
	}
	return observed(wait, c.Observer)
}

func (c *Client) waiter() WaitFunc {
	if c.Wait != nil || c.Remote {
		return c.Wait
	}
	return c.Fallback
}

// Kind returns how the client can be asked.
func (c *Client) Kind() Kind {
	switch {
	case c.waiter() != nil:
		return Waits
	case c.ComesBack:
		return ComesBack
	}
	return Nobody
}

// Ask returns the answer to r: from the journal, or by waiting. Otherwise its error is a [*Pause].
func (c *Client) Ask(ctx context.Context, r Request) (Answer, error) {
	params := r.Params()
	key := c.Journal.Key(append([]byte(c.Scope), params...))
	reply := c.Journal.Lookup(key)
	if reply != nil && c.Observer != nil && c.Journal.answered.Get(key) != nil {
		c.Observer.Answered(wire.Elicit, params, reply, nil)
	}
	if reply == nil && c.Kind() != Waits {
		return Answer{}, c.Pause(Elicitation(key, r), "", nil)
	}
	if reply == nil {
		var err error
		reply, err = c.Waiter()(ctx, wire.Elicit, params)
		if err != nil {
			return Answer{}, err
		}
	}
	return RequestOf(params).Check(reply)
}

// Pause stops the call for requests, which are MCP's inputRequests. If they come from
// an MCP server or an agent, origin names the step that made them, and state is what
// that step gets back from [Journal.Responses].
func (c *Client) Pause(requests rawjson.Object, origin string, state json.RawMessage) *Pause {
	c.observeRequests(requests)
	return &Pause{
		state:   State{Version: version, ID: rand.Text(), Requests: requests, Origin: origin, OriginState: state},
		journal: c.Journal, unheard: c.Kind() == Nobody,
	}
}
