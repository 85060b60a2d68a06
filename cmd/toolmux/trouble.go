package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/sys/cmdline"
)

// reportTrouble says on stderr why servers, agents and tools are missing, and reports whether any is.
func (a *app) reportTrouble(all ...map[string]toolmux.ServerStatus) (found bool) {
	for _, statuses := range all {
		for _, name := range slices.Sorted(maps.Keys(statuses)) {
			status := statuses[name]
			if status.Err != nil {
				a.err.printf("%s %s\n", a.err.paint(styleOf(status.State), string(status.State)+":"), indent(status.Err.Error()))
			}
			if len(status.Withheld) > 0 {
				a.warn(fmt.Sprintf("server %q: %s", name, withheldText(status.Withheld)))
			}
			if len(status.Unmatched) > 0 {
				a.warn(fmt.Sprintf("server %q: %s", name, unmatchedText(status.Unmatched)))
			}
			found = found || status.Err != nil || len(status.Withheld) > 0
		}
	}
	return found
}

func withheldText(tools []string) string {
	if len(tools) == 0 {
		return ""
	}
	list, _ := fit(oneLine(strings.Join(tools, ", ")), 300)
	return fmt.Sprintf("%s withheld: %s; review with %s, and accept with %s", count(len(tools), "tool"), list, reviewHint(), cmdline.Hint("lock"))
}

func unmatchedText(entries []string) string {
	if len(entries) == 0 {
		return ""
	}
	return fmt.Sprintf("in its tool filter, no tool matches %q", entries)
}

// isStarting reports whether a server is connecting, and not after a failure.
func isStarting(s toolmux.ServerStatus) bool {
	return s.State == toolmux.StateConnecting && s.Err == nil
}
