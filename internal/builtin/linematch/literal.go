package linematch

import (
	"regexp/syntax"
	"slices"
	"strings"
	"unicode/utf8"
)

// required returns the longest text that it can show every match to hold.
func required(re *syntax.Regexp) (longest string) {
	switch re.Op {
	case syntax.OpLiteral:
		// The replacement character also matches each byte of broken UTF-8.
		if re.Flags&syntax.FoldCase == 0 && !slices.Contains(re.Rune, utf8.RuneError) {
			return string(re.Rune)
		}
	case syntax.OpConcat, syntax.OpCapture, syntax.OpPlus:
		for _, sub := range re.Sub {
			if text := required(sub); len(text) > len(longest) {
				longest = text
			}
		}
	}
	return longest
}

// fromRarest drops the start of a literal up to its least common byte, since
// bytes.Index is fastest when the first byte is rare. It leaves enough to be selective.
func fromRarest(literal string) string {
	const keep = 4
	const byRarity = "BDMPLNFORCIATESwkyvbhgx_.m,p()duf/clsoainrte10\t " // after all that are not here
	best := 0
	for i := 1; i+keep <= len(literal); i++ {
		if strings.IndexByte(byRarity, literal[i]) < strings.IndexByte(byRarity, literal[best]) {
			best = i
		}
	}
	return literal[best:]
}
