package toolmux

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/ask"
	"github.com/toolmux/toolmux/internal/configfile/percaller"
	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/toolschema"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// A Call is one use of a tool.
type Call struct {
	ID     string // the same on each run of a call that stops for answers
	Tool   ToolInfo
	Args   json.RawMessage // a JSON object
	Meta   json.RawMessage // the request's _meta, such as trace context, or nil
	Caller Caller          // to make the call for another, pass on a context from [WithCaller]
}

// A CallFunc runs a call.
type CallFunc func(context.Context, *Call) (*Result, error)

// A Middleware wraps every call, on every route. It may give the call other Args
// or Meta, answer in the tool's place, or [Ask] first. What happens inside it reaches
// it as a result: a failure as an error result, and a question as a [Pending] one.
// An error that it returns becomes such a result too.
type Middleware func(next CallFunc) CallFunc

// CallFrom returns the call that ctx belongs to, or nil outside a toolkit's call.
func CallFrom(ctx context.Context) *Call {
	if rec := recordFrom(ctx); rec.entry != nil {
		return &rec.call
	}
	return nil
}

// An Origin says how a call has reached the toolkit.
type Origin struct {
	MCPVersion string      // such as "2025-11-25"; empty unless the call is an MCP client's
	Header     http.Header // of the HTTP request, with any credentials, or nil; don't change it
}

// OriginFrom returns the origin of the call that ctx belongs to. It is zero for a call that a tool makes.
func OriginFrom(ctx context.Context) (origin Origin) {
	rec := recordFrom(ctx)
	if rec.depth > 1 {
		return origin
	}
	origin.Header = percaller.HeaderFrom(ctx)
	if rec.client.MCP != nil {
		origin.MCPVersion = rec.client.MCP.ProtocolVersion()
	}
	return origin
}

// Progress says how far a call has come.
type Progress struct {
	Progress float64 `json:"progress"`        // grows with each report
	Total    float64 `json:"total,omitempty"` // 0 if unknown
	Message  string  `json:"message,omitempty"`
}

// ReportProgress tells the caller of a tool, if it listens, how far the tool has come.
func ReportProgress(ctx context.Context, p Progress) {
	report := recordFrom(ctx).client.Progress
	if report == nil {
		return
	}
	if data, err := typeschema.Encode(p); err == nil {
		params, _ := rawjson.ParseObject(data)
		report(params)
	}
}

// WithProgress returns a context whose calls report their progress to f, in order
// and before they return.
func WithProgress(ctx context.Context, f func(Progress)) context.Context {
	rec := recordFrom(ctx).derive(ctx)
	rec.client.Progress = nil
	if f != nil {
		rec.client.Progress = func(params rawjson.Object) {
			var p Progress
			if err := typeschema.Decode(params.JSON(), &p); err == nil {
				f(p)
			}
		}
	}
	return rec
}

// A record is a context that knows the call that it belongs to. A nested call starts
// from the record of the call around it. Outside a call, a record has only a caller and
// a client, and the zero record is a Go caller who may use every tool.
type record struct {
	context.Context
	call   Call       // call.Caller is the only place where the caller is kept
	client ask.Client // the way back to whoever made the outermost call

	entry    *entry    // the tool; nil outside a call
	exposure *exposure // what the route that the call came by lets out
	depth    int
	nests    bool         // a call made from here is a step of this one, in the same journal
	charged  *atomic.Bool // whether the rate limit has counted the call; nil for a nested call, which is free

	// The call as it came in, before any middleware.
	args  json.RawMessage // known to be well-formed JSON
	owner string          // the name of the caller
}

type recordKey struct{}

func (r *record) Value(key any) any {
	if key == (recordKey{}) {
		return r
	}
	if key == (budget.ResultKey{}) && r.entry != nil {
		return r.entry.tk.budgets.Results.For(r.call.Caller.Name)
	}
	return r.Context.Value(key)
}

var noRecord record

// recordFrom returns the record of ctx. To change it, derive another.
func recordFrom(ctx context.Context) *record {
	if rec, ok := ctx.Value(recordKey{}).(*record); ok {
		return rec
	}
	return &noRecord
}

// underWay reports whether a call made from r is part of work that a shutdown waits for:
// a call in flight, or an A2A task, which is the one remote client that is no MCP client.
func (r *record) underWay() bool {
	return r.entry != nil || r.client.Remote && r.client.MCP == nil
}

// derive returns a copy of r that is a child of ctx.
func (r *record) derive(ctx context.Context) *record {
	derived := *r
	derived.Context = ctx
	return &derived
}

// find returns the tool of that name, if the exposure lets it out and the caller may use it.
func (tk *Toolkit) find(ctx context.Context, caller *Caller, x *exposure, name string) (*entry, error) {
	return tk.lookUp(ctx, recordFrom(ctx).client.MCP, x.in, name, func(s *snapshot) *entry { return s.find(caller, x, name) })
}

