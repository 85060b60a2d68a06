package toolmux

import (
	"context"
	"fmt"
	"slices"
	"strings"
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

	// RateLimit is the most calls a minute, or 0 for no limit.
	RateLimit int
}

// WithCaller returns a context whose calls are made for c.
func WithCaller(ctx context.Context, c Caller) context.Context {
	return withRoute(ctx, func(rt *route) { rt.caller = c })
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

// wildcard reports whether s matches pattern, in which only * is special.
func wildcard(pattern, s string) bool {
	part, pattern, more := strings.Cut(pattern, "*")
	s, ok := strings.CutPrefix(s, part)
	if !ok || !more {
		return ok && s == ""
	}
	for {
		if part, pattern, more = strings.Cut(pattern, "*"); !more {
			return strings.HasSuffix(s, part)
		}
		if _, s, ok = strings.Cut(s, part); !ok {
			return false
		}
	}
}

// rateLimits holds a token bucket for each caller that has a limit.
type rateLimits struct{ buckets sync.Map }

func (r *rateLimits) take(c *Caller) error {
	type key struct {
		name  string
		limit int
	}
	bucket, ok := r.buckets.Load(key{c.Name, c.RateLimit})
	if !ok {
		bucket, _ = r.buckets.LoadOrStore(key{c.Name, c.RateLimit}, rate.NewLimiter(rate.Limit(c.RateLimit)/60, c.RateLimit))
	}
	if bucket.(*rate.Limiter).Allow() {
		return nil
	}
	wait := (time.Minute / time.Duration(c.RateLimit)).Round(time.Millisecond)
	return fmt.Errorf("the limit of %d calls a minute is reached; the tool did not run; try again in %v", c.RateLimit, wait)
}
