package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// noting returns a middleware that notes the name of each call's tool.
func noting(names *[]string) toolmux.Middleware {
	return func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			*names = append(*names, call.Tool.Name)
			return next(ctx, call)
		}
	}
}

// A shouting tool stands in for another, and gives its text in capitals.
type shouting struct{ toolmux.Tool }

func (s shouting) Execute(ctx context.Context, args json.RawMessage) (*toolmux.Result, error) {
	result, err := s.Tool.Execute(ctx, args)
	if err != nil || result.IsError() {
		return result, err
	}
	return toolmux.TextResult(strings.ToUpper(result.Text())), nil
}

func TestAWrapperReplacesItsToolAndRunsIt(t *testing.T) {
	var seen []string
	tk := kittest.Open(t, toolmux.Options{Middleware: []toolmux.Middleware{noting(&seen)}, Config: &toolmux.Config{
		MCPServers: map[string]toolmux.ServerConfig{"s": kittest.Stdio(mcptest.Options{Only: []string{"echo"}})},
		HTTP:       map[string]toolmux.HTTPConfig{"get": {URL: webServer(t, webEcho)}},
		Builtins:   &toolmux.BuiltinOptions{Root: filesWrite(t, map[string]string{"a": "hi"}), Tools: map[string]bool{"read": true}},
	}})
	for name, args := range map[string]string{"s_echo": `{"text":"hi"}`, "get": `{"text":"hi"}`, "read": `{"path":"a"}`} {
		original, _ := tk.Get(name)
		if err := tk.Register(shouting{original}); err != nil {
			t.Fatal(err)
		}
		seen = nil
		check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), name, []byte(args))), "HI")
		check.Same(t, seen, "["+name+"]")
		check.Holds(t, kittest.Outcome(original.Execute(t.Context(), []byte(args))), "hi")
	}
	check.Same(t, slices.Sorted(slices.Values(kittest.Names(tk.Tools()))), "[get read s_echo]")
}

func TestAToolThatCallsItselfWithoutEndFails(t *testing.T) {
	var tk *toolmux.Toolkit
	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("again", "", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
		return tk.Execute(ctx, "again", nil)
	})}})
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "again", nil)), "error: ", "nested more than 100 deep")
}

// A nosyTool looks at its toolkit when it is asked for its info.
type nosyTool struct {
	toolmux.Tool
	tk *toolmux.Toolkit
}

func (n nosyTool) Info() toolmux.ToolInfo {
	info := n.Tool.Info()
	info.Description = fmt.Sprint(kittest.Names(n.tk.Tools()), n.tk.MCPStatus())
	return info
}

func TestInfoMayUseTheToolkit(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{boomTool}})
	if err := tk.Register(nosyTool{echoTool, tk}); err != nil {
		t.Fatal(err)
	}
	check.Same(t, tk.Tools()[1].Info().Description, "[boom] map[]")
}

func TestAMiddlewareNamesOneCaller(t *testing.T) {
	var bob toolmux.Caller
	var seen []string
	note := func(ctx context.Context) {
		seen = append(seen, toolmux.CallFrom(ctx).Caller.Name, toolmux.CallerFrom(ctx).Name)
	}
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{toolNamed("who", func(ctx context.Context) (string, error) {
			note(ctx)
			return "ran", nil
		})},
		Middleware: []toolmux.Middleware{
			func(next toolmux.CallFunc) toolmux.CallFunc {
				return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
					return next(toolmux.WithCaller(ctx, bob), call)
				}
			},
			func(next toolmux.CallFunc) toolmux.CallFunc {
				return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
					seen = append(seen, call.Caller.Name)
					note(ctx)
					return next(ctx, call)
				}
			},
		},
	})
	asAnn := toolmux.WithCaller(t.Context(), toolmux.Caller{Name: "ann", Tools: []string{"*"}})
	bob = toolmux.Caller{Name: "bob", Tools: []string{"who"}, RateLimit: 1}
	check.Same(t, kittest.Outcome(tk.Execute(asAnn, "who", nil)), "ran")
	check.Same(t, seen, "[bob bob bob bob bob]")
	check.Holds(t, kittest.Outcome(tk.Execute(asAnn, "who", nil)), "the limit of 1 calls a minute")
	bob = toolmux.Caller{Name: "bob", Tools: []string{}}
	check.Holds(t, kittest.Outcome(tk.Execute(asAnn, "who", nil)), "unknown tool")
}

func TestARecordedResultStaysWithItsCaller(t *testing.T) {
	var tk *toolmux.Toolkit
	order := []string{"ann", "bob"}
	who := toolNamed("who", func(ctx context.Context) (string, error) { return toolmux.CallerFrom(ctx).Name, nil })
	each := toolNamed("each", func(ctx context.Context) (string, error) {
		got := map[string]string{}
		for _, name := range order {
			got[name] = kittest.Call(toolmux.WithCaller(ctx, toolmux.Caller{Name: name, Tools: []string{"*"}}), tk, "who", `{}`)
		}
		_, err := toolmux.Ask(ctx, toolmux.Request{Message: "Go on?"})
		return fmt.Sprint(got), err
	})
	tk = kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{who, each}})
	pending := check.Must(tk.Execute(t.Context(), "each", nil))(t).Pending()
	slices.Reverse(order) // as a map or goroutines may
	check.Same(t, kittest.Outcome(tk.Resume(t.Context(), pending, toolmux.Answer{Action: toolmux.Accept})), "map[ann:ann bob:bob]")
}
