package skill

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const maxFrontMatter = 64 << 10 // YAML compares each key with every other

type frontMatter struct{ Name, Description prose }

// A prose is a YAML string that keeps what YAML takes for a comment, if that has no space after
// its #. So "Use it for #general" is not cut short.
type prose string

func (p *prose) UnmarshalYAML(n *yaml.Node) error {
	err := n.Decode((*string)(p))
	if rest := strings.TrimPrefix(n.LineComment, "#"); n.Style == 0 && rest != "" && rest[0] != ' ' {
		*p += prose(" " + n.LineComment)
	}
	*p = prose(textfile.OneLine(string(*p)))
	return err
}

// parse reads a SKILL.md. The name may be empty.
func parse(data []byte) (front frontMatter, body string, err error) {
	text := strings.ReplaceAll(textfile.LF(textfile.Decode(data)), "\r", "\n")
	n := 0
	for line := range strings.Lines(text) {
		n++
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			return front, "", fmt.Errorf("line %d is not UTF-8; save the file as UTF-8", n)
		}
	}
	head, body, err := split(text)
	if err != nil {
		return front, "", err
	}
	if err := yaml.Unmarshal([]byte(head), &front); err != nil {
		front = (frontMatter{})
		if yaml.Unmarshal([]byte(repair(head)), &front) != nil {
			return front, "", fmt.Errorf("front matter: %s", textfile.OneLine(err.Error()))
		}
	}
	if front.Description == "" {
		return front, "", errors.New("the front matter has no description, by which a model would choose the skill")
	}
	return front, strings.TrimSpace(body), nil
}

// split returns the front matter with what precedes it, so that YAML's line numbers
// are the file's, and the rest.
func split(text string) (head, body string, err error) {
	at, open := 0, false
	for line := range strings.Lines(text) {
		switch content := strings.TrimRight(line, " \t\n"); {
		case content == "---" && open && at > maxFrontMatter:
			return "", "", fmt.Errorf("the front matter is larger than %d KiB", maxFrontMatter>>10)
		case content == "---" && open:
			return text[:at], text[at+len(line):], nil
		case content == "---":
			open = true
		case content != "" && !open:
			return "", "", errors.New("there is no front matter: start with a name and a description between two lines of ---")
		}
		at += len(line)
	}
	if !open {
		return "", "", errors.New("the file is empty")
	}
	return "", "", errors.New("the front matter has no closing line of ---")
}

// repair takes as plain text each top-level value that does not read as a YAML
// string, such as "Use when: asked" with no quotes around it.
func repair(head string) string {
	var out strings.Builder
	for head != "" {
		size := 0
		for line := range strings.Lines(head) {
			if size > 0 && !strings.ContainsRune(" \t\n", rune(line[0])) {
				break
			}
			size += len(line)
		}
		entry := head[:size]
		head = head[size:]
		if key, value, ok := strings.Cut(entry, ":"); ok && yaml.Unmarshal([]byte(entry), new(frontMatter)) != nil {
			entry = key + ": |\n  " + textfile.OneLine(value) + "\n"
		}
		out.WriteString(entry)
	}
	return out.String()
}
