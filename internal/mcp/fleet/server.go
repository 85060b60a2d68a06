// Package fleet makes a configured MCP server of its instances. An instance is one process
// or session of the server, with one caller's credentials. The package picks the instance
// for each request, starts and ends instances, and applies the tool filter and the lock file.
//
// The primary instance is the one that the load starts. It serves the caller with no name.
package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// Settings are what one instance starts with.
type Settings struct {
	// Link has the address, the limits and the context values. The server sets the rest.
	Link       upstream.Config
	Secrets    *httpx.Secrets
	HTTPClient *http.Client // nil uses the server's own

	subject string // the caller's token, for an exchange
}

// A Config is the settings of one server.
type Config struct {
	Name     string
	Settings // as the config has them; the primary starts with these

	Mode         Mode
	MaxInstances int
	Budgets      budget.Set
	IdleTimeout  time.Duration // 0 gives each kind of instance its default

	// Personal says that the settings differ by caller. Such a server has no primary.
	Personal  bool
	Variables []percaller.Variable // those in the settings
	Sole      *Sole

	// These are about the caller of a context.
	Caller      func(context.Context) string
	Values      func(context.Context) *percaller.Values
	SettingsFor func(context.Context) (Settings, error)
	Origin      func(context.Context) signin.Origin

	Prefix string          // of its tools' exposed names
	Filter map[string]bool // of tools
	SignIn *signin.Config  // nil never signs in
	Locked *Record         // nil without a lock file
	Cache  *Cache          // nil keeps no lists; a locked or personal server keeps none either

	ClientVersion string
	Logger        *slog.Logger
	StateLevel    slog.Level       // of the log lines that repeat what OnState tells
	OnState       func()           // the state of the server as a whole has changed
	OnListing     func()           // [Server.Listing] has changed
	OnOwnListing  func(ListChange) // the lists of an instance besides the primary have changed
}

// A Server is one configured MCP server.
type Server struct {
	Name    string
	Account *signin.Account // nil unless it has one sign-in for all callers

	cfg           Config
	signIn        *signin.Config // that of cfg, filled in; nil if it has no sign-in
	pool          *upstream.Pool
	subscriptions *sync.Map    // its keys are *subscription; a replacement shares it
	client        *http.Client // for a remote server; its instances share the connections
	closeClient   func()
	approved      map[string]rawjson.Object // by the lock file; nil approves all
	lazy          bool                      // the lock file lists the tools, so the primary can wait for its first call
	recalled      bool                      // the cache lists the tools, so nobody has to wait for the primary's start
	created       time.Time
	unstored      chan struct{} // holds a token if the cache may be out of date
	soleFirst     func() bool   // whether the stdio client was known before the primary needed to

	started, loaded chan struct{}
	life            context.Context // ends when it takes no more requests
	end             context.CancelFunc
	slots           chan struct{}  // holds a token for each instance that has not closed
	tasks           sync.WaitGroup // added to with mu held, while life lasts
	finish          func()

	live     atomic.Pointer[upstream.Listing] // the primary's last
	pristine atomic.Pointer[upstream.Listing] // the primary's last before its first request
	varies   atomic.Bool                      // some client may have other lists than those in live

	mu        sync.Mutex
	instances map[key]*instance
	ending    map[*instance]upstream.State // those that are being stopped, and how they were
	opening   map[key]chan struct{}        // closed when the attempt to make that instance is over
	previous  map[key]*upstream.Server     // the last instance for a key, while it closes
	reserved  map[key]bool                 // the places that are promised to instances being made
	used      bool                         // a primary has had a request
	old, next *Server                      // the one that it replaces, until Start, and its replacement
	reported  upstream.State               // the last state without a primary that OnState was called for
}

