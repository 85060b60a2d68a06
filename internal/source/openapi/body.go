package openapi

import (
	"fmt"
	"net/http"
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

// typeRank is lower for a media type that suits a model's arguments better.
func typeRank(media *node) int {
	mediaType := essence(media.key)
	return slices.Index([]bool{mediaType == "application/json", isJSON(mediaType), mediaType == formType, mediaType == multipartType, true}, true)
}

// preferred returns the first of the entries of content that have the lowest rank, or nil.
func preferred(content *node, rank func(media *node) int) *node {
	if content.all() == nil {
		return nil
	}
	return slices.MinFunc(content.all(), func(a, b *node) int { return rank(a) - rank(b) })
}

// preferred returns the entry of content to send. One whose media type can't carry its
// schema comes last: documents give one schema for types that take different values.
func (d *Document) preferred(content *node) *node {
	const misfit = 10
	return preferred(content, func(media *node) int {
		defer func(err error) { d.err = err }(d.err) // a fault in an entry that is not chosen does no harm
		s, mediaType := d.resolve(media.get("schema")), essence(media.key)
		isList := s.text("type") == "array" || s.get("items") != nil
		if mediaType == "application/json-patch+json" && !isList || strings.HasSuffix(mediaType, "merge-patch+json") && isList || isJSON(mediaType) && isFile(s) {
			return typeRank(media) + misfit
		}
		return typeRank(media)
	})
}

// isEmpty reports whether a request body is there only because the document's generator gives each operation one.
func (d *Document) isEmpty(method string, body, media *node) bool {
	bodiless := method == http.MethodGet || method == http.MethodHead
	if body.flag("required") && !bodiless {
		return false
	}
	s := d.resolve(media.get("schema"))
	for _, m := range s.all() {
		switch {
		case m.key == "type" && m.String() == "object", m.key == "title", m.key == "properties" && m.all() == nil:
		case m.key == "additionalProperties" && m.is('f'):
		default:
			return false
		}
	}
	// With no properties listed, a body that is described takes any.
	return s.get("additionalProperties") != nil || bodiless && (s.get("properties") != nil || body.text("description") == "")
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
		for _, property := range d.formProperties(media) {
			body.Order = append(body.Order, property.key)
		}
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

// formProperties returns the properties in all branches of a body's schema, in the document's order.
func (d *Document) formProperties(media *node) (all []*node) {
	for _, s := range d.branches(media.get("schema"), "allOf", "anyOf", "oneOf") {
		all = append(all, d.members(s.get("properties"))...)
	}
	return all
}

func (d *Document) fields(media *node) (map[string]endpoint.Field, error) {
	fields := map[string]endpoint.Field{}
	for _, property := range d.formProperties(media) {
		for _, p := range d.branches(property, "allOf", "anyOf", "oneOf") {
			if isFile(p) || isFile(d.resolve(p.get("items"))) {
				fields[property.key] = endpoint.Field{File: true}
			}
		}
	}
	for _, encoding := range media.get("encoding").all() {
		field := fields[encoding.key]
		field.ContentType = concrete(encoding.text("contentType"))
		if encoding.get("style") != nil || encoding.get("explode") != nil {
			var err error
			field.Style, err = d.styleOf(encoding, "query")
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
	return s.text("type") == "file" || s.text("format") == "binary" || encoding == "binary" || encoding == "" && s.text("contentMediaType") == "application/octet-stream"
}
