package inbound

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

const (
	versionHeader = "Mcp-Protocol-Version"
	sessionHeader = "Mcp-Session-Id"
	// ticketHeader leads from a request inside the SDK back to its HTTP context.
	ticketHeader = "Toolmux-Ticket"
)

// httpKey marks the contexts that the SDK has from an [HTTP]. Its value is the
// server for that request.
type httpKey struct{}

// HTTPOptions configures [Server.HTTP].
type HTTPOptions struct {
	Caller          func(context.Context) string // who a request is from; sessions belong to it
	Stateless       bool                         // keep no sessions
	Owned           bool                         // whoever closes the server cancels its HTTP requests too
	SessionTimeout  time.Duration
	MaxIdleSessions int
}

// HTTP is a streamable HTTP endpoint for both eras. The Origin, Host, auth and size
// checks are its host's.
type HTTP struct {
	server              *Server
	opts                HTTPOptions
	stateful, stateless http.Handler
	oldVersions         []string
	sessions            sessionTable
	run                 string // [thisRun], but for tests
	lost                lostSessions
	noLane              bool // leave all to the SDK, for the test that compares the two

	draining context.Context
	drain    context.CancelFunc
}

// HTTP returns an endpoint. It lasts until the server is closed.
func (s *Server) HTTP(opts HTTPOptions) *HTTP {
	sdk := func(stateless bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(
			func(r *http.Request) *mcp.Server { return r.Context().Value(httpKey{}).(*mcp.Server) },
			&mcp.StreamableHTTPOptions{Stateless: stateless, PropagateRequestCancellation: stateless, DisableLocalhostProtection: true, MaxRequestBodyBytes: -1, StreamKeepAlive: keepAlive})
	}
	h := &HTTP{server: s, opts: opts, run: thisRun, stateful: sdk(false), stateless: sdk(true)}
	h.oldVersions = slices.DeleteFunc(mcp.SupportedProtocolVersions(), func(v string) bool { return v >= wire.NewVersion })
	h.sessions = sessionTable{timeout: opts.SessionTimeout, maxIdle: opts.MaxIdleSessions, byID: map[string]*httpSession{}, idleOf: map[string]int{}}
	h.draining, h.drain = context.WithCancel(s.life)
	context.AfterFunc(s.life, h.sessions.close)
	return h
}

// Drain ends the standing streams and the waits for answers, and lets calls finish.
func (h *HTTP) Drain() { h.drain() }

func (h *HTTP) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if h.server.life.Err() != nil {
		http.Error(w, "the server has stopped", http.StatusServiceUnavailable)
		return
	}
	version := first(r.Header, versionHeader)
	stateless := h.opts.Stateless || version >= wire.NewVersion
	caller := h.opts.Caller(r.Context())
	var sess *session
	if id := first(r.Header, sessionHeader); id != "" && !stateless {
		hs := h.enterSession(r, id, caller)
		if hs == nil {
			http.Error(w, "session not found", http.StatusNotFound)
			return
		}
		defer h.sessions.leave(hs)
		sess = hs.session
		if r.Method == http.MethodDelete && h.knowsOld(version) {
			h.sessions.remove(hs)
		}
	}
	var body []byte
	var m rawjson.Message
	if r.Method == http.MethodPost {
		room := h.server.Budgets.Requests.For(caller)
		defer room.Release()
		var ok bool
		body, ok = room.ReadRequest(w, r)
		if !ok {
			return
		}
		var err error
		m, err = wire.Parse(body, room.Pace())
		if err != nil {
			m = rawjson.Message{}
		} else if h.lane(w, r, &m, caller, sess, stateless) {
			return
		}
	}
	if sess != nil && interceptAll(sess, &m, body) {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	stream, ok := h.server.admitToSDK(w, r, caller, &m)
	if !ok {
		return
	}
	defer stream.Release()
	if sess != nil && r.Method == http.MethodGet {
		sess.listenWith(r.Context())
	}
	h.toSDK(w, r, body, &m, sess, stateless || sess == nil && m.Meta.Get(mcp.MetaKeyProtocolVersion) != nil)
	if sess != nil && len(body) > budget.Small {
		h.displaceLastRequest(r, sess)
	}
}

// displaceLastRequest sends the SDK a small message that has no effect. Each of its
// sessions keeps its last one in memory, which no budget counts.
func (h *HTTP) displaceLastRequest(r *http.Request, sess *session) {
	zero := json.RawMessage("0")
	body := wire.Notification("notifications/progress", rawjson.Object{{Name: "progressToken", Value: zero}, {Name: "progress", Value: zero}}).Line()
	h.toSDK(unsent{}, ownPost(context.WithoutCancel(r.Context()), r, http.Header{}, body), body, &rawjson.Message{}, sess, false)
}

// interceptAll shows a session the message, or each of a batch.
func interceptAll(sess *session, m *rawjson.Message, text []byte) (consumed bool) {
	if m.Members != nil {
		return sess.intercept(m)
	}
	batch, _ := rawjson.ParseArray(text)
	for _, item := range batch {
		if m, err := rawjson.ParseMessage(item); err == nil {
			sess.intercept(&m)
		}
	}
	return false
}

