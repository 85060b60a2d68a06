package toolmux

import (
	"context"
	"fmt"
	"strings"

	"github.com/toolmux/toolmux/internal/builtin/patch"
	"github.com/toolmux/toolmux/internal/builtin/workspace"
)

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
		if fmt.Fprintf(&done, "\n%c %s", c.Kind[0], c.Path); c.MoveTo != "" {
			done.WriteString(" -> " + c.MoveTo)
		}
	}
	return done.String(), nil
}
