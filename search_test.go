package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

func ExampleToolkit_SearchTools() {
	ctx := context.Background()
	answer := func(context.Context, struct{}) (string, error) { return "3 open", nil }
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("countIssues", "Count open bug reports.", answer),
		toolmux.NativeTool("send_mail", "Send a message.", answer),
	}})
	if err != nil {
		panic(err)
	}
	defer tk.Close()

	tools := tk.SearchTools()
	found, _ := tools[0].Execute(ctx, json.RawMessage(`{"query":"how many bugs were reported"}`))
	fmt.Println(found.Text())
	result, _ := tools[1].Execute(ctx, json.RawMessage(`{"name":"countIssues","arguments":{}}`))
	fmt.Println(result.Text())
	// Output:
	// {"tools":[{"name":"countIssues","description":"Count open bug reports.","inputSchema":{"type":"object","properties":{},"additionalProperties":false}}]}
	// 3 open
}

func searchKit(t testing.TB, opts toolmux.Options) (tk *toolmux.Toolkit, search, call toolmux.Tool) {
	tk, err := toolmux.New(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { tk.Close() })
	tools := tk.SearchTools()
	return tk, tools[0], tools[1]
}

func searchNames(ctx context.Context, t testing.TB, search toolmux.Tool, query string, limit int) []string {
	t.Helper()
	args, _ := json.Marshal(map[string]any{"query": query, "limit": limit})
	result, err := search.Execute(ctx, args)
	if err != nil || result.IsError() {
		t.Fatalf("%s: %v, %v", query, result, err)
	}
	var out struct{ Tools []struct{ Name string } }
	if err := json.Unmarshal(result.Structured(), &out); err != nil {
		t.Fatal(err)
	}
	var found []string
	for _, tool := range out.Tools {
		found = append(found, tool.Name)
	}
	return found
}

func TestSearchRanks(t *testing.T) {
	_, search, _ := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{
		exportEcho{name: "create_pull_request"},
		exportEcho{name: "startHTTPServer"},
		exportEcho{name: "listURLs"},
		exportEcho{name: "light_on"},
		exportEcho{name: "light_off"},
		exportEcho{name: "about"},
		exportEcho{name: "bestweatherforecast"},
		exportEcho{name: "a", description: "Runs queries on GitHub, and is nothing if not quick."},
		exportEcho{name: "b", description: "查询火车票的余票信息"},
		exportEcho{name: "c", description: "查询北京的天气预报"},
		exportEcho{name: "d", description: "ファイルを削除します"},
		exportEcho{name: "e", description: "Отправляет сообщения"},
		exportEcho{name: "f", schema: `{"properties":{"isbn":{"description":"The book's number."}}}`},
	}})
	for query, want := range map[string]string{
		"creating pull requests": "create_pull_request",
		"http":                   "startHTTPServer",
		"url":                    "listURLs",
		"turn the light off":     "light_off",
		"about":                  "about",
		"weather":                "bestweatherforecast",
		"query":                  "a",
		"github":                 "a",
		"我想买火车票":                 "b",
		"查询明天天气":                 "c",
		"削除":                     "d",
		"СООБЩЕНИЕ":              "e",
		"books":                  "f",
		"is the zebra sleeping?": "",
	} {
		if got := strings.Join(searchNames(t.Context(), t, search, query, 1), ""); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestSearchLimitsAndChanges(t *testing.T) {
	tk, search, _ := searchKit(t, toolmux.Options{})
	if got := searchNames(t.Context(), t, search, "read", 0); got != nil {
		t.Errorf("an empty toolkit has %v", got)
	}
	for i := range 60 {
		if err := tk.Register(exportEcho{name: fmt.Sprint("read_", i)}); err != nil {
			t.Fatal(err)
		}
	}
	for limit, want := range map[int]int{0: 5, 7: 7, 1000: 50} {
		if got := searchNames(t.Context(), t, search, "read", limit); len(got) != want || got[0] != "read_0" {
			t.Errorf("limit %d: %v", limit, got)
		}
	}
	for _, args := range []string{`{}`, `{"query":1}`, `{"query":"a","limit":-1}`} {
		if result, err := search.Execute(t.Context(), json.RawMessage(args)); err != nil || !result.IsError() {
			t.Errorf("%s: %v, %v", args, result, err)
		}
	}
	tk.Close()
	if _, err := search.Execute(t.Context(), nil); !errors.Is(err, toolmux.ErrClosed) {
		t.Errorf("after Close: %v", err)
	}
}

func TestSearchReachesOnlyTheCallersTools(t *testing.T) {
	var seen []string
	_, search, call := searchKit(t, toolmux.Options{
		Tools: []toolmux.Tool{exportEcho{name: "file_delete"}, exportEcho{name: "file_read"}},
		Middleware: []toolmux.Middleware{func(next toolmux.CallFunc) toolmux.CallFunc {
			return func(ctx context.Context, c *toolmux.Call) (*toolmux.Result, error) {
				seen = append(seen, c.Tool.Name)
				return next(ctx, c)
			}
		}},
	})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"*_read"}})
	if got := searchNames(ctx, t, search, "file_delete", 1); !slices.Equal(got, []string{"file_read"}) {
		t.Errorf("found %v", got)
	}
	for args, want := range map[string]string{
		`{"name":"file_read","arguments":{"n": 1.50,"a":9007199254740993}}`: `{"n": 1.50,"a":9007199254740993}`,
		`{"name":"file_delete"}`:          `unknown tool: "file_delete"; search_tools gives the names`,
		`{"name":"call_tool"}`:            `unknown tool: "call_tool"; search_tools gives the names`,
		`{"name":"file_read","path":"a"}`: `invalid arguments: "path" belongs inside "arguments"`,
		`[]`:                              `invalid arguments: the JSON value is not an object`,
	} {
		if result, err := call.Execute(ctx, json.RawMessage(args)); err != nil || result.Text() != want {
			t.Errorf("%s: %q, %v", args, result.Text(), err)
		}
	}
	if !slices.Equal(seen, []string{"search_tools", "file_read"}) {
		t.Errorf("the middleware saw %v", seen)
	}
}

