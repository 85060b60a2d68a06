package toolmux

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/singleflight"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/httpx/guard"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/gateway"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/auditlog"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

var (
	// ErrToolNotFound says that there is no such tool, or none that the caller may use.
	ErrToolNotFound = errors.New("unknown tool")
	// ErrClosed says that the toolkit has been closed.
	ErrClosed = errors.New("the toolkit is closed")
)

// Options configures [New]. The zero value gives an empty toolkit.
type Options struct {
	Config     *Config      // the servers and other sources to load
	Tools      []Tool       // your own tools
	Skills     *Skills      // from LoadSkills, for a config that names none
	Exclude    []string     // the names of tools to drop
	Middleware []Middleware // the first is the outermost
	WaitFor    WaitFor      // answers the requests of calls made from Go
	Logger     *slog.Logger // nil logs nothing

	// Transform sees each tool of any source, under its exposed name, whenever the list of
	// tools is made. It returns the tool, another to take its place, such as one from [Wrap],
	// or nil to drop it. Callers and rules still know the tool by its original names.
	// The tool that it gets runs without the middleware. Transform must not call the toolkit.
	Transform func(Tool) Tool

	// Ranker orders the results of search_tools. By default they are ranked by their words.
	Ranker Ranker

	// WrapTool wraps the tool alone, after the rate limit and the rules have let its call through.
	// They do not see what it changes. It is for watching: use Middleware to edit or refuse a call.
	WrapTool Middleware

	// WrapRun wraps each run of a [Client] that has this toolkit, as in an A2A task. It calls run
	// once, with the model or a wrapper of it, and returns its error.
	WrapRun func(ctx context.Context, model Model, run func(context.Context, Model) error) error

	// OnEvent hears of every call, read, prompt, question, answer, refusal and reload, on
	// every route. It may be called concurrently, and the call waits for it. It must not
	// reload or close the toolkit.
	OnEvent func(context.Context, Event)

	// Ledger records which [Pending] calls have been resumed, and which answers MCP clients
	// have used. Processes that resume each other's calls share one. The default is in memory.
	Ledger Ledger

	// A2ACompat adds an earlier version of A2A, for the served agent and for Config.Agents.
	// Set it to a2acompat.V03.
	A2ACompat A2AVersion

	// Load says how to load Config.MCPServers. Its WaitFor and Logger default to those above.
	Load LoadOptions
}

// A Toolkit puts tools from any source behind one catalog and one call path. Make
// one with [New]. It is safe for concurrent use.
type Toolkit struct {
	opts    Options // with the defaults filled in
	log     *slog.Logger
	waitFor ask.WaitFunc
	ledger  Ledger
	chain   CallFunc
	search  []*entry // see [Toolkit.SearchTools]
	rates   guard.Rates
	budgets budget.Set
	sole    *fleet.Sole             // the client of ServeStdio
	gateway func() *gateway.Gateway // for resources and prompts from Go; it has no clients, and so nothing to close
	traffic guard.Traffic           // the calls, reads and prompts in flight

	ownSignIns atomic.Bool            // it has had a server with a sign-in for each caller
	servedAt   atomic.Pointer[string] // the URL of MCP at the last Serve

	callIDPrefix string
	calls        atomic.Uint64

	state   atomic.Pointer[state]
	current atomic.Pointer[snapshot] // of state, or of an earlier one
	builds  singleflight.Group       // of snapshots

	life      context.Context // ends at Close
	end       context.CancelFunc
	reloading sync.Mutex     // held by Reload and Close
	reporting sync.Mutex     // held during OnStatus
	running   sync.WaitGroup // the goroutines that watch sources start, and that retire them

	mu       sync.Mutex // held while state is replaced; never during a user's code
	ownNames map[string]bool
	retiring map[source]bool
	watchers map[*watcher]bool
}

// A watcher is something that serves a toolkit, and so follows it.
type watcher struct {
	clients    func() []inbound.Client     // may be nil
	changed    func()                      // must not block; may be nil
	changedFor func(fleet.ListChange)      // likewise, for the lists of one instance
	drain      func(context.Context) error // ends streams, and waits until requests are answered; may be nil
	close      func()                      // may be called twice
}

// New loads the sources in opts.Config and returns their union with opts.Tools. It
// copies the config. The context bounds the load alone.
//
// A source that fails is no error, and harms no other: see [Toolkit.MCPStatus],
// [Toolkit.AgentStatus] and [Toolkit.SourceStatus]. Close the toolkit to stop its servers.
func New(ctx context.Context, opts Options) (*Toolkit, error) {
	tk := newToolkit(opts)
	err := tk.Register(opts.Tools...)
	if err == nil {
		err = tk.openTokens(ctx, opts.Config)
	}
	if err == nil {
		err = tk.Reload(ctx, opts.Config)
	}
	err = cmp.Or(err, ctx.Err())
	if err != nil {
		tk.close(upstream.Quickly)
		return nil, err
	}
	return tk, nil
}

