// This contestant is toolmux on its default settings.
package main

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/bench/internal/work"
)

func main() { work.Main(run) }

func run(ctx context.Context, s work.Settings) error {
	tk, err := toolmux.New(ctx, options(s))
	if err != nil {
		return err
	}
	defer tk.Close()
	if err := tk.MCPStatus()[work.Server].Err; err != nil {
		return err
	}
	switch s.Mode {
	case work.Execute:
		return work.TakeOrders(func(args json.RawMessage) (string, error) {
			result, err := tk.Execute(ctx, work.Prefix+"echo", args)
			if err != nil {
				return "", err
			}
			return result.Text(), nil
		})
	case work.Stdio:
		return tk.ServeStdio(ctx, nil)
	}
	var opts toolmux.ServeOptions
	if s.Certificate != "" {
		certificate, err := tls.LoadX509KeyPair(s.Certificate, s.Certificate)
		if err != nil {
			return err
		}
		opts.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	server, err := tk.Serve(ctx, "127.0.0.1:0", opts)
	if err != nil {
		return err
	}
	fmt.Println(server.URL())
	select {}
}

func options(s work.Settings) toolmux.Options {
	if s.Native() {
		echo := func(_ context.Context, args work.EchoArgs) (string, error) { return args.Text, nil }
		return toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("echo", "Returns the text.", echo)}}
	}
	upstream := toolmux.ServerConfig{URL: s.URL}
	if s.Command != nil {
		upstream.Command, upstream.Args = s.Command[0], s.Command[1:]
	}
	return toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{work.Server: upstream}}}
}
