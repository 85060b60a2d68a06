package upstream

import (
	"sync"
)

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
