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
			cost = Distance(name, other)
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

// Distance returns how many slips make b of a. A slip adds, drops or changes a byte, or swaps two neighbours.
func Distance(a, b string) int {
	// Each row has the distances from one start of a to all starts of b.
	older, last, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		older, last, row = last, row, older
		row[0] = i + 1
		for j := range len(b) {
			row[j+1] = min(last[j], last[j+1], row[j]) + 1
			if a[i] == b[j] {
				row[j+1] = last[j]
			} else if i > 0 && j > 0 && a[i] == b[j-1] && a[i-1] == b[j] {
				row[j+1] = min(row[j+1], older[j-1]+1)
			}
		}
	}
	return row[len(b)]
}
