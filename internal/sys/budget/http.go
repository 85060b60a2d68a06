package budget

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// ReadRequest reads the body of r, whose size is limited, into the hold. If that fails, it writes the response.
func (h *Hold) ReadRequest(w http.ResponseWriter, r *http.Request) (body []byte, ok bool) {
	body, err := h.ReadAll(r.Context(), r.Body, r.ContentLength)
	if err == nil {
		return body, true
	}
	h.Release()
	if _, refused := errors.AsType[*Refusal](err); refused {
		refuseUnread(w, r, err)
	} else if tooLarge, ok := errors.AsType[*http.MaxBytesError](err); ok {
		http.Error(w, fmt.Sprintf("the request is larger than the limit of %d bytes", tooLarge.Limit), http.StatusRequestEntityTooLarge)
	} else {
		http.Error(w, "the request's body can't be read", http.StatusBadRequest)
	}
	return nil, false
}

// refuseUnread refuses a request whose body is still to come. Some clients stop sending when they
// see the response. The others read none until they have sent it all, so the rest is discarded.
func refuseUnread(w http.ResponseWriter, r *http.Request, err error) {
	control := http.NewResponseController(w)
	_ = control.EnableFullDuplex() // without it, the second kind of client sees a broken connection
	if r.ProtoMajor == 1 {
		w.Header().Set("Connection", "close")
	}
	Refuse(w, err)
	_ = control.Flush()
	_, _ = io.Copy(io.Discard, r.Body)
}

// Refuse answers a request with a [*Refusal]: 429 if its caller has used its share, and otherwise 503.
func Refuse(w http.ResponseWriter, err error) {
	status := http.StatusServiceUnavailable
	if refusal, ok := errors.AsType[*Refusal](err); ok && refusal.Own {
		status = http.StatusTooManyRequests
	}
	text := NotRun(err).Error() + "\n"
	w.Header().Set("Retry-After", "1")
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(text)))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, text)
}
