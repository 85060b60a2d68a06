package task

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
)

// A conversation is the base in its row, and then its patches in the order of keep. Each
// save removes the patches that it replaces whole. Each is one statement, and so atomic.

func (s *sqlStore) LoadConversation(ctx context.Context, owner, id string) (data []byte, revision int64, err error) {
	key := conversationKey(owner, id)
	err = s.each(ctx, func(rows *sql.Rows) error {
		var keep int
		var part sql.RawBytes
		if err := rows.Scan(&keep, &revision, &part); err != nil {
			return err
		}
		if keep < 0 || keep > len(data) {
			return fmt.Errorf("a patch is missing before revision %d", revision)
		}
		data = append(data[:keep], part...)
		return nil
	}, `SELECT keep, revision, data FROM (
			SELECT false AS patch, 0 AS keep, revision, base AS data FROM toolmux_conversations WHERE key = $1
			UNION ALL SELECT true, keep, revision, data FROM toolmux_conversation_patches WHERE key = $1
		) AS parts ORDER BY patch, keep`, key[:])
	if err != nil {
		return nil, 0, err
	}
	return data, revision, nil
}

func (s *sqlStore) SaveConversation(ctx context.Context, owner, id string, data []byte, revision int64) error {
	defer s.prune(ctx)
	key, ownerKey := conversationKey(owner, id), hashKey("owner", owner)
	return s.swap(ctx, ErrConversationChanged,
		`INSERT INTO toolmux_conversations (revision, key, updated, base, owner, id) VALUES ($1::bigint + 1, $2, now(), $3, $4, $5)`,
		`WITH saved AS (
			UPDATE toolmux_conversations SET revision = revision + 1, updated = now(), base = $3, size = NULL, owner = $4, id = $5
			WHERE revision = $1 AND key = $2 RETURNING key
		), replaced AS (DELETE FROM toolmux_conversation_patches WHERE key IN (SELECT key FROM saved))
		SELECT FROM saved`,
		revision, key[:], data, ownerKey[:], []byte(id))
}

func (s *sqlStore) PatchConversation(ctx context.Context, owner, id string, p Patch) error {
	if err := p.check(); err != nil {
		return err
	}
	defer s.prune(ctx)
	key, ownerKey := conversationKey(owner, id), hashKey("owner", owner)
	return s.swap(ctx, ErrConversationChanged, "", `WITH saved AS (
			UPDATE toolmux_conversations SET revision = revision + 1, updated = now(), size = $4::bigint + octet_length($5::bytea), owner = $6, id = $7
			WHERE revision = $1 AND key = $2 AND coalesce(size, octet_length(base)) = $3 RETURNING revision
		), replaced AS (DELETE FROM toolmux_conversation_patches WHERE key = $2 AND keep >= $4 AND EXISTS (SELECT FROM saved))
		INSERT INTO toolmux_conversation_patches SELECT $2, $4, revision, $5 FROM saved`,
		p.Revision, key[:], p.Size, p.Keep, append([]byte{}, p.Data...), ownerKey[:], []byte(id))
}

func (s *sqlStore) ListConversations(ctx context.Context, owner string) (list []ConversationInfo, err error) {
	if err := s.nameConversations(ctx); err != nil {
		return nil, err
	}
	ownerKey := hashKey("owner", owner)
	err = s.each(ctx, func(rows *sql.Rows) error {
		list = append(list, ConversationInfo{})
		return rows.Scan(&list[len(list)-1].ID, &list[len(list)-1].Updated)
	}, `SELECT id, updated FROM toolmux_conversations WHERE owner = $1 ORDER BY updated DESC, id DESC`, ownerKey[:])
	return list, err
}

// nameConversations gives the rows of the first version their owner and id, which only their
// data has. Upgrading the tables leaves that to the first list, so that it holds no lock for long.
func (s *sqlStore) nameConversations(ctx context.Context) error {
	for {
		var key, data []byte
		err := s.each(ctx, func(rows *sql.Rows) error { return rows.Scan(&key, &data) }, `SELECT key, base FROM toolmux_conversations WHERE owner IS NULL LIMIT 1`)
		if key == nil || err != nil {
			return err
		}
		var named struct{ Owner, ID string }
		_ = json.Unmarshal(data, &named)
		ownerKey := hashKey("owner", named.Owner)
		if want := conversationKey(named.Owner, named.ID); !bytes.Equal(key, want[:]) { // it is nobody's until its next save
			ownerKey = storeKey{}
		}
		if _, err := s.exec(ctx, `UPDATE toolmux_conversations SET owner = $2, id = $3 WHERE key = $1 AND owner IS NULL`, key, ownerKey[:], []byte(named.ID)); err != nil {
			return err
		}
	}
}

func (s *sqlStore) DeleteConversation(ctx context.Context, owner, id string) error {
	key := conversationKey(owner, id)
	_, err := s.exec(ctx, `DELETE FROM toolmux_conversations WHERE key = $1`, key[:])
	return err
}
