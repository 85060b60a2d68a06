package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/a2atest"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// a2aHTTP sends a JSON request for A2A 1.0, less what the pairs of headers change.
func a2aHTTP(t testing.TB, method, url, body string, headers ...string) (status int, header http.Header, text string) {
	t.Helper()
	req, _ := http.NewRequestWithContext(t.Context(), method, url, strings.NewReader(body))
	req.Close = true
	for headers = append([]string{"Content-Type", "application/json", "A2A-Version", "1.0"}, headers...); len(headers) > 0; headers = headers[2:] {
		req.Header.Set(headers[0], headers[1])
		if headers[0] == "Host" {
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

const a2aCardPath = "/.well-known/agent-card.json"

func a2aSkills(t testing.TB, names ...string) *toolmux.Skills {
	t.Helper()
	files := fstest.MapFS{}
	for _, name := range names {
		files[name+"/SKILL.md"] = &fstest.MapFile{Data: fmt.Appendf(nil, "---\nname: %s\ndescription: About %[1]s.\n---\nSteps.", name)}
	}
	skills, err := toolmux.LoadSkills(toolmux.SkillOptions{FS: files})
	if err != nil {
		t.Fatal(err)
	}
	return skills
}

// a2aCard returns a card, and its skills' ids.
func a2aCard(t *testing.T, url string, headers ...string) (card a2a.AgentCard, skills string) {
	t.Helper()
	status, _, text := a2aHTTP(t, "GET", url+a2aCardPath, "", headers...)
	if err := json.Unmarshal([]byte(text), &card); err != nil {
		t.Fatalf("%d %s", status, text)
	}
	for _, skill := range card.Skills {
		skills += skill.ID + " "
	}
	return card, strings.TrimSpace(skills)
}

func TestA2ACard(t *testing.T) {
	t.Parallel()
	opts := toolmux.Options{Skills: a2aSkills(t, "plan", "private", "write")}
	url := a2atest.Serve(t, toolmux.A2AConfig{Name: "helper", Skills: []string{"write", "plan", "unknown"}}, opts).Server.URL()
	card, skills := a2aCard(t, url)
	if skills != "plan write" || card.Name != "helper" || card.Skills[0].Description != "About plan." || !card.Capabilities.Streaming || card.SecuritySchemes != nil {
		t.Errorf("the card is %+v", card)
	}
	card, skills = a2aCard(t, url, "Authorization", "Bearer ann:echo")
	if skills != "ask" || card.SecuritySchemes["bearer"] != (a2a.HTTPAuthSecurityScheme{Scheme: "Bearer"}) || len(card.SecurityRequirements) != 1 {
		t.Errorf("for a caller with a token and no skill tool, the card is %+v", card)
	}
	_, header, _ := a2aHTTP(t, "GET", url+a2aCardPath, "")
	status, _, _ := a2aHTTP(t, "GET", url+a2aCardPath, "", "If-None-Match", header.Get("ETag"))
	check.Equal(t, fmt.Sprint(header.Get("Cache-Control"), " ", status), "private, max-age=60 304")
}

func TestA2APublicCard(t *testing.T) {
	t.Parallel()
	tk := kittest.Open(t, toolmux.Options{Skills: a2aSkills(t, "plan"), Config: &toolmux.Config{Auth: &toolmux.AuthConfig{
		Callers: map[string]toolmux.CallerConfig{"ann": {Token: "hunter2", Tools: []string{"*"}}},
		OIDC:    &toolmux.OIDCConfig{Issuer: "https://issuer.test", Audience: "agent", Tools: []string{}},
	}}})
	config := &toolmux.A2AConfig{Client: &toolmux.Client{Model: a2atest.Model}}
	url := check.Must(tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{A2A: config}))(t).URL()
	card, skills := a2aCard(t, url)
	check.Equal(t, fmt.Sprintf("%q %v %v", skills, card.SecuritySchemes, card.Capabilities.ExtendedAgentCard),
		`"" map[bearer:{  Bearer} oidc:{ https://issuer.test/.well-known/openid-configuration}] true`)

	status, _, _ := a2aHTTP(t, "POST", url, a2aRPC("GetExtendedAgentCard", `{}`))
	check.Equal(t, status, http.StatusUnauthorized)
	status, _, _ = a2aHTTP(t, "POST", url+a2aCardPath, a2aRPC("GetExtendedAgentCard", `{}`))
	check.Equal(t, status, http.StatusMethodNotAllowed)
	status, _, _ = a2aHTTP(t, "GET", url+a2aCardPath, "", "Host", "evil.example")
	check.Equal(t, status, http.StatusForbidden)
	extended := check.Must(a2atest.Connect(t, url).GetExtendedAgentCard(a2atest.As(t.Context(), "hunter2"), &a2a.GetExtendedAgentCardRequest{}))(t)
	check.Equal(t, extended.Skills[0].ID+" "+extended.SupportedInterfaces[0].URL, "plan "+url+"/")
}

func TestA2ACardURL(t *testing.T) {
	t.Parallel()
	tk, _ := toolmux.New(t.Context(), toolmux.Options{})
	defer tk.Close()
	mux := http.NewServeMux()
	for prefix, url := range map[string]string{"": "", "/a b/c": "", "/slash/": "", "/fixed": "https://example.com/x"} {
		config := &toolmux.A2AConfig{URL: url, Client: &toolmux.Client{Model: a2atest.Model}}
		h, err := tk.Handler(toolmux.ServeOptions{A2A: config, Auth: toolmux.NoAuth, AllowedHosts: []string{"agent.example.com"}})
		if err != nil {
			t.Fatal(err)
		}
		mux.Handle(strings.ReplaceAll(strings.TrimSuffix(prefix, "/"), " ", "%20")+"/", http.StripPrefix(prefix, h))
	}
	server := httptest.NewServer(mux)
	defer server.Close()
	for _, c := range []struct {
		path, want string
		headers    []string
	}{
		{"", server.URL + "/", nil},
		{"/a%20b/c", server.URL + "/a%20b/c/", nil},
		{"/slash", server.URL + "/slash/", nil},
		{"/fixed", "https://example.com/x", nil},
		{"", "https://agent.example.com:8443/", []string{"Host", "agent.example.com:8443", "X-Forwarded-Proto", "https"}},
		{"/slash", "https://example.com/team/slash/", []string{"X-Forwarded-Host", "example.com, inner", "X-Forwarded-Proto", "https, http", "X-Forwarded-Prefix", "/team/"}},
		{"", "https://example.com:444/", []string{"Forwarded", `for=192.0.2.1;Proto=https;host="example.com:444", for=192.0.2.2`}},
	} {
		card, _ := a2aCard(t, server.URL+c.path, c.headers...)
		check.Equal(t, card.SupportedInterfaces[0].URL, c.want)
		if strings.HasPrefix(c.want, server.URL) {
			(&a2atest.Agent{T: t, Client: a2atest.Connect(t, c.want)}).Send(t.Context(), a2atest.Say("repeat"), "completed")
		}
	}
}

func a2aRPC(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":7,"method":%q,"params":%s}`, method, params)
}

func a2aSendRPC(message string) string {
	return a2aRPC("SendMessage", `{"message":{"messageId":"m","role":"ROLE_USER",`+message+`}}`)
}

func TestA2ARefusals(t *testing.T) {
	t.Parallel()
	url, send := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{}).Server.URL(), a2aSendRPC(`"parts":[{"text":"repeat"}]`)
	for _, c := range []struct {
		request, body, want string
		headers             []string
	}{
		{"POST /", send, "200 COMPLETED", []string{"A2A-Version", "1.0.1", "Content-Type", "application/a2a+json; charset=utf-8"}},
		{"POST /?A2A-Version=1.0", send, "200 COMPLETED", []string{"A2A-Version", ""}},
		{"POST /", a2aRPC("message/send", `{}`), `200 -32009 speaks A2A 1.0, and the request is for 0.3; "id":7`, []string{"A2A-Version", ""}},
		{"POST /", send, "200 -32009 for 1.1", []string{"A2A-Version", "1.1"}},
		{"POST /mcp", a2aRPC("tools/list", `{}`), `200 -32601 "id":7`, nil},
		{"POST /", send, "415", []string{"Content-Type", "text/plain"}},
		{"POST /", send, "403", []string{"Origin", "https://evil.example"}},
		{"POST /", send, "403", []string{"Host", "evil.example"}},
		{"POST /", send, "401", []string{"Authorization", "Bearer wrong"}},
		{"GET " + a2aCardPath, "", "401", []string{"Authorization", "Bearer wrong"}},
		{"POST " + a2aCardPath, "", "405", nil},
		{"GET /", "", "405", nil},
		{"POST /other", send, "404", nil},
		{"POST /", "{", "200 -32700", nil},
		{"POST /", "[]", "200 -32600", nil},
		{"POST /", `{"jsonrpc":"2.0","id":{},"method":"GetTask"}`, `200 -32600 "id":null`, nil},
		{"POST /", a2aRPC("GetTask", `{"id":1}`), "200 -32602 INVALID_PARAMS", nil},
		{"POST /", a2aRPC("Other", `{}`), "200 -32601", nil},
		{"POST /", a2aRPC("SendMessage", `null`), "200 -32602 messageId", nil},
		{"POST /", strings.Replace(send, "ROLE_USER", "ROLE_AGENT", 1), "200 -32602 role", nil},
		{"POST /", a2aSendRPC(`"parts":[null]`), "200 -32602 parts", nil},
		{"POST /", a2aSendRPC(`"parts":[{"text":" "}]`), "200 -32602 empty", nil},
		{"POST /", a2aSendRPC(`"parts":[{"raw":"JVBERg==","mediaType":"application/pdf"}]`), "200 -32005 application/pdf", nil},
		{"POST /", a2aSendRPC(`"contextId":"\u0000","parts":[{"text":"a"}]`), "200 -32602 contextId", nil},
		{"POST /", a2aSendRPC(`"taskId":"../x","parts":[{"text":"a"}]`), "200 -32001", nil},
		{"POST /", strings.Replace(send, `"message"`, `"configuration":{"taskPushNotificationConfig":{}},"message"`, 1), "200 -32003", nil},
		{"POST /", a2aRPC("GetTask", `{}`), "200 -32602", nil},
		{"POST /", a2aRPC("GetTask", `{"id":"\u0000"}`), "200 -32001", nil},
		{"POST /", a2aRPC("ListTasks", `{"pageSize":101}`), "200 -32602 pageSize", nil},
		{"POST /", a2aRPC("ListTasks", `{"pageToken":"x"}`), "200 -32602 pageToken", nil},
		{"POST /", a2aRPC("ListTasks", `{"historyLength":-1}`), "200 -32602 historyLength", nil},
		{"POST /", a2aRPC("GetExtendedAgentCard", `{}`), "200 -32004", nil},
		{"POST /", a2aRPC("CreateTaskPushNotificationConfig", `{}`), "200 -32003", nil},
		{"POST /", a2aRPC("GetTaskPushNotificationConfig", `{}`), "200 -32003", nil},
		{"POST /", a2aRPC("ListTaskPushNotificationConfigs", `{}`), "200 -32003", nil},
		{"POST /", a2aRPC("DeleteTaskPushNotificationConfig", `{}`), "200 -32003", nil},
	} {
		method, path, _ := strings.Cut(c.request, " ")
		status, _, text := a2aHTTP(t, method, url+path, c.body, c.headers...)
		for _, word := range strings.Fields(c.want) {
			if !strings.Contains(text, word) && word != fmt.Sprint(status) {
				t.Errorf("%s %s %q: %d %s, want %s", c.request, c.body, c.headers, status, text, word)
			}
		}
	}
}

func TestA2ASizeLimit(t *testing.T) {
	t.Parallel()
	tk, _ := toolmux.New(t.Context(), toolmux.Options{})
	defer tk.Close()
	h, _ := tk.Handler(toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: a2atest.Model}}, Auth: toolmux.NoAuth, MaxRequestBytes: 100})
	for _, length := range []int64{101, -1} {
		r, w := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(strings.Repeat(" ", 101))), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		r.ContentLength = length
		h.ServeHTTP(w, r)
		check.Equal(t, w.Code, http.StatusRequestEntityTooLarge)
	}
}

