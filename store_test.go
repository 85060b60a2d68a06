package toolmux_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/storetest"
)

func storeOpen(t testing.TB, dir string, opts *toolmux.StoreOptions) toolmux.TaskStore {
	t.Helper()
	s, err := toolmux.FileTaskStore(dir, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { s.Close() })
	return s
}

func storePut(t testing.TB, s toolmux.TaskStore, id, state, data string) {
	t.Helper()
	task := &toolmux.StoredTask{ID: id, State: state, Updated: time.Now(), Data: []byte(data)}
	if state == "working" {
		task.Runner = "r"
	}
	if err := s.SaveTask(context.Background(), task); err != nil {
		t.Fatal(err)
	}
}

// storeIDs returns the ids in a store, newest first.
func storeIDs(t testing.TB, s toolmux.TaskStore) string {
	t.Helper()
	page, _, err := s.ListTasks(context.Background(), toolmux.TaskQuery{Limit: 100})
	if err != nil {
		t.Fatal(err)
	}
	var ids []string
	for _, task := range page {
		ids = append(ids, task.ID)
	}
	return strings.Join(ids, " ")
}

// storeFileOf returns the path and content of a task's file.
func storeFileOf(t testing.TB, dir, id string) (string, string) {
	t.Helper()
	paths, _ := filepath.Glob(filepath.Join(dir, "*.jsonl"))
	for _, path := range paths {
		if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(`"id":"`+id+`"`)) {
			return path, string(data)
		}
	}
	t.Fatalf("no file for %s", id)
	return "", ""
}

func TestStoreContract(t *testing.T) {
	t.Parallel()
	t.Run("memory", func(t *testing.T) {
		storetest.Run(t, func(_ *testing.T, opts *toolmux.StoreOptions) toolmux.TaskStore { return toolmux.MemoryTaskStore(opts) })
	})
	t.Run("file", func(t *testing.T) {
		storetest.Run(t, func(t *testing.T, opts *toolmux.StoreOptions) toolmux.TaskStore {
			return storeOpen(t, t.TempDir(), opts)
		})
	})
}

func TestStoreMemoryIsBounded(t *testing.T) {
	s := toolmux.MemoryTaskStore(&toolmux.StoreOptions{MaxEntries: 4, MaxBytes: 100})
	for _, step := range []struct{ id, state, data, want string }{
		{"a", "working", "1", "a"},
		{"b", "input-required", "1", "b a"},
		{"c", "completed", "1", "c b a"},
		{"d", "completed", "1", "d c b a"},
		{"e", "input-required", "1", "e d b a"},
		{"f", "input-required", "1", "f e b a"},
		{"g", "completed", "1", "g f e a"}, // its caller has yet to read it
		{"h", "completed", strings.Repeat("1", 99), "h a"},
	} {
		storePut(t, s, step.id, step.state, step.data)
		if got := storeIDs(t, s); got != step.want {
			t.Fatalf("after %s the store has %q, want %q", step.id, got, step.want)
		}
	}
	if err := s.SaveConversation(t.Context(), "", "c", make([]byte, 101), 0); err == nil || !strings.Contains(err.Error(), "limit of 100") {
		t.Errorf("saving too much: %v", err)
	}
}

func TestStoreFilesArePrivateAndLast(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new", "tasks")
	s := storeOpen(t, dir, nil)
	storePut(t, s, "a", "completed", `{"n":1}`)
	storePut(t, s, "b", "working", `{}`)
	if err := s.SaveConversation(t.Context(), "ann", "c", []byte(`[1]`), 0); err != nil {
		t.Fatal(err)
	}
	if _, err := toolmux.FileTaskStore(dir, nil); err == nil || !strings.Contains(err.Error(), "open already") {
		t.Errorf("opening it twice: %v", err)
	}
	path, content := storeFileOf(t, dir, "a")
	if !strings.HasPrefix(content, `{"version":1,`) || !strings.HasSuffix(content, "}\n{\"n\":1}\n") {
		t.Errorf("the file holds %q", content)
	}
	for _, p := range []string{dir, path} {
		if info, _ := os.Stat(p); info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
			t.Errorf("%s has mode %v", p, info.Mode())
		}
	}
	s.Close()
	if _, err := s.LoadTask(t.Context(), "a"); err == nil {
		t.Error("a closed store gives a task")
	}

	s = storeOpen(t, dir, nil)
	data, revision, _ := s.LoadConversation(t.Context(), "ann", "c")
	abandoned, _ := s.Lease(t.Context(), "next", time.Hour)
	if got := fmt.Sprintln(storeIDs(t, s), string(data), revision, abandoned); got != "b a [1] 1 map[b:1]\n" {
		t.Errorf("after reopening: %s", got)
	}
	s.Close()

	storeOpen(t, dir, &toolmux.StoreOptions{Retention: time.Nanosecond})
	if left, _ := filepath.Glob(filepath.Join(dir, "*.jsonl")); len(left) != 1 {
		t.Errorf("past the retention there are %q, want only the working task", left)
	}
}

