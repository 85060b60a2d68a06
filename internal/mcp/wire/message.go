package wire

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// A Message is a JSON-RPC message to send.
type Message struct {
	id     json.RawMessage // nil in a notification
	method string          // "" in a response
	field  string          // "params", "result", "error", or "" for a notification without params
	body   rawjson.Object
}

// Request returns a request. Nil params are sent as {}.
func Request(id json.RawMessage, method string, params rawjson.Object) Message {
	return Message{id, method, "params", params}
}

// Notification returns a notification. Nil params are left out.
func Notification(method string, params rawjson.Object) Message {
	if params == nil {
		return Message{method: method}
	}
	return Request(nil, method, params)
}

// Cancellation returns the notification that withdraws a request.
func Cancellation(id json.RawMessage) Message {
	return Notification("notifications/cancelled", rawjson.Object{{Name: "requestId", Value: id}})
}

// Response returns the response with a result or, if err is not nil, with that.
func Response(id json.RawMessage, result rawjson.Object, err error) Message {
	if id == nil {
		id = json.RawMessage("null")
	}
	if err == nil {
		return Message{id: id, field: "result", body: result}
	}
	e := ToError(err)
	body := rawjson.Object{{Name: "code", Value: strconv.AppendInt(nil, e.Code, 10)}, {Name: "message", Value: rawjson.Quote(e.Message)}}
	if len(e.Data) > 0 {
		body = body.With("data", e.Data)
	}
	return Message{id: id, field: "error", body: body}
}

// AroundResult returns the line of a response before and after its result, for one that is encoded elsewhere.
func AroundResult(id json.RawMessage) (before, after string) {
	empty := Message{id: id}.encode(nil, nil)
	return string(empty[:len(empty)-1]) + `,"result":`, "}\n"
}

// Parse is [rawjson.ParseMessage], at a caller's pace.
func Parse(data []byte, pace budget.Pace) (rawjson.Message, error) {
	const step = 2 * budget.Step // to scan takes less time than to move
	if len(data) <= step {
		return rawjson.ParseMessage(data)
	}
	return rawjson.ParseMessageInSteps(data, step, func() { pace.Rest() })
}

// ToError returns the JSON-RPC error in err, or else an internal error with its text.
func ToError(err error) *jsonrpc.Error {
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return e
	}
	return &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: err.Error()}
}

// PeerError returns err if it is itself a JSON-RPC error, as a peer sent it, and nil
// otherwise. One that has been wrapped is part of another failure.
func PeerError(err error) *jsonrpc.Error {
	e, _ := err.(*jsonrpc.Error) //nolint:errorlint // see above
	return e
}

// DecodeError reads the error object of a response.
func DecodeError(o rawjson.Object) *jsonrpc.Error {
	code, err := strconv.ParseInt(string(o.Get("code")), 10, 64)
	if err != nil {
		code = jsonrpc.CodeInternalError
	}
	return &jsonrpc.Error{Code: code, Message: o.Text("message"), Data: o.Get("data")}
}

// encode appends the message to b. appendValue appends each value of its body.
func (m Message) encode(b []byte, appendValue func(b, value []byte) []byte) []byte {
	b = append(b, `{"jsonrpc":"2.0"`...)
	if m.id != nil {
		b = append(append(b, `,"id":`...), m.id...)
	}
	if m.method != "" {
		b = rawjson.AppendQuote(append(b, `,"method":`...), m.method)
	}
	if m.field == "" {
		return append(b, '}')
	}
	b = append(rawjson.AppendQuote(append(b, ','), m.field), ':', '{')
	for i, member := range m.body {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendValue(append(rawjson.AppendQuote(b, member.Name), ':'), member.Value)
	}
	return append(b, '}', '}')
}

// Line returns the message as one line, with its newline.
func (m Message) Line() []byte { return m.AppendLine(nil) }

// AppendLine appends [Message.Line] to b.
func (m Message) AppendLine(b []byte) []byte {
	b = slices.Grow(b, envelopeSize+len(m.method)+m.body.Size())
	b = m.encode(b, func(b, value []byte) []byte { return append(b, OneLine(value)...) })
	return append(b, '\n')
}

// OneLine makes spaces of the line breaks in pretty-printed JSON, which are all between tokens.
func OneLine(value []byte) []byte {
	for _, lineBreak := range []byte("\n\r") {
		if bytes.IndexByte(value, lineBreak) >= 0 {
			value = bytes.ReplaceAll(value, []byte{lineBreak}, []byte{' '})
		}
	}
	return value
}

// A Frame is the text of a message in pieces, so that its large values are not copied.
type Frame struct {
	pieces [][]byte // those before last
	last   []byte
}

const (
	largeValue   = 32 << 10
	envelopeSize = 80 // room for what a message has around its body
)

// Frame returns the message between a prefix and a suffix. With a suffix, it is on one line.
func (m Message) Frame(prefix, suffix string) Frame {
	var f Frame
	size := m.body.Size()
	if size >= largeValue {
		size = 0
	}
	b := append(make([]byte, 0, envelopeSize+len(prefix)+size), prefix...)
	b = m.encode(b, func(b, value []byte) []byte {
		if suffix != "" {
			value = OneLine(value)
		}
		if len(value) < largeValue {
			return append(b, value...)
		}
		f.pieces = append(f.pieces, b, value)
		return nil
	})
	f.last = append(b, suffix...)
	return f
}

// Size returns the length of the frame.
func (f Frame) Size() int {
	size := len(f.last)
	for _, piece := range f.pieces {
		size += len(piece)
	}
	return size
}

// Send writes the frame to w.
func (f Frame) Send(w io.Writer, pace budget.Pace) error {
	for _, piece := range f.pieces {
		if err := pace.Write(w, piece); err != nil {
			return err
		}
	}
	return pace.Write(w, f.last)
}

// Pieces returns the text of the frame.
func (f Frame) Pieces() [][]byte { return append(slices.Clip(f.pieces), f.last) }
