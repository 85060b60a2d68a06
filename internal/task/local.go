package task

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// InMemory returns a store that lasts as long as the process.
func InMemory(opts *Options) Full { return newLocalStore(opts) }

// A localStore is the store of one process: an index in memory, with the data either
// beside it or in files. A conversation is an entry like a task, with no State.
type localStore struct {
	opts  Options
	files *taskFiles // nil if entries hold their data

	// The lock of an entry's key is held while it is read, written or removed. It comes before mu.
	locks [256]sync.Mutex

	mu      sync.Mutex
	closed  bool
	entries map[storeKey]*storeEntry
	byAge   []*storeEntry // oldest first
	running map[storeKey]*storeEntry
	leases  map[string]time.Time
	size    int
}

type storeEntry struct {
	Stored // never changes, but for the bytes of a conversation's Data, which the lock of the key guards
	key    storeKey
	log    logSize // of a conversation whose file is a log
}

type storeKey [16]byte

func taskKey(id string) storeKey { return hashKey("task", id) }

func conversationKey(owner, id string) storeKey { return hashKey("conversation", owner, id) }

func hashKey(parts ...string) storeKey {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", parts))
	return storeKey(sum[:])
}

func compareAge(a, b *Stored) int {
	return cmp.Or(a.Updated.Compare(b.Updated), cmp.Compare(a.ID, b.ID))
}

func compareEntries(a, b *storeEntry) int {
	return cmp.Or(compareAge(&a.Stored, &b.Stored), slices.Compare(a.key[:], b.key[:]))
}

var errStoreClosed = errors.New("the store is closed")

func newLocalStore(opts *Options) *localStore {
	return &localStore{opts: opts.withDefaults(), entries: map[storeKey]*storeEntry{}, running: map[storeKey]*storeEntry{}, leases: map[string]time.Time{}}
}

func (s *localStore) LoadTask(_ context.Context, id string) (*Stored, error) {
	return s.load(taskKey(id))
}

func (s *localStore) SaveTask(_ context.Context, t *Stored) error {
	return s.save(taskKey(t.ID), *t, ErrChanged)
}

// lock takes the lock of key, and returns its entry or nil.
func (s *localStore) lock(key storeKey) (e *storeEntry, unlock func(), err error) {
	s.locks[key[0]].Lock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		err = errStoreClosed
	} else if s.files != nil {
		err = s.files.unreadable[key]
	}
	return s.entries[key], s.locks[key[0]].Unlock, err
}

func (s *localStore) load(key storeKey) (*Stored, error) {
	e, unlock, err := s.lock(key)
	defer unlock()
	if e == nil || err != nil {
		return nil, err
	}
	return s.read(e)
}

