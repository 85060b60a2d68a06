package openapi

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A node is a value in a document, split when someone looks inside. A nil node is
// an absent value.
type node struct {
	key   string // its name in its object, or its position in its array
	json  json.RawMessage
	file  *url.URL
	index map[string]*node
	order []*node
}

// all returns the members of an object or the elements of an array.
func (n *node) all() []*node {
	if n == nil {
		return nil
	}
	if n.index != nil || !n.is('{') && !n.is('[') {
		return n.order
	}
	members := rawjson.Children(n.json)
	n.index = make(map[string]*node, len(members))
	for _, m := range members {
		if n.index[m.Name] == nil {
			n.index[m.Name] = &node{key: m.Name, file: n.file}
			n.order = append(n.order, n.index[m.Name])
		}
		n.index[m.Name].json = m.Value
	}
	return n.order
}

func (n *node) is(start byte) bool { return n != nil && n.json[0] == start }

func (n *node) get(key string) *node {
	if n.all() == nil {
		return nil
	}
	return n.index[key]
}

// String returns the text of a string or, since YAML needs no quotes, of a number.
func (n *node) String() string {
	switch {
	case n == nil || n.is('{') || n.is('[') || n.is('n'):
		return ""
	case n.is('"'):
		return rawjson.Unquote(n.json)
	}
	return string(n.json)
}

func (n *node) text(key string) string { return n.get(key).String() }

func (n *node) flag(key string) bool { return n.text(key) == "true" }

// isRef reports whether n is a reference. A map of properties may have one named $ref, whose value is a schema.
func (n *node) isRef() bool { return n.get("$ref") != nil && !n.get("$ref").is('{') }

// keys returns the names of an object's members.
func (n *node) keys() (keys []string) {
	for _, m := range n.all() {
		keys = append(keys, m.key)
	}
	return keys
}

// texts returns the texts of an array's elements.
func (n *node) texts() (texts []string) {
	for _, element := range n.all() {
		texts = append(texts, element.String())
	}
	return texts
}

// literal returns the JSON in format, where %s stands for text as a string.
func literal(format, text string) *node {
	return &node{json: fmt.Appendf(nil, format, rawjson.Quote(text))}
}

// object returns an object of nodes, less any that is nil. Its JSON text does not have them.
func object(key string, members ...*node) *node {
	return (&node{key: key, json: json.RawMessage("{}")}).with(members...)
}

func array(key string, elements ...*node) *node {
	return &node{key: key, json: json.RawMessage("[]"), index: map[string]*node{}, order: elements}
}

// with returns a copy of an object that has these members too, in place of any with their keys.
func (n *node) with(members ...*node) *node {
	order := slices.Clone(n.all())
	o := &node{key: n.key, json: n.json, file: n.file, index: map[string]*node{}, order: order}
	maps.Copy(o.index, n.index)
	for _, m := range members {
		if m == nil {
			continue
		}
		if old := o.index[m.key]; old != nil {
			o.order[slices.Index(o.order, old)] = m
		} else {
			o.order = append(o.order, m)
		}
		o.index[m.key] = m
	}
	return o
}

// as returns n under another key.
func (n *node) as(key string) *node {
	n.all() // so that the two share their members
	renamed := *n
	renamed.key = key
	return &renamed
}
