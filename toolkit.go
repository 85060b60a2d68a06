package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/names"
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

	// Load says how to load Config.MCPServers. Its WaitFor and Logger default to those above.
	Load LoadOptions
}

// A Toolkit puts tools from any source behind one catalog and one call path. Make
// one with [New]. It is safe for concurrent use.
type Toolkit struct {
	log     *slog.Logger
	waitFor WaitFor
	skills  *Skills
	exclude map[string]bool
	chain   CallFunc
	rates   rateLimits
	mcp     *MCPSource
	current atomic.Pointer[catalog] // nil after a change

	life      context.Context // ends at Close
	end       context.CancelFunc
	reloading sync.Mutex // held by Reload and Close

	mu       sync.Mutex
	own      []Tool
	ownNames map[string]bool
	sources  *sources
	watchers map[*watcher]bool
}

// A watcher is something that serves a toolkit, and so follows it.
type watcher struct {
	changed func() // must not block
	close   func() // may be called twice
}

// New loads the sources in opts.Config and returns their union with opts.Tools.
// The context bounds the load alone. A server that fails is no error: see
// [Toolkit.MCPStatus]. Close the toolkit to stop its servers.
func New(ctx context.Context, opts Options) (*Toolkit, error) {
	tk := newToolkit(opts)
	if err := tk.Register(opts.Tools...); err != nil {
		return nil, err
	}
	config, load := cmp.Or(opts.Config, &Config{}), opts.Load
	if load.Logger = cmp.Or(load.Logger, tk.log); load.WaitFor == nil {
		load.WaitFor = opts.WaitFor
	}
	sources, err := tk.loadSources(ctx, config, load.Background)
	if err != nil {
		return nil, err
	}
	mcp, err := loadMCP(ctx, config.MCPServers, &load, tk.changed)
	if err != nil {
		sources.close()
		return nil, err
	}
	tk.mu.Lock()
	tk.sources, tk.mcp = sources, mcp
	tk.mu.Unlock()
	return tk, nil
}

func newToolkit(opts Options) *Toolkit {
	tk := &Toolkit{
		log:      cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		waitFor:  opts.WaitFor,
		skills:   opts.Skills,
		exclude:  setOf(opts.Exclude),
		mcp:      &MCPSource{},
		sources:  &sources{config: &Config{}},
		ownNames: map[string]bool{},
		watchers: map[*watcher]bool{},
	}
	tk.life, tk.end = context.WithCancel(context.Background())
	tk.chain = tk.runTool
	for _, wrap := range slices.Backward(opts.Middleware) {
		tk.chain = wrap(tk.chain)
	}
	return tk
}

func setOf(list []string) map[string]bool {
	set := make(map[string]bool, len(list))
	for _, s := range list {
		set[s] = true
	}
	return set
}

// Tools returns the tools in a stable order. Executing one goes through the
// middleware, as [Toolkit.Execute] does.
func (tk *Toolkit) Tools() []Tool { return tk.catalog().toolsFor(&Caller{}) }

// Get returns the tool of that name, bound to the call path as those of [Toolkit.Tools] are.
func (tk *Toolkit) Get(name string) (Tool, bool) {
	if e := tk.catalog().byName[name]; e != nil {
		return e, true
	}
	return nil, false
}

// Register adds tools, all or none, and tells connected clients. Each keeps its
// name, and replaces a builtin of that name. An invalid or repeated name is an error.
func (tk *Toolkit) Register(tools ...Tool) error {
	added := make(map[string]bool, len(tools))
	for _, tool := range tools {
		if tool == nil {
			return errors.New("a tool is nil")
		}
		info := tool.Info()
		if err := checkInfo(&info); err != nil {
			return fmt.Errorf("tool %q: %w", info.Name, err)
		}
		if added[info.Name] {
			return fmt.Errorf("tool %q is given twice", info.Name)
		}
		added[info.Name] = true
	}
	if err := tk.add(tools, added); err != nil {
		return err
	}
	tk.changed()
	return nil
}

func (tk *Toolkit) add(tools []Tool, added map[string]bool) error {
	tk.mu.Lock()
	defer tk.mu.Unlock()
	if tk.closed() {
		return ErrClosed
	}
	for name := range added {
		if tk.ownNames[name] {
			return fmt.Errorf("tool %q is registered already", name)
		}
	}
	tk.own = append(tk.own, tools...)
	maps.Copy(tk.ownNames, added)
	return nil
}

func checkInfo(info *ToolInfo) error {
	if !names.Valid(info.Name) {
		return fmt.Errorf("the name must match %s", names.Rule)
	}
	for field, value := range map[string]json.RawMessage{"InputSchema": info.InputSchema, "OutputSchema": info.OutputSchema, "Annotations": info.Annotations} {
		if !rawjson.IsNull(value) && !json.Valid(value) {
			return fmt.Errorf("its %s is not valid JSON", field)
		}
	}
	return nil
}

// Execute calls a tool. Missing or null arguments mean {}.
//
// It returns an error only where there is nothing for a model to read:
// [ErrToolNotFound], [ErrClosed], or the error of an ended context. A tool that
// fails, panics, times out or gets bad arguments gives an error result.
func (tk *Toolkit) Execute(ctx context.Context, name string, args json.RawMessage) (*Result, error) {
	return tk.call(withWaitFor(ctx, tk.waitFor), name, args, false)
}

// MCPStatus returns the state of each configured MCP server.
func (tk *Toolkit) MCPStatus() map[string]ServerStatus { return tk.mcp.Status() }

// Reload makes config the source of the toolkit's configured tools. Only the MCP
// servers whose settings have changed restart, after their calls finish. After an
// error nothing has changed.
func (tk *Toolkit) Reload(ctx context.Context, config *Config) error {
	tk.reloading.Lock()
	defer tk.reloading.Unlock()
	if tk.closed() {
		return ErrClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(tk.life, cancel)()
	config = cmp.Or(config, &Config{})
	sources, err := tk.loadSources(ctx, config, false)
	if err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		sources.close()
		return err
	}
	// The servers change together with the filter and the callers that go with them.
	tk.mu.Lock()
	announce, err := tk.mcp.apply(config.MCPServers)
	if err == nil {
		sources, tk.sources = tk.sources, sources
		tk.current.Store(nil)
	}
	tk.mu.Unlock()
	if sources.close(); err == nil {
		announce(ctx)
	}
	return err
}

// Close stops the toolkit's MCP servers and whatever serves the toolkit. It does
// not wait for calls in flight; [Server.Shutdown] does.
func (tk *Toolkit) Close() error {
	tk.end()
	err := tk.mcp.Close()
	tk.reloading.Lock()
	defer tk.reloading.Unlock()
	for _, w := range tk.watching() {
		w.close()
	}
	tk.configured().close()
	tk.mu.Lock()
	defer tk.mu.Unlock()
	closeIdle(tk.own)
	return err
}

func (tk *Toolkit) closed() bool { return tk.life.Err() != nil }

// configured returns the sources of the current config.
func (tk *Toolkit) configured() *sources {
	tk.mu.Lock()
	defer tk.mu.Unlock()
	return tk.sources
}

// changed discards the catalog and tells the watchers.
func (tk *Toolkit) changed() {
	tk.mu.Lock()
	tk.current.Store(nil)
	tk.mu.Unlock()
	for _, w := range tk.watching() {
		w.changed()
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
