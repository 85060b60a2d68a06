// Package cmdline writes the toolmux commands that messages tell a person to run, so that they run as printed.
package cmdline

import (
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
)

var flags atomic.Pointer[[]string]

// SetFlags gives the flags, such as --config, that each hint needs to reach the same files as this process.
// Only the command calls it. A library's host has its own config, of which we know no path.
func SetFlags(words ...string) { flags.Store(&words) }

// Hint returns a command line in backquotes. command is a subcommand with any flags of its own.
func Hint(command string, operands ...string) string {
	var shared []string
	if words := flags.Load(); words != nil {
		shared = *words
	}
	words := slices.Concat(operands, shared)
	if slices.ContainsFunc(operands, func(word string) bool { return strings.HasPrefix(word, "-") }) {
		words = slices.Concat(shared, []string{"--"}, operands)
	}
	line := "`toolmux " + command
	for _, word := range words {
		line += " " + quote(word)
	}
	return line + "`"
}

var plainWord = regexp.MustCompile(`^[\w./:@+-]+$`)

func quote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case runtime.GOOS == "windows":
		return `"` + strings.ReplaceAll(word, `"`, `""`) + `"`
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}
