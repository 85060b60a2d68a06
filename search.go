package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/source/search"
)

const (
	defaultSearchLimit = 5
	maxSearchLimit     = 50
)

// SearchTools returns search_tools and call_tool, for a model loop of your own to
// offer in place of a long list. They reach the tools that the context's [Caller]
// may use. Execute them directly: the middleware sees the tool that call_tool runs.
func (tk *Toolkit) SearchTools() []Tool { return searchTools(tk, func(*entry) bool { return true }) }

// searchTools returns search_tools and call_tool for the entries that allow picks.
func searchTools(tk *Toolkit, allow func(*entry) bool) []Tool {
	s := &searcher{tk: tk, allow: allow}
	return []Tool{
		&funcTool{ToolInfo{
			Name: "search_tools",
			Description: "Find tools for a task. Many more tools exist than are listed. " +
				"Gives the name, description and input schema of the best matches; run one with call_tool.",
			InputSchema: fmt.Appendf(nil, `{"type":"object","properties":{`+
				`"query":{"type":"string","description":"A few words for what the tool should do, or its name."},`+
				`"limit":{"type":"integer","minimum":1,"description":"How many tools to give: %d by default, %d at most."}},`+
				`"required":["query"]}`, defaultSearchLimit, maxSearchLimit),
			Annotations: json.RawMessage(`{"readOnlyHint":true}`),
			Source:      SourceBuiltin,
		}, s.search},
		&funcTool{ToolInfo{
			Name:        "call_tool",
			Description: "Run a tool that search_tools has found.",
			InputSchema: json.RawMessage(`{"type":"object","properties":{` +
				`"name":{"type":"string","description":"The tool's name."},` +
				`"arguments":{"type":"object","additionalProperties":true,"description":"Arguments that fit the tool's input schema."}},` +
				`"required":["name"]}`),
			Source: SourceBuiltin,
		}, s.call},
	}
}

type searcher struct {
	tk    *Toolkit
	allow func(*entry) bool
}

func (s *searcher) reaches(caller *Caller, e *entry) bool {
	return e != nil && s.allow(e) && caller.mayUse(&e.info)
}

func (s *searcher) search(ctx context.Context, args json.RawMessage) (*Result, error) {
	if s.tk.closed() {
		return nil, ErrClosed
	}
	var in struct {
		Query string  `json:"query"`
		Limit float64 `json:"limit"`
	}
	if err := typeschema.Decode(args, &in); err != nil {
		return ErrorResult(fmt.Errorf("invalid arguments: %w", err)), nil
	}
	if strings.TrimSpace(in.Query) == "" || in.Limit < 0 {
		return ErrorResult(errors.New("invalid arguments: query must say what to look for, and limit must be at least 1")), nil
	}
	c, caller := s.tk.catalog(), &routeFrom(ctx).caller
	limit := cmp.Or(int(min(in.Limit, maxSearchLimit)), defaultSearchLimit)
	var found []json.RawMessage
	for _, i := range c.search.of(c.entries).Search(in.Query, limit, func(i int) bool { return s.reaches(caller, c.entries[i]) }) {
		info := &c.entries[i].info
		found = append(found, rawjson.Object{
			{Name: "name", Value: rawjson.Quote(info.Name)},
			{Name: "description", Value: rawjson.Quote(info.Description)},
			{Name: "inputSchema", Value: objectSchema(info.InputSchema)},
		}.JSON())
	}
	return JSONResult(rawjson.Object{{Name: "tools", Value: rawjson.Array(found...)}})
}

func (s *searcher) call(ctx context.Context, args json.RawMessage) (*Result, error) {
	in, err := rawjson.ParseObject(args)
	if err != nil {
		return ErrorResult(fmt.Errorf("invalid arguments: %w", err)), nil
	}
	for _, m := range in {
		if m.Name != "name" && m.Name != "arguments" { // or the tool would run without it
			return ErrorResult(fmt.Errorf(`invalid arguments: %q belongs inside "arguments"`, m.Name)), nil
		}
	}
	if name := in.Text("name"); s.reaches(&routeFrom(ctx).caller, s.tk.catalog().byName[name]) {
		if result, err := s.tk.Execute(ctx, name, in.Get("arguments")); !errors.Is(err, ErrToolNotFound) {
			return result, err
		}
	}
	return ErrorResult(fmt.Errorf("%w: %q; search_tools gives the names", ErrToolNotFound, in.Text("name"))), nil
}

// A searchIndex is the index of one catalog, built on the first search.
type searchIndex struct {
	once  sync.Once
	index *search.Index
}

func (x *searchIndex) of(entries []*entry) *search.Index {
	x.once.Do(func() {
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
		x.index = search.New(docs)
	})
	return x.index
}
