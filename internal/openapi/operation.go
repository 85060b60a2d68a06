package openapi

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	"github.com/getkin/kin-openapi/openapi3"

	"github.com/toolmux/toolmux/internal/endpoint"
)

// An Operation is one method on one path.
type Operation struct {
	ID           string // made of the method and the path if the document gives none
	Method, Path string
	Title        string
	Description  string
	Tags         []string

	spec    *openapi3.Operation
	shared  openapi3.Parameters
	servers openapi3.Servers
}

// Operations returns the operations in order of path and method.
func (d *Document) Operations() []*Operation {
	var all []*Operation
	paths := d.spec.Paths.Map()
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		item := paths[path]
		if item == nil {
			continue
		}
		methods := item.Operations()
		for _, method := range slices.Sorted(maps.Keys(methods)) {
			spec := methods[method]
			op := &Operation{Method: method, Path: path, Tags: spec.Tags, spec: spec, shared: item.Parameters, servers: d.spec.Servers}
			steps := strings.FieldsFunc(path, func(r rune) bool { return strings.ContainsRune("/{}", r) })
			op.ID = cmp.Or(spec.OperationID, strings.Join(append([]string{strings.ToLower(method)}, steps...), "_"))
			op.Title = strings.TrimSpace(spec.Summary)
			if op.Description = strings.TrimSpace(spec.Description); !strings.HasPrefix(op.Description, op.Title) {
				op.Description = strings.TrimSpace(op.Title + "\n\n" + op.Description)
			}
			if op.Description = cmp.Or(op.Description, item.Summary, method+" "+path); spec.Deprecated {
				op.Description = "Deprecated. " + op.Description
			}
			if spec.Servers != nil && len(*spec.Servers) > 0 {
				op.servers = *spec.Servers
			} else if len(item.Servers) > 0 {
				op.servers = item.Servers
			}
			all = append(all, op)
		}
	}
	return all
}

// Endpoint returns how to call op, and the schema of its arguments.
func (d *Document) Endpoint(op *Operation) (*endpoint.Endpoint, json.RawMessage, error) {
	t, err := d.template(op)
	if err != nil {
		return nil, nil, err
	}
	e, args := &endpoint.Endpoint{Method: op.Method, URL: t, Accept: accept(op.spec.Responses)}, d.schemas.arguments()
	var body *openapi3.RequestBody
	if ref := op.spec.RequestBody; ref != nil && ref.Value != nil && len(ref.Value.Content) > 0 {
		body = ref.Value
	}
	taken := map[string]bool{"body": body != nil}
	for _, p := range d.parameters(op, t) {
		param := endpoint.Param{Arg: p.Name, Name: p.Name, In: p.In}
		for taken[param.Arg] {
			param.Arg = p.In + "_" + param.Arg
		}
		schema := p.Schema
		if mediaType := preferred(p.Content); mediaType == "" {
			method, err := p.SerializationMethod()
			if err != nil {
				return nil, nil, fmt.Errorf("parameter %q: %w", p.Name, err)
			}
			param.Style = endpoint.Style{Name: method.Style, Explode: method.Explode}
		} else if schema = cmp.Or(p.Content[mediaType], &openapi3.MediaType{}).Schema; isJSON(mediaType) {
			param.Style.Name = endpoint.AsJSON
		}
		taken[param.Arg], e.Params = true, append(e.Params, param)
		args.add(param.Arg, schema, p.Description, p.Required || p.In == "path")
	}
	if body != nil {
		var schema *openapi3.SchemaRef
		e.Body, schema = bodyOf(body.Content)
		args.add("body", schema, body.Description, body.Required)
	}
	schema := args.schema()
	if d.written += len(schema); d.written > maxSize {
		return nil, nil, fmt.Errorf("the tools' schemas are over the limit of %d MiB; choose some with tags or operations", maxSize>>20)
	}
	return e, schema, nil
}

// parameters returns those that a caller may set.
func (d *Document) parameters(op *Operation, t *endpoint.Template) []*openapi3.Parameter {
	var all []*openapi3.Parameter
	at := map[[2]string]int{}
	add := func(p *openapi3.Parameter) {
		key := [2]string{p.In, p.Name}
		if p.In == "header" {
			key[1] = strings.ToLower(p.Name)
		}
		if _, ok := at[key]; !ok {
			at[key], all = len(all), append(all, nil)
		}
		all[at[key]] = p
	}
	inPath, inQuery := t.Placeholders()
	placeholders := append(inPath, inQuery...)
	for _, name := range placeholders { // documents often forget to declare one
		add(openapi3.NewPathParameter(name).WithSchema(openapi3.NewStringSchema()))
	}
	for _, ref := range slices.Concat(op.shared, op.spec.Parameters) {
		if ref != nil && ref.Value != nil {
			add(ref.Value)
		}
	}
	return slices.DeleteFunc(all, func(p *openapi3.Parameter) bool {
		switch p.In {
		case "path":
			return !slices.Contains(placeholders, p.Name)
		case "query":
			return t.HasKey(p.Name)
		case "header": // the specification says to ignore the first three
			own := []string{"Accept", "Content-Type", "Authorization", "Host", "Content-Length", "Transfer-Encoding", "Accept-Encoding", "Connection"}
			return slices.Contains(own, http.CanonicalHeaderKey(p.Name)) || d.client.HasHeader(p.Name)
		}
		return p.Name == ""
	})
}

