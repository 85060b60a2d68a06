package configfile

import (
	"fmt"
	"regexp"
	"strings"
)

// envLine matches a blank line, a comment, or a NAME=value with a comment or none. A value in
// quotes may hold its own kind of quote, or span lines, but not both.
//
// The libraries for these files apply escapes and variables, which spoils passwords and Windows paths.
var envLine = regexp.MustCompile(`^[ \t]*(?:(?:export[ \t]+)?([\pL\w.-]+)[ \t]*=` +
	`(?:[ \t]*(?:"([^"]*|.*?)"|'([^']*|.*?)')[ \t]*|[ \t]*([^\s"'#].*?|)|(#.*?)))?` +
	`(?:(?:^|[ \t]+)#.*|[ \t]*)(?:\n|$)`)

// EnvFile reads a file of NAME=value lines. Quotes around a value are dropped, and all else in it stays as it is.
func (f *File) EnvFile(path string) (map[string]string, error) {
	path = resolve(f.folder, path)
	text, err := f.readText(path)
	if err != nil {
		return nil, err
	}
	text = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
	env := map[string]string{}
	for rest := text; rest != ""; {
		match := envLine.FindStringSubmatch(rest)
		if match == nil { // the line itself may be a secret
			return nil, fmt.Errorf("%s:%d: this line is not NAME=value", path, 1+strings.Count(text[:len(text)-len(rest)], "\n"))
		}
		if match[1] != "" {
			env[match[1]] = strings.Join(match[2:], "")
		}
		rest = rest[len(match[0]):]
	}
	return env, nil
}
