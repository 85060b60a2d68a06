//nolint:staticcheck // MCP has deprecated logging and sampling, and clients still use them
package toolmux_test

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/mcptest"
)

// eachPairing runs f with a gateway to the server "up", for each era of client and
// of server, on stdio and on HTTP.
func eachPairing(t *testing.T, o mcptest.Options, f func(t *testing.T, url, era string)) {
	for _, o.Era = range bothEras {
		for _, transport := range []string{"stdio", "http"} {
			t.Run(o.Era+" "+transport, func(t *testing.T) {
				server := kittest.Stdio(o)
				if transport == "http" {
					server = toolmux.ServerConfig{URL: o.Serve(t)}
				}
				tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"up": server}}})
				url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
				for _, era := range bothEras {
					t.Run("client "+era, func(t *testing.T) { f(t, url, era) })
				}
			})
		}
	}
}

func TestGatewayChangesNothing(t *testing.T) {
	const odd = `{"zeta":1,"name":"%sodd","inputSchema":{"type":"object","properties":{"b":{"maximum":9007199254740993},"a":{"const":1.0}}},` +
		`"outputSchema":{"type":"object"},"annotations":{"readOnlyHint":true,"x":"<&>"},"_meta":{"n":9007199254740993}}`
	const result = `"isError":false,"structuredContent":{"z":9007199254740993,"a":1.50},"content":[{"type":"hologram","b":1,"a":"\u00e9<"}],"extra":[],"_meta":{"z":9007199254740993`
	o := mcptest.Options{RawTools: []string{fmt.Sprintf(odd, ""), `{"name":"bare"}`, `{"name":"list","inputSchema":{"type":["object","null"]},"outputSchema":{"type":"array"}}`}}
	eachPairing(t, o, func(t *testing.T, url, era string) {
		list := postMCP(t, url, era, "tools/list", "", "", "")
		check.Holds(t, list, fmt.Sprintf(odd, "up_"), `{"name":"up_bare","inputSchema":{"type":"object"}}`, `"name":"up_list","inputSchema":{"type":"object"}`)
		if got := strings.Contains(list, `"outputSchema":{"type":"array"}`); got != (era == mcptest.New) {
			t.Errorf("an array's output schema is listed: %v", got)
		}
		check.Holds(t, postMCP(t, url, era, "tools/call", "up_raw", "\"arguments\":{\n\"data\":{"+result+"}}}", ""), `"result":{`+result)
		check.Holds(t, postMCP(t, url, era, "tools/call", "up_raw", `"arguments":{"data":{"content":[],"structuredContent":[1]}}`, ""),
			map[string]string{mcptest.New: `{"content":[],"structuredContent":[1],`, mcptest.Old: `{"content":[{"type":"text","text":"[1]"}]}`}[era])
		check.Holds(t, postMCP(t, url, era, "tools/call", "up_fail", `"arguments":{"code":-32050,"text":"no","data":{"n":9007199254740993}}`, ""),
			`"error":{"code":-32050,"message":"no","data":{"n":9007199254740993}}`)

		seen := postMCP(t, url, era, "tools/call", "up_inspect", `"arguments":{"z":9007199254740993,"region":"eu"}`, `"traceparent":"00-abc"`, "Mcp-Param-Region: eu", "Authorization: Bearer callers-own")
		check.Holds(t, seen, `{\"z\":9007199254740993,\"region\":\"eu\"}`, `\"traceparent\":\"00-abc\"`)
		if strings.Contains(seen, "callers-own") {
			t.Errorf("the caller's token went upstream: %s", seen)
		}
		if era == mcptest.New {
			check.Holds(t, postMCP(t, url, era, "tools/call", "up_inspect", `"arguments":{"region":"eu"}`, "", "Mcp-Param-Region: us"), "400 ", "header mismatch")
			check.Holds(t, seen, `"io.modelcontextprotocol/serverInfo":{"name":"toolmux"`)
		}
	})
}

func TestGatewayKeepsEachCallersProgressInOrder(t *testing.T) {
	progress := regexp.MustCompile(`"progressToken":"same","message":"(\w+)","progress":(\d+)|"text":"(\w+)"`)
	eachPairing(t, mcptest.Options{}, func(t *testing.T, url, era string) {
		var wg sync.WaitGroup
		for _, who := range []string{"a", "b", "c", "d"} { // all with one id and one token
			wg.Go(func() {
				got := ""
				for _, m := range progress.FindAllStringSubmatch(postMCP(t, url, era, "tools/call", "up_progress", `"arguments":{"count":3,"text":"`+who+`"}`, `"progressToken":"same"`), -1) {
					got += m[1] + m[2] + m[3] + " "
				}
				check.Same(t, got, fmt.Sprintf("%[1]s1 %[1]s2 %[1]s3 %[1]s ", who))
			})
		}
		wg.Wait()
		logs := postMCP(t, url, era, "tools/call", "up_log", `"arguments":{"text":"note"}`, `"io.modelcontextprotocol/logLevel":"info"`)
		check.Same(t, regexp.MustCompile(`"level":"\w+"|"result"`).FindAllString(logs, -1), `["level":"info" "level":"error" "result"]`)
	})
}

// answering returns a client that signs each answer.
func answering(who string) *mcp.ClientOptions {
	return &mcp.ClientOptions{
		Capabilities: &mcp.ClientCapabilities{Elicitation: &mcp.ElicitationCapabilities{Form: &mcp.FormElicitationCapabilities{}, URL: &mcp.URLElicitationCapabilities{}}},
		ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			if req.Params.URL != "" {
				return &mcp.ElicitResult{Action: "decline"}, nil
			}
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": who + ":" + req.Params.Message}}, nil
		},
		CreateMessageHandler: func(_ context.Context, req *mcp.CreateMessageRequest) (*mcp.CreateMessageResult, error) {
			return &mcp.CreateMessageResult{Role: "assistant", Model: "scripted", Content: req.Params.Messages[0].Content}, nil
		},
	}
}

