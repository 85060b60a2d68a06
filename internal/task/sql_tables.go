package task

import (
	"context"
	"database/sql"
	"fmt"
)

// sqlSteps holds the statements that lead to each version of the tables.
var sqlSteps = [][]string{{
	`CREATE TABLE toolmux_tasks (
		id text COLLATE "C" PRIMARY KEY, owner text NOT NULL, context_id text NOT NULL, state text NOT NULL,
		runner text NOT NULL, updated timestamptz NOT NULL, revision bigint NOT NULL, data bytea NOT NULL)`,
	`CREATE INDEX ON toolmux_tasks (owner, updated, id)`,
	`CREATE INDEX ON toolmux_tasks (owner, context_id)`,
	`CREATE INDEX ON toolmux_tasks (owner, state)`,
	`CREATE INDEX ON toolmux_tasks (updated)`,
	`CREATE INDEX ON toolmux_tasks (runner) WHERE runner <> ''`,
	`CREATE TABLE toolmux_conversations (key bytea PRIMARY KEY, updated timestamptz NOT NULL, revision bigint NOT NULL, data bytea NOT NULL)`,
	`CREATE INDEX ON toolmux_conversations (updated)`,
	`CREATE TABLE toolmux_leases (runner text PRIMARY KEY, expires timestamptz NOT NULL)`,
	`CREATE TABLE toolmux_ledger (key bytea PRIMARY KEY, expires timestamptz NOT NULL)`,
	`CREATE INDEX ON toolmux_ledger (expires)`,
}, {
	// The new name makes a replica of an earlier version fail, where it would otherwise overlook the patches.
	`ALTER TABLE toolmux_conversations RENAME COLUMN data TO base`,
	`ALTER TABLE toolmux_conversations ADD COLUMN owner bytea, ADD COLUMN id bytea, ADD COLUMN size bigint`,
	`CREATE INDEX ON toolmux_conversations (owner)`,
	`CREATE TABLE toolmux_conversation_patches (
		key bytea REFERENCES toolmux_conversations ON DELETE CASCADE, keep bigint, revision bigint, data bytea NOT NULL,
		PRIMARY KEY (key, keep, revision))`,
}, {
	`CREATE TABLE toolmux_tokens (key bytea PRIMARY KEY, updated timestamptz NOT NULL, data bytea NOT NULL)`,
}}

func (s *sqlStore) migrate(ctx context.Context) error {
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	run := func(statements ...string) {
		for _, statement := range statements {
			if err == nil {
				_, err = tx.ExecContext(ctx, statement)
			}
		}
	}
	// IF NOT EXISTS alone fails when two sessions race.
	run(`SELECT pg_advisory_xact_lock(hashtext('toolmux_schema'))`, `CREATE TABLE IF NOT EXISTS toolmux_schema (version integer PRIMARY KEY)`)
	var version int
	if err == nil {
		err = tx.QueryRowContext(ctx, `SELECT coalesce(max(version), 0) FROM toolmux_schema`).Scan(&version)
	}
	if version > len(sqlSteps) {
		return fmt.Errorf("the database's tables have version %d, and this program reads up to %d", version, len(sqlSteps))
	}
	for ; version < len(sqlSteps); version++ {
		run(sqlSteps[version]...)
		run(fmt.Sprintf(`INSERT INTO toolmux_schema VALUES (%d)`, version+1))
	}
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return fmt.Errorf("making the database's tables: %w", err)
	}
	return nil
}
