package toolmux

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"sync"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A replay feeds answers to a call that runs again. A nil replay has none.
type replay struct {
	charged bool

	mu      sync.Mutex
	answers rawjson.Object
	seen    map[[sha256.Size]byte]int
	used    int // counts the answers that have been handed out

	origin      string
	originState json.RawMessage
	responses   rawjson.Object
}

func (r *replay) isCharged() bool { return r != nil && r.charged }

// key returns a name for a step of the call, and for how often this run has taken
// it. So an answer serves its own request, once.
func (r *replay) key(step []byte) string {
	sum, n := sha256.Sum256(step), 0
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		if r.seen == nil {
			r.seen = map[[sha256.Size]byte]int{}
		}
		n = r.seen[sum]
		r.seen[sum]++
	}
	return fmt.Sprintf("%x-%d", sum[:12], n)
}

// answer returns what is stored under a key, or nil, and how many answers had been
// handed out before.
func (r *replay) answer(key string) (reply json.RawMessage, used int) {
	if r == nil {
		return nil, 0
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if reply, used = r.answers.Get(key), r.used; reply != nil {
		r.used++
	}
	return reply, used
}

// once runs a nested call. If that uses an answer, its result is kept, so that a
// later question of the outer call does not make one approval run it twice.
func (r *replay) once(key string, run func() (*Result, error)) (*Result, error) {
	stored, used := r.answer(key)
	if stored != nil {
		result := &Result{}
		return result, result.UnmarshalJSON(stored)
	}
	result, err := run()
	if r == nil || err == nil && result.pause != nil {
		return result, err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if kept := result; r.used > used {
		if err != nil {
			kept = ErrorResult(fmt.Errorf("its outcome is unknown: %w", err))
		}
		r.answers = r.answers.With(key, kept.object().JSON())
	}
	return result, err
}

// take returns, once, what an MCP server or an agent is owed for its requests.
func (r *replay) take(origin string) (responses rawjson.Object, state json.RawMessage) {
	if r == nil {
		return nil, nil
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.origin != origin && r.origin != anyOrigin {
		return nil, nil
	}
	r.origin = ""
	r.used++
	return r.responses, r.originState
}

// anyOrigin marks responses that a client sent unasked, which MCP allows. They go
// to the server as they would without a gateway, and never answer an Ask.
const anyOrigin = "*"

// pause stops the call, keeping the answers that it has had so far.
func (r *replay) pause(state pauseState) *pause {
	if state.Version = pauseVersion; r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		state.Answers = r.answers
	}
	return &pause{pauseState: state}
}
