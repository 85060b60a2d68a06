package upstream

import (
	"math/rand/v2"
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
