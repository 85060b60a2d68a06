// Package storetest checks that a [toolmux.TaskStore] keeps its contract.
package storetest

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
)

// Run runs the checks. Each calls open once, for an empty store, and closes it. Those of
// [toolmux.ConversationPatcher] and [toolmux.ConversationLister] are skipped for a store without their methods.
func Run(t *testing.T, open func(*testing.T, *toolmux.StoreOptions) toolmux.TaskStore) {
	for _, c := range []struct {
		name      string
		check     func(store)
		retention time.Duration
	}{
		{name: "tasks", check: tasks},
		{name: "one writer wins", check: races},
		{name: "lists", check: lists},
		{name: "leases", check: leases},
		{name: "conversations", check: conversations},
		{name: "patches", check: patches},
		{name: "listing and deleting", check: listing},
		{name: "retention", check: retention, retention: 200 * time.Millisecond},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := store{t, open(t, &toolmux.StoreOptions{Retention: c.retention})}
			defer func() { s.must(errors.Join(s.Close(), s.Close())) }()
			c.check(s)
		})
	}
}

type store struct {
	*testing.T
	toolmux.TaskStore
}

func (s store) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s store) load(id string) *toolmux.StoredTask {
	s.Helper()
	task, err := s.LoadTask(s.Context(), id)
	s.must(err)
	return task
}

func (s store) save(task toolmux.StoredTask) {
	s.Helper()
	task.Data = []byte(`{}`)
	if task.Updated.IsZero() {
		task.Updated = time.Now()
	}
	s.must(s.SaveTask(s.Context(), &task))
}

func (s store) eventually(what string, done func() bool) {
	s.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			s.Fatalf("still waiting until %s", what)
		}
	}
}

func tasks(s store) {
	if task := s.load("none"); task != nil {
		s.Errorf("an absent task is %+v", task)
	}
	for _, id := range []string{"a", "A", "../x/y", "'; --", "日本語"} {
		want := toolmux.StoredTask{
			ID: id, Owner: "ann's", ContextID: "c", State: "working", Runner: "r",
			Updated: time.Now().Truncate(time.Millisecond), Data: []byte("{\"z\": 1.0,\n \"a\": \"\\u0000\"}"),
		}
		for revision := range int64(2) {
			want.Revision = revision + 1
			if !errors.Is(s.SaveTask(s.Context(), &want), toolmux.ErrTaskChanged) {
				s.Fatalf("%q was saved from a revision that it never had", id)
			}
			want.Revision = revision
			s.must(s.SaveTask(s.Context(), &want))
			if want.Revision != revision {
				s.Fatal("SaveTask changed its argument")
			}
			if !errors.Is(s.SaveTask(s.Context(), &want), toolmux.ErrTaskChanged) {
				s.Fatalf("%q was saved twice from revision %d", id, revision)
			}
			got := s.load(id)
			if got == nil || !got.Updated.Equal(want.Updated) {
				s.Fatalf("loaded %+v, want %+v", got, want)
			}
			got.Updated, want.Revision = want.Updated, revision+1
			if fmt.Sprint(*got) != fmt.Sprint(want) {
				s.Fatalf("loaded %+v, want %+v", *got, want)
			}
			want.State, want.Runner, want.Data = "completed", "", []byte(`"`+strings.Repeat("x", 100_000)+`"`)
		}
	}
}

func races(s store) {
	for revision := range int64(3) {
		var tasks, conversations atomic.Int32
		count := func(wins *atomic.Int32, err, conflict error) {
			if err == nil {
				wins.Add(1)
			} else if !errors.Is(err, conflict) {
				s.Error(err)
			}
		}
		var wg sync.WaitGroup
		for range 8 {
			wg.Go(func() {
				task := &toolmux.StoredTask{ID: "t", State: "completed", Updated: time.Now(), Revision: revision, Data: []byte(`{}`)}
				count(&tasks, s.SaveTask(s.Context(), task), toolmux.ErrTaskChanged)
				count(&conversations, s.SaveConversation(s.Context(), "", "t", []byte(`{}`), revision), toolmux.ErrConversationChanged)
			})
		}
		wg.Wait()
		if tasks.Load() != 1 || conversations.Load() != 1 {
			s.Fatalf("revision %d: %d saves of the task and %d of the conversation won", revision, tasks.Load(), conversations.Load())
		}
	}
}

