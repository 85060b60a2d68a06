package upstream

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

const (
	maxRounds   = 32 // of a new server's requests for input, in one call
	maxTries    = 4  // of a request that has not run
	maxQueued   = 8 << 20
	eventWeight = 256
	changeWait  = 250 * time.Millisecond // how long a result waits for the list that its call changed
)

// Do sends a request and returns its result. An error that the server sent is a
// bare *jsonrpc.Error, and no other error is or wraps one.
func (s *Server) Do(ctx context.Context, call *Call) (rawjson.Object, error) {
	v, err := s.Visit()
	if err != nil {
		return nil, err
	}
	defer v.End()
	return v.Do(ctx, call)
}

// Do is [Server.Do] within the visit. It must not be called concurrently.
func (v *Visit) Do(ctx context.Context, call *Call) (rawjson.Object, error) {
	result, err := v.converseInTime(ctx, call)
	return result, v.outward(ctx, err)
}

// Continue is Do for a request about a task that an earlier request of the visit has started. It goes
// to the same server, even one that is retiring, and may be called concurrently. Its error never
// says or matches that the call did not run, on which somebody would make that call again.
func (v *Visit) Continue(ctx context.Context, call *Call) (rawjson.Object, error) {
	v.busy.Add(1)
	own := *v
	defer own.End()
	result, err := own.converseInTime(ctx, call)
	if err != nil && wire.PeerError(err) == nil {
		if refused, ok := errors.AsType[undelivered](err); ok {
			err = refused.cause
		}
		err = errors.New("the call has started as a task that can't be followed, so its outcome is unknown: " + err.Error())
	}
	return result, own.outward(ctx, err)
}

