package openapi

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"

	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/yamljson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A node is a value in a document.
type node = jsontree.Node

// parse reads a file of JSON or YAML.
func parse(data []byte, file *url.URL) (*node, error) {
	data = []byte(textfile.Decode(data))
	var compact bytes.Buffer
	if json.Compact(&compact, data) == nil {
		return &node{JSON: compact.Bytes(), File: file}, nil
	}
	var root yaml.Node
	if err := yaml.Unmarshal(data, &root); err != nil {
		start := bytes.TrimSpace(data)
		if e, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(any))); ok && bytes.IndexAny(start, "{/") == 0 {
			return nil, fmt.Errorf("JSON: line %d: %w", 1+bytes.Count(data[:e.Offset], []byte("\n")), e)
		}
		return nil, fmt.Errorf("%w%s", err, likelyCause(data))
	}
	converted, err := yamljson.Convert(&root, yamljson.Options{MaxSize: 2 * maxSize})
	if err != nil {
		return nil, err
	}
	return &node{JSON: converted, File: file}, nil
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

// literal returns the JSON in format, where %s stands for text as a string.
func literal(format, text string) *node {
	return &node{JSON: fmt.Appendf(nil, format, rawjson.Quote(text))}
}
