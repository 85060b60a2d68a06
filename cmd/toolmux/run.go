package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) runCommand() *cobra.Command {
	r := &runner{app: a}
	cmd := a.withJSON(a.command(&cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Let the config's model work with the tools",
		Long: `Let the model of the config's "llm" section work with the tools.

With no PROMPT, a terminal holds a conversation, and other input is the prompt.
The model's text goes to stdout, and its tool calls to stderr.`,
	}, r.run))
	cmd.Flags().StringVar(&r.client.System, "system", "", "the system `prompt`")
	cmd.Flags().StringVar(&r.model, "model", "", "the model's `name`, in place of the config's")
	cmd.Flags().IntVar(&r.client.MaxTurns, "max-turns", 10, "the most model calls for one prompt")
	cmd.Flags().IntVar(&r.client.ContextTokens, "context-tokens", 0, "the model's window, which each request is kept inside")
	cmd.Flags().IntVar(&r.client.TokenBudget, "token-budget", 0, "the tokens that one prompt may use")
	cmd.Flags().StringSliceVar(&r.client.Tools, "tools", nil, "the only tools that the model may use, as `patterns` such as files/read_*")
	cmd.Flags().BoolVar(&r.client.Search, "search", false, "let the model search for tools, in place of showing it them all")
	return cmd
}

type runner struct {
	*app
	client       toolmux.Client
	model        string
	conversation *toolmux.Conversation
	midLine      bool // the model's text has not ended its line
}

func (r *runner) run(ctx context.Context, args []string) error {
	if r.client.MaxTurns < 1 {
		return usageError{errors.New("--max-turns must be at least 1")}
	}
	if min(r.client.ContextTokens, r.client.TokenBudget) < 0 {
		return usageError{errors.New("--context-tokens and --token-budget must not be negative")}
	}
	config, err := r.readConfig()
	if err != nil {
		return err
	}
	if config.LLM == nil {
		return errors.New(`the config has no "llm" section to say which model to run`)
	}
	if r.model != "" {
		config.LLM.Model = r.model
	}
	if served := config.MCPServer; served != nil {
		r.client.Search, r.client.AlwaysShow = r.client.Search || served.Search, served.AlwaysShow
	}
	r.client.Model, err = toolmux.NewModel(*config.LLM)
	if err != nil {
		return err
	}
	prompt, chat := strings.Join(args, " "), len(args) == 0 && r.input.terminal
	if len(args) == 0 && !chat {
		prompt, err = r.readStdin(ctx)
		if err != nil {
			return err
		}
	}
	if !chat && strings.TrimSpace(prompt) == "" {
		return usageError{errors.New("the prompt is empty")}
	}
	r.client.Toolkit, err = r.load(ctx, config, true)
	if err != nil {
		return err
	}
	defer r.client.Toolkit.Close()
	r.reportTrouble(r.client.Toolkit.MCPStatus(), r.client.Toolkit.AgentStatus(), r.client.Toolkit.SourceStatus())
	if chat {
		return r.chat(ctx)
	}
	return r.turn(ctx, prompt)
}

func (r *runner) chat(ctx context.Context) error {
	r.note(dim, count(len(r.client.Toolkit.Tools()), "tool")+". End the conversation with Ctrl-D.")
	for {
		var prompt string
		var err error
		r.input.between(func() { prompt, err = r.input.line(ctx, r.err.paint(bold, "> ")) })
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case prompt == "":
			continue
		}
		if err := r.turn(ctx, prompt); ctx.Err() != nil {
			return ctx.Err()
		} else if err != nil {
			r.err.fault(err.Error())
		}
	}
}

// turn runs one prompt to its end.
func (r *runner) turn(ctx context.Context, prompt string) error {
	var run *toolmux.RunResult
	for event, err := range r.client.Stream(ctx, toolmux.Input{Prompt: prompt, Conversation: r.conversation}) {
		r.input.between(func() { r.show(&event) })
		run = event.Run
		if run != nil && run.Conversation != nil {
			r.conversation = run.Conversation
		}
		if err != nil {
			return err
		}
	}
	if r.json {
		if err := r.out.json(map[string]any{"text": run.Text, "stop": run.Stop, "turns": run.Turns, "usage": run.Usage, "messages": run.Conversation.Messages}); err != nil {
			return err
		}
	}
	switch run.Stop {
	case toolmux.StopPending:
		return fmt.Errorf("%w: %s", errNoTerminal, run.Conversation.Pending().Request.Message)
	case toolmux.StopMaxTurns:
		return fmt.Errorf("stopped after %s; --max-turns allows more", count(run.Turns, "turn"))
	case toolmux.StopBudget:
		return fmt.Errorf("stopped after %d tokens; --token-budget allows more", run.Usage.InputTokens+run.Usage.OutputTokens)
	case toolmux.StopLength:
		return errors.New("the reply was cut off by a token limit")
	case toolmux.StopRefused:
		return errors.New("the model refused")
	}
	return nil
}

func (r *runner) show(e *toolmux.RunEvent) {
	switch e.Kind {
	case toolmux.EventText:
		if !r.json && e.Text != "" {
			r.out.printf("%s", clean(e.Text))
			r.midLine = !strings.HasSuffix(e.Text, "\n")
		}
	case toolmux.EventRetry:
		r.note(yellow, "trying again: "+e.Text)
	case toolmux.EventCompact:
		r.note(dim, "shortened the conversation to fit the model's window")
	case toolmux.EventCall:
		r.note(dim, "→ "+e.Call.Name+" "+string(e.Call.Args))
	case toolmux.EventProgress:
		if r.verbose {
			r.note(dim, "… "+e.Call.Name+" "+progressText(e.Progress))
		}
	case toolmux.EventResult:
		if e.Result.IsError() {
			r.note(red, "✗ "+e.Call.Name+" "+e.Result.Text())
		} else {
			r.note(dim, "← "+e.Call.Name+" "+e.Result.Text())
		}
	case toolmux.EventDone:
		r.endLine()
		if r.verbose {
			r.note(dim, fmt.Sprintf("%d tokens in, %d out", e.Run.Usage.InputTokens, e.Run.Usage.OutputTokens))
		}
	}
}

func (r *runner) endLine() {
	if r.midLine {
		r.out.printf("\n")
		r.midLine = false
	}
}

// note prints one line beside the model's text.
func (r *runner) note(st style, text string) {
	r.endLine()
	text, _ = fit(oneLine(text), cmp.Or(r.err.columns, 200)-1)
	r.err.printf("%s\n", r.err.paint(st, text))
}
