package openapi

import (
	"cmp"
	"slices"
	"strings"
)

// This file restates the parts of a Swagger 2.0 document that a request needs as OpenAPI 3 has them.

func (d *Document) swaggerServers() *node {
	url := "/" + strings.TrimPrefix(d.root.text("basePath"), "/")
	if host := d.root.text("host"); host != "" {
		scheme, schemes := "https", d.root.get("schemes").texts()
		if slices.Contains(schemes, "http") && !slices.Contains(schemes, "https") || schemes == nil && d.remote != nil && d.remote.Scheme == "http" {
			scheme = "http"
		}
		url = scheme + "://" + strings.TrimRight(host, "/") + url
	}
	return literal(`[{"url":%s}]`, url)
}

// swaggerInputs returns an operation's parameters, and the request body that some of them make.
func (d *Document) swaggerInputs(op *Operation, declared []*node) (parameters []*node, body *node) {
	body = d.resolve(op.spec.get("requestBody")) // as a document that is half converted has it
	consumes := cmp.Or(op.spec.get("consumes"), d.root.get("consumes")).texts()
	var fields []*node
	for _, p := range declared {
		switch p.text("in") {
		case "body":
			body = swaggerBody(p, consumes)
		case "formData":
			fields = append(fields, p)
		default:
			parameters = append(parameters, p.with(collectionStyle(p)...).with(swaggerSchema(p).as("schema")))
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
	content := object("content")
	for _, mediaType := range consumes {
		content = content.with(object(mediaType, p.get("schema")))
	}
	return p.with(content)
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
		name := p.text("name")
		properties = append(properties, swaggerSchema(p).with(p.get("description")).as(name))
		if p.text("type") == "file" || p.get("items").text("type") == "file" {
			mediaType = multipartType
		} else if style := collectionStyle(p); style != nil {
			encodings = append(encodings, object(name, style...))
		}
		if p.flag("required") {
			required = append(required, p.get("name"))
		}
	}
	schema := object("schema", literal("%s", "object").as("type"), object("properties", properties...))
	body := object("")
	if required != nil {
		schema, body = schema.with(array("required", required...)), body.with(&node{key: "required", json: []byte("true")})
	}
	return body.with(object("content", object(mediaType, schema, object("encoding", encodings...))))
}

// swaggerSchema returns the schema of a parameter, which has those keywords among its own.
func swaggerSchema(p *node) *node {
	if p.get("schema") != nil { // the format does not allow it, but documents do it
		return p.get("schema")
	}
	return object("", slices.DeleteFunc(slices.Clone(p.all()), func(m *node) bool {
		return slices.Contains([]string{"name", "in", "description", "required", "allowEmptyValue"}, m.key)
	})...)
}

// collectionStyle returns the style and explode that a list's collectionFormat stands for.
func collectionStyle(p *node) []*node {
	if p.text("type") != "array" && p.get("items") == nil {
		return nil
	}
	format := cmp.Or(p.text("collectionFormat"), "csv")
	switch format {
	case "multi":
		return nil
	case "csv":
		return literal(`{"explode":%s}`, "false").all()
	}
	style := map[string]string{"ssv": "spaceDelimited", "tsv": "tabDelimited", "pipes": "pipeDelimited", "brackets": "deepObject"}[format]
	return literal(`{"style":%s}`, cmp.Or(style, format)).all()
}

// swaggerKeywords returns a schema with JSON Schema's words for those that Swagger 2.0 has of its own.
func swaggerKeywords(s *node) *node {
	if s.text("type") == "file" {
		s = s.with(literal(`{"type":"string","format":%s}`, "binary").all()...)
	}
	if s.text("format") == "int-or-string" { // as Kubernetes has it, since a type can't be a list
		s = s.with(literal(`{"type":["integer",%s]}`, "string").all()...)
	}
	if s.flag("x-nullable") {
		s = s.with(s.get("x-nullable").as("nullable"))
	}
	return s
}

// swaggerResponses returns responses that have the media types that an operation produces.
func (d *Document) swaggerResponses(op *Operation) *node {
	content := object("content")
	for _, mediaType := range cmp.Or(op.spec.get("produces"), d.root.get("produces")).texts() {
		content = content.with(object(mediaType))
	}
	return object("", object("200", content))
}
