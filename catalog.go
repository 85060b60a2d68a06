package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/auditlog"
)

// A state is all that a toolkit has been given, at one moment. It never changes, so a
// reload takes effect all at once: the sources, who may call, and what is served.
type state struct {
	version    uint64
	config     *Config // the toolkit's own copy
	configured bool    // it has had its first config
	own        []*funcTool
	mounts     []*mount // in order of precedence
	callers    *callers
	rules      *ruleSet        // nil for none
	audit      *auditlog.Trail // nil for none
	exposure   *exposure       // of the config's mcpServer section
}

// A snapshot is a toolkit at one moment: its state, and what its sources had then, under
// the exposed names. It never changes.
type snapshot struct {
	*state
	entries   []*entry
	search    []*entry
	byName    map[string]*entry
	byOrigin  map[names.Origin]*entry // also has those that are replaced, and the search tools
	servers   []gateway.Server        // the enabled MCP servers, sorted by name
	prompts   []gateway.Prompt
	index     func() *searchIndex         // of entries; built at the first search
	byOwnName func() map[[2]string]*entry // by server and [entry.ownName]; built at the first use

	toolNames, promptNames names.Allocator // as they stand after it
	variant                string          // says which lists of a client's own it has; "" for none
	variants               variants
}

// An entry is a tool under its exposed name. As a [Tool], it is bound to its toolkit's call path.
type entry struct {
	tk       *Toolkit
	tool     *funcTool
	info     ToolInfo
	original *ToolInfo    // info before any transform or override; patterns match this
	appOnly  bool         // it is for an app's page, and must stay from models
	origin   names.Origin // the same in each snapshot
	replaces names.Origin // of the configured tool that this one stands in for, if any

	// target is set for the search tools that stand for the tool that their arguments name.
	target func(*snapshot, *Caller, *exposure, json.RawMessage) (*entry, json.RawMessage, error)
	// hasRenamedArgs reports whether a schema export renames any of the arguments.
	hasRenamedArgs func() bool
	rules          *atomic.Pointer[toolRules] // see rulesOf
}

// The kinds of origin besides those of the config's sections.
const (
	kindOwn    = "own"
	kindSearch = "search"
)

func (tk *Toolkit) newEntry(tool *funcTool, origin names.Origin, name string) *entry {
	e := &entry{tk: tk, tool: tool, info: tool.info, origin: origin, rules: new(atomic.Pointer[toolRules])}
	e.info.Name, e.original, e.appOnly = name, &e.info, !wire.VisibleTo(e.info.Meta, "model")
	e.hasRenamedArgs = sync.OnceValue(func() bool { return toolschema.Renames(e.info.InputSchema) })
	return e
}

func (e *entry) Info() ToolInfo { return e.info }

func (e *entry) Execute(ctx context.Context, args json.RawMessage) (*Result, error) {
	from := recordFrom(ctx)
	fromReplacement := from.entry != nil && from.entry.tk == e.tk && from.entry.replaces == e.origin
	current, err := e.tk.lookUp(ctx, from.client.MCP, everything.in, e.info.Name, func(s *snapshot) *entry {
		if current := s.byOrigin[e.origin]; current != nil && (fromReplacement || current.allows(&from.call.Caller)) {
			return current
		}
		return nil
	})
	if err != nil {
		return nil, e.tk.reportRefusal(ctx, from, e.info, args, err)
	}
	if fromReplacement { // this call has been through the middleware
		if err := e.tk.enforceAgain(ctx, from, current, args); err != nil {
			return from.outcome(ctx, nil, err)
		}
		result, err := current.tool.Execute(ctx, args)
		return from.outcome(ctx, result, err)
	}
	return e.tk.run(ctx, from, everything, current, args)
}

// allows reports whether a caller may use the tool. Every caller has the search tools.
func (e *entry) allows(caller *Caller) bool {
	return e.origin.Kind == kindSearch || caller.mayUse(e.original)
}

func asTools(entries []*entry) []Tool {
	tools := make([]Tool, len(entries))
	for i, e := range entries {
		tools[i] = e
	}
	return tools
}

// update replaces the state by an edited copy, unless edit fails, and tells the watchers.
func (tk *Toolkit) update(edit func(next *state) error) error {
	tk.mu.Lock()
	next := *tk.state.Load()
	next.version++
	err := edit(&next)
	if err == nil {
		tk.state.Store(&next)
	}
	tk.mu.Unlock()
	if err != nil {
		return err
	}
	for _, w := range tk.watching() {
		if w.changed != nil {
			w.changed()
		}
	}
	return nil
}

// swap is update for an edit that can't fail.
func (tk *Toolkit) swap(edit func(next *state)) {
	_ = tk.update(func(next *state) error {
		edit(next)
		return nil
	})
}

// changed says that a source has other tools, which outdates the snapshot.
func (tk *Toolkit) changed() { tk.swap(func(*state) {}) }

