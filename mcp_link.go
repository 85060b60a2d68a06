package toolmux

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/names"
)

// An mcpServer is one configured server of a source.
type mcpServer struct {
	name   string
	prefix string           // as configured, or the name
	stem   string           // what the names of its tools start with
	link   *upstream.Server // nil if it is disabled, or its config is wrong
	err    error            // what is wrong

	config      ServerConfig
	locked      *lockedServer // nil without a lock file
	account     *signin.Account
	closeClient func()

	awaited  bool        // it is starting, and has first claim on its prefix; guarded by the source's mu
	patience *time.Timer // ends that
	withheld []string    // as last reported; guarded by the source's reporting
}

const (
	// claimWait ends before early requests stop waiting for the load.
	claimWait = loadWait - 500*time.Millisecond
)

// newServer returns a server that has not started. It takes over from old, which may be nil.
func (s *MCPSource) newServer(name string, config ServerConfig, locked *lockedServer, old *mcpServer) *mcpServer {
	server := &mcpServer{name: name, prefix: *cmp.Or(config.Prefix, &name), config: config.clone(), locked: locked, closeClient: func() {}}
	if server.prefix != "" {
		server.stem = names.Clean(server.prefix + "_")
	}
	if config.Disabled {
		return server
	}
	link, err := server.config.link(&s.opts)
	if err != nil {
		if server.err = err; !strings.Contains(err.Error(), fmt.Sprintf("server %q", name)) {
			server.err = fmt.Errorf("server %q: %w", name, err)
		}
		return server
	}
	link.Name, link.ClientVersion, link.Secrets = name, libraryVersion(), config.secrets().Redactor()
	link.Logger = cmp.Or(s.opts.Logger, slog.New(slog.DiscardHandler))
	if link.StateLevel = slog.LevelWarn; s.opts.OnStatus != nil {
		link.StateLevel = slog.LevelDebug
	}
	link.OnState = func() {
		if server.status().State != StateConnecting {
			s.stopAwaiting(server)
		}
		s.report(server, false)
	}
	link.OnListing = func() {
		s.listingChanged()
		s.report(server, true)
	}
	if link.URL != nil {
		link.Client, server.closeClient = upstream.NewClient(link.URL)
		server.account = s.opts.account(&link, server.config.OAuth)
		link.Account = server.account
	}
	if old != nil && old.link != nil {
		link.Replaces, link.Known = old.link, old.link.Listing()
	}
	server.selectTools(&link)
	server.link, server.awaited = upstream.New(link), !link.Lazy
	server.patience = time.AfterFunc(claimWait, func() { s.stopAwaiting(server) })
	return server
}

// selectTools applies the config's filter and the lock to a link.
func (m *mcpServer) selectTools(link *upstream.Config) {
	shown := switchedOn(m.config.Tools)
	var recorded map[string]rawjson.Object
	if link.Locked = m.locked != nil; link.Locked {
		listing := m.locked.listing(&m.config)
		if recorded, link.Lazy = byName(listing.Tools), m.locked.startsLazily(); link.Lazy {
			link.Known = listing
		}
	}
	link.Select = func(tools []rawjson.Object) (kept []rawjson.Object, withheld []string) {
		for _, tool := range tools {
			switch name := tool.Text("name"); {
			case !shown(name):
			case m.locked == nil || sameRecord(recorded[name], tool):
				kept = append(kept, tool)
			default:
				withheld = append(withheld, name)
			}
		}
		if m.locked != nil { // so that the list stays as it is when the server starts
			sortByName(kept)
		}
		return kept, withheld
	}
}

func (c ServerConfig) clone() ServerConfig {
	c.Args, c.InheritEnv = slices.Clone(c.Args), slices.Clone(c.InheritEnv)
	c.Env, c.Headers, c.Tools = maps.Clone(c.Env), maps.Clone(c.Headers), maps.Clone(c.Tools)
	if c.Prefix != nil {
		c.Prefix = new(*c.Prefix)
	}
	if c.OAuth != nil {
		c.OAuth = new(*c.OAuth)
		c.OAuth.Scopes = slices.Clone(c.OAuth.Scopes)
	}
	return c
}

// release frees what a server holds besides its link, which has closed.
func (m *mcpServer) release() {
	m.patience.Stop()
	m.account.Close()
	m.closeClient()
}

func (m *mcpServer) status() ServerStatus {
	switch {
	case m.config.Disabled:
		return ServerStatus{State: StateDisabled}
	case m.link == nil:
		return ServerStatus{State: StateFailed, Err: m.err}
	}
	state, err := m.link.Status()
	return ServerStatus{ServerState(state), err, slices.Clone(m.link.Listing().Withheld)}
}

// stopAwaiting lets the later servers that have a server's prefix name their tools.
func (s *MCPSource) stopAwaiting(server *mcpServer) {
	s.mu.Lock()
	heldOthers := server.awaited && slices.ContainsFunc(s.linked, func(m *mcpServer) bool { return m.name > server.name && m.stem == server.stem })
	server.awaited = false
	s.mu.Unlock()
	if heldOthers {
		s.listingChanged()
	}
}

// report calls OnStatus: always, or only if other tools are withheld than at the last time.
func (s *MCPSource) report(server *mcpServer, ifWithheld bool) {
	if s.opts.OnStatus == nil {
		return
	}
	s.reporting.Lock()
	defer s.reporting.Unlock()
	s.mu.Lock()
	current := s.entries[server.name] == server && !s.closed
	s.mu.Unlock()
	if status := server.status(); current && (!ifWithheld || !slices.Equal(status.Withheld, server.withheld)) {
		server.withheld = slices.Clone(status.Withheld)
		s.opts.OnStatus(server.name, status)
	}
}
