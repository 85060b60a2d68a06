package openapi

import (
	"encoding/json"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

const (
	// maxInline is the size up to which a referenced schema that refers to no other
	// is written in place, where a model reads it more easily.
	maxInline = 200
	maxDepth  = 64 // of a schema, and of a chain of references
)

// A definition is a referenced schema, converted once for all operations.
type definition struct {
	name string
	json json.RawMessage // nil while it is being converted
	uses []*definition
}

// arguments builds the schema of one operation.
type arguments struct {
	doc        *Document
	root       definition
	properties rawjson.Object
	required   []json.RawMessage
}

func (a *arguments) add(name string, schema *node, description string, required bool) {
	if len(schema.All()) == 1 && schema.Get("$ref") != nil { // an argument is written in place
		schema = a.doc.target(schema)
	}
	value := a.doc.convert(schema, &a.root, nil, 0)
	if o, err := rawjson.ParseObject(value); err == nil && description != "" {
		value = described(o, description, isFile(schema)).JSON()
	}
	a.properties = append(a.properties, rawjson.Member{Name: name, Value: value})
	if required {
		a.required = append(a.required, rawjson.Quote(name))
	}
}

func described(s rawjson.Object, description string, file bool) rawjson.Object {
	if file {
		description = strings.TrimSpace(description + " " + endpoint.FileNote)
	}
	return s.With("description", rawjson.Quote(description))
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

// convert writes s as a request must fit it, noting in the definition in what it
// refers to. The names in readOnly are those that an enclosing allOf leaves to responses.
func (d *Document) convert(s *node, in *definition, readOnly map[string]bool, depth int) json.RawMessage {
	if s.Is('f') {
		return s.JSON
	}
	if !s.Is('{') || depth > maxDepth {
		return json.RawMessage("{}")
	}
	if d.swagger {
		s = swaggerKeywords(s)
	}
	readOnly = d.readOnly(s, readOnly)
	o := d.reference(s, in)
	for _, m := range s.All() {
		if !d.concernsRequests(s, m.Key) {
			continue
		}
		keyword, value := m.Key, d.keyword(m, in, readOnly, depth+1)
		if keyword == "example" {
			keyword, value = "examples", rawjson.Array(value)
		} else if keyword == "oneOf" && s.Get("anyOf") == nil {
			keyword = "anyOf" // documents write oneOf for alternatives that overlap, and their servers take those
		}
		o = append(o, rawjson.Member{Name: keyword, Value: value}) // of two with one name, Normalize keeps the last
	}
	if isFile(s) {
		o = described(o, s.Text("description"), true)
	}
	return o.JSON()
}

// keyword converts the value of one keyword.
func (d *Document) keyword(m *node, in *definition, readOnly map[string]bool, depth int) json.RawMessage {
	var list []json.RawMessage
	switch holds, named := toolschema.HoldsSchemas(m.Key); {
	case named:
		var members rawjson.Object
		for _, child := range d.members(m) {
			if m.Key != "properties" || !readOnly[child.Key] {
				members = append(members, rawjson.Member{Name: child.Key, Value: d.convert(child, in, nil, depth)})
			}
		}
		return members.JSON()
	case holds && m.Is('{'):
		return d.convert(m, in, nil, depth)
	case holds && m.Is('['):
		for _, child := range m.All() {
			list = append(list, d.convert(child, in, readOnly, depth))
		}
	case m.Key == "required" && m.Is('['):
		for _, name := range m.All() {
			if !readOnly[name.String()] {
				list = append(list, rawjson.Quote(name.String()))
			}
		}
	default:
		return m.JSON
	}
	return rawjson.Array(list...)
}

// members returns what is in a map, such as that of properties or of paths. A $ref in place of the
// map is not allowed, but documents that are split into files have it.
func (d *Document) members(m *node) []*node {
	if !isRef(m) {
		return m.All()
	}
	beside := slices.DeleteFunc(slices.Clone(m.All()), func(n *node) bool { return !n.Is('{') })
	return jsontree.Object("", d.resolve(m).All()...).With(beside...).All()
}

func (d *Document) concernsRequests(s *node, keyword string) bool {
	if s.Get("$ref") != nil && (d.swagger || strings.HasPrefix(d.root.Text("openapi"), "3.0")) { // where what stands beside a $ref has no force
		return keyword == "description" || keyword == "nullable"
	}
	return !strings.HasPrefix(keyword, "x-") && !strings.HasPrefix(keyword, "$") &&
		!slices.Contains([]string{"xml", "externalDocs", "discriminator", "collectionFormat", "definitions"}, keyword)
}

// reference returns the keywords that stand for the $ref of s, if it has one.
func (d *Document) reference(s *node, in *definition) rawjson.Object {
	if s.Get("$ref") == nil || d.resolve(s) == nil {
		return nil
	}
	target := d.target(s)
	def := d.defs[target]
	if def == nil {
		def = &definition{name: names.Clean(path.Base(s.Text("$ref")))}
		for base := def.name; d.taken[def.name] > 0; d.taken[base]++ {
			def.name = base + "_" + strconv.Itoa(d.taken[base]+1)
		}
		d.defs[target], d.taken[def.name] = def, 1
		def.json = d.convert(target, def, nil, 0)
	}
	if def.uses == nil && len(def.json) <= maxInline && rawjson.IsObject(def.json) && s.Get("properties") == nil {
		o, _ := rawjson.ParseObject(def.json)
		return o
	}
	in.uses = append(in.uses, def)
	return rawjson.Object{{Name: "$ref", Value: rawjson.Quote("#/$defs/" + def.name)}}
}

// readOnly adds to inherited the properties of s that only responses have.
func (d *Document) readOnly(s *node, inherited map[string]bool) map[string]bool {
	if s.Get("properties") == nil && s.Get("allOf") == nil && s.Get("required") == nil {
		return inherited
	}
	all := map[string]bool{}
	maps.Copy(all, inherited)
	for _, part := range d.branches(s, "allOf") {
		for _, property := range d.members(part.Get("properties")) {
			if property.Flag("readOnly") || d.resolve(property).Flag("readOnly") {
				all[property.Key] = true
			}
		}
	}
	return all
}

// branches returns a schema and those that $ref and the given keywords join to it.
func (d *Document) branches(s *node, keywords ...string) []*node {
	all, seen := []*node{s}, map[*node]bool{s: true}
	for i := 0; i < len(all); i++ {
		var next []*node
		if all[i].Get("$ref") != nil {
			next = append(next, d.target(all[i]))
		}
		for _, keyword := range keywords {
			next = append(next, all[i].Get(keyword).All()...)
		}
		for _, n := range next {
			if !seen[n] {
				seen[n], all = true, append(all, n)
			}
		}
	}
	return all
}
