package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/toolmux/toolmux/internal/mcp/fleet"
)

// A Lock is a record of the tools that servers offered when they were last reviewed.
// With one in [LoadOptions.LockFile], those tools are listed at once, a server starts at
// its first call, and a tool that is new or has changed is withheld. A nil Lock is empty.
type Lock struct {
	records fleet.Lock
}

// ReadLock reads a lock file. If there is none, the error matches [fs.ErrNotExist].
func ReadLock(path string) (*Lock, error) {
	records, err := fleet.ReadLock(path)
	if err != nil {
		return nil, err
	}
	return &Lock{records}, nil
}

func (o *LoadOptions) readLock() (fleet.Lock, error) {
	if o.LockFile == "" {
		return nil, nil
	}
	lock, err := fleet.ReadLock(o.LockFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return lock, err
}

// RecordLock starts the servers, records what they offer, and stops them. It returns the new
// lock, how that differs from the one in opts.LockFile, and the status of each server.
// A server that is disabled or has failed keeps its old record. One whose settings differ
// by caller is recorded as the caller of ctx sees it. No file is written.
func RecordLock(ctx context.Context, servers map[string]ServerConfig, opts *LoadOptions) (*Lock, []LockChange, map[string]ServerStatus, error) {
	once := *cmp.Or(opts, &LoadOptions{})
	old, err := once.readLock()
	if err != nil {
		return nil, nil, nil, err
	}
	once.LockFile, once.CacheDir, once.Background, once.Retry = "", "", false, false
	source, err := LoadMCP(ctx, servers, &once)
	if err != nil {
		return nil, nil, nil, err
	}
	defer source.Close()
	records, status := fleet.Lock{}, source.Status()
	for name := range servers {
		if old[name] != nil {
			records[name] = old[name]
		}
	}
	for _, server := range source.tk.snapshot().servers {
		if server.Personal() {
			status[server.Name] = ServerStatus{State: StateConnected, Instances: 1}
			if err := server.Connect(ctx, nil); err != nil {
				status[server.Name] = ServerStatus{State: StateFailed, Err: err}
			}
		}
		if state := status[server.Name].State; state == StateConnected || state == StateIdle {
			records[server.Name] = server.Record(ctx, old[server.Name])
		}
	}
	var changes []LockChange
	for _, change := range records.ChangesFrom(old) {
		changes = append(changes, LockChange(change))
	}
	return &Lock{records}, changes, status, nil
}

// Write replaces the file at path. The same tools always give the same bytes.
func (l *Lock) Write(path string) error { return cmp.Or(l, &Lock{}).records.Write(path) }

// A LockChange is a tool that differs between two locks.
type LockChange struct {
	Server, Tool string
	// Old and New are the definitions, indented and with sorted keys, for comparing line
	// by line. Old is nil for a new tool, and New for one that is gone.
	Old, New json.RawMessage
}
