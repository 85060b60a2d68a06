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

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/endpoint"
	"github.com/toolmux/toolmux/internal/source/openapi"
)

// HTTPConfig describes an HTTP endpoint as a tool.
type HTTPConfig struct {
	Description string `json:"description" config:"literal"`
	Method      string `json:"method"` // default GET

	// URL may have a {placeholder} for an argument in its path or its query.
	URL string `json:"url"`

	// Headers go to the URL's host alone. They are sent as they are: only [ReadConfig]
	// expands variables.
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
	client, err := endpoint.NewClient(config.HTTPClient, config.Headers, config.Timeout, int64(config.MaxResultBytes))
	if err != nil {
		return nil, err
	}
	if err := percaller.Refuse("method", config.Method); err != nil {
		return nil, err
	}
	e := &endpoint.Endpoint{Method: strings.ToUpper(cmp.Or(config.Method, http.MethodGet))}
	if _, err := http.NewRequest(e.Method, "", nil); err != nil {
		return nil, fmt.Errorf("%q is not an HTTP method", config.Method)
	}
	e.URL, err = endpoint.ParseTemplate(config.URL)
	if err != nil {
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
	info := ToolInfo{Name: name, Description: config.Description, InputSchema: schema.JSON()}
	return endpointTool(info, client, e, schemaCheck(info.InputSchema)), nil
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

// schemaCheck returns a validator of arguments. Most of a document's operations are never
// called, so it is compiled on demand.
func schemaCheck(schema json.RawMessage) func(json.RawMessage) error {
	checker := sync.OnceValues(func() (*typeschema.Checker, error) { return typeschema.NewChecker(toolschema.AsObject(schema)) })
	return func(args json.RawMessage) error {
		checker, err := checker()
		if err != nil {
			return fmt.Errorf("input schema: %w", err)
		}
		return checker.Check(args)
	}
}

func endpointTool(info ToolInfo, client *endpoint.Client, e *endpoint.Endpoint, check func(json.RawMessage) error) *funcTool {
	info.Source, info.Annotations = SourceHTTP, methodHints(e.Method)
	tool := checkedTool(info, check, func(ctx context.Context, args json.RawMessage) (*Result, error) {
		resp, err := client.CallAs(ctx, valuesOfCall(ctx), e, args)
		if err != nil {
			return nil, err
		}
		return responseResult(names.Derive(info.Server, info.Name, info.Server, info.Name), resp), nil
	})
	tool.release = client.CloseIdleConnections
	return tool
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
	case http.MethodGet, http.MethodHead, http.MethodOptions, "QUERY":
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

// OpenAPIConfig names an OpenAPI 3 or Swagger 2.0 document, in JSON or YAML.
type OpenAPIConfig struct {
	Spec string `json:"spec" config:"path"` // a file or a URL
	Data []byte `json:"-"`                  // the document itself, in place of Spec

	// BaseURL replaces the document's main server. Its query is sent with each call.
	BaseURL string `json:"baseUrl"`
	// Servers gives the URL to use for a server that some operations have of their own, by
	// its URL in the document. With a BaseURL or any credential, those on another host
	// than the main server's are refused until it is named here.
	Servers map[string]string `json:"servers"`

	// Token is a key, a token or "user:password". It goes where the document's security
	// schemes say, or in "Authorization: Bearer" if it has none.
	Token string `json:"token"`
	// Security gives keys by the names of their schemes, for an API that needs several.
	Security map[string]string `json:"security"`
	// Headers are sent with each call. Like the keys, they go only to the main server and
	// those in Servers. For a Spec that is a URL, the main server must be on that URL's
	// host, or be given as BaseURL.
	Headers map[string]string `json:"headers"`

	// If Tags or Operations is not nil, only an operation that one of them names becomes a
	// tool. Operations holds ids, or methods and paths such as "GET /pets/*", in which
	// * stands for any text. The two Exclude lists then leave operations out.
	Tags              []string `json:"tags" config:"literal"`
	Operations        []string `json:"operations" config:"literal"`
	ExcludeTags       []string `json:"excludeTags" config:"literal"`
	ExcludeOperations []string `json:"excludeOperations" config:"literal"`

	// SkipValidation sends arguments unchecked, for a document that is wrong about its API.
	SkipValidation bool `json:"skipValidation"`
	// MaxSchemaBytes is the size above which a tool shows a short form of its input schema.
	// Arguments are still validated against the whole. The default is 16 KiB, and -1 is no limit.
	MaxSchemaBytes int `json:"maxSchemaBytes"`

	// ExternalRefs lets a $ref lead to a file in or below the folder of Spec, or to
	// a URL on its host. Without it, a document must be whole.
	ExternalRefs bool `json:"externalRefs"`

	Timeout        time.Duration `json:"timeout"`        // for the whole of a call; default 30 s
	MaxResultBytes int           `json:"maxResultBytes"` // of a response; default 64 MiB
	HTTPClient     *http.Client  `json:"-"`              // for your own TLS, proxy or sign-in
}

// OpenAPITools makes a tool of each operation of a document, named name_operationId.
// Each parameter is an argument, and the request body is the argument named body.
// The tools behave as those of [HTTPTool] do. The context bounds the load alone.
func OpenAPITools(ctx context.Context, name string, config OpenAPIConfig) ([]Tool, error) {
	operations, err := readOpenAPI(ctx, name, &config)
	if err != nil {
		return nil, err
	}
	tools := make([]Tool, len(operations))
	for i, item := range assignNames(new(names.Allocator), []names.Source{{Server: name, Prefix: name}}, [][]*funcTool{operations})[0] {
		tools[i] = operations[i].named(item.Name)
	}
	return tools, nil
}

func (tk *Toolkit) openAPISpecs(config *Config) (specs []sourceSpec, _ error) {
	for _, name := range slices.Sorted(maps.Keys(config.OpenAPI)) {
		document := config.OpenAPI[name]
		local := document.Data != nil || !strings.Contains(document.Spec, "://")
		read := func(ctx context.Context) ([]*funcTool, error) { return readOpenAPI(ctx, name, &document) }
		specs = append(specs, sourceSpec{
			kind: kindOpenAPI, name: name, prefix: name, settings: document, local: local,
			open: func(source) source { return tk.newReadSource(local, 0, read) },
		})
	}
	return specs, nil
}

// readOpenAPI returns a tool for each chosen operation, under a name with no prefix.
func readOpenAPI(ctx context.Context, name string, config *OpenAPIConfig) (_ []*funcTool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("openapi %q: %w", name, err)
		}
	}()
	if name == "" {
		return nil, errors.New("the name is empty")
	}
	client, err := endpoint.NewClient(config.HTTPClient, config.Headers, config.Timeout, int64(config.MaxResultBytes))
	if err != nil {
		return nil, err
	}
	defer client.CloseIdleConnections()
	doc, err := openapi.Load(ctx, client, openapi.Options{
		Location: config.Spec, Data: config.Data, ExternalRefs: config.ExternalRefs, Prefix: name,
		Include: openapi.Filter{Tags: config.Tags, Operations: config.Operations},
		Exclude: openapi.Filter{Tags: config.ExcludeTags, Operations: config.ExcludeOperations},
		BaseURL: config.BaseURL, Servers: config.Servers, Token: config.Token, Security: config.Security,
	})
	if err != nil {
		return nil, err
	}
	operations, err := doc.Operations()
	if err != nil {
		return nil, err
	}
	var tools []*funcTool
	var refusals []error
	for _, op := range operations {
		call, err := doc.Call(op)
		if err != nil {
			return nil, fmt.Errorf("operation %q: %w", op.ID, err)
		}
		if call.Refusal != nil {
			call.Refusal = fmt.Errorf("operation %q can't be called: %w", op.ID, call.Refusal)
			refusals = append(refusals, call.Refusal)
		}
		tools = append(tools, config.operationTool(name, client, op, call))
	}
	if len(refusals) > 0 && len(refusals) == len(tools) {
		return nil, refusals[0]
	}
	return tools, nil
}

const defaultMaxSchemaBytes = 16 << 10

func (c *OpenAPIConfig) operationTool(server string, client *endpoint.Client, op *openapi.Operation, call *openapi.Call) *funcTool {
	info := ToolInfo{Name: op.Name, Title: op.Title, Description: op.Description, InputSchema: call.Schema, Server: server, OriginalName: op.ID}
	check := schemaCheck(call.Schema)
	if c.SkipValidation {
		check = func(json.RawMessage) error { return nil }
	}
	if limit := cmp.Or(c.MaxSchemaBytes, defaultMaxSchemaBytes); limit > 0 && len(call.Schema) > limit {
		info.InputSchema = toolschema.Shorten(call.Schema, limit)
		info.shortened = &shortenedSchema{info.InputSchema, call.Schema}
	}
	tool := endpointTool(info, client, call.Endpoint, check)
	tool.key = op.Method + "\x00" + op.Path
	if call.Refusal != nil {
		tool.run = func(context.Context, json.RawMessage) (*Result, error) { return nil, call.Refusal }
	}
	return tool
}
