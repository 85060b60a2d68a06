package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) serveCommand() *cobra.Command {
	g := &gateway{app: a, watched: watchList{}}
	cmd := a.command(&cobra.Command{
		Use:   "serve",
		Short: "Serve the tools as one MCP server",
		Long: `Serve the tools as one MCP server, at /mcp or on stdio, and as an A2A agent if the
config has an "a2a" section.

It reloads when a config file changes and on SIGHUP. On SIGINT or SIGTERM, and when its
terminal closes, it lets running calls finish; a second signal ends it at once.`,
		Args: noArgs,
	}, g.run)
	flags := cmd.Flags()
	flags.StringVar(&g.addr, "addr", cmp.Or(os.Getenv("TOOLMUX_ADDR"), "127.0.0.1:8080"), "the `address` to listen on, also $TOOLMUX_ADDR; beyond loopback, the config needs \"auth\"")
	flags.BoolVar(&g.stdio, "stdio", false, "serve one client on stdin and stdout")
	flags.StringVar(&g.endpoint, "endpoint", "", "with --stdio, serve only the endpoint or the server of this `name`")
	flags.StringVar(&g.admin, "admin", "", "an `address` for the status page, /metrics, /healthz and /readyz")
	flags.BoolVar(&g.monitor.history.content, "admin-content", false, "show the arguments and results of recent calls on the status page")
	flags.StringSliceVar(&g.opts.AllowedHosts, "allowed-host", nil, "a `name` that clients reach this server by; can repeat")
	flags.StringSliceVar(&g.opts.AllowedOrigins, "allowed-origin", nil, "the `origin` of web pages that may call it; can repeat")
	flags.StringVar(&g.certFile, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	flags.StringVar(&g.keyFile, "tls-key", "", "the PEM `file` with the certificate's key")
	flags.BoolVar(&g.logCalls, "log-calls", false, "log a line for each call (default true with --admin)")
	flags.StringVar(&g.logFormat, "log-format", "text", "the `format` of log lines: text or json")
	flags.DurationVar(&g.grace, "shutdown-timeout", 30*time.Second, "how long running calls get to finish")
	flags.DurationVar(&g.loadWait, "load-wait", 5*time.Second, "how long a client's first requests wait for a server whose lists are not cached")
	flags.StringVar(&g.cacheDir, "cache-dir", defaultCacheDir(), "the `folder` for the servers' last lists; \"\" keeps none")
	cmd.MarkFlagsMutuallyExclusive("addr", "stdio")
	cmd.MarkFlagsRequiredTogether("tls-cert", "tls-key")
	_ = cmd.RegisterFlagCompletionFunc("log-format", cobra.FixedCompletions([]string{"text", "json"}, cobra.ShellCompDirectiveNoFileComp))
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if !flags.Changed("log-calls") {
			g.logCalls = g.admin != ""
		}
		if g.endpoint != "" && !g.stdio {
			return errors.New("--endpoint needs --stdio; over HTTP, each endpoint is at /mcp/NAME")
		}
		if g.monitor.history.content && g.admin == "" {
			return errors.New("--admin-content needs --admin")
		}
		if g.logFormat != "text" && g.logFormat != "json" {
			return errors.New("--log-format must be text or json")
		}
		return nil
	}
	return cmd
}

