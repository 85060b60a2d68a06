package providers

import (
	"context"

	"github.com/anthropics/anthropic-sdk-go"
	"github.com/anthropics/anthropic-sdk-go/option"

	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func anthropicSDK(url string, stream bool) func(context.Context) (read, error) {
	// A service alone, unlike a client, looks for no credentials on the machine.
	messages := anthropic.NewMessageService(option.WithBaseURL(url), option.WithAPIKey(key))
	image := anthropic.NewImageBlockBase64("image/png", picture64)
	params := anthropic.MessageNewParams{
		Model: model, MaxTokens: maxTokens, System: []anthropic.TextBlockParam{{Text: system}},
		Messages: []anthropic.MessageParam{anthropic.NewUserMessage(anthropic.NewTextBlock(prompt), image)},
		Tools: []anthropic.ToolUnionParam{{OfTool: &anthropic.ToolParam{
			Name: "look", Description: anthropic.String(about), InputSchema: decode[anthropic.ToolInputSchemaParam](schema),
		}}},
	}
	send := func(ctx context.Context) (*anthropic.Message, error) {
		if !stream {
			return messages.New(ctx, params)
		}
		var m anthropic.Message
		events := messages.NewStreaming(ctx, params)
		defer events.Close()
		for events.Next() {
			if err := m.Accumulate(events.Current()); err != nil {
				return nil, err
			}
		}
		return &m, events.Err()
	}
	return func(ctx context.Context) (r read, _ error) {
		m, err := send(ctx)
		if err != nil {
			return r, err
		}
		r.CutOff = m.StopReason == anthropic.StopReasonMaxTokens
		r.Usage = [4]int64{m.Usage.InputTokens + m.Usage.CacheReadInputTokens, m.Usage.OutputTokens, m.Usage.CacheReadInputTokens, m.Usage.OutputTokensDetails.ThinkingTokens}
		var ids []string
		for _, block := range m.Content {
			r.Reasoning, r.Text = r.Reasoning+block.Thinking, r.Text+block.Text
			if use, ok := block.AsAny().(anthropic.ToolUseBlock); ok {
				ids, r.Calls = append(ids, use.ID), append(r.Calls, modeltest.Call{Name: use.Name, Args: string(use.Input)})
			}
		}
		next := anthropic.NewUserMessage(anthropic.NewTextBlock(followUp))
		if ids != nil {
			next = anthropic.NewUserMessage(
				anthropic.ContentBlockParamUnion{OfToolResult: &anthropic.ToolResultBlockParam{
					ToolUseID: ids[0],
					Content:   []anthropic.ToolResultBlockParamContentUnion{{OfText: &anthropic.TextBlockParam{Text: seen}}, {OfImage: image.OfImage}},
				}},
				anthropic.NewToolResultBlock(ids[1], failure, true))
		}
		params.Messages = append(params.Messages, m.ToParam(), next)
		return r, nil
	}
}
