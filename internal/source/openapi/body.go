package openapi

import (
	"fmt"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/source/endpoint"
)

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

// preferred returns the entry of content whose media type suits a model's arguments best.
func preferred(content *node) *node {
	rank := func(mediaType string) int {
		return slices.Index([]bool{essence(mediaType) == "application/json", isJSON(mediaType),
			essence(mediaType) == formType, essence(mediaType) == multipartType, true}, true)
	}
	if content.all() == nil {
		return nil
	}
	return slices.MinFunc(content.all(), func(a, b *node) int { return rank(a.key) - rank(b.key) })
}

// body returns how to write a body of one media type, and the schema of its argument.
func (d *Document) body(media *node) (body endpoint.Body, schema *node, err error) {
	body, schema = endpoint.Body{Arg: "body", ContentType: concrete(media.key)}, media.get("schema")
	s := d.resolve(schema)
	isText := s.text("type") == "string" || slices.ContainsFunc(s.get("type").all(), func(n *node) bool { return n.String() == "string" })
	switch mediaType := essence(media.key); {
	case isJSON(mediaType), mediaType == "*/*" && s != nil && !isText:
		body.Encoding = endpoint.JSON
	case mediaType == formType && !isText:
		body.Encoding = endpoint.Form
		body.Fields, err = d.fields(media)
	case mediaType == multipartType:
		body.Encoding = endpoint.Multipart
		body.Fields, err = d.fields(media)
	case isFile(s) || s == nil && !strings.HasPrefix(mediaType, "text/"):
		body.Encoding, schema = endpoint.Binary, literal(`{"type":"string","format":"binary","description":%s}`, s.text("description"))
	default:
		body.Encoding = endpoint.Raw
		if !isText {
			schema = literal(`{"type":"string","description":%s}`, "The body, written as "+media.key+".")
		}
	}
	return body, schema, err
}

func (d *Document) fields(media *node) (map[string]endpoint.Field, error) {
	fields := map[string]endpoint.Field{}
	for _, s := range d.branches(media.get("schema"), "allOf", "anyOf", "oneOf") {
		for _, property := range s.get("properties").all() {
			for _, p := range d.branches(property, "allOf", "anyOf", "oneOf") {
				if isFile(p) || isFile(d.resolve(p.get("items"))) {
					fields[property.key] = endpoint.Field{File: true}
				}
			}
		}
	}
	for _, encoding := range media.get("encoding").all() {
		field := fields[encoding.key]
		field.ContentType = concrete(encoding.text("contentType"))
		if encoding.get("style") != nil || encoding.get("explode") != nil {
			var err error
			field.Style, err = styleOf(encoding, "query")
			if err != nil {
				return nil, fmt.Errorf("field %q: %w", encoding.key, err)
			}
		} else if isJSON(field.ContentType) && !field.File {
			field.Style.Name = endpoint.AsJSON
		}
		fields[encoding.key] = field
	}
	return fields, nil
}

func isFile(s *node) bool {
	encoding := s.text("contentEncoding")
	return s.text("format") == "binary" || encoding == "binary" || encoding == "" && s.text("contentMediaType") == "application/octet-stream"
}
