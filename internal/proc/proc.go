// Package proc runs child processes so that none outlives its owner.
package proc

import (
	"errors"
	"io"
	"os"
	"time"
)

// A Spec says what to run.
type Spec struct {
	Command string // looked up in the PATH of Env; a relative path starts at Dir
	Args    []string
	Dir     string
	Env     []string  // the whole environment: see Environ
	Stderr  io.Writer // nil sends it to Stdout
}

// A Process is a child and all that it starts.
type Process struct {
	Stdin  *os.File // a pipe that supports deadlines where the system does
	Stdout *os.File // likewise; the caller reads it to its end, and closes it
}

// Environ returns the short list of the host's variables that a child gets, plus
// the named ones, or all of them, plus own.
func Environ(all bool, inherit []string, own map[string]string) []string { return os.Environ() }

// Start starts a process.
func Start(spec Spec) (*Process, error) { return nil, errors.ErrUnsupported }

// Done is closed once the child has exited, the rest of its tree has been killed
// and its stderr has been copied.
func (p *Process) Done() <-chan struct{} { return nil }

// Err returns how the child exited, after Done: nil or an *exec.ExitError.
func (p *Process) Err() error { return nil }

// Stop closes stdin, waits half of grace, asks the tree to end, waits the other
// half and kills it. It returns after Done, and may be called again.
func (p *Process) Stop(grace time.Duration) {}
