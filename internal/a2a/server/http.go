package server

import (
	"context"
	"fmt"
	"mime"
	"net/http"
	"strings"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux/internal/a2a/protocol"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/task"
)

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	switch path := pathOf(r); {
	case path == protocol.CardPath:
		s.methods.serveCard(w, r, s.methods.callersCard(r))
	case path != "/" && path != "/mcp":
		http.NotFound(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "this is an A2A agent: see "+protocol.CardPath, http.StatusMethodNotAllowed)
	default:
		s.servePost(w, r, path == "/mcp")
	}
}

// pathOf returns a request's path, which under http.StripPrefix may have lost its first slash.
func pathOf(r *http.Request) string { return "/" + strings.TrimPrefix(r.URL.Path, "/") }

func (s *Server) servePost(w http.ResponseWriter, r *http.Request, isMCP bool) {
	// A web page can post the other types with no preflight.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); !isMCP && kind != "application/json" && kind != "application/a2a+json" {
		http.Error(w, "the Content-Type must be application/json", http.StatusUnsupportedMediaType)
		return
	}
	caller, budgets := s.methods.agent.Caller(r.Context()), s.methods.opts.Budgets
	request, call := budgets.Requests.For(caller), budgets.Calls.For(caller)
	defer request.Release()
	body, ok := request.ReadRequest(w, r)
	if !ok {
		return
	}
	if err := call.Try(1); err != nil {
		budget.Refuse(w, err)
		return
	}
	defer call.Release()
	used := &usage{requestSize: len(body), reply: budgets.Results.For(caller)}
	defer used.reply.Release()
	r = r.WithContext(context.WithValue(r.Context(), usageKey{}, used))
	var refusal error
	if isMCP {
		refusal = fmt.Errorf("%w: this server is an A2A agent, and does not serve MCP", a2a.ErrMethodNotFound)
	}
	s.methods.serveRPC(w, r, body, refusal)
}

// A usage is what one request takes of its caller's budgets, and is in its context.
type usage struct {
	requestSize int
	reply       budget.Hold
}

type usageKey struct{}

func usageOf(ctx context.Context) *usage { return ctx.Value(usageKey{}).(*usage) }

// makeRoom waits briefly until the request of ctx may decode these tasks and send them.
func makeRoom(ctx context.Context, tasks ...*task.Stored) error {
	size, reply := 0, &usageOf(ctx).reply
	for _, t := range tasks {
		size += len(t.Data)
	}
	reply.Release()
	if size <= budget.Small {
		return nil
	}
	if err := reply.Take(ctx, int64(size)); err != nil {
		return fmt.Errorf("%w: %w; read the task again later", a2a.ErrServerError, err)
	}
	return nil
}
