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

var errLongQuery = fmt.Errorf("a query or a name can have at most %d bytes; give a few words", search.MaxQuery)

// A Ranker orders the results of search_tools, such as by embeddings. It gets all the tools and
// skills that the caller may use, with those that match the query's words first and in the
// built-in order. It returns those that fit, best first, and may change the slice to do so.
type Ranker func(ctx context.Context, query string, tools []ToolInfo) ([]ToolInfo, error)

// SearchTools returns search_tools, call_tool and call_read_only_tool, for a model loop of your
// own to offer in place of a long list. They reach the tools that the context's [Caller] may use.
// All are bound to the call path, where the last two are one call, of the tool that they run.
func (tk *Toolkit) SearchTools() []Tool { return asTools(tk.search) }

func (tk *Toolkit) newSearchEntries() []*entry {
	newEntry := func(tool *funcTool) *entry {
		tool.info.Source = SourceBuiltin
		return tk.newEntry(tool, names.Origin{Kind: kindSearch, Item: tool.item()}, tool.info.Name)
	}
	readOnly := json.RawMessage(`{"readOnlyHint":true}`)
	searchTools := newEntry(&funcTool{run: tk.searchTools, info: ToolInfo{
		Name: "search_tools",
		Description: "Find tools for a task. Many more tools exist than are listed. " +
			"Gives the name, description and input schema of the best matches; run one with call_tool. " +
			`If a match is marked "shortened", give its name to see it whole. With no arguments, lists the servers.`,
		InputSchema: fmt.Appendf(nil, `{"type":"object","properties":{`+
			`"query":{"type":"string","description":"A few words for what the tool should do, or its name."},`+
			`"server":{"type":"string","description":"Search only this server or, with no query, list its tools."},`+
			`"name":{"type":"string","description":"Give this one tool, with its whole description and schema."},`+
			`"limit":{"type":"integer","minimum":1,"description":"How many tools to give: %d by default for a query, %d at most."},`+
			`"offset":{"type":"integer","minimum":0,"description":"The nextOffset of the last result, to go on from there."}}}`,
			defaultSearchLimit, maxSearchLimit),
		Annotations: readOnly,
	}})
	callSchema := json.RawMessage(`{"type":"object","properties":{` +
		`"name":{"type":"string","description":"The tool's name."},` +
		`"arguments":{"type":"object","additionalProperties":true,"description":"Arguments that fit the tool's input schema."}},` +
		`"required":["name"]}`)
	callTool := newEntry(&funcTool{info: ToolInfo{
		Name:        "call_tool",
		Description: "Run a tool that search_tools has found.",
		InputSchema: callSchema,
	}})
	callReadOnlyTool := newEntry(&funcTool{info: ToolInfo{
		Name:        "call_read_only_tool",
		Description: `Run a tool that search_tools has marked "readOnly". Prefer it to call_tool for those. It refuses all others.`,
		InputSchema: callSchema,
		Annotations: readOnly,
	}})
	callTool.target, callReadOnlyTool.target = namedTool, namedReadOnlyTool
	return []*entry{searchTools, callTool, callReadOnlyTool}
}

// searchEntriesFor returns the search tools as a caller is shown them: the description of
// search_tools names as many of that caller's servers as fit.
func (s *snapshot) searchEntriesFor(caller *Caller, x *exposure) []*entry {
	entries, info := slices.Clone(s.search), s.search[0].info
	servers := s.searchServers(caller, x)
	for i, server := range servers {
		separator := ", "
		if i == 0 {
			separator = "\n\nServers, with the number of their tools: "
		}
		const more = ", and more"
		item := fmt.Sprintf("%s%s (%d)", separator, server.Name, server.Tools)
		if len(info.Description)+len(item)+len(more) > maxToolDescription {
			info.Description += more
			break
		}
		info.Description += item
	}
	described := *entries[0]
	described.info, entries[0] = info, &described
	return entries
}

// searchServer names the group that a search shows a tool in.
func searchServer(info *ToolInfo) string {
	return cmp.Or(info.Server, string(info.Source), string(SourceNative))
}

