package toolmux_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"

	"github.com/modelcontextprotocol/go-sdk/mcp"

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

func ExampleRanker() {
	ctx := context.Background()
	answer := func(context.Context, struct{}) (string, error) { return "", nil }
	tk, err := toolmux.New(ctx, toolmux.Options{
		Tools: []toolmux.Tool{
			toolmux.NativeTool("send_mail", "Deprecated. Send mail.", answer),
			toolmux.NativeTool("post_letter", "Send a letter.", answer),
		},
		Ranker: func(_ context.Context, _ string, tools []toolmux.ToolInfo) ([]toolmux.ToolInfo, error) {
			return slices.DeleteFunc(tools, func(t toolmux.ToolInfo) bool { return strings.HasPrefix(t.Description, "Deprecated") }), nil
		},
	})
	if err != nil {
		panic(err)
	}
	defer tk.Close()

	found, _ := tk.SearchTools()[0].Execute(ctx, json.RawMessage(`{"query":"send mail"}`))
	fmt.Println(found.Text())
	// Output:
	// {"tools":[{"name":"post_letter","description":"Send a letter.","inputSchema":{"type":"object","properties":{},"additionalProperties":false}}]}
}

// A searchTool is an exportEcho with any description.
type searchTool struct {
	exportEcho
	info toolmux.ToolInfo
}

func (s searchTool) Info() toolmux.ToolInfo { return s.info }

func serverTool(server, name, title, description string) searchTool {
	return searchTool{info: toolmux.ToolInfo{Name: server + "_" + name, Server: server, OriginalName: name, Title: title, Description: description}}
}

type searchReply struct {
	Tools []struct {
		Name, Description   string
		InputSchema         json.RawMessage
		ReadOnly, Shortened bool
	}
	NextOffset int
}

// searchFor returns what a search gives, and the size of the result as it is sent.
func searchFor(t *testing.T, search toolmux.Tool, args string) (reply searchReply, size int) {
	t.Helper()
	result := check.Must(search.Execute(t.Context(), json.RawMessage(args)))(t)
	if err := json.Unmarshal(result.Structured(), &reply); err != nil {
		t.Fatalf("%s: %s", args, result.Text())
	}
	return reply, len(check.Must(result.MarshalJSON())(t))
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
		exportEcho{name: "g", description: "Fetches content from the internet."},
		exportEcho{name: "h", description: "Adds an observation to the knowledge graph."},
		exportEcho{name: "open_drawer"},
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
		"visit a web page":       "g",
		"remember a fact":        "h",
		"is the zebra sleeping?": "",
	} {
		if got := strings.Join(searchNames(t.Context(), t, search, query, 1), ""); got != want {
			t.Errorf("%s: got %q, want %q", query, got, want)
		}
	}
}

func TestSearchPutsTitlesAndNamesFirst(t *testing.T) {
	const wordy = "Create a pull request review. A pull request that you create has pull request reviews to create."
	old := serverTool("old", "x", "", "")
	old.info.Annotations = json.RawMessage(`{"title":"Review a pull request"}`)
	_, search, _ := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{
		serverTool("gh", "create_pull_request_review", "Create a pull request review", wordy),
		serverTool("gh", "create_pull_requests", "Create pull requests", wordy),
		serverTool("gh", "open", "Create a pull request", strings.Repeat("Drafts are available in public repositories. ", 20)),
		serverTool("lab", "propose", "Create a pull request", ""),
		serverTool("lab", "gh_open", "", "gh open, open, open"),
		old,
		serverTool("k8s", "createCoreV1NamespacedPod", "", "create a Pod"),
		serverTool("k8s", "createPodGroup", "", "create a PodGroup"),
	}})
	for query, want := range map[string]string{
		"Create pull requests":               "gh_create_pull_requests",
		"create a pull request review":       "gh_create_pull_request_review",
		"creating the pull-request reviews!": "gh_create_pull_request_review",
		"create pod":                         "k8s_createCoreV1NamespacedPod",
		"gh_open":                            "gh_open",
		"open":                               "gh_open",
		"review a pull request":              "old_x",
	} {
		check.Same(t, searchNames(t.Context(), t, search, query, 1), "["+want+"]")
	}
	both := searchNames(t.Context(), t, search, "Create a pull request", 2)
	check.Same(t, slices.Sorted(slices.Values(both)), "[gh_open lab_propose]")
	onlyLab := toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"lab/*", "gh/create*"}})
	check.Same(t, searchNames(onlyLab, t, search, "Create a pull request", 1), "[lab_propose]")
}

func TestSearchPrefersTheTitleThatAQueryCovers(t *testing.T) {
	_, search, _ := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{
		serverTool("gh", "a", "List pull requests of a commit", "Gives the open ones."),
		serverTool("gh", "b", "Create a pull request review comment", ""),
		serverTool("gh", "c", "Create a pull request", ""),
		serverTool("gh", "d", "Reopen an issue", "Makes it open."),
	}})
	check.Same(t, searchNames(t.Context(), t, search, "open a pull request", 1), "[gh_c]")
}

