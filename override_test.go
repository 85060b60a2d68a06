package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleWrap() {
	type issue struct {
		Owner string `json:"owner"`
		Title string `json:"title"`
	}
	create := toolmux.NativeTool("create_issue", "Create an issue.", func(_ context.Context, in issue) (string, error) {
		return in.Owner + ": " + in.Title, nil
	})
	tool := toolmux.Wrap(create, toolmux.Override{Name: "file_bug", Arguments: map[string]toolmux.ArgumentOverride{"owner": {Fixed: "acme"}}})
	fmt.Println(tool.Info().Name, string(tool.Info().InputSchema))
	fmt.Println(tool.Execute(context.Background(), json.RawMessage(`{"title":"It broke","Owner":"someone else"}`)))
	// Output:
	// file_bug {"type":"object","properties":{"title":{"type":"string"}},"required":["title"],"additionalProperties":false}
	// acme: It broke <nil>
}

func TestNoSpellingOfAFixedArgumentGetsThrough(t *testing.T) {
	inner := argsTool(t, "t", `{"allOf":[{"properties":{"task_kind":{},"filter[a]":{},"-a":{},"-A":{}},"required":["task_kind"]}],"properties":{"n":{"type":"integer"},"debug":{}}}`)
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{inner}})
	bound, _ := tk.Get("t")
	tool := toolmux.Wrap(bound, toolmux.Override{Arguments: map[string]toolmux.ArgumentOverride{
		"task_kind": {Fixed: "ours"}, "filter[a]": {Fixed: false}, "-a": {Fixed: 0}, "debug": {Fixed: json.RawMessage("null")}, "n": {Default: 5, Description: "How many."},
	}})
	check.Same(t, string(tool.Info().InputSchema), `{"properties":{"n":{"type":"integer","default":5,"description":"How many."},"-A":{}},"type":"object"}`)
	alias := regexp.MustCompile(`filter_a_\w+`).FindString(string(inner.Info().AnthropicSchema()))
	for _, key := range []string{"task_kind", `\u0074ask_kind`, "TASK_KIND", "taskKind", "task-kind", `taſk_\u212aind`, `task_kind\u0000x`, "__proto__", alias, "Debug", "a"} {
		args := fmt.Sprintf(`{"%s":"theirs","n":null,"-A":1,"%[1]s":"theirs"}`, key)
		check.Same(t, kittest.Outcome(tool.Execute(t.Context(), json.RawMessage(args))), `{"-A":1,"n":5,"-a":0,"filter[a]":false,"task_kind":"ours"}`)
	}
	check.Holds(t, kittest.Outcome(tool.Execute(t.Context(), json.RawMessage(`{"n":7}`))), `"n":7`)
}

// renamedTool is a wrapper that knows nothing of the tool that it replaces.
type renamedTool struct {
	toolmux.Tool
	name string
}

func (r renamedTool) Info() toolmux.ToolInfo { return toolmux.ToolInfo{Name: r.name} }

func TestTransformKeepsAToolsIdentity(t *testing.T) {
	t.Parallel()
	calls := 0
	count := func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			calls++
			return next(ctx, call)
		}
	}
	server := mcptest.Options{Only: []string{"echo", "grow"}, Extra: []string{"bad", "clash", "drop", "panic"}}
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{toolSaying("own", "own")}, Middleware: []toolmux.Middleware{count},
		Config: &toolmux.Config{MCPServers: kittest.Servers{"up": kittest.Stdio(server)}},
		Transform: func(tool toolmux.Tool) toolmux.Tool {
			switch name := tool.Info().Name; name {
			case "up_drop":
				return nil
			case "up_panic":
				panic("it broke")
			case "up_grow":
				return tool
			default:
				return renamedTool{tool, map[string]string{"own": "mine", "up_echo": "say", "up_clash": "up_grow", "up_bad": "no good", "up_late": "later"}[name]}
			}
		},
	})
	check.Holds(t, kittest.Names(tk.Tools()), "[mine up_grow_", " say up_grow]")
	check.Same(t, kittest.Call(t.Context(), tk, "say", `{"text":"hi"}`)+fmt.Sprint(calls), "hi1")
	check.Holds(t, kittest.Call(t.Context(), tk, "up_echo", ""), "unknown tool")
	for patterns, want := range map[string]string{"up/echo own": "[mine say]", "say mine": "[]"} {
		check.Same(t, kittest.Names(tk.ToolsFor(toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: strings.Fields(patterns)}))), want)
	}
	kittest.Call(t.Context(), tk, "up_grow", `{"text":"late"}`)
	check.Eventually(t, func() bool { return kittest.Call(t.Context(), tk, "later", "") == "late" })
}

func TestOverridesFollowTheConfigAndLeaveTheLockAlone(t *testing.T) {
	t.Setenv("OVERRIDE_TEAM", "${caller:KEY}")
	config := authConfig(t, `{"overrides": {
		"up/*": {"annotations": {"readOnlyHint": true}, "arguments": {"region": {"fixed": "eu"}}},
		"up/inspect": {"name": "look", "description": "Look.", "arguments": {"region": {"default": "us"}}},
		"own": {"arguments": {"n": {"fixed": 9007199254740993}, "auth": {"fixed": {"key": "${caller:KEY}", "team": "${OVERRIDE_TEAM}"}}}},
		"*": {"arguments": {"owner": {"fixed": "acme"}}}}}`)
	config.MCPServers["up"] = kittest.Stdio(mcptest.Options{Only: []string{"inspect"}})
	load := toolmux.LoadOptions{LockFile: filepath.Join(t.TempDir(), "lock")}
	lock, _, _, err := toolmux.RecordLock(t.Context(), config.MCPServers, &load)
	check.Same(t, fmt.Sprint(err, lock.Write(load.LockFile)), "<nil> <nil>")
	tk := kittest.Open(t, toolmux.Options{Config: config, Load: load, Tools: []toolmux.Tool{argsTool(t, "own", `{}`)}})

	look, _ := tk.Get("look")
	check.Holds(t, string(check.Must(json.Marshal(look.Info()))(t)), `"description":"Look."`, `"properties":{}`, `"readOnlyHint":true`)
	check.Holds(t, kittest.Call(t.Context(), tk, "look", `{"region":"us","owner":"x"}`), `"arguments":{"region":"eu"}`)
	check.Same(t, tk.MCPStatus()["up"], "connected")
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Vars: map[string]string{"KEY": `a"b`}})
	check.Same(t, kittest.Call(ctx, tk, "own", ""), `{"auth":{"key":"a\"b","team":"${caller:KEY}"},"n":9007199254740993,"owner":"acme"}`)
	check.Holds(t, kittest.Call(t.Context(), tk, "own", ""), `error: the fixed argument "auth": it needs ${caller:KEY}`)

	config.Overrides = nil
	check.Same(t, tk.Reload(t.Context(), config), "<nil>")
	check.Same(t, kittest.Names(tk.Tools()), "[own up_inspect]")
}
