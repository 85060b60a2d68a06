//go:build !linux

package proc

// Widen does nothing here: only Linux can change the size of a pipe.
func (*Process) Widen() {}