// searchServers returns the groups in which the caller may use a tool, sorted by name.
func (s *snapshot) searchServers(caller *Caller, x *exposure) (servers []search.Server) {
	counts := map[string]int{}
	for _, e := range s.entries {
		if x.reaches(caller, e) {
			counts[searchServer(&e.info)] += 1 + len(s.skillsOf(e).folders())
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		servers = append(servers, search.Server{Name: name, Tools: counts[name]})
	}
	return servers
}

// A searchItem is what a search can find: a tool, or one skill of the skill tool.
type searchItem struct {
	entry *entry
	skill string    // its name, or "" for a tool
	info  *ToolInfo // a skill's is made up, with a name such as "skill:deploy"
}

// A searchIndex is the items of a snapshot, in the order of their documents.
type searchIndex struct {
	*search.Index
	items []searchItem
}

func (s *snapshot) newSearchIndex() *searchIndex {
	var items []searchItem
	var docs []search.Document
	for _, e := range s.entries {
		doc := search.Document{Name: e.info.Name, Alias: e.info.OriginalName, Title: cmp.Or(e.info.Title, annotatedTitle(&e.info))}
		skills := s.skillsOf(e).folders()
		if skills == nil { // the skill tool's description would compete with the skills that it names
			doc.Description, doc.Arguments = e.info.Description, search.ArgumentText(e.info.InputSchema)
		}
		items, docs = append(items, searchItem{entry: e, info: &e.info}), append(docs, doc)
		for _, f := range skills {
			item := skillItem(e, f.Name, f.Description)
			items = append(items, item)
			docs = append(docs, search.Document{Name: item.info.Name, Alias: f.Name, Description: f.Description})
		}
	}
	return &searchIndex{search.New(docs), items}
}

// annotatedTitle returns the title where MCP had it before 2025-06-18.
func annotatedTitle(info *ToolInfo) string {
	annotations, _ := rawjson.ParseObject(info.Annotations)
	return annotations.Text("title")
}

const skillItemSchema = `{"type":"object","properties":{` +
	`"file":{"type":"string","description":"Leave it out to load the skill's instructions."},"offset":{"type":"integer"}}}`

func skillItem(tool *entry, name, description string) searchItem {
	return searchItem{tool, name, &ToolInfo{
		Name: tool.info.Name + ":" + name, Description: description,
		InputSchema: json.RawMessage(skillItemSchema), Annotations: tool.info.Annotations, Source: SourceSkill,
	}}
}

// findItem returns what a search gives under that name, if the caller may use it.
func (s *snapshot) findItem(caller *Caller, x *exposure, name string) (searchItem, error) {
	tool, skill, isSkill := strings.Cut(name, ":") // no tool's name has a colon
	if e := s.byName[tool]; x.reaches(caller, e) {
		if !isSkill {
			return searchItem{entry: e, info: &e.info}, nil
		}
		for _, f := range s.skillsOf(e).folders() {
			if f.Name == skill {
				return skillItem(e, f.Name, f.Description), nil
			}
		}
	}
	return searchItem{}, fmt.Errorf("%w: %.200q%s", ErrToolNotFound, name, cmp.Or(s.whyUnknown(caller, x, name), "; search_tools gives the names"))
}

func (item searchItem) hit() search.Hit {
	return search.Hit{
		Name: item.info.Name, Description: item.info.Description, InputSchema: toolschema.AsObject(item.info.InputSchema),
		ReadOnly: item.info.Hints().ReadOnly, Shortened: item.info.wholeInputSchema() != nil,
	}
}

type searchArgs struct {
	Query  string  `json:"query"`
	Server string  `json:"server"`
	Name   string  `json:"name"`
	Limit  float64 `json:"limit"`
	Offset float64 `json:"offset"`
}

func (tk *Toolkit) searchTools(ctx context.Context, args json.RawMessage) (*Result, error) {
	var in searchArgs
	if err := typeschema.Decode(args, &in); err != nil {
		return nil, invalidArguments(err)
	}
	if in.Limit < 0 || in.Offset < 0 {
		return nil, invalidArguments(errors.New("limit and offset can't be negative"))
	}
	if len(in.Query) > search.MaxQuery {
		return nil, invalidArguments(errLongQuery)
	}
	in.Query = strings.TrimSpace(in.Query)
	reply, err := tk.searchReply(ctx, &in)
	if err != nil {
		return nil, err
	}
	return JSONResult(reply)
}

func (tk *Toolkit) searchReply(ctx context.Context, in *searchArgs) (json.RawMessage, error) {
	s, rec := tk.listedFor(ctx), recordFrom(ctx)
	caller, x := &rec.call.Caller, rec.exposure
	if in.Name != "" {
		item, err := s.findItem(caller, x, in.Name)
		if err != nil {
			return nil, err
		}
		hit := item.hit()
		if hit.Shortened {
			hit.InputSchema, hit.Shortened = item.info.wholeInputSchema(), false
		}
		return search.Whole(hit, orNil(item.info.OutputSchema)), nil
	}
	offset, limit := int(min(in.Offset, 1<<30)), int(min(in.Limit, maxSearchLimit))
	if in.Query == "" && in.Server == "" {
		servers := s.searchServers(caller, x)
		return search.Servers(search.PageOf(servers, offset, len(servers))), nil
	}
	if in.Query != "" {
		limit = cmp.Or(limit, defaultSearchLimit)
	}
	limit = cmp.Or(limit, maxSearchLimit)
	found, err := s.index().find(ctx, in.Query, offset+limit+1, tk.opts.Ranker, func(item *searchItem) bool {
		return (in.Server == "" || in.Server == searchServer(item.info)) && x.reaches(caller, item.entry)
	})
	if err != nil {
		return nil, err
	}
	if len(found) == 0 { // the servers show the model where else to look
		servers := s.searchServers(caller, x)
		if in.Server != "" && !slices.ContainsFunc(servers, func(s search.Server) bool { return s.Name == in.Server }) {
			return nil, fmt.Errorf("there is no server %.200q; with no arguments, search_tools lists the servers", in.Server)
		}
		return search.Servers(search.PageOf(servers, 0, len(servers))), nil
	}
	page := search.PageOf(found, offset, limit)
	hits := make([]search.Hit, len(page.Items))
	for i, item := range page.Items {
		hits[i] = item.hit()
	}
	return search.Tools(search.Page[search.Hit]{Items: hits, Offset: offset, More: page.More}), nil
}

// find returns the allowed items that fit a query, best first, or all of them for no query.
// It may stop at limit.
func (x *searchIndex) find(ctx context.Context, query string, limit int, ranker Ranker, allow func(*searchItem) bool) ([]*searchItem, error) {
	if ranker != nil {
		limit = len(x.items) + 1
	}
	var found []*searchItem
	taken := map[string]*searchItem{}
	take := func(item *searchItem) { found, taken[item.info.Name] = append(found, item), item }
	for _, i := range x.Search(query, limit, func(i int) bool { return allow(&x.items[i]) }) {
		take(&x.items[i])
	}
	if query != "" && ranker == nil {
		return found, nil
	}
	for i := range x.items {
		if item := &x.items[i]; len(found) < limit && taken[item.info.Name] == nil && allow(item) {
			take(item)
		}
	}
	if query == "" {
		return found, nil
	}
	infos := make([]ToolInfo, len(found))
	for i, item := range found {
		infos[i] = *item.info
	}
	infos, err := ranker(ctx, query, infos)
	if err != nil {
		return nil, fmt.Errorf("ranking the tools: %w", err)
	}
	found = found[:0]
	for _, info := range infos {
		if item := taken[info.Name]; item != nil { // a ranker can't add a tool, or give one twice
			found = append(found, item)
			delete(taken, info.Name)
		}
	}
	return found, nil
}

// namedTool returns the tool that the arguments of call_tool name, and that tool's arguments.
func namedTool(s *snapshot, caller *Caller, x *exposure, args json.RawMessage) (*entry, json.RawMessage, error) {
	in, _ := rawjson.ParseObject(args) // the call path has checked them
	for _, m := range in {
		if m.Name != "name" && m.Name != "arguments" { // or the tool would run without it
			return nil, nil, invalidArguments(fmt.Errorf(`%q belongs inside "arguments"`, m.Name))
		}
	}
	item, err := s.findItem(caller, x, in.Text("name"))
	if err != nil {
		return nil, nil, err
	}
	args = in.Get("arguments")
	if bytes.HasPrefix(args, []byte(`"`)) { // models often write the object as JSON text
		args = bytes.TrimSpace([]byte(rawjson.Unquote(args)))
	}
	if item.skill == "" {
		return item.entry, args, nil
	}
	skillArgs, err := rawjson.ParseObject(rawjson.OrEmpty(args))
	if err != nil {
		return nil, nil, invalidArguments(err)
	}
	return item.entry, skillArgs.Without("name").With("name", rawjson.Quote(item.skill)).JSON(), nil
}

// namedReadOnlyTool is namedTool for call_read_only_tool.
func namedReadOnlyTool(s *snapshot, caller *Caller, x *exposure, args json.RawMessage) (*entry, json.RawMessage, error) {
	e, args, err := namedTool(s, caller, x, args)
	if err == nil && !e.info.Hints().ReadOnly {
		return nil, nil, fmt.Errorf("tool %q did not run: it is not marked read-only; use call_tool", e.info.Name)
	}
	return e, args, err
}