func TestA2ABadConfigs(t *testing.T) {
	t.Parallel()
	tk, _ := toolmux.New(t.Context(), toolmux.Options{})
	defer tk.Close()
	client := &toolmux.Client{Model: a2atest.Model}
	for want, config := range map[string]*toolmux.A2AConfig{
		`add an "llm" section`: {},
		"store must be":        {Client: client, Store: "./tasks"},
		"url: ":                {Client: client, URL: "example.com"},
		"negative":             {Client: client, Retention: -1},
		"at least 100 ms":      {Client: client, Lease: time.Millisecond},
	} {
		if _, err := tk.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{A2A: config}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

// The scripted providers refuse a conversation whose calls, results or reasoning
// have not come through the store whole.
func TestA2AFromAConfigFile(t *testing.T) {
	t.Parallel()
	for _, style := range modeltest.Styles {
		model := modeltest.Start(t, style, func(r *modeltest.Request) modeltest.Turn {
			switch last := r.Last(); {
			case last.Text == "fail":
				return modeltest.Turn{Status: http.StatusUnauthorized, Text: "sk-hunter2 is wrong"}
			case last.Role == "user":
				return modeltest.Turn{Reasoning: "Hm.", Calls: []modeltest.Call{{Name: last.Text, Args: `{"text":"a"}`}}}
			}
			return modeltest.Turn{Reasoning: "So.", Text: fmt.Sprint(r.Last().Text, " ", len(r.Messages))}
		})
		file := filepath.Join(t.TempDir(), "toolmux.json")
		_ = os.WriteFile(file, fmt.Appendf(nil, `{"a2a": {"store": "file:./tasks", "retention": 60000},
			"llm": {"style": %q, "baseUrl": %q, "model": "m", "apiKey": "sk-hunter2"}}`, style, model.URL), 0o600)
		config, err := toolmux.ReadConfig(file)
		if err != nil {
			t.Fatal(err)
		}
		a, ctx := &a2atest.Agent{T: t}, t.Context()
		tk, _ := toolmux.New(ctx, toolmux.Options{Config: config, Tools: a.Tools()})
		defer tk.Close()
		a.Server, err = tk.Serve(context.Background(), "127.0.0.1:0", toolmux.ServeOptions{})
		if err != nil {
			t.Fatal(err)
		}
		a.Client = a2atest.Connect(t, a.Server.URL())
		waiting := a.Send(ctx, a2atest.Say("approve"), "input_required")
		in := a2a.TaskInfo{ContextID: waiting.ContextID}
		a.Send(ctx, a2atest.Say("echo", in), "completed|a 3")
		a.Send(ctx, a2atest.Say("yes", waiting), "completed|a accept 3")
		a.Send(ctx, a2atest.Say("echo", in), "completed|a 9")
		check.Equal(t, a2atest.Show(a.Send(ctx, a2atest.Say("fail"), "")), "failed|The model's provider answered with HTTP 401. The server's log has the reason.")
		files, _ := filepath.Glob(filepath.Join(filepath.Dir(file), "tasks", "*.jsonl"))
		check.Equal(t, len(files), 5)
	}
}

func FuzzA2ARequest(f *testing.F) {
	tk, _ := toolmux.New(f.Context(), toolmux.Options{})
	f.Cleanup(func() { tk.Close() })
	h, _ := tk.Handler(toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: a2atest.Model}}, Auth: toolmux.NoAuth})
	f.Add(a2aSendRPC(`"metadata":{"toolmux/skill":1},"parts":[{"text":"repeat"},{"data":[1]},{"raw":""},{"url":"x"}]`))
	f.Add(a2aRPC("ListTasks", `{"pageToken":"MSB4","pageSize":1,"historyLength":1,"status":"TASK_STATE_FAILED"}`))
	f.Fuzz(func(t *testing.T, body string) {
		r, w := httptest.NewRequest(http.MethodPost, "http://localhost/?A2A-Version=1.0", strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		h.ServeHTTP(w, r)
		if w.Code != http.StatusOK || strings.Contains(w.Body.String(), `"code":-32603`) {
			t.Errorf("%d %s", w.Code, w.Body)
		}
	})
}

