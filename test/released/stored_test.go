// Package released checks the two promises to users of the first release: what it
// stored still opens, and what its manual showed still builds.
//
// That release wrote the files in testdata, with the tools and the model below.
// They must never be edited or written again.
package released

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/a2aproject/a2a-go/v2/a2a"
	"github.com/a2aproject/a2a-go/v2/a2aclient"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func TestMain(m *testing.M) {
	mcptest.Main()
	os.Exit(m.Run())
}

var yes = toolmux.Answer{Action: toolmux.Accept}

// A shop has the tool "order". It calls "pay", which asks for approval, and then asks
// whether to ship. The samples wait for the second answer.
type shop struct {
	*toolmux.Toolkit
	payments atomic.Int32
}

func openShop(t *testing.T) *shop {
	type item struct {
		Item string `json:"item"`
	}
	s := &shop{}
	pay := toolmux.NativeTool("pay", "Pays.", func(ctx context.Context, in item) (string, error) {
		if _, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Pay for " + in.Item + "?"}); err != nil {
			return "", err
		}
		s.payments.Add(1)
		return "paid for " + in.Item, nil
	})
	order := toolmux.NativeTool("order", "Orders.", func(ctx context.Context, in item) (*toolmux.Result, error) {
		paid, err := s.Execute(ctx, "pay", toolmux.CallFrom(ctx).Args)
		if err != nil || paid.IsError() {
			return paid, err
		}
		answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Ship " + in.Item + "?"})
		return toolmux.TextResult(fmt.Sprintf("%s; shipping: %s", paid.Text(), answer.Action)), err
	})
	s.Toolkit = check.Must(toolmux.New(t.Context(), toolmux.Options{Tools: []toolmux.Tool{pay, order}}))(t)
	t.Cleanup(func() { s.Close() })
	return s
}

// clerk is a scripted model. It orders the item after "order ", quotes a result, and
// otherwise says how many messages it was shown.
var clerk = toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
	last := req.Messages[len(req.Messages)-1]
	reply := toolmux.Message{Text: fmt.Sprintf("%d messages", len(req.Messages))}
	if item, ok := strings.CutPrefix(last.Text, "order "); ok {
		reply = toolmux.Message{Calls: []toolmux.ToolCall{{Name: "order", Args: fmt.Appendf(nil, `{"item":%q}`, item)}}}
	} else if last.Role == toolmux.RoleTool {
		reply.Text = last.Text
	}
	return &toolmux.ModelReply{Message: reply}, nil
})

func asAnn(t *testing.T) context.Context {
	return toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}})
}

// serveAgent serves a shop to the caller "ann", and returns a client of it.
func serveAgent(t *testing.T, s *shop, store string) *a2aclient.Client {
	server := check.Must(s.Serve(t.Context(), "127.0.0.1:0", toolmux.ServeOptions{
		A2A:  &toolmux.A2AConfig{Store: store, Client: &toolmux.Client{Model: clerk}},
		Auth: func(*http.Request) (toolmux.Caller, error) { return toolmux.CallerFrom(asAnn(t)), nil },
	}))(t)
	return check.Must(a2aclient.NewFromEndpoints(t.Context(), []*a2a.AgentInterface{a2a.NewAgentInterface(server.URL(), a2a.TransportProtocolJSONRPC)}))(t)
}

func say(t *testing.T, agent *a2aclient.Client, text string, to a2a.TaskInfoProvider) *a2a.Task {
	message := a2a.NewMessageForTask(a2a.MessageRoleUser, to, a2a.NewTextPart(text))
	return check.Must(agent.SendMessage(t.Context(), &a2a.SendMessageRequest{Message: message}))(t).(*a2a.Task)
}

func readSample[T any](t *testing.T, name string) *T {
	value := new(T)
	check.Must(0, json.Unmarshal(check.Must(os.ReadFile(filepath.Join("testdata", name)))(t), value))(t)
	return value
}

func TestPendingCallResumes(t *testing.T) {
	s, pending := openShop(t), readSample[toolmux.Pending](t, "pending.json")
	check.Same(t, pending.Tool+" "+pending.Request.Message, "order Ship <tea>?")
	check.Same(t, check.Must(s.Resume(asAnn(t), pending, yes))(t), "paid for <tea>; shipping: accept")
	check.Same(t, s.payments.Load(), "0")
}

func TestConversationResumes(t *testing.T) {
	s, conversation := openShop(t), readSample[toolmux.Conversation](t, "conversation.json")
	check.Same(t, len(conversation.Messages), "5")
	check.Same(t, string(conversation.Messages[0].Images[0][1:4]), "PNG")
	client := &toolmux.Client{Toolkit: s.Toolkit, Model: clerk}
	run := check.Must(client.Run(asAnn(t), toolmux.Input{Conversation: conversation, Answer: &yes}))(t)
	check.Same(t, run.Text, "paid for tea; shipping: accept")
	check.Same(t, s.payments.Load(), "0")
}

var database = flag.String("database", "", "the `URL` of the same tasks in PostgreSQL, as interop/replicas restores them")

