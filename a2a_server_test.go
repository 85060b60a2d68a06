package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/a2aproject/a2a-go/v2/a2a"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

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
	url := a2aServe(t, toolmux.A2AConfig{Name: "helper", Skills: []string{"write", "plan", "unknown"}}, opts).server.URL()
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
	a2aEqual(t, fmt.Sprint(header.Get("Cache-Control"), " ", status), "private, max-age=60 304")
}

func TestA2ACardURL(t *testing.T) {
	t.Parallel()
	tk, _ := toolmux.New(t.Context(), toolmux.Options{})
	defer tk.Close()
	mux := http.NewServeMux()
	for prefix, url := range map[string]string{"": "", "/a b/c": "", "/slash/": "", "/fixed": "https://example.com/x"} {
		config := &toolmux.A2AConfig{URL: url, Client: &toolmux.Client{Model: a2aModel}}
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
		if a2aEqual(t, card.SupportedInterfaces[0].URL, c.want); strings.HasPrefix(c.want, server.URL) {
			(&a2aAgent{t: t, Client: a2aConnect(t, c.want)}).send(t.Context(), a2aSay("repeat"), "completed")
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
	url, send := a2aServe(t, toolmux.A2AConfig{}, toolmux.Options{}).server.URL(), a2aSendRPC(`"parts":[{"text":"repeat"}]`)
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
	h, _ := tk.Handler(toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: a2aModel}}, Auth: toolmux.NoAuth, MaxRequestBytes: 100})
	for _, length := range []int64{101, -1} {
		r, w := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(strings.Repeat(" ", 101))), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		r.ContentLength = length
		h.ServeHTTP(w, r)
		a2aEqual(t, w.Code, http.StatusRequestEntityTooLarge)
	}
}

func TestA2ABadConfigs(t *testing.T) {
	t.Parallel()
	tk, _ := toolmux.New(t.Context(), toolmux.Options{})
	defer tk.Close()
	client := &toolmux.Client{Model: a2aModel}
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
		a, ctx := &a2aAgent{t: t}, t.Context()
		tk, _ := toolmux.New(ctx, toolmux.Options{Config: config, Tools: a.tools()})
		defer tk.Close()
		if a.server, err = tk.Serve(context.Background(), "127.0.0.1:0", toolmux.ServeOptions{}); err != nil {
			t.Fatal(err)
		}
		a.Client = a2aConnect(t, a.server.URL())
		waiting := a.send(ctx, a2aSay("approve"), "input_required")
		in := a2a.TaskInfo{ContextID: waiting.ContextID}
		a.send(ctx, a2aSay("echo", in), "completed|a 3")
		a.send(ctx, a2aSay("yes", waiting), "completed|a accept 3")
		a.send(ctx, a2aSay("echo", in), "completed|a 9")
		a2aEqual(t, a2aShow(a.send(ctx, a2aSay("fail"), "")), "failed|The model's provider answered with HTTP 401. The server's log has the reason.")
		files, _ := filepath.Glob(filepath.Join(filepath.Dir(file), "tasks", "*.jsonl"))
		a2aEqual(t, len(files), 5)
	}
}

func FuzzA2ARequest(f *testing.F) {
	tk, _ := toolmux.New(f.Context(), toolmux.Options{})
	f.Cleanup(func() { tk.Close() })
	h, _ := tk.Handler(toolmux.ServeOptions{A2A: &toolmux.A2AConfig{Client: &toolmux.Client{Model: a2aModel}}, Auth: toolmux.NoAuth})
	f.Add(a2aSendRPC(`"metadata":{"toolmux/skill":1},"parts":[{"text":"repeat"},{"data":[1]},{"raw":""},{"url":"x"}]`))
	f.Add(a2aRPC("ListTasks", `{"pageToken":"MSB4","pageSize":1,"historyLength":1,"status":"TASK_STATE_FAILED"}`))
	f.Fuzz(func(t *testing.T, body string) {
		r, w := httptest.NewRequest(http.MethodPost, "http://localhost/?A2A-Version=1.0", strings.NewReader(body)), httptest.NewRecorder()
		r.Header.Set("Content-Type", "application/json")
		if h.ServeHTTP(w, r); w.Code != http.StatusOK || strings.Contains(w.Body.String(), `"code":-32603`) {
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
