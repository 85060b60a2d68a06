package toolmux

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/httpx/guard"
	"github.com/toolmux/toolmux/internal/task"
)

const (
	// shutdownGrace is how long calls in flight get when the context of Serve ends.
	shutdownGrace = 5 * time.Second
	// stallTimeout is how long a client may leave a response unread.
	stallTimeout = 30 * time.Second
)

// A Server is a toolkit being served over HTTP.
type Server struct {
	url    string
	http   *http.Server
	routes *routes
	drain  context.CancelFunc // starts the shutdown
	abort  context.CancelFunc // cancels the requests

	stopOnce sync.Once
	stopped  chan struct{}
	served   chan struct{}
	err      error // why it stopped serving; set before served is closed
}

// Serve serves the toolkit on addr, and returns once it is listening. The server
// stops when ctx ends, giving calls in flight 5 s, or when the toolkit is closed.
//
// Without [ServeOptions.Auth] or an auth section in the config, addr must be a
// loopback address.
func (tk *Toolkit) Serve(ctx context.Context, addr string, opts ServeOptions) (*Server, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	tcp, err := net.ResolveTCPAddr("tcp", addr)
	if err != nil {
		return nil, fmt.Errorf(`%w (want an address such as "127.0.0.1:8080")`, err)
	}
	opts.listens, opts.loopback = true, tcp.IP.IsLoopback()
	if !tk.mayServe(opts) {
		return nil, fmt.Errorf("anyone who can reach %q could call every tool: use a loopback address such as 127.0.0.1:%d, %s", addr, tcp.Port, howToSetAuth)
	}
	if c := opts.TLS; c != nil && len(c.Certificates) == 0 && c.GetCertificate == nil && c.GetConfigForClient == nil {
		return nil, errors.New("ServeOptions.TLS has no certificate")
	}
	host, _, _ := net.SplitHostPort(addr)
	if host != "" {
		opts.AllowedHosts = append(slices.Clip(opts.AllowedHosts), host)
	}
	routes, err := tk.newRoutes(ctx, opts)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		routes.close()
		return nil, err
	}

	s := &Server{routes: routes, url: serverURL(listener, opts.TLS), stopped: make(chan struct{}), served: make(chan struct{})}
	tk.servedAt.Store(new(s.url + "/mcp"))
	var base, draining context.Context
	base, s.abort = context.WithCancel(context.Background())
	draining, s.drain = context.WithCancel(base)
	s.http = &http.Server{
		Handler:           guard.Streams(routes.handler, stallTimeout),
		TLSConfig:         opts.TLS.Clone(),
		BaseContext:       func(net.Listener) context.Context { return base },
		ErrorLog:          slog.NewLogLogger(tk.log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       2 * time.Minute, // net/http lifts it once the body is read
		IdleTimeout:       2 * time.Minute,
	}
	go s.serve(guard.Listener(draining, listener, stallTimeout))
	unwatch := tk.watch(&watcher{drain: routes.afterCalls(tk, s.Shutdown), close: func() { s.stopWithin(0) }})
	go func() {
		defer unwatch()
		select {
		case <-ctx.Done():
			s.stopWithin(shutdownGrace)
		case <-s.served:
			if s.err != nil {
				s.stopWithin(shutdownGrace)
			}
		}
		<-s.stopped
	}()
	return s, nil
}

func serverURL(l *net.TCPListener, config *tls.Config) string {
	addr, scheme := l.Addr().(*net.TCPAddr), "http://"
	if config != nil {
		scheme = "https://"
	}
	host := addr.IP.String()
	if addr.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return scheme + net.JoinHostPort(host, strconv.Itoa(addr.Port))
}

func (s *Server) serve(l net.Listener) {
	defer close(s.served)
	defer l.Close() // ServeTLS leaves it open on a bad config
	var err error
	if s.http.TLSConfig != nil {
		err = s.http.ServeTLS(l, "", "")
	} else {
		err = s.http.Serve(l)
	}
	if !errors.Is(err, http.ErrServerClosed) {
		s.err = err
	}
}

