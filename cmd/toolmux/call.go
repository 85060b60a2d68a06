package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

func (a *app) callCommand() *cobra.Command {
	return a.withJSON(a.command(&cobra.Command{
		Use:     "call NAME [ARGUMENTS]",
		Short:   "Call one tool",
		Long:    "Call one tool. ARGUMENTS is a JSON object, or - to read one from stdin.",
		Example: `  toolmux call files_read_file '{"path": "README.md"}'`,
		Args:    cobra.RangeArgs(1, 2),
	}, a.call))
}

func (a *app) call(ctx context.Context, args []string) error {
	name := args[0]
	arguments, err := a.arguments(ctx, args[1:])
	if err != nil {
		return err
	}
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	tk, err := a.loadFor(ctx, config, name, true)
	if err != nil {
		return err
	}
	defer tk.Close()
	result, err := tk.Execute(toolmux.WithProgress(ctx, func(p toolmux.Progress) {
		if line, _ := fit(progressText(p), a.err.columns-1); a.err.columns > 0 {
			a.input.overlay(line + "\n")
		}
	}), name, arguments)
	a.input.overlay("")
	if errors.Is(err, toolmux.ErrToolNotFound) {
		return a.unknownTool(tk, name)
	} else if err != nil {
		return err
	}
	if a.json {
		err = a.out.json(result)
	} else if text := clean(result.Text()); text != "" {
		_, err = fmt.Fprintln(a.out, strings.TrimSuffix(text, "\n"))
	}
	if pending := result.Pending(); pending != nil {
		if url := pending.Request.URL; url != "" && !strings.Contains(result.Text(), url) {
			return fmt.Errorf("%w; it asks you to open %s", errNoTerminal, oneLine(url))
		}
		return errNoTerminal
	}
	if err == nil && result.IsError() {
		return errReported
	}
	return err
}

var errNoTerminal = errors.New("the tool has a question, and stdin is not a terminal")

func (a *app) arguments(ctx context.Context, args []string) (json.RawMessage, error) {
	if len(args) == 0 {
		return nil, nil
	}
	text := args[0]
	if text == "-" {
		var err error
		text, err = a.readStdin(ctx)
		if err != nil {
			return nil, err
		}
	}
	if err := json.Unmarshal([]byte(text), new(map[string]json.RawMessage)); err != nil {
		if _, syntax := errors.AsType[*json.SyntaxError](err); !syntax {
			err = errors.New("this is another kind of value")
		}
		return nil, usageError{fmt.Errorf(`the arguments must be a JSON object, such as '{"path": "a.txt"}': %w`, err)}
	}
	return json.RawMessage(text), nil
}

// readStdin reads all of stdin, unless ctx ends first.
func (a *app) readStdin(ctx context.Context) (string, error) {
	done := make(chan lineRead, 1)
	go func() {
		data, err := io.ReadAll(textfile.NewReader(a.input.in))
		done <- lineRead{string(data), err}
	}()
	select {
	case <-ctx.Done():
		return "", ctx.Err()
	case read := <-done:
		return read.text, read.err
	}
}
