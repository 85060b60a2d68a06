// Package budget bounds the calls and bytes that a toolkit holds at once, and divides them
// among its callers.
//
// A caller's share is the limit, less half of what the other callers hold. So a caller
// who is alone has the whole limit, a greedy one leaves half of it to the next, and all
// together stay near twice the limit. A weighted semaphore can't say that: it has
// one size for all, and serves in order of arrival.
package budget

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

// maxWaits is how many times its patience a wait lasts, while the caller's earlier work keeps finishing.
const maxWaits = 6

// A Budget is a limit on one thing. A nil one has no limit.
type Budget struct {
	what     string        // for errors: the unit, and the setting
	patience time.Duration // how long a wait lasts if nothing of its caller's finishes
	pacer    *Pacer        // nil unless it counts the bytes of requests or results

	mu       sync.Mutex
	limit    int64
	total    int64              // the weights of the accounts
	accounts map[string]account // of the callers that hold something
	releases int                // of all callers; an account's finished comes from it
	led      bool               // some hold is the leader: see [Hold.Reach]
	waiters  []*waiter          // in order of arrival
}

// An account is what one caller holds.
type account struct {
	held     int64
	arriving int64 // the part of held that is in messages that still grow
	finished int   // differs after each release of the rest, even one that empties the account
	stuck    bool  // a wait has timed out, and nothing has finished since
}

func (b *Budget) setLimit(limit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.limit, b.total = limit, 0
	for _, a := range b.accounts {
		b.total += b.weight(a)
	}
	b.serveWaiters()
}

func (b *Budget) heldBy(caller string) int64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.accounts[caller].held
}

// For returns an empty hold of a caller.
func (b *Budget) For(caller string) Hold { return Hold{budget: b, caller: caller} }

// A Hold is a part of a budget, from when it is taken until Release. It is not safe for
// concurrent use. The zero value has no limit.
type Hold struct {
	budget          *Budget
	caller          string
	size            int64
	arriving, leads bool
}

// A Refusal says that there is no room.
type Refusal struct {
	Own  bool // the caller has used its share; otherwise the other callers have left it none
	text string
}

func (r *Refusal) Error() string { return r.text }

// Size returns how much the hold has.
func (h *Hold) Size() int64 { return h.size }

// Pace returns the pace of the hold's caller.
func (h *Hold) Pace() Pace {
	if h.budget == nil {
		return Pace{}
	}
	return h.budget.pacer.For(h.caller)
}

// Try adds n to the hold, or returns a [*Refusal] at once.
func (h *Hold) Try(n int64) error {
	return h.addIf(n, func(a account, share int64) bool { return fits(a, n, share) })
}

// Take is Try, but waits briefly for room.
func (h *Hold) Take(ctx context.Context, n int64) error { return h.await(ctx, n) }

// fits lets a caller who holds nothing have one thing of any size, so that it is the limit
// on one message that says how large a message may be.
func fits(a account, n, share int64) bool { return a.held+n <= share || a.held == 0 && share > 0 }

// Keep is Try for what is in memory already and would be a loss to drop. It allows twice the share.
func (h *Hold) Keep(n int64) error {
	return h.addIf(n, func(a account, share int64) bool { return a.held-a.arriving < 2*share })
}

// Force adds n to the hold, room or not. It is for what has been admitted under another hold, and outlasts it.
func (h *Hold) Force(n int64) { _ = h.addIf(n, func(account, int64) bool { return true }) }

// Reach grows the hold to the size so far of a message of unknown length, and waits briefly
// for room. Such messages could each take a part of a share, and then wait for each other.
// So one at a time, the leader, may go past the share, and it never waits again.
func (h *Hold) Reach(ctx context.Context, size int64) error {
	n := size - h.size
	if n <= 0 || size <= Small {
		return nil
	}
	h.arriving = true
	return h.await(ctx, n)
}

// Arrived says that a message has reached its end.
func (h *Hold) Arrived() { h.shrinkTo(h.size) }

// Release empties the hold, which may then be used again.
func (h *Hold) Release() { h.shrinkTo(0) }

// Resize makes size the size of the hold. It does not wait, and fails only if that is larger.
func (h *Hold) Resize(size int64) error {
	if size > h.size {
		return h.Try(size - h.size)
	}
	h.shrinkTo(size)
	return nil
}

