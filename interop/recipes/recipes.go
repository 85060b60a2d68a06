// Package recipes has the manual's recipes for using a toolkit in other people's model loops.
// Its tests run each through the real SDK, on a scripted model, and check that the manual
// has exactly the lines between the marks.
package recipes

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/cloudwego/eino/components/tool"
	"github.com/cloudwego/eino/components/tool/utils"
	"github.com/cloudwego/eino/schema"
	"github.com/eino-contrib/jsonschema"
	"github.com/openai/openai-go/v3"
	"google.golang.org/genai"

	"github.com/toolmux/toolmux"
)

func runOpenAI(ctx context.Context, tk *toolmux.Toolkit, client openai.Client, params openai.ChatCompletionNewParams) (*openai.ChatCompletion, error) {
	for {
		// recipe
		params.SetExtraFields(map[string]any{"tools": toolmux.ToOpenAI(tk.ToolsFor(ctx))})
		reply, err := client.Chat.Completions.New(ctx, params)
		if err != nil || len(reply.Choices) == 0 || len(reply.Choices[0].Message.ToolCalls) == 0 {
			return reply, err
		}
		params.Messages = append(params.Messages, reply.Choices[0].Message.ToParam())
		var pictures []openai.ChatCompletionMessageParamUnion // a tool's message can't hold one
		for _, call := range reply.Choices[0].Message.ToolCalls {
			text, images, _ := tk.ExecuteForModel(ctx, call.Function.Name, []byte(call.Function.Arguments))
			params.Messages = append(params.Messages, openai.ToolMessage(text, call.ID))
			for _, image := range images {
				pictures = append(pictures, openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: "data:" + image.MIMEType() + ";base64," + image.Base64()})}))
			}
		}
		params.Messages = append(params.Messages, pictures...)
		// end
	}
}

func runAnthropic(ctx context.Context, tk *toolmux.Toolkit, client anthropic.Client, params anthropic.MessageNewParams) (*anthropic.Message, error) {
	for {
		// recipe
		params.SetExtraFields(map[string]any{"tools": toolmux.ToAnthropic(tk.ToolsFor(ctx))})
		reply, err := client.Messages.New(ctx, params)
		if err != nil || reply.StopReason != anthropic.StopReasonToolUse {
			return reply, err
		}
		var results, pictures []anthropic.ContentBlockParamUnion
		for _, call := range slices.DeleteFunc(slices.Clone(reply.Content), func(b anthropic.ContentBlockUnion) bool { return b.Type != "tool_use" }) {
			text, images, failed := tk.ExecuteForModel(ctx, call.Name, call.Input)
			results = append(results, anthropic.NewToolResultBlock(call.ID, cmp.Or(text, "(no text)"), failed))
			for _, image := range images {
				pictures = append(pictures, anthropic.NewImageBlockBase64(image.MIMEType(), image.Base64()))
			}
		}
		params.Messages = append(params.Messages, reply.ToParam(), anthropic.NewUserMessage(append(results, pictures...)...))
		// end
	}
}

func runGemini(ctx context.Context, tk *toolmux.Toolkit, chat *genai.Chat, config *genai.GenerateContentConfig, parts []*genai.Part) (*genai.GenerateContentResponse, error) {
	for {
		// recipe
		config.HTTPOptions = &genai.HTTPOptions{ExtraBody: map[string]any{"tools": []any{map[string]any{"functionDeclarations": toolmux.ToGemini(tk.ToolsFor(ctx))}}}}
		reply, err := chat.Send(ctx, parts...)
		if err != nil || len(reply.FunctionCalls()) == 0 {
			return reply, err
		}
		parts = nil
		for _, call := range reply.FunctionCalls() {
			args, _ := json.Marshal(call.Args) // they came as JSON
			text, images, failed := tk.ExecuteForModel(ctx, call.Name, args)
			response := &genai.FunctionResponse{ID: call.ID, Name: call.Name, Response: map[string]any{"output": text, "failed": failed}}
			for _, image := range images {
				response.Parts = append(response.Parts, genai.NewFunctionResponsePartFromBytes(image, image.MIMEType()))
			}
			parts = append(parts, &genai.Part{FunctionResponse: response})
		}
		// end
	}
}

func einoTools(ctx context.Context, tk *toolmux.Toolkit) (tools []tool.BaseTool, _ error) {
	// recipe
	for _, t := range tk.ToolsFor(ctx) {
		info, params := t.Info(), new(jsonschema.Schema)
		if err := json.Unmarshal(info.OpenAISchema(), params); err != nil {
			return nil, err
		}
		about := &schema.ToolInfo{Name: info.Name, Desc: info.Description, ParamsOneOf: schema.NewParamsOneOfByJSONSchema(params)}
		tools = append(tools, utils.NewEnhancedTool(about, func(ctx context.Context, args json.RawMessage) (*schema.ToolResult, error) {
			text, images, _ := tk.ExecuteForModel(ctx, info.Name, args)
			parts := []schema.ToolOutputPart{{Type: schema.ToolPartTypeText, Text: text}}
			for _, image := range images {
				parts = append(parts, schema.ToolOutputPart{Type: schema.ToolPartTypeImage, Image: &schema.ToolOutputImage{MessagePartCommon: schema.MessagePartCommon{MIMEType: image.MIMEType(), Base64Data: new(image.Base64())}}})
			}
			return &schema.ToolResult{Parts: parts}, nil
		}))
	}
	// end
	return tools, nil
}