func lists(s store) {
	start := time.Now().Truncate(time.Second)
	for i, id := range []string{"b", "a", "d", "C", "e", "f"} { // in pairs of one time
		s.save(toolmux.StoredTask{
			ID: id, Owner: "ann", ContextID: fmt.Sprint("c", i%2), State: []string{"completed", "failed", "failed"}[i%3],
			Updated: start.Add(time.Duration(i/2) * time.Millisecond),
		})
	}
	s.save(toolmux.StoredTask{ID: "z", Owner: "bob", ContextID: "c0", State: "failed"})
	s.must(s.SaveConversation(s.Context(), "ann", "c0", []byte(`{}`), 0))
	for want, q := range map[string]toolmux.TaskQuery{
		"fedCba": {Owner: "ann"},
		"edb":    {Owner: "ann", ContextID: "c0"},
		"Cb":     {Owner: "ann", State: "completed"},
		"fedC":   {Owner: "ann", Since: start.Add(time.Millisecond)},
		"f":      {Owner: "ann", ContextID: "c1", State: "failed", Since: start.Add(time.Millisecond)},
		"z":      {Owner: "bob"},
		"":       {},
	} {
		for _, q.Limit = range []int{1, 3, 50} {
			got := ""
			for q.After = nil; ; {
				page, total, err := s.ListTasks(s.Context(), q)
				s.must(err)
				if total != len(want) || len(page) != min(q.Limit, len(want)-len(got)) {
					s.Fatalf("%+v: %d tasks of %d after %q, want %q in all", q, len(page), total, got, want)
				}
				if len(page) == 0 {
					break
				}
				for _, task := range page {
					got, q.After = got+task.ID, task
					if string(task.Data) != `{}` {
						s.Errorf("a listed task has the data %q", task.Data)
					}
				}
			}
			if got != want {
				s.Errorf("%+v lists %q, want %q", q, got, want)
			}
		}
	}
}

func leases(s store) {
	lease := func(runner string, d time.Duration) string {
		tasks, err := s.Lease(s.Context(), runner, d)
		s.must(err)
		var held []string
		for _, id := range slices.Sorted(maps.Keys(tasks)) {
			held = append(held, fmt.Sprint(id, tasks[id]))
		}
		return strings.Join(held, " ")
	}
	expect := func(runner, want string) {
		s.Helper()
		if got := lease(runner, time.Hour); got != want {
			s.Fatalf("%s has %q, want %q", runner, got, want)
		}
	}
	expect("one", "")
	expect("two", "")
	s.save(toolmux.StoredTask{ID: "a", State: "working", Runner: "one"})
	s.save(toolmux.StoredTask{ID: "b", State: "working", Runner: "two"})
	s.save(toolmux.StoredTask{ID: "c", State: "working", Runner: "never heard of"})
	s.save(toolmux.StoredTask{ID: "d", State: "input-required"})
	expect("one", "a1 c1")
	expect("two", "b1 c1")
	s.save(toolmux.StoredTask{ID: "c", State: "failed", Revision: 1})
	s.save(toolmux.StoredTask{ID: "d", State: "working", Runner: "one", Revision: 1})
	expect("two", "b1")
	lease("one", 20*time.Millisecond)
	s.eventually("the lease has run out", func() bool { return lease("two", time.Hour) == "a1 b1 d2" })
	expect("one", "a1 d2")
	expect("two", "b1")
}

func conversations(s store) {
	keys := [][2]string{{"", "a"}, {"a", ""}, {"a", "b c"}, {"a b", "c"}, {"ann", "\x00/../" + strings.Repeat("x", 10_000)}}
	s.save(toolmux.StoredTask{ID: "a", State: "completed"})
	for revision := range int64(3) {
		for i, key := range keys {
			want := ""
			if revision > 0 {
				want = fmt.Sprintf("[%d, %d]", i, revision-1)
			}
			data, got, err := s.LoadConversation(s.Context(), key[0], key[1])
			s.must(err)
			if string(data) != want || got != revision || (data == nil) != (revision == 0) {
				s.Fatalf("conversation %d is %q at revision %d, want %q at %d", i, data, got, want, revision)
			}
			if err := s.SaveConversation(s.Context(), key[0], key[1], []byte(`{}`), revision+1); !errors.Is(err, toolmux.ErrConversationChanged) {
				s.Fatalf("saving from a wrong revision: %v", err)
			}
			s.must(s.SaveConversation(s.Context(), key[0], key[1], fmt.Appendf(nil, "[%d, %d]", i, revision), revision))
		}
	}
}

