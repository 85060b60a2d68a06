package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Tool is something that a model can call. Its methods may be called concurrently.
type Tool interface {
	// Info describes the tool. A toolkit calls it once, when the tool is registered.
	Info() ToolInfo
	// Execute runs the tool on args, a JSON object that it must not change.
	Execute(ctx context.Context, args json.RawMessage) (*Result, error)
}

// ToolInfo describes a tool. Its JSON form is MCP's tool object; for a tool of an
// MCP server, that keeps every field that the server sent, in the server's order.
type ToolInfo struct {
	Name         string
	Title        string
	Description  string
	InputSchema  json.RawMessage
	OutputSchema json.RawMessage
	Annotations  json.RawMessage // MCP's hints, such as {"readOnlyHint":true}; see [ToolInfo.Hints]
	Meta         json.RawMessage // MCP's _meta, a JSON object, or nil
	Source       Source

	// Server is the configured name of the tool's MCP server, OpenAPI document or
	// agent, and OriginalName is what the tool is called there. Name derives from
	// them. Both are empty for other tools.
	Server       string
	OriginalName string

	definition rawjson.Object
	shortened  *shortenedSchema // nil unless the tool was made with a short form of its input schema
}

type shortenedSchema struct{ short, whole json.RawMessage }

// wholeInputSchema returns the schema that InputSchema is a short form of, or nil. Once someone
// has changed InputSchema, perhaps to hide an argument, that is all there is to show.
func (t *ToolInfo) wholeInputSchema() json.RawMessage {
	if t.shortened == nil || !bytes.Equal(t.shortened.short, t.InputSchema) {
		return nil
	}
	return t.shortened.whole
}

// Hints says how a tool behaves, by its own account. Trust them as far as you trust its source.
type Hints struct {
	ReadOnly    bool // it changes nothing
	Destructive bool // it may delete or overwrite; never set together with ReadOnly
	Idempotent  bool // a second call with the same arguments has no further effect
	OpenWorld   bool // it reaches beyond its own data, as a web search does
}

// Hints reads the tool's annotations. Where they are silent it gives MCP's defaults,
// which assume the worst: the tool is Destructive and OpenWorld.
func (t ToolInfo) Hints() Hints {
	o, _ := rawjson.ParseObject(t.Annotations)
	readOnly := o.True("readOnlyHint")
	return Hints{
		ReadOnly:    readOnly,
		Destructive: !readOnly && string(o.Get("destructiveHint")) != "false",
		Idempotent:  o.True("idempotentHint"),
		OpenWorld:   string(o.Get("openWorldHint")) != "false",
	}
}

// MarshalJSON returns MCP's tool object.
func (t ToolInfo) MarshalJSON() ([]byte, error) { return t.object().JSON(), nil }

func (t *ToolInfo) object() rawjson.Object {
	o := t.definition
	for _, f := range [][2]string{{"name", t.Name}, {"title", t.Title}, {"description", t.Description}} {
		if o.Text(f[0]) != f[1] {
			o = o.With(f[0], rawjson.Quote(f[1]))
		}
	}
	o = o.With("inputSchema", toolschema.AsObject(t.InputSchema)).With("outputSchema", orNil(t.OutputSchema))
	return o.With("annotations", orNil(t.Annotations)).With("_meta", orNil(t.Meta))
}

// orNil leaves out a field that is blank or null, for which clients reject the whole list.
func orNil(value json.RawMessage) json.RawMessage {
	if rawjson.IsNull(value) {
		return nil
	}
	return value
}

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
			parts = append(parts, "["+textfile.OneLine(block.Type+" "+block.MIMEType+" "+block.Name+" "+block.URI)+"]")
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

// A funcTool is a Tool made of its description and functions.
type funcTool struct {
	info ToolInfo
	run  func(context.Context, json.RawMessage) (*Result, error)

	check   func(json.RawMessage) error // returns the error that run would for bad arguments; nil if only run can tell
	release func()                      // closes the connections that run keeps, and leaves it usable; may be nil
	skills  *Skills                     // those that it loads, if it is the skill tool
	key     string                      // see [names.Item]

	// complete returns the arguments that run would pass on, with fixed values and defaults. With
	// toShow, variables stay as they were written. It is nil if run passes on what it gets.
	complete func(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error)
}

