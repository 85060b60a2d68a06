package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// interactive returns a method that may report to its client or ask it something. An
// old-era client is asked while the request waits. A new-era one gets the questions
// as the result, and sends the request again with the answers.
func interactive(run method) method {
	return func(g *Gateway, ctx context.Context, r *request) (rawjson.Object, error) {
		if r.fromGo {
			return run(g, ctx, r)
		}
		journal, err := g.resume(ctx, r)
		if err != nil {
			return nil, err
		}
		r.client = ask.Client{Remote: true, ComesBack: r.NewEra, Meta: r.Meta(), MCP: r.Request, Journal: journal}
		if !r.NewEra {
			r.client.Wait = r.Ask
		}
		if r.WantsProgress() {
			r.client.Progress = r.Progress
		}
		result, err := run(g, ctx, r)
		if pause, ok := errors.AsType[*ask.Pause](err); ok {
			return g.suspend(ctx, r, pause)
		}
		refusal := wire.PeerError(err)
		if visits := repair.Visits(refusal); visits != nil && r.NewEra && r.Method != "completion/complete" {
			return askToVisit(r, refusal, visits)
		}
		return result, err
	}
}

// suspend returns the input_required result for a pause.
func (g *Gateway) suspend(ctx context.Context, r *request, pause *ask.Pause) (rawjson.Object, error) {
	state := pause.State()
	requests := state.Requests
	if state.Origin != "" {
		state.Requests = nil // the server or agent that asked gets all the responses, so their keys need no record
	}
	text, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	return wire.NeedsInput(requests, rawjson.Quote(g.opts.Box.Seal(text, g.purpose(ctx, r)))), nil
}

// resume returns the journal of a request, with the answers that it has come back with.
func (g *Gateway) resume(ctx context.Context, r *request) (*ask.Journal, error) {
	token, responses := r.Params.Text("requestState"), r.Params.Object("inputResponses")
	switch {
	case !r.NewEra || token == "" && responses == nil:
		return &ask.Journal{}, nil
	case token == visitState:
		return &ask.Journal{}, checkVisited(responses)
	case token == "":
		return ask.Unprompted(responses), nil
	}
	text, err := g.opts.Box.Open(ctx, token, g.purpose(ctx, r))
	if errors.Is(err, seal.ErrInvalid) {
		return nil, badParams("%v", err)
	}
	if err != nil {
		g.opts.Log.Error("ledger", "error", err)
		return nil, errors.New("the answer can't be recorded now, so nothing ran; send it again")
	}
	state, err := ask.ParseState(text)
	if err != nil {
		return nil, badParams("invalid requestState: it is from another version of this server")
	}
	state.Responses = responses
	return state.Resume(), nil
}

// purpose says whose request a sealed state belongs to, and which. A client may
// write the same arguments in another order.
func (g *Gateway) purpose(ctx context.Context, r *request) []byte {
	args, _ := rawjson.Canonical(rawjson.OrEmpty(r.Params.Get("arguments")))
	return fmt.Appendf(nil, "%q %q %q %q %s", g.host.Caller(ctx), r.Method, r.Params.Text("name"), r.Params.Text("uri"), args)
}
