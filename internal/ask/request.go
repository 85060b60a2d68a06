package ask

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// A Request is the root package's Request, which says what the fields mean.
type Request struct {
	Kind    string          `json:"kind"`
	Message string          `json:"message"`
	Schema  json.RawMessage `json:"schema,omitempty"`
	URL     string          `json:"url,omitempty"`
	Server  string          `json:"server,omitempty"`
}

// The kinds of request.
const (
	Input         = "input"
	Approval      = "approval"
	Authorization = "authorization"
	Question      = "question"
)

// An Answer is the root package's Answer. Its JSON form is the result of an MCP elicitation.
type Answer struct {
	Action  string          `json:"action"`
	Content json.RawMessage `json:"content,omitempty"`
}

// The actions of an answer.
const (
	Accept  = "accept"
	Decline = "decline"
	Cancel  = "cancel"
)

// These keys of an elicitation's _meta carry the request's kind, and the MCP server that has made it.
const (
	metaKind   = "toolmux/kind"
	metaServer = "toolmux/server"
)

// FromServer returns the params of a server's request. Those of an elicitation then name that
// server, whatever it has claimed, since the client can tell the person only of the gateway.
func FromServer(server, method string, params json.RawMessage) json.RawMessage {
	o, err := rawjson.ParseObject(params)
	if err != nil || method != wire.Elicit {
		return params
	}
	meta := o.Object("_meta").Without(metaServer).With(metaServer, rawjson.Quote(server))
	return o.Without("_meta").With("_meta", meta.JSON()).JSON()
}

// Params returns r as the params of an MCP elicitation. Stored answers are filed under
// a hash of these bytes, so they must not change.
func (r Request) Params() json.RawMessage {
	o := rawjson.Object{{Name: "mode", Value: rawjson.Quote("form")}, {Name: "message", Value: rawjson.Quote(r.Message)}}
	switch {
	case r.URL != "":
		sum := sha256.Sum256([]byte(r.URL))
		o = o.With("mode", rawjson.Quote("url")).With("url", rawjson.Quote(r.URL)).With("elicitationId", rawjson.Quote(hex.EncodeToString(sum[:8])))
	case r.Schema != nil:
		o = o.With("requestedSchema", toolschema.AsObject(r.Schema))
	case r.Kind == Question:
		o = o.With("requestedSchema", json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}},"required":["answer"]}`))
	default:
		o = o.With("requestedSchema", json.RawMessage(`{"type":"object","properties":{}}`))
	}
	if r.Kind != "" {
		o = o.With("_meta", rawjson.Object{{Name: metaKind, Value: rawjson.Quote(r.Kind)}}.JSON())
	}
	return o.JSON()
}

// RequestOf reads the params of an MCP elicitation.
func RequestOf(params json.RawMessage) Request {
	o, _ := rawjson.ParseObject(params)
	r := Request{Kind: Input, Message: o.Text("message"), Schema: o.Get("requestedSchema"), URL: o.Text("url"), Server: o.Object("_meta").Text(metaServer)}
	if r.URL != "" {
		r.Kind = Authorization
	}
	r.Kind = cmp.Or(o.Object("_meta").Text(metaKind), r.Kind)
	return r
}

// Reply returns a as the result of an MCP elicitation.
func (a Answer) Reply() (json.RawMessage, error) {
	a.Action = cmp.Or(a.Action, Cancel)
	return json.Marshal(a)
}

// Elicitation returns MCP's inputRequests with r as the only one.
func Elicitation(key string, r Request) rawjson.Object {
	return rawjson.Object{wire.InputRequest(key, wire.Elicit, r.Params())}
}

// Check reads the result of an MCP elicitation, and returns an error unless it fits r.
func (r Request) Check(reply json.RawMessage) (Answer, error) {
	var a Answer
	if err := json.Unmarshal(reply, &a); err != nil {
		return Answer{}, fmt.Errorf("the answer is malformed: %w", err)
	}
	if a.Action != Accept && a.Action != Decline {
		a.Action = Cancel
	}
	if a.Action != Accept || r.Schema == nil {
		return a, nil
	}
	checker, err := typeschema.NewChecker(r.Schema)
	if err == nil {
		err = checker.Check(rawjson.OrEmpty(a.Content))
	}
	if err != nil {
		return Answer{}, fmt.Errorf("the answer does not fit the request: %w", err)
	}
	return a, nil
}
