package recipes

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/anthropics/anthropic-sdk-go"
	anthropicoption "github.com/anthropics/anthropic-sdk-go/option"
	"github.com/cloudwego/eino/components/model"
	"github.com/cloudwego/eino/compose"
	"github.com/cloudwego/eino/flow/agent/react"
	"github.com/cloudwego/eino/schema"
	"github.com/openai/openai-go/v3"
	openaioption "github.com/openai/openai-go/v3/option"
	"google.golang.org/genai"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/check"
	"github.com/toolmux/toolmux/internal/testing/kittest"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func TestTheManualHasTheseRecipes(t *testing.T) {
	source, manual := string(check.Must(os.ReadFile("recipes.go"))(t)), string(check.Must(os.ReadFile("../../docs/export.md"))(t))
	recipes := regexp.MustCompile(`(?ms)^(\t+)// recipe\n(.*?)^\t+// end$`).FindAllStringSubmatch(source, -1)
	blocks := regexp.MustCompile("(?ms)^```go recipe\n(.*?)^```").FindAllStringSubmatch(manual, -1)
	if len(recipes) != 4 || len(blocks) != 4 {
		t.Fatalf("there are %d recipes here and %d in the manual", len(recipes), len(blocks))
	}
	for i, recipe := range recipes {
		check.Equal(t, blocks[i][1], regexp.MustCompile("(?m)^"+recipe[1]).ReplaceAllString(recipe[2], ""))
		if lines := strings.Count(recipe[2], "\n"); lines > 15 {
			t.Errorf("recipe %d has %d lines", i+1, lines)
		}
	}
}

// In each run the model makes these calls, of which a person approves one and declines one, and then says "Done."
var (
	calls = []modeltest.Call{{Name: "look", Args: `{}`}, {Name: "pay", Args: `{"sum":5}`}, {Name: "pay", Args: `{"sum":500}`}}
	texts = []string{"a cat", "paid 5", "denied by rule 1: it was not approved"}

	picture = func() []byte {
		var b bytes.Buffer
		_ = png.Encode(&b, image.NewGray(image.Rect(0, 0, 2, 2)))
		return b.Bytes()
	}()
	picture64 = base64.StdEncoding.EncodeToString(picture)
)

const key = "made-up-key"

func toolkit(t *testing.T) *toolmux.Toolkit {
	look := toolmux.NativeTool("look", "Look.", func(context.Context, struct{}) (*toolmux.Result, error) {
		return toolmux.NewResult(toolmux.Content{Text: "a cat"}, toolmux.Content{Type: "image", MIMEType: "image/png", Data: picture}), nil
	}, toolmux.ReadOnly())
	pay := toolmux.NativeTool("pay", "Pay.", func(_ context.Context, in struct {
		Sum int `json:"sum" minimum:"1"`
	}) (string, error) {
		return fmt.Sprint("paid ", in.Sum), nil
	})
	return kittest.Open(t, toolmux.Options{
		Tools:  []toolmux.Tool{look, pay},
		Config: &toolmux.Config{Rules: []toolmux.Rule{{ReadOnly: new(false), Action: toolmux.RuleAsk}}},
		WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			if strings.Contains(r.Message, `{"sum":5}`) {
				return toolmux.Answer{Action: toolmux.Accept}, nil
			}
			return toolmux.Answer{Action: toolmux.Decline}, nil
		},
	})
}

func scripted(t *testing.T, style string) *modeltest.Server {
	server := modeltest.Start(t, style, modeltest.Turns(modeltest.Turn{Text: "Let me see.", Calls: calls}, modeltest.Turn{Text: "Done."}))
	t.Cleanup(func() {
		last := server.Requests()[len(server.Requests())-1]
		check.Same(t, last.Tools, "[look pay]")
		check.Holds(t, string(last.Body), append(texts, picture64, `"minimum":1`)...)
	})
	return server
}

func TestOpenAI(t *testing.T) {
	client := openai.NewClient(openaioption.WithBaseURL(scripted(t, "openai").URL), openaioption.WithAPIKey(key))
	params := openai.ChatCompletionNewParams{Model: "scripted", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("Go.")}}
	check.Same(t, check.Must(runOpenAI(t.Context(), toolkit(t), client, params))(t).Choices[0].Message.Content, "Done.")
}

func TestAnthropic(t *testing.T) {
	client := anthropic.NewClient(anthropicoption.WithBaseURL(scripted(t, "anthropic").URL), anthropicoption.WithAPIKey(key))
	params := anthropic.MessageNewParams{Model: "scripted", MaxTokens: 1000, Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock("Go."))}}
	check.Same(t, check.Must(runAnthropic(t.Context(), toolkit(t), client, params))(t).Content[0].Text, "Done.")
}

func TestGemini(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		check.Holds(t, string(body), `"functionDeclarations":[{"name":"look"`, `"parametersJsonSchema":`, `"minimum":1`)
		var parts []string
		for _, call := range calls {
			parts = append(parts, fmt.Sprintf(`{"functionCall":{"name":%q,"args":%s}}`, call.Name, call.Args))
		}
		if bytes.Contains(body, []byte("functionResponse")) {
			check.Holds(t, string(body), append(texts, picture64, `"functionCall"`)...)
			parts = []string{`{"text":"Done."}`}
		}
		fmt.Fprintf(w, `{"candidates":[{"finishReason":"STOP","content":{"role":"model","parts":[%s]}}]}`, strings.Join(parts, ","))
	}))
	defer server.Close()
	client := check.Must(genai.NewClient(t.Context(), &genai.ClientConfig{APIKey: key, Backend: genai.BackendGeminiAPI, HTTPOptions: genai.HTTPOptions{BaseURL: server.URL}}))(t)
	config := &genai.GenerateContentConfig{}
	chat := check.Must(client.Chats.Create(t.Context(), "scripted", config, nil))(t)
	check.Same(t, check.Must(runGemini(t.Context(), toolkit(t), chat, config, []*genai.Part{{Text: "Go."}}))(t).Text(), "Done.")
}

// An einoModel is the scripted model as one of eino's components.
type einoModel struct {
	model.ToolCallingChatModel
	t *testing.T
}

func (m einoModel) WithTools(tools []*schema.ToolInfo) (model.ToolCallingChatModel, error) {
	check.Holds(m.t, string(check.Must(json.Marshal(check.Must(tools[1].ToJSONSchema())(m.t)))(m.t)), `"minimum":1`)
	return m, nil
}

func (m einoModel) Generate(_ context.Context, input []*schema.Message, _ ...model.Option) (*schema.Message, error) {
	if len(input) > 1 {
		check.Holds(m.t, string(check.Must(json.Marshal(input))(m.t)), append(texts, picture64)...)
		return schema.AssistantMessage("Done.", nil), nil
	}
	reply := schema.AssistantMessage("", nil)
	for i, call := range calls {
		reply.ToolCalls = append(reply.ToolCalls, schema.ToolCall{ID: fmt.Sprint(i), Function: schema.FunctionCall{Name: call.Name, Arguments: call.Args}})
	}
	return reply, nil
}

func TestEino(t *testing.T) {
	tools := check.Must(einoTools(t.Context(), toolkit(t)))(t)
	agent := check.Must(react.NewAgent(t.Context(), &react.AgentConfig{ToolCallingModel: einoModel{t: t}, ToolsConfig: compose.ToolsNodeConfig{Tools: tools}}))(t)
	check.Same(t, check.Must(agent.Generate(t.Context(), []*schema.Message{schema.UserMessage("Go.")}))(t).Content, "Done.")
}
