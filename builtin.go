package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/builtin/shell"
	"github.com/toolmux/toolmux/internal/builtin/webfetch"
	"github.com/toolmux/toolmux/internal/builtin/workspace"
	"github.com/toolmux/toolmux/internal/names"
	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// BuiltinOptions configures [Builtins]. The zero value gives all ten tools, in the
// working directory.
type BuiltinOptions struct {
	// Root is the folder that the file tools stay inside. It does not confine bash,
	// which only starts there.
	Root string `json:"root" config:"path"`

	// Tools switches tools on and off by name. Any true makes it an allow-list.
	Tools map[string]bool `json:"tools"`

	// Env and InheritEnv are the variables that bash gets besides the usual few: with
	// these values, and with the host's.
	Env        map[string]string `json:"env"`
	InheritEnv []string          `json:"inheritEnv"`

	// AllowAddresses holds the loopback, private and link-local addresses that webfetch
	// may reach, such as "127.0.0.1" or "10.0.0.0/8".
	AllowAddresses []string `json:"allowAddresses"`
}

// Builtins returns the builtin tools: bash, read, write, edit, grep, glob, webfetch,
// apply_patch, question and todowrite. They hold nothing between calls.
func Builtins(opts BuiltinOptions) ([]Tool, error) {
	files, err := workspace.New(opts.Root)
	if err != nil {
		return nil, fmt.Errorf("root: %w", err)
	}
	guard, err := webfetch.NewGuard(opts.AllowAddresses)
	if err != nil {
		return nil, fmt.Errorf("allowAddresses: %w", err)
	}
	b := &builtins{files, guard, proc.Environ(false, opts.InheritEnv, opts.Env)}
	tools := []Tool{
		builtinTool("bash", bashDescription, hintsRuns, b.bash),
		builtinTool("read", readDescription, hintsReads, b.read),
		builtinTool("write", writeDescription, hintsOverwrites, b.write),
		builtinTool("edit", editDescription, hintsEdits, b.edit),
		builtinTool("grep", grepDescription, hintsReads, b.grep),
		builtinTool("glob", globDescription, hintsReads, b.glob),
		builtinTool("webfetch", webfetchDescription, hintsFetches, b.webfetch),
		builtinTool("apply_patch", patchDescription, hintsEdits, b.applyPatch),
		builtinTool("question", questionDescription, hintsReads, askQuestions),
		builtinTool("todowrite", todoDescription, hintsReads, writeTodos),
	}
	var known []string
	for _, tool := range tools {
		known = append(known, tool.Info().Name)
	}
	for _, name := range slices.Sorted(maps.Keys(opts.Tools)) {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("tools: there is no builtin %q; they are %s", name, strings.Join(known, ", "))
		}
	}
	on := names.Filter(opts.Tools)
	return slices.DeleteFunc(tools, func(tool Tool) bool { return !on(tool.Info().Name) }), nil
}

func (tk *Toolkit) builtinSpecs(config *Config) ([]sourceSpec, error) {
	if config.Builtins == nil {
		return nil, nil
	}
	read := func(context.Context) ([]*funcTool, error) {
		tools, err := Builtins(*config.Builtins)
		if err != nil {
			return nil, fmt.Errorf("builtins: %w", err)
		}
		return asFuncTools(tools), nil
	}
	open := func(source) source { return tk.newReadSource(true, 0, read) }
	return []sourceSpec{{kind: kindBuiltins, settings: config.Builtins, local: true, open: open}}, nil
}

type builtins struct {
	files *workspace.Workspace
	guard *webfetch.Guard
	env   []string
}

// MCP's annotations.
const (
	hintsReads      = `{"readOnlyHint":true,"openWorldHint":false}`
	hintsFetches    = `{"readOnlyHint":true,"openWorldHint":true}`
	hintsOverwrites = `{"readOnlyHint":false,"destructiveHint":true,"idempotentHint":true,"openWorldHint":false}`
	hintsEdits      = `{"readOnlyHint":false,"destructiveHint":true,"idempotentHint":false,"openWorldHint":false}`
	hintsRuns       = `{"readOnlyHint":false,"destructiveHint":true,"idempotentHint":false,"openWorldHint":true}`
)

