package upstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

const metaLogLevel = "io.modelcontextprotocol/logLevel"

func number(n int64) json.RawMessage { return strconv.AppendInt(nil, n, 10) }

// idOf reads one of our ids. Some servers send a number back as a string.
func idOf(value json.RawMessage) int64 {
	id, _ := strconv.ParseInt(string(bytes.Trim(value, `"`)), 10, 64)
	return id
}

var jsonrpcMember = rawjson.Member{Name: "jsonrpc", Value: json.RawMessage(`"2.0"`)}

func notification(method string, params rawjson.Object) []byte {
	o := rawjson.Object{jsonrpcMember, {Name: "method", Value: rawjson.Quote(method)}}
	if params != nil {
		o = o.With("params", params.JSON())
	}
	return o.JSON()
}

func (ex *exchange) cancellation() []byte {
	return notification("notifications/cancelled", rawjson.Object{{Name: "requestId", Value: number(ex.id)}})
}

func response(id, result json.RawMessage, err error) []byte {
	o := rawjson.Object{jsonrpcMember, {Name: "id", Value: id}}
	if err != nil {
		return o.With("error", encodeError(err)).JSON()
	}
	return o.With("result", result).JSON()
}

// encode appends the request to b, with room for a newline.
func (ex *exchange) encode(b []byte) []byte {
	call := ex.call
	if call == nil {
		call = &Call{Capabilities: json.RawMessage(ownCapabilities)}
	}
	var room [8]rawjson.Member
	meta := rawjson.Object(room[:0])
	for _, m := range call.Meta {
		switch m.Name {
		case "progressToken", mcp.MetaKeyProtocolVersion, mcp.MetaKeyClientInfo, mcp.MetaKeyClientCapabilities, metaLogLevel:
		default:
			meta = append(meta, m)
		}
	}
	var digits [20]byte
	id := strconv.AppendInt(digits[:0], ex.id, 10)
	// Progress keeps a tool's call alive, even if the caller does not listen.
	if call.Progress != nil || call.Method == "tools/call" {
		meta = append(meta, rawjson.Member{Name: "progressToken", Value: id})
	}
	if ex.version == newVersion {
		capabilities := call.Capabilities
		if rawjson.IsNull(capabilities) {
			capabilities = json.RawMessage("{}")
		}
		meta = append(meta,
			rawjson.Member{Name: mcp.MetaKeyProtocolVersion, Value: json.RawMessage(`"` + newVersion + `"`)},
			rawjson.Member{Name: mcp.MetaKeyClientInfo, Value: ex.conn.clientInfo},
			rawjson.Member{Name: mcp.MetaKeyClientCapabilities, Value: capabilities})
		if call.Log != nil && call.LogLevel != "" {
			meta = append(meta, rawjson.Member{Name: metaLogLevel, Value: rawjson.Quote(call.LogLevel)})
		}
	}
	b = slices.Grow(b, 80+len(ex.method)+ex.params.Size()+meta.Size())
	b = append(append(b, `{"jsonrpc":"2.0","id":`...), id...)
	b = rawjson.AppendQuote(append(b, `,"method":`...), ex.method)
	b = ex.params.Append(append(b, `,"params":`...))
	if len(meta) > 0 {
		if b = b[:len(b)-1]; len(ex.params) > 0 {
			b = append(b, ',')
		}
		b = append(meta.Append(append(b, `"_meta":`...)), '}')
	}
	return append(b, '}')
}

// receive takes a message, which it keeps. If that came on the stream of one request, via is that request.
func (c *conn) receive(data []byte, via *exchange) {
	m, err := rawjson.ParseMessage(data)
	if err != nil {
		if batch, err := rawjson.ParseArray(data); err == nil { // of revision 2025-03-26
			for _, one := range batch {
				if rawjson.IsObject(one) {
					c.receive(one, via)
				}
			}
		} else if len(bytes.TrimSpace(data)) > 0 {
			if data[0] == '{' { // and not a log line that quotes a reply
				err := errors.New("its reply is not valid JSON")
				c.blame(data[:min(len(data), edgeSize)], err)
				c.blame(data[max(0, len(data)-edgeSize):], err)
			}
			c.debug("output that is no message", data)
		}
		return
	}
	id, method := m.Members.Get("id"), m.Members.Text("method")
	switch {
	case m.Members.Get("jsonrpc") == nil:
		c.debug("output that is no message", data)
	case method == "":
		c.replied(idOf(id), &m, via)
	case rawjson.IsNull(id):
		c.notified(method, &m, via)
	default:
		c.asked(id, method, m.Members.Get("params"), via)
	}
}

func (c *conn) replied(id int64, m *rawjson.Message, via *exchange) {
	var err error
	if e := m.Members.Object("error"); e != nil {
		m.Result, err = nil, decodeError(e)
	} else if m.Result == nil {
		err = errors.New("its reply has neither a result object nor an error")
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = clock()
	ex := c.pending[id]
	if id == 0 && err != nil { // it could not read the request's id
		ex = via
	}
	if ex != nil {
		c.finishLocked(ex, m.Result, err)
	}
}

func (c *conn) notified(method string, m *rawjson.Message, via *exchange) {
	if method == "notifications/resources/updated" {
		c.server.subs.updated(m.Params)
		return
	}
	var after func()
	c.mu.Lock()
	switch method {
	case "notifications/progress":
		c.heard = clock()
		if ex := c.pending[idOf(m.Params.Get("progressToken"))]; ex != nil && ex.call != nil {
			c.extend(ex)
			ex.push(event{params: m.Params})
		}
	case "notifications/message":
		if ex := c.logOwner(via); ex != nil {
			ex.push(event{params: m.Params, log: true})
		} else {
			after = func() { c.debug("log message", m.Members.Get("params")) }
		}
	case "notifications/cancelled":
		c.retracted(m.Params.Get("requestId"))
	case "notifications/elicitation/complete":
		id := m.Params.Text("elicitationId")
		if completed := c.visits[id]; completed != nil {
			delete(c.visits, id)
			after = func() { completed(m.Params) }
		}
	case "notifications/subscriptions/acknowledged":
		if via == nil {
			via = c.pending[idOf(m.Meta.Get(mcp.MetaKeySubscriptionID))]
		}
		if via != nil {
			after = via.opened
		}
	case "notifications/tools/list_changed":
		c.changes.Add(1)
		c.refreshLocked(toolList)
	case "notifications/prompts/list_changed":
		c.refreshLocked(promptList)
	case "notifications/resources/list_changed":
		c.refreshLocked(resourceList, templateList)
	}
	c.mu.Unlock()
	if after != nil {
		after()
	}
}

func (c *conn) debug(what string, text []byte) {
	if c.cfg.Logger.Enabled(c.ctx, slog.LevelDebug) {
		c.cfg.Logger.Debug("MCP server: "+what, "server", c.cfg.Name, "text", c.excerpt(text))
	}
}

// excerpt returns the start of a text from the server, with no secret or part of one.
func (c *conn) excerpt(text []byte) string {
	const most = 1000
	s := c.cfg.Secrets.Replace(string(bytes.TrimSpace(text[:min(len(text), chunkSize)])))
	if len(s) > most {
		return s[:most] + "..."
	}
	return s
}
