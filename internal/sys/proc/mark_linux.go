package proc

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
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
		for _, name := range procEntries() {
			var limit unix.Rlimit
			pid, err := strconv.Atoi(name)
			if err == nil && !killed[pid] && unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit) == nil && limit.Cur == uint64(m) {
				_ = unix.Kill(pid, unix.SIGKILL)
				killed[pid] = true
			}
		}
		if len(killed) == before {
			return
		}
	}
}

func procEntries() []string {
	dir, err := os.Open("/proc")
	if err != nil {
		return nil
	}
	defer dir.Close()
	names, _ := dir.Readdirnames(-1)
	return names
}

// script is kill for the watcher, which runs when the host is gone.
func (m mark) script() string {
	return fmt.Sprintf(`n=0 last=
while found=$(grep -ls '^Max file locks  *%d ' /proc/[0-9]*/limits); [ "$found" != "$last" ] && [ $((n+=1)) -le %d ]; do
	for f in $found; do f=${f#/proc/}; kill -s KILL "${f%%/*}"; done
	last=$found
done`, m, sweeps)
}
