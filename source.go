package toolmux

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/source/poll"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A Source says where a tool comes from.
type Source string

// The sources of tools.
const (
	SourceMCP     Source = "mcp"
	SourceSkill   Source = "skill"
	SourceNative  Source = "native"
	SourceHTTP    Source = "http"
	SourceBuiltin Source = "builtin"
	SourceA2A     Source = "a2a"
)

// A ServerState says how an MCP server, an agent or another source of tools is doing.
type ServerState string

// The states of a server.
const (
	StateConnecting ServerState = "connecting" // starting, or coming back; calls wait for it
	StateConnected  ServerState = "connected"
	StateFailed     ServerState = "failed"
	StateDisabled   ServerState = "disabled"
	StateNeedsAuth  ServerState = "needs-auth" // a person has to sign in: see [Login]
	StateIdle       ServerState = "idle"       // not running; its next call starts it
)

// ServerStatus is the state of a server, and the reason for it.
type ServerStatus struct {
	State ServerState
	Err   error

	// Withheld has the original names of the tools that are new or have changed since
	// the [Lock] was recorded. They are neither listed nor callable.
	Withheld []string
	// Unmatched has the entries of [ServerConfig.Tools] that match none of the server's tools.
	Unmatched []string
	// Instances counts an MCP server's processes or sessions. [Toolkit.Instances] lists them.
	Instances int
}

// String returns the state, followed by whatever else there is to say.
func (s ServerStatus) String() string {
	text := string(s.State)
	if s.Err != nil {
		text += ": " + s.Err.Error()
	}
	if len(s.Withheld) > 0 {
		text += fmt.Sprintf(" (withheld: %v)", s.Withheld)
	}
	if len(s.Unmatched) > 0 {
		text += fmt.Sprintf(" (in the tool filter, no tool matches %q)", s.Unmatched)
	}
	if s.Instances > 1 {
		text += fmt.Sprintf(" (%d instances)", s.Instances)
	}
	return text
}

// MarshalJSON returns an object with "state", and with "error", "withheld", "unmatched" and
// "instances" if there are any.
func (s ServerStatus) MarshalJSON() ([]byte, error) {
	out := struct {
		State     ServerState `json:"state"`
		Error     string      `json:"error,omitempty"`
		Withheld  []string    `json:"withheld,omitempty"`
		Unmatched []string    `json:"unmatched,omitempty"`
		Instances int         `json:"instances,omitempty"`
	}{State: s.State, Withheld: s.Withheld, Unmatched: s.Unmatched, Instances: s.Instances}
	if s.Err != nil {
		out.Error = s.Err.Error()
	}
	return json.Marshal(out)
}

// MCPStatus returns the state of each configured MCP server.
func (tk *Toolkit) MCPStatus() map[string]ServerStatus { return tk.statusOf(kindMCP) }

// AgentStatus returns the state of each configured A2A agent.
func (tk *Toolkit) AgentStatus() map[string]ServerStatus { return tk.statusOf(kindAgents) }

// SourceStatus returns the state of each other source that can fail, by its place in the
// config: "skills", "builtins", and "openapi.NAME" for each document.
func (tk *Toolkit) SourceStatus() map[string]ServerStatus {
	all := map[string]ServerStatus{}
	for _, kind := range []string{kindSkills, kindBuiltins, kindOpenAPI} {
		for name, status := range tk.statusOf(kind) {
			all[strings.TrimSuffix(kind+"."+name, ".")] = status
		}
	}
	return all
}

func (tk *Toolkit) statusOf(kind string) map[string]ServerStatus {
	all := map[string]ServerStatus{}
	for _, m := range tk.state.Load().mounts {
		if m.kind == kind {
			all[m.name] = m.source.status()
		}
	}
	return all
}

// A source gives a toolkit tools: one MCP server, agent, OpenAPI document or HTTP
// endpoint, the skills, or the builtins. It calls [Toolkit.changed] when its tools change.
type source interface {
	// start begins to load. Each later reload calls it again, to read what may have changed.
	start()
	// loaded returns a channel that is closed when the attempt that start began is over.
	loaded() <-chan struct{}
	// tools returns the tools, each under the name that the source gives it.
	tools() []*funcTool
	status() ServerStatus
	// retire closes a source that a reload has dropped, once its calls have finished.
	retire()
	// close closes the source now, and gives its processes grace to exit.
	close(grace time.Duration)
}

