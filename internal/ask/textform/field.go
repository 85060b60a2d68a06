package textform

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Field is one property of a form.
type Field struct {
	Name     string
	Schema   rawjson.Object
	Required bool
}

// Fields returns the fields of a form in the order in which they were written.
func Fields(form json.RawMessage) (fields []Field) {
	o, _ := rawjson.ParseObject(form)
	var required []string
	_ = json.Unmarshal(o.Get("required"), &required) // without it, nothing is required
	for _, m := range o.Object("properties") {
		property, _ := rawjson.ParseObject(m.Value)
		fields = append(fields, Field{m.Name, property, slices.Contains(required, m.Name)})
	}
	return fields
}

// A Choice is one of the values that a field allows.
type Choice struct {
	Value json.RawMessage
	Text  string // the value as it is typed
	Label string // its title, or else Text
}

// Choices returns what the field, or each of its items, is picked from, in either of MCP's two forms.
func (f *Field) Choices() (choices []Choice) {
	schema := f.Schema
	if schema.Text("type") == "array" {
		schema = schema.Object("items")
	}
	for _, key := range []string{"enum", "oneOf", "anyOf"} {
		values, _ := rawjson.ParseArray(schema.Get(key))
		for _, value := range values {
			option, err := rawjson.ParseObject(value)
			if err == nil {
				value = option.Get("const")
			}
			if value != nil {
				text := cmp.Or(rawjson.Unquote(value), string(value))
				choices = append(choices, Choice{value, text, cmp.Or(option.Text("title"), text)})
			}
		}
	}
	return choices
}

// Value returns text as the field's type, or as a string if it is not of that type. If
// the choices were shown numbered from 1, a number picks one.
func (f *Field) Value(text string, numbered bool) json.RawMessage {
	picked := f.pick(text, numbered)
	switch kind := f.Schema.Text("type"); {
	case picked != nil && kind == "array":
		return rawjson.Array(picked)
	case picked != nil:
		return picked
	case kind == "array":
		return f.list(text, numbered)
	case kind == "boolean":
		if yes, ok := YesOrNo(text); ok {
			return fmt.Append(nil, yes)
		}
	case (kind == "number" || kind == "integer") && json.Valid([]byte(text)):
		return json.RawMessage(text)
	}
	return rawjson.Quote(text)
}

// list reads a JSON array, or items with commas between them.
func (f *Field) list(text string, numbered bool) json.RawMessage {
	if _, err := rawjson.ParseArray([]byte(text)); err == nil {
		return json.RawMessage(text)
	}
	item := Field{Schema: f.Schema.Object("items")}
	var items []json.RawMessage
	for part := range strings.SplitSeq(text, ",") {
		items = append(items, item.Value(strings.TrimSpace(part), numbered))
	}
	return rawjson.Array(items...)
}

// pick returns the choice that text names, or nil.
func (f *Field) pick(text string, numbered bool) json.RawMessage {
	choices := f.Choices()
	i := slices.IndexFunc(choices, func(c Choice) bool { return c.Text == text })
	if i < 0 {
		i = slices.IndexFunc(choices, func(c Choice) bool { return strings.EqualFold(c.Text, text) || strings.EqualFold(c.Label, text) })
	}
	if n, err := strconv.Atoi(text); i < 0 && numbered && err == nil && n <= len(choices) {
		i = n - 1
	}
	if i < 0 {
		return nil
	}
	return choices[i].Value
}

// YesOrNo reads a plain yes or no. ok is false for any other text.
func YesOrNo(text string) (yes, ok bool) {
	switch strings.Join(strings.FieldsFunc(strings.ToLower(text), func(r rune) bool { return strings.ContainsRune(" \t\r\n,.!", r) }), " ") {
	case "yes", "y", "yes please", "ok", "okay", "sure", "true", "accept", "accepted", "approve", "approved", "allow",
		"confirm", "confirmed", "done", "go ahead", "yes go ahead", "proceed":
		return true, true
	case "no", "n", "no thanks", "false", "decline", "declined", "deny", "denied", "reject", "rejected", "cancel", "stop":
		return false, true
	}
	return false, false
}
