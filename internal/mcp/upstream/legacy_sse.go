package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
)

// legacySSE is the HTTP+SSE transport of revision 2024-11-05: one stream brings every
// message, and its first event says where to post ours.
type legacySSE struct {
	remote
	endpoint *url.URL
}

func (c *conn) openSSE(ctx context.Context) error {
	w := &legacySSE{remote: remote{c}}
	c.transport = w
	opened := make(chan struct{})
	c.tasks.run(func() { c.abort(w.listen(opened)) })
	select {
	case <-opened:
		return nil
	case <-c.lost.Done():
		return context.Cause(c.lost)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (w *legacySSE) listen(opened chan struct{}) error {
	c := w.conn
	resp, err := w.do(c.ctx, http.MethodGet, c.cfg.URL, http.Header{"Accept": eventsType}, nil)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if !isEventStream(resp) {
		return fmt.Errorf("the URL is no MCP endpoint: it serves %q", resp.Header.Get("Content-Type"))
	}
	var at cursor
	defer func() { c.server.holdOff(at.retry) }()
	err = w.readEvents(resp.Body, &at, func(name string, data []byte) {
		if name == "message" && w.endpoint != nil {
			c.receive(data, nil)
		} else if name == "endpoint" && w.endpoint == nil {
			u, err := resp.Request.URL.Parse(string(data))
			if err != nil || !httpx.SameOrigin(c.cfg.URL, u) {
				c.abort(errors.New("it names an endpoint on another host, which must not get its keys"))
				return
			}
			u.User, w.endpoint = c.cfg.URL.User, u
			close(opened)
		}
	})
	if err != nil {
		return fmt.Errorf("its event stream broke: %w", err)
	}
	return errors.New("its event stream ended")
}

func (w *legacySSE) send(ex *exchange) {
	msg := ex.request().Line()
	w.start(ex, ex.method != "initialize", func(ctx context.Context) error { return w.post(ctx, msg) })
}

func (w *legacySSE) post(ctx context.Context, msg []byte) error {
	resp, err := w.do(ctx, http.MethodPost, w.endpoint, http.Header{}, msg)
	if err == nil {
		discard(resp)
	}
	return err
}

func (w *legacySSE) close(time.Duration, [][]byte) {}