func TestGatewayCarriesQuestionsAcrossEras(t *testing.T) {
	journal, calls := filepath.Join(t.TempDir(), "journal"), 0
	eachPairing(t, mcptest.Options{Journal: journal}, func(t *testing.T, url, era string) {
		calls++
		session := dialMCP(t, url, era, "", answering("ann"))
		check.Same(t, callMCP(t.Context(), session, "up_elicit", map[string]any{"text": "Name?", "count": 3, "id": "asks"}), "accept ann:Name?")
		check.Same(t, callMCP(t.Context(), session, "up_elicit", map[string]any{"url": "https://example.com/"}), "decline")
		check.Same(t, callMCP(t.Context(), session, "up_sample", textArgs{"a poem"}), "a poem")
		check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "", nil), "up_elicit", nil), "error: ", "elicitation")
	})
	check.Same(t, len(mcptest.Journal(journal, "call")), fmt.Sprint(calls))
}

func TestGatewayPassesOnTheEndOfAVisit(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"up": kittest.Stdio(mcptest.Options{Era: mcptest.Old})}}})
	opts, completed := answering("ann"), make(chan string, 1)
	opts.ElicitationCompleteHandler = func(_ context.Context, req *mcp.ElicitationCompleteNotificationRequest) {
		completed <- req.Params.ElicitationID
	}
	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.Old, "", opts)
	callMCP(t.Context(), session, "up_elicit", map[string]any{"url": "https://example.com/"})
	callMCP(t.Context(), session, "up_visited", nil)
	check.Same(t, check.Receive(t, completed), "visit")
}

func TestMiddlewareAndToolAskOnEveryTransport(t *testing.T) {
	var acted, reported atomic.Int64
	tk := kittest.Open(t, toolmux.Options{
		Tools: []toolmux.Tool{askTwiceTool(&acted)}, Middleware: []toolmux.Middleware{approveFirst},
		Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"up": kittest.Stdio(mcptest.Options{Era: mcptest.Old})}},
		WaitFor: func(context.Context, toolmux.Request) (toolmux.Answer, error) {
			t.Error("a client's question went to the host")
			return toolmux.Answer{}, nil
		},
	})
	cfg := &toolmux.MCPServeConfig{OnCall: func(toolmux.CallEvent) {
		reported.Add(1)
		panic("in OnCall")
	}}
	url := serveToolkit(t, tk, toolmux.ServeOptions{MCP: cfg}).URL()
	inMemory := func(server *mcp.Server, era string) *mcp.ClientSession {
		near, far := mcp.NewInMemoryTransports()
		if _, err := server.Connect(t.Context(), far, nil); err != nil {
			t.Fatal(err)
		}
		return connectMCP(t, near, era, answering("ann"))
	}
	for _, era := range bothEras {
		for _, session := range []*mcp.ClientSession{dialMCP(t, url, era, "", answering("ann")), inMemory(tk.MCPServer(cfg), era), inMemory(toolmux.BuildMCPServer(tk.Tools(), cfg), era)} {
			check.Same(t, callMCP(t.Context(), session, "pay", nil), `{"answer":"ann:Who?"}{"answer":"ann:Who?"}`)
			check.Same(t, callMCP(t.Context(), session, "up_elicit", textArgs{"Name?"}), "accept ann:Name?")
		}
		check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "", nil), "pay", nil), "there is nobody to ask: the client does not support elicitation")
	}
	check.Same(t, fmt.Sprint(acted.Load(), reported.Load()), "6 14")
}

func TestApprovalWorksOnceForItsCallerAndItsCall(t *testing.T) {
	var acted atomic.Int64
	act := func(context.Context, map[string]int) (int64, error) { return acted.Add(1), nil }
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolmux.NativeTool("pay", "", act), toolmux.NativeTool("other", "", act)}, Middleware: []toolmux.Middleware{approveFirst}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	post := func(user, tool, params string) string {
		return postMCP(t, url, mcptest.New, "tools/call", tool, params, "", "User: "+user)
	}
	var asked struct {
		Result struct {
			InputRequests map[string]any
			RequestState  string
		}
	}
	if err := json.Unmarshal([]byte(post("ann", "pay", `"arguments":{"sum":9007199254740993,"to":2}`)[4:]), &asked); err != nil || len(asked.Result.InputRequests) != 1 {
		t.Fatalf("got %+v, %v", asked, err)
	}
	var answer string
	for key := range asked.Result.InputRequests {
		answer = fmt.Sprintf(`,"inputResponses":{%q:{"action":"accept"}}`, key)
	}
	args, state := `"arguments": {"to":2, "sum":9007199254740993}`, fmt.Sprintf(`,"requestState":%q`, asked.Result.RequestState)
	for _, c := range [][4]string{
		{"ann", "pay", args + answer, "input_required"}, // an answer with no state
		{"bob", "pay", args + answer + state, "invalid requestState"},
		{"ann", "other", args + answer + state, "invalid requestState"},
		{"ann", "pay", `"arguments":{"sum":9007199254740992,"to":2}` + answer + state, "invalid requestState"},
		{"ann", "pay", args + answer + state, `"text":"1"`},
		{"ann", "pay", args + answer + state, "used already"},
	} {
		check.Holds(t, post(c[0], c[1], c[2]), c[3])
	}
	check.Same(t, acted.Load(), "1")
}