// lookUp returns the entry that pick finds, if a call can start. A tool that is missing
// may be on its way back, from a source whose settings a reload has just changed, or be
// on a server that the client has yet to list. route gives the exposure that the call has come by.
func (tk *Toolkit) lookUp(ctx context.Context, client ask.MCPClient, route func(*state) *exposure, name string, pick func(*snapshot) *entry) (*entry, error) {
	s := tk.snapshotFor(ctx, client)
	e := pick(s)
	for awaited := (*Config)(nil); e == nil && s.config != awaited && ctx.Err() == nil; e = pick(s) {
		s.await(ctx, func(m *mount) bool { return m.replacement })
		awaited, s = s.config, tk.snapshotFor(ctx, client)
	}
	if e == nil {
		e = tk.lookUpOwn(ctx, client, route(s.state), name, pick)
	}
	switch {
	case tk.closed() || tk.traffic.Stopped() && !recordFrom(ctx).underWay():
		return nil, ErrClosed
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case e == nil:
		return nil, cmp.Or(recordFrom(ctx).call.Caller.check(), fmt.Errorf("%w: %q", ErrToolNotFound, name))
	}
	return e, nil
}

// maxDepth ends a tool that calls itself without end, before the stack does.
const maxDepth = 100

// run is the one path from any caller to any tool. from is the record of whoever makes the call.
func (tk *Toolkit) run(ctx context.Context, from *record, x *exposure, e *entry, args json.RawMessage) (*Result, error) {
	open := tk.traffic.Enter()
	defer tk.traffic.Leave()
	tk.budgets.Pacer.NoteCall(from.call.Caller.Name)
	args = rawjson.OrEmpty(args)
	if !open && !from.underWay() {
		return nil, tk.reportRefusal(ctx, from, e.info, args, ErrClosed)
	}
	if err := from.checkObject(args); err != nil {
		return ErrorResult(tk.reportRefusal(ctx, from, e.info, args, err)), nil
	}
	if e.target != nil {
		at := from.derive(ctx)
		target, targetArgs, err := e.target(tk.listedFor(at), &at.call.Caller, x, args)
		if err != nil {
			return ErrorResult(tk.reportRefusal(ctx, from, e.info, args, err)), nil
		}
		return tk.run(ctx, from, x, target, targetArgs)
	}
	if from.depth >= maxDepth {
		err := fmt.Errorf("tool %q did not run: calls are nested more than %d deep", e.info.Name, maxDepth)
		return ErrorResult(tk.reportRefusal(ctx, from, e.info, args, err)), nil
	}
	if e.hasRenamedArgs() {
		args = toolschema.Restore(e.info.InputSchema, args)
	}
	rec := tk.newRecord(ctx, from, x, e, args)
	journal := rec.client.Journal
	if !from.nests || rec.client.Kind() == ask.Waits && !journal.Resumed() {
		return tk.runChain(rec, from)
	}

	// The outer call may stop for an answer and run again, and must not repeat this one.
	step := fmt.Appendf(nil, "%s %s %s", from.client.Scope, e.info.Name, args) // stored calls have this form
	if rec.owner != from.owner {                                               // a result that was recorded for one caller is not another's
		step = fmt.Appendf(step, " %q", rec.owner)
	}
	rec.client.Scope = journal.Key(step)
	rec.call.ID = journal.CallID + "." + rec.client.Scope // the same on each run
	if recorded := journal.Lookup(rec.client.Scope); recorded != nil {
		result := &Result{}
		return result, result.UnmarshalJSON(recorded)
	}
	result, err := tk.runChain(rec, from)
	if err != nil {
		journal.Record(rec.client.Scope, ErrorResult(fmt.Errorf("its outcome is unknown: %w", err)).fields)
	} else if result.paused == nil {
		journal.Record(rec.client.Scope, result.object())
	}
	return result, err
}

// checkObject returns an error unless args is one JSON object. The record's own arguments are not parsed again.
func (r *record) checkObject(args json.RawMessage) error {
	if rawjson.IsObject(args) && len(args) == len(r.args) && &args[0] == &r.args[0] {
		return nil
	}
	if _, err := rawjson.ParseObject(args); err != nil {
		return invalidArguments(err)
	}
	return nil
}

func (tk *Toolkit) newRecord(ctx context.Context, from *record, x *exposure, e *entry, args json.RawMessage) *record {
	rec := &record{
		Context: ctx, client: from.client, entry: e, exposure: x, depth: from.depth + 1, nests: true, args: args, owner: from.call.Caller.Name,
		call: Call{ID: tk.newCallID(), Tool: e.info, Args: args, Meta: from.client.Meta, Caller: from.call.Caller},
	}
	if rec.client.Fallback == nil {
		rec.client.Fallback = tk.waitFor
	}
	if !from.nests {
		if rec.client.Journal == nil {
			rec.client.Journal = &ask.Journal{}
		}
		rec.call.ID = cmp.Or(rec.client.Journal.CallID, rec.call.ID)
		rec.client.Journal.CallID = rec.call.ID
	}
	switch {
	case from.entry != nil && from.entry.tk == tk: // a tool that calls another is one call
	case from.nests:
		rec.charged = new(atomic.Bool)
	default:
		rec.charged = &rec.client.Journal.Charged
	}
	return rec
}

