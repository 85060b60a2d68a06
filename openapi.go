package toolmux

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/openapi"
)

// OpenAPIConfig names an OpenAPI 3.0 or 3.1 document, in JSON or YAML.
type OpenAPIConfig struct {
	Spec string `json:"spec" config:"path"` // a file or a URL
	Data []byte `json:"-"`                  // the document itself, in place of Spec

	// BaseURL replaces the document's servers. Its query is sent with each call.
	BaseURL string `json:"baseUrl"`

	// Headers go to one host: that of BaseURL, or else the document's only server,
	// which for a Spec that is a URL must be that URL's host. Variables are expanded as
	// in [HTTPConfig].
	Headers map[string]string `json:"headers"`

	// If Tags or Operations is not nil, only an operation that one of them names
	// becomes a tool. Operations holds ids, in which * stands for any text.
	Tags       []string `json:"tags" config:"literal"`
	Operations []string `json:"operations" config:"literal"`

	// ExternalRefs lets a $ref lead to a file in or below the folder of Spec, or to
	// a URL on its host. Without it, a document must be whole.
	ExternalRefs bool `json:"externalRefs"`

	Timeout        time.Duration `json:"timeout"`        // for the whole of a call; default 30 s
	MaxResultBytes int           `json:"maxResultBytes"` // of a response; default 64 MiB
	HTTPClient     *http.Client  `json:"-"`              // for your own TLS, proxy or sign-in

	expanded bool // Headers came from a file, whose variables are filled in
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

// readOpenAPI returns a tool for each chosen operation, named by its id.
func readOpenAPI(ctx context.Context, name string, config *OpenAPIConfig) (_ []*funcTool, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("openapi %q: %w", name, err)
		}
	}()
	if name == "" {
		return nil, errors.New("the name is empty")
	}
	client, err := endpointClient(config.HTTPClient, config.Headers, config.expanded, config.Timeout, config.MaxResultBytes)
	if err != nil {
		return nil, err
	}
	defer client.CloseIdleConnections()
	doc, err := openapi.Load(ctx, client, config.Spec, config.Data, config.BaseURL, config.ExternalRefs)
	if err != nil {
		return nil, err
	}
	operations, err := doc.Operations()
	if err == nil {
		operations, err = config.choose(operations)
	}
	if err != nil {
		return nil, err
	}
	tools := make([]*funcTool, len(operations))
	for i, op := range operations {
		e, schema, err := doc.Endpoint(op)
		if err != nil {
			return nil, fmt.Errorf("operation %q: %w", op.ID, err)
		}
		info := ToolInfo{Name: op.ID, Title: op.Title, Description: op.Description, InputSchema: schema, Server: name, OriginalName: op.ID}
		tools[i] = endpointTool(info, client, e)
		tools[i].key = op.Method + "\x00" + op.Path
	}
	return tools, nil
}

// choose applies the filters. One that matches nothing is taken for a mistake.
func (c *OpenAPIConfig) choose(all []*openapi.Operation) ([]*openapi.Operation, error) {
	if c.Tags == nil && c.Operations == nil {
		return all, nil
	}
	chosen := map[*openapi.Operation]bool{}
	for i, filter := range slices.Concat(c.Tags, c.Operations) {
		kind, found := "id", false
		if i < len(c.Tags) {
			kind = "tag"
		}
		for _, op := range all {
			if kind == "tag" && slices.Contains(op.Tags, filter) || kind == "id" && names.Match(filter, op.ID) {
				chosen[op], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no operation has the %s %q", kind, filter)
		}
	}
	return slices.DeleteFunc(all, func(op *openapi.Operation) bool { return !chosen[op] }), nil
}
