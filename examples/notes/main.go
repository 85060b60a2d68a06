// Notes is a small MCP server on stdio, for the gateway example to load. It uses the
// official SDK alone, as any other server might.
package main

import (
	"context"
	"log"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

type note struct {
	Text string `json:"text" jsonschema:"what to remember"`
}

type list struct {
	Notes []string `json:"notes"`
}

func main() {
	var mu sync.Mutex
	all := list{Notes: []string{}}

	server := mcp.NewServer(&mcp.Implementation{Name: "notes", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "add", Description: "Save a note."},
		func(_ context.Context, _ *mcp.CallToolRequest, n note) (*mcp.CallToolResult, list, error) {
			mu.Lock()
			defer mu.Unlock()
			all.Notes = append(all.Notes, n.Text)
			return nil, all, nil
		})
	mcp.AddTool(server, &mcp.Tool{Name: "list", Description: "List the saved notes."},
		func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, list, error) {
			mu.Lock()
			defer mu.Unlock()
			return nil, all, nil
		})
	if err := server.Run(context.Background(), &mcp.StdioTransport{}); err != nil {
		log.Fatal(err)
	}
}