func (tk *Toolkit) newCallID() string {
	var room [32]byte
	return string(strconv.AppendUint(append(room[:0], tk.callIDPrefix...), tk.calls.Add(1), 36))
}

// newChain returns the middleware around the tool.
func (tk *Toolkit) newChain(middleware []Middleware) CallFunc {
	execute := CallFunc(executeTool)
	if tk.opts.WrapTool != nil {
		execute = tk.link(tk.opts.WrapTool(tk.link(execute)))
	}
	chain := tk.link(func(ctx context.Context, call *Call) (*Result, error) {
		if err := tk.admit(ctx, call); err != nil {
			return nil, err
		}
		return execute(ctx, call)
	})
	for _, wrap := range slices.Backward(middleware) {
		chain = tk.link(wrap(chain))
	}
	return chain
}

// link returns one link of the chain. Inside it, the call and its context agree. Out of
// it comes a result, whatever next has done; only the end of the context stays an error.
func (tk *Toolkit) link(next CallFunc) CallFunc {
	return func(ctx context.Context, call *Call) (result *Result, err error) {
		rec := recordFrom(ctx)
		if rec.entry == nil {
			return nil, errors.New("a middleware passed on a context that does not come from the call's")
		}
		defer func() {
			if v := recover(); v != nil {
				name := rec.entry.info.Name
				tk.log.Error("panic in a call", "tool", name, "panic", v, "stack", string(debug.Stack()))
				result, err = ErrorResult(fmt.Errorf("tool %q panicked: %v", name, v)), nil
			}
		}()
		if call != &rec.call {
			caller := rec.call.Caller
			rec = rec.derive(ctx)
			rec.call = *call
			rec.call.Caller, ctx = caller, rec
		}
		result, err = next(ctx, &rec.call)
		return rec.outcome(ctx, result, err)
	}
}

// outcome makes a result of what a tool or a middleware has returned.
func (r *record) outcome(ctx context.Context, result *Result, err error) (*Result, error) {
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		result = ErrorResult(err)
	case result == nil:
		return &Result{}, nil
	}
	pause, ok := errors.AsType[*ask.Pause](result.err)
	if !ok {
		return result, nil
	}
	if err := pause.Check(); err != nil {
		return ErrorResult(err), nil
	}
	if err != nil { // drop any text that a tool has wrapped the pause in, which would read as a failure
		result = ErrorResult(pause)
	}
	pending := *result
	pending.paused = r
	return &pending, nil
}

// admit is the last step before a tool runs. The rate limit and the rules are here so that
// middleware sees a refusal, and so that none changes a call after it has been judged.
func (tk *Toolkit) admit(ctx context.Context, call *Call) error {
	rec := recordFrom(ctx)
	if !rec.entry.allows(&call.Caller) { // a middleware has named another caller
		return &refusal{cmp.Or(call.Caller.check(), fmt.Errorf("%w: %q", ErrToolNotFound, rec.entry.info.Name)), call.ID}
	}
	if err := tk.charge(&call.Caller, rec.charged); err != nil {
		return &refusal{err, call.ID}
	}
	return tk.enforce(ctx, rec, rec.entry, call.Args)
}

func executeTool(ctx context.Context, call *Call) (*Result, error) {
	return recordFrom(ctx).entry.tool.Execute(ctx, call.Args)
}

// charge counts a call against its caller's rate limit, unless charged is nil or says that it has been.
func (tk *Toolkit) charge(caller *Caller, charged *atomic.Bool) error {
	if caller.RateLimit <= 0 || charged == nil || charged.Load() {
		return nil
	}
	err := tk.rates.Take(caller.Name, caller.RateLimit)
	charged.Store(err == nil)
	return err
}

// CallAs calls a tool with the JSON encoding of in, and decodes its structured content,
// or else its text, into an Out. A string gets the text as it is.
//
// An error result becomes an error with its text, which wraps [Result.Err].
func CallAs[Out any](ctx context.Context, tk *Toolkit, name string, in any) (Out, error) {
	var out Out
	args, err := typeschema.Encode(in)
	if err != nil {
		return out, fmt.Errorf("tool %q: encoding the arguments: %w", name, err)
	}
	result, err := tk.Execute(ctx, name, args)
	if err != nil {
		return out, err
	}
	if result.IsError() {
		return out, fmt.Errorf("tool %q: %w", name, &resultError{result})
	}
	if err := result.decode(&out); err != nil {
		return *new(Out), fmt.Errorf("tool %q: its result does not fit %T: %w", name, out, err)
	}
	return out, nil
}

// decode reads the result into what out points to.
func (r *Result) decode(out any) error {
	switch out := out.(type) {
	case *string:
		*out = r.Text()
		return nil
	case **Result:
		*out = r
		return nil
	}
	if structured := r.Structured(); structured != nil {
		return typeschema.Decode(structured, out)
	}
	return typeschema.Decode([]byte(r.Text()), out)
}

// A resultError is an error result as an error. Its text is the result's, which a middleware may have edited.
type resultError struct{ result *Result }

func (e *resultError) Error() string { return e.result.Text() }
func (e *resultError) Unwrap() error { return e.result.err }
