package budget

import (
	"errors"
	"io"
	"runtime"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Step is how much of a large message is moved between two rests.
	Step = 256 << 10
	// stride is how much is moved before the next look, when there was no need to rest.
	stride = 4 << 20

	heavy          = 8 << 20 // a caller who holds more bytes makes way for the others
	stepsPerSecond = 1000    // for each processor, of all heavy callers together
	recently       = time.Second
)

// A Pacer slows the callers who hold many bytes, while other callers are making calls.
// A nil one slows nobody.
//
// To move megabytes takes a processor for milliseconds, and a small call that arrives then waits for
// it. Yielding is not enough: Go polls the network only when it has nothing to run, or every 10 ms.
type Pacer struct {
	requests, results *Budget
	steps             *rate.Limiter

	mu            sync.Mutex
	latest, other lastCall // the latest call of all, and the latest of any other caller than its
}

type lastCall struct {
	caller string
	at     time.Time
}

func newPacer(requests, results *Budget) *Pacer {
	p := &Pacer{requests: requests, results: results, steps: rate.NewLimiter(rate.Limit(stepsPerSecond*runtime.GOMAXPROCS(0)), 1)}
	requests.pacer, results.pacer = p, p
	return p
}

// NoteCall records that a caller has made a call.
func (p *Pacer) NoteCall(caller string) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.latest.caller != caller {
		p.other = p.latest
	}
	p.latest = lastCall{caller, now}
}

func (p *Pacer) othersAreCalling(caller string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.latest.caller == caller {
		return time.Since(p.other.at) < recently
	}
	return time.Since(p.latest.at) < recently
}

// For returns the pace of a caller.
func (p *Pacer) For(caller string) Pace { return Pace{p, caller} }

// A Pace is the speed at which one caller's large messages move. The zero value is full speed.
type Pace struct {
	pacer  *Pacer
	caller string
}

// Rest is called between two steps of a message, with no lock held. It sleeps if
// the caller has to make way for others, and reports whether it had to.
func (p Pace) Rest() bool {
	pacer := p.pacer
	if pacer == nil || !pacer.othersAreCalling(p.caller) || pacer.requests.heldBy(p.caller)+pacer.results.heldBy(p.caller) <= heavy {
		return false
	}
	time.Sleep(pacer.steps.Reserve().Delay())
	return true
}

// next returns how many of the bytes that are left to move now. It may rest first.
func (p Pace) next(left int) int {
	if left <= Step || p.Rest() {
		return min(left, Step)
	}
	return min(left, stride)
}

// readFull is [io.ReadFull], at the pace.
func (p Pace) readFull(r io.Reader, data []byte) error {
	for len(data) > 0 {
		n, err := io.ReadFull(r, data[:p.next(len(data))])
		if errors.Is(err, io.EOF) { // it has ended between two steps
			return io.ErrUnexpectedEOF
		}
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}

// Write writes data to w, at the pace.
func (p Pace) Write(w io.Writer, data []byte) error {
	for len(data) > 0 {
		n, err := w.Write(data[:p.next(len(data))])
		if err != nil {
			return err
		}
		data = data[n:]
	}
	return nil
}
