package upstream

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

// handoverWait is how long a server waits for the one that it replaces.
const handoverWait = time.Second

// A Visit counts as a call in flight on a server, which does not retire until the visit ends. While a
// request of it waits for a connection it moves on to each replacement, so that it keeps no outdated process alive.
type Visit struct{ *Server }

// Visit begins a visit of the server, or of what has replaced it. Unless it fails, [Visit.End] must follow.
func (s *Server) Visit() (v Visit, err error) {
	err = v.moveTo(s)
	return v, err
}

// moveTo counts the visit as in flight on s, or on what has replaced s, and no longer where it was.
func (v *Visit) moveTo(s *Server) error {
	for {
		s.busy.Add(1)
		// A replacement is set before its predecessor retires, so it is read after.
		retiring := s.retiring.Load()
		next := s.next.Load()
		if next == nil && !retiring {
			v.End()
			v.Server = s
			return nil
		}
		s.leave()
		if next == nil {
			return s.failure(errClosed)
		}
		s = next
	}
}

// End ends the visit.
func (v *Visit) End() {
	if v.Server != nil {
		v.leave()
	}
}

// connection is [Server.ready] with one bound on the wait, however often the server is replaced meanwhile.
func (v *Visit) connection(ctx context.Context, forRoots bool) (*conn, error) {
	for began := clock(); ; {
		c, err := v.ready(ctx, began, forRoots)
		if !errors.Is(err, errReplaced) {
			if err == nil && !v.called.Load() {
				v.called.Store(true)
			}
			return c, err
		}
		if v.moveTo(v.Server) != nil {
			return nil, errClosed
		}
	}
}

// replace makes s the successor of old.
func (s *Server) replace(old *Server) {
	old.mu.Lock()
	defer old.mu.Unlock()
	s.earlier = append(slices.Clone(old.earlier), old)
	old.next.Store(s)
	old.changed.Broadcast()
}

// stillRunning returns the servers that s replaces, directly or not, which have yet to close.
func (s *Server) stillRunning() []*Server {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.earlier = slices.DeleteFunc(s.earlier, func(old *Server) bool { return wait.IsOver(old.done) })
	return slices.Clone(s.earlier)
}

// awaitHandover waits for the earlier servers to close. After handoverWait it lets s start
// beside one of them, and beside more only if they are finishing calls.
func (s *Server) awaitHandover() {
	until := clock() + handoverWait
	for _, old := range s.stillRunning() {
		wait.AtMost(s.ctx, until-clock(), old.done)
	}
	for s.ctx.Err() == nil {
		running := s.stillRunning()
		closing := slices.IndexFunc(running, func(old *Server) bool { return old.busy.Load() == 0 })
		if len(running) < 2 || closing < 0 {
			return
		}
		wait.AtMost(s.ctx, Quickly, running[closing].done)
	}
}
