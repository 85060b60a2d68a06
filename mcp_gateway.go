package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// A gateway answers MCP requests from a toolkit, whatever transport they came by.
// It is the backend of its inbound server.
type gateway struct {
	tk     *Toolkit
	cfg    *MCPServeConfig // nil follows the toolkit's config
	latest atomic.Pointer[exposure]
	server *inbound.Server
	onCall func(CallEvent)
	box    *seal.Box
	links  resources.Links

	mu     sync.Mutex
	viewed *catalog
	views  map[string]*view
}

// newGateway uses the config's StateKey only with a ledger, without which an answer
// would work once in each process.
func newGateway(tk *Toolkit, cfg *MCPServeConfig, ledger Ledger) *gateway {
	g := &gateway{tk: tk, cfg: cfg, box: seal.New("", nil)}
	cfg = cmp.Or(cfg, tk.configured().config.MCPServer, &MCPServeConfig{})
	g.onCall = cfg.OnCall
	g.exposure()
	if ledger != nil {
		g.box = seal.New(cfg.StateKey, ledger.Spend)
	}
	impl := &mcp.Implementation{Name: cmp.Or(cfg.Name, "toolmux"), Version: cmp.Or(cfg.Version, libraryVersion())}
	g.server = inbound.NewServer(impl, g, tk.log)
	return g
}

// exposure returns what is let out now. A reload that narrows it holds at once,
// and one that drops the whole section widens nothing.
func (g *gateway) exposure() *exposure {
	cfg, x := cmp.Or(g.cfg, g.tk.catalog().config.MCPServer), g.latest.Load()
	if x == nil || x.cfg != cfg && cfg != nil {
		x = newExposure(g.tk, cfg)
		g.latest.Store(x)
	}
	return x
}

func (g *gateway) close() { g.server.Close() }

func libraryVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range append(info.Deps, &info.Main) {
			if module.Path == "github.com/toolmux/toolmux" && module.Version != "" {
				return module.Version
			}
		}
	}
	return "(devel)"
}

// Describe implements [inbound.Backend]. A session's capabilities are fixed at its
// start, so they cover whatever a server that is not up yet may offer.
func (g *gateway) Describe(ctx context.Context) (instructions string, more bool) {
	return g.view(ctx).instructions(), len(g.tk.mcp.servers()) > 0
}

// InputSchema implements [inbound.Backend].
func (g *gateway) InputSchema(ctx context.Context, tool string) json.RawMessage {
	if e := g.await(ctx, tool); e != nil {
		return e.info.InputSchema
	}
	return nil
}

// await finds a tool, which may be on its way if the toolkit is still loading.
func (g *gateway) await(ctx context.Context, name string) *entry {
	caller := &routeFrom(ctx).caller
	if e := g.exposure().find(caller, name); e != nil {
		return e
	}
	g.tk.awaitLoad(ctx)
	return g.exposure().find(caller, name)
}

// Handle implements [inbound.Backend].
func (g *gateway) Handle(ctx context.Context, r *inbound.Request) (rawjson.Object, error) {
	switch r.Method {
	case "tools/call":
		return g.converse(ctx, r, g.callTool)
	case "prompts/get":
		return g.converse(ctx, r, g.limited(g.getPrompt))
	case "resources/read":
		return g.converse(ctx, r, g.limited(g.readResource))
	case "completion/complete":
		return g.converse(ctx, r, g.complete)
	}
	if r.Params.Text("cursor") != "" {
		return nil, badParams("unknown cursor: each list is one page")
	}
	var list rawjson.Member
	switch v := g.view(ctx); {
	case r.Method == "prompts/list":
		list = rawjson.Member{Name: "prompts", Value: v.encodePrompts()}
	case r.Method == "resources/list":
		list = rawjson.Member{Name: "resources", Value: v.resources().Resources()}
	case r.Method == "resources/templates/list":
		list = rawjson.Member{Name: "resourceTemplates", Value: v.resources().Templates()}
	case r.NewEra:
		list = rawjson.Member{Name: "tools", Value: v.newTools()}
	default:
		list = rawjson.Member{Name: "tools", Value: v.oldTools()}
	}
	return cacheable(rawjson.Object{list}, r.NewEra), nil
}

// cacheable adds the cache hints that the new era requires, where they are missing.
func cacheable(result rawjson.Object, newEra bool) rawjson.Object {
	if newEra && result.Get("ttlMs") == nil {
		result = result.With("ttlMs", json.RawMessage("0"))
	}
	if newEra && result.Get("cacheScope") == nil {
		result = result.With("cacheScope", json.RawMessage(`"private"`))
	}
	return result
}

func badParams(format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf(format, args...)}
}

type answerFunc func(context.Context, *inbound.Request) (rawjson.Object, error)

