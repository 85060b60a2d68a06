// Package textform fills in a form, given as a flat JSON object schema, from a
// reply in plain text.
package textform

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

type field struct {
	name     string
	schema   rawjson.Object
	required bool
}

func fieldsOf(schema json.RawMessage) (fields []field) {
	o, _ := rawjson.ParseObject(schema)
	var required []string
	_ = json.Unmarshal(o.Get("required"), &required) // without it, nothing is required
	for _, m := range o.Object("properties") {
		property, _ := rawjson.ParseObject(m.Value)
		fields = append(fields, field{m.Name, property, slices.Contains(required, m.Name)})
	}
	return fields
}

// HasFields reports whether the form asks for more than a yes or a no.
func HasFields(schema json.RawMessage) bool { return fieldsOf(schema) != nil }

// Hint says how to reply to a form, or is empty if any text will do.
func Hint(schema json.RawMessage, approval bool) string {
	fields := fieldsOf(schema)
	switch {
	case fields == nil:
		return "Reply yes or no."
	case len(fields) == 1 && !approval:
		if kind := fields[0].kind(); kind != "text" {
			return "Reply with " + kind + "."
		}
		return ""
	}
	hint := "Reply no, or with a line for each field:"
	for _, f := range fields {
		hint += fmt.Sprintf("\n%s: %s", f.name, f.kind())
		if !f.required {
			hint += ", optional"
		}
		if about := strings.TrimSpace(f.schema.Text("title") + " " + f.schema.Text("description")); about != "" {
			hint += " (" + about + ")"
		}
	}
	return hint
}

func (f *field) kind() string {
	switch kind := f.schema.Text("type"); {
	case kind == "boolean":
		return "yes or no"
	case kind == "number" || kind == "integer":
		return "a number"
	case kind == "array" && choices(f.schema.Object("items")) == nil:
		return "a list with commas"
	case kind == "array":
		return "any of " + strings.Join(choices(f.schema.Object("items")), ", ")
	case choices(f.schema) != nil:
		return "one of " + strings.Join(choices(f.schema), ", ")
	}
	return "text"
}

// choices returns the strings that a schema allows, in either of MCP's two forms.
func choices(schema rawjson.Object) (list []string) {
	for _, key := range []string{"enum", "oneOf", "anyOf"} {
		values, _ := rawjson.ParseArray(schema.Get(key))
		for _, value := range values {
			if o, err := rawjson.ParseObject(value); err == nil {
				value = o.Get("const")
			}
			if s := rawjson.Unquote(value); s != "" {
				list = append(list, s)
			}
		}
	}
	return list
}

// Read returns the content that text gives the form, which the caller still has to
// validate. A plain no declines a form that could not take it as a value. Free text
// never accepts a form that has no fields or is an approval.
func Read(schema json.RawMessage, approval bool, text string) (content json.RawMessage, accepted bool, err error) {
	fields, text := fieldsOf(schema), strings.TrimSpace(text)
	approval = approval || fields == nil
	yes, plain := yesOrNo(text)
	switch lone := len(fields) == 1 && (!approval || yes && fields[0].schema.Text("type") == "boolean"); {
	case text == "":
		return nil, false, errors.New("it has no text")
	case plain && !yes && !lone:
		return nil, false, nil
	case yes && approval && !lone:
		return nil, true, nil
	}
	if o, err := rawjson.ParseObject([]byte(text)); err == nil && slices.ContainsFunc(fields, func(f field) bool { return o.Get(f.name) != nil }) {
		return json.RawMessage(text), true, nil
	}
	if o := readLines(fields, text); o != nil && (approval || len(fields) > 1) {
		return o.JSON(), true, nil
	}
	if approval && !yes {
		return nil, false, errors.New("it is neither a plain yes nor a plain no")
	}
	if len(fields) > 1 {
		if fields = slices.DeleteFunc(fields, func(f field) bool { return !f.required }); len(fields) != 1 {
			return nil, false, errors.New("each line must be the name of a field, a colon and a value")
		}
	}
	return rawjson.Object{{Name: fields[0].name, Value: value(fields[0].schema, text)}}.JSON(), true, nil
}

// readLines returns nil unless every line names a field.
func readLines(fields []field, text string) (o rawjson.Object) {
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, rest, ok := strings.Cut(line, ":")
		i := slices.IndexFunc(fields, func(f field) bool { return strings.EqualFold(f.name, strings.TrimSpace(name)) })
		if !ok || i < 0 {
			return nil
		}
		o = o.With(fields[i].name, value(fields[i].schema, strings.TrimSpace(rest)))
	}
	return o
}

// value returns text as the schema's type, or as a string if it is not of that type.
func value(schema rawjson.Object, text string) json.RawMessage {
	switch schema.Text("type") {
	case "boolean":
		if yes, ok := yesOrNo(text); ok {
			return fmt.Append(nil, yes)
		}
	case "number", "integer":
		if json.Valid([]byte(text)) {
			return json.RawMessage(text)
		}
	case "array":
		if _, err := rawjson.ParseArray([]byte(text)); err == nil {
			return json.RawMessage(text)
		}
		var items []json.RawMessage
		for item := range strings.SplitSeq(text, ",") {
			items = append(items, value(schema.Object("items"), strings.TrimSpace(item)))
		}
		return rawjson.Array(items...)
	}
	list := choices(schema)
	if i := slices.IndexFunc(list, func(s string) bool { return strings.EqualFold(s, text) }); i >= 0 && !slices.Contains(list, text) {
		text = list[i]
	}
	return rawjson.Quote(text)
}

func yesOrNo(text string) (yes, ok bool) {
	switch strings.Join(strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return strings.ContainsRune(" \t\r\n,.!", r) }), " ") {
	case "yes", "y", "yes please", "ok", "okay", "sure", "true", "accept", "accepted", "approve", "approved", "allow",
		"confirm", "confirmed", "done", "go ahead", "yes go ahead", "proceed":
		return true, true
	case "no", "n", "no thanks", "false", "decline", "declined", "deny", "denied", "reject", "rejected", "cancel", "stop":
		return false, true
	}
	return false, false
}