func TestSearchRepliesAreSmall(t *testing.T) {
	var fields []string
	for i := range 40 {
		fields = append(fields, fmt.Sprintf(`"f%d":{"enum":["a","b","\"c"],"description":%q}`, i, strings.Repeat("Some words. ", 30)))
	}
	schema := `{"type":"object","properties":{"id":{"type":"string"},"body":{"properties":{` + strings.Join(fields, ",") + `}}},"required":["id"]}`
	description := "Patch a pod. " + strings.Repeat("\"Quoted\"\n\x01 <é> ", 1000)
	var tools []toolmux.Tool
	for i := range 70 {
		tool := serverTool("k8s", fmt.Sprintf("%s%d", strings.Repeat("patch_", 9), i), "", description)
		tool.info.InputSchema = json.RawMessage(schema)
		tools = append(tools, tool)
	}
	_, search, _ := searchKit(t, toolmux.Options{Tools: tools})
	for _, args := range []string{`"query":"pod","limit":8`, `"query":"pod","limit":50`, `"server":"k8s"`} {
		seen := map[string]bool{}
		for offset := 0; offset > 0 || len(seen) == 0; {
			reply, size := searchFor(t, search, fmt.Sprintf(`{%s,"offset":%d}`, args, offset))
			for _, tool := range reply.Tools {
				if seen[tool.Name] || !tool.Shortened || !strings.HasPrefix(tool.Description, "Patch a pod.") {
					t.Fatalf("%s gave %+v", args, tool)
				}
				seen[tool.Name] = true
			}
			if size > 16_000 {
				t.Errorf("%s gave %d bytes", args, size)
			}
			offset = reply.NextOffset
		}
		check.Equal(t, len(seen), len(tools))
	}
	reply, _ := searchFor(t, search, `{"query":"pod"}`)
	check.Equal(t, len(reply.Tools), 5)
	check.Holds(t, string(reply.Tools[4].InputSchema), `"id":{"type":"string"}`, `"required":["id"]`)
	reply, _ = searchFor(t, search, fmt.Sprintf(`{"name":%q}`, reply.Tools[0].Name))
	if whole := reply.Tools[0]; whole.Shortened || whole.Description != description || string(whole.InputSchema) != schema {
		t.Errorf("by name: %.300s", whole.InputSchema)
	}
}

func TestSearchNamesOnlyTheCallersServers(t *testing.T) {
	skills := check.Must(toolmux.LoadSkills(toolmux.SkillOptions{FS: fstest.MapFS{"payroll/SKILL.md": {Data: []byte(skillFile("payroll"))}}}))(t)
	tk := kittest.Open(t, toolmux.Options{Skills: skills, Tools: []toolmux.Tool{
		serverTool("docs", "read", "", ""), serverTool("docs", "write", "", ""), serverTool("vault", "read", "", ""), echoTool,
	}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}, Auth: userIs}).URL()
	for _, era := range []string{mcptest.New, mcptest.Old} {
		root, bob := dialMCP(t, url, era, "root *", nil), dialMCP(t, url, era, "bob docs/read", nil)
		for session, want := range map[*mcp.ClientSession]string{root: "docs (2), native (1), skill (2), vault (1)", bob: "docs (1)"} {
			_, servers, _ := strings.Cut(check.Must(session.ListTools(t.Context(), nil))(t).Tools[0].Description, "their tools: ")
			check.Equal(t, servers, want)
		}
		const nothing = `{"tools":[],"servers":[{"name":"docs","tools":1}]}`
		for args, want := range map[string]string{
			`{}`:                       nothing,
			`{"query":"payroll"}`:      nothing,
			`{"query":"vault"}`:        nothing,
			`{"server":"docs"}`:        `{"tools":[{"name":"docs_read","description":"","inputSchema":{"type":"object"}}]}`,
			`{"server":"vault"}`:       `error: there is no server "vault"; with no arguments, search_tools lists the servers`,
			`{"server":"none"}`:        `error: there is no server "none"; with no arguments, search_tools lists the servers`,
			`{"name":"docs_write"}`:    `error: unknown tool: "docs_write"; search_tools gives the names`,
			`{"name":"skill:payroll"}`: `error: unknown tool: "skill:payroll"; search_tools gives the names`,
		} {
			check.Equal(t, callMCP(t.Context(), bob, "search_tools", json.RawMessage(args)), want)
		}
		for _, name := range []string{"vault_read", "skill:payroll"} {
			check.Holds(t, callMCP(t.Context(), bob, "call_read_only_tool", map[string]any{"name": name}), "unknown tool")
		}
		check.Holds(t, callMCP(t.Context(), root, "search_tools", map[string]any{"query": "read", "server": "vault"}), `[{"name":"vault_read"`)
	}
}

