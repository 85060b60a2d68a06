package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/argument"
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

// An Override changes how a tool looks, and what it is called with. What it leaves empty stays as it is.
type Override struct {
	Name        string                      `json:"name"`
	Description string                      `json:"description" config:"literal"`
	Annotations json.RawMessage             `json:"annotations"` // merged into the tool's own; null removes one
	Arguments   map[string]ArgumentOverride `json:"arguments"`
}

// An ArgumentOverride changes one argument. Its values are encoded as JSON.
type ArgumentOverride struct {
	// Fixed is the value of every call. The argument leaves the schema, and whatever a caller
	// sends for it, in any spelling, is dropped. A JSON null leaves it out of every call.
	Fixed any `json:"fixed"`
	// Default is the value of a call that gives none, or null.
	Default     any    `json:"default"`
	Description string `json:"description" config:"literal"`

	// written is Fixed as a config file has it, before its variables are expanded. An
	// approval shows this, since a variable often holds a secret.
	written json.RawMessage
}

// Wrap returns t with an override, for [Options.Transform] or [Toolkit.Register]. It panics
// on an override that no tool could take, such as one with a value that is not JSON.
func Wrap(t Tool, o Override) Tool {
	if err := o.check(); err != nil {
		panic(fmt.Sprintf("toolmux.Wrap %q: %v", t.Info().Name, err))
	}
	return o.apply(asFuncTool(t))
}

func (o *Override) check() error {
	if o.Name != "" && !names.Valid(o.Name) {
		return fmt.Errorf("the name must match %s", names.Rule)
	}
	if !rawjson.IsNull(o.Annotations) {
		annotations, err := rawjson.ParseObject(o.Annotations)
		if err != nil {
			return toolschema.CheckAnnotations(o.Annotations)
		}
		for _, m := range annotations { // a mistyped hint would leave the rules with the tool's own
			i := slices.IndexFunc(toolschema.HintNames, func(hint string) bool {
				return strings.EqualFold(hint, m.Name) || strings.EqualFold(hint, m.Name+"Hint")
			})
			if i >= 0 && toolschema.HintNames[i] != m.Name {
				return fmt.Errorf("annotations: %w", configfile.Mistyped(m.Name, toolschema.HintNames[i]))
			}
		}
		if err := toolschema.CheckAnnotations(withoutNulls(annotations).JSON()); err != nil {
			return err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		a := o.Arguments[name]
		if a.Fixed != nil && a.Default != nil {
			return fmt.Errorf("the argument %q has both a fixed value and a default", name)
		}
		if _, err := typeschema.Encode([]any{a.Fixed, a.Default}); err != nil {
			return fmt.Errorf("the argument %q: %w", name, err)
		}
	}
	return nil
}

func withoutNulls(o rawjson.Object) rawjson.Object {
	return o.Drop(func(m rawjson.Member) bool { return rawjson.IsNull(m.Value) })
}

// mergeAnnotations returns the members of base and of over, which wins.
func mergeAnnotations(base, over json.RawMessage) rawjson.Object {
	merged, _ := rawjson.ParseObject(base)
	members, _ := rawjson.ParseObject(over)
	for _, m := range members {
		merged = merged.With(m.Name, m.Value)
	}
	return merged
}

// apply returns the tool with the override, which has been checked.
func (o *Override) apply(inner *funcTool) *funcTool {
	tool := inner.named(cmp.Or(o.Name, inner.info.Name))
	tool.info.Description = cmp.Or(o.Description, tool.info.Description)
	if !rawjson.IsNull(o.Annotations) {
		tool.info.Annotations = withoutNulls(mergeAnnotations(tool.info.Annotations, o.Annotations)).JSON()
	}
	if len(o.Arguments) == 0 {
		return tool
	}
	var edits []argument.Edit
	for _, name := range slices.Sorted(maps.Keys(o.Arguments)) {
		a := o.Arguments[name]
		edits = append(edits, argument.Edit{Name: name, Fixed: encodeIfSet(a.Fixed), Shown: a.written, Default: encodeIfSet(a.Default), Description: a.Description})
	}
	editor := argument.NewEditor(inner.info.InputSchema, edits)
	tool.info.InputSchema = editor.Schema
	if whole := inner.info.wholeInputSchema(); whole != nil {
		tool.info.shortened = &shortenedSchema{editor.Schema, argument.NewEditor(whole, slices.Clone(edits)).Schema}
	}
	edit := func(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error) {
		if toShow {
			return editor.Apply(args, nil)
		}
		return editor.Apply(args, func(text string) (string, error) { return expandForCaller(ctx, text) })
	}
	tool.run = func(ctx context.Context, args json.RawMessage) (*Result, error) {
		args, err := edit(ctx, args, false)
		if err != nil {
			return nil, err
		}
		return inner.run(ctx, args)
	}
	tool.complete = func(ctx context.Context, args json.RawMessage, toShow bool) (json.RawMessage, error) {
		args, err := edit(ctx, args, toShow)
		if err != nil {
			return nil, err
		}
		return inner.completed(ctx, args, toShow)
	}
	if inner.check != nil {
		tool.check = func(args json.RawMessage) error {
			args, err := edit(context.Background(), args, false)
			if err != nil {
				return nil //nolint:nilerr // a value differs by caller, so only run can tell
			}
			return inner.check(args)
		}
	}
	return tool
}

func encodeIfSet(v any) json.RawMessage {
	if v == nil {
		return nil
	}
	data, _ := typeschema.Encode(v) // the override has been checked
	return data
}

// expandForCaller replaces the variables in a fixed value that differ by caller.
func expandForCaller(ctx context.Context, text string) (string, error) {
	if percaller.In(text) == nil {
		return text, nil
	}
	return valuesOfCall(ctx).Expand(text)
}

// overrideFor merges the overrides whose patterns match a tool, or returns nil if none does.
// Where they differ, a name wins over a pattern, and a longer pattern over a shorter.
func overrideFor(overrides map[string]Override, e *entry) *Override {
	var patterns []string
	for pattern := range overrides {
		if e.original.matches(pattern) {
			patterns = append(patterns, pattern)
		}
	}
	if patterns == nil {
		return nil
	}
	slices.SortFunc(patterns, func(a, b string) int {
		return cmp.Or(min(strings.Count(b, "*"), 1)-min(strings.Count(a, "*"), 1), len(a)-len(b), strings.Compare(a, b))
	})
	merged, properties := &Override{Arguments: map[string]ArgumentOverride{}}, toolschema.Properties(e.info.InputSchema)
	for _, pattern := range patterns {
		o := overrides[pattern]
		merged.Name, merged.Description = cmp.Or(o.Name, merged.Name), cmp.Or(o.Description, merged.Description)
		if !rawjson.IsNull(o.Annotations) {
			merged.Annotations = mergeAnnotations(merged.Annotations, o.Annotations).JSON()
		}
		for name, a := range o.Arguments {
			name, declared := argument.Declared(name, properties)
			if !declared && strings.Contains(pattern, "*") && argument.ListsAll(e.info.InputSchema) {
				if a.Fixed == nil {
					continue
				}
				a = ArgumentOverride{Fixed: json.RawMessage("null")} // this tool does not take it, and no caller may send it
			}
			earlier := merged.Arguments[name]
			if a.Fixed == nil && (a.Default == nil || earlier.Fixed != nil) { // only another fixed value undoes one
				a.Fixed, a.written, a.Default = earlier.Fixed, earlier.written, earlier.Default
			}
			a.Description = cmp.Or(a.Description, earlier.Description)
			merged.Arguments[name] = a
		}
	}
	return merged
}

// ToOpenAI returns the "tools" of a request to OpenAI's Chat Completions API, which
// takes at most 128.
//
// Like the other exports, it gives one definition for each tool, in order, and
// repairs what the provider would refuse in a schema, so that one odd tool never
// fails a whole request. Of tools with one name, only the first is exported.
func ToOpenAI(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return openAIFunction().With("function", head.With("parameters", toolschema.ForOpenAI(schema)).JSON())
	})
}