func newToolkit(opts Options) *Toolkit {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	opts.Load.Logger = cmp.Or(opts.Load.Logger, opts.Logger)
	if opts.Load.WaitFor == nil {
		opts.Load.WaitFor = opts.WaitFor
	}
	opts.Config, opts.Tools, opts.Exclude = nil, nil, slices.Clone(opts.Exclude)
	tk := &Toolkit{
		opts: opts, log: opts.Logger, waitFor: opts.WaitFor.waiter(), ledger: cmp.Or[Ledger](opts.Ledger, new(seal.Memory)),
		sole: fleet.NewSole(opts.Load.AwaitClient), budgets: budget.NewSet(),
		callIDPrefix: strings.ToLower(rand.Text()[:12]) + "-",
		ownNames:     map[string]bool{}, retiring: map[source]bool{}, watchers: map[*watcher]bool{},
	}
	tk.life, tk.end = context.WithCancel(context.Background())
	tk.chain, tk.search = tk.newChain(opts.Middleware), tk.newSearchEntries()
	tk.gateway = sync.OnceValue(func() *gateway.Gateway {
		return gateway.New(&gatewayHost{tk: tk, fixed: everything}, gateway.Options{Log: tk.log})
	})
	tk.state.Store(&state{config: &Config{}, exposure: everything})
	return tk
}

// Tools returns the tools in a stable order. Executing one goes through the
// middleware, as [Toolkit.Execute] does.
func (tk *Toolkit) Tools() []Tool {
	tk.refreshTools(context.Background(), nil) // for the next look, since this one can't wait
	return asTools(tk.snapshot().listed(&Caller{}, everything))
}

// ToolsFor returns the tools that the context's [Caller] may use, as its own instances of the
// MCP servers list them. It starts those of the servers whose settings differ by caller.
func (tk *Toolkit) ToolsFor(ctx context.Context) []Tool {
	return asTools(tk.listedFor(ctx).listed(&recordFrom(ctx).call.Caller, everything))
}

// Get returns the tool of that name, bound to the call path as those of [Toolkit.Tools]
// are. It stays that tool, whatever has the name later, for as long as its source lists it.
func (tk *Toolkit) Get(name string) (Tool, bool) {
	if e := tk.snapshot().byName[name]; e != nil {
		return e, true
	}
	return nil, false
}

// Register adds tools, all or none, and tells connected clients. Each keeps its name.
// An invalid or repeated name is an error.
//
// A tool replaces a builtin of its name, and a configured tool whose info has the same
// Server and OriginalName. It can run the tool that it replaces, from [Toolkit.Get], and
// the middleware then runs once.
func (tk *Toolkit) Register(tools ...Tool) error {
	added, addedNames := make([]*funcTool, len(tools)), make(map[string]bool, len(tools))
	for i, tool := range tools {
		if tool == nil {
			return errors.New("a tool is nil")
		}
		added[i] = asFuncTool(tool)
		info := &added[i].info
		if err := info.check(); err != nil {
			return fmt.Errorf("tool %q: %w", info.Name, err)
		}
		if addedNames[info.Name] {
			return fmt.Errorf("tool %q is given twice", info.Name)
		}
		addedNames[info.Name] = true
	}
	return tk.update(func(next *state) error {
		if tk.closed() {
			return ErrClosed
		}
		for name := range addedNames {
			if tk.ownNames[name] {
				return fmt.Errorf("tool %q is registered already", name)
			}
		}
		maps.Copy(tk.ownNames, addedNames)
		next.own = append(next.own, added...) // earlier states see only their own part of the array
		return nil
	})
}

// Unregister removes tools that [Toolkit.Register] or [Options.Tools] added, all or none,
// and tells connected clients. Their calls in flight go on. A tool that one of them had
// replaced comes back.
func (tk *Toolkit) Unregister(names ...string) error {
	removed := setOf(names)
	return tk.update(func(next *state) error {
		if tk.closed() {
			return ErrClosed
		}
		for _, name := range names {
			if !tk.ownNames[name] {
				return fmt.Errorf("%w: %q was not registered; Options.Transform can drop a configured tool", ErrToolNotFound, name)
			}
		}
		maps.DeleteFunc(tk.ownNames, func(name string, _ bool) bool { return removed[name] })
		next.own = slices.DeleteFunc(slices.Clone(next.own), func(tool *funcTool) bool {
			if removed[tool.info.Name] && tool.release != nil {
				tool.release()
			}
			return removed[tool.info.Name]
		})
		return nil
	})
}

