package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/ask/seal"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// approveFirst asks before each call.
func approveFirst(next toolmux.CallFunc) toolmux.CallFunc {
	return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
		answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: fmt.Sprintf("Run %s?", call.Tool.Name)})
		if err != nil {
			return nil, err
		}
		if answer.Action != toolmux.Accept {
			return nil, fmt.Errorf("not approved: %s", answer.Action)
		}
		return next(ctx, call)
	}
}

// askTwiceTool asks one question twice, and counts the times that it gets past both.
func askTwiceTool(acted *atomic.Int64) toolmux.Tool {
	return toolmux.NativeTool("pay", "", func(ctx context.Context, _ map[string]any) (string, error) {
		text := ""
		for range 2 {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestQuestion, Message: "Who?"})
			if err != nil {
				return "", fmt.Errorf("asking: %w", err)
			}
			text += string(answer.Content)
		}
		acted.Add(1)
		return text, nil
	})
}

func answerWith(text string) toolmux.Answer {
	return toolmux.Answer{Action: toolmux.Accept, Content: fmt.Appendf(nil, `{"answer":%q}`, text)}
}

func TestWaitForAnswersInProcess(t *testing.T) {
	var acted atomic.Int64
	var asked []toolmux.RequestKind
	answer := answerWith("me")
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{approveFirst},
		WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			asked = append(asked, r.Kind)
			return answer, nil
		},
	})
	check.Same(t, kittest.Outcome(tk.Execute(t.Context(), "pay", nil)), `{"answer":"me"}{"answer":"me"}`)
	check.Same(t, asked, "[approval question question]")
	answer = toolmux.Answer{}
	check.Same(t, kittest.Outcome(tk.Execute(t.Context(), "pay", nil)), "error: not approved: cancel")
	answer = toolmux.Answer{Action: toolmux.Accept, Content: json.RawMessage(`{"answer":5}`)}
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "pay", nil)), "the answer does not fit the request", "answer")
	check.Same(t, acted.Load(), "1")
}

func TestPendingCallResumesInAnotherToolkit(t *testing.T) {
	var acted atomic.Int64
	open := func() *toolmux.Toolkit {
		return kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{approveFirst}})
	}
	result, err := open().Execute(t.Context(), "pay", nil)
	check.Holds(t, kittest.Outcome(result, err), "error: ", "nobody to ask: Run pay?")
	if !errors.Is(result.Err(), toolmux.ErrPending) {
		t.Errorf("Err: got %v", result.Err())
	}
	for i, message := range []string{"Run pay?", "Who?", "Who?"} {
		var stored toolmux.Pending
		data, _ := json.Marshal(result.Pending())
		if err := json.Unmarshal(data, &stored); err != nil || stored.Request.Message != message {
			t.Fatalf("got %s, %v; want %q", data, err, message)
		}
		tk := open()
		result, err = tk.Resume(t.Context(), &stored, answerWith(fmt.Sprint(i)))
		if err != nil {
			t.Fatal(err)
		}
		check.Holds(t, kittest.Outcome(tk.Resume(t.Context(), &stored, answerWith("again"))), "resumed already")
	}
	check.Same(t, kittest.Outcome(result, nil), `{"answer":"1"}{"answer":"2"}`)
	check.Same(t, fmt.Sprint(acted.Load(), result.Pending() == nil), "1 true")
	check.Holds(t, kittest.Outcome(open().Resume(t.Context(), &toolmux.Pending{Tool: "pay", State: json.RawMessage(`{"v":2}`)}, answerWith(""))), "later version")
}

func TestAnswerServesOnlyTheRequestThatWasShown(t *testing.T) {
	files := 3
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("clean", func(ctx context.Context) (string, error) {
		_, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: fmt.Sprintf("Delete %d files?", files)})
		return "deleted", err
	})}})
	result, _ := tk.Execute(t.Context(), "clean", nil)
	files = 3000
	check.Holds(t, kittest.Outcome(tk.Resume(t.Context(), result.Pending(), toolmux.Answer{Action: toolmux.Accept})), "Delete 3000 files?")
}

