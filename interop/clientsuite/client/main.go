// Command client is toolmux as the MCP client that the official suite drives. It loads
// the server at its argument and uses all that the server offers, as a person who
// agrees to everything.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"os"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/toolmux/toolmux"
)

type call struct {
	Name      string
	Arguments json.RawMessage
}

// given is what the suite says about a scenario.
type given struct {
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret"`
	ToolCalls    []call
}

func main() {
	if err := run(context.Background(), os.Args[len(os.Args)-1], os.Getenv("MCP_CONFORMANCE_SCENARIO")); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url, scenario string) error {
	var g given
	_ = json.Unmarshal([]byte(os.Getenv("MCP_CONFORMANCE_CONTEXT")), &g) // most scenarios have none
	tokens, err := os.MkdirTemp("", "tokens")
	if err != nil {
		return err
	}
	defer os.RemoveAll(tokens)
	server := toolmux.ServerConfig{URL: url, Prefix: new(""), OAuth: &toolmux.OAuthConfig{
		ClientID: g.ClientID, ClientSecret: g.ClientSecret, ClientCredentials: strings.Contains(scenario, "client-credentials"),
		ClientMetadataURL: "https://conformance-test.local/client-metadata.json", // the id that the suite expects; nobody fetches it
	}}
	tk, err := toolmux.New(ctx, toolmux.Options{
		Config:  &toolmux.Config{MCPServers: map[string]toolmux.ServerConfig{"suite": server}},
		WaitFor: agree, Logger: slog.Default(), Load: toolmux.LoadOptions{TokenDir: tokens},
	})
	if err != nil {
		return err
	}
	defer tk.Close()
	if err := tk.MCPStatus()["suite"].Err; err != nil {
		return err
	}
	if g.ToolCalls == nil {
		g.ToolCalls = callsOf(tk)
	}
	for _, c := range g.ToolCalls {
		result, err := tk.Execute(ctx, c.Name, c.Arguments)
		if err != nil {
			return err
		}
		log.Printf("%s: %s", c.Name, result.Text())
	}
	return useTheRest(ctx, tk)
}

func callsOf(tk *toolmux.Toolkit) []call {
	if tool, ok := tk.Get("json_schema_2020_12_tool"); ok {
		return []call{{"json_schema_echo", fmt.Appendf(nil, `{"schema":%s}`, tool.Info().InputSchema)}}
	}
	var calls []call
	for _, tool := range tk.Tools() {
		calls = append(calls, call{tool.Info().Name, fill(tool.Info().InputSchema)})
	}
	return calls
}

// fill returns an object for a schema, as a form does: each field has its default, and
// one without that is required has a value of its type.
func fill(schema json.RawMessage) json.RawMessage {
	var form struct {
		Properties map[string]struct{ Type, Default any }
		Required   []string
	}
	_ = json.Unmarshal(schema, &form)
	values := map[string]any{}
	for _, name := range form.Required {
		values[name] = map[string]any{"string": "text", "boolean": true, "number": 2, "integer": 2}[fmt.Sprint(form.Properties[name].Type)]
	}
	for name, field := range form.Properties {
		if field.Default != nil {
			values[name] = field.Default
		}
	}
	data, _ := json.Marshal(values)
	return data
}

func agree(_ context.Context, r toolmux.Request) (toolmux.Answer, error) {
	if r.Kind != toolmux.RequestAuthorization {
		return toolmux.Answer{Action: toolmux.Accept, Content: fill(r.Schema)}, nil
	}
	page, err := http.Get(r.URL) // the suite's page redirects at once
	if err != nil {
		return toolmux.Answer{}, err
	}
	return toolmux.Answer{Action: toolmux.Accept}, page.Body.Close()
}

// useTheRest reads the resources and prompts, which only a client of the gateway can.
func useTheRest(ctx context.Context, tk *toolmux.Toolkit) error {
	near, far := mcp.NewInMemoryTransports()
	if _, err := tk.MCPServer(nil).Connect(ctx, far, nil); err != nil {
		return err
	}
	session, err := mcp.NewClient(&mcp.Implementation{Name: "person"}, nil).Connect(ctx, near, nil)
	if err != nil {
		return err
	}
	defer session.Close()
	for resource, err := range session.Resources(ctx, nil) {
		if err == nil {
			_, err = session.ReadResource(ctx, &mcp.ReadResourceParams{URI: resource.URI})
		}
		log.Print("resource: ", err)
	}
	for prompt, err := range session.Prompts(ctx, nil) {
		if err == nil {
			_, err = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: prompt.Name})
		}
		log.Print("prompt: ", err)
	}
	return nil
}
