package rawjson

import (
	"bytes"
	"encoding/binary"
)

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

func (s *scanner) string() bool {
	if !s.take('"') {
		return false
	}
	data, i := s.data, s.at
	for i < s.stepEnd || s.nextStep(i) {
		end := min(i+blockSize, len(data))
		for i < end && isLiteral[data[i]] {
			i++
		}
		switch {
		case i == end: // a stretch that has gone on for so long will probably go on
			end = max(i, s.stepEnd)
			i = end - len(skipLiteralBlocks(data[i:end]))
		case data[i] == '"':
			s.at = i + 1
			return true
		case data[i] != '\\' || i+1 == len(data):
			return false
		case isShortEscape[data[i+1]]:
			i += len(`\n`)
		case s.unicodeEscape(data[i:]):
			i += len(`\u0000`)
		default:
			return false
		}
	}
	return false
}

// unicodeEscape reports whether text starts with an escape such as \u00e9.
func (s *scanner) unicodeEscape(text []byte) bool {
	if len(text) < len(`\u0000`) || text[1] != 'u' || !isHex[text[2]] || !isHex[text[3]] || !isHex[text[4]] || !isHex[text[5]] {
		return false
	}
	if (text[2] == 'd' || text[2] == 'D') && text[3] >= '8' { // a surrogate
		s.oddities++
	}
	return true
}

var (
	// isLiteral has the bytes that stand for themselves in a string.
	isLiteral     = byteSet(func(c byte) bool { return c >= ' ' && c != '"' && c != '\\' })
	isShortEscape = byteSet(func(c byte) bool { return bytes.IndexByte([]byte(`"\/bfnrt`), c) >= 0 })
	isHex         = byteSet(func(c byte) bool { return bytes.IndexByte([]byte("0123456789abcdefABCDEF"), c) >= 0 })
)

func byteSet(has func(byte) bool) (set [256]bool) {
	for c := range set {
		set[c] = has(byte(c))
	}
	return set
}

const blockSize = 32

// skipLiteralBlocks returns text less the blocks at its start in which every byte is literal.
func skipLiteralBlocks(text []byte) []byte {
	for len(text) >= blockSize && nonLiteral(text[:8])|nonLiteral(text[8:16])|nonLiteral(text[16:24])|nonLiteral(text[24:32]) == 0 {
		text = text[blockSize:]
	}
	return text
}

// nonLiteral tests eight bytes at once, and returns 0 if all are literal. Subtracting n from
// a byte of ASCII sets its top bit just if the byte was below n.
func nonLiteral(eight []byte) uint64 {
	const each = 0x0101010101010101
	word := binary.LittleEndian.Uint64(eight)
	quoteOrControl := (word ^ each*2) - each*0x21 // flipping that bit makes '"' 0x20, the next after the controls
	backslash := (word ^ each*'\\') - each
	return (quoteOrControl | backslash) &^ word & (each * 0x80)
}
