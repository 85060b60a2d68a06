package argument

import (
	"encoding/hex"
	"encoding/json"
	"errors"
	"path"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/names"
)

// A Verdict says whether arguments match. The order is such that the verdict for all of
// several is the least, and for any of several the greatest.
type Verdict int

// The verdicts.
const (
	No      Verdict = iota // no server would read a value that matches
	Unclear                // it depends on the server
	Yes                    // every server would
)

// A Path leads to an argument, or with dots in it to a field inside one, such as body.repo.
type Path struct {
	text  string
	steps []Name
}

// NewPath returns the path in the arguments of a tool that declares properties. A declared
// name with a dot in it is one step.
func NewPath(text string, properties rawjson.Object) *Path {
	p := &Path{text: text}
	for rest, more := text, true; more; {
		name := rest
		more = false
		if properties.Get(name) == nil {
			name, rest, more = strings.Cut(rest, ".")
		}
		p.steps = append(p.steps, newName(name, properties))
		properties = properties.Object(name).Object("properties")
	}
	return p
}

// String returns the path as it was written.
func (p *Path) String() string { return p.text }

// First returns the name of the argument that the path starts at.
func (p *Path) First() string { return p.steps[0].name }

// Read returns the value at the path.
func (p *Path) Read(args rawjson.Object) Value {
	if len(p.steps) > 1 && args.Get(p.text) != nil { // the server may have an argument with that whole name
		return Value{}
	}
	var raw json.RawMessage
	for i := range p.steps {
		if i > 0 {
			args, _ = rawjson.ParseObject(raw)
		}
		raw = p.steps[i].get(args)
	}
	return valueOf(raw)
}

type kind int

const (
	unclear kind = iota // missing, repeated, of a type that no pattern has, or open to several readings
	text
	integer
	boolean
)

// A Value is what servers may read of one argument. The zero Value is unclear.
type Value struct {
	kind  kind
	exact string // as it was written, unquoted

	// Of a string: as the most lenient server would read it, and that up to any ? or #, as
	// one would that puts it in a URL.
	whole, inURL reading
}

// A reading is a string with all that servers differ on taken out.
type reading struct {
	text, asFolder, asRooted string // the last two have a slash after it, and before
	root                     string
}

func newReading(s string) reading {
	if strings.Contains(s, "/") {
		s = path.Clean(s)
	}
	both := "/" + s + "/"
	return reading{text: s, asFolder: both[1:], asRooted: both[:len(both)-1], root: rootOf(s)}
}

func valueOf(raw json.RawMessage) Value {
	if len(raw) > 0 && raw[0] == '"' {
		return textValue(rawjson.Unquote(raw))
	}
	if string(raw) == "true" || string(raw) == "false" {
		return Value{kind: boolean, exact: string(raw)}
	}
	// Servers round a fraction, an exponent or a long number in different ways.
	if n, err := strconv.ParseInt(string(raw), 10, 54); err == nil {
		return Value{kind: integer, exact: strconv.FormatInt(n, 10)}
	}
	return Value{}
}

func textValue(s string) Value {
	loose, ok := loosen(s)
	if !ok || climbs(loose) {
		return Value{}
	}
	v := Value{kind: text, exact: s, whole: newReading(loose)}
	v.inURL = v.whole
	if end := strings.IndexAny(loose, "?#"); end >= 0 {
		v.inURL = newReading(strings.TrimSpace(loose[:end]))
	}
	return v
}

