package toolmux_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	"github.com/toolmux/toolmux"
)

// a2aModel stands in for a model. A prompt is a tool's name and its text, and the
// answer is the tool's result. A few other first words script other behaviour.
var a2aModel = toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
	last := req.Messages[len(req.Messages)-1]
	reply := &toolmux.ModelReply{Message: toolmux.Message{Text: last.Text}, Usage: toolmux.Usage{OutputTokens: 1}}
	if last.Role == toolmux.RoleTool && last.Text != "again" {
		return reply, nil
	}
	switch word, rest, _ := strings.Cut(strings.ReplaceAll(last.Text, "\n", " "), " "); word {
	case "repeat":
		reply.Message.Text += strings.Repeat(" [image]", len(last.Images))
	case "system":
		reply.Message.Text = req.System
	case "tools":
		for _, tool := range req.Tools {
			reply.Message.Text += " " + tool.Name
		}
	case "recall":
		for _, m := range req.Messages[:len(req.Messages)-1] {
			if m.Role == toolmux.RoleAssistant && m.Calls == nil {
				reply.Message.Text += " " + m.Text
			}
		}
	case "again":
		reply.Message.Calls = []toolmux.ToolCall{{Name: "echo", Args: json.RawMessage(`{"text":"again"}`)}}
	case "error":
		return nil, errors.New("the key sk-hunter2 is wrong")
	case "panic":
		panic("sk-hunter2")
	case "stop":
		reply.Stop = toolmux.StopReason(rest)
	default:
		args, _ := json.Marshal(a2aText{rest})
		reply.Message = toolmux.Message{Calls: []toolmux.ToolCall{{Name: word, Args: args}}}
	}
	return reply, nil
})

type a2aText struct {
	Text string `json:"text"`
}

// An a2aAgent is a served toolkit and a client of it.
type a2aAgent struct {
	*a2aclient.Client
	t      testing.TB
	server *toolmux.Server
	events chan toolmux.TaskEvent

	// The tool "hold" reports that it has started, waits for a release, and reports how it ended.
	held    chan string
	release chan struct{}
}

func (a *a2aAgent) tools() []toolmux.Tool {
	ask := func(name string, r toolmux.Request, times int) toolmux.Tool {
		return toolmux.NativeTool(name, "", func(ctx context.Context, in a2aText) (string, error) {
			r, result := r, in.Text
			for i := range times {
				r.Message = fmt.Sprintf("%s %d?", in.Text, i+1)
				answer, err := toolmux.Ask(ctx, r)
				if err != nil {
					return "", err
				}
				result += fmt.Sprintf(" %s%s", answer.Action, answer.Content)
			}
			return result, nil
		})
	}
	return []toolmux.Tool{
		toolmux.NativeTool("echo", "", func(_ context.Context, in a2aText) (string, error) { return in.Text, nil }),
		toolmux.NativeTool("hold", "", func(ctx context.Context, in a2aText) (string, error) {
			toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "holding"})
			a.held <- "started"
			select {
			case <-a.release:
				return in.Text, nil
			case <-ctx.Done():
				a.held <- "stopped"
				return "", ctx.Err()
			}
		}),
		ask("question", toolmux.Request{Kind: toolmux.RequestQuestion}, 1),
		ask("approve", toolmux.Request{Kind: toolmux.RequestApproval}, 1),
		ask("twice", toolmux.Request{Kind: toolmux.RequestApproval}, 2),
		ask("form", toolmux.Request{Schema: json.RawMessage(`{"properties":{"city":{"type":"string"},"nights":{"type":"integer"}},"required":["city","nights"]}`)}, 1),
	}
}

// a2aAuth reads a token as a name, and then the tools that it allows.
func a2aAuth(r *http.Request) (toolmux.Caller, error) {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	name, tools, limited := strings.Cut(token, ":")
	switch {
	case name == "wrong":
		return toolmux.Caller{}, errors.New("wrong token")
	case limited:
		return toolmux.Caller{Name: name, Tools: strings.Split(tools, ",")}, nil
	}
	return toolmux.Caller{Name: name}, nil
}

