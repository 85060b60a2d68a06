package skill

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json/jsontext"
	"go.yaml.in/yaml/v3"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/yamljson"
	"github.com/toolmux/toolmux/internal/sys/textfile"
)

// MainFile is what a manifest calls the skill's SKILL.md, however it is spelled on disk.
const MainFile = "SKILL.md"

// The most that an MCP client has to accept for one skill.
const (
	maxManifestFiles = 512
	maxManifestSize  = 16 << 20
)

// settleTime is the coarsest step of a file system's clock. Within it, a file can
// change again and keep its time.
const settleTime = 2 * time.Second

// A Manifest is a skill as it is now, for a client that reads and checks the files itself.
type Manifest struct {
	FrontMatter json.RawMessage // all of it, as a JSON object
	Files       []string        // MainFile first

	folder *Folder
	infos  map[string]fs.FileInfo
}

// A Sum identifies the bytes of a file.
type Sum struct {
	Digest string // "sha256:" and 64 hexadecimal digits
	Size   int
}

// A record is what was worked out from a file. It holds while the file looks the same.
type record struct {
	Sum
	info fs.FileInfo

	frontMatter json.RawMessage // of MainFile
	unfit       error           // why it has none
}

// A recordCache holds a skill's records by their files' names.
type recordCache struct {
	mu     sync.Mutex
	byName map[string]*record
}

// Manifest looks at the skill's folder, and reads at most its SKILL.md. It fails for a skill
// that clients would refuse: they get the bytes as they are, without the repairs of a load.
func (f *Folder) Manifest() (*Manifest, error) {
	if !usualName(f.OwnName) {
		return nil, errors.New("its name is not 1 to 64 lower-case letters, digits and single hyphens")
	}
	files, err := f.Files()
	if err != nil {
		return nil, err
	}
	files = slices.DeleteFunc(files, func(name string) bool { return name == MainFile }) // beside a skill.md
	m := &Manifest{Files: slices.Insert(files, 0, MainFile), folder: f, infos: map[string]fs.FileInfo{}}
	if len(m.Files) > maxManifestFiles {
		return nil, fmt.Errorf("it has more than %d files", maxManifestFiles)
	}
	var size int64
	for _, name := range m.Files {
		info, err := fs.Stat(f.fsys, path.Join(path.Dir(f.file), f.spelling(name)))
		if err != nil {
			return nil, err
		}
		m.infos[name], size = info, size+info.Size()
	}
	if size > maxManifestSize {
		return nil, fmt.Errorf("its files have more than %d MiB", maxManifestSize>>20)
	}
	f.records.drop(func(name string, r *record) bool { return !unchanged(r.info, m.infos[name]) })
	main, err := m.record(MainFile)
	if err != nil {
		return nil, err
	}
	m.FrontMatter = main.frontMatter
	return m, main.unfit
}

// spelling returns the name on disk of a manifest's file.
func (f *Folder) spelling(name string) string {
	if name == MainFile {
		return path.Base(f.file)
	}
	return name
}

// unchanged reports whether a file looks as it did. now is nil if the file is gone.
func unchanged(then, now fs.FileInfo) bool {
	return now != nil && then.Size() == now.Size() && then.ModTime().Equal(now.ModTime()) &&
		os.SameFile(then, now) == os.SameFile(now, now) // only a file on disk is the same as itself
}

// Sum returns the sum of one of the Files. It reads the file only if that may have changed.
func (m *Manifest) Sum(name string) (Sum, error) {
	r, err := m.record(name)
	if err != nil {
		return Sum{}, err
	}
	return r.Sum, nil
}

// Read returns the bytes of one of the Files. For any other name its error is [fs.ErrNotExist].
func (m *Manifest) Read(name string) ([]byte, error) {
	if m.infos[name] == nil {
		return nil, fs.ErrNotExist
	}
	// A file can change and keep its size and time. A client that finds so asks for the sum again.
	m.folder.records.drop(func(other string, _ *record) bool { return other == name })
	return m.folder.Read(m.folder.spelling(name))
}

func (m *Manifest) record(name string) (*record, error) {
	cache, info := &m.folder.records, m.infos[name]
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if r := cache.byName[name]; r != nil && unchanged(r.info, info) {
		return r, nil
	}
	settled := time.Since(info.ModTime()).Abs() > settleTime
	data, err := m.folder.Read(m.folder.spelling(name))
	if err != nil {
		return nil, err
	}
	r := &record{Sum: Sum{fmt.Sprintf("sha256:%x", sha256.Sum256(data)), len(data)}, info: info}
	if name == MainFile {
		r.frontMatter, r.unfit = strictFrontMatter(data, m.folder.OwnName)
	}
	if cache.byName == nil {
		cache.byName = map[string]*record{}
	}
	if settled {
		cache.byName[name] = r
	}
	return r, nil
}

func (c *recordCache) drop(stale func(name string, r *record) bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.byName, stale)
}

// strictFrontMatter returns the front matter of the named skill as any reader of YAML sees it.
func strictFrontMatter(data []byte, name string) (json.RawMessage, error) {
	text := textfile.LF(strings.TrimPrefix(string(data), "\ufeff"))
	if !strings.HasPrefix(text, "---") {
		return nil, errors.New("it must be UTF-8, and start with a line of ---")
	}
	head, _, err := split(text)
	if err != nil {
		return nil, err
	}
	var tree yaml.Node
	err = yaml.Unmarshal([]byte(head), &tree)
	if err == nil {
		err = tree.Decode(new(any)) // which refuses a repeated key
	}
	if err != nil {
		return nil, fmt.Errorf("its front matter is not valid YAML: %s", textfile.OneLine(err.Error()))
	}
	front, err := yamljson.Convert(&tree, yamljson.Options{MaxSize: maxSkillSize})
	if err != nil {
		return nil, err
	}
	if fields, _ := rawjson.ParseObject(front); fields.Text("description") == "" || fields.Text("name") != name {
		return nil, fmt.Errorf("its front matter must have a description and the name %q", name)
	}
	return jsontext.AppendFormat(nil, front, jsontext.ReorderRawObjects(true))
}
