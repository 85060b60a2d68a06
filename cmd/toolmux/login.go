package main

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) loginCommand() *cobra.Command {
	var printOnly bool
	cmd := a.command(&cobra.Command{
		Use:   "login SERVER",
		Short: "Sign in to a remote server, in the browser",
		Long:  "Sign in to a remote server, in the browser. A running gateway takes up the token by itself.",
		Args:  cobra.ExactArgs(1),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
			if config, err := toolmux.ReadConfig(a.configs...); err == nil && len(args) == 0 {
				for name, server := range config.MCPServers {
					if server.URL != "" {
						names = append(names, oneLine(name))
					}
				}
			}
			return names, cobra.ShellCompDirectiveNoFileComp
		},
	}, func(ctx context.Context, args []string) error { return a.login(ctx, args[0], !printOnly) })
	cmd.Flags().BoolVar(&printOnly, "no-browser", false, "print the address, and do not open it")
	return cmd
}

func (a *app) login(ctx context.Context, name string, browse bool) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	server, ok := config.MCPServers[name]
	if !ok {
		return fmt.Errorf("there is no server %q; the config has %q", name, slices.Sorted(maps.Keys(config.MCPServers)))
	}
	opts := a.options(config).Load
	opts.WaitFor = func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
		a.err.printf("%s\n\n  %s\n\nWaiting for the browser to come back...\n", oneLine(r.Message), oneLine(r.URL))
		if browse {
			openBrowser(r.URL)
		}
		return toolmux.Answer{Action: toolmux.Accept}, nil
	}
	signedIn, err := toolmux.Login(ctx, name, server, &opts)
	switch {
	case err != nil:
		return err
	case signedIn:
		a.out.printf("Signed in to %s.\n", oneLine(name))
	default:
		a.out.printf("%s is connected, and did not ask anyone to sign in.\n", oneLine(name))
	}
	return nil
}

// openBrowser tries to show a web page. The address comes from a server, and the
// system's opener would also run a file or an app's link.
func openBrowser(url string) {
	if !strings.HasPrefix(url, "https://") && !strings.HasPrefix(url, "http://") {
		return
	}
	opener := strings.Fields(os.Getenv("BROWSER"))
	switch {
	case len(opener) > 0:
	case runtime.GOOS == "darwin":
		opener = []string{"open"}
	case runtime.GOOS == "windows":
		opener = []string{"rundll32", "url.dll,FileProtocolHandler"}
	default:
		opener = []string{"xdg-open"}
	}
	if cmd := exec.Command(opener[0], append(opener[1:], url)...); cmd.Start() == nil {
		go func() { _ = cmd.Wait() }()
	}
}