func TestSearchCallStaysPending(t *testing.T) {
	pay := toolmux.NativeTool("pay", "", func(ctx context.Context, _ struct{}) (string, error) {
		_, err := toolmux.Ask(ctx, toolmux.Request{Message: "Pay?"})
		return "paid", err
	})
	_, _, call := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{pay}})
	result, err := call.Execute(t.Context(), json.RawMessage(`{"name":"pay"}`))
	if err != nil || result.Pending() == nil || result.Pending().Tool != "pay" {
		t.Errorf("got %v, %v", result, err)
	}
}

func BenchmarkSearch(b *testing.B) {
	random := rand.New(rand.NewPCG(1, 2))
	zipf := rand.NewZipf(random, 1.1, 2, 20000)
	text := func(n int, separator string) string {
		words := make([]string, n)
		for i := range words {
			for k := zipf.Uint64() + 150; k > 0; k /= 12 {
				words[i] += []string{"re", "ka", "to", "min", "sel", "du", "po", "ar", "li", "ven", "co", "ti"}[k%12]
			}
		}
		return strings.Join(words, separator)
	}
	for _, size := range []int{100, 10000} {
		tools := make([]toolmux.Tool, size)
		for i := range tools {
			tools[i] = exportEcho{name: fmt.Sprint(text(3, "_"), i), description: text(40, " ")}
		}
		_, search, _ := searchKit(b, toolmux.Options{Tools: tools})
		args := fmt.Appendf(nil, `{"query":%q}`, text(15, " "))
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			searchNames(b.Context(), b, search, "index", 1)
			for b.Loop() {
				_, _ = search.Execute(b.Context(), args)
			}
		})
	}
}

func TestSearchIsOnTheCallPath(t *testing.T) {
	var seen []string
	deny := false
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}, Middleware: []toolmux.Middleware{noting(&seen), func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			if deny {
				return nil, errors.New("denied")
			}
			return next(ctx, call)
		}
	}}})
	server := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}, Auth: func(*http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: "ann", Tools: []string{"echo"}, RateLimit: 2}, nil
	}})
	session, query := dialMCP(t, server.URL(), mcptest.New, "", nil), map[string]any{"query": "say"}
	check.Holds(t, callMCP(t.Context(), session, "search_tools", query), `"echo"`)
	check.Same(t, callMCP(t.Context(), session, "call_tool", map[string]any{"name": "echo", "arguments": textArgs{"hi"}}), "hi")
	check.Same(t, seen, "[search_tools echo]")
	check.Holds(t, callMCP(t.Context(), session, "search_tools", query), "the limit of 2 calls a minute")
	deny = true
	check.Same(t, kittest.Outcome(tk.SearchTools()[0].Execute(t.Context(), []byte(`{"query":"say"}`))), "error: denied")
}
