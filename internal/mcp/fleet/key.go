package fleet

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Mode says who has an instance to themselves.
type Mode string

// The modes. The root package's ServerConfig says what they mean.
const (
	Auto       Mode = "auto"
	PerSession Mode = "session"
	PerCaller  Mode = "caller"
	Shared     Mode = "shared"
)

// A key says whose an instance is. The zero key is the primary's.
type key struct {
	caller  string
	session ask.Session
	client  string            // of a client with no session: its name after a colon, so that it is never ""
	values  [sha256.Size]byte // a hash of the caller's values in the settings of a personal server
}

// keyOf returns the key of the instance for the caller of ctx and an MCP client, which may be nil.
func (s *Server) keyOf(ctx context.Context, peer ask.MCPClient) (k key, err error) {
	if s.cfg.Mode == Shared {
		return k, nil
	}
	k.caller = s.cfg.Caller(ctx)
	if peer != nil && (s.cfg.Mode == PerSession || s.cfg.Mode == Auto && canBeAsked(peer.Capabilities())) {
		k.session = peer.Session()
		if k.session == nil {
			k.client = ":" + peer.ClientName()
		}
	}
	if s.cfg.Personal {
		k.values, err = s.hashValues(ctx)
	} else if s.cfg.Sole.has(k) && (s.soleFirst() || !hasRoots(peer.Capabilities())) {
		k.session = nil
	}
	return k, err
}

// hashValues gives a caller another instance for other values, so that no request is made with another's header.
func (s *Server) hashValues(ctx context.Context) (sum [sha256.Size]byte, err error) {
	var text []byte
	values := s.cfg.Values(ctx)
	for _, v := range s.cfg.Variables {
		if v == percaller.Dir { // it follows from the name
			continue
		}
		value, err := values.Get(v)
		if err != nil {
			return sum, err
		}
		text = append(binary.AppendUvarint(text, uint64(len(value))), value...)
	}
	return sha256.Sum256(text), nil
}

func canBeAsked(capabilities json.RawMessage) bool {
	if len(capabilities) <= len("{}") {
		return false
	}
	all, _ := rawjson.ParseObject(capabilities)
	return rawjson.IsObject(all.Get("elicitation")) || rawjson.IsObject(all.Get("sampling")) || rawjson.IsObject(all.Get("roots"))
}

func hasRoots(capabilities json.RawMessage) bool {
	return wire.CheckCapability(capabilities, wire.ListRoots, nil) == nil
}

// meeter returns what tells an instance about the client that starts it.
func (s *Server) meeter(k key, peer ask.MCPClient) func(context.Context) (json.RawMessage, ask.Session) {
	if k == (key{}) {
		return func(ctx context.Context) (json.RawMessage, ask.Session) {
			s.cfg.Sole.await(ctx)
			if s.soleFirst() {
				return s.cfg.Sole.capabilities, s.cfg.Sole.session
			}
			return []byte(upstream.AnyCapabilities), nil
		}
	}
	capabilities, session := json.RawMessage(upstream.AnyCapabilities), ask.Session(nil)
	if peer != nil {
		capabilities, session = bytes.Clone(rawjson.OrEmpty(peer.Capabilities())), peer.Session()
	}
	if peer != nil && s.cfg.Mode == PerCaller { // the caller's other clients may be able to answer more
		all, _ := rawjson.ParseObject(capabilities)
		more, _ := rawjson.ParseObject([]byte(upstream.AnyCapabilities))
		for _, m := range more {
			if all.Get(m.Name) == nil {
				all = all.With(m.Name, m.Value)
			}
		}
		capabilities = all.JSON()
	}
	if k.session == nil && k.client == "" { // any of the caller's clients may show pages, and servers list those tools only if told so
		capabilities = wire.WithExtension(capabilities, wire.Apps, wire.AppSettings)
	}
	return func(context.Context) (json.RawMessage, ask.Session) { return capabilities, session }
}
