package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"unsafe"

	"github.com/go-json-experiment/json/jsontext"
)

// A Message is a JSON-RPC message, split down to the members of its params or result.
type Message struct {
	Members Object // the top level: jsonrpc, id, method and so on
	Params  Object // nil unless params is an object
	Meta    Object // the members of params._meta
	Result  Object // nil unless result is an object
	Depth   int    // the deepest nesting
}

// ParseMessage checks and splits a message in one pass. Like [ParseObject], it
// returns views of data, which must not change afterwards.
func ParseMessage(data []byte) (Message, error) {
	var m Message
	p := newParser(data)
	defer p.release()
	m.Members = p.object(func(name string) {
		switch name {
		case "result":
			m.Result = p.object(nil)
		case "params":
			m.Meta = nil
			m.Params = p.object(func(name string) {
				if name == "_meta" {
					m.Meta = p.object(nil)
				} else {
					p.skip()
				}
			})
		default:
			p.skip()
		}
	})
	m.Depth = p.depth
	return m, p.finish(m.Members != nil, "an object")
}

// ParseObject checks that data is one JSON object and splits it. The names and
// values are views of data, which must not change afterwards.
func ParseObject(data []byte) (Object, error) {
	p := newParser(data)
	defer p.release()
	o := p.object(nil)
	return o, p.finish(o != nil, "an object")
}

// ParseArray checks that data is one JSON array and returns views of its elements.
func ParseArray(data []byte) ([]json.RawMessage, error) {
	p := newParser(data)
	defer p.release()
	var values []json.RawMessage
	isArray := p.token() == '['
	for isArray && p.err == nil && p.dec.PeekKind() != ']' {
		values = append(values, p.span(p.skip))
	}
	if isArray {
		p.token()
	}
	return values, p.finish(isArray, "an array")
}

// A parser walks one text. After an error its methods do nothing.
type parser struct {
	dec   jsontext.Decoder
	buf   bytes.Buffer // a Decoder reads a Buffer's bytes in place
	data  []byte
	depth int
	err   error
}

var (
	parsers = sync.Pool{New: func() any { return new(parser) }}
	// What the two ends of a call accept is for them to say.
	lenient = []jsontext.Options{jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true)}
)

func newParser(data []byte) *parser {
	p := parsers.Get().(*parser)
	p.reset(data)
	return p
}

func (p *parser) reset(data []byte) {
	p.buf, p.data, p.depth, p.err = *bytes.NewBuffer(data), data, 0, nil
	p.dec.Reset(&p.buf, lenient...)
}

func (p *parser) release() {
	p.reset(nil)
	parsers.Put(p)
}

func (p *parser) token() jsontext.Kind {
	if p.err != nil {
		return 0
	}
	var t jsontext.Token
	t, p.err = p.dec.ReadToken()
	p.depth = max(p.depth, p.dec.StackDepth())
	return t.Kind()
}

// skip passes over one value.
func (p *parser) skip() {
	depth := p.dec.StackDepth()
	for p.token(); p.err == nil && p.dec.StackDepth() > depth; {
		p.token()
	}
}

// span returns the text of the value that read consumes.
func (p *parser) span(read func()) json.RawMessage {
	start := p.dec.InputOffset()
	read()
	end := p.dec.InputOffset()
	for start < end && (p.data[start] <= ' ' || p.data[start] == ':' || p.data[start] == ',') {
		start++
	}
	return p.data[start:end:end]
}

// object consumes one value, and splits it if it is an object. If member is not
// nil, it consumes each member's value.
func (p *parser) object(member func(name string)) Object {
	if p.err != nil || p.dec.PeekKind() != '{' {
		p.skip()
		return nil
	}
	p.token()
	o := make(Object, 0, 4)
	for p.err == nil && p.dec.PeekKind() != '}' {
		name := nameOf(p.span(p.skip))
		value := p.span(func() {
			if member == nil {
				p.skip()
			} else {
				member(name)
			}
		})
		o = append(o, Member{name, value})
	}
	p.token()
	return o
}

// nameOf returns the text of a member's quoted name, in place where it can.
func nameOf(quoted []byte) string {
	if len(quoted) <= 2 || bytes.IndexByte(quoted, '\\') >= 0 {
		return Unquote(quoted)
	}
	return unsafe.String(&quoted[1], len(quoted)-2)
}

func (p *parser) finish(ok bool, want string) error {
	switch {
	case errors.Is(p.err, io.EOF):
		return io.ErrUnexpectedEOF
	case p.err != nil:
		return p.err
	case !ok:
		return errors.New("the JSON value is not " + want)
	case len(bytes.Trim(p.data[p.dec.InputOffset():], " \t\r\n")) > 0:
		return errors.New("more text follows the JSON value")
	}
	return nil
}
