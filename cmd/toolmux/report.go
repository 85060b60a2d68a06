package main

import (
	"cmp"
	"encoding/json"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux"
	"github.com/toolmux/toolmux/internal/modelwire/window"
)

// A report is the state of a gateway, for the page and for the status command.
type report struct {
	Version     string    `json:"version"`
	PID         int       `json:"pid"`
	URL         string    `json:"url"`
	Admin       string    `json:"admin,omitempty"`
	Configs     []string  `json:"configs"`
	Since       time.Time `json:"since"`
	ReloadError string    `json:"reloadError,omitempty"`

	Tools    int             `json:"tools"`
	Tokens   int             `json:"tokens"`
	Servers  []*serverReport `json:"servers"` // those in trouble first
	Clients  []clientReport  `json:"clients"`
	Failures []pastCall      `json:"failures,omitempty"` // the latest few
}

type serverReport struct {
	Name      string              `json:"name"`
	Kind      string              `json:"kind"`
	State     toolmux.ServerState `json:"state"`
	Error     string              `json:"error,omitempty"`
	Withheld  string              `json:"withheld,omitempty"`
	Tools     int                 `json:"tools"`
	Tokens    int                 `json:"tokens"`
	Instances int                 `json:"instances"`
}

type clientReport struct {
	Name    string    `json:"name"`
	Caller  string    `json:"caller"`
	Version string    `json:"protocolVersion"`
	Session bool      `json:"session"`
	Since   time.Time `json:"since"`
}

func tokensOf(tool *toolmux.ToolInfo) int {
	return window.Usual.Tool(tool.Name, tool.Description, tool.InputSchema)
}

func (g *gateway) report(tools []toolmux.ToolInfo) *report {
	r := &report{
		Version: buildVersion(), PID: os.Getpid(), URL: g.url, Admin: g.adminURL, Since: g.since, ReloadError: g.reloadError(),
		Tools: len(tools), Servers: []*serverReport{}, Clients: []clientReport{},
	}
	for _, path := range g.configs {
		r.Configs = append(r.Configs, absolute(path))
	}
	byName := map[string]*serverReport{}
	for kind, statuses := range g.statuses() {
		for name, status := range statuses {
			server := &serverReport{Name: name, Kind: kind, State: status.State, Error: errorText(status.Err), Withheld: withheldText(status.Withheld), Instances: status.Instances}
			r.Servers, byName[kind+" "+name] = append(r.Servers, server), server
		}
	}
	for _, tool := range tools {
		r.Tokens += tokensOf(&tool)
		if server := byName[statusKey(&tool)]; server != nil {
			server.Tools, server.Tokens = server.Tools+1, server.Tokens+tokensOf(&tool)
		}
	}
	rank := func(s *serverReport) int { return slices.Index([]style{red, yellow, green, dim}, styleOf(s.State)) }
	slices.SortFunc(r.Servers, func(a, b *serverReport) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	for _, c := range g.tk.Clients() {
		r.Clients = append(r.Clients, clientReport{c.Name, callerName(c.Caller), c.ProtocolVersion, c.Session, c.Since})
	}
	failures := slices.DeleteFunc(g.monitor.history.newestFirst(), func(c pastCall) bool { return !c.Failed() })
	r.Failures = failures[:min(len(failures), 5)]
	return r
}

// statusKey returns the kind and the name under which [gateway.statuses] has a tool's source.
func statusKey(tool *toolmux.ToolInfo) string {
	switch tool.Source {
	case toolmux.SourceHTTP:
		return "other openapi." + tool.Server
	case toolmux.SourceSkill, toolmux.SourceBuiltin:
		return "other " + string(tool.Source) + "s"
	}
	return string(tool.Source) + " " + tool.Server
}

func (g *gateway) serveReport(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	_ = json.NewEncoder(w).Encode(g.report(toolInfos(g.tk))) // only a reader that has left can fail it
}

// statuses returns the states of what the gateway connects to, by kind.
func (g *gateway) statuses() map[string]map[string]toolmux.ServerStatus {
	return map[string]map[string]toolmux.ServerStatus{"mcp": g.tk.MCPStatus(), "a2a": g.tk.AgentStatus(), "other": g.tk.SourceStatus()}
}
