package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/a2acompat"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
	global "go.opentelemetry.io/otel"
)

// readConfig reads the --config files, and shows what it has passed over.
func (a *app) readConfig() (*toolmux.Config, error) {
	config, err := a.readFiles()
	if err != nil {
		return nil, err
	}
	for _, warning := range config.Warnings {
		a.warn(warning)
	}
	return config, nil
}

func (a *app) readFiles() (*toolmux.Config, error) {
	config, err := toolmux.ReadConfig(a.configs...)
	if err != nil {
		return nil, err
	}
	a.markChildren(config)
	config.Tokens = cmp.Or(config.Tokens, defaultTokens())
	config.Warnings = append(config.Warnings, unmatchedGrants(config)...)
	return config, nil
}

func (a *app) warn(text string) {
	a.err.printf("%s %s\n", a.err.paint(yellow, "warning:"), clean(text))
}

// options returns what a command that runs once loads a config with.
func (a *app) options(config *toolmux.Config) toolmux.Options {
	opts := toolmux.Options{Config: config, Load: toolmux.LoadOptions{LockFile: a.lock}}
	if a.verbose {
		opts.Logger = slog.New(logHandler(a.err, "text", true))
		opts.Load.Logger = opts.Logger
	}
	return opts
}

// load loads a config, and meanwhile shows a terminal how each server is doing.
// If asks is set, the person at the terminal answers questions and sign-ins.
func (a *app) load(ctx context.Context, config *toolmux.Config, asks bool) (*toolmux.Toolkit, error) {
	opts := a.options(config)
	opts.Load.CacheDir, opts.Load.RefreshCache = defaultCacheDir(), true // so that even the first serve starts at once
	if asks && a.input.terminal {
		opts.WaitFor = a.input.ask
	}
	defer a.showProgress(&opts)()
	return a.newToolkit(ctx, opts, a.warn)
}

// loadFor loads the servers that may have a tool. If they all start and none has it, the name may be
// mistyped or an override's, so it loads the others too.
func (a *app) loadFor(ctx context.Context, config *toolmux.Config, tool string, asks bool) (*toolmux.Toolkit, error) {
	some := *config
	some.MCPServers = maps.Clone(config.MCPServers)
	maps.DeleteFunc(some.MCPServers, func(server string, c toolmux.ServerConfig) bool {
		return !mayHavePrefix(tool, *cmp.Or(c.Prefix, &server))
	})
	tk, err := a.load(ctx, &some, asks)
	if err != nil {
		return nil, err
	}
	_, found := tk.Get(tool)
	down := slices.ContainsFunc(slices.Collect(maps.Values(tk.MCPStatus())), func(s toolmux.ServerStatus) bool { return s.Err != nil })
	if found || down || len(some.MCPServers) == len(config.MCPServers) || suggestTool(tk, tool) != "" {
		return tk, nil
	}
	tk.Close()
	return a.load(ctx, config, asks)
}

func suggestTool(tk *toolmux.Toolkit, name string) string {
	var known []string
	for _, tool := range toolInfos(tk) {
		if name == tool.Server+"/"+tool.OriginalName { // as lock and a caller's patterns write it
			return tool.Name
		}
		known = append(known, tool.Name)
	}
	return names.Suggest(name, slices.Values(known))
}

// unknownTool explains why tk has no tool of that name. servers are other names that it may have been meant as.
func (a *app) unknownTool(tk *toolmux.Toolkit, name string, servers ...string) error {
	a.reportTrouble(tk.MCPStatus(), tk.AgentStatus(), tk.SourceStatus())
	if near := cmp.Or(names.Suggest(name, slices.Values(servers)), suggestTool(tk, name)); near != "" {
		return fmt.Errorf("%w: %q; did you mean %q?", toolmux.ErrToolNotFound, name, near)
	}
	return fmt.Errorf("%w: %q; %s lists them", toolmux.ErrToolNotFound, name, cmdline.Hint("tools"))
}

// mayHavePrefix reports whether a tool's name can derive from a server's prefix, so
// that the other servers need not start. Deriving changes punctuation, and cuts long names.
func mayHavePrefix(tool, prefix string) bool {
	letters := func(s string) string {
		return strings.Map(func(r rune) rune {
			if '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
				return r
			}
			return -1
		}, s)
	}
	return strings.HasPrefix(letters(tool), letters(prefix[:min(len(prefix), 12)]))
}

// newToolkit makes a toolkit with the opt-in packages that the command has on. Trouble with
// tracing goes to warn, and stops nothing.
func (a *app) newToolkit(ctx context.Context, opts toolmux.Options, warn func(text string)) (*toolmux.Toolkit, error) {
	opts.A2ACompat = a2acompat.V03
	if tracingWanted() {
		global.SetErrorHandler(global.ErrorHandlerFunc(func(err error) { warn("tracing: " + err.Error()) }))
		if err := a.instrument(ctx, &opts); err != nil {
			warn("tracing is off: " + err.Error())
		}
	}
	return toolmux.New(ctx, opts)
}
