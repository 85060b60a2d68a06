package inbound

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// A Request is a client's request, with the way back to that client.
type Request struct {
	Method string
	Params rawjson.Object
	NewEra bool

	meta         rawjson.Object
	capabilities json.RawMessage
	logLevel     string
	revision     string   // of MCP; until fill, that which the HTTP header names
	session      *session // nil if the client has none
	peer         peer
	unread       budget.Hold // of its result; whoever sends that releases it
}

// A peer carries messages to a client on behalf of one request.
type peer interface {
	notify(method string, params rawjson.Object)
	request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error)
}

// fill completes a request from its _meta or, in the old era, from its session.
func (r *Request) fill() {
	switch {
	case r.NewEra:
		r.capabilities, r.logLevel = r.meta.Get(mcp.MetaKeyClientCapabilities), r.meta.Text(mcp.MetaKeyLogLevel) //nolint:staticcheck // clients still use it
		r.revision = wire.NewVersion
	case r.session != nil:
		r.capabilities, r.logLevel, r.revision = r.session.settings()
		if r.session.standing.Load() != nil { // some clients never say that they are initialized
			r.session.markReady()
		}
	default:
		r.capabilities, r.logLevel = json.RawMessage("{}"), defaultLogLevel
	}
	r.revision = cmp.Or(r.revision, unstatedRevision)
}

// Session returns the client's session or stdio connection, or nil.
func (r *Request) Session() ask.Session {
	if r.session == nil {
		return nil
	}
	return r.session
}

// ProtocolVersion returns the revision of MCP that the request is in.
func (r *Request) ProtocolVersion() string { return r.revision }

// ClientName returns the name that the client gives itself, or "".
func (r *Request) ClientName() string {
	if r.NewEra || r.session == nil {
		return r.meta.Object(mcp.MetaKeyClientInfo).Text("name")
	}
	r.session.mu.Lock()
	defer r.session.mu.Unlock()
	return r.session.clientName
}

// Meta returns the request's _meta less what speaks only of this hop, or nil.
func (r *Request) Meta() json.RawMessage {
	var kept rawjson.Object
	for _, m := range r.meta {
		if m.Name != "progressToken" && !strings.HasPrefix(m.Name, "io.modelcontextprotocol/") {
			kept = append(kept, m)
		}
	}
	if kept == nil {
		return nil
	}
	return kept.JSON()
}

// HasExtension reports whether the client has declared an extension.
func (r *Request) HasExtension(name string) bool { return wire.HasExtension(r.capabilities, name) }

// Capabilities returns the client's capabilities less tasks, which each hop has for itself.
func (r *Request) Capabilities() json.RawMessage {
	if !bytes.Contains(r.capabilities, []byte(`tasks"`)) {
		return r.capabilities
	}
	all, _ := rawjson.ParseObject(r.capabilities)
	if extensions := all.Object("extensions"); extensions != nil {
		all = all.With("extensions", extensions.Without(wire.Tasks).JSON())
	}
	return all.Without("tasks").JSON()
}

// LogLevel returns the lowest level of message that the client wants, or "" for none.
func (r *Request) LogLevel() string { return r.logLevel }

// WantsProgress reports whether the request has a progress token.
func (r *Request) WantsProgress() bool { return !rawjson.IsNull(r.meta.Get("progressToken")) }

// Progress sends a progress notification under the client's own token.
func (r *Request) Progress(params rawjson.Object) {
	sendNotification(r.peer, r.revision, "notifications/progress", params.With("progressToken", r.meta.Get("progressToken")))
}

// defaultLogLevel is for an old-era client that has set none, where MCP lets the server choose.
const defaultLogLevel = "info"

// Log sends a log message if it is at the client's level.
func (r *Request) Log(params rawjson.Object) {
	if r.logLevel != "" && wire.LevelReaches(params.Text("level"), r.logLevel) {
		sendNotification(r.peer, r.revision, "notifications/message", params)
	}
}

// Completed tells an old-era client that an elicitation by URL is over. It does not
// block, and works after the request has been answered.
func (r *Request) Completed(params rawjson.Object) {
	if r.session == nil {
		return
	}
	if standing := r.session.standing.Load(); standing != nil {
		go sendNotification(standing, r.revision, "notifications/elicitation/complete", params)
	}
}

// Ask sends an old-era client a request, such as an elicitation, and waits for its result.
func (r *Request) Ask(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	if err := r.CanAnswer(method, params); err != nil {
		return nil, err
	}
	return sendRequest(ctx, r.peer, r.revision, method, params)
}

// CanAnswer returns an error if the client has not declared that it takes such a request.
func (r *Request) CanAnswer(method string, params json.RawMessage) error {
	err := wire.CheckCapability(r.capabilities, method, params)
	if err != nil && !r.NewEra { // the old era has no code for it
		return errors.New(err.Error())
	}
	return err
}
