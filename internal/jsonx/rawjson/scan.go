package rawjson

import "bytes"

// maxDepth is the deepest nesting that encoding/json reads.
const maxDepth = 10000

// A scanner checks JSON text and finds where its values end. It decodes nothing, and passes
// over a long string in blocks, which makes it several times faster than a decoder.
// Like encoding/json, it accepts repeated names and bytes that are not UTF-8.
//
// Each method that returns a bool reports whether the text is valid so far.
type scanner struct {
	data []byte
	at   int // the next byte to read

	depth   int
	deepest int
	// oddities counts what keeps a value from being ordinary: see [Member.IsOrdinary].
	oddities int

	rest    func() // unless it is nil, it is called between two steps of the text
	step    int
	stepEnd int
}

// nextStep begins a step at the byte i, and reports whether the text has that.
func (s *scanner) nextStep(i int) bool {
	s.stepEnd = len(s.data)
	if s.rest != nil && i < len(s.data) {
		s.rest()
		s.stepEnd = min(i+s.step, len(s.data))
	}
	return i < len(s.data)
}

// peek passes over white space, and returns the next byte, or 0 at the end.
func (s *scanner) peek() byte {
	for ; s.at < len(s.data); s.at++ {
		if c := s.data[s.at]; c > ' ' || c != ' ' && c != '\n' && c != '\t' && c != '\r' {
			return c
		}
	}
	return 0
}

// take reads c if that is the next byte, white space aside.
func (s *scanner) take(c byte) bool {
	if s.peek() != c {
		return false
	}
	s.at++
	return true
}

// atEnd reports whether only white space is left.
func (s *scanner) atEnd() bool { return s.peek() == 0 && s.at == len(s.data) }

// value reads any value.
func (s *scanner) value() bool {
	switch s.peek() {
	case '"':
		return s.string()
	case '{':
		return s.items('}', func() bool { return s.string() && s.take(':') && s.value() })
	case '[':
		return s.items(']', s.value)
	case 't':
		return s.literal("true")
	case 'f':
		return s.literal("false")
	case 'n':
		return s.literal("null")
	}
	return s.number()
}

// items reads the object or array that starts at the next byte. item reads each member or element.
func (s *scanner) items(closing byte, item func() bool) bool {
	s.at++
	s.depth++
	s.deepest = max(s.deepest, s.depth)
	if s.depth > ordinaryDepth {
		s.oddities++
	}
	if s.depth > maxDepth {
		return false
	}
	for more := s.peek() != closing; more; more = s.take(',') {
		if !item() {
			return false
		}
	}
	s.depth--
	return s.take(closing)
}

func (s *scanner) literal(text string) bool {
	ok := bytes.HasPrefix(s.data[s.at:], []byte(text))
	if ok {
		s.at += len(text)
	}
	return ok
}

func (s *scanner) number() bool {
	s.literal("-")
	ok := s.literal("0") || s.digits()
	if ok && s.literal(".") {
		ok = s.digits()
	}
	if ok && (s.literal("e") || s.literal("E")) {
		_ = s.literal("+") || s.literal("-")
		ok = s.digits()
	}
	return ok
}

func (s *scanner) digits() bool {
	start := s.at
	for s.at < len(s.data) && '0' <= s.data[s.at] && s.data[s.at] <= '9' {
		s.at++
	}
	return s.at > start
}
