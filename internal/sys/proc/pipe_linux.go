package proc

import (
	"os"

	"golang.org/x/sys/unix"
)

const widePipe = 512 << 10

// wide holds a token for each process with wide pipes. Linux gives a user 64 MiB for
// all pipes, and past that makes every program's new ones tiny, so this takes only an eighth.
var wide = make(chan struct{}, 8)

// Widen enlarges the process's pipes if it can, so that a large message takes fewer turns to pass. Call it once.
func (p *Process) Widen() {
	select {
	case wide <- struct{}{}:
	default:
		return
	}
	go func() {
		<-p.done
		<-wide
	}()
	for _, pipe := range []*os.File{p.Stdin, p.Stdout} {
		if raw, err := pipe.SyscallConn(); err == nil {
			_ = raw.Control(func(fd uintptr) { _, _ = unix.FcntlInt(fd, unix.F_SETPIPE_SZ, widePipe) })
		}
	}
}
