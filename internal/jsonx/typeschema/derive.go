// Package typeschema derives JSON Schemas from Go types, and checks arguments
// against schemas.
package typeschema

import (
	"encoding"
	"encoding/json"
	"fmt"
	"math/big"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
)

// For describes what encoding/json reads and writes for t, or for what t points to.
//
// jsonschema-go describes the scalars. The composite kinds are here, because it
// refuses recursive types, requires pointer fields, and differs from
// encoding/json on []byte, on marshalers and on embedded fields with a tag.
func For(t reflect.Type) (*jsonschema.Schema, error) { return new(deriver).root(t) }

func (d *deriver) root(t reflect.Type) (*jsonschema.Schema, error) {
	t = indirect(t)
	d.open, d.refs, d.defs = map[reflect.Type]bool{}, map[reflect.Type]string{}, map[string]*jsonschema.Schema{}
	if s := special(t); s != nil {
		return s, nil
	}
	s, err := d.describe(t, t.String()) // never a $ref, which clients refuse at the root
	if err == nil && len(d.defs) > 0 {
		s.Defs = d.defs
	}
	return s, err
}

type deriver struct {
	open map[reflect.Type]bool   // the types being described
	refs map[reflect.Type]string // the names in defs of those that contain themselves
	defs map[string]*jsonschema.Schema

	// Only arguments get the keywords of their fields' tags. In an output schema they would
	// make clients reject a result that the function has already produced.
	arguments                bool
	constrained, hasDefaults bool // some field has such tags
}

func (d *deriver) schema(t reflect.Type, path string) (*jsonschema.Schema, error) {
	if t.Kind() == reflect.Pointer {
		s, err := d.schema(indirect(t), path)
		return nullable(s), err
	}
	if s := special(t); s != nil {
		return s, nil
	}
	if d.open[t] && d.refs[t] == "" {
		name, _, _ := strings.Cut(t.Name(), "[")
		d.refs[t] = fmt.Sprintf("%s%d", name, len(d.refs)+1)
	}
	if d.refs[t] == "" {
		d.open[t] = t.Name() != ""
		s, err := d.describe(t, path)
		delete(d.open, t)
		if err != nil || d.refs[t] == "" {
			return s, err
		}
		// Null is allowed here, not by an anyOf at each pointer, for which the
		// validator's time grows with the square of the depth.
		d.defs[d.refs[t]] = nullable(s)
	}
	return &jsonschema.Schema{Ref: "#/$defs/" + d.refs[t]}, nil
}

func (d *deriver) describe(t reflect.Type, path string) (*jsonschema.Schema, error) {
	switch t.Kind() {
	case reflect.Struct:
		return d.object(t, path)
	case reflect.Map:
		if key := t.Key(); key.Kind() != reflect.String && !reflect.Zero(key).CanInt() && !reflect.Zero(key).CanUint() && !isText(key) {
			return nil, fmt.Errorf("%s: JSON has no keys of type %s", path, key)
		}
		values, err := d.schema(t.Elem(), path+"[]")
		return &jsonschema.Schema{Type: "object", AdditionalProperties: values}, err
	case reflect.Slice:
		items, err := d.schema(t.Elem(), path+"[]")
		return &jsonschema.Schema{Type: "array", Items: items}, err
	case reflect.Array:
		items, err := d.schema(t.Elem(), path+"[]")
		return &jsonschema.Schema{Type: "array", Items: items, MinItems: new(t.Len()), MaxItems: new(t.Len())}, err
	}
	s, err := jsonschema.ForType(t, nil)
	if err != nil {
		return nil, fmt.Errorf("%s: JSON has no values of type %s", path, t)
	}
	return s, nil
}

