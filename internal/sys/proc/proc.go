// Package proc runs child processes so that none outlives its owner.
//
// A child and all that it starts are a tree: a watched process group on Unix, a Job
// Object on Windows. The tree is killed when the child exits, when it is stopped,
// and when the host dies, however that happens. On Linux a tree can run in a [Sandbox].
package proc

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Linger is how long to wait for the end of a pipe once its tree has been killed.
// Only a process that got out of the tree can hold it open for longer.
const Linger = 500 * time.Millisecond

// A Spec says what to run.
type Spec struct {
	Command string // looked up in the PATH of Env; a relative path starts at Dir
	Args    []string
	Dir     string
	Env     []string  // the whole environment: see Environ
	Stderr  io.Writer // nil sends it to Stdout
	Sandbox *Sandbox  // nil leaves it the rights of the host
}

// A Process is a child and all that it starts.
type Process struct {
	Stdin *os.File // a pipe that supports deadlines where the system does
	// Stdout is such a pipe too. The caller reads it to its end, or until Linger
	// after Done, and closes it.
	Stdout *os.File

	child *os.Process
	done  chan struct{}
	err   error

	mu   sync.Mutex
	tree *tree // nil once killed, when its id may become another's
}

// Start starts a process.
func Start(spec Spec) (*Process, error) {
	cmd, err := command(spec)
	if err != nil {
		return nil, err
	}
	var confined *confinement
	if spec.Sandbox != nil {
		confined, err = spec.Sandbox.prepare(cmd.Path, cmd.Env)
		if err != nil {
			return nil, err
		}
		cmd.Env = confined.environ(cmd.Env)
	}
	p, err := start(cmd, confined, spec.Stderr)
	if err != nil {
		confined.remove()
		return nil, fmt.Errorf("command %q: %w", spec.Command, err)
	}
	return p, nil
}

func command(spec Spec) (*exec.Cmd, error) {
	dir, err := filepath.Abs(spec.Dir)
	if err != nil {
		return nil, err
	}
	// Left to exec, a missing folder is reported as a missing program.
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return nil, fmt.Errorf("working directory %q is not a folder that exists", dir)
	}
	path, err := LookPath(spec.Command, dir, spec.Env)
	if err != nil {
		return nil, err
	}
	cmd := exec.Command(path, spec.Args...)
	cmd.Dir = dir
	cmd.Env = append([]string{}, spec.Env...) // nil would mean the host's
	return cmd, nil
}

// LookPath finds the program that Start would run in the absolute folder dir.
func LookPath(name, dir string, env []string) (string, error) {
	inDir := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(dir, path)
	}
	if filepath.Base(name) != name {
		path, err := exec.LookPath(inDir(name))
		if err != nil {
			return "", fmt.Errorf("command %q: %w", name, errors.Unwrap(err))
		}
		return path, nil
	}
	for _, folder := range filepath.SplitList(getenv(env, "PATH")) {
		if folder == "" {
			continue // a stray separator must not put the project's files on the PATH
		}
		if path, err := exec.LookPath(filepath.Join(inDir(folder), name)); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("command %q not found in PATH", name)
}

func start(cmd *exec.Cmd, confined *confinement, stderr io.Writer) (_ *Process, err error) {
	p := &Process{done: make(chan struct{})}
	defer func() {
		if err != nil {
			p.Stdin.Close()
			p.Stdout.Close()
		}
	}()
	var in, out *os.File
	in, p.Stdin, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	defer in.Close()
	p.Stdout, out, err = os.Pipe()
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, out

	// exec would copy stderr too, but its Wait would then wait for the grandchildren
	// that hold the pipe, and they are killed only after it.
	var errRead, errWrite *os.File
	if stderr != nil {
		errRead, errWrite, err = os.Pipe()
		if err != nil {
			return nil, err
		}
		defer errWrite.Close()
		cmd.Stderr = errWrite
	}
	p.tree, err = startTree(cmd, confined)
	if err != nil {
		errRead.Close()
		return nil, err
	}
	p.child = cmd.Process
	go func() {
		defer close(p.done)
		defer confined.remove()
		if stderr != nil {
			defer CopyPipe(stderr, errRead)()
		}
		p.err = cmd.Wait()
		p.kill()
		p.Stdin.Close()
	}()
	return p, nil
}

// CopyPipe copies a child's output in the background. Call finish once its tree has
// been killed: it waits for the end, for at most Linger, and closes the pipe.
func CopyPipe(w io.Writer, pipe *os.File) (finish func()) {
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		if _, err := io.Copy(w, pipe); err != nil {
			_, _ = io.Copy(io.Discard, pipe) // a writer that fails must not block the child
		}
	}()
	return func() {
		closedWithin(copied, Linger)
		pipe.Close()
		<-copied
	}
}

// Done is closed once the child has exited, the rest of its tree has been killed,
// its stderr has been copied and its sandbox's folders are gone.
func (p *Process) Done() <-chan struct{} { return p.done }

// Err returns how the child exited, after Done: nil or an *exec.ExitError.
func (p *Process) Err() error { return p.err }

// Stop closes stdin, waits half of grace, asks the tree to end, waits the other
// half and kills it. It returns after Done, and may be called again.
func (p *Process) Stop(grace time.Duration) {
	p.Stdin.Close()
	if grace > 0 && !closedWithin(p.done, grace/2) {
		p.terminate()
		closedWithin(p.done, grace/2)
	}
	p.kill()
	<-p.done
}

func (p *Process) terminate() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tree != nil {
		p.tree.terminate(p.child)
	}
}

func (p *Process) kill() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.tree != nil {
		p.tree.kill()
		p.tree = nil
		_ = p.child.Kill() // it may have left its group
	}
}

func closedWithin(c <-chan struct{}, d time.Duration) bool {
	wait.AtMost(context.Background(), d, c)
	return wait.IsOver(c)
}
