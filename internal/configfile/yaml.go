package configfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/yamljson"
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
	// The library refuses repeated keys here, and aliases that hold themselves.
	if err := document.Decode(new(any)); err != nil {
		return nil, err
	}
	if err := checkKeys(&document); err != nil {
		return nil, err
	}
	// As an argument of a command, 0123 is not 83.
	value, err := yamljson.Convert(&document, yamljson.Options{MaxSize: maxSize, OddNumbersAsText: true})
	if err != nil {
		return nil, err
	}
	if !rawjson.IsObject(value) {
		return nil, errors.New("the config must be a YAML mapping")
	}
	return rawjson.ParseObject(value)
}

// checkKeys refuses a key with a no-break space beside it, as pasting from a web page leaves.
// To YAML that is part of the key, which then has another name and place.
func checkKeys(n *yaml.Node) error {
	for i, child := range n.Content {
		isKey := n.Kind == yaml.MappingNode && i%2 == 0
		if isKey && child.Style == 0 && strings.TrimSpace(child.Value) != child.Value {
			return fmt.Errorf("line %d has a no-break or other special space beside its key; use ordinary spaces", child.Line)
		}
		if err := checkKeys(child); err != nil {
			return err
		}
	}
	return nil
}
