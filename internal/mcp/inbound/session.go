package inbound

import (
	"context"
	"encoding/json"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A session is what both the lane and the SDK's path know of an old-era session,
// or of a stdio connection of either era. The SDK keeps its own record private.
type session struct {
	began     func(*mcp.ServerSession) // called at the handshake, if not nil
	standing  atomic.Pointer[sdkPeer]  // for messages that belong to no request
	life      context.Context
	close     context.CancelFunc
	ready     chan struct{} // closed once the handshake is over
	markReady func()

	mu            sync.Mutex
	version       string // "" before the handshake
	clientName    string
	capabilities  json.RawMessage
	logLevel      string
	stream        context.Context // of the latest request for the standing stream, or nil
	ended         bool
	calls         map[any]context.CancelFunc // the lane's by request id, the SDK's by a pointer
	questions     map[string]chan rawjson.Message
	asked         int
	greeted       bool             // it has begun a handshake on stdio
	logs          []rawjson.Object // that wait for the standing stream
	logging       bool             // a goroutine is sending them
	rootsWatchers []*func()        // the slice never changes once stored
}

// sessionKey finds, in the context that the SDK has from a front, the session to fill in.
type sessionKey struct{}

func newSession() *session {
	s := &session{
		ready:        make(chan struct{}),
		capabilities: json.RawMessage("{}"), logLevel: defaultLogLevel,
		calls: map[any]context.CancelFunc{}, questions: map[string]chan rawjson.Message{},
	}
	s.life, s.close = context.WithCancel(context.Background())
	s.markReady = sync.OnceFunc(func() { close(s.ready) })
	return s
}

// begin records a handshake, and cleans up when the SDK's session ends.
func (s *Server) begin(ctx context.Context, ss *mcp.ServerSession, version string) {
	sess, _ := ctx.Value(sessionKey{}).(*session)
	if sess == nil {
		sess = newSession()
	}
	sess.standing.Store(&sdkPeer{s.life, s, ss})
	sess.mu.Lock()
	sess.version = version
	if info := ss.InitializeParams().ClientInfo; info != nil {
		sess.clientName = info.Name
	}
	if c := ss.InitializeParams().Capabilities; c != nil {
		var o rawjson.Object
		data, _ := json.Marshal(c)
		o, _ = rawjson.ParseObject(data)
		if c.RootsV2 == nil { //nolint:staticcheck // clients still use it
			o = o.Without("roots") // the SDK always writes it
		}
		sess.capabilities = o.JSON()
	}
	client := Client{Name: sess.clientName, Caller: s.backend.Caller(ctx), ProtocolVersion: version}
	sess.mu.Unlock()
	s.roster.add(client, sess)
	s.mu.Lock()
	s.sessions[ss] = sess
	s.mu.Unlock()
	if sess.began != nil {
		sess.began(ss)
	}
	all := [listCount]bool{true, true, true}
	stopListening := s.listen(s.backend.Caller(ctx), &listener{session: sess, peer: *sess.standing.Load(), wants: all})
	go func() {
		_ = ss.Wait()
		stopListening()
		sess.end()
		s.forget(ss)
	}()
}

func (s *Server) sessionOf(ctx context.Context, ss *mcp.ServerSession) *session {
	if sess, ok := ctx.Value(sessionKey{}).(*session); ok {
		return sess
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sessions[ss]
}

func (s *session) settings() (capabilities json.RawMessage, logLevel, revision string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.capabilities, s.logLevel, s.version
}

func (s *session) listenWith(ctx context.Context) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stream = ctx
}

// listener returns the context of the request that notifications go out on, whose
// rights may not be those of the request that asked for them.
func (s *session) listener(otherwise context.Context) context.Context {
	if s == nil {
		return otherwise
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stream == nil {
		return otherwise
	}
	return s.stream
}

func (s *session) negotiated() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.version
}

func (s *session) greet() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.greeted = true
}

func (s *session) setLogLevel(level string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.logLevel = level
}

// start records a call, unless one with that key is in flight. The end of the
// session cancels it.
func (s *session) start(key any, cancel context.CancelFunc) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls[key] != nil {
		return false
	}
	s.calls[key] = cancel
	if s.ended {
		cancel()
	}
	return true
}

func (s *session) finish(key any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.calls, key)
}

// hold records a call that the SDK cancels by id itself.
func (s *session) hold(cancel context.CancelFunc) (release func()) {
	s.start(&cancel, cancel)
	return func() { s.finish(&cancel) }
}

func (s *session) busy() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.calls) > 0
}

// end cancels the session's calls, now and to come.
func (s *session) end() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.ended = true
	s.close()
	for _, cancel := range s.calls {
		cancel()
	}
}

// questionPrefix starts the ids of the lane's requests. The SDK's are numbers.
const questionPrefix = "toolmux-"

// intercept acts on a notification about the session or one of the lane's calls, or on a response to
// one of the lane's requests. It reports whether the message is none of the SDK's business.
func (s *session) intercept(m *rawjson.Message) (consumed bool) {
	s.notified(m.Members.Text("method"))
	s.mu.Lock()
	defer s.mu.Unlock()
	id := m.Members.Text("id")
	switch method := m.Members.Text("method"); {
	case method == "notifications/cancelled":
		if cancel := s.calls[idKey(m.Params.Get("requestId"))]; cancel != nil {
			cancel()
		}
	case method == "" && strings.HasPrefix(id, questionPrefix):
		if reply := s.questions[id]; reply != nil {
			delete(s.questions, id)
			reply <- *m
		}
		return true
	}
	return false
}

// idKey is the same for all spellings of one string id, and never the same for a number.
func idKey(id json.RawMessage) string {
	if len(id) > 0 && id[0] == '"' {
		return `"` + rawjson.Unquote(id)
	}
	return string(id)
}

// ask sends a request with write and waits for its response, or until gone is closed.
func (s *session) ask(ctx context.Context, method string, params json.RawMessage, write func(wire.Message), gone <-chan struct{}) (json.RawMessage, error) {
	reply := make(chan rawjson.Message, 1)
	s.mu.Lock()
	s.asked++
	id := questionPrefix + strconv.Itoa(s.asked)
	s.questions[id] = reply
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.questions, id)
	}()

	body, _ := rawjson.ParseObject(params)
	write(wire.Request(rawjson.Quote(id), method, body))
	select {
	case m := <-reply:
		if m.Result != nil {
			return m.Members.Get("result"), nil
		}
		failure := &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "its response is malformed"}
		_ = json.Unmarshal(m.Members.Get("error"), failure)
		return nil, &clientError{failure}
	case <-gone:
		return nil, ask.ErrCutOff
	case <-ctx.Done():
		write(wire.Cancellation(rawjson.Quote(id)))
		return nil, ctx.Err()
	}
}
