package wire

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"reflect"
	"slices"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// Content is the root package's Content, which says what the fields mean.
type Content struct {
	Type, Text          string
	Data                []byte
	MIMEType, URI, Name string
	Raw                 json.RawMessage
}

// DecodeContent reads a content block.
func DecodeContent(raw json.RawMessage) Content {
	o, _ := rawjson.ParseObject(raw)
	c := Content{Type: o.Text("type"), Name: o.Text("name"), Raw: raw}
	data := "data"
	if c.Type == "resource" {
		o, data = o.Object("resource"), "blob"
	}
	c.Text, c.MIMEType, c.URI = o.Text("text"), o.Text("mimeType"), o.Text("uri")
	if encoded := o.Text(data); encoded != "" {
		c.Data, _ = base64.StdEncoding.DecodeString(encoded)
	}
	return c
}

// Encode returns the content block.
func (c Content) Encode() json.RawMessage {
	if c.Raw != nil && (c.Type == "" || reflect.DeepEqual(c, DecodeContent(c.Raw))) {
		return c.Raw
	}
	var o rawjson.Object
	for _, f := range [][2]string{{"uri", c.URI}, {"name", c.Name}, {"mimeType", c.MIMEType}} {
		if f[1] != "" {
			o = o.With(f[0], rawjson.Quote(f[1]))
		}
	}
	data := append(base64.StdEncoding.AppendEncode([]byte{'"'}, c.Data), '"')
	switch c.Type {
	case "", "text":
		c.Type, o = "text", o.With("text", rawjson.Quote(c.Text))
	case "image", "audio":
		o = o.With("data", data)
	case "resource":
		if c.Data != nil {
			o = o.With("blob", data)
		} else {
			o = o.With("text", rawjson.Quote(c.Text))
		}
		o = rawjson.Object{{Name: "resource", Value: o.JSON()}}
	}
	rest, _ := rawjson.ParseObject(c.Raw)
	rest = rest.Without("type", "text", "data", "mimeType", "uri", "name", "resource")
	return slices.Concat(rawjson.Object{{Name: "type", Value: rawjson.Quote(c.Type)}}, o, rest).JSON()
}

// ResultOf returns the result that is made of the blocks.
func ResultOf(blocks ...Content) rawjson.Object {
	values := make([]json.RawMessage, len(blocks))
	for i, block := range blocks {
		values[i] = block.Encode()
	}
	return rawjson.Object{{Name: "content", Value: rawjson.Array(values...)}}
}

// The usual content is one block of text, written in this way.
const textStart, textEnd = `[{"type":"text","text":`, `}]`

// TextContent returns the content of a result that is one block of text.
func TextContent[S string | json.RawMessage](text S) rawjson.Member {
	value := append(make([]byte, 0, len(textStart)+len(text)+len(text)/8+16), textStart...)
	return rawjson.Member{Name: "content", Value: append(rawjson.AppendQuote(value, text), textEnd...)}
}

// OnlyText returns the text of the usual content, and "" for any other.
func OnlyText(content json.RawMessage) string {
	quoted, starts := bytes.CutPrefix(content, []byte(textStart))
	quoted, ends := bytes.CutSuffix(quoted, []byte(textEnd))
	if !starts || !ends {
		return ""
	}
	text, err := jsontext.AppendUnquote(make([]byte, 0, len(quoted)), quoted) // fails if more follows the string
	if err != nil {
		return ""
	}
	return string(text)
}