// converse runs a request that may report to its client or ask it something. An
// old-era client is asked while the request waits. A new-era one gets the questions
// as the result, and sends the request again with the answers.
func (g *gateway) converse(ctx context.Context, r *inbound.Request, run answerFunc) (rawjson.Object, error) {
	rt := &route{caller: routeFrom(ctx).caller, meta: r.Meta(), remote: true, request: r, resumes: r.NewEra}
	if r.WantsProgress() {
		rt.progress = r.Progress
	}
	var err error
	if !r.NewEra {
		rt.ask = r.Ask
	} else if rt.replay, err = g.resume(ctx, r, &rt.caller); err != nil {
		return nil, err
	}
	result, err := run(context.WithValue(ctx, routeKey{}, rt), r)
	if p, ok := errors.AsType[*pause](err); ok {
		return g.suspend(r, &rt.caller, p)
	}
	return result, err
}

// suspend returns the input_required result for a pause.
func (g *gateway) suspend(r *inbound.Request, caller *Caller, p *pause) (rawjson.Object, error) {
	state := p.pauseState
	state.Caller, state.Args = "", nil // the seal covers them
	if p.Origin != "" {
		state.Requests = nil // it knows what it asked
	}
	text, err := json.Marshal(state)
	if err != nil {
		return nil, err
	}
	result := rawjson.Object{{Name: "resultType", Value: json.RawMessage(`"input_required"`)}}
	if p.Requests != nil {
		result = result.With("inputRequests", p.Requests.JSON())
	}
	return result.With("requestState", rawjson.Quote(g.box.Seal(text, purpose(r, caller)))), nil
}

// resume returns the answers that a request has come back with, or nil.
func (g *gateway) resume(ctx context.Context, r *inbound.Request, caller *Caller) (*replay, error) {
	token, responses := r.Params.Text("requestState"), r.Params.Object("inputResponses")
	state := pauseState{Origin: anyOrigin}
	if token != "" {
		text, err := g.box.Open(ctx, token, purpose(r, caller))
		if errors.Is(err, seal.ErrInvalid) {
			return nil, badParams("%v", err)
		}
		if err != nil {
			g.tk.log.Error("ledger", "error", err)
			return nil, errors.New("the answer can't be recorded now, so nothing ran; send it again")
		}
		if state = (pauseState{}); json.Unmarshal(text, &state) != nil || state.Version != pauseVersion {
			return nil, badParams("invalid requestState: it is from another version of this server")
		}
	} else if responses == nil {
		return nil, nil
	}
	return state.resume(responses), nil
}

// purpose says whose request a sealed state belongs to, and which. A client may
// write the same arguments in another order.
func purpose(r *inbound.Request, caller *Caller) []byte {
	args := jsontext.Value(orEmpty(r.Params.Get("arguments"))).Clone()
	_ = args.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false), jsontext.AllowInvalidUTF8(false), jsontext.AllowDuplicateNames(false))
	return fmt.Appendf(nil, "%q %q %q %q %s", caller.Name, r.Method, r.Params.Text("name"), r.Params.Text("uri"), args)
}

func (g *gateway) callTool(ctx context.Context, r *inbound.Request) (rawjson.Object, error) {
	name, args := r.Params.Text("name"), r.Params.Get("arguments")
	var start time.Time
	if g.onCall != nil {
		start = time.Now()
	}
	var result *Result
	var err error
	source := SourceBuiltin
	if tool := g.exposure().findSearch(name); tool != nil {
		result, err = g.tk.contain(ctx, &Call{Tool: tool.Info()}, func(ctx context.Context, _ *Call) (*Result, error) { return tool.Execute(ctx, args) })
	} else if e := g.await(ctx, name); e != nil {
		source = e.info.Source
		result, err = g.tk.call(ctx, name, args, true)
	} else {
		return nil, badParams("unknown tool %q", name)
	}
	if err == nil && result.pause != nil && r.NewEra {
		key, _ := result.pause.next()
		if err = r.CanAnswer(methodElicit, result.pause.Requests.Object(key).Get("params")); err == nil || result.pause.relayed {
			return nil, result.pause // the call is not over, so OnCall waits
		}
	}
	if g.onCall != nil {
		g.report(CallEvent{name, source, time.Since(start), err != nil || result.IsError()})
	}
	switch {
	case errors.Is(err, ErrToolNotFound):
		return nil, badParams("unknown tool %q", name)
	case err != nil:
		return nil, err
	case result.protocolError() != nil:
		return nil, result.protocolError()
	}
	return g.relink(ctx, result.server, resultFor(result, r.NewEra), "content"), nil
}

func (g *gateway) report(event CallEvent) {
	defer func() {
		if v := recover(); v != nil {
			g.tk.log.Error("panic in OnCall", "tool", event.Name, "panic", v)
		}
	}()
	g.onCall(event)
}
