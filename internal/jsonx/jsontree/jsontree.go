// Package jsontree reads a JSON document as a tree, of which only the parts that someone looks at are split.
package jsontree

import (
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Node is a value in a document, split when someone looks inside. A nil Node is
// an absent value.
type Node struct {
	Key   string // its name in its object, or its position in its array
	JSON  json.RawMessage
	File  *url.URL // where its document is, for its references; may be nil
	index map[string]*Node
	order []*Node
}

// All returns the members of an object or the elements of an array.
func (n *Node) All() []*Node {
	if n == nil {
		return nil
	}
	if n.index != nil || !n.Is('{') && !n.Is('[') {
		return n.order
	}
	members := rawjson.Children(n.JSON)
	n.index = make(map[string]*Node, len(members))
	for _, m := range members {
		if n.index[m.Name] == nil {
			n.index[m.Name] = &Node{Key: m.Name, File: n.File}
			n.order = append(n.order, n.index[m.Name])
		}
		n.index[m.Name].JSON = m.Value
	}
	return n.order
}

// Is reports whether the value starts with that byte.
func (n *Node) Is(start byte) bool { return n != nil && len(n.JSON) > 0 && n.JSON[0] == start }

// Get returns a member, or an element by its position. Of members with one name, the last counts.
func (n *Node) Get(key string) *Node {
	if n.All() == nil {
		return nil
	}
	return n.index[key]
}

// At returns the value that the steps lead to.
func (n *Node) At(steps []string) *Node {
	for _, step := range steps {
		n = n.Get(step)
	}
	return n
}

// SplitRef splits a $ref such as "other.json#/a/b" or "#name" into its parts. steps are those of its JSON pointer.
func SplitRef(ref string) (document, anchor string, steps []string) {
	document, fragment, _ := strings.Cut(ref, "#")
	if decoded, err := url.PathUnescape(fragment); err == nil {
		fragment = decoded
	}
	anchor, _, _ = strings.Cut(fragment, "/")
	return document, anchor, slices.Collect(jsontext.Pointer(fragment[len(anchor):]).Tokens())
}

// String returns the text of a string or, since YAML needs no quotes, of a number.
func (n *Node) String() string {
	switch {
	case n == nil || n.Is('{') || n.Is('[') || n.Is('n'):
		return ""
	case n.Is('"'):
		return rawjson.Unquote(n.JSON)
	}
	return string(n.JSON)
}

// Text returns the [Node.String] of a member.
func (n *Node) Text(key string) string { return n.Get(key).String() }

// Flag reports whether a member is true, with or without quotes.
func (n *Node) Flag(key string) bool { return n.Text(key) == "true" }

// Keys returns the names of an object's members.
func (n *Node) Keys() (keys []string) {
	for _, m := range n.All() {
		keys = append(keys, m.Key)
	}
	return keys
}

// Texts returns the texts of an array's elements.
func (n *Node) Texts() (texts []string) {
	for _, element := range n.All() {
		texts = append(texts, element.String())
	}
	return texts
}

// Object returns an object of nodes, less any that is nil. Its JSON text does not have them.
func Object(key string, members ...*Node) *Node {
	return (&Node{Key: key, JSON: json.RawMessage("{}")}).With(members...)
}

// Array returns an array of nodes. Its JSON text does not have them.
func Array(key string, elements ...*Node) *Node {
	return &Node{Key: key, JSON: json.RawMessage("[]"), index: map[string]*Node{}, order: elements}
}

// With returns a copy of an object that has these members too, in place of any with their keys.
func (n *Node) With(members ...*Node) *Node {
	order := slices.Clone(n.All())
	o := &Node{Key: n.Key, JSON: n.JSON, File: n.File, index: map[string]*Node{}, order: order}
	maps.Copy(o.index, n.index)
	for _, m := range members {
		if m == nil {
			continue
		}
		if old := o.index[m.Key]; old != nil {
			o.order[slices.Index(o.order, old)] = m
		} else {
			o.order = append(o.order, m)
		}
		o.index[m.Key] = m
	}
	return o
}

// As returns n under another key.
func (n *Node) As(key string) *Node {
	n.All() // so that the two share their members
	renamed := *n
	renamed.Key = key
	return &renamed
}