func TestGatewayCancelsUpstream(t *testing.T) {
	journal := filepath.Join(t.TempDir(), "journal")
	eachPairing(t, mcptest.Options{Journal: journal}, func(t *testing.T, url, era string) {
		ctx, cancel := context.WithCancel(t.Context())
		go callMCP(ctx, dialMCP(t, url, era, "", nil), "up_sleep", map[string]any{"ms": 60_000, "id": t.Name()})
		check.Eventually(t, func() bool { return slices.Contains(mcptest.Journal(journal, "call"), t.Name()) })
		cancel()
		check.Eventually(t, func() bool { return slices.Contains(mcptest.Journal(journal, "cancelled"), t.Name()) })
	})
}

func readMCP(t *testing.T, session *mcp.ClientSession, uri string) string {
	result, err := session.ReadResource(t.Context(), &mcp.ReadResourceParams{URI: uri})
	if err != nil {
		return "error: " + err.Error()
	}
	check.Same(t, result.Contents[0].URI, uri)
	return result.Contents[0].Text
}

func promptMCP(t *testing.T, session *mcp.ClientSession, name string) string {
	result, err := session.GetPrompt(t.Context(), &mcp.GetPromptParams{Name: name, Arguments: map[string]string{"who": "you"}})
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Messages[0].Content.(*mcp.TextContent).Text
}

func completeMCP(t *testing.T, session *mcp.ClientSession, ref mcp.CompleteReference) string {
	ref.Type = cmp.Or(ref.Type, "ref/prompt")
	result, err := session.Complete(t.Context(), &mcp.CompleteParams{Ref: &ref, Argument: mcp.CompleteParamsArgument{Name: "who", Value: "x"}})
	if err != nil {
		return "error: " + err.Error()
	}
	return result.Completion.Values[0]
}

func featuresOfMCP(t *testing.T, session *mcp.ClientSession) (all []string) {
	resources, err1 := session.ListResources(t.Context(), nil)
	templates, err2 := session.ListResourceTemplates(t.Context(), nil)
	prompts, err3 := session.ListPrompts(t.Context(), nil)
	if err := cmp.Or(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	for _, r := range resources.Resources {
		all = append(all, r.URI)
	}
	for _, r := range templates.ResourceTemplates {
		all = append(all, r.URITemplate)
	}
	for _, p := range prompts.Prompts {
		all = append(all, p.Name)
	}
	return all
}

func twoServers(t *testing.T) *toolmux.Toolkit {
	return kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{echoTool}, Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{
		"a":   kittest.Stdio(mcptest.Options{Name: "A", Era: mcptest.Old}),
		"a b": kittest.Stdio(mcptest.Options{Name: "B", Era: mcptest.New}),
	}}})
}

