package seal

import (
	"context"
	"maps"
	"sync"
	"time"
)

// Memory is a ledger for one process. The zero value is empty.
type Memory struct {
	mu    sync.Mutex
	used  map[string]time.Time
	swept time.Time
}

// Spend is a [Spend].
func (m *Memory) Spend(_ context.Context, id string, expires time.Time) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.used == nil {
		m.used = map[string]time.Time{}
	}
	if now := time.Now(); now.Sub(m.swept) > time.Minute {
		maps.DeleteFunc(m.used, func(_ string, expires time.Time) bool { return now.After(expires) })
		m.swept = now
	}
	_, used := m.used[id]
	m.used[id] = expires
	return !used, nil
}
