package quickpost

import (
	"net/http"
	"strconv"
	"strings"
)

// maxBody bounds what is read and thrown away after a refusal.
const maxBody = 1 << 20

// parseHeader reads the header fields of a request into r. It reports false for
// all that it is not sure net/http would read, and frame, in the same way.
func parseHeader(text string, r *http.Request) bool {
	values := make([]string, 0, strings.Count(text, "\n"))
	r.Header = make(http.Header, max(cap(values)-2, 0))
	for text != "\r\n" {
		var line string
		line, text, _ = strings.Cut(text, "\r\n")
		name, value, ok := strings.Cut(line, ":")
		if value = strings.Trim(value, " "); !ok || name == "" || !all(name, isName) || !all(value, isPrintable) {
			return false
		}
		switch name = http.CanonicalHeaderKey(name); name {
		case "Host":
			if r.Host != "" || value == "" || !all(value, isHost) {
				return false
			}
			r.Host = value
			continue
		case "Content-Length":
			n, err := strconv.ParseUint(value, 10, 32)
			if r.ContentLength = int64(n); err != nil || n > maxBody {
				return false
			}
		case "Connection":
			if !strings.EqualFold(value, "keep-alive") {
				return false
			}
		case "Transfer-Encoding", "Trailer", "Expect", "Upgrade", "Pragma":
			return false
		}
		values = append(values, value)
		if r.Header[name] = values[len(values)-1 : len(values) : len(values)]; len(r.Header) < len(values) { // a repeated name
			return false
		}
	}
	return r.Host != "" && r.ContentLength > 0
}

func all(s string, ok func(byte) bool) bool {
	for i := range len(s) {
		if !ok(s[i]) {
			return false
		}
	}
	return true
}

func isName(c byte) bool      { return 'a' <= c|0x20 && c|0x20 <= 'z' || '0' <= c && c <= '9' || c == '-' }
func isHost(c byte) bool      { return isName(c) || c == '.' || c == ':' || c == '[' || c == ']' }
func isPrintable(c byte) bool { return ' ' <= c && c <= '~' }
