package endpoint

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"mime/multipart"
	"net/textproto"
	"net/url"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// An Encoding is a way to write a body.
type Encoding string

// The encodings.
const (
	JSON      Encoding = "json"
	Form      Encoding = "form"
	Multipart Encoding = "multipart"
	Raw       Encoding = "raw"    // a string's own text
	Binary    Encoding = "binary" // a file, given as [FileNote] says
)

// FileNote tells a model how to give a file.
const FileNote = "The file's text, or its bytes as data:TYPE;name=FILENAME;base64,DATA."

// A Body says how to make a request's body. The zero Body sends none.
type Body struct {
	Encoding    Encoding
	ContentType string           // default: the encoding's
	Arg         string           // the argument that is the body; "" means all that no Param takes
	Fields      map[string]Field // of a form
	Order       []string         // of the parts of a multipart body; any others follow
}

// A Field says how to write one field of a form.
type Field struct {
	Style       Style
	File        bool
	ContentType string
}

func (b *Body) encode(value json.RawMessage) (data []byte, contentType string, err error) {
	switch b.Encoding {
	case JSON:
		return value, cmp.Or(b.ContentType, "application/json"), nil
	case Raw:
		return []byte(text(value)), cmp.Or(b.ContentType, "text/plain; charset=utf-8"), nil
	case Binary:
		f, err := fileOf(b.Arg, text(value))
		return f.data, cmp.Or(b.ContentType, f.contentType, "application/octet-stream"), err
	}
	fields, kind := parts(value)
	if kind != '{' {
		return nil, "", errors.New("a form must be an object")
	}
	if b.Encoding == Multipart {
		return b.multipart(fields)
	}
	var pairs []pair
	for _, m := range fields {
		pairs = append(pairs, b.Fields[m.Name].Style.pairs(m.Name, m.Value, escapeAll)...)
	}
	return []byte(joinPairs(pairs, "&")), cmp.Or(b.ContentType, "application/x-www-form-urlencoded"), nil
}

func (b *Body) multipart(fields rawjson.Object) ([]byte, string, error) {
	var buf bytes.Buffer
	w := multipart.NewWriter(&buf)
	position := func(m rawjson.Member) uint { return uint(slices.Index(b.Order, m.Name)) } // -1 becomes the greatest
	slices.SortStableFunc(fields, func(x, y rawjson.Member) int { return cmp.Compare(position(x), position(y)) })
	for _, m := range fields {
		field := b.Fields[m.Name]
		for _, p := range field.Style.pairs(m.Name, m.Value, verbatim) {
			header, f := textproto.MIMEHeader{}, file{data: []byte(p.value)}
			disposition := `form-data; name="` + quotable(p.key) + `"`
			if field.File {
				var err error
				f, err = fileOf(m.Name, p.value)
				if err != nil {
					return nil, "", err
				}
				disposition += `; filename="` + quotable(f.name) + `"`
				f.contentType = cmp.Or(f.contentType, field.ContentType, "application/octet-stream")
			} else if m.Value[0] != '"' && strings.HasPrefix(p.value, "{") {
				f.contentType = "application/json"
			}
			header.Set("Content-Disposition", disposition)
			if contentType := cmp.Or(f.contentType, field.ContentType); contentType != "" {
				header.Set("Content-Type", strings.Map(dropControl, contentType))
			}
			part, _ := w.CreatePart(header) // a Buffer takes all
			_, _ = part.Write(f.data)
		}
	}
	_ = w.Close()
	return buf.Bytes(), w.FormDataContentType(), nil
}

// quotable escapes a part's name as browsers do, and a backslash too.
func quotable(s string) string {
	return strings.NewReplacer("\r", "%0D", "\n", "%0A", `"`, "%22", `\`, "%5C").Replace(s)
}

func dropControl(r rune) rune {
	if isControl(r) {
		return -1
	}
	return r
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7F }

type file struct {
	name, contentType string
	data              []byte
}

func fileOf(field, value string) (file, error) {
	head, encoded, ok := strings.Cut(value, ";base64,")
	head, isURL := strings.CutPrefix(head, "data:")
	if !ok || !isURL {
		return file{name: field, data: []byte(value)}, nil
	}
	head, name, _ := strings.Cut(head, ";name=")
	if decoded, err := url.PathUnescape(name); err == nil {
		name = decoded
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err == nil && head != "" {
		head, _, err = mime.ParseMediaType(head)
	}
	if err != nil {
		return file{}, fmt.Errorf("%q is not a valid data: URL: %w", field, err)
	}
	return file{cmp.Or(name, field), head, data}, nil
}
