package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// A watchList is files as they last were, with nil for a missing one. Looking at a
// few files is cheap, and unlike a system's notifications it also sees a swapped
// symbolic link, a network mount and a folder that does not exist yet.
type watchList map[string]os.FileInfo

const watchInterval = 200 * time.Millisecond

func (w watchList) add(paths ...string) {
	for _, path := range paths {
		if _, known := w[path]; !known && path != "" {
			w[path], _ = os.Stat(path)
		}
	}
}

// changed reports whether a file has changed since it was last looked at.
func (w watchList) changed() (changed bool) {
	for path, old := range w {
		now, _ := os.Stat(path)
		w[path] = now
		switch {
		case old == nil || now == nil:
			changed = changed || old != now
		case now.Mode().IsRegular():
			changed = changed || !os.SameFile(old, now) || old.Size() != now.Size() || old.Mode() != now.Mode() || !old.ModTime().Equal(now.ModTime())
		}
	}
	return changed
}

// read reads the config, and takes up the certificate.
func (g *gateway) read() (*toolmux.Config, error) {
	g.watched.add(g.configs...)
	g.watched.add(g.lock, g.certFile, g.keyFile)
	if g.certFile != "" {
		cert, err := tls.LoadX509KeyPair(g.certFile, g.keyFile)
		if err != nil {
			return nil, fmt.Errorf("--tls-cert and --tls-key: %w", err)
		}
		g.cert.Store(&cert)
	}
	config, err := g.readFiles()
	if err != nil {
		return nil, err
	}
	if config.MCPServer == nil && !config.NoMCPServer {
		config.MCPServer = &toolmux.MCPServeConfig{}
	}
	if !g.stdio {
		g.leaveOutSelf(config)
	}
	g.watched.add(config.Files...)
	for _, warning := range config.Warnings {
		g.log.Warn(warning)
	}
	return config, nil
}

// follow reloads on a hangup, and once changed files have come to rest.
func (g *gateway) follow(ctx context.Context, hangups <-chan os.Signal) {
	warned := false
	for ticks, stale := time.Tick(watchInterval), false; ; {
		select {
		case <-ctx.Done():
			return
		case <-hangups:
			g.watched.changed()
			g.builtinsWrote.Store(false)
		case <-ticks:
			warned = warned || g.logWarnings()
			if changed := g.watched.changed(); changed || !stale {
				stale = stale || changed
				continue
			}
		}
		stale, warned = false, false
		err := g.reload(ctx)
		g.refused.Store(errorText(err))
		if err == nil {
			g.log.Info("reloaded")
		} else if ctx.Err() == nil {
			g.log.Error("not reloaded; the last good config stays in force", "error", err)
		}
	}
}

// logWarnings logs the rules and overrides that have no effect. That takes the servers'
// tools, so it reports false while one is still connecting.
func (g *gateway) logWarnings() bool {
	for _, status := range g.tk.MCPStatus() {
		if isStarting(status) {
			return false
		}
	}
	for _, warning := range g.tk.Warnings() {
		g.log.Warn(warning)
	}
	return true
}

// noteWrites is a toolmux.Middleware that notes a call of a builtin that may change files.
func (g *gateway) noteWrites(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		if call.Tool.Source == toolmux.SourceBuiltin && !call.Tool.Hints().ReadOnly {
			g.builtinsWrote.Store(true)
		}
		return next(ctx, call)
	}
}

// checkAuthor returns an error if a builtin may have edited the config. Such an edit could lift the builtin's own limits.
func (g *gateway) checkAuthor() error {
	if g.config.Builtins == nil || !g.builtinsWrote.Load() {
		return nil
	}
	root, _ := filepath.Abs(g.config.Builtins.Root)
	for path := range g.watched {
		file, _ := filepath.Abs(path)
		if proc.Within(file, root) {
			return fmt.Errorf("%s is in the builtins' root, so a tool may have changed it; review it and send SIGHUP, or move it out", path)
		}
	}
	return nil
}

func (g *gateway) reload(ctx context.Context) error {
	if err := g.checkAuthor(); err != nil {
		return err
	}
	config, err := g.read()
	if err != nil {
		return err
	}
	// This may be a mistake, or a file that is half written.
	if auth := config.Auth; !g.stdio && g.config.Auth != nil && (auth == nil || !auth.Disabled && auth.Callers == nil && auth.OIDC == nil) {
		return errors.New(`the "auth" section is gone; restart to serve without one`)
	}
	_, err = os.Stat(g.lock)
	if g.locked && err != nil { // without it, every withheld tool would be served
		return fmt.Errorf("the lock file is gone; restart to serve without one: %w", err)
	}
	locked := err == nil
	if config.NoMCPServer != g.config.NoMCPServer {
		return errors.New(`turning "mcpServer" on or off takes a restart`)
	}
	had := g.hasAuth.Load()
	g.hasAuth.Store(had || config.Auth != nil) // first, so that the page is never open while callers need tokens
	if err := g.tk.Reload(ctx, config); err != nil {
		g.hasAuth.Store(had)
		return err
	}
	if !reflect.DeepEqual(fixedAtStart(config), fixedAtStart(g.config)) {
		g.log.Warn(`a change to "a2a" or "tokens", or to more of "mcpServer" than which tools it shows, takes a restart`)
	}
	g.config, g.locked = config, locked
	return nil
}

// fixedAtStart returns the settings that a reload does not reach.
func fixedAtStart(config *toolmux.Config) []any {
	mcp := *cmp.Or(config.MCPServer, &toolmux.MCPServeConfig{})
	mcp.Tools, mcp.Search, mcp.AlwaysShow, mcp.Endpoints, mcp.MaxNameLength = nil, false, nil, nil, 0
	return []any{mcp, config.A2A, config.Tokens}
}

func (g *gateway) reloadError() string {
	text, _ := g.refused.Load().(string)
	return text
}
