package proc

import (
	"os"
	"os/signal"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// reapOrphans waits for the marked processes that end after their parents, if the host is the one
// that inherits them, as the first process of a container is. It waits for no others, since that
// would take their status from whoever started them. Call finish once the tree has been killed.
func (m mark) reapOrphans(child int) (finish func()) {
	if !inheritsOrphans() {
		return func() {}
	}
	reap := func() (left bool) {
		for pid := range m.processes {
			if pid != child {
				reaped, _ := unix.Wait4(pid, nil, unix.WNOHANG, nil)
				left = left || reaped != pid
			}
		}
		return left
	}
	ended, done := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(ended, unix.SIGCHLD)
	go func() {
		defer close(done)
		reap()
		for range ended {
			reap()
		}
	}()
	return func() {
		signal.Stop(ended)
		close(ended)
		<-done
		for deadline := time.Now().Add(10 * Linger); reap() && time.Now().Before(deadline); {
			time.Sleep(time.Millisecond)
		}
	}
}

func inheritsOrphans() bool {
	var subreaper int32
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_GET_CHILD_SUBREAPER, uintptr(unsafe.Pointer(&subreaper)), 0)
	return subreaper != 0 || os.Getpid() == 1
}
