package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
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
		opts.Logger = slog.New(slog.NewTextHandler(a.err, &slog.HandlerOptions{Level: slog.LevelDebug}))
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

// showProgress draws a line for each server of opts until stop is called.
func (a *app) showProgress(opts *toolmux.Options) (stop func()) {
	if a.err.columns == 0 || a.verbose {
		return func() {}
	}
	b := &board{screen: a.err, start: time.Now(), servers: map[string]boardLine{}}
	for name, server := range opts.Config.MCPServers {
		if !server.Disabled {
			b.servers[name] = boardLine{state: toolmux.StateConnecting}
		}
	}
	opts.Load.OnStatus = b.set
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for ticks := time.Tick(80 * time.Millisecond); ; {
			select {
			case <-done:
				a.input.overlay("")
				return
			case <-ticks:
				a.input.overlay(b.render())
			}
		}
	})
	return func() { close(done); drawing.Wait() }
}

// A board is the state of each server during a load.
type board struct {
	screen *screen
	start  time.Time

	mu      sync.Mutex
	servers map[string]boardLine
}

type boardLine struct {
	state toolmux.ServerState
	took  time.Duration
}

func (b *board) set(server string, status toolmux.ServerStatus) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if status.State != toolmux.StateDisabled {
		b.servers[server] = boardLine{status.State, time.Since(b.start)}
	}
}

func (b *board) render() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	elapsed, spinner := time.Since(b.start), []rune("⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏")
	var rows [][]cell
	for _, name := range slices.Sorted(maps.Keys(b.servers)) {
		line, mark := b.servers[name], "✗"
		switch st := styleOf(line.state); {
		case line.state == toolmux.StateConnecting:
			line.took, mark = elapsed, string(spinner[int(elapsed/(80*time.Millisecond))%len(spinner)])
		case st == green && len(b.servers) >= b.screen.rows: // the room goes to those that are waited for
			continue
		case st == green:
			mark = "✓"
		}
		st := styleOf(line.state)
		rows = append(rows, []cell{{mark, st}, {name, plain}, {string(line.state), st}, {fmt.Sprintf("%.1fs", line.took.Seconds()), dim}})
	}
	return b.screen.table(rows[:min(len(rows), b.screen.rows-1)], b.screen.columns-1)
}

// reportTrouble says on stderr why servers, agents and tools are missing, and reports whether any is.
func (a *app) reportTrouble(all ...map[string]toolmux.ServerStatus) (found bool) {
	for _, statuses := range all {
		for _, name := range slices.Sorted(maps.Keys(statuses)) {
			status := statuses[name]
			if status.Err != nil {
				a.err.printf("%s %s\n", a.err.paint(styleOf(status.State), string(status.State)+":"), indent(status.Err.Error()))
			}
			if len(status.Withheld) > 0 {
				a.warn(fmt.Sprintf("server %q: %s", name, withheldText(status.Withheld)))
			}
			if len(status.Unmatched) > 0 {
				a.warn(fmt.Sprintf("server %q: %s", name, unmatchedText(status.Unmatched)))
			}
			found = found || status.Err != nil || len(status.Withheld) > 0
		}
	}
	return found
}

func withheldText(tools []string) string {
	if len(tools) == 0 {
		return ""
	}
	list, _ := fit(oneLine(strings.Join(tools, ", ")), 300)
	return fmt.Sprintf("%s withheld: %s; review with %s, and accept with %s", count(len(tools), "tool"), list, reviewHint(), cmdline.Hint("lock"))
}

func unmatchedText(entries []string) string {
	if len(entries) == 0 {
		return ""
	}
	return fmt.Sprintf("in its tool filter, no tool matches %q", entries)
}

func indent(text string) string {
	return strings.ReplaceAll(clean(strings.TrimSpace(text)), "\n", "\n    ")
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}
