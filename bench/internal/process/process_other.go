//go:build !linux

package process

import (
	"errors"
	"syscall"
)

var errNotLinux = errors.New("measuring a process needs Linux")

func endWithParent() *syscall.SysProcAttr { return nil }

// Usage needs Linux.
func (*Process) Usage() (Usage, error) { return Usage{}, errNotLinux }

// ToggleProfile needs Linux.
func (*Process) ToggleProfile() error { return errNotLinux }

// CPUModel needs Linux.
func CPUModel() string { return "" }
