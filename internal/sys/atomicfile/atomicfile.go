// Package atomicfile replaces a file so that a reader, or a crash, finds the old content or the new.
package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Write is [os.WriteFile] by way of a temporary file in the same folder, which is private until it is complete.
func Write(path string, data []byte, perm fs.FileMode) error {
	f, err := Reserve(path, 0)
	if err != nil {
		return err
	}
	defer f.Discard()
	return f.Commit(data, perm)
}

// WriteVia is [Write] for a private file, by way of a temporary one whose name the caller chooses,
// and so can remove after a crash. No other writer may use that name meanwhile.
func WriteVia(tempPath, path string, data []byte) error {
	temp, err := os.OpenFile(tempPath, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, private)
	if err != nil {
		return err
	}
	f := &File{temp, path}
	defer f.Discard()
	return f.Commit(data, private)
}

// private is the mode that a temporary file starts with.
const private = 0o600

// A File is the temporary file that is to replace another.
type File struct {
	temp *os.File // nil once it has taken the other's place
	path string
}

// Reserve begins to replace the file at path, and claims size bytes of the disk for its content.
func Reserve(path string, size int) (*File, error) {
	temp, err := os.CreateTemp(filepath.Dir(path), ".*.tmp")
	if err != nil {
		return nil, err
	}
	f := &File{temp, path}
	if _, err := temp.Write(make([]byte, size)); err != nil {
		f.Discard()
		return nil, err
	}
	return f, nil
}

// Commit writes the content, and puts the file in place.
func (f *File) Commit(data []byte, perm fs.FileMode) error {
	_, err := f.temp.WriteAt(data, 0)
	if perm != private { // some network file systems refuse any change of mode
		err = errors.Join(err, f.temp.Chmod(perm))
	}
	err = errors.Join(err, f.temp.Truncate(int64(len(data))), f.temp.Sync(), f.temp.Close())
	if err == nil {
		err = Rename(f.temp.Name(), f.path)
	}
	if err == nil {
		f.temp = nil
	}
	return err
}

// Discard removes the temporary file, unless it has been committed.
func (f *File) Discard() {
	if f.temp != nil {
		f.temp.Close()
		os.Remove(f.temp.Name())
	}
}