func TestTasksOpenAndResume(t *testing.T) {
	dir, s := t.TempDir(), openShop(t)
	check.Must(0, os.CopyFS(dir, os.DirFS("testdata/tasks")))(t)
	agent := serveAgent(t, s, cmp.Or(*database, "file:"+dir))
	tasks := check.Must(agent.ListTasks(t.Context(), &a2a.ListTasksRequest{IncludeArtifacts: true}))(t).Tasks
	if len(tasks) != 2 {
		t.Fatalf("%d tasks opened, want 2", len(tasks))
	}
	waiting, finished := tasks[0], tasks[1]
	check.Same(t, finished.Status.State, "TASK_STATE_COMPLETED")
	check.Same(t, finished.History[0].Parts[0].Text()+": "+finished.Artifacts[0].Parts[0].Text(), "hello: 1 messages")
	check.Same(t, waiting.Status.Message.Parts[0].Text(), "Ship tea?")
	check.Same(t, say(t, agent, "yes", waiting).Artifacts[0].Parts[0].Text(), "paid for tea; shipping: accept")
	check.Same(t, s.payments.Load(), "0")
	// The context's conversation has both tasks' turns.
	check.Same(t, say(t, agent, "and now?", a2a.TaskInfo{ContextID: finished.ContextID}).Artifacts[0].Parts[0].Text(), "7 messages")
}

func TestStoredConversationIsListedAndGoesOn(t *testing.T) {
	dir := t.TempDir()
	check.Must(0, os.CopyFS(dir, os.DirFS("testdata/tasks")))(t)
	for round := range 4 { // its file becomes a log on the way
		store := check.Must(toolmux.FileTaskStore(dir, nil))(t)
		client := &toolmux.Client{Model: clerk, Store: store}
		list := check.Must(client.Conversations(asAnn(t)))(t)
		check.Equal(t, len(list), 1)
		run := check.Must(client.Run(asAnn(t), toolmux.Input{ConversationID: list[0].ID, Prompt: "more"}))(t)
		check.Same(t, run.Conversation.Messages[0].Text+": "+run.Text, fmt.Sprintf("hello: %d messages", 3+2*round))
		check.Must(0, store.Close())(t)
	}
}

// lockedServers returns the server that the sample lock file was recorded for.
func lockedServers(description string) map[string]toolmux.ServerConfig {
	server := mcptest.Options{Only: []string{"echo"}, RawTools: []string{
		`{"name":"query","description":"` + description + ` postgres://db.example/shop.","inputSchema":{"type":"object"},"n":1.50}`,
	}}
	return map[string]toolmux.ServerConfig{"db": {
		Command: mcptest.Command(), Args: server.Args(), Env: map[string]string{"DATABASE_URL": "postgres://db.example/shop"},
	}}
}

func TestLockFileListsAndWithholds(t *testing.T) {
	for description, withheld := range map[string]string{"Reads": "[]", "Drops": "[query]"} {
		tk := check.Must(toolmux.New(t.Context(), toolmux.Options{
			Config: &toolmux.Config{MCPServers: lockedServers(description)},
			Load:   toolmux.LoadOptions{LockFile: "testdata/toolmux.lock"},
		}))(t)
		defer tk.Close()
		check.Same(t, tk.MCPStatus()["db"].State, "idle")
		check.Same(t, tk.Tools()[1].Info().Description, "Reads postgres://db.example/shop.")
		check.Same(t, check.Must(tk.Execute(t.Context(), "db_echo", []byte(`{"text":"hi"}`)))(t), "hi")
		check.Same(t, tk.MCPStatus()["db"].Withheld, withheld)
	}
}

func TestTokenFileSignsIn(t *testing.T) {
	files := check.Must(filepath.Glob("testdata/tokens/*.json"))(t)
	sample := string(check.Must(os.ReadFile(files[0]))(t))
	issuer := readSample[struct{ Issuer string }](t, filepath.Join("tokens", filepath.Base(files[0]))).Issuer
	fileName := func(origin string) string {
		sum := sha256.Sum256([]byte("site\x00" + origin + "/mcp\x00"))
		return fmt.Sprintf("%x.json", sum[:16])
	}
	check.Same(t, fileName(issuer), filepath.Base(files[0]))

	// The access token has expired, so the server takes only one that the refresh token gets.
	server, endSessions := mcptest.Options{Era: mcptest.New}.Handler()
	defer endSessions()
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.URL.Path == "/token" && r.FormValue("refresh_token") == "refresh-1" && r.FormValue("client_id") == "registered":
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, `{"access_token":"access-2","token_type":"Bearer"}`)
		case r.Header.Get("Authorization") == "Bearer access-2":
			server.ServeHTTP(w, r)
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer site.Close()

	// Only the port, which the system picks, differs from the sample.
	dir := t.TempDir()
	check.Must(0, os.WriteFile(filepath.Join(dir, fileName(site.URL)), []byte(strings.ReplaceAll(sample, issuer, site.URL)), 0o600))(t)
	source := check.Must(toolmux.LoadMCP(t.Context(), map[string]toolmux.ServerConfig{"site": {URL: site.URL + "/mcp"}}, &toolmux.LoadOptions{TokenDir: dir}))(t)
	defer source.Close()
	check.Same(t, source.Status()["site"].State, "connected")
}
