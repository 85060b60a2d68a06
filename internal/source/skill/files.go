package skill

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const maxFileSize = 16 << 20

// open returns the skill's own folder. On disk, no path or link can lead out of it.
func (f *Folder) open() (fsys fs.FS, closeFS func() error, err error) {
	if f.Dir == "" {
		fsys, err = fs.Sub(f.fsys, path.Dir(f.file))
		return fsys, func() error { return nil }, err
	}
	root, err := os.OpenRoot(f.Dir)
	if err != nil {
		return nil, nil, err
	}
	return root.FS(), root.Close, nil
}

// private reports whether a name is no part of a skill. A folder that is also a
// project has .git and .env in it.
func private(name string) bool { return strings.HasPrefix(name, ".") || name == "node_modules" }

// Files lists the skill's files other than its SKILL.md.
func (f *Folder) Files() ([]string, error) {
	fsys, closeFS, err := f.open()
	if err != nil {
		return nil, err
	}
	defer closeFS() //nolint:errcheck // nothing was written
	var files []string
	err = fs.WalkDir(fsys, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil || name == "." || name == path.Base(f.file):
		case private(entry.Name()):
			if entry.IsDir() {
				return fs.SkipDir
			}
		case entry.Type().IsRegular():
			files = append(files, name)
		case entry.Type() == fs.ModeSymlink && f.Dir != "":
			if info, err := fs.Stat(fsys, name); err == nil && info.Mode().IsRegular() {
				files = append(files, name)
			}
		}
		return nil
	})
	return files, err
}

// Read returns one of the skill's files.
func (f *Folder) Read(file string) ([]byte, error) {
	name := path.Clean(filepath.ToSlash(file))
	if name == path.Base(f.file) {
		return readFile(f.fsys, f.file, maxSkillSize) // it may be a link, which was followed to load it
	}
	ours := fs.ValidPath(name) && !slices.ContainsFunc(strings.Split(name, "/"), private)
	if ours && f.Dir == "" { // an fs.FS does not say where its links lead, so none is followed
		files, _ := f.Files()
		ours = slices.Contains(files, name)
	}
	if !ours {
		return nil, fmt.Errorf("%q is not one of its files; give a path from its list", file)
	}
	fsys, closeFS, err := f.open()
	if err != nil {
		return nil, err
	}
	defer closeFS() //nolint:errcheck // nothing was written
	return readFile(fsys, name, maxFileSize)
}
