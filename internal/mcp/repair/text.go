package repair

import (
	"bytes"
	"encoding/json"
	"iter"
	"math"
	"regexp"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// This file has the rules that hold for JSON text of any meaning. They run on every
// message, so each first looks, at the speed of a search, for a reason to run at all.

// validUnicode puts U+FFFD for bytes that are not UTF-8, and for the escape of half a
// surrogate pair. The Python client drops a message with either, and waits for ever.
func validUnicode(m rawjson.Member) json.RawMessage {
	value := m.Value
	if !utf8.Valid(value) {
		value = bytes.Map(func(r rune) rune { return r }, value) // one for each byte, as a client's own decoder gives
	}
	if m.IsOrdinary() {
		return value
	}
	const size = len(`\ud800`)
	copied := false
	for i := 0; ; {
		next := bytes.Index(value[i:], []byte(`\u`))
		if next < 0 {
			return value
		}
		i += next
		first := surrogateAt(value[i:])
		switch {
		case first == 0 || isEscaped(value, i):
			i += len(`\u`)
		case utf16.DecodeRune(first, surrogateAt(value[i+size:])) != utf8.RuneError:
			i += 2 * size
		default:
			if !copied {
				value, copied = bytes.Clone(value), true
			}
			i += copy(value[i:], `\ufffd`)
		}
	}
}

// surrogateAt returns the half of a surrogate pair whose escape text starts with, or 0.
func surrogateAt(text []byte) rune {
	if len(text) < 6 || text[0] != '\\' || text[1] != 'u' || text[2] != 'd' && text[2] != 'D' || text[3] < '8' {
		return 0
	}
	r, _ := strconv.ParseUint(string(text[2:6]), 16, 16)
	return rune(r)
}

func isEscaped(text []byte, i int) bool {
	escaped := false
	for ; i > 0 && text[i-1] == '\\'; i-- {
		escaped = !escaped
	}
	return escaped
}

// maxDepth is the deepest nesting of a value that we send. The Go client ends its session
// on a message that nests more than 1,000 deep, and the envelope takes a few of those.
const maxDepth = 995

func deeperThan(limit int, value json.RawMessage) bool {
	return len(value) > 2*limit && rawjson.Depth(value) > limit
}

func tooDeep(m rawjson.Member) bool { return !m.IsOrdinary() && deeperThan(maxDepth, m.Value) }

// outsideStrings yields the start and the end of each stretch of value between its strings.
func outsideStrings(value []byte) iter.Seq2[int, int] {
	return func(yield func(start, end int) bool) {
		for start := 0; start < len(value); {
			end := len(value)
			if quote := bytes.IndexByte(value[start:], '"'); quote >= 0 {
				end = start + quote
			}
			if !yield(start, end) {
				return
			}
			start = end + rawjson.Length(value[end:])
		}
	}
}

var number = regexp.MustCompile(`-?\d[\d.eE+-]*`)

// finiteNumbers puts the largest float64 for a number beyond it, which the Go client can't decode.
func finiteNumbers(value json.RawMessage) json.RawMessage {
	var repaired []byte
	done := 0
	for start, end := range outsideStrings(value) {
		if !bytes.ContainsAny(value[start:end], "0123456789") || end-start < 300 && !bytes.ContainsAny(value[start:end], "eE") {
			continue
		}
		for _, at := range number.FindAllIndex(value[start:end], -1) {
			if f, _ := strconv.ParseFloat(string(value[start+at[0]:start+at[1]]), 64); math.IsInf(f, 0) {
				repaired = append(repaired, value[done:start+at[0]]...)
				repaired, done = strconv.AppendFloat(repaired, math.Copysign(math.MaxFloat64, f), 'g', -1, 64), start+at[1]
			}
		}
	}
	if repaired == nil {
		return value
	}
	return append(repaired, value[done:]...)
}
