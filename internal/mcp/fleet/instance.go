package fleet

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/cookiejar"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// defaultIdleTimeout is for an instance that no session's end will stop. The primary has none.
const defaultIdleTimeout = 30 * time.Minute

// An instance is a link with an owner. Its server's mutex guards what changes.
type instance struct {
	*upstream.Server
	owner      *Server
	key        key
	clientName string
	secrets    *httpx.Secrets  // of its settings
	atLoad     bool            // no request has asked for it
	account    *signin.Account // its caller's own, or nil
	unwatch    func()          // stops its timer, and its watch of the session

	users      int // the requests that have it
	lastUse    time.Time
	subscriber *subscriber // the last, or nil
}

// acquireAny is acquire, with no regard to sign-ins.
func (s *Server) acquireAny(ctx context.Context, peer ask.MCPClient) (*instance, error) {
	k, err := s.keyOf(ctx, peer)
	for err == nil {
		s.mu.Lock()
		in, opening, next := s.instances[k], s.opening[k], s.next
		switch {
		case next != nil:
			s.mu.Unlock()
			return next.acquireAny(ctx, peer)
		case s.life.Err() != nil:
			s.mu.Unlock()
			return nil, s.errClosed()
		case in != nil:
			in.users++
			s.used = s.used || k == key{}
			s.mu.Unlock()
			return in, nil
		case opening == nil:
			s.opening[k] = make(chan struct{})
			s.mu.Unlock()
			in, err = s.open(ctx, peer, k)
			if in != nil {
				return in, nil
			}
		default:
			s.mu.Unlock()
			err = wait.For(ctx, opening)
		}
	}
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return nil, fmt.Errorf("server %q: %w", s.Name, err)
}

func (s *Server) errClosed() error { return fmt.Errorf("server %q: it has been closed", s.Name) }

// release says that a request has finished with the instance.
func (in *instance) release() {
	now := time.Now()
	in.owner.mu.Lock()
	defer in.owner.mu.Unlock()
	in.users, in.lastUse = in.users-1, now
}

// open starts the instance for a key, and acquires it. It returns neither an instance
// nor an error if things have changed meanwhile, and acquire has to look again.
func (s *Server) open(ctx context.Context, peer ask.MCPClient, k key) (in *instance, err error) {
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		close(s.opening[k])
		delete(s.opening, k)
	}()
	if err := wait.For(ctx, s.started); err != nil {
		return nil, err
	}
	settings := s.cfg.Settings
	if k != (key{}) {
		settings, err = s.cfg.SettingsFor(ctx)
		if err != nil {
			return nil, err
		}
		settings.subject = s.cfg.Origin(ctx).Token
	}
	reserved, err := s.reserve(k)
	if !reserved {
		return nil, err
	}
	hasSlot := false
	select {
	case s.slots <- struct{}{}: // an instance that has made way has exited by now
		hasSlot = true
	case <-ctx.Done():
	case <-s.life.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.reserved, k)
	if hasSlot && s.life.Err() == nil && s.next == nil {
		s.used = s.used || k == key{}
		return s.add(k, &settings, peer, false), nil
	}
	if hasSlot {
		<-s.slots
	}
	return nil, ctx.Err()
}

// reserve keeps a place for an instance, and ends an idle one if that is what it takes.
func (s *Server) reserve(k key) (reserved bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.instances[k] != nil || s.life.Err() != nil {
		return false, nil
	}
	primary := s.instances[key{}]
	if s.cfg.Sole.has(k) && !s.used && primary != nil && primary.users == 0 { // it was started for this client, without its roots
		s.remove(primary, (*upstream.Server).Retire)
		s.previous[k] = primary.Server
	}
	if most := budget.PlacesFor(k.caller, s.cfg.MaxInstances); most < s.cfg.MaxInstances && s.placesOf(k.caller) >= most {
		victim := s.victim(func(other key) bool { return other.caller == k.caller })
		if victim == nil {
			return false, fmt.Errorf("the call did not run: the %d instances that one caller may have are all busy; try again, or raise maxInstances", most)
		}
		s.remove(victim, (*upstream.Server).Retire)
	}
	if len(s.instances)+len(s.reserved) >= s.cfg.MaxInstances {
		victim := s.victim(func(key) bool { return true })
		if victim == nil {
			return false, fmt.Errorf("the call did not run: all of its %d instances are busy; try again, or raise maxInstances", s.cfg.MaxInstances)
		}
		s.remove(victim, (*upstream.Server).Retire)
	}
	s.reserved[k] = true
	return true, nil
}

// placesOf counts the instances that a caller has, or is about to have.
func (s *Server) placesOf(caller string) (n int) {
	for k := range s.instances {
		if k.caller == caller {
			n++
		}
	}
	for k := range s.reserved {
		if k.caller == caller {
			n++
		}
	}
	return n
}

// victim returns the longest idle instance of the callers who hold most, or nil. So one
// caller who opens session after session ends only its own.
func (s *Server) victim(among func(key) bool) (victim *instance) {
	held := map[string]int{}
	for k := range s.instances {
		held[k.caller]++
	}
	if s.instances[key{}] != nil {
		held[""] = max(held[""]-1, 1)
	}
	for k, in := range s.instances {
		worse := victim == nil || cmp.Or(cmp.Compare(held[k.caller], held[victim.key.caller]), victim.lastUse.Compare(in.lastUse)) > 0
		if worse && among(k) && in.idle() {
			victim = in
		}
	}
	return victim
}

