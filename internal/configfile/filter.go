package configfile

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Filter gathers the ways in which a file turns a server's tools off. Its names
// may hold * for any text.
type Filter struct {
	allowed map[string]bool // nil allows all
	denied  []string
}

// Allow narrows the filter to names.
func (t *Filter) Allow(names []string) {
	if slices.Contains(names, "*") {
		return
	}
	allowed := map[string]bool{}
	for _, name := range names {
		if t.allowed == nil || t.allowed[name] {
			allowed[name] = true
		}
	}
	t.allowed = allowed
}

// Deny turns tools off, whatever allows them.
func (t *Filter) Deny(names ...string) { t.denied = append(t.denied, names...) }

// Map returns the filter in the form in which any true makes an allow-list.
func (t *Filter) Map() map[string]bool {
	if t.allowed == nil && t.denied == nil {
		return nil
	}
	tools := make(map[string]bool)
	maps.Copy(tools, t.allowed)
	for _, name := range t.denied {
		tools[name] = false
	}
	if t.allowed != nil && !slices.Contains(slices.Collect(maps.Values(tools)), true) {
		tools[""] = true // no tool has this name, so the allow-list allows nothing
	}
	return tools
}

// Policy is what a client's settings say of its servers from outside their entries.
type Policy struct {
	allowed, excluded map[string]bool // servers; allowed is nil for all
	hidden            []string        // Gemini's tools
	rules             rawjson.Object  // opencode's patterns, of which the last that matches wins
}

// Policy returns the file's policy.
func (f *File) Policy() *Policy {
	list := func(values ...json.RawMessage) (all []string) {
		for _, value := range values {
			var names []string
			_ = json.Unmarshal(value, &names) // a key of another shape is another client's
			if all == nil {
				all = names
			} else {
				all = append(all, names...)
			}
		}
		return all
	}
	set := func(names []string) map[string]bool {
		if names == nil {
			return nil
		}
		m := make(map[string]bool, len(names))
		for _, name := range names {
			m[name] = true
		}
		return m
	}
	root, mcp, tools := f.Root, f.Root.Object("mcp"), f.Root.Object("tools")
	return &Policy{
		allowed:  set(list(mcp.Get("allowed"), root.Get("allowMCPServers"))),
		excluded: set(list(mcp.Get("excluded"), root.Get("excludeMCPServers"), root.Get("disabledMcpjsonServers"))),
		hidden:   list(tools.Get("exclude"), root.Get("excludeTools"), root.Object("permissions").Get("deny")),
		rules:    slices.Concat(tools, root.Object("permission")),
	}
}

// Disables reports whether the policy turns a server off.
func (p *Policy) Disables(server string) bool {
	return p.excluded[server] || p.allowed != nil && !p.allowed[server]
}

// Narrow adds what the policy says of a server's tools to t.
func (p *Policy) Narrow(server string, t *Filter) {
	for _, name := range p.hidden {
		if name == "mcp__"+server {
			name = "*"
		}
		for _, prefix := range []string{"mcp__" + server + "__", "mcp_" + server + "_", server + "__"} {
			name = strings.TrimPrefix(name, prefix)
		}
		t.Deny(name)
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
	prefix := strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r|' ' && r|' ' <= 'z' {
			return r
		}
		return '_'
	}, server) + "_"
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
