// Package gateway answers MCP requests from a toolkit, whatever transport they came by.
// Tools go to the toolkit's call path. Prompts, resources, skills and completion go to the
// MCP server that each is about.
package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/gateway/resources"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Host is the toolkit, as far as one MCP endpoint exposes it. Each context names a caller.
type Host interface {
	// Caller returns the name of the caller.
	Caller(ctx context.Context) string
	// Look returns what the caller and its client, which may be nil, see now.
	Look(ctx context.Context, client ask.MCPClient) Sight
	// ListOwn starts the client's instances of the servers that no other can list for it, and waits briefly for them.
	ListOwn(ctx context.Context, client ask.MCPClient)
	// AwaitLoad lets an early request wait, briefly, for what is loading in the background.
	AwaitLoad(ctx context.Context)
	// Outages returns a sentence for each server that the caller may know of and that is out of service.
	Outages(ctx context.Context) []string
	// SkillFilter returns what reports whether the caller may read the toolkit's own skill of a name.
	SkillFilter(ctx context.Context) func(name string) bool
	// InputSchema returns the schema of a tool that the client may use, or nil.
	InputSchema(ctx context.Context, client ask.MCPClient, tool string) json.RawMessage
	// CallTool runs a tool on well-formed JSON. Its error is an [UnknownToolError], or ends the request.
	CallTool(ctx context.Context, client *ask.Client, tool string, args json.RawMessage) (Result, error)
	// Track calls send, which reads a resource or gets a prompt for the client, unless it refuses the request.
	Track(ctx context.Context, client *ask.Client, method, target string, args json.RawMessage, send func() (rawjson.Object, error)) (rawjson.Object, error)
}

// An UnknownToolError says that the caller has no tool of that name. Its text is for the client.
type UnknownToolError string

func (e UnknownToolError) Error() string { return string(e) }

// A Result is the outcome of a tool's call.
type Result struct {
	Fields rawjson.Object // MCP's result object
	Source string         // the kind of tool
	Server string         // the MCP server that it came from, for its resource links
	Err    error          // what is behind an error result, such as an [*ask.Pause]
}

// Options configures a gateway.
type Options struct {
	Name, Version string
	Box           *seal.Box // seals the state that a client holds between a question and its answer
	NoTasks       bool      // for replicas, since a task lives in one process
	Log           *slog.Logger
	OnCall        func(tool, source string, took time.Duration, failed bool) // may be nil
}

// A Gateway is the backend of its inbound server.
type Gateway struct {
	Server *inbound.Server

	host      Host
	opts      Options
	links     resources.Links
	views     viewCache
	announcer announcer
	tasks     taskTable
	viewers   viewers
}

// New returns a gateway. Tell it of the host's changes with [Gateway.Changed].
func New(host Host, opts Options) *Gateway {
	g := &Gateway{host: host, opts: opts}
	g.Server = inbound.NewServer(&mcp.Implementation{Name: opts.Name, Version: opts.Version}, g, opts.Log)
	return g
}

// Close cancels the calls in flight and ends every session. It may be called again.
func (g *Gateway) Close() {
	g.announcer.stop()
	g.tasks.close()
	g.Server.Close()
}

// Describe implements [inbound.Backend]. A session's capabilities are fixed at its
// start, so they cover whatever a server that is not up yet may offer.
func (g *Gateway) Describe(ctx context.Context) inbound.Description {
	g.host.AwaitLoad(ctx)
	v := g.currentView(ctx, nil)
	instructions := v.instructions()
	if outages := g.host.Outages(ctx); outages != nil { // first, since clients cut long instructions
		instructions = strings.TrimSpace(strings.Join(outages, "\n") + "\n\n" + instructions)
	}
	beyondTools := v.contents().HasServers || v.contents().Skills != nil
	return inbound.Description{Instructions: instructions, BeyondTools: beyondTools, Tasks: !g.opts.NoTasks}
}

// InputSchema implements [inbound.Backend].
func (g *Gateway) InputSchema(ctx context.Context, client *inbound.Request, tool string) json.RawMessage {
	return g.host.InputSchema(ctx, client, tool)
}

