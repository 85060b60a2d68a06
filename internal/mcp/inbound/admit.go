package inbound

import (
	"context"
	"net/http"
	"strings"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/budget"
)

// This file has the parts of counting requests and results that are off the lane's usual way.
// Only the backend's methods count as calls, so answers and cancellations always get through.

// maxKept bounds an initialize request and a notification, which a session may keep.
const maxKept = 256 << 10

// admitToSDK writes the refusal of an HTTP request for which there is no room. A stream is counted
// in the hold. A call is counted by [Server.answerCounted], too late for an HTTP status.
func (s *Server) admitToSDK(w http.ResponseWriter, r *http.Request, caller string, m *rawjson.Message) (stream budget.Hold, ok bool) {
	var err error
	switch method := m.Members.Text("method"); {
	case (method == "initialize" || strings.HasPrefix(method, "notifications/")) && m.Params.Size() > maxKept:
		http.Error(w, "an initialize request or a notification is larger than the limit of 256 KiB", http.StatusRequestEntityTooLarge)
		return stream, false
	case r.Method == http.MethodGet || method == "subscriptions/listen":
		stream = s.Budgets.Streams.For(caller)
		err = stream.Try(1)
	case s.backend.Handles(method):
		call := s.Budgets.Calls.For(caller)
		err = call.Try(1)
		call.Release()
	}
	if err != nil {
		budget.Refuse(w, err)
	}
	return stream, err == nil
}

// answerCounted is [Server.answer] for a request that has come through the SDK, which keeps
// copies of it, and whose work may outlast its HTTP request. sent is that request's context, or nil.
func (s *Server) answerCounted(ctx, sent context.Context, r *Request) (rawjson.Object, error) {
	caller := s.backend.Caller(ctx)
	call := s.Budgets.Calls.For(caller)
	if err := call.Try(1); err != nil {
		return nil, wire.ToError(budget.NotRun(err))
	}
	defer call.Release()
	request := s.Budgets.Outlast(caller, r.Params.Size())
	defer request.Release()
	result, failure := s.answer(ctx, r)
	switch p := s.pipe.Load(); {
	case r.unread.Size() == 0:
	case sent != nil:
		context.AfterFunc(sent, r.unread.Release)
	case p != nil: // the result counts until the output is free to take it
		p.mu.Lock()
		defer p.mu.Unlock()
		r.unread.Release()
	default:
		r.unread.Release()
	}
	return result, failure
}

// countOutcome counts a large result or error until the client has read it, or returns the error to send in its place.
func (s *Server) countOutcome(ctx context.Context, r *Request, result rawjson.Object, failure error) error {
	size := int64(result.Size())
	if e := wire.PeerError(failure); e != nil {
		size += int64(len(e.Message) + len(e.Data))
	}
	if size <= budget.Small {
		return failure
	}
	r.unread = s.Budgets.Results.For(s.backend.Caller(ctx))
	if r.Method == "tools/list" { // it is cached, so waiting for room costs no memory
		if err := r.unread.Take(ctx, size); err != nil {
			return budget.NotRun(err)
		}
	} else if err := r.unread.Keep(size); err != nil {
		return budget.Dropped(err)
	}
	return failure
}