// The kinds of source, named as the sections of a config are.
const (
	kindHTTP     = "http"
	kindSkills   = "skills"
	kindBuiltins = "builtins"
	kindOpenAPI  = "openapi"
	kindAgents   = "agents"
	kindMCP      = "mcpServers"
)

// A sourceSpec is what a config says of one source.
type sourceSpec struct {
	kind, name string
	prefix     string // of its tools' names
	settings   any    // a reload keeps the source if these are deeply equal
	local      bool   // it reads only files, so start may wait until it has loaded

	// open returns the source, not yet started. previous is the one that it replaces, or nil.
	open func(previous source) source
}

// sourcesOf is the table of sources. It returns them in order of precedence, or an error
// for what is wrong with the config whatever the state of the world.
func (tk *Toolkit) sourcesOf(config *Config) (all []sourceSpec, err error) {
	for _, specsOf := range []func(*Config) ([]sourceSpec, error){
		httpSpecs, tk.skillSpecs, tk.builtinSpecs, tk.openAPISpecs, tk.agentSpecs, tk.mcpSpecs,
	} {
		specs, err := specsOf(config)
		if err != nil {
			return nil, err
		}
		all = append(all, specs...)
	}
	return all, nil
}

// A mount is a source in a toolkit.
type mount struct {
	sourceSpec
	source      source
	replacement bool          // it has taken the place of a source with other settings
	initial     bool          // it came with the toolkit's first config
	waitOver    atomic.Bool   // it has loaded once, or has had its LoadWait
	settled     chan struct{} // closed once waitOver is set and the snapshot has been outdated
}

// mountAll returns a mount for each spec: the one from before if that has not changed.
// It reads the local sources, so that their tools are there as soon as the config is in force.
func mountAll(specs []sourceSpec, before *state) []*mount {
	previous := map[[2]string]*mount{}
	for _, m := range before.mounts {
		previous[[2]string{m.kind, m.name}] = m
	}
	mounts := make([]*mount, len(specs))
	for i, spec := range specs {
		switch old := previous[[2]string{spec.kind, spec.name}]; {
		case old == nil:
			mounts[i] = &mount{sourceSpec: spec, source: spec.open(nil), initial: !before.configured, settled: make(chan struct{})}
		case reflect.DeepEqual(old.settings, spec.settings):
			mounts[i] = old
		default:
			mounts[i] = &mount{sourceSpec: spec, source: spec.open(old.source), replacement: true, settled: make(chan struct{})}
		}
		if spec.local {
			mounts[i].source.start()
		}
	}
	return mounts
}

// startAll starts the sources of a config that has just come into force, and retires those that it has dropped.
func (tk *Toolkit) startAll(mounts []*mount, before *state) {
	previous := map[*mount]bool{}
	for _, m := range before.mounts {
		previous[m] = true
	}
	for _, m := range mounts {
		if !m.local {
			m.source.start()
		}
		if !previous[m] {
			tk.settle(m)
		}
		delete(previous, m)
	}
	tk.mu.Lock()
	defer tk.mu.Unlock()
	for m := range previous { // those that are left have been dropped
		tk.retiring[m.source] = true
		tk.running.Go(func() {
			m.source.retire()
			tk.mu.Lock()
			defer tk.mu.Unlock()
			delete(tk.retiring, m.source)
		})
	}
}

// settle ends the wait for a new source when it has loaded, or after LoadWait.
func (tk *Toolkit) settle(m *mount) {
	loaded := m.source.loaded()
	finish := func() {
		m.waitOver.Store(true)
		tk.changed()
		close(m.settled)
	}
	if wait.IsOver(loaded) {
		finish()
		return
	}
	tk.running.Go(func() {
		wait.AtMost(context.Background(), tk.opts.Load.loadWait(), loaded)
		finish()
	})
}