func TestGatewayMergesResourcesAndPrompts(t *testing.T) {
	url := serveToolkit(t, twoServers(t), toolmux.ServeOptions{}).URL()
	for _, era := range bothEras {
		updated, opts := make(chan string, 100), &mcp.ClientOptions{}
		opts.ResourceUpdatedHandler = func(_ context.Context, req *mcp.ResourceUpdatedNotificationRequest) { updated <- req.Params.URI }
		session := dialMCP(t, url, era, "", opts)
		check.Same(t, session.InitializeResult().Instructions, "# Server \"a\"\n\nUse A well.\n\n# Server \"a b\"\n\nUse B well.")
		check.Same(t, featuresOfMCP(t, session), "[test://readme toolmux:a+b:test://readme test://items/{id} toolmux:a+b:test://items/{id} a_greet a_b_greet]")
		check.Same(t, readMCP(t, session, "test://readme"), "A test://readme")
		check.Same(t, readMCP(t, session, "toolmux:a+b:test://items/7"), "B test://items/7")
		check.Holds(t, readMCP(t, session, "test://absent"), "error: ", "not found")
		for tool, want := range map[string]string{"a_link": "A test://items/8", "a_b_link": "B test://items/8"} {
			check.Same(t, readMCP(t, session, callMCP(t.Context(), session, tool, map[string]any{"url": "test://items/8"})), want)
		}
		check.Same(t, promptMCP(t, session, "a_b_greet"), "B greets you")
		check.Holds(t, promptMCP(t, session, "greet"), `unknown prompt "greet"`)
		check.Same(t, completeMCP(t, session, mcp.CompleteReference{Name: "a_greet"}), "x-A")
		check.Same(t, completeMCP(t, session, mcp.CompleteReference{Type: "ref/resource", URI: "toolmux:a+b:test://items/{id}"}), "x-B")

		for tool, uri := range map[string]string{"a_touch": "test://readme", "a_b_touch": "toolmux:a+b:test://readme"} {
			if err := session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: uri}); err != nil {
				t.Fatal(err)
			}
			check.Eventually(t, func() bool { // a new-era client subscribes in the background
				callMCP(t.Context(), session, tool, map[string]any{"url": "test://readme"})
				return len(updated) > 0 && <-updated == uri
			})
			if err := session.Unsubscribe(t.Context(), &mcp.UnsubscribeParams{URI: uri}); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestGatewayAnnouncesListChanges(t *testing.T) {
	eachPairing(t, mcptest.Options{}, func(t *testing.T, url, era string) {
		var tools, prompts, resources atomic.Bool
		session := dialMCP(t, url, era, "", &mcp.ClientOptions{
			ToolListChangedHandler:     func(context.Context, *mcp.ToolListChangedRequest) { tools.Store(true) },
			PromptListChangedHandler:   func(context.Context, *mcp.PromptListChangedRequest) { prompts.Store(true) },
			ResourceListChangedHandler: func(context.Context, *mcp.ResourceListChangedRequest) { resources.Store(true) },
		})
		grown := 0
		check.Eventually(t, func() bool { // streams open in the background, so one change may not be enough
			grown++
			if grown%20 == 1 {
				callMCP(t.Context(), session, "up_grow", textArgs{fmt.Sprint(era, "-", grown)})
			}
			return tools.Load() && prompts.Load() && resources.Load()
		})
		check.Eventually(t, func() bool { // a remote server tells the load's instance too, which may be the first to announce it
			features := fmt.Sprint(featuresOfMCP(t, session))
			return slices.Contains(listMCP(t, session), "up_"+era+"-1") && strings.Contains(features, "up_"+era+"-1") && strings.Contains(features, "test://"+era+"-1")
		})
	})
}

func TestCallerFindsNoWayToWhatIsNotTheirs(t *testing.T) {
	tk := twoServers(t)
	plain := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	search := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs, MCP: &toolmux.MCPServeConfig{Search: true, AlwaysShow: []string{"a_echo", "a_b_echo"}}}).URL()
	narrowed := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs, MCP: &toolmux.MCPServeConfig{Tools: []string{"a_b_echo"}}}).URL()
	for _, era := range bothEras {
		featuresOfMCP(t, dialMCP(t, plain, era, "root *", nil)) // a wider view is cached first
		for _, c := range [][3]string{{plain, "bob *b/echo", "[a_b_echo]"}, {search, "bob *b/echo", "[search_tools call_tool call_read_only_tool a_b_echo]"}, {narrowed, "root *", "[a_b_echo]"}} {
			session := dialMCP(t, c[0], era, c[1], nil)
			check.Same(t, listMCP(t, session), c[2])
			check.Same(t, callMCP(t.Context(), session, "a_b_echo", textArgs{"hi"}), "hi")
			for _, tool := range []string{"echo", "a_echo", "a_b_pid"} {
				check.Holds(t, callMCP(t.Context(), session, tool, nil), "unknown tool")
				check.Holds(t, callMCP(t.Context(), session, "call_tool", map[string]any{"name": tool}), "unknown tool")
			}
			if found := callMCP(t.Context(), session, "search_tools", map[string]any{"query": "echo pid"}); strings.Contains(found, `"a_echo"`) || strings.Contains(found, "a_b_pid") {
				t.Errorf("search found %s", found)
			}
			check.Same(t, session.InitializeResult().Instructions, "Use B well.")
			check.Same(t, featuresOfMCP(t, session), "[test://readme test://items/{id} a_b_greet]")
			check.Same(t, readMCP(t, session, "test://readme"), "B test://readme")
			check.Holds(t, readMCP(t, session, "toolmux:a:test://readme"), "not found")
			check.Holds(t, promptMCP(t, session, "a_greet"), "unknown prompt")
			check.Holds(t, completeMCP(t, session, mcp.CompleteReference{Name: "a_greet"}), "unknown prompt")
			if era == mcptest.Old {
				check.Holds(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: "toolmux:a:test://readme"}), "not found")
			}
		}
	}
	// In a session, each request has the rights of its own credential, also on the SDK's path.
	session := dialMCP(t, plain, mcptest.Old, "bob *", nil).ID()
	for _, request := range []string{`"tools/call","params":{"name":"echo"}`, `"tools/call","params":{"name":"\u0065cho"}`} {
		got, _ := sendHTTP(t, "POST", plain+"/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":9,"method":`+request+`}`), "User: bob nothing", "Mcp-Session-Id: "+session)
		check.Holds(t, got, "unknown tool")
	}
}

func TestExposedMCPTools(t *testing.T) {
	tools := []toolmux.Tool{echoTool, nil, echoTool, toolSaying("1 odd", "")}
	check.Holds(t, kittest.Names(toolmux.ExposedMCPTools(tools, nil)), "[echo echo_", " _1_odd]")
	check.Same(t, kittest.Names(toolmux.ExposedMCPTools(tools, &toolmux.MCPServeConfig{Tools: []string{"echo", "unknown"}})), "[echo]")
	check.Same(t, kittest.Names(toolmux.ExposedMCPTools(tools, &toolmux.MCPServeConfig{Tools: []string{}})), "[]")
}

func TestGatewayDoesNotPassATaskOffAsAResult(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{Config: &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"up": kittest.Stdio(mcptest.Options{})}}})
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "up_raw", json.RawMessage(`{"data":{"resultType":"later"}}`))), `error: server "up" gave a result of the type "later"`)
	check.Holds(t, kittest.Outcome(tk.Execute(t.Context(), "up_raw", json.RawMessage(`{"data":{"resultType":"task","taskId":"1"}}`))), `error: method not found: "tasks/get"`)
	capabilities := &mcp.ClientCapabilities{Extensions: map[string]any{"io.modelcontextprotocol/tasks": struct{}{}, "other": struct{}{}}}
	session := dialMCP(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.New, "", &mcp.ClientOptions{Capabilities: capabilities})
	check.Holds(t, callMCP(t.Context(), session, "up_inspect", nil), `"extensions":{"other":{}}`)
}

func TestRateLimitCoversReadsAndPrompts(t *testing.T) {
	url := serveToolkit(t, twoServers(t), toolmux.ServeOptions{Auth: func(*http.Request) (toolmux.Caller, error) {
		return toolmux.Caller{Name: "ann", Tools: []string{"*"}, RateLimit: 2}, nil
	}}).URL()
	session := dialMCP(t, url, mcptest.New, "", nil)
	check.Holds(t, readMCP(t, session, "test://readme")+promptMCP(t, session, "a_greet")+readMCP(t, session, "test://readme"), "A test://readmeA greets youerror: ", "2 calls a minute")
}

func TestMissingResourceHasTheCodeOfItsEra(t *testing.T) {
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{}), toolmux.ServeOptions{}).URL()
	check.Holds(t, postMCP(t, url, mcptest.Old, "resources/read", "", `"uri":"a:b"`, ""), `"code":-32002`, `"uri":"a:b"`)
}

func TestGatewayNamesServersThatAreOut(t *testing.T) {
	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	}))
	defer locked.Close()
	tk := kittest.Load(t, kittest.Servers{
		"up": kittest.Stdio(mcptest.Options{}), "db": kittest.Stdio(mcptest.Options{Needs: "missing"}), "my crm": {URL: locked.URL},
	}, toolmux.LoadOptions{})
	const failed, signIn = `server "db" has failed`, `server "my crm" needs a sign-in`
	for _, c := range []struct {
		tools, exposed []string
		want           string // whether it learns of db, of the crm, and of up_echo
	}{
		{[]string{"*"}, nil, "[true true true]"},
		{[]string{"db/read_*"}, nil, "[true false false]"},
		{[]string{"up/*"}, nil, "[false false true]"},
		{[]string{"*"}, []string{"up_echo", "db_read"}, "[true false true]"},
	} {
		url := serveToolkit(t, tk, toolmux.ServeOptions{
			MCP:  &toolmux.MCPServeConfig{Tools: c.exposed},
			Auth: func(*http.Request) (toolmux.Caller, error) { return toolmux.Caller{Name: "ann", Tools: c.tools}, nil },
		}).URL()
		for _, era := range bothEras {
			session := dialMCP(t, url, era, "", nil)
			says := func(tool, part string) bool {
				_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
				if strings.Contains(fmt.Sprint(err), "the database is missing") {
					t.Errorf("a server's stderr has reached a client: %v", err)
				}
				return strings.Contains(fmt.Sprint(err), part)
			}
			suggested, instructions := says("up_ecoh", `did you mean "up_echo"?`), session.InitializeResult().Instructions
			check.Same(t, []bool{says("db_read", failed), says("my_crm_find", signIn), suggested}, c.want)
			check.Same(t, []bool{strings.Contains(instructions, failed), strings.Contains(instructions, signIn), suggested}, c.want)
		}
	}

	url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
	for endpoint, want := range map[string]string{"db": "[true false]", "up": "[false false]"} {
		session := connectMCP(t, &mcp.StreamableClientTransport{Endpoint: url + "/mcp/" + endpoint, MaxRetries: -1}, mcptest.Old, nil)
		said := session.InitializeResult().Instructions + callMCP(t.Context(), session, "read", nil)
		check.Same(t, []bool{strings.Count(said, failed) == 2, strings.Contains(said, "crm")}, want)
	}
}

func TestClientsListsBothEras(t *testing.T) {
	tk := kittest.Open(t, toolmux.Options{})
	url := serveToolkit(t, tk, toolmux.ServeOptions{
		Auth: func(*http.Request) (toolmux.Caller, error) {
			return toolmux.Caller{Name: "ann", Tools: []string{"*"}}, nil
		},
	}).URL()
	old := dialMCP(t, url, mcptest.Old, "", nil)
	for range 2 {
		postMCP(t, url, mcptest.New, "tools/list", "", "", `"io.modelcontextprotocol/clientInfo":{"name":"editor","version":"1"}`)
	}
	var seen []string
	for _, c := range tk.Clients() {
		seen = append(seen, fmt.Sprint(c.Name == "editor", " ", c.Caller, " ", c.ProtocolVersion, " ", c.Session))
	}
	check.Same(t, slices.Sorted(slices.Values(seen)), "[false ann 2025-11-25 true true ann 2026-07-28 false]")
	old.Close()
	check.Eventually(t, func() bool { return len(tk.Clients()) == 1 })
}

// appServer has a tool with an unlisted page, for clients that show pages, and a tool for that page alone.
func appServer(name string) toolmux.ServerConfig {
	server := mcp.NewServer(&mcp.Implementation{Name: name}, &mcp.ServerOptions{Capabilities: &mcp.ServerCapabilities{Resources: &mcp.ResourceCapabilities{}}})
	add := func(tool string, ui map[string]any) {
		server.AddTool(&mcp.Tool{Name: tool, Description: "Weather.", InputSchema: json.RawMessage(`{"type":"object"}`), Meta: mcp.Meta{"ui": ui}},
			func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: name + " " + tool}}}, nil
			})
	}
	add("show", map[string]any{"resourceUri": "ui://weather/page.html"})
	add("poll", map[string]any{"visibility": []string{"app"}})
	add("only_"+name, map[string]any{"visibility": []string{"app"}})
	add("think_"+name, map[string]any{"visibility": []string{"model"}})
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if read, ok := req.(*mcp.ReadResourceRequest); ok {
				return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: read.Params.URI, Text: name + "'s page"}}}, nil
			}
			if list, ok := req.(*mcp.ListToolsRequest); ok && list.ClientCapabilities().Extensions["io.modelcontextprotocol/ui"] == nil {
				return &mcp.ListToolsResult{Tools: []*mcp.Tool{}}, nil
			}
			return next(ctx, method, req)
		}
	})
	return toolmux.ServerConfig{Server: server}
}

func appHost() *mcp.ClientOptions {
	opts := plainClient()
	opts.Capabilities.AddExtension("io.modelcontextprotocol/ui", map[string]any{"mimeTypes": []string{"text/html;profile=mcp-app"}})
	return opts
}

func TestApps(t *testing.T) {
	t.Parallel()
	tk := kittest.Load(t, kittest.Servers{"a": appServer("a"), "b c": appServer("b")}, toolmux.LoadOptions{})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	search := serveToolkit(t, tk, toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Search: true}}).URL()
	const forModels = "[a_show a_think_a b_c_show b_c_think_b]"
	check.Same(t, kittest.Names(tk.Tools()), forModels)
	check.Holds(t, kittest.Call(t.Context(), tk, "a_poll", `{}`), "unknown tool")
	for _, era := range bothEras {
		plain, host := dialMCP(t, url, era, "ann", plainClient()), dialMCP(t, url, era, "ann", appHost())
		check.Holds(t, host.InitializeResult().Capabilities.Extensions, "io.modelcontextprotocol/ui")
		check.Same(t, listMCP(t, plain), forModels)
		check.Holds(t, callMCP(t.Context(), plain, "a_poll", nil), "unknown tool")
		check.Holds(t, listMCP(t, host), "a_poll", "b_c_poll")
		check.Same(t, callMCP(t.Context(), host, "b_c_poll", nil), "b poll")
		check.Same(t, callMCP(t.Context(), host, "only_b", nil), "b only_b")
		check.Holds(t, callMCP(t.Context(), host, "think_a", nil), "unknown tool")
		check.Holds(t, callMCP(t.Context(), host, "poll", nil), "a_poll, b_c_poll")
		check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "bob a/*", appHost()), "only_b", nil), "unknown tool")

		pages := map[string]string{}
		for _, tool := range check.Must(host.ListTools(t.Context(), nil))(t).Tools {
			pages[tool.Name], _ = tool.Meta["ui"].(map[string]any)["resourceUri"].(string)
		}
		check.Same(t, pages["a_show"]+" "+pages["b_c_show"], "ui://weather/page.html ui://toolmux/b+c/weather/page.html")
		check.Holds(t, readMCP(t, host, pages["b_c_show"]), "b's page")
		check.Same(t, callMCP(t.Context(), host, "poll", nil), "b poll")
		check.Holds(t, readMCP(t, host, pages["a_show"]), "a's page")
		check.Holds(t, callMCP(t.Context(), host, "poll", nil), "could be any of")

		searcher := dialMCP(t, search, era, "", appHost())
		if found := callMCP(t.Context(), searcher, "search_tools", map[string]any{"query": "weather poll"}); strings.Contains(found, "_poll") || !strings.Contains(found, "a_show") {
			t.Errorf("a search found %s", found)
		}
		check.Holds(t, callMCP(t.Context(), searcher, "call_tool", map[string]any{"name": "a_poll"}), "unknown tool")
		check.Same(t, callMCP(t.Context(), searcher, "only_a", nil), "a only_a")
	}
}

// A taskClient speaks tasks, for which the SDK has no client.
type taskClient struct {
	t                 *testing.T
	url, era, headers string
	session           string
}

func newTaskClient(t *testing.T, url, era, user string) *taskClient {
	c := &taskClient{t: t, url: url, era: era, headers: "User: " + user}
	if era == mcptest.Old {
		reply, header := c.post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{}},"clientInfo":{"name":"c","version":"1"}}}`)
		check.Holds(t, reply, `"tasks":{"list":{},"cancel":{},"requests":{"tools":{"call":{}}}}`)
		c.session = header.Get("Mcp-Session-Id")
	}
	return c
}

