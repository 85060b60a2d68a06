// Package shell runs a command line and collects what it prints.
package shell

import (
	"context"
	"fmt"
	"time"

	"github.com/toolmux/toolmux/internal/sys/proc"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// grace is how long a command that is being ended has to clean up.
const grace = 100 * time.Millisecond

// Run runs command in the absolute folder dir with bash, or with sh where there is
// none, and returns its stdout and stderr as one text. Whatever the command started
// ends with it, or with ctx; the error is then the context's cause. The sandbox may be nil.
func Run(ctx context.Context, command, dir string, env []string, sandbox *proc.Sandbox) (string, error) {
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	shell := "bash"
	if _, err := proc.LookPath(shell, dir, env); err != nil {
		shell = "sh"
	}
	p, err := proc.Start(proc.Spec{Command: shell, Args: []string{"-c", "--", command}, Dir: dir, Env: env, Sandbox: sandbox})
	if err != nil {
		return "", err
	}
	p.Stdin.Close()

	var out ends
	finish := proc.CopyPipe(&out, p.Stdout)
	select {
	case <-p.Done():
		err = p.Err()
	case <-ctx.Done():
		p.Stop(2 * grace)
		err = context.Cause(ctx)
	}
	finish()
	return out.String(), err
}

// ends keeps the start and the end of what is written to it: a failure is mostly
// explained at one of the two.
type ends struct {
	head, tail []byte
	total      int64
}

const half = textfile.MaxOutput / 2

func (e *ends) Write(data []byte) (int, error) {
	e.total += int64(len(data))
	n := min(len(data), half-len(e.head))
	e.head, e.tail = append(e.head, data[:n]...), append(e.tail, data[n:]...)
	if len(e.tail) > 4*half {
		e.tail = append(e.tail[:0], e.tail[len(e.tail)-half:]...)
	}
	return len(data), nil
}

func (e *ends) String() string {
	kept := string(e.head) + string(e.tail)
	if e.total <= 2*half {
		return kept
	}
	first, last := textfile.Ends(kept, half, half)
	return fmt.Sprintf("%s\n\n[Cut %d bytes here. For all of the output, redirect it to a file and read that.]\n\n%s", first, e.total-2*half, last)
}
