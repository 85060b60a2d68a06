package modeltest_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

// Missing results and dropped reasoning are tested through the client, in the root package.
func TestRefusals(t *testing.T) {
	const (
		user      = `{"role":"user","content":"Hi."}`
		rootAnyOf = `{"type":"object","anyOf":[{"required":["a"]}]}`
		noItems   = `{"type":"object","properties":{"a":{"type":"array"}}}`
		oddKey    = `{"type":"object","properties":{"$top":{"type":"integer"}}}`
	)
	paths := map[string]string{"openai": "/v1/chat/completions", "openai-responses": "/v1/responses", "anthropic": "/v1/messages"}
	for _, test := range []struct{ style, members, want string }{
		{"openai", `"messages":[` + user + `],"tools":[{"type":"function","function":{"name":"t","parameters":` + rootAnyOf + `}}]`, "anyOf"},
		{"openai", `"messages":[` + user + `],"tools":[]`, "empty"},
		{"openai", `"messages":[` + user + `],"stream_options":{}`, "only with stream"},
		{"openai", `"messages":[{"role":"tool","content":[{"type":"image_url"}]}]`, "only a user's"},
		{"openai", `"messages":[{"role":"assistant"}]`, "needs content"},
		{"openai", `"messages":[]`, "a message"},
		{"openai-responses", `"input":[` + user + `],"tools":[{"type":"function","name":"t","strict":false,"parameters":` + noItems + `}]`, "items"},
		{"openai-responses", `"input":[{"type":"reasoning","id":"rs_1"},` + user + `]`, "encrypted content"},
		{"openai-responses", `"input":[{"role":"assistant","content":[{"type":"input_text","text":"a"}]}]`, "not allowed here"},
		{"anthropic", `"messages":[` + user + `],"tools":[{"name":"t","input_schema":` + oddKey + `}]`, "$top"},
		{"anthropic", `"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"a","signature":"b"}]}]`, "invalid signature"},
		{"anthropic", `"messages":[{"role":"user","content":" "}]`, "must not be empty"},
		{"anthropic", `"messages":[{"role":"user","content":[{"type":"text","text":"a"},{"type":"tool_result"}]}]`, "come first"},
		{"anthropic", `"messages":[{"role":"user","content":[{"type":"image","source":{"media_type":"image/png","data":"R0lGODlh"}}]}]`, "not a supported image"},
	} {
		server := modeltest.Start(t, test.style, modeltest.Turns(modeltest.Turn{Text: "Accepted."}))
		req, _ := http.NewRequest(http.MethodPost, server.URL+paths[test.style], strings.NewReader(`{"model":"m","max_tokens":1,`+test.members+`}`))
		req.Header.Set("Anthropic-Version", "2023-06-01")
		resp, err := server.Client().Do(req)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		resp.Body.Close()
		if resp.StatusCode != http.StatusBadRequest || !strings.Contains(string(body), test.want) {
			t.Errorf("%s %s: got %d %s", test.style, test.members, resp.StatusCode, body)
		}
	}
}
