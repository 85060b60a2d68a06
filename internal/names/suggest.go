package names

import (
	"iter"
	"strings"
)

// Suggest returns the one of known that a name was most likely meant as, or "". It allows for
// letter case, other separators, a few wrong letters, and a prefix that is missing or extra.
func Suggest(name string, known iter.Seq[string]) (best string) {
	const longest = 200 // no tool's name comes near it, and comparing takes quadratic time
	if len(name) > longest {
		return ""
	}
	name = plain(name)
	least := min(len(name)/4, 3) + 2 // in edits, of which a prefix counts as one
	for candidate := range known {
		other := plain(candidate)
		cost := least
		if strings.HasSuffix(other, "_"+name) || strings.HasSuffix(name, "_"+other) {
			cost = 1
		} else if max(len(other)-len(name), len(name)-len(other)) < least {
			cost = distance(name, other)
		}
		if cost < least && cost < len(name) {
			best, least = candidate, cost
		}
	}
	return best
}

func plain(name string) string {
	return strings.Join(strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return strings.ContainsRune("_-./: ", r) }), "_")
}

// distance returns how many bytes must be added, dropped or changed to make b of a.
func distance(a, b string) int {
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
