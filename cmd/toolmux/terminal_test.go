//go:build unix

package main

import (
	"io"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// atTerminal starts the process on a pseudo-terminal, whose whole output becomes its
// stderr, and returns a function that types.
func (p *process) atTerminal() (typing func(string)) {
	p.Stdout, p.Stderr, p.Env = nil, nil, append(p.Env, "TERM=xterm", "NO_COLOR=")
	terminal, err := pty.StartWithSize(p.Cmd, &pty.Winsize{Cols: 80, Rows: 24})
	if err != nil {
		p.t.Skip("no pseudo-terminal: ", err)
	}
	p.t.Cleanup(func() { terminal.Close() })
	go func() { _, _ = io.Copy(&p.stderr, terminal) }()
	return func(text string) { _, _ = terminal.WriteString(text) }
}

func TestTerminalShowsProgressAndStops(t *testing.T) {
	t.Parallel()
	journal := filepath.Join(t.TempDir(), "journal")
	p := command(t, "tools", "-c", configFile(t, object{
		"quick": server(mcptest.Options{Journal: journal}),
		"stuck": server(mcptest.Options{Journal: journal, Hang: []string{"tools/list"}}),
	}))
	typing := p.atTerminal()
	p.says(`quick +\S*connected.*\n.*stuck +\S*connecting`)
	typing("\x03")
	p.exits(1).says("interrupted")
	if left := mcptest.Running(journal); len(left) > 0 {
		t.Errorf("processes %v are left", left)
	}
}

func TestTerminalAnswersQuestions(t *testing.T) {
	t.Parallel()
	config, model := modelConfig(t)
	p := command(t, "call", "-c", config, "s_elicit", `{"text": "Which \u001b[31mcity?"}`)
	typing := p.atTerminal()
	p.says(`(?s)Which \\u001b\[31mcity\?.*answer`)
	typing("Oslo\n")
	p.exits(0).says("accept Oslo")

	p = command(t, "run", "-c", config)
	typing = p.atTerminal()
	typing(`s_elicit {"text": "Where?"}` + "\n")
	p.says(`asks:\S* Where\?`)
	typing("Lima\n")
	p.says("It said accept Lima")
	typing("fail\n")
	p.says("no such model")
	typing("\x04")
	p.exits(0)
	if requests := model.Requests(); len(requests) != 3 || !strings.Contains(string(requests[2].Body), "Lima") {
		t.Errorf("the conversation was not carried on, in %d requests", len(requests))
	}
}

func TestServeEndsWithItsTerminal(t *testing.T) {
	if signal.Ignored(syscall.SIGHUP) {
		t.Skip("the tests run under nohup, which the command would inherit")
	}
	t.Parallel()
	p := command(t, "serve", "-c", configFile(t, object{"s": server(mcptest.Options{})}), "--addr", "127.0.0.1:0")
	terminal, err := pty.Start(p.Cmd) // only its input is the terminal, so no read holds up the close
	if err != nil {
		t.Skip("no pseudo-terminal: ", err)
	}
	defer terminal.Close()
	p.says("msg=serving")
	_ = p.Process.Signal(syscall.SIGHUP)
	p.says("msg=reloaded")
	terminal.Close()
	p.exits(0)
}
