// Toolmux puts the tools that a config file names behind one MCP gateway, and lists,
// calls and checks them from a terminal. Run "toolmux help" for its commands.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"syscall"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver for a postgres:// store
	"github.com/spf13/cobra"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/toolmux/toolmux/internal/configfile"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

// version is set by the linker in a release build.
var version string

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(newApp().execute(ctx, os.Args[1:]))
}

// An app is one run of the command.
type app struct {
	out, err *screen
	input    *prompter
	configs  []string
	named    bool // the configs come from --config
	lock     string
	verbose  bool
	json     bool
	started  bool // the command line has been accepted

	tracing *sdktrace.TracerProvider // nil unless it is on
}

func newApp() *app {
	a := &app{out: newScreen(os.Stdout), err: newScreen(os.Stderr)}
	a.input = newPrompter(os.Stdin, a.err)
	return a
}

// errReported is a failure that the command's output has explained already.
var errReported = errors.New("failed")

// A usageError is a fault of the command line that shows only once the command runs.
type usageError struct{ error }

// execute runs a command line and returns the exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	root := &cobra.Command{
		Use:   "toolmux",
		Short: "One gateway for MCP servers, skills, HTTP endpoints and agents",
		Example: `  toolmux import    # copy the servers of Codex, Claude Code, Cursor, ...
  toolmux tools
  toolmux serve
  toolmux serve --config .vscode/mcp.json    # or serve a client's file as it is`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.AddCommand(a.serveCommand(), a.toolsCommand(), a.callCommand(), a.checkCommand(), a.runCommand(), a.loginCommand(), a.logoutCommand(), a.lockCommand())
	root.AddCommand(a.importCommand(), a.statusCommand())
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	a.flushSpans()
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, errReported):
	case misused || !a.started:
		a.err.printf("toolmux: %s\nRun '%s --help' for usage.\n", clean(err.Error()), cmd.CommandPath())
		return 2
	case ctx.Err() != nil && errors.Is(err, context.Canceled):
		a.err.printf("toolmux: interrupted\n")
	default:
		a.err.printf("toolmux: %s\n", clean(err.Error()))
	}
	return 1
}

// needsNoConfig is the annotation of a command that runs without a config file.
const needsNoConfig = "needsNoConfig"

// command completes cmd with what all commands share.
func (a *app) command(cmd *cobra.Command, run func(ctx context.Context, args []string) error) *cobra.Command {
	var defaults []string
	if path := configfile.DefaultPath(); path != "" {
		defaults = []string{path}
	}
	cmd.Flags().StringArrayVarP(&a.configs, "config", "c", defaults, "a config `file`; repeat it to lay one over another")
	cmd.Flags().BoolVarP(&a.verbose, "verbose", "v", false, "log more to stderr")
	cmd.Flags().StringVar(&a.lock, "lock", "", "the lock `file` (default toolmux.lock beside the first config)")
	_ = cmd.MarkFlagFilename("config", "json", "jsonc", "toml", "yaml", "yml")
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.named = cmd.Flags().Changed("config")
		if !a.named && cmd.Annotations[needsNoConfig] == "" {
			if _, err := os.Stat(configfile.DefaultPath()); err != nil {
				return fmt.Errorf("there is no config at %s; make one from your clients' files with `toolmux import`, or name one with --config",
					cmp.Or(configfile.DefaultPath(), "the default place"))
			}
		}
		a.started = true
		cmdline.SetFlags(a.fileFlags()...)
		if a.lock == "" && len(a.configs) > 0 {
			a.lock = filepath.Join(filepath.Dir(a.configs[0]), "toolmux.lock")
		} else if _, err := os.Stat(a.lock); err != nil && a.lock != "" && cmd.Name() != "lock" { // a mistyped path would otherwise mean no lock, and so let every tool through
			return fmt.Errorf("--lock: %w", err)
		}
		return run(cmd.Context(), args)
	}
	return cmd
}

// fileFlags returns the flags by which another command, run from any folder, reaches the files of this one.
func (a *app) fileFlags() (words []string) {
	for _, path := range a.configs {
		if a.named {
			words = append(words, "--config", absolute(path))
		}
	}
	if a.lock != "" {
		words = append(words, "--lock", absolute(a.lock))
	}
	return words
}

// absolute returns path as it is if the working folder is not known.
func absolute(path string) string {
	abs, _ := filepath.Abs(path)
	return cmp.Or(abs, path)
}

func noArgs(_ *cobra.Command, args []string) error {
	if len(args) > 0 {
		return fmt.Errorf("unexpected argument %q; a config file goes after --config", args[0])
	}
	return nil
}

func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return version
}
