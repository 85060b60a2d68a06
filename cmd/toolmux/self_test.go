//go:build unix

package main

import (
	"net"
	"path/filepath"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestAConfigThatStartsTheGateway(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	outer, inner := filepath.Join(dir, "outer.json"), filepath.Join(dir, "inner.json")
	// The depth keeps a failure of this test from filling the machine.
	gateway := func(config string) object {
		return object{"command": mcptest.Command(), "args": []string{"serve", "--stdio", "-c", config},
			"env": object{asCommand: "1", "DEPTH": "${DEPTH:-}x"}, "cwd": "${DEPTH:-.}"}
	}
	write(t, outer, object{"self": gateway(outer), "near": server(mcptest.Options{Only: []string{"echo"}}), "inner": gateway(inner)})
	write(t, inner, object{"far": server(mcptest.Options{Only: []string{"echo"}})})
	p := command(t, "tools", "-c", outer).exits(0)
	wantText(t, p.stdout.String(), "near_echo", "inner_far_echo")
	wantText(t, p.stderr.String(), "2 tools", "is the gateway itself")
}

func TestAConfigThatPointsAtTheGateway(t *testing.T) {
	t.Parallel()
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	_, port, _ := net.SplitHostPort(free.Addr().String())
	other := mcptest.Options{Only: []string{"echo"}}.Serve(t)
	free.Close()
	p, _ := serve(t, configFile(t, object{"self": object{"url": "http://localhost:" + port + "/mcp"}, "other": object{"url": other}}), "--addr", "127.0.0.1:"+port)
	p.says(`self\W+ is this gateway itself`)
	p.says("name=self state=disabled")
	p.says("name=other state=connected")
}
