package inbound

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/jsonx/rawjson"
	"github.com/toolmux/toolmux/internal/jsonx/typeschema"
	"github.com/toolmux/toolmux/internal/mcp/wire"
	"github.com/toolmux/toolmux/internal/sys/ctxvalues"
)

func (s *Server) newSDKServer() *mcp.Server {
	// The SDK gets no logger: it reports each session at the info level, and a
	// stateless request is a session.
	sdk := mcp.NewServer(s.impl, &mcp.ServerOptions{
		Capabilities:       capabilities(true),
		SubscribeHandler:   s.subscribe,
		UnsubscribeHandler: s.unsubscribe,
		SetCacheable:       func(_ context.Context, _ mcp.Request, c *mcp.Cacheable) { c.CacheScope = "private" },
	})
	for _, method := range extensionMethods {
		// The middleware answers them. This only has the SDK take their params.
		_ = mcp.AddReceivingCustomMethod(sdk, method, func(context.Context, *mcp.ServerSession, *extensionParams) (*rawResult, error) {
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeMethodNotFound, Message: "there is no method " + method}
		})
	}
	sdk.AddReceivingMiddleware(s.receive)
	return sdk
}

// extensionMethods are the backend's methods that the SDK does not know.
var extensionMethods = []string{"tasks/get", "tasks/cancel", "tasks/update", "tasks/result", "tasks/list", "skills/list", "skills/get"}

// extensionParams has the params of all of them.
type extensionParams struct {
	mcp.ParamsBase
	TaskID         string          `json:"taskId,omitempty"`
	InputResponses json.RawMessage `json:"inputResponses,omitempty"`
	URI            string          `json:"uri,omitempty"`
	RequestState   string          `json:"requestState,omitempty"`
	Cursor         string          `json:"cursor,omitempty"`
}

func capabilities(beyondTools bool) *mcp.ServerCapabilities {
	c := &mcp.ServerCapabilities{Tools: &mcp.ToolCapabilities{ListChanged: true}}
	if beyondTools {
		c.Prompts = &mcp.PromptCapabilities{ListChanged: true}
		c.Resources = &mcp.ResourceCapabilities{ListChanged: true, Subscribe: true}
		c.AddExtension(wire.Apps, nil)
		c.AddExtension(wire.Skills, nil)
		c.Completions = &mcp.CompletionCapabilities{}
		c.Logging = &mcp.LoggingCapabilities{} //nolint:staticcheck // clients still use it
	}
	return c
}

// receive is the SDK's way to the backend.
func (s *Server) receive(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		ss := req.GetSession().(*mcp.ServerSession)
		if s.backend.Handles(method) {
			s.unanswered.Enter()
			context.AfterFunc(ctx, s.unanswered.Leave) // the SDK ends it once it has written the response
		}
		if extra := req.GetExtra(); extra != nil && req.GetID().IsValid() && ctx.Value(httpKey{}) != nil {
			current, ok := s.requests.Load(extra.Header.Get(ticketHeader))
			if !ok {
				return nil, errors.New("the client left before its request began")
			}
			ctx = ctxvalues.From(ctx, current.(context.Context)) // in a session, ctx has those of the request that began it
		}
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(s.life, cancel)()
		if listen, ok := req.(*mcp.SubscriptionsListenRequest); ok {
			ctx = s.subscribeAhead(ctx, listen)
			defer s.listenFor(ctx, listen)()
		} else if session := s.sessionOf(ctx, ss); session != nil {
			defer session.hold(cancel)()
			if ctx.Value(sessionKey{}) == nil { // on HTTP and stdio, the session has seen the message already
				session.notified(method)
			}
		}
		if s.backend.Handles(method) {
			return s.answerSDK(ctx, ss, method, req)
		}
		if p, ok := req.GetParams().(*mcp.SetLoggingLevelParams); ok && p != nil { //nolint:staticcheck // clients still use it
			if err := wire.CheckLogLevel(string(p.Level)); err != nil {
				return nil, err
			}
		}
		result, err := next(ctx, method, req)
		if err != nil {
			return nil, err
		}
		switch result := result.(type) {
		case *mcp.InitializeResult:
			d := s.backend.Describe(ctx)
			result.Instructions, result.Capabilities = d.Instructions, capabilities(d.BeyondTools)
			s.begin(ctx, ss, result.ProtocolVersion)
			if d.Tasks && result.ProtocolVersion >= wire.OldVersion && ctx.Value(sessionKey{}) != nil { // only the lane sees that a call asks for one
				return withOldTasks(result)
			}
		case *mcp.DiscoverResult:
			if discover, ok := req.(*mcp.ServerRequest[*mcp.DiscoverParams]); ok {
				noteSDK(ctx, s, discover)()
			}
			d := s.backend.Describe(ctx)
			result.Instructions, result.Capabilities = d.Instructions, capabilities(d.BeyondTools)
			if d.Tasks {
				result.Capabilities.AddExtension(wire.Tasks, nil)
			}
		}
		if p, ok := req.GetParams().(*mcp.SetLoggingLevelParams); ok { //nolint:staticcheck // clients still use it
			if session := s.sessionOf(ctx, ss); session != nil {
				session.setLogLevel(string(p.Level))
			}
		}
		return result, nil
	}
}

