package toolmux

import (
	"context"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Tool is something that a model can call. Its methods may be called concurrently.
type Tool interface {
	Info() ToolInfo
	// Execute runs the tool on args, a JSON object that it must not change.
	Execute(ctx context.Context, args json.RawMessage) (*Result, error)
}

// A Source says where a tool comes from.
type Source string

// The sources of tools.
const (
	SourceMCP     Source = "mcp"
	SourceSkill   Source = "skill"
	SourceNative  Source = "native"
	SourceHTTP    Source = "http"
	SourceBuiltin Source = "builtin"
	SourceA2A     Source = "a2a"
)

// ToolInfo describes a tool. Its JSON form is MCP's tool object; for a tool of an
// MCP server, that keeps every field that the server sent, in the server's order.
type ToolInfo struct {
	Name         string
	Title        string
	Description  string
	InputSchema  json.RawMessage
	OutputSchema json.RawMessage
	Annotations  json.RawMessage // MCP's hints, such as {"readOnlyHint":true}
	Source       Source

	// Server is the configured name of the tool's MCP server, OpenAPI document or
	// agent, and OriginalName is what the tool is called there. Name derives from
	// them. Both are empty for other tools.
	Server       string
	OriginalName string

	definition rawjson.Object
}

// mcpToolInfo reads an MCP server's tool object. The caller sets Name.
func mcpToolInfo(server string, definition rawjson.Object) ToolInfo {
	return ToolInfo{
		Title:        definition.Text("title"),
		Description:  definition.Text("description"),
		InputSchema:  objectSchema(definition.Get("inputSchema")),
		OutputSchema: definition.Get("outputSchema"),
		Annotations:  definition.Get("annotations"),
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
	return o.With("inputSchema", objectSchema(t.InputSchema)).With("outputSchema", orNil(t.OutputSchema)).With("annotations", orNil(t.Annotations))
}

// orNil leaves out a field that is blank or null, for which clients reject the whole list.
func orNil(value json.RawMessage) json.RawMessage {
	if rawjson.IsNull(value) {
		return nil
	}
	return value
}

// objectSchema gives schema the type "object". Clients reject a whole list of
// tools for one input schema without it.
func objectSchema(schema json.RawMessage) json.RawMessage {
	o, err := rawjson.ParseObject(schema)
	switch {
	case err != nil:
		return json.RawMessage(`{"type":"object"}`)
	case o.Text("type") != "object":
		return o.With("type", json.RawMessage(`"object"`)).JSON()
	}
	return schema
}

// funcTool is a Tool made of its description and a function.
type funcTool struct {
	info ToolInfo
	run  func(context.Context, json.RawMessage) (*Result, error)
}

func (t *funcTool) Info() ToolInfo { return t.info }

func (t *funcTool) Execute(ctx context.Context, args json.RawMessage) (*Result, error) {
	return t.run(ctx, orEmpty(args))
}

// orEmpty reads missing or null arguments as {}.
func orEmpty(args json.RawMessage) json.RawMessage {
	if rawjson.IsNull(args) {
		return json.RawMessage("{}")
	}
	return args
}