func ExampleBuildAgentCard() {
	skills := []toolmux.Skill{{Name: "plan", Description: "Plans a trip."}, {Name: "payroll", Description: "Runs the payroll."}}
	card := toolmux.BuildAgentCard("https://example.com/", skills, &toolmux.A2AConfig{Name: "travel", Skills: []string{"plan"}})
	fmt.Println(card.Name, "at", card.SupportedInterfaces[0].URL)
	for _, skill := range card.Skills {
		fmt.Println(skill.ID+":", skill.Description)
	}
	// Output:
	// travel at https://example.com/
	// plan: Plans a trip.
}

func ExampleAgentTools() {
	ctx := context.Background()
	// An agent to call. A function stands in for its model.
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: strings.ToUpper(req.Messages[0].Text)}}, nil
	})
	tk, _ := toolmux.New(ctx, toolmux.Options{})
	defer tk.Close()
	server, _ := tk.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: model}}})

	agents, _ := toolmux.AgentTools(ctx, map[string]toolmux.AgentConfig{"crier": {Card: server.URL()}})
	defer agents.Close()
	tool := agents.Tools()[0]
	result, _ := tool.Execute(ctx, json.RawMessage(`{"task": "hear ye"}`))
	fmt.Println(agents.Status()["crier"].State, tool.Info().Name, result.Text())
	// Output: connected crier_ask HEAR YE
}

