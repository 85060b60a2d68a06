package proc

import (
	"errors"
	"path/filepath"
	"strings"
)

// This file is for Windows, and is built everywhere so that it is tested everywhere.

func isBatch(path string) bool {
	ext := filepath.Ext(strings.TrimRight(path, ". ")) // Windows drops these from a name
	return strings.EqualFold(ext, ".cmd") || strings.EqualFold(ext, ".bat")
}

// batchLine returns the command line that runs a script such as npx.cmd. It is read
// by cmd.exe, whose rules are not those that exec quotes for, and then by the program
// to which the script hands its arguments.
func batchLine(script string, args []string) (string, error) {
	words := make([]string, 0, 1+len(args))
	for _, arg := range append([]string{script}, args...) {
		if strings.ContainsAny(arg, "\r\n\x00") {
			return "", errors.New("an argument of a batch file can't hold a line break")
		}
		words = append(words, batchWord(arg))
	}
	// No AutoRun commands, %cd:~,% understood, ! not special, outer quotes dropped.
	return `cmd.exe /d /e:on /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}

func batchWord(arg string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:@"
	if arg != "" && strings.Trim(arg, plain) == "" {
		return arg
	}
	var b strings.Builder
	b.WriteByte('"')
	slashes := 0 // before a quote, backslashes count in pairs
	for _, c := range []byte(arg) {
		switch c {
		case '"':
			// Doubled, so that cmd.exe never sees the rest as unquoted.
			b.WriteString(strings.Repeat(`\`, slashes) + `"`)
		case '%':
			// An empty expansion after each percent sign keeps %NAME% from being one.
			b.WriteString("%%cd:~,")
		}
		b.WriteByte(c)
		slashes++
		if c != '\\' {
			slashes = 0
		}
	}
	return b.String() + strings.Repeat(`\`, slashes) + `"`
}
