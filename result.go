package toolmux

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/modelwire"
)

// A Result is what a tool gives back. It does not change once made. Its JSON form
// is MCP's result object, and an MCP server's result keeps the bytes that the
// server sent. The zero Result is an empty success.
type Result struct {
	fields rawjson.Object
	err    error   // why the call failed or has not finished, if a Go error or a protocol error says
	paused *record // the call that this is the result of, if err is an [*ask.Pause]
	server string  // the MCP server that it came from, for its resource links
}

// NewResult returns a result made of content blocks.
func NewResult(blocks ...Content) *Result {
	converted := make([]wire.Content, len(blocks))
	for i, block := range blocks {
		converted[i] = wire.Content(block)
	}
	return &Result{fields: wire.ResultOf(converted...)}
}

// TextResult returns a result with one block of text.
func TextResult(text string) *Result { return &Result{fields: rawjson.Object{wire.TextContent(text)}} }

// ErrorResult returns an error result whose text is the error's.
func ErrorResult(err error) *Result {
	if err == nil {
		err = errors.New("the tool failed")
	}
	text := err.Error()
	if refusal := wire.PeerError(err); refusal != nil {
		text = repair.WithURLs(refusal)
	}
	return &Result{err: err, fields: rawjson.Object{wire.TextContent(text), {Name: "isError", Value: json.RawMessage("true")}}}
}

// JSONResult returns a result with the JSON encoding of v as its text and, if that
// is an object, as its structured content too.
func JSONResult(v any) (*Result, error) {
	data, err := typeschema.Encode(v)
	if err != nil {
		return nil, fmt.Errorf("encoding the result: %w", err)
	}
	fields := append(make(rawjson.Object, 0, 2), wire.TextContent(data))
	if rawjson.IsObject(data) {
		fields = append(fields, rawjson.Member{Name: "structuredContent", Value: data})
	}
	return &Result{fields: fields}, nil
}

// IsError reports whether the tool failed, or has stopped for a [Pending] answer.
func (r *Result) IsError() bool { return r.fields.True("isError") }

// Err returns the error behind an error result, or nil if the tool only said that
// it failed. An MCP server's protocol error is a *jsonrpc.Error of the SDK.
func (r *Result) Err() error { return r.err }

// Structured returns the structured content, or nil.
func (r *Result) Structured() json.RawMessage { return r.fields.Get("structuredContent") }

// Meta returns the result's _meta, or nil.
func (r *Result) Meta() json.RawMessage { return r.fields.Get("_meta") }

// WithContent returns a copy of the result with other content blocks. All else is kept:
// an error stays an error, and a [Pending] call can still be resumed. A middleware that
// hides something must also edit the structured content, which often repeats the text.
func (r *Result) WithContent(blocks ...Content) *Result {
	return r.with("content", NewResult(blocks...).fields.Get("content"))
}

// WithStructured returns a copy of the result with the JSON encoding of v as its structured
// content, or with none if v is nil. All else is kept. If v can't be encoded, it returns an error result.
func (r *Result) WithStructured(v any) *Result {
	data, err := typeschema.Encode(v)
	if err != nil {
		return ErrorResult(fmt.Errorf("encoding the structured content: %w", err))
	}
	return r.with("structuredContent", orNil(data))
}

// WithMeta returns a copy of the result with the JSON encoding of v as its _meta, or with
// none if v is nil. All else is kept. If v is not an object, it returns an error result.
func (r *Result) WithMeta(v any) *Result {
	data, err := typeschema.Encode(v)
	if err == nil && !rawjson.IsNull(data) && !rawjson.IsObject(data) {
		err = fmt.Errorf("%T is not a JSON object", v)
	}
	if err != nil {
		return ErrorResult(fmt.Errorf("encoding the result's _meta: %w", err))
	}
	return r.with("_meta", orNil(data))
}

func (r *Result) with(field string, value json.RawMessage) *Result {
	edited := *r
	edited.fields = r.object().With(field, value)
	if field == "content" && wire.PeerError(r.err) != nil {
		// A bare protocol error is relayed as it came, which would undo the edit.
		edited.err = fmt.Errorf("%w", r.err)
	}
	return &edited
}

// Content decodes the content blocks.
func (r *Result) Content() []Content {
	values, _ := rawjson.ParseArray(r.fields.Get("content"))
	blocks := make([]Content, len(values))
	for i, value := range values {
		blocks[i] = Content(wire.DecodeContent(value))
	}
	return blocks
}

// Text returns what a text-only model should read: the text blocks, a short note
// for each other block, and the structured content if there is no text.
func (r *Result) Text() string {
	if text := wire.OnlyText(r.fields.Get("content")); text != "" {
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

// decode reads the result into what out points to.
func (r *Result) decode(out any) error {
	switch out := out.(type) {
	case *string:
		*out = r.Text()
		return nil
	case **Result:
		*out = r
		return nil
	}
	if structured := r.Structured(); structured != nil {
		return typeschema.Decode(structured, out)
	}
	return typeschema.Decode([]byte(r.Text()), out)
}

// A resultError is an error result as an error. Its text is the result's, which a middleware may have edited.
type resultError struct{ result *Result }

func (e *resultError) Error() string { return e.result.Text() }
func (e *resultError) Unwrap() error { return e.result.err }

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

// ExecuteForModel runs a call that a model has made in a loop of your own, and returns its
// result as [Result.ForModel] does. Whatever goes wrong, a tool that does not exist too,
// becomes text that the model can act on. Questions and approvals go to [Options.WaitFor].
func (tk *Toolkit) ExecuteForModel(ctx context.Context, name string, args json.RawMessage) (text string, images []Image, failed bool) {
	result, err := tk.execute(ctx, tk.exposureWithSearch(name), name, args) // the loop may offer the search tools
	if err != nil {
		result = ErrorResult(err)
	}
	text, images = result.ForModel(0)
	return text, images, result.IsError()
}

const defaultMaxResultBytes = 100_000

// ForModel returns the result as a model should read it, and as [Client] shows it.
//
// The text is [Result.Text], with its middle left out if it has more than maxBytes; 0
// means 100,000. The images are those that every provider accepts, and the text says
// how many others there were.
func (r *Result) ForModel(maxBytes int) (text string, images []Image) {
	if maxBytes <= 0 {
		maxBytes = defaultMaxResultBytes
	}
	if only := wire.OnlyText(r.fields.Get("content")); only != "" { // the usual result needs no second pass for images
		return modelwire.Clip(only, maxBytes), nil
	}
	text = modelwire.Clip(r.Text(), maxBytes)
	room, left := maxImageBytes, 0
	for _, block := range r.Content() {
		switch image := Image(block.Data); {
		case block.Type != "image" && !strings.HasPrefix(block.MIMEType, "image/") || len(image) == 0:
		case len(image) > room || len(images) == maxResultImages || image.check() != nil || image.tooLong():
			left++
		default:
			images, room = append(images, image), room-len(image)
		}
	}
	if left > 0 {
		text += fmt.Sprintf("\n[Images not shown, for their size, number or format: %d]", left)
	}
	return text, images
}

// MIMEType returns the image's type, such as "image/png", from its first bytes.
func (image Image) MIMEType() string { return http.DetectContentType(image) }

// Base64 returns the image in the encoding that providers take.
func (image Image) Base64() string { return base64.StdEncoding.EncodeToString(image) }

// An image that a provider refuses would fail every later turn of its conversation,
// so these are the limits of the strictest.
const (
	maxImageBytes   = (5 << 20) / 4 * 3 // 5 MiB in base64; also for those of one result together
	maxImageSide    = 8000
	maxResultImages = 20
)
