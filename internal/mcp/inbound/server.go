// Package inbound serves MCP to clients of both eras, on raw JSON.
//
// The SDK owns the protocol: handshakes, versions, sessions, standing streams and
// the refusal of malformed requests. On HTTP and stdio a fast path, called the lane,
// answers well-formed calls, reads and lists of tools without decoding them, and hands
// the SDK every other message untouched. Both ways lead to one [Backend].
package inbound

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/httpx/guard"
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
	unanswered guard.Traffic     // the backend's requests inside the SDK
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
