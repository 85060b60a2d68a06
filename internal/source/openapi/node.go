package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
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
	var members rawjson.Object
	if n.is('{') {
		members, _ = rawjson.ParseObject(n.json)
	} else {
		elements, _ := rawjson.ParseArray(n.json)
		for i, element := range elements {
			members = append(members, rawjson.Member{Name: strconv.Itoa(i), Value: element})
		}
	}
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

// parse reads a file of JSON or YAML.
func parse(data []byte, file *url.URL) (*node, error) {
	data = []byte(textfile.Decode(data))
	var compact bytes.Buffer
	if json.Compact(&compact, data) == nil {
		return &node{json: compact.Bytes(), file: file}, nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		start := bytes.TrimSpace(data)
		if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(any))); ok && bytes.IndexAny(start, "{/") == 0 {
			return nil, fmt.Errorf("JSON: line %d: %w", 1+bytes.Count(data[:e.Offset], []byte("\n")), e)
		}
		return nil, fmt.Errorf("%w%s", err, likelyCause(data))
	}
	w := &jsonWriter{steps: len(data) + maxAliased}
	w.value(&root, 0)
	if w.steps < 0 {
		return nil, errors.New("the document's YAML aliases repeat too much")
	}
	return &node{json: w.out, file: file}, nil
}

// likelyCause names what is often wrong with YAML that was pasted, since the parser's message does not.
func likelyCause(data []byte) string {
	switch {
	case bytes.HasPrefix(bytes.TrimSpace(data), []byte("```")):
		return "; remove the Markdown fence (```) around the document"
	case bytes.Contains(data, []byte("\n\t")):
		return "; YAML must be indented with spaces, not tabs"
	case bytes.Contains(data, []byte(":\u00a0")):
		return "; a colon is followed by a no-break space, where YAML needs a plain one"
	}
	return ""
}

const (
	maxAliased = 500_000 // values that aliases may add
	maxNesting = 1000
)

// A jsonWriter writes YAML as JSON, keeping the order of keys and the spelling of numbers.
type jsonWriter struct {
	out   []byte
	steps int // negative once a limit is passed
}

func (w *jsonWriter) step(depth int) bool {
	w.steps--
	if depth > maxNesting || len(w.out) > 2*maxSize {
		w.steps = -1
	}
	return w.steps >= 0
}

func (w *jsonWriter) value(n *yaml.Node, depth int) {
	switch {
	case !w.step(depth):
	case n.Kind == yaml.DocumentNode:
		w.value(n.Content[0], depth)
	case n.Kind == yaml.AliasNode:
		w.value(n.Alias, depth+1)
	case n.Kind == yaml.MappingNode:
		w.out = append(w.out, '{')
		w.members(n, depth)
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), '}')
	case n.Kind == yaml.SequenceNode:
		w.out = append(w.out, '[')
		for _, element := range n.Content {
			w.value(element, depth+1)
			w.out = append(w.out, ',')
		}
		w.out = append(bytes.TrimSuffix(w.out, []byte(",")), ']')
	default:
		w.out = append(w.out, scalar(n)...)
	}
}

// members writes what n merges with << before its own, since the last of a name counts.
func (w *jsonWriter) members(n *yaml.Node, depth int) {
	switch {
	case !w.step(depth):
	case n.Kind == yaml.AliasNode:
		w.members(n.Alias, depth+1)
	case n.Kind == yaml.SequenceNode:
		for _, merged := range slices.Backward(n.Content) {
			w.members(merged, depth+1)
		}
	default:
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Tag == "!!merge" {
				w.members(pair[1], depth+1)
			}
		}
		for pair := range slices.Chunk(n.Content, 2) {
			if pair[0].Tag != "!!merge" && w.steps >= 0 {
				w.out = append(rawjson.AppendQuote(w.out, pair[0].Value), ':')
				w.value(pair[1], depth+1)
				w.out = append(w.out, ',')
			}
		}
	}
}

func scalar(n *yaml.Node) json.RawMessage {
	switch n.ShortTag() {
	case "!!null":
		return json.RawMessage("null")
	case "!!int", "!!float", "!!bool":
		if json.Valid([]byte(n.Value)) && len(bytes.TrimSpace([]byte(n.Value))) == len(n.Value) {
			return json.RawMessage(n.Value)
		}
		var v any
		if err := n.Decode(&v); err == nil {
			if data, err := json.Marshal(v); err == nil {
				return data
			}
		}
	}
	return rawjson.Quote(n.Value)
}
