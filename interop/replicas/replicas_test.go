//go:build unix

package replicas

import (
	"context"
	"fmt"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2aclient/agentcard"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/interop/internal/agenttest"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// A cluster is three toolmux processes behind nginx, and an A2A client of them.
type cluster struct {
	*a2aclient.Client
	url, journal string
	addrs        []string
	processes    []*exec.Cmd
	last         atomic.Value // the address of the replica that answered last
}

func (c *cluster) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", "Bearer 0123456789abcdef0123")
	resp, err := http.DefaultTransport.RoundTrip(req)
	if err == nil {
		c.last.Store(resp.Header.Get("X-Replica"))
	}
	return resp, err
}

func startCluster(t *testing.T) *cluster {
	config, journal := agenttest.Config(t)
	config["a2a"] = map[string]any{"store": startPostgres(t).newDatabase(t)}
	config["mcpServer"] = map[string]any{"stateKey": "the key of all three replicas"}
	config["auth"] = map[string]any{"callers": map[string]any{"ci": map[string]any{"token": "0123456789abcdef0123", "tools": []string{"*"}}}}
	c, file := &cluster{journal: journal}, support.Config(t, config)
	for range 3 {
		addr := support.FreeAddr(t)
		cmd := exec.Command(support.Command(t), "serve", "--config", file, "--addr", addr, "--shutdown-timeout", "1s")
		support.StartAt(t, cmd, addr)
		c.addrs, c.processes = append(c.addrs, addr), append(c.processes, cmd)
	}
	c.url = startNginx(t, c.addrs)
	client := &http.Client{Transport: c, Timeout: time.Minute}
	card := check.Must(agentcard.NewResolver(client).Resolve(t.Context(), c.url))(t)
	if got := card.SupportedInterfaces[0].URL; got != c.url+"/" {
		t.Fatalf("behind %s the card says %s", c.url, got)
	}
	c.Client = check.Must(a2aclient.NewFromCard(t.Context(), card, a2aclient.WithJSONRPCTransport(client)))(t)
	return c
}

func (c *cluster) send(ctx context.Context, text string, to a2a.TaskInfoProvider, atOnce bool) (*a2a.Task, error) {
	result, err := c.SendMessage(ctx, &a2a.SendMessageRequest{
		Message: a2a.NewMessageForTask(a2a.MessageRoleUser, to, a2a.NewTextPart(text)),
		Config:  &a2a.SendMessageConfig{ReturnImmediately: atOnce},
	})
	task, _ := result.(*a2a.Task)
	return task, err
}

func (c *cluster) get(t *testing.T, task *a2a.Task) *a2a.Task {
	t.Helper()
	return check.Must(c.GetTask(t.Context(), &a2a.GetTaskRequest{ID: task.ID}))(t)
}

func show(task *a2a.Task) string {
	text := strings.TrimPrefix(string(task.Status.State), "TASK_STATE_")
	if len(task.Artifacts) > 0 {
		return text + " " + task.Artifacts[0].Parts[0].Text()
	} else if task.Status.Message != nil {
		return text + " " + task.Status.Message.Parts[0].Text()
	}
	return text
}

func TestReplicas(t *testing.T) {
	c := startCluster(t)
	t.Run("a task moves between them", c.testMoves)
	t.Run("an approval works once", c.testApproval)
	t.Run("an old session sticks", c.testSession)
	t.Run("one is killed under load", c.testKill)
}

func (c *cluster) testMoves(t *testing.T) {
	ctx := t.Context()
	var served []any
	step := func(task *a2a.Task, want string) *a2a.Task {
		t.Helper()
		if got := show(task); !strings.HasPrefix(got, want) || slices.Contains(served, c.last.Load()) {
			t.Fatalf("got %q from %v, want %q from none of %v", got, c.last.Load(), want, served)
		}
		served = append(served, c.last.Load())
		return task
	}
	task := step(check.Must(c.send(ctx, `elicit {"text":"Name?"}`, a2a.TaskInfo{}, false))(t), "INPUT_REQUIRED Name?")
	step(c.get(t, task), "INPUT_REQUIRED Name?")
	step(check.Must(c.send(ctx, "Ada", task, false))(t), "COMPLETED accept Ada")

	served = nil
	task = step(check.Must(c.send(ctx, `sleep {"id":"long","ms":600000}`, a2a.TaskInfo{}, true))(t), "WORKING")
	check.Eventually(t, func() bool { return slices.Contains(mcptest.Journal(c.journal, "call"), "long") })
	step(c.get(t, task), "WORKING")
	start := time.Now()
	step(check.Must(c.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}))(t), "CANCELED")
	check.Eventually(t, func() bool { return slices.Contains(mcptest.Journal(c.journal, "cancelled"), "long") })
	t.Logf("the tool stopped %v after the cancel", time.Since(start))
}