// a2aFollow reads the first event of a stream, and returns a function that reads the rest.
func a2aFollow(t testing.TB, stream iter.Seq2[a2a.Event, error]) (first *a2a.Task, rest func() string) {
	t.Helper()
	next, stop := iter.Pull2(stream)
	t.Cleanup(stop)
	event, err, _ := next()
	if err != nil {
		t.Fatal(err)
	}
	return event.(*a2a.Task), func() string {
		var lines []string
		for event, err, ok := next(); ok; event, err, ok = next() {
			if err != nil {
				return err.Error()
			}
			lines = append(lines, a2atest.Show(event))
		}
		return strings.Join(lines, ", ")
	}
}

func TestA2ASendAndGet(t *testing.T) {
	t.Parallel()
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{System: "Be brief."}, toolmux.Options{}), a2atest.As(t.Context(), "ann")
	task := a.Send(ctx, a2atest.Say("echo héllo <&>"), "completed|héllo <&>")
	e := check.Receive(t, a.Events)
	e.Duration = 0
	if e != (toolmux.TaskEvent{ID: string(task.ID), ContextID: task.ContextID, Owner: "ann", State: "completed", Text: "héllo <&>", Usage: toolmux.Usage{OutputTokens: 2}}) {
		t.Errorf("OnTask got %+v", e)
	}
	for history, want := range map[*int]int{nil: 1, new(0): 0, new(5): 1} {
		got, err := a.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID, HistoryLength: history})
		if err != nil || a2atest.Show(got) != a2atest.Show(task) || len(got.History) != want {
			t.Errorf("GetTask: %+v, %v", got, err)
		}
	}
	a.Send(ctx, a2atest.Say("system"), "completed|Be brief.")

	req := a2atest.Say("repeat")
	req.Message.Parts = append(req.Message.Parts, a2a.NewDataPart(map[string]any{"n": 1}), a2a.NewFileURLPart("https://example.com/a.pdf", ""),
		&a2a.Part{Content: a2a.Raw("a,b"), Filename: "t.csv", MediaType: "text/csv"}, a2a.NewRawPart([]byte("\x89PNG\r\n\x1a\n")))
	a.Send(ctx, req, "completed|repeat\n\n{\"n\":1}\n\n[The user links to the file \"\": https://example.com/a.pdf]\n\n[The user attaches the file \"t.csv\":]\na,b [image]")
}

func TestA2AFailuresGiveNoSecrets(t *testing.T) {
	t.Parallel()
	a := a2atest.Serve(t, toolmux.A2AConfig{MaxTurns: 3}, toolmux.Options{})
	for _, c := range []struct{ prompt, want, wantErr string }{
		{"error", "failed|The call to the model failed. The server's log has the reason.", "sk-hunter2"},
		{"panic", "failed|The agent failed. The server's log has the reason.", "goroutine"},
		{"again", "failed|The model had no answer after its limit of 3 turns.", "limit"},
		{"stop length", "failed|stop length|The model's answer was cut off by a token limit.", "cut off"},
		{"stop refused", "rejected|stop refused", "<nil>"},
	} {
		check.Equal(t, a2atest.Show(a.Send(t.Context(), a2atest.Say(c.prompt), "")), c.want)
		if e := check.Receive(t, a.Events); !strings.Contains(fmt.Sprint(e.Err), c.wantErr) {
			t.Errorf("%s: OnTask got %v", c.prompt, e.Err)
		}
	}
	a = a2atest.Serve(t, toolmux.A2AConfig{OnTask: func(toolmux.TaskEvent) { panic("in OnTask") }}, toolmux.Options{})
	a.Send(t.Context(), a2atest.Say("echo fine"), "completed|fine")
}

