package budget

import (
	"context"
	"io"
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