func (c *taskClient) post(body string, headers ...string) (string, http.Header) {
	if c.session != "" {
		headers = append(headers, "Mcp-Session-Id: "+c.session)
	}
	headers = append(headers, c.headers, "Content-Type: application/json", "Accept: application/json, text/event-stream", "Mcp-Protocol-Version: "+c.era)
	return sendHTTP(c.t, http.MethodPost, c.url+"/mcp", strings.NewReader(body), headers...)
}

// send sends a request about a tool or a task. more is further params.
func (c *taskClient) send(method, name, more string) string {
	params := fmt.Sprintf(`%q:%q%s`, map[bool]string{true: "name", false: "taskId"}[method == "tools/call"], name, more)
	if c.era == mcptest.New {
		params += `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",` +
			`"io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}`
	}
	reply, _ := c.post(fmt.Sprintf(`{"jsonrpc":"2.0","id":"%s","method":%[1]q,"params":{%s}}`, method, params), "Mcp-Method: "+method, "Mcp-Name: "+name)
	return reply
}

func (c *taskClient) start(tool, args string) (id string) {
	if c.era == mcptest.Old {
		args += `,"task":{"ttl":1000}`
	}
	reply := c.send("tools/call", tool, `,"arguments":`+args)
	m := regexp.MustCompile(`"taskId":"(\w+)"`).FindStringSubmatch(reply)
	if m == nil {
		c.t.Fatalf("no task came: %s", reply)
	}
	return m[1]
}

