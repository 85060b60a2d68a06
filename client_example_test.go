package toolmux_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/testing/modeltest"
)

func ExampleClient() {
	// A scripted server stands in for the provider.
	provider := modeltest.New("anthropic", modeltest.Turns(
		modeltest.Turn{Calls: []modeltest.Call{{Name: "weather", Args: `{"city":"Oslo"}`}}},
		modeltest.Turn{Text: "Take an umbrella."},
	))
	defer provider.Close()

	ctx := context.Background()
	type place struct {
		City string `json:"city"`
	}
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("weather", "Today's weather.", func(_ context.Context, p place) (string, error) {
			return "rain in " + p.City, nil
		}),
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	model, err := toolmux.NewModel(toolmux.LLMConfig{Style: "anthropic", BaseURL: provider.URL, Model: "scripted"})
	if err != nil {
		log.Fatal(err)
	}

	client := &toolmux.Client{Toolkit: tk, Model: model, System: "Be brief."}
	result, err := client.Run(ctx, toolmux.Input{Prompt: "What do I need in Oslo?"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Calls[0].Result.Text())
	fmt.Println(result.Text, result.Stop, result.Turns)
	// Output:
	// rain in Oslo
	// Take an umbrella. done 2
}

func ExampleClient_Stream() {
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		for _, piece := range []string{"Hello, ", "world."} {
			if req.Emit != nil {
				req.Emit(toolmux.RunEvent{Kind: toolmux.EventText, Text: piece})
			}
		}
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "Hello, world."}}, nil
	})

	client := &toolmux.Client{Model: model}
	for event, err := range client.Stream(context.Background(), toolmux.Input{Prompt: "Greet me."}) {
		switch {
		case err != nil:
			log.Fatal(err)
		case event.Kind == toolmux.EventText:
			fmt.Printf("%q\n", event.Text)
		case event.Kind == toolmux.EventDone:
			fmt.Println(event.Run.Stop)
		}
	}
	// Output:
	// "Hello, "
	// "world."
	// done
}

// A run that stops for an answer is one JSON value, which another process can resume.
func ExampleConversation() {
	ctx := context.Background()
	tk, err := toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{
		toolmux.NativeTool("deploy", "Deploys the site.", func(ctx context.Context, _ struct{}) (string, error) {
			answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: "Deploy now?"})
			if err != nil || answer.Action != toolmux.Accept {
				return "not deployed", err
			}
			return "deployed", nil
		}),
	}})
	if err != nil {
		log.Fatal(err)
	}
	defer tk.Close()
	model := toolmux.ModelFunc(func(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
		if last := req.Messages[len(req.Messages)-1]; last.Role == toolmux.RoleTool {
			return &toolmux.ModelReply{Message: toolmux.Message{Text: "The site is " + last.Text + "."}}, nil
		}
		return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "deploy"}}}}, nil
	})
	client := &toolmux.Client{Toolkit: tk, Model: model}

	result, err := client.Run(ctx, toolmux.Input{Prompt: "Ship it."})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Stop, result.Conversation.Pending().Request.Message)
	saved, err := json.Marshal(result.Conversation)
	if err != nil {
		log.Fatal(err)
	}

	var conv toolmux.Conversation
	if err := json.Unmarshal(saved, &conv); err != nil {
		log.Fatal(err)
	}
	result, err = client.Run(ctx, toolmux.Input{Conversation: &conv, Answer: &toolmux.Answer{Action: toolmux.Accept}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(result.Stop, result.Text)
	// Output:
	// pending Deploy now?
	// done The site is deployed.
}