func TestA2AKeepsToTheLoopsLimits(t *testing.T) {
	t.Parallel()
	a := a2atest.Serve(t, toolmux.A2AConfig{TokenBudget: 1, ContextTokens: 5000}, toolmux.Options{})
	a.Send(t.Context(), a2atest.Say("again"), "failed|The model had no answer when its budget of tokens was used up.")
	a.Send(t.Context(), a2atest.Say(strings.Repeat("long ", 5000)), "failed|The message is too long for the model.")
	a = a2atest.Serve(t, toolmux.A2AConfig{Tools: []string{}}, toolmux.Options{})
	a.Send(t.Context(), a2atest.Say("echo hi"), `completed|unknown tool: "echo"`)
}

func TestA2AStreams(t *testing.T) {
	t.Parallel()
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{}), t.Context()
	task, sender := a2aFollow(t, a.SendStreamingMessage(ctx, a2atest.Say("hold it")))
	a.Await(task, "working|hold: holding")
	_, subscriber := a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
	leaving, leave := context.WithCancel(ctx)
	other, _ := a2aFollow(t, a.SendStreamingMessage(leaving, a2atest.Say("hold on")))
	leave()
	close(a.Release)
	check.Equal(t, sender(), "working|Calling hold, working|hold: holding, artifact|it, completed")
	check.Equal(t, subscriber(), "artifact|it, completed")
	a.Await(other, "completed|on")

	task, sender = a2aFollow(t, a.SendStreamingMessage(ctx, a2atest.Say("approve Pay")))
	check.Equal(t, sender(), "working|Calling approve, input_required|Pay 1?|Reply yes or no.")
	_, subscriber = a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
	_, sender = a2aFollow(t, a.SendStreamingMessage(ctx, a2atest.Say("hm", task)))
	check.Equal(t, sender(), "input_required|Pay 1?|Reply yes or no.|The reply was not understood: it is neither a plain yes nor a plain no")
	a.Send(ctx, a2atest.Say("yes", task), "completed")
	if got := subscriber(); !strings.HasSuffix(got, "artifact|Pay accept, completed") {
		t.Errorf("the subscriber of a waiting task got %q", got)
	}
}

func TestA2AQuestions(t *testing.T) {
	t.Parallel()
	waitFor := func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		return toolmux.Answer{}, errors.New("the person at the server was asked")
	}
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{Client: &toolmux.Client{Model: a2atest.Model, WaitFor: waitFor}}, toolmux.Options{WaitFor: waitFor}), t.Context()
	const again = "input_required"
	for _, talk := range [][]any{
		{"question Name", "input_required|Name 1?", " ", again, "no", `completed|Name accept{"answer":"no"}`},
		{"approve Pay", "input_required|Pay 1?|Reply yes or no.", "yes, but not today", again, "Yes!", "completed|Pay accept"},
		{"approve Pay", again, map[string]any{"ok": false}, again, "no", "completed|Pay decline"},
		{"twice Pay", "input_required|Pay 1?", "y", "input_required|Pay 2?", "n", "completed|Pay accept decline"},
		{"form Trip", again, "Oslo", again, "city: Oslo\nnights: two", again, "City: Oslo\r\nnights: 2", `completed|Trip accept{"city":"Oslo","nights":2}`},
		{"form Trip", again, map[string]any{"city": "Oslo"}, again, map[string]any{"city": "Oslo", "nights": 2}, `completed|Trip accept{"city":"Oslo","nights":2}`},
	} {
		var to a2a.TaskInfo
		for step := range slices.Chunk(talk, 2) {
			req := a2atest.Say(fmt.Sprint(step[0]), to)
			if data, ok := step[0].(map[string]any); ok {
				req.Message.Parts[0] = a2a.NewDataPart(data)
			}
			task := a.Send(ctx, req, step[1].(string))
			if to.TaskID != "" && task.ID != to.TaskID {
				t.Fatalf("%v: the reply started another task", talk)
			}
			to.TaskID = task.ID
		}
	}

	task := a.Send(ctx, a2atest.Say("twice Pay"), "input_required")
	reply := a2atest.Say("yes", task)
	if history := a.Send(ctx, reply, "input_required|Pay 2?").History; len(history) != 3 || history[1].Role != a2a.MessageRoleAgent {
		t.Errorf("the history is %+v", history)
	}
	if _, err := a.SendMessage(ctx, reply); !errors.Is(err, a2a.ErrInvalidParams) {
		t.Errorf("a reply that was sent twice: %v", err)
	}
}

func TestA2AQuestionsOfMCPServers(t *testing.T) {
	t.Parallel()
	servers := map[string]toolmux.ServerConfig{
		"old": {Command: mcptest.Command(), Args: mcptest.Options{Era: mcptest.Old}.Args()},
		"new": {URL: mcptest.Options{Era: mcptest.New}.Serve(t)},
	}
	config, opts := toolmux.A2AConfig{TaskStore: toolmux.MemoryTaskStore(nil)}, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}}
	a, b, ctx := a2atest.Serve(t, config, opts), a2atest.Serve(t, config, opts), t.Context()
	for name := range servers {
		first, second := a.Send(ctx, a2atest.Say(name+"_elicit Name?"), "input_required|Name?"), a.Send(ctx, a2atest.Say(name+"_elicit City?"), "input_required|City?")
		a.Send(ctx, a2atest.Say("Oslo", second), "completed|accept Oslo")
		a.Send(ctx, a2atest.Say("Ada", first), "completed|accept Ada")
	}
	b.Send(ctx, a2atest.Say("Ada", a.Send(ctx, a2atest.Say("new_elicit Name?"), "input_required")), "completed|accept Ada")
	// An old server's call is parked where it was made.
	b.Send(ctx, a2atest.Say("Ada", a.Send(ctx, a2atest.Say("old_elicit Name?"), "input_required")), `completed|server "old": the call that this answer is for has expired`)
}