func (c *taskClient) await(id, want string) (status string) {
	check.Eventually(c.t, func() bool {
		status = c.send("tasks/get", id, "")
		return strings.Contains(status, want)
	})
	return status
}

// A job is a long tool that a test steers.
type job struct{ release, cancelled chan struct{} }

func (j job) tool() toolmux.Tool {
	return toolmux.NativeTool("job", "Takes long.", func(ctx context.Context, in struct {
		Ask bool `json:"ask,omitempty"`
	}) (string, error) {
		if in.Ask {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestQuestion, Message: "Which?"})
			return string(answer.Content), err
		}
		toolmux.ReportProgress(ctx, toolmux.Progress{Progress: 1, Message: "half way"})
		select {
		case <-j.release:
		case <-ctx.Done():
			j.cancelled <- struct{}{}
		}
		return "done", nil
	}, toolmux.AsTask())
}

// eachTaskRoute serves a job by itself, and from behind a second gateway that is a server of either era.
func eachTaskRoute(t *testing.T, test func(t *testing.T, tk *toolmux.Toolkit, j job)) {
	t.Parallel()
	for _, behind := range []string{"", mcptest.Old, mcptest.New} {
		t.Run("behind "+behind, func(t *testing.T) {
			t.Parallel()
			j := job{make(chan struct{}, 1), make(chan struct{}, 1)}
			tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool(), echoTool}})
			if behind != "" {
				server := toolmux.ServerConfig{URL: serveToolkit(t, tk, toolmux.ServeOptions{}).URL() + "/mcp", ProtocolVersion: behind, Prefix: new("")}
				tk = kittest.Load(t, kittest.Servers{"s": server}, toolmux.LoadOptions{})
			}
			test(t, tk, j)
		})
	}
}

