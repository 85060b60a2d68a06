package auditlog

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// timeFormat is RFC 3339 with milliseconds, which sorts as text.
const timeFormat = "2006-01-02T15:04:05.000Z07:00"

// maxText caps each text of a line, since callers choose some of them.
const maxText = 1024

// A Line is a JSON object in the making. Whatever is added, it stays one line of valid JSON.
type Line []byte

// Start begins a line in buf, with its time.
func Start(buf []byte, t time.Time) Line {
	buf = t.UTC().AppendFormat(append(buf, `{"time":"`...), timeFormat)
	return append(buf, '"')
}

func (l Line) key(name string) Line { return append(append(append(l, ',', '"'), name...), '"', ':') }

// Text adds a string.
func (l Line) Text(name, text string) Line {
	return rawjson.AppendQuote(l.key(name), textfile.Cut(text, maxText))
}

// Optional adds a string unless it is empty.
func (l Line) Optional(name, text string) Line {
	if text == "" {
		return l
	}
	return l.Text(name, text)
}

// Number adds a number.
func (l Line) Number(name string, n float64) Line {
	return strconv.AppendFloat(l.key(name), n, 'f', -1, 64)
}

// JSON adds a value. One that is over the limit, or malformed, becomes a string with the
// start of its text, and the key name+"Bytes" has its whole size.
func (l Line) JSON(name string, value json.RawMessage, limit int) Line {
	if len(value) <= limit && utf8.Valid(value) {
		buf := bytes.NewBuffer(l.key(name))
		if json.Compact(buf, value) == nil {
			return buf.Bytes()
		}
	}
	l = rawjson.AppendQuote(l.key(name), textfile.Cut(value, limit))
	return l.Number(name+"Bytes", float64(len(value)))
}

// End returns the finished line.
func (l Line) End() []byte { return append(l, '}', '\n') }
