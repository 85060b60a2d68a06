package wire

import (
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// LowestLogLevel is the level at which every log message is sent.
const LowestLogLevel = "debug"

var logLevels = []string{LowestLogLevel, "info", "notice", "warning", "error", "critical", "alert", "emergency"}

// CheckLogLevel returns MCP's error for a level that it does not have.
func CheckLogLevel(level string) error {
	if !slices.Contains(logLevels, level) {
		return &jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: fmt.Sprintf("the log level %.40q is not one of %s", level, strings.Join(logLevels, ", "))}
	}
	return nil
}

// LevelReaches reports whether a log level is least or higher. An unknown level is below all others.
func LevelReaches(level, least string) bool {
	return slices.Index(logLevels, level) >= slices.Index(logLevels, least)
}
