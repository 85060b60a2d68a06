package task

import (
	"bufio"
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/gofrs/flock"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/sys/atomicfile"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// InFiles opens a store in a folder, which it makes if need be.
func InFiles(dir string, opts *Options) (Full, error) {
	s := newLocalStore(opts)
	dir, err := filepath.Abs(dir)
	if err == nil {
		s.files = &taskFiles{dir, flock.New(filepath.Join(dir, ".lock")), s.opts.Logger, map[storeKey]error{}}
		err = s.open()
	}
	if err != nil {
		return nil, fmt.Errorf("task store %s: %w", dir, err)
	}
	return s, nil
}

func (s *localStore) open() error {
	if err := os.MkdirAll(s.files.dir, 0o700); err != nil {
		return err
	}
	switch locked, err := s.files.lock.TryLock(); {
	case err != nil:
		return err
	case !locked:
		return errors.New("it is open already, perhaps in another process; replicas need a PostgreSQL store")
	}
	entries, err := s.files.scan()
	if err != nil {
		return errors.Join(err, s.Close())
	}
	slices.SortFunc(entries, compareEntries)
	for _, e := range entries {
		s.replace(e.key, e)
	}
	s.prune()
	return nil
}

// taskFiles is a folder of files in JSON Lines: a fileHeader, and then the data or, in a log, its records.
type taskFiles struct {
	dir  string
	lock *flock.Flock
	log  *slog.Logger

	// unreadable holds the files, such as those of a later version, that scan had to
	// pass over. They are neither read nor replaced.
	unreadable map[storeKey]error
}

type fileHeader struct {
	Version int `json:"version"`
	*Stored
}

const (
	fileVersion         = 1
	fileSuffix, fileNew = ".jsonl", ".new"
	fileDamaged         = ".damaged"
)

var errDamaged = errors.New("the file is damaged")

// path never holds an id, which a caller may have chosen.
func (f *taskFiles) path(key storeKey) string {
	return filepath.Join(f.dir, hex.EncodeToString(key[:])+fileSuffix)
}

// scan reads every header, and removes the files of writes that never finished.
func (f *taskFiles) scan() (entries []*storeEntry, err error) {
	files, err := os.ReadDir(f.dir)
	if err != nil {
		return nil, err
	}
	for _, file := range files {
		name, unfinished := strings.CutSuffix(file.Name(), fileNew)
		name, ours := strings.CutSuffix(name, fileSuffix)
		sum, err := hex.DecodeString(name)
		if !ours || err != nil || len(sum) != len(storeKey{}) {
			continue
		}
		key := storeKey(sum)
		if unfinished {
			_ = os.Remove(f.path(key) + fileNew) // if it stays, the next write replaces it
			continue
		}
		switch e, err := f.read(key, false); {
		case errors.Is(err, errDamaged):
			f.setAside(key, err)
		case err != nil:
			f.unreadable[key] = err
			f.log.Warn("a stored file can't be read", "error", err)
		default:
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func (f *taskFiles) read(key storeKey, withData bool) (*storeEntry, error) {
	file, err := os.Open(f.path(key))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%w: it has been removed", errDamaged)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	r := bufio.NewReaderSize(textfile.NewReader(file), 512)
	line, err := r.ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	t := &storeEntry{key: key}
	header, latest := fileHeader{Stored: &t.Stored}, fileVersion
	err = json.Unmarshal(line, &header)
	if t.State == "" {
		latest = logVersion
	}
	switch {
	case header.Version > latest:
		return nil, fmt.Errorf("%s has format version %d, and this program reads up to %d", file.Name(), header.Version, latest)
	case err != nil:
		return nil, fmt.Errorf("%w: its header: %w", errDamaged, err)
	case t.Revision < 1 || t.State != "" && key != taskKey(t.ID) || t.State == "" && key != conversationKey(t.Owner, t.ID):
		return nil, fmt.Errorf("%w: its header is incomplete, or is that of another file", errDamaged)
	case header.Version == logVersion:
		return t, readLog(file, int64(len(line)), t, withData)
	case !withData:
		return t, nil
	}
	t.Data, err = io.ReadAll(r)
	if err != nil {
		return nil, err
	}
	t.Data = bytes.TrimSuffix(t.Data, []byte("\n"))
	if !rawjson.Valid(t.Data) {
		return nil, fmt.Errorf("%w: its data is not JSON", errDamaged)
	}
	return t, nil
}

func (f *taskFiles) write(key storeKey, t *Stored) error {
	header, err := json.Marshal(fileHeader{fileVersion, t})
	if err != nil {
		return err
	}
	return f.replace(key, slices.Concat(header, []byte("\n"), t.Data, []byte("\n")))
}

// replace replaces the file of key. The new name is durable once sync has returned.
func (f *taskFiles) replace(key storeKey, content []byte) error {
	return atomicfile.WriteVia(f.path(key)+fileNew, f.path(key), content)
}

func (f *taskFiles) sync() error {
	if runtime.GOOS == "windows" { // it can't sync a folder
		return nil
	}
	dir, err := os.Open(f.dir)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

func (f *taskFiles) remove(key storeKey) {
	if err := os.Remove(f.path(key)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		f.log.Warn("an old stored file can't be removed", "error", err)
	}
}

// setAside keeps a damaged file for a person to look at.
func (f *taskFiles) setAside(key storeKey, reason error) {
	f.log.Warn("a stored file is set aside", "file", f.path(key), "error", reason)
	_ = atomicfile.Rename(f.path(key), f.path(key)+fileDamaged)
}
