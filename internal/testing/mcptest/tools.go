package mcptest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// arguments is what the tools take. Each reads the few that it needs. Every tool
// first sleeps for "ms", and notes its "id" in the journal, again if it is cancelled.
type arguments struct {
	ID      string          `json:"id"`
	Ms      int             `json:"ms"`
	Text    string          `json:"text"`
	Count   int             `json:"count"`
	EveryMs int             `json:"everyMs"`
	URL     string          `json:"url"`
	Code    int64           `json:"code"`
	Data    json.RawMessage `json:"data"`
}

type toolFunc func(context.Context, *mcp.CallToolRequest, arguments) (*mcp.CallToolResult, error)

func (o Options) tools(server *mcp.Server) map[string]toolFunc {
	return map[string]toolFunc{
		// echo returns "text", "count" times if that is set. So does sleep, for readability.
		"echo":  echo,
		"sleep": echo,
		// progress reports "count" times, "everyMs" apart, with "text" as the message.
		"progress": func(ctx context.Context, req *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			for i := 1; i <= a.Count && sleep(ctx, a.EveryMs); i++ {
				if token := req.Params.GetProgressToken(); token != nil {
					_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: token, Progress: float64(i), Total: float64(a.Count), Message: a.Text})
				}
			}
			return text(a.Text), nil
		},
		// log logs "text" once at each of the levels debug, info and error.
		"log": func(ctx context.Context, req *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			for _, level := range []mcp.LoggingLevel{"debug", "info", "error"} { //nolint:staticcheck // still in use
				_ = req.Session.Log(ctx, &mcp.LoggingMessageParams{Level: level, Data: a.Text}) //nolint:staticcheck // likewise
			}
			return text(a.Text), nil
		},
		// elicit asks "text", by a form with the string "answer" or by "url", "count" times
		// if that is set. It returns the last reply as "ACTION ANSWER".
		"elicit": func(_ context.Context, req *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			asked, _ := strconv.Atoi(req.Params.RequestState)
			if reply, ok := req.Params.InputResponses["q"].(*mcp.ElicitResult); ok && asked >= a.Count {
				answer, _ := reply.Content["answer"].(string)
				return text(strings.TrimSpace(reply.Action + " " + answer)), nil
			}
			params := &mcp.ElicitParams{Mode: "form", Message: a.Text, RequestedSchema: json.RawMessage(`{"type":"object","properties":{"answer":{"type":"string"}}}`)}
			if a.URL != "" {
				params = &mcp.ElicitParams{Mode: "url", Message: a.Text, URL: a.URL, ElicitationID: "visit"}
			}
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": params}, RequestState: strconv.Itoa(asked + 1)}, nil
		},
		// visited says that the elicitation by URL is complete, in the old era.
		"visited": func(ctx context.Context, req *mcp.CallToolRequest, _ arguments) (*mcp.CallToolResult, error) {
			return text("ok"), req.Session.NotifyElicitationComplete(ctx, &mcp.ElicitationCompleteParams{ElicitationID: "visit"})
		},
		// sample puts "text" to the client's model, and returns the reply's text.
		"sample": func(_ context.Context, req *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			if reply, ok := req.Params.InputResponses["q"].(*mcp.CreateMessageWithToolsResult); ok { //nolint:staticcheck // still in use
				return &mcp.CallToolResult{Content: reply.Content}, nil
			}
			messages := []*mcp.SamplingMessage{{Role: "user", Content: &mcp.TextContent{Text: a.Text}}}                                          //nolint:staticcheck // likewise
			return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"q": &mcp.CreateMessageParams{MaxTokens: 9, Messages: messages}}}, nil //nolint:staticcheck // likewise
		},
		// ping pings the client, in the old era.
		"ping": func(ctx context.Context, req *mcp.CallToolRequest, _ arguments) (*mcp.CallToolResult, error) {
			return text("pong"), req.Session.Ping(ctx, nil)
		},
		// crash writes "text" to stderr and exits with status 7.
		"crash": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			fmt.Fprintln(os.Stderr, a.Text)
			os.Exit(7)
			return nil, nil
		},
		"pid": func(context.Context, *mcp.CallToolRequest, arguments) (*mcp.CallToolResult, error) {
			return text(strconv.Itoa(os.Getpid())), nil
		},
		// env returns the variable named by "text".
		"env": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			return text(os.Getenv(a.Text)), nil
		},
		// fail gives the protocol error with "code", "text" and "data".
		"fail": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			return nil, &jsonrpc.Error{Code: a.Code, Message: a.Text, Data: a.Data}
		},
		// raw returns "data" as its whole result: see misbehave.
		"raw": echo,
		// inspect returns, as JSON text, the request's "arguments", "meta" and HTTP "header".
		"inspect": func(_ context.Context, req *mcp.CallToolRequest, _ arguments) (*mcp.CallToolResult, error) {
			seen := map[string]any{"arguments": req.Params.Arguments, "meta": req.Params.Meta}
			if req.Extra != nil {
				seen["header"] = req.Extra.Header
			}
			data, err := json.Marshal(seen)
			return text(string(data)), err
		},
		// grow adds a tool, a prompt and a resource, all named "text".
		"grow": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			o.addNamed(server, a.Text)
			o.addPrompt(server, a.Text)
			server.AddResource(&mcp.Resource{Name: a.Text, URI: "test://" + a.Text}, o.read)
			return text("ok"), nil
		},
		// touch tells subscribers that the resource at "url" has changed.
		"touch": func(ctx context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			return text("ok"), server.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: a.URL})
		},
		// link returns a link to the resource at "url".
		"link": func(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.ResourceLink{Name: "link", URI: a.URL}}}, nil
		},
	}
}

