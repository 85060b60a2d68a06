package toolmux

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/httpx/guard"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// ServeOptions configures [Toolkit.Serve] and [Toolkit.Handler].
type ServeOptions struct {
	// MCP is served at /mcp, and A2A at / with its card. Each defaults to its section
	// of the config, and is not mounted if there is none. The section's choice of tools
	// follows [Toolkit.Reload].
	MCP *MCPServeConfig
	A2A *A2AConfig

	// Auth says who each request is from. It defaults to the config's auth section.
	Auth Auth
	// AllowedHosts holds the names by which clients may reach the server, besides
	// localhost and its own address. Any other Host gets 403. "*" allows all.
	AllowedHosts []string
	// AllowedOrigins holds the web pages that may call the server, such as
	// "https://app.example.com". Any other foreign Origin gets 403.
	AllowedOrigins []string
	// TLS makes Serve speak HTTPS.
	TLS *tls.Config
	// Ledger is shared by replicas. It defaults to the toolkit's, or else to the A2A store if that is one.
	Ledger Ledger

	// MaxRequestBytes is the limit on every route. It defaults to MCP's.
	MaxRequestBytes int64

	listens, loopback bool // set by Serve
}

const (
	defaultMaxRequestBytes = 16 << 20
	howToSetAuth           = `set Auth (the config's "auth" section), or say with NoAuth ("auth": false) that the host checks callers itself`
)

// Handler returns the handler that [Toolkit.Serve] runs, for your own server. MCP is
// at any path that ends in /mcp or, without A2A, at the exact pattern that a mux has
// for the handler. It can't know where it listens, so it needs [ServeOptions.Auth] or
// an auth section in the config. It lasts until the toolkit is closed.
func (tk *Toolkit) Handler(opts ServeOptions) (http.Handler, error) {
	site, err := tk.newSite(context.Background(), opts)
	if err != nil {
		return nil, err
	}
	tk.watch(&watcher{close: site.close})
	return site.handler, nil
}

// Guard puts a handler of your own, such as a status page, behind the Host, Origin,
// size and auth checks of [Toolkit.Handler].
func (tk *Toolkit) Guard(h http.Handler, opts ServeOptions) (http.Handler, error) {
	if !tk.mayServe(opts) {
		return nil, errors.New("anyone who can reach this handler could use it: " + howToSetAuth)
	}
	rules := guard.Rules{Hosts: opts.AllowedHosts, Origins: opts.AllowedOrigins, MaxBytes: cmp.Or(opts.MaxRequestBytes, defaultMaxRequestBytes)}
	if err := rules.Check(); err != nil {
		return nil, err
	}
	h, err := tk.authenticate(opts.Auth, h)
	if err != nil {
		return nil, err
	}
	return rules.Wrap(h), nil
}

func (tk *Toolkit) mayServe(opts ServeOptions) bool {
	return opts.loopback || opts.Auth != nil || tk.state.Load().config.Auth != nil
}

// A site is the routes of one server.
type site struct {
	handler http.Handler
	mounted bool             // in a host's own server
	a2a     *a2aServer       // nil if not mounted
	gateway *gateway.Gateway // likewise
	mcp     *inbound.HTTP
	unwatch func()
	store   TaskStore // opened for the ledger, or nil
}

