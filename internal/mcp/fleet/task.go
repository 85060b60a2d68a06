package fleet

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/upstream"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/wait"
)

// A server's task is followed to its end inside the call that made it. So it is an ordinary
// call to middleware, rules and clients without tasks. A client with tasks gets one of the
// gateway's own, for that whole call.

const (
	minPoll, defaultPoll, maxPoll = 20 * time.Millisecond, time.Second, time.Minute
	cancelWait                    = 2 * time.Second
)

// A task is a server's task, while a call follows it. Its JSON form is the state of that
// call when it has stopped for an answer, and is stored.
type task struct {
	ID       string          `json:"task"`
	Old      bool            `json:"old,omitempty"`
	State    json.RawMessage `json:"state,omitempty"`    // of an old server's parked tasks/result
	Ticket   string          `json:"ticket,omitempty"`   // of the parked visit of a new server
	Answered []string        `json:"answered,omitempty"` // the keys of a new server's requests, which it may list again
	Reports  int             `json:"reports,omitempty"`  // of progress so far

	in      *instance
	visit   upstream.Visit // keeps the server from retiring between two polls
	call    *upstream.Call // that made it
	message string         // the last status message
}

// call makes a request, and follows the task that the server may make of it.
func (in *instance) call(ctx context.Context, call *upstream.Call, client *ask.Client, r *Request) (rawjson.Object, error) {
	if r.Method != "tools/call" {
		return in.Do(ctx, call)
	}
	offers := in.Listing().Capabilities
	if offers.Object("extensions").Get(wire.Tasks) != nil {
		call.Capabilities = wire.WithExtension(call.Capabilities, wire.Tasks, "{}")
	}
	asksForTask := r.TaskSupport == "required" || r.TaskSupport == "optional" && client.BecomeTask != nil && offers.Get("tasks") != nil
	if asksForTask {
		call.Params = call.Params.With("task", json.RawMessage("{}"))
	}
	visit, err := in.Visit()
	if err != nil {
		return nil, err
	}
	defer visit.End()
	result, err := visit.Do(ctx, call)
	status, old := result, asksForTask && result.Object("task") != nil
	if old {
		status = result.Object("task")
	} else if string(result.Get("resultType")) != `"task"` {
		return result, err
	}
	t := &task{ID: status.Text("taskId"), Old: old, in: in, visit: visit, call: call}
	return t.follow(ctx, client, status, nil)
}

// resumeTask goes on with a task whose call has come back with answers.
func (in *instance) resumeTask(ctx context.Context, call *upstream.Call, client *ask.Client, state json.RawMessage, responses rawjson.Object) (rawjson.Object, error) {
	t, err := in.pausedTask(call, state)
	if err != nil {
		return nil, fmt.Errorf("the state of the call is damaged: %w", err)
	}
	t.visit, err = in.owner.pool.Revisit(t.Ticket, in.Server)
	if err != nil {
		return nil, err
	}
	defer t.visit.End()
	return t.follow(ctx, client, nil, responses)
}

// pausedTask returns the task that a state is of. It fails on a server's own state, which is a string.
func (in *instance) pausedTask(call *upstream.Call, state json.RawMessage) (*task, error) {
	t := &task{in: in, call: call}
	if err := json.Unmarshal(state, t); err != nil {
		return nil, err
	}
	if !t.Old {
		call.Capabilities = wire.WithExtension(call.Capabilities, wire.Tasks, "{}")
	}
	return t, nil
}

// follow returns the task's result, or an input_required one for a client that has to come back.
func (t *task) follow(ctx context.Context, client *ask.Client, status, responses rawjson.Object) (result rawjson.Object, err error) {
	t.report(status)
	if client.BecomeTask != nil {
		client.BecomeTask()
	}
	bounded, limit := ctx, t.in.owner.cfg.Link.MaxCallTime
	if limit > 0 && !t.Old { // an old task is one request, which the link bounds
		var cancel context.CancelFunc
		bounded, cancel = context.WithTimeout(ctx, limit)
		defer cancel()
	}
	if t.Old {
		result, err = t.followOld(ctx, status, responses)
	} else {
		result, err = t.followNew(bounded, status, responses)
	}
	if err != nil && wire.PeerError(err) == nil { // nobody will come for its result
		if bounded.Err() != nil && ctx.Err() == nil {
			err = fmt.Errorf("server %q: %w", t.in.owner.Name, upstream.OverTime(limit))
		}
		t.cancel(ctx)
	}
	return result, err
}

// cancel cancels the task at its server, even if ctx has ended.
func (t *task) cancel(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelWait)
	defer cancel()
	_, _ = t.request(ctx, "tasks/cancel", nil) // it will expire in any case
}

// abandon ends what the server keeps for a call that has stopped with a state: a task, a request that is held open, or both.
func (in *instance) abandon(ctx context.Context, call *upstream.Call, state json.RawMessage) {
	if t, err := in.pausedTask(call, state); err == nil {
		state = t.State
		t.visit, err = in.owner.pool.Revisit(t.Ticket, in.Server)
		if err == nil { // otherwise the instance is closing, which ends its tasks
			defer t.visit.End()
			t.cancel(ctx)
		}
	}
	in.owner.pool.Abandon(rawjson.Unquote(state))
}

