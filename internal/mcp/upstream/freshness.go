package upstream

import (
	"context"
	"regexp"
	"strconv"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
)

// Many servers never say that a list has changed. Such a list is read again when someone
// looks at it, and never on a timer, so a server that nobody uses gets no requests.

const (
	minFresh  = 250 * time.Millisecond // how long a list is good for at least, so that a burst of clients causes one reading
	freshWait = time.Second            // how long a reading holds up those who look
)

// ttlOf returns how long a page is good for, or 0 if it does not say.
func ttlOf(page rawjson.Object) time.Duration {
	ms, err := strconv.ParseFloat(string(page.Get("ttlMs")), 64)
	if err != nil || ms < 0 {
		return 0
	}
	return time.Duration(min(ms, float64(24*time.Hour/time.Millisecond))) * time.Millisecond
}

// Refresh starts to read the list of a method again, if it may be out of date. It returns nil,
// or a function that waits briefly for that. With missed, someone has looked for an entry
// that the list lacks, so it is not trusted for the rest of its time.
func (s *Server) Refresh(method string, missed bool) (wait func(context.Context)) {
	c := s.conn.Load()
	if c == nil || s.heldOff() > 0 {
		return nil
	}
	for kind, spec := range listSpecs {
		if spec.method == method {
			return c.refreshIfStale(kind, missed)
		}
	}
	return nil
}

func (c *conn) refreshIfStale(kind int, missed bool) (wait func(context.Context)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l := &c.lists[kind]
	if l.readAt == 0 || l.announced && l.ttl == 0 {
		return nil
	}
	reading := l.tried < l.wanted
	if !reading && (missed || clock()-max(l.readAt, l.began) >= max(l.ttl, minFresh)) {
		c.refreshLocked(kind)
		l.began = clock()
	} else if !reading {
		return nil
	}
	until := l.began + freshWait // shared, so that a server that is stuck does not hold up list after list
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, until-clock())
		defer cancel()
		c.awaitRefresh(ctx, kind)
	}
}

// setAnnounced notes whether the server tells us of the changes that it has advertised. A filter that is not nil narrows those.
func (c *conn) setAnnounced(listening bool, filter rawjson.Object) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for kind, spec := range listSpecs {
		c.lists[kind].announced = listening && c.hello.Load().capabilities.Object(spec.capability).True("listChanged") &&
			(filter == nil || filter.True(spec.capability+"ListChanged"))
	}
}

// unknownTool matches what the official SDKs and their kin say of a tool that they lack.
var unknownTool = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)(?:unknown|no such) tool|\btool\b.*\b(?:not found|not exist|disabled)`)
})

// saysUnknownTool reports whether the outcome of a tool's call may mean that the tool is gone.
func saysUnknownTool(result rawjson.Object, err error) bool {
	const start = 300
	if e := wire.PeerError(err); e != nil {
		return e.Code == jsonrpc.CodeMethodNotFound || unknownTool().MatchString(e.Message[:min(len(e.Message), start)])
	}
	if !result.True("isError") {
		return false
	}
	content := result.Get("content")
	return unknownTool().Match(content[:min(len(content), start)])
}
