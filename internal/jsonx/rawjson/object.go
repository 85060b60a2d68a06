// Package rawjson reads and edits the outer layers of JSON text and leaves the
// values inside as they came: key order, number spelling and unknown fields.
package rawjson

import (
	"bytes"
	"encoding/json"
	"slices"

	"github.com/go-json-experiment/json/jsontext"
)

// A Member is one name and value of an object.
type Member struct {
	Name  string
	Value json.RawMessage

	ordinary *byte // the first of Value, if the parser has found that to be ordinary
}

// ordinaryDepth is the deepest nesting of an ordinary value.
const ordinaryDepth = 100

// IsOrdinary reports whether the value is known to nest no deeper than ordinaryDepth, and to
// have no escape of a surrogate. The parser notes that on its way, so that nobody has to read a large
// value again to check. It is false for a member that has been made, or given another value.
func (m Member) IsOrdinary() bool { return len(m.Value) > 0 && m.ordinary == &m.Value[0] }

// An Object is the members of a JSON object, in order. Its methods never change
// it, so goroutines can share one.
type Object []Member

// Get returns the value of the last member called name, or nil.
func (o Object) Get(name string) json.RawMessage {
	for i := len(o) - 1; i >= 0; i-- {
		if o[i].Name == name {
			return o[i].Value
		}
	}
	return nil
}

// Text returns the member's value if it is a string, and "" otherwise.
func (o Object) Text(name string) string { return Unquote(o.Get(name)) }

// Object returns the member's value if it is an object, and nil otherwise.
func (o Object) Object(name string) Object {
	value := o.Get(name)
	if !IsObject(value) {
		return nil
	}
	inner, _ := ParseObject(value)
	return inner
}

// True reports whether the member's value is true.
func (o Object) True(name string) bool { return string(o.Get(name)) == "true" }

// With returns o with the member set: in its place if o has it, and last
// otherwise. A nil value removes the member.
func (o Object) With(name string, value json.RawMessage) Object {
	if value == nil {
		return o.Without(name)
	}
	out := append(make(Object, 0, len(o)+1), o...)
	found := false
	for i := range out {
		if out[i].Name == name {
			out[i].Value, found = value, true
		}
	}
	if !found {
		out = append(out, Member{Name: name, Value: value})
	}
	return out
}

// Without returns o less the named members.
func (o Object) Without(names ...string) Object {
	return o.Drop(func(m Member) bool { return slices.Contains(names, m.Name) })
}

// Drop returns o less the members that drop picks.
func (o Object) Drop(drop func(Member) bool) Object {
	switch i := slices.IndexFunc(o, drop); {
	case i < 0:
		return o
	case i == len(o)-1:
		return o[:i:i]
	}
	return slices.DeleteFunc(slices.Clone(o), drop)
}

// HasDuplicates reports whether a name occurs twice.
func (o Object) HasDuplicates() bool {
	names := make([]string, 0, 8) // on the stack, for the usual sizes
	for _, m := range o {
		names = append(names, m.Name)
	}
	slices.Sort(names)
	return len(slices.Compact(names)) < len(o)
}

// Size returns the length of the encoding of o, but for escapes in names.
func (o Object) Size() int {
	size := 2
	for _, m := range o {
		size += len(m.Name) + len(m.Value) + len(`"":,`)
	}
	return size
}

// Append appends the encoding of o to dst.
func (o Object) Append(dst []byte) []byte {
	dst = append(slices.Grow(dst, o.Size()), '{')
	for i, m := range o {
		if i > 0 {
			dst = append(dst, ',')
		}
		dst = append(AppendQuote(dst, m.Name), ':')
		dst = append(dst, m.Value...)
	}
	return append(dst, '}')
}

// JSON returns the encoding of o.
func (o Object) JSON() json.RawMessage { return o.Append(nil) }

// MarshalJSON implements [json.Marshaler].
func (o Object) MarshalJSON() ([]byte, error) { return o.JSON(), nil }

// UnmarshalJSON implements [json.Unmarshaler].
func (o *Object) UnmarshalJSON(data []byte) (err error) {
	if !IsNull(data) {
		*o, err = ParseObject(bytes.Clone(data))
	}
	return err
}

// Array returns the JSON array of values.
func Array(values ...json.RawMessage) json.RawMessage {
	size := 2
	for _, v := range values {
		size += len(v) + 1
	}
	out := append(make([]byte, 0, size), '[')
	for i, v := range values {
		if i > 0 {
			out = append(out, ',')
		}
		out = append(out, v...)
	}
	return append(out, ']')
}

// Quote returns s as a JSON string.
func Quote(s string) json.RawMessage { return AppendQuote(make([]byte, 0, len(s)+len(s)/16+2), s) }

// AppendQuote appends s as a JSON string. Invalid UTF-8 becomes U+FFFD.
func AppendQuote[S ~string | ~[]byte](dst []byte, s S) []byte {
	dst, _ = jsontext.AppendQuote(dst, s)
	return dst
}

// Unquote returns the text of a JSON string, and "" for any other value.
func Unquote(value json.RawMessage) string {
	if len(value) < 2 || value[0] != '"' {
		return ""
	}
	if bytes.IndexByte(value, '\\') < 0 {
		return string(value[1 : len(value)-1])
	}
	text, _ := jsontext.AppendUnquote(nil, value)
	return string(text)
}

// IsObject reports whether value starts as an object does.
func IsObject(value json.RawMessage) bool { return jsontext.Value(value).Kind() == '{' }

// IsNull reports whether value is absent, blank or null.
func IsNull(value json.RawMessage) bool {
	value = bytes.TrimSpace(value)
	return len(value) == 0 || string(value) == "null"
}

// OrEmpty reads a missing or null value as {}.
func OrEmpty(value json.RawMessage) json.RawMessage {
	if IsNull(value) {
		return json.RawMessage("{}")
	}
	return value
}
