package toolmux

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2asrv"
	a2alog "github.com/a2aproject/a2a-go/v2/log"
	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A2AConfig configures the A2A agent that a toolkit serves.
type A2AConfig struct {
	Name        string `json:"name"` // default "toolmux"
	Description string `json:"description"`
	Version     string `json:"version"` // default: the library's
	// URL is where callers reach the agent. By default it is worked out from each
	// request for the card, and from the headers that a proxy adds.
	URL string `json:"url"`
	// Skills narrows the skills on the card. Nil means all.
	Skills []string `json:"skills"`

	// Client is the loop that does the tasks. Its Toolkit defaults to the one that is
	// served, and its Model to the config's llm section. Its WaitFor and Store are not used.
	Client *Client `json:"-"`
	// These set the Client's fields of the same names, where it leaves them empty.
	System   string `json:"system"`
	MaxTurns int    `json:"maxTurns"`
	Search   bool   `json:"search"`

	// Store and Retention are given to [OpenTaskStore], unless TaskStore is set. A
	// TaskStore stays open when the server stops.
	Store     string        `json:"store" config:"file"`
	Retention time.Duration `json:"retention"`
	TaskStore TaskStore     `json:"-"`

	// Lease is how long a replica may go unheard before the others fail its tasks; default 10 s.
	Lease time.Duration `json:"lease"`
	// MaxRunning is the most tasks that this server works on at once; default 1,000.
	MaxRunning int `json:"maxRunning"`

	// DirectReply may answer a message that would start a task, such as a greeting or
	// one that is out of scope. If it returns text, the caller gets that as a message:
	// no model is called and nothing is stored. It may be called concurrently.
	DirectReply func(context.Context, *a2a.Message) string `json:"-"`

	// OnTask is called each time that a task ends or stops for an answer, by the one
	// replica that has stored that. It may be called concurrently.
	OnTask func(TaskEvent) `json:"-"`
}

// A TaskEvent describes the outcome of a task.
type TaskEvent struct {
	ID, ContextID string
	Owner         string // the name of its [Caller]
	State         string // "completed", "input-required", "failed", "rejected" or "canceled"
	Text          string // the answer, the question, or the reason that the caller is given

	Err      error         // what made the task fail, which may say more than Text
	Duration time.Duration // since the last message
	Usage    Usage         // likewise, if the loop has ended
}

// An a2aServer serves the agent card and JSON-RPC. Its requests have passed the
// Origin, Host, size and auth guards, and carry their caller on the route.
type a2aServer struct {
	config A2AConfig
	loop   *taskLoop
	tasks  *taskRunner
	rpc    http.Handler
}

const (
	a2aLease      = 10 * time.Second
	a2aMaxRunning = 1000
	a2aKeepAlive  = 15 * time.Second // within the read timeout of a usual proxy
	storeTimeout  = 30 * time.Second
)

func newA2AServer(tk *Toolkit, config *A2AConfig) (*a2aServer, error) {
	s := &a2aServer{config: *config}
	if err := s.start(tk); err != nil {
		return nil, fmt.Errorf("a2a: %w", err)
	}
	return s, nil
}

func (s *a2aServer) start(tk *Toolkit) (err error) {
	c := &s.config
	if min(c.Lease, c.Retention) < 0 || min(c.MaxRunning, c.MaxTurns) < 0 {
		return errors.New("lease, retention, maxRunning and maxTurns must not be negative")
	}
	if c.Lease != 0 && c.Lease < 100*time.Millisecond {
		return errors.New("the lease must be at least 100 ms")
	}
	if c.URL != "" {
		if _, err := httpx.ParseURL(c.URL); err != nil {
			return fmt.Errorf("url: %w", err)
		}
	}
	if s.loop, err = newTaskLoop(tk, c); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), storeTimeout)
	defer cancel()
	if s.loop.store = c.TaskStore; c.TaskStore == nil {
		if s.loop.store, err = OpenTaskStore(ctx, c.Store, &StoreOptions{Retention: c.Retention, Logger: tk.log}); err != nil {
			return err
		}
	}
	if s.tasks, err = newTaskRunner(ctx, s.loop.store, c, tk.log); err != nil {
		return errors.Join(err, s.closeStore())
	}
	s.rpc = a2asrv.NewJSONRPCHandler(&taskMethods{s.tasks, s.loop.prepare, s.config.DirectReply},
		a2asrv.WithTransportKeepAlive(a2aKeepAlive),
		a2asrv.WithTransportPanicHandler(func(v any) error {
			tk.log.Error("panic in an A2A request", "panic", v)
			return a2a.ErrInternalError
		}))
	return nil
}

