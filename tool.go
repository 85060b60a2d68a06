package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/names"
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

// matches reports whether one of a [Caller]'s patterns matches the tool.
func (t *ToolInfo) matches(pattern string) bool {
	if t.Server != "" {
		return pattern == "*" || names.MatchOn(pattern, t.Server, t.OriginalName)
	}
	return names.Match(pattern, t.Name)
}

// mcpToolInfo reads an MCP server's tool object. The tool has yet to get its exposed name.
func mcpToolInfo(server string, definition rawjson.Object) ToolInfo {
	return ToolInfo{
		Name:         definition.Text("name"),
		Title:        definition.Text("title"),
		Description:  definition.Text("description"),
		InputSchema:  toolschema.AsObject(definition.Get("inputSchema")),
		OutputSchema: definition.Get("outputSchema"),
		Annotations:  toolschema.WellTypedAnnotations(definition.Get("annotations")),
		Meta:         definition.Get("_meta"),
		Source:       SourceMCP,
		Server:       server,
		OriginalName: definition.Text("name"),
		definition:   definition,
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

func releaseAll(tools []*funcTool) {
	for _, tool := range tools {
		if tool.release != nil {
			tool.release()
		}
	}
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
	tool, err := nativeTool(info, fn)
	if err != nil {
		panic(fmt.Sprintf("toolmux.NativeTool %q: %v", name, err))
	}
	return tool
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
func nativeTool[In, Out any](info ToolInfo, fn func(context.Context, In) (Out, error)) (*funcTool, error) {
	reader, err := typeschema.NewReader(reflect.TypeFor[In]())
	if err != nil {
		return nil, err
	}
	info.Source, info.InputSchema = cmp.Or(info.Source, SourceNative), reader.Schema
	out, err := typeschema.For(reflect.TypeFor[Out]())
	if err == nil && out.Type == "object" {
		info.OutputSchema, err = json.Marshal(out)
	}
	if err != nil {
		return nil, err
	}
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
	}}, nil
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
	tool, err := checkedTool(info, fn)
	err = cmp.Or(err, toolschema.CheckAnnotations(info.Annotations))
	if err != nil {
		return nil, fmt.Errorf("tool %q: %w", info.Name, err)
	}
	return tool, nil
}

func checkedTool(info ToolInfo, fn func(context.Context, json.RawMessage) (*Result, error)) (*funcTool, error) {
	info.Source, info.InputSchema = cmp.Or(info.Source, SourceNative), rawjson.OrEmpty(info.InputSchema)
	checker, err := typeschema.NewChecker(info.InputSchema)
	if err != nil {
		return nil, fmt.Errorf("input schema: %w", err)
	}
	info.InputSchema = toolschema.AsObject(info.InputSchema)
	return &funcTool{info: info, check: checker.Check, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
		if err := checker.Check(args); err != nil {
			return nil, invalidArguments(err)
		}
		return fn(ctx, args)
	}}, nil
}

func invalidArguments(err error) error { return fmt.Errorf("invalid arguments: %w", err) }

// libraryTool is nativeTool for this package's own types, which have schemas.
func libraryTool[In, Out any](info ToolInfo, fn func(context.Context, In) (Out, error)) *funcTool {
	tool, err := nativeTool(info, fn)
	if err != nil {
		panic(fmt.Sprintf("toolmux: tool %q: %v", info.Name, err))
	}
	return tool
}

// taskSupport returns what the tool says of running as a task, or "".
func (t *ToolInfo) taskSupport() string { return t.definition.Object("execution").Text("taskSupport") }
