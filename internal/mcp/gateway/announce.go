package gateway

import (
	"context"
	"crypto/sha256"
	"slices"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/mcp/fleet"
	"github.com/toolmux/toolmux/internal/mcp/inbound"
)

// announceDelay gathers a burst of changes into one announcement.
const announceDelay = 5 * time.Millisecond

// An announcer knows which lists clients have last been told of.
type announcer struct {
	mu      sync.Mutex
	timer   *time.Timer // nil unless a comparison is due
	stopped bool

	comparing sync.Mutex // guards the rest
	callers   any
	sums      [3][sha256.Size]byte // by inbound.List
}

// Follow notes the lists as they are now, for [Gateway.Changed] to compare with.
func (g *Gateway) Follow() { g.changedLists() }

// Changed tells clients, shortly, of each list that has changed. It does not block.
func (g *Gateway) Changed() {
	a := &g.announcer
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.timer != nil || a.stopped {
		return
	}
	a.timer = time.AfterFunc(announceDelay, func() {
		a.mu.Lock()
		a.timer = nil
		a.mu.Unlock()
		for _, list := range g.changedLists() {
			g.Server.Announce(list)
		}
	})
}

// ChangedFor tells the clients of one instance of each of its lists that has changed. It does not block.
func (g *Gateway) ChangedFor(change fleet.ListChange) {
	for list, changed := range []bool{inbound.Tools: change.Tools, inbound.Prompts: change.Prompts, inbound.Resources: change.Resources} {
		if changed {
			g.Server.AnnounceTo(change.Caller, change.Session, inbound.List(list))
		}
	}
}

// changedLists returns the lists that may differ, for some caller, from when it last ran.
func (g *Gateway) changedLists() (changed []inbound.List) {
	a := &g.announcer
	a.comparing.Lock()
	defer a.comparing.Unlock()
	v := g.currentView(context.Background(), nil) // that of a caller who sees all
	for list, text := range [][]byte{
		inbound.Tools:     v.tools(true),
		inbound.Prompts:   v.prompts(true),
		inbound.Resources: slices.Concat(v.resources().Resources(), v.resources().Templates()),
	} {
		if sum := sha256.Sum256(text); sum != a.sums[list] || v.contents().Callers != a.callers {
			a.sums[list], changed = sum, append(changed, inbound.List(list))
		}
	}
	a.callers = v.contents().Callers
	return changed
}

func (a *announcer) stop() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.stopped = true
	if a.timer != nil {
		a.timer.Stop()
	}
}
