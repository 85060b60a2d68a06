package inbound

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// A Client is the root package's ConnectedClient.
type Client struct {
	Name, Caller, ProtocolVersion string
	Session                       bool
	Since                         time.Time
}

// A client with no session never says that it leaves, and chooses its own name, so there are limits.
const (
	rememberFor        = 30 * time.Minute
	maxSessionless     = 1000
	maxClientNameBytes = 200
)

// A roster holds the clients of a server. Calls leave it alone, so that they take no lock for it.
type roster struct {
	mu          sync.Mutex
	bySession   map[*session]Client
	sessionless map[[2]string]*visitor // by caller and name
}

type visitor struct {
	Client
	last    time.Time
	streams int
}

func (v *visitor) gone() bool { return v.streams == 0 && time.Since(v.last) > rememberFor }

// add notes a client, whose session may be nil. One with none counts as present at least until leave is called.
func (r *roster) add(c Client, s *session) (leave func()) {
	c.Name, c.ProtocolVersion = strings.Clone(textfile.Head(c.Name, maxClientNameBytes)), strings.Clone(textfile.Head(c.ProtocolVersion, 20))
	c.Session, c.Since = s != nil, time.Now()
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bySession == nil {
		r.bySession, r.sessionless = map[*session]Client{}, map[[2]string]*visitor{}
	}
	if s != nil {
		r.addSession(c, s)
		return func() {}
	}
	key := [2]string{c.Caller, c.Name}
	v := r.sessionless[key]
	if v == nil || v.gone() {
		r.makeRoom()
		v = &visitor{Client: c}
		r.sessionless[key] = v
	}
	v.streams++
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		v.streams, v.last = v.streams-1, time.Now()
	}
}

func (r *roster) addSession(c Client, s *session) {
	before, known := r.bySession[s]
	if known {
		c.Since = before.Since
	}
	r.bySession[s] = c
	if known {
		return
	}
	context.AfterFunc(s.life, func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.bySession, s)
	})
}

// makeRoom forgets the sessionless client that has been quiet for longest, if there are too many.
func (r *roster) makeRoom() {
	if len(r.sessionless) < maxSessionless {
		return
	}
	var oldest *visitor
	for _, v := range r.sessionless {
		if oldest == nil || v.streams < oldest.streams || v.streams == oldest.streams && v.last.Before(oldest.last) {
			oldest = v
		}
	}
	delete(r.sessionless, [2]string{oldest.Caller, oldest.Name})
}

// Clients returns the clients that have a session or a stream, and those that have lately connected or asked for a list.
func (s *Server) Clients() (clients []Client) {
	r := &s.roster
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.bySession {
		clients = append(clients, c)
	}
	for _, v := range r.sessionless {
		if !v.gone() {
			clients = append(clients, v.Client)
		}
	}
	return clients
}

// Note counts the client of a request among the [Server.Clients], if no handshake has done so.
func (s *Server) Note(ctx context.Context, r *Request) {
	if r.NewEra {
		s.roster.add(Client{Name: r.ClientName(), Caller: s.backend.Caller(ctx), ProtocolVersion: r.meta.Text(mcp.MetaKeyProtocolVersion)}, r.session)()
	}
}

// noteSDK is [Server.Note] for a request of the new era that the SDK answers.
func noteSDK[P mcp.Params](ctx context.Context, s *Server, req *mcp.ServerRequest[P]) (leave func()) {
	client := Client{Caller: s.backend.Caller(ctx), ProtocolVersion: req.ProtocolVersion()}
	if info := req.ClientInfo(); info != nil {
		client.Name = info.Name
	}
	return s.roster.add(client, s.sessionOf(ctx, req.Session))
}
