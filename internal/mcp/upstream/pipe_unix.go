//go:build unix

package upstream

import (
	"os"
	"syscall"
	"time"
)

// eagerWriter returns a function, for one goroutine at a time, that writes as much as a pipe takes at once.
func eagerWriter(pipe *os.File) func([]byte) int {
	raw, err := pipe.SyscallConn()
	if err != nil || pipe.SetWriteDeadline(time.Time{}) != nil { // a pipe without deadlines would block
		return func([]byte) int { return 0 }
	}
	var (
		data []byte
		n    int
	)
	write := func(fd uintptr) bool {
		n, _ = syscall.Write(int(fd), data)
		return true
	}
	return func(msg []byte) int {
		data, n = msg, 0
		_ = raw.Write(write)
		data = nil
		return max(n, 0)
	}
}
