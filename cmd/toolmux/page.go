package main

import (
	"cmp"
	_ "embed"
	"fmt"
	"html/template"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/toolmux/toolmux"
)

//go:embed page.html
var pageText string

var pageTemplate = template.Must(template.New("page").Funcs(template.FuncMap{"short": shortDuration}).Parse(pageText))

const maxPageTools = 500

type pageData struct {
	Version, URL, ReloadError string
	Uptime                    time.Duration
	Query, From               string // the filter

	Servers         []*serverRow
	Up, Enabled     int
	Tools           []toolRow
	Matches, Listed int // tools that pass the filter, and all
	InFlight        int64
	usage
}

type serverRow struct {
	Name, Kind, Error string
	Withheld          string
	State             toolmux.ServerState
	ErrorAge          time.Duration // of an error that it has recovered from
	Tools             int
	usage
}

type toolRow struct {
	Name, From, Description string
	usage
}

type usage struct {
	Calls, Errors  uint64
	Total, Slowest time.Duration
}

func (u *usage) add(t tally) {
	*u = usage{u.Calls + t.calls, u.Errors + t.outcomes[failed], u.Total + t.total, max(u.Slowest, t.slowest)}
}

func (u usage) Mean() time.Duration { return u.Total / time.Duration(max(u.Calls, 1)) }

// A pastError is the last thing that went wrong with a server.
type pastError struct {
	text string
	at   time.Time
}

func (g *gateway) page(w http.ResponseWriter, r *http.Request) {
	data := &pageData{
		Version: buildVersion(), URL: g.url, ReloadError: g.reloadError(), Uptime: time.Since(g.since),
		Query: r.FormValue("q"), From: r.FormValue("from"), InFlight: g.monitor.inFlight.Load(),
	}
	servers, tallies := g.serverRows(data), map[string]tally{}
	g.monitor.each(func(tool, server string, t tally) {
		tallies[tool] = t
		data.add(t)
		if row := servers[server]; row != nil {
			row.add(t)
		}
	})
	words := strings.Fields(strings.ToLower(data.Query))
	for _, tool := range toolInfos(g.tk) {
		data.Listed++
		if row := servers[tool.Server]; row != nil {
			row.Tools++
		}
		row := toolRow{Name: tool.Name, From: origin(&tool)}
		text := strings.ToLower(row.Name + " " + row.From + " " + tool.Description)
		if (data.From == "" || data.From == row.From) && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(text, word) }) {
			row.Description, _ = fit(tool.Description, 300)
			row.add(tallies[tool.Name])
			data.Tools = append(data.Tools, row)
		}
	}
	slices.SortStableFunc(data.Tools, func(a, b toolRow) int { return cmp.Compare(b.Calls, a.Calls) })
	data.Matches, data.Tools = len(data.Tools), data.Tools[:min(len(data.Tools), maxPageTools)]

	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'self'; frame-ancestors 'none'")
	w.Header().Set("Cache-Control", "no-store")
	if err := pageTemplate.Execute(w, data); err != nil {
		g.log.Debug("the page was not sent", "error", err)
	}
}

// serverRows fills in data's servers, with those in trouble first, and returns them by name.
func (g *gateway) serverRows(data *pageData) map[string]*serverRow {
	byName := map[string]*serverRow{}
	for kind, statuses := range g.statuses() {
		for name, status := range statuses {
			row := &serverRow{Name: name, Kind: kind, State: status.State, Error: errorText(status.Err), Withheld: withheldText(status.Withheld)}
			if past, ok := g.pastErrors.Load(name); ok && kind == "mcp" && status.Err == nil {
				row.Error, row.ErrorAge = past.(pastError).text, time.Since(past.(pastError).at)
			}
			if status.State != toolmux.StateDisabled {
				data.Enabled++
			}
			if styleOf(status.State) == green {
				data.Up++
			}
			data.Servers, byName[name] = append(data.Servers, row), row
		}
	}
	rank := func(row *serverRow) int { return slices.Index([]style{red, yellow, green, dim}, styleOf(row.State)) }
	slices.SortFunc(data.Servers, func(a, b *serverRow) int {
		return cmp.Or(rank(a)-rank(b), strings.Compare(a.Name, b.Name), strings.Compare(a.Kind, b.Kind))
	})
	return byName
}

func shortDuration(d time.Duration) string {
	switch {
	case d < 10*time.Millisecond:
		return fmt.Sprintf("%.2f ms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%d ms", d.Milliseconds())
	case d < 2*time.Minute:
		return fmt.Sprintf("%.1f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.0f min", d.Minutes())
	case d < 48*time.Hour:
		return fmt.Sprintf("%.0f h", d.Hours())
	}
	return fmt.Sprintf("%.0f days", d.Hours()/24)
}