func builtinTool[In, Out any](name, description, hints string, fn func(context.Context, In) (Out, error)) Tool {
	return libraryTool(ToolInfo{Name: name, Description: description, Annotations: json.RawMessage(hints), Source: SourceBuiltin}, fn)
}

const bashDescription = `Run a shell command and return its stdout and stderr. Each call has a new shell and no input, ` +
	`and whatever it starts, in the background too, ends with it. The middle of long output is cut.`

type bashArgs struct {
	Command     string  `json:"command" jsonschema:"The command line, for bash."`
	Workdir     string  `json:"workdir,omitempty" jsonschema:"The folder to run it in. Default: the root."`
	Timeout     float64 `json:"timeout,omitempty" jsonschema:"In milliseconds. Default: 60000."`
	Description string  `json:"description,omitempty" jsonschema:"What the command does, in a few words, for the person who watches."`
}

func (b *builtins) bash(ctx context.Context, args bashArgs) (string, error) {
	ctx, cancel, err := withTimeoutArg(ctx, cmp.Or(args.Timeout, 60_000), time.Millisecond)
	if err != nil {
		return "", err
	}
	defer cancel()
	if e := recordFrom(ctx).entry; e != nil { // a toolkit that has been closed leaves no process
		var running sync.Mutex
		unwatch := e.tk.watch(&watcher{close: func() {
			cancel()
			running.Lock() // waits for the command to end
			defer running.Unlock()
		}})
		defer unwatch()
		running.Lock()
		defer running.Unlock()
		if e.tk.closed() {
			return "", ErrClosed
		}
	}
	output, err := shell.Run(ctx, args.Command, b.files.Join(args.Workdir), b.env)
	if err != nil && output != "" {
		err = fmt.Errorf("%s\n%w", strings.TrimSuffix(output, "\n"), err)
	}
	return output, err
}

// withTimeoutArg applies a tool's timeout argument, up to a day.
func withTimeoutArg(ctx context.Context, count float64, unit time.Duration) (context.Context, context.CancelFunc, error) {
	if count < 0 {
		return nil, nil, errors.New("timeout can't be negative")
	}
	timeout := time.Duration(min(count*float64(unit), float64(24*time.Hour)))
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %v; a larger timeout allows more", timeout))
	return ctx, cancel, nil
}

const webfetchDescription = `Get a URL on the public web. A web page comes in the format asked for, other text as it is, and an image as an image.`

type webfetchArgs struct {
	URL     string  `json:"url" jsonschema:"An http or https URL."`
	Format  string  `json:"format,omitempty" jsonschema:"markdown (the default), text or html."`
	Timeout float64 `json:"timeout,omitempty" jsonschema:"In seconds. Default: 30."`
	Offset  int     `json:"offset,omitempty" jsonschema:"The byte at which to go on after a cut."`
}

func (b *builtins) webfetch(ctx context.Context, args webfetchArgs) (*Result, error) {
	format := cmp.Or(webfetch.Format(args.Format), webfetch.Markdown)
	if format != webfetch.Markdown && format != webfetch.Text && format != webfetch.HTML {
		return nil, fmt.Errorf("format is markdown, text or html, not %q", format)
	}
	ctx, cancel, err := withTimeoutArg(ctx, cmp.Or(args.Timeout, 30), time.Second)
	if err != nil {
		return nil, err
	}
	defer cancel()
	text, image, err := webfetch.Fetch(ctx, b.guard, args.URL, format)
	switch {
	case err != nil:
		return nil, cmp.Or(context.Cause(ctx), err)
	case image != nil:
		return imageResult(image), nil
	}
	return pageResult(text, args.Offset)
}

func pageResult(text string, offset int) (*Result, error) {
	page, err := textfile.Page(text, offset)
	if err != nil {
		return nil, err
	}
	return TextResult(page), nil
}

// imageResult returns nil unless data is an image of a kind that models take.
func imageResult(data []byte) *Result {
	if kind := textfile.ImageType(data); kind != "" {
		return NewResult(Content{Type: "image", MIMEType: kind, Data: data})
	}
	return nil
}