// Server returns a new server. Besides its tools it has the resource test://readme and
// the template test://items/{id}, which read as "NAME URI"; the prompt greet, which says
// "NAME greets WHO" of its argument "who"; and completion, which adds "-NAME" to a value.
func (o Options) Server() *mcp.Server {
	o.Name = cmp.Or(o.Name, "test")
	opts := &mcp.ServerOptions{
		Instructions:       "Use " + o.Name + " well.",
		PageSize:           o.PageSize,
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
		CompletionHandler: func(_ context.Context, req *mcp.CompleteRequest) (*mcp.CompleteResult, error) {
			return &mcp.CompleteResult{Completion: mcp.CompletionResultDetails{Values: []string{req.Params.Argument.Value + "-" + o.Name}}}, nil
		},
	}
	if o.Era != "" {
		opts.SupportedProtocolVersions = []string{o.Era}
	}
	client := &clientState{}
	if slices.Contains(o.Only, "roots") {
		client.followRoots(opts)
	}
	server := mcp.NewServer(&mcp.Implementation{Name: o.Name, Version: "1"}, opts)
	for name, run := range client.tools() {
		if slices.Contains(o.Only, name) {
			o.addTool(server, name, run)
		}
	}
	for name, run := range o.tools(server) {
		if o.Only == nil || slices.Contains(o.Only, name) {
			o.addTool(server, name, run)
		}
	}
	for _, name := range o.Extra {
		o.addNamed(server, name)
	}
	for i := range o.Many {
		o.addNamed(server, fmt.Sprintf("tool%05d", i))
	}
	o.addPrompt(server, "greet")
	server.AddResource(&mcp.Resource{Name: "readme", URI: "test://readme"}, o.read)
	server.AddResourceTemplate(&mcp.ResourceTemplate{Name: "item", URITemplate: "test://items/{id}"}, o.read)
	server.AddReceivingMiddleware(o.misbehave)
	return server
}

func (o Options) addTool(server *mcp.Server, name string, run toolFunc) {
	schema := json.RawMessage(`{"type":"object"}`)
	if name == "inspect" {
		schema = json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`)
	}
	server.AddTool(&mcp.Tool{Name: name, Description: "The " + name + " tool.", InputSchema: schema}, func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		var a arguments
		_ = json.Unmarshal(req.Params.Arguments, &a)
		if a.ID != "" && req.Params.InputResponses == nil {
			o.note("call", a.ID)
		}
		if !sleep(ctx, a.Ms) {
			o.note("cancelled", a.ID)
			return nil, ctx.Err()
		}
		return run(ctx, req, a)
	})
}

func (o Options) addNamed(server *mcp.Server, name string) {
	o.addTool(server, name, func(context.Context, *mcp.CallToolRequest, arguments) (*mcp.CallToolResult, error) {
		return text(name), nil
	})
}

func (o Options) addPrompt(server *mcp.Server, name string) {
	server.AddPrompt(&mcp.Prompt{Name: name, Arguments: []*mcp.PromptArgument{{Name: "who"}}}, func(_ context.Context, req *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		content := &mcp.TextContent{Text: o.Name + " greets " + req.Params.Arguments["who"]}
		return &mcp.GetPromptResult{Messages: []*mcp.PromptMessage{{Role: "user", Content: content}}}, nil
	})
}

func (o Options) read(_ context.Context, req *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
	return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: req.Params.URI, Text: o.Name + " " + req.Params.URI}}}, nil
}

// misbehave does what the SDK's own handlers would not.
func (o Options) misbehave(next mcp.MethodHandler) mcp.MethodHandler {
	return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
		switch call, _ := req.(*mcp.CallToolRequest); {
		case slices.Contains(o.Hang, method):
			<-ctx.Done()
			return nil, ctx.Err()
		case slices.Contains(o.Refuse, method):
			return nil, &jsonrpc.Error{Code: jsonrpc.CodeInternalError, Message: "refused"}
		case call != nil && call.Params.Name == "raw":
			var a arguments
			err := json.Unmarshal(call.Params.Arguments, &a)
			return &rawResult{data: a.Data}, err
		case method == "tools/list" && o.EndlessCursor:
			return &rawResult{data: fmt.Appendf(nil, `{"tools":[],"nextCursor":"%d"}`, time.Now().UnixNano())}, nil
		}
		result, err := next(ctx, method, req)
		more, _ := os.ReadFile(o.ToolsFile)
		raw := slices.AppendSeq(slices.Clone(o.RawTools), strings.Lines(string(more)))
		if list, ok := result.(*mcp.ListToolsResult); ok && err == nil && list.NextCursor == "" && len(raw) > 0 {
			for _, tool := range list.Tools {
				data, _ := json.Marshal(tool)
				raw = append(raw, string(data))
			}
			return &rawResult{data: []byte(`{"tools":[` + strings.Join(raw, ",") + `]}`)}, nil
		}
		return result, err
	}
}

type rawResult struct {
	mcp.ResultBase
	data json.RawMessage
}

func (r *rawResult) MarshalJSON() ([]byte, error) { return r.data, nil }

func echo(_ context.Context, _ *mcp.CallToolRequest, a arguments) (*mcp.CallToolResult, error) {
	return text(strings.Repeat(a.Text, max(a.Count, 1))), nil
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, ms int) bool {
	if ms == 0 {
		return true
	}
	select {
	case <-time.After(time.Duration(ms) * time.Millisecond):
		return true
	case <-ctx.Done():
		return false
	}
}
