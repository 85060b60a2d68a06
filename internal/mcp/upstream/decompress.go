package upstream

import (
	"bufio"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"io"
	"net/http"
	"strings"
	"sync"
)

// decompress has a body read as it was before compression. net/http does that only for
// gzip, and only if it has set Accept-Encoding itself.
func decompress(resp *http.Response) {
	coding := resp.Header["Content-Encoding"]
	if len(coding) != 1 {
		return
	}
	body := resp.Body
	var open func() (io.Reader, error)
	switch strings.ToLower(coding[0]) {
	case "gzip", "x-gzip":
		open = func() (io.Reader, error) { return gzip.NewReader(body) }
	case "deflate":
		open = func() (io.Reader, error) {
			const zlibMethod = 8 // in the low bits of the first byte; some servers leave zlib's wrapper out
			buffered := bufio.NewReader(body)
			if first, err := buffered.Peek(1); err == nil && first[0]&0x0f != zlibMethod {
				return flate.NewReader(buffered), nil
			}
			return zlib.NewReader(buffered)
		}
	default:
		return
	}
	resp.Body, resp.ContentLength = lazyBody{sync.OnceValues(open), body}, -1
}

// A lazyBody is opened by its first read, since a stream may be silent for long.
type lazyBody struct {
	open func() (io.Reader, error)
	io.Closer
}

func (b lazyBody) Read(p []byte) (int, error) {
	r, err := b.open()
	if err != nil {
		return 0, err
	}
	return r.Read(p)
}
