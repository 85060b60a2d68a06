package toolmux_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/modelrules"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

type llmTurn = modeltest.Turn

// llmStyles runs a test for each style, with and without streaming.
func llmStyles(t *testing.T, test func(*testing.T, toolmux.LLMConfig)) {
	for _, style := range modeltest.Styles {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/stream=%v", style, stream), func(t *testing.T) {
				test(t, toolmux.LLMConfig{Style: style, Params: fmt.Appendf(nil, `{"stream":%v}`, stream)})
			})
		}
	}
}

// llmModel returns a model whose server gives the turns.
func llmModel(t testing.TB, config toolmux.LLMConfig, turns ...llmTurn) (toolmux.Model, *modeltest.Server) {
	t.Helper()
	server := modeltest.Start(t, config.Style, modeltest.Turns(turns...))
	config.BaseURL, config.Model = server.URL, "scripted"
	model, err := toolmux.NewModel(config)
	if err != nil {
		t.Fatal(err)
	}
	return model, server
}

func llmCalls(nameAndArgs ...string) (calls []modeltest.Call) {
	for pair := range slices.Chunk(nameAndArgs, 2) {
		calls = append(calls, modeltest.Call{Name: pair[0], Args: pair[1]})
	}
	return calls
}

func llmPNG(height int) []byte {
	var b bytes.Buffer
	_ = png.Encode(&b, image.NewGray(image.Rect(0, 0, 1, height)))
	return b.Bytes()
}

func TestLLMRunsToolsAndReplaysReasoning(t *testing.T) {
	llmStyles(t, func(t *testing.T, config toolmux.LLMConfig) {
		const thought, answer = "Hmm: \"<a>\" & é 😀\n\u2028", "It is 3 & \"7\" 😀."
		model, server := llmModel(t, config,
			llmTurn{Reasoning: thought, Text: "Adding.", Calls: llmCalls("add", `{"a": 1, "b": 2}`, "add", `{"a":3,"b":4}`)},
			llmTurn{Reasoning: "More.", Calls: llmCalls("missing", ``)},
			llmTurn{Reasoning: "Enough.", Text: answer})
		client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model, System: "Be brief."}
		pieces, result, err := loopStream(t.Context(), client, toolmux.Input{Prompt: "Add."})
		if err != nil || result.Text != answer || result.Stop != toolmux.StopDone {
			t.Fatalf("got %+v, %v", result, err)
		}
		if want := (toolmux.Usage{InputTokens: 300, OutputTokens: 60, CachedTokens: 120, ReasoningTokens: 15}); result.Usage != want {
			t.Errorf("usage = %+v", result.Usage)
		}
		if got := strings.Join(pieces[toolmux.EventText], ""); got != "Adding."+answer {
			t.Errorf("streamed text = %q", got)
		}
		if got := strings.Join(pieces[toolmux.EventReasoning], ""); strings.Contains(string(config.Params), "true") && got != thought+"More.Enough." {
			t.Errorf("streamed reasoning = %q", got)
		}
		second := server.Requests()[1]
		if second.System != "Be brief." || second.Messages[2].Text != "3" || second.Messages[3].Text != "7" || !slices.Equal(second.Tools, []string{"add"}) {
			t.Errorf("the second request is %s", second.Body)
		}
		// The server checks the reasoning again, now that it has been through JSON.
		loopRun(t, client, toolmux.Input{Prompt: "Again.", Conversation: loopReload(t, result.Conversation)})
	})
}

func TestLLMServersRefuseWhatProvidersRefuse(t *testing.T) {
	edits := map[string]func(*toolmux.ModelRequest){
		"no tool result":  func(r *toolmux.ModelRequest) { r.Messages = r.Messages[:2] },
		"answers no call": func(r *toolmux.ModelRequest) { r.Messages[2].CallID = "other" },
		"reasoning":       func(r *toolmux.ModelRequest) { r.Messages[1].Raw = nil },
	}
	for _, style := range modeltest.Styles {
		for want, edit := range edits {
			model, _ := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Reasoning: "Hmm.", Calls: llmCalls("add", `{"a":1,"b":2}`)})
			client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model, BeforeModel: func(_ context.Context, r *toolmux.ModelRequest) error {
				if len(r.Messages) > 1 {
					edit(r)
				}
				return nil
			}}
			_, err := client.Run(t.Context(), toolmux.Input{Prompt: "Add."})
			if failure, _ := errors.AsType[*toolmux.ModelError](err); failure == nil || failure.StatusCode != http.StatusBadRequest || !strings.Contains(failure.Message, want) {
				t.Errorf("%s: got %v, want a 400 with %q", style, err, want)
			}
		}
	}
}

