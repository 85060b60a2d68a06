package upstream

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// put puts a question to the caller of ex. It reports whether the call must be parked for it.
func (ex *exchange) put(ctx context.Context, q *question, call *Call) (park bool) {
	c := ex.conn
	if q.open.Err() != nil {
		return false
	}
	var answer json.RawMessage
	err := lacks(call, q)
	if err == nil {
		c.expectCompletion(q.params, call)
		if call.Ask == nil {
			return true
		}
		asking, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(q.open, cancel)()
		answer, err = call.ask(asking, q.method, q.params)
		if asking.Err() != nil {
			return false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := wire.PeerError(err); e != nil && e.Code == mcp.CodeMissingRequiredClientCapabilities {
		ex.refusal = e
	} else if err != nil {
		ex.refusal = unanswered(q.method, err)
	}
	c.answer(q, answer, err)
	return false
}

func unanswered(method string, err error) error {
	return fmt.Errorf("its request %s got no answer: %w", method, err)
}

// lacks returns the error that a new server gives a caller who can't answer, or nil.
func lacks(call *Call, q *question) error {
	if call.Ask != nil && q.method != "roots/list" { // Ask checks for itself; roots are never advertised
		return nil
	}
	return wire.CheckCapability(call.Capabilities, q.method, q.params)
}

// expectCompletion notes who is to hear that an elicitation by URL is complete.
func (c *conn) expectCompletion(params json.RawMessage, call *Call) {
	if call.Completed == nil {
		return
	}
	o, _ := rawjson.ParseObject(params)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.completions) >= maxQuestions { // the notice is optional, and many never come
		clear(c.completions)
	}
	if id := o.Text("elicitationId"); id != "" {
		c.completions[id] = call.Completed
	}
}
