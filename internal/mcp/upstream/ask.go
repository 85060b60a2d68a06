package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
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
	var err error
	if call.Ask == nil { // otherwise Ask checks for itself
		err = wire.CheckCapability(call.Capabilities, q.method, q.params)
	}
	if err == nil {
		c.expectCompletion(q.params, call)
		if call.Ask == nil {
			return true
		}
		asking, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(q.open, cancel)()
		answer, err = askWith(asking, call.Ask, q.method, q.params)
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
	if errors.Is(err, ask.ErrCutOff) && q.via == nil && c.forget(q) { // another call of that client may still reach it
		ex.cutOff = true
		c.assign(*q)
	}
	c.answer(q, answer, err)
	return false
}

func unanswered(method string, err error) error {
	return fmt.Errorf("its request %s got no answer: %w", method, err)
}

// takes reports whether the caller can answer a question.
func (call *Call) takes(q *question) bool {
	return !call.Unattended && wire.CheckCapability(call.Capabilities, q.method, q.params) == nil
}

// askSession puts a question to a client on its standing stream. Close does not wait
// for it, since a client that has stopped reading could hold it up for ever.
func (c *conn) askSession(session ask.Session, q *question) {
	answer, err := askWith(q.open, session.Ask, q.method, q.params)
	c.mu.Lock()
	defer c.mu.Unlock()
	unheard := err != nil && !errors.As(err, new(*jsonrpc.Error))
	if unheard && q.method == wire.ListRoots && c.hasRoots && q.open.Err() == nil {
		c.keepForNextCall(q)
		return
	}
	c.answer(q, answer, err)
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

// askWith asks with params that are never absent, and checks the answer, which goes into a message as it is.
func askWith(ctx context.Context, wait ask.WaitFunc, method string, params json.RawMessage) (json.RawMessage, error) {
	if params == nil {
		params = json.RawMessage("{}")
	}
	answer, err := wait(ctx, method, params)
	if err == nil {
		_, err = rawjson.ParseObject(answer)
	}
	return answer, err
}

// AskAll puts a new server's inputRequests to a client, one by one, and returns the inputResponses.
func AskAll(ctx context.Context, wait ask.WaitFunc, requests rawjson.Object) (responses rawjson.Object, err error) {
	responses = slices.Clone(requests)
	for i, m := range requests {
		request, _ := rawjson.ParseObject(m.Value)
		responses[i].Value, err = askWith(ctx, wait, request.Text("method"), request.Get("params"))
		if err != nil {
			return nil, unanswered(request.Text("method"), err)
		}
	}
	return responses, nil
}