func TestLLMShowsImages(t *testing.T) {
	shot := toolmux.NativeTool("shot", "", func(context.Context, struct{}) (*toolmux.Result, error) {
		return toolmux.NewResult(
			toolmux.Content{Type: "image", MIMEType: "image/jpeg", Data: llmPNG(1)}, // the label is wrong
			toolmux.Content{Type: "resource", URI: "file:///a.png", MIMEType: "image/png", Data: llmPNG(2)},
			toolmux.Content{Type: "image", MIMEType: "image/svg+xml", Data: []byte("<svg/>")},
			toolmux.Content{Type: "image", MIMEType: "image/png", Data: llmPNG(8001)},
			toolmux.Content{Type: "image", MIMEType: "image/png", Data: append(llmPNG(1), make([]byte, 4<<20)...)},
		), nil
	})
	for _, style := range modeltest.Styles {
		model, server := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Calls: llmCalls("shot", "{}", "add", `{"a":1,"b":1}`)}, llmTurn{Text: "Seen."})
		loopRun(t, &toolmux.Client{Toolkit: loopToolkit(t, shot, loopAdd()), Model: model}, toolmux.Input{Images: []toolmux.Image{llmPNG(1)}})
		messages, holder := server.Requests()[1].Messages, 2
		if style == "openai" {
			holder = 4
		}
		if messages[0].Images != 1 || messages[holder].Images != 2 || !strings.HasSuffix(messages[2].Text, "format: 3]") {
			t.Errorf("%s: the model saw %+v", style, messages)
		}
	}
}

func TestLLMBrokenTurnsRunNoToolAndCanBeContinued(t *testing.T) {
	tests := []struct {
		turn llmTurn
		stop toolmux.StopReason
	}{
		{llmTurn{Reasoning: "Hmm.", Calls: llmCalls("wipe", `{"dir":"/tmp/a"}`, "wipe", `{"dir":"/`), CutOff: true}, toolmux.StopLength},
		{llmTurn{Calls: llmCalls("wipe", ``), CutOff: true}, toolmux.StopLength},
		{llmTurn{Reasoning: "Hmm, on and", CutOff: true}, toolmux.StopLength},
		{llmTurn{Text: "No.", Calls: llmCalls("wipe", `{}`), Refused: true}, toolmux.StopRefused},
		{llmTurn{}, toolmux.StopDone},
	}
	llmStyles(t, func(t *testing.T, config toolmux.LLMConfig) {
		tk := loopToolkit(t, toolmux.NativeTool("wipe", "", func(context.Context, map[string]any) (string, error) {
			t.Error("the tool ran")
			return "", nil
		}))
		for _, test := range tests {
			model, _ := llmModel(t, config, test.turn, llmTurn{Text: "Fine."})
			client := &toolmux.Client{Toolkit: tk, Model: model}
			result := loopRun(t, client, toolmux.Input{Prompt: "Go."})
			if result.Stop != test.stop {
				t.Errorf("%+v stopped with %q", test.turn, result.Stop)
			}
			loopRun(t, client, toolmux.Input{Prompt: "Go on.", Conversation: loopReload(t, result.Conversation)})
		}
	})
}

func TestLLMBadArgumentsAndEmptyResultsGoBackToTheModel(t *testing.T) {
	tk := loopToolkit(t, loopAdd(),
		toolmux.NativeTool("quiet", "", func(context.Context, struct{}) (string, error) { return "", nil }),
		toolmux.NativeTool("mute", "", func(context.Context, struct{}) (string, error) { return "", errors.New("") }))
	for _, style := range modeltest.Styles {
		model, server := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Calls: llmCalls("add", `{"a":1,"b":`, "quiet", "", "mute", "")}, llmTurn{Text: "Sorry."})
		loopReload(t, loopRun(t, &toolmux.Client{Toolkit: tk, Model: model}, toolmux.Input{Prompt: "Go."}).Conversation)
		if m := server.Requests()[1].Messages; !strings.Contains(m[2].Text, "invalid arguments") || m[3].Text != "" || !strings.HasPrefix(m[4].Text, "Error") {
			t.Errorf("%s: the model read %+v", style, m)
		}
	}
}

func TestLLMConversationMovesBetweenStyles(t *testing.T) {
	const odd = "functions.add:0/an-id-that-is-much-too-long-for-some-of-the-providers"
	conv := &toolmux.Conversation{Messages: []toolmux.Message{
		{Role: toolmux.RoleUser, Text: "Add."},
		{Role: toolmux.RoleAssistant, Style: "another", Raw: []byte(`[1]`), Calls: []toolmux.ToolCall{{ID: odd, Name: "add"}}},
		{Role: toolmux.RoleTool, CallID: odd, Text: "0"},
	}}
	conv.Messages = append(conv.Messages, conv.Messages[1:]...) // and it repeats
	for _, style := range modeltest.Styles {
		model, server := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Reasoning: "Hmm.", Text: "Adding.", Calls: llmCalls("add", `{"a":1,"b":2}`)}, llmTurn{Text: "3"})
		conv = loopRun(t, &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model}, toolmux.Input{Prompt: "More.", Conversation: conv}).Conversation
		if got, want := len(server.Requests()[1].Messages), len(conv.Messages)-1; got != want {
			t.Errorf("%s saw %d messages, want %d", style, got, want)
		}
	}
}

