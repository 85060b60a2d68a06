// Package process builds, starts and measures the programs under test.
package process

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// A Process is a running program.
type Process struct {
	In  io.WriteCloser
	Out *bufio.Reader

	cmd *exec.Cmd
	log *os.File
}

// Start runs a program. Its standard error goes to a file, as a service's would.
func Start(env []string, program string, args ...string) (*Process, error) {
	log, err := os.CreateTemp("", "bench-*.log")
	if err != nil {
		return nil, err
	}
	os.Remove(log.Name())
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr, cmd.SysProcAttr = append(append(os.Environ(), "TOOLMUX_CACHE_DIR="), env...), log, endWithParent()
	in, err := cmd.StdinPipe()
	var out io.Reader
	if err == nil {
		out, err = cmd.StdoutPipe()
	}
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		log.Close()
		return nil, err
	}
	return &Process{In: in, Out: bufio.NewReaderSize(out, 1<<16), cmd: cmd, log: log}, nil
}

// URL waits for the URL that the program prints.
func (p *Process) URL() (string, error) {
	line, err := p.Out.ReadString('\n')
	if err != nil {
		return "", fmt.Errorf("%s printed no URL: %w", p.cmd.Path, err)
	}
	return strings.TrimSpace(line), nil
}

// Explain adds the end of the program's standard error to err.
func (p *Process) Explain(err error) error {
	if err == nil {
		return nil
	}
	size, _ := p.log.Seek(0, io.SeekEnd)
	tail := make([]byte, min(size, 2000))
	n, _ := p.log.ReadAt(tail, size-int64(len(tail)))
	return fmt.Errorf("%w\n%s", err, tail[:n])
}

// Stop ends the program and waits for it.
func (p *Process) Stop() {
	p.In.Close()
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	defer time.AfterFunc(10*time.Second, func() { _ = p.cmd.Process.Kill() }).Stop()
	_ = p.cmd.Wait()
	p.log.Close()
}

// Usage is what one process uses, without its children.
type Usage struct {
	CPU        time.Duration // user and system, so far
	Memory     int64         // resident bytes
	PeakMemory int64
	Files      int
}
