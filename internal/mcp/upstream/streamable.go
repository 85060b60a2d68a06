package upstream

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/toolmux/toolmux/internal/httpx"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// maxResumes is how often in a row a broken stream is asked for, without news, before its request fails.
const maxResumes = 3

var byteOrderMark = []byte("\ufeff")

// streamable is the streamable HTTP transport, of either era.
type streamable struct {
	remote
	session atomic.Pointer[string]
}

func (c *conn) mirrorsParams() bool {
	_, ok := c.transport.(*streamable)
	return ok && c.isNew()
}

func (w *streamable) header(version string, accept []string) http.Header {
	h := make(http.Header, 8)
	h["Accept"] = accept
	if version != "" {
		h["Mcp-Protocol-Version"] = []string{version}
	}
	if id := w.session.Load(); id != nil {
		h["Mcp-Session-Id"] = []string{*id}
	}
	return h
}

func (w *streamable) send(ex *exchange) {
	msg := ex.request().Line()
	header := w.header(ex.version, eitherType)
	if ex.version == wire.NewVersion {
		ex.mirror(header)
	}
	w.start(ex, header["Mcp-Session-Id"] != nil, func(ctx context.Context) error {
		resp, err := w.do(ctx, http.MethodPost, w.conn.cfg.URL, header, msg)
		if err != nil {
			return err
		}
		if ex.method == "initialize" {
			if id := resp.Header.Get("Mcp-Session-Id"); id != "" {
				w.session.Store(&id)
			}
		}
		if isEventStream(resp) {
			return w.follow(ctx, ex, resp)
		}
		defer resp.Body.Close()
		defer ex.room.Release()
		data, err := w.readBody(ctx, resp, &ex.room)
		if err != nil {
			return err
		}
		w.conn.receive(bytes.TrimPrefix(data, byteOrderMark), ex)
		if w.conn.hasEnded(ex) {
			return nil
		}
		return fmt.Errorf("its response (HTTP %d, %q) holds no MCP reply", resp.StatusCode, resp.Header.Get("Content-Type"))
	})
}

func (c *conn) hasEnded(ex *exchange) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return ex.done
}

func (w *streamable) readBody(ctx context.Context, resp *http.Response, room *budget.Hold) ([]byte, error) {
	data, err := httpx.ReadBody(ctx, resp, int64(w.conn.cfg.MaxBytes), room)
	if errors.Is(err, httpx.ErrTooLarge) {
		return nil, w.conn.tooLarge()
	}
	return data, explainRefusal(err)
}

// follow reads the stream of a request to its end. An old server may break it off, to be asked for the rest.
func (w *streamable) follow(ctx context.Context, ex *exchange, resp *http.Response) error {
	c := w.conn
	var (
		at     cursor
		linger *time.Timer // a stream that is read to its end leaves a connection to use again
	)
	for tries := 0; ; tries++ {
		from := at.lastID
		ex.meter = ex.room.Meter(ctx, resp.Body)
		err := w.readEvents(&ex.meter, &at, func(name string, data []byte) {
			defer ex.meter.Next()
			if name == "message" {
				c.receive(data, ex)
				if linger == nil && c.hasEnded(ex) {
					linger = time.AfterFunc(windDown, ex.stop)
				}
			}
		})
		resp.Body.Close()
		ex.room.Release()
		if linger != nil {
			linger.Stop()
			return nil
		}
		if at.lastID != from {
			tries = 0
		}
		if errors.As(err, new(limitError)) {
			return err
		}
		if at.lastID == "" || ex.version == wire.NewVersion || tries >= maxResumes && at.retry == 0 || c.hasEnded(ex) {
			if ex.opened != nil { // a stream of notifications, which will be opened again
				wait.AtMost(ctx, at.retry, nil)
			}
			return fmt.Errorf("its stream ended before the reply: %w", cmp.Or(err, io.EOF))
		}
		// A server that means the break has closed the stream in good order. After a crash, the caller should hear at once.
		if err == nil || tries > 0 || at.retry > 0 {
			wait.AtMost(ctx, max(at.retry, backoff(0)), nil)
		}
		resp, err = w.resume(ctx, &at)
		if err != nil {
			return fmt.Errorf("its stream ended before the reply, and could not be resumed: %w", err)
		}
	}
}

// resume asks for the rest of a stream, and again after a failure that may pass. That runs nothing twice.
func (w *streamable) resume(ctx context.Context, at *cursor) (*http.Response, error) {
	for failures := 0; ; failures++ {
		resp, err := w.get(ctx, at)
		if err == nil || failures == maxResumes || errors.Is(err, errNoStream) || errors.As(err, new(notRun)) {
			return resp, err
		}
		if !wait.AtMost(ctx, max(at.retry, backoff(failures+1), w.conn.server.heldOff()), nil) {
			return nil, err
		}
	}
}

// get opens an old server's stream of notifications, or resumes any of its streams.
func (w *streamable) get(ctx context.Context, at *cursor) (*http.Response, error) {
	header := w.header(w.conn.hello.Load().version, eventsType)
	if at.lastID != "" {
		header.Set("Last-Event-ID", at.lastID)
	}
	resp, err := w.do(ctx, http.MethodGet, w.conn.cfg.URL, header, nil)
	if status, ok := errors.AsType[*statusError](err); ok && !status.temporary() {
		return nil, fmt.Errorf("%w: %w", errNoStream, err)
	}
	if err == nil && !isEventStream(resp) {
		resp.Body.Close()
		return nil, errNoStream
	}
	return resp, err
}

func (w *streamable) listener() stream {
	var (
		at       cursor
		failures int // in a row
	)
	return func(ctx context.Context, opened func()) error {
		wait.AtMost(ctx, at.retry, nil)
		resp, err := w.get(ctx, &at)
		if err != nil {
			failures++
			if errors.Is(err, errNoStream) || failures > 1 { // the server may have forgotten that place
				at.lastID = ""
			}
			return err
		}
		defer resp.Body.Close()
		failures = 0
		opened()
		return w.readEvents(resp.Body, &at, func(name string, data []byte) {
			if name == "message" {
				w.conn.receive(data, nil)
			}
		})
	}
}

func (w *streamable) post(ctx context.Context, msg []byte) error {
	resp, err := w.do(ctx, http.MethodPost, w.conn.cfg.URL, w.header(w.conn.hello.Load().version, eitherType), msg)
	if err == nil {
		discard(resp)
	}
	return err
}

// close ends the session, to spare the server its upkeep.
func (w *streamable) close(grace time.Duration, cancellations [][]byte) {
	if w.session.Load() == nil || errors.Is(context.Cause(w.conn.lost), errExpired) {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), grace/2)
	defer cancel()
	for _, msg := range cancellations {
		if w.post(ctx, msg) != nil {
			break
		}
	}
	if resp, err := w.do(ctx, http.MethodDelete, w.conn.cfg.URL, w.header(w.conn.hello.Load().version, eitherType), nil); err == nil {
		resp.Body.Close()
	}
}