func TestLLMKeepsPromptAndToolsOnlyWhereThinkingNeedsThem(t *testing.T) {
	for _, style := range modeltest.Styles {
		model, server := llmModel(t, toolmux.LLMConfig{Style: style},
			llmTurn{Reasoning: "Hmm.", Text: "Hello."}, llmTurn{Calls: llmCalls("add", `{"a":1,"b":2}`)}, llmTurn{Text: "It is gone."})
		client := &toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model, System: "old"}
		conv := loopReload(t, loopRun(t, client, toolmux.Input{Prompt: "Hi."}).Conversation)
		client.System = "new"
		result, err := client.Run(toolmux.WithCaller(t.Context(), toolmux.Caller{Tools: []string{}}), toolmux.Input{Prompt: "Add.", Conversation: conv})
		if err != nil || !errors.Is(result.Calls[0].Result.Err(), toolmux.ErrToolNotFound) {
			t.Fatalf("%s: a lost tool gave %+v, %v", style, result, err)
		}
		if r, pinned := server.Requests()[2], style == "anthropic"; (r.System == "old") != pinned || (len(r.Tools) == 1) != pinned {
			t.Errorf("%s: the model saw %q and %q", style, r.System, r.Tools)
		}
	}
}

func TestLLMRetries(t *testing.T) {
	header := func(pairs ...string) http.Header {
		h := http.Header{}
		for pair := range slices.Chunk(pairs, 2) {
			h.Set(pair[0], pair[1])
		}
		return h
	}
	now, call := header("Retry-After-Ms", "1"), llmCalls("add", `{"a":1,"b":2}`)
	tests := []struct {
		turn     llmTurn
		requests int
		want     string
	}{
		{llmTurn{Status: 408, Header: now}, 3, "HTTP 408"},
		{llmTurn{Status: 409, Header: header("Retry-After", "0")}, 3, "HTTP 409"},
		{llmTurn{Status: 429, Header: header("Retry-After", "Mon, 02 Jan 2006 15:04:05 GMT")}, 3, "HTTP 429"},
		{llmTurn{Status: 529, Header: header("Retry-After-Ms", "0.5", "Retry-After", "600")}, 3, "HTTP 529"},
		{llmTurn{Status: 400, Header: header("X-Should-Retry", "true", "Retry-After", "0")}, 3, "HTTP 400"},
		{llmTurn{Status: 500, Header: header("X-Should-Retry", "false")}, 1, "HTTP 500"},
		{llmTurn{Status: 429, Header: header("Retry-After", "1e99")}, 1, "HTTP 429"},
		{llmTurn{Status: 401, Text: "Who?", Header: now}, 1, "Who?"},
		{llmTurn{Calls: call, Fault: modeltest.Overload, Header: now}, 3, "Overloaded"},
		{llmTurn{Calls: call, Fault: modeltest.Disconnect, Header: now}, 3, "broke off"},
	}
	for _, style := range modeltest.Styles {
		for _, test := range tests {
			model, server := llmModel(t, toolmux.LLMConfig{Style: style}, test.turn)
			result, err := (&toolmux.Client{Toolkit: loopToolkit(t, loopAdd()), Model: model}).Run(t.Context(), toolmux.Input{Prompt: "Hi."})
			if n := len(server.Requests()); n != test.requests || !strings.Contains(fmt.Sprint(err), test.want) || len(result.Calls) > 0 {
				t.Errorf("%s, %+v: %d requests, %d calls, %v", style, test.turn, n, len(result.Calls), err)
			}
		}
		model, _ := llmModel(t, toolmux.LLMConfig{Style: style}, llmTurn{Text: "Void", Fault: modeltest.Overload, Header: now}, llmTurn{Text: "Good"})
		pieces, result, err := loopStream(t.Context(), &toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi."})
		if err != nil || result.Text != "Good" || !slices.Equal(pieces[toolmux.EventRetry], []string{"Overloaded"}) {
			t.Errorf("%s: after an overload: %v, %q, %v", style, pieces, result.Text, err)
		}
	}
}

func TestLLMStopsWaiting(t *testing.T) {
	hang := llmTurn{Text: "So", Fault: modeltest.Hang}
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "openai", Timeout: 50 * time.Millisecond, MaxRetries: -1}, hang)
	if _, err := (&toolmux.Client{Model: model}).Run(t.Context(), toolmux.Input{Prompt: "Hi."}); !strings.Contains(fmt.Sprint(err), "silent for 50ms") {
		t.Errorf("a silent server gave %v", err)
	}
	// Neither a stream nor a backoff outlasts its listener.
	for _, turn := range []llmTurn{hang, {Status: 503, Header: http.Header{"Retry-After": {"100"}}}} {
		model, server := llmModel(t, toolmux.LLMConfig{Style: "anthropic"}, turn)
		for _, err := range (&toolmux.Client{Model: model}).Stream(t.Context(), toolmux.Input{Prompt: "Hi."}) {
			if err != nil {
				t.Error(err)
			}
			break
		}
		if n := len(server.Requests()); n != 1 {
			t.Errorf("%d requests", n)
		}
	}
}

