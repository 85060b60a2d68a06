// This program serves one native tool.
package main

import (
	"context"
	"log"

	"github.com/toolmux/toolmux"
)

type input struct{ Text string }

func main() {
	ctx := context.Background()
	echo := toolmux.NativeTool("echo", "", func(_ context.Context, in input) (input, error) { return in, nil })
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{echo}})
	if err != nil {
		log.Fatal(err)
	}
	if _, err := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{}}); err != nil {
		log.Fatal(err)
	}
	select {}
}
