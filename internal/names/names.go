// Package names gives tools names that every model provider accepts, and matches
// names against patterns.
package names

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"
)

// Rule is the pattern that a valid name matches.
const Rule = `^[A-Za-z_][A-Za-z0-9_-]{0,63}$`

const maxLen = 64

// Valid reports whether name matches [Rule].
func Valid(name string) bool { return len(name) <= maxLen && name == Clean(name) }

// Clean makes each character outside [A-Za-z0-9_-] an underscore, and puts one
// before a start that is neither a letter nor an underscore. It does not shorten.
func Clean(name string) string {
	name = strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, name)
	if name == "" || name[0] <= '9' {
		return "_" + name
	}
	return name
}

// Derive returns the valid name prefix_name, or name alone for an empty prefix.
// Where that is too long, it is cut and ends in a hash of origin.
func Derive(prefix, name string, origin ...string) string {
	if prefix != "" {
		name = prefix + "_" + name
	}
	name = Clean(name)
	if len(name) > maxLen {
		return Hashed(name, origin...)
	}
	return name
}

// Hashed returns a clean name, cut to fit, with a short hash of origin at its end.
func Hashed(name string, origin ...string) string { return hashed(name, maxLen, origin) }

func hashed(name string, length int, origin []string) string {
	sum := sha256.Sum256([]byte(strings.Join(origin, "\x00")))
	suffix := "_" + hex.EncodeToString(sum[:4])
	return name[:min(len(name), length-len(suffix))] + suffix
}

// MinLimit is the least length that [Fit] cuts a name to.
const MinLimit = 24

// Fit cuts a name that is longer than limit, and ends it in a hash of the whole. A limit of 0 is none.
func Fit(name string, limit int) string {
	if limit == 0 || len(name) <= max(limit, MinLimit) {
		return name
	}
	return hashed(name, max(limit, MinLimit), []string{name})
}