// llmRecorder stands for the network: it notes a request, and opens no connection.
type llmRecorder struct {
	req  *http.Request
	body string
}

func (r *llmRecorder) RoundTrip(req *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	r.req, r.body = req, string(body)
	return &http.Response{StatusCode: http.StatusTeapot, Body: http.NoBody, Request: req}, nil
}

func llmRecord(t *testing.T, config toolmux.LLMConfig, tk *toolmux.Toolkit) (*llmRecorder, error) {
	t.Helper()
	recorder := &llmRecorder{}
	config.Model, config.HTTPClient = "m", &http.Client{Transport: recorder}
	model, err := toolmux.NewModel(config)
	if err != nil {
		t.Fatal(err)
	}
	_, err = (&toolmux.Client{Toolkit: tk, Model: model}).Run(t.Context(), toolmux.Input{Prompt: "Hi."})
	return recorder, err
}

func TestLLMKeyFromTheEnvironmentGoesOnlyToItsProvider(t *testing.T) {
	t.Setenv("OPENAI_API_KEY", "openai-key\n")
	t.Setenv("ANTHROPIC_API_KEY", "anthropic-key")
	t.Setenv("OPENROUTER_API_KEY", "router-key")
	for _, test := range []struct{ style, base, given, url, key string }{
		{"", "", "", "https://api.openai.com/v1/chat/completions", "Bearer openai-key"},
		{"openai-responses", "", "", "https://api.openai.com/v1/responses", "Bearer openai-key"},
		{"anthropic", "", "", "https://api.anthropic.com/v1/messages", "anthropic-key"},
		{"anthropic", "https://api.anthropic.com/v1/", "mine", "https://api.anthropic.com/v1/messages", "mine"},
		{"openai", "https://openrouter.ai/api/v1", "", "https://openrouter.ai/api/v1/chat/completions", "Bearer router-key"},
		{"openai", "https://eu.api.openai.com/v1", "", "https://eu.api.openai.com/v1/chat/completions", "Bearer openai-key"},
		{"openai", "https://notapi.openai.com", "", "https://notapi.openai.com/chat/completions", ""},
		{"openai", "https://a.openai.azure.com/openai/v1", "mine", "https://a.openai.azure.com/openai/v1/chat/completions", "mine"},
		{"openai-responses", "https://a.services.ai.azure.com", "mine", "https://a.services.ai.azure.com/responses", "mine"},
		{"openai", "https://a.openai.azure.com", "eyJ.entra.token", "https://a.openai.azure.com/chat/completions", "Bearer eyJ.entra.token"},
		{"openai", "https://vm.cloudapp.azure.com", "mine", "https://vm.cloudapp.azure.com/chat/completions", "Bearer mine"},
		{"openai", "http://api.openai.com/v1", "", "http://api.openai.com/v1/chat/completions", ""},
		{"openai", "https://api.openai.com:8443", "", "https://api.openai.com:8443/chat/completions", ""},
		{"openai", "https://api.openai.com.example/v1?v=2", "", "https://api.openai.com.example/v1/chat/completions?v=2", ""},
		{"anthropic", "https://models.example/anthropic", "", "https://models.example/anthropic/v1/messages", ""},
	} {
		r, _ := llmRecord(t, toolmux.LLMConfig{Style: test.style, BaseURL: test.base, APIKey: test.given}, nil)
		if key := r.req.Header.Get("Authorization") + r.req.Header.Get("X-Api-Key") + r.req.Header.Get("Api-Key"); key != test.key || r.req.URL.String() != test.url {
			t.Errorf("%+v: sent %q to %s", test, key, r.req.URL)
		}
	}
}

func TestLLMRequestMembers(t *testing.T) {
	const messages = `"messages":[{"role":"user","content":"Hi."}]}`
	for base, want := range map[string]string{
		"":                             `{"model":"m","stream":true,"max_completion_tokens":9,"temperature":0.10,` + messages,
		"https://eu.api.openai.com/v1": `{"model":"m","stream":true,"max_completion_tokens":9,"temperature":0.10,` + messages,
		"https://models.example":       `{"model":"m","stream":true,"max_tokens":9,"temperature":0.10,` + messages,
	} {
		r, _ := llmRecord(t, toolmux.LLMConfig{BaseURL: base, APIKey: "k", MaxTokens: 9, Params: []byte(`{"temperature":0.10,"stream_options":null}`)}, nil)
		if r.body != want {
			t.Errorf("sent %s\nwant %s", r.body, want)
		}
	}
}

