package upstream

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// The lists of a server.
const (
	toolList = iota
	promptList
	resourceList
	templateList
	listKinds
)

var listSpecs = [listKinds]struct{ capability, method, field, key string }{
	{"tools", "tools/list", "tools", "name"},
	{"prompts", "prompts/list", "prompts", "name"},
	{"resources", "resources/list", "resources", "uri"},
	{"resources", "resources/templates/list", "resourceTemplates", "uriTemplate"},
}

// A listState follows the changes of one list.
type listState struct {
	started, running bool
	wanted, tried    int // count the requests to read it again
	failed           bool

	// These say when to read it again unasked: see freshness.go.
	announced     bool          // the server tells us of its changes
	began, readAt time.Duration // of the latest reading, and the last that succeeded; 0 for none
	ttl           time.Duration // as the server gives it; 0 for none
}

// hasList reports whether a list is worth asking for.
func (c *conn) hasList(kind int) bool {
	capabilities := c.hello.Load().capabilities
	// A server that advertises nothing at all has usually just forgotten its tools.
	return capabilities.Get(listSpecs[kind].capability) != nil ||
		kind == toolList && capabilities.Get("prompts") == nil && capabilities.Get("resources") == nil
}

// list reads a list, and notes how long it is good for.
func (c *conn) list(ctx context.Context, kind int) ([]rawjson.Object, error) {
	if !c.hasList(kind) {
		return nil, nil
	}
	began := clock()
	items, ttl, err := c.readPages(ctx, kind)
	if wire.PeerError(err) != nil && c.hello.Load().capabilities.Get(listSpecs[kind].capability) == nil {
		return nil, nil
	}
	if err == nil {
		c.mu.Lock()
		defer c.mu.Unlock()
		l := &c.lists[kind]
		l.began, l.readAt, l.ttl = began, clock(), ttl
	}
	return items, err
}

// readPages returns the entries of all pages, and the shortest time that one of them is good for.
func (c *conn) readPages(ctx context.Context, kind int) (items []rawjson.Object, ttl time.Duration, err error) {
	var (
		spec    = listSpecs[kind]
		params  rawjson.Object
		seen    = map[string]bool{}
		cursors = map[string]bool{}
		size    int
	)
	ttl = wait.Forever
	for range c.cfg.MaxPages {
		page, err := c.request(ctx, spec.method, params)
		if string(params.Get("cursor")) == `""` && wire.PeerError(err) != nil { // it had meant that there is no more
			return items, ttl, nil
		}
		if err != nil {
			return nil, 0, err
		}
		values, _ := rawjson.ParseArray(page.Get(spec.field))
		before := len(items)
		for _, value := range values {
			item, _ := rawjson.ParseObject(value)
			if key := item.Text(spec.key); key != "" && !seen[key] {
				seen[key], items = true, append(items, item)
			}
		}
		cursor, added := page.Get("nextCursor"), len(items)-before
		if added == 0 && cursors[string(cursor)] { // it goes round in a circle
			return items, ttl, nil
		}
		if added < len(values) && !c.warned[kind].Swap(true) {
			c.cfg.Logger.Warn("MCP server: passed over an entry with no name, or a repeated one", "server", c.cfg.Name, "list", spec.method)
		}
		size, ttl = size+page.Size(), min(ttl, ttlOf(page))
		switch {
		case len(items) > c.cfg.MaxItems:
			return nil, 0, limitError(fmt.Sprintf("it has more than the limit of %d %s", c.cfg.MaxItems, spec.field))
		case size > c.cfg.MaxBytes:
			return nil, 0, limitError(fmt.Sprintf("its list is over the limit of %d bytes", c.cfg.MaxBytes))
		case rawjson.Unquote(cursor) == "" && (string(cursor) != `""` || !c.isNew()): // in the new era "" is a cursor like any other
			return items, ttl, nil
		}
		cursors[string(cursor)], params = true, rawjson.Object{{Name: "cursor", Value: bytes.Clone(cursor)}}
	}
	return nil, 0, limitError(fmt.Sprintf("its list has more than the limit of %d pages", c.cfg.MaxPages))
}

