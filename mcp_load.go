package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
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
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// DefaultServerTimeout is the Timeout of a [ServerConfig] that sets none.
const DefaultServerTimeout = 30 * time.Second

const defaultCallTimeout = 5 * time.Minute

// ServerConfig says how to reach one MCP server: by Command, by URL, or as a Server in this process. Its values
// are used as they are; [ReadConfig] has already expanded variables in them.
type ServerConfig struct {
	Command       string
	Args          []string
	Dir           string
	Env           map[string]string
	InheritEnv    []string // the host's variables that the child gets besides the usual few
	InheritAllEnv bool
	Sandbox       *SandboxConfig // confines the process; nil leaves it the rights of the host

	URL     string
	Headers map[string]string
	SSE     bool         // speak HTTP+SSE at once; otherwise it is the fallback
	OAuth   *OAuthConfig // nil signs in as the server asks
	// HTTPClient makes the requests to a remote server. Each has the context values of its
	// call or, if it belongs to none, of the call that started the instance.
	HTTPClient *http.Client `json:"-"`

	// Server is an SDK server in this process, with its tools, resources and prompts.
	// Each instance is one session of it, whose handlers can use [CallerFrom].
	Server *mcp.Server `json:"-"`

	// Instance says who has an instance of the server, which is one process or session, to themselves:
	//
	//   - "auto", the default: each MCP client that declares elicitation, sampling or roots.
	//     A caller's other clients, and its calls from Go, share one.
	//   - "session": each MCP client.
	//   - "caller": each caller.
	//   - "shared": nobody. This is for a server that holds a port or a lock.
	Instance string `json:"instance"`
	// MaxInstances is how many there can be. The default is 32 processes, or 10,000 sessions.
	MaxInstances int `json:"maxInstances"`
	// ForCaller returns the settings of one caller's instance, as that starts. It gets a copy of
	// these. It can change how the server is reached, but not Instance, Prefix or Tools. The server
	// does not start at the load: each caller lists it through its own instance.
	ForCaller func(context.Context, Caller, ServerConfig) (ServerConfig, error) `json:"-"`

	Disabled        bool
	Timeout         time.Duration // for connect and list together; default 30 s
	CallTimeout     time.Duration // a call's longest silence; default 5 minutes, or Timeout if longer
	MaxCallTime     time.Duration `json:"maxCallTime"` // a call's longest time in all, whatever progress it reports; default none
	IdleTimeout     time.Duration // ends an instance that has had no call; default 30 minutes for a caller's, and none for a session's or the load's
	Prefix          *string       // replaces the server's name in tool names; "" drops it
	ProtocolVersion string        // default: the newest that the server speaks

	// Tools filters tools by their original names, in which * stands for any text. A
	// false hides what it matches, and any true makes it an allow-list.
	Tools map[string]bool

	// These override the limits in [LoadOptions].
	MaxResultBytes int `json:"maxResultBytes"`
	MaxTools       int `json:"maxTools"`
	MaxPages       int `json:"maxPages"`

	// Err is what is wrong with this entry of a config file. It fails this server alone.
	Err error
}

// Check returns what is wrong with c, as far as that shows without starting or contacting anything.
func (c ServerConfig) Check() error {
	_, err := c.link(&LoadOptions{})
	return err
}

// link checks c, and returns the settings of its link with the defaults filled in.
func (c *ServerConfig) link(opts *LoadOptions) (upstream.Config, error) {
	timeout := cmp.Or(c.Timeout, DefaultServerTimeout)
	link := upstream.Config{
		SSE: c.SSE, Version: c.ProtocolVersion, Retry: opts.Retry,
		Timeout: timeout, CallTimeout: cmp.Or(c.CallTimeout, max(defaultCallTimeout, timeout)), MaxCallTime: c.MaxCallTime,
		MaxBytes: cmp.Or(c.MaxResultBytes, opts.MaxResultBytes, 64<<20),
		MaxItems: cmp.Or(c.MaxTools, opts.MaxTools, 10_000),
		MaxPages: cmp.Or(c.MaxPages, opts.MaxPages, 1000),
	}
	switch {
	case c.Err != nil:
		return link, c.Err
	case c.Command == "" && c.URL == "" && c.Server == nil && c.ForCaller == nil:
		return link, errors.New("it needs a command or a url")
	case c.Server != nil && c.Command+c.URL != "":
		return link, errors.New("it has both a Server and a command or a url")
	case c.Command != "" && c.URL != "":
		return link, errors.New("it has both a command and a url")
	case (c.URL != "" || c.Server != nil) && c.Sandbox.spec() != nil:
		return link, errors.New("only a local server can have a sandbox, and this one has a url or runs in this process")
	case min(link.Timeout, link.CallTimeout, c.MaxCallTime, c.IdleTimeout) < 0 || min(link.MaxBytes, link.MaxItems, link.MaxPages, c.MaxInstances) < 0:
		return link, errors.New("a timeout or a limit is negative")
	}
	if err := c.checkInstance(); err != nil {
		return link, err
	}
	if err := c.checkOAuth(); err != nil {
		return link, fmt.Errorf("oauth: %w", err)
	}
	if c.ProtocolVersion != "" {
		if err := wire.CheckVersion(c.ProtocolVersion); err != nil {
			return link, err
		}
	}
	if c.Command != "" {
		link.Process = &proc.Spec{Command: c.Command, Args: c.Args, Dir: c.Dir, Env: proc.Environ(c.InheritAllEnv, c.InheritEnv, c.Env), Sandbox: c.Sandbox.spec()}
		return link, link.Process.Sandbox.Check()
	}
	if c.URL == "" {
		link.InProcess = c.Server
		return link, nil
	}
	link.Header = http.Header{}
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		value := strings.TrimSpace(c.Headers[name])
		if strings.ContainsAny(name, " :") || strings.ContainsAny(name+value, "\r\n\x00") {
			return link, fmt.Errorf("header %q has a character that HTTP does not allow", name)
		}
		link.Header.Set(name, value)
	}
	var err error
	link.URL, err = httpx.ParseURL(c.URL)
	return link, err
}

// secrets returns the values of c that may be secrets.
func (c *ServerConfig) secrets() *httpx.Secrets {
	var secrets httpx.Secrets
	for _, name := range c.InheritEnv {
		secrets.Add("host", name, os.Getenv(name))
	}
	for name, value := range c.Env {
		secrets.Add("env", name, value)
	}
	secrets.AddHeaders(c.Headers)
	if c.OAuth != nil {
		secrets.Add("oauth", "clientSecret", c.OAuth.ClientSecret)
	}
	if u, err := url.Parse(c.URL); err == nil {
		secrets.AddURL(u)
	}
	return &secrets
}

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

// mcpToolInfo reads an MCP server's tool object. The tool has yet to get its exposed name.
func mcpToolInfo(server string, definition rawjson.Object) ToolInfo {
	return ToolInfo{
		Name:         definition.Text("name"),
		Title:        definition.Text("title"),
		Description:  definition.Text("description"),
		InputSchema:  toolschema.AsObject(definition.Get("inputSchema")),
		OutputSchema: definition.Get("outputSchema"),
		Annotations:  toolschema.WellTypedAnnotations(definition.Get("annotations")),
		Meta:         definition.Get("_meta"),
		Source:       SourceMCP,
		Server:       server,
		OriginalName: definition.Text("name"),
		definition:   definition,
	}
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
