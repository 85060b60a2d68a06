// Package yamljson writes YAML as JSON, keeping the order of keys and the spelling of numbers.
package yamljson

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Options configures [Convert].
type Options struct {
	MaxSize int // of the JSON, in bytes. Aliases can make it far larger than the YAML.

	// OddNumbersAsText makes a string of a number that JSON can't spell, such as 0123 or 0x10.
	// Otherwise it is written as its value.
	OddNumbersAsText bool
}

const (
	maxAliased = 1_000_000 // keys and values that aliases may add
	maxNesting = 1000
)

// Convert returns the JSON for a node. Merges with << are applied, and of a repeated key the last counts.
func Convert(n *yaml.Node, opts Options) (json.RawMessage, error) {
	w := &writer{Options: opts}
	w.value(n, place{})
	if w.overLimit {
		return nil, errors.New("its YAML aliases repeat too much, or it is nested too deeply")
	}
	return w.out, nil
}

type writer struct {
	Options
	out       []byte
	aliased   int
	overLimit bool
}

// A place says how the writer has come to a node.
type place struct {
	depth   int
	byAlias bool
}

func (p place) inside() place { return place{p.depth + 1, p.byAlias} }

func (p place) throughAlias() place { return place{p.depth + 1, true} }

// admit counts one node, and reports whether the writer is still within its limits.
func (w *writer) admit(at place) bool {
	if at.byAlias {
		w.aliased++
	}
	w.overLimit = w.overLimit || w.aliased > maxAliased || at.depth > maxNesting || len(w.out) > w.MaxSize
	return !w.overLimit
}

func (w *writer) value(n *yaml.Node, at place) {
	switch {
	case !w.admit(at):
	case n.Kind == yaml.DocumentNode:
		w.value(n.Content[0], at)
	case n.Kind == yaml.AliasNode:
		w.value(n.Alias, at.throughAlias())
	case n.Kind == yaml.MappingNode:
		w.mapping(n, at)
	case n.Kind == yaml.SequenceNode:
		w.out = append(w.out, '[')
		for _, element := range n.Content {
			w.value(element, at.inside())
			w.out = append(w.out, ',')
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), ']')
	default:
		w.out = append(w.out, w.scalar(n)...)
	}
}

type member struct {
	key   string
	value *yaml.Node
	at    place
}

func (w *writer) mapping(n *yaml.Node, at place) {
	all := w.appendMembers(nil, n, at)
	last := make(map[string]member, len(all))
	for _, m := range all {
		last[m.key] = m
	}
	w.out = append(w.out, '{')
	for _, first := range all {
		if m, unwritten := last[first.key]; unwritten && !w.overLimit {
			delete(last, m.key)
			w.out = append(rawjson.AppendQuote(w.out, m.key), ':')
			w.value(m.value, m.at)
			w.out = append(w.out, ',')
		}
	}
	w.out = append(bytes.TrimSuffix(w.out, []byte(",")), '}')
}

// appendMembers appends what n merges with <<, and then its own members, so that the last of a key is the one that counts.
func (w *writer) appendMembers(all []member, n *yaml.Node, at place) []member {
	switch {
	case !w.admit(at):
	case n.Kind == yaml.AliasNode:
		all = w.appendMembers(all, n.Alias, at.throughAlias())
	case n.Kind == yaml.SequenceNode:
		for _, merged := range slices.Backward(n.Content) {
			all = w.appendMembers(all, merged, at.inside())
		}
	default:
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Tag == "!!merge" {
				all = w.appendMembers(all, pair[1], at.inside())
			}
		}
		for pair := range slices.Chunk(n.Content, 2) {
			if key := cmp.Or(pair[0].Alias, pair[0]); pair[0].Tag != "!!merge" && w.admit(at) {
				all = append(all, member{key.Value, pair[1], at.inside()})
			}
		}
	}
	return all
}

func (w *writer) scalar(n *yaml.Node) json.RawMessage {
	switch tag := n.ShortTag(); tag {
	case "!!null":
		return json.RawMessage("null")
	case "!!int", "!!float", "!!bool":
		if json.Valid([]byte(n.Value)) && strings.TrimSpace(n.Value) == n.Value {
			return json.RawMessage(n.Value)
		}
		var v any
		if (tag == "!!bool" || !w.OddNumbersAsText) && n.Decode(&v) == nil {
			if data, err := json.Marshal(v); err == nil {
				return data
			}
		}
	}
	return rawjson.Quote(n.Value)
}