func a2aServe(t testing.TB, config toolmux.A2AConfig, opts toolmux.Options) *a2aAgent {
	t.Helper()
	a := &a2aAgent{t: t, events: make(chan toolmux.TaskEvent, 100), held: make(chan string, 100), release: make(chan struct{})}
	opts.Tools = append(opts.Tools, a.tools()...)
	tk, err := toolmux.New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	if config.Client = cmp.Or(config.Client, &toolmux.Client{Model: a2aModel}); config.OnTask == nil {
		config.OnTask = func(e toolmux.TaskEvent) {
			select {
			case a.events <- e:
			default:
			}
		}
	}
	if a.server, err = tk.Serve(context.Background(), "127.0.0.1:0", toolmux.ServeOptions{A2A: &config, Auth: a2aAuth}); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = a.server.Shutdown(t.Context()) }) // that context has ended, so this does not wait
	a.Client = a2aConnect(t, a.server.URL())
	return a
}

func a2aConnect(t testing.TB, url string) *a2aclient.Client {
	t.Helper()
	transport := &http.Transport{MaxIdleConnsPerHost: 16}
	t.Cleanup(transport.CloseIdleConnections)
	client, err := a2aclient.NewFromEndpoints(t.Context(), []*a2a.AgentInterface{a2a.NewAgentInterface(url, a2a.TransportProtocolJSONRPC)},
		a2aclient.WithJSONRPCTransport(&http.Client{Transport: transport, Timeout: time.Minute}))
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func a2aAs(ctx context.Context, token string) context.Context {
	return a2aclient.AttachServiceParams(ctx, a2aclient.ServiceParams{"Authorization": {"Bearer " + token}})
}

// a2aSay returns a request with a text, to a task or a context if to is given.
func a2aSay(text string, to ...a2a.TaskInfoProvider) *a2a.SendMessageRequest {
	to = append(to, a2a.TaskInfo{})
	return &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, to[0], a2a.NewTextPart(text))}
}

func a2aAtOnce(req *a2a.SendMessageRequest) *a2a.SendMessageRequest {
	req.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	return req
}

// a2aShow returns the state and texts of an event on one line.
func a2aShow(event a2a.Event) string {
	var status a2a.TaskStatus
	var parts []*a2a.Part
	switch e := event.(type) {
	case *a2a.Task:
		status = e.Status
		for _, artifact := range e.Artifacts {
			parts = append(parts, artifact.Parts...)
		}
	case *a2a.TaskStatusUpdateEvent:
		status = e.Status
	case *a2a.TaskArtifactUpdateEvent:
		status.State, parts = "artifact", e.Artifact.Parts
	}
	if status.Message != nil {
		parts = append(parts, status.Message.Parts...)
	}
	line := strings.ToLower(strings.TrimPrefix(string(status.State), "TASK_STATE_"))
	for _, part := range parts {
		line += "|" + part.Text()
	}
	return line
}

// send fails the test unless the reply, as a2aShow gives it, starts with want.
func (a *a2aAgent) send(ctx context.Context, req *a2a.SendMessageRequest, want string) *a2a.Task {
	a.t.Helper()
	result, err := a.SendMessage(ctx, req)
	if err != nil {
		a.t.Fatalf("%s: %v", req.Message.Parts[0].Text(), err)
	}
	if got := a2aShow(result); !strings.HasPrefix(got, want) {
		a.t.Fatalf("%s: got %q, want %q", req.Message.Parts[0].Text(), got, want)
	}
	return result.(*a2a.Task)
}

// await waits until a task, as a2aShow gives it, starts with want.
func (a *a2aAgent) await(task *a2a.Task, want string) {
	a.t.Helper()
	a2aEventually(a.t, want, func() string {
		task, err := a.GetTask(a.t.Context(), &a2a.GetTaskRequest{ID: task.ID})
		if err != nil {
			return err.Error()
		}
		return a2aShow(task)
	})
}

func a2aEventually(t testing.TB, prefix string, get func() string) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !strings.HasPrefix(get(), prefix); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("got %q, want %q", get(), prefix)
		}
	}
}

func a2aReceive[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case v := <-c:
		return v
	case <-time.After(30 * time.Second):
		t.Fatal("nothing arrived")
		panic("unreachable")
	}
}

func a2aEqual[T comparable](t testing.TB, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("got  %v\nwant %v", got, want)
	}
}

// a2aHTTP sends a JSON request for A2A 1.0, less what the pairs of headers change.
func a2aHTTP(t testing.TB, method, url, body string, headers ...string) (status int, header http.Header, text string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	req.Close = true
	for headers = append([]string{"Content-Type", "application/json", "A2A-Version", "1.0"}, headers...); len(headers) > 0; headers = headers[2:] {
		if req.Header.Set(headers[0], headers[1]); headers[0] == "Host" {
			req.Host = headers[1]
		}
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	data, _ := io.ReadAll(resp.Body)
	return resp.StatusCode, resp.Header, string(data)
}
