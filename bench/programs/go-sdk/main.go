// This contestant is a gateway made directly of the official Go SDK.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/bench/internal/work"
)

var self = &mcp.Implementation{Name: "go-sdk", Version: "1.0.0"}

func main() { work.Main(run) }

func run(ctx context.Context, s work.Settings) error {
	server := mcp.NewServer(self, &mcp.ServerOptions{SchemaCache: mcp.NewSchemaCache()})
	if s.Native() {
		mcp.AddTool(server, &mcp.Tool{Name: "echo", Description: "Returns the text."}, echo)
	} else {
		upstream, err := connect(ctx, s)
		if err != nil {
			return err
		}
		defer upstream.Close()
		if s.Mode == work.Execute {
			return execute(ctx, upstream)
		}
		if err := proxy(ctx, server, upstream); err != nil {
			return err
		}
	}
	if s.Mode == work.Stdio {
		return server.Run(ctx, &mcp.StdioTransport{})
	}
	// The new era needs the stateless handler. For the old one a session is
	// faster, because the stateless handler builds one for each request.
	opts := &mcp.StreamableHTTPOptions{JSONResponse: true, Stateless: s.Era == work.New}
	return work.Serve(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, opts), s.Certificate)
}

func echo(_ context.Context, _ *mcp.CallToolRequest, args work.EchoArgs) (*mcp.CallToolResult, any, error) {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: args.Text}}}, nil, nil
}

func connect(ctx context.Context, s work.Settings) (*mcp.ClientSession, error) {
	var transport mcp.Transport = &mcp.StreamableClientTransport{Endpoint: s.URL, HTTPClient: work.HTTPClient()}
	if s.Command != nil {
		transport = &mcp.CommandTransport{Command: exec.Command(s.Command[0], s.Command[1:]...)}
	}
	return mcp.NewClient(self, nil).Connect(ctx, transport, nil)
}

func proxy(ctx context.Context, server *mcp.Server, upstream *mcp.ClientSession) error {
	for tool, err := range upstream.Tools(ctx, nil) {
		if err != nil {
			return err
		}
		renamed := *tool
		renamed.Name = work.Prefix + tool.Name
		server.AddTool(&renamed, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return upstream.CallTool(ctx, &mcp.CallToolParams{Name: tool.Name, Arguments: req.Params.Arguments})
		})
	}
	return nil
}

func execute(ctx context.Context, upstream *mcp.ClientSession) error {
	return work.TakeOrders(func(args json.RawMessage) (string, error) {
		result, err := upstream.CallTool(ctx, &mcp.CallToolParams{Name: "echo", Arguments: args})
		if err != nil {
			return "", err
		}
		if text, ok := result.Content[0].(*mcp.TextContent); ok {
			return text.Text, nil
		}
		return "", fmt.Errorf("the result holds a %T", result.Content[0])
	})
}
