package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

// MCPServeConfig configures the MCP server that a toolkit is served as.
type MCPServeConfig struct {
	Name    string `json:"name"`    // default "toolmux"
	Version string `json:"version"` // default: the library's

	// Tools narrows what is listed and can be called. Nil means every tool, and an
	// empty list none. Unknown names are ignored.
	Tools []string `json:"tools"`

	// Search lists the [Toolkit.SearchTools] and those in AlwaysShow in place of
	// the whole list.
	Search     bool     `json:"search"`
	AlwaysShow []string `json:"alwaysShow"`
	// MaxNameLength cuts the longer names in a list of tools, for clients that add a prefix. It is 0 or from 24 to 64.
	MaxNameLength int `json:"maxNameLength"`

	// Endpoints serves parts of the toolkit, each at /mcp/NAME. Each server, OpenAPI document and
	// agent is also served alone at /mcp/SERVER, with its own names. An endpoint only narrows:
	// Tools, the caller's rights and the rules still hold.
	Endpoints map[string]EndpointConfig `json:"endpoints"`

	// Stateless keeps no sessions, so that replicas need no sticky routing. Clients
	// older than 2026-07-28 then get no questions, list changes or cancellation, and no client gets tasks.
	Stateless bool `json:"stateless"`
	// StateKey seals the state that a client holds between a question and its answer.
	// Replicas share it, with a [Ledger]. The default is random.
	StateKey string `json:"stateKey"`
	// LedgerURL names a PostgreSQL database to open as the [Ledger], as [OpenTaskStore] does.
	LedgerURL string `json:"ledger"`

	MaxRequestBytes int64         `json:"maxRequestBytes"` // default 16 MiB
	MaxIdleSessions int           `json:"maxIdleSessions"` // beyond it the longest idle one ends; default 1,000
	SessionTimeout  time.Duration `json:"sessionTimeout"`  // how long a session may be idle; default 30 minutes

	// OnCall is called once after each call.
	OnCall func(CallEvent) `json:"-"`
}

// An EndpointConfig is a part of a toolkit with a path of its own.
type EndpointConfig struct {
	// Tools holds patterns as in [Caller]. It is nil only in an entry that has a server's
	// name, and sets the rest for that server's endpoint.
	Tools []string `json:"tools"`

	// Search and AlwaysShow are as in [MCPServeConfig], and are not inherited from it.
	Search     bool     `json:"search"`
	AlwaysShow []string `json:"alwaysShow"`
}

// check returns an error for settings that could not be served. c may be nil.
func (c *MCPServeConfig) check(config *Config) error {
	c = cmp.Or(c, &MCPServeConfig{})
	if n := c.MaxNameLength; n != 0 && (n < names.MinLimit || n > 64) {
		return fmt.Errorf("mcpServer.maxNameLength: it is %d, and must be from %d to 64", n, names.MinLimit)
	}
	endpoints := c.Endpoints
	for _, name := range slices.Sorted(maps.Keys(endpoints)) {
		switch {
		case httpx.Endpoint("/mcp/"+name) != name || strings.Trim(name, ".") == "":
			return fmt.Errorf("mcpServer.endpoints: the name %q can't be one step of a path", name)
		case endpoints[name].Tools == nil && !config.hasServer(name):
			return fmt.Errorf(`mcpServer.endpoints.%s: it needs "tools", since there is no server of that name`, name)
		}
	}
	return nil
}

// hasServer reports whether an MCP server, an OpenAPI document or an agent has that name.
func (c *Config) hasServer(name string) bool {
	_, isServer := c.MCPServers[name]
	_, isDocument := c.OpenAPI[name]
	_, isAgent := c.Agents[name]
	return isServer || isDocument || isAgent
}

// A CallEvent describes a finished call.
type CallEvent struct {
	Name     string
	Source   Source
	Duration time.Duration
	IsError  bool
}

// BuildMCPServer returns an SDK server of the tools, to run on any of the SDK's
// transports. It answers tools/list and tools/call itself, so tools added to it
// with the SDK's AddTool are not served. A nil cfg means the defaults.
func BuildMCPServer(tools []Tool, cfg *MCPServeConfig) *mcp.Server {
	return toolkitOf(tools).newGateway(cfg, nil, "").Server.SDK
}

// ExposedMCPTools returns the tools that [BuildMCPServer] would list.
func ExposedMCPTools(tools []Tool, cfg *MCPServeConfig) []Tool {
	return asTools(toolkitOf(tools).snapshot().listed(&Caller{}, cmp.Or(cfg, &MCPServeConfig{}).exposure()))
}

// toolkitOf returns a toolkit that holds nothing to close. There is no error to
// return, so an invalid or repeated name is repaired as a derived one is.
func toolkitOf(tools []Tool) *Toolkit {
	tk, own := newToolkit(Options{}), asFuncTools(tools)
	tk.swap(func(next *state) { next.own = own })
	return tk
}