func TestTasks(t *testing.T) {
	for _, era := range bothEras {
		t.Run(era, func(t *testing.T) {
			eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, j job) {
				url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
				ann, bob := newTaskClient(t, url, era, "ann"), newTaskClient(t, url, era, "bob")
				check.Holds(t, ann.send("tools/call", "echo", `,"arguments":{"text":"at once"}`), "at once")
				id := ann.start("job", `{}`)
				ann.await(id, `"statusMessage":"half way"`)
				for _, method := range []string{"tasks/get", "tasks/cancel"} {
					check.Holds(t, bob.send(method, id, ""), "-32602", "unknown task")
				}
				j.release <- struct{}{}
				if status := ann.await(id, `"status":"completed"`); era == mcptest.New {
					check.Holds(t, status, `"text":"done"`)
				} else {
					check.Holds(t, ann.send("tasks/result", id, ""), `"text":"done"`, `related-task":{"taskId":"`+id)
					check.Holds(t, ann.send("tasks/list", "", ""), id)
					check.Holds(t, bob.send("tasks/list", "", ""), `"tasks":[]`)
					check.Holds(t, ann.send("tasks/cancel", id, ""), "has ended")
				}

				id = ann.start("job", `{}`)
				ann.await(id, "half way")
				ann.send("tasks/cancel", id, "")
				check.Receive(t, j.cancelled)
				check.Holds(t, ann.send("tasks/get", id, ""), `"status":"cancelled"`)
			})
		})
	}
}

func TestATaskAsks(t *testing.T) {
	eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, _ job) {
		url := serveToolkit(t, tk, toolmux.ServeOptions{}).URL()
		c := newTaskClient(t, url, mcptest.New, "")
		id := c.start("job", `{"ask":true}`)
		key := regexp.MustCompile(`"inputRequests":\{("[^"]+")`).FindStringSubmatch(c.await(id, "Which?"))[1]
		c.send("tasks/update", id, `,"inputResponses":{"other":{"action":"decline"},`+key+`:{"action":"accept","content":{"answer":"red"}}}`)
		check.Holds(t, c.await(id, `"status":"completed"`), "red")

		for _, era := range bothEras { // a client without tasks gets an ordinary call
			check.Holds(t, callMCP(t.Context(), dialMCP(t, url, era, "", answering("ann")), "job", map[string]any{"ask": true}), "ann:", "Which?")
		}
	})
}

func TestATaskGoesOnWithTheRightsOfItsAnswer(t *testing.T) {
	t.Parallel()
	tk := kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{toolSaying("wipe", "wiped")}, Config: &toolmux.Config{Rules: []toolmux.Rule{{Action: toolmux.RuleAsk}}}})
	url := serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL()
	for user, want := range map[string]string{"ann": "wiped", "ann other": "unknown tool"} {
		id := newTaskClient(t, url, mcptest.Old, "ann").start("wipe", `{}`)
		later := newTaskClient(t, url, mcptest.New, user)
		key := regexp.MustCompile(`"inputRequests":\{("[^"]+")`).FindStringSubmatch(later.await(id, "Run wipe"))[1]
		later.send("tasks/update", id, `,"inputResponses":{`+key+`:{"action":"accept"}}`)
		check.Eventually(t, func() bool { return !strings.Contains(later.send("tasks/get", id, ""), `"status":"working"`) })
		check.Holds(t, later.send("tasks/get", id, ""), want)
	}
}

// waitingServer asks a question in the old way, and reports when its call is cancelled.
func waitingServer(cancelled chan<- struct{}) toolmux.ServerConfig {
	server := mcp.NewServer(&mcp.Implementation{Name: "waits"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "job"}, func(ctx context.Context, req *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		_, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Which?", RequestedSchema: json.RawMessage(`{"type":"object","properties":{}}`)})
		cancelled <- struct{}{}
		return nil, nil, err
	})
	return toolmux.ServerConfig{Server: server, ProtocolVersion: mcptest.Old, Prefix: new("")}
}

func TestCancellingATaskAtItsQuestionFreesTheServer(t *testing.T) {
	t.Parallel()
	for _, behind := range []string{"", mcptest.Old, mcptest.New} {
		cancelled := make(chan struct{}, 1)
		tk := kittest.Load(t, kittest.Servers{"s": waitingServer(cancelled)}, toolmux.LoadOptions{})
		if behind != "" { // a second gateway is a server that makes a task of the call
			job := toolmux.NativeTool("job", "Asks.", func(ctx context.Context, _ struct{}) (*toolmux.Result, error) {
				return tk.Execute(ctx, "job", nil)
			}, toolmux.AsTask())
			url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{job}}), toolmux.ServeOptions{}).URL()
			cancelAtQuestion(t, kittest.Load(t, kittest.Servers{"s": {URL: url + "/mcp", ProtocolVersion: behind, Prefix: new("")}}, toolmux.LoadOptions{}))
		} else {
			cancelAtQuestion(t, tk)
		}
		check.Receive(t, cancelled)
	}
}

