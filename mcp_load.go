package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
)

// LoadOptions configures [LoadMCP]. The zero value works.
type LoadOptions struct {
	// WaitFor answers the servers' elicitations in calls made from Go. It also gets a
	// [RequestAuthorization] when a remote server wants a person to sign in.
	WaitFor    WaitFor
	Logger     *slog.Logger
	Retry      bool // keep trying a server that is down at the start
	Background bool // return at once, and let servers join as they connect

	// LoadWait is how long a gateway's early requests wait for a source that loads in the
	// Background. The default is 5 s, and a negative value means not at all.
	LoadWait time.Duration
	// CacheDir is a private folder for each server's last lists and instructions. With them the
	// load does not wait for that server: they are listed while it starts, and calls wait for it.
	// A lock file takes their place. The default is to keep none.
	CacheDir string
	// RefreshCache loads as if CacheDir were empty, and so only fills it for a later load.
	RefreshCache bool

	// AwaitClient is for a toolkit that loads in the Background and then calls [Toolkit.ServeStdio].
	// Servers start at once, and their handshakes wait up to 2 s for the client's, so that they
	// are told what that client can do. Without it, a client with roots restarts each server that it calls.
	AwaitClient bool

	// OnStatus is called at each change of a server's status, one call at a time. It
	// must not close or reload the source.
	OnStatus func(server string, status ServerStatus)

	// LockFile is the path of a [Lock]. It is read at each load, and need not exist.
	LockFile string
	// Tokens keeps the tokens of sign-ins. The default is the store that the config names, or
	// else the folder TokenDir, or else memory, so that toolkits share no sign-in by accident.
	Tokens   TokenStore
	TokenDir string
	// CallerDir holds a private folder for each caller, which is ${callerDir} in a config
	// file. The default is toolmux/callers in [os.UserConfigDir].
	CallerDir string

	MaxResultBytes int // of one message, or one whole list; default 64 MiB
	MaxTools       int // of one server, and likewise its prompts and resources; default 10,000
	MaxPages       int // of one list; default 1,000

	freshSignIn bool
}

func (o *LoadOptions) loadWait() time.Duration { return cmp.Or(o.LoadWait, 5*time.Second) }

// cacheFor returns the cache of a server's lists, or nil if they may depend on more than its settings.
func (o *LoadOptions) cacheFor(name string, config *ServerConfig) *fleet.Cache {
	if o.CacheDir == "" || config.Server != nil || config.HTTPClient != nil {
		return nil
	}
	settings, secrets := []any{name, config}, config.secrets()
	if config.Command != "" {
		dir, _ := filepath.Abs(config.Dir) // its arguments may be relative paths
		settings = append(settings, dir)
	}
	for _, variable := range config.InheritEnv {
		settings = append(settings, os.Getenv(variable))
	}
	for i, arg := range config.Args { // one may be a key, or a URL with a password
		_, value, _ := strings.Cut(arg, "=")
		secrets.Add("arg", strconv.Itoa(i), arg)
		secrets.Add("value", strconv.Itoa(i), value)
	}
	text, err := json.Marshal(settings)
	if err != nil {
		return nil
	}
	return &fleet.Cache{Dir: o.CacheDir, Key: sha256.Sum256(text), Secrets: secrets, Wait: o.loadWait(), Background: o.Background, WriteOnly: o.RefreshCache}
}

// An MCPSource is a set of MCP servers. It is safe for concurrent use.
type MCPSource struct{ tk *Toolkit }

// LoadMCP connects to servers, all at once, and returns when each has connected or
// failed. A server's failure is no error: see [MCPSource.Status].
//
// The context bounds the load alone. If it ends first, LoadMCP stops all that it has
// started and returns the context's error. Otherwise the servers run until Close, and
// one that crashes is started again.
func LoadMCP(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*MCPSource, error) {
	tk, err := New(ctx, Options{Config: &Config{MCPServers: servers}, Load: *cmp.Or(opts, &LoadOptions{})})
	if err != nil {
		return nil, err
	}
	return &MCPSource{tk}, nil
}

// Tools returns the servers' tools as they are now: by the server's name, and then in
// the server's order. A server that is restarting keeps its tools.
func (s *MCPSource) Tools() []Tool { return s.tk.unboundTools() }

// Status returns the state of each configured server.
func (s *MCPSource) Status() map[string]ServerStatus { return s.tk.MCPStatus() }

// Close stops the servers, all at once, gently first and within 3 s. Calls in flight fail.
func (s *MCPSource) Close() error { return s.tk.Close() }

func (tk *Toolkit) mcpSpecs(config *Config) (specs []sourceSpec, err error) {
	lock, err := tk.opts.Load.readLock()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(config.MCPServers)) {
		server, locked := config.MCPServers[name], lock.For(name)
		specs = append(specs, sourceSpec{
			kind: kindMCP, name: name, prefix: *cmp.Or(server.Prefix, &name), settings: []any{server.comparable(), locked},
			open: func(previous source) source { return tk.openMCP(name, &server, locked, previous) },
		})
	}
	return specs, nil
}