// MCPServer returns an SDK server that follows the toolkit, with its servers'
// resources and prompts too, until the toolkit is closed. A nil cfg means the
// config's mcpServer section, or the defaults.
func (tk *Toolkit) MCPServer(cfg *MCPServeConfig) *mcp.Server {
	g := tk.newGateway(cfg, nil, "")
	// The SDK's server has no Close, so the toolkit must not be what keeps it alive.
	ref := weak.Make(g)
	ifAlive := func(method func(*gateway.Gateway)) func() {
		return func() {
			if g := ref.Value(); g != nil {
				method(g)
			}
		}
	}
	unwatch := tk.watch(&watcher{
		changed: ifAlive((*gateway.Gateway).Changed), close: ifAlive((*gateway.Gateway).Close),
		changedFor: func(change fleet.ListChange) { ifAlive(func(g *gateway.Gateway) { g.ChangedFor(change) })() },
		clients: func() (clients []inbound.Client) {
			ifAlive(func(g *gateway.Gateway) { clients = g.Server.Clients() })()
			return clients
		},
	})
	runtime.AddCleanup(g, func(unwatch func()) { unwatch() }, unwatch)
	g.Follow()
	return g.Server.SDK
}

// ServeStdio serves the toolkit to one MCP client on standard input and output.
// It returns nil when the client closes its end or the toolkit is closed, and the
// context's error when that ends. cfg is as for [Toolkit.MCPServer].
//
// The client uses the instances of the MCP servers that the load has started: see [LoadOptions.AwaitClient].
func (tk *Toolkit) ServeStdio(ctx context.Context, cfg *MCPServeConfig) error {
	return tk.serveStdio(ctx, cfg, "")
}

// ServeStdioEndpoint is [Toolkit.ServeStdio] for one of the config's endpoints, or one server
// alone: what is at /mcp/name over HTTP.
func (tk *Toolkit) ServeStdioEndpoint(ctx context.Context, name string) error {
	if st := tk.state.Load(); st.exposure.endpoint(st, name) == nil {
		return fmt.Errorf("there is no endpoint %q in mcpServer.endpoints, and no server of that name", name)
	}
	return tk.serveStdio(ctx, nil, name)
}

func (tk *Toolkit) serveStdio(ctx context.Context, cfg *MCPServeConfig, endpoint string) error {
	if tk.closed() {
		return ErrClosed
	}
	g := tk.newGateway(cfg, nil, endpoint)
	defer g.Close()
	unwatch := tk.watch(&watcher{clients: g.Server.Clients, changed: g.Changed, changedFor: g.ChangedFor, drain: g.Server.AwaitPipe, close: g.Close})
	defer unwatch()
	g.Follow()
	limit := cmp.Or(tk.mcpServeConfig(cfg).MaxRequestBytes, defaultMaxRequestBytes)
	meet := func(client *inbound.Request) {
		tk.sole.Meet(CallerFrom(ctx).Name, client)
		for _, server := range tk.state.Load().servers() {
			server.RecallForSole()
		}
	}
	return g.Server.ServePipe(ctx, os.Stdin, os.Stdout, int(limit), meet)
}

// A ConnectedClient is an MCP client that a toolkit is served to.
type ConnectedClient struct {
	Name            string // as the client gives it
	Caller          string // the Name of its [Caller]
	ProtocolVersion string
	// Session is false for a client of the new era over HTTP. Such a client never says that it
	// leaves, so it counts while it listens for changes, and for 30 minutes after it has connected or asked for a list.
	Session bool
	Since   time.Time
}

// Clients returns the MCP clients of everything that serves the toolkit, the newest first.
func (tk *Toolkit) Clients() (clients []ConnectedClient) {
	for _, w := range tk.watching() {
		if w.clients != nil {
			for _, c := range w.clients() {
				clients = append(clients, ConnectedClient(c))
			}
		}
	}
	slices.SortFunc(clients, func(a, b ConnectedClient) int { return b.Since.Compare(a.Since) })
	return clients
}

// mcpServeConfig returns cfg, or else the config's section, or else the defaults.
func (tk *Toolkit) mcpServeConfig(cfg *MCPServeConfig) *MCPServeConfig {
	return cmp.Or(cfg, tk.state.Load().config.MCPServer, &MCPServeConfig{})
}

func (c *MCPServeConfig) exposure() *exposure {
	x := &exposure{search: c.Search, always: setOf(c.AlwaysShow), maxName: c.MaxNameLength, endpoints: configfile.Clone(c.Endpoints)}
	if c.Tools != nil {
		x.only = setOf(c.Tools)
	}
	return x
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
		if shown[server.Name] || x.only == nil && caller.mayUseOn(server.Name, "*") && x.covers(&ToolInfo{Server: server.Name, OriginalName: "*"}) {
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
	return slices.ContainsFunc(candidates, func(tool string) bool {
		return caller.mayUseOn(m.name, tool) && x.covers(&ToolInfo{Server: m.name, OriginalName: tool})
	})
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
