package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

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

// A ServerState says how an MCP server or an agent is doing.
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
}

// String returns the state, followed by the error and the withheld tools if there are any.
func (s ServerStatus) String() string {
	text := string(s.State)
	if s.Err != nil {
		text += ": " + s.Err.Error()
	}
	if len(s.Withheld) > 0 {
		text += fmt.Sprintf(" (withheld: %v)", s.Withheld)
	}
	return text
}

// MarshalJSON returns an object with "state", and with "error" and "withheld" if there are any.
func (s ServerStatus) MarshalJSON() ([]byte, error) {
	out := struct {
		State    ServerState `json:"state"`
		Error    string      `json:"error,omitempty"`
		Withheld []string    `json:"withheld,omitempty"`
	}{State: s.State, Withheld: s.Withheld}
	if s.Err != nil {
		out.Error = s.Err.Error()
	}
	return json.Marshal(out)
}

// An MCPSource is a set of MCP servers. It is safe for concurrent use.
type MCPSource struct {
	opts      LoadOptions
	changed   func()
	began     time.Time
	settled   atomic.Bool // awaitLoad has nothing left to wait for
	reporting sync.Mutex  // held during OnStatus
	retiring  sync.WaitGroup

	mu      sync.Mutex
	closed  bool
	entries map[string]*mcpServer // every configured server; replaced, never changed
	linked  []*mcpServer          // those with a link, sorted by name; likewise
	leaving map[*mcpServer]bool   // those that finish their calls after a reload
	named   *mcpNames             // nil after a change

	toolNames, promptNames map[mcpOrigin]string // as last given
}

const loadWait = 5 * time.Second

// LoadMCP connects to servers, all at once, and returns when each has connected or
// failed. A server's failure is no error: see [MCPSource.Status].
//
// The context bounds the load alone. If it ends first, LoadMCP stops all that it has
// started and returns the context's error. Otherwise the servers run until Close, and
// one that crashes is started again.
func LoadMCP(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*MCPSource, error) {
	return loadMCP(ctx, servers, opts, func() {})
}

// loadMCP calls changed, with no lock held, after any listing or the set of servers changes.
func loadMCP(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions, changed func()) (*MCPSource, error) {
	s := &MCPSource{opts: *cmp.Or(opts, &LoadOptions{}), changed: changed, began: time.Now()}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	announce, err := s.apply(servers)
	if err != nil {
		return nil, err
	}
	if announce(ctx); ctx.Err() != nil {
		s.close(upstream.Quickly)
		return nil, ctx.Err()
	}
	s.settled.Store(!s.opts.Background)
	return s, nil
}

// apply makes servers the set of servers, and replaces those that have changed. It calls
// no callback, so its caller may hold a lock. That is left to announce, which also waits
// for the new servers until ctx ends.
func (s *MCPSource) apply(servers map[string]ServerConfig) (announce func(ctx context.Context), err error) {
	lock, err := s.opts.readLock()
	if err != nil {
		return nil, err
	}
	added, err := s.replace(servers, lock)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context) { s.announce(ctx, added) }, nil
}

func (s *MCPSource) announce(ctx context.Context, added []*mcpServer) {
	s.listingChanged()
	for _, server := range added {
		if server.link == nil {
			s.report(server, false)
		}
	}
	for _, server := range added {
		if server.link != nil && (!s.opts.Background || server.locked.startsLazily()) {
			select {
			case <-server.link.Loaded():
			case <-ctx.Done():
			}
		}
	}
}

func (s *MCPSource) replace(servers map[string]ServerConfig, lock *Lock) (added []*mcpServer, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, ErrClosed
	}
	before := s.linked
	entries := make(map[string]*mcpServer, len(servers))
	s.linked = nil
	for _, name := range slices.Sorted(maps.Keys(servers)) {
		server, locked := s.entries[name], lock.server(name)
		if server == nil || !reflect.DeepEqual(server.config, servers[name]) || !reflect.DeepEqual(server.locked, locked) {
			server = s.newServer(name, servers[name], locked, server)
			added = append(added, server)
		}
		if entries[name] = server; server.link != nil {
			s.linked = append(s.linked, server)
		}
	}
	s.entries, s.named = entries, nil
	for _, server := range added {
		if server.link != nil {
			server.link.Start()
		}
	}
	for _, server := range before {
		if entries[server.name] != server {
			s.retire(server)
		}
	}
	return added, nil
}

// retire closes a server once its calls have finished.
func (s *MCPSource) retire(server *mcpServer) {
	if s.leaving == nil {
		s.leaving = map[*mcpServer]bool{}
	}
	s.leaving[server] = true
	s.retiring.Go(func() {
		server.link.Retire()
		server.release()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.leaving, server)
	})
}

func (s *MCPSource) listingChanged() {
	s.mu.Lock()
	s.named = nil
	s.mu.Unlock()
	if s.changed != nil {
		s.changed()
	}
}

// Tools returns the servers' tools as they are now: by the server's name, and then in
// the server's order. A server that is restarting keeps its tools.
func (s *MCPSource) Tools() []Tool { return slices.Clone(s.names().tools) }

// Status returns the state of each configured server.
func (s *MCPSource) Status() map[string]ServerStatus {
	s.mu.Lock()
	entries := s.entries
	s.mu.Unlock()
	status := make(map[string]ServerStatus, len(entries))
	for name, server := range entries {
		status[name] = server.status()
	}
	return status
}

// Close stops the servers, all at once, gently first and within 3 s. Calls in flight fail.
func (s *MCPSource) Close() error {
	s.close(upstream.Gently)
	return nil
}

func (s *MCPSource) close(grace time.Duration) {
	s.mu.Lock()
	s.closed = true
	servers := slices.AppendSeq(slices.Clone(s.linked), maps.Keys(s.leaving))
	s.mu.Unlock()
	var closing sync.WaitGroup
	for _, server := range servers {
		closing.Go(func() {
			server.link.Close(grace)
			server.release()
		})
	}
	closing.Wait()
	s.retiring.Wait()
}

// servers returns the enabled servers, sorted by name.
func (s *MCPSource) servers() []*mcpServer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.linked
}

// awaitLoad returns when every server has had its first attempt, the load is 5 s old, or ctx ends.
func (s *MCPSource) awaitLoad(ctx context.Context) {
	if s.settled.Load() {
		return
	}
	bounded, cancel := context.WithDeadline(ctx, s.began.Add(loadWait))
	defer cancel()
	for _, server := range s.servers() {
		select {
		case <-server.link.Loaded():
		case <-bounded.Done():
		}
	}
	if ctx.Err() == nil {
		s.settled.Store(true)
	}
}