// An mcpSource is one enabled MCP server of a toolkit.
type mcpSource struct {
	*fleet.Server
	tk        *Toolkit
	startOnce sync.Once
	withheld  []string // as last reported; guarded by the toolkit's reporting
}

func (tk *Toolkit) openMCP(name string, config *ServerConfig, locked *fleet.Record, previous source) source {
	opts := &tk.opts.Load
	link, err := config.link(opts)
	if config.Disabled || err != nil {
		unusable := &fixedSource{state: ServerStatus{State: StateDisabled}}
		if !config.Disabled {
			unusable.state = ServerStatus{State: StateFailed, Err: fmt.Errorf("server %q: %w", name, err)}
		}
		unusable.started = sync.OnceFunc(func() { tk.reportStatus(name, unusable, func(ServerStatus) bool { return true }) })
		return unusable
	}
	s, variables := &mcpSource{tk: tk}, config.variables()
	link.Name = name
	if config.HTTPClient != nil {
		link.Values = context.Background()
	}
	cfg := fleet.Config{
		Name: name, Settings: fleet.Settings{Link: link, Secrets: config.secrets(), HTTPClient: config.HTTPClient},
		Mode: fleet.Mode(cmp.Or(config.Instance, "auto")), MaxInstances: config.maxInstances(), IdleTimeout: config.IdleTimeout,
		Personal: len(variables) > 0 || config.ForCaller != nil || config.OAuth.isPersonal(), Variables: variables, Sole: tk.sole, Budgets: tk.budgets,
		Caller:      func(ctx context.Context) string { return recordFrom(ctx).call.Caller.Name },
		Values:      func(ctx context.Context) *percaller.Values { return callerValues(ctx, opts) },
		SettingsFor: func(ctx context.Context) (fleet.Settings, error) { return tk.settingsFor(ctx, name, config) },
		Prefix:      *cmp.Or(config.Prefix, &name), Filter: config.Tools, SignIn: tk.signIn(&link, config.OAuth), Origin: tk.originOf, Locked: locked,
		Cache: opts.cacheFor(name, config), ClientVersion: libraryVersion(), Logger: opts.Logger, StateLevel: slog.LevelWarn,
		OnState: func() { s.report(true) },
		OnListing: func() {
			tk.changed()
			s.report(false)
		},
		OnOwnListing: func(change fleet.ListChange) {
			tk.changedFor(change)
			s.report(false)
		},
	}
	if opts.OnStatus != nil {
		cfg.StateLevel = slog.LevelDebug
	}
	var old *fleet.Server
	if previous, ok := previous.(*mcpSource); ok {
		old = previous.Server
	}
	s.Server = fleet.New(cfg, old)
	return s
}

func (s *mcpSource) start()                    { s.startOnce.Do(s.Start) }
func (s *mcpSource) loaded() <-chan struct{}   { return s.Loaded() }
func (s *mcpSource) retire()                   { s.Retire() }
func (s *mcpSource) close(grace time.Duration) { s.Close(grace) }

func (s *mcpSource) status() ServerStatus {
	status := s.Status()
	return ServerStatus{State: ServerState(status.State), Err: status.Err, Withheld: status.Withheld, Unmatched: status.Unmatched, Instances: status.Instances}
}

// report calls OnStatus: always, or only if other tools are withheld than at the last time.
func (s *mcpSource) report(always bool) {
	s.tk.reportStatus(s.Name, s, func(status ServerStatus) bool {
		same := slices.Equal(status.Withheld, s.withheld)
		s.withheld = slices.Clone(status.Withheld)
		return always || !same
	})
}

// reportStatus calls OnStatus for a server that is still in the config, if its status is news.
func (tk *Toolkit) reportStatus(name string, server source, isNews func(ServerStatus) bool) {
	if tk.opts.Load.OnStatus == nil {
		return
	}
	tk.reporting.Lock()
	defer tk.reporting.Unlock()
	current := !tk.closed() && slices.ContainsFunc(tk.state.Load().mounts, func(m *mount) bool { return m.source == server })
	if status := server.status(); current && isNews(status) {
		tk.opts.Load.OnStatus(name, status)
	}
}

func (s *mcpSource) tools() []*funcTool { return s.toolsIn(s.Listing()) }

