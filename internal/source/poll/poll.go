// Package poll keeps a source of tools up to date by reading it again.
package poll

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/sys/wait"
)

const firstRetry, slowestRetry = 250 * time.Millisecond, 30 * time.Second

// A Poller reads something, such as an agent's card, until it is closed: soon again
// after a failure, and otherwise now and then.
type Poller struct {
	read    func(context.Context) error
	refresh time.Duration
	log     *slog.Logger

	life    context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	wake    chan struct{}

	mu      sync.Mutex
	started bool
	tried   bool
	err     error
	loaded  chan struct{} // closed by the reading that takes it from due
	due     chan struct{} // is loaded until a reading has begun, and nil after that
}

// New returns a poller that does nothing until [Poller.Start] or [Poller.Read]. After
// a success it reads again in refresh or, if that is 0, only when told to.
func New(read func(context.Context) error, refresh time.Duration, log *slog.Logger) *Poller {
	p := &Poller{read: read, refresh: cmp.Or(refresh, wait.Forever), log: log, wake: make(chan struct{}, 1), loaded: make(chan struct{})}
	p.due = p.loaded
	p.life, p.stop = context.WithCancel(context.Background())
	return p
}

// Start has the poller read now, in the background. It must not be called after Close.
func (p *Poller) Start() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due == nil {
		p.loaded = make(chan struct{})
		p.due = p.loaded
	}
	if p.started {
		wait.Nudge(p.wake)
		return
	}
	p.started = true
	p.running.Go(p.run)
}

// Recheck has a poller whose last reading worked read again. One that fails keeps its own pace.
func (p *Poller) Recheck() {
	if _, err := p.Status(); err == nil {
		wait.Nudge(p.wake)
	}
}

func (p *Poller) run() {
	for retry := firstRetry; ; {
		pause := p.refresh
		if err := p.Read(); err != nil {
			pause, retry = retry, min(2*retry, slowestRetry)
		} else {
			retry = firstRetry
		}
		if !wait.AtMost(p.life, pause, p.wake) {
			return
		}
	}
}

// Read reads once, on this goroutine.
func (p *Poller) Read() error {
	p.mu.Lock()
	due, failedBefore := p.due, p.err != nil
	p.due = nil
	p.mu.Unlock()
	if due != nil {
		defer close(due)
	}
	err := p.read(p.life)
	if p.life.Err() != nil {
		return err
	}
	p.mu.Lock()
	p.tried, p.err = true, err
	p.mu.Unlock()
	if err != nil && !failedBefore {
		p.log.Warn("a source of tools failed", "error", err)
	}
	return err
}

// Loaded returns a channel that is closed once the first reading is over or, after a
// later Start, the reading that it asked for.
func (p *Poller) Loaded() <-chan struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.loaded
}

// Status reports whether a reading has finished, and the error of the last one.
func (p *Poller) Status() (tried bool, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tried, p.err
}

// Close stops the poller, and waits for it. It may be called again.
func (p *Poller) Close() {
	p.stop()
	p.running.Wait()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.due != nil {
		close(p.due)
		p.due = nil
	}
}
