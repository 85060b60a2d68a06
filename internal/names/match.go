package names

import "strings"

// Filter returns the test of a filter by name or pattern. Any true makes the
// filter an allow-list, and a false always wins.
func Filter(filter map[string]bool) func(name string) bool {
	var patterns []string
	allowList := false
	for key, on := range filter {
		allowList = allowList || on
		if strings.Contains(key, "*") {
			patterns = append(patterns, key)
		}
	}
	return func(name string) bool {
		allowed, named := filter[name]
		hidden := named && !allowed
		for _, pattern := range patterns {
			if Match(pattern, name) {
				allowed, hidden = allowed || filter[pattern], hidden || !filter[pattern]
			}
		}
		return !hidden && (allowed || !allowList)
	}
}

// Match reports whether s matches pattern, in which only * is special.
func Match(pattern, s string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, part)
	if !ok || !more {
		return ok && s == ""
	}
	for {
		part, pattern, more = strings.Cut(pattern, "*")
		if !more {
			return strings.HasSuffix(s, part)
		}
		_, s, ok = strings.Cut(s, part)
		if !ok {
			return false
		}
	}
}

// MatchOn reports whether a pattern of the form "server/tool" matches. The two parts are
// matched apart, since either name may hold a slash.
func MatchOn(pattern, server, tool string) bool {
	for i := range len(pattern) {
		if pattern[i] == '/' && Match(pattern[:i], server) && Match(pattern[i+1:], tool) {
			return true
		}
	}
	return false
}

// MatchServer reports whether a pattern of the form "server/tool" matches some tool of a server.
func MatchServer(pattern, server string) bool {
	for i := range len(pattern) {
		if pattern[i] == '/' && Match(pattern[:i], server) {
			return true
		}
	}
	return false
}
