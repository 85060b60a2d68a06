// Package task runs long work that outlives its request, and stores it: in memory, in
// files or in PostgreSQL. It knows no protocol, and a task's data is opaque JSON.
package task

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"
)

// A Store is what a runner needs of the root package's TaskStore, which says what the methods do.
type Store interface {
	LoadTask(ctx context.Context, id string) (*Stored, error)
	SaveTask(ctx context.Context, t *Stored) error
	ListTasks(ctx context.Context, q Query) (page []*Stored, total int, err error)
	Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error)
}

// A Full store also has the rest of a TaskStore, and the optional methods for conversations. This package's stores all do.
type Full interface {
	Store
	Close() error
	LoadConversation(ctx context.Context, owner, id string) (data []byte, revision int64, err error)
	SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error
	PatchConversation(ctx context.Context, owner, id string, p Patch) error
	ListConversations(ctx context.Context, owner string) ([]ConversationInfo, error)
	DeleteConversation(ctx context.Context, owner, id string) error
}

// A Patch is the root package's ConversationPatch.
type Patch struct {
	Revision   int64
	Size, Keep int
	Data       []byte
}

func (p *Patch) check() error {
	if p.Revision < 1 || p.Keep < 0 || p.Keep > p.Size {
		return fmt.Errorf("a patch can't keep %d of the %d bytes of revision %d", p.Keep, p.Size, p.Revision)
	}
	return nil
}

// ConversationInfo is the root package's ConversationInfo.
type ConversationInfo struct {
	ID      string
	Updated time.Time
}

// Stored is the root package's StoredTask. Its JSON form is the header of a stored file.
type Stored struct {
	ID        string    `json:"id"`
	Owner     string    `json:"owner,omitempty"`
	ContextID string    `json:"contextId,omitempty"`
	State     string    `json:"state,omitempty"`
	Runner    string    `json:"runner,omitempty"`
	Updated   time.Time `json:"updated"`
	Revision  int64     `json:"revision"`
	Data      []byte    `json:"-"`
}

// Waiting is the State of a task that has stopped for an answer.
const Waiting = "input-required"

// A Query is the root package's TaskQuery.
type Query struct {
	Owner, ContextID, State string
	Since                   time.Time
	Limit                   int
	After                   *Stored
}

// The errors of a save that has lost a race.
var (
	ErrChanged             = errors.New("the task has changed")
	ErrConversationChanged = errors.New("another run has changed the conversation")
)

// Options is the root package's StoreOptions.
type Options struct {
	Retention            time.Duration
	MaxEntries, MaxBytes int
	Logger               *slog.Logger
}

func (o *Options) withDefaults() Options {
	opts := *cmp.Or(o, &Options{})
	opts.MaxEntries, opts.MaxBytes = cmp.Or(opts.MaxEntries, 10_000), cmp.Or(opts.MaxBytes, 256<<20)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	return opts
}
