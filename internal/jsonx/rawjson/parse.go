package rawjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"slices"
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
	p := newParser(data)
	defer p.release()
	var params, meta, result place
	members := p.object(func(name string) {
		switch name {
		case "result":
			result = p.object(nil)
		case "params":
			meta = place{}
			params = p.object(func(name string) {
				if name == "_meta" {
					meta = p.object(nil)
				} else {
					p.skip()
				}
			})
		default:
			p.skip()
		}
	})
	all := slices.Clone(p.done)
	return Message{members.in(all), params.in(all), meta.in(all), result.in(all), p.depth}, p.finish(members.isObject, "an object")
}

// ParseObject checks that data is one JSON object and splits it. The names and
// values are views of data, which must not change afterwards.
func ParseObject(data []byte) (Object, error) {
	p := newParser(data)
	defer p.release()
	o := p.object(nil)
	return o.in(slices.Clone(p.done)), p.finish(o.isObject, "an object")
}

// Valid is [json.Valid], at several times its speed on long strings.
func Valid(data []byte) bool { return jsontext.Value(data).IsValid(lenient...) }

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

	// The members of the objects that are being read, and of those that have been.
	// The objects of one text then cost one allocation.
	open, done []Member
}

// A place is where an object's members are in parser.done.
type place struct {
	start, end int
	isObject   bool
}

func (pl place) in(all []Member) Object {
	switch {
	case !pl.isObject:
		return nil
	case pl.start == pl.end:
		return Object{}
	}
	return all[pl.start:pl.end:pl.end]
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
	clear(p.done)
	p.reset(nil)
	if cap(p.done) <= 1024 {
		p.done = p.done[:0]
		parsers.Put(p)
	}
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
func (p *parser) object(member func(name string)) place {
	if p.err != nil || p.dec.PeekKind() != '{' {
		p.skip()
		return place{}
	}
	p.token()
	first := len(p.open)
	for p.err == nil && p.dec.PeekKind() != '}' {
		name := nameOf(p.span(p.skip))
		value := p.span(func() {
			if member == nil {
				p.skip()
			} else {
				member(name)
			}
		})
		p.open = append(p.open, Member{name, value})
	}
	p.token()
	start := len(p.done)
	p.done = append(p.done, p.open[first:]...)
	clear(p.open[first:])
	p.open = p.open[:first]
	return place{start, len(p.done), true}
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