func (t *funcTool) Info() ToolInfo { return t.info }

func (t *funcTool) Execute(ctx context.Context, args json.RawMessage) (*Result, error) {
	return t.run(ctx, rawjson.OrEmpty(args))
}

// checkAhead returns the error that run would for these arguments, as far as check can tell.
func (t *funcTool) checkAhead(args json.RawMessage) error {
	if t.check == nil {
		return nil
	}
	if err := t.check(rawjson.OrEmpty(args)); err != nil {
		return invalidArguments(err)
	}
	return nil
}

// completed returns the arguments that the tool really runs on.
func (t *funcTool) completed(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error) {
	if t.complete == nil {
		return rawjson.OrEmpty(args), nil
	}
	return t.complete(ctx, rawjson.OrEmpty(args), toShow)
}

// asFuncTool returns any tool as a funcTool. It is the one time that the tool's Info is called.
func asFuncTool(tool Tool) *funcTool {
	if t, ok := tool.(*funcTool); ok {
		return t
	}
	return &funcTool{info: tool.Info(), run: tool.Execute}
}

func (t *funcTool) item() names.Item { return names.Item{Name: t.info.Name, Key: t.key} }

// named returns the tool under a name.
func (t *funcTool) named(name string) *funcTool {
	renamed := *t
	renamed.info.Name = name
	return &renamed
}

// check returns an error if a tool can't be registered.
func (t *ToolInfo) check() error {
	if !names.Valid(t.Name) {
		return fmt.Errorf("the name must match %s", names.Rule)
	}
	for field, value := range map[string]json.RawMessage{"InputSchema": t.InputSchema, "OutputSchema": t.OutputSchema, "Annotations": t.Annotations, "Meta": t.Meta} {
		if !rawjson.IsNull(value) && !json.Valid(value) {
			return fmt.Errorf("its %s is not valid JSON", field)
		}
	}
	if !rawjson.IsNull(t.Meta) && !rawjson.IsObject(t.Meta) {
		return errors.New("its Meta is not a JSON object")
	}
	return toolschema.CheckAnnotations(t.Annotations)
}

// asFuncTools is asFuncTool for a list, less its nils.
func asFuncTools(tools []Tool) (converted []*funcTool) {
	for _, tool := range tools {
		if tool != nil {
			converted = append(converted, asFuncTool(tool))
		}
	}
	return converted
}

// NativeTool makes a tool of a Go function.
//
// In is a struct or a map. Its schema follows encoding/json: a field is optional
// if it is a pointer or is tagged omitempty or omitzero, and a jsonschema tag is
// its description. These tags narrow it, or the items of a list:
//
//	enum:"low,high" minimum:"1" maximum:"9" pattern:"^[a-z]+$"
//
// A field with a tag such as default:"5" is optional, and gets that value if a call
// leaves it out. Arguments are validated before fn runs.
//
// Out is a string, a [*Result], or any JSON value. An object also gives structured
// content and an output schema.
//
// NativeTool panics on a type that no schema can describe, or a tag that does not fit its
// field, naming the field.
func NativeTool[In, Out any](name, description string, fn func(context.Context, In) (Out, error), opts ...ToolOption) Tool {
	info := ToolInfo{Name: name, Description: description}
	for _, opt := range opts {
		opt(&info)
	}
	return nativeTool(info, fn)
}

// A ToolOption sets more of what a [NativeTool] says about itself. A function of your own
// can set any other field but the schemas, such as Meta.
type ToolOption func(*ToolInfo)

// ReadOnly says that the tool changes nothing. A tool without it counts as one that writes.
func ReadOnly() ToolOption { return hint("readOnlyHint") }

// Destructive says outright that the tool may delete or overwrite, which MCP otherwise only assumes.
func Destructive() ToolOption { return hint("destructiveHint") }

// Idempotent says that a second call with the same arguments has no further effect.
func Idempotent() ToolOption { return hint("idempotentHint") }

