// This example serves one toolkit as MCP and as A2A on one port, and uses it both
// ways from a second toolkit.
//
// It runs as it is, with a function standing in for the model. To use a real one:
//
//	go run ./examples/both -url http://127.0.0.1:11434/v1 -model qwen3
package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/toolmux/toolmux"
)

func main() {
	var llm toolmux.LLMConfig
	flag.StringVar(&llm.BaseURL, "url", "", "the base URL of an OpenAI-style server")
	flag.StringVar(&llm.Model, "model", "", "the model's name; without one, a stand-in")
	flag.Parse()
	var model toolmux.Model = toolmux.ModelFunc(standIn)
	var err error
	if llm.Model != "" {
		model, err = toolmux.NewModel(llm)
	}
	if err == nil {
		err = run(context.Background(), model)
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, model toolmux.Model) error {
	shop, err := newShop(ctx)
	if err != nil {
		return err
	}
	defer shop.Close()
	server, err := shop.Serve(ctx, "127.0.0.1:0", toolmux.ServeOptions{
		MCP: &toolmux.MCPServeConfig{Tools: []string{"order"}},
		A2A: &toolmux.A2AConfig{Name: "clerk", Client: &toolmux.Client{Model: model}},
	})
	if err != nil {
		return err
	}

	customer, err := toolmux.New(ctx, toolmux.Options{
		Config: &toolmux.Config{
			MCPServers: map[string]toolmux.ServerConfig{"shop": {URL: server.URL() + "/mcp"}},
			Agents:     map[string]toolmux.AgentConfig{"clerk": {Card: server.URL()}},
		},
		// The shop's question arrives here by either route.
		WaitFor: func(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
			fmt.Println("  asked:", r.Message)
			return toolmux.Answer{Action: toolmux.Accept}, nil
		},
	})
	if err != nil {
		return err
	}
	defer customer.Close()

	for _, call := range []struct{ tool, args string }{
		{"shop_order", `{"item": "tea", "count": 2}`},     // over MCP, the caller picks the tool
		{"clerk_ordering", `{"task": "Order 3 candles"}`}, // over A2A, the shop's model does
	} {
		fmt.Println(call.tool, call.args)
		result, err := customer.Execute(ctx, call.tool, json.RawMessage(call.args))
		if err != nil {
			return err
		}
		fmt.Println("  result:", result.Text())
	}
	return nil
}

type order struct {
	Item  string `json:"item"`
	Count int    `json:"count"`
}

// newShop returns a toolkit with one tool, and one skill for the agent's card.
func newShop(ctx context.Context) (*toolmux.Toolkit, error) {
	skills, err := toolmux.LoadSkills(toolmux.SkillOptions{FS: fstest.MapFS{ // an embed.FS or a folder, in a real program
		"ordering/SKILL.md": {Data: []byte("---\nname: ordering\ndescription: Orders goods from the shop.\n---\nCall the order tool once for each item.")},
	}})
	if err != nil {
		return nil, err
	}
	tool := toolmux.NativeTool("order", "Orders an item.", func(ctx context.Context, o order) (string, error) {
		answer, err := toolmux.Ask(ctx, toolmux.Request{Kind: toolmux.RequestApproval, Message: fmt.Sprintf("Pay for %d × %s?", o.Count, o.Item)})
		if err != nil || answer.Action != toolmux.Accept {
			return "not ordered", err
		}
		return fmt.Sprintf("ordered %d × %s", o.Count, o.Item), nil
	})
	return toolmux.New(ctx, toolmux.Options{Tools: []toolmux.Tool{tool}, Skills: skills})
}

// standIn is a model that knows one kind of sentence.
func standIn(_ context.Context, req *toolmux.ModelRequest) (*toolmux.ModelReply, error) {
	last := req.Messages[len(req.Messages)-1]
	if last.Role == toolmux.RoleTool {
		return &toolmux.ModelReply{Message: toolmux.Message{Text: "I have " + last.Text + "."}}, nil
	}
	var o order
	if _, err := fmt.Sscanf(last.Text, "Order %d %s", &o.Count, &o.Item); err != nil {
		return nil, err
	}
	args, err := json.Marshal(o)
	return &toolmux.ModelReply{Message: toolmux.Message{Calls: []toolmux.ToolCall{{Name: "order", Args: args}}}}, err
}