func first(h http.Header, canonicalName string) string {
	if values := h[canonicalName]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func only(h http.Header, canonicalName, want string) bool {
	values := h[canonicalName]
	return len(values) == 1 && values[0] == want
}

func (h *HTTP) knowsOld(version string) bool {
	return version == "" || slices.Contains(h.oldVersions, version)
}

// lane answers a plain request, and reports whether it did.
func (h *HTTP) lane(w http.ResponseWriter, r *http.Request, m *rawjson.Message, caller string, sess *session, stateless bool) bool {
	x := &exchange{response: &response{w: w, pace: h.server.Budgets.Pacer.For(caller)}, http: r, draining: h.draining}
	req := &x.Request
	req.session, req.peer, req.revision = sess, x, first(r.Header, versionHeader)
	if h.noLane || !h.server.readPlain(m, req) || !h.plainHeaders(r, req) || sess == nil && !stateless {
		return false
	}
	call := h.server.Budgets.Calls.For(caller)
	if err := call.Try(1); err != nil {
		budget.Refuse(w, err)
		return true
	}
	defer call.Release()
	defer req.unread.Release()
	id, ctx := m.Members.Get("id"), r.Context()
	if sess != nil { // in a session, a lost connection cancels nothing
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if sess != nil {
		x.key = idKey(id)
		if !sess.start(x.key, cancel) {
			x.respond(http.StatusBadRequest, wire.Response(id, nil, duplicateID(id)))
			return true
		}
	} else if !h.opts.Owned {
		defer context.AfterFunc(h.server.life, cancel)()
	}
	x.run(ctx, h.server, id)
	return true
}

func (h *HTTP) plainHeaders(r *http.Request, req *Request) bool {
	switch first(r.Header, "Content-Type") {
	case "application/json", "application/json; charset=utf-8", "application/json;charset=UTF-8", "application/json; charset=UTF-8":
	default:
		return false
	}
	if !acceptsBoth(r.Header["Accept"]) || r.Header["Last-Event-Id"] != nil {
		return false
	}
	if !req.NewEra {
		return len(r.Header[versionHeader]) <= 1 && h.knowsOld(first(r.Header, versionHeader))
	}
	if !only(r.Header, versionHeader, wire.NewVersion) || !only(r.Header, "Mcp-Method", req.Method) {
		return false
	}
	name := req.Params.Text(wire.Subject(req.Method))
	return name == "" || only(r.Header, "Mcp-Name", name) && !strings.HasPrefix(name, "=?") &&
		(req.Method != "tools/call" || !hasHeaderParams(h.server.inputSchema(r.Context(), req, name)))
}

func acceptsBoth(accept []string) bool {
	var json, stream bool
	for _, value := range accept {
		for item := range strings.SplitSeq(value, ",") {
			item = strings.TrimSpace(item)
			json = json || item == "application/json" || item == "*/*"
			stream = stream || item == "text/event-stream" || item == "*/*"
		}
	}
	return json && stream
}

func (h *HTTP) toSDK(w http.ResponseWriter, r *http.Request, body []byte, m *rawjson.Message, sess *session, stateless bool) {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	method, sdk, handler := m.Members.Text("method"), h.server.SDK, h.stateful
	if r.Method == http.MethodGet || method == "subscriptions/listen" {
		defer context.AfterFunc(h.draining, cancel)()
	}
	if r.Method == http.MethodGet {
		stream := &livelyStream{ResponseWriter: w}
		defer stream.stop()
		w = stream
	}
	ticket := rand.Text()
	h.server.requests.Store(ticket, ctx)
	defer h.server.requests.Delete(ticket)

	switch {
	case stateless:
		handler = h.stateless
		if method == "tools/call" {
			sdk = h.checkingServer(ctx, m)
		}
	case sess == nil:
		// The SDK keeps this context for the session. It must not keep the request's values.
		caller := h.opts.Caller(ctx)
		id, revived := ctx.Value(revivedKey{}).(string)
		if !revived {
			id = h.newSessionID(r, m.Params)
		}
		w = handshakeResponse{w, id}
		ctx, cancel = context.WithCancel(context.Background())
		defer cancel()
		defer context.AfterFunc(r.Context(), cancel)()
		ctx = context.WithValue(ctx, sessionKey{}, h.sessions.prepare(id, caller))
	}
	r = r.Clone(context.WithValue(ctx, httpKey{}, sdk))
	r.Header.Set(ticketHeader, ticket)
	if sess != nil {
		r.Header.Set(sessionHeader, sess.standing.Load().ss.ID())
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	handler.ServeHTTP(w, r)
}

// checkingServer returns a server that knows the tool if its calls have header
// params: the SDK checks those only for its own tools.
func (h *HTTP) checkingServer(ctx context.Context, m *rawjson.Message) (sdk *mcp.Server) {
	tool := m.Params.Text("name")
	schema := h.server.inputSchema(ctx, &Request{NewEra: m.Meta.Get(mcp.MetaKeyProtocolVersion) != nil, meta: m.Meta}, tool)
	if !hasHeaderParams(schema) {
		return h.server.SDK
	}
	sdk = h.server.newSDKServer()
	defer func() { _ = recover() }() // AddTool panics on annotations that no client would follow
	sdk.AddTool(&mcp.Tool{Name: tool, InputSchema: schema}, nil)
	return sdk
}

func (s *Server) inputSchema(ctx context.Context, r *Request, tool string) json.RawMessage {
	r.fill()
	return s.backend.InputSchema(ctx, r, tool)
}