func patches(s store) {
	patcher, ok := s.TaskStore.(toolmux.ConversationPatcher)
	if !ok {
		s.Skip("the store is no ConversationPatcher")
	}
	refused := func(p toolmux.ConversationPatch) {
		s.Helper()
		if err := patcher.PatchConversation(s.Context(), "ann", "c", p); !errors.Is(err, toolmux.ErrConversationChanged) {
			s.Fatalf("a patch for revision %d of %d bytes: %v", p.Revision, p.Size, err)
		}
	}
	refused(toolmux.ConversationPatch{Revision: 1, Data: []byte(`""`)})
	random, want := rand.New(rand.NewPCG(1, 2)), ""
	var before []byte
	for revision := range int64(30) {
		had, tail := want, fmt.Sprint(revision, strings.Repeat("x", random.IntN(50)), `"`)
		if revision%12 == 0 {
			want = `"` + tail
			s.must(s.SaveConversation(s.Context(), "ann", "c", []byte(want), revision))
		} else {
			p := toolmux.ConversationPatch{Revision: revision, Size: len(want), Keep: max(1, len(want)-1-random.IntN(40)), Data: []byte(tail)}
			refused(toolmux.ConversationPatch{Revision: revision + 1, Size: p.Size, Keep: p.Keep, Data: p.Data})
			refused(toolmux.ConversationPatch{Revision: revision, Size: p.Size + 1, Keep: p.Keep, Data: p.Data})
			s.must(patcher.PatchConversation(s.Context(), "ann", "c", p))
			refused(p)
			want = want[:p.Keep] + tail
			clear(p.Data)
		}
		data, got, err := s.LoadConversation(s.Context(), "ann", "c")
		s.must(err)
		if string(data) != want || got != revision+1 || string(before) != had {
			s.Fatalf("revision %d is %s, want %d and %s; what was loaded before is now %s", got, data, revision+1, want, before)
		}
		before = data
	}
}

func listing(s store) {
	lister, ok := s.TaskStore.(toolmux.ConversationLister)
	if !ok {
		s.Skip("the store is no ConversationLister")
	}
	expect := func(owner string, want ...string) {
		s.Helper()
		list, err := lister.ListConversations(s.Context(), owner)
		s.must(err)
		if !slices.EqualFunc(list, want, func(info toolmux.ConversationInfo, id string) bool { return info.ID == id && !info.Updated.IsZero() }) {
			s.Fatalf("%q has %v, want %q", owner, list, want)
		}
	}
	s.save(toolmux.StoredTask{ID: "task", Owner: "ann", State: "completed"})
	for _, key := range [][2]string{{"ann", "\x00/.."}, {"ann", "a"}, {"ann", "b"}, {"bob", "a"}} {
		s.must(s.SaveConversation(s.Context(), key[0], key[1], []byte(`{}`), 0))
	}
	expect("ann", "b", "a", "\x00/..")
	expect("")
	for range 2 {
		s.must(lister.DeleteConversation(s.Context(), "ann", "a"))
	}
	expect("ann", "b", "\x00/..")
	expect("bob", "a")
	if err := s.SaveConversation(s.Context(), "ann", "a", []byte(`{}`), 1); !errors.Is(err, toolmux.ErrConversationChanged) {
		s.Fatalf("saving over a deleted conversation: %v", err)
	}
	s.must(s.SaveConversation(s.Context(), "ann", "a", []byte(`{}`), 0))
}

func retention(s store) {
	s.save(toolmux.StoredTask{ID: "working", State: "working", Runner: "one"})
	s.save(toolmux.StoredTask{ID: "waiting", State: "input-required"})
	s.save(toolmux.StoredTask{ID: "done", State: "completed"})
	s.save(toolmux.StoredTask{ID: "young", State: "completed", Updated: time.Now().Add(time.Hour)})
	s.must(s.SaveConversation(s.Context(), "", "c", []byte(`{}`), 0))
	s.eventually("the old entries are gone", func() bool {
		_, err := s.Lease(s.Context(), "one", time.Hour)
		s.must(err)
		data, _, err := s.LoadConversation(s.Context(), "", "c")
		s.must(err)
		return data == nil && s.load("done") == nil && s.load("waiting") == nil
	})
	if s.load("working") == nil || s.load("young") == nil {
		s.Error("a working task or a young one is gone")
	}
}
