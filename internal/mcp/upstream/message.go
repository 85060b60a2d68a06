package upstream

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"
	"regexp"
	"strconv"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	metaLogLevel = "io.modelcontextprotocol/logLevel"
	maxErrorBody = 64 << 10 // the most that is read of a body that holds no result
)

func number(n int64) json.RawMessage { return strconv.AppendInt(nil, n, 10) }

// idOf reads one of our ids, or returns 0. Some servers send a number back as a string, or as 1.0.
func idOf(value json.RawMessage) int64 {
	n, err := strconv.ParseFloat(string(bytes.Trim(value, `"`)), 64)
	if err != nil || n != math.Trunc(n) || math.Abs(n) > 1<<53 {
		return 0
	}
	return int64(n)
}

// response returns the reply to a server's request. The result, if any, is an object.
func response(id, result json.RawMessage, err error) []byte {
	o, _ := rawjson.ParseObject(result)
	return wire.Response(id, o, err).Line()
}

// request returns the message to send.
func (ex *exchange) request() wire.Message {
	call := ex.call
	if call == nil {
		call = &Call{Capabilities: ex.conn.offered}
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
	id := number(ex.id)
	// Progress keeps a tool's call alive, even if the caller does not listen.
	if call.Progress != nil || call.Method == "tools/call" {
		meta = append(meta, rawjson.Member{Name: "progressToken", Value: id})
	}
	if ex.version == wire.NewVersion {
		capabilities := call.Capabilities
		if rawjson.IsNull(capabilities) {
			capabilities = json.RawMessage("{}")
		}
		meta = append(meta,
			rawjson.Member{Name: mcp.MetaKeyProtocolVersion, Value: json.RawMessage(`"` + wire.NewVersion + `"`)},
			rawjson.Member{Name: mcp.MetaKeyClientInfo, Value: ex.conn.clientInfo},
			rawjson.Member{Name: mcp.MetaKeyClientCapabilities, Value: capabilities})
		if call.Log != nil && call.LogLevel != "" {
			meta = append(meta, rawjson.Member{Name: metaLogLevel, Value: rawjson.Quote(call.LogLevel)})
		}
	}
	params := ex.params
	if len(meta) > 0 {
		params = params.With("_meta", meta.JSON())
	}
	return wire.Request(id, ex.method, params)
}

// receive takes a message, which it keeps. If that came on the stream of one request, via is that request.
func (c *conn) receive(data []byte, via *exchange) {
	pace := c.pace()
	if via != nil {
		pace = via.room.Pace()
	}
	m, err := wire.Parse(data, pace)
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
				c.failByID(data[:min(len(data), wire.EdgeSize)], err)
				c.failByID(data[max(0, len(data)-wire.EdgeSize):], err)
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
		m.Result, err = nil, wire.DecodeError(e)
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
		} else if c.session != nil {
			c.session.Log(m.Params)
		} else {
			after = func() { c.debug("log message", m.Members.Get("params")) }
		}
	case "notifications/cancelled":
		if ex := c.pending[idOf(m.Params.Get("requestId"))]; ex != nil && ex.opened != nil {
			c.finishLocked(ex, nil, errors.New("it has ended the subscription"))
		}
		c.retracted(m.Params.Get("requestId"))
	case "notifications/elicitation/complete":
		id := m.Params.Text("elicitationId")
		if completed := c.completions[id]; completed != nil {
			delete(c.completions, id)
			after = func() { completed(m.Params) }
		}
	case "notifications/subscriptions/acknowledged":
		if via == nil {
			via = c.pending[idOf(m.Meta.Get(mcp.MetaKeySubscriptionID))]
		}
		if via != nil && via.opened != nil {
			after = func() { via.opened(m.Params.Object("notifications")) }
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
	s := c.cfg.Secrets.Replace(string(bytes.TrimSpace(text[:min(len(text), maxErrorBody)])))
	if len(s) > most {
		return textfile.Head(s, most) + "..."
	}
	return s
}

// replyID finds the id in the start or the end of a reply, where servers put it.
var replyID = sync.OnceValue(func() *regexp.Regexp {
	const version = `"jsonrpc"\s*:\s*"2\.0"\s*`
	return regexp.MustCompile(`^\s*\{\s*(?:` + version + `,\s*)?"id"\s*:\s*(\d+)\s*,\s*(?:` + version + `,\s*)?"(?:result|error)"` +
		`|\}\s*,\s*(?:` + version + `,\s*)?"id"\s*:\s*(\d+)\s*(?:,\s*` + version + `)?\}\s*$`)
})

// idAtEdge returns the id that the start or the end of a reply shows, or 0.
func idAtEdge(edge []byte) int64 {
	m := replyID().FindSubmatch(edge)
	if m == nil {
		return 0
	}
	return max(idOf(m[1]), idOf(m[2]))
}

// failByID fails the request whose reply can't be read, if its start or end shows which that is.
func (c *conn) failByID(edge []byte, err error) {
	id := idAtEdge(edge)
	c.mu.Lock()
	defer c.mu.Unlock()
	if ex := c.pending[id]; ex != nil {
		c.finishLocked(ex, nil, err)
	}
}

func (c *conn) tooLarge() error {
	return limitError(fmt.Sprintf("its reply is over the limit of %d bytes", c.cfg.MaxBytes))
}

// readLines takes the messages of a child process until its output ends. It reads a large
// one only as its owner has room, so a client that does not read holds up its own instances.
// sawLarge is called for each line that is longer than a pipe holds.
func (c *conn) readLines(stdout io.Reader, sawLarge func()) {
	var (
		room    budget.Hold
		tooMuch error
	)
	if !c.cfg.Shared { // or else one caller's wait would be everyone's
		room = c.cfg.Budgets.Results.For(c.cfg.Owner)
	}
	defer room.Release()
	fits := func(size int) bool {
		if size > c.cfg.MaxBytes {
			tooMuch = c.tooLarge()
		} else {
			tooMuch = explainRefusal(room.Reach(c.ctx, int64(size)))
		}
		return tooMuch == nil
	}
	receive := func(line []byte) {
		room.Arrived()
		if len(line) > 64<<10 {
			sawLarge()
		}
		c.receive(line, nil)
		room.Release()
	}
	tooLong := func(edge []byte, _ bool) {
		room.Release()
		c.failByID(edge, tooMuch)
	}
	lines := wire.LineReader{Fits: fits, Use: receive, TooLong: tooLong, Pace: c.pace()}
	_ = lines.ReadAll(stdout) // the process's exit says why it ended
}

// explainRefusal returns the error for a reply that could not be read, if that was for want of room, and otherwise err.
func explainRefusal(err error) error {
	if _, refused := errors.AsType[*budget.Refusal](err); refused {
		return limitError(budget.Dropped(err).Error())
	}
	return err
}
