package fleet

import (
	"context"
	"time"

	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// recall returns the lists of the last run, or nil. A stdio client's are of use only to
// another such client: a caller over HTTP must not see what was listed for that one's roots.
func (s *Server) recall() *upstream.Listing {
	cache := s.cfg.Cache
	if cache == nil || cache.WriteOnly {
		return nil
	}
	name := cache.name(nil)
	if s.cfg.Sole.expected {
		name = cache.newest()
	}
	known := cache.read(name)
	if known == nil && cache.wasLate() {
		return &upstream.Listing{}
	}
	return known
}

// noteLateness is called when the primary's first attempt is over, or has been cut short.
func (s *Server) noteLateness(primary *instance) {
	cache := s.cfg.Cache
	switch overdue := time.Since(s.created) >= cache.Wait; {
	case primary.HasStarted() || !overdue && s.life.Err() == nil:
		cache.setLate(false)
	case overdue && cache.Background && cache.Wait > 0:
		cache.setLate(true)
	}
}

// cacheName returns the file for the client that the primary is told of.
func (s *Server) cacheName() string {
	if s.cfg.Mode != Shared && s.soleFirst() {
		return s.cfg.Cache.name(s.cfg.Sole.capabilities)
	}
	return s.cfg.Cache.name(nil)
}

// RecallForSole lists, until the server has started, what it last listed for a client like the one that [Sole] has met.
func (s *Server) RecallForSole() {
	s.mu.Lock()
	primary := s.instances[key{}]
	s.mu.Unlock()
	if !s.recalled || primary == nil {
		return
	}
	if known := s.cfg.Cache.read(s.cacheName()); known != nil {
		primary.Assume(s.newListing(*known))
	}
}

// keepCached stores the primary's pristine lists once it has started, and again when they change.
func (s *Server) keepCached(primary *instance) {
	s.cfg.Cache.prune()
	s.noteLateness(primary)
	var stored *upstream.Listing
	for open := true; open; {
		select {
		case <-s.unstored:
		case <-s.life.Done():
			open = false
		}
		started := primary.HasStarted() // read first, since the lists are not yet the server's own before that
		if l := s.pristine.Load(); started && l != stored {
			stored = l
			if err := s.cfg.Cache.write(s.cacheName(), l); err != nil {
				s.cfg.Logger.Debug("MCP server: its lists were not cached", "server", s.Name, "error", err)
			}
			wait.AtMost(s.life, storeInterval, nil)
		}
	}
}

// noteUnstored has keepCached look again.
func (s *Server) noteUnstored() { wait.Nudge(s.unstored) }

// awaitStart waits for the first attempt of a primary whose lists come from the cache, as long as a first run would have.
func (s *Server) awaitStart(ctx context.Context, primary *instance) {
	wait.AtMost(ctx, s.cfg.Cache.Wait-time.Since(s.created), primary.Loaded())
}
