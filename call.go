package toolmux

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime/debug"
	"sync/atomic"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
)

// A Call is one use of a tool.
type Call struct {
	Tool   ToolInfo
	Args   json.RawMessage // a JSON object
	Meta   json.RawMessage // the request's _meta, such as trace context, or nil
	Caller Caller
}

// A CallFunc runs a call.
type CallFunc func(context.Context, *Call) (*Result, error)

// A Middleware wraps every call, on every route. It may give the call other Args
// or Meta, answer in the tool's place, or [Ask] first. A tool's failure reaches it
// as an error result; an error that it returns becomes one.
type Middleware func(next CallFunc) CallFunc

// CallFrom returns the call that ctx belongs to, or nil outside a toolkit's call.
func CallFrom(ctx context.Context) *Call {
	if f := frameFrom(ctx); f != nil {
		return &f.call
	}
	return nil
}

// A frame is the context of one call.
type frame struct {
	context.Context
	call Call
	*callState
}

// A callState is what the frames of one call share.
type callState struct {
	entry   *entry
	checked json.RawMessage // the arguments that are known to be one well-formed object
	charged atomic.Bool     // the call has been counted against its caller's rate limit
	scope   string          // tells the questions of a nested call from those of its siblings
}

type frameKey struct{}

func (f *frame) Value(key any) any {
	if key == (frameKey{}) {
		return f
	}
	return f.Context.Value(key)
}

func frameFrom(ctx context.Context) *frame {
	f, _ := ctx.Value(frameKey{}).(*frame)
	return f
}

func scopeOf(ctx context.Context) string {
	if f := frameFrom(ctx); f != nil {
		return f.scope
	}
	return ""
}

// call is the one path from any caller to any tool. The arguments are known to be
// well-formed JSON if parsed is set.
func (tk *Toolkit) call(ctx context.Context, name string, args json.RawMessage, parsed bool) (*Result, error) {
	if tk.closed() {
		return nil, ErrClosed
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	rt := routeFrom(ctx)
	e := tk.catalog().byName[name]
	if e == nil || !rt.caller.mayUse(&e.info) {
		return nil, fmt.Errorf("%w: %q", ErrToolNotFound, name)
	}
	if args = orEmpty(args); !parsed || !rawjson.IsObject(args) {
		if _, err := rawjson.ParseObject(args); err != nil {
			return ErrorResult(fmt.Errorf("invalid arguments: %w", err)), nil
		}
	}
	if e.renamed() {
		args = restoreArgs(&e.info, args)
	}
	f := &frame{ctx, Call{e.info, args, rt.meta, rt.caller}, &callState{entry: e, checked: args}}
	f.charged.Store(rt.replay.isCharged())
	outer := frameFrom(ctx)
	if outer != nil && outer.entry.tk == tk { // a tool that calls another is one call
		f.charged.Store(true)
	}
	var result *Result
	var err error
	if outer == nil || rt.ask != nil {
		result, err = tk.contain(f, &f.call, tk.chain)
	} else {
		f.scope = rt.replay.key(fmt.Appendf(nil, "%s %s %s", outer.scope, name, args))
		result, err = rt.replay.once(f.scope, func() (*Result, error) { return tk.contain(f, &f.call, tk.chain) })
	}
	if err == nil && result.pause != nil {
		state := rt.replay.pause(result.pause.pauseState) // with what other nested calls have added since
		state.Caller, state.Args, state.Charged = rt.caller.Name, args, f.charged.Load()
		result = state.pendingIn(name)
	}
	return result, err
}

// runTool is the end of the middleware chain.
func (tk *Toolkit) runTool(ctx context.Context, call *Call) (*Result, error) {
	f := frameFrom(ctx)
	if f == nil {
		return nil, errors.New("a middleware passed on a context that does not come from the call's")
	}
	if caller := &f.call.Caller; caller.RateLimit > 0 && !f.charged.Load() { // here, so that middleware sees a refusal
		if err := tk.rates.take(caller); err != nil {
			return ErrorResult(err), nil
		}
		f.charged.Store(true)
	}
	if call != &f.call {
		ctx = &frame{ctx, *call, f.callState}
	}
	return tk.contain(ctx, call, func(ctx context.Context, call *Call) (*Result, error) {
		return f.entry.tool.Execute(ctx, call.Args)
	})
}

// contain runs fn, and makes a result of its error or panic. Only the end of ctx
// stays an error.
func (tk *Toolkit) contain(ctx context.Context, call *Call, fn CallFunc) (result *Result, err error) {
	defer func() {
		if v := recover(); v != nil {
			tk.log.Error("panic in a call", "tool", call.Tool.Name, "panic", v, "stack", string(debug.Stack()))
			result, err = ErrorResult(fmt.Errorf("tool %q panicked: %v", call.Tool.Name, v)), nil
		}
	}()
	result, err = fn(ctx, call)
	switch {
	case err == nil && result == nil:
		return &Result{}, nil
	case err == nil:
		return result, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	}
	if p, ok := errors.AsType[*pause](err); ok {
		return p.result(), nil
	}
	return ErrorResult(err), nil
}
