package configfile

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/names"
)

// Policy is what a client's settings say of its servers from outside their entries.
type Policy struct {
	allowed, excluded map[string]bool  // servers; allowed is nil for all
	hidden            []string         // Gemini's, Claude Code's and Amp's tools
	shown             []string         // Amp's tools; nil for all
	agentTools        []string         // those of an agent of Amazon Q or Kiro; nil for all
	permissions       []rawjson.Object // Amp's rules for servers, of which the first that matches wins
	rules             rawjson.Object   // opencode's patterns, of which the last that matches wins
}

// Policy returns the file's policy.
func (f *File) Policy() *Policy {
	list := func(values ...json.RawMessage) (all []string) {
		for _, value := range values {
			var items []string
			_ = json.Unmarshal(value, &items) // a key of another shape is another client's
			if all == nil {
				all = items
			} else {
				all = append(all, items...)
			}
		}
		return all
	}
	set := func(servers []string) map[string]bool {
		if servers == nil {
			return nil
		}
		m := make(map[string]bool, len(servers))
		for _, name := range servers {
			m[name] = true
		}
		return m
	}
	root, mcp, tools := f.Root, f.Root.Object("mcp"), f.Root.Object("tools")
	agentTools := list(root.Get("tools"))
	if f.Dialect.Name != "Amazon Q" && f.Dialect.Name != "Kiro" && !slices.ContainsFunc(agentTools, func(name string) bool { return strings.HasPrefix(name, "@") }) {
		agentTools = nil
	}
	return &Policy{
		agentTools:  agentTools,
		shown:       list(root.Get("amp.tools.enable")),
		permissions: rawjson.Objects(root.Get("amp.mcpPermissions")),
		allowed:     set(list(mcp.Get("allowed"), root.Get("allowMCPServers"))),
		excluded:    set(list(mcp.Get("excluded"), root.Get("excludeMCPServers"), root.Get("disabledMcpjsonServers"), root.Get("disabledMcpServers"), root.Get("amp.mcp.disable"))),
		hidden:      list(tools.Get("exclude"), root.Get("excludeTools"), root.Object("permissions").Get("deny"), root.Get("amp.tools.disable")),
		rules:       slices.Concat(tools, root.Object("permission")),
	}
}

// Disables reports whether the policy turns a server off.
func (p *Policy) Disables(server rawjson.Member) bool {
	if i := slices.IndexFunc(p.permissions, func(rule rawjson.Object) bool { return ampMatches(rule, server) }); i >= 0 && p.permissions[i].Text("action") != "allow" {
		return true
	}
	return p.excluded[server.Name] || p.allowed != nil && !p.allowed[server.Name]
}

// ampMatches reports whether one of Amp's permissions is for a server.
func ampMatches(rule rawjson.Object, server rawjson.Member) bool {
	entry := asObject(server.Value)
	var args []string
	_ = json.Unmarshal(entry.Get("args"), &args) // the entry's reader reports a fault
	line := strings.Join(args, " ")
	texts := map[string][]string{"command": {entry.Text("command"), entry.Text("command") + " " + line}, "args": {line}, "url": {entry.Text("url")}}
	return !slices.ContainsFunc(rule.Object("matches"), func(m rawjson.Member) bool {
		return entry.Get(m.Name) == nil || !slices.ContainsFunc(texts[m.Name], func(text string) bool { return names.Match(rawjson.Unquote(m.Value), text) })
	})
}

// ownName returns a client's name or pattern for a tool without the part that names the server.
func ownName(name, server string) string {
	if name == "mcp__"+server || name == "mcp__*" {
		return "*"
	}
	for _, prefix := range []string{"mcp__" + server + "__", "mcp__*__", "mcp_" + server + "_", server + "__"} {
		name = strings.TrimPrefix(name, prefix)
	}
	return name
}

// allowedToAgent returns the patterns for a server's tools in a list of "*", "@server" and "@server/tool".
func allowedToAgent(tools []string, server string) (patterns []string) {
	for _, name := range tools {
		owner, tool, _ := strings.Cut(name, "/")
		if name == "*" || name == "@"+server || names.Match(owner, "@"+server) && strings.HasPrefix(owner, "@") && tool == "" {
			return []string{"*"}
		}
		if tool != "" && names.Match(owner, "@"+server) {
			patterns = append(patterns, tool)
		}
	}
	return patterns
}

// Narrow adds what the policy says of a server's tools to t.
func (p *Policy) Narrow(server string, t *Filter) {
	for _, name := range p.hidden {
		t.Deny(ownName(name, server))
	}
	if len(p.shown) > 0 {
		patterns := make([]string, len(p.shown))
		for i, name := range p.shown {
			patterns[i] = ownName(name, server)
		}
		t.Allow(patterns)
	}
	if p.agentTools != nil {
		t.Allow(allowedToAgent(p.agentTools, server))
	}
	var own Filter
	for _, rule := range p.rules {
		pattern, ok := toolPattern(rule.Name, server)
		off := string(rule.Value) == "false" || rawjson.Unquote(rule.Value) == "deny"
		switch {
		case !ok || !off && string(rule.Value) != "true" && rawjson.Unquote(rule.Value) == "":
		case pattern == "*" && off:
			own = Filter{allowed: map[string]bool{}}
		case pattern == "*":
			own.allowed = nil
		case off:
			own.Deny(strings.ReplaceAll(pattern, "?", "*"), strings.TrimPrefix(pattern, "*_"))
		case own.allowed != nil:
			own.allowed[pattern] = true
		}
	}
	if own.allowed != nil {
		t.Allow(slices.Collect(maps.Keys(own.allowed)))
	}
	t.Deny(own.denied...)
}

// toolPattern turns opencode's pattern for server_tool into one for the tool alone.
func toolPattern(pattern, server string) (string, bool) {
	prefix := names.Clean("_" + server)[1:] + "_" // which may start with a digit
	for _, prefix := range []string{prefix, server + "_"} {
		if rest, ok := strings.CutPrefix(pattern, prefix); ok {
			return rest, true
		}
		if i := strings.IndexByte(pattern, '*'); i >= 0 && strings.HasPrefix(prefix, pattern[:i]) {
			return pattern[i:], true
		}
	}
	return "", false
}
