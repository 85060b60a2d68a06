package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

func (a *app) checkCommand() *cobra.Command {
	return a.withJSON(a.command(&cobra.Command{
		Use:   "check",
		Short: "Check the config files, without starting or contacting anything",
		Args:  noArgs,
	}, a.check))
}

type checkReport struct {
	Servers  map[string]checkedServer `json:"servers"`
	Errors   []string                 `json:"errors,omitempty"` // of the other sections
	Warnings []string                 `json:"warnings,omitempty"`
}

type checkedServer struct {
	Type      string          `json:"type"`
	Enabled   bool            `json:"enabled"`
	TimeoutMS int64           `json:"timeoutMs"`
	Dir       string          `json:"cwd,omitempty"`
	Tools     map[string]bool `json:"tools,omitempty"`
	Error     string          `json:"error,omitempty"`
}

func (a *app) check(ctx context.Context, _ []string) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	report := checkReport{Servers: map[string]checkedServer{}, Errors: a.checkSections(ctx, config)}
	warnings, err := checkShaping(ctx, config)
	if err != nil {
		report.Errors = append(report.Errors, err.Error())
	}
	for _, warning := range warnings {
		a.warn(warning)
	}
	report.Warnings, err = append(config.Warnings, warnings...), nil
	rows, faults := [][]cell{header("SERVER", "TYPE", "TIMEOUT", "FOLDER", "TOOLS", "STATUS")}, len(report.Errors)
	for _, name := range slices.Sorted(maps.Keys(config.MCPServers)) {
		server := config.MCPServers[name]
		timeout, kind, status := cmp.Or(server.Timeout, toolmux.DefaultServerTimeout), "remote", cell{"ok", green}
		if server.Command != "" || server.URL == "" && server.Dir != "" {
			kind = "stdio"
		}
		switch err := server.Check(); {
		case server.Disabled:
			status = cell{"disabled", dim}
		case err != nil:
			server.Err, status, faults = err, cell{err.Error(), red}, faults+1
		default:
			if doubt := doubtAbout(&server); doubt != "" {
				status, report.Warnings = cell{"ok, but " + doubt, yellow}, append(report.Warnings, fmt.Sprintf("server %q: %s", name, doubt))
			}
		}
		dir := ""
		if kind == "stdio" {
			dir = percaller.Show(server.Dir)
		}
		report.Servers[name] = checkedServer{kind, !server.Disabled, timeout.Milliseconds(), dir, server.Tools, errorText(server.Err)}
		rows = append(rows, []cell{{name, bold}, {kind, plain}, {timeout.String(), plain}, {cmp.Or(dir, "-"), plain}, {filterText(server.Tools), plain}, status})
	}
	if a.json {
		err = a.out.json(report)
	} else {
		if len(rows) > 1 {
			a.out.printf("%s\n", a.out.table(rows, 0))
		}
		for _, text := range report.Errors {
			a.out.fault(text)
		}
		summary := count(len(report.Servers), "server") + ", " + count(faults, "error")
		if len(report.Warnings) > 0 {
			summary += ", " + count(len(report.Warnings), "warning")
		}
		a.out.printf("%s\n", summary)
	}
	if err == nil && faults > 0 {
		return errReported
	}
	return err
}

// doubtAbout returns what would keep a valid server from being of use. That is no error: the file
// may be meant for another machine, and a server may be wanted for its resources alone.
func doubtAbout(server *toolmux.ServerConfig) string {
	_, dirErr := os.Stat(cmp.Or(server.Dir, "."))
	switch {
	case filterText(server.Tools) == noTools:
		return "its filter hides every tool"
	case percaller.In(server.Dir, server.Command) != nil:
	case dirErr != nil:
		return fmt.Sprintf("the folder %s is not found here", server.Dir)
	case lacksCommand(server):
		return fmt.Sprintf("the command %q is not found here", server.Command)
	}
	return ""
}

const noTools = "none"

// filterText says in a few words which tools a filter shows.
func filterText(filter map[string]bool) string {
	var shown, hidden []string
	passes, allowList := names.Filter(filter), false
	for _, pattern := range slices.Sorted(maps.Keys(filter)) {
		allowList = allowList || filter[pattern]
		if !filter[pattern] {
			hidden = append(hidden, pattern)
		} else if pattern != "" && passes(pattern) {
			shown = append(shown, pattern)
		}
	}
	text := "all"
	if allowList {
		text = "only " + strings.Join(shown, ", ")
	}
	if allowList && shown == nil || slices.Contains(hidden, "*") {
		return noTools
	}
	if hidden != nil {
		text += " but " + strings.Join(hidden, ", ")
	}
	text, _ = fit(text, 60)
	return text
}

func lacksCommand(server *toolmux.ServerConfig) bool {
	command := server.Command
	if _, own := server.Env["PATH"]; command == "" || own {
		return false
	}
	if filepath.Base(command) != command && !filepath.IsAbs(command) {
		command, _ = filepath.Abs(filepath.Join(server.Dir, command))
	}
	_, err := exec.LookPath(command)
	return err != nil
}

