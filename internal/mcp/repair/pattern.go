package repair

import (
	"regexp"
	"strings"
	"unicode"
)

// The pieces of a JavaScript regular expression with the u flag, which refuses much that
// other languages allow: \_ and \Z, (?P<name>) and (?i), a lone brace, [\w-.].
const (
	setEscape  = `\\[dDsSwW]|\\[pP]\{[\w=]+\}`
	charEscape = `\\[fnrtv0^$\\.*+?()[\]{}|/]|\\c[A-Za-z]|\\x[[:xdigit:]]{2}|\\u[[:xdigit:]]{4}|\\u\{[[:xdigit:]]{1,5}\}`
	classChar  = charEscape + `|\\[b-]|[^\\\]]`
	quantifier = `(?:[*+?]|\{\d+(?:,\d*)?\})\??`
)

var (
	patternPiece = regexp.MustCompile(`^(?:(\[\^?(?:\\.|[^\\\]])*\])|(\((?:\?(?:[:=!]|<[=!]|<[A-Za-z_]\w*>))?)|(` + quantifier + `)|(\\[bB]|[$^|])|\\([1-9])|` +
		setEscape + `|` + charEscape + `|\\k<\w+>|[^\\[\]{}])`)
	classPiece = regexp.MustCompile(`^(?:(` + setEscape + `|` + classChar + `)(?:-(` + setEscape + `|` + classChar + `))?)`)
	setPiece   = regexp.MustCompile(`^(?:` + setEscape + `)`)
	property   = regexp.MustCompile(`\\[pP]\{(\w+=)?(\w+)\}`)
)

// isJavaScriptPattern reports whether JavaScript compiles a pattern.
func isJavaScriptPattern(pattern string) bool {
	for _, m := range property.FindAllStringSubmatch(pattern, -1) {
		if m[1] == "" && unicode.Scripts[m[2]] != nil { // JavaScript wants Script=Greek
			return false
		}
	}
	open, groups, highestReference, repeatable := 0, 0, 0, false
	for pattern != "" {
		m := patternPiece.FindStringSubmatch(pattern)
		if m == nil {
			return false
		}
		class, group, repeat, assertion, reference := m[1], m[2], m[3], m[4], m[5]
		switch {
		case class != "" && !isJavaScriptClass(class), m[0] == ")" && open == 0, repeat != "" && (!repeatable || !inOrder(repeat)):
			return false
		case group != "":
			open++
			if group == "(" || strings.HasSuffix(group, ">") {
				groups++
			}
		case m[0] == ")":
			open--
		case reference != "":
			highestReference = max(highestReference, int(reference[0]-'0'))
		}
		pattern, repeatable = pattern[len(m[0]):], group == "" && assertion == "" && repeat == ""
	}
	return open == 0 && highestReference <= groups
}

// inOrder reports whether a quantifier's bounds, if it has two, are in order.
func inOrder(quantifier string) bool {
	least, most, _ := strings.Cut(strings.Trim(quantifier, "{}?"), ",")
	return most == "" || len(least) < len(most) || len(least) == len(most) && least <= most
}

func isJavaScriptClass(class string) bool {
	for class = strings.TrimPrefix(class[1:len(class)-1], "^"); class != ""; {
		m := classPiece.FindStringSubmatch(class)
		if m == nil {
			return false
		}
		from, to := m[1], m[2]
		if to != "" && (setPiece.MatchString(from) || setPiece.MatchString(to) || from[0] != '\\' && to[0] != '\\' && from > to) {
			return false
		}
		class = class[len(m[0]):]
	}
	return true
}
