package toolmux

import (
	"cmp"
	"context"
	"os"
	"slices"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// MCPServeConfig configures the MCP server that a toolkit is served as.
type MCPServeConfig struct {
	Name    string `json:"name"`    // default "toolmux"
	Version string `json:"version"` // default: the library's

	// Tools narrows what is listed and can be called. Nil means every tool, and an
	// empty list none. Unknown names are ignored.
	Tools []string `json:"tools"`

	// Search lists search_tools, call_tool and the tools in AlwaysShow in place of
	// the whole list.
	Search     bool     `json:"search"`
	AlwaysShow []string `json:"alwaysShow"`

	// Stateless keeps no sessions, so that replicas need no sticky routing. Clients
	// older than 2026-07-28 then get no questions, list changes or cancellation.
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

// A CallEvent describes a finished call.
type CallEvent struct {
	Name     string
	Source   Source
	Duration time.Duration
	IsError  bool
}

// A Ledger records which answers have been used, for replicas that share it.
type Ledger interface {
	// Spend reports whether this is the first use of id. The record is needed until expires.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

// BuildMCPServer returns an SDK server of the tools, to run on any of the SDK's
// transports. It answers tools/list and tools/call itself, so tools added to it
// with the SDK's AddTool are not served. A nil cfg means the defaults.
func BuildMCPServer(tools []Tool, cfg *MCPServeConfig) *mcp.Server {
	return newGateway(toolkitOf(tools), cfg, nil).server.SDK
}

// ExposedMCPTools returns the tools that [BuildMCPServer] would list.
func ExposedMCPTools(tools []Tool, cfg *MCPServeConfig) []Tool {
	return newExposure(toolkitOf(tools), cfg).tools(&Caller{})
}

// toolkitOf returns a toolkit that holds nothing to close. There is no error to
// return, so an invalid or repeated name is repaired as a derived one is.
func toolkitOf(tools []Tool) *Toolkit {
	tk := newToolkit(Options{})
	tk.own = slices.DeleteFunc(slices.Clone(tools), func(t Tool) bool { return t == nil })
	return tk
}

// MCPServer returns an SDK server that follows the toolkit, with its servers'
// resources and prompts too, until the toolkit is closed. A nil cfg means the
// config's mcpServer section, or the defaults.
func (tk *Toolkit) MCPServer(cfg *MCPServeConfig) *mcp.Server {
	g := newGateway(tk, cfg, nil)
	g.follow(g.close)
	return g.server.SDK
}

// ServeStdio serves the toolkit to one MCP client on standard input and output.
// It returns nil when the client closes its end or the toolkit is closed, and the
// context's error when that ends. cfg is as for [Toolkit.MCPServer].
func (tk *Toolkit) ServeStdio(ctx context.Context, cfg *MCPServeConfig) error {
	if tk.closed() {
		return ErrClosed
	}
	g := newGateway(tk, cfg, nil)
	defer g.follow(g.close)()
	defer g.close()
	limit := cmp.Or(g.exposure().cfg, &MCPServeConfig{}).MaxRequestBytes
	return g.server.ServePipe(ctx, os.Stdin, os.Stdout, int(cmp.Or(limit, defaultMaxRequestBytes)))
}
