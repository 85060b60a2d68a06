package work

import (
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
)

// Stats describes a stretch of calls.
type Stats struct {
	Calls    int
	Elapsed  time.Duration
	P50, P99 time.Duration
}

// Loop runs the callers side by side for d. Each calls at least once, and again
// as soon as it has its reply.
func Loop(callers []func() error, d time.Duration) (Stats, error) {
	var (
		group errgroup.Group
		mu    sync.Mutex
		all   []time.Duration
	)
	start := time.Now()
	for _, call := range callers {
		group.Go(func() error {
			var times []time.Duration
			for len(times) == 0 || time.Since(start) < d {
				sent := time.Now()
				if err := call(); err != nil {
					return err
				}
				times = append(times, time.Since(sent))
			}
			mu.Lock()
			defer mu.Unlock()
			all = append(all, times...)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return Stats{}, err
	}
	elapsed := time.Since(start)
	slices.Sort(all)
	n := len(all)
	return Stats{Calls: n, Elapsed: elapsed, P50: all[n/2], P99: all[n*99/100]}, nil
}
