package proc

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// A mark tells a tree's processes from all others, also those that have left its
// group and lost their parent, as a daemon or a detached browser has. It is a huge
// random value of RLIMIT_LOCKS, which Linux does not enforce. Every descendant
// inherits it, whatever it does to its environment and files, and looking for it
// reads nothing private of other processes.
type mark uint64

// sweeps bounds the search for processes that fork as they are being killed.
const sweeps = 20

func newMark() mark { return mark(math.MaxInt/2 + rand.IntN(math.MaxInt/2)) }

// start starts cmd by calling start, and marks it. A mark can only be put on a process that
// exists, and a daemon can be gone sooner than that. So a shell stands in for the program
// until it has been marked, and then becomes the program.
func (m mark) start(cmd *exec.Cmd, start func() error) error {
	if shell := shellFor(cmd.Env); shell != "" {
		wait, release, err := os.Pipe()
		if err != nil {
			return err
		}
		defer wait.Close()
		defer release.Close()
		defer fmt.Fprintln(release)
		script := `read -r _ <&3 && exec "$0" "$@" 3<&-`
		if getenv(cmd.Env, "PWD") == "" {
			script = "unset PWD; " + script // the shell adds it
		}
		cmd.Path, cmd.Args, cmd.ExtraFiles = shell, append([]string{"sh", "-c", script}, cmd.Args...), []*os.File{wait}
	}
	if err := start(); err != nil {
		return err
	}
	m.put(cmd.Process.Pid)
	return nil
}

// shellFor returns a shell that passes on all of env, or "" if there is none.
func shellFor(env []string) string {
	shell := "/bin/sh"
	if slices.ContainsFunc(env, func(entry string) bool { return !shellVariable.MatchString(entry) }) {
		shell = "/bin/bash" // dash drops a name such as app.mode
	}
	if _, err := os.Stat(shell); err != nil {
		return ""
	}
	return shell
}

var shellVariable = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// put marks a process that has just started, and any that it has started already.
func (m mark) put(pid int) {
	setLimit(pid, uint64(m))
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", pid))
	for field := range strings.FieldsSeq(string(children)) {
		if child, err := strconv.Atoi(field); err == nil {
			m.put(child)
		}
	}
}

func unmark(pid int) { setLimit(pid, unix.RLIM_INFINITY) }

// setLimit does what it can: an unmarked process still ends with its group.
func setLimit(pid int, value uint64) {
	_ = unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: value, Max: unix.RLIM_INFINITY}, nil)
}

// kill kills every marked process.
func (m mark) kill(int) {
	killed := map[int]bool{} // a zombie keeps its mark
	for range sweeps {
		before := len(killed)
		for pid := range m.processes {
			if !killed[pid] {
				_ = unix.Kill(pid, unix.SIGKILL)
				killed[pid] = true
			}
		}
		if len(killed) == before {
			return
		}
	}
}

// processes yields the id of each marked process.
func (m mark) processes(yield func(int) bool) {
	dir, err := os.Open("/proc")
	if err != nil {
		return
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	for _, name := range names {
		var limit unix.Rlimit
		pid, err := strconv.Atoi(name)
		if err == nil && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == uint64(m) && !yield(pid) {
			return
		}
	}
}

// script is kill for the watcher, which runs when the host is gone.
func (m mark) script() string {
	return fmt.Sprintf(`n=0 last=
while found=$(grep -ls '^Max file locks  *%d ' /proc/[0-9]*/limits); [ "$found" != "$last" ] && [ $((n+=1)) -le %d ]; do
	for f in $found; do f=${f#/proc/}; kill -s KILL "${f%%/*}"; done
	last=$found
done`, m, sweeps)
}
