package toolmux

import (
	"context"
	"encoding/json"
	"slices"
	"sync"

	"github.com/toolmux/toolmux/internal/names"
)

// A catalog is the tools of a toolkit at one moment. It never changes.
type catalog struct {
	config  *Config
	entries []*entry
	byName  map[string]*entry
	search  searchIndex
}

// An entry is a tool under its exposed name, bound to its toolkit's call path.
type entry struct {
	tk   *Toolkit
	tool Tool
	info ToolInfo

	// renamed reports whether a schema export renames any of the arguments.
	renamed func() bool
}

func (e *entry) Info() ToolInfo { return e.info }

func (e *entry) Execute(ctx context.Context, args json.RawMessage) (*Result, error) {
	return e.tk.Execute(ctx, e.info.Name, args)
}

// catalog returns the current catalog. A change only discards it, so that many
// changes in a row cost one rebuild.
func (tk *Toolkit) catalog() *catalog {
	if c := tk.current.Load(); c != nil {
		return c
	}
	tk.mu.Lock()
	defer tk.mu.Unlock()
	c := tk.current.Load()
	if c == nil {
		c = tk.newCatalog(slices.Concat(tk.own, tk.sources.tools(), tk.mcp.Tools()))
		tk.current.Store(c)
	}
	return c
}

// newCatalog names the tools, which come in order of precedence. Of two with one
// name, a later builtin gives way and any other gets a hash of its origin.
func (tk *Toolkit) newCatalog(tools []Tool) *catalog {
	c := &catalog{config: tk.sources.config, byName: make(map[string]*entry, len(tools))}
	for _, tool := range tools {
		e := &entry{tk: tk, tool: tool, info: tool.Info()}
		info := &e.info
		e.renamed = sync.OnceValue(func() bool { return hasRenamedArgs(info.InputSchema) })
		if tk.excluded(info) || c.byName[info.Name] != nil && info.Source == SourceBuiltin {
			continue
		}
		for info.Name = names.Derive("", info.Name, info.Name); c.byName[info.Name] != nil; {
			info.Name = names.Hashed(info.Name, string(info.Source), info.Server, info.OriginalName, info.Name)
		}
		if !tk.excluded(info) {
			c.entries, c.byName[info.Name] = append(c.entries, e), e
		}
	}
	return c
}

func (tk *Toolkit) excluded(info *ToolInfo) bool { return tk.exclude[info.Name] }

// toolsFor returns the tools that the caller may use.
func (c *catalog) toolsFor(caller *Caller) []Tool {
	tools := make([]Tool, 0, len(c.entries))
	for _, e := range c.entries {
		if caller.mayUse(&e.info) {
			tools = append(tools, e)
		}
	}
	return tools
}
