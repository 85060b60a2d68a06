package toolmux

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx/bearer"
	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/proc"
)

// An Instance is one process of a local MCP server, or one session with a remote one.
// [ServerConfig.Instance] says who gets one.
type Instance struct {
	Server string
	Caller string // whose it is; "" for the caller with no name, and for a shared one
	Client string // the name of its MCP client, if it is one client's alone
	Status ServerStatus
	Stderr string // the last lines that its process has written there
}

// Instances returns the instances of all MCP servers, by server and caller.
func (tk *Toolkit) Instances() (all []Instance) {
	for _, server := range tk.state.Load().servers() {
		for _, in := range server.Instances() {
			status := ServerStatus{State: ServerState(in.State), Err: in.Err, Withheld: in.Withheld}
			all = append(all, Instance{Server: server.Name, Caller: in.Caller, Client: in.Client, Status: status, Stderr: in.Stderr})
		}
	}
	return all
}

// Revoke ends a named caller's instances, and with them its calls to MCP servers. Call it when
// your own [Auth] has stopped taking that caller, since its next call would start new ones.
// A reload does this for the callers that it drops from the config.
func (tk *Toolkit) Revoke(caller string) {
	for _, server := range tk.state.Load().servers() {
		server.Revoke(func(name string) bool { return name == caller })
	}
}

// endRevoked ends the instances of the callers that a new auth section has dropped or
// barred from a server. A caller with new vars finishes their calls, and keeps their subscriptions.
func endRevoked(before, after *state) {
	was, now := cmp.Or(before.config.Auth, &AuthConfig{}), cmp.Or(after.config.Auth, &AuthConfig{})
	hasNewVars := func(name string) bool { return !maps.Equal(was.Callers[name].Vars, now.Callers[name].Vars) }
	for _, server := range before.servers() {
		server.Revoke(func(name string) bool {
			if own, ok := now.Callers[name]; ok {
				caller := now.caller(name, own)
				barred := own.Subject == "" && !caller.mayUseSome(server.Name) // a token's claims may grant more
				return barred || own.Subject != was.Callers[name].Subject
			}
			_, dropped := was.Callers[name]
			return dropped || was.OIDC != nil && bearer.IsFrom(was.OIDC.Issuer, name) && (now.OIDC == nil || now.OIDC.Issuer != was.OIDC.Issuer)
		})
		if server.Personal() {
			server.Renew(hasNewVars)
		}
	}
	withNewVars := func(ctx context.Context) context.Context {
		caller := CallerFrom(ctx)
		if maps.Equal(caller.Vars, was.Callers[caller.Name].Vars) { // otherwise they are from the host's own Auth
			caller.Vars = now.Callers[caller.Name].Vars
		}
		return WithCaller(ctx, caller)
	}
	for _, server := range after.servers() {
		if server.Personal() {
			server.Resubscribe(hasNewVars, withNewVars)
		}
	}
}

func (c *ServerConfig) checkInstance() error {
	switch mode := fleet.Mode(c.Instance); {
	case !slices.Contains([]fleet.Mode{"", fleet.Auto, fleet.PerSession, fleet.PerCaller, fleet.Shared}, mode):
		return fmt.Errorf(`instance: %q is not one of "auto", "session", "caller" and "shared"`, c.Instance)
	case mode == fleet.Shared && (c.ForCaller != nil || len(c.variables()) > 0):
		return errors.New(`its settings differ by caller, so its "instance" can't be "shared"`)
	case len(percaller.In(c.Command)) > 0:
		return fmt.Errorf("command: %s would let a caller choose the program; use such a variable in args or env", percaller.Show(c.Command))
	}
	return nil
}

func (c *ServerConfig) maxInstances() int {
	if c.URL != "" || c.Server != nil {
		return cmp.Or(c.MaxInstances, 10_000)
	}
	return cmp.Or(c.MaxInstances, 32)
}

// comparable returns what a reload compares. A client or a server is the same only if it is
// the same object. Functions can't be compared, so each instance takes the config's latest.
func (c *ServerConfig) comparable() []any {
	plain := *c
	plain.HTTPClient, plain.Server, plain.ForCaller = nil, nil, nil
	return []any{plain, reflect.ValueOf(c.HTTPClient).Pointer(), reflect.ValueOf(c.Server).Pointer(), c.ForCaller != nil}
}

// variables returns the variables in c whose values differ by caller.
func (c *ServerConfig) variables() []percaller.Variable {
	texts := slices.Concat([]string{c.URL, c.Dir}, c.Args, slices.Collect(maps.Values(c.Env)), slices.Collect(maps.Values(c.Headers)))
	if c.Sandbox != nil {
		texts = slices.Concat(texts, c.Sandbox.Read, c.Sandbox.Write)
	}
	return percaller.In(texts...)
}

