package toolmux

import (
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/names"
)

// mcpNames is the tools and prompts of a source under their exposed names. It never changes.
type mcpNames struct {
	tools   []Tool
	prompts []mcpItem
}

// An mcpItem is a server's tool or prompt, and its exposed name.
type mcpItem struct {
	name       string
	server     *mcpServer
	definition rawjson.Object
}

// An mcpOrigin is what an exposed name is made from.
type mcpOrigin struct{ server, prefix, name string }

// prompts returns the servers' prompts, in the order of [MCPSource.Tools]. The caller must not change them.
func (s *MCPSource) prompts() []mcpItem { return s.names().prompts }

func (s *MCPSource) names() *mcpNames {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.named == nil {
		s.named = &mcpNames{prompts: nameItems(s.linked, &s.promptNames, func(l *upstream.Listing) []rawjson.Object { return l.Prompts })}
		for _, item := range nameItems(s.linked, &s.toolNames, func(l *upstream.Listing) []rawjson.Object { return l.Tools }) {
			s.named.tools = append(s.named.tools, mcpTool(item.server, item.name, item.definition, s.opts.WaitFor))
		}
	}
	return s.named
}

// nameItems names what the servers, which are sorted, have in one of their lists.
//
// A name belongs to the servers with the longest prefix that it starts with, and any
// other server's item gets a hash. So the config alone settles a clash between different
// prefixes. Among servers with one prefix, the first has the name, so the items of the
// others wait while it starts. live holds the names given last time: an item keeps its
// name for as long as it is listed.
func nameItems(servers []*mcpServer, live *map[mcpOrigin]string, list func(*upstream.Listing) []rawjson.Object) []mcpItem {
	prefixes := map[string]bool{}
	for _, server := range servers {
		prefixes[server.stem] = true
	}
	var (
		items   []mcpItem
		origins []mcpOrigin
		taken   = map[string]bool{}
		awaited = map[string]bool{}
	)
	for _, server := range servers {
		held := awaited[server.stem]
		awaited[server.stem] = held || server.awaited
		for _, definition := range list(server.link.Listing()) {
			origin := mcpOrigin{server.name, server.prefix, definition.Text("name")}
			if held && (*live)[origin] == "" {
				continue
			}
			items, origins = append(items, mcpItem{(*live)[origin], server, definition}), append(origins, origin)
			taken[(*live)[origin]] = true
		}
	}
	// Of "a.b" and "a_b", the one that needs no change comes first, whatever the server's order.
	order := make([]int, 0, len(items))
	for i := range items {
		if items[i].name == "" {
			order = append(order, i)
		}
	}
	rank := func(o mcpOrigin) string {
		if names.Clean("_"+o.name) == "_"+o.name {
			return ""
		}
		return o.name
	}
	slices.SortStableFunc(order, func(i, j int) int {
		if origins[i].server != origins[j].server {
			return i - j
		}
		return strings.Compare(rank(origins[i]), rank(origins[j]))
	})
	for _, i := range order {
		o, stem := origins[i], items[i].server.stem
		name := names.Derive(o.prefix, o.name, o.server, o.name)
		for clash := taken[name] || hasLongerStem(name, stem, prefixes); clash; clash = taken[name] {
			name = names.Hashed(name, o.server, o.name, name)
		}
		items[i].name, taken[name] = name, true
	}
	*live = make(map[mcpOrigin]string, len(items))
	for i, item := range items {
		(*live)[origins[i]] = item.name
	}
	return items
}

func hasLongerStem(name, stem string, stems map[string]bool) bool {
	for i := len(stem); i < len(name)-1; i++ {
		if name[i] == '_' && stems[name[:i+1]] {
			return true
		}
	}
	return false
}
