package toolmux

import (
	"context"
	"errors"
	"log/slog"
)

// AgentConfig says how to reach a remote A2A agent.
type AgentConfig struct {
	Card    string            `json:"card"`
	Headers map[string]string `json:"headers"`
}

// An AgentSource is a set of remote A2A agents.
type AgentSource struct{}

// loadAgents calls changed, with no lock held, after the tools change.
func loadAgents(ctx context.Context, agents map[string]AgentConfig, log *slog.Logger, changed func()) (*AgentSource, error) {
	return nil, errors.ErrUnsupported
}

// Tools returns a tool for each skill of each agent.
func (s *AgentSource) Tools() []Tool { return nil }

// Status returns the state of each agent.
func (s *AgentSource) Status() map[string]ServerStatus { return nil }

// Close releases the agents. It may be called again.
func (s *AgentSource) Close() error { return nil }
