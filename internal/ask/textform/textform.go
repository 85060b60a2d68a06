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

// HasFields reports whether the form asks for more than a yes or a no.
func HasFields(schema json.RawMessage) bool { return Fields(schema) != nil }

// Hint says how to reply to a form, or is empty if any text will do.
func Hint(schema json.RawMessage, approval bool) string {
	fields := Fields(schema)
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
		hint += fmt.Sprintf("\n%s: %s", f.Name, f.kind())
		if !f.Required {
			hint += ", optional"
		}
		if about := strings.TrimSpace(f.Schema.Text("title") + " " + f.Schema.Text("description")); about != "" {
			hint += " (" + about + ")"
		}
	}
	return hint
}

// kind says what to write for a field.
func (f *Field) kind() string {
	var choices []string
	for _, choice := range f.Choices() {
		choices = append(choices, choice.Text)
	}
	switch kind := f.Schema.Text("type"); {
	case kind == "boolean":
		return "yes or no"
	case kind == "number" || kind == "integer":
		return "a number"
	case kind == "array" && choices == nil:
		return "a list with commas"
	case kind == "array":
		return "any of " + strings.Join(choices, ", ")
	case choices != nil:
		return "one of " + strings.Join(choices, ", ")
	}
	return "text"
}

// Read returns the content that text gives the form, which the caller still has to
// validate. A plain no declines a form that could not take it as a value. Free text
// never accepts a form that has no fields or is an approval.
func Read(schema json.RawMessage, approval bool, text string) (content json.RawMessage, accepted bool, err error) {
	fields, text := Fields(schema), strings.TrimSpace(text)
	approval = approval || fields == nil
	yes, plain := YesOrNo(text)
	switch lone := len(fields) == 1 && (!approval || yes && fields[0].Schema.Text("type") == "boolean"); {
	case text == "":
		return nil, false, errors.New("it has no text")
	case plain && !yes && !lone:
		return nil, false, nil
	case yes && approval && !lone:
		return nil, true, nil
	}
	if o, err := rawjson.ParseObject([]byte(text)); err == nil && slices.ContainsFunc(fields, func(f Field) bool { return o.Get(f.Name) != nil }) {
		return json.RawMessage(text), true, nil
	}
	if o := readLines(fields, text); o != nil && (approval || len(fields) > 1) {
		return o.JSON(), true, nil
	}
	if approval && !yes {
		return nil, false, errors.New("it is neither a plain yes nor a plain no")
	}
	if len(fields) > 1 {
		fields = slices.DeleteFunc(fields, func(f Field) bool { return !f.Required })
		if len(fields) != 1 {
			return nil, false, errors.New("each line must be the name of a field, a colon and a value")
		}
	}
	return rawjson.Object{{Name: fields[0].Name, Value: fields[0].Value(text, false)}}.JSON(), true, nil
}

// readLines returns nil unless every line names a field.
func readLines(fields []Field, text string) (o rawjson.Object) {
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) == "" {
			continue
		}
		name, rest, ok := strings.Cut(line, ":")
		i := slices.IndexFunc(fields, func(f Field) bool { return strings.EqualFold(f.Name, strings.TrimSpace(name)) })
		if !ok || i < 0 {
			return nil
		}
		o = o.With(fields[i].Name, fields[i].Value(strings.TrimSpace(rest), false))
	}
	return o
}
