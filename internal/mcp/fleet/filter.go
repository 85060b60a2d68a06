package fleet

import (
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/names"
)

// selectorFor returns what picks the tools of an instance. The lock file has labels for the
// values in its settings, which in a personal server are its caller's.
func (s *Server) selectorFor(settings *Settings) func([]rawjson.Object) upstream.Selection {
	approved := s.approved
	if approved != nil && s.cfg.Personal {
		approved = byName(s.cfg.Locked.listing(settings.Secrets).Tools)
	}
	return func(tools []rawjson.Object) upstream.Selection { return s.selectTools(tools, approved) }
}

// selectTools picks the tools that are shown, and withholds those that are not as approved. Nil approves all.
func (s *Server) selectTools(tools []rawjson.Object, approved map[string]rawjson.Object) (selection upstream.Selection) {
	filter, unmatched := s.filterFor(tools)
	shown := names.Filter(filter)
	for _, tool := range tools {
		switch name := tool.Text("name"); {
		case !shown(name):
		case approved == nil || sameRecord(approved[name], tool):
			selection.Tools = append(selection.Tools, tool)
		default:
			selection.Withheld = append(selection.Withheld, name)
		}
	}
	if approved != nil { // so that the list stays as it is when the server starts
		sortByName(selection.Tools)
	}
	selection.Unmatched = unmatched
	return selection
}

// filterFor returns the tool filter by original names alone, and its entries that match no tool.
//
// An entry may spell a tool as it is exposed, with the server's prefix. It is read so if it
// matches no original name. An entry that hides one tool is read both ways, so that a server
// can't bring the tool back by listing another under that name.
func (s *Server) filterFor(tools []rawjson.Object) (filter map[string]bool, unmatched []string) {
	filter = maps.Clone(s.cfg.Filter)
	for _, entry := range slices.Sorted(maps.Keys(s.cfg.Filter)) {
		allows := s.cfg.Filter[entry]
		matched := slices.ContainsFunc(tools, func(tool rawjson.Object) bool { return names.Match(entry, tool.Text("name")) })
		if matched && (allows || strings.Contains(entry, "*")) {
			continue
		}
		for _, tool := range tools {
			name := tool.Text("name")
			if !strings.HasPrefix(entry, "*") && names.Match(entry, names.Derive(s.cfg.Prefix, name, s.Name, name)) {
				earlier, named := filter[name]
				filter[name], matched = allows && (earlier || !named), true
			}
		}
		if !matched && entry != "" { // "" stands for an allow-list that allows nothing
			unmatched = append(unmatched, entry)
		}
	}
	return filter, unmatched
}
