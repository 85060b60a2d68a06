package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) loginCommand() *cobra.Command {
	var printOnly bool
	cmd := a.command(&cobra.Command{
		Use:               "login SERVER",
		Short:             "Sign in to a remote server, in the browser",
		Long:              "Sign in to a remote server, in the browser. A running gateway takes up the token by itself.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.remoteServers,
	}, func(ctx context.Context, args []string) error { return a.login(ctx, args[0], !printOnly) })
	cmd.Flags().BoolVar(&printOnly, "no-browser", false, "print the address, and do not open it")
	return cmd
}

func (a *app) logoutCommand() *cobra.Command {
	var caller string
	cmd := a.command(&cobra.Command{
		Use:               "logout SERVER",
		Short:             "Forget the sign-in to a remote server",
		Long:              "Forget the sign-in to a remote server. A running gateway stops using the token within a second.",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: a.remoteServers,
	}, func(ctx context.Context, args []string) error {
		server, opts, err := a.openSignIn(ctx, args[0])
		if err != nil {
			return err
		}
		defer opts.Tokens.Close()
		if err := toolmux.Logout(toolmux.WithCaller(ctx, toolmux.Caller{Name: caller, Tools: []string{"*"}}), args[0], server, opts); err != nil {
			return err
		}
		a.out.printf("Signed out of %s.\n", oneLine(args[0]))
		return nil
	})
	cmd.Flags().StringVar(&caller, "caller", "", "the `name` of a caller, for a server at which each signs in")
	return cmd
}

// remoteServers completes the name of a server that may have a sign-in.
func (a *app) remoteServers(_ *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	if config, err := a.readFiles(); err == nil && len(args) == 0 {
		for name, server := range config.MCPServers {
			if server.URL != "" {
				names = append(names, oneLine(name))
			}
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// defaultTokens is where the command keeps sign-ins if the config does not say.
func defaultTokens() *toolmux.TokenConfig {
	dir, err := os.UserConfigDir()
	if err != nil {
		return &toolmux.TokenConfig{Store: "memory"}
	}
	return &toolmux.TokenConfig{Store: "file:" + filepath.Join(dir, "toolmux", "tokens")}
}

// openSignIn returns a server of the config, and options whose token store the caller must close.
func (a *app) openSignIn(ctx context.Context, name string) (toolmux.ServerConfig, *toolmux.LoadOptions, error) {
	config, err := a.readConfig()
	if err != nil {
		return toolmux.ServerConfig{}, nil, err
	}
	server, ok := config.MCPServers[name]
	switch {
	case !ok:
		return server, nil, fmt.Errorf("there is no server %q; the config has %q", name, slices.Sorted(maps.Keys(config.MCPServers)))
	case config.Tokens.Store == "memory":
		return server, nil, errors.New(`tokens are kept only in memory: set HOME, or name a store in the config's "tokens"`)
	}
	opts := a.options(config).Load
	opts.Tokens, err = toolmux.OpenTokenStore(ctx, *config.Tokens)
	return server, &opts, err
}

func (a *app) login(ctx context.Context, name string, browse bool) error {
	server, opts, err := a.openSignIn(ctx, name)
	if err != nil {
		return err
	}
	defer opts.Tokens.Close()
	opts.WaitFor = func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
		a.err.printf("%s\n\n  %s\n\nWaiting for the browser to come back...\n", oneLine(r.Message), oneLine(r.URL))
		if browse {
			openBrowser(r.URL)
		}
		return toolmux.Answer{Action: toolmux.Accept}, nil
	}
	signedIn, err := toolmux.Login(ctx, name, server, opts)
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