// Title gives the tool a name for people to read.
func Title(title string) ToolOption { return func(info *ToolInfo) { info.Title = title } }

// AsTask says that the tool takes long. An MCP client that takes tasks gets one at once, and
// fetches the result later. The messages of [ReportProgress] are the task's status. For any
// other caller it is an ordinary tool.
func AsTask() ToolOption {
	return func(info *ToolInfo) {
		info.definition = info.definition.With("execution", json.RawMessage(`{"taskSupport":"optional"}`))
	}
}

func hint(name string) ToolOption {
	return func(info *ToolInfo) {
		annotations, _ := rawjson.ParseObject(info.Annotations)
		info.Annotations = annotations.With(name, json.RawMessage("true")).JSON()
	}
}

// nativeTool is NativeTool with the rest of info kept. It derives the schemas.
func nativeTool[In, Out any](info ToolInfo, fn func(context.Context, In) (Out, error)) *funcTool {
	reader, inErr := typeschema.NewReader(reflect.TypeFor[In]())
	out, outErr := typeschema.For(reflect.TypeFor[Out]())
	if outErr == nil && out.Type == "object" {
		info.OutputSchema, outErr = json.Marshal(out)
	}
	if err := cmp.Or(inErr, outErr); err != nil {
		panic(fmt.Sprintf("toolmux.NativeTool %q: %v", info.Name, err))
	}
	info.Source, info.InputSchema = cmp.Or(info.Source, SourceNative), reader.Schema
	check := func(args json.RawMessage) error { return reader.Read(args, new(In)) }
	complete := func(_ context.Context, args json.RawMessage, _ bool) (json.RawMessage, error) {
		return reader.WithDefaults(args)
	}
	long := info.taskSupport() != ""
	return &funcTool{info: info, check: check, complete: complete, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
		var in In
		if err := reader.Read(args, &in); err != nil {
			return nil, invalidArguments(err)
		}
		if long && recordFrom(ctx).client.BecomeTask != nil {
			recordFrom(ctx).client.BecomeTask()
		}
		out, err := fn(ctx, in)
		if err != nil {
			return nil, err
		}
		return resultOf(out, info.OutputSchema != nil)
	}}
}

func resultOf(out any, promisedObject bool) (*Result, error) {
	switch out := out.(type) {
	case string:
		return TextResult(out), nil
	case *Result:
		return out, nil
	}
	result, err := JSONResult(out)
	if err == nil && promisedObject && result.Structured() == nil {
		return nil, fmt.Errorf("the tool returned a nil %T and no error", out)
	}
	return result, err
}

// RawTool makes a tool of a function that takes its arguments as JSON. They are
// validated against info.InputSchema, draft-07 or 2020-12, before fn runs.
func RawTool(info ToolInfo, fn func(ctx context.Context, args json.RawMessage) (*Result, error)) (Tool, error) {
	info.Source, info.InputSchema = cmp.Or(info.Source, SourceNative), rawjson.OrEmpty(info.InputSchema)
	checker, err := typeschema.NewChecker(info.InputSchema)
	if err != nil {
		return nil, fmt.Errorf("tool %q: input schema: %w", info.Name, err)
	}
	if err := toolschema.CheckAnnotations(info.Annotations); err != nil {
		return nil, fmt.Errorf("tool %q: %w", info.Name, err)
	}
	return checkedTool(info, checker.Check, fn), nil
}

// checkedTool returns a tool that runs fn on the arguments that pass check.
func checkedTool(info ToolInfo, check func(json.RawMessage) error, fn func(context.Context, json.RawMessage) (*Result, error)) *funcTool {
	info.InputSchema = toolschema.AsObject(info.InputSchema)
	return &funcTool{info: info, check: check, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
		if err := check(args); err != nil {
			return nil, invalidArguments(err)
		}
		return fn(ctx, args)
	}}
}

func invalidArguments(err error) error { return fmt.Errorf("invalid arguments: %w", err) }

// taskSupport returns what the tool says of running as a task, or "".
func (t *ToolInfo) taskSupport() string { return t.definition.Object("execution").Text("taskSupport") }