func (d *deriver) object(t reflect.Type, path string) (*jsonschema.Schema, error) {
	s := &jsonschema.Schema{
		Type:                 "object",
		Properties:           map[string]*jsonschema.Schema{},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}},
	}
	for _, f := range fields(t) {
		property, err := d.schema(f.Type, path+"."+f.Name)
		if err != nil {
			return nil, err
		}
		if f.quoted {
			property = &jsonschema.Schema{Type: "string"}
		}
		if f.quoted && f.Type.Kind() == reflect.Pointer {
			property = nullable(property)
		}
		if err := d.applyTags(property, &f); err != nil {
			return nil, fmt.Errorf("%s.%s: %w", path, f.Name, err)
		}
		s.Properties[f.key] = property
		s.PropertyOrder = append(s.PropertyOrder, f.key)
		if !f.optional && property.Default == nil {
			s.Required = append(s.Required, f.key)
		}
	}
	return s, nil
}

func (d *deriver) applyTags(property *jsonschema.Schema, f *field) (err error) {
	property.Description, err = description(f.Tag)
	if err != nil || !d.arguments {
		return err
	}
	constrained, err := constrain(property, f.Tag)
	d.constrained = d.constrained || constrained
	if text, ok := f.Tag.Lookup("default"); ok && err == nil {
		d.hasDefaults = true
		return setDefault(property, f, text)
	}
	return err
}

// special describes the types whose encoding does not follow from their kind.
func special(t reflect.Type) *jsonschema.Schema {
	switch {
	case t == reflect.TypeFor[time.Time]():
		return &jsonschema.Schema{Type: "string", Format: "date-time"}
	case t == reflect.TypeFor[json.Number]():
		return &jsonschema.Schema{Type: "number"}
	case t == reflect.TypeFor[big.Int]():
		return &jsonschema.Schema{Type: "integer"}
	case implements[json.Marshaler](t) || implements[json.Unmarshaler](t):
		return &jsonschema.Schema{}
	case isText(t):
		return &jsonschema.Schema{Type: "string"}
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && special(t.Elem()) == nil:
		return &jsonschema.Schema{Type: "string", ContentEncoding: "base64"}
	}
	return nil
}

func nullable(s *jsonschema.Schema) *jsonschema.Schema {
	if s != nil && s.Type != "" {
		s.Type, s.Types = "", []string{s.Type, "null"}
	}
	return s
}

func isText(t reflect.Type) bool {
	return implements[encoding.TextMarshaler](t) || implements[encoding.TextUnmarshaler](t)
}

func implements[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

func indirect(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// A field is a struct field as encoding/json sees it.
type field struct {
	reflect.StructField
	key              string
	rank             int // of two fields with one key the lower wins, and a tie drops both
	optional, quoted bool
}

func fields(t reflect.Type) []field {
	all := flatten(t, nil, false)
	return slices.DeleteFunc(slices.Clone(all), func(f field) bool {
		rivals := 0
		for _, other := range all {
			if other.key == f.key && other.rank <= f.rank {
				rivals++
			}
		}
		return rivals > 1
	})
}

func flatten(t reflect.Type, outer []reflect.Type, optional bool) (out []field) {
	if slices.Contains(outer, t) {
		return nil
	}
	for f := range t.Fields() {
		tag := strings.Split(f.Tag.Get("json"), ",")
		key, options, inner := tag[0], tag[1:], indirect(f.Type)
		embeds := f.Anonymous && inner.Kind() == reflect.Struct
		optional := optional || f.Type.Kind() == reflect.Pointer
		rank := 2 * len(outer)
		switch {
		case f.Tag.Get("json") == "-" || !f.IsExported() && !embeds:
			continue
		case embeds && key == "":
			out = append(out, flatten(inner, append(outer, t), optional)...)
			continue
		case key == "":
			key, rank = f.Name, rank+1
		}
		scalar := inner.Kind() <= reflect.Float64 || inner.Kind() == reflect.String
		out = append(out, field{f, key, rank,
			optional || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
			scalar && slices.Contains(options, "string")})
	}
	return out
}
