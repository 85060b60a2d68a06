package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// HTTPConfig describes an HTTP endpoint as a tool.
type HTTPConfig struct {
	Description string `json:"description" config:"literal"`
	Method      string `json:"method"` // default GET

	// URL may have a {placeholder} for an argument in its path or its query.
	URL string `json:"url"`

	// Headers go to the URL's host alone. ${VAR} in a value is expanded once: by
	// [ReadConfig], or else by [HTTPTool].
	Headers map[string]string `json:"headers"`

	// InputSchema describes the arguments. A placeholder that it lacks is added.
	InputSchema json.RawMessage `json:"inputSchema"`

	// Query names arguments that go in the query although there is a body.
	Query []string `json:"query" config:"literal"`

	// Body says how the other arguments are sent: as "json", as a "form", or "raw",
	// which sends the text of the argument named body. By default GET, HEAD, OPTIONS
	// and DELETE put them in the query, and other methods send JSON.
	Body string `json:"body"`

	Timeout        time.Duration `json:"timeout"`        // for the whole call; default 30 s
	MaxResultBytes int           `json:"maxResultBytes"` // of a response; default 64 MiB
	HTTPClient     *http.Client  `json:"-"`              // for your own TLS, proxy or sign-in

	expanded bool // Headers came from a file, whose variables are filled in
}

// HTTPTool makes a tool of an HTTP endpoint. Arguments are validated and stay data:
// none can change the host, the shape of the path, or another parameter. A status
// outside 2xx is an error with the status and the body. No request is sent twice.
func HTTPTool(name string, config HTTPConfig) (Tool, error) {
	tool, err := newHTTPTool(name, &config)
	if err != nil {
		return nil, fmt.Errorf("http tool %q: %w", name, err)
	}
	return tool, nil
}

func newHTTPTool(name string, config *HTTPConfig) (*funcTool, error) {
	if !names.Valid(name) {
		return nil, fmt.Errorf("the name must match %s", names.Rule)
	}
	client, err := endpointClient(config.HTTPClient, config.Headers, config.expanded, config.Timeout, config.MaxResultBytes)
	if err != nil {
		return nil, err
	}
	e := &endpoint.Endpoint{Method: strings.ToUpper(cmp.Or(config.Method, http.MethodGet))}
	if _, err := http.NewRequest(e.Method, "", nil); err != nil {
		return nil, fmt.Errorf("%q is not an HTTP method", config.Method)
	}
	if e.URL, err = endpoint.ParseTemplate(config.URL); err != nil {
		return nil, err
	}
	switch encoding := endpoint.Encoding(config.Body); encoding {
	case "":
		if !slices.Contains([]string{http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodDelete}, e.Method) {
			e.Body.Encoding = endpoint.JSON
		}
	case endpoint.JSON, endpoint.Form:
		e.Body.Encoding = encoding
	case endpoint.Raw:
		e.Body = endpoint.Body{Encoding: encoding, Arg: "body"}
	default:
		return nil, errors.New(`body must be "json", "form" or "raw"`)
	}
	schema, err := rawjson.ParseObject(rawjson.OrEmpty(config.InputSchema))
	if err != nil {
		return nil, fmt.Errorf("inputSchema: %w", err)
	}
	schema = placeArguments(e, schema, config.Query)
	return endpointTool(ToolInfo{Name: name, Description: config.Description, InputSchema: schema.JSON()}, client, e), nil
}

