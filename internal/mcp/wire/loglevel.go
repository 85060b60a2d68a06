// Package wire orders the levels of MCP's log messages.
package wire

import "slices"

// Lowest is the level at which every message is sent.
const Lowest = "debug"

var levels = []string{Lowest, "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// Reaches reports whether level is least or higher. An unknown level is below all others.
func Reaches(level, least string) bool {
	return slices.Index(levels, level) >= slices.Index(levels, least)
}
