package toolmux

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// A Caller is who a call is made for. The zero Caller has no name and may use every tool.
type Caller struct {
	// Name identifies the caller. Sessions, tasks, conversations and pending
	// questions belong to it.
	Name   string
	Groups []string

	// Tools holds patterns for the tools that the caller may see and call, where *
	// stands for any text. "server/tool" matches by original names, a pattern with
	// no slash matches a tool with no server, and "*" matches all. Nil allows every
	// tool, and an empty list none.
	Tools []string

	// RateLimit is the most tool calls, resource reads and prompts a minute, or 0 for no limit.
	RateLimit int
}

// WithCaller returns a context whose calls are made for c.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return withRoute(ctx, func(rt *route) { rt.caller = c })
}

func (c *Caller) isZero() bool {
	return c.Name == "" && c.Groups == nil && c.Tools == nil && c.RateLimit == 0
}

func (c *Caller) mayUse(tool *ToolInfo) bool {
	if tool.Server != "" {
		return c.mayUseOn(tool.Server, tool.OriginalName)
	}
	return c.Tools == nil || slices.ContainsFunc(c.Tools, func(pattern string) bool { return wildcard(pattern, tool.Name) })
}

// mayUseOn matches server and tool apart, since either may hold a slash.
func (c *Caller) mayUseOn(server, tool string) bool {
	for _, pattern := range c.Tools {
		for i := range len(pattern) {
			if pattern[i] == '/' && wildcard(pattern[:i], server) && wildcard(pattern[i+1:], tool) {
				return true
			}
		}
	}
	return c.Tools == nil || slices.Contains(c.Tools, "*")
}

// rateLimits holds a token bucket for each caller that has a limit and has used some of it.
type rateLimits struct {
	mu      sync.Mutex
	buckets map[rateKey]*rate.Limiter
	swept   time.Time
}

type rateKey struct {
	name  string
	limit int
}

func (r *rateLimits) take(c *Caller) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	now, key := time.Now(), rateKey{c.Name, c.RateLimit}
	if r.buckets == nil {
		r.buckets = map[rateKey]*rate.Limiter{}
	}
	if now.Sub(r.swept) > time.Minute {
		maps.DeleteFunc(r.buckets, func(key rateKey, b *rate.Limiter) bool { return b.TokensAt(now) >= float64(key.limit) })
		r.swept = now
	}
	if r.buckets[key] == nil {
		r.buckets[key] = rate.NewLimiter(rate.Limit(c.RateLimit)/60, c.RateLimit)
	}
	if r.buckets[key].AllowN(now, 1) {
		return nil
	}
	wait := (time.Minute / time.Duration(c.RateLimit)).Round(time.Millisecond)
	return fmt.Errorf("the limit of %d calls a minute is reached; nothing ran; try again in %v", c.RateLimit, wait)
}
