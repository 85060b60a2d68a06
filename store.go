package toolmux

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"time"
)

// A TaskStore keeps the tasks of an A2A server, and conversations. What a method
// has saved is as durable as the store can make it by the time that it returns.
// Its methods may be called concurrently.
type TaskStore interface {
	ConversationStore

	// LoadTask returns a task, or nil and no error if there is none.
	LoadTask(ctx context.Context, id string) (*StoredTask, error)
	// SaveTask stores t as t.Revision+1 if the stored revision is still t.Revision,
	// in one atomic step, and returns [ErrTaskChanged] if it is not. An absent task
	// has revision 0. It does not change t, and may keep t.Data.
	SaveTask(ctx context.Context, t *StoredTask) error
	// ListTasks returns a page of tasks, in descending order of Updated and then of
	// ID, and the number of tasks on all pages.
	ListTasks(ctx context.Context, q TaskQuery) (page []*StoredTask, total int, err error)

	// Lease says that runner will be alive for d. It returns, by id, the revisions of
	// the tasks whose Runner is this one or one whose lease has run out.
	Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error)

	// Close releases what the store has opened. It may be called again.
	Close() error
}

// A StoredTask is an A2A task, with what a store needs to know of it.
type StoredTask struct {
	ID        string    `json:"id"`
	Owner     string    `json:"owner,omitempty"` // the name of its [Caller]
	ContextID string    `json:"contextId,omitempty"`
	State     string    `json:"state,omitempty"`  // "working", "input-required", "completed", "failed", "rejected" or "canceled"
	Runner    string    `json:"runner,omitempty"` // the server that runs it, while it is working
	Updated   time.Time `json:"updated"`          // a store keeps at least the milliseconds
	Revision  int64     `json:"revision"`
	Data      []byte    `json:"-"` // JSON, which nobody changes
}

const stateWaiting = "input-required"

// A TaskQuery picks the tasks of one owner.
type TaskQuery struct {
	Owner     string
	ContextID string    // empty means any
	State     string    // likewise
	Since     time.Time // the earliest Updated

	Limit int
	After *StoredTask // the page starts after this Updated and ID; nil for the first
}

// ErrTaskChanged says that a task has been saved by another since it was loaded.
var ErrTaskChanged = errors.New("the task has changed")

// StoreOptions configures a [TaskStore]. Nil and the zero value mean the defaults.
type StoreOptions struct {
	// Retention is how long a task or conversation is kept after its last change. A
	// working task is never removed. 0 means no limit.
	Retention time.Duration

	// MaxEntries and MaxBytes bound a [MemoryTaskStore]. 0 means 10,000 and 256 MiB.
	MaxEntries, MaxBytes int

	Logger *slog.Logger // is told of damaged files, and of failures to remove old entries
}

func (o *StoreOptions) withDefaults() StoreOptions {
	opts := *cmp.Or(o, &StoreOptions{})
	opts.MaxEntries, opts.MaxBytes = cmp.Or(opts.MaxEntries, 10_000), cmp.Or(opts.MaxBytes, 256<<20)
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	return opts
}

// OpenTaskStore opens the store that a config names: "memory" or "", "file:" and a
// folder, or a postgres:// URL. For the last, the program must import a driver,
// such as github.com/jackc/pgx/v5/stdlib, and the store is a [SharedStore].
func OpenTaskStore(ctx context.Context, location string, opts *StoreOptions) (TaskStore, error) {
	switch scheme, rest, _ := strings.Cut(location, ":"); {
	case location == "" || location == "memory":
		return MemoryTaskStore(opts), nil
	case scheme == "file" && rest != "":
		return FileTaskStore(rest, opts)
	case scheme != "postgres" && scheme != "postgresql":
		return nil, errors.New(`the store must be "memory", "file:" and a folder, or a postgres:// URL`)
	}
	i := slices.IndexFunc(sql.Drivers(), func(name string) bool { return name == "pgx" || name == "postgres" })
	if i < 0 {
		return nil, errors.New(`a PostgreSQL store needs a driver: import _ "github.com/jackc/pgx/v5/stdlib"`)
	}
	if _, err := url.Parse(location); err != nil { // a driver's error may quote the password
		return nil, errors.New("the store's URL is malformed; check its port, and percent-encode special characters")
	}
	db, err := sql.Open(sql.Drivers()[i], location)
	if err != nil {
		return nil, fmt.Errorf("opening the database: %w", err)
	}
	db.SetMaxOpenConns(sqlConnections)
	db.SetMaxIdleConns(sqlConnections)
	s := &sqlStore{db: db, opts: opts.withDefaults(), close: db.Close}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return s, nil
}