func TestA2AConversations(t *testing.T) {
	t.Parallel()
	store := toolmux.MemoryTaskStore(nil)
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{}), t.Context()
	in := a2a.TaskInfo{ContextID: a.Send(ctx, a2atest.Say("echo one"), "completed").ContextID}
	waiting := a.Send(ctx, a2atest.Say("approve three", in), "input_required")
	a.Send(ctx, a2atest.Say("error", in), "failed")
	a.Send(ctx, a2atest.Say("echo two", in), "completed")
	a.Send(ctx, a2atest.Say("yes", waiting), "completed")
	check.Equal(t, a2atest.Show(a.Send(ctx, a2atest.Say("recall", in), "")), "completed|recall one two three accept")
	check.Equal(t, a2atest.Show(a.Send(ctx, a2atest.Say("recall"), "")), "completed|recall")

	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { _, _ = a.SendMessage(ctx, a2atest.Say("repeat", a2a.TaskInfo{ContextID: "busy"})) })
	}
	wg.Wait()
	conv, _ := (&toolmux.Client{Store: store}).Conversation(ctx, "busy")
	check.Equal(t, len(conv.Messages), 20)
}

func TestA2ATasksBelongToTheirCaller(t *testing.T) {
	t.Parallel()
	a := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{})
	ann := a2atest.As(t.Context(), "ann")
	in := a2a.TaskInfo{ContextID: a.Send(ann, a2atest.Say("echo secret"), "completed").ContextID}
	waiting, working := a.Send(ann, a2atest.Say("approve Pay", in), "input_required"), a.Send(ann, a2atest.AtOnce(a2atest.Say("hold it", in)), "working")
	for _, token := range []string{"bob", "Ann", ""} {
		ctx := a2atest.As(t.Context(), token)
		for _, task := range []*a2a.Task{waiting, working} {
			errs := map[string]error{}
			_, errs["get"] = a.GetTask(ctx, &a2a.GetTaskRequest{ID: task.ID})
			_, errs["cancel"] = a.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID})
			_, errs["send"] = a.SendMessage(ctx, a2atest.Say("yes", task))
			for _, errs["stream"] = range a.SendStreamingMessage(ctx, a2atest.Say("yes", task)) {
				break
			}
			for _, errs["subscribe"] = range a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}) {
				break
			}
			for method, err := range errs {
				if !errors.Is(err, a2a.ErrTaskNotFound) {
					t.Errorf("%s by %q: %v", method, token, err)
				}
			}
		}
		if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{ContextID: in.ContextID}); err != nil || list.TotalSize+len(list.Tasks) != 0 {
			t.Errorf("list by %q: %+v, %v", token, list, err)
		}
		check.Equal(t, a2atest.Show(a.Send(ctx, a2atest.Say("recall", in), "")), "completed|recall")
	}
	a.Send(ann, a2atest.Say("recall", in), "completed|recall secret")

	limited := a2atest.As(t.Context(), "ann:echo")
	check.Equal(t, a2atest.Show(a.Send(limited, a2atest.Say("tools"), "")), "completed|tools echo")
	a.Send(limited, a2atest.Say("hold it"), `completed|unknown tool: "hold"`)
	a.Send(limited, a2atest.Say("yes", waiting), `completed|unknown tool: "approve"`) // the permissions of now count
}

func TestA2AList(t *testing.T) {
	t.Parallel()
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{}, toolmux.Options{}), t.Context()
	for i := range 5 {
		a.Send(ctx, a2atest.Say(fmt.Sprint("echo ", i), a2a.TaskInfo{ContextID: fmt.Sprint("c", i%2)}), "completed")
	}
	a.Send(ctx, a2atest.Say("question q"), "input_required")
	for want, req := range map[string]a2a.ListTasksRequest{
		"6: input_required|q 1? completed|4; completed|3 completed|2; completed|1 completed|0;": {PageSize: 2, IncludeArtifacts: true},
		"2: completed completed;": {ContextID: "c1"},
		"1: input_required|q 1?;": {Status: a2a.TaskStateInputRequired},
		"0:;":                     {StatusTimestampAfter: new(time.Now().Add(time.Hour))},
	} {
		for got := ""; ; {
			list, err := a.ListTasks(ctx, &req)
			if err != nil {
				t.Fatal(err)
			}
			for _, task := range list.Tasks {
				got += " " + a2atest.Show(task)
			}
			got, req.PageToken = got+";", list.NextPageToken
			if req.PageToken == "" {
				check.Equal(t, fmt.Sprint(list.TotalSize, ":", got), want)
				break
			}
		}
	}
}

