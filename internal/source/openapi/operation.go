package openapi

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// An Operation is one method on one path.
type Operation struct {
	ID           string // made of the method and the path if the document gives none
	Name         string // for its tool; the ID, unless that would not be readable
	Method, Path string
	Title        string
	Description  string
	Tags         []string

	spec, item *node
	server     string
}

// Operations returns the chosen operations in order of path and method.
func (d *Document) Operations() ([]*Operation, error) {
	var all []*Operation
	for _, entry := range d.members(d.root.Get("paths")) {
		if strings.HasPrefix(entry.Key, "x-") {
			continue
		}
		item := d.resolve(entry)
		var specs []*node
		for _, method := range []string{"delete", "get", "head", "options", "patch", "post", "put", "query", "trace"} {
			specs = append(specs, cmp.Or(item.Get(method), item.Get(strings.ToUpper(method))))
		}
		for _, method := range append(specs, item.Get("additionalOperations").All()...) {
			if spec := d.resolve(method); spec.Is('{') {
				all = append(all, d.operation(method.Key, entry.Key, item, spec))
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *Operation) int { return strings.Compare(a.Path, b.Path) })
	if err := cmp.Or(d.err, d.findMain(all)); err != nil {
		return nil, err
	}
	d.giveNames(all) // before any is left out, so that a filter changes no name
	return d.choose(all)
}

func (d *Document) operation(method, path string, item, spec *node) *Operation {
	op := &Operation{
		ID:     cmp.Or(spec.Text("operationId"), methodAndPath(method, path)),
		Method: strings.ToUpper(method), Path: path, Title: strings.TrimSpace(spec.Text("summary")), Tags: spec.Get("tags").Texts(),
		spec: spec, item: item, server: d.serverOf(item, spec),
	}
	op.Description = strings.TrimSpace(spec.Text("description"))
	if !strings.HasPrefix(op.Description, op.Title) {
		op.Description = strings.TrimSpace(op.Title + "\n\n" + op.Description)
	}
	op.Description = cmp.Or(op.Description, item.Text("summary"), op.Method+" "+path)
	if spec.Flag("deprecated") {
		op.Description = "Deprecated. " + op.Description
	}
	return op
}

// A Call says how to call an operation.
type Call struct {
	Endpoint *endpoint.Endpoint
	Schema   json.RawMessage // of the arguments

	// Refusal, if set, says why the operation must not be called with these options.
	Refusal error
}

// Call returns how to call op.
func (d *Document) Call(op *Operation) (*Call, error) {
	call := &Call{Endpoint: &endpoint.Endpoint{Method: op.Method}}
	e := call.Endpoint
	base, err := d.base(op.server)
	if _, ok := errors.AsType[unreachableError](err); ok {
		call.Refusal, base, err = err, "https://nowhere.invalid", nil // the URL still says what the arguments are
	}
	if err == nil {
		e.URL, err = template(base, op)
	}
	if err != nil {
		return nil, err
	}
	e.Keys, err = d.keys(op, e.URL)
	call.Refusal = cmp.Or(call.Refusal, err)

	parameters, body, responses := d.parameters(op, e), d.resolve(op.spec.Get("requestBody")), op.spec.Get("responses")
	if d.swagger {
		parameters, body = d.swaggerInputs(op, parameters)
		responses = d.swaggerResponses(op)
	}
	e.Accept = d.accept(responses)
	args := &arguments{doc: d}
	if err := d.addInputs(e, args, parameters, body); err != nil {
		return nil, err
	}
	call.Schema = args.schema()
	d.written += len(call.Schema)
	if d.written > maxSize {
		return nil, fmt.Errorf("the tools' schemas are over the limit of %d MiB; choose some with tags or operations", maxSize>>20)
	}
	return call, d.err
}

// addInputs gives each parameter and the body an argument, and its place in the request.
func (d *Document) addInputs(e *endpoint.Endpoint, args *arguments, parameters []*node, body *node) (err error) {
	media := d.preferred(body.Get("content"))
	if d.isEmpty(e.Method, body, media) {
		media = nil
	}
	taken := map[string]bool{"body": media != nil}
	for _, p := range parameters {
		param, schema := endpoint.Param{Arg: p.Text("name"), Name: p.Text("name"), In: p.Text("in")}, p.Get("schema")
		for taken[param.Arg] {
			param.Arg = param.In + "_" + param.Arg
		}
		param.Style, err = d.styleOf(p, param.In)
		if err != nil {
			return fmt.Errorf("parameter %q: %w", param.Name, err)
		}
		if content := d.preferred(p.Get("content")); content != nil {
			schema = content.Get("schema")
			if isJSON(content.Key) {
				param.Style.Name = endpoint.AsJSON
			}
		}
		taken[param.Arg], e.Params = true, append(e.Params, param)
		args.add(param.Arg, schema, p.Text("description"), p.Flag("required") || param.In == "path")
	}
	if media == nil {
		return nil
	}
	var schema *node
	e.Body, schema, err = d.body(media)
	description := body.Text("description")
	if strings.HasSuffix(essence(media.Key), "patch+json") { // each kind of patch is written in its own way
		description = strings.TrimSpace(cmp.Or(description, d.resolve(schema).Text("description")) + " It is sent as " + essence(media.Key) + ".")
	}
	args.add("body", schema, description, body.Flag("required"))
	return err
}

// styleOf reads the style of a parameter, or of a form's field, which is as a query's.
func (d *Document) styleOf(p *node, in string) (endpoint.Style, error) {
	styles := map[string][]string{
		"path":   {"simple", "label", "matrix"},
		"query":  {"form", "spaceDelimited", "pipeDelimited", "deepObject"},
		"header": {"simple"},
		"cookie": {"form"},
	}[in]
	if styles == nil {
		return endpoint.Style{}, fmt.Errorf(`"in" is %q; it must be path, query, header or cookie`, in)
	}
	if d.swagger {
		styles = append(styles, "spaceDelimited", "pipeDelimited", "tabDelimited")
	}
	name := cmp.Or(p.Text("style"), styles[0])
	if name == "simple" && in == "query" { // a common slip for a list with commas
		return endpoint.Style{Name: "form"}, nil
	}
	if name != "form" && !slices.Contains(styles, name) {
		return endpoint.Style{}, fmt.Errorf("the style is %q; it must be one of %s", name, strings.Join(styles, ", "))
	}
	return endpoint.Style{Name: name, Explode: p.Flag("explode") || name == "form" && p.Text("explode") == ""}, nil
}

// parameters returns those that a caller may set.
func (d *Document) parameters(op *Operation, e *endpoint.Endpoint) []*node {
	inPath, inQuery := e.URL.Placeholders()
	placeholders := append(inPath, inQuery...)
	var implied, all []*node
	for _, name := range placeholders { // documents often forget to declare one
		implied = append(implied, literal(`{"in":"path","name":%s,"schema":{"type":"string"}}`, name))
	}
	at := map[[2]string]int{}
	for _, p := range slices.Concat(implied, d.resolve(op.item.Get("parameters")).All(), d.resolve(op.spec.Get("parameters")).All()) {
		p = d.resolve(p)
		in, name := p.Text("in"), p.Text("name")
		if in == "header" {
			name = http.CanonicalHeaderKey(name)
		}
		if name == "" || in == "path" && !slices.Contains(placeholders, name) || in == "query" && e.URL.HasKey(name) ||
			in == "header" && (ownHeader(name) || d.client.HasHeader(name)) || hasKey(e.Keys, in, name) {
			continue
		}
		key := [2]string{in, name}
		if _, ok := at[key]; !ok {
			at[key], all = len(all), append(all, nil)
		}
		all[at[key]] = p
	}
	return all
}

// ownHeader reports whether a header is no caller's to set. OpenAPI says so of the first three.
func ownHeader(name string) bool {
	return slices.Contains([]string{"Accept", "Content-Type", "Authorization", "Host", "Content-Length", "Transfer-Encoding", "Accept-Encoding", "Connection"}, name)
}

// accept asks for JSON where an operation can answer in it. A broken response is no reason to fail.
func (d *Document) accept(responses *node) string {
	defer func(err error) { d.err = err }(d.err)
	for _, response := range responses.All() {
		if !strings.HasPrefix(response.Key, "2") {
			continue
		}
		if media := preferred(d.resolve(response).Get("content"), typeRank); media != nil && isJSON(media.Key) && concrete(media.Key) != "" {
			return media.Key + ", */*;q=0.8"
		}
	}
	return ""
}
