package ask

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// maxJournalBytes bounds what a call keeps of its nested calls. The journal goes to a
// client and comes back, so it has to fit a request.
const maxJournalBytes = 8 << 20

// A Journal lets a paused call run again from the top without repeating anything. It
// holds the answers so far, and the result of each nested call that has finished.
// The zero Journal is that of a first run, and a nil one records nothing.
type Journal struct {
	CallID  string      // stays the same on each run
	Charged atomic.Bool // the call has been counted against its caller's rate limit

	resumed  bool
	answered rawjson.Object // the answers to our own questions that this run has come back with

	mu       sync.Mutex
	entries  map[string]json.RawMessage
	size     int
	overflow bool
	taken    map[[sha256.Size]byte]int // how often this run has taken each step

	// The responses that an MCP server or an agent is owed, until it has had them.
	origin      string
	originState json.RawMessage
	responses   rawjson.Object
}

// Resumed reports whether the call has run before.
func (j *Journal) Resumed() bool { return j != nil && j.resumed }

// Key returns a name for a step of the call, and for how often this run has taken that
// step. So an answer serves only its own request, and only once. Keys are stored, so
// their form must not change.
func (j *Journal) Key(step []byte) string {
	sum, n := sha256.Sum256(step), 0
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		if j.taken == nil {
			j.taken = map[[sha256.Size]byte]int{}
		}
		n = j.taken[sum]
		if !j.overflow || j.resumed { // otherwise no key will be looked up again
			j.taken[sum]++
		}
	}
	return fmt.Sprintf("%x-%d", sum[:12], n)
}

// Lookup returns the answer or the result that an earlier run has for a key, or nil.
func (j *Journal) Lookup(key string) json.RawMessage {
	if j == nil {
		return nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.entries[key]
}

// Record keeps the result of a nested call, or how far a sub-agent has come. Past the
// limit it keeps nothing more, and the call can no longer be paused.
func (j *Journal) Record(key string, result rawjson.Object) {
	if j == nil {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if old := j.entries[key]; old != nil {
		j.size -= len(key) + len(old)
	}
	j.size += len(key) + result.Size()
	if j.size > maxJournalBytes {
		j.overflow = true
		return
	}
	if j.entries == nil {
		j.entries = map[string]json.RawMessage{}
	}
	j.entries[key] = result.JSON()
}

// Responses returns, once, the responses to the requests of an origin, and the state that it paused with.
func (j *Journal) Responses(origin string) (responses rawjson.Object, state json.RawMessage) {
	if j == nil {
		return nil, nil
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.origin != origin && j.origin != anyOrigin {
		return nil, nil
	}
	j.origin = ""
	return j.responses, j.originState
}

// HasStateFor reports whether [Journal.Responses] has yet to give its state to an origin that starts with prefix.
func (j *Journal) HasStateFor(prefix string) bool {
	if j == nil {
		return false
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.originState != nil && strings.HasPrefix(j.origin, prefix)
}

const anyOrigin = "*"

// Unprompted returns the journal for responses that a client has sent unasked, which MCP
// allows. They go to the server as they would without a gateway, and never answer an Ask.
func Unprompted(responses rawjson.Object) *Journal {
	return &Journal{origin: anyOrigin, responses: responses, resumed: true}
}
