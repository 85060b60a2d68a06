package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

// A gatewayHost is a toolkit as a [gateway.Host].
type gatewayHost struct {
	tk       *Toolkit
	fixed    *exposure // nil follows the toolkit's config
	endpoint string    // "" for the whole of that
}

func (h *gatewayHost) whole(s *state) *exposure { return cmp.Or(h.fixed, s.exposure) }

// nothing is the exposure of an endpoint that a reload has removed.
var nothing = &exposure{only: map[string]bool{}}

func (h *gatewayHost) exposure(s *state) *exposure {
	if h.endpoint == "" {
		return h.whole(s)
	}
	return cmp.Or(h.whole(s).endpoint(s, h.endpoint), nothing)
}

func (h *gatewayHost) Caller(ctx context.Context) string { return recordFrom(ctx).call.Caller.Name }

func (h *gatewayHost) ListOwn(ctx context.Context, client ask.MCPClient) { h.tk.listOwn(ctx, client) }

func (h *gatewayHost) Look(ctx context.Context, client ask.MCPClient) gateway.Sight {
	s, caller := h.tk.snapshotFor(ctx, client), CallerFrom(ctx)
	key := s.variant
	if !caller.unrestricted() {
		key = fmt.Sprintf("%q%s", caller.Tools, key)
	}
	if showsPages(client) {
		key = "apps " + key
	}
	x := h.exposure(s.state).to(client)
	return gateway.Sight{Version: s.state, Key: key, Contents: func() gateway.Contents { return contents(s, caller, x) }}
}

// contents shows a caller the resources, prompts and instructions of the MCP servers that
// it may use a tool of, or is granted whole.
func contents(s *snapshot, caller Caller, x *exposure) gateway.Contents {
	shown := map[string]bool{}
	for _, e := range s.entries {
		if (e.info.Source == SourceMCP || e.replaces.Kind == kindMCP) && x.reaches(&caller, e) {
			shown[e.info.Server] = true
		}
	}
	contents := gateway.Contents{HasServers: len(s.servers) > 0, Callers: s.callers, Alone: x.server != ""}
	if tool, skills := s.skillsFor(&caller); skills != nil && x.reaches(&caller, tool) {
		contents.Skills = skills.catalog
	}
	for _, server := range s.servers {
		if shown[server.Name] || x.only == nil && x.wouldReach(&caller, server.Name, "*") {
			shown[server.Name], contents.Servers = true, append(contents.Servers, server)
		}
	}
	contents.Prompts = slices.DeleteFunc(slices.Clone(s.prompts), func(p gateway.Prompt) bool { return !shown[p.Server.Name] })
	if x.server != "" {
		for i, p := range contents.Prompts {
			contents.Prompts[i].Name = p.Definition.Text("name")
		}
	}
	if x.apps {
		contents.AppTools = appTools(s, &caller, x)
	}
	contents.Tools = func(yield func(string, rawjson.Object) bool) {
		for _, e := range s.listed(&caller, x) {
			info := e.info
			info.Name = x.nameOf(e)
			if !yield(info.Server, info.object()) {
				return
			}
		}
	}
	return contents
}

func (h *gatewayHost) Outages(ctx context.Context) (sentences []string) {
	s, caller := h.tk.state.Load(), CallerFrom(ctx)
	for _, m := range s.mounts {
		if outage := m.outage(); outage != "" && h.exposure(s).mayKnowOf(&caller, m) {
			sentences = append(sentences, "The "+outage+".")
		}
	}
	const most = 10
	if len(sentences) > most {
		sentences = append(sentences[:most], fmt.Sprintf("So it is with %d more servers.", len(sentences)-most))
	}
	return sentences
}