func (h *Hold) shrinkTo(size int64) {
	b := h.budget
	if h.size == 0 {
		h.arriving = false
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	a := b.accounts[h.caller]
	if h.arriving {
		a.arriving -= h.size
	} else if size == 0 {
		b.releases++
		a.finished, a.stuck = b.releases, false
	}
	a.held -= h.size - size
	b.led = b.led && !h.leads
	h.size, h.arriving, h.leads = size, false, false
	b.store(h.caller, a)
	b.serveWaiters()
}

// addIf adds n to the hold if hasRoom says so.
func (h *Hold) addIf(n int64, hasRoom func(a account, share int64) bool) error {
	b := h.budget
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.addLocked(n, hasRoom) {
		return nil
	}
	return b.refusal(h.caller)
}

func (h *Hold) addLocked(n int64, hasRoom func(a account, share int64) bool) bool {
	b := h.budget
	a := b.accounts[h.caller]
	if !hasRoom(a, b.limit-(b.total-b.weight(a))/2) {
		return false
	}
	if a.held == 0 {
		a.finished = b.releases
	}
	if h.arriving {
		a.arriving += n
	}
	a.held += n
	h.size += n
	b.store(h.caller, a)
	return true
}

// await adds n to the hold when there is room. Once a caller has waited in vain, its next waits fail
// at once until something of its own finishes, so that the waits on one pipe don't add up.
func (h *Hold) await(ctx context.Context, n int64) error {
	b := h.budget
	if b == nil {
		return nil
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if h.grow(n) {
		return nil
	}
	w := &waiter{hold: *h, n: n, granted: make(chan struct{})}
	b.waiters = append(b.waiters, w)
	for waits := 1; !b.accounts[h.caller].stuck && ctx.Err() == nil; waits++ {
		finished := b.accounts[h.caller].finished
		b.mu.Unlock()
		wait.AtMost(ctx, b.patience, w.granted)
		b.mu.Lock()
		if wait.IsOver(w.granted) {
			*h = w.hold
			return nil
		}
		if a := b.accounts[h.caller]; ctx.Err() == nil && (waits == maxWaits || a.finished == finished) {
			a.stuck = a.held > a.arriving && a.finished == finished
			b.store(h.caller, a)
			break
		}
	}
	b.waiters = slices.DeleteFunc(b.waiters, func(other *waiter) bool { return other == w })
	return b.refusal(h.caller)
}

// A waiter is a hold that waits to grow by n. Whoever makes room gives it that, since waking
// hundreds of waiters to look for themselves would hold up every other goroutine.
type waiter struct {
	hold    Hold
	n       int64
	granted chan struct{}
}

// serveWaiters gives room to each waiter that fits, the oldest first.
func (b *Budget) serveWaiters() {
	b.waiters = slices.DeleteFunc(b.waiters, func(w *waiter) bool {
		served := w.hold.grow(w.n)
		if served {
			close(w.granted)
		}
		return served
	})
}

// grow adds n to the hold if there is room for it, or if it can be the leader: see [Hold.Reach].
func (h *Hold) grow(n int64) bool {
	b := h.budget
	return h.addLocked(n, func(a account, share int64) bool {
		switch {
		case !h.arriving:
			return fits(a, n, share)
		case h.leads || a.held+n <= share:
			return true
		case !b.led && a.held-a.arriving < share:
			h.leads, b.led = true, true
		}
		return h.leads
	})
}

// weight is how much of an account counts against the other callers. It has a ceiling,
// so that no caller shuts them out, even with a message that is larger than the limit.
func (b *Budget) weight(a account) int64 { return min(a.held, b.limit) }

func (b *Budget) store(caller string, a account) {
	b.total += b.weight(a) - b.weight(b.accounts[caller])
	if a.held == 0 {
		delete(b.accounts, caller)
	} else {
		b.accounts[caller] = a
	}
}

func (b *Budget) refusal(caller string) *Refusal {
	if b.accounts[caller].held > 0 {
		return &Refusal{true, fmt.Sprintf("this caller has used its share of the %d %s", b.limit, b.what)}
	}
	return &Refusal{false, "the server is full: other callers have too many " + b.what}
}
