package task

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"
)

// OpenSQL connects to a PostgreSQL URL, with a driver that the program has imported.
func OpenSQL(ctx context.Context, location string, opts *Options) (Shared, error) {
	db, err := openPool(location)
	if err != nil {
		return nil, err
	}
	return newSQLStore(ctx, db, opts, db.Close)
}

// InSQL returns a store in a database, and makes or upgrades its tables. Closing the store leaves db open.
func InSQL(ctx context.Context, db *sql.DB, opts *Options) (Shared, error) {
	return newSQLStore(ctx, db, opts, func() error { return nil })
}

func newSQLStore(ctx context.Context, db *sql.DB, opts *Options, closeDB func() error) (Shared, error) {
	s := &sqlStore{db: db, opts: opts.withDefaults(), close: closeDB}
	if err := s.migrate(ctx); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// A Shared store is also a ledger of used answers.
type Shared interface {
	Full
	Spend(ctx context.Context, id string, expires time.Time) (first bool, err error)
}

type sqlStore struct {
	db        *sql.DB
	opts      Options
	close     func() error
	nextPrune atomic.Pointer[time.Time] // nil for now
}

// sqlPruneBatch is how many rows of a table are removed at a time, so that no request waits long.
const sqlPruneBatch = 2000

// exec returns the number of rows that a statement has changed.
func (s *sqlStore) exec(ctx context.Context, statement string, args ...any) (n int64, err error) {
	err = withConn(ctx, s.db, func(ctx context.Context, conn *sql.Conn) error {
		result, err := conn.ExecContext(ctx, statement, args...)
		if err == nil {
			n, err = result.RowsAffected()
		}
		return err
	})
	return n, err
}

// swap inserts a row at revision 0 and updates it otherwise. The revision is $1.
func (s *sqlStore) swap(ctx context.Context, conflict error, insert, update string, revision int64, args ...any) error {
	if revision == 0 {
		update = insert + ` ON CONFLICT DO NOTHING`
	}
	n, err := s.exec(ctx, update, append([]any{revision}, args...)...)
	if err == nil && n == 0 {
		return conflict
	}
	return err
}

// each calls scan for each row of a query.
func (s *sqlStore) each(ctx context.Context, scan func(*sql.Rows) error, query string, args ...any) error {
	return withConn(ctx, s.db, func(ctx context.Context, conn *sql.Conn) error {
		rows, err := conn.QueryContext(ctx, query, args...)
		if err != nil {
			return err
		}
		defer rows.Close()
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	})
}

func (s *sqlStore) tasks(ctx context.Context, condition string, args ...any) (tasks []*Stored, err error) {
	err = s.each(ctx, func(rows *sql.Rows) error {
		t := &Stored{}
		tasks = append(tasks, t)
		return rows.Scan(&t.ID, &t.Owner, &t.ContextID, &t.State, &t.Runner, &t.Updated, &t.Revision, &t.Data)
	}, `SELECT id, owner, context_id, state, runner, updated, revision, data FROM toolmux_tasks WHERE `+condition, args...)
	return tasks, err
}

func (s *sqlStore) LoadTask(ctx context.Context, id string) (*Stored, error) {
	tasks, err := s.tasks(ctx, `id = $1`, id)
	if len(tasks) == 0 || err != nil {
		return nil, err
	}
	return tasks[0], nil
}

func (s *sqlStore) SaveTask(ctx context.Context, t *Stored) error {
	return s.swap(ctx, ErrChanged,
		`INSERT INTO toolmux_tasks (revision, id, owner, context_id, state, runner, updated, data) VALUES ($1::bigint + 1, $2, $3, $4, $5, $6, $7, $8)`,
		`UPDATE toolmux_tasks SET revision = revision + 1, owner = $3, context_id = $4, state = $5, runner = $6, updated = $7, data = $8
		WHERE revision = $1 AND id = $2`,
		t.Revision, t.ID, t.Owner, t.ContextID, t.State, t.Runner, t.Updated, t.Data)
}

func (s *sqlStore) ListTasks(ctx context.Context, q Query) (page []*Stored, total int, err error) {
	conditions, args := []string{`owner = $1`}, []any{q.Owner}
	add := func(wanted bool, condition string, value any) {
		if wanted {
			args = append(args, value)
			conditions = append(conditions, fmt.Sprintf("%s $%d", condition, len(args)))
		}
	}
	add(q.ContextID != "", `context_id =`, q.ContextID)
	add(q.State != "", `state =`, q.State)
	add(!q.Since.IsZero(), `updated >=`, q.Since)
	where := strings.Join(conditions, " AND ")
	if err := s.each(ctx, func(rows *sql.Rows) error { return rows.Scan(&total) }, `SELECT count(*) FROM toolmux_tasks WHERE `+where, args...); err != nil {
		return nil, 0, err
	}
	if q.After != nil {
		args = append(args, q.After.Updated, q.After.ID)
		where += fmt.Sprintf(` AND (updated, id) < ($%d, $%d)`, len(args)-1, len(args))
	}
	page, err = s.tasks(ctx, fmt.Sprintf(`%s ORDER BY updated DESC, id DESC LIMIT %d`, where, q.Limit), args...)
	return page, total, err
}

// Lease goes by the database's clock, so the replicas' need not agree. The order makes
// the planner take the index of working tasks, even before the table has statistics.
func (s *sqlStore) Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error) {
	defer s.prune(ctx)
	tasks := map[string]int64{}
	return tasks, s.each(ctx, func(rows *sql.Rows) error {
		var id string
		var revision int64
		err := rows.Scan(&id, &revision)
		tasks[id] = revision
		return err
	}, `WITH renewed AS (
			INSERT INTO toolmux_leases VALUES ($1, now() + make_interval(secs => $2))
			ON CONFLICT (runner) DO UPDATE SET expires = excluded.expires)
		SELECT id, revision FROM toolmux_tasks WHERE runner <> ''
		AND runner <> ALL (ARRAY(SELECT runner FROM toolmux_leases WHERE runner <> $1 AND expires > now()))
		ORDER BY runner`,
		runner, d.Seconds())
}

