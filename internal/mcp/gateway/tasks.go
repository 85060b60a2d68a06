package gateway

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
	"github.com/toolmux/toolmux/internal/sys/ctxvalues"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A task is a whole call that goes on after its request has been answered. An old-era
// client asks for one. A new-era client that takes tasks gets one when the call says that
// it will be long: see [ask.Client.BecomeTask].

const (
	taskLife        = time.Hour        // from its last change, or from when its client last looked at it
	maxTasks        = 1000             // of one caller; the oldest finished one makes way
	maxTaskBytes    = 64 << 20         // of one caller's results, likewise
	maxAllTaskBytes = 3 * maxTaskBytes // of all results; the caller who has most makes way
)

// A taskTable holds a gateway's tasks.
type taskTable struct {
	mu       sync.Mutex
	byCaller map[string][]*task // the oldest first
	closed   bool
}

// A task is one call. Its table's mutex guards what changes.
type task struct {
	id, caller string
	session    ask.Session // that made it, or nil
	created    time.Time
	cancel     context.CancelFunc
	listed     chan struct{} // closed once it is in the table
	done       chan struct{} // closed once result and err are set
	asking     chan struct{} // holds a token while a tasks/result request may ask its client

	expiry              *time.Timer // nil unless it is in the table
	updated             time.Time
	changed             wait.Signal
	message             string
	requests, responses rawjson.Object  // of the pause that it is at; requests has those still open
	answerer            context.Context // of the request that has brought the latest response, or nil
	result              rawjson.Object
	err                 error
}

func (t *task) ended() bool { return wait.IsOver(t.done) }

// edit changes a task that has not ended, and wakes those who wait for that.
func (table *taskTable) edit(t *task, edit func()) {
	table.mu.Lock()
	defer table.mu.Unlock()
	if t.ended() {
		return
	}
	edit()
	t.updated = time.Now()
	t.changed.Broadcast()
	if t.expiry != nil {
		t.expiry.Reset(taskLife)
	}
}

func (table *taskTable) finish(t *task, result rawjson.Object, err error) {
	table.edit(t, func() {
		t.result, t.err, t.requests, t.message = result, err, nil, ""
		close(t.done)
		if t.expiry != nil {
			table.trim(t.caller, maxTasks, t)
			table.trimAll(t)
		}
	})
	t.cancel()
}

// add puts a task in the table, unless its caller has too many that are running.
func (table *taskTable) add(t *task) error {
	table.mu.Lock()
	defer table.mu.Unlock()
	if wait.IsOver(t.listed) || t.ended() {
		return nil
	}
	table.trim(t.caller, maxTasks-1, nil)
	if table.closed || len(table.byCaller[t.caller]) >= maxTasks {
		return fmt.Errorf("the call did not run: a caller may have at most %d tasks running", maxTasks)
	}
	if table.byCaller == nil {
		table.byCaller = map[string][]*task{}
	}
	table.byCaller[t.caller] = append(table.byCaller[t.caller], t)
	t.expiry = time.AfterFunc(taskLife, func() {
		table.mu.Lock()
		defer table.mu.Unlock()
		table.drop(t)
	})
	close(t.listed)
	return nil
}

// trim drops a caller's oldest finished tasks, but for keep, until the rest are within the limits.
func (table *taskTable) trim(caller string, most int, keep *task) {
	size := 0
	for _, t := range table.byCaller[caller] {
		size += t.result.Size()
	}
	for _, t := range slices.Clone(table.byCaller[caller]) {
		if t != keep && t.ended() && (size > maxTaskBytes || len(table.byCaller[caller]) > most) {
			size -= t.result.Size()
			table.drop(t)
		}
	}
}

// trimAll drops the oldest results of the callers who have most, but for keep, until all are within their limit.
func (table *taskTable) trimAll(keep *task) {
	for keep.result.Size() > budget.Small {
		var victim *task
		total, most := 0, 0
		for _, tasks := range table.byCaller {
			size := 0
			for _, t := range tasks {
				size += t.result.Size()
			}
			total += size
			oldest := slices.IndexFunc(tasks, func(t *task) bool { return t != keep && t.ended() })
			if oldest >= 0 && size > most {
				victim, most = tasks[oldest], size
			}
		}
		if total <= maxAllTaskBytes || victim == nil {
			return
		}
		table.drop(victim)
	}
}

func (table *taskTable) drop(t *task) {
	if t.expiry == nil { // its timer has fired as something else dropped it
		return
	}
	t.cancel()
	t.expiry.Stop()
	t.expiry = nil
	table.byCaller[t.caller] = slices.DeleteFunc(table.byCaller[t.caller], func(other *task) bool { return other == t })
	if len(table.byCaller[t.caller]) == 0 {
		delete(table.byCaller, t.caller)
	}
}

// find returns one of a caller's tasks. Another's looks like none.
func (table *taskTable) find(caller, id string) (*task, error) {
	table.mu.Lock()
	defer table.mu.Unlock()
	for _, t := range table.byCaller[caller] {
		if t.id == id {
			t.expiry.Reset(taskLife)
			return t, nil
		}
	}
	return nil, badParams("unknown task %q; it may have expired", id)
}

func (table *taskTable) close() {
	table.mu.Lock()
	defer table.mu.Unlock()
	table.closed = true
	for _, tasks := range table.byCaller {
		for _, t := range slices.Clone(tasks) {
			table.drop(t)
		}
	}
}

