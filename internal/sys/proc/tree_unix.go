//go:build unix

package proc

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"syscall"
)

// A tree is a process group whose leader is a watcher: a shell that kills the group
// when a pipe from the host reaches its end, as it does however the host dies.
//
// The watcher is ready before the child starts, and the child holds the pipe itself
// until it has joined the group, so it never runs unwatched. The watcher is reaped
// after the last signal, so the group's id can't have become another's.
type tree struct {
	group    int
	mark     mark      // finds the processes that leave the group
	watcher  *exec.Cmd // nil on a system with no shell
	lifeline io.Closer
	reaped   func() // waits for the orphans; nil until the child has started
}

// watch is the watcher's script. Its argument is the private folder of a sandbox, or empty.
const watch = `trap '' HUP INT QUIT TERM USR1 USR2 PIPE ALRM TSTP TTIN TTOU
echo
read -r _
%s
[ -z "$1" ] || { chmod -R u+rwx "$1"; rm -rf "$1"; }
kill -s KILL 0`

func startTree(cmd *exec.Cmd, confined *confinement) (*tree, error) {
	t := &tree{mark: newMark()}
	start, private := cmd.Start, ""
	if confined != nil {
		start, private = func() error { return confined.start(cmd) }, confined.private
	}
	// An image with no shell is a container, whose processes end with its first.
	// There the child leads the group.
	if err := t.startWatcher(private); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("starting its watcher: %w", err)
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: t.group}
	if err := t.mark.start(cmd, start); err != nil {
		if t.watcher != nil {
			t.kill()
		}
		return nil, err
	}
	t.reaped = t.mark.reapOrphans(cmd.Process.Pid)
	if t.watcher == nil {
		t.group = cmd.Process.Pid
	}
	return t, nil
}

func (t *tree) startWatcher(private string) error {
	ready, readyWrite, err := os.Pipe()
	if err != nil {
		return err
	}
	defer ready.Close()
	w := exec.Command("/bin/sh", "-c", fmt.Sprintf(watch, t.mark.script()), "toolmux-watcher", private)
	w.Dir = "/"
	w.Env = []string{"PATH=/usr/bin:/bin:" + os.Getenv("PATH")}
	w.Stdout = readyWrite
	w.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := w.StdinPipe()
	if err == nil {
		err = w.Start()
	}
	readyWrite.Close()
	if err != nil {
		return err
	}
	t.watcher, t.lifeline, t.group = w, lifeline, w.Process.Pid
	// Where the host is itself in a tree, its watchers must outlive that tree's end.
	unmark(t.group)
	if _, err := ready.Read(make([]byte, 1)); err != nil {
		t.kill()
		return err
	}
	return nil
}

func (t *tree) terminate(child *os.Process) {
	_ = syscall.Kill(-t.group, syscall.SIGTERM)
	// Only once: many programs take a second signal as an order to skip their clean-up.
	if group, err := syscall.Getpgid(child.Pid); err == nil && group != t.group {
		_ = child.Signal(syscall.SIGTERM)
	}
}

func (t *tree) kill() {
	t.mark.kill(t.group)
	_ = syscall.Kill(-t.group, syscall.SIGKILL)
	if t.watcher != nil {
		t.lifeline.Close()
		_ = t.watcher.Wait()
	}
	if t.reaped != nil {
		t.reaped()
	}
}