// AwaitSDK waits until the SDK has written the responses to the backend's requests in flight, or ctx ends.
func (s *Server) AwaitSDK(ctx context.Context) error { return s.unanswered.Drain(ctx) }

// withOldTasks adds the old era's capability for tasks, which the SDK has no field for.
func withOldTasks(result *mcp.InitializeResult) (mcp.Result, error) {
	data, err := json.Marshal(result)
	if err != nil {
		return nil, err
	}
	o, err := rawjson.ParseObject(data)
	tasks := json.RawMessage(`{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}`)
	return &rawResult{object: o.With("capabilities", o.Object("capabilities").With("tasks", tasks).JSON())}, err
}

func (s *Server) answerSDK(ctx context.Context, ss *mcp.ServerSession, method string, req mcp.Request) (mcp.Result, error) {
	r := &Request{Method: method, session: s.sessionOf(ctx, ss), peer: sdkPeer{ctx, s, ss}}
	var sent context.Context
	if extra := req.GetExtra(); extra != nil {
		r.revision = first(extra.Header, versionHeader)
		request, _ := s.requests.Load(extra.Header.Get(ticketHeader))
		sent, _ = request.(context.Context)
	}
	if mcp.HasParams(req) {
		data, err := typeschema.Encode(req.GetParams())
		if err != nil {
			return nil, err
		}
		r.Params, err = rawjson.ParseObject(data)
		if err != nil {
			return nil, err
		}
		r.meta = r.Params.Object("_meta")
		r.NewEra = r.meta.Text(mcp.MetaKeyProtocolVersion) >= wire.NewVersion
	}

	// The SDK's sessions wait for their handlers when they close, so a tool that
	// ignores its context must not be the handler.
	var result rawjson.Object
	var failure error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, failure = s.answerCounted(ctx, sent, r)
	}()
	select {
	case <-ctx.Done():
		return nil, wire.ToError(ctx.Err())
	case <-done:
	}
	if failure != nil {
		return nil, failure
	}
	return &rawResult{object: result}, nil
}

type rawResult struct {
	mcp.ResultBase
	object rawjson.Object
}

func (r *rawResult) MarshalJSON() ([]byte, error) { return r.object.JSON(), nil }

type rawParams struct {
	mcp.ParamsBase
	data json.RawMessage
}

func (p *rawParams) MarshalJSON() ([]byte, error) { return p.data, nil }

// An sdkPeer reaches a client through the SDK, on the stream of the request that ctx belongs to.
type sdkPeer struct {
	ctx    context.Context
	server *Server
	ss     *mcp.ServerSession
}

func (p sdkPeer) send(ctx context.Context, method string, params json.RawMessage) (mcp.Result, error) {
	if params == nil {
		params = json.RawMessage("{}")
	}
	return p.server.send(ctx, method, &mcp.ServerRequest[*rawParams]{Session: p.ss, Params: &rawParams{data: params}})
}

func (p sdkPeer) notify(method string, params rawjson.Object) {
	_, _ = p.send(p.ctx, method, params.JSON()) // the client may have left
}

func (p sdkPeer) request(ctx context.Context, method string, params json.RawMessage) (json.RawMessage, error) {
	result, err := p.send(ctxvalues.From(ctx, p.ctx), method, params)
	if e, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return nil, &clientError{e}
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}

// A clientError is a client's refusal of a request.
type clientError struct{ err *jsonrpc.Error }

func (e *clientError) Error() string { return "the client gave no answer: " + e.err.Message }
func (e *clientError) Unwrap() error { return e.err }