func (v *Visit) converseInTime(ctx context.Context, call *Call) (rawjson.Object, error) {
	bounded, limit := ctx, v.cfg.MaxCallTime
	if limit > 0 {
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	result, err := v.converse(bounded, call)
	if err != nil && wire.PeerError(err) == nil && bounded.Err() != nil {
		err = OverTime(limit)
	}
	return result, err
}

// outward returns an error as it leaves the package: the server's own, the context's, or a failure.
func (s *Server) outward(ctx context.Context, err error) error {
	switch {
	case err == nil || wire.PeerError(err) != nil:
		return err
	case ctx.Err() != nil:
		return ctx.Err()
	}
	return s.failure(err)
}

// converse makes a call, and again for as long as a new server wants input that Ask can give.
func (v *Visit) converse(ctx context.Context, call *Call) (rawjson.Object, error) {
	params := call.Params
	if state := params.Text("requestState"); isParkedState(state) {
		result, err := v.cfg.Pool.parked.resume(ctx, state, call)
		_, neverSent := err.(notRun) //nolint:errorlint // see deliver; a call can carry another's question before it is sent itself
		if !neverSent && !errors.Is(err, errRootsGiven) {
			return result, err
		}
		params = params.Without("requestState", "inputResponses")
	}
	for round := range maxRounds {
		result, err := v.deliver(ctx, call, params)
		if err != nil || call.Ask == nil || string(result.Get("resultType")) != wire.InputRequired {
			return result, err
		}
		requests := result.Object("inputRequests")
		var responses json.RawMessage
		if len(requests) > 0 {
			answers, err := AskAll(ctx, call.Ask, requests)
			if err != nil {
				return nil, err
			}
			responses = answers.JSON()
		} else if !wait.AtMost(ctx, min(backoff(round), time.Second), nil) { // it is busy
			return nil, ctx.Err()
		}
		params = call.Params.With("inputResponses", responses).With("requestState", result.Get("requestState"))
	}
	return nil, fmt.Errorf("it still wants input after %d rounds", maxRounds)
}

// deliver gets one request run. It tries again only where the server cannot have run it.
func (v *Visit) deliver(ctx context.Context, call *Call, params rawjson.Object) (rawjson.Object, error) {
	for try, signIns := 1, 0; ; try++ {
		c, err := v.connection(ctx, true)
		if err != nil {
			return nil, err
		}
		s := v.Server
		if c.hasRoots {
			result, err := c.giveRoots(ctx, call)
			if !errors.Is(err, errRootsGiven) {
				return result, err
			}
			if s.conn.Load() != c { // it is still starting
				try--
				continue
			}
		}
		result, err := c.call(ctx, call, params)
		if _, again := err.(notRun); !again { //nolint:errorlint // a wrapped one is another request's
			return result, err
		}
		if challenge, ok := errors.AsType[*signin.Challenge](err); ok && c.lost.Err() == nil {
			signIns++
			err = s.cfg.Account.Needed(challenge)
			if signIns <= maxSignIns {
				err = s.cfg.Account.Meet(ctx, challenge, func() {})
			}
			if err == nil {
				continue
			}
			if (errors.Is(err, signin.ErrNeeded) || errors.Is(err, signin.ErrRefused)) && challenge.Status == http.StatusUnauthorized {
				// Listing shows whether the whole server wants a sign-in, or just this tool.
				c.refresh(toolList)
				if !c.awaitRefreshFor(ctx, windDown, toolList) && c.lost.Err() != nil && try < maxTries {
					continue
				}
			}
		} else if status, ok := errors.AsType[*statusError](err); ok && status.mismatch() && try == 1 {
			c.refresh(toolList) // its x-mcp-header annotations may have changed
			c.awaitRefreshFor(ctx, s.cfg.Timeout, toolList)
			continue
		} else if c.lost.Err() != nil && try < maxTries {
			continue
		}
		return nil, undelivered{err}
	}
}

func (c *conn) call(ctx context.Context, call *Call, params rawjson.Object) (rawjson.Object, error) {
	hello := c.hello.Load()
	ex := &exchange{method: call.Method, version: hello.version, params: params, call: call}
	if call.Method == "tools/call" {
		if c.cfg.Locked && c.changes.Load() > 0 && !c.awaitRefreshFor(ctx, c.cfg.Timeout, toolList) {
			return nil, notRun{errors.New("its tools have changed, and could not be checked against the lock file")}
		}
		var err error
		ex.headers, err = c.server.Listing().tool(params.Text("name"))
		if err != nil {
			return nil, err
		}
	}
	if hello.version != wire.NewVersion {
		if params.Get("requestState") != nil {
			return nil, errUnknownState
		}
		if call.Log != nil && call.LogLevel != "" && !c.logging.Load() && hello.capabilities.Get("logging") != nil {
			c.enableLogging(ctx)
		}
	}
	if call.Method == "completion/complete" && hello.version < "2025-06-18" {
		ex.params = params.Without("context")
	}
	changes := c.changes.Load()
	if err := c.begin(ctx, ex); err != nil {
		return nil, err
	}
	result, err := ex.follow(ctx, call)
	gone := call.Method == "tools/call" && saysUnknownTool(result, err)
	if gone {
		c.refresh(toolList)
	}
	if gone || err == nil && c.changes.Load() != changes {
		c.awaitRefreshFor(ctx, changeWait, toolList)
	}
	if err == nil {
		c.served.Store(true)
		return result, nil
	}
	if e := wire.PeerError(err); e != nil && e.Code == jsonrpc.CodeMethodNotFound && call.Method == "completion/complete" {
		return wire.NoCompletions(), nil // see setServerInfo
	}
	return nil, c.checkSession(ctx, ex, err)
}

// enableLogging asks an old server for its whole log, since the level is the
// session's. Each call then gets the part that it asked for.
func (c *conn) enableLogging(ctx context.Context) {
	bounded, cancel := context.WithTimeout(ctx, windDown)
	defer cancel()
	_, _ = c.request(bounded, "logging/setLevel", rawjson.Object{{Name: "level", Value: rawjson.Quote(wire.LowestLogLevel)}})
	if ctx.Err() == nil {
		c.logging.Store(true)
	}
}

// follow waits for the result of a call, or parks it at a question.
func (ex *exchange) follow(ctx context.Context, call *Call) (rawjson.Object, error) {
	result, q, err := ex.await(ctx, call)
	if q != nil {
		return ex.conn.cfg.Pool.parked.park(ctx, ex, q, call)
	}
	if wire.PeerError(err) == nil && !result.True("isError") {
		return result, err
	}
	// The server's echo of a refusal is often misleading.
	ex.conn.mu.Lock()
	refusal := ex.refusal
	ex.conn.mu.Unlock()
	if refusal != nil {
		return nil, refusal
	}
	if e := wire.PeerError(err); e != nil && e.Code == mcp.CodeURLElicitationRequired {
		data, _ := rawjson.ParseObject(e.Data)
		elicitations, _ := rawjson.ParseArray(data.Get("elicitations"))
		for _, params := range elicitations {
			ex.conn.expectCompletion(params, call)
		}
	}
	return result, err
}