func (tk *Toolkit) newSite(ctx context.Context, opts ServeOptions) (s *site, err error) {
	config := tk.state.Load().config
	mcp, a2a, ledger := cmp.Or(opts.MCP, config.MCPServer), cmp.Or(opts.A2A, config.A2A), cmp.Or(opts.Ledger, tk.opts.Ledger)
	switch {
	case tk.closed():
		return nil, ErrClosed
	case mcp == nil && a2a == nil:
		return nil, errors.New(`there is nothing to serve: set ServeOptions.MCP (&toolmux.MCPServeConfig{} gives the defaults) or A2A, or add "mcpServer" or "a2a" to the config`)
	case opts.MaxRequestBytes < 0 || mcp != nil && (mcp.MaxRequestBytes < 0 || mcp.MaxIdleSessions < 0 || mcp.SessionTimeout < 0):
		return nil, errors.New("a limit is negative")
	case mcp != nil:
		opts.MaxRequestBytes = cmp.Or(opts.MaxRequestBytes, mcp.MaxRequestBytes)
	}
	s = &site{mounted: !opts.listens}
	if s.handler, err = tk.Guard(s, opts); err != nil {
		return nil, err
	}
	if a2a != nil {
		if s.a2a, err = newA2AServer(tk, a2a); err != nil {
			return nil, err
		}
		if ledger == nil {
			ledger = s.a2a.ledger()
		}
	}
	if mcp == nil {
		return s, nil
	}
	if mcp.LedgerURL != "" && opts.Ledger == nil {
		ledger, err = s.openLedger(ctx, mcp.LedgerURL)
	}
	if err = cmp.Or(err, checkStateKey(mcp.StateKey, ledger)); err != nil {
		s.close()
		return nil, err
	}
	s.gateway = tk.newGateway(opts.MCP, ledger)
	s.unwatch = tk.watch(&watcher{changed: s.gateway.Changed, close: func() {}})
	s.gateway.Follow()
	s.mcp = s.gateway.Server.HTTP(inbound.HTTPOptions{
		Caller:          func(ctx context.Context) string { return recordFrom(ctx).call.Caller.Name },
		Owned:           opts.listens,
		Stateless:       mcp.Stateless,
		SessionTimeout:  cmp.Or(mcp.SessionTimeout, 30*time.Minute),
		MaxIdleSessions: cmp.Or(mcp.MaxIdleSessions, 1000),
	})
	return s, nil
}

func (s *site) openLedger(ctx context.Context, url string) (Ledger, error) {
	if !strings.HasPrefix(url, "postgres") {
		return nil, errors.New("the ledger must be a postgres:// URL")
	}
	var err error
	if s.store, err = OpenTaskStore(ctx, url, nil); err != nil {
		return nil, fmt.Errorf("the ledger: %w", err)
	}
	ledger, _ := s.store.(Ledger)
	return ledger, nil
}

func checkStateKey(key string, ledger Ledger) error {
	switch {
	case key == "":
	case len(key) < 16:
		return errors.New("the stateKey is shorter than 16 characters; make one with `openssl rand -hex 32`")
	case ledger == nil:
		return errors.New("a stateKey needs a ledger that the replicas share (ServeOptions.Ledger, or a postgres:// URL in mcpServer.ledger or a2a.store); without one, an approval would work once on each")
	}
	return nil
}

func (s *site) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch {
	case s.mcp != nil && (r.URL.Path == "/mcp" || r.URL.Path == "/mcp/" || s.mounted && s.isMountPoint(r)):
		s.mcp.ServeHTTP(w, r)
	case s.a2a != nil:
		s.a2a.ServeHTTP(w, r)
	default:
		http.Error(w, "not found; MCP is at /mcp", http.StatusNotFound)
	}
}

// isMountPoint reports whether a host's mux means r for MCP.
func (s *site) isMountPoint(r *http.Request) bool {
	return path.Base(r.URL.Path) == "mcp" || s.a2a == nil && r.Pattern != "" && !strings.HasSuffix(r.Pattern, "/")
}

// drain ends the standing streams, and waits for A2A's tasks until ctx ends.
func (s *site) drain(ctx context.Context) error {
	if s.mcp != nil {
		s.mcp.Drain()
	}
	if s.a2a != nil {
		return s.a2a.shutdown(ctx)
	}
	return nil
}

func (s *site) close() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.drain(ended)
	if s.gateway != nil {
		s.unwatch()
		s.gateway.Close()
	}
	if s.store != nil {
		_ = s.store.Close()
	}
}