func (c *cluster) connect(t *testing.T, url, era string, opts *mcp.ClientOptions) *mcp.ClientSession {
	opts.ElicitationHandler = func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		return &mcp.ElicitResult{Action: "accept"}, nil
	}
	transport := &mcp.StreamableClientTransport{Endpoint: url + "/mcp", HTTPClient: &http.Client{Transport: c}}
	session := check.Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, opts).Connect(t.Context(), transport, &mcp.ClientSessionOptions{ProtocolVersion: era}))(t)
	t.Cleanup(func() { session.Close() })
	return session
}

func resultText(result *mcp.CallToolResult, err error) string {
	if err != nil {
		return err.Error()
	} else if len(result.Content) == 0 {
		return fmt.Sprintf("%+v", result)
	}
	return result.Content[0].(*mcp.TextContent).Text
}

func (c *cluster) testApproval(t *testing.T) {
	params := &mcp.CallToolParams{Name: "elicit", Arguments: map[string]any{"text": "Pay?"}}
	call := func(replica int) (*mcp.CallToolResult, error) {
		opts := &mcp.ClientOptions{MultiRoundTrip: &mcp.MultiRoundTripOptions{Disabled: true}}
		return c.connect(t, "http://"+c.addrs[replica], mcptest.New, opts).CallTool(t.Context(), params)
	}
	asked := check.Must(call(0))(t)
	params.RequestState, params.InputResponses = asked.RequestState, mcp.InputResponseMap{}
	for key := range asked.InputRequests {
		params.InputResponses[key] = &mcp.ElicitResult{Action: "accept"}
	}
	if got := resultText(call(1)); got != "accept" || len(asked.InputRequests) != 1 {
		t.Errorf("the answer gave %q", got)
	}
	for _, replica := range []int{2, 0, 1} {
		if got := resultText(call(replica)); !strings.Contains(got, "used") {
			t.Errorf("the replay on replica %d gave %q", replica, got)
		}
	}
}

func (c *cluster) testSession(t *testing.T) {
	session := c.connect(t, c.url, mcptest.Old, &mcp.ClientOptions{})
	for range 4 {
		if got := resultText(session.CallTool(t.Context(), &mcp.CallToolParams{Name: "elicit", Arguments: map[string]any{"text": "Pay?"}})); got != "accept" {
			t.Errorf("got %q", got)
		}
	}
}

func (c *cluster) testKill(t *testing.T) {
	var (
		ctx          = t.Context()
		acknowledged sync.Map // the right answer, by task
		count        atomic.Int32
		stop         atomic.Bool
		wg           sync.WaitGroup
	)
	defer wg.Wait()
	defer stop.Store(true)
	for w := range 6 {
		wg.Go(func() {
			for i := 0; !stop.Load(); i++ {
				answer := fmt.Sprint(w, "-", i)
				text := fmt.Sprintf(`sleep {"text":%q,"ms":%d}`, answer, w%3*1000)
				if i%4 == 0 {
					text, answer = `elicit {"text":"Name?"}`, "accept Ada"
				}
				if task, err := c.send(ctx, text, a2a.TaskInfo{}, w > 1); err == nil {
					acknowledged.Store(task, answer)
					count.Add(1)
				}
				time.Sleep(10 * time.Millisecond)
			}
		})
	}
	check.Eventually(t, func() bool { return count.Load() > 200 })
	check.Must(0, c.processes[1].Process.Kill())(t)
	killed := time.Now()
	check.Eventually(t, func() bool { return count.Load() > 400 })
	stop.Store(true)
	wg.Wait()
	check.Eventually(t, func() bool {
		time.Sleep(100 * time.Millisecond)
		return check.Must(c.ListTasks(ctx, &a2a.ListTasksRequest{Status: a2a.TaskStateWorking, PageSize: 1}))(t).TotalSize == 0
	})
	settled, states := time.Since(killed), map[a2a.TaskState]int{}
	for key, answer := range acknowledged.Range {
		was := key.(*a2a.Task)
		task := c.get(t, was)
		states[task.Status.State]++
		if was.Status.State != a2a.TaskStateWorking && show(task) != show(was) {
			t.Errorf("a task that was %q is %q", show(was), show(task))
		}
		if task.Status.State == a2a.TaskStateInputRequired {
			task = check.Must(c.send(ctx, "Ada", task, false))(t)
		}
		if got := show(task); got != fmt.Sprint("COMPLETED ", answer) && got != "FAILED The server that ran the task stopped before it finished." {
			t.Errorf("a task for %q is %q", answer, got)
		}
	}
	t.Logf("%v, %v after the kill", states, settled)
	if len(states) != 3 {
		t.Error("the load should leave tasks completed, failed and waiting")
	}
}
