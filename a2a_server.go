package toolmux

import (
	"context"
	"errors"
	"net/http"
)

// A2AConfig configures the A2A agent that a toolkit serves.
type A2AConfig struct {
	Name string `json:"name"`
}

// An a2aServer serves the agent card and JSON-RPC. Its requests have passed the
// Origin, Host, size and auth guards, and carry their caller on the route.
type a2aServer struct{ http.Handler }

func newA2AServer(tk *Toolkit, config *A2AConfig) (*a2aServer, error) {
	return nil, errors.ErrUnsupported
}

// ledger returns the store's record of used answers, or nil if it keeps none.
func (s *a2aServer) ledger() Ledger { return nil }

// shutdown waits for running tasks until ctx ends, and then stops them. It leaves
// no goroutine or stream, and may be called again.
func (s *a2aServer) shutdown(ctx context.Context) error { return nil }