// outage says what keeps a server from working, or returns "". It leaves out the cause, which may hold the server's stderr.
func (m *mount) outage() string {
	if m.kind != kindMCP && m.kind != kindOpenAPI && m.kind != kindAgents {
		return ""
	}
	switch status := m.source.status(); {
	case status.State == StateNeedsAuth:
		return fmt.Sprintf("server %q needs a sign-in before its tools work: run %s where the gateway runs", m.name, cmdline.Hint("login", m.name))
	case status.Err != nil:
		return fmt.Sprintf("server %q has failed, so its tools are unavailable for now; the gateway's log says why", m.name)
	}
	return ""
}

// mayKnowOf reports whether a caller could use some tool of a source, whatever tools that has.
func (x *exposure) mayKnowOf(caller *Caller, m *mount) bool {
	var candidates []string // names of tools, and patterns that stand for some
	naming := m.naming()
	for name := range x.only {
		if tool, ok := strings.CutPrefix(name, naming.Stem()); ok && m.prefix != "" {
			candidates = append(candidates, tool)
		}
	}
	if x.only == nil {
		for _, pattern := range slices.Concat([]string{"*"}, caller.Tools, x.patterns) {
			candidates = append(candidates, pattern[strings.LastIndexByte(pattern, '/')+1:])
		}
	}
	return slices.ContainsFunc(candidates, func(tool string) bool { return x.wouldReach(caller, m.name, tool) })
}

// wouldReach reports whether the caller's and the endpoint's patterns let out such a tool of a server, if it had one.
func (x *exposure) wouldReach(caller *Caller, server, tool string) bool {
	info := &ToolInfo{Server: server, OriginalName: tool}
	return caller.mayUse(info) && x.covers(info)
}

// whyUnknown returns what to add to the error for a tool that a caller lacks: that its server
// is out of service, or which of the caller's tools may be meant. It may be "".
func (s *snapshot) whyUnknown(caller *Caller, x *exposure, name string) string {
	for _, m := range s.mounts {
		naming := m.naming()
		if pointsHere := x.server != "" || m.prefix != "" && strings.HasPrefix(name, naming.Stem()); pointsHere && x.mayKnowOf(caller, m) {
			if outage := m.outage(); outage != "" {
				return "; the " + outage
			}
		}
	}
	near := names.Suggest(name, func(yield func(string) bool) {
		for _, e := range s.entries {
			if x.reaches(caller, e) && !yield(x.nameOf(e)) {
				return
			}
		}
	})
	if near == "" {
		return ""
	}
	return fmt.Sprintf("; did you mean %q?", near)
}

// appTools returns the tools that pages may call, of the servers that have pages.
func appTools(s *snapshot, caller *Caller, x *exposure) (tools []gateway.AppTool) {
	hasPages := map[string]bool{}
	for _, server := range s.servers {
		hasPages[server.Name] = len(server.Pages()) > 0
	}
	for _, e := range s.entries {
		if hasPages[e.info.Server] && x.reaches(caller, e) && wire.VisibleTo(e.info.Meta, "app") {
			tools = append(tools, gateway.AppTool{Name: x.nameOf(e), Server: e.info.Server, OriginalName: e.info.OriginalName})
		}
	}
	return tools
}

func (h *gatewayHost) AwaitLoad(ctx context.Context) {
	h.tk.state.Load().await(ctx, func(m *mount) bool { return m.initial })
}

// find returns a tool and the exposure that lets it out. The tool may be on its way, if
// the toolkit is still loading.
func (h *gatewayHost) find(ctx context.Context, client ask.MCPClient, name string) (e *entry, x *exposure, err error) {
	caller := &recordFrom(ctx).call.Caller
	pick := func(s *snapshot) *entry {
		x = h.exposure(s.state)
		return s.find(caller, x.to(client), name)
	}
	e, err = h.tk.lookUp(ctx, client, h.exposure, name, pick)
	if errors.Is(err, ErrToolNotFound) {
		h.AwaitLoad(ctx)
		e, err = h.tk.lookUp(ctx, client, h.exposure, name, pick)
	}
	return e, x, err
}

func (h *gatewayHost) InputSchema(ctx context.Context, client ask.MCPClient, tool string) json.RawMessage {
	e, _, err := h.find(ctx, client, tool)
	if err != nil {
		return nil
	}
	return rawjson.OrEmpty(e.info.InputSchema)
}

