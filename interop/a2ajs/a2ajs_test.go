// Package a2ajs tests toolmux against the official JavaScript SDKs for A2A 1.0 and 0.3, in both directions.
package a2ajs

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/interop/internal/agenttest"
	"github.com/toolmux/toolmux/interop/internal/support"
)

func TestTheirClients(t *testing.T) {
	for script, want := range map[string]string{
		"client.js": `send COMPLETED|sent
get COMPLETED|sent
stream task WORKING
stream statusUpdate WORKING|Calling echo
stream artifactUpdate artifact|streamed
stream statusUpdate COMPLETED
ask INPUT_REQUIRED|Name?
answer true COMPLETED|accept Ada
cancel CANCELED
subscribe CANCELED
list 2 of 3
unknown task not found
0.3 COMPLETED|legacy
`,
		"client03.js": `send completed|sent
get completed|sent
stream task working
stream status-update working|Calling echo
stream artifact-update artifact|streamed
stream status-update completed (final)
ask input-required|Name?
answer true completed|accept Ada
cancel canceled
subscribe canceled (final)
unknown TaskNotFoundError
`,
	} {
		t.Run(script, func(t *testing.T) {
			config, _ := agenttest.Config(t)
			config["a2a"] = map[string]any{"store": "file:./tasks"}
			out, err := exec.Command(support.Node(t), script, support.Gateway(t, support.Config(t, config))).CombinedOutput()
			if err != nil || string(out) != want {
				t.Errorf("%v\n%s\nwant:\n%s", err, out, want)
			}
		})
	}
}

func TestTheirServerThroughMCP(t *testing.T) {
	for _, args := range []string{"server.js stream", "server.js poll", "server03.js stream", "server03.js poll"} {
		t.Run(args, func(t *testing.T) {
			agent := support.Start(t, exec.Command(support.Node(t), strings.Fields(args)...))
			awaitCounts := func(want string) {
				t.Helper()
				check.Eventually(t, func() bool {
					resp, err := http.Get(agent + "/counts")
					if err != nil {
						t.Fatal(err)
					}
					defer resp.Body.Close()
					counts, _ := io.ReadAll(resp.Body)
					return string(counts) == want
				})
			}
			gateway := support.Gateway(t, support.Config(t, map[string]any{"agents": map[string]any{"crier": map[string]any{"card": agent}}}))
			client := mcp.NewClient(&mcp.Implementation{Name: "test"}, &mcp.ClientOptions{
				ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
					return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"answer": "re: " + req.Params.Message}}, nil
				},
			})
			session, err := client.Connect(t.Context(), &mcp.StreamableClientTransport{Endpoint: gateway + "/mcp"}, nil)
			if err != nil {
				t.Fatal(err)
			}
			defer session.Close()
			call := func(ctx context.Context, task string) string {
				result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "crier_shout", Arguments: map[string]any{"task": task}})
				if err != nil {
					return err.Error()
				}
				data, _ := json.Marshal([]any{result.Content, result.StructuredContent})
				return string(data)
			}
			const image = `{"type":"image","mimeType":"image/png","data":"cG5n"}`
			for task, want := range map[string]string{
				"hey": `[[{"type":"text","text":"HEY!"},{"type":"text","text":"{\"length\":3}"},` + image + `],{"length":3}]`,
				"ask": `[[{"type":"text","text":"RE: SHOUT WHAT?!"},{"type":"text","text":"{\"length\":15}"},` + image + `],{"length":15}]`,
			} {
				if got := call(t.Context(), task); got != want {
					t.Errorf("%s: got %s\nwant %s", task, got, want)
				}
			}

			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			go call(ctx, "hold")
			awaitCounts(`{"tasks":3,"held":1,"cancelled":0}`)
			cancel()
			awaitCounts(`{"tasks":3,"held":1,"cancelled":1}`)
		})
	}
}