// idle reports whether the instance can end with no harm to a request. A primary that is
// down stays, since it has the reason and may be retrying.
func (in *instance) idle() bool {
	if in.users > 0 || in.Busy() {
		return false
	}
	state, _ := in.Status()
	return in.key != key{} || state == upstream.Connected
}

// add starts an instance that has a slot, and gives it one user. atLoad says that no request has asked for it.
func (s *Server) add(k key, settings *Settings, peer ask.MCPClient, atLoad bool) *instance {
	in := &instance{owner: s, key: k, users: 1, atLoad: atLoad, secrets: settings.Secrets}
	if peer != nil && (k.session != nil || k.client != "") {
		in.clientName = peer.ClientName()
	}
	link := settings.Link
	link.Name, link.ClientVersion, link.Pool, link.Secrets = s.Name, s.cfg.ClientVersion, s.pool, settings.Secrets.Redactor()
	link.Shared, link.Meet, link.Select, link.Locked = s.cfg.Mode == Shared, s.meeter(k, peer), s.selectorFor(settings), s.approved != nil
	link.Budgets, link.Owner = s.cfg.Budgets, k.caller
	link.Known, link.Replaces = s.listingWithout(k), s.previous[k]
	link.Retry, link.OnDemand = link.Retry && (atLoad || k == key{}), !atLoad
	link.Logger, link.StateLevel, link.OnState = s.cfg.Logger, s.cfg.StateLevel, s.cfg.OnState
	if atLoad {
		link.OnState = func() {
			s.noteUnstored()
			s.cfg.OnState()
		}
	}
	if atLoad && s.recalled {
		link.Delay = headStart
	}
	link.OnListing = func(before, after *upstream.Listing) { s.listingChanged(in, before, after) }
	if k != (key{}) {
		link.Logger, link.StateLevel, link.OnState = s.cfg.Logger.With("caller", k.caller), slog.LevelWarn, s.noteState
	}
	if link.URL != nil {
		link.Client = s.clientFor(settings)
		link.Account = s.accountFor(in, settings)
	}
	in.Server = upstream.New(link)
	delete(s.previous, k)
	s.instances[k] = in
	if k == (key{}) {
		s.reported = ""
	}
	s.watch(in)
	in.Start()
	return in
}

// clientFor returns an HTTP client with cookies of its own, by which a balancer may know a session.
func (s *Server) clientFor(settings *Settings) *http.Client {
	client := *s.client
	if settings.HTTPClient != nil {
		client = *httpx.Client(settings.HTTPClient)
	}
	if client.Jar == nil {
		client.Jar, _ = cookiejar.New(nil) // it can't fail
	}
	return &client
}

// watch ends an instance with its session, and when it has been idle for too long.
func (s *Server) watch(in *instance) {
	stopSession := func() bool { return false }
	if in.key.session != nil {
		stopSession = context.AfterFunc(in.key.session.Life(), func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			s.remove(in, closeGently)
		})
	}
	timeout := s.cfg.IdleTimeout
	if timeout == 0 && in.key.session == nil && in.key != (key{}) {
		timeout = defaultIdleTimeout
	}
	if timeout == 0 {
		in.unwatch = func() { stopSession() }
		return
	}
	var timer *time.Timer
	timer = time.AfterFunc(timeout, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		switch left := timeout - time.Since(in.lastUse); {
		case s.instances[in.key] != in || s.life.Err() != nil:
		case !in.idle():
			timer.Reset(timeout)
		case left > 0:
			timer.Reset(left)
		default:
			s.remove(in, (*upstream.Server).Retire)
		}
	})
	in.unwatch = func() {
		stopSession()
		timer.Stop()
	}
}

func closeGently(link *upstream.Server) { link.Close(upstream.Gently) }

// remove takes an instance out of use, and stops it in the background.
func (s *Server) remove(in *instance, stop func(*upstream.Server)) {
	if s.instances[in.key] != in || s.life.Err() != nil {
		return
	}
	delete(s.instances, in.key)
	state, _ := in.Status()
	s.ending[in], s.previous[in.key] = state, in.Server
	in.unwatch()
	s.tasks.Go(func() {
		stop(in.Server)
		in.account.Close()
		<-s.slots
		s.forget(in)
		s.noteState()
		s.announceEnd(in)
	})
}

// forget drops what is kept of an instance that has closed.
func (s *Server) forget(in *instance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.ending, in)
	if s.previous[in.key] == in.Server {
		delete(s.previous, in.key)
	}
}

// Revoke ends the instances and subscriptions of the named callers that match, and fails their calls in flight.
func (s *Server) Revoke(matches func(caller string) bool) {
	s.removeAll(matches, closeGently)
	for _, sub := range s.subscriptionsOf(matches) {
		s.unsubscribe(sub)
	}
}

// Renew ends the instances of the named callers that match, once their calls have finished.
func (s *Server) Renew(matches func(caller string) bool) {
	s.removeAll(matches, (*upstream.Server).Retire)
}

func (s *Server) removeAll(matches func(caller string) bool, stop func(*upstream.Server)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for k, in := range s.instances {
		if k.caller != "" && matches(k.caller) {
			s.remove(in, stop)
		}
	}
}

// explain adds the likely cause to the error of an instance that could not start while another runs.
func (in *instance) explain(err error) error {
	s := in.owner
	if err == nil || s.cfg.Link.Process == nil || !in.NeverStarted() {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stateOfOthers() != upstream.Connected {
		return err
	}
	return fmt.Errorf("%w\nAnother instance of this server is running. If it holds a port or a lock, set \"instance\": \"shared\" for the server", err)
}