func (s *sqlStore) Spend(ctx context.Context, id string, expires time.Time) (bool, error) {
	defer s.prune(ctx)
	key := hashKey("answer", id)
	n, err := s.exec(ctx, `INSERT INTO toolmux_ledger VALUES ($1, $2) ON CONFLICT DO NOTHING`, key[:], expires)
	return n == 1, err
}

// prune removes old rows, once a minute unless the retention is shorter or more are left.
func (s *sqlStore) prune(ctx context.Context) {
	period := time.Minute
	if s.opts.Retention > 0 {
		period = min(period, s.opts.Retention)
	}
	due, now := s.nextPrune.Load(), time.Now()
	if due != nil && now.Before(*due) || !s.nextPrune.CompareAndSwap(due, new(now.Add(period))) {
		return
	}
	remove := func(table, key, condition string, age time.Duration) {
		n, err := s.exec(ctx, fmt.Sprintf(`DELETE FROM %[1]s WHERE %[2]s IN (
			SELECT %[2]s FROM %[1]s WHERE %[3]s < now() - make_interval(secs => $1) LIMIT %[4]d FOR UPDATE SKIP LOCKED)`,
			table, key, condition, sqlPruneBatch), age.Seconds())
		if err != nil && ctx.Err() == nil {
			s.opts.Logger.Warn("old rows can't be removed", "table", table, "error", err)
		} else if n == sqlPruneBatch {
			s.nextPrune.Store(nil)
		}
	}
	remove("toolmux_leases", "runner", "expires", 0)
	remove("toolmux_ledger", "key", "expires", time.Hour) // a replica with a slow clock still accepts the state
	if s.opts.Retention > 0 {
		remove("toolmux_tasks", "id", "runner = '' AND updated", s.opts.Retention)
		remove("toolmux_conversations", "key", "updated", s.opts.Retention)
	}
}

func (s *sqlStore) Close() error { return s.close() }