func TestStoreDamagedFiles(t *testing.T) {
	dir := t.TempDir()
	s := storeOpen(t, dir, nil)
	for _, id := range []string{"a-good", "b-empty", "c-cut", "d-noise", "e-copied", "f-later", "g-good"} {
		storePut(t, s, id, "completed", `{"some":"data"}`)
	}
	s.Close()
	goodPath, good := storeFileOf(t, dir, "a-good")
	for id, damage := range map[string]func(string) string{
		"b-empty": func(string) string { return "" },
		"c-cut":   func(s string) string { return s[:len(s)-5] },
		"d-noise": func(string) string { return "\x00\xff{\n" },
		"f-later": func(s string) string { return strings.Replace(s, `"version":1`, `"version":2`, 1) },
	} {
		path, content := storeFileOf(t, dir, id)
		_ = os.WriteFile(path, []byte(damage(content)), 0o600)
	}
	copied, _ := storeFileOf(t, dir, "e-copied")
	for _, path := range []string{copied, goodPath + ".new", filepath.Join(dir, "notes.txt")} {
		_ = os.WriteFile(path, []byte(good), 0o600)
	}

	var log bytes.Buffer
	s = storeOpen(t, dir, &toolmux.StoreOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	if got := storeIDs(t, s); got != "g-good a-good" {
		t.Errorf("the store has %q", got)
	}
	for pattern, want := range map[string]int{"*.damaged": 4, "*.new": 0, "notes.txt": 1} {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) != want {
			t.Errorf("%s: %q, want %d files", pattern, found, want)
		}
	}
	if n := strings.Count(log.String(), "WARN"); n != 5 {
		t.Errorf("%d warnings:\n%s", n, &log)
	}
	err := s.SaveTask(t.Context(), &toolmux.StoredTask{ID: "f-later", State: "failed", Data: []byte(`{}`)})
	if err == nil || !strings.Contains(err.Error(), "format version 2") {
		t.Errorf("replacing a file of a later version: %v", err)
	}
}

func TestStoreLogSurvivesACrashAtAnyByte(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	patch := func(s toolmux.TaskStore, revision int64, size int, data string) {
		t.Helper()
		p := toolmux.ConversationPatch{Revision: revision, Size: size, Keep: size - 1, Data: []byte(data)}
		check.Must(0, s.(toolmux.ConversationPatcher).PatchConversation(t.Context(), "", "c", p))(t)
	}
	load := func(s toolmux.TaskStore) string {
		data, revision, err := s.LoadConversation(t.Context(), "", "c")
		return fmt.Sprintf("%s %d %v", data, revision, err)
	}
	s := storeOpen(t, dir, nil)
	check.Must(0, s.SaveConversation(t.Context(), "", "c", []byte(`[1]`), 0))(t)
	patch(s, 1, 3, ",2]")
	patch(s, 2, 5, ",3]")
	path, before := storeFileOf(t, dir, "c")
	patch(s, 3, 7, ",4444]")
	_, after := storeFileOf(t, dir, "c")
	s.Close()
	reopen := func(content string) toolmux.TaskStore {
		s.Close()
		check.Must(0, os.WriteFile(path, []byte(content), 0o600))(t)
		s = storeOpen(t, dir, nil)
		return s
	}
	check.Same(t, load(reopen(after)), "[1,2,3,4444] 4 <nil>")
	for n := len(before); n < len(after); n++ {
		check.Same(t, load(reopen(after[:n])), "[1,2,3] 3 <nil>")
	}
	patch(reopen(strings.Replace(after, ",4444]", "\x00\x00\x00\x00\x00\x00", 1)), 3, 7, ",5]")
	_, repaired := storeFileOf(t, dir, "c")
	check.Same(t, load(reopen(repaired)), "[1,2,3,5] 4 <nil>")

	check.Holds(t, load(reopen(strings.Replace(after, `"version":2`, `"version":3`, 1))), "format version 3")
	// Damage before the last record is no crash, and must not pass for a shorter conversation.
	check.Same(t, load(reopen(strings.Replace(after, ",3]", ",9]", 1))), " 0 <nil>")
	check.Must(os.Stat(path + ".damaged"))(t)
}

