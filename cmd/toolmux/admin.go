package main

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/toolmux/toolmux"
)

// serveAdmin serves the --admin address until stop is called.
func (g *gateway) serveAdmin() (stop func(), err error) {
	addr, err := net.ResolveTCPAddr("tcp", g.admin)
	if err != nil {
		return nil, err
	}
	handler, err := g.adminHandler(addr.IP.IsLoopback())
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return nil, err
	}
	server := &http.Server{
		Handler: handler, ReadHeaderTimeout: 10 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelDebug),
	}
	scheme := "http://"
	if g.opts.TLS != nil && !addr.IP.IsLoopback() {
		scheme, listener = "https://", tls.NewListener(listener, g.opts.TLS)
	}
	g.adminURL = scheme + listener.Addr().String()
	go func() { _ = server.Serve(listener) }()
	g.log.Info("admin", "url", g.adminURL)
	return func() { _ = server.Close() }, nil
}

// adminHandler returns the admin routes. The page is behind the config's auth, and beyond loopback so are the metrics.
func (g *gateway) adminHandler(loopback bool) (http.Handler, error) {
	if !loopback && g.config.Auth == nil {
		return nil, errors.New(`an address beyond loopback needs an "auth" section in the config`)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collector(g.collect))
	private := http.NewServeMux()
	private.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	private.HandleFunc("GET /{$}", g.page)
	private.HandleFunc("GET /status", g.serveReport)

	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", g.ready)
	opts := toolmux.ServeOptions{AllowedHosts: g.opts.AllowedHosts}
	guard := func() (http.Handler, error) {
		guarded, err := g.tk.Guard(forAdmins(private), toolmux.ServeOptions{AllowedHosts: opts.AllowedHosts})
		return basicAsBearer(guarded), err
	}
	if loopback {
		mux.Handle("/metrics", private)
		mux.Handle("/", g.onceThereIsAuth(guard, private))
	} else if guarded, err := guard(); err == nil {
		mux.Handle("/", guarded)
	} else {
		return nil, err
	}
	opts.Auth = func(*http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: "anyone", Tools: []string{"*"}}, nil
	}
	return g.tk.Guard(mux, opts)
}

// onceThereIsAuth serves open until the config has an auth section, which a reload may bring, and from then on what guard returns.
func (g *gateway) onceThereIsAuth(guard func() (http.Handler, error), open http.Handler) http.Handler {
	var guarded atomic.Pointer[http.Handler]
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !g.hasAuth.Load() {
			open.ServeHTTP(w, r)
			return
		}
		if guarded.Load() == nil {
			handler, err := guard()
			if err != nil {
				http.Error(w, "the auth section is not in force; see the log", http.StatusServiceUnavailable)
				return
			}
			guarded.Store(&handler)
		}
		(*guarded.Load()).ServeHTTP(w, r)
	})
}

// forAdmins lets in only callers who may use every tool, since next names them all.
func forAdmins(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if tools := toolmux.CallerFrom(r.Context()).Tools; tools != nil && !slices.Contains(tools, "*") {
			http.Error(w, `this is for callers whose tools include "*"`, http.StatusForbidden)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// basicAsBearer lets a browser, which can't send a bearer token, give one as a password.
func basicAsBearer(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, token, ok := r.BasicAuth(); ok {
			r = r.Clone(r.Context())
			r.Header.Set("Authorization", "Bearer "+token)
		}
		next.ServeHTTP(basicChallenge{w}, r)
	})
}

type basicChallenge struct{ http.ResponseWriter }

func (w basicChallenge) WriteHeader(status int) {
	if status == http.StatusUnauthorized {
		w.Header().Add("WWW-Authenticate", `Basic realm="toolmux"`)
	}
	w.ResponseWriter.WriteHeader(status)
}

// ready says yes from when every server has had its first attempt until the shutdown
// begins. A server that has failed does not take the others out of service.
func (g *gateway) ready(w http.ResponseWriter, _ *http.Request) {
	awaited := slices.AppendSeq(slices.Collect(maps.Values(g.tk.MCPStatus())), maps.Values(g.tk.SourceStatus()))
	switch {
	case g.stopping.Load():
		http.Error(w, "stopping", http.StatusServiceUnavailable)
	case !g.loaded.Load() && slices.ContainsFunc(awaited, isStarting):
		http.Error(w, "loading", http.StatusServiceUnavailable)
	default:
		g.loaded.Store(true)
		fmt.Fprintln(w, "ok")
	}
}
