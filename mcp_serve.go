package toolmux

import (
	"context"
	"time"
)

// MCPServeConfig configures the MCP server that a toolkit is served as.
type MCPServeConfig struct {
	Name    string `json:"name"`    // default "toolmux"
	Version string `json:"version"` // default: the library's

	// Tools narrows what is listed and can be called. Nil means every tool, and an
	// empty list none. Unknown names are ignored.
	Tools []string `json:"tools"`

	// Search lists search_tools, call_tool and the tools in AlwaysShow in place of
	// the whole list.
	Search     bool     `json:"search"`
	AlwaysShow []string `json:"alwaysShow"`

	// Stateless keeps no sessions, so that replicas need no sticky routing. Clients
	// older than 2026-07-28 then get no questions, list changes or cancellation.
	Stateless bool `json:"stateless"`
	// StateKey seals the state that a client holds between a question and its answer.
	// Replicas share it, with a [Ledger]. The default is random.
	StateKey string `json:"stateKey"`

	// OnCall is called once after each call.
	OnCall func(CallEvent) `json:"-"`
}

// A CallEvent describes a finished call.
type CallEvent struct {
	Name     string
	Source   Source
	Duration time.Duration
	IsError  bool
}

// A Ledger records which answers have been used, for replicas that share it.
type Ledger interface {
	// Spend reports whether this is the first use of id. The record is needed until expires.
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}
