package main

import (
	"github.com/prometheus/client_golang/prometheus"
)

// A collector describes nothing in advance, since its series come and go.
type collector func(chan<- prometheus.Metric)

func (c collector) Describe(chan<- *prometheus.Desc)     {}
func (c collector) Collect(out chan<- prometheus.Metric) { c(out) }

// collect is a prometheus.CollectorFunc, with the gateway's state beside the calls.
func (g *gateway) collect(out chan<- prometheus.Metric) {
	describe := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc("toolmux_"+name, help, labels, nil)
	}
	gauge := func(desc *prometheus.Desc, value int64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	}
	calls := describe("calls_total", "Finished tool calls.", "tool", "server", "outcome")
	durations := describe("call_duration_seconds", "How long tool calls took.", "tool", "server")
	g.monitor.each(func(tool, server string, t tally) {
		for end, n := range t.outcomes {
			out <- prometheus.MustNewConstMetric(calls, prometheus.CounterValue, float64(n), tool, server, string(outcomes[end]))
		}
		buckets, below := make(map[float64]uint64, len(bounds)), uint64(0)
		for i, bound := range bounds {
			below += t.buckets[i]
			buckets[bound] = below
		}
		out <- prometheus.MustNewConstHistogram(durations, t.calls, t.total.Seconds(), buckets, tool, server)
	})
	gauge(describe("calls_in_flight", "Tool calls that are running."), g.monitor.inFlight.Load())
	gauge(describe("tools", "Tools in the catalog."), int64(len(g.tk.Tools())))
	states := describe("server_state", "1 for the state that a server is in.", "server", "kind", "state")
	withheld := describe("tools_withheld", "Tools that differ from the lock file.", "server")
	instances := describe("server_instances", "The processes or sessions that a server has running.", "server")
	gauge(describe("clients", "MCP clients that are connected."), int64(len(g.tk.Clients())))
	for kind, statuses := range g.statuses() {
		for name, status := range statuses {
			gauge(states, 1, name, kind, string(status.State))
			if kind == "mcp" {
				gauge(withheld, int64(len(status.Withheld)), name)
				gauge(instances, int64(status.Instances), name)
			}
		}
	}
	reloaded := int64(1)
	if g.reloadError() != "" {
		reloaded = 0
	}
	gauge(describe("config_reload_ok", "0 while the config files hold an edit that was refused."), reloaded)
}
