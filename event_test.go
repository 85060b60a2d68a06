package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleEvent() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{
		Tools:  []toolmux.Tool{toolmux.NativeTool("pay", "Pay.", func(context.Context, struct{}) (string, error) { return "paid", nil })},
		Config: &toolmux.Config{Rules: []toolmux.Rule{{Action: toolmux.RuleAsk}}},
		WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			return toolmux.Answer{Action: toolmux.Accept}, nil
		},
		OnEvent: func(_ context.Context, e toolmux.Event) { fmt.Println(e.Method, e.Call.Tool.Name, e.Outcome) },
	})
	defer tk.Close()
	_, _ = tk.Execute(ctx, "pay", nil)
	_, _ = tk.Execute(ctx, "steal", nil)
	// Output:
	// question pay pending
	// answer pay ok
	// tools/call pay ok
	// tools/call steal denied
}

func ExampleAuditConfig() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "audit")
	defer os.RemoveAll(dir)
	audit := &toolmux.AuditConfig{File: filepath.Join(dir, "audit.jsonl")}
	tk, _ := toolmux.New(ctx, toolmux.Options{Config: &toolmux.Config{Audit: audit}})
	defer tk.Close()
	_, _ = tk.Execute(toolmux.WithCaller(ctx, toolmux.Caller{Name: "ci", Tools: []string{}}), "deploy", nil)

	var line struct{ Caller, Tool, Outcome string }
	data, _ := os.ReadFile(audit.File)
	_ = json.Unmarshal(data, &line)
	fmt.Println(line)
	// Output: {ci deploy denied}
}

// An eventLog collects events.
type eventLog struct {
	mu     sync.Mutex
	events []toolmux.Event
	ids    map[string]bool // of the events that were last taken
}

func (l *eventLog) add(_ context.Context, e toolmux.Event) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.events = append(l.events, e)
}

// take returns the events since the last time, each in a few words.
func (l *eventLog) take() (lines []string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ids = map[string]bool{}
	for _, e := range l.events {
		line := fmt.Sprint(e.Method, " ", e.Call.Tool.Name, " ", e.Outcome)
		if e.Call.Tool.Name == "" {
			line = strings.Join(strings.Fields(fmt.Sprint(e.Method, " ", e.Target, " ", e.Outcome)), " ")
		}
		if e.By != "" {
			line += " by " + e.By
		}
		lines, l.ids[e.Call.ID] = append(lines, line), true
	}
	l.events = nil
	return lines
}

func TestEventsTellWhatMiddlewareCannotSee(t *testing.T) {
	t.Parallel()
	var events eventLog
	servers := kittest.Servers{"up": kittest.Stdio(mcptest.Options{})}
	var acted atomic.Int64
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: servers}, Tools: []toolmux.Tool{boomTool, askTwiceTool(&acted)}, OnEvent: events.add})
	url, ctx := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL(), t.Context()
	for _, era := range bothEras {
		session := dialMCP(t, url, era, "al", &mcp.ClientOptions{ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "x"}}, nil
		}})
		callMCP(ctx, session, "boom", nil)
		callMCP(ctx, session, "absent", nil)
		callMCP(ctx, session, "boom", []int{})
		_, _ = session.ReadResource(ctx, &mcp.ReadResourceParams{URI: "test://readme"})
		_, _ = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "up_nothing"})
		events.mu.Lock()
		for _, e := range events.events {
			check.Same(t, e.Call.Caller.Name+" "+e.Client, "al test")
		}
		events.mu.Unlock()
		check.Same(t, events.take(), "[tools/call boom error tools/call absent denied tools/call boom denied resources/read test://readme ok prompts/get up_nothing error]")
		check.Equal(t, len(events.ids), 5)

		for tool, rounds := range map[string]int{"up_elicit": 1, "pay": 2} {
			round := "question T pending answer T ok by al "
			if era == mcptest.New {
				round = "question T pending tools/call T pending answer T ok by al "
			}
			callMCP(ctx, session, tool, nil)
			check.Same(t, events.take(), strings.ReplaceAll("["+strings.Repeat(round, rounds)+"tools/call T ok]", "T", tool))
			check.Equal(t, len(events.ids), 1)
		}
	}
	sendHTTP(t, "POST", url+"/mcp", strings.NewReader(initializeRequest))
	check.Same(t, tk.RemoveServer(ctx, "up"), "<nil>")
	check.Holds(t, tk.Reload(ctx, &toolmux.Config{Rules: []toolmux.Rule{{}}}), "rule 1")
	check.Same(t, events.take(), "[auth /mcp denied reload ok reload error]")
}

func TestEventsOfNestedLimitedAndCancelledCalls(t *testing.T) {
	var events eventLog
	var tk *toolmux.Toolkit
	ctx, cancel := context.WithCancel(toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "al", Tools: []string{"*"}, RateLimit: 1}))
	defer cancel()
	tk = kittest.Open(t, toolmux.Options{
		Config: authConfig(t, `{"rules": [{"tools": ["echo"], "action": "deny"}]}`),
		Tools: []toolmux.Tool{
			echoTool,
			toolNamed("outer", func(ctx context.Context) (string, error) { return toolmux.CallAs[string](ctx, tk, "echo", textArgs{}) }),
			toolNamed("quit", func(ctx context.Context) (string, error) { cancel(); return "", ctx.Err() }),
		},
		OnEvent: func(ctx context.Context, e toolmux.Event) {
			events.add(ctx, e)
			panic("the hook is broken")
		},
	})
	check.Holds(t, kittest.Call(ctx, tk, "outer", ""), "denied by rule 1")
	check.Holds(t, kittest.Call(ctx, tk, "outer", ""), "the limit of 1")
	kittest.Call(toolmux.WithCaller(ctx, toolmux.Caller{}), tk, "quit", "")
	check.Same(t, events.take(), "[tools/call echo denied tools/call outer error tools/call outer denied tools/call quit canceled]")
}

