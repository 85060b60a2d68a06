package upstream

import (
	"crypto/sha256"
	"runtime"
	"sync"
	"time"
	"weak"
)

// A Pool is what the instances of one server share. Nothing of a caller's can be reached
// through it without that caller's secret.
type Pool struct {
	parked   *parking
	listings sync.Map // of weak.Pointer[Listing], by digest

	jobs    chan job // for an idle worker
	closed  chan struct{}
	workers group
}

type job struct {
	run   func()
	owner *group
}

// NewPool returns a pool that takes over the parked calls of old, which may be nil.
func NewPool(old *Pool) *Pool {
	p := &Pool{parked: &parking{}, jobs: make(chan job), closed: make(chan struct{})}
	if old != nil {
		p.parked = old.parked
	}
	return p
}

// Close ends the pool's goroutines. It must be called once, after its instances have closed.
func (p *Pool) Close() {
	close(p.closed)
	p.workers.wait()
}

// intern sets the digest of l, and returns l or an equal listing that is still in use.
// So a thousand instances that list the same tools keep them once.
func (p *Pool) intern(l *Listing) *Listing {
	l.Digest = l.digest()
	if known, ok := p.listings.Load(l.Digest); ok {
		if same := known.(weak.Pointer[Listing]).Value(); same != nil {
			return same
		}
	}
	ref := weak.Make(l)
	p.listings.Store(l.Digest, ref)
	runtime.AddCleanup(l, func(digest [sha256.Size]byte) { p.listings.CompareAndDelete(digest, ref) }, l.Digest)
	return l
}

// work runs f as a task of the conn. It uses a goroutine that then waits a while for more,
// since to grow a new one's stack through net/http is a tenth of the cost of a call.
func (c *conn) work(f func()) (started bool) {
	if !c.tasks.add() {
		return false
	}
	p, first := c.cfg.Pool, job{f, &c.tasks}
	select {
	case p.jobs <- first:
	default:
		p.workers.run(func() { p.worker(first) })
	}
	return true
}

func (p *Pool) worker(next job) {
	idle := time.NewTicker(time.Second)
	defer idle.Stop()
	for worked := false; ; {
		if next.run != nil {
			next.run()
			next.owner.done()
			next, worked = job{}, true
		}
		select {
		case next = <-p.jobs:
		case <-idle.C:
			if !worked {
				return
			}
			worked = false
		case <-p.closed:
			return
		}
	}
}
