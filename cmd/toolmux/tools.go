package main

import (
	"cmp"
	"context"
	"maps"
	"slices"

	"github.com/spf13/cobra"

	"github.com/toolmux/toolmux"
)

func (a *app) toolsCommand() *cobra.Command {
	return a.withJSON(a.command(&cobra.Command{
		Use:   "tools",
		Short: "Start the servers and list their tools",
		Args:  noArgs,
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

func (a *app) tools(ctx context.Context, _ []string) error {
	config, err := a.readConfig()
	if err != nil {
		return err
	}
	tk, err := a.load(ctx, config, false)
	if err != nil {
		return err
	}
	defer tk.Close()
	tools, statuses := toolInfos(tk), tk.MCPStatus()
	if a.json {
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
