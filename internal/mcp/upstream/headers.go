package upstream

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A paramHeader is an argument that a new server over HTTP wants in a header too.
type paramHeader struct {
	name string
	path []string
}

const (
	headerKeyword  = "x-mcp-header"
	maxSchemaDepth = 64
)

var (
	// The keywords whose values are data, and those whose values are schemas by name.
	dataKeywords = []string{"const", "default", "enum", "examples"}
	mapKeywords  = []string{"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)

// paramHeaders reads the x-mcp-header annotations of an input schema. The
// specification has a client drop a tool with a wrong one.
func paramHeaders(schema json.RawMessage) ([]paramHeader, error) {
	var headers []paramHeader
	var walk func(schema json.RawMessage, path []string, reachable bool, depth int) error
	walk = func(schema json.RawMessage, path []string, reachable bool, depth int) error {
		if !bytes.Contains(schema, []byte(headerKeyword)) {
			return nil
		}
		if depth > maxSchemaDepth {
			return errors.New("x-mcp-header is nested too deep")
		}
		o, _ := rawjson.ParseObject(schema)
		if o.Get(headerKeyword) != nil {
			name := http.CanonicalHeaderKey("Mcp-Param-" + o.Text(headerKeyword))
			switch {
			case !reachable || len(path) == 0 || !slices.Contains([]string{"string", "integer", "boolean"}, o.Text("type")):
				return errors.New("x-mcp-header is not on a plain string, integer or boolean property")
			case !httpx.IsHeaderName(o.Text(headerKeyword)) || slices.ContainsFunc(headers, func(h paramHeader) bool { return h.name == name }):
				return fmt.Errorf("x-mcp-header %s is no header name, or is used twice", o.Get(headerKeyword))
			}
			headers = append(headers, paramHeader{name, slices.Clone(path)})
		}
		var errs []error
		list, _ := rawjson.ParseArray(schema)
		for _, sub := range list {
			errs = append(errs, walk(sub, nil, false, depth+1))
		}
		for _, m := range o {
			if slices.Contains(mapKeywords, m.Name) {
				for _, sub := range o.Object(m.Name) {
					errs = append(errs, walk(sub.Value, append(path, sub.Name), reachable && m.Name == "properties", depth+1))
				}
			} else if !slices.Contains(dataKeywords, m.Name) {
				errs = append(errs, walk(m.Value, nil, false, depth+1))
			}
		}
		return errors.Join(errs...)
	}
	err := walk(schema, nil, true, 0)
	return headers, err
}

// mirror sets the headers that repeat parts of a request to a new server.
func (ex *exchange) mirror(h http.Header) {
	h["Mcp-Method"] = []string{ex.method}
	if subject := wire.Subject(ex.method); subject != "" {
		h["Mcp-Name"] = headerValue(ex.params.Text(subject))
	} else if slices.Contains([]string{"tasks/get", "tasks/update", "tasks/cancel"}, ex.method) {
		h["Mcp-Name"] = headerValue(ex.params.Text("taskId"))
	}
	if len(ex.headers) == 0 {
		return
	}
	arguments := ex.params.Object("arguments")
	for _, header := range ex.headers {
		o, last := arguments, len(header.path)-1
		for _, name := range header.path[:last] {
			o = o.Object(name)
		}
		value := o.Get(header.path[last])
		if text := string(value); text == "true" || text == "false" {
			h[header.name] = []string{text}
		} else if strings.HasPrefix(text, `"`) {
			h[header.name] = headerValue(rawjson.Unquote(value))
		} else if n, err := strconv.ParseFloat(text, 64); err == nil && math.Abs(n) < 1<<53 {
			h[header.name] = []string{strconv.FormatFloat(n, 'f', -1, 64)}
		}
	}
}

func headerValue(s string) []string {
	const start, end = "=?base64?", "?="
	if strings.Trim(s, " ") != s || strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r > '~' }) || strings.HasPrefix(s, start) && strings.HasSuffix(s, end) {
		s = start + base64.StdEncoding.EncodeToString([]byte(s)) + end
	}
	return []string{s}
}
