package interop

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/interop/internal/support"
)

// The protocol versions of the two eras of MCP.
const (
	oldEra = "2025-11-25"
	newEra = "2026-07-28"
)

type object = map[string]any

// A target is an MCP server, on stdio or at a URL.
type target struct {
	Command string            `json:"command,omitempty"`
	Args    []string          `json:"args,omitempty"`
	Env     map[string]string `json:"env,omitempty"`
	URL     string            `json:"url,omitempty"`
}

// A step is a request, and what it is known to bring about.
type step struct {
	Method string `json:"method"`
	Params object `json:"params"`
	Events int    `json:"events"` // how many notifications and questions
	Fails  bool   `json:"fails"`
}

// A visit is what a client saw of a server.
type visit struct {
	Era          string
	Instructions string
	Outcomes     []outcome // one for each step
}

type outcome struct {
	Result, Error object
	Events        []object
}

func (o outcome) failed() bool { return o.Error != nil || o.Result["isError"] == true }

// A client connects to a target and takes steps.
type client func(*testing.T, target, []step) visit

// answers stand in for a person and a model.
var answers = map[string]object{
	"elicitation/create":     {"action": "accept", "content": object{"name": "Zoë", "check": true, "integer": 7}},
	"url":                    {"action": "accept"},
	"sampling/createMessage": {"role": "assistant", "model": "scripted", "stopReason": "endTurn", "content": object{"type": "text", "text": "The Tagus."}},
}

// recode converts a value by way of its JSON.
func recode[T any](from any) (to T) {
	data, err := json.Marshal(from)
	if err == nil {
		err = json.Unmarshal(data, &to)
	}
	if err != nil {
		panic(err)
	}
	return to
}

// typeScriptClient uses that major version of the official SDK.
func typeScriptClient(sdk int) client {
	return func(t *testing.T, to target, steps []step) (v visit) {
		t.Helper()
		job, _ := json.Marshal(object{"sdk": sdk, "target": to, "answers": answers, "steps": steps})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		var stderr bytes.Buffer
		cmd := exec.CommandContext(ctx, support.Node(t), "testdata/client.js")
		cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(job), &stderr, 10*time.Second
		out, err := cmd.Output()
		if err == nil {
			err = json.Unmarshal(out, &v)
		}
		if err != nil {
			t.Fatalf("the TypeScript client: %v\n%s", err, &stderr)
		}
		return v
	}
}

// goClient uses the official SDK, and asks for that protocol version.
func goClient(era string) client {
	return func(t *testing.T, to target, steps []step) visit {
		t.Helper()
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()
		events := make(chan object, 100)
		session, err := newGoClient(events).Connect(ctx, to.transport(), &mcp.ClientSessionOptions{ProtocolVersion: era})
		if err != nil {
			t.Fatal(err)
		}
		defer session.Close()
		v := visit{Era: session.InitializeResult().ProtocolVersion, Instructions: session.InitializeResult().Instructions}
		for _, s := range steps {
			o := outcomeOf(send(ctx, session, s))
			for deadline := time.Now().Add(10 * time.Second); len(events) < s.Events && time.Now().Before(deadline); {
				time.Sleep(5 * time.Millisecond)
			}
			for len(events) > 0 {
				o.Events = append(o.Events, <-events)
			}
			v.Outcomes = append(v.Outcomes, o)
		}
		return v
	}
}

//nolint:staticcheck // Sampling is deprecated, and servers still use it.
func newGoClient(events chan<- object) *mcp.Client {
	note := func(params any) { events <- recode[object](params) }
	return mcp.NewClient(&mcp.Implementation{Name: "interop", Version: "1.0.0"}, &mcp.ClientOptions{
		Capabilities:                recode[*mcp.ClientCapabilities](object{"elicitation": object{"form": object{}, "url": object{}}}),
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) { note(r.Params) },
		ResourceUpdatedHandler:      func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { note(r.Params) },
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			note(r.Params)
			if r.Params.Mode == "url" {
				return recode[*mcp.ElicitResult](answers["url"]), nil
			}
			return recode[*mcp.ElicitResult](answers["elicitation/create"]), nil
		},
		CreateMessageHandler: func(_ context.Context, r *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			note(r.Params)
			return recode[*mcp.CreateMessageResult](answers["sampling/createMessage"]), nil
		},
	})
}

func (to target) transport() mcp.Transport {
	if to.URL != "" {
		return &mcp.StreamableClientTransport{Endpoint: to.URL}
	}
	cmd := exec.Command(to.Command, to.Args...)
	cmd.Env = os.Environ()
	for name, value := range to.Env {
		cmd.Env = append(cmd.Env, name+"="+value)
	}
	return &mcp.CommandTransport{Command: cmd}
}

func send(ctx context.Context, session *mcp.ClientSession, s step) (any, error) {
	switch s.Method {
	case "tools/list":
		return session.ListTools(ctx, nil)
	case "tools/call":
		return session.CallTool(ctx, recode[*mcp.CallToolParams](s.Params))
	case "resources/list":
		return session.ListResources(ctx, nil)
	case "resources/templates/list":
		return session.ListResourceTemplates(ctx, nil)
	case "resources/read":
		return session.ReadResource(ctx, recode[*mcp.ReadResourceParams](s.Params))
	case "resources/subscribe":
		return object{}, session.Subscribe(ctx, recode[*mcp.SubscribeParams](s.Params))
	case "prompts/list":
		return session.ListPrompts(ctx, nil)
	case "prompts/get":
		return session.GetPrompt(ctx, recode[*mcp.GetPromptParams](s.Params))
	case "completion/complete":
		return session.Complete(ctx, recode[*mcp.CompleteParams](s.Params))
	}
	panic("a step with the method " + s.Method)
}

func outcomeOf(result any, err error) outcome {
	if wire, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return outcome{Error: recode[object](wire)}
	} else if err != nil {
		return outcome{Error: object{"message": err.Error()}}
	}
	return outcome{Result: recode[object](result)}
}
