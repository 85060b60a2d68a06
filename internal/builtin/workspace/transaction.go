package workspace

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

var errTooLarge = fmt.Errorf("too large to change: the limit is %d MiB", maxFileSize>>20)

// A transaction changes files in memory, and then all of them on disk or none.
type transaction struct {
	w      *Workspace
	root   *os.Root
	files  []*file
	byName map[string][]*file // in lower case, as some file systems read names
}

// A file is what a name holds in a transaction.
type file struct {
	name   string
	exists bool
	data   []byte
	like   fs.FileInfo // whose mode and owner it gets; nil for the defaults

	oldInfo fs.FileInfo // nil if there was no such file
	oldData []byte
}

// change runs edit with no other change under way, and commits what it did.
func (w *Workspace) change(ctx context.Context, edit func(*transaction) error) error {
	select {
	case w.changing <- struct{}{}:
		defer func() { <-w.changing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	root, err := os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	unlock, err := lockFolder(ctx, w.dir)
	if err != nil {
		return err
	}
	defer unlock()
	tx := &transaction{w: w, root: root, byName: map[string][]*file{}}
	if err := cmp.Or(edit(tx), ctx.Err()); err != nil {
		return err
	}
	return tx.commit()
}

// file returns the file that path leads to, which need not exist.
func (tx *transaction) file(path string) (*file, error) {
	name, err := tx.w.resolve(path)
	if err != nil {
		return nil, err
	}
	if given, _ := tx.w.local(path); given != name && tx.byName[strings.ToLower(given)] != nil {
		return nil, fmt.Errorf("%s is a link that this patch deletes; use the name in another patch", path)
	}
	return tx.entry(name)
}

// entry returns what is at name, which may be a link.
func (tx *transaction) entry(name string) (*file, error) {
	info, err := tx.root.Lstat(name)
	if err != nil && !os.IsNotExist(err) {
		return nil, plain(name, err)
	}
	key := strings.ToLower(name)
	for _, f := range tx.byName[key] {
		if f.name == name || os.SameFile(f.oldInfo, info) {
			return f, nil
		}
	}
	f := &file{name: name, exists: info != nil, oldInfo: info}
	if f.exists && info.Mode().Type() != fs.ModeSymlink {
		f.data, err = readAll(tx.root, name)
		if err != nil {
			return nil, err
		}
		f.oldData, f.like = f.data, info
	}
	tx.files, tx.byName[key] = append(tx.files, f), append(tx.byName[key], f)
	return f, nil
}

func readAll(root *os.Root, name string) ([]byte, error) {
	f, info, err := open(root, name)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	if info.IsDir() {
		return nil, fmt.Errorf("%s is a folder", name)
	}
	if info.Size() > maxFileSize {
		return nil, plain(name, errTooLarge)
	}
	return io.ReadAll(f)
}

func (tx *transaction) existing(path string) (*file, error) {
	f, err := tx.file(path)
	if err == nil && !f.exists {
		return nil, plain(path, fs.ErrNotExist)
	}
	return f, err
}

// create makes a new file with the data and the mode of from.
func (tx *transaction) create(path string, from *file) error {
	f, err := tx.file(path)
	if err != nil {
		return err
	}
	if f.exists {
		return fmt.Errorf("%s exists already; update it, or delete it first", path)
	}
	f.exists, f.data, f.like = true, from.data, cmp.Or(from.like, f.like)
	return nil
}

// remove deletes a file, or a link and not what it leads to.
func (tx *transaction) remove(path string) error {
	name, err := tx.w.local(path)
	if err != nil {
		return err
	}
	dir, err := tx.w.resolve(filepath.Dir(name))
	if err != nil {
		return err
	}
	f, err := tx.entry(filepath.Join(dir, filepath.Base(name)))
	if err != nil {
		return err
	}
	if !f.exists {
		return plain(path, fs.ErrNotExist)
	}
	f.exists, f.data = false, nil
	return nil
}

func (f *file) changed() bool {
	return f.exists != (f.oldInfo != nil) || !bytes.Equal(f.data, f.oldData) || f.exists && f.like != f.oldInfo
}
