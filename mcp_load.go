package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/signin"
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

	// OnStatus is called at each change of a server's status, one call at a time. It
	// must not close or reload the source.
	OnStatus func(server string, status ServerStatus)

	// LockFile is the path of a [Lock]. It is read at each load, and need not exist.
	LockFile string
	// TokenDir is where the tokens of sign-ins are kept. The default is toolmux/tokens
	// in [os.UserConfigDir].
	TokenDir string

	MaxResultBytes int // of one message, or one whole list; default 64 MiB
	MaxTools       int // of one server, and likewise its prompts and resources; default 10,000
	MaxPages       int // of one list; default 1,000

	freshSignIn bool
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

// Login signs in to a remote server anew, and stores the token in opts.TokenDir. A
// source in the state [StateNeedsAuth] takes it up, in another process too.
//
// opts.WaitFor gets a [RequestAuthorization] with the URL to open in a browser. It may
// accept at once. If it waits, its context ends when the browser has come back.
// Login reports false, and no error, if the server has no sign-in for a person.
func Login(ctx context.Context, name string, server ServerConfig, opts *LoadOptions) (signedIn bool, err error) {
	once := *cmp.Or(opts, &LoadOptions{})
	once.freshSignIn, once.Background, once.Retry, once.LockFile, server.Disabled = true, false, false, "", false
	switch {
	case server.Command != "":
		return false, fmt.Errorf("server %q is a local command, and only a remote server has a sign-in", name)
	case once.WaitFor == nil:
		return false, errors.New("signing in needs LoadOptions.WaitFor")
	case once.tokenDir() == "":
		return false, errors.New("there is no folder for tokens: set HOME, or LoadOptions.TokenDir")
	}
	source, err := LoadMCP(ctx, map[string]ServerConfig{name: server}, &once)
	if err != nil {
		return false, err
	}
	defer source.Close()
	if err := source.Status()[name].Err; err != nil {
		return false, err
	}
	if account := source.tk.snapshot().servers[0].Account; account != nil {
		return account.SignIn(ctx)
	}
	return false, nil
}

func (o *LoadOptions) tokenDir() string {
	if dir, err := os.UserConfigDir(); o.TokenDir == "" && err == nil {
		return filepath.Join(dir, "toolmux", "tokens")
	}
	return o.TokenDir
}

// signIn returns nil for a server that has its own Authorization header, or must not sign in.
func (o *LoadOptions) signIn(link *upstream.Config, oauth *OAuthConfig) *signin.Config {
	oauth = cmp.Or(oauth, &OAuthConfig{})
	if oauth.Disabled || link.Header.Get("Authorization") != "" {
		return nil
	}
	config := &signin.Config{
		Dir: o.tokenDir(), Fresh: o.freshSignIn,
		ClientID: oauth.ClientID, ClientSecret: oauth.ClientSecret, ClientMetadataURL: oauth.ClientMetadataURL,
		ClientCredentials: oauth.ClientCredentials, Scopes: oauth.Scopes, RedirectURL: oauth.RedirectURL,
	}
	if o.WaitFor != nil {
		config.Open = func(ctx context.Context, url string) (err error) {
			defer func() { // it runs on a goroutine of the link's, where a panic would end the program
				if v := recover(); v != nil {
					err = fmt.Errorf("WaitFor panicked: %v", v)
				}
			}()
			answer, err := o.WaitFor(ctx, Request{Kind: RequestAuthorization, Message: fmt.Sprintf("Sign in to the MCP server %q.", link.Name), URL: url})
			if err == nil && answer.Action != Accept {
				err = errors.New("the sign-in was declined")
			}
			return err
		}
	}
	return config
}

func (tk *Toolkit) mcpSpecs(config *Config) (specs []sourceSpec, err error) {
	lock, err := tk.opts.Load.readLock()
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(config.MCPServers)) {
		server, locked := config.MCPServers[name], lock.For(name)
		specs = append(specs, sourceSpec{
			kind: kindMCP, name: name, prefix: *cmp.Or(server.Prefix, &name), settings: []any{server, locked},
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
	s := &mcpSource{tk: tk}
	link.Name, link.ClientVersion, link.Logger, link.StateLevel = name, libraryVersion(), opts.Logger, slog.LevelWarn
	if opts.OnStatus != nil {
		link.StateLevel = slog.LevelDebug
	}
	link.OnState = func() { s.report(true) }
	link.OnListing = func() {
		tk.changed()
		s.report(false)
	}
	var old *fleet.Server
	if previous, ok := previous.(*mcpSource); ok {
		old = previous.Server
	}
	s.Server = fleet.New(fleet.Config{Link: link, Filter: config.Tools, Secrets: config.secrets(), SignIn: opts.signIn(&link, config.OAuth), Locked: locked}, old)
	return s
}

func (s *mcpSource) start()                    { s.startOnce.Do(s.Start) }
func (s *mcpSource) loaded() <-chan struct{}   { return s.Loaded() }
func (s *mcpSource) retire()                   { s.Retire() }
func (s *mcpSource) close(grace time.Duration) { s.Close(grace) }

func (s *mcpSource) status() ServerStatus {
	state, err := s.Status()
	return ServerStatus{ServerState(state), err, slices.Clone(s.Listing().Withheld)}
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

func (s *mcpSource) tools() []*funcTool {
	definitions, waitFor := s.Listing().Tools, s.tk.opts.Load.WaitFor.waiter()
	tools := make([]*funcTool, len(definitions))
	for i, definition := range definitions {
		info, originalName := mcpToolInfo(s.Name, definition), definition.Get("name")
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
				Method: "tools/call", Target: info.OriginalName, Meta: rec.call.Meta, Caller: rec.call.Caller.Name,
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