// unmatchedGrants warns where one way of naming tools is used in place of the other, and so allows nothing.
func unmatchedGrants(config *toolmux.Config) (warnings []string) {
	if config.MCPServer != nil {
		for _, name := range slices.Concat(config.MCPServer.Tools, config.MCPServer.AlwaysShow) {
			if strings.ContainsAny(name, "/*") {
				warnings = append(warnings, fmt.Sprintf("mcpServer: %q matches nothing; write whole names, as %s lists them", name, cmdline.Hint("tools")))
			}
		}
	}
	if config.Auth == nil {
		return warnings
	}
	var patterns []string
	for _, caller := range config.Auth.Callers {
		patterns = append(patterns, caller.Tools...)
	}
	for _, group := range config.Auth.Groups {
		patterns = append(patterns, group.Tools...)
	}
	if config.Auth.OIDC != nil {
		patterns = append(patterns, config.Auth.OIDC.Tools...)
	}
	servers := serverNames(config)
	slices.Sort(patterns)
	for _, pattern := range slices.Compact(patterns) {
		under := func(separator string) int {
			return slices.IndexFunc(servers, func(server string) bool { return strings.HasPrefix(pattern+separator, server+separator) })
		}
		server, _, slashed := strings.Cut(pattern, "/")
		_, own := config.HTTP[pattern]
		if slashed && !strings.Contains(server, "*") && under("/") < 0 {
			warnings = append(warnings, fmt.Sprintf("auth: %q matches nothing; there is no server %q", pattern, server))
		} else if i := under("_"); i >= 0 && !slashed && !own {
			tool := strings.TrimPrefix(pattern[len(servers[i]):], "_")
			warnings = append(warnings, fmt.Sprintf("auth: %q matches no tool of the server %q; write %q", pattern, servers[i], servers[i]+"/"+cmp.Or(tool, "*")))
		}
	}
	return warnings
}

// checkSections builds what the other sections describe, as far as local files allow.
func (a *app) checkSections(ctx context.Context, config *toolmux.Config) (faults []string) {
	note := func(_ any, err error) {
		if err != nil {
			faults = append(faults, err.Error())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(config.HTTP)) {
		note(toolmux.HTTPTool(name, config.HTTP[name]))
	}
	for _, name := range slices.Sorted(maps.Keys(config.OpenAPI)) {
		switch document := config.OpenAPI[name]; {
		case strings.Contains(document.Spec, "://"):
		case document.ExternalRefs: // to follow them might contact something
			if _, err := os.Stat(strings.TrimPrefix(document.Spec, "file:")); err != nil {
				note(nil, fmt.Errorf("openapi %q: %w", name, err))
			}
		default:
			note(toolmux.OpenAPITools(ctx, name, document))
		}
	}
	if config.LLM != nil {
		note(toolmux.NewModel(*config.LLM))
	}
	if _, err := toolmux.ReadLock(a.lock); !errors.Is(err, fs.ErrNotExist) {
		note(nil, err)
	}
	if config.Builtins != nil {
		if _, err := toolmux.Builtins(*config.Builtins); err != nil {
			note(nil, fmt.Errorf("builtins: %w", err))
		}
	}
	if len(config.Skills) > 0 {
		if skills, err := toolmux.LoadSkills(toolmux.SkillOptions{Dirs: config.Skills}); err != nil {
			note(nil, fmt.Errorf("skills: %w", err))
		} else {
			for _, problem := range skills.Problems() {
				a.warn(problem.Error())
			}
		}
	}
	return faults
}

// checkShaping checks the rules, overrides, endpoints and audit log against what can be known
// with nothing started: the servers' names, and the tools that come from the config itself.
func checkShaping(ctx context.Context, config *toolmux.Config) (warnings []string, err error) {
	offline := &toolmux.Config{
		MCPServers: map[string]toolmux.ServerConfig{}, Skills: config.Skills, Builtins: config.Builtins, HTTP: config.HTTP,
		Auth: config.Auth, MCPServer: config.MCPServer, Rules: config.Rules, Overrides: config.Overrides,
	}
	for _, name := range serverNames(config) {
		offline.MCPServers[name] = toolmux.ServerConfig{Disabled: true}
	}
	if audit := config.Audit; audit != nil {
		if _, err := os.Stat(filepath.Dir(audit.File)); err != nil { // no error: the file may be meant for another machine
			warnings = append(warnings, fmt.Sprintf("audit: the folder of %s is not there", audit.File))
		}
	}
	if len(config.Rules) == 0 && len(config.Overrides) == 0 && (config.MCPServer == nil || len(config.MCPServer.Endpoints) == 0) {
		return warnings, nil
	}
	tk, err := toolmux.New(ctx, toolmux.Options{Config: offline})
	if err != nil {
		return warnings, err
	}
	return append(warnings, tk.Warnings()...), tk.Close()
}
