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

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/toolmux/toolmux/internal/builtin/patch"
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
	// Root is the folder that the file tools stay inside, and that bash is confined to.
	Root string `json:"root" config:"path"`

	// Sandbox gives bash more than Root, closes its network, or turns its sandbox off.
	// Where there can be no sandbox, bash refuses to run unless it is turned off.
	Sandbox *SandboxConfig `json:"sandbox"`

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

// SandboxConfig confines a local server, or bash, to the system's folders, those on its PATH,
// a private home and temp folder, and the paths named here. It needs Linux 6.2 or later.
// What can't be confined as it says does not start.
type SandboxConfig struct {
	Read     []string `json:"read" config:"path"`  // files and folders that it may read and run
	Write    []string `json:"write" config:"path"` // those that it may also change
	Network  *bool    `json:"network"`             // new(false) closes the network; default open
	Disabled bool     `json:"-"`                   // "sandbox": false

	denyRead, denyWrite []string // from VS Code's files
}

// spec returns nil for no sandbox.
func (c *SandboxConfig) spec() *proc.Sandbox {
	if c == nil || c.Disabled {
		return nil
	}
	return &proc.Sandbox{
		Read: slices.Clone(c.Read), Write: slices.Clone(c.Write), NoNetwork: c.Network != nil && !*c.Network,
		DenyRead: c.denyRead, DenyWrite: c.denyWrite,
	}
}

// Builtins returns the builtin tools: bash, read, write, edit, grep, glob, webfetch,
// apply_patch, question and todowrite. They hold nothing between calls.
func Builtins(opts BuiltinOptions) ([]Tool, error) { return newBuiltins(&opts, nil) }

// newBuiltins lets bash read the folders of skills too, so that it can run their scripts.
func newBuiltins(opts *BuiltinOptions, skills []string) ([]Tool, error) {
	files, err := workspace.New(opts.Root)
	if err != nil {
		return nil, fmt.Errorf("root: %w", err)
	}
	guard, err := webfetch.NewGuard(opts.AllowAddresses)
	if err != nil {
		return nil, fmt.Errorf("allowAddresses: %w", err)
	}
	b := &builtins{files, guard, proc.Environ(false, opts.InheritEnv, opts.Env), cmp.Or(opts.Sandbox, &SandboxConfig{}).spec()}
	aboutBash := bashDescription
	if b.sandbox != nil {
		b.sandbox.Write, b.sandbox.Optional = append(b.sandbox.Write, files.Join(".")), skills
		aboutBash += ` It runs in a sandbox: keep files under the root, and use $TMPDIR in place of /tmp.`
	}
	tools := []Tool{
		builtinTool("bash", aboutBash, hintsRuns, b.bash),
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
		tools, err := newBuiltins(config.Builtins, config.Skills)
		if err != nil {
			return nil, fmt.Errorf("builtins: %w", err)
		}
		return asFuncTools(tools), nil
	}
	open := func(source) source { return tk.newReadSource(true, 0, read) }
	return []sourceSpec{{kind: kindBuiltins, settings: []any{config.Builtins, config.Skills}, local: true, open: open}}, nil
}

