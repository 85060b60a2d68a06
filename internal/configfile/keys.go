package configfile

import (
	"strings"

	"github.com/toolmux/toolmux/internal/names"
)

// Fold returns a key without its letter case and its separators.
func Fold(key string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return r
	}, strings.ToLower(key))
}

// Near returns the first of known that key could be a typo for, or "". That may
// make an error of the key, so it allows one slip, where [names.Suggest] allows several.
func Near(key string, known []string) string {
	key = Fold(key)
	for _, name := range known {
		other := Fold(name)
		shorter, longer := min(len(key), len(other)), max(len(key), len(other))
		if key == other || shorter >= 3 && longer >= 4 && longer-shorter <= 1 && names.Distance(key, other) == 1 {
			return name
		}
	}
	return ""
}

// IsRemark reports whether a key is one that people use for a comment or a schema.
func IsRemark(key string) bool {
	return key == "comment" || key == "description" || key != "" && strings.Contains("$_/#", key[:1])
}