// snapshot returns the toolkit as it is now, for a client with no lists of its own. A change only outdates the last snapshot,
// so that many changes in a row cost one build. Those who need it meanwhile share that build.
func (tk *Toolkit) snapshot() *snapshot {
	for version := tk.state.Load().version; ; {
		if s := tk.current.Load(); s != nil && s.version >= version {
			return s
		}
		_, _, _ = tk.builds.Do("", func() (any, error) {
			st := tk.state.Load()
			var servers []gateway.Server
			for _, server := range st.servers() {
				servers = append(servers, gateway.Server{Server: server, Listing: server.Listing()})
			}
			tk.current.Store(tk.newSnapshot(st, servers, cmp.Or(tk.current.Load(), &snapshot{}), ""))
			return nil, nil
		})
	}
}

// newSnapshot returns the snapshot of a state, with these lists of its servers. What last has a name for keeps that name.
func (tk *Toolkit) newSnapshot(st *state, servers []gateway.Server, last *snapshot, variant string) *snapshot {
	s := &snapshot{
		state: st, servers: servers, search: tk.search, byName: map[string]*entry{}, byOrigin: map[names.Origin]*entry{},
		toolNames: last.toolNames, promptNames: last.promptNames, variant: variant,
	}
	s.index, s.byOwnName = sync.OnceValue(s.newSearchIndex), sync.OnceValue(s.indexOwnNames)
	for _, e := range tk.search {
		s.byOrigin[e.origin] = e
	}
	s.addTools(tk)
	s.reshape(tk)
	s.addPrompts()
	return s
}

// addTools names the toolkit's own tools, and those of its sources that they do not replace.
func (s *snapshot) addTools(tk *Toolkit) {
	standIns := map[toolIdentity]*funcTool{}
	for _, tool := range s.own {
		standIns[identityOf(&tool.info)] = tool
		standIns[toolIdentity{source: SourceBuiltin, name: tool.info.Name}] = tool
	}
	sources, tools := []names.Source{{Kind: kindOwn, Own: true}}, [][]*funcTool{s.own}
	replaced := map[*funcTool]names.Origin{} // by the tool that replaces it
	for _, m := range s.mounts {
		source := m.naming()
		var kept []*funcTool
		for _, tool := range s.toolsOf(m) {
			if standIn := standIns[identityOf(&tool.info)]; standIn != nil {
				origin := names.Origin{Kind: m.kind, Server: m.name, Item: tool.item()}
				replaced[standIn], s.byOrigin[origin] = origin, tk.newEntry(tool, origin, source.Natural(tool.info.Name))
				continue
			}
			kept = append(kept, tool)
			if m.kind == kindHTTP { // a builtin gives way to it too
				standIns[toolIdentity{source: SourceBuiltin, name: tool.info.Name}] = tool
			}
		}
		sources, tools = append(sources, source), append(tools, kept)
	}
	excluded := setOf(tk.opts.Exclude)
	for i, assigned := range assignNames(&s.toolNames, sources, tools) {
		for j, item := range assigned {
			if item.Name != "" && !excluded[item.Name] && !excluded[sources[i].Natural(item.Origin.Item.Name)] {
				e := tk.newEntry(tools[i][j], item.Origin, item.Name)
				e.replaces = replaced[e.tool]
				s.entries, s.byName[item.Name], s.byOrigin[item.Origin] = append(s.entries, e), e, e
			}
		}
	}
}

// assignNames names the tools of each source. Until then, a tool has the name that its source gives it.
func assignNames(allocator *names.Allocator, sources []names.Source, tools [][]*funcTool) [][]names.Assignment {
	for i := range sources {
		for _, tool := range tools[i] {
			sources[i].Items = append(sources[i].Items, tool.item())
		}
	}
	return allocator.Assign(sources)
}

// A toolIdentity is the same for a configured tool and for one that stands in for it.
type toolIdentity struct {
	source       Source // only of a tool with no server
	server, name string
}

func identityOf(info *ToolInfo) toolIdentity {
	if info.Server != "" {
		return toolIdentity{server: info.Server, name: info.OriginalName}
	}
	return toolIdentity{source: info.Source, name: info.Name}
}

func (s *snapshot) toolsOf(m *mount) []*funcTool {
	server, ok := m.source.(*mcpSource)
	if !ok {
		return m.source.tools()
	}
	i, _ := slices.BinarySearchFunc(s.servers, m.name, func(s gateway.Server, name string) int { return cmp.Compare(s.Name, name) })
	return server.toolsIn(s.servers[i].Listing)
}

// addPrompts names the prompts of the MCP servers.
func (s *snapshot) addPrompts() {
	var sources []names.Source
	for _, m := range s.mounts {
		if _, ok := m.source.(*mcpSource); ok {
			source := m.naming()
			for _, prompt := range s.servers[len(sources)].Listing.Prompts {
				source.Items = append(source.Items, names.Item{Name: prompt.Text("name")})
			}
			sources = append(sources, source)
		}
	}
	for i, assigned := range s.promptNames.Assign(sources) {
		for j, item := range assigned {
			if server := s.servers[i]; item.Name != "" {
				s.prompts = append(s.prompts, gateway.Prompt{Name: item.Name, Server: server.Server, Definition: server.Listing.Prompts[j]})
			}
		}
	}
}