func (s *mcpSource) toolsIn(listing *upstream.Listing) []*funcTool {
	definitions, waitFor := listing.Tools, s.tk.opts.Load.WaitFor.waiter()
	tools := make([]*funcTool, len(definitions))
	for i, definition := range definitions {
		info, originalName := mcpToolInfo(s.Name, definition), definition.Get("name")
		taskSupport := info.taskSupport()
		tools[i] = &funcTool{info: info, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
			rec := recordFrom(ctx)
			if err := rec.checkObject(args); err != nil { // they go into the message as they are
				return nil, err
			}
			client := rec.client
			if waitFor != nil {
				client.Fallback = waitFor
			}
			fields, err := s.Forward(ctx, &client, fleet.Request{
				Method: "tools/call", Target: info.OriginalName, TaskSupport: taskSupport, Meta: rec.call.Meta,
				Params: rawjson.Object{{Name: "name", Value: originalName}, {Name: "arguments", Value: args}},
			})
			if err != nil {
				return nil, err
			}
			return &Result{fields: fields, server: s.Name}, nil
		}}
	}
	return tools
}

// AddServer adds one MCP server to the toolkit's config, and changes nothing else. As with
// [Toolkit.Reload], a server that can't be reached is no error: see [Toolkit.MCPStatus].
// A name that is taken is one. The next Reload replaces the whole config, this server too.
func (tk *Toolkit) AddServer(ctx context.Context, name string, server ServerConfig) error {
	mounts, err := tk.reloadServers(ctx, func(servers map[string]ServerConfig) error {
		if _, taken := servers[name]; taken {
			return fmt.Errorf("there is a server %q already; remove it first", name)
		}
		servers[name] = configfile.Clone(server)
		return nil
	})
	for _, m := range mounts {
		if m.kind == kindMCP && m.name == name && !tk.opts.Load.Background {
			m.awaitLoad(ctx)
		}
	}
	return err
}

// RemoveServer removes one MCP server from the toolkit's config. Its tools go at once, and
// it stops when its calls have finished.
func (tk *Toolkit) RemoveServer(ctx context.Context, name string) error {
	_, err := tk.reloadServers(ctx, func(servers map[string]ServerConfig) error {
		if _, ok := servers[name]; !ok {
			return fmt.Errorf("there is no server %q", name)
		}
		delete(servers, name)
		return nil
	})
	return err
}

func (tk *Toolkit) reloadServers(ctx context.Context, edit func(map[string]ServerConfig) error) ([]*mount, error) {
	return tk.reload(ctx, func(current *Config) (*Config, error) {
		next := *current
		next.MCPServers = map[string]ServerConfig{}
		maps.Copy(next.MCPServers, current.MCPServers)
		return &next, edit(next.MCPServers)
	})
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

// A Lock is a record of the tools that servers offered when they were last reviewed.
// With one in [LoadOptions.LockFile], those tools are listed at once, a server starts at
// its first call, and a tool that is new or has changed is withheld. A nil Lock is empty.
type Lock struct {
	records fleet.Lock
}

// ReadLock reads a lock file. If there is none, the error matches [fs.ErrNotExist].
func ReadLock(path string) (*Lock, error) {
	records, err := fleet.ReadLock(path)
	if err != nil {
		return nil, err
	}
	return &Lock{records}, nil
}

func (o *LoadOptions) readLock() (fleet.Lock, error) {
	if o.LockFile == "" {
		return nil, nil
	}
	lock, err := fleet.ReadLock(o.LockFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return lock, err
}

// RecordLock starts the servers, records what they offer, and stops them. It returns the new
// lock, how that differs from the one in opts.LockFile, and the status of each server.
// A server that is disabled or has failed keeps its old record. One whose settings differ
// by caller is recorded as the caller of ctx sees it. No file is written.
func RecordLock(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*Lock, []LockChange, map[string]ServerStatus, error) {
	once := *cmp.Or(opts, &LoadOptions{})
	old, err := once.readLock()
	if err != nil {
		return nil, nil, nil, err
	}
	once.LockFile, once.CacheDir, once.Background, once.Retry = "", "", false, false
	source, err := LoadMCP(ctx, servers, &once)
	if err != nil {
		return nil, nil, nil, err
	}
	defer source.Close()
	records, status := fleet.Lock{}, source.Status()
	for name := range servers {
		if old[name] != nil {
			records[name] = old[name]
		}
	}
	for _, server := range source.tk.snapshot().servers {
		if server.Personal() {
			status[server.Name] = ServerStatus{State: StateConnected, Instances: 1}
			if err := server.Connect(ctx, nil); err != nil {
				status[server.Name] = ServerStatus{State: StateFailed, Err: err}
			}
		}
		if state := status[server.Name].State; state == StateConnected || state == StateIdle {
			records[server.Name] = server.Record(ctx, old[server.Name])
		}
	}
	var changes []LockChange
	for _, change := range records.ChangesFrom(old) {
		changes = append(changes, LockChange(change))
	}
	return &Lock{records}, changes, status, nil
}

// Write replaces the file at path. The same tools always give the same bytes.
func (l *Lock) Write(path string) error { return cmp.Or(l, &Lock{}).records.Write(path) }

// A LockChange is a tool that differs between two locks.
type LockChange struct {
	Server, Tool string
	// Old and New are the definitions, indented and with sorted keys, for comparing line
	// by line. Old is nil for a new tool, and New for one that is gone.
	Old, New json.RawMessage
}
