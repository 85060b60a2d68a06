package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"iter"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

func (g *Gateway) callTool(ctx context.Context, r *request) (rawjson.Object, error) {
	name, start := r.Params.Text("name"), time.Now()
	result, err := g.host.CallTool(ctx, &r.client, name, r.Params.Get("arguments"))
	if errors.Is(err, ErrUnknownTool) {
		return nil, badParams("unknown tool %q", name)
	}
	if pause, ok := errors.AsType[*ask.Pause](result.Err); ok && r.NewEra {
		err = canAnswer(r, pause)
		if err == nil {
			return nil, pause // the call is not over, so OnCall waits
		}
	}
	g.report(name, result.Source, start, err != nil || result.Fields.True("isError"))
	switch {
	case err != nil:
		return nil, err
	case wire.PeerError(result.Err) != nil: // one that a Go tool has wrapped is that tool's own failure
		return nil, result.Err
	}
	return g.relink(ctx, r, result.Server, resultFor(result.Fields, r.NewEra), "content"), nil
}

// canAnswer returns an error if a question of our own is of a kind that the client does not take.
func canAnswer(r *request, pause *ask.Pause) error {
	if pause.Relayed {
		return nil
	}
	state := pause.State()
	_, question := state.Next()
	return r.CanAnswer(wire.Elicit, question.Params())
}

func (g *Gateway) report(tool, source string, start time.Time, failed bool) {
	if g.opts.OnCall == nil {
		return
	}
	defer func() {
		if v := recover(); v != nil {
			g.opts.Log.Error("panic in OnCall", "tool", tool, "panic", v)
		}
	}()
	g.opts.OnCall(tool, source, time.Since(start), failed)
}

// encodeTools returns MCP's array of tools. Old-era clients reject the whole of it
// for one output schema that is not an object's.
func encodeTools(tools iter.Seq[rawjson.Object], newEra bool) json.RawMessage {
	list := []byte{'['}
	for tool := range tools {
		if len(list) > 1 {
			list = append(list, ',')
		}
		if !newEra && tool.Object("outputSchema").Text("type") != "object" {
			tool = tool.Without("outputSchema")
		}
		list = tool.Append(list)
	}
	return append(list, ']')
}

// resultFor returns a result as a client of that era takes it. Old-era clients reject
// structured content that is not an object.
func resultFor(result rawjson.Object, newEra bool) rawjson.Object {
	structured := result.Get("structuredContent")
	if newEra || structured == nil || rawjson.IsObject(structured) {
		return result
	}
	if blocks, _ := rawjson.ParseArray(result.Get("content")); len(blocks) == 0 { // it would be lost
		result = result.With("content", wire.TextContent(structured).Value)
	}
	return result.Without("structuredContent")
}