// A limitError comes from a server that works, but sends too much.
type limitError string

func (e limitError) Error() string { return string(e) }

// beginRefreshing reads the lists besides the tools, and from now on each list that changes.
func (c *conn) beginRefreshing() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for kind := range c.lists {
		c.lists[kind].started = true
		if kind != toolList || c.lists[kind].wanted > 0 {
			c.refreshLocked(kind)
		}
	}
}

func (c *conn) refresh(kinds ...int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.refreshLocked(kinds...)
}

func (c *conn) refreshLocked(kinds ...int) {
	for _, kind := range kinds {
		l := &c.lists[kind]
		l.wanted++
		if l.started && !l.running && c.lost.Err() == nil {
			l.began = clock()
			l.running = c.tasks.run(func() { c.keepFresh(kind) })
		}
	}
}

// keepFresh reads a list until no change has been announced meanwhile.
func (c *conn) keepFresh(kind int) {
	l := &c.lists[kind]
	for round, more := 0, true; more; round++ {
		wait.AtMost(c.lost, c.server.heldOff(), nil)
		c.mu.Lock()
		wanted := l.wanted
		c.mu.Unlock()
		err := c.reread(kind)
		c.mu.Lock()
		l.tried, l.failed = wanted, err != nil
		c.changed.Broadcast()
		c.mu.Unlock()
		// The pause spares a server that announces a change with every list.
		wait.AtMost(c.lost, min(time.Duration(round+1)*sweepStep, time.Second), nil)
		c.mu.Lock()
		more = l.wanted != wanted && c.lost.Err() == nil
		l.running = more
		c.mu.Unlock()
	}
}

// reread reads a list again, and keeps the old one if that fails. Reading the tools
// is also the check that a server still works, since not every server answers a ping.
func (c *conn) reread(kind int) error {
	ctx, cancel := context.WithTimeout(c.lost, c.cfg.Timeout)
	defer cancel()
	items, err := c.list(ctx, kind)
	if err == nil {
		c.server.publish(c, func(l *Listing) {
			if kind == toolList {
				c.setTools(l, items)
			} else {
				*[...]*[]rawjson.Object{promptList: &l.Prompts, resourceList: &l.Resources, templateList: &l.Templates}[kind] = items
			}
		})
		return nil
	}
	c.mu.Lock()
	silence, hasWorked := clock()-c.heard, c.lists[kind].readAt != 0
	c.mu.Unlock()
	status, _ := errors.AsType[*statusError](err)
	switch {
	case c.lost.Err() != nil:
	case hasWorked && c.suspectsSession(err):
		c.lose(errExpired)
	case status != nil && status.retryAfter > 0: // it is busy, and not broken
		c.refresh(kind)
	case status != nil && status.code == http.StatusTooManyRequests:
	case kind != toolList || wire.PeerError(err) != nil || errors.As(err, new(limitError)):
		c.debug(listSpecs[kind].method+" failed", []byte(err.Error()))
	case ctx.Err() == nil:
		c.lose(err)
	case silence >= c.cfg.CallTimeout: // less may be a server that does one thing at a time
		c.abort(fmt.Errorf("it has not answered for %v", silence.Round(time.Millisecond)))
	}
	return err
}

// awaitRefresh waits until the lists have been read since their last announced
// change, and reports whether they have.
func (c *conn) awaitRefresh(ctx context.Context, kinds ...int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	before, ok := c.lists, true
	for _, kind := range kinds {
		l := &c.lists[kind]
		fresh := func() bool { return l.tried >= before[kind].wanted }
		c.awaitLocked(ctx, wait.Forever, func() bool { return fresh() || c.lost.Err() != nil })
		ok = ok && fresh() && !l.failed
	}
	return ok
}

func (c *conn) awaitRefreshFor(ctx context.Context, d time.Duration, kind int) bool {
	c.mu.Lock()
	l := &c.lists[kind]
	if l.failed && !l.running {
		c.refreshLocked(kind)
	}
	fresh := l.tried == l.wanted && !l.failed
	c.mu.Unlock()
	if fresh {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, d)
	defer cancel()
	return c.awaitRefresh(ctx, kind)
}
