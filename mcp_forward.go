package toolmux

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
)

// mcpTool returns the tool that a server's definition describes, under a name.
func mcpTool(server *mcpServer, name string, definition rawjson.Object, waitFor WaitFor) Tool {
	info := mcpToolInfo(server.name, definition)
	info.Name = name
	originalName := definition.Get("name")
	return &funcTool{info, func(ctx context.Context, args json.RawMessage) (*Result, error) {
		meta := routeFrom(ctx).meta
		f := frameFrom(ctx)
		if f != nil {
			meta = f.call.Meta
		}
		// Arguments go into the message as they are, so they must be known to be one object.
		if f == nil || !sameBytes(f.checked, args) {
			if _, err := rawjson.ParseObject(args); err != nil {
				return nil, fmt.Errorf("invalid arguments: %w", err)
			}
		}
		params := rawjson.Object{{Name: "name", Value: originalName}, {Name: "arguments", Value: args}}
		fields, err := forward(withWaitFor(ctx, waitFor), server, "tools/call", info.OriginalName, params, meta)
		if err != nil {
			return nil, err
		}
		return &Result{fields: fields, server: server.name}, nil
	}}
}

func sameBytes(a, b []byte) bool { return len(a) == len(b) && len(a) > 0 && &a[0] == &b[0] }

var personOnly = json.RawMessage(`{"elicitation":{"form":{},"url":{}}}`)

// forward sends a request about target to a server, for the caller on the route
// of ctx. The error is a *pause if the server wants input that can't be waited for.
func forward(ctx context.Context, server *mcpServer, method, target string, params rawjson.Object, meta json.RawMessage) (rawjson.Object, error) {
	rt := routeFrom(ctx)
	call := &upstream.Call{Method: method, Params: params, Party: rt.caller.Name, Progress: rt.progress, Ask: rt.ask}
	if r := rt.request; r != nil {
		call.Owner, call.Capabilities, call.Completed = r.Client(), r.Capabilities(), r.Completed
		if call.LogLevel = r.LogLevel(); call.LogLevel != "" {
			call.Log = r.Log
		}
	} else { // each call is its own owner, and only people can answer
		call.Owner, call.Capabilities = call, personOnly
	}
	if meta != nil {
		var err error
		if call.Meta, err = rawjson.ParseObject(meta); err != nil {
			return nil, fmt.Errorf("invalid Meta: %w", err)
		}
	}
	var unanswered error
	if rt.ask == nil && !rt.resumes {
		call.Ask = func(_ context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			unanswered = fmt.Errorf("server %q sent %s, and there is nobody to ask (set WaitFor): %s", server.name, method, requestOf(params).Message)
			return nil, errors.New("there is nobody to ask")
		}
	}
	origin := func() string { return fmt.Sprintf("%q %s %q %s", server.name, method, target, scopeOf(ctx)) }
	if rt.replay != nil {
		responses, state := rt.replay.take(origin())
		if call.Params = call.Params.With("requestState", state); responses != nil {
			call.Params = call.Params.With("inputResponses", responses.JSON())
		}
	}
	result, err := server.link.Do(ctx, call)
	switch {
	case unanswered != nil && (err != nil || result.True("isError")):
		return nil, unanswered
	case err != nil:
		return nil, err
	case string(result.Get("resultType")) == `"input_required"`:
		return nil, rt.replay.pause(pauseState{Requests: result.Object("inputRequests"), Origin: origin(), OriginState: result.Get("requestState"), relayed: true})
	case result.Get("resultType") != nil && string(result.Get("resultType")) != `"complete"`:
		return nil, fmt.Errorf("server %q gave a result of the type %.100s, which toolmux can't carry", server.name, result.Get("resultType"))
	}
	return withoutHop(result), nil
}

// withoutHop removes from a result what speaks only of the hop that it came over.
func withoutHop(result rawjson.Object) rawjson.Object {
	meta := result.Object("_meta")
	switch rest := meta.Without(mcp.MetaKeyServerInfo); {
	case len(rest) == len(meta):
		return result.Without("resultType")
	case len(rest) == 0:
		return result.Without("resultType", "_meta")
	default:
		return result.Without("resultType").With("_meta", rest.JSON())
	}
}
