package storetest

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
)

// Benchmark fills an empty store with n tasks of one owner, and times its methods.
func Benchmark(b *testing.B, s toolmux.TaskStore, n int) {
	const writers = 8
	ctx, start, data := b.Context(), time.Now(), []byte(`"`+strings.Repeat("x", 1000)+`"`)
	task := func(i int) *toolmux.StoredTask {
		return &toolmux.StoredTask{
			ID: fmt.Sprint("t", i), ContextID: fmt.Sprint("c", i/5), State: "completed", Data: data,
			Updated: start.Add(time.Duration(i-n) * time.Millisecond),
		}
	}
	var wg sync.WaitGroup
	for w := range writers {
		wg.Go(func() {
			for i := w; i < n && !b.Failed(); i += writers {
				if err := s.SaveTask(ctx, task(i)); err != nil {
					b.Error(err)
				}
			}
		})
	}
	wg.Wait()
	run := func(name string, op func() error) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := op(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	list := func(q toolmux.TaskQuery) func() error {
		return func() error { _, _, err := s.ListTasks(ctx, q); return err }
	}
	run("get", func() error { _, err := s.LoadTask(ctx, task(n/2).ID); return err })
	run("list", list(toolmux.TaskQuery{Limit: 50}))
	run("list-deep", list(toolmux.TaskQuery{Limit: 50, After: task(n / 2)}))
	run("list-context", list(toolmux.TaskQuery{Limit: 50, ContextID: "c3"}))
	run("lease", func() error { _, err := s.Lease(ctx, "r", time.Minute); return err })
	last := task(n)
	run("save", func() error {
		defer func() { last.Revision++ }()
		return s.SaveTask(ctx, last)
	})
}
