package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"

	"github.com/toolmux/toolmux/internal/sys/textfile"
)

const (
	batchSize  = 32 // files that a worker takes at once
	readAhead  = 64 // batches that may wait for an earlier one
	maxWorkers = 8  // more only contend in the kernel
	bufferSize = 256 << 10
)

// A search looks at the files below one path that are not ignored, several at once,
// and gives what it finds in the order of their paths.
type search struct {
	// enter and want choose folders and files by their paths from the start.
	enter, want func(name string) bool
	// look gives add the lines of output for a file, until that returns false.
	look func(ctx context.Context, f *os.File, name string, buffer []byte, add func(string) bool) error
	// limit is the most lines that will be used.
	limit int

	w     *Workspace
	root  *os.Root
	start string
}

// A batch is some files of one folder.
type batch struct {
	dir   string
	files []fs.DirEntry

	done       chan struct{}
	lines      []string
	binary     int
	unreadable int
}

// run passes each batch to use, in order, until that returns false.
func (s *search) run(ctx context.Context, w *Workspace, start string, use func(*batch) bool) error {
	name, err := w.resolve(start)
	if err != nil {
		return err
	}
	s.root, err = os.OpenRoot(w.dir)
	if err != nil {
		return err
	}
	defer s.root.Close()
	info, err := s.root.Stat(name)
	if err != nil {
		return plain(name, err)
	}
	s.w, s.start = w, filepath.ToSlash(name)

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	work, ordered := make(chan *batch, readAhead), make(chan *batch, readAhead)
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		wg.Go(func() {
			buffer := make([]byte, bufferSize)
			for b := range work {
				s.process(ctx, b, buffer)
			}
		})
	}
	wg.Go(func() {
		defer close(work)
		defer close(ordered)
		send := func(b *batch) {
			b.done = make(chan struct{})
			select {
			case ordered <- b:
				work <- b
			case <-ctx.Done():
			}
		}
		if info.IsDir() {
			s.walk(ctx, s.start, s.rulesAbove(s.start), send)
		} else {
			send(&batch{dir: path.Dir(s.start), files: []fs.DirEntry{fs.FileInfoToDirEntry(info)}})
		}
	})
	for b := range ordered {
		<-b.done
		if !use(b) {
			break
		}
	}
	return ctx.Err()
}

// rulesAbove returns the rules that the folders from the root to dir's parent have.
func (s *search) rulesAbove(dir string) []rule {
	if dir == "." {
		return nil
	}
	parent := path.Dir(dir)
	return s.addRules(s.rulesAbove(parent), parent, func(string) bool { return true })
}

// addRules adds those of dir. has says which names may be in it.
func (s *search) addRules(rules []rule, dir string, has func(name string) bool) []rule {
	for _, file := range []string{".git/info/exclude", ".gitignore", ".ignore"} {
		if first, _, _ := strings.Cut(file, "/"); has(first) {
			data, _ := readAll(s.root, path.Join(dir, file))
			rules = slices.Concat(rules, parseRules(data, dir))
		}
	}
	return rules
}

func (s *search) walk(ctx context.Context, dir string, rules []rule, send func(*batch)) {
	// A listing through the root would stat each entry. This one need not be trusted:
	// a name counts only once it has been opened through the root.
	entries, err := os.ReadDir(s.w.Join(dir))
	if err != nil {
		send(&batch{dir: dir, unreadable: 1})
	}
	rules = s.addRules(rules, dir, func(name string) bool {
		return slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == name })
	})
	var files []fs.DirEntry
	flush := func() {
		for chunk := range slices.Chunk(files, batchSize) {
			send(&batch{dir: dir, files: chunk})
		}
		files = nil
	}
	for _, entry := range entries {
		name := path.Join(dir, entry.Name())
		fromStart := name
		if s.start != "." {
			fromStart = name[len(s.start)+1:]
		}
		switch {
		case ctx.Err() != nil:
			return
		case entry.IsDir():
			if s.enter(fromStart) && !ignored(rules, name, true) {
				flush()
				s.walk(ctx, name, rules, send)
			}
		case entry.Type()&^fs.ModeSymlink == 0 && s.want(fromStart) && !ignored(rules, name, false):
			files = append(files, entry)
		}
	}
	flush()
}

func (s *search) process(ctx context.Context, b *batch, buffer []byte) {
	defer close(b.done)
	// A file is one system call from its own folder, and one for each level from the root.
	dir, err := s.root.OpenRoot(b.dir)
	if err != nil {
		b.unreadable += len(b.files)
		return
	}
	defer dir.Close()
	size, room := 0, true
	add := func(line string) bool {
		b.lines, size = append(b.lines, line), size+len(line)
		room = len(b.lines) <= s.limit && size <= textfile.MaxOutput // one over shows that there is a cut
		return room
	}
	for _, entry := range b.files {
		if ctx.Err() != nil || !room {
			return
		}
		name := path.Join(b.dir, entry.Name())
		from, target := dir, entry.Name()
		if entry.Type() == fs.ModeSymlink {
			from = s.root
			target, err = s.w.resolve(name)
			if err != nil {
				continue
			}
		}
		f, info, err := open(from, target)
		if err == nil {
			if !info.IsDir() {
				err = s.look(ctx, f, name, buffer, add)
			}
			f.Close()
		}
		b.count(err)
	}
}

var errBinary = errors.New("a binary file")

func (b *batch) count(err error) {
	switch {
	case errors.Is(err, errBinary):
		b.binary++
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		b.unreadable++
	}
}
