package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"reflect"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
)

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
