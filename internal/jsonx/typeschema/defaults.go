package typeschema

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxDefaultDepth bounds the work of withDefaults, which reads each level's text again.
const maxDefaultDepth = 100

// withDefaults returns value with the default of each field that it lacks or has as null,
// at any depth. What does not fit the schema is left for the validator to refuse.
func withDefaults(root, s *jsonschema.Schema, value json.RawMessage, depth int) (_ json.RawMessage, err error) {
	s = resolve(root, s)
	if depth > maxDefaultDepth {
		return nil, fmt.Errorf("they are nested more than %d deep", maxDefaultDepth)
	}
	if s.Items != nil {
		items, notList := rawjson.ParseArray(value)
		if notList != nil {
			return value, nil //nolint:nilerr // the validator refuses it
		}
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = withDefaults(root, s.Items, items[i], depth+1)
		}
		return rawjson.Array(items...), err
	}
	if !hasType(s, "object") {
		return value, nil
	}
	o, notObject := rawjson.ParseObject(value)
	if notObject != nil || o.HasDuplicates() {
		return value, nil //nolint:nilerr // likewise
	}
	for _, name := range s.PropertyOrder {
		switch property := s.Properties[name]; {
		case property.Default != nil && rawjson.IsNull(o.Get(name)):
			o = o.With(name, property.Default)
		case o.Get(name) == nil && !slices.Contains(s.Required, name) && isAllOptional(property):
			o = o.With(name, json.RawMessage("{}"))
		}
	}
	for i := 0; i < len(o) && err == nil; i++ {
		if property := propertyOf(s, o[i].Name); property != nil {
			o[i].Value, err = withDefaults(root, property, o[i].Value, depth+1)
		}
	}
	return o.JSON(), err
}

// isAllOptional reports whether s describes a struct, not a pointer to one, that {} fits.
// Left out, such a field still gets the defaults of its own fields.
func isAllOptional(s *jsonschema.Schema) bool {
	return s.Type == "object" && s.Properties != nil && len(s.Required) == 0
}

func propertyOf(s *jsonschema.Schema, name string) *jsonschema.Schema {
	if property := s.Properties[name]; property != nil {
		return property
	}
	return s.AdditionalProperties
}
