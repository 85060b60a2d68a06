// Package llama runs the model loop against llama.cpp's llama-server, on each of the three APIs.
// The server is real: it parses the requests, fills in a chat template, runs the model, and
// parses and streams its tool calls. The model is not trained: it is a table of four replies.
package llama

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
	"github.com/toolmux/toolmux/interop/internal/support"
)

// window is the server's context, in tokens. Each byte of a prompt is one.
const window = 4096

func startServer(t *testing.T) (url string) {
	program, err := exec.LookPath("llama-server")
	if err != nil {
		t.Fatalf("put llama-server on PATH; .ci/run installs it from conda-forge's llama.cpp: %v", err)
	}
	dir, addr := t.TempDir(), support.FreeAddr(t)
	model := filepath.Join(dir, "table.gguf")
	check.Must(0, os.WriteFile(model, modelFile(), 0o600))(t)
	host, port, _ := net.SplitHostPort(addr)
	cmd := exec.Command(program, "--model", model, "--host", host, "--port", port, "--ctx-size", fmt.Sprint(window),
		"--jinja", "--offline", "--parallel", "1", "--threads", "1", "--temp", "0")
	cmd.Env = []string{"HOME=" + dir}
	url = support.StartAt(t, cmd, addr)
	check.Eventually(t, func() bool {
		resp, err := http.Get(url + "/health")
		if err != nil {
			return false
		}
		defer resp.Body.Close()
		return resp.StatusCode == http.StatusOK
	})
	return url
}

// adder returns a toolkit whose tool "add" fails with failure, unless that is nil.
func adder(t *testing.T, failure error) *toolmux.Toolkit {
	type terms struct {
		A int `json:"a"`
		B int `json:"b"`
	}
	add := toolmux.NativeTool("add", "Adds two numbers.", func(_ context.Context, in terms) (int, error) { return in.A + in.B, failure })
	return kittest.Open(t, toolmux.Options{Tools: []toolmux.Tool{add}})
}

func TestLlamaServer(t *testing.T) {
	url := startServer(t)
	for _, style := range modeltest.Styles {
		for _, stream := range []bool{true, false} {
			t.Run(fmt.Sprintf("%s/stream=%v", style, stream), func(t *testing.T) {
				model := check.Must(toolmux.NewModel(toolmux.LLMConfig{
					Style: style, BaseURL: url + "/v1", Model: "table", MaxTokens: 50, MaxRetries: -1, Params: fmt.Appendf(nil, `{"stream":%v}`, stream),
				}))(t)
				client := &toolmux.Client{Toolkit: adder(t, nil), Model: model}
				add := toolmux.Input{Prompt: "Add 19 and 23."}

				t.Run("a tool runs, and its result reaches the template", func(t *testing.T) {
					result := check.Must(client.Run(t.Context(), add))(t)
					check.Same(t, fmt.Sprint(result.Stop, " ", len(result.Calls), " ", result.Text), "done 1 "+sumText)
					if result.Usage.InputTokens == 0 || result.Usage.OutputTokens == 0 {
						t.Errorf("the usage is %+v", result.Usage)
					}
				})
				t.Run("so does a tool's error", func(t *testing.T) {
					failing := &toolmux.Client{Toolkit: adder(t, errors.New("out of order")), Model: model}
					check.Same(t, check.Must(failing.Run(t.Context(), add))(t).Text, sorryText)
				})
				t.Run("the server refuses a request that is too long", func(t *testing.T) {
					_, err := client.Run(t.Context(), toolmux.Input{Prompt: strings.Repeat("x", 2*window)})
					check.Holds(t, err, "exceeds the available context size")
					check.Equal(t, errors.Is(err, toolmux.ErrContextLength), true)
				})
				t.Run("the server fails after the model has started", func(t *testing.T) {
					_, err := client.Run(t.Context(), toolmux.Input{Prompt: "Break."})
					failure, ok := errors.AsType[*toolmux.ModelError](err)
					if !ok || strings.HasPrefix(failure.Message, "{") || (failure.StatusCode == 0) != stream {
						t.Errorf("got %v", err)
					}
					t.Log(err)
				})
				t.Run("a conversation that overflows is shortened and goes on", func(t *testing.T) {
					in := add
					in.Conversation = &toolmux.Conversation{Messages: []toolmux.Message{
						{Role: toolmux.RoleUser, Text: "Add."},
						{Role: toolmux.RoleAssistant, Calls: []toolmux.ToolCall{{ID: "call_1", Name: "add"}}},
						{Role: toolmux.RoleTool, CallID: "call_1", Text: strings.Repeat("9", 2*window)},
						{Role: toolmux.RoleAssistant, Text: "It is large."},
					}}
					check.Same(t, check.Must(client.Run(t.Context(), in))(t).Text, sumText)
				})
			})
		}
	}
}
