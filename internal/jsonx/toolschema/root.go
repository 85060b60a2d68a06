package toolschema

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Properties returns the arguments that schema declares, in any branch of its root.
func Properties(schema json.RawMessage) rawjson.Object {
	return members(plainRoot(schema)).Object("properties")
}

// EditProperty returns schema with an argument's own schema replaced by what edit makes of
// it, or removed if that is nil. If optional is set, nothing requires the argument any more.
func EditProperty(schema json.RawMessage, name string, optional bool, edit func(rawjson.Object) rawjson.Object) json.RawMessage {
	root := members(AsObject(schema))
	// The argument may be declared in a branch, or another may refer to it.
	if len(root.Without("$ref", "allOf", "anyOf", "oneOf")) < len(root) || strings.Contains(string(schema), `#/properties/`) {
		root = members(plainRoot(schema))
	}
	properties := root.Object("properties")
	var edited raw
	if property := edit(properties.Object(name)); property != nil {
		edited = property.JSON()
	}
	root = root.With("properties", properties.With(name, edited).JSON())
	if !optional {
		return root.JSON()
	}
	without := func(names raw) raw {
		return quoteAll(slices.DeleteFunc(texts(names), func(other string) bool { return other == name }))
	}
	if required := root.Get("required"); required != nil {
		root = root.With("required", without(required))
	}
	if dependent := root.Object("dependentRequired"); dependent != nil {
		for i := range dependent {
			dependent[i].Value = without(dependent[i].Value)
		}
		root = root.With("dependentRequired", dependent.Without(name).JSON())
	}
	return root.Drop(func(m rawjson.Member) bool { return m.Name == "required" && string(m.Value) == "[]" }).JSON()
}

// plainRoot normalizes schema and makes its root an object with properties and no
// combinator, which is the only root that every provider takes.
func plainRoot(schema raw) raw {
	root := members(Normalize(schema)).With("type", raw(`"object"`))
	plain := root.Without("$ref", "allOf", "anyOf", "oneOf", "enum", "const", "not")
	if len(plain) == len(root) {
		if root.Get("properties") == nil {
			root = root.With("properties", raw("{}"))
		}
		return root.JSON()
	}
	m := &merger{defs: byName(root.Object("$defs")), required: map[string][]string{}, at: map[string]int{}}
	required := m.add(root, true, 0)
	properties := make(object, len(m.properties))
	for i, p := range m.properties {
		properties[i] = rawjson.Member{Name: p.name, Value: p.schema()}
	}
	plain = plain.With("properties", properties.JSON())
	if len(required) > 0 {
		plain = plain.With("required", quoteAll(required))
	}
	for _, note := range m.notes {
		plain = noted(plain, note)
	}
	return Normalize(plain.JSON()) // drops the definitions that were merged
}

// A merger gathers the properties of all the branches of a root.
type merger struct {
	defs       map[string]raw
	required   map[string][]string // by each definition that has been added
	properties []property
	at         map[string]int
	notes      []string
}

type property struct {
	name        string
	schemas     []string
	conditional bool // one of them comes from an alternative
}

func (p *property) schema() raw {
	schemas := distinct(p.schemas)
	if len(schemas) == 1 {
		return raw(schemas[0])
	}
	if p.conditional {
		return raw(`{"anyOf":[` + strings.Join(schemas, ",") + `]}`)
	}
	return raw(`{"allOf":[` + strings.Join(schemas, ",") + `]}`)
}

// add takes the properties of s and returns the names that it always requires.
func (m *merger) add(s object, always bool, depth int) []string {
	for _, p := range s.Object("properties") {
		if _, ok := m.at[p.Name]; !ok {
			m.at[p.Name], m.properties = len(m.properties), append(m.properties, property{name: p.Name})
		}
		merged := &m.properties[m.at[p.Name]]
		merged.schemas, merged.conditional = append(merged.schemas, string(p.Value)), merged.conditional || !always
	}
	required := texts(s.Get("required"))
	if name, ok := strings.CutPrefix(s.Text("$ref"), defsPrefix); ok && depth < maxDepth {
		if _, added := m.required[name]; !added {
			m.required[name] = nil
			m.required[name] = m.add(members(m.defs[name]), always, depth+1)
		}
		required = append(required, m.required[name]...)
	}
	for _, part := range elements(s.Get("allOf")) {
		required = append(required, m.add(members(part), always, depth+1)...)
	}
	for _, keyword := range []string{"anyOf", "oneOf"} {
		required = append(required, m.addAlternatives(elements(s.Get(keyword)), always, depth+1)...)
	}
	return distinct(required)
}

func (m *merger) addAlternatives(branches []raw, always bool, depth int) []string {
	var all, sets []string
	votes := map[string]int{}
	for _, branch := range branches {
		required := m.add(members(branch), false, depth)
		for _, name := range required {
			votes[name]++
		}
		all, sets = append(all, required...), append(sets, strings.Join(required, " and "))
	}
	sets = distinct(sets)
	if always && len(sets) > 1 && !slices.Contains(sets, "") && len(m.notes) < maxDepth {
		m.notes = append(m.notes, "Give "+strings.Join(sets, ", or ")+".")
	}
	return slices.DeleteFunc(all, func(name string) bool { return votes[name] < len(branches) })
}

// AsObject gives schema the type "object". Clients reject a whole list of
// tools for one input schema without it.
func AsObject(schema json.RawMessage) json.RawMessage {
	o, err := rawjson.ParseObject(schema)
	switch {
	case err != nil:
		return json.RawMessage(`{"type":"object"}`)
	case o.Text("type") != "object":
		return o.With("type", json.RawMessage(`"object"`)).JSON()
	}
	return schema
}
