// Package a2atest serves a toolkit as an A2A agent for tests, on a scripted model, and calls it
// with the official client. Only tests import it, so it may import the root package.
package a2atest

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
)

// Model stands in for a model. A prompt is a tool's name and its text, and the
// answer is the tool's result. A few other first words script other behaviour.
var Model = toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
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
		args, _ := json.Marshal(Text{rest})
		reply.Message = toolmux.Message{Calls: []toolmux.ToolCall{{Name: word, Args: args}}}
	}
	return reply, nil
})

// Text is the arguments of each tool.
type Text struct {
	Text string `json:"text"`
}

// An Agent is a served toolkit and a client of it.
type Agent struct {
	*a2aclient.Client
	T      testing.TB
	Server *toolmux.Server
	Events chan toolmux.TaskEvent

	// The tool "hold" reports that it has started, waits for a release, and reports how it ended.
	Held    chan string
	Release chan struct{}
}

// Tools returns the tools that the agent has besides those of its options.
func (a *Agent) Tools() []toolmux.Tool {
	ask := func(name string, r toolmux.Request, times int) toolmux.Tool {
		return toolmux.NativeTool(name, "", func(ctx context.Context, in Text) (string, error) {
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
		toolmux.NativeTool("echo", "", func(_ context.Context, in Text) (string, error) { return in.Text, nil }),
		toolmux.NativeTool("hold", "", func(ctx context.Context, in Text) (string, error) {
			toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "holding"})
			a.Held <- "started"
			select {
			case <-a.Release:
				return in.Text, nil
			case <-ctx.Done():
				a.Held <- "stopped"
				return "", ctx.Err()
			}
		}),
		ask("question", toolmux.Request{Kind: toolmux.RequestQuestion}, 1),
		ask("approve", toolmux.Request{Kind: toolmux.RequestApproval}, 1),
		ask("twice", toolmux.Request{Kind: toolmux.RequestApproval}, 2),
		ask("form", toolmux.Request{Schema: json.RawMessage(`{"properties":{"city":{"type":"string"},"nights":{"type":"integer"}},"required":["city","nights"]}`)}, 1),
	}
}

// Auth reads a token as a name, and then the tools that it allows.
func Auth(r *http.Request) (toolmux.Caller, error) {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	name, tools, limited := strings.Cut(token, ":")
	switch {
	case name == "wrong":
		return toolmux.Caller{}, errors.New("wrong token")
	case limited:
		return toolmux.Caller{Name: name, Tools: strings.Split(tools, ",")}, nil
	}
	return toolmux.Caller{Name: name, Tools: []string{"*"}}, nil
}

// Serve serves an agent, with the scripted model by default, until the test ends.
func Serve(t testing.TB, config toolmux.A2AConfig, opts toolmux.Options) *Agent {
	t.Helper()
	a := &Agent{T: t, Events: make(chan toolmux.TaskEvent, 100), Held: make(chan string, 100), Release: make(chan struct{})}
	opts.Tools = append(opts.Tools, a.Tools()...)
	tk := kittest.Open(t, opts)
	config.Client = cmp.Or(config.Client, &toolmux.Client{Model: Model})
	if config.OnTask == nil {
		config.OnTask = func(e toolmux.TaskEvent) {
			select {
			case a.Events <- e:
			default:
			}
		}
	}
	a.Server = check.Must(tk.Serve(context.Background(), "127.0.0.1:0", toolmux.ServeOptions{A2A: &config, Auth: Auth}))(t)
	t.Cleanup(func() { _ = a.Server.Shutdown(t.Context()) }) // that context has ended, so this does not wait
	a.Client = Connect(t, a.Server.URL())
	return a
}

// Connect returns the SDK's client of an agent.
func Connect(t testing.TB, url string) *a2aclient.Client {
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

// As returns a context whose requests carry a token.
func As(ctx context.Context, token string) context.Context {
	return a2aclient.AttachServiceParams(ctx, a2aclient.ServiceParams{"Authorization": {"Bearer " + token}})
}

// Say returns a request with a text, to a task or a context if to is given.
func Say(text string, to ...a2a.TaskInfoProvider) *a2a.SendMessageRequest {
	to = append(to, a2a.TaskInfo{})
	return &a2a.SendMessageRequest{Message: a2a.NewMessageForTask(a2a.MessageRoleUser, to[0], a2a.NewTextPart(text))}
}

// AtOnce makes a request return before its task has ended.
func AtOnce(req *a2a.SendMessageRequest) *a2a.SendMessageRequest {
	req.Config = &a2a.SendMessageConfig{ReturnImmediately: true}
	return req
}

// Show returns the state and texts of an event on one line.
func Show(event a2a.Event) string {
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

// Send fails the test unless the reply, as Show gives it, starts with want.
func (a *Agent) Send(ctx context.Context, req *a2a.SendMessageRequest, want string) *a2a.Task {
	a.T.Helper()
	result, err := a.SendMessage(ctx, req)
	if err != nil {
		a.T.Fatalf("%s: %v", req.Message.Parts[0].Text(), err)
	}
	if got := Show(result); !strings.HasPrefix(got, want) {
		a.T.Fatalf("%s: got %q, want %q", req.Message.Parts[0].Text(), got, want)
	}
	return result.(*a2a.Task)
}

// Await waits until a task, as Show gives it, starts with want.
func (a *Agent) Await(task *a2a.Task, want string) {
	a.T.Helper()
	Eventually(a.T, want, func() string {
		task, err := a.GetTask(a.T.Context(), &a2a.GetTaskRequest{ID: task.ID})
		if err != nil {
			return err.Error()
		}
		return Show(task)
	})
}

// Eventually waits until get returns a text with that prefix.
func Eventually(t testing.TB, prefix string, get func() string) {
	t.Helper()
	got := ""
	defer func() {
		if t.Failed() {
			t.Logf("got %q, want %q", got, prefix)
		}
	}()
	check.Eventually(t, func() bool {
		got = get()
		return strings.HasPrefix(got, prefix)
	})
}
