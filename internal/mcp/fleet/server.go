// Package fleet makes a configured MCP server of a link: it applies the tool filter and
// the lock file, signs in, and forwards a client's requests.
package fleet

import (
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/names"
)

// A Config is the settings of one server.
type Config struct {
	// Link says how to reach the server. New sets the fields that follow from those below.
	Link    upstream.Config
	Filter  map[string]bool // of tools, as [names.Filter] reads it
	Secrets *httpx.Secrets
	SignIn  *signin.Config // nil never signs in
	Locked  *Record        // nil without a lock file
}

// A Server is one configured MCP server.
type Server struct {
	*upstream.Server
	Name    string
	Account *signin.Account // nil if it has no sign-in

	secrets     *httpx.Secrets
	lazy        bool
	closeClient func()
}

// New returns a server that has not started. It takes over from old, which may be nil.
func New(cfg Config, old *Server) *Server {
	link := cfg.Link
	s := &Server{Name: link.Name, secrets: cfg.Secrets, closeClient: func() {}}
	link.Secrets = cfg.Secrets.Redactor()
	if link.URL != nil {
		link.Client, s.closeClient = upstream.NewClient(link.URL)
	}
	if link.URL != nil && cfg.SignIn != nil {
		signIn, client := *cfg.SignIn, *link.Client
		client.Timeout = link.Timeout
		signIn.Server, signIn.URL, signIn.Client = link.Name, link.URL, &client
		s.Account = signin.New(signIn)
		link.Account = s.Account
	}
	if old != nil {
		link.Replaces, link.Known = old.Server, old.Listing()
	}
	var approved map[string]rawjson.Object // nil approves all
	if cfg.Locked != nil {
		listing := cfg.Locked.listing(cfg.Secrets)
		approved, link.Locked = byName(listing.Tools), true
		if len(listing.Tools) > 0 { // otherwise no call would ever start it
			s.lazy, link.Lazy, link.Known = true, true, listing
		}
	}
	link.Select = selector(names.Filter(cfg.Filter), approved)
	s.Server = upstream.New(link)
	return s
}

// selector returns what picks the tools that are shown, and withholds those that are not as approved.
func selector(shown func(string) bool, approved map[string]rawjson.Object) func([]rawjson.Object) ([]rawjson.Object, []string) {
	return func(tools []rawjson.Object) (kept []rawjson.Object, withheld []string) {
		for _, tool := range tools {
			switch name := tool.Text("name"); {
			case !shown(name):
			case approved == nil || sameRecord(approved[name], tool):
				kept = append(kept, tool)
			default:
				withheld = append(withheld, name)
			}
		}
		if approved != nil { // so that the list stays as it is when the server starts
			sortByName(kept)
		}
		return kept, withheld
	}
}

// Start connects in the background, unless the lock file lets that wait for the first call.
func (s *Server) Start() {
	s.Server.Start()
	if s.lazy {
		<-s.Loaded() // at once, since there is nothing to load
	}
}

// Retire closes the server once its calls have finished.
func (s *Server) Retire() {
	s.Server.Retire()
	s.release()
}

// Close stops the server, and fails its calls in flight. A process has grace to exit.
func (s *Server) Close(grace time.Duration) {
	s.Server.Close(grace)
	s.release()
}

func (s *Server) release() {
	s.Account.Close()
	s.closeClient()
}