// accept asks for JSON where an operation can answer in it.
func accept(responses *openapi3.Responses) string {
	all := responses.Map()
	for _, status := range slices.Sorted(maps.Keys(all)) {
		if ref := all[status]; strings.HasPrefix(status, "2") && ref != nil && ref.Value != nil {
			if mediaType := preferred(ref.Value.Content); isJSON(mediaType) && concrete(mediaType) != "" {
				return mediaType + ", */*;q=0.8"
			}
		}
	}
	return ""
}

// preferred returns the media type that suits a model's arguments best.
func preferred(content openapi3.Content) string {
	rank := func(mediaType string) int {
		return slices.Index([]bool{essence(mediaType) == "application/json", isJSON(mediaType),
			essence(mediaType) == formType, essence(mediaType) == multipartType, true}, true)
	}
	if len(content) == 0 {
		return ""
	}
	return slices.MinFunc(slices.Sorted(maps.Keys(content)), func(a, b string) int { return rank(a) - rank(b) })
}

const (
	formType      = "application/x-www-form-urlencoded"
	multipartType = "multipart/form-data"
)

func essence(mediaType string) string {
	mediaType, _, _ = strings.Cut(mediaType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

func isJSON(mediaType string) bool {
	return strings.HasSuffix(essence(mediaType), "/json") || strings.HasSuffix(essence(mediaType), "+json")
}

// concrete returns mediaType, or "" if it stands for several.
func concrete(mediaType string) string {
	if strings.ContainsAny(mediaType, "*,") {
		return ""
	}
	return mediaType
}

func bodyOf(content openapi3.Content) (endpoint.Body, *openapi3.SchemaRef) {
	mediaType := preferred(content)
	media := cmp.Or(content[mediaType], &openapi3.MediaType{})
	body, schema := endpoint.Body{Arg: "body", ContentType: concrete(mediaType)}, valueOf(media.Schema)
	switch {
	case isJSON(mediaType), essence(mediaType) == "*/*" && media.Schema != nil && !schema.Type.Includes("string"):
		body.Encoding = endpoint.JSON
	case essence(mediaType) == formType && !schema.Type.Includes("string"):
		body.Encoding, body.Fields = endpoint.Form, fieldsOf(media)
	case essence(mediaType) == multipartType:
		body.Encoding, body.Fields = endpoint.Multipart, fieldsOf(media)
	case isFile(schema) || media.Schema == nil && !strings.HasPrefix(mediaType, "text/"):
		body.Encoding = endpoint.Binary
		return body, (&openapi3.Schema{Type: &openapi3.Types{"string"}, Format: "binary", Description: schema.Description}).NewRef()
	default:
		if body.Encoding = endpoint.Raw; !schema.Type.Includes("string") {
			return body, (&openapi3.Schema{Type: &openapi3.Types{"string"}, Description: "The body, written as " + mediaType + "."}).NewRef()
		}
	}
	return body, media.Schema
}

func fieldsOf(media *openapi3.MediaType) map[string]endpoint.Field {
	fields := map[string]endpoint.Field{}
	for _, s := range branches(media.Schema, true) {
		for name, property := range s.Properties {
			if p := valueOf(property); isFile(p) || isFile(valueOf(p.Items)) || slices.ContainsFunc(p.AnyOf, isFileRef) {
				fields[name] = endpoint.Field{File: true}
			}
		}
	}
	for name, encoding := range media.Encoding {
		if encoding == nil {
			continue
		}
		field := fields[name]
		if field.ContentType = concrete(encoding.ContentType); encoding.Style != "" || encoding.Explode != nil {
			method := encoding.SerializationMethod()
			field.Style = endpoint.Style{Name: method.Style, Explode: method.Explode}
		} else if isJSON(encoding.ContentType) && !field.File {
			field.Style.Name = endpoint.AsJSON
		}
		fields[name] = field
	}
	return fields
}

func isFile(s *openapi3.Schema) bool {
	return s.Format == "binary" || s.ContentEncoding == "binary" || s.ContentEncoding == "" && s.ContentMediaType == "application/octet-stream"
}

func isFileRef(ref *openapi3.SchemaRef) bool { return isFile(valueOf(ref)) }
