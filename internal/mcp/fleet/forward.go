package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Request is an MCP request for a server.
type Request struct {
	Method string
	Target string // the tool, prompt or resource that it is about
	Params rawjson.Object
	Meta   json.RawMessage // may be nil

	TaskSupport string // of an old-era tool: "required", "optional", or anything else for none
}

// personOnly is the capabilities of a client that is no MCP client, and so has only people to ask.
var personOnly = json.RawMessage(`{"elicitation":{"form":{},"url":{}}}`)

// Forward sends a request to the instance of the caller of ctx and a client, and returns its result. The error is an
// [*ask.Pause] if the server wants input that the client has to come back with.
func (s *Server) Forward(ctx context.Context, client *ask.Client, r Request) (rawjson.Object, error) {
	if s.perCaller() {
		return s.forwardSignedIn(ctx, client, r)
	}
	return s.forward(ctx, client, r)
}

func (s *Server) forward(ctx context.Context, client *ask.Client, r Request) (rawjson.Object, error) {
	call := &upstream.Call{Caller: s.cfg.Caller(ctx), Method: r.Method, Params: r.Params, Progress: client.Progress, Ask: client.Waiter()}
	call.Capabilities = personOnly
	if peer := client.MCP; peer != nil {
		call.Session, call.Capabilities, call.Completed, call.LogLevel = peer.Session(), peer.Capabilities(), peer.Completed, peer.LogLevel()
		if call.LogLevel != "" {
			call.Log = peer.Log
		}
	}
	if r.Meta != nil {
		var err error
		call.Meta, err = rawjson.ParseObject(r.Meta)
		if err != nil {
			return nil, fmt.Errorf("invalid Meta: %w", err)
		}
	}
	if wait := call.Ask; wait != nil {
		call.Ask = func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			return wait(ctx, method, ask.FromServer(s.Name, method, params))
		}
	}
	var unanswered error
	if client.Kind() == ask.Nobody {
		call.Unattended = true
		call.Ask = func(_ context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			unanswered = fmt.Errorf("server %q sent %s, and there is nobody to ask (set WaitFor): %s", s.Name, method, ask.RequestOf(params).Message)
			return nil, errors.New("there is nobody to ask")
		}
	}
	var responses rawjson.Object
	var state json.RawMessage
	if client.Journal.Resumed() {
		responses, state = client.Journal.Responses(s.origin(client, &r))
	}
	in, err := s.acquire(ctx, client.MCP)
	if err != nil {
		return nil, err
	}
	defer in.release()
	if err := in.account.Require(ctx); err != nil {
		return nil, fmt.Errorf("server %q: the call did not run: %w", s.Name, err)
	}
	var result rawjson.Object
	if rawjson.IsObject(state) { // a server's own state is a string
		result, err = in.resumeTask(ctx, call, client, state, responses)
	} else {
		call.Params = withAnswers(call.Params, state, responses)
		result, err = in.call(ctx, call, client, &r)
	}
	switch resultType := result.Get("resultType"); {
	case unanswered != nil && (err != nil || result.True("isError")):
		return nil, unanswered
	case err != nil:
		return nil, in.explain(err)
	case string(resultType) == wire.InputRequired:
		pause := client.Pause(s.nameIn(result.Object("inputRequests")), s.origin(client, &r), result.Get("requestState"))
		pause.Relayed = true
		pause.Abandon = func(ctx context.Context) { in.abandon(ctx, call, result.Get("requestState")) }
		return nil, pause
	case resultType != nil && string(resultType) != `"complete"`:
		return nil, fmt.Errorf("server %q gave a result of the type %.100s, which toolmux can't carry", s.Name, resultType)
	}
	return withoutHop(result), nil
}

// nameIn returns MCP's inputRequests with the server named in each.
func (s *Server) nameIn(requests rawjson.Object) rawjson.Object {
	named := slices.Clone(requests)
	for i, m := range requests {
		if request, err := rawjson.ParseObject(m.Value); err == nil {
			named[i].Value = request.With("params", ask.FromServer(s.Name, request.Text("method"), request.Get("params"))).JSON()
		}
	}
	return named
}

// withAnswers returns the params of a request that is made again. Both state and responses may be nil.
func withAnswers(params rawjson.Object, state json.RawMessage, responses rawjson.Object) rawjson.Object {
	if state != nil {
		params = params.With("requestState", state)
	}
	if responses != nil {
		params = params.With("inputResponses", responses.JSON())
	}
	return params
}

// origin tells a request from the others of one call. It is stored, so its form must not change.
func (s *Server) origin(client *ask.Client, r *Request) string {
	return fmt.Sprintf("%q %s %q %s", s.Name, r.Method, r.Target, client.Scope)
}

// resumes reports whether a client has come back to a request that the server has begun.
func (s *Server) resumes(client *ask.Client) bool {
	return client.Journal.HasStateFor(strconv.Quote(s.Name))
}

// withoutHop removes from a result what speaks only of the hop that it came over.
func withoutHop(result rawjson.Object) rawjson.Object {
	meta := result.Object("_meta")
	switch rest := meta.Without(mcp.MetaKeyServerInfo, wire.RelatedTask); {
	case len(rest) == len(meta):
		return result.Without("resultType")
	case len(rest) == 0:
		return result.Without("resultType", "_meta")
	default:
		return result.Without("resultType").With("_meta", rest.JSON())
	}
}
