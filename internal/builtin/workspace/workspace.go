// Package workspace reads, changes and searches the files under one folder, and no others.
package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

const (
	maxPath     = 4096
	maxLinks    = 40
	maxFileSize = 64 << 20 // of a file that is held in memory
)

// A Workspace is a root folder. It holds nothing open between calls, and is safe
// for concurrent use.
//
// Paths are resolved by name, which gives clear errors and one name for each file.
// Each file is then opened through an os.Root, so a link that changes in between
// can't lead out either.
type Workspace struct {
	given, dir string        // the root as it was named, and without links
	changing   chan struct{} // holds a value during a change
}

// New returns the workspace at dir.
func New(dir string) (*Workspace, error) {
	given, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	dir, err = filepath.EvalSymlinks(given)
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	return &Workspace{given, dir, make(chan struct{}, 1)}, root.Close()
}

// Join makes a path absolute, from the root. It may lead anywhere.
func (w *Workspace) Join(path string) string {
	if filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(w.dir, path)
}

// local returns a path, which may be absolute, as a clean one from the root. It
// looks at no file.
func (w *Workspace) local(path string) (string, error) {
	if len(path) > maxPath {
		return "", fmt.Errorf("the path is longer than %d bytes", maxPath)
	}
	for _, root := range []string{w.dir, w.given} {
		name := filepath.Clean(path)
		if filepath.IsAbs(name) {
			name, _ = filepath.Rel(root, name)
		}
		if filepath.IsLocal(name) {
			return name, nil
		}
	}
	return "", w.outside(path)
}

// resolve is local with links followed, as far as the path exists.
func (w *Workspace) resolve(path string) (string, error) {
	name, err := w.local(path)
	if err != nil {
		return "", err
	}
	links := maxLinks
	name, err = w.local(followLinks(filepath.Join(w.dir, name), &links))
	if err != nil {
		return "", w.outside(path)
	}
	return name, nil
}

func (w *Workspace) outside(path string) error {
	return fmt.Errorf("%s is outside the root, %s", path, w.given)
}

// followLinks is filepath.EvalSymlinks for an absolute path that need not exist.
func followLinks(path string, budget *int) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if filepath.Dir(path) == path {
		return path
	}
	dir := followLinks(filepath.Dir(path), budget)
	path = filepath.Join(dir, filepath.Base(path))
	target, err := os.Readlink(path)
	if err != nil || *budget == 0 {
		return path
	}
	*budget--
	if !filepath.IsAbs(target) {
		target = filepath.Join(dir, target)
	}
	return followLinks(filepath.Clean(target), budget)
}

// open opens a file or a folder. It never waits, as opening a named pipe would.
func open(root *os.Root, name string) (*os.File, fs.FileInfo, error) {
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, nil, plain(name, err)
	}
	info, err := f.Stat()
	if err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		err = errors.New("not a regular file")
	}
	if err != nil {
		f.Close()
		return nil, nil, plain(name, err)
	}
	return f, info, nil
}

// plain words an error without the name of the system call or of a temporary file.
func plain(name string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Errorf("%s: %w", filepath.ToSlash(name), err)
}
