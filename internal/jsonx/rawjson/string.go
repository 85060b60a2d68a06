package rawjson

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
)

// blockSize is how many bytes of a string are tested together, one for each bit of a uint64.
const blockSize = 64

// string reads a string.
func (s *scanner) string() bool {
	if !s.take('"') {
		return false
	}
	data, i := s.data, s.at
	for end := min(i+blockSize/2, len(data)); i < end && isLiteral[data[i]]; {
		i++
	}
	if i < len(data) && data[i] == '"' { // most strings are short and plain
		s.at = i + 1
		return true
	}
	return s.restOfString(i)
}

// restOfString reads on from data[i], a block at a time, and looks only at the bytes that [marksOf] picks.
func (s *scanner) restOfString(i int) bool {
	data := s.data
	for i < s.stepEnd || s.nextStep(i) {
		block, next := i, i+blockSize
		marks := marksOf(data[block:])
		if marks == 0 { // a stretch that has gone on for so long will probably go on
			next += literalRun(data[next:max(next, s.stepEnd)])
		}
		for ; marks != 0; marks &= marks - 1 {
			switch at := block + bits.TrailingZeros64(marks); {
			case at < i: // it is part of an escape
			case at == len(data):
				return false
			case data[at] == '\\' && at+1 < len(data) && isShortEscape[data[at+1]]:
				i = at + len(`\n`)
			case data[at] == '"':
				s.at = at + 1
				return true
			case data[at] == '\\' && s.unicodeEscape(data[at:]):
				i = at + len(`\u0000`)
			case !isLiteral[data[at]]:
				return false
			}
		}
		i = max(i, next)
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

// literalRun returns the length of a start of text in which every byte is literal. It is nearly the longest.
func literalRun(text []byte) int {
	rest := text
	for len(rest) >= 32 && nonLiteral(rest[:8])|nonLiteral(rest[8:16])|nonLiteral(rest[16:24])|nonLiteral(rest[24:32]) == 0 {
		rest = rest[32:]
	}
	return len(text) - len(rest)
}

// marksOf returns a bit for each byte in the first block of text. It is set for
// each byte that is not literal, and may be set for others.
func marksOf(text []byte) uint64 {
	if len(text) < blockSize {
		return math.MaxUint64
	}
	return topBits(nonLiteral(text[:8])) | topBits(nonLiteral(text[8:16]))<<8 |
		topBits(nonLiteral(text[16:24]))<<16 | topBits(nonLiteral(text[24:32]))<<24 |
		topBits(nonLiteral(text[32:40]))<<32 | topBits(nonLiteral(text[40:48]))<<40 |
		topBits(nonLiteral(text[48:56]))<<48 | topBits(nonLiteral(text[56:64]))<<56
}

// topBits packs the top bits of a word's eight bytes into one byte. Its other bits must be 0.
func topBits(word uint64) uint64 { return word * 0x0002040810204081 >> 56 }

// nonLiteral tests eight bytes at once. It sets the top bit of each that is not literal, and returns 0 if
// all are. Subtracting n from a byte of ASCII sets that bit if the byte was below n, or by a borrow from such a byte.
func nonLiteral(eight []byte) uint64 {
	const each = 0x0101010101010101
	word := binary.LittleEndian.Uint64(eight)
	quoteOrControl := (word ^ each*2) - each*0x21 // flipping that bit makes '"' 0x20, the next after the controls
	backslash := (word ^ each*'\\') - each
	return (quoteOrControl | backslash) &^ word & (each * 0x80)
}
