package fleet

import (
	"context"
	"slices"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Listing returns what the primary last offered. It is never nil.
func (s *Server) Listing() *upstream.Listing { return s.live.Load() }

// OwnListing returns what the server offers the caller of ctx and an MCP client, which may
// be nil. It returns nil where that is [Server.Listing].
func (s *Server) OwnListing(ctx context.Context, peer ask.MCPClient) *upstream.Listing {
	if !s.varies.Load() {
		return nil
	}
	k, err := s.keyOf(ctx, peer)
	if err != nil || k == (key{}) {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if in := s.instances[k]; in != nil {
		return in.Listing()
	}
	return s.listingWithout(k)
}

// listingWithout returns the lists for a key whose instance has not listed its own yet. A request to the
// primary may have changed its lists, so a named caller gets those from before its first request.
func (s *Server) listingWithout(k key) *upstream.Listing {
	if k.caller == "" {
		return s.live.Load()
	}
	return s.pristine.Load()
}

// List starts a client's instance, so that it has that client's lists. It waits for the
// first attempt to connect alone, so a server that hangs does not hold up every list.
func (s *Server) List(ctx context.Context, peer ask.MCPClient) error {
	in, err := s.acquire(ctx, peer)
	if err != nil {
		return err
	}
	defer in.release()
	if in.NeverStarted() {
		in.TryAgain()
	}
	return wait.For(ctx, in.Loaded())
}

// Connect starts a client's instance, and waits for it as a call would.
func (s *Server) Connect(ctx context.Context, peer ask.MCPClient) error {
	in, err := s.acquire(ctx, peer)
	if err != nil {
		return err
	}
	defer in.release()
	return in.explain(in.Connect(ctx))
}

// Refresh has servers read the list of a method again, where it may be out of date for the caller
// of ctx and a client. It returns a function that waits briefly for them. With missed, the client
// has looked for an entry that the list lacks.
func Refresh(ctx context.Context, peer ask.MCPClient, method string, missed bool, servers ...*Server) (wait func()) {
	var waits []func(context.Context)
	for _, s := range servers {
		in := s.listerFor(ctx, peer)
		if in == nil {
			continue
		}
		if refreshed := in.Refresh(method, missed); refreshed != nil {
			waits = append(waits, refreshed)
		} else if missed && in.atLoad && s.recalled {
			waits = append(waits, func(ctx context.Context) { s.awaitStart(ctx, in) })
		}
	}
	return func() {
		for _, wait := range waits {
			wait(ctx)
		}
	}
}

// listerFor returns the running instance whose lists a client sees, or nil.
func (s *Server) listerFor(ctx context.Context, peer ask.MCPClient) *instance {
	k, err := s.keyOf(ctx, peer)
	if err != nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if in := s.instances[k]; in != nil || k.caller != "" && s.used {
		return in
	}
	return s.instances[key{}]
}

// A ListChange says that the lists of one instance have changed.
type ListChange struct {
	Caller                    string
	Session                   ask.Session // nil for an instance that is not one session's
	Tools, Prompts, Resources bool
}

func (s *Server) listingChanged(in *instance, before, after *upstream.Listing) {
	if in.key != (key{}) {
		s.varies.Store(true)
		s.announce(in.key, before, after)
		return
	}
	s.mu.Lock()
	current := s.instances[in.key] == in
	if current {
		latest := in.Listing() // two changes may be reported out of order
		if s.used || len(s.instances) > 1 {
			s.varies.Store(true)
		}
		s.live.Store(latest)
		if !s.used || in.atLoad && !in.Called() { // a request that waits for the start has put nothing into it
			s.pristine.Store(latest)
			s.noteUnstored()
		}
	}
	s.mu.Unlock()
	if current {
		s.cfg.OnListing()
	}
}

// announceEnd tells a caller that the lists of its instance are gone. A personal server's
// are not: they come back with the next list or call.
func (s *Server) announceEnd(in *instance) {
	if in.key != (key{}) && !s.cfg.Personal {
		s.announce(in.key, in.Listing(), s.listingWithout(in.key))
	}
}

func (s *Server) announce(k key, before, after *upstream.Listing) {
	if before.Digest == after.Digest {
		return
	}
	differ := func(a, b []rawjson.Object) bool { return !slices.EqualFunc(a, b, sameRecord) }
	s.cfg.OnOwnListing(ListChange{
		Caller: k.caller, Session: k.session, Tools: differ(before.Tools, after.Tools), Prompts: differ(before.Prompts, after.Prompts),
		Resources: differ(before.Resources, after.Resources) || differ(before.Templates, after.Templates),
	})
}