// read returns an entry with its data, or nil if its file is damaged. The lock of its key is held.
func (s *localStore) read(e *storeEntry) (*Stored, error) {
	if s.files == nil {
		t := e.Stored
		if t.State == "" { // a patch changes a conversation in place
			t.Data = bytes.Clone(t.Data)
		}
		return &t, nil
	}
	read, err := s.files.read(e.key, true)
	if errors.Is(err, errDamaged) {
		s.files.setAside(e.key, err)
		s.replace(e.key, nil)
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return &read.Stored, nil
}

func (s *localStore) save(key storeKey, t Stored, conflict error) error {
	defer s.prune()
	e, unlock, err := s.lock(key)
	defer unlock()
	switch {
	case err != nil:
		return err
	case cmp.Or(e, &storeEntry{}).Revision != t.Revision:
		return conflict
	case s.files == nil && len(t.Data) > s.opts.MaxBytes:
		return s.tooLarge(len(t.Data))
	}
	t.Revision, t.Updated = t.Revision+1, t.Updated.UTC()
	if s.files != nil {
		if err := s.files.write(key, &t); err != nil {
			return err
		}
		t.Data = nil
		s.replace(key, &storeEntry{Stored: t, key: key})
		return s.files.sync()
	}
	s.replace(key, &storeEntry{Stored: t, key: key})
	return nil
}

func (s *localStore) tooLarge(size int) error {
	return fmt.Errorf("%d bytes are more than the store's limit of %d", size, s.opts.MaxBytes)
}

// replace puts e, or nothing for nil, in the index.
func (s *localStore) replace(key storeKey, e *storeEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if old := s.entries[key]; old != nil {
		if i, _ := slices.BinarySearchFunc(s.byAge, old, compareEntries); i == 0 {
			s.byAge[0], s.byAge = nil, s.byAge[1:]
		} else {
			s.byAge = slices.Delete(s.byAge, i, i+1)
		}
		s.size -= len(old.Data)
		delete(s.entries, key)
		delete(s.running, key)
	}
	if e == nil {
		return
	}
	i, _ := slices.BinarySearchFunc(s.byAge, e, compareEntries)
	s.byAge, s.entries[key], s.size = slices.Insert(s.byAge, i, e), e, s.size+len(e.Data)
	if e.Runner != "" {
		s.running[key] = e
	}
}

// prune removes what is past the retention or the bounds.
func (s *localStore) prune() {
	for victim := s.victim(); victim != nil; victim = s.victim() {
		e, unlock, err := s.lock(victim.key)
		if e == victim && err == nil {
			s.replace(e.key, nil)
			if s.files != nil {
				s.files.remove(e.key)
			}
		}
		unlock()
	}
}

func (s *localStore) victim() (waiting *storeEntry) {
	s.mu.Lock()
	defer s.mu.Unlock()
	full := s.files == nil && (len(s.entries) > s.opts.MaxEntries || s.size > s.opts.MaxBytes)
	for i, e := range s.byAge {
		switch {
		case s.closed:
			return nil
		case e.Runner != "":
		case s.opts.Retention > 0 && time.Since(e.Updated) > s.opts.Retention:
			return e
		case !full:
			return nil
		case e.State == Waiting:
			waiting = cmp.Or(waiting, e)
		case waiting == nil || i < len(s.byAge)*9/10: // the newest have yet to be read by their callers
			return e
		}
	}
	return waiting
}

func (s *localStore) ListTasks(_ context.Context, q Query) (page []*Stored, total int, err error) {
	for {
		entries, all := s.find(&q, q.Limit-len(page))
		for _, e := range entries {
			t, err := s.load(e.key)
			if err != nil {
				return nil, 0, err
			}
			// One that has changed since belongs on an earlier page by now, or is gone.
			q.After = &e.Stored
			if t != nil && t.Revision == e.Revision {
				page = append(page, t)
			}
		}
		if len(page) == q.Limit || len(page) >= all || len(entries) == 0 {
			return page, all, nil
		}
	}
}

func (s *localStore) find(q *Query, limit int) (entries []*storeEntry, total int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range slices.Backward(s.byAge) {
		if e.Owner != q.Owner || e.State == "" || q.State != "" && e.State != q.State || q.ContextID != "" && e.ContextID != q.ContextID || e.Updated.Before(q.Since) {
			continue
		}
		total++
		if len(entries) < limit && (q.After == nil || compareAge(&e.Stored, q.After) < 0) {
			entries = append(entries, e)
		}
	}
	return entries, total
}

func (s *localStore) Lease(_ context.Context, runner string, d time.Duration) (map[string]int64, error) {
	s.prune()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errStoreClosed
	}
	now, tasks := time.Now(), map[string]int64{}
	maps.DeleteFunc(s.leases, func(_ string, until time.Time) bool { return !until.After(now) })
	s.leases[runner] = now.Add(d)
	for _, e := range s.running {
		if _, held := s.leases[e.Runner]; e.Runner == runner || !held {
			tasks[e.ID] = e.Revision
		}
	}
	return tasks, nil
}

func (s *localStore) Close() error {
	for i := range s.locks { // writes under way finish before another process gets the folder
		s.locks[i].Lock()
		defer s.locks[i].Unlock()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	if s.files == nil {
		return nil
	}
	return s.files.lock.Unlock()
}