func (h *gatewayHost) CallTool(ctx context.Context, client *ask.Client, tool string, args json.RawMessage) (gateway.Result, error) {
	from := record{call: Call{Caller: CallerFrom(ctx)}, client: *client, args: args}
	e, x, err := h.find(ctx, client.MCP, tool)
	if err != nil {
		why := ""
		if s := h.tk.snapshotFor(ctx, client.MCP); errors.Is(err, ErrToolNotFound) {
			why = s.whyUnknown(&from.call.Caller, h.exposure(s.state), tool)
			err = fmt.Errorf("%w%s", err, why)
		}
		err = h.tk.reportRefusal(ctx, &from, ToolInfo{Name: tool}, args, err)
		if errors.Is(err, ErrToolNotFound) {
			err = gateway.UnknownToolError(fmt.Sprintf("unknown tool %q%s", tool, why))
		}
		return gateway.Result{}, err
	}
	result, err := h.tk.run(ctx, &from, x, e, args)
	if err != nil {
		return gateway.Result{Source: string(e.info.Source)}, err
	}
	return gateway.Result{Fields: result.object(), Source: string(e.info.Source), Server: result.server, Err: result.err}, nil
}

func (h *gatewayHost) Track(ctx context.Context, client *ask.Client, method, target string, args json.RawMessage, send func() (rawjson.Object, error)) (rawjson.Object, error) {
	return h.tk.track(ctx, client, method, target, args, send)
}

// newGateway returns a gateway whose exposure is cfg's or, for a nil cfg, follows the
// toolkit's config. It serves one endpoint of that, or for "" the whole. It uses the StateKey
// only with a ledger, without which an answer would work once in each process.
func (tk *Toolkit) newGateway(cfg *MCPServeConfig, ledger Ledger, endpoint string) *gateway.Gateway {
	return tk.newHost(cfg, endpoint).newGateway(tk.mcpServeConfig(cfg), ledger)
}

func (tk *Toolkit) newHost(cfg *MCPServeConfig, endpoint string) *gatewayHost {
	host := &gatewayHost{tk: tk, endpoint: endpoint}
	if cfg != nil {
		host.fixed = cfg.exposure()
	}
	return host
}

func (h *gatewayHost) newGateway(cfg *MCPServeConfig, ledger Ledger) *gateway.Gateway {
	opts := gateway.Options{Name: cmp.Or(cfg.Name, "toolmux"), Version: cmp.Or(cfg.Version, libraryVersion()), Box: seal.New("", nil), NoTasks: cfg.Stateless, Log: h.tk.log}
	if ledger != nil {
		key := cfg.StateKey
		if key != "" && h.endpoint != "" { // at another endpoint, the same name may be another tool
			key += "/" + h.endpoint
		}
		opts.Box = seal.New(key, ledger.Spend)
	}
	if onCall := cfg.OnCall; onCall != nil {
		opts.OnCall = func(tool, source string, took time.Duration, failed bool) {
			onCall(CallEvent{tool, Source(source), took, failed})
		}
	}
	g := gateway.New(h, opts)
	g.Server.Budgets = h.tk.budgets
	return g
}

// SkillFilter lets a caller read a skill's files as resources if the skill tool would load that
// skill for it unasked. A tool whose arguments have been reshaped might not, so it allows none.
func (h *gatewayHost) SkillFilter(ctx context.Context) func(name string) bool {
	s, caller := h.tk.snapshot(), CallerFrom(ctx)
	tool, _ := s.skillsFor(&caller)
	return func(name string) bool {
		if tool == nil || !bytes.Equal(tool.info.InputSchema, tool.original.InputSchema) {
			return false
		}
		if s.rules == nil {
			return true
		}
		asks, denial := tool.rulesOf(s.rules).judge(&caller, rawjson.Object{{Name: "name", Value: rawjson.Quote(name)}}.JSON())
		return denial == nil && len(asks) == 0
	}
}