// expand returns a copy of c with one caller's values in the place of its variables.
func (c *ServerConfig) expand(values *percaller.Values) (ServerConfig, error) {
	own := configfile.Clone(*c)
	var failure error
	expand := func(text string) string {
		text, err := values.Expand(text)
		failure = cmp.Or(failure, err)
		return text
	}
	own.URL, failure = values.ExpandURL(c.URL)
	own.Dir = expand(c.Dir)
	for i, arg := range c.Args {
		own.Args[i] = expand(arg)
		if strings.HasPrefix(own.Args[i], "-") && !strings.HasPrefix(arg, "-") {
			failure = cmp.Or(failure, fmt.Errorf("the argument %s must not begin with a dash, which would make it an option", percaller.Show(arg)))
		}
	}
	for _, pairs := range []map[string]string{own.Env, own.Headers} {
		for _, name := range slices.Sorted(maps.Keys(pairs)) {
			pairs[name] = expand(pairs[name])
		}
	}
	if own.Sandbox != nil {
		for _, paths := range [][]string{own.Sandbox.Read, own.Sandbox.Write} {
			for i := range paths {
				paths[i] = expand(paths[i])
			}
		}
	}
	return own, failure
}

// callerValues returns what the caller of ctx has for the variables that differ by caller.
func callerValues(ctx context.Context, opts *LoadOptions) *percaller.Values {
	caller := &recordFrom(ctx).call.Caller
	return &percaller.Values{
		Caller: caller.Name, Vars: caller.Vars, Header: percaller.HeaderFrom(ctx),
		Dir: func() (string, error) { return callerDir(opts.CallerDir, caller.Name) },
	}
}

// valuesOfCall is [callerValues] for a tool that may run in any toolkit, or in none.
func valuesOfCall(ctx context.Context) *percaller.Values {
	if e := recordFrom(ctx).entry; e != nil {
		return callerValues(ctx, &e.tk.opts.Load)
	}
	return callerValues(ctx, &LoadOptions{})
}

// callerFolder returns the name of a folder for a caller. Their name may hold anything, so a hash keeps two apart.
func callerFolder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("%.32s-%x", names.Clean(name), sum[:16])
}

// callerDir makes a caller's private folder.
func callerDir(parent, name string) (string, error) {
	if parent == "" {
		dir, err := os.UserConfigDir()
		if err != nil {
			return "", fmt.Errorf("there is no place for ${callerDir}; set LoadOptions.CallerDir: %w", err)
		}
		parent = filepath.Join(dir, "toolmux", "callers")
	}
	dir, err := filepath.Abs(filepath.Join(parent, callerFolder(name)))
	if err != nil {
		return "", err
	}
	return dir, os.MkdirAll(dir, 0o700)
}

// settingsFor returns what the instance for the caller of ctx starts with.
func (tk *Toolkit) settingsFor(ctx context.Context, name string, config *ServerConfig) (fleet.Settings, error) {
	caller, values := CallerFrom(ctx), callerValues(ctx, &tk.opts.Load)
	own, err := config.expand(values)
	if err != nil {
		return fleet.Settings{}, err
	}
	if forCaller := own.ForCaller; forCaller != nil {
		if latest := tk.state.Load().config.MCPServers[name].ForCaller; latest != nil {
			forCaller = latest
		}
		own, err = callForCaller(ctx, forCaller, caller, own)
		if err != nil {
			return fleet.Settings{}, err
		}
	}
	link, err := own.link(&tk.opts.Load)
	if p := link.Process; p != nil && caller.Name != "" && p.Sandbox == nil && own.Env["HOME"]+own.Env["XDG_CACHE_HOME"] == "" {
		p.Env = proc.WithOwnCache(p.Env, filepath.Join("toolmux", "callers", callerFolder(caller.Name)))
	}
	switch {
	case own.Disabled:
		err = fmt.Errorf("it is disabled for the caller %q", caller.Name)
	case own.HTTPClient != nil && own.Server == nil:
		link.Values = context.WithoutCancel(ctx)
	case own.Server != nil:
		link.Values = WithCaller(context.Background(), caller)
	}
	secrets := own.secrets()
	for _, v := range config.variables() {
		if value, _ := values.Get(v); v != percaller.Dir {
			secrets.Add("caller", string(v), value)
		}
	}
	return fleet.Settings{Link: link, Secrets: secrets, HTTPClient: own.HTTPClient}, err
}

// callForCaller turns a panic into an error, since a list may start an instance on a goroutine of ours.
func callForCaller(ctx context.Context, f func(context.Context, Caller, ServerConfig) (ServerConfig, error), caller Caller, c ServerConfig) (own ServerConfig, err error) {
	defer func() {
		if v := recover(); v != nil {
			err = fmt.Errorf("ForCaller panicked: %v", v)
		}
	}()
	own, err = f(ctx, caller, c)
	own.ForCaller = nil
	return own, err
}

// maxVariantEntries bounds the tools that a snapshot keeps for clients with lists of their own.
const maxVariantEntries = 200_000

// variants are the forms that one snapshot takes for clients with lists of their own.
type variants struct {
	mu      sync.Mutex
	byKey   map[string]func() *snapshot
	entries int
}