var urlParser = strings.NewReplacer(`\`, "/", "\t", "", "\n", "", "\r", "")

// loosen undoes all that some server would: percent-encoding, case, Unicode forms, Windows'
// separator, tabs, line ends and the space around a value. It reports false for text that can't be read
// for sure, such as one that C would end at a NUL.
func loosen(s string) (_ string, ok bool) {
	const maxLayers = 4
	for range maxLayers {
		s = foldText(s)
		if strings.ContainsRune(s, 0) || strings.ContainsRune(s, utf8.RuneError) {
			return s, false
		}
		decoded := unescape(s)
		if decoded == s {
			return strings.TrimSpace(urlParser.Replace(s)), true
		}
		s = decoded
	}
	return s, false
}

// unescape decodes each %XX. Unlike net/url it goes on past a stray percent sign, as many servers do.
func unescape(s string) string {
	if !strings.Contains(s, "%") {
		return s
	}
	out := make([]byte, 0, len(s))
	for i := 0; i < len(s); i++ {
		if s[i] == '%' && i+2 < len(s) {
			if b, err := hex.DecodeString(s[i+1 : i+3]); err == nil {
				out, i = append(out, b...), i+2
				continue
			}
		}
		out = append(out, s[i])
	}
	return string(out)
}

// climbs reports whether s has a step "..". URL parsers end one at ? or #, Java's
// servers at a semicolon, and Windows drops the spaces after it.
func climbs(s string) bool {
	if !strings.Contains(s, "..") {
		return false
	}
	for step := range strings.SplitSeq(s, "/") {
		if end := strings.IndexAny(step, ";?#"); end >= 0 {
			step = step[:end]
		}
		if strings.TrimSpace(step) == ".." {
			return true
		}
	}
	return false
}

// rootOf returns where a clean path starts: "/", "~", a drive or a URL's scheme, or "" for a relative one.
func rootOf(s string) string {
	first, _, _ := strings.Cut(s, "/")
	switch {
	case strings.HasPrefix(s, "/") || strings.HasPrefix(s, "~"):
		return s[:1]
	case strings.HasSuffix(first, ":"):
		return first
	}
	return ""
}

// A Pattern is one value that an argument may have: a string in which * stands for any
// text, a whole number, or true or false.
type Pattern struct {
	kind                kind
	exact, loose        string
	prefix, exactPrefix string // of loose and of exact, up to the first *
	root                string
	hasQuery            bool // it has a ? or a # of its own
	anchored            bool // it is a path from a known root, so a path from another may still lead there
}

// NewPattern reads a pattern from JSON.
func NewPattern(raw json.RawMessage) (Pattern, error) {
	v := valueOf(raw)
	if v.kind == unclear {
		return Pattern{}, errors.New(`a pattern must be a string with no ".." step, a whole number, true or false`)
	}
	p := Pattern{kind: v.kind, exact: v.exact, loose: v.whole.text, root: v.whole.root, hasQuery: v.inURL != v.whole}
	p.prefix, _, _ = strings.Cut(p.loose, "*")
	p.exactPrefix, _, _ = strings.Cut(p.exact, "*")
	p.anchored = p.prefix != "" && (strings.ContainsAny(p.exact, `/\`) || p.prefix[0] == '.')
	return p, nil
}

// Match says whether v matches the pattern.
func (p *Pattern) Match(v *Value) Verdict {
	switch {
	case v.kind != p.kind:
		return Unclear
	case v.kind != text && v.exact == p.exact:
		return Yes
	case v.kind != text:
		return No
	}
	verdict := p.matchLoosely(&v.whole)
	if !p.hasQuery && len(v.inURL.text) != len(v.whole.text) && p.matchLoosely(&v.inURL) != verdict {
		return Unclear
	}
	// Most patterns are ruled out by their first letters.
	if exactly := strings.HasPrefix(v.exact, p.exactPrefix) && names.Match(p.exact, v.exact); exactly != (verdict == Yes) {
		return Unclear
	}
	return verdict
}

func (p *Pattern) matchLoosely(r *reading) Verdict {
	switch {
	case strings.HasPrefix(r.asFolder, p.prefix) &&
		(names.Match(p.loose, r.text) || names.Match(p.loose, r.asFolder) || p.prefix == "" && names.Match(p.loose, r.asRooted)):
		return Yes
	case p.anchored && p.root != r.root:
		return Unclear
	}
	return No
}
