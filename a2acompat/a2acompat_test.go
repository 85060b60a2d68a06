package a2acompat_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	legacy "github.com/a2aproject/a2a-go/a2a"
	legacyclient "github.com/a2aproject/a2a-go/a2aclient"
	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/a2acompat"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
)

func serve(t *testing.T) *a2atest.Agent {
	return a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{A2ACompat: a2acompat.V03})
}

// fetch sends a request with no A2A-Version, as a client of 0.3 does.
func fetch(t *testing.T, method, url, body string) []byte {
	req := check.Must(http.NewRequest(method, url, strings.NewReader(body)))(t)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Authorization", "Bearer ann")
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return check.Must(io.ReadAll(resp.Body))(t)
}

func TestTheSDKsOfBothVersionsReadOneCard(t *testing.T) {
	url := serve(t).Server.URL() + "/"
	data := fetch(t, http.MethodGet, url+".well-known/agent-card.json", "")
	var old legacy.AgentCard
	var current a2a.AgentCard
	if err := errors.Join(json.Unmarshal(data, &old), json.Unmarshal(data, &current)); err != nil {
		t.Fatal(err, string(data))
	}
	check.Equal(t, fmt.Sprintln(old.URL, old.PreferredTransport, old.ProtocolVersion, old.Security, old.SecuritySchemes["bearer"]),
		url+" JSONRPC 0.3.0 [map[bearer:[]]] {  Bearer}\n")
	check.Equal(t, fmt.Sprintln(current.SupportedInterfaces[0].ProtocolVersion, current.SupportedInterfaces[1].ProtocolVersion, current.SecuritySchemes["bearer"]),
		"1.0 0.3 {  Bearer}\n")
}

func TestATaskIsTheSameInBothVersions(t *testing.T) {
	agent, ctx := serve(t), t.Context()
	old := check.Must(legacyclient.NewFromEndpoints(ctx, []legacy.AgentInterface{{URL: agent.Server.URL(), Transport: legacy.TransportProtocolJSONRPC}}))(t)
	question := legacy.NewMessage(legacy.MessageRoleUser, legacy.TextPart{Text: "question Name"})
	asked := check.Must(old.SendMessage(ctx, &legacy.MessageSendParams{Message: question}))(t).(*legacy.Task)
	check.Equal(t, asked.Status.State, legacy.TaskStateInputRequired)

	agent.Send(ctx, a2atest.Say("Ada", a2a.TaskInfo{TaskID: a2a.TaskID(asked.ID)}), `completed|Name accept{"answer":"Ada"}`)
	done := check.Must(old.GetTask(ctx, &legacy.TaskQueryParams{ID: asked.ID, HistoryLength: new(1)}))(t)
	check.Equal(t, fmt.Sprint(done.Status.State, " ", len(done.History)), "completed 1")
	if _, err := old.CancelTask(ctx, &legacy.TaskIDParams{ID: asked.ID}); !errors.Is(err, legacy.ErrTaskNotCancelable) {
		t.Errorf("cancelling a task that has ended: %v", err)
	}
}

func TestRefusals(t *testing.T) {
	url := serve(t).Server.URL()
	for request, want := range map[string]string{
		`"message/send","params":{"configuration":{"pushNotificationConfig":{}}}`: "-32602",
		`"message/send","params":{"message":{"parts":[{"kind":"odd"}]}}`:          "-32602",
		`"message/stream","params":{}`:                                            `data: {"jsonrpc":"2.0","id":1,"error":{"code":-32602`,
		`"tasks/get","params":{"id":"none"}`:                                      "-32001",
		`"tasks/pushNotificationConfig/set"`:                                      "-32003",
		`"tasks/list"`:                                                            "-32601",
		`"GetTask"`:                                                               "a 1.0 client sends the header A2A-Version: 1.0",
	} {
		check.Holds(t, string(fetch(t, http.MethodPost, url, `{"jsonrpc":"2.0","id":1,"method":`+request+`}`)), want)
	}
}

func TestCardsOfEarlierAgents(t *testing.T) {
	agent := serve(t)
	for _, card := range []string{
		`{"url":%q,"protocolVersion":"0.2.6","capabilities":{"streaming":true}}`,
		`{"url":"grpc.example.com","preferredTransport":"GRPC","additionalInterfaces":[{"transport":"JSONRPC","url":%q}]}`,
		`{"supportedInterfaces":[{"url":%q,"protocolBinding":"JSONRPC"}]}`,
	} {
		host := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintf(w, card, agent.Server.URL()) }))
		defer host.Close()
		config := &toolmux.Config{Agents: map[string]toolmux.AgentConfig{"old": {Card: host.URL}}}
		tk := kittest.Open(t, toolmux.Options{Config: config, A2ACompat: a2acompat.V03, WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			return toolmux.Answer{Action: toolmux.Accept}, nil
		}})
		check.Holds(t, kittest.Call(t.Context(), tk, "old_ask", `{"task":"approve it"}`), "it accept")
		check.Holds(t, kittest.Open(t, toolmux.Options{Config: config}).AgentStatus()["old"].Err.Error(), "speaks A2A 0.", "A2ACompat")
	}
}

func Example() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{A2ACompat: a2acompat.V03})
	defer tk.Close()
	model := toolmux.ModelFunc(func(context.Context, *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "Hello!"}}, nil
	})
	server, _ := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: model}}})

	resp, err := http.Post(server.URL(), "application/json", strings.NewReader(`{"jsonrpc": "2.0", "id": 1, "method": "message/send",
		"params": {"message": {"kind": "message", "messageId": "1", "role": "user", "parts": [{"kind": "text", "text": "Hi"}]}}}`))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	var reply struct {
		Result struct {
			Status    struct{ State string }
			Artifacts []struct{ Parts []struct{ Kind, Text string } }
		}
	}
	_ = json.NewDecoder(resp.Body).Decode(&reply)
	fmt.Println(reply.Result.Status.State, reply.Result.Artifacts[0].Parts)
	// Output: completed [{text Hello!}]
}
