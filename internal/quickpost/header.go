package quickpost

import (
	"net/http"
	"strconv"
	"strings"
)

// maxBody bounds what is read and thrown away after a refusal.
const maxBody = 1 << 20

// A head is the header fields of a connection's latest request, around the digits of
// its length. A client mostly sends the same again, which is then not parsed again.
type head struct{ before, after string }

// read puts header fields in r, which has the previous ones. It reports false for all
// that it is not sure net/http would read, and frame, in the same way.
func (h *head) read(text []byte, r *http.Request) bool {
	end := len(text) - len(h.after)
	if h.before != "" && end > len(h.before) && string(text[:len(h.before)]) == h.before && string(text[end:]) == h.after &&
		readLength(string(text[len(h.before):end]), r) {
		return true
	}
	return h.parse(string(text), r)
}

func readLength(digits string, r *http.Request) bool {
	n, err := strconv.ParseUint(digits, 10, 32)
	r.ContentLength = int64(n)
	return err == nil && 0 < n && n <= maxBody
}

func (h *head) parse(text string, r *http.Request) bool {
	*h, r.Host, r.Header = head{}, "", http.Header{}
	for rest := text; rest != "\r\n"; {
		start := len(text) - len(rest)
		var line string
		line, rest, _ = strings.Cut(rest, "\r\n")
		name, value, ok := strings.Cut(line, ":")
		if value = strings.Trim(value, " "); !ok || name == "" || !all(name, isName) || !all(value, isPrintable) {
			return false
		}
		switch name = http.CanonicalHeaderKey(name); name {
		case "Host":
			ok, r.Host = r.Host == "" && value != "" && all(value, isHost), value
		case "Content-Length":
			ok = h.before == "" && readLength(value, r)
			start += strings.LastIndex(line, value)
			*h = head{text[:start], text[start+len(value):]}
		case "Transfer-Encoding", "Trailer", "Expect", "Upgrade", "Pragma":
			ok = false
		default:
			ok = r.Header[name] == nil && (name != "Connection" || strings.EqualFold(value, "keep-alive"))
			r.Header[name] = []string{value}
		}
		if !ok {
			return false
		}
	}
	return r.Host != "" && h.before != ""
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