// New returns a server that has not started. It takes over from old, which may be nil.
func New(cfg Config, old *Server) *Server {
	if cfg.Locked != nil || cfg.Personal {
		cfg.Cache = nil
	}
	s := &Server{
		Name: cfg.Name, cfg: cfg, old: old, created: time.Now(), unstored: make(chan struct{}, 1),
		started: make(chan struct{}), loaded: make(chan struct{}), slots: make(chan struct{}, cfg.MaxInstances),
		instances: map[key]*instance{}, ending: map[*instance]upstream.State{}, opening: map[key]chan struct{}{}, reserved: map[key]bool{}, previous: map[key]*upstream.Server{},
	}
	s.life, s.end = context.WithCancel(context.Background())
	s.soleFirst, s.finish = sync.OnceValue(cfg.Sole.isKnown), sync.OnceFunc(s.release)
	var known upstream.Listing
	if old == nil {
		s.pool, s.subscriptions = upstream.NewPool(nil), &sync.Map{}
	} else {
		s.pool, s.subscriptions, known = upstream.NewPool(old.pool), old.subscriptions, *old.pristine.Load()
	}
	if recalled := s.recall(); recalled != nil {
		s.recalled, known = true, *recalled
	}
	if cfg.Locked != nil {
		locked := cfg.Locked.listing(cfg.Secrets)
		s.approved = byName(locked.Tools)
		if len(locked.Tools) > 0 && !cfg.Personal { // otherwise no call would ever start it
			s.lazy, known = true, *locked
		}
	}
	if cfg.Personal {
		known = upstream.Listing{}
	}
	s.live.Store(s.newListing(known))
	s.pristine.Store(s.live.Load())
	s.prepareRemote()
	return s
}

// newListing returns a listing of what was known before the server has spoken.
func (s *Server) newListing(known upstream.Listing) *upstream.Listing {
	known.Selection = s.selectTools(known.Tools, s.approved)
	known.Unmatched = nil // these tools have been filtered before
	return s.pool.NewListing(known)
}

func (s *Server) prepareRemote() {
	link := &s.cfg.Link
	s.client, s.closeClient = upstream.NewClient(cmp.Or(link.URL, &url.URL{})) // a caller's settings may have the only URL
	if link.URL != nil && s.cfg.SignIn != nil {
		s.prepareSignIn()
	}
}

// Start connects the primary in the background, unless that can wait for its first call. It must be called once.
func (s *Server) Start() {
	s.mu.Lock()
	s.inherit()
	var primary *instance
	if !s.lazy && !s.cfg.Personal {
		s.slots <- struct{}{}
		primary = s.add(key{}, &s.cfg.Settings, nil, true)
		s.tasks.Go(func() {
			<-primary.Loaded()
			primary.release()
			if !s.recalled {
				close(s.loaded)
			}
			if s.cfg.Cache != nil {
				s.keepCached(primary)
			}
		})
	}
	close(s.started)
	s.mu.Unlock()
	if primary == nil {
		s.noteState()
	}
	if primary == nil || s.recalled {
		close(s.loaded)
	}
}

// inherit takes over from the server that s replaces. An instance with subscribers starts
// again at once, and any other at its next call.
func (s *Server) inherit() {
	old := s.old
	if old == nil {
		return
	}
	s.old = nil
	old.mu.Lock()
	defer old.mu.Unlock()
	old.next = s
	for k, in := range old.instances {
		s.previous[k] = in.Server
		subscriber := in.subscriber
		s.tasks.Go(func() {
			if subscriber != nil && in.Subscribed() {
				s.startFor(subscriber)
			}
			_ = wait.For(s.life, in.Done())
			s.forget(in)
		})
	}
}

// Loaded is closed once the primary's first attempt to connect is over, or need not be waited for.
func (s *Server) Loaded() <-chan struct{} { return s.loaded }

// Personal reports whether each caller has to list the server through an instance of its own.
func (s *Server) Personal() bool { return s.cfg.Personal }

// Retire closes the server once its calls have finished.
func (s *Server) Retire() { s.stop((*upstream.Server).Retire) }

// Close stops the server, and fails its calls in flight. A process has grace to exit.
func (s *Server) Close(grace time.Duration) {
	s.stop(func(link *upstream.Server) { link.Close(grace) })
}

func (s *Server) stop(stop func(*upstream.Server)) {
	s.mu.Lock()
	s.end()
	all := slices.AppendSeq(slices.Collect(maps.Keys(s.ending)), maps.Values(s.instances))
	s.mu.Unlock()
	var stopping sync.WaitGroup
	for _, in := range all {
		stopping.Go(func() {
			in.unwatch()
			stop(in.Server)
			in.account.Close()
		})
	}
	stopping.Wait()
	s.finish()
}

func (s *Server) release() {
	s.tasks.Wait()
	s.pool.Close()
	s.Account.Close()
	s.closeClient()
}
