package main

import (
	"cmp"
	_ "embed"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux"
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{
	"short": shortDuration, "about": shortCount, "age": func(t time.Time) string { return shortDuration(max(time.Since(t).Round(time.Second), time.Second)) },
	"json": readableJSON,
	"line": func(text string) string { return excerpt(oneLine(text), 300) },
}).Parse(pageText))

// The most rows that the page shows of each kind.
const (
	maxPageTools     = 500
	maxPageCalls     = 15 // with no filter
	maxPageClients   = 200
	maxPageInstances = 50 // of one server
)

type pageData struct {
	*report
	usage
	Up, Enabled int
	InFlight    int64
	ServerRows  []*serverRow
	ClientCount int

	Query, From string // the filter of the tools
	ToolRows    []toolRow
	Matches     int

	CallQuery, Outcome string // the filter of the calls
	Outcomes           []string
	History            []pastCall
	Kept               int
	Content            bool // the history has arguments and results
}

type serverRow struct {
	*serverReport
	usage
	PastError *pastError // one that it has recovered from
	Running   []instanceRow
}

type instanceRow struct {
	Caller, Client, Error, Stderr string
	State                         toolmux.ServerState
}

type toolRow struct {
	Name, From, Description string
	Tokens                  int
	usage
}

type usage struct {
	Calls, Errors  uint64
	Total, Slowest time.Duration
}

func (u *usage) add(t tally) {
	*u = usage{u.Calls + t.calls, u.Errors + t.failures(), u.Total + t.total, max(u.Slowest, t.slowest)}
}

func (u usage) Mean() time.Duration { return u.Total / time.Duration(max(u.Calls, 1)) }

// A pastError is the last thing that went wrong with a server.
type pastError struct {
	Text string
	At   time.Time
}

func (g *gateway) page(w http.ResponseWriter, r *http.Request) {
	tools := toolInfos(g.tk)
	data := &pageData{
		report: g.report(tools), InFlight: g.monitor.inFlight.Load(), Content: g.monitor.history.content,
		Query: r.FormValue("q"), From: r.FormValue("from"), CallQuery: r.FormValue("call"), Outcome: r.FormValue("outcome"),
		Outcomes: []string{"all", "failed", "ok", "error", "denied", "pending", "canceled"},
	}
	data.ClientCount, data.Clients = len(data.Clients), data.Clients[:min(len(data.Clients), maxPageClients)]
	servers, tallies := g.serverRows(data), map[string]tally{}
	g.monitor.each(func(tool, server string, t tally) {
		tallies[tool] = t
		data.add(t)
		if row := servers[server]; row != nil {
			row.add(t)
		}
	})
	data.addTools(tools, tallies)
	data.addCalls(g.monitor.history.newestFirst())

	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	if err := pageTemplate.Execute(w, data); err != nil {
		g.log.Debug("the page was not sent", "error", err)
	}
}

// holdsWords reports whether each word of a query is in one of the texts, in any letter case.
func holdsWords(query string, texts ...string) bool {
	text := strings.ToLower(strings.Join(texts, " "))
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(text, word) })
}

func (data *pageData) addTools(tools []toolmux.ToolInfo, tallies map[string]tally) {
	for _, tool := range tools {
		row := toolRow{Name: tool.Name, From: origin(&tool), Tokens: tokensOf(&tool)}
		if (data.From == "" || data.From == row.From) && holdsWords(data.Query, row.Name, row.From, tool.Description) {
			row.Description, _ = fit(tool.Description, 300)
			row.add(tallies[tool.Name])
			data.ToolRows = append(data.ToolRows, row)
		}
	}
	slices.SortStableFunc(data.ToolRows, func(a, b toolRow) int { return cmp.Compare(b.Calls, a.Calls) })
	data.Matches, data.ToolRows = len(data.ToolRows), data.ToolRows[:min(len(data.ToolRows), maxPageTools)]
}

func (data *pageData) addCalls(calls []pastCall) {
	data.Kept = len(calls)
	data.History = slices.DeleteFunc(calls, func(c pastCall) bool {
		wanted := slices.Contains([]string{"", "all", string(c.Outcome)}, data.Outcome) || data.Outcome == "failed" && c.Failed()
		return !wanted || !holdsWords(data.CallQuery, c.Name, c.Server, c.Caller, c.Client, c.ID, c.Error)
	})
	if data.Outcome == "" && data.CallQuery == "" {
		data.History = data.History[:min(len(data.History), maxPageCalls)]
	}
}

// serverRows fills in data's servers, and returns them by the name that their tools have as their origin.
func (g *gateway) serverRows(data *pageData) map[string]*serverRow {
	byOrigin, instances := map[string]*serverRow{}, map[string][]instanceRow{}
	for _, in := range g.tk.Instances() {
		if len(instances[in.Server]) < maxPageInstances {
			instances[in.Server] = append(instances[in.Server], instanceRow{callerName(in.Caller), excerpt(in.Client, maxNameBytes), errorText(in.Status.Err), in.Stderr, in.Status.State})
		}
	}
	for _, server := range data.Servers {
		row := &serverRow{serverReport: server}
		if server.Kind == "mcp" {
			row.Running = instances[server.Name]
			if past, ok := g.pastErrors.Load(server.Name); ok && server.Error == "" {
				row.PastError = new(past.(pastError))
			}
		}
		if server.State != toolmux.StateDisabled {
			data.Enabled++
		}
		if styleOf(server.State) == green {
			data.Up++
		}
		data.ServerRows, byOrigin[row.Origin()] = append(data.ServerRows, row), row
	}
	return byOrigin
}

// Origin returns what [origin] does for the row's tools.
func (r *serverRow) Origin() string {
	if r.Kind != "other" {
		return r.Name
	}
	if document, ok := strings.CutPrefix(r.Name, "openapi."); ok {
		return document
	}
	return strings.TrimSuffix(r.Name, "s")
}

// readableJSON indents JSON, unless it is nested so deeply that this would make it huge.
func readableJSON(text string) string {
	if indented := indentJSON([]byte(text)); len(indented) <= 4*maxDetailBytes {
		return indented
	}
	return text
}
