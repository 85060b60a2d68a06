package task_test

import (
	"context"
	"log/slog"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/toolmux/toolmux/internal/task"
	"github.com/toolmux/toolmux/internal/testing/check"
)

// A troubledStore can be read, but its saves or its leases fail while the trouble lasts.
type troubledStore struct {
	task.Store
	saves, leases bool
	trouble       func(context.Context) error
	troubled      atomic.Bool
}

func (s *troubledStore) SaveTask(ctx context.Context, t *task.Stored) error {
	if s.saves && s.troubled.Load() {
		return s.trouble(ctx)
	}
	return s.Store.SaveTask(ctx, t)
}

func (s *troubledStore) Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error) {
	if s.leases && s.troubled.Load() {
		return nil, s.trouble(ctx)
	}
	return s.Store.Lease(ctx, runner, d)
}

func TestAWatcherGivesUpOnAStoreThatTakesNoWrites(t *testing.T) {
	full := func(context.Context) error { return syscall.ENOSPC }
	hung := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for _, store := range []*troubledStore{
		{saves: true, trouble: full}, {saves: true, leases: true, trouble: full},
		{saves: true, trouble: hung}, {saves: true, leases: true, trouble: hung},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
			defer cancel()
			store.Store = task.InMemory(nil)
			change := func(state string, revision int64) task.Change[string] {
				return task.Change[string]{Task: task.Stored{ID: "t", State: state, Revision: revision}, Data: state, View: state}
			}
			runner := check.Must(task.NewRunner(ctx, store, task.RunnerOptions[string]{
				Lease: 10 * time.Second, MaxRunning: 1, Log: slog.New(slog.DiscardHandler),
				Fail: func(t *task.Stored, _ string) task.Change[string] { return change("failed", t.Revision) },
			}))(t)
			defer runner.Shutdown(ctx) //nolint:errcheck // no work is left
			first := check.Must(runner.Start(ctx, change("working", 0), func(context.Context, func(string)) task.Change[string] {
				store.troubled.Store(true)
				return change("completed", 0)
			}))(t)
			reload := func() (*task.Step[string], error) {
				stored := check.Must(store.LoadTask(ctx, "t"))(t)
				return runner.Watch(stored, stored.State), nil
			}
			_, err := runner.Next(ctx, first, reload)
			check.Holds(t, err, "can't write to its task store")

			store.troubled.Store(false)
			time.Sleep(time.Minute) // on the fake clock
			check.Equal(t, check.Must(runner.Next(ctx, first, reload))(t).View, "failed")
		})
	}
}
