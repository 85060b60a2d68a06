package toolmux

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"time"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
	"github.com/toolmux/toolmux/internal/names"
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
		drain: func(ctx context.Context) (err error) {
			ifAlive(func(g *gateway.Gateway) { err = g.Server.AwaitSDK(ctx) })()
			return err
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

// mcpRoutes is MCP at /mcp and at the endpoints below it. Each has a gateway and sessions
// of its own, so a session stays at the endpoint where it began.
type mcpRoutes struct {
	host   *gatewayHost // of the whole
	config *MCPServeConfig
	ledger Ledger
	owned  bool
	first  *state // the toolkit's when serving began
	whole  *mcpRoute

	mu        sync.Mutex
	endpoints map[string]*mcpRoute // each is opened at its first request
	draining  bool
}

type mcpRoute struct {
	gateway *gateway.Gateway
	http    *inbound.HTTP
	unwatch func()
}

func (m *mcpRoutes) open(endpoint string) *mcpRoute {
	host := &gatewayHost{tk: m.host.tk, fixed: m.host.fixed, endpoint: endpoint}
	g := host.newGateway(m.config, m.ledger)
	unwatch := host.tk.watch(&watcher{clients: g.Server.Clients, changed: g.Changed, changedFor: g.ChangedFor, close: func() {}})
	g.Follow()
	return &mcpRoute{gateway: g, unwatch: unwatch, http: g.Server.HTTP(inbound.HTTPOptions{
		Caller:          host.Caller,
		Owned:           m.owned,
		Stateless:       m.config.Stateless,
		SessionTimeout:  cmp.Or(m.config.SessionTimeout, 30*time.Minute),
		MaxIdleSessions: cmp.Or(m.config.MaxIdleSessions, 1000),
	})}
}

var noEndpoint = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "there is no endpoint or server of that name", http.StatusNotFound)
})

// endpoint returns the handler of an endpoint. A caller does not learn of a server that it has no rights to.
func (m *mcpRoutes) endpoint(ctx context.Context, name string) http.Handler {
	st, caller := m.host.tk.state.Load(), &recordFrom(ctx).call.Caller
	x := m.host.whole(st).endpoint(st, name)
	if x == nil || x.server != "" && !caller.mayUseSome(name) {
		return noEndpoint
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.endpoints[name] == nil {
		if m.draining {
			return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				http.Error(w, "the server is stopping", http.StatusServiceUnavailable)
			})
		}
		m.endpoints[name] = m.open(name)
	}
	return m.endpoints[name].http
}

// hasHad reports whether there is an endpoint of that name, or was. Its path then never leads to the whole.
func (m *mcpRoutes) hasHad(name string) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.host.tk.state.Load()
	return m.endpoints[name] != nil || m.host.whole(m.first).endpoint(m.first, name) != nil || m.host.whole(now).endpoint(now, name) != nil
}

// stopOpening returns all the routes that there will be.
func (m *mcpRoutes) stopOpening() []*mcpRoute {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.draining = true
	return slices.AppendSeq([]*mcpRoute{m.whole}, maps.Values(m.endpoints))
}

func (m *mcpRoutes) drain() {
	for _, route := range m.stopOpening() {
		route.http.Drain()
	}
}

func (m *mcpRoutes) close() {
	for _, route := range m.stopOpening() {
		route.unwatch()
		route.gateway.Close()
	}
}