func TestLLMTooManyToolsPointsToSearch(t *testing.T) {
	tk := loopToolkit(t, loopMany(129)...)
	if r, err := llmRecord(t, toolmux.LLMConfig{APIKey: "k"}, tk); r.req != nil || !strings.Contains(fmt.Sprint(err), "at most 128 tools, and there are 129: turn on search") {
		t.Errorf("OpenAI: %v", err)
	}
	model, _ := llmModel(t, toolmux.LLMConfig{Style: "openai"}, llmTurn{Text: "Hi."})
	client := &toolmux.Client{Toolkit: tk, Model: model}
	if _, err := client.Run(t.Context(), toolmux.Input{Prompt: "Hi."}); !strings.Contains(fmt.Sprint(err), "turn on search") {
		t.Errorf("another server: %v", err)
	}
	client.Search = true
	loopRun(t, client, toolmux.Input{Prompt: "Hi."})
}

func llmAgainst(t *testing.T, config toolmux.LLMConfig, handler http.HandlerFunc) error {
	t.Helper()
	server := httptest.NewServer(handler)
	defer server.Close()
	config.BaseURL, config.Model, config.MaxRetries = server.URL+"/v1?key=SECRET-query", "m", -1
	model, err := toolmux.NewModel(config)
	if err == nil {
		_, err = (&toolmux.Client{Model: model}).Run(t.Context(), toolmux.Input{Prompt: "Hi."})
	}
	return err
}

func TestLLMErrorsNameTheCauseAndNoKey(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the redirect was followed") }))
	defer other.Close()
	for want, handler := range map[string]http.HandlerFunc{
		"HTTP 403: /v1/": func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, fmt.Sprint(r.URL, r.Header, strings.Repeat(" SECRET-token", 1000)), http.StatusForbidden)
		},
		"bad_key: {{llm apiKey}} is wrong": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			fmt.Fprint(w, `data: {"error":{"code":"bad_key","message":"\u0053ECRET-key is wrong"}}`+"\n\n")
		},
		"HTTP 400: no such model": func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, `[{"error":{"code":400,"message":"no such model"}}]`, http.StatusBadRequest)
		},
		"refused a redirect": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, other.URL, http.StatusTemporaryRedirect)
		},
		"EOF":               func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) },
		"not a JSON object": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<html>") },
		"has no message":    func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "{}") },
	} {
		for _, style := range modeltest.Styles {
			err := llmAgainst(t, toolmux.LLMConfig{Style: style, APIKey: "SECRET-key", Headers: map[string]string{"X-Proxy": "Token SECRET-token"}}, handler)
			if text := fmt.Sprint(err); !strings.Contains(text, want) || strings.Contains(text, "SECRET") || len(text) > 2100 {
				t.Errorf("%s: got %q, want %q", style, text, want)
			}
		}
	}
}

func TestLLMDropsTheMemberThatAModelWithoutReasoningRefuses(t *testing.T) {
	var requests atomic.Int32
	err := llmAgainst(t, toolmux.LLMConfig{Style: "openai-responses"}, func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		var body struct{ Include []string }
		_ = json.NewDecoder(r.Body).Decode(&body)
		if body.Include != nil {
			http.Error(w, `{"error":{"message":"Encrypted content is not supported with this model.","param":"include"}}`, http.StatusBadRequest)
			return
		}
		fmt.Fprint(w, `{"status":"completed","output":[]}`)
	})
	if err != nil || requests.Load() != 2 {
		t.Errorf("%d requests, %v", requests.Load(), err)
	}
}

// llmReplies returns a model whose server answers each body with a function of it.
func llmReplies(t *testing.T, config toolmux.LLMConfig, answer func(body string) (int, string)) toolmux.Model {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		status, reply := answer(string(body))
		w.WriteHeader(status)
		fmt.Fprint(w, reply)
	}))
	t.Cleanup(server.Close)
	config.BaseURL, config.Model = server.URL, "m"
	return check.Must(toolmux.NewModel(config))(t)
}

