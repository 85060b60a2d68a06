// This contestant is a gateway made directly of mcp-go.
package main

import (
	"context"
	"encoding/json"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/toolmux/toolmux/bench/internal/work"
)

var self = mcp.Implementation{Name: "mcp-go", Version: "1.0.0"}

func main() { work.Main(run) }

func run(ctx context.Context, s work.Settings) error {
	if s.Native() {
		gateway := server.NewMCPServer(self.Name, self.Version, server.WithInputSchemaValidation())
		tool := mcp.NewTool("echo", mcp.WithDescription("Returns the text."), mcp.WithInputSchema[work.EchoArgs]())
		gateway.AddTool(tool, echo)
		return serve(gateway, s)
	}
	upstream, err := connect(ctx, s)
	if err != nil {
		return err
	}
	defer upstream.Close()
	if s.Mode == work.Execute {
		return execute(ctx, upstream)
	}
	gateway, err := proxy(ctx, upstream)
	if err != nil {
		return err
	}
	return serve(gateway, s)
}

func serve(gateway *server.MCPServer, s work.Settings) error {
	if s.Mode == work.Stdio {
		// The default of five workers would make callers queue.
		return server.ServeStdio(gateway, server.WithWorkerPoolSize(100))
	}
	return work.Serve(server.NewStreamableHTTPServer(gateway, server.WithStateLess(true)), s.Certificate)
}

// echo takes the arguments as the library has decoded them, which is faster than binding a struct.
func echo(_ context.Context, req mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultText(req.GetString("text", "")), nil
}

func connect(ctx context.Context, s work.Settings) (upstream *client.Client, err error) {
	if s.Command != nil {
		upstream, err = client.NewStdioMCPClient(s.Command[0], nil, s.Command[1:]...)
	} else {
		upstream, err = client.NewStreamableHttpClient(s.URL, transport.WithHTTPBasicClient(work.HTTPClient()))
	}
	if err == nil {
		err = upstream.Start(ctx)
	}
	if err == nil {
		_, err = upstream.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{ClientInfo: self}})
	}
	return upstream, err
}

func proxy(ctx context.Context, upstream *client.Client) (*server.MCPServer, error) {
	list, err := upstream.ListTools(ctx, mcp.ListToolsRequest{})
	if err != nil {
		return nil, err
	}
	gateway := server.NewMCPServer(self.Name, self.Version)
	for _, tool := range list.Tools {
		name := tool.Name
		tool.Name = work.Prefix + name
		gateway.AddTool(tool, func(ctx context.Context, req mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return upstream.CallTool(ctx, mcp.CallToolRequest{Params: mcp.CallToolParams{Name: name, Arguments: req.Params.Arguments}})
		})
	}
	return gateway, nil
}

func execute(ctx context.Context, upstream *client.Client) error {
	return work.TakeOrders(func(args json.RawMessage) (string, error) {
		result, err := upstream.CallTool(ctx, mcp.CallToolRequest{Params: mcp.CallToolParams{Name: "echo", Arguments: args}})
		if err != nil {
			return "", err
		}
		return mcp.GetTextFromContent(result.Content[0]), nil
	})
}
