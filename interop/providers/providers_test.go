package providers

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"image"
	"image/png"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// The conversation: a prompt with an image, two calls (one gives an image, and one
// fails), an answer, and a second prompt.
const (
	key, model = "test-key", "scripted"
	maxTokens  = 1000
	system     = "Be brief."
	prompt     = "What is <this> & \"that\"? 😀"
	followUp   = "Thanks."
	about      = "Looks at a thing."
	schema     = `{"type":"object","properties":{"at":{"type":"string"}},"required":["at"]}`
	seen       = "a cat\n[image image/png]"
	failure    = "it is dark"
)

var (
	turns = []modeltest.Turn{
		{Reasoning: "Two things,\nso two calls. é", Text: "Looking.", Calls: []modeltest.Call{{Name: "look", Args: `{"at":"this"}`}, {Name: "look", Args: `{"at":"that"}`}}},
		{Reasoning: "Enough.", Text: "A cat, and darkness. 😀"},
		{Text: "You're welcome."},
	}
	picture = func() []byte {
		var b bytes.Buffer
		_ = png.Encode(&b, image.NewGray(image.Rect(0, 0, 2, 2)))
		return b.Bytes()
	}()
	picture64  = base64.StdEncoding.EncodeToString(picture)
	pictureURL = "data:image/png;base64," + picture64
)

// A read is what an SDK has made of a reply.
type read struct {
	Reasoning, Text string
	Calls           []modeltest.Call
	CutOff          bool
	Usage           [4]int64
}

// An sdk returns a function that asks for the next turn of the conversation, and
// then adds the results of any calls, or else the follow-up.
type sdk func(url string, stream bool) func(context.Context) (read, error)

var sdks = map[string]sdk{"openai": chatSDK, "openai-responses": responsesSDK, "anthropic": anthropicSDK}

func eachSDK(t *testing.T, test func(t *testing.T, style string, stream bool)) {
	for _, style := range modeltest.Styles {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/stream=%v", style, stream), func(t *testing.T) { test(t, style, stream) })
		}
	}
}

func decode[T any](data string) (v T) {
	if err := json.Unmarshal([]byte(data), &v); err != nil {
		panic(err)
	}
	return v
}

// ours holds the conversation through toolmux.
func ours(t *testing.T, style, url string, stream bool) error {
	look, err := toolmux.RawTool(toolmux.ToolInfo{Name: "look", Description: about, InputSchema: []byte(schema)},
		func(_ context.Context, args json.RawMessage) (*toolmux.Result, error) {
			if bytes.Contains(args, []byte("that")) {
				return nil, errors.New(failure)
			}
			return toolmux.NewResult(toolmux.Content{Text: "a cat"}, toolmux.Content{Type: "image", MIMEType: "image/png", Data: picture}), nil
		})
	if err != nil {
		t.Fatal(err)
	}
	llm := &toolmux.LLMConfig{Style: style, BaseURL: url, Model: model, APIKey: key, MaxTokens: maxTokens}
	if !stream {
		llm.Params = []byte(`{"stream":null}`)
	}
	tk, err := toolmux.New(t.Context(), toolmux.Options{Tools: []toolmux.Tool{look}, Config: &toolmux.Config{LLM: llm}})
	if err != nil {
		t.Fatal(err)
	}
	defer tk.Close()
	client := &toolmux.Client{Toolkit: tk, System: system}
	result, err := client.Run(t.Context(), toolmux.Input{Prompt: prompt, Images: []toolmux.Image{picture}})
	if err == nil {
		_, err = client.Run(t.Context(), toolmux.Input{Prompt: followUp, Conversation: result.Conversation})
	}
	return err
}

func checkRead(t *testing.T, next func(context.Context) (read, error), turn modeltest.Turn) {
	t.Helper()
	got, err := next(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	usage := [4]int64{modeltest.InputTokens, modeltest.OutputTokens, modeltest.CachedTokens, modeltest.ReasoningTokens}
	if diff := cmp.Diff(read{turn.Reasoning, turn.Text, turn.Calls, turn.CutOff, usage}, got); diff != "" {
		t.Errorf("the SDK's reading (-script +SDK):\n%s", diff)
	}
}

func TestRequestsMatchTheSDKs(t *testing.T) {
	eachSDK(t, func(t *testing.T, style string, stream bool) {
		theirs, mine := modeltest.Start(t, style, modeltest.Turns(turns...)), modeltest.Start(t, style, modeltest.Turns(turns...))
		next := sdks[style](theirs.URL, stream)
		for _, turn := range turns {
			checkRead(t, next, turn)
		}
		if err := ours(t, style, mine.URL, stream); err != nil {
			t.Fatal(err)
		}
		for i, want := range theirs.Requests() {
			got := mine.Requests()[i]
			if diff := cmp.Diff(decode[any](string(want.Body)), decode[any](string(got.Body))); diff != "" {
				t.Errorf("request %d (-SDK +toolmux):\n%s", i, diff)
			}
			for _, name := range []string{"Authorization", "X-Api-Key", "Anthropic-Version", "Content-Type"} {
				if got.Header.Get(name) != want.Header.Get(name) {
					t.Errorf("request %d: %s is %q, and the SDK's %q", i, name, got.Header.Get(name), want.Header.Get(name))
				}
			}
		}
	})
}

func TestSDKsReadACutOffReply(t *testing.T) {
	eachSDK(t, func(t *testing.T, style string, stream bool) {
		turn := modeltest.Turn{Text: "It was a dark and", CutOff: true}
		checkRead(t, sdks[style](modeltest.Start(t, style, modeltest.Turns(turn)).URL, stream), turn)
	})
}

func TestSDKsReadAnOverloadInAStream(t *testing.T) {
	for style, sdk := range sdks {
		server := modeltest.Start(t, style, modeltest.Turns(modeltest.Turn{Text: "So", Fault: modeltest.Overload}))
		if _, err := sdk(server.URL, true)(t.Context()); !strings.Contains(fmt.Sprint(err), "Overloaded") {
			t.Errorf("%s: %v", style, err)
		}
	}
}

func TestRetriesMatchTheSDKs(t *testing.T) {
	for style, sdk := range sdks {
		for _, status := range []int{400, 401, 403, 404, 408, 409, 413, 422, 429, 500, 502, 503, 529} {
			for _, advice := range []string{"", "true", "false"} {
				script := modeltest.Turns(modeltest.Turn{Status: status, Text: "Not now.", Header: http.Header{"Retry-After-Ms": {"1"}, "X-Should-Retry": {advice}}})
				theirs, mine := modeltest.Start(t, style, script), modeltest.Start(t, style, script)
				_, theirErr := sdk(theirs.URL, true)(t.Context())
				myErr := ours(t, style, mine.URL, true)
				if want, got := len(theirs.Requests()), len(mine.Requests()); got != want || theirErr == nil || myErr == nil {
					t.Errorf("%s, %d, advice %q: %d requests (%v), and the SDK %d (%v)", style, status, advice, got, myErr, want, theirErr)
				}
			}
		}
	}
}
