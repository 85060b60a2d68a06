// Package textfile reads text as people save it, writes it back in the same form,
// and cuts it to a size that a model can take.
package textfile

import (
	"bytes"
	"io"
	"net/http"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Sniff is how much of a file's start [IsBinary] looks at. Git looks as far.
const Sniff = 8000

// A Format is how a file spells its text. The zero Format is plain bytes.
type Format struct {
	bom   string
	utf16 encoding.Encoding
}

// FormatOf returns the format that the byte order mark at the start of data names.
func FormatOf(data []byte) Format {
	switch {
	case bytes.HasPrefix(data, []byte("\xef\xbb\xbf")):
		return Format{bom: "\xef\xbb\xbf"}
	case bytes.HasPrefix(data, []byte("\xff\xfe")):
		return Format{"\xff\xfe", unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)}
	case bytes.HasPrefix(data, []byte("\xfe\xff")):
		return Format{"\xfe\xff", unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)}
	}
	return Format{}
}

// Encode is the reverse of [Decode].
func (f Format) Encode(text string) []byte {
	if f.bom != "" {
		text = strings.TrimPrefix(text, "\ufeff")
	}
	if f.utf16 != nil {
		text, _ = f.utf16.NewEncoder().String(text) // it replaces what it can't encode
	}
	return append([]byte(f.bom), text...)
}

// Decode returns data without its byte order mark, and UTF-16 as UTF-8. It leaves
// all other bytes alone.
func Decode(data []byte) string {
	data, _, _ = transform.Bytes(unicode.BOMOverride(transform.Nop), data) // these never fail
	return string(data)
}

// NewReader is [Decode] for a stream.
func NewReader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}

// IsBinary reports whether decoded data is something other than text.
func IsBinary[T string | []byte](data T) bool {
	return bytes.IndexByte([]byte(data[:min(len(data), Sniff)]), 0) >= 0
}

// LF returns text with each CRLF made LF.
func LF(text string) string { return strings.ReplaceAll(text, "\r\n", "\n") }

// OneLine returns text with one space in place of each run of white space, and none at its ends.
func OneLine(text string) string { return strings.Join(strings.Fields(text), " ") }

// LineEnd returns the line end that most lines of text have.
func LineEnd(text string) string {
	if 2*strings.Count(text, "\r\n") > strings.Count(text, "\n") {
		return "\r\n"
	}
	return "\n"
}

// WithLineEnd returns text with each line ending in end.
func WithLineEnd(text, end string) string { return strings.ReplaceAll(LF(text), "\n", end) }

// ImageType returns the media type of an image of a kind that models take, or "".
func ImageType(data []byte) string {
	switch kind := http.DetectContentType(data); kind {
	case "image/png", "image/jpeg", "image/gif", "image/webp":
		return kind
	}
	return ""
}
