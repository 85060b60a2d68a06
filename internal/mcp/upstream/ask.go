package upstream

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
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
		if c.expectVisit(q.params, call); call.Ask == nil {
			return true
		}
		asking, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(q.open, cancel)()
		if answer, err = call.ask(asking, q.method, q.params); asking.Err() != nil {
			return false
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := rpcError(err); e != nil && e.Code == mcp.CodeMissingRequiredClientCapabilities {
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

// capabilityFor returns the path of the client capability that a request needs, or nil for an unknown request.
func capabilityFor(method string, params json.RawMessage) []string {
	switch o, _ := rawjson.ParseObject(params); {
	case method == "roots/list":
		return []string{"roots"}
	case method == "sampling/createMessage":
		return []string{"sampling"}
	case method != "elicitation/create":
		return nil
	case o.Text("mode") == "url":
		return []string{"elicitation", "url"}
	}
	return []string{"elicitation", "form"}
}

// lacks returns the error that a new server gives a caller who can't answer, or nil.
func lacks(call *Call, q *question) error {
	path := capabilityFor(q.method, q.params)
	offered, _ := rawjson.ParseObject(call.Capabilities)
	has := offered.Object(path[0])
	switch {
	case call.Ask != nil && path[0] != "roots": // Ask says for itself; roots are never advertised
		return nil
	case has != nil && (len(path) == 1 || has.Get(path[1]) != nil || path[1] == "form" && has.Get("url") == nil): // {} means forms
		return nil
	}
	needed := json.RawMessage("{}")
	for _, name := range slices.Backward(path) {
		needed = rawjson.Object{{Name: name, Value: needed}}.JSON()
	}
	return &jsonrpc.Error{
		Code:    mcp.CodeMissingRequiredClientCapabilities,
		Message: fmt.Sprintf("the server sent %s, and there is nobody to ask: the client lacks the capability %s", q.method, strings.Join(path, ".")),
		Data:    rawjson.Object{{Name: "requiredCapabilities", Value: needed}}.JSON(),
	}
}

// expectVisit notes who is to hear that an elicitation by URL is complete.
func (c *conn) expectVisit(params json.RawMessage, call *Call) {
	if call.Completed == nil {
		return
	}
	o, _ := rawjson.ParseObject(params)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.visits) >= maxQuestions { // the notice is optional, and many never come
		clear(c.visits)
	}
	if id := o.Text("elicitationId"); id != "" {
		c.visits[id] = call.Completed
	}
}
