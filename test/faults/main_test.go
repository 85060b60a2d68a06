// Package faults kills, stalls and reconfigures what a toolkit depends on, under load.
package faults

import (
	"sync"
	"testing"

	"go.uber.org/goleak"

	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	goleak.VerifyTestMain(m)
}

type faultCounts struct {
	mu     sync.Mutex
	counts map[string]int
}

func (c *faultCounts) add(outcome string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.counts == nil {
		c.counts = map[string]int{}
	}
	c.counts[outcome]++
}
