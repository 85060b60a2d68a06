package inbound

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/singleflight"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A restart ends every session. MCP has a client begin a new one when it gets 404, but some
// never do. So a session's id holds its handshake, and a client that goes on using the id
// after a 404 has that handshake made again for it. The id needs no seal: it gives nothing
// that its caller could not get with a handshake of its own.

const (
	maxHandshakeBytes = 512    // in an id; a session with a longer one is not revived
	maxLostSessions   = 10_000 // past it, all are forgotten
)

// thisRun tells this process's sessions from those of an earlier one.
var thisRun = rand.Text()[:8]

// newSessionID returns RUN.RANDOM.OWNER.HANDSHAKE for the params of an initialize request.
func (h *HTTP) newSessionID(r *http.Request, params rawjson.Object) string {
	handshake := rawjson.Array(
		rawjson.Quote(params.Text("protocolVersion")), rawjson.Quote(params.Object("clientInfo").Text("name")), params.Object("capabilities").JSON())
	if len(handshake) > maxHandshakeBytes {
		handshake = nil
	}
	random := rand.Text()
	return strings.Join([]string{h.run, random, h.owner(r, random), base64.RawURLEncoding.EncodeToString(handshake)}, ".")
}

// owner ties an id to the caller and the endpoint of a request, and names neither.
func (h *HTTP) owner(r *http.Request, random string) string {
	sum := sha256.Sum256([]byte(random + "\x00" + r.URL.Path + "\x00" + h.opts.Caller(r.Context())))
	return base64.RawURLEncoding.EncodeToString(sum[:9])
}

// earlierHandshake returns the params that began a session, or nil unless that was the request's own in an earlier run.
func (h *HTTP) earlierHandshake(r *http.Request, id string) rawjson.Object {
	parts := strings.SplitN(id, ".", 4)
	if len(parts) < 4 || len(id) > 2*maxHandshakeBytes || parts[0] == h.run || parts[2] != h.owner(r, parts[1]) {
		return nil
	}
	text, err := base64.RawURLEncoding.DecodeString(parts[3])
	items, _ := rawjson.ParseArray(text)
	if err != nil || len(items) != 3 {
		return nil
	}
	client := rawjson.Object{{Name: "name", Value: items[1]}, {Name: "version", Value: rawjson.Quote("")}}
	return rawjson.Object{{Name: "protocolVersion", Value: items[0]}, {Name: "clientInfo", Value: client.JSON()}, {Name: "capabilities", Value: items[2]}}
}

// lostSessions remembers what has become of the sessions of earlier runs, by id.
type lostSessions struct {
	reviving singleflight.Group

	mu     sync.Mutex
	states map[string]lostState
}

type lostState int

const (
	unnoticed lostState = iota
	refused             // its client has had a 404
	deleted             // its client has ended it
)

// advance moves a session on to a state, unless it is past that, and returns the one that it was in.
func (l *lostSessions) advance(id string, to lostState) (was lostState) {
	l.mu.Lock()
	defer l.mu.Unlock()
	was = l.states[id]
	if l.states == nil || len(l.states) >= maxLostSessions {
		l.states = map[string]lostState{}
	}
	l.states[id] = max(was, to)
	return was
}

// enterSession returns the caller's session of an id, which it revives if need be, or nil.
func (h *HTTP) enterSession(r *http.Request, id, caller string) *httpSession {
	hs := h.sessions.enter(id, caller)
	if hs != nil && r.Method != http.MethodDelete || r.Context().Value(revivedKey{}) != nil {
		return hs
	}
	params := h.earlierHandshake(r, id)
	switch {
	case params == nil:
	case r.Method == http.MethodDelete:
		h.lost.advance(id, deleted)
	case h.isRevivable(id, params):
		_, _, _ = h.lost.reviving.Do(id, func() (any, error) {
			h.revive(r, id, params)
			return nil, nil
		})
		return h.sessions.enter(id, caller)
	}
	return hs
}

// isRevivable reports whether a 404 would not make a lost session's client begin a new one: it has had
// one already, or it is Gemini CLI. Other clients need that 404, to renew their subscriptions.
func (h *HTTP) isRevivable(id string, params rawjson.Object) bool {
	was := h.lost.advance(id, refused)
	return was == refused || was == unnoticed && params.Object("clientInfo").Text("name") == "gemini-cli-mcp-client"
}

// revivedKey marks the context of a handshake that is made again. Its value is the session's id.
type revivedKey struct{}

// revive makes a session's handshake again, with the rights of r. If that fails, there is still no such session.
func (h *HTTP) revive(r *http.Request, id string, params rawjson.Object) {
	if h.sessions.has(id) { // a request beside this one was first
		return
	}
	post := func(header http.Header, m wire.Message) {
		h.ServeHTTP(unsent{}, ownPost(context.WithValue(r.Context(), revivedKey{}, id), r, header, m.Line()))
	}
	post(http.Header{}, wire.Request(json.RawMessage("0"), "initialize", params))
	post(http.Header{sessionHeader: {id}}, wire.Notification("notifications/initialized", nil))
}

// ownPost returns a POST to the endpoint of r, which the server sends itself in a client's name.
func ownPost(ctx context.Context, r *http.Request, header http.Header, body []byte) *http.Request {
	post := r.Clone(ctx)
	post.Method, post.Header, post.Body, post.ContentLength = http.MethodPost, header, io.NopCloser(bytes.NewReader(body)), int64(len(body))
	header.Set("Content-Type", "application/json")
	header.Set("Accept", "application/json, text/event-stream")
	return post
}

// unsent is a response that goes nowhere.
type unsent http.Header

func (w unsent) Header() http.Header       { return http.Header(w) }
func (unsent) Write(p []byte) (int, error) { return len(p), nil }
func (unsent) WriteHeader(int)             {}

// A handshakeResponse gives the client our id for its session, in place of the SDK's.
type handshakeResponse struct {
	http.ResponseWriter
	id string
}

func (w handshakeResponse) replaceID() {
	if w.Header().Get(sessionHeader) != "" {
		w.Header().Set(sessionHeader, w.id)
	}
}

func (w handshakeResponse) WriteHeader(status int) {
	w.replaceID()
	w.ResponseWriter.WriteHeader(status)
}

func (w handshakeResponse) Write(p []byte) (int, error) {
	w.replaceID()
	return w.ResponseWriter.Write(p)
}

// FlushError is what [http.ResponseController] calls to flush.
func (w handshakeResponse) FlushError() error {
	w.replaceID()
	return http.NewResponseController(w.ResponseWriter).Flush()
}
