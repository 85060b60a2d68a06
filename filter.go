package toolmux

import "strings"

// switchedOn returns the test of a filter by name or pattern. Any true makes the
// filter an allow-list, and a false always wins.
func switchedOn(filter map[string]bool) func(name string) bool {
	var patterns []string
	allowList := false
	for key, on := range filter {
		if allowList = allowList || on; strings.Contains(key, "*") {
			patterns = append(patterns, key)
		}
	}
	return func(name string) bool {
		allowed, named := filter[name]
		hidden := named && !allowed
		for _, pattern := range patterns {
			if wildcard(pattern, name) {
				allowed, hidden = allowed || filter[pattern], hidden || !filter[pattern]
			}
		}
		return !hidden && (allowed || !allowList)
	}
}

// wildcard reports whether s matches pattern, in which only * is special.
func wildcard(pattern, s string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, part)
	if !ok || !more {
		return ok && s == ""
	}
	for {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(s, part)
		}
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
	}
}
