package gateway

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// pollInterval is what a client is told to wait between two looks at a task, in milliseconds.
const pollInterval = "500"

var errTaskCancelled = errors.New("the task was cancelled")

// describe returns a task as a client of that era takes it.
func (table *taskTable) describe(t *task, newEra bool) rawjson.Object {
	table.mu.Lock()
	defer table.mu.Unlock()
	status, message := "working", t.message
	var detail rawjson.Member // for the new era
	switch {
	case errors.Is(t.err, errTaskCancelled) || errors.Is(t.err, context.Canceled):
		status = "cancelled"
	case t.err != nil:
		failure, _ := json.Marshal(wire.ToError(t.err)) // its data is valid JSON
		status, message, detail = "failed", t.err.Error(), rawjson.Member{Name: "error", Value: failure}
	case t.ended() && newEra:
		status, detail = "completed", rawjson.Member{Name: "result", Value: t.result.With("resultType", json.RawMessage(`"complete"`)).JSON()}
	case t.ended() && t.result.True("isError"):
		status = "failed"
	case t.ended():
		status = "completed"
	case len(t.requests) > 0:
		status, detail = "input_required", rawjson.Member{Name: "inputRequests", Value: t.requests.JSON()}
	}
	o := rawjson.Object{
		{Name: "taskId", Value: rawjson.Quote(t.id)}, {Name: "status", Value: rawjson.Quote(status)},
		{Name: "createdAt", Value: timestamp(t.created)}, {Name: "lastUpdatedAt", Value: timestamp(t.updated)},
	}
	if message != "" {
		o = o.With("statusMessage", rawjson.Quote(message))
	}
	ttl := strconv.AppendInt(nil, (time.Since(t.created) + taskLife).Milliseconds(), 10)
	if !newEra {
		return o.With("ttl", ttl).With("pollInterval", json.RawMessage(pollInterval))
	}
	if detail.Value != nil {
		o = append(o, detail)
	}
	return o.With("ttlMs", ttl).With("pollIntervalMs", json.RawMessage(pollInterval))
}

func timestamp(t time.Time) json.RawMessage {
	return rawjson.Quote(t.UTC().Format("2006-01-02T15:04:05.000Z"))
}

// The eras that have a method.
const (
	inOldEra = 1 << iota
	inNewEra
)

// checkTaskMethod returns an error unless the client has that method of tasks.
func (g *Gateway) checkTaskMethod(r *request, eras int) error {
	switch {
	case g.opts.NoTasks || r.NewEra && eras&inNewEra == 0 || !r.NewEra && eras&inOldEra == 0:
		return &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "there is no method " + r.Method}
	case r.NewEra && !r.HasExtension(wire.Tasks):
		needed := rawjson.Object{{Name: "requiredCapabilities", Value: wire.WithExtension(nil, wire.Tasks, "{}")}}
		return &jsonrpc.Error{Code: mcp.CodeMissingRequiredClientCapabilities, Message: "the client has not declared " + wire.Tasks, Data: needed.JSON()}
	}
	return nil
}

// onTask returns a method that is about one of the caller's tasks.
func onTask(eras int, run func(*Gateway, context.Context, *request, *task) (rawjson.Object, error)) method {
	return func(g *Gateway, ctx context.Context, r *request) (rawjson.Object, error) {
		if err := g.checkTaskMethod(r, eras); err != nil {
			return nil, err
		}
		t, err := g.tasks.find(g.host.Caller(ctx), r.Params.Text("taskId"))
		if err != nil {
			return nil, err
		}
		return run(g, ctx, r, t)
	}
}

func (g *Gateway) getTask(_ context.Context, r *request, t *task) (rawjson.Object, error) {
	return g.tasks.describe(t, r.NewEra), nil
}

func (g *Gateway) updateTask(ctx context.Context, r *request, t *task) (rawjson.Object, error) {
	g.tasks.answer(ctx, t, r.Params.Object("inputResponses"))
	return rawjson.Object{}, nil
}

func (g *Gateway) cancelTask(_ context.Context, r *request, t *task) (rawjson.Object, error) {
	if t.ended() && !r.NewEra {
		return nil, badParams("the task has ended already")
	}
	g.tasks.finish(t, nil, errTaskCancelled)
	if r.NewEra {
		return rawjson.Object{}, nil
	}
	return g.tasks.describe(t, false), nil
}

// listTasks lists a named caller's tasks. Clients with no name may be different people, so each gets its session's.
func (g *Gateway) listTasks(ctx context.Context, r *request) (rawjson.Object, error) {
	if err := g.checkTaskMethod(r, inOldEra); err != nil {
		return nil, err
	}
	caller := g.host.Caller(ctx)
	g.tasks.mu.Lock()
	tasks := slices.Clone(g.tasks.byCaller[caller])
	g.tasks.mu.Unlock()
	var list []json.RawMessage
	for _, t := range tasks {
		if caller != "" || t.session != nil && t.session == r.Session() {
			list = append(list, g.tasks.describe(t, false).JSON())
		}
	}
	return rawjson.Object{{Name: "tasks", Value: rawjson.Array(list...)}}, nil
}

// awaitTask is the old era's tasks/result. It waits for the call's own result, and puts its questions meanwhile.
func (g *Gateway) awaitTask(ctx context.Context, r *request, t *task) (rawjson.Object, error) {
	select {
	case t.asking <- struct{}{}:
		defer func() { <-t.asking }()
	case <-t.done:
	case <-ctx.Done():
	}
	for {
		request, ok := g.tasks.awaitRequest(ctx, t)
		if !ok {
			break
		}
		g.askForTask(ctx, r, t, request)
	}
	if !t.ended() {
		return nil, ctx.Err()
	}
	return relatedTo(t, t.result), t.err
}

func (g *Gateway) askForTask(ctx context.Context, r *request, t *task, m rawjson.Member) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_ = wait.For(ctx, t.done)
		cancel()
	}()
	request, _ := rawjson.ParseObject(m.Value)
	response, err := r.Ask(ctx, request.Text("method"), relatedTo(t, request.Object("params")).JSON())
	if err == nil {
		_, err = rawjson.ParseObject(response)
	}
	switch {
	case err == nil:
		g.tasks.answer(ctx, t, rawjson.Object{{Name: m.Name, Value: response}})
	case ctx.Err() == nil: // otherwise the next tasks/result asks again
		g.tasks.finish(t, nil, fmt.Errorf("the task's question got no answer: %w", err))
	}
}

func relatedTo(t *task, o rawjson.Object) rawjson.Object {
	related := rawjson.Object{{Name: "taskId", Value: rawjson.Quote(t.id)}}
	return o.With("_meta", o.Object("_meta").With(wire.RelatedTask, related.JSON()).JSON())
}

// withTaskSupport says of a tool that must run as a task that it need not, since the gateway
// follows the task for a client that asks for none.
func (g *Gateway) withTaskSupport(tool rawjson.Object) rawjson.Object {
	execution := tool.Object("execution")
	switch support := execution.Text("taskSupport"); {
	case g.opts.NoTasks && (support == "required" || support == "optional"):
		return tool.With("execution", execution.With("taskSupport", rawjson.Quote("forbidden")).JSON())
	case support == "required":
		return tool.With("execution", execution.With("taskSupport", rawjson.Quote("optional")).JSON())
	}
	return tool
}
