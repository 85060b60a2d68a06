package inbound

import (
	"container/list"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A sessionTable ties HTTP sessions to their callers and ends the abandoned ones.
// A session is idle while it has no request or stream open.
type sessionTable struct {
	timeout time.Duration
	maxIdle int

	mu     sync.Mutex
	byID   map[string]*httpSession
	idle   list.List      // of *httpSession, the longest idle first
	idleOf map[string]int // how many of those each caller has
	expiry *time.Timer    // nil while no sweep is due
	closed bool
}

type httpSession struct {
	*session
	ss         *mcp.ServerSession
	id, caller string // the id is the client's for it, and the SDK has another

	open      int
	idleSince time.Time
	place     *list.Element // in the idle list
}

// prepare returns a session that enters the table if its handshake succeeds.
func (t *sessionTable) prepare(id, caller string) *session {
	hs := &httpSession{session: newSession(), id: id, caller: caller, open: 1}
	hs.began = func(ss *mcp.ServerSession) {
		hs.ss = ss
		t.mu.Lock()
		t.byID[id] = hs
		t.mu.Unlock()
		t.leave(hs)
	}
	return hs.session
}

// enter returns the caller's session of that id, or nil. Another caller's session
// looks like none.
func (t *sessionTable) enter(id, caller string) *httpSession {
	t.mu.Lock()
	defer t.mu.Unlock()
	hs := t.byID[id]
	if hs == nil || hs.caller != caller {
		return nil
	}
	hs.open++
	t.unlist(hs)
	return hs
}

func (t *sessionTable) has(id string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byID[id] != nil
}

func (t *sessionTable) leave(hs *httpSession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	hs.open--
	if hs.open > 0 || t.byID[hs.id] != hs {
		return
	}
	hs.idleSince, hs.place = time.Now(), t.idle.PushBack(hs)
	t.idleOf[hs.caller]++
	if t.idle.Len() > t.maxIdle {
		t.evict(t.surplus())
	}
	if t.expiry == nil || t.closed {
		t.sweep()
	}
}

// surplus returns the longest idle session of the callers who have most. So one caller
// who opens session after session ends only its own.
func (t *sessionTable) surplus() *httpSession {
	most := 0
	for _, n := range t.idleOf {
		most = max(most, n)
	}
	for place := t.idle.Front(); ; place = place.Next() {
		if hs := place.Value.(*httpSession); t.idleOf[hs.caller] == most {
			return hs
		}
	}
}

func (t *sessionTable) evict(hs *httpSession) {
	t.drop(hs)
	go hs.ss.Close() // it waits only for handlers, which drop has cancelled
}

// sweep ends the sessions that are too old, and plans the next sweep.
func (t *sessionTable) sweep() {
	for t.idle.Len() > 0 {
		oldest := t.idle.Front().Value.(*httpSession)
		if left := t.timeout - time.Since(oldest.idleSince); left > 0 && !t.closed {
			if t.expiry == nil {
				t.expiry = time.AfterFunc(left, t.expire)
			}
			return
		}
		t.evict(oldest)
	}
}

func (t *sessionTable) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.expiry = nil
	t.sweep()
}

// remove forgets a session that its client is ending, and cancels its calls.
func (t *sessionTable) remove(hs *httpSession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(hs)
}

func (t *sessionTable) drop(hs *httpSession) {
	delete(t.byID, hs.id)
	t.unlist(hs)
	hs.end()
}

func (t *sessionTable) unlist(hs *httpSession) {
	if hs.place == nil {
		return
	}
	t.idle.Remove(hs.place)
	hs.place = nil
	t.idleOf[hs.caller]--
	if t.idleOf[hs.caller] == 0 {
		delete(t.idleOf, hs.caller)
	}
}

func (t *sessionTable) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	if t.expiry != nil {
		t.expiry.Stop()
	}
	t.sweep()
}
