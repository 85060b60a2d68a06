package task_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/toolmux/toolmux/internal/task"
	"github.com/toolmux/toolmux/internal/testing/check"
)

// A log that has lost its end reads as one of the states that were saved, or as none, and can be saved
// to again. With other bytes in place of its end, the store still opens.
func FuzzConversationLog(f *testing.F) {
	dir, states := f.TempDir(), []string{"", `["a"]`, `["a","b"]`, `["a","c"]`, `["a","c","d"]`}
	store := check.Must(task.InFiles(dir, nil))(f)
	check.Equal(f, store.SaveConversation(f.Context(), "o", "c", []byte(states[1]), 0), nil)
	for i, keep := range []int{4, 6, 8} {
		patch := task.Patch{Revision: int64(i + 1), Size: len(states[i+1]), Keep: keep, Data: []byte(states[i+2][keep:])}
		check.Equal(f, store.PatchConversation(f.Context(), "o", "c", patch), nil)
	}
	check.Equal(f, store.Close(), nil)
	path := check.Must(filepath.Glob(filepath.Join(dir, "*.jsonl")))(f)[0]
	whole := check.Must(os.ReadFile(path))(f)
	for _, lost := range []uint8{0, 1, 20, 120, 250} {
		f.Add(lost, []byte(nil))
		f.Add(lost, []byte(`{"revision":9,"keep":99,"length":0,"crc32":0}`+"\n\n"))
	}
	f.Fuzz(func(t *testing.T, lost uint8, end []byte) {
		check.Equal(t, os.WriteFile(path, slices.Concat(whole[:len(whole)-int(lost)], end), 0o600), nil)
		store := check.Must(task.InFiles(dir, nil))(t)
		defer store.Close()
		data, revision, err := store.LoadConversation(t.Context(), "o", "c")
		check.Equal(t, err, nil)
		if len(end) == 0 {
			check.Equal(t, string(data), states[revision])
		}
		if revision <= 0 || revision >= int64(len(states)) {
			return
		}
		check.Equal(t, store.PatchConversation(t.Context(), "o", "c", task.Patch{Revision: revision, Size: len(data), Keep: len(data), Data: []byte("!")}), nil)
		saved, _, err := store.LoadConversation(t.Context(), "o", "c")
		check.Equal(t, err, nil)
		check.Equal(t, string(saved), string(data)+"!")
	})
}