func cancelAtQuestion(t *testing.T, tk *toolmux.Toolkit) {
	c := newTaskClient(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.Old, "")
	id := c.start("job", `{}`)
	c.await(id, `"status":"input_required"`)
	check.Holds(t, c.send("tasks/cancel", id, ""), `"status":"cancelled"`)
}

func TestReplicasOfferNoTasks(t *testing.T) {
	j := job{release: make(chan struct{})}
	close(j.release)
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{MCP: &toolmux.MCPServeConfig{Stateless: true}}).URL()
	check.Holds(t, newTaskClient(t, url, mcptest.New, "").send("tools/call", "job", ""), `"text":"done"`)
}

func TestARetiringServerFinishesItsTasks(t *testing.T) {
	eachTaskRoute(t, func(t *testing.T, tk *toolmux.Toolkit, j job) {
		c := newTaskClient(t, serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), mcptest.Old, "")
		id := c.start("job", `{}`)
		c.await(id, "half way")
		check.Same(t, tk.Reload(t.Context(), nil), "<nil>")
		j.release <- struct{}{}
		check.Holds(t, c.send("tasks/result", id, ""), `"text":"done"`)
	})
}

func TestATaskAtItsQuestionKeepsItsInstance(t *testing.T) {
	t.Parallel()
	gateway := func() toolmux.ServerConfig {
		url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{job{}.tool(), echoTool}}), toolmux.ServeOptions{}).URL()
		return toolmux.ServerConfig{URL: url + "/mcp", ProtocolVersion: mcptest.New, Prefix: new(""), MaxInstances: 1}
	}
	tk := loadOne(t, gateway())
	ann := newTaskClient(t, serveToolkit(t, tk, toolmux.ServeOptions{Auth: userIs}).URL(), mcptest.New, "ann")
	echo := func() string { return kittest.Call(asCaller(t, "bob"), tk, "echo", `{"text":"it ran"}`) }
	answerAfter := func(meanwhile func()) {
		id := ann.start("job", `{"ask":true}`)
		key := regexp.MustCompile(`"inputRequests":\{("[^"]+")`).FindStringSubmatch(ann.await(id, "Which?"))[1]
		meanwhile()
		ann.send("tasks/update", id, `,"inputResponses":{`+key+`:{"action":"accept","content":{"answer":"red"}}}`)
		check.Holds(t, ann.await(id, `"status":"completed"`), "red")
	}
	answerAfter(func() { check.Holds(t, echo(), "instances are busy") })
	check.Equal(t, echo(), "it ran")
	answerAfter(func() { reloadTo(t, tk, toolmux.Config{MCPServers: kittest.Servers{"s": gateway()}}) })

	id := ann.start("job", `{"ask":true}`)
	ann.await(id, "Which?")
	ann.send("tasks/cancel", id, "")
	check.Eventually(t, func() bool { return echo() == "it ran" })
}

// A call that did not run may be made again, as it is after a caller's sign-in.
func TestALostTaskIsNoCallThatDidNotRun(t *testing.T) {
	t.Parallel()
	j := job{make(chan struct{}), make(chan struct{}, 1)}
	expiring := func(r *http.Request) (toolmux.Caller, error) {
		if r.Header.Get("Mcp-Method") == "tasks/get" {
			return toolmux.Caller{}, errors.New("the token has expired")
		}
		return toolmux.Caller{}, nil
	}
	url := serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{Auth: expiring}).URL()
	result := check.Must(loadOne(t, toolmux.ServerConfig{URL: url + "/mcp"}).Execute(t.Context(), "s_job", nil))(t)
	check.Holds(t, result.Text(), "outcome is unknown")
	check.Equal(t, strings.Contains(result.Text(), "did not run"), false)
	check.Equal(t, errors.Is(result.Err(), toolmux.ErrSignInNeeded), false)

	url = serveToolkit(t, kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{j.tool()}}), toolmux.ServeOptions{}).URL()
	check.Receive(t, j.cancelled)
	limited := loadOne(t, toolmux.ServerConfig{URL: url + "/mcp", MaxCallTime: 300 * time.Millisecond})
	check.Holds(t, kittest.Call(t.Context(), limited, "s_job", `{}`), "maxCallTime", "outcome is unknown")
}

func TestATaskFindsItsToolAsACallDoes(t *testing.T) {
	t.Parallel()
	refused := make(chan string, 1)
	tk := kittest.Open(t, toolmux.Options{
		Config: &toolmux.Config{MCPServers: kittest.Servers{"a": appServer("a")}},
		Tools:  []toolmux.Tool{bareTool{Name: "schemaless"}},
		OnEvent: func(_ context.Context, e toolmux.Event) {
			if e.Outcome == toolmux.OutcomeDenied {
				refused <- e.Call.Tool.Name
			}
		},
	})
	c := &taskClient{t: t, url: serveToolkit(t, tk, toolmux.ServeOptions{}).URL(), era: mcptest.Old, headers: "User: "}
	_, header := c.post(`{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25",` +
		`"capabilities":{"extensions":{"io.modelcontextprotocol/ui":{}}},"clientInfo":{"name":"c","version":"1"}}}`)
	c.session = header.Get("Mcp-Session-Id")
	check.Holds(t, c.send("tasks/result", c.start("poll", `{}`), ""), "a poll")
	c.await(c.start("schemaless", `{}`), `"status":"completed"`)
	check.Holds(t, c.send("tools/call", "missing", `,"task":{}`), "-32602", "unknown tool")
	check.Same(t, check.Receive(t, refused), "missing")
}
