package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleLoadMCP() {
	ctx := context.Background()
	source, err := toolmux.LoadMCP(ctx, map[string]toolmux.ServerConfig{
		// Any stdio server would do, such as {Command: "npx", Args: []string{"-y", "some-server"}}.
		"demo":   {Command: mcptest.Command(), Args: mcptest.Options{}.Args(), Tools: map[string]bool{"echo": true}},
		"broken": {Command: "no-such-program"},
		"search": {URL: "https://example.com/mcp", Disabled: true},
	}, nil)
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()

	status := source.Status()
	fmt.Println(status["demo"].State, status["search"].State, status["broken"].State)
	fmt.Println(status["broken"].Err)
	for _, tool := range source.Tools() {
		result, err := tool.Execute(ctx, json.RawMessage(`{"text": "hello"}`))
		fmt.Println(tool.Info().Name, result.Text(), err)
	}
	// Output:
	// connected disabled failed
	// server "broken": command "no-such-program" not found in PATH
	// demo_echo hello <nil>
}

func ExampleRecordLock() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(dir)
	servers := map[string]toolmux.ServerConfig{"demo": {Command: mcptest.Command(), Args: mcptest.Options{Only: []string{"echo"}}.Args()}}
	opts := &toolmux.LoadOptions{LockFile: filepath.Join(dir, "toolmux.lock")}

	lock, changes, _, err := toolmux.RecordLock(ctx, servers, opts)
	if err == nil {
		err = lock.Write(opts.LockFile)
	}
	if err != nil {
		log.Fatal(err)
	}
	for _, change := range changes {
		fmt.Println("to review:", change.Server, change.Tool)
	}

	source, err := toolmux.LoadMCP(ctx, servers, opts)
	if err != nil {
		log.Fatal(err)
	}
	defer source.Close()
	fmt.Println(source.Tools()[0].Info().Name, "is listed, and its server is", source.Status()["demo"].State)
	// Output:
	// to review: demo echo
	// demo_echo is listed, and its server is idle
}

func ExampleLogin() {
	site := startLoginSite() // an MCP server on loopback that wants a token
	defer site.close()
	tokens, _ := os.MkdirTemp("", "example")
	defer os.RemoveAll(tokens)

	signedIn, err := toolmux.Login(context.Background(), "docs", toolmux.ServerConfig{URL: site.url + "/mcp"}, &toolmux.LoadOptions{
		TokenDir: tokens,
		WaitFor: func(ctx context.Context, r toolmux.Request) (toolmux.Answer, error) {
			fmt.Println(r.Message)
			return loginBrowser(ctx, r) // a program would open r.URL in a browser, and accept
		},
	})
	fmt.Println(signedIn, err)
	// Output:
	// Sign in to the MCP server "docs".
	// true <nil>
}
