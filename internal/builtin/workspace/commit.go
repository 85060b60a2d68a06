package workspace

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/toolmux/toolmux/internal/sys/atomicfile"
)

// A commit is the steps that put a transaction on disk, and the way back from each.
type commit struct {
	root  *os.Root
	undo  []func() error
	trash []string // removed files, kept under other names until all has gone well
}

// commit first writes each new content beside its file, which is what may fail for
// want of room or of rights, and only then renames. A reader sees a file's old
// content or its new one, never a part.
func (tx *transaction) commit() error {
	c := commit{root: tx.root}
	if err := c.run(slices.DeleteFunc(tx.files, func(f *file) bool { return !f.changed() })); err != nil {
		for _, undo := range slices.Backward(c.undo) {
			if undoErr := undo(); undoErr != nil && !errors.Is(undoErr, fs.ErrNotExist) {
				err = fmt.Errorf("%w; and a change before it could not be undone: %w", err, undoErr)
			}
		}
		return err
	}
	for _, name := range c.trash {
		_ = c.root.Remove(name)
	}
	return nil
}

func (c *commit) run(files []*file) error {
	temps := make([]string, len(files))
	for i, f := range files {
		temps[i] = tempName(f.name)
		if f.exists {
			if err := c.stage(f, temps[i]); err != nil {
				return plain(f.name, err)
			}
		}
	}
	for i, f := range files {
		if err := c.swap(f, temps[i]); err != nil {
			return plain(f.name, err)
		}
	}
	return nil
}

func tempName(name string) string {
	return filepath.Join(filepath.Dir(name), ".toolmux-"+rand.Text())
}

func (c *commit) stage(f *file, temp string) error {
	if f.oldInfo != nil {
		// A rename would replace a file that its owner has made read-only.
		probe, err := c.root.OpenFile(f.name, os.O_WRONLY, 0)
		if err == nil {
			probe.Close()
		} else if errors.Is(err, fs.ErrPermission) || f.oldInfo.Mode().Type() == fs.ModeSymlink {
			return err
		}
	}
	if err := c.makeFolder(filepath.Dir(f.name)); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return c.root.Remove(temp) })
	return c.write(temp, f.data, f.like)
}

func (c *commit) makeFolder(dir string) error {
	if _, err := c.root.Stat(dir); !errors.Is(err, fs.ErrNotExist) || dir == "." {
		return err
	}
	if err := c.makeFolder(filepath.Dir(dir)); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error { return c.root.Remove(dir) })
	return c.root.Mkdir(dir, 0o777)
}

// write makes a new file with the mode and the owner of like, which may be nil.
func (c *commit) write(name string, data []byte, like fs.FileInfo) error {
	mode := fs.FileMode(0o666)
	if like != nil {
		mode = 0o600 // nobody else reads it before it has the right mode
	}
	f, err := c.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err == nil && like != nil {
		copyOwner(f, like)
		err = f.Chmod(like.Mode())
	}
	return cmp.Or(err, f.Sync(), f.Close())
}

// swap puts temp in the file's place or, to remove the file, the file in temp's.
func (c *commit) swap(f *file, temp string) error {
	from, to := temp, f.name
	if !f.exists {
		from, to = to, from
		c.trash = append(c.trash, temp)
	}
	if err := c.rename(from, to); err != nil {
		return err
	}
	c.undo = append(c.undo, func() error {
		if !f.exists || f.oldInfo == nil {
			return c.rename(to, from)
		}
		if err := c.write(temp, f.oldData, f.oldInfo); err != nil {
			return err
		}
		return c.rename(temp, f.name)
	})
	return nil
}

func (c *commit) rename(from, to string) error {
	return atomicfile.Retry(func() error { return c.root.Rename(from, to) })
}