func auditLines(t *testing.T, path string) (lines []string) {
	t.Helper()
	for line := range strings.Lines(string(check.Must(os.ReadFile(path))(t))) {
		var fields map[string]any
		check.Same(t, json.Unmarshal([]byte(line), &fields), "<nil>")
		for _, key := range []string{"time", "id", "caller", "client", "method", "tool", "outcome", "ms"} {
			if fields[key] == nil {
				t.Errorf("no %s in %s", key, line)
			}
		}
		lines = append(lines, line)
	}
	return lines
}

func TestAuditHasContentsOnlyWhenAskedFor(t *testing.T) {
	dir := t.TempDir()
	first, second := filepath.Join(dir, "first"), filepath.Join(dir, "second")
	fails := toolmux.NativeTool("fails", "", func(_ context.Context, in textArgs) (string, error) { return "", errors.New(in.Text) })
	config := &toolmux.Config{Audit: &toolmux.AuditConfig{File: first}, Rules: []toolmux.Rule{{Tools: []string{"echo"}, Action: toolmux.RuleAsk}}}
	tk := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{echoTool, fails}, WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		return toolmux.Answer{Action: toolmux.Accept}, nil
	}})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "al\n{}", Tools: []string{"*"}})
	kittest.Call(ctx, tk, "echo", `{"text":"private"}`)
	kittest.Call(ctx, tk, "fails", `{"text":"private"}`)
	config.Audit = &toolmux.AuditConfig{File: second, Arguments: true, Results: true, MaxBytes: 100}
	check.Same(t, tk.Reload(ctx, config), "<nil>")
	lines := auditLines(t, first)
	check.Equal(t, len(lines), 4)
	check.Holds(t, lines[0], `"caller":"al\n{}","client":"","method":"answer","tool":"echo","outcome":"ok"`, `"by":"al\n{}","kind":"approval"`)
	check.Holds(t, lines[1:], `"method":"tools/call","tool":"echo","outcome":"ok"`, `"tool":"fails","outcome":"error"`, `"method":"reload"`)
	check.Equal(t, strings.Contains(fmt.Sprint(lines), "private"), false)

	kittest.Call(ctx, tk, "fails", "{\n\"text\": \"private\"}")
	kittest.Call(ctx, tk, "echo", `{"text":"`+strings.Repeat("x", 1e5)+`"}`)
	lines = auditLines(t, second)
	check.Holds(t, lines[1], `"error":"private","arguments":{"text":"private"},"result":{"content":`)
	check.Holds(t, lines[3], `"argumentsBytes":100011`, `"resultBytes":`)
	check.Equal(t, len(fmt.Sprint(lines)) < 3000, true)
}

func TestAuditLosesNoLineAndRefusesCallsWithoutItsFile(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("an open file can't be moved")
	}
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "logs")
	path := filepath.Join(dir, "audit")
	config := &toolmux.Config{Audit: &toolmux.AuditConfig{File: path}, MCPServers: kittest.Servers{"up": {URL: mcptest.Options{}.Serve(t)}}}
	_, err := toolmux.New(t.Context(), toolmux.Options{Config: config})
	check.Holds(t, err, "audit: open", "no such file")

	check.Same(t, os.Mkdir(dir, 0o700), "<nil>")
	var ran atomic.Int64
	tk := kittest.Open(t, toolmux.Options{Config: config, Tools: []toolmux.Tool{toolNamed("count", func(context.Context) (string, error) { return fmt.Sprint(ran.Add(1)), nil })}})
	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.New, "", nil)
	check.Same(t, os.RemoveAll(dir), "<nil>")
	check.Holds(t, kittest.Call(t.Context(), tk, "count", ""), "error: denied: the audit log can't be written")
	_, err = session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: "test://readme"})
	check.Holds(t, err, "the audit log can't be written")

	check.Same(t, os.Mkdir(dir, 0o700), "<nil>")
	check.Same(t, kittest.Call(t.Context(), tk, "count", ""), "1")
	var calling sync.WaitGroup
	for i := range 4 {
		calling.Go(func() {
			for j := range 100 {
				kittest.Call(t.Context(), tk, "count", "")
				if i == 0 && j%10 == 0 {
					check.Same(t, os.Rename(path, fmt.Sprint(path, j)), "<nil>")
				}
			}
		})
	}
	calling.Wait()
	check.Same(t, tk.Shutdown(t.Context()), "<nil>")
	lines := 0
	for _, file := range check.Must(filepath.Glob(path + "*"))(t) {
		lines += len(auditLines(t, file))
		check.Same(t, check.Must(os.Stat(file))(t).Mode(), "-rw-------")
	}
	check.Equal(t, lines, 2+1+400)
}
