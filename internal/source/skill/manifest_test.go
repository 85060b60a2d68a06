package skill

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/testing/check"
)

const plainSkill = "---\nname: s\ndescription: x\n---\n"

func loadOne(t *testing.T, fsys fs.FS) *Folder {
	t.Helper()
	var l Loader
	check.Equal(t, l.AddFS(fsys), nil)
	for _, f := range l.Skills {
		return f
	}
	t.Fatal(l.Problems)
	return nil
}

func TestManifestFrontMatter(t *testing.T) {
	for file, want := range map[string]string{
		"\ufeff---\r\nname: s\r\ndescription: |\r\n  a\r\n  b\r\n---\r\n":                            `{"description":"a\nb\n","name":"s"}`,
		"---\nname: s\ndescription: Post to #general\nm: {1: 2025-01-02, v: [1.5, no, null]}\n---\n": `{"description":"Post to","m":{"1":"2025-01-02","v":[1.5,"no",null]},"name":"s"}`,
		"---\nname: s\ndescription: Use when: asked\n---\n":                                          "not valid YAML",
		"---\ndescription: x\n---\n":                                                                 `the name "s"`,
		"---\nname: Odd Name\ndescription: x\n---\n":                                                 "lower-case",
		"\n" + plainSkill: "start with a line of ---",
	} {
		m, err := loadOne(t, fstest.MapFS{"s/skill.md": {Data: []byte(file)}}).Manifest()
		if err != nil {
			check.Holds(t, err, want)
			continue
		}
		check.Equal(t, string(m.FrontMatter), want)
		check.Equal(t, string(check.Must(m.Read(MainFile))(t)), file)
	}
}

func TestAliasesCannotMakeFrontMatterHuge(t *testing.T) {
	file := "---\nname: s\ndescription: &d " + strings.Repeat("x", 10_000) + "\nm: [" + strings.Repeat("*d,", 200) + "]\n---\n"
	_, err := loadOne(t, fstest.MapFS{"s/SKILL.md": {Data: []byte(file)}}).Manifest()
	check.Holds(t, err, "aliases repeat too much")
}

func TestManifestLimits(t *testing.T) {
	fsys := fstest.MapFS{"s/SKILL.md": {Data: []byte(plainSkill)}}
	for i := range maxManifestFiles - 1 {
		fsys[fmt.Sprint("s/", i)] = &fstest.MapFile{}
	}
	f := loadOne(t, fsys)
	check.Equal(t, len(check.Must(f.Manifest())(t).Files), 512)
	fsys["s/0"].Data = make([]byte, maxManifestSize)
	_, err := f.Manifest()
	check.Holds(t, err, "more than 16 MiB")
	fsys["s/more"] = &fstest.MapFile{}
	_, err = f.Manifest()
	check.Holds(t, err, "more than 512 files")
}

func TestManifestHashesOnlyWhatHasChanged(t *testing.T) {
	dir, then := t.TempDir(), time.Now().Add(-time.Hour)
	write := func(name, text string, at time.Time) {
		check.Equal(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644), nil)
		check.Equal(t, os.Chtimes(filepath.Join(dir, name), at, at), nil)
	}
	write(MainFile, plainSkill, then)
	var l Loader
	check.Equal(t, l.AddDir(dir), nil)
	manifest := func() *Manifest { return check.Must(l.Skills["s"].Manifest())(t) }
	sumIsOf := func(text string) {
		t.Helper()
		check.Equal(t, check.Must(manifest().Sum("a"))(t), Sum{fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(text))), len(text)})
	}

	write("a", "one", then)
	sumIsOf("one")
	write("a", "two", then)
	sumIsOf("one") // it looks the same, so it was not read
	check.Equal(t, string(check.Must(manifest().Read("a"))(t)), "two")
	sumIsOf("two")
	write("a", "six", then.Add(time.Second))
	sumIsOf("six")
	write("b", "ten", then.Add(time.Second))
	check.Equal(t, os.Rename(filepath.Join(dir, "b"), filepath.Join(dir, "a")), nil)
	sumIsOf("ten")

	synctest.Test(t, func(*testing.T) { // two writes within one step of the clock
		for _, text := range []string{"new", "now"} {
			write("a", text, time.Now())
			sumIsOf(text)
		}
	})

	check.Equal(t, os.Remove(filepath.Join(dir, "a")), nil)
	_, err := manifest().Read("a")
	check.Equal(t, errors.Is(err, fs.ErrNotExist), true)
}

func BenchmarkManifestsOf900Skills(b *testing.B) {
	dir, then := b.TempDir(), time.Now().Add(-time.Hour)
	for i := range 900 {
		name := fmt.Sprint("s", i)
		check.Equal(b, os.Mkdir(filepath.Join(dir, name), 0o755), nil)
		for _, file := range []string{MainFile, "a.md", "b.md"} {
			file = filepath.Join(dir, name, file)
			check.Equal(b, os.WriteFile(file, fmt.Appendf(nil, "---\nname: %s\ndescription: x\n---\n%8000s", name, ""), 0o644), nil)
			check.Equal(b, os.Chtimes(file, then, then), nil)
		}
	}
	var l Loader
	check.Equal(b, l.AddDir(dir), nil)
	for b.Loop() {
		for _, f := range l.Skills {
			m := check.Must(f.Manifest())(b)
			for _, file := range m.Files {
				check.Must(m.Sum(file))(b)
			}
		}
	}
}
