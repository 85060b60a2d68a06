package signin

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"

	"github.com/toolmux/toolmux/internal/sys/atomicfile"
)

// A Store is the root package's TokenStore, which says what the methods do.
type Store interface {
	LoadToken(ctx context.Context, caller, server string) ([]byte, error)
	UpdateToken(ctx context.Context, caller, server string, update func(old []byte) ([]byte, error)) error
	Close() error
}

// Memory is a store for one process. The zero value is empty.
type Memory struct {
	entries sync.Map // a []byte for each [2]string{caller, server}
	locks   sync.Map // a *sync.Mutex for each
}

// LoadToken implements [Store].
func (m *Memory) LoadToken(_ context.Context, caller, server string) ([]byte, error) {
	entry, _ := m.entries.Load([2]string{caller, server})
	data, _ := entry.([]byte)
	return data, nil
}

// UpdateToken implements [Store].
func (m *Memory) UpdateToken(ctx context.Context, caller, server string, update func([]byte) ([]byte, error)) error {
	key := [2]string{caller, server}
	entry, _ := m.locks.LoadOrStore(key, new(sync.Mutex))
	lock, _ := entry.(*sync.Mutex)
	lock.Lock()
	defer lock.Unlock()
	old, _ := m.LoadToken(ctx, caller, server)
	data, err := update(old)
	if err == nil {
		m.entries.Store(key, data)
	}
	return err
}

// Close implements [Store].
func (m *Memory) Close() error { return nil }

// Files is a store in a folder, which the processes of one user can share.
type Files string

// reservedBytes is more than any entry that a real issuer leads to.
const reservedBytes = 64 << 10

func (dir Files) path(caller, server string) string {
	if caller != "" {
		sum := sha256.Sum256([]byte(caller))
		server = fmt.Sprintf("%s-%x", server, sum[:16])
	}
	return filepath.Join(string(dir), filepath.Base(server)+".json")
}

// LoadToken implements [Store].
func (dir Files) LoadToken(_ context.Context, caller, server string) ([]byte, error) {
	data, err := os.ReadFile(dir.path(caller, server))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return data, err
}

// UpdateToken implements [Store]. It claims disk space before it calls update, so a full
// disk stops a refresh before the old token has been spent.
func (dir Files) UpdateToken(ctx context.Context, caller, server string, update func([]byte) ([]byte, error)) error {
	if err := os.MkdirAll(string(dir), 0o700); err != nil {
		return err
	}
	path := dir.path(caller, server)
	lock := flock.New(path+".lock", flock.SetPermissions(0o600))
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return fmt.Errorf("locking %s: %w", path, err)
	}
	defer lock.Close()
	old, err := dir.LoadToken(ctx, caller, server)
	if err != nil {
		return err
	}
	file, err := atomicfile.Reserve(path, reservedBytes)
	if err != nil {
		return err
	}
	defer file.Discard()
	data, err := update(old)
	switch {
	case err != nil || data == nil && old == nil:
		return err
	case data == nil:
		return os.Remove(path)
	}
	return file.Commit(data, 0o600)
}

// Close implements [Store].
func (Files) Close() error { return nil }
