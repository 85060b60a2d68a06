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
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/httpx/guard"
)

const (
	// shutdownGrace is how long calls in flight get when the context of Serve ends.
	shutdownGrace = 5 * time.Second
	// stallTimeout is how long a client may leave a response unread.
	stallTimeout = 30 * time.Second
)

// A Server is a toolkit being served over HTTP.
type Server struct {
	url   string
	http  *http.Server
	site  *site
	drain context.CancelFunc // starts the shutdown
	abort context.CancelFunc // cancels the requests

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
	if opts.listens, opts.loopback = true, tcp.IP.IsLoopback(); !tk.mayServe(opts) {
		return nil, fmt.Errorf("anyone who can reach %q could call every tool: use a loopback address such as 127.0.0.1:%d, %s", addr, tcp.Port, howToSetAuth)
	}
	if c := opts.TLS; c != nil && len(c.Certificates) == 0 && c.GetCertificate == nil && c.GetConfigForClient == nil {
		return nil, errors.New("ServeOptions.TLS has no certificate")
	}
	host, _, _ := net.SplitHostPort(addr)
	if host != "" {
		opts.AllowedHosts = append(slices.Clip(opts.AllowedHosts), host)
	}
	site, err := tk.newSite(ctx, opts)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", tcp)
	if err != nil {
		site.close()
		return nil, err
	}

	s := &Server{site: site, url: serverURL(listener, opts.TLS), stopped: make(chan struct{}), served: make(chan struct{})}
	var base, draining context.Context
	base, s.abort = context.WithCancel(context.Background())
	draining, s.drain = context.WithCancel(base)
	s.http = &http.Server{
		Handler:           site.handler,
		TLSConfig:         opts.TLS.Clone(),
		BaseContext:       func(net.Listener) context.Context { return base },
		ErrorLog:          slog.NewLogLogger(tk.log.Handler(), slog.LevelWarn),
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       2 * time.Minute, // net/http lifts it once the body is read
		IdleTimeout:       2 * time.Minute,
	}
	go s.serve(guard.Listener(draining, listener, stallTimeout))
	unwatch := tk.watch(&watcher{close: func() { s.stopWithin(0) }})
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
	go func() { tasks <- s.site.drain(ctx) }()
	err := cmp.Or(s.http.Shutdown(ctx), <-tasks)
	<-s.served
	s.stopOnce.Do(func() {
		s.abort()
		_ = s.http.Close()
		s.site.close()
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
