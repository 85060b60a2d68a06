package fleet

import (
	"cmp"
	"maps"
	"slices"

	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Idle is the state of a server that has no running instance, and starts one when it is called.
const Idle upstream.State = "idle"

// A Status is the state of a server or of one instance.
type Status struct {
	State               upstream.State
	Err                 error
	Withheld, Unmatched []string
	Instances           int // that are running or starting
}

// Status returns the primary's state. Without a primary, it says only whether an instance
// is connected: what goes wrong in a named caller's instance is for that caller to see.
func (s *Server) Status() Status {
	s.mu.Lock()
	defer s.mu.Unlock()
	live := s.live.Load()
	status := Status{State: s.stateOfOthers(), Withheld: slices.Clone(live.Withheld), Unmatched: slices.Clone(live.Unmatched)}
	for k, in := range s.instances {
		state, err := in.Status()
		if state == upstream.Connected || state == upstream.Connecting {
			status.Instances++
		}
		switch {
		case k == key{}:
			status.State, status.Err = state, err
		case k.caller == "" && len(in.Listing().Withheld) > 0:
			status.Withheld = slices.Compact(slices.Sorted(slices.Values(slices.Concat(status.Withheld, in.Listing().Withheld))))
		}
	}
	if s.life.Err() != nil {
		status.State, status.Err = upstream.Failed, s.errClosed()
	}
	return status
}

func (s *Server) stateOfOthers() upstream.State {
	if !wait.IsOver(s.started) {
		return upstream.Connecting
	}
	for _, in := range s.instances {
		if state, _ := in.Status(); state == upstream.Connected {
			return upstream.Connected
		}
	}
	if slices.Contains(slices.Collect(maps.Values(s.ending)), upstream.Connected) { // its process is still there
		return upstream.Connected
	}
	return Idle
}

// noteState calls OnState if the state of a server with no primary has changed.
func (s *Server) noteState() {
	s.mu.Lock()
	before := s.reported
	s.reported = ""
	if s.instances[key{}] == nil && s.life.Err() == nil {
		s.reported = s.stateOfOthers()
	}
	changed := s.reported != before && s.reported != ""
	s.mu.Unlock()
	if changed {
		s.cfg.OnState()
	}
}

// An InstanceStatus describes one instance.
type InstanceStatus struct {
	Caller, Client string
	State          upstream.State
	Err            error
	Withheld       []string
	Stderr         string
}

// Instances describes each instance, by caller.
func (s *Server) Instances() (all []InstanceStatus) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, in := range s.instances {
		state, err := in.Status()
		all = append(all, InstanceStatus{k.caller, in.clientName, state, err, slices.Clone(in.Listing().Withheld), in.Stderr()})
	}
	slices.SortFunc(all, func(a, b InstanceStatus) int {
		return cmp.Or(cmp.Compare(a.Caller, b.Caller), cmp.Compare(a.Client, b.Client))
	})
	return all
}
