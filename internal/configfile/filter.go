package configfile

import (
	"maps"
	"slices"

	"github.com/toolmux/toolmux/internal/names"
)

// A Filter gathers the ways in which a file turns a server's tools off. Its names
// may hold * for any text.
type Filter struct {
	allowed map[string]bool // nil allows all
	denied  []string
}

// Allow narrows the filter to what patterns match.
func (t *Filter) Allow(patterns []string) {
	if slices.Contains(patterns, "*") {
		return
	}
	allowed := map[string]bool{}
	for _, pattern := range patterns {
		if t.allowed == nil || t.allowed[pattern] {
			allowed[pattern] = true
			continue
		}
		for before := range t.allowed { // of two patterns, the narrower one holds
			if names.Match(before, pattern) {
				allowed[pattern] = true
			} else if names.Match(pattern, before) {
				allowed[before] = true
			}
		}
	}
	t.allowed = allowed
}

// Deny turns tools off, whatever allows them.
func (t *Filter) Deny(patterns ...string) { t.denied = append(t.denied, patterns...) }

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
