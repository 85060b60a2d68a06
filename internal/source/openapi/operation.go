package openapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/source/endpoint"
)

// An Operation is one method on one path.
type Operation struct {
	ID           string // made of the method and the path if the document gives none
	Method, Path string
	Title        string
	Description  string
	Tags         []string

	spec, item, server *node
}

// Operations returns the operations in order of path and method.
func (d *Document) Operations() ([]*Operation, error) {
	var all []*Operation
	for _, entry := range d.root.get("paths").all() {
		if strings.HasPrefix(entry.key, "x-") {
			continue
		}
		item := d.resolve(entry)
		for _, method := range []string{"delete", "get", "head", "options", "patch", "post", "put", "trace"} {
			if spec := d.resolve(item.get(method)); spec.is('{') {
				all = append(all, d.operation(method, entry.key, item, spec))
			}
		}
	}
	slices.SortStableFunc(all, func(a, b *Operation) int { return strings.Compare(a.Path, b.Path) })
	return all, d.err
}

func (d *Document) operation(method, path string, item, spec *node) *Operation {
	steps := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune("/{}", r) })
	op := &Operation{
		ID:     cmp.Or(spec.text("operationId"), strings.Join(append([]string{method}, steps...), "_")),
		Method: strings.ToUpper(method), Path: path, Title: strings.TrimSpace(spec.text("summary")), spec: spec, item: item,
		server: cmp.Or(spec.get("servers").get("0"), item.get("servers").get("0"), d.root.get("servers").get("0")),
	}
	op.Description = strings.TrimSpace(spec.text("description"))
	if !strings.HasPrefix(op.Description, op.Title) {
		op.Description = strings.TrimSpace(op.Title + "\n\n" + op.Description)
	}
	op.Description = cmp.Or(op.Description, item.text("summary"), op.Method+" "+path)
	if spec.flag("deprecated") {
		op.Description = "Deprecated. " + op.Description
	}
	for _, tag := range spec.get("tags").all() {
		op.Tags = append(op.Tags, tag.String())
	}
	return op
}

// Endpoint returns how to call op, and the schema of its arguments.
func (d *Document) Endpoint(op *Operation) (*endpoint.Endpoint, json.RawMessage, error) {
	t, err := d.template(op)
	if err != nil {
		return nil, nil, err
	}
	e, args := &endpoint.Endpoint{Method: op.Method, URL: t, Accept: d.accept(op.spec.get("responses"))}, &arguments{doc: d}
	body := d.resolve(op.spec.get("requestBody"))
	media := preferred(body.get("content"))
	taken := map[string]bool{"body": media != nil}
	for _, p := range d.parameters(op, t) {
		param, schema := endpoint.Param{Arg: p.text("name"), Name: p.text("name"), In: p.text("in")}, p.get("schema")
		for taken[param.Arg] {
			param.Arg = param.In + "_" + param.Arg
		}
		param.Style, err = styleOf(p, param.In)
		if err != nil {
			return nil, nil, fmt.Errorf("parameter %q: %w", param.Name, err)
		}
		if content := preferred(p.get("content")); content != nil {
			schema = content.get("schema")
			if isJSON(content.key) {
				param.Style.Name = endpoint.AsJSON
			}
		}
		taken[param.Arg], e.Params = true, append(e.Params, param)
		args.add(param.Arg, schema, p.text("description"), p.flag("required") || param.In == "path")
	}
	if media != nil {
		var schema *node
		e.Body, schema, err = d.body(media)
		if err != nil {
			return nil, nil, err
		}
		args.add("body", schema, body.text("description"), body.flag("required"))
	}
	schema := args.schema()
	d.written += len(schema)
	if d.written > maxSize {
		return nil, nil, fmt.Errorf("the tools' schemas are over the limit of %d MiB; choose some with tags or operations", maxSize>>20)
	}
	return e, schema, d.err
}

// styleOf reads the style of a parameter, or of a form's field, which is as a query's.
func styleOf(p *node, in string) (endpoint.Style, error) {
	styles := map[string][]string{
		"path":   {"simple", "label", "matrix"},
		"query":  {"form", "spaceDelimited", "pipeDelimited", "deepObject"},
		"header": {"simple"},
		"cookie": {"form"},
	}[in]
	if styles == nil {
		return endpoint.Style{}, fmt.Errorf(`"in" is %q; it must be path, query, header or cookie`, in)
	}
	name := cmp.Or(p.text("style"), styles[0])
	if name == "simple" && in == "query" { // a common slip for a list with commas
		return endpoint.Style{Name: "form"}, nil
	}
	if name != "form" && !slices.Contains(styles, name) {
		return endpoint.Style{}, fmt.Errorf("the style is %q; it must be one of %s", name, strings.Join(styles, ", "))
	}
	return endpoint.Style{Name: name, Explode: p.flag("explode") || name == "form" && p.text("explode") == ""}, nil
}

// parameters returns those that a caller may set.
func (d *Document) parameters(op *Operation, t *endpoint.Template) []*node {
	inPath, inQuery := t.Placeholders()
	placeholders := append(inPath, inQuery...)
	var implied, all []*node
	for _, name := range placeholders { // documents often forget to declare one
		implied = append(implied, literal(`{"in":"path","name":%s,"schema":{"type":"string"}}`, name))
	}
	at := map[[2]string]int{}
	for _, p := range slices.Concat(implied, op.item.get("parameters").all(), op.spec.get("parameters").all()) {
		p = d.resolve(p)
		in, name := p.text("in"), p.text("name")
		if in == "header" {
			name = http.CanonicalHeaderKey(name)
		}
		if name == "" || in == "path" && !slices.Contains(placeholders, name) || in == "query" && t.HasKey(name) ||
			in == "header" && (ownHeader(name) || d.client.HasHeader(name)) {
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

func literal(format, text string) *node {
	return &node{json: fmt.Appendf(nil, format, rawjson.Quote(text))}
}

// accept asks for JSON where an operation can answer in it. A broken response is no reason to fail.
func (d *Document) accept(responses *node) string {
	defer func(err error) { d.err = err }(d.err)
	for _, response := range responses.all() {
		if !strings.HasPrefix(response.key, "2") {
			continue
		}
		if media := preferred(d.resolve(response).get("content")); media != nil && isJSON(media.key) && concrete(media.key) != "" {
			return media.key + ", */*;q=0.8"
		}
	}
	return ""
}
