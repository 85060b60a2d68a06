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
	mediaType := essence(media.Key)
	return slices.Index([]bool{mediaType == "application/json", isJSON(mediaType), mediaType == formType, mediaType == multipartType, true}, true)
}

// preferred returns the first of the entries of content that have the lowest rank, or nil.
func preferred(content *node, rank func(media *node) int) *node {
	if content.All() == nil {
		return nil
	}
	return slices.MinFunc(content.All(), func(a, b *node) int { return rank(a) - rank(b) })
}

// preferred returns the entry of content to send. One whose media type can't carry its
// schema comes last: documents give one schema for types that take different values.
func (d *Document) preferred(content *node) *node {
	const misfit = 10
	return preferred(content, func(media *node) int {
		defer func(err error) { d.err = err }(d.err) // a fault in an entry that is not chosen does no harm
		s, mediaType := d.resolve(media.Get("schema")), essence(media.Key)
		isList := s.Text("type") == "array" || s.Get("items") != nil
		if mediaType == "application/json-patch+json" && !isList || strings.HasSuffix(mediaType, "merge-patch+json") && isList || isJSON(mediaType) && isFile(s) {
			return typeRank(media) + misfit
		}
		return typeRank(media)
	})
}

// isEmpty reports whether a request body is there only because the document's generator gives each operation one.
func (d *Document) isEmpty(method string, body, media *node) bool {
	bodiless := method == http.MethodGet || method == http.MethodHead
	if body.Flag("required") && !bodiless {
		return false
	}
	s := d.resolve(media.Get("schema"))
	for _, m := range s.All() {
		switch {
		case m.Key == "type" && m.String() == "object", m.Key == "title", m.Key == "properties" && m.All() == nil:
		case m.Key == "additionalProperties" && m.Is('f'):
		default:
			return false
		}
	}
	// With no properties listed, a body that is described takes any.
	return s.Get("additionalProperties") != nil || bodiless && (s.Get("properties") != nil || body.Text("description") == "")
}

// body returns how to write a body of one media type, and the schema of its argument.
func (d *Document) body(media *node) (body endpoint.Body, schema *node, err error) {
	body, schema = endpoint.Body{Arg: "body", ContentType: concrete(media.Key)}, media.Get("schema")
	s := d.resolve(schema)
	isText := s.Text("type") == "string" || slices.ContainsFunc(s.Get("type").All(), func(n *node) bool { return n.String() == "string" })
	switch mediaType := essence(media.Key); {
	case isJSON(mediaType), mediaType == "*/*" && s != nil && !isText:
		body.Encoding = endpoint.JSON
	case mediaType == formType && !isText:
		body.Encoding = endpoint.Form
		body.Fields, err = d.fields(media)
	case mediaType == multipartType:
		body.Encoding = endpoint.Multipart
		for _, property := range d.formProperties(media) {
			body.Order = append(body.Order, property.Key)
		}
		body.Fields, err = d.fields(media)
	case isFile(s) || s == nil && !strings.HasPrefix(mediaType, "text/"):
		body.Encoding, schema = endpoint.Binary, literal(`{"type":"string","format":"binary","description":%s}`, s.Text("description"))
	default:
		body.Encoding = endpoint.Raw
		if !isText {
			schema = literal(`{"type":"string","description":%s}`, "The body, written as "+media.Key+".")
		}
	}
	return body, schema, err
}

// formProperties returns the properties in all branches of a body's schema, in the document's order.
func (d *Document) formProperties(media *node) (all []*node) {
	for _, s := range d.branches(media.Get("schema"), "allOf", "anyOf", "oneOf") {
		all = append(all, d.members(s.Get("properties"))...)
	}
	return all
}

func (d *Document) fields(media *node) (map[string]endpoint.Field, error) {
	fields := map[string]endpoint.Field{}
	for _, property := range d.formProperties(media) {
		for _, p := range d.branches(property, "allOf", "anyOf", "oneOf") {
			if isFile(p) || isFile(d.resolve(p.Get("items"))) {
				fields[property.Key] = endpoint.Field{File: true}
			}
		}
	}
	for _, encoding := range media.Get("encoding").All() {
		field := fields[encoding.Key]
		field.ContentType = concrete(encoding.Text("contentType"))
		if encoding.Get("style") != nil || encoding.Get("explode") != nil {
			var err error
			field.Style, err = d.styleOf(encoding, "query")
			if err != nil {
				return nil, fmt.Errorf("field %q: %w", encoding.Key, err)
			}
		} else if isJSON(field.ContentType) && !field.File {
			field.Style.Name = endpoint.AsJSON
		}
		fields[encoding.Key] = field
	}
	return fields, nil
}

func isFile(s *node) bool {
	encoding := s.Text("contentEncoding")
	return s.Text("type") == "file" || s.Text("format") == "binary" || encoding == "binary" || encoding == "" && s.Text("contentMediaType") == "application/octet-stream"
}
