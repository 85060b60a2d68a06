package inbound

import (
	"bytes"
	"encoding/json"
	"io"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// An envelope is a JSON-RPC message that the lane sends.
type envelope struct {
	id     json.RawMessage // nil in a notification
	method string          // "" in a response
	field  string          // "params", "result" or "error"
	body   rawjson.Object
}

func notification(method string, params rawjson.Object) envelope {
	return envelope{method: method, field: "params", body: params}
}

func response(id json.RawMessage, result rawjson.Object, failure *jsonrpc.Error) envelope {
	if failure == nil {
		return envelope{id: id, field: "result", body: result}
	}
	code, _ := json.Marshal(failure.Code)
	body := rawjson.Object{{Name: "code", Value: code}, {Name: "message", Value: rawjson.Quote(failure.Message)}}
	if len(failure.Data) > 0 {
		body = body.With("data", failure.Data)
	}
	return envelope{id: id, field: "error", body: body}
}

// A frame is the text of a message: a buffer with the small parts, and the large
// values, which are not copied into it.
type frame struct {
	buf   []byte
	large []insert
}

type insert struct {
	at    int
	value []byte
}

const largeValue = 32 << 10

var frames = sync.Pool{New: func() any { return &frame{buf: make([]byte, 0, 1024)} }}

// encode returns the message between prefix and suffix. With a suffix it is a line,
// so the line breaks of a pretty-printed value become spaces.
func (e envelope) encode(prefix, suffix string) *frame {
	f := frames.Get().(*frame)
	b := append(append(f.buf, prefix...), `{"jsonrpc":"2.0",`...)
	if e.id != nil {
		b = append(append(append(b, `"id":`...), e.id...), ',')
	}
	if e.method != "" {
		b = append(rawjson.AppendQuote(append(b, `"method":`...), e.method), ',')
	}
	b = append(rawjson.AppendQuote(b, e.field), ':', '{')
	for i, m := range e.body {
		if i > 0 {
			b = append(b, ',')
		}
		b = append(rawjson.AppendQuote(b, m.Name), ':')
		if suffix != "" {
			m.Value = oneLine(m.Value)
		}
		if len(m.Value) < largeValue {
			b = append(b, m.Value...)
		} else {
			f.large = append(f.large, insert{len(b), m.Value})
		}
	}
	f.buf = append(append(b, '}', '}'), suffix...)
	return f
}

// oneLine relies on JSON having line breaks only between its tokens.
func oneLine(value []byte) []byte {
	for _, lineBreak := range []byte("\n\r") {
		if bytes.IndexByte(value, lineBreak) >= 0 {
			value = bytes.ReplaceAll(value, []byte{lineBreak}, []byte{' '})
		}
	}
	return value
}

func (f *frame) size() int {
	size := len(f.buf)
	for _, l := range f.large {
		size += len(l.value)
	}
	return size
}

// writeTo writes the frame and releases it.
func (f *frame) writeTo(w io.Writer) (err error) {
	write := func(b []byte) {
		if err == nil {
			_, err = w.Write(b)
		}
	}
	done := 0
	for _, l := range f.large {
		write(f.buf[done:l.at])
		write(l.value)
		done = l.at
	}
	write(f.buf[done:])
	if f.buf, f.large = f.buf[:0], nil; cap(f.buf) <= 4*largeValue {
		frames.Put(f)
	}
	return err
}
