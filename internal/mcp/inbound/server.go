// Package inbound serves MCP to clients of both eras, on raw JSON.
//
// The SDK owns the protocol: handshakes, versions, sessions, standing streams and
// the refusal of malformed requests. On HTTP and stdio a fast path, called the lane,
// answers well-formed calls, reads and lists of tools without decoding them, and hands
// the SDK every other message untouched. Both ways lead to one [Backend].
package inbound

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/repair"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// A Backend is what a [Server] serves. Each context has the values of the HTTP
// request, or of the connection, that the message came by.
type Backend interface {
	// Handles reports whether a method is the backend's, and not the SDK's.
	Handles(method string) bool
	// Handle answers a request of such a method.
	Handle(ctx context.Context, r *Request) (rawjson.Object, error)
	// Caller returns the name of whom a request is from.
	Caller(ctx context.Context) string
	// Describe returns what a handshake says.
	Describe(ctx context.Context) Description
	// InputSchema returns the schema of a tool that the client may use, or nil.
	InputSchema(ctx context.Context, client *Request, tool string) json.RawMessage
	// Subscribe passes the updates of a resource to updated.
	Subscribe(ctx context.Context, client *Request, uri string, updated func(params rawjson.Object)) (Subscription, error)
}

// A Description is what a backend says of itself.
type Description struct {
	Instructions string
	BeyondTools  bool // there may be prompts, resources, completions, logs and pages
	Tasks        bool
}

// A Subscription is a backend's part in a client's subscription.
type Subscription struct {
	Stop    func()
	Allowed func(context.Context) bool // whether the caller may still see the resource
}

// A Server serves one backend to any number of clients.
type Server struct {
	// SDK serves the backend on any of the SDK's transports.
	SDK *mcp.Server
	// Budgets bounds what its clients hold. It must be set before the first request, or not at all.
	Budgets budget.Set

	backend    Backend
	log        *slog.Logger
	impl       *mcp.Implementation
	serverInfo json.RawMessage
	meta       json.RawMessage   // of a result that has none of its own
	send       mcp.MethodHandler // the SDK's way to send any message to a session
	requests   sync.Map          // the contexts of the HTTP requests inside the SDK, by ticket
	validTexts validTexts
	roster     roster
	pipe       atomic.Pointer[pipe] // the one that ServePipe serves, or nil

	life  context.Context // ends at Close
	close context.CancelFunc

	mu            sync.Mutex
	sessions      map[*mcp.ServerSession]*session // of the old era
	subscriptions map[*mcp.ServerSession]map[string]*subscription
	listeners     map[string]map[*listener]bool // by caller
}

// NewServer returns a server that gives its name and version as impl.
func NewServer(impl *mcp.Implementation, backend Backend, log *slog.Logger) *Server {
	s := &Server{
		backend: backend, log: log, impl: impl,
		sessions:      map[*mcp.ServerSession]*session{},
		subscriptions: map[*mcp.ServerSession]map[string]*subscription{},
		listeners:     map[string]map[*listener]bool{},
	}
	s.life, s.close = context.WithCancel(context.Background())
	s.serverInfo, _ = json.Marshal(impl)
	s.meta = rawjson.Object{{Name: mcp.MetaKeyServerInfo, Value: s.serverInfo}}.JSON()
	s.SDK = s.newSDKServer()
	s.SDK.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		s.send = next
		return next
	})
	return s
}

// Close cancels the calls in flight and ends every session. It does not wait for
// a tool that ignores its context.
func (s *Server) Close() {
	s.close()
	for ss := range s.SDK.Sessions() {
		_ = ss.Close()
	}
}

// A Request is a client's request, with the way back to that client.
type Request struct {
	Method string
	Params rawjson.Object
	NewEra bool

	meta         rawjson.Object
	capabilities json.RawMessage
	logLevel     string
	revision     string   // of MCP; until fill, that which the HTTP header names
	session      *session // nil if the client has none
	peer         peer
	unread       budget.Hold // of its result; whoever sends that releases it
}

// A peer carries messages to a client on behalf of one request.
type peer interface {
	notify(method string, params rawjson.Object)
	request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
}

// fill completes a request from its _meta or, in the old era, from its session.
func (r *Request) fill() {
	switch {
	case r.NewEra:
		r.capabilities, r.logLevel = r.meta.Get(mcp.MetaKeyClientCapabilities), r.meta.Text(mcp.MetaKeyLogLevel) //nolint:staticcheck // clients still use it
		r.revision = wire.NewVersion
	case r.session != nil:
		r.capabilities, r.logLevel, r.revision = r.session.settings()
		if r.session.standing.Load() != nil { // some clients never say that they are initialized
			r.session.markReady()
		}
	default:
		r.capabilities, r.logLevel = json.RawMessage("{}"), defaultLogLevel
	}
	r.revision = cmp.Or(r.revision, unstatedRevision)
}

