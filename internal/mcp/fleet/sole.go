package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Sole is the one client of a toolkit that is served on stdio. It takes each server's
// primary for its own, so that one user needs one process of each.
type Sole struct {
	expected bool
	once     sync.Once
	met      chan struct{} // closed once the rest is set

	capabilities json.RawMessage
	session      ask.Session // nil if its caller has a name, and so instances of its own
}

// soleWait is how long a primary's handshake waits for an expected client. Clients speak as soon as they have started us.
const soleWait = 2 * time.Second

// NewSole returns the place for a client. If it is expected, the handshakes wait for it.
func NewSole(expected bool) *Sole { return &Sole{expected: expected, met: make(chan struct{})} }

// Meet records the client. Only its first call counts.
func (s *Sole) Meet(caller string, peer ask.MCPClient) {
	s.once.Do(func() {
		if caller == "" {
			s.capabilities, s.session = bytes.Clone(rawjson.OrEmpty(peer.Capabilities())), peer.Session()
		}
		close(s.met)
	})
}

func (s *Sole) isKnown() bool { return wait.IsOver(s.met) && s.session != nil }

func (s *Sole) has(k key) bool {
	return k.session != nil && k.caller == "" && s.isKnown() && k.session == s.session
}

func (s *Sole) await(ctx context.Context) {
	if !s.expected {
		return
	}
	deadline, _ := ctx.Deadline()
	wait.AtMost(ctx, min(soleWait, time.Until(deadline)/4), s.met)
}