func TestA2ACancel(t *testing.T) {
	t.Parallel()
	store := toolmux.MemoryTaskStore(nil)
	a, b := a2atest.Serve(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{}), a2atest.Serve(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{})
	ctx := t.Context()
	for _, through := range []*a2atest.Agent{a, b} {
		task, stream := a2aFollow(t, a.SendStreamingMessage(ctx, a2atest.Say("hold it")))
		check.Equal(t, check.Receive(t, a.Held), "started")
		_, elsewhere := a2aFollow(t, b.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: task.ID}))
		for range 2 {
			if got, err := through.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID}); err != nil || a2atest.Show(got) != "canceled" {
				t.Fatalf("CancelTask: %v, %v", got, err)
			}
		}
		check.Equal(t, check.Receive(t, a.Held), "stopped")
		check.Equal(t, elsewhere(), "canceled")
		if got := stream(); !strings.HasSuffix(got, ", canceled") {
			t.Errorf("the stream had %q", got)
		}
		check.Equal(t, check.Receive(t, through.Events).State, "canceled")
		check.Equal(t, len(a.Events)+len(b.Events), 0)
	}
	task := a.Send(ctx, a2atest.Say("approve Pay"), "input_required")
	_, _ = b.CancelTask(ctx, &a2a.CancelTaskRequest{ID: task.ID})
	if _, err := a.SendMessage(ctx, a2atest.Say("yes", task)); !errors.Is(err, a2a.ErrUnsupportedOperation) {
		t.Errorf("answering a cancelled task: %v", err)
	}
	if _, err := a.CancelTask(ctx, &a2a.CancelTaskRequest{ID: a.Send(ctx, a2atest.Say("echo"), "completed").ID}); !errors.Is(err, a2a.ErrTaskNotCancelable) {
		t.Errorf("cancelling a completed task: %v", err)
	}
}

func TestA2AAnApprovalWorksOnce(t *testing.T) {
	t.Parallel()
	var payments atomic.Int32
	config := toolmux.A2AConfig{TaskStore: storeOpen(t, t.TempDir(), nil)}
	opts := toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("pay", "", func(ctx context.Context, _ a2atest.Text) (int32, error) {
		if _, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval}); err != nil {
			return 0, err
		}
		return payments.Add(1), nil
	})}}
	replicas := []*a2atest.Agent{a2atest.Serve(t, config, opts), a2atest.Serve(t, config, opts)}
	task := replicas[0].Send(t.Context(), a2atest.Say("pay"), "input_required")
	var wg sync.WaitGroup
	var refused atomic.Int32
	for i := range 8 {
		wg.Go(func() {
			if _, err := replicas[i%2].SendMessage(t.Context(), a2atest.Say("yes", task)); errors.Is(err, a2a.ErrUnsupportedOperation) {
				refused.Add(1)
			}
		})
	}
	wg.Wait()
	check.Equal(t, fmt.Sprint(payments.Load(), refused.Load()), "1 7")
}

// An a2aFlakyStore fails while it is told to.
type a2aFlakyStore struct {
	toolmux.TaskStore
	leaseFails atomic.Bool
	badSaves   atomic.Int32
}

var errA2AStore = errors.New("no route to db.internal")

func (s *a2aFlakyStore) Lease(ctx context.Context, runner string, d time.Duration) (map[string]int64, error) {
	if s.leaseFails.Load() {
		return nil, errA2AStore
	}
	return s.TaskStore.Lease(ctx, runner, d)
}

func (s *a2aFlakyStore) SaveTask(ctx context.Context, task *toolmux.StoredTask) error {
	if s.badSaves.Add(-1) >= 0 {
		return errA2AStore
	}
	return s.TaskStore.SaveTask(ctx, task)
}

func TestA2AStoreTrouble(t *testing.T) {
	t.Parallel()
	store, ctx := &a2aFlakyStore{TaskStore: toolmux.MemoryTaskStore(nil)}, t.Context()
	a := a2atest.Serve(t, toolmux.A2AConfig{TaskStore: store}, toolmux.Options{})
	store.badSaves.Store(1)
	if _, err := a.SendMessage(ctx, a2atest.Say("hold it")); !errors.Is(err, a2a.ErrInternalError) || strings.Contains(err.Error(), "db.internal") || len(a.Held) > 0 {
		t.Errorf("a task that was not stored: %v", err)
	}
	task := a.Send(ctx, a2atest.AtOnce(a2atest.Say("hold it")), "working")
	store.badSaves.Store(2)
	close(a.Release)
	a.Await(task, "completed|it")

	// A server that is cut off stops its tool, and another fails the task.
	cutOff := &a2aFlakyStore{TaskStore: store.TaskStore}
	b := a2atest.Serve(t, toolmux.A2AConfig{TaskStore: cutOff, Lease: 300 * time.Millisecond}, toolmux.Options{})
	task = b.Send(ctx, a2atest.AtOnce(a2atest.Say("hold it")), "working")
	check.Equal(t, check.Receive(t, b.Held), "started")
	cutOff.leaseFails.Store(true)
	check.Equal(t, check.Receive(t, b.Held), "stopped")
	a.Await(task, "failed|The server that ran the task stopped")

	for id, data := range map[string]string{"later": `{"version":2}`, "noise": `[]`, "hollow": `{"version":1,"task":{}}`} {
		storePut(t, store, id, "input-required", data)
		if _, err := a.SendMessage(ctx, a2atest.Say("yes", a2a.TaskInfo{TaskID: a2a.TaskID(id)})); !errors.Is(err, a2a.ErrInternalError) {
			t.Errorf("%s: %v", id, err)
		}
	}
	storePut(t, store, "broken", "working", `[]`)
	a.Await(&a2a.Task{ID: "broken"}, "failed")
	if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{}); err != nil || len(list.Tasks) != 3 {
		t.Errorf("ListTasks beside damaged tasks: %+v, %v", list, err)
	}
}