// placeArguments gives e its parameters, and returns schema with those that it lacks.
func placeArguments(e *endpoint.Endpoint, schema rawjson.Object, query []string) rawjson.Object {
	declared := toolschema.Properties(schema.JSON())
	declare := func(name, as string, required bool) {
		if declared.Get(name) != nil {
			return
		}
		declared = declared.With(name, json.RawMessage(as))
		schema = schema.With("properties", schema.Object("properties").With(name, json.RawMessage(as)).JSON())
		if list, _ := rawjson.ParseArray(schema.Get("required")); required && !slices.ContainsFunc(list, func(v json.RawMessage) bool { return rawjson.Unquote(v) == name }) {
			schema = schema.With("required", rawjson.Array(append(list, rawjson.Quote(name))...))
		}
	}
	const scalar = `{"type":["string","number","boolean"]}`
	inPath, inQuery := e.URL.Placeholders()
	for _, name := range slices.Concat(inPath, inQuery) {
		declare(name, scalar, true)
		e.Params = append(e.Params, endpoint.Param{Arg: name, Name: name, In: "path", Default: declared.Object(name).Get("default")})
	}
	for _, name := range query {
		if !slices.Contains(inQuery, name) {
			declare(name, "{}", false)
			e.Params = append(e.Params, endpoint.Param{Arg: name, Name: name, In: "query"})
		}
	}
	if e.Body.Arg != "" {
		declare(e.Body.Arg, `{"type":"string"}`, true)
	}
	return schema
}

func endpointClient(base *http.Client, headers map[string]string, expanded bool, timeout time.Duration, limit int) (*endpoint.Client, error) {
	if !expanded {
		headers = maps.Clone(headers)
		for name, value := range headers {
			var err error
			if headers[name], err = new(configfile.File).Expand(value); err != nil {
				return nil, fmt.Errorf("header %s: %w", name, err)
			}
		}
	}
	return endpoint.NewClient(base, headers, timeout, int64(limit))
}

func endpointTool(info ToolInfo, client *endpoint.Client, e *endpoint.Endpoint) *funcTool {
	info.Source, info.InputSchema, info.Annotations = SourceHTTP, toolschema.AsObject(info.InputSchema), methodHints(e.Method)
	// Most of a document's operations are never called, so the validator is made on demand.
	checker := sync.OnceValues(func() (*typeschema.Checker, error) { return typeschema.NewChecker(info.InputSchema) })
	check := func(args json.RawMessage) error {
		checker, err := checker()
		if err != nil {
			return fmt.Errorf("input schema: %w", err)
		}
		return checker.Check(args)
	}
	return &funcTool{info: info, check: check, release: client.CloseIdleConnections, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
		if err := check(args); err != nil {
			return nil, invalidArguments(err)
		}
		resp, err := client.Call(ctx, e, args)
		if err != nil {
			return nil, err
		}
		return responseResult(names.Derive(info.Server, info.Name, info.Server, info.Name), resp), nil
	}}
}

func httpSpecs(config *Config) (specs []sourceSpec, _ error) {
	for _, name := range slices.Sorted(maps.Keys(config.HTTP)) {
		tool, err := HTTPTool(name, config.HTTP[name])
		if err != nil {
			return nil, err
		}
		specs = append(specs, sourceSpec{
			kind: kindHTTP, name: name, settings: config.HTTP[name], local: true,
			open: func(source) source { return &fixedSource{list: []*funcTool{asFuncTool(tool)}} },
		})
	}
	return specs, nil
}

// methodHints says in MCP's annotations what HTTP promises of a method.
func methodHints(method string) json.RawMessage {
	switch method {
	case http.MethodGet, http.MethodHead, http.MethodOptions:
		return json.RawMessage(`{"readOnlyHint":true}`)
	case http.MethodPut, http.MethodDelete:
		return json.RawMessage(`{"readOnlyHint":false,"destructiveHint":true,"idempotentHint":true}`)
	}
	return json.RawMessage(`{"readOnlyHint":false}`)
}

func responseResult(tool string, resp *endpoint.Response) *Result {
	if len(resp.Body) == 0 {
		return TextResult(resp.Status)
	}
	// Models read SVG as text, and refuse it as an image.
	if kind, format, _ := strings.Cut(resp.MediaType, "/"); kind == "image" && format != "svg+xml" || kind == "audio" {
		return NewResult(Content{Type: kind, MIMEType: resp.MediaType, Data: resp.Body})
	}
	if text, ok := resp.Text(); ok {
		return TextResult(text)
	}
	return NewResult(Content{Type: "resource", URI: "toolmux://response/" + tool, MIMEType: cmp.Or(resp.MediaType, "application/octet-stream"), Data: resp.Body})
}