type builtins struct {
	files   *workspace.Workspace
	guard   *webfetch.Guard
	env     []string
	sandbox *proc.Sandbox // nil if it is off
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
	return nativeTool(ToolInfo{Name: name, Description: description, Annotations: json.RawMessage(hints), Source: SourceBuiltin}, fn)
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
	if err := b.sandbox.Check(); err != nil {
		return "", fmt.Errorf(`bash did not run: %w; to run it unconfined, set "sandbox": false in "builtins"`, err)
	}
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
	output, err := shell.Run(ctx, args.Command, b.files.Join(args.Workdir), b.env, b.sandbox)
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

const readDescription = `Read lines of a text file, see an image, or list a folder.`

type readArgs struct {
	Path   string `json:"path" jsonschema:"A path from the root, or an absolute one inside it."`
	Offset int    `json:"offset,omitempty" jsonschema:"The first line to read, from 1."`
	Limit  int    `json:"limit,omitempty" jsonschema:"The most lines to read. Default: 2000."`
	Column int    `json:"column,omitempty" jsonschema:"The byte of the first line at which to start, from 1. Only for a very long line."`
}

func (b *builtins) read(ctx context.Context, args readArgs) (*Result, error) {
	text, image, err := b.files.Read(ctx, args.Path, workspace.Range{Line: args.Offset, Lines: args.Limit, Column: args.Column})
	switch {
	case err != nil:
		return nil, err
	case image != nil:
		return imageResult(image), nil
	}
	return TextResult(text), nil
}

const writeDescription = `Create a file, with any folders that it needs, or replace all of its content. To change a part of a file, use edit.`

type writeArgs struct {
	Path    string `json:"path" jsonschema:"A path from the root, or an absolute one inside it."`
	Content string `json:"content" jsonschema:"The whole text of the file."`
}

func (b *builtins) write(ctx context.Context, args writeArgs) (string, error) {
	return fmt.Sprintf("Wrote %s.", args.Path), b.files.Write(ctx, args.Path, args.Content)
}

const editDescription = `Replace text in a file. oldString must be in the file exactly once, unless replaceAll is set.`

type editArgs struct {
	Path       string `json:"path" jsonschema:"A path from the root, or an absolute one inside it."`
	OldString  string `json:"oldString" jsonschema:"The exact text to replace, with its indentation."`
	NewString  string `json:"newString" jsonschema:"The text to put in its place."`
	ReplaceAll bool   `json:"replaceAll,omitempty" jsonschema:"Replace it wherever it is."`
}

func (b *builtins) edit(ctx context.Context, args editArgs) (string, error) {
	count, err := b.files.Edit(ctx, args.Path, args.OldString, args.NewString, args.ReplaceAll)
	return fmt.Sprintf("Edited %s. Replacements: %d.", args.Path, count), err
}

const grepDescription = `Find the lines of files that match a regular expression, as path:line:text. Ignored and binary files are passed over.`

type grepArgs struct {
	Pattern string `json:"pattern" jsonschema:"A regular expression in RE2 syntax, matched against each line. Start with (?i) to ignore case."`
	Path    string `json:"path,omitempty" jsonschema:"The file or folder to search. Default: the root."`
	Include string `json:"include,omitempty" jsonschema:"A glob for the files to search, such as *.go or src/**/*.{ts,tsx}."`
	Limit   int    `json:"limit,omitempty" jsonschema:"The most lines to return. Default: 100."`
}

func (b *builtins) grep(ctx context.Context, args grepArgs) (string, error) {
	return b.files.Grep(ctx, args.Pattern, args.Path, args.Include, args.Limit)
}

const globDescription = `Find files by their paths. Ignored and binary files are passed over.`

type globArgs struct {
	Pattern string `json:"pattern" jsonschema:"A glob: *.go for one folder, **/*.go for all below it, {a,b} for either."`
	Path    string `json:"path,omitempty" jsonschema:"The folder at which the pattern starts. Default: the root."`
	Limit   int    `json:"limit,omitempty" jsonschema:"The most paths to return. Default: 100."`
}

func (b *builtins) glob(ctx context.Context, args globArgs) (string, error) {
	return b.files.Glob(ctx, args.Pattern, args.Path, args.Limit)
}

const patchDescription = `Add, change, move and delete files with one patch, which applies whole or not at all:

*** Begin Patch
*** Add File: new.txt
+each line of the new file
*** Update File: old.py
*** Move to: renamed.py
@@ def a_line_above_the_change():
 an unchanged line
-a removed line
+an added line
*** Delete File: gone.txt
*** End Patch

"*** Move to" and the text after @@ are optional. Start each hunk with @@, in the file's order, and give enough ` +
	`unchanged lines to tell its place. "*** End of File" after a hunk puts it at the end.`

type patchArgs struct {
	PatchText string `json:"patchText" jsonschema:"The patch, from *** Begin Patch to *** End Patch."`
}

func (b *builtins) applyPatch(ctx context.Context, args patchArgs) (string, error) {
	changes, err := patch.Parse(args.PatchText)
	if err == nil {
		err = b.files.Patch(ctx, changes)
	}
	if err != nil {
		return "", fmt.Errorf("the patch was not applied: %w", err)
	}
	var done strings.Builder
	done.WriteString("Applied the patch.")
	for _, c := range changes {
		fmt.Fprintf(&done, "\n%c %s", c.Kind[0], c.Path)
		if c.MoveTo != "" {
			done.WriteString(" -> " + c.MoveTo)
		}
	}
	return done.String(), nil
}

const questionDescription = `Ask the user questions and wait for the answers. Use it for a choice or a fact that only they have.`

type questionArgs struct {
	Questions []questionItem `json:"questions"`
}

type questionItem struct {
	Question string   `json:"question" jsonschema:"The whole question."`
	Header   string   `json:"header,omitempty" jsonschema:"A label of a few words."`
	Options  []string `json:"options,omitempty" jsonschema:"The answers to choose from. Without them, the answer is free text."`
	Multiple bool     `json:"multiple,omitempty" jsonschema:"Whether several options may be chosen."`
}

// askQuestions puts all the questions in one form, whose fields are "answer" for one
// question, and "answer1", "answer2" and so on for several.
func askQuestions(ctx context.Context, args questionArgs) (string, error) {
	if len(args.Questions) == 0 {
		return "", errors.New("questions is empty")
	}
	form := jsonschema.Schema{Type: "object", Properties: map[string]*jsonschema.Schema{}}
	var message []string
	for i, q := range args.Questions {
		key := "answer"
		if len(args.Questions) > 1 {
			key = fmt.Sprint(key, i+1)
		}
		form.Properties[key], form.Required = q.field(), append(form.Required, key)
		if len(q.Options) > 0 { // for someone who sees the message and no form
			q.Question += " (" + strings.Join(q.Options, ", ") + ")"
		}
		message = append(message, q.Question)
	}
	form.PropertyOrder = form.Required
	schema, err := json.Marshal(form)
	if err != nil {
		return "", err
	}
	answer, err := Ask(ctx, Request{Kind: RequestQuestion, Message: strings.Join(message, "\n"), Schema: schema})
	if err != nil {
		return "", err
	}
	if answer.Action != Accept {
		return "", fmt.Errorf("the user did not answer, and chose to %s", answer.Action)
	}
	var answers map[string]json.RawMessage
	if err := json.Unmarshal(answer.Content, &answers); err != nil {
		return "", err
	}
	var out strings.Builder
	out.WriteString("The user answered.")
	for i, q := range args.Questions {
		fmt.Fprintf(&out, "\n%s %s", q.Question, answers[form.Required[i]])
	}
	return out.String(), nil
}

func (q questionItem) field() *jsonschema.Schema {
	field := &jsonschema.Schema{Type: "string"}
	for _, option := range q.Options {
		field.Enum = append(field.Enum, option)
	}
	if q.Multiple && field.Enum != nil {
		field = &jsonschema.Schema{Type: "array", Items: field}
	}
	field.Title = cmp.Or(q.Header, q.Question)
	if q.Header != "" {
		field.Description = q.Question
	}
	return field
}

const todoDescription = `Write down the plan for a task of several steps. Send the whole list each time that a step starts or ends.`

type todoArgs struct {
	Todos []todoItem `json:"todos"`
}

type todoItem struct {
	Content  string `json:"content" jsonschema:"The step."`
	Status   string `json:"status,omitempty" jsonschema:"pending (the default), in_progress, completed or cancelled."`
	Priority string `json:"priority,omitempty" jsonschema:"Such as high, medium or low."`
	ID       string `json:"id,omitempty"`
}

// writeTodos keeps nothing. The list lives in the conversation that wrote it, where
// no other caller can see it.
func writeTodos(_ context.Context, args todoArgs) (string, error) {
	marks := map[string]string{"": " ", "pending": " ", "in_progress": ">", "completed": "x", "cancelled": "-"}
	var list strings.Builder
	open := 0
	for i, todo := range args.Todos {
		mark, ok := marks[todo.Status]
		if !ok {
			return "", fmt.Errorf("todos[%d]: status is pending, in_progress, completed or cancelled, not %q", i, todo.Status)
		}
		if mark == " " || mark == ">" {
			open++
		}
		fmt.Fprintf(&list, "\n[%s] %s", mark, todo.Content)
		if todo.Priority != "" {
			fmt.Fprintf(&list, " (%s)", todo.Priority)
		}
	}
	return fmt.Sprintf("%d of %d left.%s", open, len(args.Todos), &list), nil
}