// callOrTask calls a tool, and returns a task in place of the result where the client takes one.
func (g *Gateway) callOrTask(ctx context.Context, r *request) (rawjson.Object, error) {
	asked := !r.NewEra && !rawjson.IsNull(r.Params.Get("task"))
	mayGetOne := r.NewEra && r.HasExtension(wire.Tasks)
	if g.opts.NoTasks || !asked && !mayGetOne || asked && !g.hasTool(ctx, r) { // the call of an unknown tool is refused at once
		return g.callTool(ctx, r)
	}
	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t := &task{
		id: rand.Text(), caller: g.host.Caller(ctx), session: r.Session(), created: time.Now(), updated: time.Now(), cancel: cancel,
		listed: make(chan struct{}), done: make(chan struct{}), asking: make(chan struct{}, 1),
	}
	if asked {
		if err := g.tasks.add(t); err != nil {
			cancel()
			return nil, err
		}
	}
	go g.runTask(life, t, *r)
	select {
	case <-t.listed:
	case <-t.done:
	case <-ctx.Done():
		g.tasks.finish(t, nil, ctx.Err())
	}
	switch {
	case !wait.IsOver(t.listed):
		return t.result, t.err
	case asked:
		return rawjson.Object{{Name: "task", Value: g.tasks.describe(t, false).JSON()}}, nil
	}
	return g.tasks.describe(t, true).Without("result", "error", "inputRequests").With("resultType", json.RawMessage(`"task"`)), nil
}

func (g *Gateway) hasTool(ctx context.Context, r *request) bool {
	name, err := g.exposedName(ctx, r)
	return err == nil && g.host.InputSchema(ctx, r.Request, name) != nil
}

// runTask makes a call, and again after each pause once its client has answered. A pause
// that comes before the call is a task is the result of the request.
func (g *Gateway) runTask(ctx context.Context, t *task, r request) {
	defer func() {
		if v := recover(); v != nil {
			g.opts.Log.Error("panic in a task", "panic", v)
			g.tasks.finish(t, nil, errors.New("internal error"))
		}
	}()
	request := g.Server.Budgets.Outlast(t.caller, r.Params.Size())
	defer request.Release()
	progress := r.client.Progress
	r.client.ComesBack, r.client.Wait = true, nil
	r.client.BecomeTask = func() { _ = g.tasks.add(t) } // past the limit, it stays an ordinary call
	r.client.Progress = func(params rawjson.Object) {
		g.tasks.edit(t, func() { t.message = params.Text("message") })
		if progress != nil && !wait.IsOver(t.listed) {
			progress(params)
		}
	}
	for round := 1; !t.ended(); round++ {
		result, err := g.callTool(g.tasks.withAnswerer(ctx, t), &r)
		pause, paused := errors.AsType[*ask.Pause](err)
		if !paused || !wait.IsOver(t.listed) {
			g.tasks.finish(t, result, err)
			return
		}
		state := pause.State()
		state.Responses, err = g.tasks.awaitAnswers(ctx, t, strconv.Itoa(round)+"-", state.Requests)
		if err != nil {
			g.tasks.finish(t, nil, err)
			if pause.Abandon != nil {
				pause.Abandon(ctx)
			}
			return
		}
		r.client.Journal = state.Resume()
	}
}

// withAnswerer returns ctx with the values of the request that has last answered a task. So the
// call goes on with the rights that its caller has by then, as a call that is sent again does.
func (table *taskTable) withAnswerer(ctx context.Context, t *task) context.Context {
	table.mu.Lock()
	defer table.mu.Unlock()
	if t.answerer == nil {
		return ctx
	}
	return ctxvalues.From(ctx, t.answerer)
}

// awaitAnswers shows requests to a task's client, and waits for their responses. The prefix
// goes before their keys, which must be new each time.
func (table *taskTable) awaitAnswers(ctx context.Context, t *task, prefix string, requests rawjson.Object) (responses rawjson.Object, err error) {
	table.edit(t, func() {
		t.requests, t.responses = nil, nil
		for _, m := range requests {
			t.requests = append(t.requests, rawjson.Member{Name: prefix + m.Name, Value: m.Value})
		}
	})
	if len(requests) == 0 { // the server is busy, and wants to be asked again
		wait.AtMost(ctx, time.Second, nil)
	}
	table.mu.Lock()
	defer table.mu.Unlock()
	for len(t.requests) > 0 && ctx.Err() == nil {
		t.changed.Wait(ctx, &table.mu, wait.Forever)
	}
	if t.ended() { // ctx is about to end, if it has not
		return nil, context.Canceled
	}
	for _, m := range t.responses {
		responses = append(responses, rawjson.Member{Name: m.Name[len(prefix):], Value: m.Value})
	}
	return responses, ctx.Err()
}

// awaitRequest returns the first open request of a task, unless the task or ctx ends before there is one.
func (table *taskTable) awaitRequest(ctx context.Context, t *task) (request rawjson.Member, ok bool) {
	table.mu.Lock()
	defer table.mu.Unlock()
	for !t.ended() && ctx.Err() == nil {
		if len(t.requests) > 0 {
			return t.requests[0], true
		}
		t.changed.Wait(ctx, &table.mu, wait.Forever)
	}
	return request, false
}

// answer takes the responses that are for open requests, and passes over the rest.
func (table *taskTable) answer(ctx context.Context, t *task, responses rawjson.Object) {
	table.edit(t, func() {
		for _, m := range responses {
			if t.requests.Get(m.Name) != nil && rawjson.IsObject(m.Value) {
				t.requests, t.responses = t.requests.Without(m.Name), t.responses.With(m.Name, m.Value)
				t.answerer = ctx
			}
		}
	})
}
