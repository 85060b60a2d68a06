package configfile

import "strings"

// Fold returns a key without its letter case and its separators.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// Near returns the first of known that key could be a typo for, or "".
func Near(key string, known []string) string {
	key = Fold(key)
	for _, name := range known {
		a, b := key, Fold(name)
		short := min(len(a), len(b)) < 3 || max(len(a), len(b)) < 4
		for a != "" && b != "" && a[0] == b[0] {
			a, b = a[1:], b[1:]
		}
		for a != "" && b != "" && a[len(a)-1] == b[len(b)-1] {
			a, b = a[:len(a)-1], b[:len(b)-1]
		}
		swapped := len(a) == 2 && len(b) == 2 && a[0] == b[1] && a[1] == b[0]
		if a == b || !short && (swapped || len(a) <= 1 && len(b) <= 1) {
			return name
		}
	}
	return ""
}

// IsRemark reports whether a key is one that people use for a comment or a schema.
func IsRemark(key string) bool {
	return key == "comment" || key == "description" || key != "" && strings.Contains("$_/#", key[:1])
}
