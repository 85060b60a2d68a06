package toolmux

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// An exposure is the part of a toolkit that an MCPServeConfig lets out.
type exposure struct {
	tk     *Toolkit
	cfg    *MCPServeConfig
	only   map[string]bool // nil for every tool
	search []Tool          // the tools that stand in for the list, if any
	always map[string]bool
}

func newExposure(tk *Toolkit, cfg *MCPServeConfig) *exposure {
	x := &exposure{tk: tk, cfg: cfg}
	cfg = cmp.Or(cfg, &MCPServeConfig{})
	x.always = setOf(cfg.AlwaysShow)
	if cfg.Tools != nil {
		x.only = setOf(cfg.Tools)
	}
	if cfg.Search {
		x.search = searchTools(tk, x.includes)
	}
	return x
}

func (x *exposure) includes(e *entry) bool { return x.only == nil || x.only[e.info.Name] }

// find returns the named tool if the caller may call it, listed or not.
func (x *exposure) find(caller *Caller, name string) *entry {
	if e := x.tk.catalog().byName[name]; e != nil && x.includes(e) && caller.mayUse(&e.info) {
		return e
	}
	return nil
}

func (x *exposure) findSearch(name string) Tool {
	if i := slices.IndexFunc(x.search, func(t Tool) bool { return t.Info().Name == name }); i >= 0 {
		return x.search[i]
	}
	return nil
}

// tools returns what the caller sees listed.
func (x *exposure) tools(caller *Caller) []Tool {
	tools := slices.Clone(x.search)
	for _, e := range x.tk.catalog().entries {
		shown := x.search == nil || x.always[e.info.Name] && x.findSearch(e.info.Name) == nil
		if shown && x.includes(e) && caller.mayUse(&e.info) {
			tools = append(tools, e)
		}
	}
	return tools
}

// servers returns the MCP servers whose resources, prompts and instructions the
// caller sees: those that it may use a tool of, or is granted whole.
func (x *exposure) servers(caller *Caller) []*mcpServer {
	used := map[string]bool{}
	for _, e := range x.tk.catalog().entries {
		if e.info.Source == SourceMCP && x.includes(e) && caller.mayUse(&e.info) {
			used[e.info.Server] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(x.tk.mcp.servers()), func(s *mcpServer) bool {
		return !used[s.name] && (x.only != nil || !caller.mayUseOn(s.name, "*"))
	})
}

// encodeTools returns MCP's array of tools. Old-era clients reject the whole of it
// for one output schema that is not an object's.
func encodeTools(tools []Tool, newEra bool) json.RawMessage {
	list := []byte{'['}
	for i, tool := range tools {
		if i > 0 {
			list = append(list, ',')
		}
		info := tool.Info()
		o := info.object()
		if !newEra && o.Object("outputSchema").Text("type") != "object" {
			o = o.Without("outputSchema")
		}
		list = o.Append(list)
	}
	return append(list, ']')
}

// resultFor returns MCP's result object. Old-era clients reject structured content
// that is not an object.
func resultFor(result *Result, newEra bool) rawjson.Object {
	o := result.object()
	if structured := result.Structured(); !newEra && structured != nil && !rawjson.IsObject(structured) {
		if len(result.Content()) == 0 { // it would be lost
			o = o.With("content", textContent(structured).Value)
		}
		return o.Without("structuredContent")
	}
	return o
}
