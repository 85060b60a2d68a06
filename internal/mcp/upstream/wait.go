package upstream

import (
	"math/rand/v2"
	"sync"
	"time"
)

var epoch = time.Now()

// clock returns a monotonic time that fits an integer. It is never 0.
func clock() time.Duration { return time.Since(epoch) + 1 }

// backoff returns how long to wait after that many failures in a row: from 0.1 s to 30 s.
func backoff(failures int) time.Duration {
	d := min(125*time.Millisecond<<min(failures, 10), 30*time.Second)
	return d - rand.N(d/5)
}

// A group owns goroutines. Once it is waited for, it starts no more.
type group struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// add counts a task in, unless the group is closed. The task must call done.
func (g *group) add() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if !g.closed {
		g.running.Add(1)
	}
	return !g.closed
}

func (g *group) done() { g.running.Done() }

func (g *group) run(f func()) (started bool) {
	if !g.add() {
		return false
	}
	go func() {
		defer g.done()
		f()
	}()
	return true
}

func (g *group) wait() {
	g.mu.Lock()
	g.closed = true
	g.mu.Unlock()
	g.running.Wait()
}