func TestA2AShutdown(t *testing.T) {
	t.Parallel()
	config, ctx := toolmux.A2AConfig{Store: "file:" + t.TempDir(), MaxRunning: 1}, t.Context()
	a := a2atest.Serve(t, config, toolmux.Options{})
	waiting := a.Send(ctx, a2atest.Say("question Name"), "input_required")
	_, subscriber := a2aFollow(t, a.SubscribeToTask(ctx, &a2a.SubscribeToTaskRequest{ID: waiting.ID}))
	drained := a.Send(ctx, a2atest.AtOnce(a2atest.Say("hold it")), "working")
	if _, err := a.SendMessage(ctx, a2atest.Say("echo")); !strings.Contains(fmt.Sprint(err), "limit of 1 running") {
		t.Errorf("a task past the limit: %v", err)
	}
	stopped := make(chan error)
	go func() { stopped <- a.Server.Shutdown(ctx) }()
	check.Equal(t, subscriber(), "server error: the server is shutting down")
	close(a.Release)
	check.Equal(t, check.Receive(t, stopped), nil)

	a = a2atest.Serve(t, config, toolmux.Options{})
	cut := a.Send(ctx, a2atest.AtOnce(a2atest.Say("hold it")), "working")
	check.Equal(t, check.Receive(t, a.Held), "started")
	ended, end := context.WithCancel(ctx)
	end()
	if err := a.Server.Shutdown(ended); !errors.Is(err, context.Canceled) || len(a.Held) != 1 {
		t.Errorf("Shutdown: %v, with %d tools stopped", err, len(a.Held))
	}

	a = a2atest.Serve(t, config, toolmux.Options{})
	a.Await(drained, "completed|it")
	a.Await(cut, "failed|The server shut down before the task finished.")
	a.Send(ctx, a2atest.Say("Ada", waiting), `completed|Name accept{"answer":"Ada"}`)
}

// BenchmarkA2ASend times a task with a message of some size. In "read" the model gives a short
// answer. In "echo" the text also goes to a tool, and comes back as the answer. A bare HTTP
// client leaves only the server's work, and an agent's tool adds that of our own client.
func BenchmarkA2ASend(b *testing.B) {
	for _, size := range []int{10, 100_000, 4_000_000} {
		for _, task := range [][2]string{{"read", "system "}, {"echo", "echo "}} {
			text := task[1] + strings.Repeat("x", size)
			for _, store := range []string{"memory", "file:" + b.TempDir()} {
				b.Run(fmt.Sprintf("%d/%s/%s", size, task[0], strings.Split(store, ":")[0]), func(b *testing.B) {
					url := a2atest.Serve(b, toolmux.A2AConfig{Store: store, System: "Done."}, toolmux.Options{}).Server.URL() + "?A2A-Version=1.0"
					body := a2aSendRPC(`"parts":[{"text":"` + text + `"}]`)
					defer http.DefaultClient.CloseIdleConnections()
					for b.Loop() {
						resp, err := http.Post(url, "application/json", strings.NewReader(body))
						if err != nil {
							b.Fatal(err)
						}
						check.Equal(b, check.Must(io.Copy(io.Discard, resp.Body))(b) > int64(size), true)
						resp.Body.Close()
					}
				})
			}
			b.Run(fmt.Sprintf("%d/%s/tool", size, task[0]), func(b *testing.B) {
				url := a2atest.Serve(b, toolmux.A2AConfig{System: "Done."}, toolmux.Options{}).Server.URL()
				tk, args := a2aToolkit(b, nil, map[string]toolmux.AgentConfig{"a": {Card: url}}), []byte(`{"task":"`+text+`"}`)
				for b.Loop() {
					check.Equal(b, check.Must(tk.Execute(b.Context(), "a_ask", args))(b).IsError(), false)
				}
			})
		}
	}
}

func TestA2ADirectReplyStartsNoTask(t *testing.T) {
	t.Parallel()
	a, ctx := a2atest.Serve(t, toolmux.A2AConfig{DirectReply: func(ctx context.Context, m *a2a.Message) string {
		if m.Parts[0].Text() == "hello" {
			return "hello, " + toolmux.CallerFrom(ctx).Name
		}
		return ""
	}}, toolmux.Options{}), a2atest.As(t.Context(), "ann")
	check := func(event a2a.Event, err error) {
		t.Helper()
		if m, ok := event.(*a2a.Message); !ok || m.Parts[0].Text() != "hello, ann" || m.ContextID == "" || err != nil {
			t.Errorf("got %+v, %v", event, err)
		}
	}
	check(a.SendMessage(ctx, a2atest.Say("hello")))
	events := 0
	for event, err := range a.SendStreamingMessage(ctx, a2atest.Say("hello")) {
		events++
		check(event, err)
	}
	a.Send(ctx, a2atest.Say("echo hi"), "completed|hi")
	if list, err := a.ListTasks(ctx, &a2a.ListTasksRequest{}); err != nil || len(list.Tasks) != 1 || events != 1 {
		t.Errorf("got %+v, %v, and %d events", list, err, events)
	}
}