// An exposure is the part of a toolkit that one route lets out.
type exposure struct {
	only    map[string]bool // nil for every tool
	search  bool            // the search tools are listed in place of the tools
	always  map[string]bool // the tools that are listed beside them
	apps    bool            // the client shows pages, and keeps their tools from its model
	maxName int             // the length that longer names are cut to, or 0

	endpoints map[string]EndpointConfig // those that narrow this one further
	patterns  []string                  // of an endpoint; nil for every tool
	server    string                    // of an endpoint that serves one server alone, or ""
}

// everything is the exposure of a call from Go.
var everything = &exposure{}

// exposureWithSearch returns the exposure for a call from Go that may be of a search tool. Another tool of that name comes first.
func (tk *Toolkit) exposureWithSearch(name string) *exposure {
	return &exposure{search: tk.snapshot().byName[name] == nil}
}

func setOf(list []string) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, s := range list {
		set[s] = true
	}
	return set
}

// reaches reports whether a caller can get at an entry, which may be nil, through the exposure.
func (x *exposure) reaches(caller *Caller, e *entry) bool {
	return e != nil && (x.apps || !e.appOnly) && (x.only == nil || x.only[e.info.Name]) && e.allows(caller) && x.covers(e.original)
}

// in returns x, for a route whose exposure is the same in every state.
func (x *exposure) in(*state) *exposure { return x }

// to returns the exposure as it is for an MCP client, which may be nil.
func (x *exposure) to(client ask.MCPClient) *exposure {
	if !showsPages(client) {
		return x
	}
	withApps := *x
	withApps.apps = true
	return &withApps
}

func showsPages(client ask.MCPClient) bool {
	return client != nil && wire.HasExtension(client.Capabilities(), wire.Apps)
}

// covers reports whether a tool is part of the exposure's endpoint, if it has one.
func (x *exposure) covers(tool *ToolInfo) bool {
	return (x.server == "" || x.server == tool.Server) && (x.patterns == nil || slices.ContainsFunc(x.patterns, tool.matches))
}

// endpoint returns the part of the exposure that is served at /mcp/name, or nil if there is none.
func (x *exposure) endpoint(st *state, name string) *exposure {
	config, named := x.endpoints[name]
	narrowed := &exposure{only: x.only, maxName: x.maxName, patterns: config.Tools, search: config.Search}
	if config.Search {
		narrowed.always = setOf(config.AlwaysShow)
	}
	switch {
	case named && config.Tools != nil:
	case st.config.hasServer(name):
		narrowed.server = name
	default:
		return nil
	}
	return narrowed
}

// usesOwnNames reports whether tools have the names that their server gives them. A search gives the toolkit's.
func (x *exposure) usesOwnNames() bool { return x.server != "" && !x.search }

// nameOf returns what the exposure calls an entry.
func (x *exposure) nameOf(e *entry) string { return names.Fit(x.wholeNameOf(e), x.maxName) }

func (x *exposure) wholeNameOf(e *entry) string {
	if x.usesOwnNames() {
		return e.ownName()
	}
	return e.info.Name
}

// ownName returns the name that the tool's server gives it, unless it has been renamed on purpose.
func (e *entry) ownName() string {
	if e.info.Name != e.original.Name {
		return e.info.Name
	}
	return e.info.OriginalName
}

func (s *snapshot) indexOwnNames() map[[2]string]*entry {
	index := map[[2]string]*entry{}
	for _, e := range s.entries {
		if key := [2]string{e.info.Server, e.ownName()}; index[key] == nil {
			index[key] = e
		}
	}
	return index
}

// find returns the named tool if the caller may call it, listed or not, and otherwise nil.
func (s *snapshot) find(caller *Caller, x *exposure, name string) *entry {
	for _, e := range s.search {
		if x.search && e.info.Name == name {
			return e
		}
	}
	e := s.byName[name]
	if x.usesOwnNames() {
		e = s.byOwnName()[[2]string{x.server, name}]
	}
	if e == nil && x.maxName > 0 && len(name) == x.maxName {
		e = s.findCut(x, name)
	}
	if x.reaches(caller, e) {
		return e
	}
	return nil
}

// findCut returns the tool whose name an exposure has cut to that, or nil.
func (s *snapshot) findCut(x *exposure, name string) *entry {
	start := name[:max(0, strings.LastIndexByte(name, '_'))] // without its hash
	for _, e := range s.entries {
		if strings.HasPrefix(x.wholeNameOf(e), start) && x.covers(e.original) && x.nameOf(e) == name {
			return e
		}
	}
	return nil
}

// listed returns the tools that a caller is shown.
func (s *snapshot) listed(caller *Caller, x *exposure) (listed []*entry) {
	if x.search {
		listed = s.searchEntriesFor(caller, x)
	}
	for _, e := range s.entries {
		if (!x.search || x.always[e.info.Name]) && s.find(caller, x, x.wholeNameOf(e)) == e {
			listed = append(listed, e)
		}
	}
	return listed
}