func TestOneApprovalRunsANestedCallOnce(t *testing.T) {
	var tk *toolmux.Toolkit
	var paid []string
	pay := toolmux.NativeTool("pay", "", func(_ context.Context, in textArgs) (string, error) {
		paid = append(paid, in.Text)
		return fmt.Sprint("receipt ", len(paid), ";"), nil
	})
	payAll := toolmux.NativeTool("pay_all", "", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
		receipts := ""
		for _, to := range []string{"a", "b", "a"} {
			result, err := tk.Execute(ctx, "pay", fmt.Appendf(nil, `{"text":%q}`, to))
			if err != nil || result.IsError() {
				return result, err
			}
			receipts += result.Text()
		}
		return toolmux.TextResult(receipts), nil
	})
	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{pay, payAll}, Middleware: []toolmux.Middleware{approveFirst}})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}, RateLimit: 1}) // all of it is one call
	result, err := tk.Execute(ctx, "pay_all", nil)
	check.Holds(t, kittest.Outcome(tk.Resume(t.Context(), result.Pending(), answerWith(""))), `belongs to the caller "ann"`)
	approvals := 0
	for ; err == nil && result.Pending() != nil; approvals++ {
		result, err = tk.Resume(ctx, result.Pending(), answerWith(""))
	}
	check.Same(t, fmt.Sprint(approvals, paid, kittest.Outcome(result, err)), "4 [a b a]receipt 1;receipt 2;receipt 3;")
}

// approving asks before each call of one tool.
func approving(tool string) toolmux.Middleware {
	return func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			if call.Tool.Name == tool {
				return approveFirst(next)(ctx, call)
			}
			return next(ctx, call)
		}
	}
}

var accepted = toolmux.Answer{Action: toolmux.Accept}

func TestResumingRepeatsNoNestedCall(t *testing.T) {
	var tk *toolmux.Toolkit
	var payments atomic.Int64
	receipt := "paid"
	order := toolmux.NativeTool("order", "", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
		paid, err := tk.Execute(ctx, "pay", nil)
		if err != nil {
			return nil, err
		}
		return tk.Execute(ctx, "echo", fmt.Appendf(nil, `{"text":"%.9s and shipped"}`, paid))
	})
	pay := toolNamed("pay", func(context.Context) (string, error) {
		payments.Add(1)
		return receipt, nil
	})
	opts := toolmux.Options{Tools: []toolmux.Tool{order, pay, echoTool}, Middleware: []toolmux.Middleware{approving("echo")}}
	tk = kittest.Open(t, opts)
	paused, _ := tk.Execute(t.Context(), "order", nil)
	check.Same(t, kittest.Outcome(tk.Resume(t.Context(), paused.Pending(), accepted)), "paid and shipped")
	check.Same(t, payments.Load(), "1")

	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.New, "", answering("ann"))
	check.Same(t, callMCP(t.Context(), session, "order", nil), "paid and shipped")
	check.Same(t, payments.Load(), "2")

	// Where a result is too large to keep, the call does not pause.
	receipt = strings.Repeat("x", 9<<20)
	result, err := tk.Execute(t.Context(), "order", nil)
	check.Holds(t, kittest.Outcome(result, err), "can't stop for an answer")
	check.Same(t, result.Pending(), "<nil>")

	// A process that can wait for answers keeps to the journal too.
	receipt = "paid"
	paused, _ = tk.Execute(t.Context(), "order", nil)
	opts.WaitFor = func(context.Context, toolmux.Request) (toolmux.Answer, error) {
		return toolmux.Answer{}, errors.New("asked again")
	}
	tk = kittest.Open(t, opts)
	check.Same(t, kittest.Outcome(tk.Resume(t.Context(), paused.Pending(), accepted)), "paid and shipped")
	check.Same(t, payments.Load(), "4")
}

