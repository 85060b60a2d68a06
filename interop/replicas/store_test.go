//go:build unix

package replicas

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/support"
	"github.com/toolmux/toolmux/storetest"
)

func TestStore(t *testing.T) {
	p := startPostgres(t)
	storetest.Run(t, func(t *testing.T, opts *toolmux.StoreOptions) toolmux.TaskStore {
		return check.Must(toolmux.OpenTaskStore(t.Context(), p.newDatabase(t), opts))(t)
	})

	t.Run("replicas start together and spend an answer once", func(t *testing.T) {
		db := connect(t, p.newDatabase(t))
		var wg sync.WaitGroup
		var firsts atomic.Int32
		for range 8 {
			wg.Go(func() {
				store, err := toolmux.SQLTaskStore(t.Context(), db, nil)
				if err != nil {
					t.Error(err)
					return
				}
				defer store.Close()
				if first, err := store.Spend(t.Context(), "answer", time.Now().Add(time.Minute)); err != nil {
					t.Error(err)
				} else if first {
					firsts.Add(1)
				}
			})
		}
		wg.Wait()
		if firsts.Load() != 1 {
			t.Errorf("the answer was used %d times", firsts.Load())
		}

		check.Must(check.Must(toolmux.SQLTaskStore(t.Context(), db, nil))(t).Spend(t.Context(), "old", time.Now().Add(-2*time.Hour)))(t)
		var kept int
		check.Must(0, db.QueryRow(`SELECT count(*) FROM toolmux_ledger`).Scan(&kept))(t)
		if kept != 1 {
			t.Errorf("the ledger has %d rows, want only the one that has not expired", kept)
		}

		check.Must(db.Exec(`INSERT INTO toolmux_schema VALUES (99)`))(t)
		if _, err := toolmux.SQLTaskStore(t.Context(), db, nil); !strings.Contains(fmt.Sprint(err), "version 99") {
			t.Errorf("with tables of a later version: %v", err)
		}
	})

	t.Run("errors hide the password", func(t *testing.T) {
		for url, want := range map[string]string{
			p.url("absent"):                          "does not exist",
			p.url("postgres") + "&connect_timeout=x": "connect_timeout",
			"postgres://test@" + p.addr + "/postgres?password=hunter2&sslmode=x": "sslmode",
			"postgres://test:hunter2/x@" + p.addr:                                "malformed",
		} {
			_, err := toolmux.OpenTaskStore(t.Context(), url, nil)
			if got := fmt.Sprint(err); !strings.Contains(got, want) || strings.Contains(got, "hunter2") {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	})
}

func BenchmarkStore(b *testing.B) {
	p := startPostgres(b)
	for _, n := range []int{100, 100_000} {
		b.Run(fmt.Sprint(n), func(b *testing.B) {
			store := check.Must(toolmux.OpenTaskStore(b.Context(), p.newDatabase(b), nil))(b)
			defer store.Close()
			storetest.Benchmark(b, store, n)
		})
	}
}

// testdata/released.sql is a dump of the tables that the first release wrote.
func TestTablesOfTheFirstReleaseOpenAndResume(t *testing.T) {
	url := startPostgres(t).newDatabase(t)
	check.Must(connect(t, url).Exec(string(check.Must(os.ReadFile("testdata/released.sql"))(t))))(t)
	store := check.Must(toolmux.SQLTaskStore(t.Context(), connect(t, url), nil))(t)
	for owner, want := range map[string]int{"ann": 1, "bob": 0} {
		check.Equal(t, len(check.Must(store.(toolmux.ConversationLister).ListConversations(t.Context(), owner))(t)), want)
	}
	resume := exec.Command("go", "test", "./test/released", "-count=1", "-v", "-run=TestTasksOpenAndResume", "-database", url)
	resume.Dir = filepath.Join(support.Dir(), "..")
	out, err := resume.CombinedOutput()
	if err != nil || !strings.Contains(string(out), "--- PASS: TestTasksOpenAndResume") {
		t.Errorf("%v\n%s", err, out)
	}
	if check.Must(store.Spend(t.Context(), "used answer", time.Now().Add(time.Minute)))(t) {
		t.Error("an answer that the first release had recorded could be used again")
	}
}
