package rawjson

import (
	"bytes"
	"encoding/json"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Objects returns the elements of an array, with nil for any that is no object. It returns nil for any other value.
func Objects(array json.RawMessage) (objects []Object) {
	if array == nil {
		return nil
	}
	elements, _ := ParseArray(array)
	for _, element := range elements {
		o, _ := ParseObject(element)
		objects = append(objects, o)
	}
	return objects
}

// Children returns the members of an object, or the elements of an array with their
// positions as their names. It returns nil for any other value.
func Children(value json.RawMessage) (children Object) {
	if IsObject(value) {
		children, _ = ParseObject(value)
		return children
	}
	elements, _ := ParseArray(value)
	for i, element := range elements {
		children = append(children, Member{Name: strconv.Itoa(i), Value: element})
	}
	return children
}

// EditStrings returns a JSON value with each string in it, at any depth, replaced by what
// edit makes of it. Names are left alone. With an error, it returns value as it is.
func EditStrings(value json.RawMessage, edit func(string) (string, error)) (json.RawMessage, error) {
	return editText(value, false, edit)
}

// MapStrings is [EditStrings] for a change that can't fail.
func MapStrings(value json.RawMessage, change func(string) string) json.RawMessage {
	value, _ = editText(value, false, infallible(change))
	return value
}

// MapText returns o with each name and each string in it, at any depth, changed.
func (o Object) MapText(change func(string) string) Object {
	value, _ := editText(o.JSON(), true, infallible(change))
	o, _ = ParseObject(value)
	return o
}

func infallible(change func(string) string) func(string) (string, error) {
	return func(s string) (string, error) { return change(s), nil }
}

// editText writes value again without white space, and with its strings edited and spelled
// one way. It leaves malformed JSON as it is.
func editText(value json.RawMessage, namesToo bool, edit func(string) (string, error)) (json.RawMessage, error) {
	if !Valid(value) {
		return value, nil
	}
	var out bytes.Buffer
	in, enc := jsontext.NewDecoder(bytes.NewBuffer(value), Lenient), jsontext.NewEncoder(&out, Lenient)
	for token, end := in.ReadToken(); end == nil; token, end = in.ReadToken() {
		within, tokensRead := in.StackIndex(in.StackDepth())
		if isName := within == '{' && tokensRead%2 == 1; token.Kind() == '"' && (namesToo || !isName) {
			text, err := edit(token.String())
			if err != nil {
				return value, err
			}
			token = jsontext.String(text)
		}
		_ = enc.WriteToken(token) // it has just been read
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), nil
}

// Lenient has jsontext take what this package and encoding/json do: repeated names, and bytes that are not UTF-8.
var Lenient = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

// Canonical returns value with its names sorted and its strings spelled one way. If
// a name is repeated or a string is not UTF-8, it returns an error, and value as it is.
func Canonical(value json.RawMessage) (json.RawMessage, error) {
	v := jsontext.Value(value).Clone()
	err := v.Format(jsontext.ReorderRawObjects(true), jsontext.PreserveRawStrings(false), jsontext.AllowInvalidUTF8(false), jsontext.AllowDuplicateNames(false))
	return json.RawMessage(v), err
}
