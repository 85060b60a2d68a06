package toolmux

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

// A Result is what a tool gives back. It does not change once made. Its JSON form
// is MCP's result object, and an MCP server's result keeps the bytes that the
// server sent. The zero Result is an empty success.
type Result struct {
	fields rawjson.Object
	err    error  // why the call failed, if a Go error or a protocol error did it
	pause  *pause // set if the call waits for an answer
	server string // the MCP server that it came from, for its resource links
}

// NewResult returns a result made of content blocks.
func NewResult(blocks ...Content) *Result {
	values := make([]json.RawMessage, len(blocks))
	for i, block := range blocks {
		values[i] = block.encode()
	}
	return &Result{fields: rawjson.Object{{Name: "content", Value: rawjson.Array(values...)}}}
}

// TextResult returns a result with one block of text.
func TextResult(text string) *Result { return &Result{fields: rawjson.Object{textContent(text)}} }

// ErrorResult returns an error result whose text is the error's.
func ErrorResult(err error) *Result {
	if err == nil {
		err = errors.New("the tool failed")
	}
	return &Result{err: err, fields: rawjson.Object{textContent(err.Error()), {Name: "isError", Value: json.RawMessage("true")}}}
}

// JSONResult returns a result with the JSON encoding of v as its text and, if that
// is an object, as its structured content too.
func JSONResult(v any) (*Result, error) {
	data, err := typeschema.Encode(v)
	if err != nil {
		return nil, fmt.Errorf("encoding the result: %w", err)
	}
	fields := append(make(rawjson.Object, 0, 2), textContent(data))
	if rawjson.IsObject(data) {
		fields = append(fields, rawjson.Member{Name: "structuredContent", Value: data})
	}
	return &Result{fields: fields}, nil
}

// The usual content is one block of text, written in this way.
const textStart, textEnd = `[{"type":"text","text":`, `}]`

func textContent[S string | json.RawMessage](text S) rawjson.Member {
	value := append(make([]byte, 0, len(textStart)+len(text)+len(text)/8+16), textStart...)
	return rawjson.Member{Name: "content", Value: append(rawjson.AppendQuote(value, text), textEnd...)}
}

// onlyText returns the text of the usual content, and "" for any other.
func onlyText(content json.RawMessage) string {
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

// IsError reports whether the tool failed, or has stopped for a [Pending] answer.
func (r *Result) IsError() bool { return r.fields.True("isError") }

// Err returns the error behind an error result, or nil if the tool only said that
// it failed. An MCP server's protocol error is a [*jsonrpc.Error].
func (r *Result) Err() error { return r.err }

// Structured returns the structured content, or nil.
func (r *Result) Structured() json.RawMessage { return r.fields.Get("structuredContent") }

// Content decodes the content blocks.
func (r *Result) Content() []Content {
	values, _ := rawjson.ParseArray(r.fields.Get("content"))
	blocks := make([]Content, len(values))
	for i, value := range values {
		blocks[i] = decodeContent(value)
	}
	return blocks
}

// Text returns what a text-only model should read: the text blocks, a short note
// for each other block, and the structured content if there is no text.
func (r *Result) Text() string {
	if text := onlyText(r.fields.Get("content")); text != "" {
		return text
	}
	var parts []string
	hasText := false
	for _, block := range r.Content() {
		hasText = hasText || block.Text != ""
		if block.Type == "text" || block.Text != "" {
			parts = append(parts, block.Text)
		} else {
			parts = append(parts, "["+strings.Join(strings.Fields(block.Type+" "+block.MIMEType+" "+block.Name+" "+block.URI), " ")+"]")
		}
	}
	if structured := r.Structured(); !hasText && structured != nil {
		parts = append(parts, string(structured))
	}
	return strings.Join(parts, "\n")
}

// String returns [Result.Text].
func (r *Result) String() string { return r.Text() }

// MarshalJSON returns MCP's result object.
func (r *Result) MarshalJSON() ([]byte, error) { return r.object().JSON(), nil }

// UnmarshalJSON reads MCP's result object.
func (r *Result) UnmarshalJSON(data []byte) error {
	*r = Result{}
	return r.fields.UnmarshalJSON(data)
}

func (r *Result) object() rawjson.Object {
	if r.fields == nil {
		return NewResult().fields
	}
	return r.fields
}

// protocolError returns the error of an MCP server that /mcp sends on as it is.
// One that a Go tool has wrapped is that tool's own failure.
func (r *Result) protocolError() *jsonrpc.Error {
	err, _ := r.err.(*jsonrpc.Error) //nolint:errorlint // see above
	return err
}

// Content is one block of a result.
type Content struct {
	Type     string // "text", "image", "audio", "resource", "resource_link", or a server's own
	Text     string // of a text block or a text resource
	Data     []byte // of an image, of audio or of a binary resource
	MIMEType string
	URI      string // of a resource or a link
	Name     string // of a link

	// Raw is the block as it arrived. NewResult keeps what it has besides the
	// fields above, and uses it alone if Type is empty.
	Raw json.RawMessage
}

func decodeContent(raw json.RawMessage) Content {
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

func (c Content) encode() json.RawMessage {
	if c.Raw != nil && (c.Type == "" || reflect.DeepEqual(c, decodeContent(c.Raw))) {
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