func TestStoreLogDropsWhatLaterPatchesHaveReplaced(t *testing.T) {
	dir := t.TempDir()
	s, data := storeOpen(t, dir, nil), []byte(strings.Repeat("1", 200_000))
	check.Must(0, s.SaveConversation(t.Context(), "", "c", data, 0))(t)
	for revision := range int64(20) {
		p := toolmux.ConversationPatch{Revision: revision + 1, Size: len(data), Keep: 1, Data: data[1:]}
		check.Must(0, s.(toolmux.ConversationPatcher).PatchConversation(t.Context(), "", "c", p))(t)
	}
	if _, content := storeFileOf(t, dir, "c"); len(content) > 2<<20 {
		t.Errorf("the file has %d bytes", len(content))
	}
}

func TestStoreLocations(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	_ = os.WriteFile(file, nil, 0o600)
	for location, want := range map[string]string{
		"":                                   "",
		"memory":                             "",
		"file:" + t.TempDir():                "",
		"file:" + file:                       file,
		"file:":                              "must be",
		"mysql://u:hunter2@127.0.0.1:1/d":    "must be",
		"postgres://u:hunter2@127.0.0.1:1/d": "pgx/v5/stdlib",
	} {
		s, err := toolmux.OpenTaskStore(t.Context(), location, nil)
		if err == nil {
			s.Close()
		}
		if got := fmt.Sprint(err); (err == nil) != (want == "") || !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
			t.Errorf("%q: %v, want %q", location, err, want)
		}
	}
}

func FuzzStoreFile(f *testing.F) {
	dir := f.TempDir()
	s := storeOpen(f, dir, nil)
	storePut(f, s, "a", "working", `{}`)
	storePut(f, s, "good", "completed", `{}`)
	s.Close()
	path, content := storeFileOf(f, dir, "a")
	for _, seed := range []string{content, content[:20], "null\n", `{"version":9}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		_ = os.WriteFile(path, []byte(content), 0o600)
		s := storeOpen(t, dir, nil)
		if ids := storeIDs(t, s); !strings.Contains(ids, "good") {
			t.Errorf("the store has %q", ids)
		}
	})
}

func BenchmarkStore(b *testing.B) {
	for _, n := range []int{100, 100_000} {
		for _, kind := range []string{"memory", "file"} {
			b.Run(fmt.Sprint(kind, n), func(b *testing.B) {
				dir, s := b.TempDir(), toolmux.MemoryTaskStore(&toolmux.StoreOptions{MaxEntries: n + 1})
				if kind == "file" {
					s = storeOpen(b, dir, nil)
				}
				storetest.Benchmark(b, s, n)
				s.Close()
				if kind == "file" {
					b.Run("open", func(b *testing.B) {
						for b.Loop() {
							storeOpen(b, dir, nil).Close()
						}
					})
				}
			})
		}
	}
}

func ExampleFileTaskStore() {
	dir, _ := os.MkdirTemp("", "tasks")
	defer os.RemoveAll(dir)
	counter := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: fmt.Sprint("messages so far: ", len(req.Messages))}}, nil
	})
	for range 2 { // as two runs of a program would
		store, err := toolmux.FileTaskStore(dir, &toolmux.StoreOptions{Retention: 30 * 24 * time.Hour})
		if err != nil {
			panic(err)
		}
		// The same store can be an A2AConfig's TaskStore.
		client := &toolmux.Client{Model: counter, Store: store}
		run, _ := client.Run(context.Background(), toolmux.Input{Prompt: "Hello", ConversationID: "chat"})
		fmt.Println(run.Text)
		store.Close()
	}
	// Output:
	// messages so far: 1
	// messages so far: 3
}