func TestLLMGoesOnWithAPausedTurn(t *testing.T) {
	const paused = `[{"type":"text","text":"Searching. "},{"type":"server_tool_use","id":"s"}]`
	for _, ends := range []bool{true, false} {
		model := llmReplies(t, toolmux.LLMConfig{Style: "anthropic"}, func(body string) (int, string) {
			if ends && strings.Contains(body, paused) {
				return http.StatusOK, `{"content":[{"type":"text","text":"Found."}],"stop_reason":"end_turn","usage":{"cache_creation_input_tokens":7}}`
			}
			return http.StatusOK, `{"content":` + paused + `,"stop_reason":"pause_turn","usage":{"input_tokens":1}}`
		})
		result := loopRun(t, &toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi."})
		loopReload(t, result.Conversation)
		if ends {
			check.Same(t, fmt.Sprint(result.Text, result.Stop, result.Usage), "Searching. Found.done{8 0 0 7 0}")
		} else {
			check.Equal(t, result.Stop, toolmux.StopLength)
		}
	}
}

func TestLLMReadsOnlyTheFirstOfSeveralChoices(t *testing.T) {
	model := llmReplies(t, toolmux.LLMConfig{Params: []byte(`{"n":2}`)}, func(string) (int, string) {
		return http.StatusOK, `data: {"choices":[{"index":1,"delta":{"content":"B"}},{"index":0,"delta":{"content":"A"},"finish_reason":"stop"}]}`
	})
	check.Same(t, loopRun(t, &toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi."}).Text, "A")
}

func TestLLMShortensDescriptionsForAServerThatRefusesThem(t *testing.T) {
	tk := loopToolkit(t, toolmux.NativeTool("long", strings.Repeat("é", 2000), func(context.Context, struct{}) (string, error) { return "", nil }))
	for _, style := range []string{"openai", "openai-responses"} {
		var lengths []int
		model := llmReplies(t, toolmux.LLMConfig{Style: style}, func(body string) (int, string) {
			lengths = append(lengths, strings.Count(body, "é"))
			if strings.Count(body, "é") > 1024 {
				return http.StatusBadRequest, `{"error":{"message":"Invalid 'tools[0].function.description': string too long.","code":"string_above_max_length"}}`
			}
			return http.StatusOK, `{"choices":[{"message":{"content":"Hi."}}],"output":[]}`
		})
		for range 2 {
			loopRun(t, &toolmux.Client{Toolkit: tk, Model: model}, toolmux.Input{Prompt: "Hi."})
		}
		check.Same(t, lengths, "[2000 1023 1023]")
	}
}

func TestLLMTakesAnotherConnectionIfTheKeptOneIsClosed(t *testing.T) {
	var requests atomic.Int32
	transport := &http.Transport{} // closing any test server closes the idle connections of the default one
	defer transport.CloseIdleConnections()
	model := llmReplies(t, toolmux.LLMConfig{MaxRetries: -1, HTTPClient: &http.Client{Transport: transport}}, func(string) (int, string) {
		if requests.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
		return http.StatusOK, `{"choices":[{"message":{"content":"Hi."}}]}`
	})
	for range 2 {
		loopRun(t, &toolmux.Client{Model: model}, toolmux.Input{Prompt: "Hi."})
	}
}

func TestLLMBadConfig(t *testing.T) {
	t.Setenv("ANTHROPIC_API_KEY", "")
	const base = "https://models.example"
	for want, config := range map[string]toolmux.LLMConfig{
		`style "gemini"`:              {Style: "gemini", Model: "m"},
		"no model":                    {BaseURL: base},
		"must start with http":        {BaseURL: "localhost:11434", Model: "m"},
		"apiKey or ANTHROPIC_API_KEY": {Style: "anthropic", Model: "m"},
		"negative":                    {BaseURL: base, Model: "m", MaxTokens: -1},
		"not an object":               {BaseURL: base, Model: "m", Params: []byte(`[]`)},
		`"tools" comes from`:          {BaseURL: base, Model: "m", Params: []byte(`{"tools":[]}`)},
		"line break":                  {BaseURL: base, Model: "m", APIKey: "SECRET\nkey"},
	} {
		if _, err := toolmux.NewModel(config); !strings.Contains(fmt.Sprint(err), want) || strings.Contains(fmt.Sprint(err), "SECRET") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func ExampleModelError_Is() {
	var err error = &toolmux.ModelError{StatusCode: http.StatusBadRequest, Message: "prompt is too long: 213462 tokens > 200000 maximum"}
	fmt.Println(errors.Is(err, toolmux.ErrContextLength))
	// Output: true
}

func ExampleToAnthropic() {
	type forecast struct {
		City string `json:"city"`
	}
	weather := toolmux.NativeTool("weather", "Get the forecast.", func(_ context.Context, in forecast) (string, error) {
		return "Sunny in " + in.City, nil
	})
	fmt.Printf("%s\n", toolmux.ToAnthropic([]toolmux.Tool{weather})[0])
	// Output:
	// {"name":"weather","description":"Get the forecast.","input_schema":{"type":"object","properties":{"city":{"type":"string"}},"required":["city"],"additionalProperties":false}}
}

// exportEcho has any name and schema, and answers with its arguments.
type exportEcho struct{ name, description, schema string }

func (e exportEcho) Info() toolmux.ToolInfo {
	return toolmux.ToolInfo{Name: e.name, Description: e.description, InputSchema: json.RawMessage(e.schema)}
}

func (exportEcho) Execute(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
	return toolmux.TextResult(string(args)), nil
}

var exporters = map[modelrules.Provider]func([]toolmux.Tool) []json.RawMessage{
	modelrules.OpenAI:          toolmux.ToOpenAI,
	modelrules.OpenAIResponses: toolmux.ToOpenAIResponses,
	modelrules.Anthropic:       toolmux.ToAnthropic,
	modelrules.Gemini:          toolmux.ToGemini,
}

func exportCheck(t *testing.T, tools ...toolmux.Tool) {
	t.Helper()
	for provider, export := range exporters {
		if err := modelrules.Check(provider, export(tools)); err != nil {
			t.Errorf("%s: %v\n%s", provider, err, export(tools))
		}
	}
}

// Each provider named here refuses the schema as it stands, and gets want for it.
var exportRepairs = []struct {
	provider     modelrules.Provider
	schema, want string
}{
	{"openai", `{}`, `{"type":"object","properties":{}}`},
	{"openai", `{"type":"object","properties":{"a":{"type":"array"},"b":{"type":["array","null"]}}}`,
		`{"type":"object","properties":{"a":{"type":"array","items":{}},"b":{"type":["array","null"],"items":{}}}}`},
	{"openai", `{"type":"object","properties":{"pattern":{"pattern":"^(?!x)"},"b":{"pattern":"^a+$"}}}`,
		`{"type":"object","properties":{"pattern":{"description":"Must match ^(?!x)"},"b":{"pattern":"^a+$"}}}`},
	{"openai", `{"type":"object","properties":{"a":{"type":"array","items":[{"type":"int"}],"additionalItems":false}}}`,
		`{"type":"object","properties":{"a":{"type":"array","items":{},"prefixItems":[{"type":"integer"}],"maxItems":1}}}`},
	{"anthropic", `{"type":"object","oneOf":[{"properties":{"k":{"const":1},"a":{}},"required":["k","a"]},{"properties":{"k":{"const":2},"b":{}},"required":["k","b"]}]}`,
		`{"type":"object","properties":{"k":{"anyOf":[{"const":1},{"const":2}]},"a":{},"b":{}},"required":["k"],"description":"Give k and a, or k and b."}`},
	{"anthropic", `{"allOf":[{"$ref":"#/definitions/A"},{"properties":{"a":{"maximum":1.50}},"required":["a"]}],"definitions":{"A":{"properties":{"a":{"type":"number"}}}}}`,
		`{"type":"object","properties":{"a":{"allOf":[{"type":"number"},{"maximum":1.50}]}},"required":["a"]}`},
	{"anthropic", `{"type":"object","properties":{"a":{"minimum":0,"exclusiveMinimum":true,"required":true,"description":null},"b":"string","c":{"type":"any","maxLength":"9"}}}`,
		`{"type":"object","properties":{"a":{"exclusiveMinimum":0},"b":{"type":"string"},"c":{"maxLength":9}},"required":["a"]}`},
	{"anthropic", `{"type":"object","properties":{"a":{"$ref":"https://example.com/a.json"},"b":{"$ref":"#it"},"c":{"$anchor":"it","type":"string","nullable":true}}}`,
		`{"type":"object","properties":{"a":{},"b":{"$ref":"#/$defs/it"},"c":{"type":["string","null"]}},"$defs":{"it":{"type":["string","null"]}}}`},
	{"anthropic", `{"type":"object","properties":{"$top":{}},"required":["$top"],"dependencies":{"$top":["b"]},"default":{"$top":1}}`,
		`{"type":"object","properties":{"top_81bf98e4":{}},"required":["top_81bf98e4"],"default":{"top_81bf98e4":1},"dependentRequired":{"top_81bf98e4":["b"]},"dependentSchemas":{}}`},
	{"gemini", `{"$schema":"http://json-schema.org/draft-07/schema#","type":"object","properties":{"$schema":{}},"required":["a"]}`,
		`{"type":"object","properties":{"$schema":{},"a":{}},"required":["a"]}`},
	{"gemini", `{"type":"object","properties":{"n":{"$ref":"#/$defs/Node","title":"N"}},"$defs":{"Node":{"properties":{"next":{"$ref":"#/$defs/Node"}},"required":["next"]}}}`,
		`{"type":"object","properties":{"n":{"title":"N","anyOf":[{"$ref":"#/$defs/Node"}]}},"$defs":{"Node":{"properties":{"next":{"description":"Has the same form as the enclosing Node."}},"required":["next"]}}}`},
}

func TestExportRepairs(t *testing.T) {
	envelopes := map[modelrules.Provider]string{
		"openai":    `{"type":"function","function":{"name":"t","description":"t","parameters":%s}}`,
		"anthropic": `{"name":"t","description":"t","input_schema":%s}`,
		"gemini":    `{"name":"t","description":"t","parametersJsonSchema":%s}`,
	}
	for _, c := range exportRepairs {
		if modelrules.Check(c.provider, []json.RawMessage{fmt.Appendf(nil, envelopes[c.provider], c.schema)}) == nil {
			t.Errorf("%s takes %s unrepaired", c.provider, c.schema)
		}
		tool := exportEcho{name: "t", schema: c.schema}
		if got := string(exporters[c.provider]([]toolmux.Tool{tool})[0]); got != fmt.Sprintf(envelopes[c.provider], c.want) {
			t.Errorf("%s\n got %s\nwant %s", c.schema, got, c.want)
		}
		exportCheck(t, tool)
	}
}

func TestExportLeavesASoundSchemaAlone(t *testing.T) {
	const schema = `{"type":"object","properties":{"z":{"oneOf":[{"$ref":"#/$defs/A"},{"maximum":9007199254740993}]},"a":{"x-unit":"cm"}},"additionalProperties":true,"$defs":{"A":{"type":"string"}}}`
	for provider, export := range exporters {
		if got := string(export([]toolmux.Tool{exportEcho{name: "t", schema: schema}})[0]); !strings.Contains(got, schema) {
			t.Errorf("%s: %s", provider, got)
		}
	}
}

func TestExportOddTools(t *testing.T) {
	deep := strings.Repeat(`{"properties":{"a":`, 2000) + "{}" + strings.Repeat("}}", 2000)
	exportCheck(t, exportEcho{name: "a b"}, exportEcho{name: "a b"}, exportEcho{name: strings.Repeat("9", 99), schema: "{"},
		exportEcho{name: "deep", schema: deep}, exportEcho{name: "self", schema: `{"$ref":"#"}`})
}

func FuzzExport(f *testing.F) {
	for _, c := range exportRepairs {
		f.Add(c.schema)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		tool := exportEcho{name: "t", schema: schema}
		exportCheck(t, tool)
		if got := toolmux.ToAnthropic([]toolmux.Tool{tool})[0]; !utf8.Valid(got) {
			t.Errorf("not UTF-8: %q", got)
		}
	})
}

func BenchmarkExport(b *testing.B) {
	for _, size := range []int{10, 1000, 10000} {
		var schema strings.Builder
		for i := range size {
			fmt.Fprintf(&schema, `"p[%d]":{"type":"array","description":"Some values."},`, i)
		}
		tools := []toolmux.Tool{exportEcho{name: "t", schema: `{"anyOf":[{"properties":{` + schema.String() + `"z":{"$ref":"#"}}}]}`}}
		for provider, export := range exporters {
			b.Run(fmt.Sprint(provider, "/", size), func(b *testing.B) {
				for b.Loop() {
					export(tools)
				}
			})
		}
	}
}

func TestExportedNamesArriveRestored(t *testing.T) {
	long := strings.Repeat("x", 65)
	tk, _, _ := searchKit(t, toolmux.Options{Tools: []toolmux.Tool{exportEcho{name: "t",
		schema: `{"properties":{"top":{},"$top":{},"城市":{},"` + long + `":{},"list":{"items":{"$ref":"#"}}}}`}}})
	var exported struct {
		Schema struct{ Properties map[string]any } `json:"input_schema"`
	}
	if err := json.Unmarshal(toolmux.ToAnthropic(tk.Tools())[0], &exported); err != nil {
		t.Fatal(err)
	}
	const form = `{ %q: 1.50, "in": [{%[1]q:%q}]}`
	want := map[string]bool{"top": true, "$top": true, "城市": true, long: true, "list": true}
	for alias := range exported.Schema.Properties {
		result, err := tk.Execute(t.Context(), "t", fmt.Appendf(nil, form, alias, alias))
		if err != nil {
			t.Fatal(err)
		}
		maps.DeleteFunc(want, func(name string, _ bool) bool { return result.Text() == fmt.Sprintf(form, name, alias) })
	}
	if len(want) > 0 {
		t.Errorf("never arrived: %v", want)
	}
}

func ExampleToolkit_ExecuteForModel() {
	ctx := context.Background()
	tk, _ := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("time", "Tell the time.", func(context.Context, struct{}) (string, error) { return "noon", nil }),
	}})
	defer tk.Close()
	fmt.Println(tk.ExecuteForModel(ctx, "time", nil))
	fmt.Println(tk.ExecuteForModel(ctx, "call_tool", json.RawMessage(`{"name":"time"}`)))
	fmt.Println(tk.ExecuteForModel(ctx, "date", nil))
	// Output:
	// noon [] false
	// noon [] false
	// unknown tool: "date" [] true
}

func ExampleToolInfo_OpenAISchema() {
	info := toolmux.ToolInfo{InputSchema: json.RawMessage(`{"properties":{"tags":{"type":"array"}}}`)}
	fmt.Printf("%s\n%s\n%s\n", info.OpenAISchema(), info.AnthropicSchema(), info.GeminiSchema())
	// Output:
	// {"properties":{"tags":{"type":"array","items":{}}},"type":"object"}
	// {"properties":{"tags":{"type":"array"}},"type":"object"}
	// {"properties":{"tags":{"type":"array","items":{}}},"type":"object"}
}