func (s *a2aServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Under http.StripPrefix the path may have lost its first slash.
	switch path := "/" + strings.TrimPrefix(r.URL.Path, "/"); {
	case path == a2asrv.WellKnownAgentCardPath:
		s.serveCard(w, r)
	case path != "/" && path != "/mcp":
		http.NotFound(w, r)
	case r.Method != http.MethodPost:
		w.Header().Set("Allow", http.MethodPost)
		http.Error(w, "this is an A2A agent: see "+a2asrv.WellKnownAgentCardPath, http.StatusMethodNotAllowed)
	default:
		s.serveRPC(w, r, path == "/mcp")
	}
}

func (s *a2aServer) serveRPC(w http.ResponseWriter, r *http.Request, isMCP bool) {
	// A web page can post the other types with no preflight.
	if kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type")); !isMCP && kind != "application/json" && kind != "application/a2a+json" {
		http.Error(w, "the Content-Type must be application/json", http.StatusUnsupportedMediaType)
		return
	}
	body, err := io.ReadAll(r.Body)
	if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		http.Error(w, fmt.Sprintf("the request is over the limit of %d bytes", tooLarge.Limit), http.StatusRequestEntityTooLarge)
		return
	} else if err != nil {
		http.Error(w, "the request's body is incomplete", http.StatusBadRequest)
		return
	}
	version := cmp.Or(r.Header.Get(a2a.SvcParamVersion), r.URL.Query().Get(a2a.SvcParamVersion), "0.3") // as A2A says
	switch ours := string(a2a.Version); {
	case isMCP:
		refuseRPC(w, body, -32601, a2a.ErrMethodNotFound, "method not found: this server is an A2A agent, and does not serve MCP")
	case version != ours && !strings.HasPrefix(version, ours+"."):
		refuseRPC(w, body, -32009, a2a.ErrVersionNotSupported,
			fmt.Sprintf("this agent speaks A2A %[1]s, and the request is for %.20[2]s; a %[1]s client sends the header %[3]s: %[1]s", ours, version, a2a.SvcParamVersion))
	default:
		r = r.WithContext(a2alog.AttachLogger(r.Context(), s.tasks.log))
		r.Body = io.NopCloser(bytes.NewReader(body))
		s.rpc.ServeHTTP(w, r)
	}
}

// refuseRPC answers a request with an error, in the form of the SDK's own.
func refuseRPC(w http.ResponseWriter, request []byte, code int64, kind error, message string) {
	o, _ := rawjson.ParseObject(request)
	data, _ := json.Marshal([]any{a2a.NewError(kind, message).ErrorInfo()}) // it holds only strings
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(wire.Response(o.Get("id"), nil, &jsonrpc.Error{Code: code, Message: message, Data: data}).Line())
}

// ledger returns the store's record of used answers, or nil if it keeps none.
func (s *a2aServer) ledger() Ledger {
	ledger, _ := s.loop.store.(Ledger)
	return ledger
}

// shutdown waits for running tasks until ctx ends, and then stops them. It leaves
// no goroutine or stream, and may be called again.
func (s *a2aServer) shutdown(ctx context.Context) error {
	return errors.Join(s.tasks.shutdown(ctx), s.closeStore())
}

func (s *a2aServer) closeStore() error {
	if s.config.TaskStore != nil {
		return nil
	}
	return s.loop.store.Close()
}
