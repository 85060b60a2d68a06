package argument

import (
	"encoding/json"
	"fmt"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
)

// An Edit changes one argument of a tool.
type Edit struct {
	Name        string
	Fixed       json.RawMessage // nil for none; null leaves the argument out
	Shown       json.RawMessage // what a person sees in place of Fixed; nil means Fixed itself
	Default     json.RawMessage // nil for none
	Description string

	name Name
}

// An Editor makes the same edits to a tool's schema and to the arguments of its calls.
type Editor struct {
	Schema json.RawMessage // as callers see it

	edits   []Edit
	aliased json.RawMessage // the tool's own schema, if an export renames any of its arguments
}

// NewEditor returns the editor for a tool with that schema. It keeps edits.
func NewEditor(schema json.RawMessage, edits []Edit) *Editor {
	e, properties := &Editor{Schema: schema, edits: edits}, toolschema.Properties(schema)
	if toolschema.Renames(schema) {
		e.aliased = schema
	}
	for i := range edits {
		edit := &edits[i]
		edit.Name, _ = Declared(edit.Name, properties)
		edit.name = newName(edit.Name, properties)
		e.Schema = toolschema.EditProperty(e.Schema, edit.Name, edit.Fixed != nil || edit.Default != nil, edit.property)
	}
	return e
}

func (edit *Edit) property(schema rawjson.Object) rawjson.Object {
	if edit.Fixed != nil {
		return nil
	}
	if edit.Default != nil {
		schema = schema.With("default", edit.Default)
	}
	if edit.Description != "" {
		schema = schema.With("description", rawjson.Quote(edit.Description))
	}
	return append(rawjson.Object{}, schema...)
}

// Apply returns args with the fixed values and the defaults. expand gets each string of a
// fixed value. If it is nil, the result is for a person to see.
func (e *Editor) Apply(args json.RawMessage, expand func(string) (string, error)) (json.RawMessage, error) {
	if e.aliased != nil { // an alias is one more spelling, which a toolkit further on would restore
		args = toolschema.Restore(e.aliased, args)
	}
	o, err := rawjson.ParseObject(args)
	if err != nil {
		return nil, fmt.Errorf("invalid arguments: %w", err)
	}
	for i := range e.edits {
		if edit := &e.edits[i]; edit.Default != nil {
			o = edit.name.withDefault(o, edit.Default)
		}
	}
	for i := range e.edits {
		edit := &e.edits[i]
		value := edit.Fixed
		switch {
		case value == nil:
			continue
		case rawjson.IsNull(value):
			value = nil
		case expand != nil:
			value, err = rawjson.EditStrings(value, expand)
		case edit.Shown != nil:
			value = edit.Shown
		}
		if err != nil {
			return nil, fmt.Errorf("the fixed argument %q: %w", edit.Name, err)
		}
		o = edit.name.fix(o, value)
	}
	return o.JSON(), nil
}

// ListsAll reports whether a schema can be taken to declare each argument that its tool reads.
func ListsAll(schema json.RawMessage) bool {
	root, _ := rawjson.ParseObject(schema)
	others := root.Get("additionalProperties")
	return string(others) == "false" || others == nil && len(toolschema.Properties(schema)) > 0
}
