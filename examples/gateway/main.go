// Gateway serves a Go function, the tools of a stdio server and a skill at one MCP
// endpoint. Run it from the root of the repository:
//
//	go run ./examples/gateway
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/toolmux/toolmux"
)

func main() {
	config := flag.String("config", "examples/toolmux.jsonc", "the config `file`")
	addr := flag.String("addr", "127.0.0.1:8080", "the `address` to listen on")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, *config, *addr, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

type nowArgs struct {
	Zone string `json:"zone,omitempty" jsonschema:"such as Europe/Oslo; the default is UTC"`
}

func now(_ context.Context, args nowArgs) (string, error) {
	zone, err := time.LoadLocation(args.Zone)
	if err != nil {
		return "", err
	}
	return time.Now().In(zone).Format(time.RFC3339), nil
}

func run(ctx context.Context, configFile, addr string, out io.Writer) error {
	config, err := toolmux.ReadConfig(configFile)
	if err != nil {
		return err
	}
	tk, err := toolmux.New(ctx, toolmux.Options{
		Config: config,
		Tools:  []toolmux.Tool{toolmux.NativeTool("now", "Tell the time.", now)},
		Logger: slog.Default(),
	})
	if err != nil {
		return err
	}
	defer tk.Close()
	for _, status := range tk.MCPStatus() {
		if status.Err != nil {
			return status.Err
		}
	}

	server, err := tk.Serve(ctx, addr, toolmux.ServeOptions{})
	if err != nil {
		return err
	}
	for _, tool := range tk.Tools() {
		fmt.Fprintf(out, "  %-12s %s\n", tool.Info().Name, tool.Info().Source)
	}
	fmt.Fprintf(out, howToCall, server.URL())
	return server.Wait()
}

const howToCall = `
Give %[1]s/mcp to any MCP client, or call a tool by hand:

curl %[1]s/mcp -H 'Content-Type: application/json' \
  -H 'Mcp-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: notes_add' \
  -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"notes_add","arguments":{"text":"hello"},
       "_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}'

Ctrl-C stops it.
`