func TestSearchCallsReadOnlyTools(t *testing.T) {
	look := serverTool("files", "look", "", "")
	look.info.Annotations = json.RawMessage(`{"readOnlyHint":true}`)
	var seen []string
	tk, search, call := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{look, serverTool("files", "wipe", "", "")}, Middleware: []toolmux.Middleware{noting(&seen)}})
	read := tk.SearchTools()[2]
	if !read.Info().Hints().ReadOnly || call.Info().Hints().ReadOnly {
		t.Errorf("the hints are %s and %s", read.Info().Annotations, call.Info().Annotations)
	}
	for args, want := range map[string]string{
		`{"name":"files_look","arguments":{"a":1}}`:          `{"a":1}`,
		`{"name":"files_look","arguments":" {\"a\": 1.50}"}`: `{"a": 1.50}`,
		`{"name":"files_look","arguments":""}`:               `{}`,
		`{"name":"files_look","arguments":"[1]"}`:            `error: invalid arguments: the JSON value is not an object`,
		`{"name":"files_wipe"}`:                              `error: tool "files_wipe" did not run: it is not marked read-only; use call_tool`,
	} {
		check.Equal(t, kittest.Outcome(read.Execute(t.Context(), json.RawMessage(args))), want)
	}
	check.Same(t, seen, "[files_look files_look files_look]")
	reply, _ := searchFor(t, search, `{"server":"files"}`)
	check.Same(t, []bool{reply.Tools[0].ReadOnly, reply.Tools[1].ReadOnly}, "[true false]")
}

func TestRankerSeesOnlyTheCallersTools(t *testing.T) {
	var given []string
	_, search, _ := searchKit(t, toolmux.Options{
		Tools: []toolmux.Tool{exportEcho{name: "a_cat"}, exportEcho{name: "a_dog"}, exportEcho{name: "b_dog"}},
		Ranker: func(_ context.Context, query string, tools []toolmux.ToolInfo) ([]toolmux.ToolInfo, error) {
			if query == "fail" {
				return nil, errors.New("the index is down")
			}
			for _, tool := range tools {
				given = append(given, tool.Name)
			}
			return []toolmux.ToolInfo{{Name: "b_dog"}, tools[1], tools[1], tools[0]}, nil
		},
	})
	ctx := toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{"a_*"}})
	check.Same(t, searchNames(ctx, t, search, "dog", 0), "[a_cat a_dog]")
	check.Same(t, given, "[a_dog a_cat]")
	check.Equal(t, kittest.Outcome(search.Execute(ctx, []byte(`{"query":"fail"}`))), "error: ranking the tools: the index is down")
}

// The client knows only what it is shown: a list whose descriptions it cuts, and then one search.
func TestSearchReachesAnyOfThousandsInTwoCalls(t *testing.T) {
	t.Parallel()
	wants := map[string]string{} // by query
	var tools []toolmux.Tool
	for i := range 1200 {
		title := fmt.Sprint("Update record ", i)
		tool := serverTool(fmt.Sprint("server", i%300), fmt.Sprint("op", i), title, "Updates a record. "+title)
		tools, wants[title] = append(tools, tool), "{}"
	}
	for i := range 900 {
		wants[fmt.Sprint("topic", i)] = fmt.Sprintf("Do task-%d.", i)
	}
	var ran atomic.Value
	tk := kittest.Open(t, toolmux.Options{Tools: tools, Skills: manySkills(t, 900), Middleware: []toolmux.Middleware{func(next toolmux.CallFunc) toolmux.CallFunc {
		return func(ctx context.Context, call *toolmux.Call) (*toolmux.Result, error) {
			ran.Store(call.Tool.Title)
			return next(ctx, call)
		}
	}}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}}).URL()
	session := dialMCP(t, url, mcptest.New, "", nil)
	list := check.Must(session.ListTools(t.Context(), nil))(t)
	size := len(check.Must(json.Marshal(list))(t))
	t.Logf("the list has %d bytes", size)
	if size >= 4000 || slices.ContainsFunc(list.Tools, func(tool *mcp.Tool) bool { return len(tool.Description) > 1024 }) {
		t.Errorf("the list has %d bytes, or a description that would be cut", size)
	}
	for i, query := range slices.Sorted(maps.Keys(wants)) {
		call := func(tool int, args string) string {
			if i%50 == 0 { // the rest skip HTTP, to save time
				return callMCP(t.Context(), session, list.Tools[tool].Name, json.RawMessage(args))
			}
			return kittest.Outcome(tk.SearchTools()[tool].Execute(t.Context(), json.RawMessage(args)))
		}
		var reply searchReply
		if err := json.Unmarshal([]byte(call(0, fmt.Sprintf(`{"query":%q}`, query))), &reply); err != nil {
			t.Fatal(err)
		}
		got := call(1, fmt.Sprintf(`{"name":%q}`, reply.Tools[0].Name))
		if got != wants[query] || got == "{}" && ran.Load() != query {
			t.Fatalf("%s led to %s, which gave %q", query, reply.Tools[0].Name, got)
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
	for _, args := range []string{`{"query":1}`, `{"query":"a","limit":-1}`, `{"server":"native","offset":-1}`, `{"query":"` + strings.Repeat("a ", 5000) + `b"}`} {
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