// Session returns the client's session or stdio connection, or nil.
func (r *Request) Session() ask.Session {
	if r.session == nil {
		return nil
	}
	return r.session
}

// ProtocolVersion returns the revision of MCP that the request is in.
func (r *Request) ProtocolVersion() string { return r.revision }

// ClientName returns the name that the client gives itself, or "".
func (r *Request) ClientName() string {
	if r.NewEra || r.session == nil {
		return r.meta.Object(mcp.MetaKeyClientInfo).Text("name")
	}
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	return r.session.clientName
}

// Meta returns the request's _meta less what speaks only of this hop, or nil.
func (r *Request) Meta() json.RawMessage {
	var kept rawjson.Object
	for _, m := range r.meta {
		if m.Name != "progressToken" && !strings.HasPrefix(m.Name, "io.modelcontextprotocol/") {
			kept = append(kept, m)
		}
	}
	if kept == nil {
		return nil
	}
	return kept.JSON()
}

// HasExtension reports whether the client has declared an extension.
func (r *Request) HasExtension(name string) bool { return wire.HasExtension(r.capabilities, name) }

// Capabilities returns the client's capabilities less tasks, which each hop has for itself.
func (r *Request) Capabilities() json.RawMessage {
	if !bytes.Contains(r.capabilities, []byte(`tasks"`)) {
		return r.capabilities
	}
	all, _ := rawjson.ParseObject(r.capabilities)
	if extensions := all.Object("extensions"); extensions != nil {
		all = all.With("extensions", extensions.Without(wire.Tasks).JSON())
	}
	return all.Without("tasks").JSON()
}

// LogLevel returns the lowest level of message that the client wants, or "" for none.
func (r *Request) LogLevel() string { return r.logLevel }

// WantsProgress reports whether the request has a progress token.
func (r *Request) WantsProgress() bool { return !rawjson.IsNull(r.meta.Get("progressToken")) }

// Progress sends a progress notification under the client's own token.
func (r *Request) Progress(params rawjson.Object) {
	sendNotification(r.peer, r.revision, "notifications/progress", params.With("progressToken", r.meta.Get("progressToken")))
}

// defaultLogLevel is for an old-era client that has set none, where MCP lets the server choose.
const defaultLogLevel = "info"

// Log sends a log message if it is at the client's level.
func (r *Request) Log(params rawjson.Object) {
	if r.logLevel != "" && wire.LevelReaches(params.Text("level"), r.logLevel) {
		sendNotification(r.peer, r.revision, "notifications/message", params)
	}
}

// Completed tells an old-era client that an elicitation by URL is over. It does not
// block, and works after the request has been answered.
func (r *Request) Completed(params rawjson.Object) {
	if r.session == nil {
		return
	}
	if standing := r.session.standing.Load(); standing != nil {
		go sendNotification(standing, r.revision, "notifications/elicitation/complete", params)
	}
}

// Ask sends an old-era client a request, such as an elicitation, and waits for its result.
func (r *Request) Ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if err := r.CanAnswer(method, params); err != nil {
		return nil, err
	}
	return sendRequest(ctx, r.peer, r.revision, method, params)
}

// CanAnswer returns an error if the client has not declared that it takes such a request.
func (r *Request) CanAnswer(method string, params json.RawMessage) error {
	err := wire.CheckCapability(r.capabilities, method, params)
	if err != nil && !r.NewEra { // the old era has no code for it
		return errors.New(err.Error())
	}
	return err
}

// answer runs a request on the backend, and gives the result the form of its era.
func (s *Server) answer(ctx context.Context, r *Request) (result rawjson.Object, failure error) {
	defer func() {
		if v := recover(); v != nil {
			s.log.Error("panic in a request", "method", r.Method, "panic", v)
			result, failure = nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "internal error"}
		}
	}()
	r.fill()
	if r.NewEra && r.logLevel != "" {
		if err := wire.CheckLogLevel(r.logLevel); err != nil {
			return nil, err
		}
	}
	result, err := s.backend.Handle(ctx, r)
	err = s.countOutcome(ctx, r, result, err)
	if err == nil {
		result, err = repair.Result(r.Method, result, r.revision)
	}
	if err != nil {
		return nil, repair.Error(r.Method, wire.ToError(err), r.revision)
	}
	if !r.NewEra {
		return result, nil
	}
	result = append(make(rawjson.Object, 0, len(result)+2), result...)
	if result.Get("_meta") == nil {
		result = append(result, rawjson.Member{Name: "_meta", Value: s.meta})
	} else {
		result = result.With("_meta", result.Object("_meta").With(mcp.MetaKeyServerInfo, s.serverInfo).JSON())
	}
	if result.Get("resultType") == nil {
		result = append(result, complete)
	}
	return result, nil
}

var complete = rawjson.Member{Name: "resultType", Value: json.RawMessage(`"complete"`)}
