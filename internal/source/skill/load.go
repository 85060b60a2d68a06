// Package skill finds and reads skills: folders with a SKILL.md, as agentskills.io
// describes them.
package skill

import (
	"cmp"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxSkillSize = 1 << 20
	maxDepth     = 16
	maxFolders   = 50_000 // in one source; a link to / must not hold up a start
)

// A Folder is a skill that has been read.
type Folder struct {
	Name    string // unique among a loader's skills
	OwnName string // as the skill gives it; Name has a prefix if an earlier skill has this one

	Description, Instructions string

	Dir string // on disk, or "" for a folder in an fs.FS

	fsys fs.FS
	file string // SKILL.md's path in fsys
	from string // and for a person

	records recordCache
}

// A Loader collects skills. Of two with one name, the later gets a prefix.
type Loader struct {
	Skills   map[string]*Folder
	Problems []error

	seen map[int64][]fs.FileInfo // folders by their times, since os.SameFile gives no key
}

// AddDir loads the skills in and below a folder on disk.
func (l *Loader) AddDir(dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if info, err := os.Stat(dir); err != nil {
		return err
	} else if !info.IsDir() {
		return fmt.Errorf("%s is not a folder; give the folder that holds it", dir)
	}
	l.add(source{os.DirFS(dir), dir})
	return nil
}

// AddFS loads the skills in fsys.
func (l *Loader) AddFS(fsys fs.FS) error {
	if _, err := fs.Stat(fsys, "."); err != nil {
		return err
	}
	l.add(source{fsys: fsys})
	return nil
}

type source struct {
	fsys fs.FS
	dir  string // where fsys is on disk, or ""
}

func (s source) path(name string) string { return filepath.Join(s.dir, name) }

func (l *Loader) report(where string, problem error) {
	l.Problems = append(l.Problems, fmt.Errorf("%s: %w", where, problem))
}

// add goes breadth first, so that a skill wins over a copy that lies deeper.
func (l *Loader) add(src source) {
	if l.Skills == nil {
		l.Skills, l.seen = map[string]*Folder{}, map[int64][]fs.FileInfo{}
	}
	queue := []string{"."}
	for i := 0; i < len(queue); i++ {
		dir := queue[i]
		if i == maxFolders || strings.Count(dir, "/") == maxDepth {
			l.report(src.path(dir), fmt.Errorf("skipped with all further folders: the search ends after %d, or %d deep", maxFolders, maxDepth))
			return
		}
		entries, err := l.visit(src, dir)
		if err != nil {
			l.report(src.path(dir), fmt.Errorf("skipped: %w", err))
		}
		for _, entry := range entries {
			name := path.Join(dir, entry.Name())
			switch {
			case entry.Name() == ".git" || entry.Name() == "node_modules":
			case strings.EqualFold(entry.Name(), "SKILL.md") && !entry.IsDir():
				if err := l.load(src, name); err != nil {
					l.report(src.path(name), fmt.Errorf("skipped: %w", err))
				}
			case entry.IsDir() || entry.Type()&(fs.ModeSymlink|fs.ModeIrregular) != 0: // a Windows junction is irregular
				queue = append(queue, name)
			}
		}
	}
}

// visit lists a folder, unless it has been listed under another name or is a link to a file.
func (l *Loader) visit(src source, dir string) ([]fs.DirEntry, error) {
	info, err := fs.Stat(src.fsys, dir)
	if err != nil || !info.IsDir() {
		return nil, err
	}
	if os.SameFile(info, info) { // only a file on disk is the same as itself
		key := info.ModTime().UnixNano()
		if slices.ContainsFunc(l.seen[key], func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			return nil, nil
		}
		l.seen[key] = append(l.seen[key], info)
	}
	return fs.ReadDir(src.fsys, dir)
}

func (l *Loader) load(src source, file string) error {
	data, err := readFile(src.fsys, file, maxSkillSize)
	if err != nil {
		return err
	}
	front, body, err := parse(data)
	if err != nil {
		return err
	}
	dir := src.path(path.Dir(file))
	f := &Folder{
		OwnName: cmp.Or(string(front.Name), filepath.Base(dir)), Description: string(front.Description), Instructions: body,
		fsys: src.fsys, file: file, from: src.path(file),
	}
	if src.dir != "" {
		f.Dir = dir
	}
	f.Name = f.OwnName
	first := l.Skills[f.Name]
	for prefix := range prefixes(dir, f.OwnName) {
		other := l.Skills[f.Name]
		if other == nil {
			break
		}
		if other.Description == f.Description && other.Instructions == f.Instructions {
			return fmt.Errorf("the name %q is taken by %s, which says the same", f.OwnName, other.from)
		}
		f.Name = prefix + ":" + f.OwnName
	}
	if first != nil {
		l.report(f.from, fmt.Errorf("loaded as %q, since the name %q is taken by %s", f.Name, f.OwnName, first.from))
	}
	if !usualName(f.OwnName) {
		l.report(f.from, fmt.Errorf("loaded, but the name %q is not 1 to 64 lower-case letters, digits and single hyphens", f.OwnName))
	}
	l.Skills[f.Name] = f
	return nil
}

// prefixes yields, without end, what may set a skill apart from others of its name. The first
// is the nearest folder that says whose it is: "ops" for plugins/ops/1.2/skills/status.
func prefixes(dir, name string) iter.Seq[string] {
	owner := "other"
	for step := range strings.SplitSeq(filepath.ToSlash(dir), "/") {
		step = strings.TrimLeft(step, ".")
		if first, _ := utf8.DecodeRuneInString(step); unicode.IsLetter(first) && step != name && !strings.EqualFold(step, "skills") {
			owner = step
		}
	}
	return func(yield func(string) bool) {
		for prefix, n := owner, 2; yield(prefix); n++ {
			prefix = owner + "-" + strconv.Itoa(n)
		}
	}
}

func usualName(name string) bool {
	return len(name) <= 64 && strings.Trim(name, "abcdefghijklmnopqrstuvwxyz0123456789-") == "" &&
		!strings.Contains("-"+name+"-", "--")
}

// readFile looks before it opens, since opening a named pipe would wait for ever.
func readFile(fsys fs.FS, name string, limit int64) ([]byte, error) {
	switch info, err := fs.Stat(fsys, name); {
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, fmt.Errorf("%s is not a file", path.Base(name))
	case info.Size() > limit:
		return nil, fmt.Errorf("%s is larger than %d MiB", path.Base(name), limit>>20)
	}
	return fs.ReadFile(fsys, name)
}