// Caller implements [inbound.Backend].
func (g *Gateway) Caller(ctx context.Context) string { return g.host.Caller(ctx) }

// A request is a client's request while it is answered.
type request struct {
	*inbound.Request
	client ask.Client
	fromGo bool // Request has only its method and params
}

type method func(*Gateway, context.Context, *request) (rawjson.Object, error)

// methods is the table of the MCP methods that the gateway answers. The SDK has the rest.
var methods = map[string]method{
	"tools/list":               list("tools", (*view).tools),
	"prompts/list":             list("prompts", (*view).prompts),
	"resources/list":           list("resources", func(v *view, _ bool) json.RawMessage { return v.resources().Resources() }),
	"resources/templates/list": list("resourceTemplates", func(v *view, _ bool) json.RawMessage { return v.resources().Templates() }),
	"tools/call":               interactive((*Gateway).callOrTask),
	"prompts/get":              interactive(tracked((*Gateway).getPrompt)),
	"resources/read":           interactive(tracked((*Gateway).readResource)),
	"completion/complete":      interactive((*Gateway).complete),
	"skills/list":              (*Gateway).listSkills,
	"skills/get":               interactive((*Gateway).getSkill),
	"tasks/get":                onTask(inOldEra|inNewEra, (*Gateway).getTask),
	"tasks/cancel":             onTask(inOldEra|inNewEra, (*Gateway).cancelTask),
	"tasks/update":             onTask(inNewEra, (*Gateway).updateTask),
	"tasks/result":             onTask(inOldEra, (*Gateway).awaitTask),
	"tasks/list":               (*Gateway).listTasks,
}

// Handles implements [inbound.Backend].
func (g *Gateway) Handles(method string) bool { return methods[method] != nil }

// Handle implements [inbound.Backend].
func (g *Gateway) Handle(ctx context.Context, r *inbound.Request) (rawjson.Object, error) {
	return methods[r.Method](g, ctx, &request{Request: r, client: ask.Client{MCP: r}})
}

// Do answers a request for resources or prompts that is made from Go.
func (g *Gateway) Do(ctx context.Context, client ask.Client, name string, params rawjson.Object) (rawjson.Object, error) {
	client.Journal, client.ComesBack = &ask.Journal{}, false
	return methods[name](g, ctx, &request{Request: &inbound.Request{Method: name, Params: params}, client: client, fromGo: true})
}

var errCursor = badParams("unknown cursor: each list is one page")

// list returns the method that gives one of a view's lists, as that field of its result.
func list(field string, encode func(v *view, newEra bool) json.RawMessage) method {
	return func(g *Gateway, ctx context.Context, r *request) (rawjson.Object, error) {
		if r.Params.Text("cursor") != "" {
			return nil, errCursor
		}
		if !r.fromGo {
			g.Server.Note(ctx, r.Request)
		}
		return cacheable(rawjson.Object{{Name: field, Value: encode(g.freshView(ctx, r.client.MCP, r.Method), r.NewEra)}}, r.NewEra), nil
	}
}

// tracked lets the host limit and record a request, as its call path does a tool's.
func tracked(run method) method {
	return func(g *Gateway, ctx context.Context, r *request) (rawjson.Object, error) {
		send := func() (rawjson.Object, error) { return run(g, ctx, r) }
		return g.host.Track(ctx, &r.client, r.Method, r.Params.Text(wire.Subject(r.Method)), r.Params.Get("arguments"), send)
	}
}

// cacheable adds the cache hints that the new era requires, where they are missing.
func cacheable(result rawjson.Object, newEra bool) rawjson.Object {
	if newEra && result.Get("ttlMs") == nil {
		result = result.With("ttlMs", json.RawMessage("0"))
	}
	if newEra && result.Get("cacheScope") == nil {
		result = result.With("cacheScope", json.RawMessage(`"private"`))
	}
	return result
}

func badParams(format string, args ...any) *jsonrpc.Error {
	return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf(format, args...)}
}
