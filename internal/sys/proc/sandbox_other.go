//go:build !linux

package proc

import (
	"fmt"
	"os/exec"
	"runtime"
)

// Check returns why this system can't enforce s. A nil s asks for nothing.
func (s *Sandbox) Check() error {
	if s == nil {
		return nil
	}
	return fmt.Errorf("the sandbox needs Linux, and this is %s", runtime.GOOS)
}

func (*confinement) start(*exec.Cmd) error { return new(Sandbox).Check() }
