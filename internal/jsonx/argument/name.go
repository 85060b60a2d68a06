// Package argument reads a call's arguments as any server might. Servers differ: one takes
// the first of two keys and another the last, Go's decoder ignores case, a file system
// resolves "..". Whatever fixes an argument or lets one pass has to allow for them all.
package argument

import (
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// prototype is the key through which an object in JavaScript may come to have any other.
const prototype = "__proto__"

// A Name is the name of one argument of one tool.
type Name struct {
	name, folded string
	siblings     rawjson.Object // the declared arguments
}

// newName returns the name of an argument. properties is what the tool's schema declares beside it.
func newName(name string, properties rawjson.Object) Name {
	return Name{name, foldName(name), properties}
}

// speltBy reports whether a server might take key for this name. It does not if the
// tool declares both, as grep's "-a" and "-A", since then it tells them apart.
func (n *Name) speltBy(key string) bool {
	if key == n.name || key == prototype {
		return true
	}
	return foldName(key) == n.folded && (n.siblings.Get(key) == nil || n.siblings.Get(n.name) == nil)
}

// fix returns args with value as the argument's only spelling, or with none for a nil value.
func (n *Name) fix(args rawjson.Object, value json.RawMessage) rawjson.Object {
	return args.Drop(func(m rawjson.Member) bool { return n.speltBy(m.Name) }).With(n.name, value)
}

// withDefault returns args with the argument set to value, unless they give it one that is not null.
func (n *Name) withDefault(args rawjson.Object, value json.RawMessage) rawjson.Object {
	for _, m := range args {
		if m.Name != prototype && n.speltBy(m.Name) && !rawjson.IsNull(m.Value) {
			return args
		}
	}
	return n.fix(args, value)
}

// get returns the argument's value, or nil unless every server would find that same one.
func (n *Name) get(args rawjson.Object) (value json.RawMessage) {
	for _, m := range args {
		if !n.speltBy(m.Name) {
			continue
		}
		if value != nil || m.Name != n.name {
			return nil
		}
		value = m.Value
	}
	return value
}

// foldName keeps the letters and digits of a name, without case or accents, up to any NUL.
// So userId, user_id and USER-ID are one name, as they are to many decoders.
func foldName(name string) string {
	name, _, _ = strings.Cut(name, "\x00")
	return strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) {
			return r
		}
		return -1
	}, foldText(name))
}

// foldText removes the differences of case and of Unicode form, and what does not print.
func foldText(text string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r >= utf8.RuneSelf }) {
		return strings.ToLower(text)
	}
	return strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Mn, unicode.Cf) {
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFKD.String(text))
}

// Declared returns the name under which properties has an argument, and whether it does.
// If it does not, the name is the one given.
func Declared(name string, properties rawjson.Object) (string, bool) {
	if properties.Get(name) != nil {
		return name, true
	}
	for _, m := range properties {
		if foldName(m.Name) == foldName(name) {
			return m.Name, true
		}
	}
	return name, false
}
