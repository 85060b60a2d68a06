package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/search"
)

const (
	defaultSearchLimit = 5
	maxSearchLimit     = 50
)

// SearchTools returns search_tools and call_tool, for a model loop of your own to offer
// in place of a long list. They reach the tools that the context's [Caller] may use.
// Both are bound to the call path, where call_tool is one call, of the tool that it runs.
func (tk *Toolkit) SearchTools() []Tool { return asTools(tk.search) }

func (tk *Toolkit) newSearchEntries() []*entry {
	newEntry := func(tool *funcTool) *entry {
		return tk.newEntry(tool, names.Origin{Kind: kindSearch, Item: tool.item()}, tool.info.Name)
	}
	searchTools := newEntry(&funcTool{run: tk.searchTools, info: ToolInfo{
		Name: "search_tools",
		Description: "Find tools for a task. Many more tools exist than are listed. " +
			"Gives the name, description and input schema of the best matches; run one with call_tool.",
		InputSchema: fmt.Appendf(nil, `{"type":"object","properties":{`+
			`"query":{"type":"string","description":"A few words for what the tool should do, or its name."},`+
			`"limit":{"type":"integer","minimum":1,"description":"How many tools to give: %d by default, %d at most."}},`+
			`"required":["query"]}`, defaultSearchLimit, maxSearchLimit),
		Annotations: json.RawMessage(`{"readOnlyHint":true}`),
		Source:      SourceBuiltin,
	}})
	callTool := newEntry(&funcTool{info: ToolInfo{
		Name:        "call_tool",
		Description: "Run a tool that search_tools has found.",
		InputSchema: json.RawMessage(`{"type":"object","properties":{` +
			`"name":{"type":"string","description":"The tool's name."},` +
			`"arguments":{"type":"object","additionalProperties":true,"description":"Arguments that fit the tool's input schema."}},` +
			`"required":["name"]}`),
		Source: SourceBuiltin,
	}})
	callTool.target = namedTool
	return []*entry{searchTools, callTool}
}

func (tk *Toolkit) searchTools(ctx context.Context, args json.RawMessage) (*Result, error) {
	var in struct {
		Query string  `json:"query"`
		Limit float64 `json:"limit"`
	}
	if err := typeschema.Decode(args, &in); err != nil {
		return nil, invalidArguments(err)
	}
	if strings.TrimSpace(in.Query) == "" || in.Limit < 0 {
		return nil, invalidArguments(errors.New("query must say what to look for, and limit must be at least 1"))
	}
	s, rec := tk.snapshot(), recordFrom(ctx)
	limit := cmp.Or(int(min(in.Limit, maxSearchLimit)), defaultSearchLimit)
	reachable := func(i int) bool { return rec.exposure.reaches(&rec.call.Caller, s.entries[i]) }
	var found []json.RawMessage
	for _, i := range s.index().Search(in.Query, limit, reachable) {
		info := &s.entries[i].info
		found = append(found, rawjson.Object{
			{Name: "name", Value: rawjson.Quote(info.Name)},
			{Name: "description", Value: rawjson.Quote(info.Description)},
			{Name: "inputSchema", Value: toolschema.AsObject(info.InputSchema)},
		}.JSON())
	}
	return JSONResult(rawjson.Object{{Name: "tools", Value: rawjson.Array(found...)}})
}

// namedTool returns the tool that the arguments of call_tool name, and that tool's arguments.
func namedTool(s *snapshot, caller *Caller, x *exposure, args json.RawMessage) (*entry, json.RawMessage, error) {
	in, _ := rawjson.ParseObject(args) // the call path has checked them
	for _, m := range in {
		if m.Name != "name" && m.Name != "arguments" { // or the tool would run without it
			return nil, nil, invalidArguments(fmt.Errorf(`%q belongs inside "arguments"`, m.Name))
		}
	}
	e := s.byName[in.Text("name")]
	if !x.reaches(caller, e) {
		return nil, nil, fmt.Errorf("%w: %q; search_tools gives the names", ErrToolNotFound, in.Text("name"))
	}
	return e, in.Get("arguments"), nil
}

func newSearchIndex(entries []*entry) *search.Index {
	docs := make([]search.Document, len(entries))
	for i, e := range entries {
		var arguments []string
		schema, _ := rawjson.ParseObject(e.info.InputSchema)
		for _, p := range schema.Object("properties") {
			property, _ := rawjson.ParseObject(p.Value)
			arguments = append(arguments, p.Name, property.Text("description"))
		}
		docs[i] = search.Document{Name: e.info.Name, Description: e.info.Title + " " + e.info.Description, Arguments: strings.Join(arguments, " ")}
	}
	return search.New(docs)
}