// request makes a request about the task that carries no question.
func (t *task) request(ctx context.Context, method string, params rawjson.Object) (rawjson.Object, error) {
	refuse := func(context.Context, string, json.RawMessage) (json.RawMessage, error) {
		return nil, errors.New("there is nobody to ask")
	}
	return t.visit.Continue(ctx, &upstream.Call{
		Caller: t.in.owner.cfg.Caller(ctx),
		Method: method, Params: params.With("taskId", rawjson.Quote(t.ID)), Meta: t.call.Meta,
		Capabilities: t.call.Capabilities, Ask: refuse, Unattended: true,
	})
}

// poll waits for as long as the last status asks, if there is one, and returns the next.
func (t *task) poll(ctx context.Context, last rawjson.Object) (rawjson.Object, error) {
	delay := minPoll
	if last != nil {
		delay = defaultPoll
	}
	ms, err := strconv.ParseFloat(cmp.Or(string(last.Get("pollIntervalMs")), string(last.Get("pollInterval"))), 64)
	if err == nil {
		delay = max(minPoll, time.Duration(min(ms*float64(time.Millisecond), float64(maxPoll))))
	}
	if !wait.AtMost(ctx, delay, nil) {
		return nil, ctx.Err()
	}
	status, err := t.request(ctx, "tasks/get", nil)
	t.report(status)
	return status, err
}

// report passes on a new status message as progress.
func (t *task) report(status rawjson.Object) {
	message := status.Text("statusMessage")
	if t.call.Progress == nil || message == "" || message == t.message {
		return
	}
	t.Reports, t.message = t.Reports+1, message
	t.call.Progress(rawjson.Object{{Name: "progress", Value: []byte(strconv.Itoa(t.Reports))}, {Name: "message", Value: rawjson.Quote(message)}})
}

// followOld waits on tasks/result, which also brings the server's questions. That is silent
// for as long as the task works, so the polls beside it show that the server is alive.
func (t *task) followOld(ctx context.Context, status, responses rawjson.Object) (rawjson.Object, error) {
	waiting, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var polling sync.WaitGroup
	polling.Go(func() {
		for err := error(nil); err == nil; {
			status, err = t.poll(waiting, status)
			if err != nil && wire.PeerError(err) == nil { // after the server's own error, tasks/result has the last word
				stop(err)
			}
		}
	})
	call := *t.call
	call.Method, call.Progress, call.Patient = "tasks/result", nil, true
	call.Params = withAnswers(rawjson.Object{{Name: "taskId", Value: rawjson.Quote(t.ID)}}, t.State, responses)
	if wait := call.Ask; wait != nil {
		call.Ask = func(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
			return wait(ctx, method, unrelated(params))
		}
	}
	result, err := t.visit.Continue(waiting, &call)
	if err != nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	stop(nil)
	polling.Wait()
	if string(result.Get("resultType")) != wire.InputRequired {
		return result, err
	}
	requests := result.Object("inputRequests")
	for i, m := range requests {
		request, _ := rawjson.ParseObject(m.Value)
		requests[i].Value = request.With("params", unrelated(request.Get("params"))).JSON()
	}
	t.State = result.Get("requestState")
	return t.inputRequired(requests), nil
}

// unrelated removes the server's id of its task from the params of a question. It means nothing to the client.
func unrelated(params json.RawMessage) json.RawMessage {
	o, _ := rawjson.ParseObject(params)
	if o.Object("_meta").Get(wire.RelatedTask) == nil {
		return params
	}
	return withoutHop(o).JSON()
}

// followNew polls the task, and answers its requests.
func (t *task) followNew(ctx context.Context, status, responses rawjson.Object) (rawjson.Object, error) {
	if status.Text("status") != "working" { // only tasks/get has a task's result or its requests
		status = nil
	}
	for {
		var err error
		if len(responses) > 0 {
			_, err = t.request(ctx, "tasks/update", rawjson.Object{{Name: "inputResponses", Value: responses.JSON()}})
			for _, m := range responses {
				t.Answered = append(t.Answered, m.Name)
			}
			status = nil
		}
		if err == nil {
			status, err = t.poll(ctx, status)
		}
		if err != nil {
			return nil, err
		}
		switch state := status.Text("status"); {
		case state == "completed":
			return append(rawjson.Object{}, status.Object("result")...), nil
		case state == "failed" && status.Object("error") != nil:
			return nil, wire.DecodeError(status.Object("error"))
		case state != "working" && state != "input_required":
			return nil, fmt.Errorf("server %q: its task is %q: %s", t.in.owner.Name, state, status.Text("statusMessage"))
		}
		requests := slices.DeleteFunc(status.Object("inputRequests"), func(m rawjson.Member) bool { return slices.Contains(t.Answered, m.Name) })
		if len(requests) > 0 && t.call.Ask == nil {
			t.Ticket = t.visit.Park() // the task may live in this instance alone
			return t.inputRequired(requests), nil
		}
		responses, err = upstream.AskAll(ctx, t.call.Ask, requests)
		if err != nil {
			return nil, fmt.Errorf("server %q: %w", t.in.owner.Name, err)
		}
	}
}

func (t *task) inputRequired(requests rawjson.Object) rawjson.Object {
	state, _ := json.Marshal(t) // its parts are valid JSON
	return wire.NeedsInput(requests, state)
}