// URL returns the server's base URL, such as "http://127.0.0.1:8080". MCP is at /mcp.
func (s *Server) URL() string { return s.url }

// Shutdown stops listening and waits for the calls and tasks in flight. If ctx ends
// first, it cancels them and returns the context's error. The toolkit stays open.
func (s *Server) Shutdown(ctx context.Context) error {
	s.drain()
	tasks := make(chan error, 1)
	go func() { tasks <- s.routes.drain(ctx) }()
	err := cmp.Or(s.http.Shutdown(ctx), <-tasks)
	<-s.served
	s.stopOnce.Do(func() {
		s.abort()
		_ = s.http.Close()
		s.routes.close()
		close(s.stopped)
	})
	return err
}

func (s *Server) stopWithin(grace time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), grace)
	defer cancel()
	_ = s.Shutdown(ctx)
}

// Wait returns once the server has stopped, with an error if its listener failed.
func (s *Server) Wait() error {
	<-s.stopped
	return s.err
}

// ServeOptions configures [Toolkit.Serve] and [Toolkit.Handler].
type ServeOptions struct {
	// MCP is served at /mcp and its endpoints, and A2A at / with its card. Each defaults to its section
	// of the config, and is not mounted if there is none. With neither, MCP is served with
	// its defaults. The section's choice of tools follows [Toolkit.Reload].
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
// for the handler. Its endpoints are at paths that end in /mcp/NAME.
//
// It can't know where it listens, so it needs [ServeOptions.Auth] or an auth section in the
// config. It lasts until the toolkit is closed.
func (tk *Toolkit) Handler(opts ServeOptions) (http.Handler, error) {
	routes, err := tk.newRoutes(context.Background(), opts)
	if err != nil {
		return nil, err
	}
	tk.watch(&watcher{drain: routes.afterCalls(tk, routes.drain), close: routes.close})
	return routes.handler, nil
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

// routes is what one server serves: MCP, A2A or both.
type routes struct {
	handler  http.Handler
	mounted  bool          // in a host's own server
	a2a      *a2aServer    // nil if not mounted
	mcp      *mcpRoutes    // nil if MCP is not mounted
	requests guard.Traffic // those of MCP in a host's server, whose Shutdown is not ours to call
	store    TaskStore     // opened for the ledger, or nil
}

func (tk *Toolkit) newRoutes(ctx context.Context, opts ServeOptions) (s *routes, err error) {
	config := tk.state.Load().config
	mcp, a2a, ledger := cmp.Or(opts.MCP, config.MCPServer), cmp.Or(opts.A2A, config.A2A), cmp.Or(opts.Ledger, tk.opts.Ledger)
	if mcp == nil && a2a == nil && !config.NoMCPServer {
		mcp = &MCPServeConfig{}
	}
	switch {
	case tk.closed() || tk.traffic.Stopped():
		return nil, ErrClosed
	case mcp == nil && a2a == nil:
		return nil, errors.New(`there is nothing to serve: the config has "mcpServer": false and no "a2a" section`)
	case opts.MaxRequestBytes < 0 || mcp != nil && (mcp.MaxRequestBytes < 0 || mcp.MaxIdleSessions < 0 || mcp.SessionTimeout < 0):
		return nil, errors.New("a limit is negative")
	case mcp != nil:
		opts.MaxRequestBytes = cmp.Or(opts.MaxRequestBytes, mcp.MaxRequestBytes)
	}
	s = &routes{mounted: !opts.listens}
	s.handler, err = tk.Guard(s, opts)
	if err != nil {
		return nil, err
	}
	if a2a != nil {
		s.a2a, err = newA2AServer(tk, a2a)
		if err != nil {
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
	err = cmp.Or(err, checkStateKey(mcp.StateKey, ledger), opts.MCP.check(config))
	if err != nil {
		s.close()
		return nil, err
	}
	s.mcp = &mcpRoutes{host: tk.newHost(opts.MCP, ""), config: configfile.Clone(mcp), ledger: ledger, owned: opts.listens, first: tk.state.Load(), endpoints: map[string]*mcpRoute{}}
	s.mcp.whole = s.mcp.open("")
	return s, nil
}

func (s *routes) openLedger(ctx context.Context, url string) (Ledger, error) {
	if !task.IsPostgres(url) {
		return nil, errors.New("the ledger must be a postgres:// URL")
	}
	var err error
	s.store, err = OpenTaskStore(ctx, url, nil)
	if err != nil {
		return nil, fmt.Errorf("the ledger: %w", err)
	}
	ledger, _ := s.store.(Ledger)
	return ledger, nil
}

func checkStateKey(key string, ledger Ledger) error {
	switch {
	case key == "":
	case len(key) < seal.MinSecret:
		return fmt.Errorf("the stateKey is shorter than %d characters; %s", seal.MinSecret, seal.HowToMakeSecret)
	case ledger == nil:
		return errors.New("a stateKey needs a ledger that the replicas share (ServeOptions.Ledger, or a postgres:// URL in mcpServer.ledger or a2a.store); without one, an approval would work once on each")
	}
	return nil
}

func (s *routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch mcp := s.mcpFor(r); {
	case mcp != nil:
		if s.mounted {
			s.requests.Enter()
			defer s.requests.Leave()
		}
		mcp.ServeHTTP(w, r)
	case s.a2a != nil:
		s.a2a.ServeHTTP(w, r)
	default:
		http.Error(w, "not found; MCP is at /mcp", http.StatusNotFound)
	}
}

// mcpFor returns the handler of a request that is for MCP, and otherwise nil.
func (s *routes) mcpFor(r *http.Request) http.Handler {
	if s.mcp == nil {
		return nil
	}
	if r.URL.Path == "/mcp" || r.URL.Path == "/mcp/" {
		return s.mcp.whole.http
	}
	name := httpx.Endpoint(r.URL.Path)
	// A host may have mounted the whole at a path that only looks like an endpoint's.
	isWhole := s.mounted && s.isMountPoint(r) && (name == "" || !strings.HasSuffix(r.Pattern, "}") && !s.mcp.hasHad(name))
	switch {
	case isWhole:
		return s.mcp.whole.http
	case name != "" && (s.mounted || strings.TrimSuffix(r.URL.Path, "/") == "/mcp/"+name):
		return s.mcp.endpoint(r.Context(), name)
	}
	return nil
}

// isMountPoint reports whether a host's mux means r for MCP.
func (s *routes) isMountPoint(r *http.Request) bool {
	return path.Base(r.URL.Path) == "mcp" || s.a2a == nil && r.Pattern != "" && !strings.HasSuffix(r.Pattern, "/")
}

// afterCalls returns the drain for the toolkit's Shutdown, which calls stop only when the tasks and
// calls are over. Until then a client can answer questions, and does not give up on a lost stream.
func (s *routes) afterCalls(tk *Toolkit, stop func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) (err error) {
		if s.a2a != nil {
			err = s.a2a.shutdown(ctx)
		}
		return cmp.Or(err, tk.traffic.Drain(ctx), stop(ctx))
	}
}

// drain ends the standing streams, and waits for requests and A2A's tasks until ctx ends.
func (s *routes) drain(ctx context.Context) (err error) {
	if s.mcp != nil {
		s.mcp.drain()
	}
	if s.a2a != nil {
		err = s.a2a.shutdown(ctx)
	}
	return cmp.Or(err, s.requests.Drain(ctx))
}

func (s *routes) close() {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	_ = s.drain(ended)
	if s.mcp != nil {
		s.mcp.close()
	}
	if s.store != nil {
		_ = s.store.Close()
	}
}

// servePublic answers a request that lacks credentials if it asks for the agent's card, from
// which a client learns how to sign in. It reports whether it did.
func (s *routes) servePublic(w http.ResponseWriter, r *http.Request, section *sectionAuth) bool {
	if s.a2a == nil || r.Header.Get("Authorization") != "" {
		return false
	}
	issuer := ""
	if section != nil {
		issuer = section.tk.callersIssuer()
	}
	return s.a2a.ServePublicCard(w, r, issuer)
}
