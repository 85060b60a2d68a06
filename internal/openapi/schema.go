package openapi

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/toolmux/toolmux/internal/endpoint"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/rawjson"
	"github.com/toolmux/toolmux/internal/toolschema"
	"github.com/toolmux/toolmux/internal/typeschema"
)

// maxInline is the size up to which a referenced schema that refers to no other is
// written in place, where a model reads it more easily.
const maxInline = 200

// schemas converts each of a document's referenced schemas once.
type schemas struct {
	defs  map[*openapi3.Schema]*definition
	taken map[string]int
}

type definition struct {
	name string
	json json.RawMessage // nil while it is being converted
	uses []*definition
}

// arguments builds the schema of one operation.
type arguments struct {
	all        *schemas
	root       definition
	properties rawjson.Object
	required   []json.RawMessage
}

func (c *schemas) arguments() *arguments {
	if c.defs == nil {
		c.defs, c.taken = map[*openapi3.Schema]*definition{}, map[string]int{}
	}
	return &arguments{all: c}
}

func (a *arguments) add(name string, ref *openapi3.SchemaRef, description string, required bool) {
	s := *valueOf(ref) // written in place, even if it is referenced
	s.Description = cmp.Or(description, s.Description)
	a.properties = append(a.properties, rawjson.Member{Name: name, Value: a.all.convert(&s, &a.root, nil)})
	if required {
		a.required = append(a.required, rawjson.Quote(name))
	}
}

func (a *arguments) schema() json.RawMessage {
	var defs rawjson.Object
	seen := map[*definition]bool{}
	for queue := a.root.uses; len(queue) > 0; queue = queue[1:] {
		if def := queue[0]; !seen[def] {
			seen[def], queue = true, append(queue, def.uses...)
			defs = append(defs, rawjson.Member{Name: def.name, Value: def.json})
		}
	}
	root := rawjson.Object{{Name: "type", Value: json.RawMessage(`"object"`)}, {Name: "properties", Value: a.properties.JSON()}}
	if a.required != nil {
		root = root.With("required", rawjson.Array(a.required...))
	}
	return toolschema.Normalize(root.With("additionalProperties", json.RawMessage("false")).With("$defs", defs.JSON()).JSON())
}

// reference returns what stands for ref inside the definition in.
func (c *schemas) reference(ref *openapi3.SchemaRef, in *definition, readOnly map[string]bool) json.RawMessage {
	if ref == nil || ref.Ref == "" || ref.Value == nil {
		return c.convert(valueOf(ref), in, readOnly)
	}
	def := c.defs[ref.Value]
	if def == nil {
		def = &definition{name: names.Clean(ref.Ref[strings.LastIndex(ref.Ref, "/")+1:])}
		for base := def.name; c.taken[def.name] > 0; c.taken[base]++ {
			def.name = base + "_" + strconv.Itoa(c.taken[base]+1)
		}
		c.defs[ref.Value], c.taken[def.name] = def, 1
		def.json = c.convert(ref.Value, def, nil)
	}
	if def.json != nil && def.uses == nil && len(def.json) <= maxInline {
		return def.json
	}
	in.uses = append(in.uses, def)
	return rawjson.Object{{Name: "$ref", Value: rawjson.Quote("#/$defs/" + def.name)}}.JSON()
}

// convert writes s as a request must fit it. The names in readOnly are those that
// the other parts of an enclosing allOf leave to responses.
func (c *schemas) convert(s *openapi3.Schema, in *definition, readOnly map[string]bool) json.RawMessage {
	if s.Always != nil {
		return json.RawMessage(strconv.FormatBool(*s.Always))
	}
	s, readOnly = forRequests(*s, readOnly)
	value, _ := s.MarshalYAML()
	keywords, _ := value.(map[string]any)
	var o rawjson.Object
	for _, keyword := range slices.Sorted(maps.Keys(keywords)) {
		var data json.RawMessage
		switch v := keywords[keyword].(type) {
		case *openapi3.SchemaRef:
			data = c.reference(v, in, nil)
		case *openapi3.BoolSchema:
			if data = json.RawMessage(strconv.FormatBool(v.Has != nil && *v.Has)); v.Schema != nil {
				data = c.reference(v.Schema, in, nil)
			}
		case openapi3.SchemaRefs:
			list := make([]json.RawMessage, len(v))
			for i, ref := range v {
				list[i] = c.reference(ref, in, readOnly)
			}
			data = rawjson.Array(list...)
		case openapi3.Schemas:
			var named rawjson.Object
			for _, name := range slices.Sorted(maps.Keys(v)) {
				named = append(named, rawjson.Member{Name: name, Value: c.reference(v[name], in, nil)})
			}
			data = named.JSON()
		default:
			var err error
			if data, err = typeschema.Encode(v); err != nil {
				continue // YAML has values that JSON lacks
			}
		}
		o = append(o, rawjson.Member{Name: keyword, Value: data})
	}
	return o.JSON()
}

// forRequests returns s less what concerns only responses and documentation tools.
func forRequests(s openapi3.Schema, inherited map[string]bool) (*openapi3.Schema, map[string]bool) {
	readOnly := map[string]bool{}
	maps.Copy(readOnly, inherited)
	if len(s.Properties)+len(s.AllOf) > 0 {
		for _, part := range branches(s.NewRef(), false) {
			for name, property := range part.Properties {
				if valueOf(property).ReadOnly {
					readOnly[name] = true
				}
			}
		}
	}
	s.Properties = maps.Clone(s.Properties)
	maps.DeleteFunc(s.Properties, func(name string, _ *openapi3.SchemaRef) bool { return readOnly[name] })
	s.Required = slices.DeleteFunc(slices.Clone(s.Required), func(name string) bool { return readOnly[name] })
	if s.AnyOf == nil { // documents write oneOf for alternatives that overlap, and their servers take those
		s.AnyOf, s.OneOf = s.OneOf, nil
	}
	if s.Example != nil && s.Examples == nil {
		s.Examples = []any{s.Example}
	}
	if isFile(&s) {
		s.Description = strings.TrimSpace(s.Description + " " + endpoint.FileNote)
	}
	s.Example, s.Extensions, s.XML, s.ExternalDocs, s.Discriminator, s.Defs = nil, nil, nil, nil, nil, nil
	return &s, readOnly
}

func valueOf(ref *openapi3.SchemaRef) *openapi3.Schema {
	if ref == nil || ref.Value == nil {
		return &openapi3.Schema{}
	}
	return ref.Value
}

// branches returns a schema and those that allOf, or any combinator, joins to it.
func branches(ref *openapi3.SchemaRef, alternatives bool) []*openapi3.Schema {
	all := []*openapi3.Schema{valueOf(ref)}
	seen := map[*openapi3.Schema]bool{all[0]: true}
	for i := 0; i < len(all); i++ {
		next := all[i].AllOf
		if alternatives {
			next = slices.Concat(next, all[i].AnyOf, all[i].OneOf)
		}
		for _, ref := range next {
			if s := valueOf(ref); !seen[s] {
				seen[s], all = true, append(all, s)
			}
		}
	}
	return all
}