// ToOpenAIResponses returns the "tools" of a request to OpenAI's Responses API.
// Strict mode is off, since it would make every optional argument required.
func ToOpenAIResponses(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return append(openAIFunction(), head...).With("parameters", toolschema.ForOpenAI(schema)).With("strict", json.RawMessage("false"))
	})
}

func openAIFunction() rawjson.Object {
	return rawjson.Object{{Name: "type", Value: json.RawMessage(`"function"`)}}
}

// ToAnthropic returns the "tools" of a request to Anthropic's Messages API. An
// argument whose name Anthropic refuses gets another, and [Toolkit.Execute] changes
// it back before any middleware or tool sees it.
func ToAnthropic(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("input_schema", toolschema.ForAnthropic(schema))
	})
}

// ToGemini returns the "functionDeclarations" of a tool in a request to Gemini,
// which takes at most 512.
func ToGemini(tools []Tool) []json.RawMessage {
	return exportTools(tools, func(head rawjson.Object, schema json.RawMessage) rawjson.Object {
		return head.With("parametersJsonSchema", toolschema.ForGemini(schema))
	})
}

// exportTools calls define with each tool's name and description, and its schema.
func exportTools(tools []Tool, define func(head rawjson.Object, schema json.RawMessage) rawjson.Object) []json.RawMessage {
	definitions, seen := make([]json.RawMessage, 0, len(tools)), map[string]bool{}
	for _, tool := range tools {
		info := tool.Info()
		name := names.Derive("", info.Name, info.Name)
		if seen[name] {
			continue
		}
		seen[name] = true
		head := rawjson.Object{
			{Name: "name", Value: rawjson.Quote(name)},
			{Name: "description", Value: rawjson.Quote(cmp.Or(info.Description, info.Title, name))},
		}
		definitions = append(definitions, define(head, info.InputSchema).JSON())
	}
	return definitions
}

// OpenAISchema returns the tool's input schema as [ToOpenAI] repairs it, for an SDK or
// a framework that builds the rest of the definition itself.
func (t ToolInfo) OpenAISchema() json.RawMessage { return toolschema.ForOpenAI(t.InputSchema) }

// AnthropicSchema returns the tool's input schema as [ToAnthropic] repairs it.
func (t ToolInfo) AnthropicSchema() json.RawMessage { return toolschema.ForAnthropic(t.InputSchema) }

// GeminiSchema returns the tool's input schema as [ToGemini] repairs it.
func (t ToolInfo) GeminiSchema() json.RawMessage { return toolschema.ForGemini(t.InputSchema) }
