package workspace

import (
	"path"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A rule is one line of a .gitignore.
type rule struct {
	base     string // the folder that it is for, with a slash after it, or ""
	glob     string
	anchored bool // it matches the path from base, and not just the name
	dirOnly  bool
	negated  bool
}

// parseRules reads an ignore file in the folder dir.
func parseRules(data []byte, dir string) (rules []rule) {
	for line := range strings.SplitSeq(textfile.LF(textfile.Decode(data)), "\n") {
		glob := strings.TrimRight(line, " ")
		if strings.HasSuffix(glob, `\`) && glob != line {
			glob += " "
		}
		if glob == "" || glob[0] == '#' {
			continue
		}
		r := rule{base: strings.TrimPrefix(dir+"/", "./")}
		glob, r.negated = strings.CutPrefix(glob, "!")
		glob, r.dirOnly = strings.CutSuffix(glob, "/")
		r.anchored = strings.Contains(glob, "/")
		// Unlike doublestar, git has no braces, and its "a/**" does not match a itself.
		r.glob = strings.NewReplacer(`\\`, `\\`, `\{`, `\{`, `\}`, `\}`, "{", `\{`, "}", `\}`).Replace(strings.TrimPrefix(glob, "/"))
		if strings.HasSuffix(r.glob, "/**") {
			r.glob += "/*"
		}
		if doublestar.ValidatePattern(r.glob) {
			rules = append(rules, r)
		}
	}
	return rules
}

// ignored applies the rules of the folders above a path. The last that matches decides.
func ignored(rules []rule, name string, isDir bool) bool {
	base := path.Base(name)
	if base == ".git" || base == ".hg" || base == ".svn" {
		return true
	}
	for _, r := range slices.Backward(rules) {
		subject := base
		if r.anchored {
			subject = name[len(r.base):]
		}
		if (isDir || !r.dirOnly) && doublestar.MatchUnvalidated(r.glob, subject) {
			return !r.negated
		}
	}
	return false
}