// snapshotFor returns the toolkit as it is for the caller of ctx and an MCP client, which may be nil.
func (tk *Toolkit) snapshotFor(ctx context.Context, client ask.MCPClient) *snapshot {
	s := tk.snapshot()
	var key []byte
	var own []*upstream.Listing
	for i, server := range s.servers {
		listing := server.OwnListing(ctx, client)
		if listing == nil || listing.Digest == server.Listing.Digest {
			continue
		}
		if own == nil {
			own = make([]*upstream.Listing, len(s.servers))
		}
		own[i], key = listing, append(append(key, byte(i>>16), byte(i>>8), byte(i)), listing.Digest[:]...)
	}
	if own == nil {
		return s
	}
	v := &s.variants
	v.mu.Lock()
	variant := v.byKey[string(key)]
	if variant == nil {
		if v.byKey == nil || v.entries > maxVariantEntries {
			v.byKey, v.entries = map[string]func() *snapshot{}, 0
		}
		servers := slices.Clone(s.servers)
		v.entries += 1 + len(s.entries)
		for i := range servers {
			servers[i].Listing = cmp.Or(own[i], servers[i].Listing)
			v.entries += len(servers[i].Listing.Tools) + len(servers[i].Listing.Resources)
		}
		name := string(key)
		variant = sync.OnceValue(func() *snapshot { return tk.newSnapshot(s.state, servers, s, name) })
		v.byKey[name] = variant
	}
	v.mu.Unlock()
	return variant()
}

// listOwn starts a client's instances of the servers whose settings differ by caller, which
// no other instance can list for it. It waits for them as a first list waits for the load.
func (tk *Toolkit) listOwn(ctx context.Context, client ask.MCPClient) {
	var listing sync.WaitGroup
	for _, server := range tk.snapshot().servers {
		if !server.Personal() || !recordFrom(ctx).call.Caller.mayUseSome(server.Name) {
			continue
		}
		listing.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, tk.opts.Load.loadWait())
			defer cancel()
			if err := server.List(ctx, client); err != nil && ctx.Err() == nil {
				tk.log.Warn("a caller's list lacks a server", "caller", CallerFrom(ctx).Name, "error", err)
			}
		})
	}
	listing.Wait()
}

// listedFor returns the toolkit with all that the caller of ctx can list.
func (tk *Toolkit) listedFor(ctx context.Context) *snapshot {
	client := recordFrom(ctx).client.MCP
	tk.listOwn(ctx, client)
	tk.refreshTools(ctx, client)()
	return tk.snapshotFor(ctx, client)
}

// refreshTools reads the tools again from the caller's servers that don't announce their changes, where that is due.
func (tk *Toolkit) refreshTools(ctx context.Context, client ask.MCPClient) (wait func()) {
	caller := &recordFrom(ctx).call.Caller
	servers := slices.DeleteFunc(tk.state.Load().servers(), func(s *fleet.Server) bool { return !caller.mayUseSome(s.Name) })
	return fleet.Refresh(ctx, client, "tools/list", false, servers...)
}

// lookUpOwn looks for a tool on the servers that may have added it unannounced, or that a client
// has yet to list through its own instances. If the one that the name points to can't start, and x
// would let such a tool out, it returns a stand-in that says why, or that has the caller sign in.
func (tk *Toolkit) lookUpOwn(ctx context.Context, client ask.MCPClient, x *exposure, name string, pick func(*snapshot) *entry) *entry {
	var standIn *entry
	var likely []*fleet.Server
	for _, m := range tk.state.Load().mounts {
		server, ok := m.source.(*mcpSource)
		naming := m.naming()
		tool, pointsHere := strings.CutPrefix(name, naming.Stem())
		if x.usesOwnNames() {
			tool, pointsHere = name, true
		}
		info := ToolInfo{Name: naming.Stem() + tool, Source: SourceMCP, Server: m.name, OriginalName: tool, InputSchema: json.RawMessage(`{"type":"object"}`)}
		if !ok || !pointsHere || !x.reaches(&recordFrom(ctx).call.Caller, &entry{info: info, original: &info}) {
			continue
		}
		likely = append(likely, server.Server)
		if !server.Personal() {
			continue
		}
		if err := server.Connect(ctx, client); err != nil && standIn == nil {
			failing := &funcTool{info: info, run: func(ctx context.Context, args json.RawMessage) (*Result, error) {
				if err := server.SignIn(ctx, new(recordFrom(ctx).client), err); err != nil {
					return nil, err
				}
				// The real tool may have overrides and rules of its own, so it gets a call of its own.
				if e := pick(tk.snapshotFor(ctx, client)); e != nil {
					from := recordFrom(ctx).derive(ctx)
					from.nests = false // if it stops for an answer, the next run has no stand-in around it
					return e.Execute(from, args)
				}
				return nil, fmt.Errorf("%w: %q", ErrToolNotFound, name)
			}}
			standIn = tk.newEntry(failing, names.Origin{Kind: m.kind, Server: m.name}, info.Name)
		}
	}
	fleet.Refresh(ctx, client, "tools/list", true, likely...)()
	if e := pick(tk.snapshotFor(ctx, client)); e != nil {
		return e
	}
	tk.listOwn(ctx, client) // the tool may have been renamed
	return cmp.Or(pick(tk.snapshotFor(ctx, client)), standIn)
}
