package task

import (
	"context"
	"crypto/cipher"
	"database/sql"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/toolmux/toolmux/internal/ask/seal"
)

// Tokens keeps sign-ins in a database, encrypted. It is here since it shares the tables' versions.
type Tokens struct {
	*sqlStore
	aead cipher.AEAD
}

// An entry is this version, then AES-GCM (nonce, text, tag), bound to the row's key.
const tokenVersion = 1

// TokensIn returns the sign-ins in the database of a store from [OpenSQL] or [InSQL].
func TokensIn(store Shared, secret string) *Tokens {
	s, _ := store.(*sqlStore)
	return &Tokens{s, seal.Cipher("toolmux tokens", secret)}
}

// LoadToken returns an entry, or nil if there is none.
func (t *Tokens) LoadToken(ctx context.Context, caller, server string) (data []byte, err error) {
	key := hashKey("token", server, caller)
	err = withConn(ctx, t.db, func(ctx context.Context, conn *sql.Conn) error {
		data, err = t.open(conn.QueryRowContext(ctx, selectToken, key[:]), key[:])
		return err
	})
	return data, err
}

const selectToken = `SELECT data FROM toolmux_tokens WHERE key = $1`

func (t *Tokens) open(row *sql.Row, key []byte) ([]byte, error) {
	var sealed []byte
	switch err := row.Scan(&sealed); {
	case errors.Is(err, sql.ErrNoRows):
		return nil, nil
	case err != nil:
		return nil, err
	case len(sealed) == 0 || sealed[0] != tokenVersion:
		return nil, errors.New("a token is damaged, or from a later version")
	}
	data, err := t.aead.Open(nil, nil, sealed[1:], key)
	if err != nil { // to take it for none would let a replica with a mistyped key overwrite it
		return nil, errors.New("a token was stored with another key; give every replica the same one, or empty the table toolmux_tokens")
	}
	return data, nil
}

// UpdateToken replaces an entry by what update returns, while no other session can.
func (t *Tokens) UpdateToken(ctx context.Context, caller, server string, update func([]byte) ([]byte, error)) error {
	// An update may wait for an issuer, or for another replica that does, so only the wait for a connection has the usual bound.
	return withConn(ctx, t.db, func(_ context.Context, conn *sql.Conn) error {
		return t.update(ctx, conn, hashKey("token", server, caller), update)
	})
}

func (t *Tokens) update(ctx context.Context, conn *sql.Conn, key storeKey, update func([]byte) ([]byte, error)) error {
	tx, err := conn.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return fmt.Errorf("connecting to the database: %w", err)
	}
	defer tx.Rollback() //nolint:errcheck // it fails after a commit
	// Unlike FOR UPDATE, this also locks a row that does not exist yet.
	if _, err := tx.ExecContext(ctx, `SELECT pg_advisory_xact_lock($1)`, int64(binary.BigEndian.Uint64(key[:]))); err != nil {
		return err
	}
	// This fails on a read-only standby, before update has spent a refresh token.
	data, err := t.open(tx.QueryRowContext(ctx, selectToken+` FOR UPDATE`, key[:]), key[:])
	if err != nil {
		return err
	}
	data, err = update(data)
	switch {
	case err != nil:
		return err
	case data == nil:
		_, err = tx.ExecContext(ctx, `DELETE FROM toolmux_tokens WHERE key = $1`, key[:])
	default:
		_, err = tx.ExecContext(ctx, `INSERT INTO toolmux_tokens VALUES ($1, now(), $2) ON CONFLICT (key) DO UPDATE SET updated = now(), data = $2`,
			key[:], t.aead.Seal([]byte{tokenVersion}, nil, data, key[:]))
	}
	if err == nil {
		err = tx.Commit()
	}
	if err != nil {
		return errors.New(err.Error()) // withConn must not take it for a reason to call update again
	}
	return nil
}
