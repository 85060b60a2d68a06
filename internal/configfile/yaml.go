package configfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxYAMLSize is lower than maxSize, since the library's check for repeated keys takes quadratic time.
const maxYAMLSize = 256 << 10

// startsAsYAML matches a text whose first line, after any comments, has a form that TOML lacks.
var startsAsYAML = regexp.MustCompile(`^(\s*#.*\n)*\s*(---|%YAML|["']?[\w.$-]+["']?:\s)`)

func parseYAML(text []byte) (rawjson.Object, error) {
	if len(text) > maxYAMLSize {
		return nil, fmt.Errorf("the file is larger than the limit of %d KiB for YAML", maxYAMLSize>>10)
	}
	var document yaml.Node
	dec := yaml.NewDecoder(bytes.NewReader(text))
	if err := dec.Decode(&document); errors.Is(err, io.EOF) {
		return nil, errors.New("the file is empty")
	} else if err != nil {
		return nil, err
	}
	var more any
	if err := dec.Decode(&more); more != nil || err != nil && !errors.Is(err, io.EOF) {
		return nil, errors.New("the file has more than one YAML document")
	}
	// The library refuses repeated keys here, and aliases that repeat too much or hold themselves.
	if err := document.Decode(new(any)); err != nil {
		return nil, err
	}
	value, err := yamlToJSON(document.Content[0])
	if err != nil {
		return nil, err
	}
	if !rawjson.IsObject(value) {
		return nil, errors.New("the config must be a YAML mapping")
	}
	return rawjson.ParseObject(value)
}

func yamlToJSON(n *yaml.Node) (value json.RawMessage, err error) {
	switch n.Kind {
	case yaml.AliasNode:
		return yamlToJSON(n.Alias)
	case yaml.SequenceNode:
		items := make([]json.RawMessage, len(n.Content))
		for i, item := range n.Content {
			items[i], err = yamlToJSON(item)
			if err != nil {
				return nil, err
			}
		}
		return rawjson.Array(items...), nil
	case yaml.MappingNode:
		for pair := range slices.Chunk(n.Content, 2) {
			// To YAML, a no-break space from a web page is part of the key, which then has another name and place.
			if key := pair[0]; key.Style == 0 && strings.TrimSpace(key.Value) != key.Value {
				return nil, fmt.Errorf("line %d has a no-break or other special space beside its key; use ordinary spaces", key.Line)
			}
		}
		var members map[string]yaml.Node
		if err := n.Decode(&members); err != nil { // which applies merges
			return nil, err
		}
		var o rawjson.Object
		for _, name := range slices.Sorted(maps.Keys(members)) {
			value, err = yamlToJSON(new(members[name]))
			if err != nil {
				return nil, err
			}
			o = append(o, rawjson.Member{Name: name, Value: value})
		}
		return o.JSON(), nil
	}
	// A number keeps its spelling: as an argument, 1.10 is not 1.1, and 0123 is not 83.
	switch tag := n.ShortTag(); {
	case tag == "!!null":
		return json.RawMessage("null"), nil
	case tag == "!!bool":
		return bytes.ToLower([]byte(n.Value)), nil
	case (tag == "!!int" || tag == "!!float") && json.Valid([]byte(n.Value)):
		return json.RawMessage(n.Value), nil
	}
	return rawjson.Quote(n.Value), nil
}
