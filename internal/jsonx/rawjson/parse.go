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
func ParseMessage(data []byte) (Message, error) { return ParseMessageInSteps(data, 0, nil) }

// ParseMessageInSteps is [ParseMessage], and calls rest each time that it has read about step bytes.
func ParseMessageInSteps(data []byte, step int, rest func()) (Message, error) {
	p := newParser(data)
	p.step, p.rest = step, rest
	defer p.release()
	var members, params, meta, result place
	ok := p.object(&members, func(name string) bool {
		switch name {
		case "result":
			return p.object(&result, nil)
		case "params":
			meta = place{}
			return p.object(&params, func(name string) bool {
				if name == "_meta" {
					return p.object(&meta, nil)
				}
				return p.value()
			})
		}
		return p.value()
	})
	if !ok || !members.isObject || !p.atEnd() {
		return Message{}, &syntaxError{data, "an object"}
	}
	all := slices.Clone(p.done)
	return Message{members.in(all), params.in(all), meta.in(all), result.in(all), p.deepest}, nil
}

// ParseObject checks that data is one JSON object and splits it. The names and
// values are views of data, which must not change afterwards.
func ParseObject(data []byte) (Object, error) {
	p := newParser(data)
	defer p.release()
	var members place
	ok := p.object(&members, nil)
	if !ok || !members.isObject || !p.atEnd() {
		return nil, &syntaxError{data, "an object"}
	}
	return members.in(slices.Clone(p.done)), nil
}

// ParseArray checks that data is one JSON array and returns views of its elements.
func ParseArray(data []byte) ([]json.RawMessage, error) {
	s := scanner{data: data}
	var values []json.RawMessage
	ok := s.peek() == '[' && s.items(']', func() bool {
		value, ok := s.span(s.value)
		values = append(values, value)
		return ok
	})
	if !ok || !s.atEnd() {
		return nil, &syntaxError{data, "an array"}
	}
	return values, nil
}

// Valid is [json.Valid], at several times its speed.
func Valid(data []byte) bool {
	s := scanner{data: data}
	return s.value() && s.atEnd()
}

// Depth returns the deepest nesting in a value, or in its start if the rest is not valid.
func Depth(value json.RawMessage) int {
	s := scanner{data: value}
	s.value()
	return s.deepest
}

// Length returns the length of the value that text starts with, or of text if that is not valid.
func Length(text []byte) int {
	s := scanner{data: text}
	if !s.value() {
		return len(text)
	}
	return s.at
}

// A syntaxError has a decoder say what is wrong with a text, if anyone asks.
type syntaxError struct {
	data []byte
	want string
}

func (e *syntaxError) Error() string {
	decoder := jsontext.NewDecoder(bytes.NewBuffer(e.data), Lenient)
	_, err := decoder.ReadValue()
	switch {
	case errors.Is(err, io.EOF):
		return io.ErrUnexpectedEOF.Error()
	case err != nil:
		return err.Error()
	case Valid(e.data):
		return "the JSON value is not " + e.want
	}
	return "more text follows the JSON value"
}

// A parser splits the objects of one text.
type parser struct {
	scanner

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

var parsers = sync.Pool{New: func() any { return new(parser) }}

func newParser(data []byte) *parser {
	p := parsers.Get().(*parser)
	p.data = data
	return p
}

func (p *parser) release() {
	clear(p.done)
	p.scanner, p.done = scanner{}, p.done[:0]
	if cap(p.done) <= 1024 {
		parsers.Put(p)
	}
}

// span returns the text of the value that read consumes.
func (s *scanner) span(read func() bool) (value json.RawMessage, ok bool) {
	s.peek()
	start := s.at
	ok = read()
	return s.data[start:s.at:s.at], ok
}

// object reads one value. If that is an object, it splits it and says where the members are.
// readValue, unless it is nil, reads each member's value.
func (p *parser) object(where *place, readValue func(name string) bool) bool {
	*where = place{}
	if p.peek() != '{' {
		return p.value()
	}
	first := len(p.open)
	ok := p.items('}', func() bool { return p.member(readValue) })
	start := len(p.done)
	p.done = append(p.done, p.open[first:]...)
	clear(p.open[first:])
	p.open = p.open[:first]
	*where = place{start, len(p.done), true}
	return ok
}

func (p *parser) member(readValue func(name string) bool) bool {
	quoted, ok := p.span(p.string)
	if !ok || !p.take(':') {
		return false
	}
	m, oddities := Member{Name: nameOf(quoted)}, p.oddities
	if readValue == nil {
		m.Value, ok = p.span(p.value)
	} else {
		m.Value, ok = p.span(func() bool { return readValue(m.Name) })
	}
	if ok && p.oddities == oddities {
		m.ordinary = &m.Value[0]
	}
	p.open = append(p.open, m)
	return ok
}

// nameOf returns the text of a member's quoted name, in place where it can.
func nameOf(quoted []byte) string {
	if len(quoted) <= 2 || bytes.IndexByte(quoted, '\\') >= 0 {
		return Unquote(quoted)
	}
	return unsafe.String(&quoted[1], len(quoted)-2)
}
