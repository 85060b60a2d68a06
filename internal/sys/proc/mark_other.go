//go:build unix && !linux

package proc

import (
	"fmt"
	"os/exec"
	"strconv"
)

// A mark is nothing here: these systems have none that one process can put on
// another. A process that has left the group is found through its parents instead,
// for as long as they live.
type mark struct{}

func newMark() mark { return mark{} }
func unmark(int)    {}

func (mark) start(_ *exec.Cmd, start func() error) error { return start() }
func (mark) reapOrphans(int) (finish func())             { return func() {} }

// kill kills the descendants of the group's members.
func (mark) kill(group int) {
	_ = exec.Command("/bin/sh", "-c", killDescendants(strconv.Itoa(group))).Run()
}

// script is kill for the watcher, which runs when the host is gone.
func (mark) script() string { return killDescendants("$$") }

func killDescendants(group string) string {
	return fmt.Sprintf(`kill -s KILL $(/bin/ps -A -o pid= -o ppid= -o pgid= | /usr/bin/awk -v g=%s '
	{ parent[$1] = $2; group[$1] = $3 }
	END { for (p in parent) if (group[p] != g)
		for (a = parent[p]; a > 1; a = parent[a]) if (group[a] == g) { print p; break } }')`, group)
}
