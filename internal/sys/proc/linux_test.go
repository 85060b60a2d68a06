//go:build linux

package proc

import (
	"fmt"
	"io"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/toolmux/toolmux/internal/testing/check"
)

func TestOldKernelsAreRefused(t *testing.T) {
	check.Holds(t, checkLandlock(0, unix.ENOSYS), "Linux 6.2", "not available")
	check.Holds(t, checkLandlock(2, nil), "Linux 6.2", "version 2")
	check.Same(t, checkLandlock(3, nil), "<nil>")
}

func TestDaemonThatLeavesAtOnceEnds(t *testing.T) {
	var daemons [30]int
	var starts sync.WaitGroup
	for i := range daemons {
		starts.Go(func() {
			p, err := Start(shell("setsid -f " + stubborn + "; read _"))
			if err != nil {
				t.Error(err)
				return
			}
			defer p.Stdout.Close()
			defer p.Stop(0)
			if _, err := fmt.Fscanln(p.Stdout, &daemons[i]); err != nil {
				t.Error(err)
			}
		})
	}
	starts.Wait()
	for _, pid := range daemons {
		waitGone(t, pid)
	}
}

func TestHostThatInheritsOrphansReapsThem(t *testing.T) {
	check.Same(t, unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0), "<nil>")
	defer func() { _ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 0, 0, 0, 0) }()
	spec := shell("setsid -f sh -c 'echo $$'; read _; setsid -f " + stubborn + "; read _; exit 3")
	spec.Stderr = io.Discard
	p := mustStart(t, spec)
	brief := readPID(t, p.Stdout)
	check.Eventually(t, func() bool { return unix.Kill(brief, 0) != nil }) // a zombie would take the signal
	fmt.Fprintln(p.Stdin)
	lasting := readPID(t, p.Stdout)
	fmt.Fprintln(p.Stdin)
	<-p.Done()
	check.Same(t, unix.Kill(lasting, 0), "no such process")
	check.Same(t, p.Err(), "exit status 3")
}

func TestOnlyAFewProcessesGetWidePipes(t *testing.T) {
	widened := func() (p *Process, ok bool) {
		p = check.Must(Start(shell("read _")))(t)
		t.Cleanup(func() {
			p.Stop(0)
			p.Stdout.Close()
		})
		p.Widen()
		size, _ := unix.FcntlInt(p.Stdout.Fd(), unix.F_GETPIPE_SZ, 0)
		return p, size == widePipe
	}
	var last *Process
	for range cap(wide) {
		p, ok := widened()
		check.Equal(t, ok, true)
		last = p
	}
	_, ok := widened()
	check.Equal(t, ok, false)
	last.Stop(0)
	check.Eventually(t, func() bool { return len(wide) < cap(wide) })
	_, ok = widened()
	check.Equal(t, ok, true)
}
