package main

import (
	"cmp"
	"context"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) toolsCommand() *cobra.Command {
	return a.withJSON(a.command(&cobra.Command{
		Use:   "tools [NAME]",
		Short: "List the tools: all, or one server's, or one with its schema",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && slices.Contains([]string{".json", ".jsonc", ".toml", ".yaml", ".yml"}, filepath.Ext(args[0])) {
				return noArgs(cmd, args)
			}
			return cobra.MaximumNArgs(1)(cmd, args)
		},
	}, a.tools))
}

func toolInfos(tk *toolmux.Toolkit) []toolmux.ToolInfo {
	infos := []toolmux.ToolInfo{}
	for _, tool := range tk.Tools() {
		infos = append(infos, tool.Info())
	}
	return infos
}

// origin names where a tool comes from.
func origin(tool *toolmux.ToolInfo) string { return cmp.Or(tool.Server, string(tool.Source)) }

func (a *app) tools(ctx context.Context, args []string) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	name, servers := strings.Join(args, ""), serverNames(config)
	oneTool := name != "" && !slices.Contains(servers, name)
	var tk *toolmux.Toolkit
	if oneTool {
		tk, err = a.loadFor(ctx, config, name, false)
	} else {
		maps.DeleteFunc(config.MCPServers, func(server string, _ toolmux.ServerConfig) bool { return name != "" && server != name })
		tk, err = a.load(ctx, config, false)
	}
	if err != nil {
		return err
	}
	defer tk.Close()
	tools, statuses := toolInfos(tk), tk.MCPStatus()
	tools = slices.DeleteFunc(tools, func(tool toolmux.ToolInfo) bool {
		return oneTool && tool.Name != name || !oneTool && name != "" && tool.Server != name
	})
	if oneTool && len(tools) == 0 {
		return a.unknownTool(tk, name, servers...)
	}
	if oneTool && !a.json {
		a.showTool(&tools[0])
		return nil
	}
	if a.json {
		for server, status := range statuses {
			status.Instances = 0 // they are this command's own, and end with it
			statuses[server] = status
		}
		return a.out.json(struct {
			Tools   []toolmux.ToolInfo              `json:"tools"`
			Servers map[string]toolmux.ServerStatus `json:"servers"`
			Agents  map[string]toolmux.ServerStatus `json:"agents,omitempty"`
			Sources map[string]toolmux.ServerStatus `json:"sources,omitempty"`
		}{tools, statuses, tk.AgentStatus(), tk.SourceStatus()})
	}
	rows := [][]cell{header("TOOL", "FROM", "DESCRIPTION")}
	for _, tool := range tools {
		from, _ := fit(origin(&tool), 24)
		description, _ := fit(oneLine(cmp.Or(tool.Description, tool.Title)), 100)
		rows = append(rows, []cell{{tool.Name, bold}, {from, plain}, {description, plain}})
	}
	if len(tools) > 0 {
		limit := a.out.columns
		if limit < 70 { // a name is never cut
			limit = 0
		}
		a.out.printf("%s", a.out.table(rows, limit))
	}
	states, summary := map[toolmux.ServerState]int{}, count(len(tools), "tool")
	for _, status := range statuses {
		states[status.State]++
	}
	for _, state := range slices.Sorted(maps.Keys(states)) {
		summary += ", " + count(states[state], "server") + " " + string(state)
	}
	a.err.printf("\n%s\n", summary)
	a.reportTrouble(statuses, tk.AgentStatus(), tk.SourceStatus())
	return nil
}

// serverNames returns the names that a config's tools can have as their Server.
func serverNames(config *toolmux.Config) []string {
	return slices.Concat(slices.Sorted(maps.Keys(config.MCPServers)), slices.Sorted(maps.Keys(config.OpenAPI)), slices.Sorted(maps.Keys(config.Agents)))
}

func (a *app) showTool(tool *toolmux.ToolInfo) {
	about := []string{"from " + origin(tool)}
	if tool.Server != "" {
		about[0] += ", as " + tool.OriginalName
	}
	if tool.Hints().ReadOnly {
		about = append(about, "read-only")
	}
	a.out.printf("%s  %s\n", a.out.paint(bold, oneLine(tool.Name)), a.out.paint(dim, oneLine(strings.Join(about, "; "))))
	if text := strings.TrimSpace(cmp.Or(tool.Description, tool.Title)); text != "" {
		a.out.printf("\n%s\n", clean(text))
	}
	show := func(title string, schema json.RawMessage) {
		if len(schema) > 0 {
			a.out.printf("\n%s\n%s\n", a.out.paint(dim, title), clean(indentJSON(schema)))
		}
	}
	show("ARGUMENTS", tool.InputSchema)
	show("RESULT", tool.OutputSchema)
}