// Execute calls a tool. Missing or null arguments mean {}.
//
// It returns an error only where there is nothing for a model to read:
// [ErrToolNotFound], [ErrClosed], or the error of an ended context. A tool that
// fails, panics, times out or gets bad arguments gives an error result.
func (tk *Toolkit) Execute(ctx context.Context, name string, args json.RawMessage) (*Result, error) {
	return tk.execute(ctx, everything, name, args)
}

func (tk *Toolkit) execute(ctx context.Context, x *exposure, name string, args json.RawMessage) (*Result, error) {
	from := recordFrom(ctx)
	e, err := tk.find(ctx, &from.call.Caller, x, name)
	if err != nil {
		return nil, tk.reportRefusal(ctx, from, ToolInfo{Name: name}, args, err)
	}
	return tk.run(ctx, from, x, e, args)
}

// Resources returns the resources of the MCP servers, as an MCP client of the context's [Caller] would list them.
func (tk *Toolkit) Resources(ctx context.Context) ([]*mcp.Resource, error) {
	list, err := request[mcp.ListResourcesResult](ctx, tk, "resources/list", nil)
	return list.Resources, err
}

// ResourceTemplates is [Toolkit.Resources] for templates.
func (tk *Toolkit) ResourceTemplates(ctx context.Context) ([]*mcp.ResourceTemplate, error) {
	list, err := request[mcp.ListResourceTemplatesResult](ctx, tk, "resources/templates/list", nil)
	return list.ResourceTemplates, err
}

// ReadResource reads a resource by a URI from [Toolkit.Resources], a template or a tool's result.
func (tk *Toolkit) ReadResource(ctx context.Context, uri string) ([]*mcp.ResourceContents, error) {
	result, err := request[mcp.ReadResourceResult](ctx, tk, "resources/read", &mcp.ReadResourceParams{URI: uri})
	return result.Contents, err
}

// Prompts is [Toolkit.Resources] for prompts, which are named as tools are.
func (tk *Toolkit) Prompts(ctx context.Context) ([]*mcp.Prompt, error) {
	list, err := request[mcp.ListPromptsResult](ctx, tk, "prompts/list", nil)
	return list.Prompts, err
}

// GetPrompt returns the messages of one of [Toolkit.Prompts].
func (tk *Toolkit) GetPrompt(ctx context.Context, name string, args map[string]string) ([]*mcp.PromptMessage, error) {
	result, err := request[mcp.GetPromptResult](ctx, tk, "prompts/get", &mcp.GetPromptParams{Name: name, Arguments: args})
	return result.Messages, err
}

// request makes an MCP request of the toolkit from Go, on the way that a client's takes.
func request[Out any](ctx context.Context, tk *Toolkit, method string, in any) (out Out, err error) {
	if tk.closed() {
		return out, ErrClosed
	}
	data, _ := json.Marshal(in) // it holds only strings
	params, _ := rawjson.ParseObject(data)
	client := recordFrom(ctx).client
	client.Fallback = tk.opts.Load.WaitFor.waiter()
	result, err := tk.gateway().Do(ctx, client, method, params)
	if err == nil {
		err = json.Unmarshal(result.JSON(), &out)
	}
	return out, cmp.Or(err, ctx.Err())
}

// Reload makes a copy of config the source of the toolkit's configured tools, and of its
// callers. What has not changed is kept, with its tools. An MCP server whose settings have
// changed restarts, after its calls finish.
//
// An error says that the config itself is wrong, and then nothing has changed. A source
// that can't be reached fails alone, as in [New], and holds up no other change.
func (tk *Toolkit) Reload(ctx context.Context, config *Config) error {
	config = configfile.Clone(cmp.Or(config, &Config{}))
	mounts, err := tk.reload(ctx, func(*Config) (*Config, error) { return config, nil })
	if err != nil || tk.opts.Load.Background {
		return err
	}
	for _, m := range mounts {
		m.awaitLoad(ctx)
	}
	return nil
}

