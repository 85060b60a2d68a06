package budget

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
)

// A Meter is a reader that reads a message only as its hold has room. Its error may be a [*Refusal].
type Meter struct {
	ctx  context.Context
	hold *Hold
	r    io.Reader
	size int64
}

// Meter returns a reader of r that counts into the hold, and whose waits end with ctx.
func (h *Hold) Meter(ctx context.Context, r io.Reader) Meter { return Meter{ctx: ctx, hold: h, r: r} }

func (m *Meter) Read(p []byte) (int, error) {
	if err := m.hold.Reach(m.ctx, m.size); err != nil {
		return 0, err
	}
	n, err := m.r.Read(p[:min(len(p), Step)])
	if m.size%Step+int64(n) >= Step {
		m.hold.Pace().Rest()
	}
	m.size += int64(n)
	return n, err
}

// Next says that a message of a stream is whole and has been handed on.
func (m *Meter) Next() {
	m.hold.Arrived()
	m.hold.Release()
	m.size = 0
}

// ReadAll reads a message of that length into the hold, or all of r if the length is negative.
func (h *Hold) ReadAll(ctx context.Context, r io.Reader, length int64) ([]byte, error) {
	if length < 0 {
		own := *h // so that only this case moves a hold to the heap
		defer func() { *h = own }()
		meter := own.Meter(ctx, r)
		data, err := io.ReadAll(&meter)
		if err != nil {
			return nil, err
		}
		own.Arrived()
		return data, nil
	}
	if length > Small {
		if err := h.Take(ctx, length); err != nil {
			return nil, err
		}
	}
	data := make([]byte, length)
	return data, h.Pace().readFull(r, data)
}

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
