package toolmux

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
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
}

func (t *funcTool) Info() ToolInfo { return t.info }

func (t *funcTool) Execute(ctx context.Context, args json.RawMessage) (*Result, error) {
	return t.run(ctx, rawjson.OrEmpty(args))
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