// reload applies the config that next makes of the current one, and reports that.
func (tk *Toolkit) reload(ctx context.Context, next func(current *Config) (*Config, error)) (mounts []*mount, err error) {
	tk.reloading.Lock()
	defer tk.reloading.Unlock()
	before, e := tk.state.Load(), Event{Method: "reload", Time: time.Now()}
	config, err := next(before.config)
	if err == nil {
		mounts, err = tk.apply(ctx, config)
	}
	if before.configured && !tk.closed() {
		tk.finish(ctx, &e, err)
	}
	if old := before.audit; old != nil && !old.SharesFile(tk.state.Load().audit) {
		old.Write(e.entry()) // so the old log says why it ends
		old.Close()
	}
	return mounts, err
}

// apply puts a config in force, and returns its sources, which may still be loading.
func (tk *Toolkit) apply(ctx context.Context, config *Config) ([]*mount, error) {
	if tk.closed() {
		return nil, ErrClosed
	}
	if err := cmp.Or(ctx.Err(), config.Auth.check(), config.Limits.check(), config.checkOverrides(), config.MCPServer.check(config), config.Audit.check()); err != nil {
		return nil, err
	}
	specs, err := tk.sourcesOf(config)
	if err != nil {
		return nil, err
	}
	rules, err := newRuleSet(config.Rules)
	if err != nil {
		return nil, err
	}
	before := tk.state.Load()
	audit, err := auditlog.NewTrail((*auditlog.Config)(config.Audit), before.audit, tk.log)
	if err != nil {
		return nil, err
	}
	mounts, callers := mountAll(specs, before), newCallers(config.Auth, tk.log)
	if callers != nil && before.callers != nil {
		callers.gate.KeepKeys(before.callers.gate)
	}
	tk.swap(func(next *state) {
		next.config, next.configured, next.mounts, next.callers = config, true, mounts, callers
		next.rules, next.audit = rules, audit
		if config.MCPServer != nil { // a reload that drops the section widens nothing
			next.exposure = config.MCPServer.exposure()
		}
	})
	config.Limits.apply(tk.budgets)
	endRevoked(before, tk.state.Load())
	tk.startAll(mounts, before)
	return mounts, nil
}

// Shutdown stops the toolkit gently. On every route it refuses new calls with [ErrClosed],
// ends the standing streams, and waits until the calls and A2A tasks in flight have been
// answered. Those may still call other tools. Then it closes the toolkit. If ctx ends first,
// it closes the toolkit at once and returns the context's error.
//
// Where a [Toolkit.Handler] is mounted in your own server, call Shutdown before that
// server's, which would otherwise wait for the standing streams.
func (tk *Toolkit) Shutdown(ctx context.Context) error {
	tk.traffic.Stop()
	var draining errgroup.Group
	for _, w := range tk.watching() {
		if w.drain != nil {
			draining.Go(func() error { return w.drain(ctx) })
		}
	}
	return cmp.Or(draining.Wait(), tk.traffic.Drain(ctx), tk.Close())
}

// Close stops the toolkit's MCP servers and whatever serves the toolkit. It does
// not wait for calls in flight; [Toolkit.Shutdown] does.
func (tk *Toolkit) Close() error {
	tk.close(upstream.Gently)
	return nil
}

// close gives each process grace to exit.
func (tk *Toolkit) close(grace time.Duration) {
	tk.end()
	tk.reloading.Lock()
	defer tk.reloading.Unlock()
	tk.mu.Lock()
	last, sources := tk.state.Load(), slices.Collect(maps.Keys(tk.retiring))
	tk.mu.Unlock()
	for _, m := range last.mounts {
		sources = append(sources, m.source)
	}
	var closing sync.WaitGroup
	for _, s := range sources {
		closing.Go(func() { s.close(grace) })
	}
	closing.Wait()
	tk.running.Wait()
	for _, w := range tk.watching() {
		w.close()
	}
	releaseAll(last.own)
	if last.audit != nil {
		last.audit.Close()
	}
}

func (tk *Toolkit) closed() bool { return tk.life.Err() != nil }

// changedFor says that one instance of a server has other lists.
func (tk *Toolkit) changedFor(change fleet.ListChange) {
	for _, w := range tk.watching() {
		if w.changedFor != nil {
			w.changedFor(change)
		}
	}
}

func (tk *Toolkit) watching() []*watcher {
	tk.mu.Lock()
	defer tk.mu.Unlock()
	return slices.Collect(maps.Keys(tk.watchers))
}

// watch adds a watcher until stop is called. If the toolkit is closed, it closes the watcher.
func (tk *Toolkit) watch(w *watcher) (stop func()) {
	tk.mu.Lock()
	tk.watchers[w] = true
	tk.mu.Unlock()
	if tk.closed() {
		w.close()
	}
	return func() {
		tk.mu.Lock()
		defer tk.mu.Unlock()
		delete(tk.watchers, w)
	}
}
