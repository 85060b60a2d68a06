package openapi

import (
	"cmp"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/jsontree"
)

// This file restates the parts of a Swagger 2.0 document that a request needs as OpenAPI 3 has them.

func (d *Document) swaggerServers() *node {
	url := "/" + strings.TrimPrefix(d.root.Text("basePath"), "/")
	if host := d.root.Text("host"); host != "" {
		scheme, schemes := "https", d.root.Get("schemes").Texts()
		if slices.Contains(schemes, "http") && !slices.Contains(schemes, "https") || schemes == nil && d.remote != nil && d.remote.Scheme == "http" {
			scheme = "http"
		}
		url = scheme + "://" + strings.TrimRight(host, "/") + url
	}
	return literal(`[{"url":%s}]`, url)
}

// swaggerInputs returns an operation's parameters, and the request body that some of them make.
func (d *Document) swaggerInputs(op *Operation, declared []*node) (parameters []*node, body *node) {
	body = d.resolve(op.spec.Get("requestBody")) // as a document that is half converted has it
	consumes := cmp.Or(op.spec.Get("consumes"), d.root.Get("consumes")).Texts()
	var fields []*node
	for _, p := range declared {
		switch p.Text("in") {
		case "body":
			body = swaggerBody(p, consumes)
		case "formData":
			fields = append(fields, p)
		default:
			parameters = append(parameters, p.With(collectionStyle(p)...).With(swaggerSchema(p).As("schema")))
		}
	}
	if fields != nil {
		body = swaggerForm(fields, consumes)
	}
	return parameters, body
}

func swaggerBody(p *node, consumes []string) *node {
	if consumes == nil {
		consumes = []string{"*/*"}
	}
	content := jsontree.Object("content")
	for _, mediaType := range consumes {
		content = content.With(jsontree.Object(mediaType, p.Get("schema")))
	}
	return p.With(content)
}

func swaggerForm(fields []*node, consumes []string) *node {
	offers := func(want string) bool {
		return slices.ContainsFunc(consumes, func(mediaType string) bool { return essence(mediaType) == want })
	}
	mediaType := formType
	if offers(multipartType) && !offers(formType) {
		mediaType = multipartType
	}
	var properties, encodings, required []*node
	for _, p := range fields {
		name := p.Text("name")
		properties = append(properties, swaggerSchema(p).With(p.Get("description")).As(name))
		if p.Text("type") == "file" || p.Get("items").Text("type") == "file" {
			mediaType = multipartType
		} else if style := collectionStyle(p); style != nil {
			encodings = append(encodings, jsontree.Object(name, style...))
		}
		if p.Flag("required") {
			required = append(required, p.Get("name"))
		}
	}
	schema := jsontree.Object("schema", literal("%s", "object").As("type"), jsontree.Object("properties", properties...))
	body := jsontree.Object("")
	if required != nil {
		schema, body = schema.With(jsontree.Array("required", required...)), body.With(&node{Key: "required", JSON: []byte("true")})
	}
	return body.With(jsontree.Object("content", jsontree.Object(mediaType, schema, jsontree.Object("encoding", encodings...))))
}

// swaggerSchema returns the schema of a parameter, which has those keywords among its own.
func swaggerSchema(p *node) *node {
	if p.Get("schema") != nil { // the format does not allow it, but documents do it
		return p.Get("schema")
	}
	return jsontree.Object("", slices.DeleteFunc(slices.Clone(p.All()), func(m *node) bool {
		return slices.Contains([]string{"name", "in", "description", "required", "allowEmptyValue"}, m.Key)
	})...)
}

// collectionStyle returns the style and explode that a list's collectionFormat stands for.
func collectionStyle(p *node) []*node {
	if p.Text("type") != "array" && p.Get("items") == nil {
		return nil
	}
	format := cmp.Or(p.Text("collectionFormat"), "csv")
	switch format {
	case "multi":
		return nil
	case "csv":
		return literal(`{"explode":%s}`, "false").All()
	}
	style := map[string]string{"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited", "brackets": "deepObject"}[format]
	return literal(`{"style":%s}`, cmp.Or(style, format)).All()
}

// swaggerKeywords returns a schema with JSON Schema's words for those that Swagger 2.0 has of its own.
func swaggerKeywords(s *node) *node {
	if s.Text("type") == "file" {
		s = s.With(literal(`{"type":"string","format":%s}`, "binary").All()...)
	}
	if s.Text("format") == "int-or-string" { // as Kubernetes has it, since a type can't be a list
		s = s.With(literal(`{"type":["integer",%s]}`, "string").All()...)
	}
	if s.Flag("x-nullable") {
		s = s.With(s.Get("x-nullable").As("nullable"))
	}
	return s
}

// swaggerResponses returns responses that have the media types that an operation produces.
func (d *Document) swaggerResponses(op *Operation) *node {
	content := jsontree.Object("content")
	for _, mediaType := range cmp.Or(op.spec.Get("produces"), d.root.Get("produces")).Texts() {
		content = content.With(jsontree.Object(mediaType))
	}
	return jsontree.Object("", jsontree.Object("200", content))
}
