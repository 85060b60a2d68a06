package toolmux

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/mcp/signin"
	"github.com/toolmux/toolmux/internal/task"
)

// A TaskStore keeps the tasks of an A2A server, and conversations. What a method
// has saved is as durable as the store can make it by the time that it returns.
// Its methods may be called concurrently.
//
// The library's stores are also a [ConversationPatcher] and a [ConversationLister].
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

// A TaskQuery picks the tasks of one owner.
type TaskQuery struct {
	Owner     string
	ContextID string    // empty means any
	State     string    // empty means any
	Since     time.Time // the earliest Updated

	Limit int
	After *StoredTask // the page starts after this Updated and ID; nil for the first
}

// ErrTaskChanged says that a task has been saved by another since it was loaded.
var ErrTaskChanged = task.ErrChanged

// A ConversationStore keeps conversations, as JSON, by owner and id. Two owners'
// conversations are apart even where their ids are the same.
type ConversationStore interface {
	// LoadConversation returns what was saved last, and its revision. Where there is
	// nothing, that is nil, 0 and no error.
	LoadConversation(ctx context.Context, owner, id string) (data []byte, revision int64, err error)
	// SaveConversation stores data as revision+1 if the stored revision is still
	// revision, in one atomic step, and returns [ErrConversationChanged] if it is
	// not. It may keep data.
	SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error
}

// A ConversationPatcher is a [ConversationStore] that can change the end of a conversation.
// A run then writes only what is new, where it would otherwise save the whole each turn.
type ConversationPatcher interface {
	// PatchConversation applies p and raises the revision by one, in one atomic step. It returns
	// [ErrConversationChanged] unless what is stored has p's Revision and Size. It must not keep p.Data.
	PatchConversation(ctx context.Context, owner, id string, p ConversationPatch) error
}

// A ConversationPatch replaces all but the first Keep bytes of a stored conversation with Data.
type ConversationPatch struct {
	Revision   int64 // of the conversation that it applies to; at least 1
	Size, Keep int   // Size is that conversation's, which tells it from another that was made after a delete
	Data       []byte
}

// A ConversationLister is a [ConversationStore] that can list and delete.
type ConversationLister interface {
	// ListConversations returns an owner's conversations, the last changed first.
	ListConversations(ctx context.Context, owner string) ([]ConversationInfo, error)
	// DeleteConversation removes one. It is no error if there is none.
	DeleteConversation(ctx context.Context, owner, id string) error
}

// ConversationInfo describes a stored conversation.
type ConversationInfo struct {
	ID      string
	Updated time.Time
}

// ErrConversationChanged says that another run has saved the conversation since it was loaded.
var ErrConversationChanged = task.ErrConversationChanged

// StoreOptions configures a [TaskStore]. Nil and the zero value mean the defaults.
type StoreOptions struct {
	// Retention is how long a task or conversation is kept after its last change. A
	// working task is never removed. 0 means no limit.
	Retention time.Duration

	// MaxEntries and MaxBytes bound a [MemoryTaskStore]. 0 means 10,000 and 256 MiB.
	MaxEntries, MaxBytes int

	Logger *slog.Logger // is told of damaged files, and of failures to remove old entries
}

// OpenTaskStore opens the store that a config names: "memory" or "", "file:" and a
// folder, or a postgres:// URL. For the last, the program must import a driver,
// such as github.com/jackc/pgx/v5/stdlib, and the store is a [SharedStore].
func OpenTaskStore(ctx context.Context, location string, opts *StoreOptions) (TaskStore, error) {
	return openStore(cmp.Or(location, "memory"), "the store",
		func() TaskStore { return MemoryTaskStore(opts) },
		func(dir string) (TaskStore, error) { return FileTaskStore(dir, opts) },
		func() (TaskStore, error) { return publicShared(task.OpenSQL(ctx, location, (*task.Options)(opts))) })
}

// openStore opens the kind of store that a location names.
func openStore[S any](location, what string, inMemory func() S, inFiles func(dir string) (S, error), inSQL func() (S, error)) (none S, _ error) {
	switch dir, isFile := strings.CutPrefix(location, "file:"); {
	case location == "memory":
		return inMemory(), nil
	case isFile && dir != "":
		return inFiles(dir)
	case task.IsPostgres(location):
		return inSQL()
	}
	return none, fmt.Errorf(`%s must be "memory", "file:" and a folder, or a postgres:// URL`, what)
}

// MemoryTaskStore returns a store that lasts as long as the process. When it is full
// it drops the finished tasks and conversations that changed longest ago, then
// waiting tasks, and never a working one.
func MemoryTaskStore(opts *StoreOptions) TaskStore {
	return publicStore{task.InMemory((*task.Options)(opts))}
}

// FileTaskStore opens a store in a folder, which it makes if need be. Each task and
// conversation is a file that only its owner can read, and each save is atomic and
// synced. A damaged file is renamed to end in .damaged, and the rest go on. One
// process at a time can have the folder open.
func FileTaskStore(dir string, opts *StoreOptions) (TaskStore, error) {
	store, err := task.InFiles(dir, (*task.Options)(opts))
	if err != nil {
		return nil, err
	}
	return publicStore{store}, nil
}

// A SharedStore is a store that replicas can share.
type SharedStore interface {
	TaskStore
	Ledger
}

// SQLTaskStore returns a store in a PostgreSQL database. It makes or upgrades its
// tables, whose names start with toolmux_, also where several replicas start at
// once. Closing the store leaves db open.
func SQLTaskStore(ctx context.Context, db *sql.DB, opts *StoreOptions) (SharedStore, error) {
	return publicShared(task.InSQL(ctx, db, (*task.Options)(opts)))
}

