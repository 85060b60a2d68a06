package faults

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
)

const a2aChildStore = "TOOLMUX_TEST_A2A_STORE"

// a2aSpawn runs the calling test's binary as an agent on a file store.
func a2aSpawn(t *testing.T, dir string) (client *a2aclient.Client, kill func()) {
	cmd := exec.Command(os.Args[0], "-test.run=^TestA2ASurvivesKills$")
	cmd.Env, cmd.Stderr = append(os.Environ(), a2aChildStore+"="+dir), os.Stderr
	_, _ = cmd.StdinPipe() // it closes if this process dies
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	kill = sync.OnceFunc(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	t.Cleanup(kill)
	out := bufio.NewReader(stdout)
	url, _ := out.ReadString('\n')
	if !strings.HasPrefix(url, "http://") {
		rest, _ := io.ReadAll(out)
		t.Fatalf("the agent did not start: %s%s", url, rest)
	}
	return a2atest.Connect(t, strings.TrimSpace(url)), kill
}

// An a2aClaim is what a server has told a client of a task.
type a2aClaim struct {
	task    *a2a.Task
	answer  string // the right one
	replied bool   // a reply may have reached the server since
}

func TestA2ASurvivesKills(t *testing.T) {
	if dir := os.Getenv(a2aChildStore); dir != "" {
		a := a2atest.Serve(t, toolmux.A2AConfig{Store: "file:" + dir}, toolmux.Options{})
		fmt.Println(a.Server.URL())
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	t.Parallel()
	dir, random, ctx := t.TempDir(), rand.New(rand.NewPCG(5, 0)), t.Context()
	claims := make([][]*a2aClaim, 4)
	for range 50 {
		client, kill := a2aSpawn(t, dir)
		var wg sync.WaitGroup
		acknowledged := make(chan struct{}, 1)
		for w := range claims {
			random := rand.New(rand.NewPCG(random.Uint64(), 0))
			wg.Go(func() {
				for a2aLoad(ctx, client, random, &claims[w]) == nil {
					select {
					case acknowledged <- struct{}{}:
					default:
					}
				}
			})
		}
		for range 1 + random.IntN(8) { // so that a slow machine has load too
			check.Receive(t, acknowledged)
		}
		time.Sleep(time.Duration(random.IntN(10_000)) * time.Microsecond)
		kill()
		wg.Wait()
	}

	client, _ := a2aSpawn(t, dir)
	if list, err := client.ListTasks(ctx, &a2a.ListTasksRequest{Status: a2a.TaskStateWorking}); err != nil || list.TotalSize > 0 {
		t.Errorf("still working: %+v, %v", list, err)
	}
	counts := map[a2a.TaskState]int{}
	for _, claim := range slices.Concat(claims...) {
		task, err := client.GetTask(ctx, &a2a.GetTaskRequest{ID: claim.task.ID})
		if err != nil {
			t.Fatalf("a task that was %s: %v", a2atest.Show(claim.task), err)
		}
		was, is := claim.task.Status.State, task.Status.State
		counts[is]++
		if was != a2a.TaskStateWorking && !claim.replied && a2atest.Show(task) != a2atest.Show(claim.task) {
			t.Errorf("a task that was %q is %q", a2atest.Show(claim.task), a2atest.Show(task))
		}
		if is == a2a.TaskStateInputRequired {
			result, err := client.SendMessage(ctx, a2atest.Say("yes", task))
			if err != nil {
				t.Fatal(err)
			}
			task = result.(*a2a.Task)
		}
		if got := a2atest.Show(task); got != "completed|"+claim.answer && (is != a2a.TaskStateFailed || got != "failed|The server that ran the task stopped before it finished.") {
			t.Errorf("a task for %q is %q", claim.answer, got)
		}
	}
	t.Log(counts)
	if len(counts) != 3 {
		t.Errorf("the load should leave tasks completed, failed and waiting: %v", counts)
	}
}

// a2aLoad sends a new task, or a reply to an earlier one, and notes what the server says.
func a2aLoad(ctx context.Context, client *a2aclient.Client, random *rand.Rand, claims *[]*a2aClaim) error {
	text := fmt.Sprint(random.Uint32())
	claim, req := &a2aClaim{answer: text}, a2atest.Say("echo "+text)
	switch random.IntN(8) {
	case 0:
		req = a2atest.AtOnce(a2atest.Say("hold " + text))
	case 1, 2, 3:
		claim.answer, req = text+" accept", a2atest.Say("approve "+text)
	case 4, 5:
		if n := len(*claims); n > 0 {
			if old := (*claims)[random.IntN(n)]; old.task.Status.State == a2a.TaskStateInputRequired && !old.replied {
				claim, req, old.replied = old, a2atest.Say("yes", old.task), true
			}
		}
	}
	if random.IntN(3) == 0 {
		a2atest.AtOnce(req)
	}
	result, err := client.SendMessage(ctx, req)
	if err != nil {
		return err
	}
	if claim.task == nil {
		*claims = append(*claims, claim)
	}
	claim.task, claim.replied = result.(*a2a.Task), false
	return nil
}