func TestMiddlewareSeesAPendingCall(t *testing.T) {
	var seen, ids []string
	watching := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			result, err := next(ctx, call)
			if err == nil && result.Pending() != nil {
				seen = append(seen, result.Pending().Tool+": "+result.Pending().Request.Message)
			}
			ids = append(ids, call.ID)
			return result, err
		}
	}
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{askTwiceTool(new(atomic.Int64))}, Middleware: []toolmux.Middleware{watching, approveFirst}})
	result, _ := tk.Execute(t.Context(), "pay", nil)
	result, _ = tk.Resume(t.Context(), result.Pending(), accepted)
	check.Same(t, seen, "[pay: Run pay? pay: Who?]") // the question of a middleware, and that of the tool
	check.Same(t, result.Pending().Request.Message, "Who?")
	_, _ = tk.Execute(t.Context(), "pay", nil)
	if ids[0] != ids[1] || ids[1] == ids[2] {
		t.Errorf("the ids of two runs of a call, and of another call, are %v", ids)
	}
}

func TestNobodyIsAskedAboutArgumentsThatAreRefused(t *testing.T) {
	asked, schema := 0, json.RawMessage(`{"properties":{"text":{"type":"string"}}}`)
	raw, _ := toolmux.RawTool(toolmux.ToolInfo{Name: "raw", InputSchema: schema}, func(context.Context, json.RawMessage) (*toolmux.Result, error) { return nil, nil })
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{echoTool, raw}, Middleware: []toolmux.Middleware{approveFirst},
		Config: &toolmux.Config{HTTP: map[string]toolmux.HTTPConfig{"get": {URL: webServer(t, webEcho), InputSchema: schema}}},
		WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			asked++
			return accepted, nil
		},
	})
	for _, name := range []string{"echo", "raw", "get"} {
		check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), name, []byte(`{"text":5}`))), "error: invalid arguments", "text")
	}
	check.Same(t, asked, "0")
	check.Same(t, kittest.Outcome(tk.Execute(t.Context(), "echo", []byte(`{"text":"hi"}`))), "hi")
	check.Same(t, asked, "1")
}

func TestCopiesOfAPendingCallResumeOnce(t *testing.T) {
	opts := toolmux.Options{Tools: []toolmux.Tool{toolSaying("pay", "paid")}, Middleware: []toolmux.Middleware{approveFirst}}
	alone := kittest.Open(t, opts)
	opts.Ledger = new(seal.Memory)
	for _, pair := range [][2]*toolmux.Toolkit{{alone, alone}, {kittest.Open(t, opts), kittest.Open(t, opts)}} {
		for range 2 { // another call with the same arguments is no copy
			result, _ := pair[0].Execute(t.Context(), "pay", nil)
			stored, _ := json.Marshal(result.Pending())
			resume := func(ctx context.Context, tk *toolmux.Toolkit) string {
				var p toolmux.Pending
				if err := json.Unmarshal(stored, &p); err != nil {
					t.Fatal(err)
				}
				return kittest.Outcome(tk.Resume(ctx, &p, accepted))
			}
			ended, cancel := context.WithCancel(t.Context())
			cancel()
			check.Same(t, resume(ended, pair[0]), "Go error: context canceled")
			check.Same(t, resume(t.Context(), pair[0]), "paid")
			check.Holds(t, resume(t.Context(), pair[1]), "has been resumed already")
		}
	}
}

func TestEachWaitForGetsItsOwnQuestions(t *testing.T) {
	var asked []string
	as := func(who string) toolmux.WaitFor {
		return func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			asked = append(asked, who)
			return toolmux.Answer{Action: toolmux.Decline}, nil
		}
	}
	tk := kittest.Open(t, toolmux.Options{
		Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"s": kittest.Stdio(mcptest.Options{})}},
		Tools:  []toolmux.Tool{askTwiceTool(new(atomic.Int64))}, WaitFor: as("toolkit"), Load: toolmux.LoadOptions{WaitFor: as("load")},
	})
	for _, name := range []string{"s_elicit", "pay"} {
		_, _ = tk.Execute(t.Context(), name, nil)
	}
	loopRun(t, &toolmux.Client{Toolkit: tk, Model: loopModel("s_elicit"), WaitFor: as("client")}, toolmux.Input{Prompt: "go"})
	check.Same(t, asked, "[load toolkit toolkit client]")
}
