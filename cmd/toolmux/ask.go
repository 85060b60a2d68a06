package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"

	"golang.org/x/term"

	"github.com/toolmux/toolmux"
)

// A prompter talks with the person at the terminal, one question at a time.
type prompter struct {
	in       *bufio.Reader
	out      *screen
	terminal bool

	mu      sync.Mutex    // held for a whole question
	reading chan lineRead // a read that an ended context has left open
	drawn   int           // the lines of the overlay
}

type lineRead struct {
	text string
	err  error
}

func newPrompter(in *os.File, out *screen) *prompter {
	return &prompter{in: bufio.NewReader(in), out: out, terminal: term.IsTerminal(int(in.Fd()))}
}

// overlay replaces the lines that it drew last, unless a question is open.
func (p *prompter) overlay(lines string) {
	if p.mu.TryLock() {
		defer p.mu.Unlock()
		p.redraw(lines)
	}
}

func (p *prompter) redraw(lines string) {
	erase := ""
	if p.drawn > 0 {
		erase = fmt.Sprintf("\x1b[%dF\x1b[J", p.drawn)
	}
	p.out.printf("%s%s", erase, lines)
	p.drawn = strings.Count(lines, "\n")
}

// between runs show when no question is open.
func (p *prompter) between(show func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.redraw("")
	show()
}

func (p *prompter) line(ctx context.Context, prompt string) (string, error) {
	p.out.printf("%s", prompt)
	if p.reading == nil {
		reading := make(chan lineRead, 1)
		go func() {
			text, err := p.in.ReadString('\n')
			reading <- lineRead{strings.TrimSpace(text), err}
		}()
		p.reading = reading
	}
	read := lineRead{}
	select {
	case <-ctx.Done():
		read.err = ctx.Err()
	case read = <-p.reading:
		p.reading = nil
	}
	if read.err != nil {
		p.out.printf("\n")
	}
	return read.text, read.err
}

// ask is a toolmux.WaitFor. The end of input cancels the request.
func (p *prompter) ask(ctx context.Context, r toolmux.Request) (toolmux.Answer, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.redraw("")
	who := "?"
	if call := toolmux.CallFrom(ctx); call != nil {
		who = call.Tool.Name + " asks:"
	}
	p.out.printf("%s %s\n", p.out.paint(yellow, who), indent(r.Message))
	answer, err := p.answer(ctx, r)
	if errors.Is(err, io.EOF) {
		return toolmux.Answer{Action: toolmux.Cancel}, nil
	}
	return answer, err
}
