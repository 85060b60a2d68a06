package task

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

func (s *localStore) LoadConversation(_ context.Context, owner, id string) ([]byte, int64, error) {
	t, err := s.load(conversationKey(owner, id))
	if t == nil {
		return nil, 0, err
	}
	return t.Data, t.Revision, nil
}

func (s *localStore) SaveConversation(_ context.Context, owner, id string, data []byte, revision int64) error {
	if s.files == nil {
		data = bytes.Clone(data) // a patch changes it in place
	}
	return s.save(conversationKey(owner, id), Stored{ID: id, Owner: owner, Updated: time.Now(), Revision: revision, Data: data}, ErrConversationChanged)
}

func (s *localStore) PatchConversation(_ context.Context, owner, id string, p Patch) error {
	if err := p.check(); err != nil {
		return err
	}
	defer s.prune()
	e, unlock, err := s.lock(conversationKey(owner, id))
	defer unlock()
	if err != nil {
		return err
	}
	if e == nil || e.Revision != p.Revision {
		return ErrConversationChanged
	}
	next := *e
	next.Revision, next.Updated = e.Revision+1, time.Now().UTC()
	if s.files != nil {
		return s.patchFile(e, &next, &p)
	}
	switch size := p.Keep + len(p.Data); {
	case len(e.Data) != p.Size:
		return ErrConversationChanged
	case size > s.opts.MaxBytes:
		return s.tooLarge(size)
	}
	next.Data = append(e.Data[:p.Keep], p.Data...)
	s.replace(e.key, &next)
	return nil
}

// patchFile adds a patch to a conversation's log. It writes the file anew if that is not
// a log yet, or if most of it has been replaced by later patches.
func (s *localStore) patchFile(e, next *storeEntry, p *Patch) error {
	if e.log.file > 0 && e.log.file < 2*int64(e.log.data)+maxLogWaste {
		if e.log.data != p.Size {
			return ErrConversationChanged
		}
		if err := s.files.appendLog(next, p); err != nil {
			return err
		}
		s.replace(e.key, next)
		return nil
	}
	stored, err := s.read(e)
	if err != nil {
		return err
	}
	if stored == nil || len(stored.Data) != p.Size {
		return ErrConversationChanged
	}
	if err := s.files.writeLog(next, append(stored.Data[:p.Keep], p.Data...)); err != nil {
		return err
	}
	s.replace(e.key, next)
	return s.files.sync()
}

func (s *localStore) ListConversations(_ context.Context, owner string) (list []ConversationInfo, _ error) {
	s.prune()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errStoreClosed
	}
	for _, e := range slices.Backward(s.byAge) {
		if e.State == "" && e.Owner == owner {
			list = append(list, ConversationInfo{e.ID, e.Updated})
		}
	}
	return list, nil
}

func (s *localStore) DeleteConversation(_ context.Context, owner, id string) error {
	key := conversationKey(owner, id)
	_, unlock, err := s.lock(key)
	defer unlock()
	if err != nil {
		return err
	}
	if s.files == nil {
		s.replace(key, nil)
		return nil
	}
	for _, path := range []string{s.files.path(key) + fileDamaged, s.files.path(key)} {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.replace(key, nil)
	return s.files.sync()
}
