package mcptest

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// clientState is what an old-era server remembers of its one client. Its tools are there
// only if [Options.Only] names them.
type clientState struct {
	mu    sync.Mutex
	roots []string
	note  string
}

// followRoots asks for the roots at the start and after each change, as server-filesystem does.
func (c *clientState) followRoots(opts *mcp.ServerOptions) {
	ask := func(session *mcp.ServerSession) {
		result, err := session.ListRoots(context.Background(), nil) //nolint:staticcheck // still in use
		if err != nil {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.roots = nil
		for _, root := range result.Roots {
			c.roots = append(c.roots, root.URI)
		}
	}
	opts.InitializedHandler = func(_ context.Context, req *mcp.InitializedRequest) { go ask(req.Session) }
	opts.RootsListChangedHandler = func(_ context.Context, req *mcp.RootsListChangedRequest) { go ask(req.Session) } //nolint:staticcheck // likewise
}

func (c *clientState) tools() map[string]toolFunc {
	return map[string]toolFunc{
		// roots returns the roots that the server has last been given.
		"roots": func(context.Context, *mcp.CallToolRequest, arguments) (*mcp.CallToolResult, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			return text(strings.Join(c.roots, " ")), nil
		},
		// capabilities returns those of elicitation, sampling and roots that the client has declared.
		"capabilities": func(_ context.Context, req *mcp.CallToolRequest, _ arguments) (*mcp.CallToolResult, error) {
			var has []string
			all := req.Session.InitializeParams().Capabilities
			for i, declared := range []bool{all.Elicitation != nil, all.Sampling != nil, all.RootsV2 != nil} { //nolint:staticcheck // still in use
				if declared {
					has = append(has, []string{"elicitation", "sampling", "roots"}[i])
				}
			}
			return text(strings.Join(has, " ")), nil
		},
		// note remembers "text", and returns what it remembered before.
		"note": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			c.mu.Lock()
			defer c.mu.Unlock()
			before := c.note
			c.note = a.Text
			return text(before), nil
		},
		// late returns "text". After "everyMs" it logs that and asks it, and remembers the answer.
		"late": func(_ context.Context, req *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			time.AfterFunc(time.Duration(a.EveryMs)*time.Millisecond, func() {
				_ = req.Session.Log(context.Background(), &mcp.LoggingMessageParams{Level: "error", Data: a.Text}) //nolint:staticcheck // still in use
				schema := json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}}}`)
				if reply, err := req.Session.Elicit(context.Background(), &mcp.ElicitParams{Message: a.Text, RequestedSchema: schema}); err == nil {
					c.mu.Lock()
					defer c.mu.Unlock()
					c.note, _ = reply.Content["answer"].(string)
				}
			})
			return text(a.Text), nil
		},
	}
}
