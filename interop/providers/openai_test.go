package providers

import (
	"cmp"
	"context"
	"errors"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/openai/openai-go/v3/responses"

	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func openAIClient(url string) openai.Client {
	return openai.NewClient(option.WithBaseURL(url), option.WithAPIKey(key))
}

func chatSDK(url string, stream bool) func(context.Context) (read, error) {
	client := openAIClient(url)
	withPicture := func(text string) openai.ChatCompletionMessageParamUnion {
		return openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{
			openai.TextContentPart(text), openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: pictureURL}),
		})
	}
	params := openai.ChatCompletionNewParams{
		Model: model, MaxTokens: openai.Int(maxTokens),
		Messages: []openai.ChatCompletionMessageParamUnion{openai.SystemMessage(system), withPicture(prompt)},
		Tools: []openai.ChatCompletionToolUnionParam{openai.ChatCompletionFunctionTool(openai.FunctionDefinitionParam{
			Name: "look", Description: openai.String(about), Parameters: decode[map[string]any](schema),
		})},
	}
	// reasoning_content is not OpenAI's, so the SDK has it only as an extra field.
	reasoningIn := func(raw string) string { return decode[string](cmp.Or(raw, `""`)) }
	send := func(ctx context.Context) (_ *openai.ChatCompletion, reasoning string, _ error) {
		if !stream {
			c, err := client.Chat.Completions.New(ctx, params)
			if err != nil {
				return nil, "", err
			}
			return c, reasoningIn(c.Choices[0].Message.JSON.ExtraFields["reasoning_content"].Raw()), nil
		}
		var all openai.ChatCompletionAccumulator
		params.StreamOptions.IncludeUsage = openai.Bool(true)
		chunks := client.Chat.Completions.NewStreaming(ctx, params)
		defer chunks.Close()
		for chunks.Next() {
			if !all.AddChunk(chunks.Current()) {
				return nil, "", errors.New("the accumulator refused a chunk")
			}
			for _, choice := range chunks.Current().Choices {
				reasoning += reasoningIn(choice.Delta.JSON.ExtraFields["reasoning_content"].Raw())
			}
		}
		return &all.ChatCompletion, reasoning, chunks.Err()
	}
	return func(ctx context.Context) (read, error) {
		c, reasoning, err := send(ctx)
		if err != nil {
			return read{}, err
		}
		m, u := c.Choices[0].Message, c.Usage
		r := read{
			Reasoning: reasoning, Text: m.Content, CutOff: c.Choices[0].FinishReason == "length",
			Usage: [4]int64{u.PromptTokens, u.CompletionTokens, u.PromptTokensDetails.CachedTokens, u.CompletionTokensDetails.ReasoningTokens},
		}
		for _, call := range m.ToolCalls {
			r.Calls = append(r.Calls, modeltest.Call{Name: call.Function.Name, Args: call.Function.Arguments})
		}
		turn := m.ToParam()
		if reasoning != "" {
			turn.OfAssistant.SetExtraFields(map[string]any{"reasoning_content": reasoning})
		}
		if calls := m.ToolCalls; len(calls) > 0 {
			params.Messages = append(params.Messages, turn, openai.ToolMessage(seen, calls[0].ID), openai.ToolMessage("Error: "+failure, calls[1].ID),
				withPicture("From the result of tool call "+calls[0].ID+":"))
		} else {
			params.Messages = append(params.Messages, turn, openai.UserMessage(followUp))
		}
		return r, nil
	}
}

func responsesSDK(url string, stream bool) func(context.Context) (read, error) {
	client := openAIClient(url)
	params := responses.ResponseNewParams{
		Model: model, MaxOutputTokens: openai.Int(maxTokens), Instructions: openai.String(system),
		Store: openai.Bool(false), Include: []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent},
		Tools: []responses.ToolUnionParam{{OfFunction: &responses.FunctionToolParam{
			Name: "look", Description: openai.String(about), Parameters: decode[map[string]any](schema), Strict: openai.Bool(false),
		}}},
	}
	add := func(item responses.ResponseInputItemUnionParam) {
		params.Input.OfInputItemList = append(params.Input.OfInputItemList, item)
	}
	add(responses.ResponseInputItemParamOfMessage(responses.ResponseInputMessageContentListParam{
		responses.ResponseInputContentParamOfInputText(prompt),
		{OfInputImage: &responses.ResponseInputImageParam{ImageURL: openai.String(pictureURL), Detail: "auto"}},
	}, "user"))
	send := func(ctx context.Context) (*responses.Response, error) {
		if !stream {
			return client.Responses.New(ctx, params)
		}
		var last responses.Response
		var pieces string
		events := client.Responses.NewStreaming(ctx, params)
		defer events.Close()
		for events.Next() {
			switch e := events.Current().AsAny().(type) {
			case nil:
				return nil, errors.New("the SDK does not know the event " + events.Current().Type)
			case responses.ResponseTextDeltaEvent:
				pieces += e.Delta
			case responses.ResponseCompletedEvent:
				last = e.Response
			case responses.ResponseIncompleteEvent:
				last = e.Response
			case responses.ResponseFailedEvent:
				return nil, errors.New(e.Response.Error.Message)
			}
		}
		if pieces != last.OutputText() {
			return nil, errors.New("the deltas do not add up to the text")
		}
		return &last, events.Err()
	}
	return func(ctx context.Context) (read, error) {
		response, err := send(ctx)
		if err != nil {
			return read{}, err
		}
		u := response.Usage
		r := read{
			Text: response.OutputText(), CutOff: response.IncompleteDetails.Reason == "max_output_tokens",
			Usage: [4]int64{u.InputTokens, u.OutputTokens, u.InputTokensDetails.CachedTokens, u.OutputTokensDetails.ReasoningTokens},
		}
		var ids []string
		for _, item := range response.Output {
			switch item := item.AsAny().(type) {
			case responses.ResponseReasoningItem:
				r.Reasoning += item.Summary[0].Text
				add(responses.ResponseInputItemUnionParam{OfReasoning: new(item.ToParam())})
			case responses.ResponseOutputMessage:
				add(responses.ResponseInputItemUnionParam{OfOutputMessage: new(item.ToParam())})
			case responses.ResponseFunctionToolCall:
				ids, r.Calls = append(ids, item.CallID), append(r.Calls, modeltest.Call{Name: item.Name, Args: item.Arguments})
				add(responses.ResponseInputItemUnionParam{OfFunctionCall: new(item.ToParam())})
			}
		}
		if ids == nil {
			add(responses.ResponseInputItemParamOfMessage(followUp, "user"))
			return r, nil
		}
		for i, output := range []responses.ResponseInputItemUnionParam{
			responses.ResponseInputItemParamOfFunctionCallOutput(responses.ResponseFunctionCallOutputItemListParam{
				{OfInputText: &responses.ResponseInputTextContentParam{Text: seen}},
				{OfInputImage: &responses.ResponseInputImageContentParam{ImageURL: openai.String(pictureURL), Detail: "auto"}},
			}),
			responses.ResponseInputItemParamOfFunctionCallOutput("Error: " + failure),
		} {
			output.OfFunctionCallOutput.CallID = openai.String(ids[i])
			add(output)
		}
		return r, nil
	}
}
