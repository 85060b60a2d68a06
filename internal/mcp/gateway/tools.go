package gateway

import (
	"context"
	"errors"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

func (g *Gateway) callTool(ctx context.Context, r *request) (rawjson.Object, error) {
	start := time.Now()
	name, err := g.exposedName(ctx, r)
	if err != nil {
		return nil, err
	}
	result, err := g.host.CallTool(ctx, &r.client, name, r.Params.Get("arguments"))
	if unknown, ok := errors.AsType[UnknownToolError](err); ok {
		return nil, badParams("%s", unknown)
	}
	if pause, ok := errors.AsType[*ask.Pause](result.Err); ok && r.client.ComesBack {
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
	return g.relink(ctx, r, result.Server, result.Fields, "content"), nil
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