func publicShared(store task.Shared, err error) (SharedStore, error) {
	if err != nil {
		return nil, err
	}
	return struct {
		publicStore
		Ledger
	}{publicStore{store}, store}, nil
}

// A publicStore is one of the library's stores as a [TaskStore].
type publicStore struct{ task.Full }

func (s publicStore) PatchConversation(ctx context.Context, owner, id string, p ConversationPatch) error {
	return s.Full.PatchConversation(ctx, owner, id, task.Patch(p))
}

func (s publicStore) ListConversations(ctx context.Context, owner string) (list []ConversationInfo, err error) {
	found, err := s.Full.ListConversations(ctx, owner)
	for _, info := range found {
		list = append(list, ConversationInfo(info))
	}
	return list, err
}

func (s publicStore) LoadTask(ctx context.Context, id string) (*StoredTask, error) {
	t, err := s.Full.LoadTask(ctx, id)
	return (*StoredTask)(t), err
}

func (s publicStore) SaveTask(ctx context.Context, t *StoredTask) error {
	return s.Full.SaveTask(ctx, (*task.Stored)(t))
}

func (s publicStore) ListTasks(ctx context.Context, q TaskQuery) (page []*StoredTask, total int, err error) {
	query := task.Query{Owner: q.Owner, ContextID: q.ContextID, State: q.State, Since: q.Since, Limit: q.Limit, After: (*task.Stored)(q.After)}
	tasks, total, err := s.Full.ListTasks(ctx, query)
	for _, t := range tasks {
		page = append(page, (*StoredTask)(t))
	}
	return page, total, err
}

// A runnerStore is any [TaskStore] as the runner of tasks takes it.
type runnerStore struct{ TaskStore }

func (s runnerStore) LoadTask(ctx context.Context, id string) (*task.Stored, error) {
	t, err := s.TaskStore.LoadTask(ctx, id)
	return (*task.Stored)(t), err
}

func (s runnerStore) SaveTask(ctx context.Context, t *task.Stored) error {
	return s.TaskStore.SaveTask(ctx, (*StoredTask)(t))
}

func (s runnerStore) ListTasks(ctx context.Context, q task.Query) (page []*task.Stored, total int, err error) {
	tasks, total, err := s.TaskStore.ListTasks(ctx, TaskQuery{q.Owner, q.ContextID, q.State, q.Since, q.Limit, (*StoredTask)(q.After)})
	for _, t := range tasks {
		page = append(page, (*task.Stored)(t))
	}
	return page, total, err
}

// A TokenStore keeps sign-ins, one entry for each caller and server. The caller is a
// [Caller]'s name, or "" for the sign-in that callers share. The server is a hash of its name,
// URL and client, in hex. An entry is secret. The methods may be called concurrently.
type TokenStore interface {
	// LoadToken returns an entry, or nil and no error if there is none.
	LoadToken(ctx context.Context, caller, server string) ([]byte, error)
	// UpdateToken calls update once with the entry, or with nil, and stores what that returns.
	// Nil removes the entry, and an error leaves it and is returned. Until then every other update
	// of the entry waits, in all processes: update may spend a refresh token, which works only once.
	UpdateToken(ctx context.Context, caller, server string, update func(old []byte) ([]byte, error)) error
	// Close releases what the store has opened. A toolkit does not close a store that it is given.
	Close() error
}

// TokenConfig is the tokens section of a config: where sign-ins are kept. It is read once, by [New].
type TokenConfig struct {
	Store string `json:"store" config:"file"` // "memory", "file:" and a folder, or a postgres:// URL
	Key   string `json:"key"`                 // encrypts the tokens in PostgreSQL; at least 16 characters
}

// OpenTokenStore opens the store that a config names. For PostgreSQL, the program must
// import a driver, such as github.com/jackc/pgx/v5/stdlib.
func OpenTokenStore(ctx context.Context, c TokenConfig) (TokenStore, error) {
	return openStore(c.Store, "the token store", MemoryTokenStore,
		func(dir string) (TokenStore, error) { return FileTokenStore(dir), nil },
		func() (TokenStore, error) {
			return sqlTokenStore(c.Key, func() (task.Shared, error) { return task.OpenSQL(ctx, c.Store, nil) })
		})
}

// MemoryTokenStore returns a store that lasts as long as the process.
func MemoryTokenStore() TokenStore { return new(signin.Memory) }

// FileTokenStore returns a store in a folder, which is made when it is first needed. Each entry
// is a file that only its owner can read, and is not encrypted. Processes can share the folder.
func FileTokenStore(dir string) TokenStore { return signin.Files(dir) }

// SQLTokenStore returns a store in a PostgreSQL database, which replicas can share. It encrypts
// each entry with the key, and makes its table as [SQLTaskStore] does. Closing it leaves db open.
func SQLTokenStore(ctx context.Context, db *sql.DB, key string) (TokenStore, error) {
	return sqlTokenStore(key, func() (task.Shared, error) { return task.InSQL(ctx, db, nil) })
}

func sqlTokenStore(key string, open func() (task.Shared, error)) (TokenStore, error) {
	if len(key) < seal.MinSecret {
		return nil, fmt.Errorf("tokens in PostgreSQL need a key of at least %d characters; %s", seal.MinSecret, seal.HowToMakeSecret)
	}
	store, err := open()
	if err != nil {
		return nil, fmt.Errorf("the token store: %w", err)
	}
	return task.TokensIn(store, key), nil
}
