package guard

import (
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Rates holds a token bucket for each caller that has a limit and has used some of it.
// The zero value is empty.
type Rates struct {
	mu      sync.Mutex
	buckets map[rateKey]*rate.Limiter
	swept   time.Time
}

type rateKey struct {
	name  string
	limit int
}

// Take counts one call of a caller who may make limit of them a minute, or returns an error.
func (r *Rates) Take(caller string, limit int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, key := time.Now(), rateKey{caller, limit}
	if r.buckets == nil {
		r.buckets = map[rateKey]*rate.Limiter{}
	}
	if now.Sub(r.swept) > time.Minute {
		maps.DeleteFunc(r.buckets, func(key rateKey, b *rate.Limiter) bool { return b.TokensAt(now) >= float64(key.limit) })
		r.swept = now
	}
	if r.buckets[key] == nil {
		r.buckets[key] = rate.NewLimiter(rate.Limit(limit)/60, limit)
	}
	if r.buckets[key].AllowN(now, 1) {
		return nil
	}
	wait := (time.Minute / time.Duration(limit)).Round(time.Millisecond)
	return fmt.Errorf("the limit of %d calls a minute is reached; nothing ran; try again in %v", limit, wait)
}
