package toolmux

import (
	"context"
	"errors"
	"log/slog"

	"github.com/toolmux/toolmux/internal/upstream"
)

// LoadOptions configures [LoadMCP]. The zero value works.
type LoadOptions struct {
	WaitFor    WaitFor
	Logger     *slog.Logger
	Retry      bool                                     // keep trying a server that is down at the start
	Background bool                                     // return at once, and let servers join as they connect
	OnStatus   func(server string, status ServerStatus) // called at each change of state
}

// A ServerState says how an MCP server or an agent is doing.
type ServerState string

// The states of a server.
const (
	StateConnecting ServerState = "connecting"
	StateConnected  ServerState = "connected"
	StateFailed     ServerState = "failed"
	StateDisabled   ServerState = "disabled"
	StateNeedsAuth  ServerState = "needs-auth"
	StateIdle       ServerState = "idle"
)

// ServerStatus is the state of a server, and the reason for it.
type ServerStatus struct {
	State ServerState
	Err   error
}

// An MCPSource is a set of MCP servers.
type MCPSource struct{}

// An mcpServer is one enabled server of a source.
type mcpServer struct {
	name   string
	prefix string // as configured, or the name
	link   *upstream.Server
}

// LoadMCP connects to servers.
func LoadMCP(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*MCPSource, error) {
	return loadMCP(ctx, servers, opts, func() {})
}

// loadMCP calls changed, with no lock held, after any listing or the set of servers changes.
func loadMCP(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions, changed func()) (*MCPSource, error) {
	if len(servers) > 0 {
		return nil, errors.ErrUnsupported
	}
	return &MCPSource{}, nil
}

// Tools returns the servers' tools.
func (s *MCPSource) Tools() []Tool { return nil }

// Status returns the state of each server.
func (s *MCPSource) Status() map[string]ServerStatus { return nil }

// Close stops the servers.
func (s *MCPSource) Close() error { return nil }

// servers returns the enabled servers, sorted by name.
func (s *MCPSource) servers() []*mcpServer { return nil }

// awaitLoad returns when every server has had its first attempt, the load is 5 s old, or ctx ends.
func (s *MCPSource) awaitLoad(ctx context.Context) {}

func (s *MCPSource) reload(ctx context.Context, servers map[string]ServerConfig) error { return nil }
