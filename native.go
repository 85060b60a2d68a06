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
// its description. Arguments are validated before fn runs.
//
// Out is a string, a [*Result], or any JSON value. An object also gives structured
// content and an output schema.
//
// NativeTool panics on a type that no schema can describe, naming the field.
func NativeTool[In, Out any](name, description string, fn func(context.Context, In) (Out, error)) Tool {
	tool, err := nativeTool(ToolInfo{Name: name, Description: description}, fn)
	if err != nil {
		panic(fmt.Sprintf("toolmux.NativeTool %q: %v", name, err))
	}
	return tool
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
	return &funcTool{info: info, check: check, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
		var in In
		if err := reader.Read(args, &in); err != nil {
			return nil, invalidArguments(err)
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