// defaultCacheDir returns "" for a user who has no cache folder, or has set the variable to nothing.
func defaultCacheDir() string {
	if dir, set := os.LookupEnv("TOOLMUX_CACHE_DIR"); set {
		return dir
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(dir, "toolmux", "lists")
}

// A gateway is a run of the serve command.
type gateway struct {
	*app
	addr, admin, certFile, keyFile, logFormat, endpoint string
	stdio, logCalls                                     bool
	grace                                               time.Duration
	loadWait                                            time.Duration
	cacheDir                                            string
	opts                                                toolmux.ServeOptions

	log      *slog.Logger
	tk       *toolmux.Toolkit
	monitor  monitor
	since    time.Time
	url      string
	adminURL string
	cert     atomic.Pointer[tls.Certificate]
	config   *toolmux.Config // in force
	locked   bool            // a lock file is in force
	watched  watchList

	pastErrors       sync.Map     // a pastError for each server that has had one
	refused          atomic.Value // why the last reload failed, as a string
	announced        sync.Map     // what was last logged of each server
	hasAuth          atomic.Bool  // the config has an auth section, or is about to
	builtinsWrote    atomic.Bool  // since the last SIGHUP
	loaded, stopping atomic.Bool
}

func (g *gateway) run(ctx context.Context, _ []string) error {
	if g.stdio && g.startedBySelf() {
		return errSelf
	}
	ctx, unwatch := untilTerminalCloses(ctx)
	defer unwatch()
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE) // a log reader that goes away is no reason to stop

	buffer := newLogBuffer(g.err)
	defer buffer.flush()
	g.log, g.since = slog.New(logHandler(eagerLog{buffer}, g.logFormat, g.verbose)), time.Now()
	if g.logCalls {
		g.monitor.log = logHandler(buffer, g.logFormat, false)
	}
	if err := g.open(ctx); err != nil {
		return err
	}
	defer g.tk.Close()

	// What is served outlives ctx, so that the shutdown can take its time.
	serving, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	var server *toolmux.Server
	g.url = "stdio"
	if !g.stdio {
		var err error
		server, err = g.tk.Serve(serving, g.addr, g.opts)
		if err != nil {
			return err
		}
		g.url = server.URL()
		if !g.config.NoMCPServer {
			g.url += "/mcp"
		}
	}
	if g.admin != "" {
		closeAdmin, err := g.serveAdmin()
		if err != nil {
			return fmt.Errorf("--admin: %w", err)
		}
		defer closeAdmin()
	}
	defer g.serveStatus(ctx)()
	g.log.Info("serving", "url", g.url)

	ctx, cancel := context.WithCancel(ctx)
	var following sync.WaitGroup
	defer following.Wait()
	defer cancel()
	following.Go(func() { g.follow(ctx, hangups) })
	if g.stdio {
		serve := func() error {
			if g.endpoint != "" {
				return g.tk.ServeStdioEndpoint(serving, g.endpoint)
			}
			return g.tk.ServeStdio(serving, nil)
		}
		return g.await(ctx, serve, g.tk.Shutdown)
	}
	return g.await(ctx, server.Wait, server.Shutdown)
}

// open reads the files and makes the toolkit, whose servers join as they connect.
func (g *gateway) open(ctx context.Context) (err error) {
	g.config, err = g.read()
	if err != nil {
		return err
	}
	g.hasAuth.Store(g.config.Auth != nil)
	g.locked = g.watched[g.lock] != nil
	if g.config.NoMCPServer && (g.stdio || g.config.A2A == nil) {
		return errors.New(`the config says "mcpServer": false, which leaves nothing to serve`)
	}
	if g.certFile != "" {
		g.opts.TLS = &tls.Config{GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return g.cert.Load(), nil }}
	}
	opts := toolmux.Options{Config: g.config, Logger: g.log, Load: toolmux.LoadOptions{
		Retry: true, Background: true, AwaitClient: g.stdio, OnStatus: g.announce, LockFile: g.lock,
		CacheDir: g.cacheDir, LoadWait: cmp.Or(g.loadWait, -1),
	}}
	opts.Middleware = []toolmux.Middleware{g.noteWrites}
	if g.admin != "" || g.logCalls {
		g.monitor.tools = map[string]*toolStats{}
		opts.Middleware, opts.OnEvent = append(opts.Middleware, g.monitor.countRunning), g.monitor.onEvent
	}
	g.tk, err = g.newToolkit(ctx, opts, func(text string) { g.log.Warn(text) })
	return err
}

func (g *gateway) announce(server string, status toolmux.ServerStatus) {
	if status.Err != nil {
		g.pastErrors.Store(server, pastError{status.Err.Error(), time.Now()})
	}
	trouble := cmp.Or(errorText(status.Err), withheldText(status.Withheld), unmatchedText(status.Unmatched))
	news := cmp.Or(errorText(status.Err), string(status.State)+trouble) // a retry that fails with the same error is not logged again
	if last, _ := g.announced.Swap(server, news); last == news {
		return
	}
	if isStarting(status) {
		return
	}
	if trouble != "" {
		g.log.Warn("server", "name", server, "state", status.State, "error", trouble)
	} else {
		g.log.Info("server", "name", server, "state", status.State)
	}
}

// await returns when serve does, or when ctx has ended and the calls have been drained.
func (g *gateway) await(ctx context.Context, serve func() error, drain func(context.Context) error) error {
	ended := make(chan error, 1)
	go func() { ended <- serve() }()
	select {
	case err := <-ended:
		return err
	case <-ctx.Done():
	}
	g.stopping.Store(true)
	g.log.Info("stopping")
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), g.grace)
	defer cancel()
	if err := drain(ctx); err != nil {
		g.log.Warn("some calls were cut short", "error", err)
	}
	return nil
}
