package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/toolmux/toolmux"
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
	tk := openToolkit(t, toolmux.Options{
		Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{approveFirst},
		WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			asked = append(asked, r.Kind)
			return answer, nil
		},
	})
	wantSame(t, outcomeOf(tk.Execute(t.Context(), "pay", nil)), `{"answer":"me"}{"answer":"me"}`)
	wantSame(t, asked, "[approval question question]")
	answer = toolmux.Answer{}
	wantSame(t, outcomeOf(tk.Execute(t.Context(), "pay", nil)), "error: not approved: cancel")
	answer = toolmux.Answer{Action: toolmux.Accept, Content: json.RawMessage(`{"answer":5}`)}
	wantPart(t, outcomeOf(tk.Execute(t.Context(), "pay", nil)), "the answer does not fit the request", "answer")
	wantSame(t, acted.Load(), "1")
}

func TestPendingCallResumesInAnotherToolkit(t *testing.T) {
	var acted atomic.Int64
	open := func() *toolmux.Toolkit {
		return openToolkit(t, toolmux.Options{Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{approveFirst}})
	}
	result, err := open().Execute(t.Context(), "pay", nil)
	wantPart(t, outcomeOf(result, err), "error: ", "nobody to ask: Run pay?")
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
		if result, err = tk.Resume(t.Context(), &stored, answerWith(fmt.Sprint(i))); err != nil {
			t.Fatal(err)
		}
		wantPart(t, outcomeOf(tk.Resume(t.Context(), &stored, answerWith("again"))), "resumed already")
	}
	wantSame(t, outcomeOf(result, nil), `{"answer":"1"}{"answer":"2"}`)
	wantSame(t, fmt.Sprint(acted.Load(), result.Pending() == nil), "1 true")
	wantPart(t, outcomeOf(open().Resume(t.Context(), &toolmux.Pending{Tool: "pay", State: json.RawMessage(`{"v":2}`)}, answerWith(""))), "later version")
}

func TestAnswerServesOnlyTheRequestThatWasShown(t *testing.T) {
	files := 3
	tk := openToolkit(t, toolmux.Options{Tools: []toolmux.Tool{toolNamed("clean", func(ctx context.Context) (string, error) {
		_, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: fmt.Sprintf("Delete %d files?", files)})
		return "deleted", err
	})}})
	result, _ := tk.Execute(t.Context(), "clean", nil)
	files = 3000
	wantPart(t, outcomeOf(tk.Resume(t.Context(), result.Pending(), toolmux.Answer{Action: toolmux.Accept})), "Delete 3000 files?")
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
	tk = openToolkit(t, toolmux.Options{Tools: []toolmux.Tool{pay, payAll}, Middleware: []toolmux.Middleware{approveFirst}})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", RateLimit: 1}) // all of it is one call
	result, err := tk.Execute(ctx, "pay_all", nil)
	wantPart(t, outcomeOf(tk.Resume(t.Context(), result.Pending(), answerWith(""))), `belongs to the caller "ann"`)
	approvals := 0
	for ; err == nil && result.Pending() != nil; approvals++ {
		result, err = tk.Resume(ctx, result.Pending(), answerWith(""))
	}
	wantSame(t, fmt.Sprint(approvals, paid, outcomeOf(result, err)), "4 [a b a]receipt 1;receipt 2;receipt 3;")
}