// naming returns the mount as the allocator of names sees it, without its items.
func (m *mount) naming() names.Source {
	return names.Source{Kind: m.kind, Server: m.name, Prefix: m.prefix, Unordered: m.kind == kindMCP, Starting: !m.local && !m.waitOver.Load()}
}

// awaitLoad waits until the source has made its attempt to load, or ctx ends.
func (m *mount) awaitLoad(ctx context.Context) {
	_ = wait.For(ctx, m.source.loaded())
	_ = wait.For(ctx, m.settled)
}

// servers returns the enabled MCP servers, sorted by name.
func (s *state) servers() (servers []*fleet.Server) {
	for _, m := range s.mounts {
		if server, ok := m.source.(*mcpSource); ok {
			servers = append(servers, server.Server)
		}
	}
	return servers
}

// await waits until the mounts that pick chooses have settled, or ctx ends.
func (s *state) await(ctx context.Context, pick func(*mount) bool) {
	for _, m := range s.mounts {
		if pick(m) {
			_ = wait.For(ctx, m.settled)
		}
	}
}

// A fixedSource has nothing to load: an HTTP endpoint, or a source that is disabled or whose settings are wrong.
type fixedSource struct {
	list    []*funcTool
	state   ServerStatus
	started func() // is called at each start; may be nil
}

func (s *fixedSource) start() {
	if s.started != nil {
		s.started()
	}
}

func (s *fixedSource) loaded() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}

func (s *fixedSource) tools() []*funcTool   { return s.list }
func (s *fixedSource) status() ServerStatus { return s.state }
func (s *fixedSource) retire()              { releaseAll(s.list) }
func (s *fixedSource) close(time.Duration)  { releaseAll(s.list) }

// A readSource gets its tools by reading something: files, a document or an agent's card.
// If a reading fails, the tools of the last one stay.
type readSource struct {
	poller *poll.Poller
	local  bool
	list   atomic.Pointer[[]*funcTool]
	closed func() // is called when the source has closed; may be nil
}

// errUnchanged is the error of a reading that has found the tools as they were.
var errUnchanged = errors.New("unchanged")

// newReadSource returns a source that reads at each reload. One that is not local also
// reads again after a failure and, unless refresh is 0, at that interval.
func (tk *Toolkit) newReadSource(local bool, refresh time.Duration, read func(context.Context) ([]*funcTool, error)) *readSource {
	s := &readSource{local: local}
	s.list.Store(new([]*funcTool))
	s.poller = poll.New(func(ctx context.Context) error {
		tools, err := read(ctx)
		if errors.Is(err, errUnchanged) {
			return nil
		}
		if err == nil {
			releaseAll(*s.list.Swap(&tools))
			tk.changed()
		}
		return err
	}, refresh, tk.log)
	return s
}

func (s *readSource) start() {
	if s.local {
		_ = s.poller.Read() // the status has the error
	} else {
		s.poller.Start()
	}
}

func (s *readSource) loaded() <-chan struct{} { return s.poller.Loaded() }
func (s *readSource) tools() []*funcTool      { return *s.list.Load() }
func (s *readSource) retire()                 { s.close(0) }

func (s *readSource) status() ServerStatus {
	switch tried, err := s.poller.Status(); {
	case !tried:
		return ServerStatus{State: StateConnecting}
	case err != nil:
		return ServerStatus{State: StateFailed, Err: err}
	}
	return ServerStatus{State: StateConnected}
}

func (s *readSource) close(time.Duration) {
	s.poller.Close()
	releaseAll(s.tools())
	if s.closed != nil {
		s.closed()
	}
}

// unboundTools returns the tools of a toolkit that [LoadMCP] or [AgentTools] has made,
// which may be nil. They run without its call path.
func (tk *Toolkit) unboundTools() (tools []Tool) {
	if tk != nil {
		tk.refreshTools(context.Background(), nil)
		for _, e := range tk.snapshot().listed(&Caller{}, everything) {
			tools = append(tools, e.tool.named(e.info.Name))
		}
	}
	return tools
}

func releaseAll(tools []*funcTool) {
	for _, tool := range tools {
		if tool.release != nil {
			tool.release()
		}
	}
}
